"""The report of an occupancy study."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from positra.core.typing import Array
from positra.kinetics.occupancy import Occupancy
from positra.report.canvas import BLUE, GREY, RED, canvas, to_png
from positra.report.page import Picture, Section, render_page
from positra.report.tables import table_rows

if TYPE_CHECKING:
    import pandas as pd

_MOST_POINTS = 5000


def occupancy_answer(measure: str, found: Occupancy, things: str) -> str:
    low, high = found.interval
    interval = f" (95% interval {low:.1%} to {high:.1%})" if np.isfinite(low) else ""
    volume = f"VND is {found.v_nd:.3g} mL/cm3. " if np.isfinite(found.v_nd) else "VND cannot be estimated. "
    return (
        f"Occupancy is {found.occupancy:.1%}{interval}, from {measure} in {found.n_regions:,} {things}. "
        f"{volume if measure == 'VT' else ''}{measure} changed by {found.mean_change:+.1%} of its mean."
    )


def occupancy_report(
    label: str,
    measure: str,
    found: Occupancy,
    before: Array,
    after: Array,
    table: pd.DataFrame | None,
    notes: Sequence[str],
) -> str:
    things = "voxels" if table is None else "regions"
    sections = [Section(heading="Occupancy plot", pictures=[_plot(measure, found, before, after)])]
    if table is not None:
        sections.append(Section(heading="Regions", table=table_rows(table)))
    methods = (
        "Occupancy and VND were the slope and x-intercept of the Lassen plot (Cunningham et al. 2010), by least squares"
        if measure == "VT"
        else "Occupancy was the slope, through the origin, of the fall in BPND against its baseline (Innis et al. 2007)"
    )
    return render_page(
        title=f"Occupancy: {label}",
        answer=occupancy_answer(measure, found, things),
        sections=sections,
        methods=f"{methods}, over {found.n_regions:,} {things}. Any interval reflects their scatter about the line, "
        "not errors that they share, such as that of the input function.",
        notes=notes,
    )


def _plot(measure: str, found: Occupancy, before: Array, after: Array) -> Picture:
    stride = -(-len(before) // _MOST_POINTS)
    x, y, style = before[::stride], after[::stride], {"s": 14 if len(before) < 500 else 2, "color": BLUE, "lw": 0}
    ends = np.array([min(0, x.min()), x.max()])
    centre = (before.mean(), (before - after).mean()) if measure == "VT" else (0, 0)
    with canvas(3.7) as figure:
        left, right = (figure.add_axes((start, 0.14, 0.4, 0.77)) for start in (0.08, 0.58))
        left.axhline(0, color=GREY, lw=0.6)
        left.plot(ends, centre[1] + found.occupancy * (ends - centre[0]), color=RED, lw=1.2)
        left.scatter(x, x - y, **style)  # type: ignore[arg-type]
        title = "Lassen plot" if measure == "VT" else "Fall in binding"
        left.set(title=title, xlabel=f"Baseline {measure}", ylabel=f"Baseline less second {measure}")
        right.plot(ends, ends, color=GREY, lw=0.6)
        right.scatter(x, y, **style)  # type: ignore[arg-type]
        right.set(title="Both scans", xlabel=f"Baseline {measure}", ylabel=f"Second {measure}")
        caption = "Left: the slope is the occupancy; points off the line question one occupancy for all."
        return Picture(to_png(figure), f"{caption} Right: points under the line of identity have lost binding.")
