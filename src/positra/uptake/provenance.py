"""Choosing Centiloid equations from what is stated about how SUVRs were made."""

from collections.abc import Sequence

import pandas as pd

from positra.core.curves import plain_name
from positra.core.errors import InputError
from positra.uptake.centiloid import EQUATIONS, CentiloidEquation, centiloid_equation, standard_reference
from positra.uptake.tracers import standard_tracer, usual_window

POOLED = "pooled"
_WINDOW_SLACK_MIN = 6.0


def equations_for(
    scans: pd.DataFrame, *, pipeline: str | None, reference: str | None, own: Sequence[CentiloidEquation] = ()
) -> list[CentiloidEquation]:
    """The equation of each scan, among the user's `own` and the published ones.

    `scans` has ``tracer``, and any of ``pipeline``, ``reference``, ``summary_region``, ``window_start_min``,
    ``window_end_min`` and ``harmonized_to``. An argument may fill a gap in these, but not contradict them.
    """
    names = ["tracer", "pipeline", "reference", "summary_region", "window_start_min", "window_end_min", "harmonized_to"]
    facts = scans.reindex(columns=names).astype(object)
    rows = list(facts.where(facts.notna(), None).itertuples(index=False))
    found = {}
    for row in dict.fromkeys(rows):
        tracer = row.tracer if row.harmonized_to is None else _common_tracer(row.harmonized_to)
        mine = [one for one in own if one.tracer.casefold() == tracer.casefold()]
        if len(mine) == 1 and not pipeline:  # a file of equations is itself a statement
            where, method = row.reference or reference or mine[0].reference, mine[0].pipeline
            if row.pipeline and plain_name(row.pipeline) != plain_name(method):
                raise InputError(
                    f"the table's pipeline is {row.pipeline}, but your equation for {tracer} is for {method}. "
                    "Calibrate on SUVRs from the table's pipeline, and give that as --name."
                )
        else:
            where = _settle("reference", row.reference, reference and standard_reference(reference))
            method = _settle("pipeline", row.pipeline, pipeline)
        found[row] = equation = centiloid_equation(tracer, method, where, among=[*own, *EQUATIONS])
        if equation not in own and tracer == row.tracer:
            _check_fit(equation, row.summary_region, row.window_start_min, row.window_end_min)
    return [found[row] for row in rows]


def _common_tracer(batch: str) -> str:
    """Harmonized SUVRs have an equation only if all were mapped onto one tracer."""
    if batch != POOLED:
        return standard_tracer(batch)
    raise InputError(
        "these SUVRs were harmonized onto a scale that is no tracer's, so no equation holds. Convert the original "
        "table, or harmonize with one tracer as --reference."
    )


def _settle(what: str, stated: str | None, given: str | None) -> str:
    if stated and given and plain_name(stated) != plain_name(given):
        raise InputError(f"the table's {what} is {stated}, not {given}. Leave out --{what}, or correct the table.")
    if found := stated or given:
        return found
    known = ", ".join(dict.fromkeys(getattr(one, what) for one in EQUATIONS))
    raise InputError(f"a Centiloid equation holds for one {what} only, and none is stated. Give --{what}: {known}.")


def _check_fit(equation: CentiloidEquation, summary: str | None, start: float | None, end: float | None) -> None:
    family, usual = equation.pipeline.split("-")[0], usual_window(equation.tracer, equation.pipeline)
    remedy = "Measure the SUVR as that pipeline does, or calibrate your own at level 2."
    if summary and summary.casefold() in ("pup", "adni") and summary.casefold() != family:
        raise InputError(f"the summary region is {summary}'s, but the equation is for {equation.pipeline}. {remedy}")
    if start is not None and end is not None and usual and abs(start + end - sum(usual)) > 2 * _WINDOW_SLACK_MIN:
        raise InputError(
            f"{equation.tracer} was measured from {start:g} to {end:g} min, but the equation of {equation.pipeline} "
            f"is for {usual[0]:g} to {usual[1]:g} min. {remedy}"
        )
