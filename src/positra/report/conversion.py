"""The report of a conversion study."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np

from positra.predict.conversion import ConversionCohort
from positra.predict.study import PredictionStudy
from positra.report.canvas import BLUE, GREY, canvas, to_png
from positra.report.page import Picture, Section, render_page
from positra.report.prediction import headline, study_methods, study_sections
from positra.uptake.traits import TITLES


def conversion_answer(cohort: ConversionCohort, classes: PredictionStudy, times: PredictionStudy) -> str:
    model, labels = classes.candidates[0].model, cohort.table["converter"]
    sets = [f"{one.feature_set} {headline(one.validation)}" for one in classes.candidates if one.model == model]
    timed = times.candidates[0]
    return (
        f"{labels.sum():.0f} of {labels.count()} people turned positive within {cohort.years:g} years. "
        f"Held-out AUROC of {model}: {'; '.join(sets)}. "
        f"The time to conversion keeps {labels.isna().sum()} more people: with "
        f"{timed.name}, its AUROC at {cohort.years:g} years is {timed.validation.values['auroc']:.3f}."
    )


def conversion_report(
    cohort: ConversionCohort, classes: PredictionStudy, times: PredictionStudy, notes: Sequence[str]
) -> str:
    labels = cohort.table["converter"]
    rows = [["At baseline", f"Converters ({labels.sum():.0f})", f"Non-converters ({(labels == 0).sum()})", "p"]]
    for name, *values, p in cohort.groups().itertuples(index=False):
        cells = [
            f"{mean:.3g} \N{PLUS-MINUS SIGN} {sd:.2g}" if np.isfinite(sd) else f"{mean:.0%}"
            for mean, sd in (values[:2], values[2:])
        ]
        rows.append([TITLES.get(name, name), *cells, "<0.001" if p < 0.001 else f"{p:.2g}"])
    scale = (
        f" Baseline SUVRs were put on the scale of {cohort.equation.tracer} through Centiloids."
        if cohort.equation
        else ""
    )
    sections = [
        Section(heading="Cohort", pictures=[_flow(cohort)]),
        Section(heading="Groups", table=rows, text="Student's t test for numbers, and the chi-square test for shares."),
        *study_sections(classes, f"Conversion within {cohort.years:g} years"),
        *study_sections(times, "Time to conversion"),
    ]
    methods = (
        f"The cohort followed Park et al. 2022.{scale} {study_methods(classes)} For the time to conversion, "
        "an event was placed midway between the last negative and the first positive scan, and other people were "
        "censored at their last scan."
    )
    answer = conversion_answer(cohort, classes, times)
    return render_page(title="Amyloid conversion", answer=answer, sections=sections, methods=methods, notes=notes)


def _flow(cohort: ConversionCohort) -> Picture:
    flow, labels = cohort.flow, cohort.table["converter"]
    boxes = [f"{count:,} people" for count in flow["left"]]
    boxes[2] += f": the time to conversion\n{cohort.table['converted'].sum()} turned positive at some time"
    boxes[-1] += f"\n{labels.sum():.0f} converters and {(labels == 0).sum()} non-converters"
    with canvas(4.3) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(len(flow) - 0.55, -0.35))
        axes.set_axis_off()
        axes.plot([0.3, 0.3], [0, len(flow) - 1], color=GREY, lw=1)
        for y, (text, row) in enumerate(zip(boxes, flow.itertuples(), strict=True)):
            axes.text(
                0.3, y, text, ha="center", va="center", bbox={"boxstyle": "round,pad=0.5", "fc": "#eef3f9", "ec": BLUE}
            )
            if y:
                box = {"boxstyle": "round,pad=0.5", "fc": "white", "ec": GREY}
                arrow = {"arrowstyle": "<-", "color": GREY, "relpos": (0, 0.5)}
                axes.annotate(
                    fill(f"{row.dropped:,}: {row.step}", 64),
                    (0.3, y - 0.5),
                    (0.52, y - 0.5),
                    va="center",
                    bbox=box,
                    arrowprops=arrow,
                )
        return Picture(
            to_png(figure),
            "Who was dropped, and why. Dropping short follow-up raises the share of converters, and so the risks.",
        )
