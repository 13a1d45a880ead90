"""What the radiomics benchmarks share: lesions of a given size, and a fair clock."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from positra.core.volume import Volume
from positra.io.volumes import load_lesions, load_volume

ONCOLOGY = Path(os.environ.get("POSITRA_DATA", Path(__file__).parents[2] / "shared" / "data")) / "oncology"
SARCOMAS = ONCOLOGY / "sts_pet" / "nifti"


def lumpy(n_voxels: int) -> tuple[Volume, np.ndarray]:
    """An irregular lesion of smooth texture in 2 mm voxels, in an image that is little larger than it."""
    rng, radius = np.random.default_rng(n_voxels), (n_voxels * 3 / 4 / np.pi) ** (1 / 3)
    shape = tuple(round(2.5 * radius * stretch) + 4 for stretch in (1.2, 1, 0.85))
    bumps, texture = (gaussian_filter(rng.standard_normal(shape), sigma) for sigma in (radius / 4, 1.2))
    distance = np.sqrt(sum((axis / axis.max() - 0.5) ** 2 for axis in np.indices(shape))) + 0.02 * bumps / bumps.std()
    image = np.asfortranarray(8 * np.exp(0.25 * texture / texture.std() - 2 * distance), np.float32)
    mask = np.asfortranarray(distance <= np.partition(distance, n_voxels - 1, axis=None)[n_voxels - 1])
    return Volume(image, np.diag([2, 2, 2, 1]), "SUV"), mask


def ball(n_voxels: int) -> tuple[Volume, np.ndarray]:
    """White noise in a ball: the most zones, and the most vertices on the convex hull."""
    radius = (n_voxels * 3 / 4 / np.pi) ** (1 / 3)
    distance = np.linalg.norm(np.indices((round(2 * radius) + 8,) * 3) - radius - 3.7, axis=0)
    image = np.random.default_rng(n_voxels).normal(6, 1, distance.shape)
    return Volume(image, np.diag([2, 2, 2, 1]), "SUV"), distance < radius


def lesions(sizes: Sequence[int]) -> Iterator[tuple[str, Volume, np.ndarray]]:
    """Synthetic lesions; then, if the public data are there, a sarcoma's PET and IBSI's lung CT."""
    for size in sizes:
        yield "Lumpy", *lumpy(size)
        yield "Noisy ball", *ball(size)
    measured = ("Sarcoma 23, PET", SARCOMAS / "STS_023", "PET_"), ("Lung, CT", ONCOLOGY / "ibsi1_ct", "")
    for name, folder, start in measured if ONCOLOGY.is_dir() else ():
        volume = load_volume(folder / f"{start}image.nii.gz")
        yield name, volume, load_lesions(folder / f"{start}mask.nii.gz", volume).union()


def race(*works: Callable[[], Any], seconds: float = 2.0) -> list[tuple[float, Any]]:
    """The median time and the result of each, after a first call. They take turns, so both meet the same machine."""
    results, times, start = [work() for work in works], [[] for _ in works], time.perf_counter()
    while not times[0] or time.perf_counter() - start < seconds:
        for work, taken in zip(works, times, strict=True):
            turn = time.perf_counter()
            while (begun := time.perf_counter()) - turn < 0.2:
                work()
                taken.append(time.perf_counter() - begun)
    return [(float(np.median(taken)), result) for taken, result in zip(times, results, strict=True)]
