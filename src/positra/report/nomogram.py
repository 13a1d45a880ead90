"""A linear model as a nomogram."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from positra.core.typing import Array
from positra.predict.base import LinearModel
from positra.predict.predictor import Predictor
from positra.report.canvas import BLUE, canvas, to_png
from positra.report.page import Picture

MOST_AXES = 12
_RISKS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
Ruler = tuple[str, Array, list[str]]


def rulers(predictor: Predictor, ranges: Array) -> tuple[list[Ruler], Ruler, Ruler]:
    """Each feature's ticks in points, then the total and the risk on a common length of 100.

    `ranges` has each column's least and greatest training value. Features past `MOST_AXES` stay at their means.
    """
    model = predictor.model
    assert isinstance(model, LinearModel)
    slope = model.coef_ / model.sd_
    spans = np.nan_to_num(np.abs(slope) * (ranges[1] - ranges[0]))
    shown = np.argsort(-spans, kind="stable")[: min(np.count_nonzero(spans), MOST_AXES)]
    per_point, start = spans[shown[0]] / 100, np.where(slope > 0, ranges[0], ranges[1])
    features = []
    for k in shown:
        ticks = np.array(MaxNLocator(int(np.clip(spans[k] / per_point / 11, 1, 9))).tick_values(*ranges[:, k]))
        ticks = ticks[(ticks >= ranges[0, k]) & (ticks <= ranges[1, k])]
        ticks = (
            np.array([float(f"{end:.3g}") for end in ranges[:, k]])
            if len(ticks) < 2 or (ranges[:, k] == [0, 1]).all()
            else ticks
        )
        features.append(
            (predictor.recipe.coding.columns[k], slope[k] * (ticks - start[k]) / per_point, [f"{t:.6g}" for t in ticks])
        )
    base, most = model.intercept_ + slope[shown] @ (start - model.mean_)[shown], spans[shown].sum() / per_point
    totals, grid = np.array(MaxNLocator(10).tick_values(0, most)), np.linspace(0, most, 2000)
    totals, risk = totals[(totals >= 0) & (totals <= most)], model.expected(base + grid * per_point, predictor.horizon)
    marks = _RISKS[(risk[0] < _RISKS) & (risk[-1] > _RISKS)]
    marks = marks if len(marks) > 2 else np.linspace(risk[0], risk[-1], 5)
    title = "Risk" if model.task == "binary" else f"Risk by {predictor.horizon:.3g}"
    total = "Total points", 100 * totals / most, [f"{t:g}" for t in totals]
    return features, total, (title, 100 * np.interp(marks, risk, grid) / most, [f"{100 * r:.3g}%" for r in marks])


def nomogram(predictor: Predictor, ranges: Array, name: str) -> Picture:
    features, total, risk = rulers(predictor, ranges)
    rows = [("Points", np.arange(0, 101, 10), [str(x) for x in range(0, 101, 10)]), *features, total, risk]
    with canvas(0.45 * len(rows) + 0.2) as figure:
        axes = figure.add_axes((0.27, 0.02, 0.71, 0.96), xlim=(-2, 102), ylim=(len(rows) - 0.3, -0.7))
        axes.set_axis_off()
        for y, row in enumerate(rows):
            _draw(axes, y, row, BLUE if 0 < y <= len(features) else "black")
        caption = f"{name}: read each feature's points off the top line, add them, and read the risk under the total."
        more = int(np.count_nonzero(getattr(predictor.model, "coef_", 0))) - len(features)
        caption += f" {more} weaker features are held at their means, so this only approximates the model." * (more > 0)
        caption += " Values are after harmonization." * (predictor.recipe.harmonizer is not None)
        return Picture(to_png(figure), caption)


def _draw(axes: Any, y: int, ruler: Ruler, colour: str) -> None:
    name, places, labels = ruler
    axes.plot(places, np.full(len(places), y), "|-", color=colour, lw=1, markersize=6)
    axes.text(-4, y, name[-38:], ha="right", va="center")
    last, above = -np.inf, False
    for place, label in sorted(zip(places, labels, strict=True)):
        above, last = place - last < 5 and not above, place  # crowded labels take turns
        axes.text(place, y + (-0.15 if above else 0.17), label, ha="center", va="bottom" if above else "top", size=7.5)
