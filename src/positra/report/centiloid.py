"""The reports of Centiloid conversion and calibration."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from positra.core.typing import Array
from positra.report.canvas import BLUE, GREY, RED, canvas, to_png
from positra.report.page import Picture, Section, render_page
from positra.report.panels import histograms, panels
from positra.report.tables import table_rows
from positra.uptake.calibration import Calibration
from positra.uptake.centiloid import CentiloidEquation, common_scale


def conversion_answer(equations: Sequence[CentiloidEquation], inverse: bool) -> str:
    parts = [f"{count:,} with {one.tracer} ({one})" for one, count in Counter(equations).items()]
    return f"Scans converted {'from' if inverse else 'to'} Centiloids: {'; '.join(parts)}."


def conversion_report(
    answer: str,
    equations: Sequence[CentiloidEquation],
    centiloids: Array,
    name: str,
    scaled: bool,
    notes: Sequence[str],
) -> str:
    used, tracers = list(dict.fromkeys(equations)), np.array([one.tracer for one in equations])
    rows = [["Tracer", "Pipeline", "Reference", "Equation", "Positive above", "Source"]]
    for one in used:
        cutoff = "" if one.cutoff is None else f"{one.cutoff:g} ({one.to_centiloid(one.cutoff):.1f} CL)"
        rows.append([one.tracer, one.pipeline, one.reference, str(one), cutoff, one.source])
    with canvas(2.8) as figure:
        axes = panels(figure, 1, 1)[0, 0]
        histograms(axes, {tracer: centiloids[tracers == tracer] for tracer in dict.fromkeys(tracers)})
        axes.set_xlabel(f"Centiloid, from {name}")
        axes.legend()
        picture = Picture(
            to_png(figure), "0 is the mean of young controls, and 100 that of typical Alzheimer's disease."
        )
    listing = "; ".join(f"{one.tracer}, {one.pipeline} pipeline, {one.reference}: {one} ({one.source})" for one in used)
    methods = f"The Centiloid scale (Klunk et al. 2015) was applied without clipping. {listing}."
    if scaled:
        zero, hundred = common_scale(used).to_suvr([0, 100])
        methods += f" The scaled Centiloid was {zero:.4f} + {(hundred - zero) / 100:.5f} CL (Yang et al. 2024)."
    sections = [Section(heading="Equations", table=rows), Section(heading="Distribution", pictures=[picture])]
    return render_page(title="Centiloids", answer=answer, sections=sections, methods=methods, notes=notes)


def criteria_table(found: Sequence[Calibration]) -> pd.DataFrame:
    rows = [(one.equation.tracer, *map(_plain, c), "yes" if c.met else "no") for one in found for c in one.criteria]
    return pd.DataFrame(rows, columns=["tracer", "criterion", "value", "at_least", "at_most", "met"])


def _plain(value: Any) -> str | float:
    return value if isinstance(value, str) else float(value) if np.isfinite(value) else np.nan


def calibration_answer(level: int, found: Sequence[Calibration]) -> str:
    verdicts = []
    for one in found:
        failed = ", ".join(f"{c.name} ({c.value:.3g})" for c in one.criteria if not c.met)
        verdict = f"fails on {failed}" if failed else f"is accepted: {one.equation}"
        verdicts.append(f"Level {level} for {one.equation.tracer} {verdict}.")
    return " ".join(verdicts)


def calibration_report(level: int, found: Sequence[Calibration], notes: Sequence[str]) -> str:
    columns = max(min(len(found), 4), 2)
    rows = -(-len(found) // columns)
    with canvas(0.3 + 2.9 * rows) as figure:
        grid = panels(figure, rows, columns).ravel()
        for axes, one in zip(grid, found, strict=False):
            ends = np.array([one.x.min(), one.x.max()])
            axes.plot(ends, ends, color=GREY, lw=0.8)
            axes.plot(ends, one.slope * ends + one.intercept, color=RED, lw=1.2)
            axes.scatter(one.x, one.y, s=12, color=BLUE, alpha=0.7, linewidths=0)
            axes.set_title(f"y = {one.slope:.3f} x {one.intercept:+.3f}, R2 {one.r2:.3f}", size=9)
            names = (
                ("Published Centiloid", "Local Centiloid")
                if level == 1
                else ("PiB SUVR", f"{one.equation.tracer} SUVR")
            )
            axes.set(xlabel=names[0], ylabel=names[1])
        for axes in grid[len(found) :]:
            axes.remove()
        picture = Picture(to_png(figure), "One point a person. The fitted line is red, and identity grey.")
    ratios = [f"{one.equation.tracer} {one.young_sd_ratio:.2f}" for one in found if np.isfinite(one.young_sd_ratio)]
    text = f"SD of Centiloids in young controls, relative to PiB: {', '.join(ratios)}." if ratios else ""
    methods = (
        "Local Centiloids, anchored at the local means of the young controls and the patients, were regressed on the "
        "published ones (level 1 of Klunk et al. 2015)."
        if level == 1
        else "Each tracer's SUVR was regressed on that of PiB by least squares, and the line was inverted to give its "
        "Centiloid equation (level 2 of Klunk et al. 2015)."
    )
    sections = [
        Section(heading="Regression", text=text, pictures=[picture]),
        Section(heading="Criteria", table=table_rows(criteria_table(found))),
    ]
    answer = calibration_answer(level, found)
    return render_page(title=f"Centiloid level {level}", answer=answer, sections=sections, methods=methods, notes=notes)
