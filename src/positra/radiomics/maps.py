"""Texture maps: a feature of the window round each voxel of a lesion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.errors import InputError, MaskError
from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.image.grids import box_around, box_shape, cropped, sample, transform
from positra.radiomics import formulas, windows
from positra.radiomics.features import check_values, grey_levels
from positra.radiomics.lesion import Lesion, as_drawn, prepare, upright
from positra.radiomics.levels import grey_binning
from positra.radiomics.matrices import DIRECTIONS
from positra.radiomics.settings import RadiomicsSettings

MAP_FEATURES = tuple(
    f"{family}_{name}" for family in ("cm", "rlm", "szm", "ngt", "ngl") for name in formulas.NAMES[family]
)
DEFAULT_MAPS = ("cm_energy", "cm_joint_entr", "cm_contrast", "cm_inv_diff")
MAX_RADIUS = 5
MAX_MAP_VALUES = 500_000_000
_MARGINAL = {"cm_diff_entr", "cm_sum_entr", "cm_info_corr1", "cm_info_corr2"}
# A block's cells fit the processor's cache, and a chunk of blocks is worth a thread.
_PAIRS_A_BLOCK, _BLOCKS_A_CHUNK = 60_000, 8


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
        Tags without their aggregation, of any texture family but "dzm", such as "cm_contrast" or "szm_z_perc".
        Directions are averaged. The default is the co-occurrence energy, entropy, contrast and homogeneity.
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
    check_values((drawn := as_drawn(source)).values, settings, volume.unit)
    if (lesion := prepare(source, drawn, settings)) is None or not len(lesion.values):
        raise MaskError("resampling and re-segmentation leave no voxel of the lesion to map. Give smaller voxels.")
    if len(features) * lesion.inside.size > MAX_MAP_VALUES:
        raise InputError(f"the maps would be over the limit of {MAX_MAP_VALUES:,} values. Ask for fewer at a time.")
    if of is not None:
        lesion, settings = _seen_in(of, lesion), settings.for_other(volume.unit, of.unit)
    levels, n_levels = grey_levels(lesion.values, grey_binning(settings, (of or volume).unit))
    maps = _mapped(lesion, levels, n_levels, features, radius)
    return {name: lesion.volume(values) for name, values in zip(features, maps, strict=True)}


def check_maps(features: Sequence[str], radius: int) -> list[str]:
    if radius not in range(1, MAX_RADIUS + 1):
        raise InputError(f"the window's radius is {radius}. Give 1 to {MAX_RADIUS} voxels.")
    features = [features] if isinstance(features, str) else list(dict.fromkeys(features))
    if unknown := [name for name in features if name not in MAP_FEATURES]:
        raise InputError(
            f"there is no map of {unknown[0]!r}. Give a cm, rlm, szm, ngt or ngl feature, such as cm_contrast."
        )
    return features


def map_overlap(first: Volume, second: Volume) -> dict[str, float]:
    """How two maps of one lesion agree: Spearman's correlation, and Dice's overlap of their highest quarters.

    A map's lowest value is never among its highest, however much of the lesion has it.
    """
    from positra.radiomics.stability import rank_correlation

    both = np.isfinite(first.data) & np.isfinite(second.data)
    a, b = first.data[both], second.data[both]
    if len(a) < 4 or not np.ptp(a) or not np.ptp(b):
        return {"spearman": np.nan, "dice": np.nan}
    top, other = ((values >= np.quantile(values, 0.75)) & (values > values.min()) for values in (a, b))
    dice = 2 * (top & other).sum() / (top.sum() + other.sum())
    return {"spearman": float(rank_correlation(a[:, None], b)[0]), "dice": float(dice)}


def _seen_in(other: Volume, lesion: Lesion) -> Lesion:
    """A voxel without a value stays out of the interpolation, or a map fitted in the lesion would lose its rim."""
    points = transform(lesion.box_affine, np.argwhere(lesion.inside)[:, ::-1])
    box, shares = box_around(points, other.shape, other.affine), np.zeros(len(points))
    if all(box_shape(box)):
        near = cropped(other, box)
        finite = np.isfinite(near.data)
        sums, shares = (
            sample(replace(near, data=data.astype(float)), points) for data in (np.where(finite, near.data, 0), finite)
        )
    if (known := shares >= 0.5 - 1e-5).mean() < 0.5:
        raise MaskError("the second image covers less than half of the lesion. Register it to the first.")
    return replace(lesion.keeping(known), values=(sums[known] / shares[known]).astype(np.float32))


def _mapped(lesion: Lesion, levels: Array, n_levels: int, features: list[str], radius: int) -> Array:
    grid = np.zeros(np.add(lesion.shape, 2 * radius), np.uint16)
    grid[(slice(radius, -radius),) * 3][lesion.inside] = levels
    side, centres = 2 * radius + 1, np.flatnonzero(grid)
    places = np.indices((side,) * 3).reshape(3, -1).T
    offsets, partners = (places - radius) @ (np.array(grid.strides) // grid.itemsize), places + DIRECTIONS[:, None]
    direction, place = np.nonzero(((partners >= 0) & (partners < side)).all(axis=2))
    pairs = np.column_stack([place, partners[direction, place] @ [side * side, side, 1]]).astype(np.uint32, "C")
    stops, weights = np.cumsum(np.bincount(direction)), formulas.closeness(n_levels)
    maps, marginal = np.empty((len(features), len(centres)), np.float32), not _MARGINAL.isdisjoint(features)
    wanted = [name.split("_", 1) for name in features]

    def of_family(family: str, seen: Array) -> Array:
        if family == "ngt":
            return formulas.grey_tone(*windows.tone_rows(seen, pairs, n_levels))
        if family == "cm":
            cells = windows.tally(windows.pair_keys(seen, pairs), stops, n_levels)
            return formulas.average(formulas.cooccurrence(*cells, weights, marginal), len(stops))
        keys = (
            windows.run_keys(seen, pairs, stops)
            if family == "rlm"
            else windows.group_keys(seen, pairs, family == "szm")
        )
        ends = np.arange(1, keys.shape[1] // len(places) + 1) * len(places)
        n_voxels = np.count_nonzero(seen, axis=1).repeat(len(ends))
        each = formulas.emphases(*windows.tally(keys, ends, n_levels), n_voxels, n_levels, len(places))
        return formulas.average(each, len(ends))

    block = max(_PAIRS_A_BLOCK // len(pairs), 1)

    def work(chunk: slice) -> None:
        for first in range(chunk.start, chunk.stop, block):
            seen = grid.ravel().take(centres[first : first + block, None] + offsets)
            found = {family: of_family(family, seen) for family in {family for family, _ in wanted}}
            for out, (family, name) in zip(maps, wanted, strict=True):
                out[first : first + block] = found[family][:, formulas.NAMES[family].index(name)]

    run_chunks(work, len(centres), size=_BLOCKS_A_CHUNK * block, step="Texture maps")
    return maps
