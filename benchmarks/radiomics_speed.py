"""140 features of one lesion, against Pictologics in the same process. Its first import compiles for minutes.

uv run --isolated --python 3.12 --with pictologics==0.9.0 benchmarks/radiomics_speed.py
"""

import os
import subprocess
import sys
import tempfile

import numba
import numpy as np
from harness import row
from pictologics.features import calculate_all_texture_features, calculate_intensity_features
from pictologics.features.morphology import calculate_morphology_features
from pictologics.loader import Image
from pictologics.preprocessing import apply_mask, discretise_image
from radiomics_lesions import lesions, race

from positra.core.chunks import execution
from positra.core.volume import Volume
from positra.radiomics.features import extract_features
from positra.radiomics.settings import TEXTURES, RadiomicsSettings

# Positra also gives the 41 averages over directions, which Pictologics does not.
SETTINGS = RadiomicsSettings(voxel_mm=0, bins=32, families=("morph", "stat", *TEXTURES))
SAME = {"stat_skew": "KE2A", "morph_diam": "L0JK", "cm_joint_entr_3D_comb": "TU9B", "rlm_rl_entr_3D_comb": "HJ9O"}
SAME |= {"szm_lze_3D": "48P8", "dzm_lde_3D": "MB4I", "ngt_busyness_3D": "NQ30", "ngl_dc_entr_3D": "FCBV"}
FIRST_RUN = """
import time, numpy as np
from positra.core.volume import Volume
from positra.radiomics.features import extract_features
from positra.radiomics.maps import MAP_FEATURES, texture_maps
image = Volume(np.random.default_rng(0).random((9, 9, 9)) * 9, np.diag([3, 3, 3, 1]), "SUV")
start = time.perf_counter()
extract_features(image, image.data > 1)
texture_maps(image, image.data > 1, features=MAP_FEATURES)
print(time.perf_counter() - start)
"""


def peer(image: Image, mask: Image) -> dict[str, float]:
    levels = discretise_image(image, "FBN", roi_mask=mask, n_bins=32)
    found = calculate_intensity_features(apply_mask(image, mask)) | calculate_morphology_features(mask, image)
    return found | calculate_all_texture_features(levels.array, mask.array, 32)


def compare(name: str, volume: Volume, mask: np.ndarray, threads: int) -> None:
    grid = {"spacing": tuple(volume.voxel_mm), "origin": (0.0, 0.0, 0.0)}
    images = Image(volume.data.astype(float, "C"), **grid), Image(mask.astype(np.uint8, "C"), **grid)
    numba.set_num_threads(threads)
    with execution(workers=threads):
        (ours, found), (theirs, other) = race(lambda: extract_features(volume, mask, SETTINGS), lambda: peer(*images))
    by_id = {key[-4:]: value for key, value in other.items()}
    worst = max(abs(found[tag] / by_id[code] - 1) for tag, code in SAME.items())
    times = f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.1f}"
    row(name, f"{mask.sum():,}", threads, f"{len(found)}, {len(other)}", *times, f"{worst:.0e}")


if __name__ == "__main__":
    row("Lesion", "Voxels", "Threads", "Values", "Positra, ms", "Pictologics, ms", "Ratio", "Difference", header=True)
    for lesion in lesions((2_000, 200_000, 2_000_000)):
        for threads in sorted({1, numba.config.NUMBA_NUM_THREADS}):
            compare(*lesion, threads)
    if "--no-compile" not in sys.argv:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"NUMBA_CACHE_DIR": empty}
            seconds = subprocess.check_output([sys.executable, "-c", FIRST_RUN], env=environment)
        print(f"\nFirst run, which compiles every feature and map: {float(seconds):.1f} s")
