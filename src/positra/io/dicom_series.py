"""Slices of a DICOM series, checked and stacked."""

import math
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.uid import MediaStorageDirectoryStorage

from positra.core.errors import InputError, InputWarning
from positra.core.typing import Array
from positra.io.dicom import LPS, Header, frame_digest, read_headers, read_pixels, title

MAX_VOXELS = 1_000_000_000
_IMAGES = ("PT", "CT", "MR")


@dataclass(frozen=True, eq=False)
class Series:
    """A series on a regular grid. `planes` lists its slices by time, then by position."""

    path: Path
    planes: list[Header]
    shape: tuple[int, int, int, int]
    affine: Array

    @property
    def modality(self) -> str:
        return self.planes[0].text("Modality")

    @property
    def frame_of_reference(self) -> str | None:
        return frame_digest(self.planes[0].text("FrameOfReferenceUID"))

    def same(self, name: str) -> str:
        """An attribute that every slice must agree on."""
        return _same(self.path, self.planes, name)

    def read(self, factors: Array | float = 1.0) -> Array:
        """Voxels as x, y, z and time: each slice rescaled by its own slope and intercept, then times its factor."""
        data = np.empty((len(self.planes), self.shape[1], self.shape[0]), np.float32)
        by_file = defaultdict(list)
        for i, plane in enumerate(self.planes):
            by_file[plane.path].append(i)
        factors = np.broadcast_to(factors, len(data))
        for indices in by_file.values():
            stored = read_pixels(self.planes[indices[0]])
            for i in indices:
                slope, intercept = self._rescaling(self.planes[i])
                np.multiply(stored[self.planes[i].frame], np.float32(slope * factors[i]), out=data[i])
                if intercept:
                    data[i] += np.float32(intercept * factors[i])
        return data.reshape(self.shape[::-1]).T

    def _rescaling(self, plane: Header) -> tuple[float, float]:
        slope, intercept = plane.number("RescaleSlope"), plane.number("RescaleIntercept")
        # Without Units, enhanced PET has its unit in a mapping, which starts from the stored values too.
        if self.modality == "PT" and not plane.text("Units") and plane.text("RealWorldValueSlope"):
            slope, intercept = plane.number("RealWorldValueSlope"), plane.number("RealWorldValueIntercept")
        if slope is None and self.modality == "MR":
            return 1.0, 0.0
        if slope is None or slope <= 0 or (intercept is None and self.modality == "CT"):
            raise InputError(
                f"{plane.path}: {title('RescaleSlope')} or its intercept is missing, or the slope is not positive, "
                "so the pixels have no scale. Export the series again."
            )
        return slope, intercept or 0.0


def open_series(path: Path, *, modality: str | None = None, number: int | None = None, partial: bool = False) -> Series:
    """Find the one image series at `path` and its geometry, without reading pixels. Call this inside `reading`.

    Parameters
    ----------
    modality, number : optional
        Which to take, where there are several.
    partial : bool
        Accept fewer slices than a PET header counts, provided that there is no gap among them.
    """
    files = _one_series(path, read_headers(path), modality, number)
    for name in ("FrameOfReferenceUID", "Rows", "Columns"):
        _same(path, files, name)
    for file in files:
        if (file.number("NumberOfFrames") or 1) != len(file.frames()) or file.number("SamplesPerPixel") != 1:
            raise InputError(f"{file.path}: this is not a greyscale slice with a position. Give the original series.")
    copies = {(p.text("SOPInstanceUID") or p.path, p.text("ImagePositionPatient"), _time(p), p.frame): p
              for file in files for p in file.frames()}  # fmt: skip
    planes = list(copies.values())
    columns, rows = (int(planes[0].numbers(name, 1)[0]) for name in ("Columns", "Rows"))
    if columns * rows * len(planes) > MAX_VOXELS:
        raise InputError(f"{path}: the series is over the limit of {MAX_VOXELS:,} voxels. Export part of it.")
    axes = plane_axes(path, planes)
    positions = np.array([plane.numbers("ImagePositionPatient", 3) for plane in planes]) * LPS
    heights = positions @ axes[:, 2]
    order = np.argsort(heights, kind="stable")
    stacks = np.split(order, np.flatnonzero(np.diff(heights[order]) > 0.01) + 1)
    table = _by_time(path, planes, stacks)
    affine = _affine(path, planes[0], axes, positions[table])
    if not partial:
        _check_count(path, planes[0], table.shape)
    return Series(path, [planes[i] for i in table.ravel()], (columns, rows, table.shape[1], len(table)), affine)


def plane_axes(path: Path, planes: list[Header]) -> Array:
    """As columns, in RAS+: the step to the next column, the step to the next row, and the unit normal."""
    kinds = {(plane.text("ImageOrientationPatient"), plane.text("PixelSpacing")): plane for plane in planes}
    values = np.array(
        [[*p.numbers("ImageOrientationPatient", 6), *p.numbers("PixelSpacing", 2)] for p in kinds.values()]
    )
    if np.ptp(values, axis=0).max() > 1e-3:
        raise InputError(f"{path}: its slices differ in orientation or pixel size. Give the slices of one series.")
    across, down, (row_mm, column_mm) = values[0, :3] * LPS, values[0, 3:6] * LPS, values[0, 6:]
    normal = np.cross(across, down)
    if abs(np.linalg.norm(normal) - 1) > 0.01 or min(row_mm, column_mm) <= 0:
        raise InputError(f"{path}: its slices' orientation or pixel size is impossible. Export the series again.")
    return np.column_stack([across * column_mm, down * row_mm, normal / np.linalg.norm(normal)])


def _same(path: Path, headers: list[Header], name: str) -> str:
    values = {header.text(name) for header in headers}
    if len(values) > 1:
        raise InputError(f"{path}: its slices differ in {title(name)}, so series are mixed. Give one series only.")
    return values.pop()


def _one_series(path: Path, headers: list[Header], modality: str | None, number: int | None) -> list[Header]:
    series = defaultdict(list)
    for header in headers:
        kind = header.text("Modality")
        if _is_cut_short(header):
            raise InputError(f"{header.path}: the file ends before its pixels. Copy or export it again.")
        if kind in _IMAGES and "Rows" in header.dataset and "LOCALIZER" not in header.text("ImageType"):
            series[kind, header.text("SeriesInstanceUID")].append(header)
    found = list(series.values())
    listing = "; ".join(
        f"{files[0].text('Modality')} number {files[0].text('SeriesNumber') or 'n/a'}, {len(files)} files"
        for files in found[:8]
    )
    wanted = [
        files
        for files in found
        if modality in (None, files[0].text("Modality")) and number in (None, files[0].number("SeriesNumber"))
    ]
    if not wanted:
        kind = (modality or "PET, CT or MR").replace("PT", "PET") + ("" if number is None else f" number {number}")
        raise InputError(f"{path}: no series of {kind} is there ({listing or 'no images'}). Give the folder of one.")
    if len(wanted) > 1:
        remedy = "Give the folder of one series" + ", or pick one with positra suv --series" * (modality == "PT")
        raise InputError(f"{path}: {len(wanted)} series are mixed in it ({listing}). {remedy}.")
    if len(found) > 1 and number is None:
        warnings.warn(f"{path}: of {len(found)} series, the one of PET was taken.", InputWarning, stacklevel=2)
    return wanted[0]


def _is_cut_short(header: Header) -> bool:
    """Whether a file lacks the pixels of an image, and is not an object of another kind."""
    stated = header.dataset.file_meta.get("MediaStorageSOPClassUID")
    if "PixelData" in header.dataset or stated == MediaStorageDirectoryStorage:
        return False
    return not header.text("Modality") or bool(stated and "Image Storage" in stated.name)


def _time(plane: Header) -> tuple[float, str, float]:
    clock = plane.text("FrameAcquisitionDateTime") or plane.text("AcquisitionDate") + plane.text("AcquisitionTime")
    return plane.number("TemporalPositionIndex") or 0, clock, plane.number("FrameReferenceTime") or 0


def _by_time(path: Path, planes: list[Header], stacks: list[Array]) -> Array:
    """The index of each plane, as frames by slices."""
    counts = {len(stack) for stack in stacks}
    if len(counts) > 1:
        raise InputError(
            f"{path}: some positions have {min(counts)} slices and others {max(counts)}, so slices are missing or "
            "repeated. Export the whole series again, into an empty folder."
        )
    if counts != {1} and any(len({_time(planes[i]) for i in stack}) < len(stack) for stack in stacks):
        raise InputError(f"{path}: slices share a position and a time, as gates or echoes do. Give one of them.")
    return np.array([sorted(stack, key=lambda i: _time(planes[i])) for stack in stacks]).T


def _affine(path: Path, first: Header, axes: Array, positions: Array) -> Array:
    """From positions as frames by slices. A tilted gantry gives a sheared affine."""
    count = positions.shape[1]
    if count < 2:
        raise InputError(f"{path}: there is one slice only, so the others are missing. Give the series' folder.")
    step = (positions[0, -1] - positions[0, 0]) / (count - 1)
    gaps = np.diff(positions[0] @ axes[:, 2])
    drift = np.abs(positions - positions[0, 0] - np.arange(count)[:, None] * step).max()
    # Positions are often rounded to 0.1 mm, and a bed does not stop exactly.
    if drift > max(0.1 * gaps.min(), min(0.11, 0.2 * gaps.min())):
        missing = int(np.rint(gaps / gaps.min()).sum()) - len(gaps)
        cause = f"about {missing} slices are missing" if missing else "the slices are not on a regular grid"
        raise InputError(
            f"{path}: {cause} (the spacing runs from {gaps.min():.3g} to {gaps.max():.3g} mm). "
            "Export the whole series again, with one slice spacing."
        )
    thickness = first.number("SliceThickness") or math.inf
    if first.text("Modality") == "PT" and gaps.min() > 1.9 * max(thickness, first.number("SpacingBetweenSlices") or 0):
        raise InputError(
            f"{path}: slices of {thickness:g} mm lie {gaps.min():.3g} mm apart, so those between are missing. "
            "Export the whole series again."
        )
    return np.vstack([np.column_stack([axes[:, :2], step, positions[0, 0]]), [0, 0, 0, 1]])


def _check_count(path: Path, first: Header, found: tuple[int, ...]) -> None:
    """Slices that are missing at either end leave no gap, but PET headers count them."""
    for name, count, things in zip(("NumberOfTimeSlices", "NumberOfSlices"), found, ("frames", "slices"), strict=True):
        # GE counts bed positions as time slices.
        if (stated := first.number(name) or 0) > count and (
            things == "slices" or "DYNAMIC" in first.text("SeriesType")
        ):
            raise InputError(
                f"{path}: {title(name)} is {stated:g} but there are {count}, so {things} are missing. Export the "
                "whole series, or convert one that was cropped on purpose with positra suv --partial."
            )
