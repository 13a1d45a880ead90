"""The report of a segmentation."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from positra.core.volume import Volume
from positra.image.delineation import GROWTH
from positra.image.grids import cropped, widen
from positra.image.segmentation import DEFAULT_PERCENT, DEFAULT_SUV, Segmentation
from positra.report.canvas import BLUE
from positra.report.contours import contour_picture, projection_picture
from positra.report.page import Picture, Section, render_page

_MOST_PICTURES, _MOST_ROWS = 6, 100
_FUZZY = "two-class fuzzy c-means clustering (Bezdek et al. 1984) of the lesion and up to 12 mm around it"
_METHODS = {
    "fixed": "a threshold of SUV {suv:g}",
    "percent": "a threshold of {percent:g}% of its maximum",
    "adaptive": "a threshold {percent:g}% of the way from its background (the median 10 to 20 mm outside it) to its "
    "plateau, iterated until stable",
    "growing": f"growing a region through the voxels over {GROWTH:.0%} of the way from its background (the median 10 "
    "to 20 mm outside it) to its mean, corrected for a resolution of 7 mm, and clear of the background's noise, "
    "iterated until stable",
    "fuzzy": _FUZZY,
    "joint": _FUZZY + ", with each voxel's odds multiplied by the likelihood ratio of its CT or MR value",
}


def segment_answer(found: Segmentation, unit: str | None) -> str:
    count, searched = len(found.lesions), bool(np.isfinite(found.level))
    if not count:
        return "No lesion was found" + (f" that reaches {found.level:.3g} {unit or ''}".rstrip() * searched) + "."
    things = ("focus", "foci") if searched else ("lesion", "lesions")
    answer = f"{count:,} {things[count > 1]}, with a total volume of {found.total_volume_ml:,.1f} mL"
    if unit == "SUV":
        answer += f" and a total lesion glycolysis of {sum(x.total for x in found.lesions.values()):,.0f} g"
    check = (
        " A search also takes normal uptake, such as the brain and bladder: choose with --keep, --drop or --exclude."
    )
    return f"{answer}.{check if searched else ''}"


def segment_report(label: str, pet: Volume, found: Segmentation, settings: Mapping[str, Any], notes: list[str]) -> str:
    marks = [(str(number) * (number <= 30), lesion.patch) for number, lesion in found.lesions.items()]
    overview = projection_picture(pet, "Maximum-intensity projections, with each contour and its number.", marks)
    sections = [Section(heading="Overview", pictures=[overview])]
    if found.lesions:
        largest = sorted(found.lesions, key=lambda number: -found.lesions[number].volume_ml)[:_MOST_PICTURES]
        labels, rest = found.labels(), len(found.lesions) - len(largest)
        pictures = [_slices(pet, labels, found, number) for number in sorted(largest)]
        key = f"The unit is {pet.unit or 'not stated'}."
        key += " Those at the image's edge may be cut off." * any(x.at_edge for x in found.lesions.values())
        sections += [
            Section(heading="Lesions", text=key, table=_table(found)),
            Section(heading="Contours", text=f"The {len(largest)} largest are shown." * bool(rest), pictures=pictures),
        ]
    return render_page(
        title=f"Lesions: {label}",
        answer=segment_answer(found, pet.unit),
        sections=sections,
        methods=_methods(found, pet.unit, settings),
        notes=notes,
    )


def _slices(pet: Volume, labels: np.ndarray, found: Segmentation, number: int) -> Picture:
    lesion = found.lesions[number]
    box = widen(lesion.patch.box, np.ceil(40 / pet.voxel_mm), pet.shape)
    others = (labels[box] > 0) & (labels[box] != number)
    caption = f"Lesion {number} (red), {lesion.volume_ml:,.1f} mL, through its highest voxel."
    caption += " Other lesions are blue." if others.any() else ""
    return contour_picture(cropped(pet, box), labels[box] == number, caption=caption, others=[(others, BLUE)])


def _table(found: Segmentation) -> list[list[str]]:
    rows = [["Lesion", "Volume (mL)", "Maximum", "Mean", "Threshold", "Background", "Method", "Highest voxel (mm)", ""]]
    for number, lesion in list(found.lesions.items())[:_MOST_ROWS]:
        levels = (lesion.maximum, lesion.mean, lesion.threshold, lesion.background)
        cells = ["" if np.isnan(x) else f"{x:,.0f}" if x >= 1000 else f"{x:.3g}" for x in levels]
        place, cut = ", ".join(f"{x:.0f}" for x in lesion.peak_mm), "At edge" * lesion.at_edge
        rows.append([str(number), f"{lesion.volume_ml:,.1f}", *cells, lesion.method, place, cut])
    rest = len(found.lesions) - _MOST_ROWS
    return rows + ([[f"and {rest:,} more in the .tsv"]] if rest > 0 else [])


def _methods(found: Segmentation, unit: str | None, settings: Mapping[str, Any]) -> str:
    method = settings["method"]
    if np.isfinite(found.level):
        text = f"Foci were the connected regions that reached {f'{found.level:.3g} {unit or str()}'.strip()}; "
        text += f"those outlined at under {settings['min_ml']:g} mL were left out. "
    else:
        text = f"Lesions were indicated by {'rough regions' if settings['rough_regions'] else 'points'}. "
    percent = settings["percent"] or DEFAULT_PERCENT.get(method)
    text += f"Each was outlined by {_METHODS[method].format(suv=settings['suv'] or DEFAULT_SUV, percent=percent)}."
    if np.isfinite(found.level) and method != "fixed":
        text += " Hotter lesions were drawn first, and a contour stopped at the valley where it would have joined one."
    if any(lesion.method != method for lesion in found.lesions.values()):
        fallback = _METHODS["adaptive"].format(percent=DEFAULT_PERCENT["adaptive"])
        text += f" Where that lay in the background, it was outlined by {fallback}."
    text += " Enclosed cavities were filled." * settings["fill_holes"]
    text += " Given regions were excluded." * settings["excluded_regions"]
    return text + " Foci were then chosen by number." * bool(settings["drop"] or settings["keep"])
