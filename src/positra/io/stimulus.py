"""When the challenge came, from an events file or a sidecar."""

from pathlib import Path

import numpy as np

from positra.core.curves import plain_name
from positra.core.errors import InputError, UnitError
from positra.core.frames import Frames
from positra.io.bids import inherited, raw_location, read_sidecar
from positra.io.curves import curves_sidecar
from positra.io.files import FilePath, existing
from positra.io.nifti import is_image
from positra.io.tables import read_table
from positra.io.timing import Timing

_NEW_BLOCK_MIN = 10.0


def load_stimulus(
    path: FilePath, frames: Frames, *, events: FilePath | None = None, trial_type: str | None = None
) -> list[float]:
    """The start of each challenge in a scan, in minutes after injection.

    Parameters
    ----------
    path : path
        The image or table. Its ``_events.tsv`` or its sidecar's ``PharmaceuticalDoseTime`` gives the time.
    frames : Frames
        Its frames. Event onsets count from the first.
    events : path, optional
        An events file to use in place of those.
    trial_type : str, optional
        Which events are the challenge, if there are several types.

    Notes
    -----
    Events that follow one another with pauses of under 10 min are one challenge.
    """
    path = existing(path)
    if events is not None:
        return _from_events(existing(events), frames, trial_type)
    raw = raw_location(path)
    files = inherited(path, "events", ".tsv") or (inherited(raw, "events", ".tsv") if raw else [])
    task = _from_events(files[-1], frames, trial_type) if files else []
    sidecar = read_sidecar(path) if is_image(path) else curves_sidecar(path)
    dose = Timing(sidecar).seconds("PharmaceuticalDoseTime") if sidecar else None
    drug = [(float(dose[0]) - Timing(sidecar).injection_s) / 60] if sidecar and dose is not None else []
    if task and drug and drug[0] > 0 and abs(task[0] - drug[0]) > 1:
        raise InputError(
            f"{path}: {files[-1].name} puts the stimulus at {task[0]:g} min, but PharmaceuticalDoseTime at "
            f"{drug[0]:g} min. Choose with --stimulus."
        )
    if not task and not drug:
        raise InputError(
            f"{path}: neither an events file nor PharmaceuticalDoseTime says when the stimulus came. "
            "Give --stimulus in minutes after injection."
        )
    return task or drug


def _from_events(path: Path, frames: Frames, trial_type: str | None) -> list[float]:
    table = read_table(path, {"onset": [], "duration": []})
    for column in table.found.values():
        if (table.unit(column) or "s").lower() not in ("s", "sec", "seconds"):
            raise UnitError(f"{path}: the column {table.header[column]!r} is not in seconds. Convert it.")
    onset, duration = table.numbers(list(table.found.values())) / 60
    kind = table.find("trial_type")
    types = [""] * len(onset) if kind is None else [plain_name(text) for text in table.texts(kind)]
    chosen = np.array([trial_type is None or text == plain_name(trial_type) for text in types])
    if not chosen.any() or (trial_type is None and len(set(types)) > 1):
        listed = "none" if kind is None else ", ".join(sorted(set(table.texts(kind)))[:12])
        raise InputError(f"{path}: its trial types are: {listed}. Name the challenge with --trial-type.")
    for row in np.flatnonzero(chosen & np.isnan(onset)):
        raise InputError(f"{path}, line {table.lines[row]}: the onset is missing. Give it in seconds.")
    order = np.flatnonzero(chosen)[np.argsort(onset[chosen])]
    ended = np.maximum.accumulate(onset[order] + np.nan_to_num(duration[order]))
    fresh = np.append(True, onset[order][1:] - ended[:-1] >= _NEW_BLOCK_MIN)
    return [float(time + frames.start_min[0]) for time in onset[order][fresh]]
