"""Levels 1 and 2 of ``positra centiloid``."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from positra.cli.centiloid import describe_scans
from positra.cli.cohort_input import Scale
from positra.core.errors import InputError, blame
from positra.core.typing import Mask
from positra.io.equations import equations_table
from positra.io.layouts import Layout
from positra.io.output import Output
from positra.io.tables import Table
from positra.report.centiloid import calibration_answer, calibration_report, criteria_table
from positra.uptake.calibration import calibrate_tracer, validate_pipeline


class Level(NamedTuple):
    """Which level, the column to compare with, where the young controls are marked, and the new pipeline's name."""

    number: int
    against: str
    group: str | None
    young: str | None
    name: str | None


def calibrate(
    output: Output, layout: Layout, columns: list[int], tracer: str | None, scale: Scale, level: Level, notes: list[str]
) -> str:
    """Write the criteria, and the equations that meet them. Returns the verdict."""
    table = layout.table
    if len(columns := [i for i in columns if i != table.column(level.against)]) != 1:
        raise InputError(
            f"{table.path}: level {level.number} takes one column of your own SUVR. Name it with --columns."
        )
    (suvr, against), young = table.numbers([*columns, table.column(level.against)]), _young(table, level)
    scans = describe_scans(layout, columns, "PiB" if level.number == 1 else tracer)
    pipelines = scans["pipeline"].dropna().unique() if "pipeline" in scans else []
    pipeline = level.name or (pipelines[0] if len(pipelines) == 1 else "local")
    with blame(table.path):
        if level.number == 1:
            stated = scans["reference"].dropna().unique() if "reference" in scans else []
            if not (reference := scale.reference or (len(stated) == 1 and stated[0])):
                raise InputError("level 1 compares with the anchors of one reference region. Give --reference.")
            found = [validate_pipeline(suvr, against, young, reference=reference, pipeline=pipeline)]
        else:
            pib, found = scale.for_scans(pd.DataFrame({"tracer": ["PiB"]}))[0], []
            for name, rows in scans.groupby("tracer").indices.items():
                own = scans["reference"].iloc[rows[0]] if "reference" in scans else None
                with blame(name):
                    options = {"tracer": name, "pipeline": pipeline, "reference": own}
                    found.append(calibrate_tracer(against[rows], suvr[rows], pib, young=young[rows], **options))
    output.check("criteria.tsv")
    output.discard("report.html", "summary.json", "equations.tsv")
    output.table("criteria.tsv", criteria_table(found))
    if accepted := [one.equation for one in found if one.accepted]:
        output.table("equations.tsv", equations_table(accepted))
    lines = [
        {"tracer": one.equation.tracer, "accepted": one.accepted, "n": len(one.x), "m": one.slope, "b": one.intercept}
        | {"r2": one.r2, "cl_slope": one.equation.slope, "cl_intercept": one.equation.intercept}
        | {"young_sd_ratio": one.young_sd_ratio}
        for one in found
    ]
    results = {"accepted": len(accepted) == len(found), "calibrations": lines}
    output.summary("centiloid", results, {"level": level.number, "name": pipeline}, notes)
    output.text("report.html", calibration_report(level.number, found, notes))
    return calibration_answer(level.number, found)


def _young(table: Table, level: Level) -> Mask:
    cells = [cell.casefold() for cell in table.texts(table.column(level.group or "group"))]
    pattern = re.escape(level.young.casefold()) if level.young else r"young.*|yc([^a-z].*)?|yhc"
    if not (young := np.array([bool(re.fullmatch(pattern, cell)) for cell in cells])).any():
        listing = ", ".join(list(dict.fromkeys(cells))[:6])
        raise InputError(
            f"{table.path}: none of the groups ({listing}) is that of the young controls. Name it with --young."
        )
    return young
