"""A lesion made ready for features: turned, cut out, resampled and re-segmented.

Arrays here are (z, y, x), with x to the patient's left, y to the back and z to the head, however the image was
stored. That is DICOM's order, in which IBSI's reference values were computed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import permutations

import numpy as np

from positra.core.chunks import serial_blas
from positra.core.errors import InputError, MaskError
from positra.core.typing import Array, Mask
from positra.core.volume import Box, Volume
from positra.image.grids import box_affine, box_shape
from positra.image.smoothing import apply_filter, bounding_box
from positra.radiomics.settings import RadiomicsSettings
from positra.radiomics.spans import find_spans

MAX_BOX_VOXELS = 64_000_000
MAX_BOX_SIDE = 4_000
_SPLINE_REACH = 14  # voxels, after which a cubic spline has forgotten an edge to 1 part in 1e8


@dataclass(frozen=True, eq=False)
class Lesion:
    """A lesion in its bounding box.

    Attributes
    ----------
    surround : ndarray of float32
        The image round the lesion; NaN where it has no value.
    box : tuple of slice
        The bounding box within `surround`.
    outline, inside : ndarray of bool
        IBSI's morphological mask and its intensity mask, which re-segmentation may have made smaller.
    outline_spans, spans : ndarray
        The same two as spans.
    values : ndarray of float32
        ``image[inside]``.
    spacing : ndarray
        In mm, for z, y and x.
    affine, place : ndarray and tuple of slice
        From (x, y, z) indices of the whole grid to the patient, and where `surround` lies on that grid.
    """

    surround: Array
    box: Box
    outline: Mask
    inside: Mask
    outline_spans: Array
    spans: Array
    values: Array
    spacing: Array
    affine: Array
    place: Box

    @property
    def box_affine(self) -> Array:
        """From (x, y, z) indices of the bounding box to the patient."""
        return box_affine(box_affine(self.affine, self.place[::-1]), self.box[::-1])

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.outline.shape

    def keeping(self, kept: Mask) -> Lesion:
        """With only these of `values` in the intensity mask."""
        if np.count_nonzero(kept) == len(kept):
            return self
        inside = self.inside.copy()
        inside[self.inside] = kept
        return replace(self, inside=inside, spans=find_spans(inside), values=self.values[kept])

    def showing(self, surround: Array) -> Lesion:
        """The same voxels of another image on this grid, such as a filter's response."""
        return replace(self, surround=surround, values=surround[self.box][self.inside])

    def volume(self, values: Array) -> Volume:
        """An image of the bounding box, with `values` at the lesion's voxels and NaN elsewhere."""
        image = np.full(self.shape, np.nan, np.float32)
        image[self.inside] = values
        return Volume(image.T, self.box_affine)


@dataclass(frozen=True, eq=False)
class Upright:
    """Views of an image and its mask in this module's order, and the mask's bounding box."""

    image: Array
    mask: Mask
    box: Box
    spacing: Array
    affine: Array
    unit: str | None


def upright(volume: Volume, mask: Mask) -> Upright:
    order, flips, spacing, affine = _orientation(volume.affine.tobytes(), volume.shape)
    mask = volume.region(mask)
    stored, sizes = bounding_box(mask), volume.shape
    box = tuple(
        stored[axis] if flip.step > 0 else slice(sizes[axis] - stored[axis].stop, sizes[axis] - stored[axis].start)
        for axis, flip in zip(order, flips, strict=True)
    )
    return Upright(volume.data.transpose(order)[flips], mask.transpose(order)[flips], box, spacing, affine, volume.unit)


@lru_cache(maxsize=16)
def _orientation(stored: bytes, shape: tuple[int, ...]) -> tuple[tuple[int, ...], Box, Array, Array]:
    affine = np.frombuffer(stored).reshape(4, 4)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    cosines = affine[:3, :3] / spacing
    if np.abs(cosines.T @ cosines - np.eye(3)).max() > 0.02:
        raise InputError("the image's axes are not at right angles, as after a gantry tilt. Resample it first.")
    xyz = max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
    signs = np.where(cosines[range(3), xyz] * [-1, -1, 1] < 0, -1, 1)
    turn = np.eye(4)[:, [*xyz, 3]] * [*signs, 1]
    turn[xyz, 3] = (signs < 0) * (np.take(shape, xyz) - 1)
    flips = tuple(slice(None, None, int(sign)) for sign in signs[::-1])
    # Headers hold single precision, whose last digits would move the grid from one storage order to the next.
    return xyz[::-1], flips, spacing[list(xyz[::-1])].round(5), affine @ turn


def target_spacing(source: Upright, settings: RadiomicsSettings) -> Array:
    spacing = source.spacing.copy()
    if settings.voxel_mm:
        spacing[int(settings.in_plane) :] = settings.voxel_mm
    return spacing


def as_drawn(source: Upright, margin_mm: float = 0.0) -> Lesion:
    """The lesion on the image's own grid, with `margin_mm` of its surroundings."""
    region = _widened(source.box, source.spacing, margin_mm, source.image.shape)
    box = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(source.box, region, strict=True))
    surround, outline = source.image[region].astype(np.float32, "C"), source.mask[source.box].copy("C")
    return _lesion(surround, box, outline, source.spacing, source.affine, region)


def prepare(source: Upright, drawn: Lesion, settings: RadiomicsSettings, margin_mm: float = 0.0) -> Lesion | None:
    """The lesion `drawn` after resampling and re-segmentation, or None if resampling leaves no voxel of it."""
    if not settings.voxel_mm or (np.abs((spacing := target_spacing(source, settings)) - source.spacing) < 1e-4).all():
        return _resegmented(drawn, settings)
    with serial_blas():
        surround, mask, affine, place = _resampled(source, spacing, margin_mm, settings.interpolation == "cubic")
    if not mask.any():
        return None
    box = bounding_box(mask)
    return _resegmented(_lesion(surround, box, mask[box].copy("C"), spacing, affine, place), settings)


def _widened(box: Box, spacing: Array, margin_mm: float, shape: tuple[int, ...]) -> Box:
    """`box` with a margin, as far as the grid goes, checked against the limits."""
    steps = [math.ceil(min(margin_mm / step, size)) for step, size in zip(spacing.tolist(), shape, strict=True)]
    box = tuple(slice(max(s.start - m, 0), min(s.stop + m, n)) for s, m, n in zip(box, steps, shape, strict=True))
    if math.prod(sides := box_shape(box)) > MAX_BOX_VOXELS or max(sides) > MAX_BOX_SIDE:
        raise MaskError(
            f"the box round the lesion would be {sides[2]:,} by {sides[1]:,} by {sides[0]:,} voxels, over the limit "
            f"of {MAX_BOX_VOXELS:,} in all or {MAX_BOX_SIDE:,} a side. Give larger voxels, or distant lesions apart."
        )
    return box


def _resampled(source: Upright, spacing: Array, margin_mm: float, cubic: bool) -> tuple[Array, Mask, Array, Box]:
    """IBSI's grid shares its centre with the whole image. Only its part round the lesion is computed."""
    sizes, ratio = np.array(source.image.shape), spacing / source.spacing
    counts = np.ceil(sizes / ratio - 1e-3).astype(int)
    origin = ((sizes - 1) - ratio * (counts - 1)) / 2
    ends = (np.array([[part.start - 1, part.stop] for part in source.box]).T - origin) / ratio
    around = tuple(slice(math.floor(first), math.ceil(last) + 1) for first, last in ends.T)
    target = _widened(around, spacing, margin_mm, tuple(counts.tolist()))
    positions = [first + step * np.arange(part.start, part.stop) for first, step, part in zip(origin, ratio, target)]  # noqa: B905
    reach = _SPLINE_REACH if cubic else 0
    needed = tuple(slice(math.floor(at[0]) - reach, math.ceil(at[-1]) + 1 + reach) for at in positions)
    region = _widened(needed, source.spacing, 0, source.image.shape)
    axes = [(np.clip(at - part.start, 0, part.stop - part.start - 1), part.stop - part.start)
            for at, part in zip(positions, region, strict=True)]  # fmt: skip
    linear = [np.maximum(1 - np.abs(at[:, None] - np.arange(size)), 0) for at, size in axes]
    single = [matrix.astype(np.float32) for matrix in linear]
    mask = apply_filter(source.mask[region].astype(np.float32, "C"), single) >= 0.5 - 1e-5
    image = source.image[region].astype(float, "C")
    known = np.isfinite(image)
    image = apply_filter(filled(image), [_spline(*axis) for axis in axes] if cubic else linear)
    image = (np.rint(image) if source.unit == "HU" else image).astype(np.float32)
    if not known.all():
        image[apply_filter(known.astype(np.float32), single) < 0.5 - 1e-5] = np.nan
    step = np.diag([*ratio[::-1], 1.0])
    step[:3, 3] = origin[::-1]
    return image, mask, source.affine @ step, target


def _spline(positions: Array, size: int) -> Array:
    """The matrix that evaluates a cubic spline through `size` values at `positions`."""
    from scipy.ndimage import map_coordinates

    return np.array([map_coordinates(unit, [positions], order=3, mode="nearest") for unit in np.eye(size)]).T


def filled(image: Array) -> Array:
    """`image` with the nearest value in place of NaN and infinity, so that they do not spread."""
    missing = ~np.isfinite(image)
    if not missing.any() or missing.all():
        return np.zeros_like(image) if missing.any() else image
    from scipy.ndimage import distance_transform_edt

    return image[tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))]


def _lesion(surround: Array, box: Box, outline: Mask, spacing: Array, affine: Array, place: Box) -> Lesion:
    values, spans = surround[box][outline], find_spans(outline)
    lesion = Lesion(surround, box, outline, outline, spans, spans, values, spacing, affine, place)
    return lesion.keeping(np.isfinite(values))


def _resegmented(lesion: Lesion, settings: RadiomicsSettings) -> Lesion:
    """Outliers are judged on the whole lesion, before the range is applied."""
    if settings.outlier_sd and len(values := lesion.values.astype(float)):
        lesion = lesion.keeping(np.abs(values - values.mean()) <= settings.outlier_sd * values.std())
    if settings.low is not None:
        lesion = lesion.keeping(lesion.values >= settings.low)
    if settings.high is not None:
        lesion = lesion.keeping(lesion.values <= settings.high)
    return lesion
