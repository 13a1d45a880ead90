"""Texture maps: a feature of the window round each voxel of a lesion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.errors import InputError, MaskError
from positra.core.jit import kernel
from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.image.grids import sample, transform
from positra.radiomics import formulas
from positra.radiomics.features import check_values, grey_levels
from positra.radiomics.lesion import Lesion, prepare, upright
from positra.radiomics.levels import grey_binning
from positra.radiomics.matrices import DIRECTIONS
from positra.radiomics.settings import RadiomicsSettings

MAP_FEATURES = tuple(f"{family}_{name}" for family in ("cm", "ngt") for name in formulas.NAMES[family])
DEFAULT_MAPS = ("cm_energy", "cm_joint_entr", "cm_contrast", "cm_inv_diff")
MAX_RADIUS = 5
MAX_MAP_VALUES = 500_000_000
_MARGINAL = {"cm_diff_entr", "cm_sum_entr", "cm_info_corr1", "cm_info_corr2"}
_PAIRS_A_CHUNK = 60_000


def texture_maps(
    volume: Volume,
    mask: Mask,
    settings: RadiomicsSettings | None = None,
    *,
    features: Sequence[str] = DEFAULT_MAPS,
    radius: int = 1,
    of: Volume | None = None,
) -> dict[str, Volume]:
    """Texture features of the cube round each voxel, from the lesion's voxels within that cube.

    Parameters
    ----------
    volume, mask, settings
        As for `extract_features`. Grey levels are those of the whole lesion.
    features : sequence of str
        Co-occurrence features such as "cm_contrast", averaged over the 13 directions, or grey-tone differences
        such as "ngt_coarseness". The default is the energy, entropy, contrast and homogeneity.
    radius : int
        The cube reaches this many voxels to each side.
    of : Volume, optional
        A registered second image, such as another tracer's, whose texture is mapped instead, on the same voxels.

    Returns
    -------
    dict of str to Volume
        The lesion's bounding box after resampling, with NaN outside the lesion. Beyond these, memory is a few
        bytes for each voxel of that box, and about 2 MB for each worker.
    """
    settings, features = settings or RadiomicsSettings(), check_maps(features, radius)
    source = upright(volume, mask)
    check_values(source, settings)
    if (lesion := prepare(source, settings)) is None or not len(lesion.values):
        raise MaskError("resampling and re-segmentation leave no voxel of the lesion to map. Give smaller voxels.")
    if len(features) * lesion.inside.size > MAX_MAP_VALUES:
        raise InputError(f"the maps would be over the limit of {MAX_MAP_VALUES:,} values. Ask for fewer at a time.")
    if of is not None:
        lesion, settings = _seen_in(of, lesion), settings if of.unit == volume.unit else settings.without_units()
    levels, n_levels = grey_levels(lesion.values, grey_binning(settings, (of or volume).unit))
    maps = _windows(lesion, levels, n_levels, features, radius)
    return {name: lesion.volume(values) for name, values in zip(features, maps, strict=True)}


def check_maps(features: Sequence[str], radius: int) -> list[str]:
    if radius not in range(1, MAX_RADIUS + 1):
        raise InputError(f"the window's radius is {radius}. Give 1 to {MAX_RADIUS} voxels.")
    features = [features] if isinstance(features, str) else list(dict.fromkeys(features))
    if unknown := [name for name in features if name not in MAP_FEATURES]:
        raise InputError(f"there is no map of {unknown[0]!r}. Choose from {', '.join(MAP_FEATURES)}.")
    return features


def map_overlap(first: Volume, second: Volume) -> dict[str, float]:
    """How two maps of one lesion agree: Spearman's correlation, and Dice's overlap of their highest quarters."""
    from positra.radiomics.stability import rank_correlation

    both = np.isfinite(first.data) & np.isfinite(second.data)
    a, b = first.data[both], second.data[both]
    if len(a) < 4 or not np.ptp(a) or not np.ptp(b):
        return {"spearman": np.nan, "dice": np.nan}
    top, other = (values >= np.quantile(values, 0.75) for values in (a, b))
    dice = 2 * (top & other).sum() / (top.sum() + other.sum())
    return {"spearman": float(rank_correlation(a[:, None], b)[0]), "dice": float(dice)}


def _seen_in(other: Volume, lesion: Lesion) -> Lesion:
    voxels = np.argwhere(lesion.inside) + [part.start for part in lesion.box]
    values = sample(other, transform(lesion.affine, voxels[:, ::-1])).astype(np.float32)
    if (known := np.isfinite(values)).mean() < 0.5:
        raise MaskError("the second image covers less than half of the lesion. Register it to the first.")
    inside = lesion.inside.copy()
    inside[lesion.inside] = known
    return replace(lesion, inside=inside, values=values[known])


def _windows(lesion: Lesion, levels: Array, n_levels: int, features: list[str], radius: int) -> Array:
    grid = np.zeros(np.add(lesion.shape, 2 * radius), np.uint16)
    grid[(slice(radius, -radius),) * 3][lesion.inside] = levels
    side, centres = 2 * radius + 1, np.flatnonzero(grid)
    places = np.indices((side,) * 3).reshape(3, -1).T
    offsets, partners = (places - radius) @ (np.array(grid.strides) // grid.itemsize), places + DIRECTIONS[:, None]
    direction, place = np.nonzero(((partners >= 0) & (partners < side)).all(axis=2))
    pairs = np.column_stack([place, partners[direction, place] @ [side * side, side, 1]]).astype(np.uint32, "C")
    stops, weights = np.cumsum(np.bincount(direction)), formulas.closeness(n_levels)
    columns, marginal = [MAP_FEATURES.index(name) for name in features], not _MARGINAL.isdisjoint(features)
    maps, n_cm = np.empty((len(features), len(centres)), np.float32), len(formulas.COOCCURRENCE)

    def work(part: slice) -> None:
        windows = grid.ravel().take(centres[part, None] + offsets)
        found = np.empty((len(windows), len(MAP_FEATURES)))
        if min(columns, default=0) < n_cm:
            each = formulas.cooccurrence(*_pair_cells(windows, pairs, stops, n_levels), weights, marginal)
            found[:, :n_cm] = formulas.average(each, len(stops))
        if max(columns, default=0) >= n_cm:
            found[:, n_cm:] = formulas.grey_tone(*_tone_rows(windows, pairs, n_levels))
        maps[:, part] = found[:, columns].T

    run_chunks(work, len(centres), size=max(_PAIRS_A_CHUNK // len(pairs), 1), step="Texture maps")
    maps[np.isinf(maps)] = np.nan
    return maps


@kernel
def _pair_cells(windows: Array, pairs: Array, stops: Array, n_levels: int) -> tuple[Array, Array]:
    """The cells of each window's matrix in each direction, whose `pairs` of places end at `stops`."""
    cells, ends = np.empty((len(windows) * len(pairs) + 1, 3), np.uint32), np.empty(len(windows) * 13, np.intp)
    counts, keys = np.zeros((n_levels + 1) << 11, np.uint16), np.empty(len(pairs), np.uint32)
    n_cells = 0
    for window in range(len(windows)):
        for pair in range(len(pairs)):
            a, b = windows[window, pairs[pair, 0]], windows[window, pairs[pair, 1]]
            keys[pair] = max(a, b) << 11 | min(a, b)
        for direction in range(13):
            first, last = np.uintp(stops[direction - 1] if direction else 0), np.uintp(stops[direction])
            for i in range(first, last):
                counts[keys[i]] += 1
            for i in range(first, last):  # a count is emptied as it is read, so each cell is listed once
                key, cell = keys[i], np.uintp(n_cells)
                count, counts[key] = counts[key], 0
                cells[cell, 0], cells[cell, 1], cells[cell, 2] = key >> 11, key & 2047, count
                n_cells += (count > 0) & (key & 2047 > 0)
            ends[window * 13 + direction] = n_cells
    return cells, ends


@kernel
def _tone_rows(windows: Array, pairs: Array, n_levels: int) -> tuple[Array, Array, Array, Array]:
    """The rows of each window's grey-tone difference matrix."""
    rows, ends = np.zeros((3, windows.size)), np.empty(len(windows), np.intp)
    sums, row_of, n_rows = np.empty((2, windows.shape[1]), np.intp), np.zeros(n_levels + 1, np.intp), 0
    for window in range(len(windows)):
        levels, first = windows[window], n_rows
        for place in range(len(levels)):
            sums[0, place] = sums[1, place] = 0
        for pair in range(len(pairs)):
            a, b = pairs[pair, 0], pairs[pair, 1]
            sums[0, a], sums[1, a] = sums[0, a] + levels[b], sums[1, a] + (levels[b] > 0)
            sums[0, b], sums[1, b] = sums[0, b] + levels[a], sums[1, b] + (levels[a] > 0)
        for place in range(len(levels)):
            if (level := levels[place]) and sums[1, place]:
                if row_of[level] <= first:
                    rows[0, n_rows], n_rows = level, n_rows + 1
                    row_of[level] = n_rows
                rows[1, row_of[level] - 1] += 1
                rows[2, row_of[level] - 1] += abs(level - sums[0, place] / sums[1, place])
        ends[window] = n_rows
    return rows[0], rows[1], rows[2], ends
