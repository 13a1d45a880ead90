"""Static images for scans of the simulated amyloid cohort, in a schematic head with FreeSurfer's labels."""

from collections.abc import Mapping

import numpy as np

from positra.core.typing import Array
from positra.image.smoothing import apply_filter, gaussian_matrices
from positra.uptake.regions import LABELS, PREFIX

VOXEL_MM, RESOLUTION_MM = 2.5, 4.0
_SHAPE = 64, 76, 64
AFFINE = np.vstack([np.column_stack([VOXEL_MM * np.eye(3), -VOXEL_MM * (np.array(_SHAPE) - 1) / 2]), [0, 0, 0, 1]])
_WHITE = {2: 1.0, 41: 1.0, 7: 0.95, 46: 0.95}
_NUCLEI_MM = {  # on the right: the centre and radius
    "thalamus": (11, -16, 16, 9),
    "caudate": (13, 14, 26, 7),
    "putamen": (30, 4, 12, 8),
    "pallidum": (17, 0, 6, 5),
    "accumbens_area": (9, 18, 6, 5),
    "amygdala": (24, 0, -8, 5),
    "hippocampus": (28, -22, -4, 6),
}


def schematic_labels() -> Array:
    """A segmentation with all 84 regions. The cortex is a shell cut into equal patches, not real anatomy."""
    x, y, z = np.indices(_SHAPE) * VOXEL_MM + AFFINE[:3, 3, None, None, None]
    right, labels = x > 0, np.zeros(_SHAPE, np.int16)
    cerebellum = np.sqrt((x / 48) ** 2 + ((y + 48) / 30) ** 2 + ((z + 52) / 22) ** 2)
    labels[cerebellum < 1] = np.where(cerebellum < 0.45, np.where(right, 46, 7), np.where(right, 47, 8))[cerebellum < 1]
    point = np.array([abs(x) / 70, y / 86, (z - 18) / 54])
    radius, cortex = np.linalg.norm(point, axis=0), [label for label in LABELS.values() if 1000 < label < 2000]
    out, turn = (np.arange(len(cortex)) + 0.5) / len(cortex), np.arange(len(cortex)) * np.pi * (3 - np.sqrt(5))
    centres = np.array([out, np.sqrt(1 - out**2) * np.cos(turn), np.sqrt(1 - out**2) * np.sin(turn)])
    patches = np.array(cortex)[np.tensordot(centres.T, point, 1).argmax(axis=0)] + 1000 * right
    labels[radius < 1] = np.where(radius > 0.8, patches, np.where(right, 41, 2))[radius < 1]
    for name, (across, forward, up, size) in _NUCLEI_MM.items():
        inside = (abs(x) - across) ** 2 + (y - forward) ** 2 + (z - up) ** 2 < size**2
        labels[inside] = np.where(right, LABELS[f"right_{name}"], LABELS[f"left_{name}"])[inside]
    return labels


def static_image(labels: Array, scan: Mapping[str, object], rng: np.random.Generator) -> Array:
    """One scan's regional SUVRs as activity in Bq/mL, blurred and with noise."""
    levels = np.full(labels.max() + 1, 0.25)
    levels[list(LABELS.values())] = [scan[PREFIX + name] for name in LABELS]
    levels[list(_WHITE)] = np.array(list(_WHITE.values())) * (1.55 if scan["tracer"] == "PiB" else 1.85)
    image = levels[labels] * (1 + 0.15 * rng.normal(size=labels.shape)) * rng.uniform(3000, 6000)
    return apply_filter(image.astype(np.float32), gaussian_matrices(labels.shape, np.full(3, VOXEL_MM), RESOLUTION_MM))
