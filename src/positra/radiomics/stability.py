"""How far features withstand noise, another contour and other bins, and how far they only restate volume."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.image.grids import widen
from positra.image.smoothing import apply_filter, bounding_box, gaussian_matrices
from positra.radiomics.features import extract_features
from positra.radiomics.lesion import upright
from positra.radiomics.levels import grey_binning, response_binning
from positra.radiomics.settings import RadiomicsSettings
from positra.stats.icc import intraclass

if TYPE_CHECKING:
    import pandas as pd

PERTURBATIONS = ("noise", "contour", "bins")
FEWEST_LESIONS = 5
VOLUME_CHANGE = 0.15
HU_PER_PERCENT = 2.0
_REPEATS = {"noise": 2, "contour": 4, "bins": 2}
_MARGIN_MM = 30.0


def perturbed_features(
    volume: Volume,
    mask: Mask,
    settings: RadiomicsSettings | None = None,
    *,
    noise_percent: float = 5.0,
    rng: Any = 0,
) -> dict[str, Array]:
    """A lesion's features after each kind of change.

    Noise is Gaussian, with an SD of `noise_percent` of each voxel's value, or of 2 HU a percent in CT. The contour is
    grown and shrunk by 15% of its volume, and twice redrawn at random at the same volume. Bins are made twice and
    two thirds as wide.

    Returns
    -------
    dict of str to ndarray, shape (n_features, n_repeats)
        For "noise", "contour" and "bins", in the order of `extract_features`.
    """
    if not 0 < noise_percent <= 100:
        raise InputError(f"the noise is {noise_percent:g}%. Give more than 0 and at most 100.")
    settings, rng, source = settings or RadiomicsSettings(), np.random.default_rng(rng), upright(volume, mask)
    # Drawn on the upright image, the random numbers fall on the same voxels whatever the storage order.
    volume, mask = replace(volume, data=source.image.T, affine=source.affine), source.mask.T
    cases = {
        "noise": ((noisy, mask, settings) for noisy in _noisy(volume, mask, noise_percent, rng)),
        "contour": ((volume, other, settings) for other in _contours(volume, mask, rng)),
        "bins": ((volume, mask, other) for other in _rebinned(settings, volume.unit)),
    }
    return {kind: np.array([list(extract_features(*case).values()) for case in cases[kind]]).T for kind in cases}


def _noisy(volume: Volume, mask: Mask, percent: float, rng: np.random.Generator) -> Iterator[Volume]:
    box = widen(bounding_box(mask), np.ceil(_MARGIN_MM / volume.voxel_mm), volume.shape)
    data, clean = volume.data.astype(np.float32), np.where(np.isfinite(volume.data[box]), volume.data[box], np.nan)
    for _ in range(_REPEATS["noise"]):
        noise = percent * rng.standard_normal(clean.shape, np.float32)
        data[box] = clean + (np.rint(noise * HU_PER_PERCENT) if volume.unit == "HU" else clean * noise / 100)
        yield replace(volume, data=data)


def _contours(volume: Volume, mask: Mask, rng: np.random.Generator) -> Iterator[Mask]:
    """Each is the voxels that rank highest in the blurred mask, after smooth noise has been added to its border."""
    box, count = widen(bounding_box(mask), np.ceil(_MARGIN_MM / volume.voxel_mm), volume.shape), int(mask.sum())
    blur = gaussian_matrices(mask[box].shape, volume.voxel_mm, 3 * volume.voxel_mm.max())
    depth = apply_filter(mask[box].astype(np.float32), blur)
    depth = (depth + 0.25 * mask[box]) / 1.25  # so that a small change keeps the contour's own detail
    for factor, roughness in ((1 + VOLUME_CHANGE, 1e-3), (1 - VOLUME_CHANGE, 1e-3), (1, 0.8), (1, 0.8)):
        noise = apply_filter(rng.standard_normal(depth.shape, np.float32), blur)
        rank = (depth + roughness * depth * (1 - depth) * noise / (noise.std() or 1)).ravel()
        changed, kept = np.zeros_like(mask), min(max(round(count * factor), 1), len(rank))
        changed[box] = (rank >= np.partition(rank, -kept)[-kept]).reshape(depth.shape)
        yield changed


def _rebinned(settings: RadiomicsSettings, unit: str | None) -> Iterator[RadiomicsSettings]:
    binning = grey_binning(settings, unit)
    if not (binning.bins or binning.width):
        raise InputError("values that serve as grey levels cannot take noise or other bins. Give bins or a width.")
    for factor in (2, 2 / 3):
        bins, filter_bins = (max(round(one.bins / factor), 2) for one in (binning, response_binning(settings)))
        if binning.bins:
            yield replace(settings, bins=bins, filter_bins=filter_bins)
        else:
            yield replace(settings, bin_width=binning.width * factor, filter_bins=filter_bins)


def feature_stability(
    features: Sequence[Mapping[str, float]], volumes_ml: Array, perturbed: Sequence[Mapping[str, Array]] = ()
) -> pd.DataFrame:
    """A row for each feature, across at least five lesions.

    Parameters
    ----------
    features, volumes_ml, perturbed
        For each lesion: the result of `extract_features`, its volume, and the result of `perturbed_features`.

    Returns
    -------
    DataFrame
        `volume_rho`, Spearman's correlation with volume. With `perturbed`, for each kind: ``icc_KIND``, the absolute
        agreement (ICC2) of the original and its repeats, its lower 95% limit ``icc_KIND_lower``, and the consistency
        ``icc3_KIND``, which forgives an offset. NaN for a feature that is the same in all lesions.
    """
    import pandas as pd

    if len(features) < FEWEST_LESIONS:
        raise InputError(f"stability compares lesions, and there are {len(features)}. Give {FEWEST_LESIONS} or more.")
    tags = list(features[0])
    values = np.array([[lesion[tag] for tag in tags] for lesion in features])
    columns = {"feature": tags, "volume_rho": rank_correlation(values, np.asarray(volumes_ml))}
    for kind in PERTURBATIONS if perturbed else ():
        ratings = np.concatenate([values[..., None], [lesion[kind] for lesion in perturbed]], axis=2)
        found = intraclass(ratings.transpose(1, 0, 2))
        columns[f"icc_{kind}"], columns[f"icc_{kind}_lower"] = found["ICC2"].value, found["ICC2"].lower
        columns[f"icc3_{kind}"] = found["ICC3"].value
    return pd.DataFrame(columns)


def rank_correlation(columns: Array, target: Array) -> Array:
    """Spearman's correlation of each column with `target`, over the rows that it has; NaN for fewer than three."""
    import pandas as pd

    ranks = [pd.DataFrame(x).rank() for x in (columns, np.where(np.isnan(columns), np.nan, target[:, None]))]
    a, b = (rank - rank.mean() for rank in ranks)
    return ((a * b).sum(min_count=3) / np.sqrt((a * a).sum() * (b * b).sum())).to_numpy()
