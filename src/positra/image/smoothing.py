"""Separable spatial filters, applied as matrix products so that BLAS vectorizes them."""

from collections.abc import Sequence

import numpy as np

from positra.core.typing import Array, Mask

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))


def gaussian_matrix(size: int, fwhm_voxels: float, centres: Array | None = None) -> Array:
    """The filter along one axis, with a row for each centre (by default, each voxel). Rows sum to 1."""
    offset = np.arange(size) - (np.arange(size) if centres is None else centres)[:, None]
    exponent = 0.5 * (offset * FWHM_PER_SIGMA / max(fwhm_voxels, 1e-3)) ** 2
    weights = np.exp(-exponent) * (exponent < 12)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def gaussian_matrices(shape: Sequence[int], voxel_mm: Array, fwhm_mm: float) -> list[Array]:
    """The three matrices of an isotropic Gaussian filter."""
    return [gaussian_matrix(size, fwhm_mm / step) for size, step in zip(shape, voxel_mm, strict=True)]


def apply_filter(volume: Array, matrices: Sequence[Array]) -> Array:
    """Filter a finite 3D volume with one matrix per axis."""
    if volume.strides[0] < volume.strides[2]:
        return apply_filter(volume.T, matrices[::-1]).T
    first, second, third = matrices
    result = (first @ volume.reshape(len(volume), -1)).reshape(len(first), *volume.shape[1:])
    result = second @ result
    return (result.reshape(-1, volume.shape[2]) @ third.T).reshape(len(first), len(second), len(third))


def bounding_box(mask: Mask, margin: int = 0) -> tuple[slice, ...]:
    """The smallest box that holds a mask that is not empty, widened by `margin` voxels within the image."""
    if mask.flags.f_contiguous and not mask.flags.c_contiguous:
        return bounding_box(mask.T, margin)[::-1]
    planes = mask.reshape(len(mask), -1)  # whole slices in their stored order reduce fastest
    slices = np.logical_or.reduce(planes, 1).nonzero()[0]
    shadow = np.logical_or.reduce(planes[slices[0] : slices[-1] + 1], 0).reshape(mask.shape[1:])
    spans = slices, np.logical_or.reduce(shadow, 1).nonzero()[0], np.logical_or.reduce(shadow, 0).nonzero()[0]
    return tuple(
        slice(max(span.item(0) - margin, 0), min(span.item(-1) + 1 + margin, size))
        for span, size in zip(spans, mask.shape, strict=True)
    )


def smooth_in_mask(curves: Array, mask: Mask, voxel_mm: Array, fwhm_mm: float) -> Array:
    """Gaussian averages of the voxels inside `mask` only.

    `curves` and the result are frames by voxels, with voxels in the order of ``image[mask]``.
    """
    inside = np.ascontiguousarray(mask[bounding_box(mask)])
    matrices = gaussian_matrices(inside.shape, voxel_mm, fwhm_mm)
    volume, where = inside.astype(np.float32), np.flatnonzero(inside)
    coverage, smoothed = apply_filter(volume, matrices).take(where), np.empty(curves.shape, np.float32)
    for values, out in zip(curves, smoothed, strict=True):
        volume.put(where, values)
        np.divide(apply_filter(volume, matrices).take(where), coverage, out=out)
    return smoothed


def finite(volume: Array) -> Array:
    """`volume` with zero in place of NaN and infinity; a copy only if it has any."""
    usable = np.isfinite(volume)
    return volume if usable.all() else np.where(usable, volume, np.float32(0))


def fill_missing(volume: Array) -> Array:
    """`volume` with the local mean in place of NaN and infinity, or zero where no neighbour is finite."""
    usable = np.isfinite(volume)
    if usable.all():
        return volume
    matrices = [gaussian_matrix(size, 2) for size in volume.shape]
    coverage = np.maximum(apply_filter(usable.astype(np.float32), matrices), 1e-20)
    return np.where(usable, volume, apply_filter(finite(volume), matrices) / coverage)
