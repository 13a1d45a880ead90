"""A mask as its unbroken stretches along the last axis, so that loops skip what lies outside it."""

import numpy as np

from positra.core.jit import kernel
from positra.core.typing import Array, Mask

_EQUAL = np.empty(0, np.float32)


@kernel
def find_spans(mask: Mask) -> Array:
    """Rows of slice, row, first column and length, in the order of ``image[mask]``."""
    depth, height, width = mask.shape
    spans, count = np.empty((depth * height * ((width + 1) // 2), 4), np.int32), 0
    for z in range(depth):
        for y in range(height):
            row, x = mask[z, y], 0
            while x < width:
                while x < width and not row[np.uintp(x)]:
                    x += 1
                first = x
                while x < width and row[np.uintp(x)]:
                    x += 1
                if x > first:
                    spans[count, 0], spans[count, 1], spans[count, 2], spans[count, 3] = z, y, first, x - first
                    count += 1
    return spans[:count]


def moments(spans: Array, spacing: Array, weights: Array = _EQUAL) -> tuple[float, Array, Array]:
    """The total weight of the voxel centres, their centroid (mm) and covariance (mm2); NaN if that total is zero."""
    return _moments(spans, spacing, weights)


@kernel
def _moments(spans: Array, spacing: Array, weights: Array) -> tuple[float, Array, Array]:
    sums, first = np.zeros((4, 4)), 0
    for span in range(len(spans)):
        z, y, x, length = spans[span, 0], spans[span, 1], spans[span, 2], spans[span, 3]
        if len(weights):
            total = along = square = 0.0
            for i in range(length):
                weight, column = weights[np.uintp(first + i)], float(x + i)
                total, along, square = total + weight, along + weight * column, square + weight * column * column
            first += length
        else:
            middle, total = x + (length - 1) / 2, float(length)
            along, square = total * middle, total * (middle * middle + (total * total - 1) / 12)
        position, row = (1.0, float(z), float(y)), (total, total * z, total * y, along)
        for i in range(3):
            for j in range(4):
                sums[i, j] += position[i] * row[j]
            sums[3, i] = sums[i, 3]
        sums[3, 3] += square
    centre, covariance, share = np.zeros(3), np.zeros((3, 3)), 1 / sums[0, 0] if sums[0, 0] else np.nan
    for i in range(3):
        centre[i] = sums[0, i + 1] * share * spacing[i]
        for j in range(i + 1):
            moment = sums[i + 1, j + 1] * share * spacing[i] * spacing[j]
            covariance[i, j] = covariance[j, i] = moment - centre[i] * centre[j]
    return sums[0, 0], centre, covariance


def framed(mask: Mask) -> Array:
    """The mask as bytes, with an empty voxel all round it."""
    depth, height, width = mask.shape
    padded = np.zeros((depth + 2, height + 2, width + 2), np.uint8)
    padded[1:-1, 1:-1, 1:-1] = mask
    return padded
