"""Tables of regional curves."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from positra.core.curves import Curves, plain_name
from positra.core.errors import FrameTimingError, InputError, InputWarning, UnitError, blame
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.core.units import standard_unit
from positra.io.bids import Sidecar, raw_location, read_sidecar
from positra.io.files import FilePath, existing
from positra.io.tables import Table, read_table
from positra.io.timing import Timing

MAX_CURVES = 20_000
_TIMES = {"frame_start": ["FrameTimesStart", "start"], "frame_end": ["FrameTimesEnd", "end"]}
_NOT_REGIONS = {"frameduration", "duration", "framemid", "frame", "time", "index"}
SECONDS_PER = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


@dataclass(frozen=True)
class _Stated:
    """A table's frame edges in seconds, and the unit of activity if its header gives one."""

    start: Array
    end: Array
    unit: str | None


def load_curves(path: FilePath, *, radionuclide: str | None = None) -> Curves:
    """Read a table of ``frame_start`` and ``frame_end``, in seconds, and one column per region.

    The radionuclide, unit, injection time and decay correction come from the table's own sidecar or, under
    ``derivatives/``, from that of its raw scan. Without either, times count from the injection and values
    are taken to be corrected for decay.

    Parameters
    ----------
    path : path
    radionuclide : str, optional
        Such as ``"C11"``, where no sidecar names it.
    """
    path = existing(path)
    table = read_table(path, _TIMES)
    regions = [
        i
        for i, name in enumerate(table.header)
        if i not in table.found.values() and plain_name(name) not in _NOT_REGIONS
    ]
    if words := [i for i in regions if table.is_text(i)]:
        listed = ", ".join(str(i + 1) for i in words)
        warnings.warn(f"{path}: columns of text are left out ({listed}).", InputWarning, stacklevel=2)
        regions = [i for i in regions if i not in words]
    if not 0 < len(regions) <= MAX_CURVES:
        raise InputError(f"{path}: there are {len(regions):,} regions. Give 1 to {MAX_CURVES:,} beside the times.")
    numbers = table.numbers([*table.found.values(), *regions])
    for row in np.flatnonzero(np.isnan(numbers[:2]).any(axis=0)):
        raise FrameTimingError(f"{path}, line {table.lines[row]}: a frame time is missing. Give it, or remove the row.")
    numbers = numbers[:, np.argsort(numbers[0], kind="stable")]
    stated, sidecar = _read_header(table, numbers), curves_sidecar(path)
    timing = Timing(sidecar or Sidecar(path, {}))
    nuclide, injection = timing.radionuclide(radionuclide), _injection_s(timing, stated, path)
    with blame(path):
        frames = Frames((stated.start - injection) / 60, (stated.end - injection) / 60, radionuclide=nuclide)
    name = stated.unit or timing.sidecar.get("Units", "Unit")
    with blame(path if stated.unit else timing.sidecar.path):
        unit, factor = standard_unit(str(name)) if name else (None, 1.0)
    decay = 1.0 if timing.sidecar.get("ImageDecayCorrected") is None else timing.decay_factors(frames)
    with blame(path):
        return Curves(numbers[2:] * factor * decay, [table.header[i] for i in regions], frames, unit=unit)


def curves_sidecar(path: Path) -> Sidecar | None:
    """A table's own sidecar, laid over that of the raw scan from which it derives."""
    own, raw = read_sidecar(path), raw_location(path)
    source = read_sidecar(raw, "pet") if raw else None
    if own is None or source is None:
        return own or source
    # A table that states its own injection time has a clock of its own.
    return own if own.get("InjectionStart") is not None else Sidecar(own.path, source.fields | own.fields)


def _read_header(table: Table, numbers: Array) -> _Stated:
    """PMOD puts the unit of time on the start column and the unit of activity on the end column."""
    first, second = (table.unit(column) for column in table.found.values())
    scales = [SECONDS_PER.get(unit.lower().removesuffix("s") or "s") if unit else None for unit in (first, second)]
    if first and scales[0] is None:
        raise UnitError(f"{table.path}: the unit of time {first!r} is unknown. Give frame times in seconds.")
    if scales[1] and not scales[0]:
        scales[0] = scales[1]
    start, end = numbers[0] * (scales[0] or 1), numbers[1] * (scales[1] or scales[0] or 1)
    return _Stated(start, end, None if scales[1] else second)


def _injection_s(timing: Timing, stated: _Stated, path: Path) -> float:
    """When the injection was, on the table's clock: the sidecar's, unless the table is already shifted."""
    injection, listed = timing.injection_s, timing.seconds("FrameTimesStart")
    if not injection or listed is None:
        return injection
    for shift in (0.0, injection):
        if (np.abs(stated.start[:, None] + shift - listed).min(axis=1) < 0.51).all():
            return injection - shift
    raise FrameTimingError(
        f"{path}: its frame starts match none in {timing.sidecar.path.name}, whose injection is at {injection:g} s. "
        'Give the table its own sidecar, with "InjectionStart" on the clock of its frames.'
    )
