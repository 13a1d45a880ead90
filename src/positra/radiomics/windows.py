"""The texture matrices of many small windows at once, as the lists of cells that `formulas` takes.

`windows` has a row of grey levels for each window, with 0 outside the lesion. `pairs` are the places in a row that
are neighbours, direction after direction, and `stops` says where each direction's end. A key is a cell's level and
column in one number; a column of 0 marks a key that does not count.
"""

import numpy as np

from positra.core.jit import kernel
from positra.core.typing import Array

_BITS = 11  # hold any level, and the size of any zone in the widest window


@kernel
def pair_keys(windows: Array, pairs: Array) -> Array:
    keys = np.empty((len(windows), len(pairs)), np.uint32)
    for window in range(len(windows)):
        for pair in range(len(pairs)):
            a, b = windows[window, pairs[pair, 0]], windows[window, pairs[pair, 1]]
            keys[window, pair] = max(a, b) << _BITS | min(a, b)
    return keys


@kernel
def run_keys(windows: Array, pairs: Array, stops: Array) -> Array:
    """A key for each direction and place. A run's length is handed along it, and stays at its last voxel."""
    keys = np.empty((len(windows), len(stops), windows.shape[1]), np.uint32)
    for window in range(len(windows)):
        levels = windows[window]
        for direction in range(len(stops)):
            row = keys[window, direction]
            for place in range(len(levels)):
                row[place] = levels[place] << _BITS | (levels[place] > 0)
            for pair in range(np.uintp(stops[direction - 1] if direction else 0), np.uintp(stops[direction])):
                a, b = pairs[pair, 0], pairs[pair, 1]
                length = (row[a] & (1 << _BITS) - 1) * (levels[a] == levels[b])
                row[a], row[b] = row[a] - length, row[b] + length
    return keys.reshape(len(windows), -1)


@kernel
def group_keys(windows: Array, pairs: Array, zones: bool) -> Array:
    """A key for each place: the size of the zone that it is first in, or else one more than its equal neighbours."""
    keys, parent = np.empty(windows.shape, np.uint32), np.empty(windows.shape[1], np.uint32)
    for window in range(len(windows)):
        levels, row = windows[window], keys[window]
        for place in range(len(levels)):
            row[place], parent[place] = levels[place] << _BITS | (levels[place] > 0), place
        for pair in range(len(pairs)):
            a, b = pairs[pair, 0], pairs[pair, 1]
            equal = (levels[a] == levels[b]) & (levels[a] > 0)
            if not zones:
                row[a], row[b] = row[a] + equal, row[b] + equal
            elif equal:
                while parent[a] != a or parent[b] != b:
                    a, b = parent[a], parent[b]
                a, b = min(a, b), max(a, b)
                size = (row[b] & (1 << _BITS) - 1) * (a != b)
                parent[b], row[b] = a, row[b] - size
                row[a] += size
    return keys


@kernel
def tally(keys: Array, stops: Array, n_levels: int) -> tuple[Array, Array]:
    """The cells and ends of each window's matrices, whose keys end at `stops`."""
    cells, ends = np.empty((keys.size + 1, 3), np.uint32), np.empty(len(keys) * len(stops), np.intp)
    counts, n_cells, column = np.zeros((n_levels + 1) << _BITS, np.uint16), 0, (1 << _BITS) - 1
    for window in range(len(keys)):
        row = keys[window]
        for matrix in range(len(stops)):
            first, last = np.uintp(stops[matrix - 1] if matrix else 0), np.uintp(stops[matrix])
            for i in range(first, last):
                counts[row[i]] += 1
            for i in range(first, last):  # a count is emptied as it is read, so each cell is listed once
                key, cell = row[i], np.uintp(n_cells)
                count, counts[key] = counts[key], 0
                cells[cell, 0], cells[cell, 1], cells[cell, 2] = key >> _BITS, key & column, count
                n_cells += (count > 0) & (key & column > 0)
            ends[window * len(stops) + matrix] = n_cells
    return cells, ends


@kernel
def tone_rows(windows: Array, pairs: Array, n_levels: int) -> tuple[Array, Array, Array, Array]:
    """The rows of each window's grey-tone difference matrix."""
    rows, ends = np.zeros((3, windows.size)), np.empty(len(windows), np.intp)
    sums, neighbours = np.empty(windows.shape[1], np.intp), np.empty(windows.shape[1], np.intp)
    row_of, n_rows = np.zeros(n_levels + 1, np.intp), 0
    for window in range(len(windows)):
        levels, first = windows[window], n_rows
        for place in range(len(levels)):
            sums[place] = neighbours[place] = 0
        for pair in range(len(pairs)):
            a, b = pairs[pair, 0], pairs[pair, 1]
            sums[a], neighbours[a] = sums[a] + levels[b], neighbours[a] + (levels[b] > 0)
            sums[b], neighbours[b] = sums[b] + levels[a], neighbours[b] + (levels[a] > 0)
        for place in range(len(levels)):
            level = levels[place]
            if level > 0 and neighbours[place] > 0:
                if row_of[level] <= first:
                    rows[0, n_rows] = level
                    n_rows += 1
                    row_of[level] = n_rows
                rows[1, row_of[level] - 1] += 1
                rows[2, row_of[level] - 1] += abs(level - sums[place] / neighbours[place])
        ends[window] = n_rows
    return rows[0], rows[1], rows[2], ends
