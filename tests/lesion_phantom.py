"""Spheres of known volume, as a scanner would show them."""

import numpy as np
from scipy.ndimage import gaussian_filter

from positra.core.volume import Volume

VOXEL_MM = 3


def phantom(spheres, *, shape=(36, 36, 36), background=1.0, noise=0.1, fwhm_mm=7.0, seed=0):
    """PET in SUV on 3 mm voxels, and the true lesions on 1 mm voxels. Each sphere is (centre, diameter, SUV)."""
    rng, places = np.random.default_rng(seed), np.ogrid[tuple(slice(-1, VOXEL_MM * size - 1) for size in shape)]
    truth = np.zeros([VOXEL_MM * size for size in shape], np.uint8)
    for number, (centre, diameter, _) in enumerate(spheres, 1):
        truth[sum((axis - x) ** 2 for axis, x in zip(places, centre, strict=True)) < diameter**2 / 4] = number
    fine = np.array([background, *(sphere[2] for sphere in spheres)], np.float32)[truth]
    image = fine.reshape(shape[0], 3, shape[1], 3, shape[2], 3).mean(axis=(1, 3, 5))
    image = gaussian_filter(image, fwhm_mm / 2.355 / VOXEL_MM)
    grain = gaussian_filter(rng.normal(size=shape), 0.8)
    image += noise * np.sqrt(image) * grain / grain.std()
    fine_affine = np.eye(4)
    fine_affine[:3, 3] = -1
    return Volume(image, np.diag([3.0, 3, 3, 1]), "SUV", "PT"), Volume(truth, fine_affine)


def ct_of(truth, contrast_hu, seed=0):
    noise = np.random.default_rng(seed).normal(0, 20, truth.shape)
    return Volume(contrast_hu * (truth.data > 0) + noise, truth.affine, "HU", "CT")


def sphere_ml(diameter_mm):
    return np.pi * diameter_mm**3 / 6000
