"""The files that ``positra radiomics`` writes."""

import re
import sys
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from positra.cli.radiomics_cases import Plan
from positra.io.output import Output
from positra.radiomics.change import feature_change
from positra.radiomics.levels import grey_binning
from positra.radiomics.maps import map_overlap
from positra.radiomics.stability import FEWEST_LESIONS, feature_stability
from positra.report.radiomics_study import AFTER, MAIN, Measured, Study

_FILES = ("report.html", "summary.json", "features.tsv", "undefined.tsv", "failures.tsv", "change.tsv", "stability.tsv")
_MAP_NAME = re.compile(r"lesion-\d+(_image-[A-Za-z0-9]+)?_desc-[A-Za-z0-9]+_texture\.nii\.gz")
_HEADLINE = ("volume_ml", "suv_max", "suv_mean", "suv_peak", "tlg")
_MOST_LISTED = 10


def write_results(output: Output, study: Study, plan: Plan, notes: list[str]) -> str:
    """Write the tables and maps, then the summary and the report. Returns the result in a sentence."""
    values, undefined = _feature_table(study)
    who = _identities(study, values, own_notes := _notes(study, plan))
    tables = {"features.tsv": pd.concat([who, values], axis=1)}
    if undefined:
        rows, tags, reasons = zip(*undefined, strict=True)
        tables["undefined.tsv"] = who.iloc[list(rows)].assign(feature=tags, reason=reasons)
        own_notes.append(f"{len(undefined):,} values are undefined and written as n/a; undefined.tsv says why.")
    if study.failures:
        failed = [{**one.cells, "table_line": one.line, "error": one.error} for one in study.failures]
        tables["failures.tsv"] = pd.DataFrame(failed, dtype=object)
    if AFTER in study.units:
        tables["change.tsv"] = _changes(study, who)
    if len(study.lesions) >= FEWEST_LESIONS:
        tables["stability.tsv"] = _stability(study)
    maps = {
        f"lesion-{number}{f'_image-{image}' * bool(image)}_desc-{_camel(tag)}_texture.nii.gz": one
        for number, lesion in enumerate(study.lesions, 1)
        for image, each in lesion.maps.items()
        for tag, one in each.items()
    }
    inputs = {path.resolve() for path in study.inputs}
    old = [path for path in output.folder.glob("lesion-*") if _MAP_NAME.fullmatch(path.name)]
    output.discard(*_FILES, *maps, *(path.name for path in old if path.resolve() not in inputs))
    for name, table in tables.items():
        output.table(name, table)
    for name, one in maps.items():
        output.image(name, one.data, one.affine)
    for line in [f"line {one.line} is left out: {one.with_paths}" for one in study.failures[:_MOST_LISTED]] + own_notes:
        print(f"positra: note: {line}", file=sys.stderr)
    notes, results = notes + own_notes, _results(study, values.shape[1])
    output.summary("radiomics", results, _settings(study, plan), notes)

    from positra.report.radiomics import radiomics_answer, radiomics_report

    settings = {name: plan.settings_of(name, study.units) for name in study.units}
    page = radiomics_report(
        study, settings, values, tables.get("stability.tsv"), plan.noise_percent, plan.map_radius, notes
    )
    output.text("report.html", page)
    return radiomics_answer(study, values)


def _start(image: str) -> str:
    return f"{image}_" if image else ""


def _camel(tag: str) -> str:
    first, *others = tag.split("_")
    return first + "".join(word.title() for word in others)


def _tags(study: Study, image: str) -> list[str]:
    return list(next((lesion.features[image] for lesion in study.lesions if image in lesion.features), ()))


def _feature_table(study: Study) -> tuple[pd.DataFrame, list[tuple[int, str, str]]]:
    """A row for each lesion; and the row, column and reason of each value that is undefined."""
    blocks, undefined = {}, []
    for image in study.units:
        tags = _tags(study, image)
        block = np.full((len(study.lesions), len(tags)), np.nan)
        for row, lesion in enumerate(study.lesions):
            if (found := lesion.features.get(image)) is None:
                undefined.append(
                    (row, f"{_start(image)}*", "that image is not given, or its mask has no lesion of this name")
                )
                continue
            block[row] = list(found.values())
            undefined += [(row, _start(image) + tag, reason) for tag, reason in found.reasons.items()]
        blocks[_start(image)] = pd.DataFrame(block, columns=tags)
    if AFTER in study.units:
        blocks["delta_"] = blocks[_start(AFTER)] - blocks[MAIN]
    return pd.concat([block.add_prefix(start) for start, block in blocks.items()], axis=1), undefined


def _identities(study: Study, values: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """The user's own columns, then the lesion's name."""
    who = pd.DataFrame([dict(lesion.cells) for lesion in study.lesions], dtype=object)
    ours = {*values.columns, "lesion", "feature", "reason", "before", "after", "difference", "percent"}
    for title in [title for title in who.columns if title in ours]:
        who = who.rename(columns={title: f"table_{title}"})
        notes.append(f"The table's column {title!r} has a name that the results use, and is written as table_{title}.")
    return who.assign(lesion=[lesion.label for lesion in study.lesions])


def _changes(study: Study, who: pd.DataFrame) -> pd.DataFrame:
    paired = {row: lesion.features for row, lesion in enumerate(study.lesions) if AFTER in lesion.features}
    changes = pd.concat({row: feature_change(found[MAIN], found[AFTER]) for row, found in paired.items()})
    rows = who.iloc[changes.index.get_level_values(0)]
    return pd.concat([rows.reset_index(drop=True), changes.reset_index(drop=True)], axis=1)


def _stability(study: Study) -> pd.DataFrame:
    parts = []
    for image in study.units:
        lesions = [lesion for lesion in study.lesions if image in lesion.features]
        if image != AFTER and len(lesions) >= FEWEST_LESIONS:
            perturbed = [lesion.perturbed[image] for lesion in lesions if lesion.perturbed]
            volumes = np.array([lesion.volume_ml for lesion in lesions])
            part = feature_stability([lesion.features[image] for lesion in lesions], volumes, perturbed)
            parts.append(part.assign(feature=_start(image) + part["feature"]))
    return pd.concat(parts, ignore_index=True)


def _notes(study: Study, plan: Plan) -> list[str]:
    notes = list(study.notes)
    for image, unit in study.units.items():
        if unit is None and image != AFTER:
            bins = grey_binning(plan.settings_of(image, study.units), None).describe(None)
            notes.append(
                f"The {f'{image} ' * bool(image)}image states no unit, so it has no SUV measures, and its grey levels "
                f"are {bins}. If it is in SUV or HU, say so with --unit {f'{image}=' * bool(image)}SUV or HU."
            )
    if study.units[MAIN] == "Bq/mL":
        notes.append("The image is in Bq/mL, which does not compare between patients. positra suv converts it.")
    if gaps := sum(any(found.n_missing for found in lesion.features.values()) for lesion in study.lesions):
        notes.append(f"In {gaps} of the lesions some voxels have no value (NaN). They count for volume and shape only.")
    if small := sum(lesion.features[MAIN].n_voxels < 64 for lesion in study.lesions):
        notes.append(f"In {small} of the lesions there are fewer than 64 voxels, too few for texture to mean much.")
    if plan.maps and (bare := sum(not lesion.maps for lesion in study.lesions)):
        notes.append(f"Resampling and re-segmentation leave no voxel of {bare} of the lesions, so they have no maps.")
    if plan.noise_percent and len(study.lesions) < FEWEST_LESIONS:
        notes.append(f"Stability compares lesions, and is left out because there are fewer than {FEWEST_LESIONS}.")
    return notes


def _results(study: Study, n_features: int) -> dict[str, Any]:
    counts = {"n_scans": study.n_scans, "n_failed": len(study.failures), "n_lesions": len(study.lesions)}
    failures = [{"line": one.line, "error": one.error} for one in study.failures]
    lesions = [_headline(lesion) for lesion in study.lesions]
    return counts | {"n_features": n_features, "failures": failures, "lesions": lesions}


def _headline(lesion: Measured) -> dict[str, Any]:
    found = lesion.features[MAIN]
    names = {"scan": lesion.title} if lesion.cells else {}
    entry = names | {"lesion": lesion.label} | {tag: found[tag] for tag in _HEADLINE if tag in found}
    overlaps = {
        image: {tag: map_overlap(lesion.maps[MAIN][tag], one) for tag, one in maps.items()}
        for image, maps in lesion.maps.items()
        if image not in (MAIN, AFTER)
    }
    return entry | ({"map_overlap": overlaps} if overlaps else {})


def _settings(study: Study, plan: Plan) -> dict[str, Any]:
    images = {
        image or "image": {
            "unit": unit,
            "grey_levels": asdict(grey_binning(plan.settings_of(image, study.units), unit)),
        }
        for image, unit in study.units.items()
    }
    filters = {one.name: {"kind": one.kind} | asdict(one) for one in plan.settings.filters}
    extras = {"maps": plan.maps, "map_radius": plan.map_radius, "noise_percent": plan.noise_percent or None}
    return (
        asdict(plan.settings)
        | {"filters": filters, "images": images}
        | extras
        | {"match": plan.match, "seed": plan.seed}
    )
