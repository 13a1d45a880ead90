"""The report of a prescription, or of an imported dose."""

from itertools import cycle

import numpy as np

from positra.core.typing import Mask
from positra.core.volume import Volume
from positra.dose.evaluation import TARGET, Evaluation
from positra.dose.painting import Prescription
from positra.image.grids import cropped, sample, transform, widen
from positra.image.smoothing import bounding_box
from positra.report.canvas import AMBER, BLUE, GREEN, GREY, RED, canvas, to_png
from positra.report.contours import contour_picture
from positra.report.page import Picture, Section, render_page

_COLOURS = (RED, BLUE, GREEN, AMBER, GREY, "#7b4fa3", "#2aa5b8", "#8c5a3c")
_MOST_CURVES, _MOST_POINTS = 16, 4000
_COLUMNS = {"volume_ml": "Volume (mL)", "min_gy": "Minimum", "d98_gy": "D98", "d95_gy": "D95", "mean_gy": "Mean"}
_COLUMNS |= {"d5_gy": "D5", "d2_gy": "D2", "max_gy": "Maximum"}
_METHODS = {
    "numbers": ("Painting by numbers", "Dose rose linearly with uptake"),
    "boost": ("Subvolume boosting", "Levels of uptake divided the target into subvolumes, each with one dose"),
    "hybrid": ("The hybrid prescription", "Dose was uniform outside a subvolume, and within it rose with uptake"),
    "tcp": ("The map of highest TCP", "Dose maximized control at a fixed mean and within bounds, given uptake"),
    "imported": ("The imported dose", "Dose was sampled within each structure on a finer grid than its own"),
}


def paint_answer(found: Evaluation) -> str:
    target = found.histograms[TARGET].metrics()
    answer = (
        f"{_METHODS[found.method][0]} gives the target of {target['volume_ml']:,.1f} mL {target['min_gy']:.1f} to "
        f"{target['max_gy']:.1f} Gy, with a mean of {target['mean_gy']:.1f} Gy. "
    )
    if found.model:
        answer += (
            f"Modelled TCP in {found.model.fractions} fractions is {found.tcp:.1%}, against {found.uniform_tcp:.1%} "
            "for the same mean given uniformly. "
        )
    else:
        answer += "Give --fractions for TCP and NTCP. "
    caveat = "This is a research prescription, not a deliverable plan."
    return answer + (caveat if found.is_prescription else "This evaluation is for research only.")


def paint_report(
    label: str,
    found: Evaluation,
    dose: Volume,
    plan: Prescription | None,
    pet: Volume | None,
    target: Mask | None,
    notes: list[str],
) -> str:
    """`target` is on the grid of `pet`; without them there are no slices."""
    text = "Doses are in Gy. D95 is the least dose in the hottest 95% of the volume."
    if found.is_prescription and len(found.histograms) > 1 + len(plan.levels if plan else ()):
        text += " A prescription has no dose beyond the target and its margin, so organs' figures are lower bounds."
    sections = [Section(heading="Dose and volume", text=text, table=_table(found), pictures=[_curves(found, pet)])]
    if pet and target is not None:
        sections.insert(0, Section(heading="Uptake and dose", pictures=_slices(pet, target, dose, plan, found)))
    if found.model:
        sections.append(_response(found))
    return render_page(
        title=f"Dose: {label}", answer=paint_answer(found), sections=sections, methods=_methods(found, pet), notes=notes
    )


def _slices(pet: Volume, target: Mask, dose: Volume, plan: Prescription | None, found: Evaluation) -> list[Picture]:
    # Lesions far apart would shrink each other to dots, so the view stays near the highest voxel.
    box = bounding_box(target)
    voxels = np.argwhere(target[box]) + [part.start for part in box]
    peak = voxels[pet.data[tuple(voxels.T)].argmax()]
    box = widen(tuple(slice(i, i + 1) for i in peak), np.ceil(160 / pet.voxel_mm), pet.shape)
    part, inside = cropped(pet, box), target[box]
    doses = np.full(part.shape, np.nan, np.float32)
    doses[inside] = sample(dose, transform(part.affine, np.argwhere(inside)), nearest=found.is_prescription)
    levels = zip(plan.levels if plan else (), cycle(_COLOURS[1:]))
    others = [(inside & (part.data >= level), colour) for level, colour in levels]
    caption = "The target (red) through its highest voxel." + " Subvolumes have their curves' colours." * bool(others)
    return [
        contour_picture(part, inside, caption=caption, others=others, margin_mm=25),
        contour_picture(part, inside, caption="Its dose.", overlay=doses, overlay_label="Gy", margin_mm=25),
    ]


def _table(found: Evaluation) -> list[list[str]]:
    rows = [[row["name"], *(f"{row[key]:,.1f}" for key in _COLUMNS)] for row in found.rows()]
    return [["Structure", *_COLUMNS.values()], *rows]


def _curves(found: Evaluation, pet: Volume | None) -> Picture:
    curves, target = found.curves(), found.histograms[TARGET]
    doses, names = curves.pop("dose_gy"), [*curves][:_MOST_CURVES]
    caption = "The share of each structure that receives at least each dose."
    with canvas(3.9) as figure:
        axes = figure.add_axes((0.07, 0.13, 0.41 if pet else 0.72, 0.78))
        lines = [
            axes.plot(doses, curves[name], color=colour, lw=1.4, ls="-" if i < len(_COLOURS) else "--")[0]
            for i, (name, colour) in enumerate(zip(names, cycle(_COLOURS)))
        ]
        lowest = min(found.histograms[name].dose_gy.min() for name in names)
        limits = (max(lowest - 0.15 * (doses[-1] - lowest) - 1, 0), 1.01 * doses[-1])
        axes.set(title="Dose-volume histogram", xlabel="Dose (Gy)", ylabel="Volume (%)", xlim=limits, ylim=(0, 102))
        axes.legend(lines, [name[:22] for name in names], loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2)
        if pet and target.uptake is not None:
            shown = np.random.default_rng(0).permutation(len(target.uptake))[:_MOST_POINTS]
            right = figure.add_axes((0.72, 0.13, 0.27, 0.78))
            right.plot(target.uptake[shown], target.dose_gy[shown], ".", color=RED, ms=2.5, mew=0)
            right.set(title="Dose by uptake", xlabel=f"Uptake ({pet.unit or 'unit not stated'})", ylabel="Dose (Gy)")
            caption += " On the right, each point is a part of the target."
        return Picture(to_png(figure), caption + " The .tsv has every structure." * (len(curves) > len(names)))


def _response(found: Evaluation) -> Section:
    rows = [
        ["Target, this dose", f"TCP {found.tcp:.1%}", f"{found.survivors:.3g} clonogens left"],
        ["Target, uniform dose", f"TCP {found.uniform_tcp:.1%}", f"{found.uniform_survivors:.3g} clonogens left"],
    ]
    for name, (eud_gy, ntcp) in found.complications().items():
        organ, bound = found.lyman[name], "at least " * found.is_prescription
        settings = f"TD50 {organ.td50_gy:g} Gy, m {organ.m:g}, n {organ.n:g}, alpha/beta {organ.alpha_beta:g} Gy"
        rows.append([name, f"NTCP {bound}{ntcp:.1%}", f"Equivalent uniform dose {eud_gy:.1f} Gy; {settings}"])
    text = "The models' parameters are assumed, not fitted to this patient. Use them to compare doses, not to predict."
    return Section(heading="Modelled response", text=text, table=[["Structure", "Probability", "From"], *rows])


def _methods(found: Evaluation, pet: Volume | None) -> str:
    text = _METHODS[found.method][1] + "."
    if found.uptake_range and pet:
        text += " Uptake was scaled from {:.3g} to {:.3g}".format(*found.uptake_range)
        text += f" {pet.unit}." if pet.unit else "."
    if model := found.model:
        text += (
            f" TCP followed Poisson statistics with linear-quadratic cell kill (Webb and Nahum 1993), for "
            f"{model.fractions} fractions, alpha {model.alpha:g}/Gy, alpha/beta {model.alpha_beta:g} Gy and "
            f"{model.clonogens_per_ml:,.0f} clonogens per mL."
        )
        if model.resistance != 1:
            text += f" Dose was divided by a factor that ran linearly with uptake from 1 to {model.resistance:g}."
    if found.lyman:
        text += " NTCP followed a probit (Lyman 1985) of the generalized equivalent uniform dose in 2 Gy fractions."
    return text
