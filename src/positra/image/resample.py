"""Moving images between grids."""

import numpy as np

from positra.core.typing import Array


def resample_labels(labels: Array, affine: Array, shape: tuple[int, ...], target_affine: Array) -> Array:
    """The label at the centre of each voxel of another grid; zero outside the image."""
    if labels.shape == shape and np.allclose(affine, target_affine, atol=1e-3):
        return labels
    from scipy.ndimage import affine_transform

    matrix = np.linalg.solve(affine, target_affine)
    return affine_transform(labels, matrix, output_shape=shape, order=0, mode="grid-constant")
