"""BIDS blood recordings."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from positra.core.errors import InputError, InputWarning, UnitError, blame
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.core.units import standard_unit
from positra.io.bids import Sidecar, parse_name, read_sidecar
from positra.io.curves import SECONDS_PER, curves_sidecar
from positra.io.files import FilePath, existing
from positra.io.tables import Table, read_table
from positra.io.timing import Timing
from positra.kinetics.input_function import MAX_SAMPLES, InputFunction
from positra.kinetics.parent_fraction import ParentModel
from positra.kinetics.samples import Kind, Ratio, Recording, Tail, input_from_samples

Decay = float | Literal["none"] | None

_COLUMNS = {
    "plasma": ["plasma_radioactivity", "plasma"],
    "whole_blood": ["whole_blood_radioactivity", "whole_blood"],
    "parent_fraction": ["metabolite_parent_fraction", "parent_fraction"],
    "input": ["input_function", "AIF", "parent_plasma"],
}
_PROMISES = {"plasma": "PlasmaAvail", "whole_blood": "WholeBloodAvail", "parent_fraction": "MetaboliteAvail"}
_MAX_ROWS = MAX_SAMPLES // 2


def load_blood(
    paths: FilePath | Sequence[FilePath],
    frames: Frames,
    *,
    scan: FilePath | None = None,
    image_derived: Recording | None = None,
    population: FilePath | None = None,
    unit: str | None = None,
    corrected_to_min: Decay = None,
    dispersion_s: float | None = None,
    parent: ParentModel = "auto",
    ratio: Ratio = "interpolate",
    tail: Tail = "extend",
    calibrate: bool = True,
) -> InputFunction:
    """Read a scan's ``_blood.tsv`` files and make its input function, in Bq/mL and corrected to the injection.

    Parameters
    ----------
    paths : path or sequence of paths
        The manual samples, the autosampler's, or both. Times are seconds from the scan's ``TimeZero``.
    frames : Frames
    scan : path, optional
        The image or table, whose sidecar gives the injection's time if no PET sidecar lies beside the blood.
    image_derived : Recording, optional
        From `Recording.from_image`; it is scaled to the samples.
    population : path, optional
        A table like a blood file, in any unit and in seconds from the injection; it is scaled to the samples.
    unit : str, optional
        Such as ``"kBq/mL"``, for columns whose unit the files do not state.
    corrected_to_min : float or "none", optional
        When, in minutes after injection, the blood is decay-corrected to. The default is ``TimeZero``.
    dispersion_s : float, optional
        Replaces the sidecar's ``DispersionConstant``.
    parent, ratio, tail, calibrate
        As for `input_from_samples`.
    """
    files = [existing(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]
    recordings = [_read(path, frames, Path(scan) if scan else None, unit, corrected_to_min) for path in files]
    tubed = {i for i, one in enumerate(recordings) if one.kind == "autosampler"} or set(range(len(recordings)))
    if dispersion_s is not None:
        recordings = [replace(one, dispersion_s=dispersion_s * (i in tubed)) for i, one in enumerate(recordings)]
    if population is not None:
        files.append(existing(population))
        table, sidecar = _open(files[-1])
        time_s, columns = _columns(table, sidecar, unit, relative=True)
        recordings.append(Recording(time_s / 60, kind="population", **columns))
    corrected = any(one.parent_fraction is not None for one in recordings)
    sidecars = [read_sidecar(path) or Sidecar(path, {}) for path in files]
    if files and not corrected and all(sidecar.get("MetaboliteAvail") is None for sidecar in sidecars):
        _warn(files[0], "there is no metabolite_parent_fraction, so the input is not corrected for metabolites")
    with blame(", ".join(map(str, files)) or "the blood pool"):
        return input_from_samples(
            recordings + ([image_derived] if image_derived else []),
            frames,
            parent=parent,
            ratio=ratio,
            tail=tail,
            calibrate=calibrate,
        )


def _open(path: Path) -> tuple[Table, Sidecar]:
    measured = [title for titles in _COLUMNS.values() for title in titles]
    required = {"time": ["time_s", "time_min"], "plasma_radioactivity or another measurement": measured}
    table = read_table(path, required)
    if len(table.rows) > _MAX_ROWS:
        raise InputError(f"{path}: there are {len(table.rows):,} samples; the limit is {_MAX_ROWS:,}. Thin them out.")
    return table, read_sidecar(path) or Sidecar(path, {})


def _read(path: Path, frames: Frames, scan: Path | None, unit: str | None, corrected_to_min: Decay) -> Recording:
    table, sidecar = _open(path)
    time_s, columns = _columns(table, sidecar, unit)
    entities, theirs = parse_name(path)[0], parse_name(scan)[0] if scan else {}
    for key in ("sub", "ses"):
        if entities.get(key) and theirs.get(key) not in (None, entities[key]):
            _warn(path, f"the blood is of {key}-{entities[key]} but the scan of {key}-{theirs[key]}")
    # A file that states its own injection time, as a processed input does, is not on the scan's clock.
    own = None if sidecar.get("InjectionStart") is None else sidecar
    clock = Timing(own or read_sidecar(path, "pet") or (curves_sidecar(scan) if scan else None) or Sidecar(path, {}))
    time_min, image_s = (time_s - clock.injection_s) / 60, clock.seconds("ImageDecayCorrectionTime")
    if corrected_to_min is None:
        corrected_to_min = -clock.injection_s / 60
        if image_s is not None and image_s[0]:
            _warn(
                path, f"the blood is taken to be decay-corrected to TimeZero, though the image was to {image_s[0]:g} s"
            )
    if corrected_to_min:
        with blame(path):
            exponent = frames.decay_per_min * (time_min if corrected_to_min == "none" else float(corrected_to_min))
            if not np.all(np.abs(exponent) < 20):
                raise InputError("the decay correction spans over 28 half-lives. Check its time and InjectionStart.")
        columns |= {name: columns[name] * np.exp(exponent) for name in ("plasma", "whole_blood") if name in columns}
    dense = len(time_s) > 60 and np.median(np.diff(np.sort(time_s))) <= 5 and "plasma" not in columns
    kind: Kind = "autosampler" if entities.get("recording", "auto" if dense else "").startswith("auto") else "manual"
    stated = columns.pop("unit", None)
    return Recording(time_min, kind=kind, dispersion_s=_dispersion(sidecar), unit=stated, **columns)


def _dispersion(sidecar: Sidecar) -> float:
    """The time constant of a dispersion that the file has not been corrected for."""
    constant = sidecar.get("DispersionConstant")
    if constant is None or str(sidecar.get("DispersionCorrected")).lower() != "false":
        return 0.0
    try:
        return float(constant)
    except (TypeError, ValueError):
        raise InputError(f"{sidecar.path}: DispersionConstant is {constant!r}. Give it in seconds.") from None


def _columns(table: Table, sidecar: Sidecar, unit: str | None, *, relative: bool = False) -> tuple[Array, Any]:
    """Times in seconds, and the quantities as `Recording` takes them. A relative curve needs no unit."""
    path = table.path
    found = {name: column for name, titles in _COLUMNS.items() if (column := table.find(*titles)) is not None}
    time, *numbers = table.numbers([table.found["time"], *found.values()])
    columns = {name: values for name, values in zip(found, numbers, strict=True) if np.isfinite(values).any()}
    if not columns:
        raise InputError(f"{path}: every measurement is missing. Give a file with at least one sample.")
    for row in np.flatnonzero(np.isnan(time) & np.isfinite(numbers).any(axis=0)):
        raise InputError(f"{path}, line {table.lines[row]}: the sample has no time. Add it, or remove the row.")
    for name, key in _PROMISES.items():
        if name not in columns and "input" not in columns and str(sidecar.get(key)).lower() == "true":
            if name == "parent_fraction":
                raise InputError(
                    f"{path}: {key} is true, but there is no value under {_COLUMNS[name][0]}. Add them, or set "
                    f"{key} to false to fit without a correction for metabolites."
                )
            _warn(path, f"{key} is true, but there is no value under {_COLUMNS[name][0]}")
    seconds = time * _time_scale(table, sidecar)
    for name, values in columns.items():
        _refuse_placeholders(table, found[name], seconds, values, is_fraction=name == "parent_fraction")
    units = set()
    for name in columns.keys() - {"parent_fraction"}:
        stated = _stated_unit(table, sidecar, found[name])
        with blame(path):
            standard, factor = _activity_unit(stated, unit, table.header[found[name]], relative)
        columns[name] = columns[name] * factor
        units.add(standard)
    if len(units - {None}) > 1:
        raise UnitError(f"{path}: its columns mix SUV and Bq/mL. Give them in one unit.")
    if "parent_fraction" in columns:
        stated = _stated_unit(table, sidecar, found["parent_fraction"])
        columns["parent_fraction"] = _as_fraction(time, columns["parent_fraction"], stated, table)
    if "input" in columns:  # already corrected for metabolites
        intact = columns.pop("input")
        columns.setdefault("whole_blood", columns.get("plasma", intact))
        columns |= {"plasma": intact, "parent_fraction": np.ones(len(time))}
    extra = {} if relative else {"unit": next(iter(units), None)}
    known = np.isfinite(time)
    return seconds[known], {name: x[known] for name, x in columns.items()} | extra


def _refuse_placeholders(table: Table, column: int, seconds: Array, values: Array, *, is_fraction: bool) -> None:
    """Activity does not reach zero after its peak, but for noise in a dense series. No fraction leaps to 0 or 1."""
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[np.argsort(seconds[rows], kind="stable")]
    known, padded = values[rows], np.pad(values[rows], 1)
    if is_fraction:
        suspect = np.maximum(padded[:-2], padded[2:]) > 0.2 * known.max()
        suspect &= known <= 0
        intact = (known == known.max()) & np.isin(known, (1, 100)) & (seconds[rows] > 300)
        suspect |= intact & (np.minimum.accumulate(known) < 0.75 * known)
    else:
        late = seconds[rows] > seconds[rows[known.argmax()]] + 60
        suspect = late & (np.diff(seconds[rows], prepend=0) > 20) & (known.max() > 0) & (known <= 0)
    for row in rows[suspect]:
        raise InputError(
            f"{table.path}, line {table.lines[row]}: {table.header[column]} is {values[row]:g}, which its neighbours "
            "rule out. Write n/a where it was not measured."
        )


def _stated_unit(table: Table, sidecar: Sidecar, column: int) -> str | None:
    """From the column's title, or else from its entry in the sidecar, whatever the title's letter case."""
    titles = replace(table, header=list(sidecar.fields))
    position = titles.find(table.header[column])
    entry = None if position is None else sidecar.fields[titles.header[position]]
    stated = table.unit(column) or (entry.get("Units") if isinstance(entry, dict) else None)
    stated = stated[0] if isinstance(stated, list) and stated else stated
    return None if stated in (None, "", "n/a", []) else str(stated)


def _time_scale(table: Table, sidecar: Sidecar) -> float:
    column = table.found["time"]
    stated = _stated_unit(table, sidecar, column) or ("min" if table.find("time_min") == column else "s")
    if (scale := SECONDS_PER.get(stated.lower().removesuffix("s") or "s")) is None:
        raise UnitError(f"{table.path}: the unit of time {stated!r} is unknown. Give the times in seconds.")
    return scale


def _activity_unit(stated: str | None, given: str | None, title: str, relative: bool) -> tuple[str | None, float]:
    try:
        own = standard_unit(stated) if stated else None
    except UnitError as error:
        if not (given or relative):
            raise UnitError(f"in the column {title}, {error} Or give it with --blood-unit.") from None
        own = None
    if relative:
        return own or (None, 1.0)
    if own and given and own != standard_unit(given):
        raise UnitError(f"the column {title} is stated to be in {stated}, but {given} was given. Correct one of them.")
    if not (own or given):
        raise UnitError(
            f'the unit of the column {title} is not stated. Add "{title}": {{"Units": "kBq/mL"}} to the JSON '
            "sidecar of the same name, or give it with --blood-unit."
        )
    return own or standard_unit(str(given))


def _as_fraction(time: Array, values: Array, stated: str | None, table: Table) -> Array:
    """A fraction cannot be far above 1, so larger values are percentages; but a column must keep to one."""
    percent = (stated or "").strip().lower() in ("%", "percent", "percentage")
    large, order = values > 1.5, np.argsort(time)
    for row in np.flatnonzero((values < -0.02) | (values > 110) | ((values > 1.1) & ~large.any())):
        raise InputError(
            f"{table.path}, line {table.lines[row]}: the parent fraction is {values[row]:g}. Give it from 0 to 1."
        )
    if not large.any():
        if percent:
            _warn(table.path, "the parent fraction is stated in percent but never exceeds 1, and is read as a fraction")
        return np.maximum(values, 0)
    # In percent, a value under 1.5 can only end a gradual fall.
    known = order[np.isfinite(values[order])]
    for i in np.flatnonzero(~large[known]):
        if (large[known[i:]].any() and values[known[i:]].max() > 10) or (i and values[known[i - 1]] > 40):
            raise InputError(
                f"{table.path}, line {table.lines[known[i]]}: the parent fraction is {values[known[i]]:g}, but other "
                f"rows hold up to {np.nanmax(values):g}. Give every row from 0 to 1, with n/a where it is missing."
            )
    if not percent:
        _warn(table.path, "the parent fraction is in percent, and is divided by 100")
    return np.maximum(values, 0) / 100


def _warn(path: Path, message: str) -> None:
    warnings.warn(f"{path}: {message}.", InputWarning, stacklevel=3)
