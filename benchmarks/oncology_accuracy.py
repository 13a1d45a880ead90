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

from positra.image.grids import transform, widen
from positra.image.segmentation import segment_lesions
from positra.image.smoothing import bounding_box
from positra.io.volumes import load_lesions, load_uptake

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import analytic_dvh
from lesion_phantom import ct_of, phantom, sphere_ml

DATA = Path(os.environ.get("POSITRA_DATA", Path(__file__).parents[2] / "shared" / "data"))
METHODS = ("growing", "percent", "adaptive", "fuzzy", "joint")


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
    """Each tumour as a search finds it, in a box two voxels wider than it, and from its hottest voxel."""
    recipes = {method: {"method": method} for method in METHODS[:-1]}
    recipes |= {f"fixed, SUV {suv:g}": {"method": "fixed", "suv": suv} for suv in (4, 2.5)}
    scores = {start: [] for start in ("Search", "Box", "Point")}
    for folder in sorted((DATA / "oncology" / "sts_pet" / "nifti").iterdir()):
        pet = load_uptake(folder / "PET_image.nii.gz", unit="SUV")
        drawn = load_lesions(folder / "PET_mask.nii.gz", pet).union()
        peak = transform(pet.affine, np.argwhere(drawn)[pet.data[drawn].argmax()])
        box = np.zeros_like(drawn)
        box[widen(bounding_box(drawn), 2, drawn.shape)] = True
        for found, start in zip(scores.values(), ({}, {"rough": box}, {"at_mm": [peak]}), strict=True):
            found.append([agreement(segment_lesions(pet, **start, **how).labels(), drawn) for how in recipes.values()])
    row("Median Dice (volume ratio)", *recipes, header=True)
    for start, found in scores.items():
        row(start, *(f"{dice:.2f} ({ratio:.2f})" for dice, ratio in np.median(found, axis=0)))
    row("Search, lower quartile of Dice", *(f"{x:.2f}" for x in np.quantile(scores["Search"], 0.25, axis=0)[:, 0]))


def agreement(labels: np.ndarray, drawn: np.ndarray) -> tuple[float, float]:
    """Dice and volume ratio of the lesions that touch a drawn volume."""
    ours = np.isin(labels, labels[drawn]) & (labels > 0)
    return 2 * (ours & drawn).sum() / (ours.sum() + drawn.sum()), ours.sum() / drawn.sum()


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
