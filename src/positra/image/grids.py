"""Boxes of a voxel grid, and regions moved between grids."""

from dataclasses import replace
from itertools import product

import numpy as np

from positra.core.typing import Array, Mask
from positra.core.volume import Box, Patch, Volume
from positra.image.resample import resample_labels
from positra.image.smoothing import bounding_box

# A voxel centre on a region's very edge is settled by this shift in the patient, and so not by storage order.
TIE_BREAK_MM = np.array([-1.1e-3, -1.3e-3, 1.7e-3])


def transform(affine: Array, points: Array) -> Array:
    """Points, one in each row, under an affine."""
    return np.asarray(points) @ affine[:3, :3].T + affine[:3, 3]


def box_affine(affine: Array, box: Box) -> Array:
    """The affine of ``image[box]``."""
    moved = affine.copy()
    moved[:3, 3] = transform(affine, np.array([part.start for part in box]))
    return moved


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def corners_mm(shape: tuple[int, ...], affine: Array) -> Array:
    """The eight outer corners of a grid."""
    return transform(affine, np.array(list(product(*((-0.5, size - 0.5) for size in shape)))))


def box_around(points_mm: Array, shape: tuple[int, ...], affine: Array) -> Box:
    """The voxels of a grid that span these points. The box is empty if they lie outside it."""
    voxels = transform(np.linalg.inv(affine), points_mm)
    low, high = np.clip([np.floor(voxels.min(axis=0)), np.ceil(voxels.max(axis=0)) + 1], 0, shape).astype(int)
    return tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))


def within(points_mm: Array, shape: tuple[int, ...], affine: Array) -> Mask:
    """Which points lie in a voxel of the grid."""
    voxels = transform(np.linalg.inv(affine), points_mm)
    return ((voxels >= -0.501) & (voxels <= np.array(shape) - 0.499)).all(axis=-1)


def share_within(mask: Volume, shape: tuple[int, ...], affine: Array) -> float:
    """The fraction of a mask's voxels that lie in another grid."""
    if within(corners_mm(mask.shape, mask.affine), shape, affine).all() or not mask.data.any():
        return 1.0
    return float(within(transform(mask.affine, np.argwhere(mask.data)), shape, affine).mean())


def widen(box: Box, margin: Array | int, shape: tuple[int, ...]) -> Box:
    """A box with `margin` more voxels on each side, as far as the grid goes."""
    steps = np.broadcast_to(margin, 3).astype(int).tolist()
    return tuple(slice(max(s.start - m, 0), min(s.stop + m, n)) for s, m, n in zip(box, steps, shape, strict=True))


def trimmed(inside: Mask, box: Box | None = None) -> Patch | None:
    """The smallest patch that holds a mask of `box` (by default, of the whole grid), or None if it is empty."""
    if not inside.any():
        return None
    tight = bounding_box(inside)
    starts = [part.start for part in box] if box else [0, 0, 0]
    moved = tuple(slice(start + part.start, start + part.stop) for start, part in zip(starts, tight, strict=True))
    return Patch(moved, inside[tight].copy())


def moved_patch(inside: Mask, affine: Array, shape: tuple[int, ...], target_affine: Array) -> Patch | None:
    """The voxels of another grid whose centres lie in a mask."""
    box = box_around(corners_mm(inside.shape, affine), shape, target_affine)
    if not all(box_shape(box)):
        return None
    sampled = box_affine(target_affine, box)
    sampled[:3, 3] += TIE_BREAK_MM
    steps = np.linalg.solve(affine, sampled)
    if not np.allclose(steps[:3, :3], np.eye(3), atol=1e-6):
        return trimmed(resample_labels(inside.view(np.uint8), affine, box_shape(box), sampled).view(bool), box)
    # Grids that differ by a shift need no interpolator, whose import takes longer than the rest of a small job.
    indices = [np.arange(size) + round(shift) + 1 for size, shift in zip(box_shape(box), steps[:3, 3], strict=True)]
    clipped = [np.clip(index, 0, size + 1) for index, size in zip(indices, inside.shape, strict=True)]
    return trimmed(np.pad(inside, 1)[np.ix_(*clipped)], box)


def sample(volume: Volume, points_mm: Array, *, nearest: bool = False) -> Array:
    """Trilinear or nearest values at points, one in each row; NaN outside the voxels of the image."""
    inverse, last = np.linalg.inv(volume.affine), np.array(volume.shape)[:, None] - 1
    voxels = inverse[:3, :3] @ points_mm.T + inverse[:3, 3:]
    if nearest:
        values = volume.data[tuple(np.clip(np.rint(voxels).astype(np.intp), 0, last))].astype(float)
    else:
        from scipy.ndimage import map_coordinates

        values = map_coordinates(volume.data, voxels, order=1, mode="nearest", output=float)
    values[((voxels < -0.501) | (voxels > last + 0.501)).any(axis=0)] = np.nan
    return values


def subvoxel_offsets(affine: Array, parts: Array) -> Array:
    """From a voxel's centre to the centres of its equal parts, `parts` along each axis, in mm."""
    steps = np.meshgrid(*((np.arange(count) + 0.5) / count - 0.5 for count in parts), indexing="ij")
    return np.stack(steps, axis=-1).reshape(-1, 3) @ affine[:3, :3].T


def reoriented(volume: Volume, codes: str = "RAS") -> Volume:
    """A view of the same image whose axes point as near as they can to these directions."""
    from nibabel import orientations

    turn = orientations.ornt_transform(orientations.io_orientation(volume.affine), orientations.axcodes2ornt(codes))
    affine = volume.affine @ orientations.inv_ornt_aff(turn, volume.shape)
    return replace(volume, data=orientations.apply_orientation(volume.data, turn), affine=affine)


def cropped(volume: Volume, box: Box) -> Volume:
    return replace(volume, data=volume.data[box], affine=box_affine(volume.affine, box))
