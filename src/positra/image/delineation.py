"""Ways to draw the edge of one lesion. Each works on a small box around it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.image.grids import sample, subvoxel_offsets, transform, widen
from positra.image.smoothing import bounding_box

NEIGHBOURS = np.ones((3, 3, 3), bool)
SHELL_MM = (10.0, 20.0)  # background lies beyond the blur of a lesion's edge
PLATEAU = 0.7
GROWTH = 0.41
_BLUR_SD_MM = 3.0  # a clinical scanner's resolution, 7 mm at half maximum
_NOISE_SDS = 3
_AROUND_MM = 12.0
_MOST_ROUNDS = 12


class Background(NamedTuple):
    level: float
    spread: float


@dataclass(frozen=True, eq=False)
class Site:
    """The surroundings of one lesion.

    Attributes
    ----------
    image : Volume
        With minus infinity where nothing was measured.
    core : Mask
        Voxels known to be at the lesion. A contour keeps only the parts that touch them.
    allowed : Mask
        Voxels that the lesion may take.
    others : Mask
        Other lesions.
    floor : float
        The lowest value that `allowed` admits.
    """

    image: Volume
    core: Mask
    allowed: Mask
    others: Mask
    floor: float = -np.inf

    @cached_property
    def peak(self) -> float:
        return float(self.image.data[self.core].max())

    def apart(self) -> "Site":
        """This site with its floor at the valley over which the core would join another lesion."""
        if not self.others.any():
            return self
        low, high, alone = 0.0, self.peak, replace(self, others=np.zeros_like(self.others))
        for _ in range(10):
            middle = (low + high) / 2
            if ((region := alone.above(middle)) & self.others).any():
                low, alone = middle, replace(alone, allowed=region)
            else:
                high = middle
        return replace(self, floor=high, allowed=self.allowed & (self.image.data >= high))

    def above(self, level: float) -> Mask:
        return self.connected(self.image.data >= level)

    def connected(self, candidates: Mask) -> Mask:
        """The candidates joined to the core, cut at the valley where they run into another lesion."""
        region = candidates & self.allowed
        if not region.any():
            return region
        box = bounding_box(region)
        parts, count = ndimage.label(region[box], NEIGHBOURS)
        touching = np.zeros(count + 1, bool)
        touching[parts[self.core[box]]] = True
        touching[0] = False
        region[box] = touching.take(parts)
        if (region & self.others).any():
            from skimage.segmentation import watershed

            box = bounding_box(region)
            markers = np.where(self.core[box], 1, 2 * self.others[box]) * region[box]
            depth = np.where(region[box], -self.image.data[box], 0)
            region[box] = watershed(depth, markers, NEIGHBOURS, mask=region[box]) == 1
        return region

    def between(self, region: Mask, near_mm: float, far_mm: float) -> Mask:
        """Measured voxels at this distance from a region, outside other lesions."""
        spacing, found = self.image.voxel_mm, np.zeros_like(region)
        far_mm = max(far_mm, near_mm + spacing.max())
        box = widen(bounding_box(region), np.ceil(far_mm / spacing), region.shape)
        distance = ndimage.distance_transform_edt(~region[box], sampling=spacing)
        found[box] = (distance >= near_mm) & (distance <= far_mm)
        return found & np.isfinite(self.image.data) & ~self.others

    def background(self, region: Mask) -> Background:
        """The median and robust SD of a shell. Zeros, which scanners write beyond the field, count only as most."""
        values = self.image.data[self.between(region, *SHELL_MM)]
        if 4 * np.count_nonzero(values) > values.size:
            values = values[values != 0]
        if not values.size:
            return Background(np.nan, np.nan)
        level = float(np.median(values))
        return Background(level, 1.4826 * float(np.median(np.abs(values - level))))


def adaptive_threshold(site: Site, fraction: float) -> tuple[Mask, float, Background]:
    """Cut at `fraction` of the way from the background to the lesion's plateau, until contour and background agree.

    The plateau is the mean of the voxels above 70% of the way from the background to the maximum. The threshold is
    NaN, and the region empty, if the lesion has no background or does not stand above it.
    """
    data, peak = site.image.data, site.peak
    region, threshold, background = site.above(PLATEAU * peak), np.nan, Background(np.nan, np.nan)
    for _ in range(_MOST_ROUNDS):
        found = site.background(region)
        if not found.level < peak:
            break
        plateau = float(data[site.above(found.level + PLATEAU * (peak - found.level))].mean(dtype=float))
        previous, background = threshold, found
        threshold = found.level + fraction * (plateau - found.level)
        region = site.above(threshold)
        if abs(threshold - previous) <= 0.002 * peak:
            break
    return region & bool(np.isfinite(threshold)), threshold, background


def grown_region(site: Site) -> tuple[Mask, float, Background]:
    """Grow the core through neighbours over 41% of the way from its background to its own level, until stable.

    That level is the region's mean, corrected for blur. In an even lesion it is the plateau, as in the usual 41%
    of the maximum; in an uneven one it follows the whole mass, and no hot spot or noisy voxel sets it.
    """
    region, threshold, background = site.core & site.allowed, np.nan, Background(np.nan, np.nan)
    if not (region.any() and site.background(region).level < site.image.data[region].mean()):
        region = site.above(PLATEAU * site.peak)  # a rough region that is mostly not lesion
    for _ in range(2 * _MOST_ROUNDS):
        found = site.background(region)
        height = min(_unblurred(site.image, region, found.level), site.peak - found.level)
        if not height > 0:
            break
        # Within its background's noise, a region would spread through that without end.
        rise = max(GROWTH * height, min(_NOISE_SDS * found.spread, (site.peak - found.level) / 2))
        previous, threshold, background = threshold, found.level + rise, found
        region = site.above(threshold)
        if abs(threshold - previous) <= 0.01 * rise:
            break
    return region & bool(np.isfinite(threshold)), threshold, background


def _unblurred(image: Volume, region: Mask, background: float) -> float:
    """How far above `background` an even lesion of this shape must be, to show the region's mean once blurred."""
    box = bounding_box(region)
    inside = region[box]
    kept = ndimage.gaussian_filter(inside.astype(np.float32), _BLUR_SD_MM / image.voxel_mm, mode="constant")
    return float((image.data[box][inside].mean(dtype=float) - background) / kept[inside].mean(dtype=float))


def fuzzy_centres(values: Array) -> tuple[float, float]:
    """The two centres of fuzzy c-means with exponent 2, the lower first.

    Examples
    --------
    >>> [round(centre, 3) for centre in fuzzy_centres(np.array([1.0, 1.0, 1.0, 5.0, 5.0]))]
    [1.0, 5.0]
    """
    low, high = float(values.min()), float(values.max())
    for _ in range(200):
        to_low, to_high = (values - low) ** 2, (values - high) ** 2
        member = to_low / np.maximum(to_low + to_high, 1e-300)
        before, (low, high) = (low, high), (float(np.average(values, weights=w**2)) for w in (1 - member, member))
        if np.abs(np.subtract(before, (low, high))).max() <= 1e-5 * (high - low):
            break
    return low, high


def fuzzy_region(site: Site, first: Mask, anatomy: Volume | None = None) -> tuple[Mask, float]:
    """Cluster a `first` contour and its surroundings into two, and keep the voxels more likely to be lesion.

    With `anatomy`, each voxel's odds are multiplied by how much more often its CT or MR value is found well inside
    the lesion than well outside. Where the two look alike that ratio is one, and PET decides.
    """
    # Surroundings far larger than the lesion would be split in two themselves.
    radius_mm = (3000 * first.sum() * site.image.voxel_ml / (4 * np.pi)) ** (1 / 3)
    around = site.between(first, 0, min(0.8 * radius_mm, _AROUND_MM))
    values = np.minimum(site.image.data[around], site.peak).astype(float)  # a hotter neighbour must not take a class
    if values.min() == values.max():
        return np.zeros_like(around), np.nan
    low, high = fuzzy_centres(values)
    place = np.clip((values - low) / (high - low), 0.02, 0.98)
    log_odds, candidates = 2 * np.log(place / (1 - place)), np.zeros_like(around)
    if anatomy is not None:
        looks = _voxel_means(anatomy, site.image, np.argwhere(around))
        log_odds += _log_ratio(looks, place > 0.75, place < 0.25)
    candidates[around] = log_odds > 0
    return site.connected(candidates), (low + high) / 2


def _voxel_means(anatomy: Volume, image: Volume, voxels: Array) -> Array:
    """The mean of a finer image over voxels of `image`; NaN where it does not cover them."""
    parts = np.clip(np.rint(image.voxel_mm / anatomy.voxel_mm.min()), 1, 4).astype(int)
    centres, offsets = transform(image.affine, voxels), subvoxel_offsets(image.affine, parts)
    return np.mean([sample(anatomy, centres + offset, nearest=True) for offset in offsets], axis=0)


def _log_ratio(values: Array, inside: Mask, outside: Mask) -> Array:
    """The log of the ratio of two kernel densities at each value, within +-5; zero where it cannot be told."""
    known, ratio = np.isfinite(values), np.zeros(len(values))
    if min((inside & known).sum(), (outside & known).sum()) < 5 or not np.ptp(values[known]):
        return ratio
    # Bins follow quantiles as well as values, so that air or bone nearby does not hide a contrast in soft tissue.
    ranks = np.searchsorted(np.sort(values[known]), values[known], side="right") / known.sum()
    scaled = (values[known] - values[known].min()) / np.ptp(values[known])
    bins = np.minimum(32 * (ranks + scaled), 63).astype(int)
    counts = (np.bincount(bins[group[known]], minlength=64) for group in (inside, outside))
    first, second = (ndimage.gaussian_filter1d(count / count.sum(), 2.5) + 2e-4 for count in counts)
    ratio[known] = np.clip(np.log(first / second), -5, 5)[bins]
    return ratio
