"""Tables of Centiloid equations, and of the parameters of a trial's models."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd

from positra.core.errors import InputError
from positra.io.columns import labels, require_filled
from positra.io.files import FilePath
from positra.io.tables import Table, read_table
from positra.uptake.centiloid import CentiloidEquation, standard_reference
from positra.uptake.tracers import standard_tracer


def equations_table(equations: Sequence[CentiloidEquation]) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, equations))


def load_equations(path: FilePath) -> list[CentiloidEquation]:
    """Read ``tracer``, ``pipeline``, ``reference``, ``slope``, ``intercept``, and ``cutoff`` if there is one."""
    table, frame = _read(path, ["tracer", "pipeline", "reference"], ["slope", "intercept"], ["cutoff"])
    frame = frame.assign(reference=frame["reference"].map(standard_reference), source="given by the user")
    for row in np.flatnonzero(frame.duplicated(["tracer", "pipeline", "reference"]) | (frame["slope"] <= 0)):
        raise InputError(f"{path}, line {table.lines[row]}: give each equation once, with a slope above zero.")
    rows = frame.to_dict("records")
    return [CentiloidEquation(**{key: value for key, value in row.items() if not pd.isna(value)}) for row in rows]


def load_trial_parameters(path: FilePath) -> pd.DataFrame:
    """The table that `TrialModel` takes."""
    optional = ["age", "sex", "apoe", "subject_loading", "residual_loading"]
    return _read(path, ["tracer", "name"], ["intercept", "time", "subject_sd", "residual_sd"], optional)[1]


def _read(path: FilePath, texts: list[str], numbers: list[str], optional: list[str]) -> tuple[Table, pd.DataFrame]:
    table = read_table(path, {name: [] for name in texts + numbers})
    found = table.found | {name: column for name in optional if (column := table.find(name)) is not None}
    numeric = [name for name in found if name not in texts]
    frame = pd.DataFrame({name: labels(table, found[name]) for name in texts})
    frame[numeric] = table.numbers([found[name] for name in numeric]).T
    for name in texts + numbers:
        require_filled(table, found[name], frame[name])
    return table, frame.assign(tracer=frame["tracer"].map(standard_tracer))
