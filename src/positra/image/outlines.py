"""Structures drawn as polygons on parallel planes, as in radiotherapy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from positra.core.errors import MaskError
from positra.core.typing import Array, Mask
from positra.core.volume import Patch, Volume
from positra.image.grids import TIE_BREAK_MM, box_affine, box_around, box_shape, transform, trimmed

SAME_PLANE_MM = 0.05
_ON_EDGE_MM = 1e-6


@dataclass(frozen=True, eq=False)
class Outline:
    """A structure as a stack of slabs, each centred on the plane of its polygons.

    A point is inside if an odd number of polygons surround it, which gives holes and islands.

    Attributes
    ----------
    basis : ndarray, shape (3, 3)
        Rows: two directions in the planes, then their normal, in RAS+.
    levels : ndarray, shape (planes,)
        The place of each plane along the normal, rising, in mm.
    polygons : list of list of ndarray
        For each plane, its closed polygons as points in the first two directions.
    thickness_mm : float or ndarray
        The spacing of the slices that were drawn on: one value, or one for each plane.
    """

    basis: Array
    levels: Array
    polygons: list[list[Array]]
    thickness_mm: Array | float = 0.0

    @classmethod
    def from_contours(cls, contours_mm: Sequence[Array]) -> Outline:
        """Group closed planar contours by plane. The thickness is left to be set."""
        centred = np.concatenate([contour - contour.mean(axis=0) for contour in contours_mm])
        normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
        if np.abs(centred @ normal).max() > 0.25:
            raise MaskError("its contours do not lie in parallel planes. Export them on the slices of one series.")
        normal = normal * np.sign(normal[np.argmax(np.abs(normal))])
        first = np.eye(3)[np.flatnonzero(np.abs(normal) < 0.7)[0]]
        first = first - normal * (first @ normal)
        first /= np.linalg.norm(first)
        basis = np.array([first, np.cross(normal, first), normal])
        levels: list[float] = []
        polygons: list[list[Array]] = []
        for points in sorted((contour @ basis.T for contour in contours_mm), key=lambda points: points[:, 2].mean()):
            if not levels or points[:, 2].mean() - levels[-1] > SAME_PLANE_MM:
                levels.append(float(points[:, 2].mean()))
                polygons.append([])
            if not any(np.array_equal(points[:, :2], other) for other in polygons[-1]):  # a copy is not a hole
                polygons[-1].append(points[:, :2])
        return cls(basis, np.array(levels), polygons)

    def slabs(self) -> tuple[Array, Array]:
        """Where each slab starts and ends. Neighbours meet half way, unless a slice between them is empty."""
        gaps, half = np.diff(self.levels), np.broadcast_to(self.thickness_mm, len(self.levels)) / 2
        meet = gaps < 3 * np.maximum(half[:-1], half[1:])
        below, above = np.where(meet, gaps / 2, half[1:]), np.where(meet, gaps / 2, half[:-1])
        return self.levels - np.r_[half[0], below], self.levels + np.r_[above, half[-1]]

    def points_mm(self) -> Array:
        """The polygons' vertices, on both faces of their slabs."""
        flat = [np.concatenate(plane) for plane in self.polygons]
        counts, across = [len(points) for points in flat], np.concatenate(flat)
        return np.concatenate([np.c_[across, np.repeat(face, counts)] for face in self.slabs()]) @ self.basis

    def on_grid(self, shape: tuple[int, ...], affine: Array) -> Patch | None:
        """The voxels whose centres are inside, or None if there are none."""
        box = box_around(self.points_mm(), shape, affine)
        inside = np.zeros(box_shape(box), bool)
        local = box_affine(affine, box)
        local[:3] = self.basis @ local[:3]
        local[2, 3] += self.basis[2] @ TIE_BREAK_MM
        for polygons, start, stop in zip(self.polygons, *self.slabs(), strict=True):
            for voxels in _voxels_between(inside.shape, local[2], start, stop):
                inside[tuple(voxels.T)] = surrounded(transform(local, voxels)[:, :2], polygons)
        return trimmed(inside, box)


# A structure as its file holds it: polygons, or a boolean image on a grid of its own.
Structure = Outline | Volume


def _voxels_between(shape: tuple[int, ...], height: Array, start: float, stop: float) -> Iterator[Array]:
    """The indices of the voxels whose `height`, an affine function of them, is in [start, stop), a sheet at a time."""
    axis = int(np.argmax(np.abs(height[:3])))
    columns = np.indices([1 if a == axis else size for a, size in enumerate(shape)]).reshape(3, -1).T
    base = columns @ height[:3] + height[3]
    first, last = np.sort(np.ceil([(start - base) / height[axis], (stop - base) / height[axis]]), axis=0)
    first, last = (np.clip(end, 0, shape[axis]).astype(int) for end in (first, last))
    for step in range((last - first).max(initial=0)):
        columns[:, axis] = first + step
        yield columns[first + step < last]


def surrounded(points: Array, polygons: Sequence[Array]) -> Mask:
    """Which 2D points an odd number of polygons surround. Points on an edge are inside, as DICOM has it."""
    order, inside = np.argsort(points[:, 1], kind="stable"), np.zeros(len(points), bool)
    for up in (-_ON_EDGE_MM, _ON_EDGE_MM):
        row, across = crossings(points[order, 1] + up, polygons)
        point = order[row]
        ahead = across - points[point, 0]
        for aside in (-2 * _ON_EDGE_MM, 2 * _ON_EDGE_MM):
            inside |= np.bincount(point[ahead > aside], minlength=len(points)) % 2 == 1
    return inside


def crossings(heights: Array, polygons: Sequence[Array]) -> tuple[Array, Array]:
    """Where edges cross the horizontal lines at these rising heights: each crossing's line, and its abscissa."""
    start = np.concatenate(polygons)
    end = np.concatenate([part for polygon in polygons for part in (polygon[1:], polygon[:1])])
    first, last = np.sort(np.searchsorted(heights, [start[:, 1], end[:, 1]]), axis=0)
    counts = last - first
    edge = np.repeat(np.arange(len(start)), counts)
    row = np.arange(len(edge)) + (first - np.cumsum(counts) + counts)[edge]
    run, rise = (end - start).T
    return row, start[edge, 0] + (heights[row] - start[edge, 1]) * (run / np.where(rise, rise, 1))[edge]
