"""The report of a harmonization."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from positra.core.typing import Array
from positra.harmonize.base import Harmonizer
from positra.harmonize.diagnostics import Comparison
from positra.report.canvas import BLUE, GREY, canvas, to_png
from positra.report.page import Picture, Section, render_page
from positra.report.panels import histograms, panels
from positra.report.tables import table_rows
from positra.uptake.regions import SUMMARY, region_of

_MOST_LINES, _MOST_BOXES = 5, 40
_CAUTION = (
    "Harmonization also removes real differences between the batches' people, such as the share who have amyloid, "
    "unless a covariate explains them."
)


def harmonize_answer(model: Harmonizer, found: Comparison) -> str:
    (before, after), count = found.medians(), len(found.before)
    answer = f"Harmonized {count:,} feature{'s' * (count > 1)} of {len(found.batch):,} scans by {model.label}."
    if len(np.unique(found.batch)) < 2 or np.isnan(before):
        return answer
    shares = f"{before:.1%} of the variance before, and {after:.1%} after"
    return f"{answer} In the median feature, {model.batch} explained {shares}."


def harmonize_report(
    model: Harmonizer, found: Comparison, before: Array, after: Array, names: list[str] | None, notes: Sequence[str]
) -> str:
    batches = {"batch": model.design_.batches, "scans": np.bincount(found.batch, minlength=len(model.shift_))}
    batches |= {"median shift": np.median(model.shift_, axis=1), "median scale": np.median(model.scale_, axis=1)}
    if hasattr(model, "share_"):
        batches["share in the higher class"] = model.share_
    confounding = found.confounding.assign(
        explained_by_batch=found.confounding["explained_by_batch"].map("{:.1%}".format)
    )
    lead = "How much of each covariate the batch explains." if len(confounding) else "No covariate was given."
    sections = [
        Section(
            heading="Before and after", pictures=[_distributions(found, before, after, names), *_shares(found, model)]
        ),
        Section(
            heading="Batches", table=table_rows(pd.DataFrame(batches)), text="What was removed, in the features' units."
        ),
        Section(
            heading="Confounding",
            text=f"{lead} {_CAUTION}",
            table=table_rows(confounding) if len(confounding) else (),
        ),
    ]
    answer = harmonize_answer(model, found)
    return render_page(title="Harmonization", answer=answer, sections=sections, methods=model.methods(), notes=notes)


def _distributions(found: Comparison, before: Array, after: Array, names: list[str] | None) -> Picture:
    order = np.argsort(-np.nan_to_num(found.before, nan=-1), kind="stable")[: max(np.isfinite(found.before).sum(), 1)]
    summary = [k for k, name in enumerate(names or ()) if region_of(str(name)) == SUMMARY]
    shown = list(dict.fromkeys([*summary[:1], order[0], order[len(order) // 2], order[-1]]))[:3]
    sizes = np.bincount(found.batch)
    largest = np.sort(np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_BOXES)])
    with canvas(4.9) as figure:
        grid = panels(figure, 2, len(shown))
        for column, k in enumerate(shown):
            both = pd.Series(np.append(before[:, k], after[:, k]))
            limits = (both.min(), both.max()) if both.max() > both.min() else None
            for axes, values, when in zip(grid[:, column], (before, after), ("Before", "After"), strict=True):
                groups = {found.design.batches[b]: values[found.batch == b, k] for b in largest}
                if len(groups) <= _MOST_LINES:
                    histograms(axes, groups, limits)
                else:
                    quartiles = np.array([pd.Series(part).quantile([0.25, 0.5, 0.75]) for part in groups.values()]).T
                    axes.vlines(largest + 1, quartiles[0], quartiles[2], color=GREY)
                    axes.plot(largest + 1, quartiles[1], "o", color=BLUE, markersize=3)
                    axes.set(xlabel="Batch, in the order of the table below", ylim=limits)
                axes.set_title(f"{when}: {str(names[k])[:34] if names else f'voxel {k:,}'}", size=9)
        if len(largest) <= _MOST_LINES:
            grid[0, 0].legend(fontsize=8)
        drawn = "distribution" if len(largest) <= _MOST_LINES else "median and quartiles"
        return Picture(
            to_png(figure), f"Each batch's {drawn}, for features that include the most affected and a typical one."
        )


def _shares(found: Comparison, model: Harmonizer) -> list[Picture]:
    if np.isfinite(found.before).sum() < 5 or len(np.unique(found.batch)) < 2:
        return []
    with canvas(2.5) as figure:
        axes, points = panels(figure, 1, 1)[0, 0], np.linspace(0, 100, min(len(found.before), 500))
        for shares, colour, name in ((found.before, GREY, "Before"), (found.after, BLUE, "After")):
            axes.plot(points, 100 * np.nanpercentile(shares, points), color=colour, label=name)
        axes.set(xlabel="Features, by percentile", ylabel="Variance from batch, %", xlim=(0, 100))
        axes.legend()
        caption = "The share of each feature's variance, beyond the covariates, that lies between batches."
        caption += " PEACE keeps the part that comes from unequal shares of its classes." * hasattr(model, "share_")
        return [Picture(to_png(figure), caption)]
