"""Reading SUV and making dose-volume histograms beside peers, and the wall time of the three commands.

    uv run python benchmarks/oncology_speed.py [reading] [histograms] [commands] [large]

Each peer runs in a throw-away environment, because their versions of pydicom conflict. Comparisons are of warm
calls in wall seconds, files included and imports not.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from harness import row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import analytic_dvh
from dicom_files import UNIT_BQML, unpack, write_series

DATA = Path(os.environ.get("POSITRA_DATA", Path(__file__).parents[2] / "shared" / "data"))
# Each snippet defines work(*job). The first job is run once more beforehand, to warm up.
TIMER = """
import json, sys, time, warnings
warnings.simplefilter("ignore")
jobs = json.load(sys.stdin)
work(*jobs[0])
start = time.perf_counter()
results = [work(*job) for job in jobs]
print(json.dumps([(time.perf_counter() - start) / len(jobs), results]))
"""
READERS = {
    "": "from positra.io.volumes import load_volume\nwork = lambda path: float(load_volume(path).data.max())",
    "mirp==2.7.0": """
from mirp import extract_images
work = lambda path: float(extract_images(image=path, image_modality="pt", export_images=True)[0][0][0]["image"].max())
""",
    "SimpleITK==2.6.0 numpy": """
import SimpleITK as sitk
files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames
work = lambda path: float(sitk.GetArrayFromImage(sitk.ReadImage(files(path))).max())
""",
}
DICOMPYLER = """
from dicompylercore import dvhcalc
def work(dose, structure):
    dvh = dvhcalc.get_dvh(structure, dose, 2, {})
    return [float(x) for x in (dvh.volume, 100 * dvh.mean, 100 * dvh.D95.value, 100 * dvh.D5.value)]
"""
FINER = "interpolation_resolution=0.25, interpolation_segments_between_planes=2, use_structure_extents=True"


def timed(packages: str, snippet: str, jobs: list[Any]) -> tuple[float, list[Any]]:
    extras = [word for package in packages.split() for word in ("--with", package)]
    isolated = ["uv", "run", "-q", "--isolated", "--no-project", "--python", sys._base_executable, *extras, "python"]
    command = [*(isolated if packages else [sys.executable]), "-c", snippet + TIMER]
    tests = {"PYTHONPATH": str(Path(analytic_dvh.__file__).parent)}
    done = subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True, env=os.environ | tests)
    if done.returncode:
        raise SystemExit(done.stderr)
    return tuple(json.loads(done.stdout.splitlines()[-1]))


def reading(scan: Path) -> None:
    row("Reader", "Seconds", "Ratio", "Highest value", header=True)
    times = {name: timed(name, snippet, [[str(scan / "image")]] * 3) for name, snippet in READERS.items()}
    for name, (seconds, highest) in times.items():
        row(name or "Positra", f"{seconds:.2f}", f"{seconds / times[''][0]:.1f}", f"{highest[0]:,.3f}")


def histograms(scan: Path) -> None:
    table = analytic_dvh.cases(DATA, scan).query("contours_mm <= 1 and grid_mm <= 1")
    jobs, peer = table[["dose", "structure"]].astype(str).to_numpy().tolist(), "dicompyler-core==0.5.6 pydicom<3"
    row("Histogram", "Seconds each", "Ratio", "Cases within 2%", "Worst error, %", header=True)
    ours = timed("", "from analytic_dvh import measure as work", jobs)
    for name, (seconds, measured) in {
        "Positra": ours,
        "dicompyler-core": timed(peer, DICOMPYLER.format(""), jobs),
        "dicompyler-core, interpolating": timed(f"{peer} scikit-image", DICOMPYLER.format(FINER), jobs),
    }.items():
        worst = analytic_dvh.percent_errors(table, measured).abs().max(axis=1)
        row(
            name,
            f"{seconds:.2f}",
            f"{seconds / ours[0]:.1f}",
            f"{(worst < 2).sum()} of {len(worst)}",
            f"{worst.max():.1f}",
        )


def commands(scan: Path, series: str = "image") -> None:
    row("Command", "Seconds", "MB", header=True)
    for command in (
        f"suv {series} -o out",
        "segment out/scan_suv.nii.gz -o out",
        "paint out/scan_suv.nii.gz --mask out/scan_desc-tumour_mask.nii.gz --method tcp --min-gy 60 --max-gy 80 "
        f"--dicom {series} -o out",
    ):
        start, call = time.perf_counter(), [sys.executable, "-m", "positra", *command.split()]
        process = subprocess.Popen(call, cwd=scan, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{command} failed")
        row(command.split()[0], f"{time.perf_counter() - start:.1f}", f"{usage.ru_maxrss * 1024 / 1e6:,.0f}")


def large(scan: Path) -> None:
    """The same patient on 440 x 440 x 700 voxels. A child inherits peak memory, so another process writes them."""
    subprocess.run([sys.executable, __file__, "--enlarge", scan], check=True)
    commands(scan, "large")


def enlarge(scan: Path) -> None:
    from scipy.ndimage import zoom

    from positra.io.volumes import load_volume

    pet = load_volume(scan / "image")
    factors = np.divide((440, 440, 700), pet.shape)
    write_series(
        scan / "large", zoom(pet.data * UNIT_BQML, factors, order=1), spacing=tuple((pet.voxel_mm / factors).round(3))
    )


if __name__ == "__main__" and sys.argv[1:2] == ["--enlarge"]:
    enlarge(Path(sys.argv[2]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        unpack(DATA / "oncology" / "sts_pet" / "STS_001_raw_pet_dicom.tar.xz", scratch)
        for benchmark in (commands, large, reading, histograms):
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                benchmark(Path(scratch, "STS_001", "FDG_PET"))
                print()
