"""Dose-volume histograms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from positra.core.errors import InputError, MaskError
from positra.core.typing import Array
from positra.core.volume import Volume
from positra.image.grids import sample, subvoxel_offsets, transform
from positra.image.outlines import Outline, Structure, crossings

# Small structures are cut into about the first number of parts; large ones at half the dose grid, up to the second.
_PARTS = (300_000, 3_000_000)
MAX_PARTS = 100_000_000
_CHUNK = 200_000


@dataclass(frozen=True, eq=False)
class DVH:
    """The doses of a structure's parts. Its curve is a running sum of their volumes, so it cannot rise.

    Attributes
    ----------
    dose_gy, part_ml : ndarray
    outside_ml : float
        The volume beyond the dose grid, which counts as receiving nothing.
    uptake : ndarray or None
        Each part's value in a PET image.
    """

    dose_gy: Array
    part_ml: Array
    outside_ml: float = 0.0
    uptake: Array | None = None

    @cached_property
    def _hottest_first(self) -> tuple[Array, Array]:
        order = np.argsort(self.dose_gy)[::-1]
        return self.dose_gy[order], np.cumsum(self.part_ml[order])

    @property
    def volume_ml(self) -> float:
        return float(self._hottest_first[1][-1])

    @property
    def mean_gy(self) -> float:
        return float(np.average(self.dose_gy, weights=self.part_ml))

    def dose_to(self, percent: float) -> float:
        """The least dose in the hottest `percent` of the volume: D95 for 95, and the minimum for 100."""
        doses, volumes = self._hottest_first
        return float(doses[min(np.searchsorted(volumes, percent / 100 * volumes[-1] * (1 - 1e-12)), len(doses) - 1)])

    def volume_at(self, dose_gy: Array | float) -> Array:
        """The millilitres that receive at least this dose."""
        doses, volumes = self._hottest_first
        return np.r_[0, volumes][np.searchsorted(-doses, -np.asarray(dose_gy), side="right")]

    def merged(self) -> DVH:
        """This histogram in little memory: parts within a milligray of each other become one, at their mean dose."""
        bins = np.rint(self.dose_gy / max(1e-3, self.dose_gy.max() * 1e-6)).astype(np.intp)
        volumes, energies = (np.bincount(bins, weights) for weights in (self.part_ml, self.part_ml * self.dose_gy))
        return DVH(energies[volumes > 0] / volumes[volumes > 0], volumes[volumes > 0], self.outside_ml)

    def metrics(self) -> dict[str, float]:
        points = {f"d{percent}_gy": self.dose_to(percent) for percent in (98, 95, 50, 5, 2)}
        ends = {"min_gy": float(self.dose_gy.min()), "mean_gy": self.mean_gy, "max_gy": float(self.dose_gy.max())}
        return {"volume_ml": self.volume_ml} | ends | points


def dose_volume_histogram(
    dose: Volume, structure: Structure, *, interpolate: bool = True, pet: Volume | None = None
) -> DVH:
    """Sample a dose within a structure, far more finely than either grid.

    Parameters
    ----------
    dose : Volume
        In Gy.
    structure : Outline or Volume
        Contours, each standing for a slab of one slice; or a boolean image on any grid.
    interpolate : bool
        Trilinear, as for a computed dose. Otherwise each voxel's dose is uniform, as in a prescription.
    pet : Volume, optional
        An image whose voxel at each part is wanted too.
    """
    if dose.unit != "Gy":
        raise InputError(f"the dose's unit is {dose.unit or 'not stated'}. Give a dose in Gy.")
    doses, volumes, uptakes = [], [], []
    for points, part_ml in _slab_parts(structure, dose) if isinstance(structure, Outline) else _parts(structure, dose):
        doses.append(sample(dose, points, nearest=not interpolate))
        volumes.append(np.broadcast_to(part_ml, len(points)))
        uptakes.append(sample(pet, points, nearest=True) if pet else np.empty(0))
    if not sum(part.sum() for part in volumes) > 0:
        raise MaskError("the structure has no volume. Pick another.")
    dose_gy, part_ml = np.concatenate(doses), np.concatenate(volumes)
    outside_ml = float(part_ml[np.isnan(dose_gy)].sum())
    return DVH(np.nan_to_num(dose_gy), part_ml, outside_ml, np.concatenate(uptakes) if pet else None)


def _step_mm(volume_mm3: float, dose: Volume) -> float:
    fewest, most = ((volume_mm3 / count) ** (1 / 3) for count in _PARTS)
    return max(min(fewest, dose.voxel_mm.min() / 2), most, 1e-3)


def _stagger(count: int) -> Array:
    """Evenly spread places in a part, as fractions of its size. At their centres, a gradient would be a staircase."""
    # Successive powers of the root of x**4 = x + 1 fill a cube with low discrepancy.
    turns = np.arange(count)[:, None] * 1.2207440846057595 ** -np.arange(1.0, 4.0)
    return 0.99 * (turns - np.rint(turns))


def _parts(mask: Volume, dose: Volume) -> Iterator[tuple[Array, Array]]:
    """A point in each, and the millilitres, of equal parts of a mask's voxels."""
    if (count := np.count_nonzero(mask.region(mask.data, "structure"))) > MAX_PARTS:
        raise MaskError(f"the structure's {count:,} voxels are over the limit of {MAX_PARTS:,}. Give a coarser mask.")
    cuts = np.maximum(np.rint(mask.voxel_mm / _step_mm(count * 1000 * mask.voxel_ml, dose)), 1).astype(int)
    voxels, offsets = np.argwhere(mask.data), subvoxel_offsets(mask.affine, cuts)
    for chunk in np.array_split(voxels, min(count, count * len(offsets) // _CHUNK + 1)):
        centres = (transform(mask.affine, chunk)[:, None] + offsets).reshape(-1, 3)
        yield centres + _stagger(len(centres)) @ (mask.affine[:3, :3] / cuts).T, np.array(mask.voxel_ml / len(offsets))


def _slab_parts(outline: Outline, dose: Volume) -> Iterator[tuple[Array, Array]]:
    """The same for parts of each slab. Their ends follow the polygons exactly along each row."""
    starts, stops = outline.slabs()
    coarse = (_pieces(polygons, np.ptp(np.concatenate(polygons), axis=0).max() / 24) for polygons in outline.polygons)
    step = _step_mm(float(np.dot([sizes.prod(axis=1).sum() for _, sizes in coarse], stops - starts)), dose)
    pieces = [_pieces(polygons, step) for polygons in outline.polygons]
    areas = np.array([sizes.prod(axis=1).sum() for _, sizes in pieces])
    layers = np.maximum(np.ceil((stops - starts) / step), 1).astype(int)
    for (centres, sizes), heights, depth, weights in zip(pieces, *_layers(outline, areas, layers), strict=True):
        parts_ml = np.outer(weights, sizes[:, 0] * sizes[:, 1]).ravel() * depth / 1000
        centres = np.column_stack([np.tile(centres, (len(heights), 1)), np.repeat(heights, len(centres))])
        sizes = np.column_stack([np.tile(sizes, (len(heights), 1)), np.full(len(centres), depth)])
        yield (centres + _stagger(len(centres)) * sizes) @ outline.basis, parts_ml


def _layers(outline: Outline, areas: Array, counts: Array) -> tuple[list[Array], Array, list[Array]]:
    """For each slab: the heights of its layers, their depth, and their weights.

    A structure tapers between its contours. The weights make the area of its section follow a monotone cubic
    through those of the contours, and leave the volume that of the slabs.
    """
    from scipy.interpolate import PchipInterpolator

    starts, stops = outline.slabs()
    depths = (stops - starts) / counts
    heights = [start + depth * (np.arange(n) + 0.5) for start, depth, n in zip(starts, depths, counts, strict=True)]
    weights = [np.ones(count) for count in counts]
    for run in np.split(np.arange(len(areas)), np.flatnonzero(starts[1:] - stops[:-1] > 1e-6) + 1):
        if len(run) > 2 and areas[run].any():
            levels = outline.levels[run]
            section = PchipInterpolator(levels, areas[run])
            smooth = [section(np.clip(heights[k], levels[0], levels[-1])) * (areas[k] > 0) for k in run]
            scale = (areas * (stops - starts))[run].sum() / np.dot([part.sum() for part in smooth], depths[run])
            for k, part in zip(run, smooth, strict=True):
                weights[k] = scale * part / (areas[k] or 1)
    return heights, depths, weights


def _pieces(polygons: list[Array], step: float) -> tuple[Array, Array]:
    """The centres and sides of rectangles, about `step` wide, that fill what polygons surround."""
    heights = np.concatenate(polygons)[:, 1]
    if not np.ptp(heights):
        return np.empty((0, 2)), np.empty((0, 2))
    borders = np.linspace(heights.min(), heights.max(), max(int(np.ceil(np.ptp(heights) / step)), 16) + 1)
    # Rows that break at every vertex make the area exact. That matters for contours that follow pixels.
    if len(vertices := np.unique(heights.round(6))) <= 2 * len(borders):
        borders = np.union1d(borders.round(6), vertices)
    rows = (borders[1:] + borders[:-1]) / 2
    row, across = crossings(rows, polygons)
    order = np.lexsort((across, row))
    row, left, length = row[order][::2], across[order][::2], np.diff(across[order])[::2]
    cuts = np.ceil(length / step - 1e-9).astype(int).clip(0)
    run = np.repeat(np.arange(len(cuts)), cuts)
    place, width = np.arange(len(run)) - (np.cumsum(cuts) - cuts)[run], length[run] / cuts[run]
    return np.c_[left[run] + (place + 0.5) * width, rows[row[run]]], np.c_[width, np.diff(borders)[row[run]]]
