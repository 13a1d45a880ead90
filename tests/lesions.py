"""Small lesions for the radiomics tests."""

import numpy as np
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from positra.core.volume import Volume

seeds = st.integers(0, 10**6)


def volume(data, spacing=(2, 2, 2), unit=None):
    """In DICOM's axes, so that (x, y, z) here is (z, y, x) within the package, with no flip."""
    return Volume(np.asarray(data, np.float32), np.diag([-spacing[0], -spacing[1], spacing[2], 1]), unit)


def ragged(seed, longest=7):
    """Whole-number levels in a mask with holes, islands and thin parts."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, [longest + 1, 7, 6])
    mask = rng.random(shape) < rng.choice([0.2, 0.6, 0.9, 1])
    mask.flat[rng.integers(mask.size)] = True
    return rng.integers(1, rng.choice([2, 3, 4, 9]), shape), mask


def radii(size, stretch=(1, 1, 1)):
    return np.sqrt(
        sum(((axis - (size - 1) / 2) / s) ** 2 for axis, s in zip(np.indices((size,) * 3), stretch, strict=True))
    )


def tumour(seed=0, radius=5.0, spacing=(4, 4, 3), unit="SUV", size=20):
    rng = np.random.default_rng(seed)
    texture, distance = gaussian_filter(rng.standard_normal((size,) * 3), 1), radii(size, (1, 0.8, 1.2))
    uptake = 1 + rng.uniform(4, 12) * np.exp(0.2 * texture / texture.std() - (distance / radius) ** 4)
    return volume(uptake, spacing, unit), distance + 0.3 * texture / texture.std() < radius
