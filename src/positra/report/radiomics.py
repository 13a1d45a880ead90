"""The report of a radiomics study: one scan's lesions, or a cohort."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from positra.radiomics.change import feature_change
from positra.radiomics.levels import grey_binning, response_binning
from positra.radiomics.settings import RadiomicsSettings
from positra.radiomics.stability import PERTURBATIONS, VOLUME_CHANGE
from positra.report import radiomics_figures as figures
from positra.report.contours import contour_picture
from positra.report.page import Section, render_page
from positra.report.radiomics_study import AFTER, MAIN, Measured, Study

_MOST_SHOWN, _MOST_ROWS = 3, 100
_MEASURES = {
    "volume_ml": "Volume, mL",
    "suv_max": "SUVmax",
    "suv_peak": "SUVpeak",
    "suv_mean": "SUVmean",
    "suv_cv": "CV",
    "tlg": "TLG",
    "stat_max": "Maximum",
    "stat_mean": "Mean",
    "morph_sphericity": "Sphericity",
    "ivh_auc": "IVH area",
    "cm_joint_entr_3D_comb": "GLCM entropy",
    "cm_contrast_3D_comb": "GLCM contrast",
}


def radiomics_answer(study: Study, values: pd.DataFrame) -> str:
    count, largest = len(study.lesions), max(study.lesions, key=lambda lesion: lesion.volume_ml)
    start = f"{values.shape[1]:,} features of {count:,} lesion{'s' * (count > 1)}"
    if not study.scans:
        failed = f" {len(study.failures):,} failed: see failures.tsv." if study.failures else ""
        return f"{start}, from {study.n_scans - len(study.failures):,} of {study.n_scans:,} scans.{failed}"
    found = largest.features[MAIN]
    words = [f"{_MEASURES[tag]} {found[tag]:.2f}" for tag in ("suv_max", "suv_peak", "suv_mean") if tag in found]
    words += [f"TLG {_number(found['tlg'])}"] if words else []
    which = "The largest" if count > 1 else "It"
    return ", ".join([f"{start}. {which} has {_number(largest.volume_ml)} mL", *words]) + "."


def radiomics_report(
    study: Study,
    settings: Mapping[str, RadiomicsSettings],
    values: pd.DataFrame,
    stability: pd.DataFrame | None,
    noise_percent: float,
    map_radius: int,
    notes: Sequence[str],
) -> str:
    """`settings` are those of each image, `values` has a row for each lesion, and `stability` one for each feature."""
    sections = [*(_scan(study) if study.scans else _cohort(study))]
    sections += [] if stability is None else [_stability(stability)]
    sections.insert(0 if study.scans else len(sections), _lesions(study))
    return render_page(
        title="Radiomics" if study.scans else "Radiomics of a cohort",
        answer=radiomics_answer(study, values),
        sections=sections,
        methods=" ".join(_methods(study, settings, noise_percent, map_radius)),
        notes=notes,
    )


def _number(value: float) -> str:
    return "n/a" if np.isnan(value) else f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"


def _shown(lesion: Measured) -> list[str]:
    found = lesion.features[MAIN]
    return [tag for tag in _MEASURES if tag in found and not (tag.startswith("stat") and "suv_max" in found)]


def _lesions(study: Study) -> Section:
    tags, lesions, cohort = _shown(study.lesions[0]), study.lesions[:_MOST_ROWS], not study.scans
    rows = [[*[one.title] * cohort, one.label, *(_number(one.features[MAIN][tag]) for tag in tags)] for one in lesions]
    first = f"The first {_MOST_ROWS} of {len(study.lesions):,} lesions. " * (len(study.lesions) > _MOST_ROWS)
    header = [*["Scan"] * cohort, "Lesion", *(_MEASURES[tag] for tag in tags)]
    return Section(heading="Lesions", text=f"{first}All the features are in features.tsv.", table=[header, *rows])


def _scan(study: Study) -> Iterator[Section]:
    for lesion in sorted(study.lesions, key=lambda lesion: -lesion.volume_ml)[:_MOST_SHOWN]:
        for image in lesion.features:
            volume, regions = study.scans[image]
            pictures, table = [contour_picture(volume, regions[lesion.name])], []
            if image in lesion.views:
                pictures.append(figures.histogram_and_matrix(lesion.views[image], volume.unit))
            if image in lesion.maps:
                beside = lesion.maps[MAIN] if image not in (MAIN, AFTER) else None
                pictures.append(figures.texture_pictures(lesion.maps[image], beside, image))
            if image == AFTER:
                table = _change(lesion)
            where = {MAIN: "", AFTER: " in the later scan"}.get(image, f" in {image}")
            yield Section(heading=f"Lesion {lesion.name}{where}", table=table, pictures=pictures)


def _change(lesion: Measured) -> list[list[str]]:
    change = feature_change(lesion.features[MAIN], lesion.features[AFTER]).set_index("feature")
    rows = [[_MEASURES[tag], *map(_number, change.loc[tag])] for tag in _shown(lesion)]
    return [["Feature", "Before", "After", "Difference", "Change, %"], *rows]


def _cohort(study: Study) -> Iterator[Section]:
    if study.failures:
        rows = [[str(one.line), str(next(iter(one.cells.values()))), one.error] for one in study.failures[:_MOST_ROWS]]
        yield Section(heading="Scans that failed", table=[["Line", "Scan", "Cause and remedy"], *rows])
    if pictured := [lesion for lesion in study.lesions if lesion.thumbnail is not None]:
        yield Section(heading="Contours", pictures=[figures.contact_sheet(pictured, len(study.lesions))])
    if viewed := [lesion for lesion in study.lesions if MAIN in lesion.views]:
        yield Section(heading="Heterogeneity", pictures=[figures.cohort_views(viewed, study.units[MAIN])])


def _stability(table: pd.DataFrame) -> Section:
    varying = table[table["volume_rho"].notna()]
    tied = varying["volume_rho"].abs() >= figures.TIED_TO_VOLUME
    text = (
        f"Of {len(varying):,} features that vary, {tied.sum():,} follow volume closely (Spearman's correlation of "
        f"{figures.TIED_TO_VOLUME} or more, of either sign), and add little to it."
    )
    if "icc_noise" not in table:
        text += " --stability also tests them against noise, contours and bins."
        return Section(heading="Dependence on volume", text=text, pictures=[figures.stability_picture(varying)])
    stable = varying[[f"icc_{kind}_lower" for kind in PERTURBATIONS]] >= figures.STABLE
    both = stable["icc_noise_lower"] & stable["icc_contour_lower"]
    noise, contour, bins = stable.sum()
    text += (
        f" The lower 95% limit of the ICC reaches {figures.STABLE} for {noise:,} under noise, {contour:,} under "
        f"changed contours and {bins:,} under other bins. {(both & ~tied).sum():,} withstand both noise and contours "
        "without following volume. Each feature's figures are in stability.tsv."
    )
    return Section(heading="Stability and volume", text=text, pictures=[figures.stability_picture(varying)])


def _methods(
    study: Study, settings: Mapping[str, RadiomicsSettings], noise_percent: float, map_radius: int
) -> Iterator[str]:
    main = settings[MAIN]
    yield "Features followed the Image Biomarker Standardisation Initiative (Zwanenburg et al. 2020)."
    if main.voxel_mm:
        grid = f"{main.voxel_mm:g} mm {'pixels within axial slices' if main.in_plane else 'cubic voxels'}"
        yield (
            f"Images were resampled to {grid} by {main.interpolation} interpolation, on a grid centred on the image; "
            "masks were interpolated linearly and kept from one half up."
        )
    limits = [f"{side} {limit:g}" for side, limit in (("under", main.low), ("over", main.high)) if limit is not None]
    limits += [f"more than {main.outlier_sd:g} SD from the mean"] if main.outlier_sd else []
    if limits:
        yield f"Voxels {' or '.join(limits)} were left out of the intensity mask."
    for image, unit in study.units.items():
        if image != AFTER:
            levels = grey_binning(settings[image], unit).describe(unit)
            yield f"Grey levels{f' of {image}' * bool(image)} were {levels}."
    yield f"Textures were aggregated in {' and '.join(main.aggregations)}, at a distance of one voxel."
    if "suv_max" in study.lesions[0].features[MAIN]:
        yield (
            f"{study.units[MAIN]} measures, volume and TLG were taken on the image's own grid, from the whole contour; "
            "SUVpeak was the highest mean in a sphere of 1 mL centred on a voxel of the lesion."
        )
    if "extra" in main.families:
        yield "The radial, fractal, Markov-field and moment features (El Naqa 2014) used Positra's own definitions."
    if main.filters:
        names, bins = ", ".join(one.name for one in main.filters), response_binning(main).bins
        yield f"The responses of the filters {names} (Whybra et al. 2024) were put in {bins} bins."
    if any(lesion.maps for lesion in study.lesions):
        yield f"Texture maps used the lesion's voxels in a cube {2 * map_radius + 1} voxels wide."
    if noise_percent:
        yield (
            "Stability was the absolute-agreement ICC (Shrout and Fleiss 1979) across lesions, under Gaussian noise of "
            f"{noise_percent:g}%, under contours grown or shrunk by {VOLUME_CHANGE:.0%} of their volume or redrawn at "
            "random, and under bins twice and two thirds as wide."
        )
