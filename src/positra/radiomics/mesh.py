"""The marching-cubes surface of a mask, without building it: count the 256 kinds of cube, and weigh each."""

from functools import cache, lru_cache
from itertools import product

import numpy as np

from positra.core.jit import kernel
from positra.core.typing import Array

# Kind k of cube has corner (z, y, x) inside where bit 4 x + 2 z + y of k is set.
_CUBES = (np.arange(256)[:, None] >> np.arange(8) & 1).reshape(256, 2, 2, 2).transpose(0, 2, 3, 1)


@kernel
def count_cubes(mask: Array) -> Array:
    """For each kind of cube that the surface crosses: how many there are, and the sum of their slice numbers.

    `mask` is bytes with an empty frame.
    """
    depth, height, width = mask.shape
    flat, plane = mask.reshape(-1), height * width
    counts, kinds = np.zeros((2, 256)), np.zeros(plane + 8, np.uint8)
    sides, words = np.empty(plane, np.uint8), kinds[: (plane + 7) // 8 * 8].view(np.int64)
    for z in range(depth - 1):
        at = z * plane
        a, b, c, d = flat[at:], flat[at + width :], flat[at + plane :], flat[at + plane + width :]
        for i in range(plane - width):
            sides[i] = a[i] | b[i] << 1 | c[i] << 2 | d[i] << 3
        ahead = sides[1:]
        for i in range(plane - width - 1):
            kinds[i] = sides[i] | ahead[i] << 4
        for word in range(len(words)):
            if words[word] != 0 and words[word] != -1:  # skips eight cubes that are all outside or all inside
                for i in range(8 * word, 8 * word + 8):
                    kind = kinds[np.uintp(i)]
                    if kind != 0 and kind != 255:
                        counts[0, kind] += 1
                        counts[1, kind] += z
    return counts


@cache
def _triangles() -> tuple[Array, Array, Array]:
    """The kind of cube, area vector and middle height of each triangle of scikit-image's Lewiner algorithm."""
    from skimage.measure import marching_cubes

    # All kinds in one row, of which every second cube is used. A level just off one half settles the faces
    # whose corners alternate in the same way from both of their sides, which keeps the surface closed.
    row = _CUBES.transpose(1, 2, 0, 3).reshape(2, 2, 512).astype(np.float32)
    vertices, faces, *_ = marching_cubes(row, 0.5 + 1e-6, gradient_direction="ascent")
    corners = vertices[faces].astype(float).round(4)
    cube = np.floor(corners[..., 2].mean(axis=1) + 1e-3).astype(int)
    corners, kinds = corners[cube % 2 == 0], cube[cube % 2 == 0] // 2
    vectors = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
    return kinds, vectors, corners[..., 0].mean(axis=1)


@lru_cache(maxsize=64)
def _weights(*spacing: float) -> Array:
    kinds, vectors, heights = _triangles()
    vectors = vectors * np.prod(spacing) / spacing
    flux = vectors[:, 0] * spacing[0]
    return np.array([np.bincount(kinds, x, 256) for x in (np.linalg.norm(vectors, axis=1), flux * heights, flux)])


def volume_and_area(cubes: Array, spacing: Array) -> tuple[float, float]:
    """Of the surface whose cubes `count_cubes` counted, in mm3 and mm2. The volume is by the divergence theorem."""
    sums = _weights(*spacing.tolist()) @ cubes.T
    return abs(float(sums[1, 0] + sums[2, 1])), float(sums[0, 0])


def euler_number(cubes: Array) -> float:
    """Pieces, less tunnels, plus cavities. Voxels that share a corner are joined."""
    return float(_euler_shares() @ cubes[0])


@cache
def _euler_shares() -> Array:
    """A cube is centred on a corner of voxels, and holds a share of the edges, faces and voxels that meet there."""
    shares = np.zeros(256)
    for kept in product((False, True), repeat=3):
        present = _CUBES.any(axis=tuple(axis + 1 for axis in range(3) if not kept[axis]))
        shares += (-0.5) ** sum(kept) * present.reshape(256, -1).sum(axis=1)
    return shares
