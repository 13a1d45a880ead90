"""Rigid poses: three translations in mm, then three rotations in radians about the x, y and z axes."""

import numpy as np

from positra.core.typing import Array

POSE_NAMES = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")


def pose_matrix(pose: Array, centre_mm: Array) -> Array:
    """The 4 x 4 matrix that moves a point of the head at rest to where it lies in this pose."""
    cos, sin = np.cos(pose[3:]), np.sin(pose[3:])
    matrix = np.eye(4)
    matrix[:3, :3] = (
        np.array([[cos[2], -sin[2], 0], [sin[2], cos[2], 0], [0, 0, 1]])
        @ np.array([[cos[1], 0, sin[1]], [0, 1, 0], [-sin[1], 0, cos[1]]])
        @ np.array([[1, 0, 0], [0, cos[0], -sin[0]], [0, sin[0], cos[0]]])
    )
    matrix[:3, 3] = centre_mm + pose[:3] - matrix[:3, :3] @ centre_mm
    return matrix


def transform(matrix: Array, points: Array) -> Array:
    """Apply a 4 x 4 matrix to points of shape (3, n)."""
    return matrix[:3, :3] @ points + matrix[:3, 3:]


def pose_derivatives(gradient: Array, offset_mm: Array) -> Array:
    """How values at points (3, n), offset from the centre, change with each of the six pose parameters.

    `gradient` is the image's gradient per mm along the world axes, of shape (..., 3, n).
    """
    return np.concatenate([gradient, np.cross(offset_mm, gradient, axisa=0, axisb=-2, axisc=-2)], axis=-2)


def world_gradient(volume: Array, affine: Array, voxels: tuple[Array, ...]) -> Array:
    """Central differences of a volume at `voxels`, per mm along the world axes, shape (3, n)."""
    slopes = []
    for axis, size in enumerate(volume.shape):
        low, high = np.maximum(voxels[axis] - 1, 0), np.minimum(voxels[axis] + 1, size - 1)
        ahead, behind = (volume[(*voxels[:axis], side, *voxels[axis + 1 :])] for side in (high, low))
        slopes.append((ahead - behind) / np.maximum(high - low, 1))
    return np.linalg.inv(affine[:3, :3]).T @ slopes


def matrix_pose(matrix: Array, centre_mm: Array) -> Array:
    """The inverse of `pose_matrix`."""
    shift = transform(matrix, centre_mm[:, None])[:, 0] - centre_mm
    about_x, about_z = np.arctan2(matrix[2, 1], matrix[2, 2]), np.arctan2(matrix[1, 0], matrix[0, 0])
    return np.array([*shift, about_x, -np.arcsin(matrix[2, 0]), about_z])
