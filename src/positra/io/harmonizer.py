"""Saved harmonizers: a zip of ``model.json`` and NumPy arrays. Nothing in it is run."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np
from sklearn.utils.validation import check_is_fitted

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.harmonize.base import Harmonizer
from positra.harmonize.catalogue import HARMONIZERS
from positra.harmonize.design import Design, Term
from positra.io.files import FilePath, existing
from positra.io.output import Output, plain

FORMAT_VERSION = 1
MAX_BYTES = 16_000_000_000
_GRID = "grid/"


def save_harmonizer(model: Harmonizer, path: FilePath) -> None:
    """Write a fitted harmonizer, with the names of its features, covariates and batches but none of its scans."""
    with Output(Path(path).parent).open(Path(path).name) as stream:
        write_harmonizer(stream, model)


def load_harmonizer(path: FilePath) -> Harmonizer:
    """Read a harmonizer that `save_harmonizer` or ``positra harmonize`` wrote."""
    return read_harmonizer(path)[0]


def write_harmonizer(stream: BinaryIO, model: Harmonizer, grid: dict[str, Array] | None = None) -> None:
    """`grid` says which voxels the features are, for a model of images."""
    check_is_fitted(model, "shift_")
    state = {name: value for name, value in vars(model).items() if name.endswith("_") and name != "feature_names_in_"}
    state |= {f"draws_/{name}": value for name, value in state.pop("draws_", {}).items()}
    state |= {"design_": asdict(model.design_)} | {_GRID + name: value for name, value in (grid or {}).items()}
    arrays = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
    record = {
        "format": "positra-harmonizer",
        "format_version": FORMAT_VERSION,
        "method": next(name for name, kind in HARMONIZERS.items() if type(model) is kind),
        "settings": {
            k: list(v) if hasattr(v, "__array__") and np.ndim(v) else v for k, v in model.get_params().items()
        },
        "state": {name: value for name, value in state.items() if name not in arrays},
    }
    with ZipFile(stream, "w") as archive:
        archive.writestr(ZipInfo("model.json"), json.dumps(plain(record), indent=2))
        for name, value in arrays.items():
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)


def read_harmonizer(path: FilePath) -> tuple[Harmonizer, dict[str, Array]]:
    """A model, and its grid if it was fitted to images."""
    path = existing(path)
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError("it is too large")
            record = json.loads(archive.read("model.json"))
            if record["format"] != "positra-harmonizer":
                raise ValueError("it holds something else")
            if record["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path}: its format is version {record['format_version']}. Upgrade Positra.")
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            return _restore(record, {name[:-4]: np.load(archive.open(name), allow_pickle=False) for name in names})
    except InputError:
        raise
    except (BadZipFile, KeyError, TypeError, ValueError, EOFError) as error:
        raise InputError(f"{path}: this is damaged or not a saved harmonizer ({error}). Give harmonizer.npz.") from None


def _restore(record: dict[str, Any], arrays: dict[str, Array]) -> tuple[Harmonizer, dict[str, Array]]:
    model, design = HARMONIZERS[record["method"]](**record["settings"]), record["state"]["design_"]
    state = record["state"] | {"design_": Design(**design | {"terms": [Term(**term) for term in design["terms"]]})}
    for name, value in arrays.items():
        group, nested, key = name.partition("/")
        state[group] = state.get(group, {}) | {key: value} if nested else value
    grid = state.pop("grid", {})
    for name in (name for name in state if name.endswith("_") and not name.startswith("_")):
        setattr(model, name, state[name])
    return model, grid
