"""The convex hull of a mask's surface, by Quickhull on whole numbers, where no rounding can mislead it."""

from typing import NamedTuple

import numpy as np

from positra.core.jit import kernel
from positra.core.simd import LANES, if_greater, load, splat, store
from positra.core.typing import Array
from positra.radiomics.matrices import DIRECTIONS

# The corners of a tetrahedron's faces, and the face across each of their edges.
_FIRST_FACES = np.array([[0, 1, 2, 1, 3, 2], [1, 0, 3, 0, 2, 3], [0, 2, 3, 0, 3, 1], [2, 1, 3, 0, 1, 2]])


class Hull(NamedTuple):
    """Vertices (3 by n, mm), and triangles as three vertices and the three triangles across their edges."""

    points: Array
    faces: Array
    volume: float
    area: float


def convex_hull(mask: Array, spans: Array, spacing: Array) -> Hull:
    """`mask` is bytes with an empty frame, and `spans` are those of the mask without it."""
    points = _candidates(mask, spans, DIRECTIONS)
    return Hull(*_collect(points, _quickhull(points, _FIRST_FACES), spacing))


@kernel
def _candidates(mask: Array, spans: Array, directions: Array) -> Array:
    """Surface vertices, in half voxels, of the voxels that do not lie midway between two others.

    The first four are a tetrahedron within the hull.
    """
    flat, strides = mask.reshape(-1), (mask.shape[1] * mask.shape[2], mask.shape[2], 1)
    points, count = np.empty((12 * len(spans) + 4, 3)), 4
    for i in range(4):
        for axis in range(3):
            points[i, axis] = 2 * spans[0, axis] + (i == axis + 1) - (i == 0 and axis == 0)
    points[3, 2] -= 2  # the faces then turn outwards
    for span in range(len(spans)):
        for end in range(min(spans[span, 3], 2)):
            voxel = (np.intp(spans[span, 0]), np.intp(spans[span, 1]), spans[span, 2] + end * (spans[span, 3] - 1))
            at, between = (voxel[0] + 1) * strides[0] + (voxel[1] + 1) * strides[1] + voxel[2] + 1, 0
            for d in range(1, 13):
                step = directions[d, 0] * strides[0] + directions[d, 1] * strides[1] + directions[d, 2]
                between |= flat[np.uintp(at - step)] & flat[np.uintp(at + step)]
            for side in range(0 if between else 6):
                axis, way = side >> 1, 2 * (side & 1) - 1
                for k in range(3):
                    points[count, k] = 2 * voxel[k] + way * (k == axis)
                count += not flat[at + way * strides[axis]]
    return points[:count]


@kernel
def _quickhull(points: Array, first_faces: Array) -> Array:
    """Faces as rows of three corners and three neighbours; a row whose first corner is no point is not in use."""
    n, room = len(points), 3 * len(points) + 16
    faces, planes = np.empty((room, 6), np.uint32), np.empty((room, 4))
    # Each point outside the hull waits in the list of one face that it lies above.
    head, following, owner = np.empty(room, np.intp), np.empty(n, np.intp), np.empty(n, np.intp)
    fresh, seen, spare = np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room, np.uint32)
    starts, homeless, stamp = np.empty(n, np.uint32), np.empty(n, np.uint32), np.zeros(room, np.intp)
    for i in range(4):
        fresh[i] = i
        for k in range(6):
            faces[i, k] = first_faces[i, k]
    for point in range(n):
        homeless[point] = point
    n_fresh, n_homeless, n_faces, n_spare, cursor, turn = 4, n, 4, 0, 0, 0
    while True:
        for i in range(n_fresh):
            face = fresh[i]
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            u0, u1, u2 = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]
            v0, v1, v2 = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1], points[c, 2] - points[a, 2]
            n0, n1, n2 = u1 * v2 - u2 * v1, u2 * v0 - u0 * v2, u0 * v1 - u1 * v0
            level, first, kept = n0 * points[a, 0] + n1 * points[a, 1] + n2 * points[a, 2], -1, 0
            planes[face, 0], planes[face, 1], planes[face, 2], planes[face, 3], stamp[face] = n0, n1, n2, level, 0
            for j in range(n_homeless):  # without a branch, which would be mispredicted
                p = homeless[j]
                above = int(n0 * points[p, 0] + n1 * points[p, 1] + n2 * points[p, 2] > level)
                owner[p], following[p], homeless[np.uintp(kept)] = (face + 1) * above - 1, first, p
                first, kept = first + (p - first) * above, kept + 1 - above
            head[face], n_homeless = first, kept
        while cursor < n and owner[cursor] < 0:
            cursor += 1
        if cursor == n:
            break
        face, farthest, apex = np.uint32(owner[cursor]), -np.inf, np.uint32(cursor)
        point = head[face]
        while point >= 0:
            p = np.uint32(point)
            height = planes[face, 0] * points[p, 0] + planes[face, 1] * points[p, 1] + planes[face, 2] * points[p, 2]
            apex, farthest, point = p if height > farthest else apex, max(height, farthest), following[p]
        z, y, x, turn = points[apex, 0], points[apex, 1], points[apex, 2], turn + 1
        seen[0], stamp[face], n_seen, n_fresh, n_homeless, i = face, turn, 1, 0, 0, 0
        while i < n_seen:  # the faces that the apex sees give way to a cone over their rim
            face, i = seen[np.uintp(i)], i + 1
            for k in range(3):
                other = faces[face, 3 + k]
                if stamp[other] == turn:
                    continue
                if planes[other, 0] * z + planes[other, 1] * y + planes[other, 2] * x > planes[other, 3]:
                    seen[np.uintp(n_seen)], stamp[other], n_seen = other, turn, n_seen + 1
                    continue
                new = spare[np.uintp(n_spare - 1)] if n_spare else np.uint32(n_faces)
                n_faces, n_spare = n_faces + (n_spare == 0), max(n_spare - 1, 0)
                a, b = faces[face, k], faces[face, (k + 1) % 3]
                faces[new, 0], faces[new, 1], faces[new, 2], faces[new, 3], stamp[new] = a, b, apex, other, 0
                faces[other, np.uintp(3 + (faces[other, 1] == b) + 2 * (faces[other, 2] == b))] = new
                starts[a], fresh[np.uintp(n_fresh)], n_fresh = new, new, n_fresh + 1
            point = head[face]
            while point >= 0:
                homeless[np.uintp(n_homeless)], n_homeless, point = point, n_homeless + 1, following[np.uintp(point)]
        for i in range(n_fresh):
            face = fresh[i]
            faces[face, 4] = other = starts[faces[face, 1]]
            faces[other, 5] = face
        for i in range(n_seen):
            spare[np.uintp(n_spare + i)] = seen[i]
        n_spare += n_seen
    for i in range(n_spare):
        faces[spare[i], 0] = n
    return faces[:n_faces]


@kernel
def _collect(points: Array, faces: Array, spacing: Array) -> tuple[Array, Array, float, float]:
    """Keep the faces and points in use, in mm. The points are filled up to whole vectors with the first."""
    face_number, point_number = np.empty(len(faces), np.uint32), np.zeros(len(points), np.uint32)
    n_faces = n_points = 0
    for face in range(len(faces)):
        if faces[face, 0] < len(points):
            face_number[face], n_faces = n_faces, n_faces + 1
            for k in range(3):
                if not point_number[faces[face, k]]:
                    n_points += 1
                    point_number[faces[face, k]] = n_points
    kept, mm = np.empty((n_faces, 6), np.uint32), np.empty((3, (n_points + LANES - 1) // LANES * LANES))
    for axis in range(3):
        for point in range(len(points)):
            if point_number[point]:
                mm[axis, point_number[point] - 1] = points[point, axis] * spacing[axis] / 2
        mm[axis, n_points:] = mm[axis, 0]
    volume = area = 0.0
    for face in range(len(faces)):
        if faces[face, 0] < len(points):
            row = kept[face_number[face]]
            for k in range(3):
                row[k], row[3 + k] = point_number[faces[face, k]] - 1, face_number[faces[face, 3 + k]]
            z, y, x = normal(mm, row[0], row[1], row[2])
            volume += (z * mm[0, row[0]] + y * mm[1, row[0]] + x * mm[2, row[0]]) / 6
            area += np.sqrt(z * z + y * y + x * x) / 2
    return mm, kept, volume, area


@kernel
def normal(points: Array, a: int, b: int, c: int) -> tuple[float, float, float]:
    """The outward normal of a triangle, as long as twice its area."""
    u0, u1, u2 = points[0, b] - points[0, a], points[1, b] - points[1, a], points[2, b] - points[2, a]
    v0, v1, v2 = points[0, c] - points[0, a], points[1, c] - points[1, a], points[2, c] - points[2, a]
    return u1 * v2 - u2 * v1, u2 * v0 - u0 * v2, u0 * v1 - u1 * v0


@kernel
def diameter(points: Array) -> float:
    """The largest distance between the vertices of a `Hull`."""
    best, lanes = splat(0.0), np.empty(LANES, np.float64)
    for i in range(points.shape[1]):
        z, y, x = splat(points[0, i]), splat(points[1, i]), splat(points[2, i])
        for j in range(0, i, LANES):
            dz, dy, dx = load(points, (0, j)) - z, load(points, (1, j)) - y, load(points, (2, j)) - x
            square = dz * dz + dy * dy + dx * dx
            best = if_greater(square, best, square, best)
    store(lanes, (0,), best)
    largest = 0.0
    for lane in range(LANES):
        largest = max(largest, lanes[lane])
    return np.sqrt(largest)
