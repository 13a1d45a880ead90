"""The figures of a prediction study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from positra.predict.metrics import curves
from positra.predict.study import Candidate
from positra.predict.validation import Validation, pooled
from positra.report.brain import brain_maps, has_regions
from positra.report.canvas import BLUE, GREY, RED, canvas, to_png
from positra.report.page import Picture
from positra.report.panels import group_colours, panels

_MOST_BARS = 15


def performance(validations: Sequence[tuple[str, Validation]]) -> Picture:
    """ROC, precision-recall and calibration; for a number, the predictions and their calibration."""
    number = validations[0][1].outcome.task == "continuous"
    with canvas(3.3 + 0.17 * -(-len(validations) // 3)) as figure:
        grid = panels(figure, 1, 2 if number else 3)[0]
        for axes in grid:
            left, _, width, _ = axes.get_position().bounds
            axes.set_position((left, 1 - 2.75 / figure.get_figheight(), width, 2.45 / figure.get_figheight()))
        for i, ((name, found), colour) in enumerate(zip(validations, group_colours(len(validations)), strict=True)):
            repeats = pooled(found.tested)
            rows, expected, ranking, _ = (np.concatenate(part) for part in zip(*repeats, strict=True))
            event, weight = (part[rows] for part in found.outcome.status)
            if number and i == 0:
                mean = pd.Series(expected).groupby(rows).mean()
                grid[0].scatter(mean, found.outcome.y[mean.index], s=9, color=colour, alpha=0.6, linewidths=0)
            elif not number:
                alarms, recall, precision = curves(event, weight, ranking)
                grid[0].plot(alarms, recall, color=colour, lw=1.3)
                grid[1].step(recall[1:], precision[1:], color=colour, lw=1.1)
            truth, weight = (found.outcome.y[rows], np.ones(len(rows))) if number else (event, weight)
            _calibration(grid[-1], truth, weight, expected, ranking, len(np.unique(rows)), colour, name)
        if number:
            grid[0].set(title="Held-out predictions", xlabel="Predicted", ylabel="Observed")
        else:
            grid[0].plot([0, 1], [0, 1], color=GREY, lw=0.7, ls=":")
            grid[1].axhline(np.average(event, weights=weight), color=GREY, lw=0.7, ls=":")
            grid[0].set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
            grid[1].set(
                title="Precision and recall", xlabel="Sensitivity", ylabel="PPV", xlim=(-0.03, 1.03), ylim=(0, 1.03)
            )
        grid[-1].axline((truth.mean(),) * 2, slope=1, color=GREY, lw=0.7, ls=":")
        grid[-1].set(title="Calibration", xlabel="Predicted", ylabel="Observed")
        figure.legend(loc="lower center", ncols=3, fontsize=8)
        return Picture(
            to_png(figure),
            "Held-out predictions, pooled over folds. Calibration compares groups of equal size, from low to high.",
        )


def _calibration(
    axes: Any, truth: Any, weight: Any, expected: Any, ranking: Any, distinct: int, colour: Any, name: str
) -> None:
    edges = np.unique(np.quantile(ranking, np.linspace(0, 1, np.clip(distinct // 15, 3, 10) + 1)[1:-1]))
    group = edges.searchsorted(ranking)
    total = np.bincount(group, weight)
    x, y = (np.bincount(group, weight * values)[total > 0] / total[total > 0] for values in (expected, truth))
    axes.plot(x, y, "o-", color=colour, lw=1.1, markersize=3.5, label=name)


def explanation(candidate: Candidate) -> list[Picture]:
    """The leading features as bars and on the brain, with their selection frequency and the model's order."""
    table, model = candidate.importance, candidate.predictor.model
    kind = (
        "Coefficient per SD"
        if "coefficient" in table
        else "Mean absolute integrated gradient"
        if "direction" in table
        else "Loss when shuffled"
    )
    lead = table[(table["importance"] > 0) | (table.get("frequency", 0) > 0.05)].head(_MOST_BARS)
    if lead.empty:
        return []
    signed = table.get("coefficient", table["importance"] * table.get("direction", 1))
    count = 1 + ("frequency" in table) + hasattr(model, "criterion_")
    with canvas(1.1 + 0.2 * max(len(lead), 5)) as figure:
        grid, places = panels(figure, 1, count, left=0.27)[0], np.arange(len(lead))
        values = lead["coefficient" if "coefficient" in lead else "importance"]
        grid[0].barh(places, values, color=np.where(signed[lead.index] < 0, BLUE, RED).tolist())
        grid[0].set(title=kind, ylim=(max(len(lead), 5) - 0.4, -0.6))
        grid[0].set_yticks(places, [name[-38:] for name in lead["name"]])
        if "frequency" in lead:
            grid[1].barh(places, 100 * lead["frequency"], color=GREY)
            where = "bootstraps" if hasattr(model, "frequency_") else "folds"
            grid[1].set(title=f"Selected, % of {where}", ylim=grid[0].get_ylim(), xlim=(0, 100), yticks=[])
        if (criterion := getattr(model, "criterion_", None)) is not None:
            grid[2].plot(orders := np.arange(1, len(criterion) + 1), criterion, "o-", color=GREY)
            grid[2].plot(criterion.argmin() + 1, criterion.min(), "o", color=RED)
            grid[2].set(title=f"Order: {model.get_params()['criterion'].upper()}", xlabel="Variables", xticks=orders)
        colours = "" if kind == "Loss when shuffled" else " Red features raise the prediction, and blue ones lower it."
        pictures = [
            Picture(to_png(figure), f"{candidate.name}.{colours} Correlated features share or swap their credit.")
        ]
    if has_regions(list(table["name"])):
        png = brain_maps({candidate.name: dict(zip(table["name"], signed, strict=True))}, "", centred=True)
        pictures.append(Picture(png, f"{kind} by region.{colours}"))
    return pictures
