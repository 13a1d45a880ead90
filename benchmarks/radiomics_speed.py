"""140 features of one lesion, against Pictologics in the same process. Its first import compiles for minutes.

uv run --isolated --python 3.12 --with pictologics==0.9.0 benchmarks/radiomics_speed.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
from harness import row
from pictologics.loader import Image
from radiomics_lesions import SARCOMAS, lesions, race
from radiomics_peer import peer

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


def whole_commands(folder: Path) -> None:
    """The 51 sarcomas from their files, each in a fresh process with warm caches. Positra also draws its report."""
    lines = [f"{patient}/PET_image.nii.gz,{patient}/PET_mask.nii.gz" for patient in sorted(SARCOMAS.iterdir())]
    (folder / "cohort.csv").write_text("\n".join(["image,mask", *lines]))
    ours = [sys.executable, "-m", "positra", "radiomics", folder / "cohort.csv", "--unit", "SUV", "-o", folder]
    same = ["--voxel-mm", "0", "--bins", "32", "--families", *SETTINGS.families]
    commands = [sys.executable, Path(__file__).with_name("radiomics_peer.py"), SARCOMAS], ours + same, ours
    times = race(*(lambda command=command: subprocess.check_output(command) for command in commands), seconds=20)
    print()
    row("Pictologics, s", "Positra, same features, s", "Positra, defaults, s", header=True)
    row(*(f"{seconds:.1f}" for seconds, _ in times))


if __name__ == "__main__":
    row("Lesion", "Voxels", "Threads", "Values", "Positra, ms", "Pictologics, ms", "Ratio", "Difference", header=True)
    for lesion in lesions((2_000, 200_000, 2_000_000)):
        for threads in sorted({1, numba.config.NUMBA_NUM_THREADS}):
            compare(*lesion, threads)
    with tempfile.TemporaryDirectory() as empty:
        seconds = subprocess.check_output(
            [sys.executable, "-c", FIRST_RUN], env=os.environ | {"NUMBA_CACHE_DIR": empty}
        )
        print(f"\nFirst run, which compiles every feature and map: {float(seconds):.1f} s")
        if SARCOMAS.is_dir():
            whole_commands(Path(empty))
