"""The whole detect command, against starting Python, importing nibabel and Matplotlib and loading the image."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import row

POSITRA = [sys.executable, "-m", "positra"]
PEER = "import sys, nibabel, matplotlib.pyplot; nibabel.load(sys.argv[1]).get_fdata(dtype='float32')"
SCANS = {
    "72 x 88 x 60 x 30": ((72, 88, 60, 30), []),
    "128 x 128 x 63 x 30": ((128, 128, 63, 30), []),
    "256 x 256 x 153 x 45": ((256, 256, 153, 45), ["--voxel-mm", "1.2", "--frames", "45x2"]),
}


def measure(command: list[object], **environment: str) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    row("Scan", "Load only", "detect", "Ratio", "Peak memory", "Allowed", "First run adds", header=True)
    for name, (shape, settings) in SCANS.items():
        with tempfile.TemporaryDirectory() as folder:
            measure([*POSITRA, "simulate", "--shape", *shape[:3], "--site", "region", *settings, "-o", folder])
            pet, reference, mask = (
                next(Path(folder).rglob(f"*{end}.nii.gz")) for end in ("_pet", "cerebellum_mask", "striatum_mask")
            )
            detect = [*POSITRA, "detect", pet, "--reference", reference, "--mask", mask, "-o", f"{folder}/out"]
            cache = {"NUMBA_CACHE_DIR": f"{folder}/cache"}
            first = measure(detect, **cache)[0]
            runs = [(measure([sys.executable, "-c", PEER, pet])[0], *measure(detect, **cache)) for _ in range(3)]
            peer, ours, memory = map(statistics.median, zip(*runs, strict=True))
            sizes = f"{memory:,.0f} MB", f"{2 * 4 * math.prod(shape) / 1e6 + 500:,.0f} MB"
            row(name, f"{peer:.2f} s", f"{ours:.2f} s", f"{ours / peer:.1f}", *sizes, f"{first - ours:.0f} s")
