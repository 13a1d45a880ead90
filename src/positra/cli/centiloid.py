"""``positra centiloid``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from positra.cli.cohort_input import SIMULATED, Scale, Words
from positra.cli.common import Out, running
from positra.core.errors import InputError, blame

if TYPE_CHECKING:
    import pandas as pd

    from positra.core.typing import Array
    from positra.io.layouts import Layout
    from positra.io.output import Output


def centiloid(
    table: Path,
    /,
    *,
    out: Out,
    columns: Words = (),
    tracer: str | None = None,
    scale: Scale | None = None,
    inverse: bool = False,
    scaled: bool = False,
    level: Literal[1, 2] | None = None,
    published: str | None = None,
    pib: str | None = None,
    group: str | None = None,
    young: str | None = None,
    name: str | None = None,
) -> None:
    """Convert SUVRs to Centiloids or back, or validate a pipeline (level 1), or calibrate a tracer (level 2).

    Parameters
    ----------
    table
        One row per scan. At level 2, one row per person with both scans.
    columns
        Those to convert or calibrate, by name or glob. The default is the summary SUVR.
    tracer
        For a table with no column named tracer.
    inverse
        From Centiloids to SUVR.
    scaled
        Add the scaled Centiloid: SUVR on the mean scale of the table's tracers.
    level
        1 checks your pipeline on the GAAIN PiB scans. 2 derives an equation from paired scans; --pipeline and
        --reference then describe the PiB values.
    published
        At level 1: the column of published Centiloids.
    pib
        At level 2: the column of PiB SUVR.
    group
        The column that tells young controls from the others. The default is the one named group.
    young
        The young controls' label in it, if that is not young or YC.
    name
        What to call your pipeline in the new equations. The default is the one that the table states, or local.
    """
    from positra.cli.centiloid_levels import Level, calibrate
    from positra.io.layouts import Layout
    from positra.io.output import Output
    from positra.io.tables import read_table

    scale = scale or Scale()
    if (published is None) == (level == 1) or (pib is None) == (level == 2) or (level and (inverse or scaled)):
        raise InputError(
            "--level 1 goes with --published, --level 2 with --pib, and neither with --inverse or --scaled."
        )
    with running(None) as notes:
        usual = ["centiloid*"] if inverse else ["*suvr*", "summary"]
        rows = read_table(table, {columns[0]: []} if columns else {usual[0]: usual[1:]}, whole=True)
        output, layout = Output(out, filter(None, [table, scale.equations])), Layout(rows)
        picked = rows.columns(columns) if columns else _usual_columns(layout, inverse, scale)
        notes += [SIMULATED] * layout.is_simulated
        if level:
            options = Level(level, published or pib or "", group, young, name)
            answer = calibrate(output, layout, picked, tracer, scale, options, notes)
        else:
            answer = _convert(
                output, layout, picked, describe_scans(layout, picked, tracer), scale, inverse, scaled, notes
            )
    print(answer, f"See {out / 'report.html'}", sep="\n")


def describe_scans(layout: Layout, columns: list[int], tracer: str | None) -> pd.DataFrame:
    """Each row's tracer, and what it states of how these columns were made."""
    import pandas as pd

    from positra.io.columns import require_filled
    from positra.uptake.tracers import standard_tracer

    table, tracers, given = layout.table, layout.tracers(), tracer and standard_tracer(tracer)
    if tracers is None and not given:
        raise InputError(f"{table.path}: nothing names the tracer. Give --tracer, or add a column named tracer.")
    if tracers and given and (others := {name for name in tracers if name and name.casefold() != given.casefold()}):
        raise InputError(f"{table.path}: it has scans with {min(others)}, not only {given}. Leave out --tracer.")
    scans = pd.DataFrame({"tracer": [given] * len(table.rows) if given else tracers} | layout.stated(columns))
    require_filled(table, table.find("tracer") or 0, scans["tracer"])
    return scans


def _usual_columns(layout: Layout, inverse: bool, scale: Scale) -> list[int]:
    table = layout.table
    if inverse:
        found = table.find("centiloid_summary", "centiloid", "centiloids")
    else:
        found = layout.regions(rsf=scale.rsf).get("summary", table.find("suvr"))
    if found is None:
        raise InputError(
            f"{table.path}: no column is named as a summary {'Centiloid' if inverse else 'SUVR'}. Give --columns."
        )
    return [found]


def _convert(
    output: Output,
    layout: Layout,
    columns: list[int],
    scans: pd.DataFrame,
    scale: Scale,
    inverse: bool,
    scaled: bool,
    notes: list[str],
) -> str:
    import re

    import numpy as np
    import pandas as pd

    from positra.io.columns import with_columns
    from positra.io.equations import equations_table
    from positra.report.centiloid import conversion_answer, conversion_report
    from positra.uptake.centiloid import common_scale
    from positra.uptake.regions import SUMMARY, region_of

    table, titles = layout.table, [layout.table.header[i] for i in columns]
    values = table.numbers(columns).T if inverse else layout.suvr(columns)
    with blame(table.path):
        equations = scale.for_scans(scans)
        _check_range(values, titles, inverse)
    used, converted = list(dict.fromkeys(equations)), np.empty_like(values)
    for equation in used:
        rows = np.array([one is equation for one in equations])
        converted[rows] = equation.to_suvr(values[rows]) if inverse else equation.to_centiloid(values[rows])
    centiloids = values if inverse else converted
    stems = [region_of(title) or re.sub(r"(?i)^(suvr|centiloids?)(_|$)", "", title) or SUMMARY for title in titles]
    stems = stems if len(set(stems)) == len(stems) else titles
    added = {
        f"{'suvr' if inverse else 'centiloid'}_{stem}": column for stem, column in zip(stems, converted.T, strict=True)
    }
    if scaled:
        added |= {
            f"scaled_{stem}": column
            for stem, column in zip(stems, common_scale(used).to_suvr(centiloids).T, strict=True)
        }
    new, main = pd.DataFrame(added).round(6), stems.index(SUMMARY) if SUMMARY in stems else 0
    cutoffs, suvr = np.array([one.cutoff for one in equations], float), (converted if inverse else values)[:, main]
    if SUMMARY in stems and np.isfinite(cutoffs).any():
        new["amyloid_positive"] = pd.Series(suvr > cutoffs, dtype="Int64").mask(np.isnan(suvr + cutoffs))
    if any(region_of(title) not in (None, SUMMARY) for title in titles):
        notes.append("Regions reuse the equation of the summary region, which was not calibrated for them.")
    new.columns = [name + "_new" * (name in table.header) for name in new]

    output.check("centiloid.tsv")
    output.discard("report.html", "summary.json")
    output.table("centiloid.tsv", pd.concat([with_columns(table, [], values[:, :0]), new], axis=1), exact=True)
    results = {"scans": len(values), "columns": list(new), "equations": equations_table(used).to_dict("records")}
    output.summary("centiloid", results, {"inverse": inverse, "scaled": scaled}, notes)
    answer = conversion_answer(equations, inverse)
    output.text("report.html", conversion_report(answer, equations, centiloids[:, main], titles[main], scaled, notes))
    return answer


def _check_range(values: Array, titles: list[str], inverse: bool) -> None:
    import pandas as pd

    for title, (_, column) in zip(titles, pd.DataFrame(values).items(), strict=True):
        if not inverse and column.abs().max() > 20:
            raise InputError(
                f"{title!r} reaches {column.abs().max():g}, which is no SUVR. Pick SUVRs, or give --inverse."
            )
        if inverse and column.count() > 4 and column.dropna().between(0.5, 4).all():
            raise InputError(f"{title!r} lies between 0.5 and 4, as SUVRs do. Pick Centiloids, or leave out --inverse.")
    if pd.isna(values).all():
        raise InputError(f"{titles[0]!r} holds no number. Pick the columns with --columns.")
