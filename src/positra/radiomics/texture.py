"""The six texture families of a lesion, in each of IBSI's aggregations."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from positra.core.typing import Array
from positra.radiomics import formulas, matrices
from positra.radiomics.lesion import Lesion
from positra.radiomics.matrices import DIRECTIONS, Grid


class Counts(NamedTuple):
    """The matrices of one slice or of the whole lesion. The first two have one for each direction."""

    pairs: Array
    runs: Array
    dependence: Array
    tones: Array
    zones: Array
    n_voxels: int


def count_textures(lesion: Lesion, levels: Array, n_levels: int, *, by_slice: bool, zones: bool) -> list[Counts]:
    """The matrices of the lesion, or of each of its slices. `levels` are in the order of ``lesion.values``."""
    grid = matrices.lay_out(lesion.shape, lesion.spans, levels)
    distance = matrices.border_distances(lesion.shape, lesion.outline_spans, by_slice) if zones else None
    if not by_slice:
        return [_count(grid, lesion.spans, DIRECTIONS, n_levels, max(lesion.shape), distance)]
    slices = np.split(lesion.spans, np.flatnonzero(np.diff(lesion.spans[:, 0])) + 1)
    return [_count(grid, spans, DIRECTIONS[:4], n_levels, max(lesion.shape[1:]), distance) for spans in slices]


def _count(grid: Grid, spans: Array, directions: Array, n_levels: int, longest: int, distance: Array | None) -> Counts:
    links = np.empty(spans[:, 3].sum(), np.uint16)
    steps, dependence, tones = matrices.scan(*grid, spans, directions, n_levels, longest, links)
    zones = np.empty((0, 3), np.int32)
    if distance is not None:
        zones = matrices.find_zones(*grid, spans, DIRECTIONS, links, matrices.unjoined(), distance)
    return Counts(*matrices.split_steps(steps), dependence, tones, zones, len(links))


def texture_features(
    lesion: Lesion, levels: Array, n_levels: int, families: Sequence[str], aggregations: Collection[str]
) -> dict[str, float]:
    """IBSI's tags and values. A matrix that is empty, or on which a feature is undefined, stays out of its average."""
    zones, found = "szm" in families or "dzm" in families, dict[str, float]()
    parts = {}
    if "2D" in aggregations or "2.5D" in aggregations:
        parts["2D"] = count_textures(lesion, levels, n_levels, by_slice=True, zones=zones)
        parts["2.5D"] = [_merge(parts["2D"])]
    if "3D" in aggregations:
        parts["3D"] = count_textures(lesion, levels, n_levels, by_slice=False, zones=zones)
    for family in families:
        for aggregation in aggregations:
            for way in ("avg", "comb") if family in ("cm", "rlm") else ("",):
                rows = [_rows(family, counts, way == "comb") for counts in parts[aggregation]]
                stacked = np.concatenate(rows) if len(rows) > 1 else rows[0]
                values = formulas.average(stacked, len(stacked))[0].tolist()
                found.update(zip(tags(family, aggregation, way), values, strict=False))
    return found


@cache
def tags(family: str, aggregation: str, way: str) -> list[str]:
    """IBSI's tags of a family in one aggregation. `way` is "avg" or "comb" where it has directions."""
    ending = f"{aggregation.replace('.', '_')}_{way}".rstrip("_")
    return [f"{family}_{name}_{ending}" for name in formulas.NAMES[family]]


def _merge(slices: list[Counts]) -> Counts:
    pairs, runs, dependence, tones, zones, n_voxels = zip(*slices, strict=True)
    return Counts(sum(pairs), sum(runs), sum(dependence), sum(tones), np.concatenate(zones), sum(n_voxels))


def _rows(family: str, counts: Counts, merged: bool) -> Array:
    """The features of each of a family's matrices."""
    n_levels, n_voxels = len(counts.tones), float(counts.n_voxels)
    if family == "cm":
        pairs = counts.pairs.sum(axis=0, keepdims=True, dtype=np.int32) if merged else counts.pairs
        return formulas.cooccurrence(*formulas.list_cells(pairs), formulas.closeness(n_levels), True)
    if family == "ngt":
        tones = counts.tones[:, 1:]  # a voxel without neighbours has no grey-tone difference
        voxels = tones[:, :, 0].sum(axis=1, dtype=float)
        differences, present = (tones[:, :, 1] / np.arange(1, tones.shape[1] + 1)).sum(axis=1), voxels.nonzero()[0]
        return formulas.grey_tone(present + 1.0, voxels[present], differences[present], np.array([len(present)]))
    if family in ("szm", "dzm"):
        stack, columns = matrices.tabulate(counts.zones, 1 if family == "szm" else 2, n_levels)
    else:
        stack = counts.runs if family == "rlm" else counts.dependence
        if merged:
            stack, n_voxels = stack.sum(axis=0, keepdims=True, dtype=np.int32), n_voxels * len(stack)
        columns = np.arange(1.0, stack.shape[2] + 1)
    return formulas.emphases(stack, columns, np.full(len(stack), n_voxels))
