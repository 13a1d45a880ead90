"""The smallest box and ellipsoid round a convex hull. IBSI has no reference values for either."""

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, load, splat, store
from positra.core.typing import Array
from positra.radiomics.hull import normal

_ELLIPSOID_TOLERANCE = 1e-3
_FLOOR = 1e-6  # the weight that is left to the start, so that no step is singular


@kernel
def smallest_box(points: Array, faces: Array, axes: Array) -> tuple[float, float]:
    """The volume and area of a box round a `Hull` that no turn about one of its own axes makes smaller.

    The search starts from the rows of `axes`, and turns them in place. Seen along one axis, the best rectangle has a
    side on an edge of the outline, and the outline is where faces that look towards the eye meet the others.
    """
    normals, towards = np.empty((3, len(faces))), np.empty(len(faces), np.bool_)
    for face in range(len(faces)):
        normals[0, face], normals[1, face], normals[2, face] = normal(
            points, faces[face, 0], faces[face, 1], faces[face, 2]
        )
    outline = np.zeros((4, 3 * len(faces) // 2 + LANES))  # where each edge starts, and its direction
    spans, sides, settled = np.empty((2, LANES)), np.zeros(3), 0
    for turn in range(12):
        eye, first, second = axes[turn % 3], axes[(turn + 1) % 3], axes[(turn + 2) % 3]
        z, y, x, count = eye[0], eye[1], eye[2], 0
        for face in range(len(faces)):
            towards[face] = normals[0, face] * z + normals[1, face] * y + normals[2, face] * x > 1e-9
        for face in range(len(faces)):
            for k in range(3):
                if towards[face] > towards[faces[face, 3 + k]]:
                    a, b = faces[face, k], faces[face, (k + 1) % 3]
                    u = v = du = dv = 0.0
                    for axis in range(3):
                        start, step = points[axis, a], points[axis, b] - points[axis, a]
                        u, v = u + first[axis] * start, v + second[axis] * start
                        du, dv = du + first[axis] * step, dv + second[axis] * step
                    length = np.sqrt(du * du + dv * dv)
                    outline[0, count], outline[1, count] = u, v
                    outline[2, count], outline[3, count] = du / length, dv / length
                    count += length > 1e-9
        best, cos, sin = np.inf, 1.0, 0.0
        for edge in range(0, count, LANES):
            c, s = load(outline, (2, edge)), load(outline, (3, edge))
            left, right, bottom, top = splat(np.inf), splat(-np.inf), splat(np.inf), splat(-np.inf)
            for i in range(count):
                along = c * splat(outline[0, i]) + s * splat(outline[1, i])
                across = c * splat(outline[1, i]) - s * splat(outline[0, i])
                left, right = if_greater(left, along, along, left), if_greater(along, right, along, right)
                bottom, top = if_greater(bottom, across, across, bottom), if_greater(across, top, across, top)
            store(spans, (0, 0), right - left)
            store(spans, (1, 0), top - bottom)
            for lane in range(min(LANES, count - edge)):
                if spans[0, lane] * spans[1, lane] < best:
                    best, cos, sin = spans[0, lane] * spans[1, lane], outline[2, edge + lane], outline[3, edge + lane]
                    width, height = spans[0, lane], spans[1, lane]
        if turn > 1 and best > 0.9999 * sides[(turn + 1) % 3] * sides[(turn + 2) % 3]:
            settled += 1
            if settled == 2:
                break
            continue
        settled, sides[(turn + 1) % 3], sides[(turn + 2) % 3] = 0, width, height
        for axis in range(3):
            first[axis], second[axis] = cos * first[axis] + sin * second[axis], cos * second[axis] - sin * first[axis]
    return sides[0] * sides[1] * sides[2], 2 * (sides[0] * sides[1] + sides[1] * sides[2] + sides[2] * sides[0])


@kernel
def smallest_ellipsoid(points: Array) -> Array:
    """The quadratic form of the ellipsoid of least volume round a `Hull`, to 0.2% of that volume.

    This is Khachiyan's algorithm, with the away steps of Todd and Yildirim. Weight moves to the point that is
    farthest by the weighted covariance, or off the nearest that has some. `reach` is that squared distance plus one,
    and `inverse` that of the moments of (z, y, x, 1).
    """
    n, lanes, image, inverse = points.shape[1], np.empty((2, LANES)), np.zeros(4), np.zeros((4, 4))
    support, weights, reach, numbers = np.empty(n, np.uint32), np.zeros(n), np.zeros(n), np.zeros(LANES)
    size = 0.0
    for i in range(n):
        reach[i] = points[0, i] ** 2 + points[1, i] ** 2 + points[2, i] ** 2
        size = max(size, reach[i])
    for i in range(n):
        reach[i] = reach[i] / size + 1
    for lane in range(LANES):
        numbers[lane] = lane
    inverse[0, 0], inverse[1, 1], inverse[2, 2], inverse[3, 3] = 1 / size, 1 / size, 1 / size, 1
    shrink, grow, largest, n_support = 0.0, 1.0, np.inf, 0
    for turn in range(100_000):
        best, where, number = splat(0.0), splat(0.0), load(numbers, (0,))
        for i in range(0, n, LANES):
            overlap = load(points, (0, i)) * splat(image[0]) + load(points, (1, i)) * splat(image[1])
            overlap = overlap + load(points, (2, i)) * splat(image[2]) + splat(image[3])
            value = (load(reach, (i,)) - splat(shrink) * overlap * overlap) * splat(grow)
            store(reach, (i,), value)
            best, where = if_greater(value, best, value, best), if_greater(value, best, number, where)
            number = number + splat(float(LANES))
        store(lanes, (0, 0), best)
        store(lanes, (1, 0), where)
        largest, farthest, least, nearest = 0.0, 0.0, np.inf, 0
        for lane in range(LANES):
            farthest, largest = lanes[1, lane] if lanes[0, lane] > largest else farthest, max(largest, lanes[0, lane])
        if turn > 3 and largest < 4 * (1 + _ELLIPSOID_TOLERANCE):
            break
        for i in range(n_support):
            nearest, least = i if reach[support[i]] < least else nearest, min(least, reach[support[i]])
        away = turn > 3 and 4 - least > largest - 4
        chosen = support[nearest] if away else np.uint32(farthest)
        step, emptied = (reach[chosen] - 4) / (4 * (reach[chosen] - 1)), -weights[chosen] / (1 - weights[chosen])
        if turn < 4:  # a tetrahedron of far points takes over from the ball that the search starts with
            step = 1 / (turn + 1 + _FLOOR)
        if not away and weights[chosen] == 0:
            support[n_support], n_support = chosen, n_support + 1
        if away and not emptied < step < 0:
            step, weights[chosen], n_support = emptied, 0.0, n_support - 1
            support[nearest] = support[n_support]
        else:
            weights[chosen] += step / (1 - step)
        for i in range(n_support):
            weights[support[i]] *= 1 - step
        shrink, grow = step / (1 - step + step * reach[chosen]), 1 / (1 - step)
        for i in range(4):
            image[i] = inverse[i, 3]
            for j in range(3):
                image[i] += inverse[i, j] * points[j, chosen]
        for i in range(4):
            for j in range(4):
                inverse[i, j] = (inverse[i, j] - shrink * image[i] * image[j]) * grow
    for i in range(3):
        for j in range(3):
            inverse[i, j] /= largest - 1
    return inverse[:3, :3]
