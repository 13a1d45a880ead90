"""The report of a head-to-head comparison."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from positra.agreement.compare import Agreement
from positra.report.brain import brain_maps, has_regions
from positra.report.canvas import BLUE, GREY, RED, canvas, to_png
from positra.report.page import Picture, Section, render_page
from positra.report.panels import panels
from positra.report.tables import table_rows
from positra.uptake.regions import SUMMARY, region_of
from positra.uptake.traits import TITLES


def agreement_answer(found: Agreement) -> str:
    table = found.ranking.set_index("method")
    best, tied = table.index[0], list(table.index[table["tied"]][1:])
    answer = (
        f"In {len(found.pairs)} pairs of {' and '.join(found.tracers)} scans, {best} agrees best: its mean ICC2 is "
        f"{table['ICC2'][best]:.3f}{'' if best == 'raw' else f''', against {table['ICC2']['raw']:.3f} unharmonized'''}."
    )
    answer += f" These pairs cannot tell it from {', '.join(tied)}." if tied else ""
    if "summary_ICC2" in table and table["summary_ICC2"].notna().any() and len(found.features) > 1:
        answer += (
            f" For the summary SUVR, {table['summary_ICC2'].idxmax()} is best ({table['summary_ICC2'].max():.3f})."
        )
    return answer


def agreement_report(found: Agreement, notes: Sequence[str]) -> str:
    ranking = found.ranking.round(4)
    behind = [f"{row.behind:.3f}\N{NO-BREAK SPACE}±{row.behind_upper - row.behind:.3f}" for row in ranking.itertuples()]
    ranking = ranking.drop(columns=["behind_lower", "behind_upper", "tied"]).assign(behind=["", *behind[1:]])
    main = next((k for k, name in enumerate(found.features) if region_of(name) == SUMMARY), 0)
    sections = [
        Section(
            heading="Ranking",
            text="Means over regions. ICC2 is absolute agreement; ICC3 ignores an offset. Bias is "
            f"{found.tracers[1]} less {found.tracers[0]}. Behind is the gap in ICC2 to the best, with 95% limits.",
            table=table_rows(ranking),
        ),
        Section(
            heading=f"Pairs: {found.features[main]}", pictures=[_pairs(found, main, False), _pairs(found, main, True)]
        ),
        *_regional(found),
        Section(
            heading="Tests against unharmonized",
            text="Mean change, with Bonferroni-corrected p in brackets. Regions of one person are correlated, so tests "
            "over regions overstate the evidence; the ranking's intervals do not. tests.tsv has all comparisons.",
            table=_tests(found.tests),
        ),
        Section(
            heading="Cohorts",
            table=_demographics(found.demographics),
            text="In brackets: p against the pairs; p against the other tracer.",
        ),
    ]
    methods = (
        f"Following Yang et al. 2024, scans of one person within {found.within_days:g} days were paired, and each "
        f"method was trained on the other {found.n_training:,} scans. Agreement was measured by ICC2 and ICC3 "
        "(Shrout and Fleiss 1979), bias and mean absolute error. Methods were ranked by mean regional ICC2, with "
        "intervals from a jackknife over people. "
    ) + " ".join(f"{name}: {text}" for name, text in found.descriptions.items())
    answer = agreement_answer(found)
    return render_page(
        title="Agreement between tracers", answer=answer, sections=sections, methods=methods, notes=notes
    )


def _pairs(found: Agreement, feature: int, bland_altman: bool) -> Picture:
    columns, (first, second) = 4, found.tracers
    rows = -(-len(found.values) // columns)
    with canvas(0.1 + 2.45 * rows) as figure:
        grid = panels(figure, rows, columns, sharex=True, sharey=True).ravel()
        for axes, (name, values) in zip(grid, found.values.items(), strict=False):
            x, y = values[feature][np.isfinite(values[feature]).all(axis=1)].T
            row = found.regions[found.regions["method"] == name].iloc[feature]
            axes.tick_params(labelbottom=True)
            if bland_altman:
                x, y = (x + y) / 2, y - x
                axes.axhline(0, color=GREY, lw=0.8)
                for spread, style in ((0, "-"), (-1.96, "--"), (1.96, "--")):
                    axes.axhline(row["bias"] + spread * pd.Series(y).std(), color=RED, lw=1, ls=style)
                axes.set(xlabel="Mean of the two", title=f"{name}: {row['bias']:+.3f}")
            else:
                axes.axline((1, 1), slope=1, color=GREY, lw=0.8)
                if len(x) > 1 and np.ptp(x):
                    axes.plot(
                        ends := np.array([x.min(), x.max()]), np.polyval(np.polyfit(x, y, 1), ends), color=RED, lw=1
                    )
                axes.set(xlabel=first, title=f"{name}: {row['ICC2']:.3f}")
            axes.scatter(x, y, s=9, color=BLUE, alpha=0.6, linewidths=0)
        for axes in grid[::columns]:
            axes.set_ylabel("Difference" if bland_altman else second)
        for axes in grid[len(found.values) :]:
            axes.remove()
        caption = (
            f"Bland-Altman plots of {second} less {first}, with the bias and the 95% limits of agreement."
            if bland_altman
            else "One point a pair, with ICC2. The fitted line is red, and identity grey."
        )
        return Picture(to_png(figure), caption)


def _regional(found: Agreement) -> list[Section]:
    regions, methods = found.regions[found.regions["group"] != SUMMARY], list(found.values)
    if regions["name"].nunique() < 2:
        return []
    groups = [
        name for name in ("summary cortex", "other cortex", "subcortical", "other") if name in set(regions["group"])
    ]
    with canvas(1.6 + 0.44 * len(methods)) as figure:
        grid = panels(figure, 2, len(groups), left=0.14, sharey=True, sharex="row")
        for row, measure in zip(grid, ("ICC2", "MAE"), strict=True):
            for axes, group in zip(row, groups, strict=True):
                values = regions.loc[regions["group"] == group, measure].to_numpy().reshape(len(methods), -1)
                place = np.arange(len(methods))[:, None] + np.linspace(-0.22, 0.22, values.shape[1])
                axes.scatter(values, place, s=5, color=BLUE, alpha=0.5, linewidths=0)
                axes.plot(
                    pd.DataFrame(values).mean(axis=1), range(len(methods)), "|", color=RED, markersize=11, mew=1.6
                )
                axes.set(title=group.capitalize(), xlabel=measure, ylim=(len(methods) - 0.5, -0.5))
                axes.set_yticks(range(len(methods)), methods)
        pictures = [Picture(to_png(figure), "One point a region, with the mean in red.")]
    if has_regions(found.features):
        for measure, better in (("ICC2", "Higher"), ("MAE", "Lower")):
            maps = {name: part.set_index("name")[measure] for name, part in regions.groupby("method", sort=False)}
            raw = brain_maps({"raw": maps.pop("raw").to_dict()}, measure, reverse=measure == "MAE")
            pictures.append(Picture(raw, f"{measure} without harmonization. {better} is better."))
            if maps:
                base = regions[regions["method"] == "raw"].set_index("name")[measure]
                changes = {name: (values - base).to_dict() for name, values in maps.items()}
                png = brain_maps(changes, f"Change in {measure}", centred=True, reverse=measure == "ICC2")
                pictures.append(Picture(png, f"The change in {measure} under each method. Blue is better."))
    return [Section(heading="Regions", pictures=pictures)]


def _tests(tests: pd.DataFrame) -> list[list[str]]:
    tests = tests[(tests["against"] == "raw") & (tests["measure"] != "ICC3")]
    rows = [["Group", "Measure", *tests["method"].unique()]]
    for (group, measure), part in tests.groupby(["group", "measure"], sort=False):
        rows.append([group, measure, *(f"{row.difference:+.3f} ({_p(row.p_bonferroni)})" for row in part.itertuples())])
    return rows if len(rows) > 1 else []


def _demographics(table: pd.DataFrame) -> list[list[str]]:
    cohorts = table.drop_duplicates("cohort")
    rows = [["", *cohorts["cohort"]], *([name.title(), *map(str, cohorts[name])] for name in ("people", "scans"))]
    for trait, part in table.groupby("trait", sort=False):
        rows.append([TITLES[trait]])
        for row in part.itertuples():
            tests = "; ".join(_p(p) for p in (row.p_pairs, row.p_other_tracer) if np.isfinite(p))
            value = f"{row.mean:.1f} \N{PLUS-MINUS SIGN} {row.sd:.1f}" if trait == "age" else f"{row.mean:.0%}"
            rows[-1].append(f"{value} ({tests})" if tests else value)
    return rows if len(table) else []


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.2g}"
