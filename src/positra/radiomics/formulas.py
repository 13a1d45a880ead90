"""Features of texture matrices. Lesions and the windows of texture maps share these formulas."""

from functools import lru_cache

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
def _n_log_n(count: int) -> float:
    return _N_LOG_N[np.uintp(count)] if count < len(_N_LOG_N) else count * np.log2(count)


@lru_cache(maxsize=64)
def closeness(n_levels: int) -> Array:
    """The weight of each difference of levels in the five inverse-difference features."""
    k = np.arange(n_levels, dtype=float)[:, None]
    inverses = 1 / (1 + np.hstack([k, k / n_levels, k**2, (k / n_levels) ** 2]))
    return np.hstack([inverses, np.divide(1, k**2, out=np.zeros_like(k), where=k > 0)])


@kernel
def list_cells(pairs: Array) -> tuple[Array, Array]:
    """The `cells` and `ends` that `cooccurrence` takes, from a stack of triangular matrices."""
    n_levels, count = pairs.shape[1], 0
    cells = np.empty((len(pairs) * n_levels * (n_levels + 1) // 2, 3), np.uint32)
    ends = np.empty(len(pairs), np.intp)
    for matrix in range(len(pairs)):
        for i in range(n_levels):
            for j in range(i + 1):
                cells[count, 0], cells[count, 1], cells[count, 2] = i + 1, j + 1, pairs[matrix, i, j]
                count += pairs[matrix, i, j] > 0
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
        total = sums = gaps = gaps2 = largest = diagonal = squares = 0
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
            shared = shared if shared > 1e-12 else 0.0
            row[23], row[24] = -shared / marginal, np.sqrt(1 - np.exp(-2 * shared))
    return out


@kernel
def emphases(matrices: Array, columns: Array, n_voxels: Array) -> Array:
    """The 17 features that runs, zones and dependence counts share, a row for each matrix.

    `matrices` count by level, from 1, and by the lengths, sizes or distances in `columns`.
    """
    out, by_column = np.empty((len(matrices), 17)), np.empty(len(columns), np.float64)
    inverse = np.empty(len(columns), np.float64)
    for j in range(len(columns)):
        inverse[j] = 1 / (columns[j] * columns[j])
    for matrix in range(len(matrices)):
        row, total, level_sum, column_sum = out[matrix], 0, 0.0, 0.0
        row[:], by_column[:] = 0.0, 0.0
        for i in range(matrices.shape[1]):
            count, short, long, square = 0, 0.0, 0.0, (i + 1.0) * (i + 1.0)
            for j in range(len(columns)):
                n = np.intp(matrices[matrix, i, j])
                if n:
                    count, short, long = count + n, short + n * inverse[j], long + n * columns[j] * columns[j]
                    by_column[j] += n
                    row[15] += _n_log_n(n)
                    row[16] += n * n
            for k, term in enumerate((short, long, count / square, count * square)):
                row[k] += term
            for k, term in enumerate((short / square, short * square, long / square, long * square, 1.0 * count**2)):
                row[4 + k] += term
            total, level_sum = total + count, level_sum + count * (i + 1.0)
        for j in range(len(columns)):
            row[10] += by_column[j] * by_column[j]
            column_sum += by_column[j] * columns[j]
        for k in range(17):
            row[k] /= total
        row[9], row[11], row[12], row[16] = row[8] / total, row[10] / total, total / n_voxels[matrix], row[16] / total
        row[13], row[14] = max(row[3] - (level_sum / total) ** 2, 0.0), max(row[1] - (column_sum / total) ** 2, 0.0)
        row[15] = _n_log_n(total) / total - row[15]
    return out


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
        row[2] = weighted / (2 * change) if n > 1 else 0.0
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
