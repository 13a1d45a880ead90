"""Counting for the six texture families: one pass for pairs, runs and neighbourhoods, and one for zones.

Grey levels lie in a `Grid`: one flat row for each slice, framed by zeros, so that a neighbour is a fixed step away.
Levels start at 1, and 0 is outside the lesion.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, load, splat, store
from positra.core.typing import Array

# The 13 neighbours that are stored before a voxel lie these steps back. The first four are within its slice.
DIRECTIONS = np.array(
    [(0, 0, 1), (0, 1, -1), (0, 1, 0), (0, 1, 1), *((1, y, x) for y in (-1, 0, 1) for x in (-1, 0, 1))]
)


class Grid(NamedTuple):
    """Grey levels in their frame, with the length of a framed row."""

    levels: Array
    row: int


def lay_out(shape: tuple[int, ...], spans: Array, levels: Array) -> Grid:
    """Put the levels of the voxels in `spans` on a grid."""
    depth, height, width = shape
    grid = Grid(np.zeros((depth + 2, (height + 2) * (width + 2) + LANES), np.float32), width + 2)
    _fill(*grid, spans, levels)
    return grid


@kernel
def _fill(grid: Array, row: int, spans: Array, levels: Array) -> None:
    done = 0
    for span in range(len(spans)):
        out, source = grid[spans[span, 0] + 1, (spans[span, 1] + 1) * row + spans[span, 2] + 1 :], levels[done:]
        for i in range(spans[span, 3]):
            out[i] = source[i]
        done += spans[span, 3]


@kernel
def scan(
    grid: Array, row: int, spans: Array, directions: Array, n_levels: int, longest: int, links: Array
) -> tuple[Array, Array, Array]:
    """Compare every voxel with its neighbours, 16 voxels at a time.

    A voxel either follows another level or lengthens a run, so one count a direction serves both the
    co-occurrence and the run-length matrix. Sets bit d of `links` where neighbour d has the voxel's level.

    Returns
    -------
    steps : ndarray, shape (n_directions, n_levels + 1, n_levels + longest + 1)
        Voxels by level, then by the level before them, or by `n_levels` plus the length of their run so far.
    dependence : ndarray, shape (1, n_levels, n_neighbours + 1)
        Voxels by level and number of equal neighbours.
    tones : ndarray, shape (n_levels, n_neighbours + 1, 2)
        By level and number of neighbours: voxels, and their absolute summed differences from their neighbours.
    """
    n_directions, width = len(directions), n_levels + longest + 1
    steps = np.zeros((n_directions, n_levels + 1, width), np.int32)
    dependence = np.zeros((1, n_levels, 2 * n_directions + 1), np.int32)
    tones = np.zeros((n_levels, 2 * n_directions + 1, 2), np.int64)
    lengths = np.empty((n_directions, 2, grid.shape[1]), np.float32)  # of the runs, in this slice and the last
    lanes = np.zeros((18, LANES), np.float32)  # a cell for each direction, then five facts of the neighbourhood
    flat, whole, shifts = lanes.reshape(-1), np.empty(lanes.size, np.uint32), np.zeros(lanes.size, np.int32)
    for i in range(n_directions * LANES):
        shifts[i] = i // LANES * (n_levels + 1) * width
    counts = steps.reshape(-1)
    zero, one = splat(np.float32(0)), splat(np.float32(1))
    done = 0
    for span in range(len(spans)):
        z, start = spans[span, 0] + 1, (spans[span, 1] + 1) * row + spans[span, 2] + 1
        stop, run = start + spans[span, 3], 0
        for at in range(start, stop, LANES):
            level = load(grid, (z, at))
            first_cell, total, neighbours, equal, bits = level * splat(np.float32(width)), zero, zero, zero, zero
            for d in range(n_directions - 1, -1, -1):
                down, back = directions[d, 0], directions[d, 1] * row + directions[d, 2]
                before, after = load(grid, (z - down, at - back)), load(grid, (z + down, at + back))
                gap, ahead = before - level, after - level
                same = if_greater(gap * gap, zero, zero, one)
                total = total + before + after
                neighbours = neighbours + if_greater(before, zero, one, zero) + if_greater(after, zero, one, zero)
                equal, bits = equal + same + if_greater(ahead * ahead, zero, zero, one), bits + bits + same
                cell = before
                if d:
                    length = if_greater(gap * gap, zero, zero, load(lengths, (d, (z - down) & 1, at - back))) + one
                    store(lengths, (d, z & 1, at), length)
                    cell = if_greater(gap * gap, zero, before, length + splat(np.float32(n_levels)))
                store(lanes, (d, 0), first_cell + cell)
            tone_gap = level * neighbours - total
            store(lanes, (13, 0), level)
            store(lanes, (14, 0), neighbours)
            store(lanes, (15, 0), if_greater(tone_gap, zero, tone_gap, zero - tone_gap))
            store(lanes, (16, 0), equal)
            store(lanes, (17, 0), bits)
            for i in range(len(whole)):
                whole[i] = np.int32(flat[i]) + shifts[i]
            # All cells are read before any is counted in: a read after such a write would wait for its address.
            for lane in range(min(LANES, stop - at)):
                own, count, tone, equals, link = _five(whole, lane, 13)
                c0, c1, c2, c3, c4 = _five(whole, lane, 0)
                run, index = run * (link & 1) + 1, own - 1  # along the row, a length depends on the lane before
                counts[np.uint32(c0 + (link & 1) * (n_levels + run - own))] += 1
                counts[c1] += 1
                counts[c2] += 1
                counts[c3] += 1
                tones[np.uint32(index), count, 0] += 1
                tones[np.uint32(index), count, 1] += tone
                dependence[0, np.uint32(index), equals] += 1
                links[np.uintp(done + lane)] = link
                if n_directions > 4:
                    c5, c6, c7, c8, c9 = _five(whole, lane, 5)
                    c10, c11, c12, _, _ = _five(whole, lane, 10)
                    for c in (c4, c5, c6, c7, c8, c9, c10, c11, c12):
                        counts[c] += 1
            done += min(LANES, stop - at)
    return steps, dependence, tones


@kernel
def _five(whole: Array, lane: int, row: int) -> tuple[int, int, int, int, int]:
    at, step = np.uintp(row * LANES + lane), np.uintp(LANES)
    third = at + step + step
    return whole[at], whole[at + step], whole[third], whole[third + step], whole[third + step + step]


@kernel
def split_steps(steps: Array) -> tuple[Array, Array]:
    """The co-occurrences (each pair once, with its higher level first) and the runs: of each direction, then all."""
    n_directions, n_levels = len(steps), steps.shape[1] - 1
    pairs = np.zeros((n_directions + 1, n_levels, n_levels), np.int32)
    runs = np.zeros((n_directions + 1, n_levels, steps.shape[2] - n_levels - 1), np.int32)
    for d in range(n_directions):
        for i in range(n_levels):
            counts, at_least = steps[d, i + 1], 0
            for j in range(n_levels + 1):
                at_least += counts[j]
            for j in range(i):
                pairs[d, i, j] = counts[j + 1] + steps[d, j + 1, i + 1]
            for k in range(runs.shape[2]):
                longer = counts[n_levels + k + 2] if k + 1 < runs.shape[2] else 0
                runs[d, i, k], at_least = at_least - longer, longer
                runs[n_directions, i, k] += runs[d, i, k]
                pairs[d, i, i] += longer
                if not longer:
                    break
            for j in range(i + 1):
                pairs[n_directions, i, j] += pairs[d, i, j]
    return pairs, runs


@kernel
def border_distances(shape: tuple[int, int, int], spans: Array, within_slices: bool) -> Array:
    """Steps along the axes from each voxel of a mask to the outside, laid out like a `Grid`."""
    depth, height, row = shape[0], shape[1], shape[2] + 2
    distance = np.zeros((depth + 2, (height + 2) * row), np.int16)
    for span in range(len(spans)):
        out, length = distance[spans[span, 0] + 1, (spans[span, 1] + 1) * row + spans[span, 2] + 1 :], spans[span, 3]
        for i in range(length):
            out[i] = min(i + 1, length - i)
    for way in (1, -1):
        for z in range(1, depth + 1):
            for y in range(1, height + 1):
                at = (y if way > 0 else height + 1 - y) * row
                _lower(distance[z, at : at + row], distance[z, at - way * row :])
        for step in range(1, 1 if within_slices else depth + 1):
            z = step if way > 0 else depth + 1 - step
            _lower(distance[z], distance[z - way])
    return distance


@kernel
def _lower(distance: Array, beside: Array) -> None:
    for i in range(len(distance)):
        distance[i] = min(distance[i], np.int16(beside[i] + 1))


@cache
def unjoined() -> Array:
    """For each set of links, the neighbours that may not be in one zone yet: the first, and bits for the others.

    Equal neighbours that touch each other were joined when the later of them was reached, so one stands for all.
    """
    touching = (np.abs(DIRECTIONS[:, None] - DIRECTIONS).max(axis=2) <= 1) @ (1 << np.arange(13))
    links = np.arange(1 << 13)
    reach = np.bitwise_or.reduce((links[:, None] >> np.arange(13) & 1) * touching, axis=1)
    left, chosen = links, np.zeros_like(links)
    while left.any():
        group = left & -left
        chosen = chosen | group
        for _ in range(6):
            group = reach[group] & links
        left = left & ~group
    first = np.where(links, np.bitwise_count((chosen & -chosen) - 1), 13)
    return np.stack([first, chosen & (chosen - 1)], axis=1).astype(np.uint16)


@kernel
def find_zones(grid: Array, row: int, spans: Array, backs: Array, links: Array, table: Array, distance: Array) -> Array:
    """Rows of level, size and least `distance`, one for each connected zone of a level.

    `backs` is ``DIRECTIONS``, and `table` is ``unjoined()``.
    """
    plane = grid.shape[1]
    labels = np.empty(2 * plane, np.int32)  # of this slice and the last
    zones, parent = np.empty((len(links) + 1, 3), np.int32), np.empty(len(links) + 1, np.int32)
    offsets = np.zeros((2, 14), np.intp)
    for d in range(13):
        back = backs[d, 1] * row + backs[d, 2]
        offsets[0, d], offsets[1, d] = backs[d, 0] * plane - back, -backs[d, 0] * plane - back
    done = count = 0
    for span in range(len(spans)):
        z, start = spans[span, 0] + 1, (spans[span, 1] + 1) * row + spans[span, 2] + 1
        offset, levels, depths, base = offsets[z & 1], grid[z, start:], distance[z, start:], (z & 1) * plane + start
        for i in range(spans[span, 3]):
            link, here = links[np.uintp(done + i)], base + i
            # A new label is always prepared, and kept only where no neighbour is equal: no branch to mispredict.
            new = np.uintp(count)
            labels[np.uintp(here)] = parent[new] = count
            zones[new, 0], zones[new, 1], zones[new, 2] = levels[i], 0, depths[i]
            count += link == 0
            label, others = np.uint32(labels[np.uintp(here + offset[table[link, 0]])]), np.intp(table[link, 1])
            label = np.uint32(parent[label])
            while others:
                other = np.uint32(labels[np.uintp(here + offset[table[np.uintp(others), 0]])])
                others &= others - 1
                while parent[label] != parent[other]:  # Rem's algorithm: a parent never exceeds its child
                    if parent[label] < parent[other]:
                        label, other = other, label
                    above = np.uint32(parent[label])
                    parent[label] = parent[other]
                    label = above
            labels[np.uintp(here)] = label
            zones[label, 1] += 1
            zones[label, 2] = min(zones[label, 2], depths[i])
        done += spans[span, 3]
    kept = 0
    for first in range(count):  # from here on, a parent is a row of the result
        level, size, depth = zones[first, 0], zones[first, 1], zones[first, 2]
        if parent[first] == first:
            parent[first], zones[kept, 0], zones[kept, 1], zones[kept, 2] = kept, level, size, depth
            kept += 1
        else:
            parent[first] = zone = parent[parent[first]]
            zones[zone, 1] += size
            zones[zone, 2] = min(zones[zone, 2], depth)
    return zones[:kept]


@kernel
def list_zones(zones: Array, column: int, n_levels: int) -> tuple[Array, Array, int]:
    """The cells of the matrix of zones by level and one of their columns, its end, and that column's largest value.

    Sizes can reach millions, so only those that occur get a place in the table that counts them.
    """
    largest, n_values, n_cells, values = 0, 0, 0, zones[:, column]
    for zone in range(len(zones)):
        largest = max(largest, values[zone])
    place, occurring = np.zeros(largest + 1, np.uint32), np.empty(largest, np.uint32)
    for zone in range(len(zones)):
        place[np.uint32(values[zone])] = 1
    for value in range(1, largest + 1):
        if place[value]:
            place[value], occurring[n_values], n_values = n_values, value, n_values + 1
    counts, cells = np.zeros((n_values, n_levels + 1), np.uint32), np.empty((n_values * n_levels + 1, 3), np.uint32)
    for zone in range(len(zones)):
        counts[place[np.uint32(values[zone])], np.uint32(zones[zone, 0])] += 1
    for row in range(n_values):
        for level in range(1, n_levels + 1):
            cells[n_cells, 0], cells[n_cells, 1], cells[n_cells, 2] = level, occurring[row], counts[row, level]
            n_cells += counts[row, level] > 0
    return cells, np.full(1, n_cells), largest
