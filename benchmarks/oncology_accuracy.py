"""Contours against spheres and drawn tumours, and dose-volume histograms against exact ones.

uv run python benchmarks/oncology_accuracy.py
"""

import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from harness import row

from positra.image.grids import transform
from positra.image.segmentation import segment_lesions
from positra.io.volumes import load_lesions, load_uptake

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import analytic_dvh
from lesion_phantom import ct_of, phantom, sphere_ml

DATA = Path(os.environ.get("POSITRA_DATA", Path(__file__).parents[2] / "shared" / "data"))
METHODS = ("percent", "adaptive", "growing", "fuzzy", "joint")


def spheres() -> None:
    row("Diameter, mm", "Contrast", *METHODS, header=True)
    for diameter, contrast in np.array(np.meshgrid([13, 22, 37, 60], [3, 8])).reshape(2, -1).T:
        ratios = []
        for seed in range(100, 110):
            centre = 52 + 3 * np.random.default_rng(seed).random(3)
            pet, truth = phantom([(centre, diameter, contrast)], noise=0.15, seed=seed)
            options = [{"method": m, "anatomy": ct_of(truth, 40, seed) if m == "joint" else None} for m in METHODS]
            ratios.append([segment_lesions(pet, at_mm=[centre], **each).total_volume_ml for each in options])
        row(diameter, contrast, *(f"{ratio:.2f}" for ratio in np.median(ratios, axis=0) / sphere_ml(diameter)))


def sarcomas() -> None:
    scores = {method: [] for method in ("fixed", *METHODS[:-1])}
    for folder in sorted((DATA / "oncology" / "sts_pet" / "nifti").iterdir()):
        pet = load_uptake(folder / "PET_image.nii.gz", unit="SUV")
        drawn = load_lesions(folder / "PET_mask.nii.gz", pet).union()
        peak = transform(pet.affine, np.argwhere(drawn)[pet.data[drawn].argmax()])
        for method, found in scores.items():
            suv = 2.5 if method == "fixed" else None
            ours = segment_lesions(pet, method=method, suv=suv, at_mm=[peak], fill_holes=True).labels() > 0
            found.append([2 * (ours & drawn).sum() / (ours.sum() + drawn.sum()), ours.sum() / drawn.sum()])
    row("Median", *scores, header=True)
    for title, values in zip(("Dice", "Volume ratio"), np.median([*scores.values()], axis=1).T, strict=True):
        row(title, *(f"{value:.2f}" for value in values))


def histograms() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        table = analytic_dvh.cases(DATA, Path(scratch))
        measured = [analytic_dvh.measure(*paths) for paths in zip(table["dose"], table["structure"], strict=True)]
    row("Contours, mm", "Dose grid, mm", "Cases", "Volume", "Dmean", "D95", "D5", header=True)
    errors = analytic_dvh.percent_errors(table, measured).abs()
    for (contours, grid), part in errors.groupby([table["contours_mm"], table["grid_mm"]]):
        row(f"{contours:g}", f"{grid:g}", len(part), *(f"{worst:.2f}" for worst in part.max()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for benchmark in (spheres, sarcomas, histograms):
        benchmark()
        print()
