"""The images of ``positra suvr``: which to read, with which regions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from positra.cli.common import MaskArgument
from positra.core.errors import InputError, InputWarning, MaskError, blame
from positra.io.bids import parse_name, scan_label, stem
from positra.io.columns import labels as texts
from positra.io.columns import paths, with_columns
from positra.io.files import existing
from positra.io.masks import read_labels, read_region
from positra.io.nifti import open_image
from positra.io.output import Output
from positra.io.static import load_static
from positra.io.tables import read_table
from positra.report.suvr import Example
from positra.uptake.centiloid import standard_reference
from positra.uptake.regions import LABELS, PREFIX, REFERENCES, SUMMARIES, SUMMARY, USUAL_REFERENCE
from positra.uptake.suvr import Region, freesurfer_regions, measure_suvr

_PET = {"pet": ["image", "path", "file", "filename"]}
_SUMMARIES = {
    "pup": "the mean of the precuneus and the prefrontal, orbitofrontal and lateral temporal cortex (Su et al. 2013)",
    "adni": "the frontal, cingulate, parietal and lateral temporal cortex, weighted by volume (Royse et al. 2021)",
}


@dataclass(frozen=True)
class Scans:
    """For each scan: its files, tracer and own resolution where given, and the columns that identify it."""

    pet: list[Path]
    labels: Sequence[Path | None]
    tracer: Sequence[str | None]
    fwhm_mm: Sequence[float | None]
    table: pd.DataFrame

    def files(self) -> list[Path]:
        return [*self.pet, *filter(None, self.labels)]


def is_listing(path: Path) -> bool:
    header = read_table(path, {"*": []}, whole=True)
    return header.find("pet", *_PET["pet"]) is not None


def list_scans(
    pet: Sequence[Path], listed: bool, labels: Sequence[Path], tracer: str | None, fwhm_mm: float | None
) -> Scans:
    images, tracers, widths = list(map(existing, pet)), None, None
    if listed:
        table = read_table(pet[0], _PET, whole=True)
        images, used = paths(table, table.found["pet"]), [table.found["pet"]]
        if (column := table.find("labels", "dseg", "segmentation")) is not None:
            labels, used = labels or paths(table, column), [*used, column]
        if (column := table.find("tracer")) is not None:
            tracers, used = [name or tracer for name in texts(table, column)], [*used, column]
        if (column := table.find("scanner_fwhm_mm")) is not None:
            widths = [fwhm_mm if np.isnan(width) else width for width in table.numbers([column])[0]]
        own = with_columns(table, [], np.empty((len(images), 0)))
        rows = own.iloc[:, [i for i in range(len(table.header)) if i not in used]]
    else:
        entities = pd.DataFrame(
            [parse_name(path)[0] if scan_label(path) != "scan" else {} for path in images], range(len(images))
        )
        rows = pd.DataFrame({"scan": range(1, len(images) + 1)})
        for column_name, key in (("subject", "sub"), ("session", "ses"), ("run", "run")):
            if key in entities:
                rows[column_name] = f"{key}-" + entities[key]
    if len(labels) not in (0, 1, len(images)):
        raise InputError(
            f"there are {len(images)} images and {len(labels)} segmentations. Give one for each, or one for all."
        )
    each = list(map(existing, labels)) * (len(images) // len(labels)) if labels else [None] * len(images)
    for image, segmentation in zip(images, each, strict=True):
        open_image(image)
        people = {_subject(path) for path in (image, segmentation) if path} - {None}
        if len(people) > 1:
            raise MaskError(
                f"{segmentation}: it is of another subject than {image.name}. Give the files in the same order."
            )
    return Scans(images, each, tracers or [tracer] * len(images), widths or [fwhm_mm] * len(images), rows)


def _subject(path: Path) -> str | None:
    """From a file's name or, as FreeSurfer's files are all named alike, from its folders."""
    return next(
        filter(None, (parse_name(Path(f"{part}_x.y"))[0].get("sub") for part in (stem(path), *path.parts[-2:-5:-1]))),
        None,
    )


@dataclass(frozen=True)
class Recipe:
    """The regions, as the command line gives them, and the steps before they are measured."""

    summary: str
    reference: str | None
    masks: dict[str, str]
    window_min: tuple[float, float] | None
    resolution_mm: float | None

    @property
    def reference_name(self) -> str | None:
        """The standard name of the reference region, unless it is a mask."""
        name = standard_reference(self.reference) if self.reference else USUAL_REFERENCE.get(self.summary.casefold())
        return name if name in REFERENCES else None

    def files(self) -> list[Path]:
        return MaskArgument.files(self.summary, self.reference, *self.masks.values())

    def regions(self, segmentation: Path | None) -> tuple[dict[str, Region], Region]:
        regions, kind, freesurfer = {}, self.summary.casefold(), False
        if segmentation is not None:
            labels, affine, names = read_labels(segmentation)
            held = set(np.flatnonzero(np.bincount(labels.ravel("K"))).tolist()) - {0}
            if freesurfer := len(held & set(LABELS.values())) > 0.75 * len(LABELS):
                regions = freesurfer_regions(labels, affine, summary=kind if kind in SUMMARIES else "pup")[0]
            else:
                regions = {names.get(n, f"label_{n}"): Region(labels, affine, [[n]]) for n in sorted(held)}
        if not freesurfer and (self.reference_name or not self.reference):
            raise MaskError(
                f"{segmentation or 'no segmentation is given'}: without FreeSurfer's aparc+aseg as --labels, the "
                "reference region is unknown. Give --reference as a mask or as labels."
            )
        if not self.reference and not self.reference_name:
            raise MaskError("a summary of your own has no usual reference region. Give --reference.")
        if kind == "none" or (kind in SUMMARIES and not freesurfer):
            regions.pop(SUMMARY, None)
        elif kind not in SUMMARIES:
            regions = {SUMMARY: _mask(self.summary, segmentation)} | {k: v for k, v in regions.items() if k != SUMMARY}
        regions |= {name: _mask(text, segmentation) for name, text in self.masks.items()}
        if not regions:
            raise MaskError("there is no region to measure. Give --labels, --summary MASK or --masks.")
        if self.reference_name:
            return regions, Region(labels, affine, [REFERENCES[self.reference_name]])
        return regions, _mask(self.reference or "", segmentation)

    def methods(self) -> str:
        smoothed = f", smoothed to a resolution of {self.resolution_mm:g} mm," if self.resolution_mm else ""
        summary = _SUMMARIES.get(self.summary.casefold())
        return (
            f"The late image{smoothed} was interpolated at the voxels of each region, and regional means were "
            f"divided by that of the {(self.reference_name or 'reference mask').replace('-', ' ')}. "
            + (f"Where FreeSurfer's regions were given, the summary was {summary}. " if summary else "")
            + "There was no correction for motion or partial volume."
        )


def _mask(text: str, segmentation: Path | None) -> Region:
    argument = MaskArgument.parse(text, segmentation)
    return Region(*read_region(argument.path, argument.labels))


def measure_scans(scans: Scans, recipe: Recipe, output: Output) -> tuple[pd.DataFrame, list[str], Example]:
    """One row per scan, its columns of SUVR, and the first scan for the report.

    Images of SUVR are held back in a staging folder, so that a bad scan leaves nothing behind.
    """
    rows: list[dict[str, Any]] = []
    regions_of, values, labelled = lru_cache(1)(recipe.regions), [], [scan_label(path) for path in scans.pet]
    with output.staged() as staging:
        for i, (path, segmentation) in enumerate(zip(scans.pet, scans.labels, strict=True)):
            regions, reference = regions_of(segmentation)
            late = load_static(
                path, window_min=recipe.window_min, tracer=scans.tracer[i], pipeline=recipe.summary.casefold()
            )
            widths = {
                "resolution_mm": recipe.resolution_mm,
                "scanner_fwhm_mm": recipe.resolution_mm and scans.fwhm_mm[i],
            }
            with blame(path), warnings.catch_warnings(record=True) as caught:
                found = measure_suvr(late.image, late.affine, regions, reference, **widths)
            for warning in caught:
                warnings.warn(
                    f"{path}: in scan {i + 1}, {str(warning.message).split(': ', 1)[-1]}", InputWarning, stacklevel=1
                )
            name = labelled[i] + f"_row-{i + 1}" * (labelled.count(labelled[i]) > 1)
            staging.image(name := f"images/{name}_meas-SUVR_mimap.nii.gz", found.image, late.affine)
            start, end = late.window_min or (np.nan, np.nan)
            kind = recipe.summary.casefold() if recipe.summary.casefold() in SUMMARIES else "mask"
            rows.append({"tracer": late.tracer, "window_start_min": start, "window_end_min": end, "image": name})
            rows[-1] |= {"reference": recipe.reference_name, "summary_region": kind if SUMMARY in regions else None}
            values.append({PREFIX + region: value for region, value in found.values.items()})
            if i == 0:
                example = Example(found.image, late.affine, reference, regions.get(SUMMARY))
        output.discard("report.html", "summary.json")
    made = pd.concat([pd.DataFrame(rows).dropna(axis=1, how="all"), suvrs := pd.DataFrame(values)], axis=1)
    own = scans.table.loc[:, ~scans.table.columns.isin(made.columns)]
    return pd.concat([own, made], axis=1), list(suvrs), example
