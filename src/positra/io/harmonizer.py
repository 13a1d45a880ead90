"""Saved harmonizers."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from sklearn.utils.validation import check_is_fitted

from positra.harmonize.base import Harmonizer
from positra.harmonize.catalogue import HARMONIZERS
from positra.harmonize.design import Design, Term
from positra.io.archive import Arrays, open_archive, pack, under, unpack, write_archive
from positra.io.files import FilePath
from positra.io.output import Output

FORMAT_VERSION = 1
_GRID = "grid/"


def save_harmonizer(model: Harmonizer, path: FilePath) -> None:
    """Write a fitted harmonizer, with the names of its features, covariates and batches but none of its scans."""
    with Output(Path(path).parent).open(Path(path).name) as stream:
        write_harmonizer(stream, model)


def load_harmonizer(path: FilePath) -> Harmonizer:
    """Read a harmonizer that `save_harmonizer` or ``positra harmonize`` wrote."""
    return read_harmonizer(path)[0]


def write_harmonizer(stream: BinaryIO, model: Harmonizer, grid: Arrays | None = None) -> None:
    """`grid` says which voxels the features are, for a model of images."""
    record, arrays = pack_harmonizer(model)
    arrays |= {_GRID + name: value for name, value in (grid or {}).items()}
    write_archive(stream, "harmonizer", FORMAT_VERSION, record, arrays)


def read_harmonizer(path: FilePath) -> tuple[Harmonizer, Arrays]:
    """A model, and its grid if it was fitted to images."""
    with open_archive(path, "harmonizer", FORMAT_VERSION) as (record, arrays):
        return unpack_harmonizer(record, arrays), under(_GRID, arrays)


def pack_harmonizer(model: Harmonizer) -> tuple[dict[str, Any], Arrays]:
    check_is_fitted(model, "shift_")
    record, arrays = pack(model)
    record["state"]["design_"] = asdict(model.design_)
    return {"method": next(name for name, kind in HARMONIZERS.items() if type(model) is kind)} | record, arrays


def unpack_harmonizer(record: dict[str, Any], arrays: Arrays) -> Harmonizer:
    design = record["state"]["design_"]
    state = record["state"] | {"design_": Design(**design | {"terms": [Term(**term) for term in design["terms"]]})}
    return unpack(HARMONIZERS[record["method"]](**record["settings"]), state, arrays)
