"""The report of simulated trials."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import TwoSlopeNorm

from positra.report.brain import brain_maps, has_regions
from positra.report.canvas import canvas, to_png
from positra.report.page import Picture, Section, render_page
from positra.report.panels import panels
from positra.report.tables import table_rows
from positra.trial.run import FEWEST_PER_ARM, MOST_PER_ARM, Trial, TrialPower
from positra.trial.size import SampleSize

_MOST_EFFECTS = 5
_RATES = (
    "Time is in years. The error under unequal mixes comes from the gap between the tracers' rates. Where these were "
    "fitted, that gap includes their sampling error, and any difference in who had which tracer at what stage."
)
_SIZE_LIMITS = "The model gives everyone in an arm one rate of change, and nobody drops out: a real trial needs more."


def trial_answer(trial: Trial, found: TrialPower, sizes: Sequence[SampleSize], power: float) -> str:
    table = found.ranking(trial.model.main_feature).set_index("method")["worst_type_1"]
    best, margin = table.index[0], 2.5 * np.sqrt(trial.alpha * (1 - trial.alpha) / found.runs)
    against = "" if best == "raw" else f", against {table['raw']:.1%} unharmonized"
    answer = (
        f"The type-I error for {found.features[trial.model.main_feature]} is lowest with {best}: at most "
        f"{table[best]:.1%} over the mixes{against}, at a nominal {100 * trial.alpha:g}%."
    )
    if table[best] > trial.alpha + margin:
        answer += " No method holds it in every mix, and equal mixes in both arms are safest."
    needs = ", ".join(f"{_people(one)} for {one.effect:g}" for one in sizes)
    needs = f" For {power:.0%} power over {trial.years:.1f} years, an arm needs {needs} SUVR a year."
    return answer + needs * bool(sizes)


def _people(size: SampleSize) -> str:
    return f"{size.per_arm or f'over {MOST_PER_ARM:,}'}{' or fewer' * (size.per_arm == FEWEST_PER_ARM)}"


def trial_report(
    trial: Trial,
    found: TrialPower,
    sizes: Sequence[SampleSize],
    answer: str,
    per_arm: int,
    size_mix: float,
    notes: Sequence[str],
) -> str:
    model, main = trial.model, trial.model.main_feature
    name, second = found.features[main], model.tracers[1]
    sections = [
        Section(
            heading="Type-I error and power",
            text=f"For {name}, with {per_arm} people an arm, followed for {trial.years:.1f} years on average: "
            "means over the mixes, with their Monte Carlo SE. Power means little "
            "where the type-I error is too high.",
            table=_rates(found, main),
            pictures=[_heat_maps(found, main, second, trial.alpha)],
        )
    ]
    if sizes:
        rows = [["Effect, SUVR a year", "People an arm", "Power (SE)", "Type-I error"]]
        for one in sizes:
            people = _people(one)
            rows.append(
                [f"{one.effect:g}", people, f"{one.power:.1%} ({one.power_error:.1%})", f"{one.type_1_error:.1%}"]
            )
        text = f"With {sizes[0].method}, and {second} in {size_mix:.0%} of both arms' scans. {_SIZE_LIMITS}"
        sections.append(Section(heading="Sample size", text=text, table=rows))
    if has_regions(found.features):
        means, pictures = found.rate.mean(axis=1), []
        for e, effect in list(enumerate(found.effects))[:2]:
            maps = {
                method: dict(zip(found.features, means[m, e], strict=True)) for m, method in enumerate(found.methods)
            }
            label = f"Power at {effect:g} SUVR a year" if effect else "Type-I error"
            pictures.append(
                Picture(
                    brain_maps(maps, label, reverse=not effect), f"{label} in each region, as a mean over the mixes."
                )
            )
        sections.append(Section(heading="Regions", pictures=pictures))
    own = model.parameters[model.parameters["name"] == name]
    sections.append(
        Section(
            heading="Generating models",
            text=f"For {name}. {_RATES}",
            table=table_rows(own.drop(columns="name")),
        )
    )
    source = (
        "as given"
        if model.cohort is None
        else f"fitted to {len(model.cohort):,} scans of {model.cohort['subject'].nunique():,} people"
    )
    visits = (
        "drawn from the pools of scans and gaps"
        if trial.visits_years is None
        else f"at {', '.join(f'{t:g}' for t in trial.visits_years)} years"
    )
    methods = (
        f"Following Yang et al. 2024, {found.runs:,} trials of {per_arm} people an arm were simulated for each cell, "
        f"from random-intercept models for each tracer and region, {source}. Visits were {visits}. A person switched "
        f"tracer at most once, and their intercepts under the two had a correlation of {trial.correlation:g}. "
        f"Arm by time was tested by a one-sided likelihood-ratio test at {trial.alpha:g}, beside age, time, sex, APOE, "
        "tracer and arm. "
    ) + " ".join(f"{key}: {one.methods()}" for key, one in trial.harmonizers.items())
    return render_page(title="Simulated trials", answer=answer, sections=sections, methods=methods, notes=notes)


def _rates(found: TrialPower, feature: int) -> list[list[str]]:
    rows = [["Method", "Worst type-I error", *(f"Power at {e:g}" if e else "Type-I error" for e in found.effects)]]
    for method, worst in found.ranking(feature)[["method", "worst_type_1"]].itertuples(index=False):
        m = found.methods.index(method)
        pairs = zip(found.rate[m, :, :, feature].mean(axis=0), found.mean_error[m, :, feature], strict=True)
        rows.append([method, f"{worst:.1%}", *(f"{rate:.1%} ({error:.1%})" for rate, error in pairs)])
    return rows


def _heat_maps(found: TrialPower, feature: int, tracer: str, alpha: float) -> Picture:
    mixes, effects = list(dict.fromkeys(cell[0] for cell in found.cells)), found.effects[:_MOST_EFFECTS]
    ticks = range(len(mixes)), [f"{100 * mix:g}" for mix in mixes]
    with canvas(0.3 + 1.85 * len(found.methods)) as figure:
        grid = panels(figure, len(found.methods), len(effects), gap_in=0.5)
        for (m, e), axes in np.ndenumerate(grid):
            rates = found.rate[m, :, e, feature].reshape(len(mixes), -1).T
            scale = (
                {"cmap": "Greens", "clim": (0, 1.15)}
                if effects[e]
                else {"cmap": "RdBu_r", "norm": TwoSlopeNorm(alpha, -3 * alpha, max(0.6, 2 * alpha))}
            )
            axes.imshow(rates, origin="lower", aspect="auto", **scale)
            for (y, x), rate in np.ndenumerate(rates if len(mixes) <= 7 else np.empty((0, 0))):
                dark = rate > (0.7 if effects[e] else 0.4)
                axes.text(
                    x, y, f"{100 * rate:.0f}", ha="center", va="center", size=8, color="white" if dark else "black"
                )
            axes.set_xticks(*ticks)
            axes.set_yticks(*ticks)
            axes.tick_params(labelsize=8, length=0)
            axes.set_title(f"{found.methods[m]}: {f'{effects[e]:g}' if effects[e] else 'no effect'}", size=9, pad=3)
            axes.set(xlabel=f"Placebo, % {tracer}" * (m == len(grid) - 1), ylabel=f"Treated, % {tracer}" * (e == 0))
        error = 100 * np.sqrt(np.array([alpha * (1 - alpha), 0.25]) / found.runs)
        caption = (
            "The percentage of trials that found a benefit: type-I error in the first column, and power in the others."
        )
        return Picture(
            to_png(figure),
            f"{caption} The Monte Carlo SE is {error[0]:.1f} at {100 * alpha:g}, and {error[1]:.1f} at 50.",
        )
