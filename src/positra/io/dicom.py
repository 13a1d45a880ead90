"""DICOM files and their attributes."""

from __future__ import annotations

import hashlib
import math
import os
import struct
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.datadict import dictionary_VR
from pydicom.dataset import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.tag import BaseTag, Tag

from positra.core.errors import InputError
from positra.core.typing import Array

MAX_FILES = 50_000
LPS = np.array([-1.0, -1.0, 1.0])  # between DICOM's axes and RAS+, either way
_ASCII = frozenset({"CS", "DA", "DS", "DT", "IS", "TM", "UI"})
_DAMAGE = (EOFError, OSError, ValueError, KeyError, IndexError, AttributeError, TypeError, NotImplementedError)
_DAMAGE += (struct.error, zlib.error, InvalidDicomError, BytesLengthException)  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class Header:
    """The attributes of a file, or of one frame or item in it. The first of `layers` that has one gives it."""

    path: Path
    layers: Sequence[Dataset]
    frame: int = 0

    @property
    def dataset(self) -> Dataset:
        return self.layers[-1]

    def text(self, name: str | int) -> str:
        """An attribute as DICOM spells it, with backslashes between values; empty if it is absent."""
        tag, is_ascii = _described(name)
        for layer in self.layers:
            if (element := layer.get_item(tag, keep_deferred=True)) is not None:
                # Unparsed bytes are ten times as fast to read, which counts over thousands of slices.
                value = element.value if is_ascii and isinstance(element.value, bytes) else layer[tag].value
                if isinstance(value, bytes):
                    return value.decode("latin-1").strip(" \0")
                several = isinstance(value, Sequence) and not isinstance(value, str)
                return "\\".join(map(str, value)) if several else "" if value is None else str(value).strip(" \0")
        return ""

    def number(self, name: str | int) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            if math.isfinite(value := float(text)):
                return value
        except ValueError:
            pass
        raise InputError(f"{self.path}: {title(name)} is not a number. Export the file again.")

    def numbers(self, name: str, count: int | None = None) -> Array:
        """An attribute that must be present, with `count` values if that is given."""
        try:
            values = np.array(self.text(name).split("\\"), float)
        except ValueError:
            values = np.array([np.nan])
        if not np.isfinite(values).all() or count not in (None, len(values)):
            raise InputError(f"{self.path}: {title(name)} is missing or malformed. Export the file again.")
        return values

    def items(self, name: str) -> list[Header]:
        """The items of a sequence."""
        found: Any = next((layer[name].value for layer in self.layers if name in layer), ())
        return [Header(self.path, [item]) for item in found]

    def frames(self) -> list[Header]:
        """One header for each frame of an enhanced file, with its functional groups in front; or this one."""
        shared = [layer for item in self.items("SharedFunctionalGroupsSequence") for layer in _groups(item.dataset)]
        return [
            Header(self.path, [*_groups(item.dataset), *shared, self.dataset], frame)
            for frame, item in enumerate(self.items("PerFrameFunctionalGroupsSequence"))
        ] or [self]


def _groups(item: Dataset) -> list[Dataset]:
    return [element.value[0] for element in item if element.VR == "SQ" and element.value and not element.is_private]


@cache
def _described(name: str | int) -> tuple[BaseTag, bool]:
    tag = Tag(name)
    return tag, tag.is_private or dictionary_VR(tag) in _ASCII


def title(name: str | int) -> str:
    """How messages name an attribute."""
    return f"{name} {Tag(name)}" if isinstance(name, str) else str(Tag(name))


def frame_digest(uid: str) -> str | None:
    """What stands for a frame of reference outside DICOM files."""
    return hashlib.sha256(uid.encode()).hexdigest()[:16] if uid else None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what a damaged file raises into one message. pydicom's warnings, which quote values, are dropped."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            yield
    except (InputError, PermissionError):
        raise
    except _DAMAGE as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: the DICOM data are truncated or damaged ({type(error).__name__}). Export them again.")


def is_dicom(path: Path) -> bool:
    """Whether a file starts as DICOM does, with its preamble or without. One that is named as a slice must."""
    with path.open("rb") as stream:
        start = stream.read(132)
    if start[128:] == b"DICM" or (start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0"):
        return True
    blank = (
        not any(start[:128]) and len(start) < 132 and any(map(str.isdigit, path.name)) and not path.suffix[1:].isalpha()
    )
    if blank or path.suffix.lower() in (".dcm", ".ima"):
        raise InputError(f"{path}: the file is empty, cut short or not DICOM. Copy it again, or remove it.")
    return False


def files_in(path: Path) -> list[Path]:
    """A file, or those in a folder and its subfolders, without hidden ones."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    found = [] if path.is_dir() else [path]
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name[0] != "."]
        found += [Path(folder, name) for name in names if name[0] != "."]
        if len(found) > MAX_FILES:
            raise InputError(f"{path}: it holds over the limit of {MAX_FILES:,} files. Give the folder of one series.")
    return sorted(file for file in found if file.is_file())


def read_headers(path: Path) -> list[Header]:
    """The DICOM files at `path`, with their pixels left on disk. Call this inside `reading`."""
    headers = []
    for file in filter(is_dicom, files_in(path)):
        try:
            dataset = pydicom.dcmread(file, defer_size=4096, force=True)
        except _DAMAGE as error:
            raise _damaged(file, error) from None
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit = dataset.original_encoding[0]
            syntax = pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
            dataset.file_meta.TransferSyntaxUID = syntax
        headers.append(Header(file, [dataset]))
    if not headers:
        raise InputError(f"{path}: no DICOM file is there. Give a NIfTI image, or DICOM files that are not zipped.")
    return headers


def read_object(path: Path, *modalities: str) -> Header:
    """The one file at `path` of one of these modalities. Call this inside `reading`."""
    found = [header for header in read_headers(path) if header.text("Modality") in modalities]
    if len(found) != 1:
        raise InputError(f"{path}: it holds {len(found)} {' or '.join(modalities)} objects. Give the file of one.")
    return found[0]


def read_pixels(header: Header) -> Array:
    """The stored values of a file, as frames by rows by columns."""
    dataset = header.dataset
    try:
        values = pydicom.pixels.pixel_array(dataset).reshape(-1, dataset.Rows, dataset.Columns)
    except (RuntimeError, *_DAMAGE) as error:
        syntax = dataset.file_meta.TransferSyntaxUID
        if isinstance(error, RuntimeError) and syntax.is_transfer_syntax and syntax.is_compressed:
            raise InputError(
                f"{header.path}: its pixels are compressed as {syntax.name} and cannot be decoded. Export the series "
                "uncompressed, or install pylibjpeg[all]."
            ) from None
        raise _damaged(header.path, error) from None
    if "PixelData" in dataset:
        del dataset.PixelData  # or a whole series would be held twice
    return values
