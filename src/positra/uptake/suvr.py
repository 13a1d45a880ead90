"""Standardized uptake value ratios."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates

from positra.core.chunks import run_chunks
from positra.core.errors import FrameTimingError, InputError, InputWarning, MaskError
from positra.core.scan import Scan
from positra.core.typing import Array
from positra.image.smoothing import apply_filter, gaussian_matrices
from positra.uptake.regions import LABELS, REFERENCES, SUMMARIES, SUMMARY, USUAL_REFERENCE

_LEAST_SEEN = 0.5


@dataclass(frozen=True, eq=False)
class Region:
    """Voxels of a segmentation or mask, which may lie on another grid than the PET image, in the same space.

    Parameters
    ----------
    image : ndarray of whole numbers or bool, shape (x, y, z)
    affine : ndarray, shape (4, 4)
    groups : sequence of sequence of int
        The region's value is the plain mean over these groups of labels, each weighted by volume.
    """

    image: Array
    affine: Array
    groups: Sequence[Sequence[int]] = ((1,),)


@dataclass(frozen=True, eq=False)
class SUVR:
    """Each region's ratio to the reference region (NaN if most of it is outside the scan), and the same by voxel."""

    values: dict[str, float]
    image: Array


def freesurfer_regions(labels: Array, affine: Array, *, summary: str = "pup") -> tuple[dict[str, Region], Region]:
    """The 85 regions of an ``aparc+aseg`` image, with the ``"pup"`` or ``"adni"`` summary, and its usual reference."""
    regions = {SUMMARY: Region(labels, affine, SUMMARIES[summary])}
    regions |= {name: Region(labels, affine, [[label]]) for name, label in LABELS.items()}
    return regions, Region(labels, affine, [REFERENCES[USUAL_REFERENCE[summary]]])


def window_mean(scan: Scan, window_min: tuple[float, float]) -> Array:
    """The mean image between two times. Each frame counts by its overlap, and frames must cover 90% of the window."""
    (start, end), frames = window_min, scan.frames
    overlap = np.maximum(np.minimum(frames.end_min, end) - np.maximum(frames.start_min, start), 0)
    span = f"The frames run from {frames.start_min[0]:g} to {frames.end_min[-1]:g} min"
    if not end > start or overlap.sum() < 0.9 * (end - start):
        raise FrameTimingError(f"the scan does not cover {start:g} to {end:g} min. {span}; give a window within them.")
    if overlap @ (1 - overlap / frames.duration_min) > 0.25 * overlap.sum():
        raise FrameTimingError(f"{start:g} to {end:g} min cuts through long frames. {span}; give their own limits.")
    image = np.zeros(scan.shape, np.float32, "F")
    for frame in np.flatnonzero(overlap > 1e-6):
        image += np.float32(overlap[frame] / overlap.sum()) * scan.data[..., frame]
    return image


def measure_suvr(
    image: Array,
    affine: Array,
    regions: Mapping[str, Region],
    reference: Region,
    *,
    scanner_fwhm_mm: float | None = None,
    resolution_mm: float | None = None,
) -> SUVR:
    """Divide the mean of each region by that of a reference region.

    Parameters
    ----------
    image : ndarray, shape (x, y, z)
        Static, in any unit of activity. See `window_mean`.
    scanner_fwhm_mm, resolution_mm : float, optional
        Smooth from the image's own resolution to this common one first.

    Notes
    -----
    The image is interpolated at the voxels of each segmentation, so small regions keep their shape. Voxels that are
    NaN or exactly zero are outside the scan, and do not count.
    """
    image = np.asarray(image, np.float32)
    seen = np.isfinite(image) & (image != 0)
    if resolution_mm is not None or scanner_fwhm_mm is not None:
        image = _smooth(image, seen, affine, scanner_fwhm_mm, resolution_mm)
    image = np.where(seen, image, np.float32(np.nan))
    sums: dict[int, Array] = {}
    everything = [reference, *regions.values()]
    for region in everything:
        if id(region.image) not in sums:
            wanted = [label for other in everything if other.image is region.image for g in other.groups for label in g]
            sums[id(region.image)] = _label_sums(image, affine, region, wanted)

    level, share = _mean(reference, sums[id(reference.image)], "the reference region")
    if not level > 0:
        cause = f"only {share:.0%} of it lies in the scan" if share < _LEAST_SEEN else f"its mean is {level:g}"
        raise MaskError(f"the reference region cannot be used: {cause}. Check that it is registered to the scan.")
    found = {name: _mean(region, sums[id(region.image)], name) for name, region in regions.items()}
    shares = {"the reference region": share} | {name: share for name, (_, share) in found.items()}
    if cut := [name for name, share in shares.items() if share < 0.9]:
        warnings.warn(
            f"the scan: {len(cut)} regions, such as {cut[0]}, are absent or lie partly outside the image. Those that "
            "are mostly outside are missing; the others are means of the part inside.",
            InputWarning,
            stacklevel=2,
        )
    return SUVR({name: mean / level for name, (mean, _) in found.items()}, image / np.float32(level))


def _smooth(image: Array, seen: Array, affine: Array, own_mm: float | None, target_mm: float | None) -> Array:
    if own_mm is None or target_mm is None:
        raise InputError("smoothing needs both the scanner's own resolution and the common one. Give both, in mm.")
    if not 0 < own_mm <= target_mm < 50:
        raise InputError(
            f"an image of {own_mm:g} mm cannot be smoothed to {target_mm:g} mm. Give a coarser resolution."
        )
    voxel_mm, fwhm_mm = np.linalg.norm(affine[:3, :3], axis=0), np.sqrt(target_mm**2 - own_mm**2)
    matrices = gaussian_matrices(image.shape, voxel_mm, fwhm_mm)
    if seen.all():
        return apply_filter(image, matrices)
    coverage = apply_filter(seen.astype(np.float32), matrices)
    return apply_filter(np.where(seen, image, np.float32(0)), matrices) / np.maximum(coverage, 1e-20)


def _label_sums(image: Array, affine: Array, region: Region, wanted: list[int]) -> Array:
    """For each label up to the largest wanted: its sum in the image, its voxels there, and all its voxels."""
    size, labels = max(wanted) + 1, region.image.view(np.uint8) if region.image.dtype == bool else region.image
    chosen, matrix = np.isin(np.arange(size + 1), wanted), np.linalg.solve(affine, region.affine)[:3]
    same = labels.shape == image.shape and np.allclose(matrix, np.eye(4)[:3], atol=1e-3)

    def add(chunk: slice) -> Array:
        slab = labels[:, :, chunk].T
        k, j, i = np.nonzero(chosen.take(slab, mode="clip"))
        which, k = slab[k, j, i], k + chunk.start
        if same:
            values = image[i, j, k]
        else:
            points = matrix[:, :3] @ [i, j, k] + matrix[:, 3:]
            values = map_coordinates(image, points, order=1, mode="nearest")
            edge = np.isnan(values)  # beside a voxel that is outside the scan
            values[edge] = map_coordinates(image, points[:, edge], order=0, mode="nearest")
            values[((points < -0.5) | (points > np.array(image.shape)[:, None] - 0.5)).any(axis=0)] = np.nan
        seen = ~np.isnan(values)
        return np.array([np.bincount(which, w, size) for w in (np.where(seen, values, 0), seen, None)])

    return np.sum(run_chunks(add, labels.shape[2], size=16, step="Measuring"), axis=0)


def _mean(region: Region, sums: Array, name: str) -> tuple[float, float]:
    """A region's value, and the least share of one of its groups that the scan shows."""
    labels = [label for group in region.groups for label in group]
    if len(labels) > 1 and (absent := [label for label in labels if not sums[2, label]]):
        raise MaskError(
            f"the segmentation lacks label {absent[0]}, which is part of {name}. Give FreeSurfer's aparc+aseg, or "
            "define the region by labels that the segmentation holds."
        )
    total, seen, voxels = np.array([sums[:, list(group)].sum(axis=1) for group in region.groups]).T
    share = float((seen / np.maximum(voxels, 1)).min())
    return (float((total / seen).mean()) if share >= _LEAST_SEEN else np.nan), share
