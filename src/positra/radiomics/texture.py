"""The six texture families of a lesion, in each of IBSI's aggregations."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from positra.core.typing import Array
from positra.radiomics import formulas, matrices
from positra.radiomics.lesion import Lesion
from positra.radiomics.matrices import DIRECTIONS, Grid

_DIRECTED = ("cm", "rlm")


class Counts(NamedTuple):
    """The matrices of one slice or of the whole lesion. The first two have each direction's, then their sum."""

    pairs: Array
    runs: Array
    dependence: Array
    tones: Array
    zones: Array
    n_voxels: int


def count_textures(lesion: Lesion, levels: Array, n_levels: int, *, by_slice: bool, zones: bool) -> Iterator[Counts]:
    """The matrices of the lesion, or of each of its slices. `levels` are in the order of ``lesion.values``."""
    grid = matrices.lay_out(lesion.shape, lesion.spans, levels)
    distance = matrices.border_distances(lesion.shape, lesion.outline_spans, by_slice) if zones else None
    if not by_slice:
        yield _count(grid, lesion.spans, DIRECTIONS, n_levels, max(lesion.shape), distance)
        return
    for spans in np.split(lesion.spans, np.flatnonzero(np.diff(lesion.spans[:, 0])) + 1):
        yield _count(grid, spans, DIRECTIONS[:4], n_levels, max(lesion.shape[1:]), distance)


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
    rows: dict[str, list[list[Array]]] = {"2D": []}
    if "2D" in aggregations or "2.5D" in aggregations:
        merged = None
        for counts in count_textures(lesion, levels, n_levels, by_slice=True, zones=zones):
            rows["2D"].append([_rows(family, counts) for family in families])
            merged = counts if merged is None else _merge(merged, counts)
        rows["2.5D"] = [[_rows(family, merged) for family in families]] if merged else []
    if "3D" in aggregations:
        (counts,) = count_textures(lesion, levels, n_levels, by_slice=False, zones=zones)
        rows["3D"] = [[_rows(family, counts) for family in families]]
    for aggregation in aggregations:
        for family, parts in zip(families, zip(*rows[aggregation], strict=True), strict=True):
            values = []
            for way in (slice(None, -1), slice(-1, None)) if family in _DIRECTED else (slice(None),):
                stacked = np.concatenate([part[way] for part in parts]) if len(parts) > 1 else parts[0][way]
                mean = formulas.average(stacked, len(stacked)) if len(stacked) > 1 else stacked
                values += mean.tolist()[0][: len(formulas.NAMES[family])]
            found.update(zip(tags(family, aggregation), values, strict=True))
    return found


@cache
def tags(family: str, aggregation: str) -> list[str]:
    """IBSI's tags of a family in one aggregation: averaged over directions and then merged, where it has them."""
    endings = [aggregation.replace(".", "_") + way for way in (("_avg", "_comb") if family in _DIRECTED else ("",))]
    return [f"{family}_{name}_{ending}" for ending in endings for name in formulas.NAMES[family]]


def _merge(a: Counts, b: Counts) -> Counts:
    sums = a.pairs + b.pairs, a.runs + b.runs, a.dependence + b.dependence, a.tones + b.tones
    return Counts(*sums, np.concatenate([a.zones, b.zones]), a.n_voxels + b.n_voxels)


def _rows(family: str, counts: Counts) -> Array:
    """The features of each of a family's matrices."""
    n_levels = len(counts.tones)
    if family == "cm":
        return formulas.cooccurrence(*formulas.list_cells(counts.pairs, True), formulas.closeness(n_levels), True)
    if family == "ngt":
        return formulas.grey_tone(*formulas.list_tones(counts.tones))
    if family in ("szm", "dzm"):
        cells, ends, largest = matrices.list_zones(counts.zones, 1 if family == "szm" else 2, n_levels)
    else:
        stack = counts.runs if family == "rlm" else counts.dependence
        (cells, ends), largest = formulas.list_cells(stack, False), stack.shape[2]
    others = len(ends) - 1  # in the sum over directions, a voxel counts once for each
    n_voxels = np.array([counts.n_voxels] * others + [counts.n_voxels * max(others, 1)])
    return formulas.emphases(cells, ends, n_voxels, n_levels, largest)
