"""Head motion between frames, estimated from the frames themselves.

The contrast of a dynamic scan changes from frame to frame, so each frame is matched to a flexible
function of the mean image, not to that image itself. The estimates are then pooled over time by their
precision, under a prior in which the head mostly rests and sometimes jumps.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates

from positra.core.chunks import run_chunks
from positra.core.scan import Scan
from positra.core.typing import Array, Mask
from positra.image.rigid import POSE_NAMES, matrix_pose, pose_derivatives, pose_matrix, transform, world_gradient
from positra.image.smoothing import apply_filter, bounding_box, fill_missing, gaussian_matrix

if TYPE_CHECKING:
    import pandas as pd

_SPACING_MM, _FWHM_MM = 4.0, 7.0
_POINTS = 6000
_POINTS_PER_RESEL = 25  # neighbouring points share their noise
_BOLUS_PASSED_MIN = 2.0
_RESTING_MM = 0.03
_MM_PER_UNIT = np.array([1, 1, 1, 50, 50, 50.0])  # a turn moves the cortex, about 50 mm from the centre


@dataclass(frozen=True, eq=False)
class Motion:
    """The pose of the head in each frame.

    Attributes
    ----------
    poses : ndarray, shape (n_frames, 6)
        Translations in mm, then rotations in radians about `centre_mm`, along the image's world axes.
    """

    poses: Array
    centre_mm: Array

    def displacement_mm(self, point_mm: Array) -> Array:
        """How far a point of the head is from its resting place in each frame."""
        moved = [transform(pose_matrix(pose, self.centre_mm), point_mm[:, None])[:, 0] for pose in self.poses]
        return np.linalg.norm(moved - point_mm, axis=1)

    def to_frame(self) -> pd.DataFrame:
        """The poses and the framewise displacement, with the column names of BIDS confounds."""
        import pandas as pd

        steps = np.abs(np.diff(self.poses, axis=0, prepend=np.nan)) @ _MM_PER_UNIT
        return pd.DataFrame(self.poses, columns=POSE_NAMES).assign(framewise_displacement=steps)


def estimate_motion(scan: Scan, *, rest: ArrayLike | None = None) -> Motion | None:
    """Estimate the rigid pose of the head in every frame.

    Parameters
    ----------
    scan : Scan
    rest : array_like of bool, shape (n_frames,), optional
        The frames whose median pose counts as rest. The default is all.

    Returns
    -------
    Motion or None
        None if the image has too little unmasked structure to register.
    """
    settled = scan.frames.mid_min >= min(_BOLUS_PASSED_MIN, scan.frames.mid_min[-1])
    share = settled * scan.frames.duration_min * np.sqrt(scan.frames.surviving)
    share = (share / share.sum()).astype(np.float32)
    volumes, usable, affine = _reduce(scan, share)
    template = np.tensordot(share, volumes, 1)
    if usable.sum() < 200 or not np.ptp(template[usable]) > 0:
        return None
    brightness = np.maximum(template, 0)[usable]
    centre = transform(affine, np.array(np.nonzero(usable))) @ brightness / max(brightness.sum(), 1e-30)

    poses = np.zeros((len(volumes), 6))
    for _ in range(4):
        before, poses = poses, _pool(*_Target(template, usable, affine, centre).register(volumes, poses, settled))
        if np.abs((poses - before) * _MM_PER_UNIT).max() < 2:
            break
        # After a large move the mean image is double, so it is made again from the aligned frames.
        grid = np.indices(template.shape).reshape(3, -1)
        aligned = (_sample(v, _in_voxels(p, centre, affine), grid, 1) for v, p in zip(volumes, poses, strict=True))
        template = (share @ list(aligned)).reshape(template.shape)

    resting = np.repeat(poses, _seconds(scan) * (True if rest is None else np.asarray(rest, bool)), axis=0)
    undo = np.linalg.inv(pose_matrix(np.median(resting, axis=0), centre))
    return Motion(np.array([matrix_pose(pose_matrix(pose, centre) @ undo, centre) for pose in poses]), centre)


def realigned_curves(scan: Scan, motion: Motion | None, mask: Mask) -> Array:
    """The curves that the tissue under `mask` would give had the head rested, frames by voxels.

    Voxels are in the order of ``image[mask]``. Cubic splines keep moved frames as sharp as the others.
    """
    if motion is None:
        return np.ascontiguousarray(scan.data[mask].T)
    voxels = np.array(np.nonzero(mask))
    maps = [_in_voxels(pose, motion.centre_mm, scan.affine) for pose in motion.poses]
    corners = np.array(np.meshgrid(*zip(voxels.min(axis=1), voxels.max(axis=1), strict=True))).reshape(3, -1)
    reach = max(np.abs(transform(matrix, corners) - corners).max() for matrix in maps)
    box, curves = bounding_box(mask, int(reach) + 5), np.empty((len(maps), voxels.shape[1]), np.float32)

    def work(chunk: slice) -> None:
        matrix = maps[chunk.start].copy()
        matrix[:3, 3] -= [side.start for side in box]
        curves[chunk] = _sample(fill_missing(scan.data[(*box, chunk.start)]), matrix, voxels, 3)

    run_chunks(work, len(maps), size=1, step="Realigning")
    return curves


def _seconds(scan: Scan) -> Array:
    return np.ceil(60 * scan.frames.duration_min).astype(int)


def _in_voxels(pose: Array, centre: Array, affine: Array) -> Array:
    return np.linalg.solve(affine, pose_matrix(pose, centre) @ affine)


def _sample(volume: Array, matrix: Array, voxels: Array, order: int) -> Array:
    return map_coordinates(volume, transform(matrix, voxels), order=order, mode="mirror" if order > 1 else "nearest")


def _reduce(scan: Scan, share: Array) -> tuple[Array, Mask, Array]:
    """Smooth frames on a coarse grid, the points that can be trusted, and that grid's affine.

    The edge of the field of view, or of a mask applied to the image, does not move with the head.
    """
    steps = np.maximum(np.rint(_SPACING_MM / scan.voxel_mm), 1)
    matrices = [
        gaussian_matrix(size, _FWHM_MM / mm, np.arange(0, size, step))
        for size, mm, step in zip(scan.shape, scan.voxel_mm, steps, strict=True)
    ]
    with np.errstate(invalid="ignore"):
        mean = np.einsum("xyzt,t->xyz", scan.data, share)
    present = np.isfinite(mean) & (mean != 0)
    coverage = apply_filter(present.astype(np.float32), matrices)
    volumes, whole = np.empty((len(share), *coverage.shape), np.float32), present.all()

    def work(chunk: slice) -> None:
        frame = scan.data[..., chunk.start]
        volumes[chunk] = apply_filter(frame if whole else np.where(present, frame, np.float32(0)), matrices)
        volumes[chunk] /= np.maximum(coverage, 0.01)

    run_chunks(work, len(share), size=1, step="Smoothing")
    usable = np.zeros(coverage.shape, bool)
    usable[2:-2, 2:-2, 2:-2] = coverage[2:-2, 2:-2, 2:-2] > 0.9
    return volumes, usable, scan.affine @ np.diag([*steps, 1])


class _Target:
    """The steepest points of the mean image, and piecewise-linear functions of its value there."""

    def __init__(self, template: Array, usable: Mask, affine: Array, centre: Array) -> None:
        voxels = np.nonzero(usable)
        gradient = world_gradient(template, affine, voxels)
        steepest = np.sort(np.argsort(-np.einsum("in,in->n", gradient, gradient))[:_POINTS])
        self.voxels, self.affine, self.centre = np.array(voxels)[:, steepest], affine, centre
        values = template[tuple(self.voxels)].astype(float)
        knots = np.quantile(values, [0, 0.25, 0.5, 0.75, 0.95])[:, None]
        self.above = values > knots
        self.contrasts = np.vstack([(values - knots) * self.above, np.full_like(values, np.ptp(values))])
        self.solver = np.linalg.pinv(self.contrasts.T, rcond=1e-6)
        offset = transform(affine, self.voxels) - centre[:, None]
        self.derivatives = pose_derivatives(gradient[:, steepest], offset) / _MM_PER_UNIT[:, None]

    def register(self, volumes: Array, start: Array, wanted: Mask) -> tuple[Array, Array]:
        """Each wanted frame's pose and the precision matrix of that, both in mm, by Gauss-Newton steps."""
        poses, precision = start * _MM_PER_UNIT, np.zeros((len(start), 6, 6))

        def work(chunk: slice) -> None:
            f = chunk.start
            for _ in range(20 if wanted[f] else 0):
                matrix = _in_voxels(poses[f] / _MM_PER_UNIT, self.centre, self.affine)
                values = _sample(volumes[f], matrix, self.voxels, 1)
                weights = self.solver @ values
                residual = values - weights @ self.contrasts
                slopes = self.derivatives * (weights[:-1] @ self.above)
                slopes -= (slopes @ self.solver.T) @ self.contrasts
                noise = _POINTS_PER_RESEL * max(np.mean(residual**2), 1e-6 * np.mean(values**2.0), 1e-300)
                precision[f] = slopes @ slopes.T / noise
                # A direction that the image says little about stays where it is.
                step = np.linalg.solve(precision[f] + 0.25 * np.eye(6), -slopes @ residual / noise)
                poses[f] += step
                if np.abs(step).max() < 0.03:
                    break

        run_chunks(work, len(poses), size=1, step="Estimating motion")
        return poses, precision


def _pool(poses: Array, precision: Array) -> Array:
    """The poses under a heavy-tailed prior on each step between frames, by reweighted least squares."""
    from scipy.linalg import solveh_banded

    pulled, n = np.einsum("fij,fj->fi", precision, poses).ravel(), len(poses)
    bands = np.zeros((7, n, 6))
    for k in range(6):
        bands[k, :, : 6 - k] = np.diagonal(precision, k, axis1=1, axis2=2)
    steps = np.ones((n - 1, 6))
    for _ in range(30):
        stiffness, system = 1 / (steps**2 + _RESTING_MM**2), bands.copy()
        system[0] += 1e-4 + np.pad(stiffness, ((1, 0), (0, 0))) + np.pad(stiffness, ((0, 1), (0, 0)))
        system[6, :-1] = -stiffness
        poses = solveh_banded(system.reshape(7, -1), pulled, lower=True).reshape(n, 6)
        # A jump along one axis makes one along the others at that moment more likely.
        steps = np.diff(poses, axis=0)
        steps = np.sqrt(0.7 * steps**2 + 0.3 * np.mean(steps**2, axis=1, keepdims=True))
    return poses / _MM_PER_UNIT
