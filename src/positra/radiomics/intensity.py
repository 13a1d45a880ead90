"""Features of the values alone: statistics, the histogram and the intensity-volume histogram."""

import math

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, lane_sum, load, splat
from positra.core.typing import Array
from positra.radiomics.levels import is_flat

_SHARED = "mean var skew kurt median min p10 p90 max iqr range mad rmad medad cov qcod"
_HISTOGRAM = "mode entropy uniformity max_grad max_grad_g min_grad min_grad_g"
STAT_TAGS = [f"stat_{name}" for name in f"{_SHARED} energy rms".split()]
IH_TAGS = [f"ih_{name}" for name in f"{_SHARED} {_HISTOGRAM}".split()]
IVH_TAGS = [f"ivh_{name}" for name in ("v10", "v90", "i10", "i90", "diff_v10_v90", "diff_i10_i90", "auc")]


@kernel
def _deviations(values: Array, centre: float) -> tuple[float, float, float, float, float]:
    """The means of the offsets from `centre`, of their sizes, and of their second to fourth powers."""
    first = size = second = third = fourth = zero = splat(0.0)
    block = np.empty(16 * LANES, np.float64)
    for start in range(0, len(values), len(block)):
        part = values[start : start + len(block)]
        for i in range(len(part)):
            block[i] = part[i] - centre
        block[len(part) :] = 0
        for i in range(0, len(part), LANES):
            offset = load(block, (i,))
            square = offset * offset
            first, size = first + offset, size + if_greater(offset, zero, offset, zero - offset)
            second, third, fourth = second + square, third + square * offset, fourth + square * square
    n = len(values)
    return lane_sum(first) / n, lane_sum(size) / n, lane_sum(second) / n, lane_sum(third) / n, lane_sum(fourth) / n


def _percentile(ordered: Array, share: float) -> float:
    below, rest = divmod(share * (len(ordered) - 1), 1)
    low = ordered.item(int(below))
    return low + rest * (ordered.item(int(below) + 1) - low) if rest else low


def _ratio(above: float, below: float) -> float:
    return above / below if below else math.nan


def _shared(ordered: Array) -> list[float]:
    """The 16 features that values and grey levels have in common. Both come as sorted float32."""
    least, p10, p25, median, p75, p90, most = (_percentile(ordered, q) for q in (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1))
    offset, medad, *_ = _deviations(ordered, median)
    mean = median + offset
    _, mad, variance, third, fourth = _deviations(ordered, mean)
    skew, kurtosis = (0.0, 0.0) if is_flat(least, most) else (third / variance**1.5, fourth / variance**2 - 3)
    last = len(ordered) - 1  # the values from the 10th to the 90th percentile, with all their ties
    middle = ordered[
        ordered.searchsorted(ordered[-(-last // 10)]) : ordered.searchsorted(ordered[9 * last // 10], "right")
    ]
    rmad = _deviations(middle, median + _deviations(middle, median)[0])[1]
    spreads = [p75 - p25, most - least, mad, rmad, medad, _ratio(variance**0.5, mean), _ratio(p75 - p25, p75 + p25)]
    return [mean, variance, skew, kurtosis, median, least, p10, p90, most, *spreads]


def statistics(ordered: Array) -> dict[str, float]:
    shared = _shared(ordered)
    square = shared[1] + shared[0] ** 2
    return dict(zip(STAT_TAGS, [*shared, square * len(ordered), square**0.5], strict=True))


def histogram(ordered_levels: Array, n_levels: int) -> dict[str, float]:
    """Of several modes, IBSI takes that nearest to the mean, and then the lower."""
    shared = _shared(ordered_levels)
    counts = np.diff(ordered_levels.searchsorted(np.arange(1, n_levels + 2, dtype=np.float32)))
    modes, shares = np.flatnonzero(counts == counts.max()) + 1, counts[counts > 0] / len(ordered_levels)
    own = [modes[np.abs(modes - shared[0]).argmin()], 0.0 - shares @ np.log2(shares), shares @ shares]
    slope = np.gradient(counts) if n_levels > 1 else None
    own += [np.nan] * 4 if slope is None else [slope.max(), slope.argmax() + 1, slope.min(), slope.argmin() + 1]
    return dict(zip(IH_TAGS, map(float, shared + own), strict=True))


def intensity_volume(intensities: Array, reached: Array) -> dict[str, float]:
    """From `levels.ivh_levels`. Where even the top step holds too many voxels, the intensity is that step's."""
    fractions = np.linspace(0, 1, len(reached)) if len(reached) > 1 else np.ones(1)
    v10, v90 = (reached[fractions.searchsorted(share - 1e-12)] for share in (0.1, 0.9))
    i10, i90 = (intensities[np.count_nonzero(reached[:-1] > share + 1e-12)] for share in (0.1, 0.9))
    area = np.trapezoid(reached, fractions) if (reached % 1).any() else 0.0  # IBSI's value for one level
    return dict(zip(IVH_TAGS, map(float, (v10, v90, i10, i90, v10 - v90, i10 - i90, area)), strict=True))
