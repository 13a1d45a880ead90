"""Means in a sphere of 1 cm3, and the clinical SUV measures."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, load, splat, store
from positra.core.typing import Array
from positra.radiomics.lesion import Lesion

PEAK_RADIUS_MM = (3000 / (4 * np.pi)) ** (1 / 3)
LOC_TAGS = ["loc_peak_loc", "loc_peak_glob"]
SUV_TAGS = ["suv_max", "suv_min", "suv_mean", "suv_peak", "suv_sd", "suv_cv", "tlg"]


def local_peaks(lesion: Lesion) -> dict[str, float]:
    """IBSI's peaks, of the voxels whose centres lie in the sphere: round the highest voxel, and the highest of all."""
    means = _sphere_means(lesion, 1)
    return {
        "loc_peak_loc": float(means[lesion.values == lesion.values.max()].max()),
        "loc_peak_glob": float(means.max()),
    }


def suv_measures(lesion: Lesion, volume_ml: float) -> dict[str, float]:
    values = lesion.values.astype(float)
    mean, sd = values.mean(), values.std()
    found = values.max(), values.min(), mean, _suv_peak(lesion), sd, sd / mean if mean else np.nan, mean * volume_ml
    return dict(zip(SUV_TAGS, map(float, found), strict=True))


def _suv_peak(lesion: Lesion) -> float:
    """A voxel counts by its share in the sphere: by their centres, PET's large voxels miss 1 cm3.

    A peak over SUVmax is that of a neighbour, such as the bladder, so it is taken again without the hotter voxels.
    """
    samples, most = int(np.ceil(3 * lesion.spacing.max())) | 1, lesion.values.max()
    if (peak := _sphere_means(lesion, samples).max()) > most:
        cooler = np.where(lesion.surround > most, np.nan, lesion.surround)
        peak = _sphere_means(replace(lesion, surround=cooler), samples).max()
    return float(peak)


@lru_cache(maxsize=16)
def _sphere(spacing: tuple[float, ...], samples: int) -> Array:
    """The share of each voxel that lies in the sphere, from `samples` points along each of its edges."""
    squares = []
    for step in spacing:
        reach, count = int(PEAK_RADIUS_MM / step + 0.5), min(samples, int(3 * step) + 2 | 1)
        points = np.arange(-reach, reach + 1)[:, None] + (np.arange(count) + 0.5) / count - 0.5
        squares.append((points * step) ** 2)
    within = np.add.outer(np.add.outer(squares[0], squares[1]), squares[2]) <= PEAK_RADIUS_MM**2
    return within.mean(axis=(1, 3, 5))


def _sphere_means(lesion: Lesion, samples: int) -> Array:
    """Round each of the lesion's voxels. What lies beyond the image, or has no value, is left out."""
    sphere = _sphere(tuple(lesion.spacing.tolist()), samples)
    wanted = [(part.start - size // 2, part.stop + size // 2) for part, size in zip(lesion.box, sphere.shape)]  # noqa: B905
    cut = lesion.surround[tuple(slice(max(first, 0), last) for first, last in wanted)]
    beyond = [(max(-first, 0), max(last - size, 0)) for (first, last), size in zip(wanted, lesion.surround.shape)]  # noqa: B905
    known = np.isfinite(cut)
    complete, taps = known.all() and not np.any(beyond), np.argwhere(sphere)
    beyond[2] = (beyond[2][0], beyond[2][1] + LANES)

    def summed(image: Array) -> Array:
        padded = np.ascontiguousarray(np.pad(image.astype(float), beyond))
        offsets = taps @ (np.array(padded.strides) // padded.itemsize)
        return _weighted_sums(padded, lesion.spans, offsets, sphere[sphere > 0], len(lesion.values))

    return summed(cut) / sphere.sum() if complete else summed(np.where(known, cut, 0)) / summed(known)


@kernel
def _weighted_sums(image: Array, spans: Array, offsets: Array, weights: Array, count: int) -> Array:
    flat, sums, done = image.reshape(-1), np.empty(count + LANES, np.float64), 0
    for span in range(len(spans)):
        start = (spans[span, 0] * image.shape[1] + spans[span, 1]) * image.shape[2] + spans[span, 2]
        for i in range(0, spans[span, 3], LANES):
            total = splat(0.0)
            for tap in range(len(offsets)):
                total = total + load(flat, (start + i + offsets[tap],)) * splat(weights[tap])
            store(sums, (done + i,), total)
        done += spans[span, 3]
    return sums[:count]
