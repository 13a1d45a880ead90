"""Polygons along the borders of a mask's pixels."""

import numpy as np

from positra.core.typing import Array, Mask

# Anticlockwise, so that the next heading is a turn to the left.
_HEADINGS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


def trace(mask: Mask) -> list[Array]:
    """One polygon for each island of a 2D mask, in pixel indices, enclosing exactly its pixels.

    Holes are joined to the outside by a channel of no width, which is DICOM's keyhole technique.

    Examples
    --------
    >>> trace(np.array([[True, True]]))[0].tolist()
    [[-0.5, -0.5], [0.5, -0.5], [0.5, 1.5], [-0.5, 1.5]]
    """
    padded = np.pad(mask, 1)
    # The four pixels at each corner. An edge leaves a corner with the mask on its left.
    ahead, left, behind, right = padded[1:, 1:], padded[:-1, 1:], padded[:-1, :-1], padded[1:, :-1]
    edges = np.array([ahead & ~right, left & ~ahead, behind & ~left, right & ~behind])
    for i, j in _hole_corners(padded, left & behind & right & ~ahead):
        while left[i, j] and behind[i, j]:
            edges[2, i, j] = edges[0, i - 1, j] = True
            i -= 1
    heading, *corner = np.nonzero(edges)
    corners = np.column_stack(corner)
    ends, number = tuple((corners + _HEADINGS[heading]).T), np.cumsum(edges).reshape(edges.shape) - 1
    following = np.zeros(len(heading), int)
    for turn in (-1, 0, 1):  # the leftmost way on wins
        way = ((heading + turn) % 4, *ends)
        following = np.where(edges[way], number[way], following)
    turns = np.zeros(len(heading), bool)
    turns[following] = heading[following] != heading
    polygons, onward, seen = [], following.tolist(), [False] * len(heading)
    for edge in range(len(onward)):
        loop = []
        while not seen[edge]:
            seen[edge] = True
            loop.append(edge)
            edge = onward[edge]
        if loop:
            polygons.append(corners[loop][turns[loop]] - 0.5)
    return polygons


def _hole_corners(padded: Mask, candidates: Mask) -> list[list[int]]:
    """The first corner of each hole."""
    if not candidates.any():
        return []
    from scipy.ndimage import label

    gaps = label(~padded, np.ones((3, 3)))[0][1:, 1:][candidates]
    numbers, first = np.unique(gaps, return_index=True)
    return np.argwhere(candidates)[first[numbers != 1]].tolist()
