"""Saved models: a zip of ``model.json`` and NumPy arrays. Nothing in it is run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeVar
from zipfile import BadZipFile, ZipFile, ZipInfo

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.io.files import FilePath, existing
from positra.io.output import plain

MAX_BYTES = 16_000_000_000
Arrays = dict[str, Array]
Estimator = TypeVar("Estimator")


def write_archive(stream: BinaryIO, kind: str, version: int, record: Mapping[str, Any], arrays: Arrays) -> None:
    with ZipFile(stream, "w") as archive:
        content = {"format": f"positra-{kind}", "format_version": version, **record}
        archive.writestr(ZipInfo("model.json"), json.dumps(plain(content), indent=2))
        for name, value in arrays.items():
            with archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)


@contextmanager
def open_archive(path: FilePath, kind: str, version: int) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """The record and the arrays. A block that finds them incomplete ends in a message that the file is damaged."""
    path = existing(path)
    try:
        with ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError("it is too large")
            record = json.loads(archive.read("model.json"))
            if record["format"] != f"positra-{kind}":
                raise ValueError(f"it holds a {record['format']}")
            if record["format_version"] > version:
                raise InputError(f"{path}: its format is version {record['format_version']}. Upgrade Positra.")
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            yield record, {name[:-4]: np.load(archive.open(name), allow_pickle=False) for name in names}
    except InputError:
        raise
    except (BadZipFile, KeyError, TypeError, ValueError, EOFError) as error:
        raise InputError(f"{path}: this is damaged or not a saved {kind} ({error}). Give its .npz file.") from None


def pack(estimator: Any) -> tuple[dict[str, Any], Arrays]:
    """An estimator's settings and what it learned, with the arrays apart. A dict of arrays is kept as ``name/key``."""
    state, arrays = {}, Arrays()
    for name, value in vars(estimator).items():
        if not name.endswith("_") or name == "feature_names_in_":
            continue
        if isinstance(value, dict) and all(isinstance(part, np.ndarray) for part in value.values()):
            arrays |= {f"{name}/{key}": part for key, part in value.items()}
        elif isinstance(value, np.ndarray):
            arrays[name] = value
        else:
            state[name] = value
    settings = {
        name: list(x) if hasattr(x, "__array__") and np.ndim(x) else x for name, x in estimator.get_params().items()
    }
    return {"settings": settings, "state": state}, arrays


def unpack(estimator: Estimator, state: Mapping[str, Any], arrays: Arrays) -> Estimator:
    """Give a fresh estimator what `pack` kept."""
    state = dict(state)
    for name, value in arrays.items():
        group, nested, key = name.partition("/")
        state[group] = state.get(group, {}) | {key: value} if nested else value
    for name in (name for name in state if name.endswith("_") and not name.startswith("_")):
        setattr(estimator, name, state[name])
    return estimator


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
