"""Features of texture matrices. Lesions and the windows of texture maps share these formulas."""

from functools import lru_cache
from typing import Any

import numpy as np

from positra.core.jit import kernel
from positra.core.typing import Array

COOCCURRENCE = (
    *("joint_max", "joint_avg", "joint_var", "joint_entr", "diff_avg", "diff_var", "diff_entr", "sum_avg", "sum_var"),
    *("sum_entr", "energy", "contrast", "dissimilarity", "inv_diff", "inv_diff_norm", "inv_diff_mom"),
    *("inv_diff_mom_norm", "inv_var", "corr", "auto_corr", "clust_tend", "clust_shade", "clust_prom"),
    *("info_corr1", "info_corr2"),
)
GREY_TONE = ("coarseness", "contrast", "busyness", "complexity", "strength")
# What each family calls the columns of `emphases`.
EMPHASES = {
    "rlm": "sre lre lgre hgre srlge srhge lrlge lrhge glnu glnu_norm rlnu rlnu_norm r_perc gl_var rl_var rl_entr",
    "szm": "sze lze lgze hgze szlge szhge lzlge lzhge glnu glnu_norm zsnu zsnu_norm z_perc gl_var zs_var zs_entr",
    "dzm": "sde lde lgze hgze sdlge sdhge ldlge ldhge glnu glnu_norm zdnu zdnu_norm z_perc gl_var zd_var zd_entr",
    "ngl": "lde hde lgce hgce ldlge ldhge hdlge hdhge glnu glnu_norm dcnu dcnu_norm dc_perc gl_var dc_var dc_entr "
    "dc_energy",
}
NAMES = {"cm": COOCCURRENCE, "ngt": GREY_TONE} | {family: tuple(names.split()) for family, names in EMPHASES.items()}
FLAT_COARSENESS = 1e6
_N_LOG_N = np.arange(2048) * np.log2(np.maximum(np.arange(2048), 1))


@kernel
def _n_log_n(count: Any) -> float:
    return _N_LOG_N[np.uintp(count)] if count < len(_N_LOG_N) else count * np.log2(count)


@lru_cache(maxsize=64)
def closeness(n_levels: int) -> Array:
    """The weight of each difference of levels in the five inverse-difference features."""
    k = np.arange(n_levels, dtype=float)[:, None]
    inverses = 1 / (1 + np.hstack([k, k / n_levels, k**2, (k / n_levels) ** 2]))
    return np.hstack([inverses, np.divide(1, k**2, out=np.zeros_like(k), where=k > 0)])


@kernel
def list_cells(matrices: Array, triangular: bool) -> tuple[Array, Array]:
    """A stack of matrices as the `cells` and `ends` that `cooccurrence` and `emphases` take."""
    cells, ends, count = np.empty((matrices.size + 1, 3), np.uint32), np.empty(len(matrices), np.intp), 0
    for matrix in range(len(matrices)):
        for i in range(matrices.shape[1]):
            row = matrices[matrix, i]
            for j in range(i + 1 if triangular else len(row)):
                if triangular or row[j]:  # co-occurrences are too scattered for a branch to be predicted
                    cell, count = np.uintp(count), count + (row[j] > 0)
                    cells[cell, 0], cells[cell, 1], cells[cell, 2] = i + 1, j + 1, row[j]
        ends[matrix] = count
    return cells, ends


@kernel
def cooccurrence(cells: Array, ends: Array, weights: Array, marginal_entropies: bool) -> Array:
    """The `COOCCURRENCE` features of symmetric matrices, a row for each; NaN where one is undefined.

    `cells` has rows of higher level, lower level and number of such pairs; matrix m stops at row ``ends[m]``.
    `weights` is ``closeness(n_levels)``. Without `marginal_entropies`, the entropies of sums and differences
    and the information correlations are left out.
    """
    out = np.empty((len(ends), 25))
    by_level, by_gap = np.zeros(len(weights) + 1, np.intp), np.zeros(len(weights), np.intp)
    by_sum = np.zeros(2 * len(weights) + 1, np.intp)
    for matrix in range(len(ends)):
        first, last = np.uintp(ends[matrix - 1] if matrix else 0), np.uintp(ends[matrix])
        total = sums = gaps = gaps2 = largest = diagonal = squares = np.intp(0)
        joint = near0 = near1 = near2 = near3 = near4 = 0.0
        for cell in range(first, last):
            high, low, n = np.intp(cells[cell, 0]), np.intp(cells[cell, 1]), np.intp(cells[cell, 2])
            gap, twice = high - low, n * (high == low)
            total, sums, gaps, gaps2 = total + n, sums + n * (high + low), gaps + n * gap, gaps2 + n * gap * gap
            largest, diagonal, squares = max(largest, n + twice), diagonal + twice, squares + n * (n + twice)
            joint, k = joint + _n_log_n(n), np.uintp(gap)
            near0, near1, near2 = near0 + n * weights[k, 0], near1 + n * weights[k, 1], near2 + n * weights[k, 2]
            near3, near4 = near3 + n * weights[k, 3], near4 + n * weights[k, 4]
            if marginal_entropies:
                by_level[np.uintp(high)] += n
                by_level[np.uintp(low)] += n
                by_gap[k] += n
                by_sum[np.uintp(high + low)] += n
        share, mean = 1 / total if total else np.nan, sums / total
        second = third = fourth = of_levels = of_gaps = of_sums = 0.0
        for cell in range(first, last):
            i, j = np.uintp(cells[cell, 0]), np.uintp(cells[cell, 1])
            offset = np.intp(i + j) - mean
            square = cells[cell, 2] * offset * offset
            second, third, fourth = second + square, third + square * offset, fourth + square * offset * offset
            if marginal_entropies:  # a bin is emptied as it is read, so it counts once
                of_levels, by_level[i] = of_levels + _n_log_n(by_level[i]), 0
                of_levels, by_level[j] = of_levels + _n_log_n(by_level[j]), 0
                of_gaps, by_gap[i - j] = of_gaps + _n_log_n(by_gap[i - j]), 0
                of_sums, by_sum[i + j] = of_sums + _n_log_n(by_sum[i + j]), 0
        whole, spread, contrast, gap_mean = _n_log_n(total), second * share, gaps2 * share, gaps * share
        entropy, covariance = (whole + total - diagonal - joint) * share, (spread - contrast) / 4
        row = out[matrix]
        row[0], row[1], row[2], row[3] = largest * share / 2, mean / 2, (spread + contrast) / 4, entropy
        row[4], row[5], row[6] = gap_mean, max(contrast - gap_mean * gap_mean, 0 * share), (whole - of_gaps) * share
        row[7], row[8], row[9], row[10] = mean, spread, (whole - of_sums) * share, squares * share * share / 2
        row[11], row[12], row[13], row[14], row[15] = contrast, gap_mean, near0 * share, near1 * share, near2 * share
        row[16], row[17], row[18] = near3 * share, near4 * share, covariance / row[2]
        row[19], row[20], row[21], row[22] = covariance + mean * mean / 4, spread, third * share, fourth * share
        row[23] = row[24] = np.nan
        if marginal_entropies and total:
            marginal = (_n_log_n(2 * total) - of_levels) * share / 2
            shared = 2 * marginal - entropy  # the mutual information, whose rounding a square root would magnify
            shared *= shared > 1e-12
            row[23], row[24] = -shared / marginal, np.sqrt(1 - np.exp(-2 * shared))
    return out


@kernel
def emphases(cells: Array, ends: Array, n_voxels: Array, n_levels: int, largest: int) -> Array:
    """The 17 features that runs, zones and dependence counts share, a row for each matrix.

    `cells` has rows of level, length (or size, or distance; at most `largest`) and count; matrix m stops at row
    ``ends[m]``, and covers ``n_voxels[m]``.
    """
    out, by_level, by_length = np.empty((len(ends), 17)), np.zeros(n_levels + 1), np.zeros(largest + 1)
    for matrix in range(len(ends)):
        first, last = np.uintp(ends[matrix - 1] if matrix else 0), np.uintp(ends[matrix])
        total = levels = lengths = entropy = energy = of_levels = of_lengths = 0.0
        short = long = low = high = short_low = short_high = long_low = long_high = 0.0
        for cell in range(first, last):
            i, j, n = float(cells[cell, 0]), float(cells[cell, 1]), float(cells[cell, 2])
            bright, dim, small, large = i * i, 1 / (i * i), n / (j * j), n * j * j
            total, levels, lengths, energy = total + n, levels + n * i, lengths + n * j, energy + n * n
            short, long, low, high = short + small, long + large, low + n * dim, high + n * bright
            short_low, short_high = short_low + small * dim, short_high + small * bright
            long_low, long_high = long_low + large * dim, long_high + large * bright
            entropy += _n_log_n(np.intp(cells[cell, 2]))
            by_level[cells[cell, 0]] += n
            by_length[cells[cell, 1]] += n
        for cell in range(first, last):  # a bin is emptied as it is read, so it counts once
            of_levels, by_level[cells[cell, 0]] = of_levels + by_level[cells[cell, 0]] ** 2, 0
            of_lengths, by_length[cells[cell, 1]] = of_lengths + by_length[cells[cell, 1]] ** 2, 0
        row, share = out[matrix], 1 / total
        for k, summed in enumerate((short, long, low, high, short_low, short_high, long_low, long_high, of_levels)):
            row[k] = summed * share
        row[9], row[10], row[11] = of_levels * share * share, of_lengths * share, of_lengths * share * share
        row[12], row[13] = total / n_voxels[matrix], (high * total - levels * levels) * share * share
        row[14], row[16] = max(long * total - lengths * lengths, 0.0) * share * share, energy * share * share
        row[15] = (_n_log_n(np.intp(total)) - entropy) * share
    return out


@kernel
def list_tones(tones: Array) -> tuple[Array, Array, Array, Array]:
    """What `grey_tone` takes, from the `tones` of `matrices.scan`. A voxel without neighbours is left out."""
    rows, ends = np.zeros((3, len(tones))), np.zeros(1, np.intp)
    for level in range(len(tones)):
        for neighbours in range(1, tones.shape[1]):
            rows[1, ends[0]] += tones[level, neighbours, 0]
            rows[2, ends[0]] += tones[level, neighbours, 1] / neighbours
        rows[0, ends[0]] = level + 1
        ends[0] += rows[1, ends[0]] > 0
    return rows[0], rows[1], rows[2], ends


@kernel
def grey_tone(levels: Array, counts: Array, differences: Array, ends: Array) -> Array:
    """The `GREY_TONE` features of each matrix, whose rows stop at ``ends[m]``; NaN for an empty matrix.

    A row is a level that occurs, its voxels, and their summed distances from the mean of their neighbours.
    """
    out = np.empty((len(ends), 5))
    for matrix in range(len(ends)):
        first, last = ends[matrix - 1] if matrix else 0, ends[matrix]
        total = summed = weighted = spread = change = complexity = strength = 0.0
        for i in range(first, last):
            total, summed = total + counts[i], summed + differences[i]
            weighted += counts[i] * differences[i]
            for j in range(first, i):
                gap, both = abs(levels[i] - levels[j]), counts[i] + counts[j]
                spread, strength = spread + counts[i] * counts[j] * gap * gap, strength + both * gap * gap
                change += abs(levels[i] * counts[i] - levels[j] * counts[j])
                complexity += gap * (counts[i] * differences[i] + counts[j] * differences[j]) / both
        n, row = last - first, out[matrix]
        row[0] = total / weighted if weighted else FLAT_COARSENESS
        row[1] = 2 * spread * summed / (n * (n - 1) * total * total * total) if n > 1 else 0.0
        row[2] = weighted / (2 * change) if change else np.nan if n > 1 else 0.0
        row[3], row[4] = 2 * complexity / total, 2 * strength / (total * summed) if summed else 0.0
        if not n:
            row[:] = np.nan
    return out


@kernel
def average(rows: Array, size: int) -> Array:
    """The mean of each `size` consecutive rows, over their finite values; NaN where there is none."""
    sums, counts = np.zeros((len(rows) // size, rows.shape[1])), np.empty(rows.shape[1], np.float64)
    for group in range(len(sums)):
        out, counts[:] = sums[group], 0.0
        for member in range(group * size, (group + 1) * size):
            row = rows[member]
            for k in range(len(row)):
                usable = abs(row[k]) < np.inf
                out[k] += row[k] if usable else 0.0
                counts[k] += usable
        for k in range(len(out)):
            out[k] /= counts[k]
    return sums
