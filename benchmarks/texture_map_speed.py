"""Co-occurrence maps in a window of 3 by 3 by 3 voxels, against flash-radiomics on its CPU backend.

The peer is timed without its preprocessing and without the HDF5 file that it otherwise writes.

uv run --isolated --with flash-radiomics==1.0.0 --with h5py --with SimpleITK --with pykwalify --with trimesh \
    benchmarks/texture_map_speed.py
"""

import logging
import os
import tracemalloc

import numpy as np
import SimpleITK as sitk
from flash_radiomics import RadiomicsFeatureExtractor
from harness import row
from radiomics_lesions import lesions, lumpy, race

from positra.core.chunks import execution
from positra.core.volume import Volume
from positra.radiomics.maps import DEFAULT_MAPS, MAP_FEATURES, texture_maps
from positra.radiomics.settings import RadiomicsSettings

SETTINGS = RadiomicsSettings(voxel_mm=0, bins=32)
# The peer's names for the default maps, and for its co-occurrence features but the maximal correlation
# coefficient, which IBSI does not define and which takes most of the peer's time.
OTHERS = "Autocorrelation JointAverage ClusterProminence ClusterShade ClusterTendency Correlation DifferenceAverage "
OTHERS += "DifferenceEntropy DifferenceVariance Imc1 Imc2 Idm Idmn Idn InverseVariance MaximumProbability SumAverage "
OTHERS += "SumEntropy SumSquares"
FOUR = ["JointEnergy", "JointEntropy", "Contrast", "Id"]
SETS = {
    "4": (DEFAULT_MAPS, FOUR),
    "all": ([name for name in MAP_FEATURES if name.startswith("cm_")], FOUR + OTHERS.split()),
}


def compare(name: str, volume: Volume, mask: np.ndarray, features: str, threads: int) -> None:
    ours, theirs = SETS[features]
    extractor = RadiomicsFeatureExtractor(backend="cpu", num_threads=threads, binCount=32, kernelRadius=1)
    extractor.disableAllFeatures()
    extractor.enableFeaturesByName(glcm=theirs)
    images = [sitk.GetImageFromArray(image.T) for image in (volume.data, mask.astype(np.uint8))]
    prepared = extractor.preprocess_case(*images, label=1, spatialMode=True)
    with execution(workers=threads):
        (mine, found), (peer, other) = race(
            lambda: texture_maps(volume, mask, SETTINGS, features=ours),
            lambda: extractor.extract_from_preprocessed(prepared),
        )
    maps = {key: image for key, image in other.items() if isinstance(image, sitk.Image)}
    sums = np.nansum(found["cm_contrast"].data), np.nansum(sitk.GetArrayFromImage(maps["original_glcm_Contrast"]))
    times = f"{mine * 1e3:,.1f}", f"{peer * 1e3:,.1f}", f"{peer / mine:.1f}"
    row(name, f"{mask.sum():,}", f"{len(found)}, {len(maps)}", threads, *times, f"{abs(sums[0] / sums[1] - 1):.0e}")


def memory(n_voxels: int, radius: int) -> None:
    volume, mask = lumpy(n_voxels)
    tracemalloc.start()
    maps = texture_maps(volume, mask, SETTINGS, radius=radius)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    row(f"{n_voxels:,}", radius, f"{peak / 1e6:.0f}", f"{sum(one.data.nbytes for one in maps.values()) / 1e6:.0f}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    row("Lesion", "Voxels", "Maps", "Threads", "Positra, ms", "flash-radiomics, ms", "Ratio", "Difference", header=True)
    for lesion in lesions((2_000,)):
        for features in SETS if lesion[2].sum() < 5_000 else ["4"]:
            for threads in sorted({1, os.cpu_count() or 1}):
                compare(*lesion, features, threads)
    print()
    row("Voxels", "Radius", "Peak, MB", "Of which the four maps, MB", header=True)
    for size in ((200_000, 1), (200_000, 2), (2_000_000, 1)):
        memory(*size)
