"""Options and reading that the commands on amyloid cohorts share."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from positra.cli.common import Several
from positra.core.errors import InputError, InputWarning, blame

if TYPE_CHECKING:
    import pandas as pd

    from positra.uptake.centiloid import CentiloidEquation

Words = Annotated[tuple[str, ...], Several]
SIMULATED = "These data are simulated."


@Parameter(name="*")
@dataclass(kw_only=True)
class Scale:
    """
    Parameters
    ----------
    pipeline
        What made the SUVRs: standard, avid, adni-older, adni-newer, pup, pup-rsf, pup-bp or pup-bp-rsf.
    reference
        Their reference region: whole-cerebellum, cerebellar-cortex, whole-cerebellum-brainstem or pons.
    equations
        Your own Centiloid equations, as in the equations.tsv of a calibration.
    """

    pipeline: str | None = None
    reference: str | None = None
    equations: Path | None = None

    @property
    def rsf(self) -> bool:
        return "rsf" in (self.pipeline or "").casefold()

    def for_scans(self, scans: pd.DataFrame) -> list[CentiloidEquation]:
        from positra.io.equations import load_equations
        from positra.uptake.provenance import equations_for

        own = load_equations(self.equations) if self.equations else []
        return equations_for(scans, pipeline=self.pipeline, reference=self.reference, own=own)

    def by_tracer(self, scans: pd.DataFrame) -> dict[str, CentiloidEquation] | None:
        """None if nothing states a pipeline, or if only the table does and that has no equations."""
        try:
            pairs = set(zip(scans["tracer"], self.for_scans(scans), strict=True))
        except InputError as error:
            if self.pipeline or self.equations:
                raise
            if "pipeline" in scans:
                warnings.warn(f"the cohort: {error}", InputWarning, stacklevel=1)
            return None
        if len(dict(pairs)) < len(pairs):
            raise InputError("one tracer's scans come from several pipelines. Keep one pipeline for each tracer.")
        return dict(pairs)


@Parameter(name="*")
@dataclass(kw_only=True)
class Columns:
    """
    Parameters
    ----------
    features
        Columns of SUVR, by name or glob. The default is all that name a FreeSurfer region or the summary.
    participants
        A table with each person's age, sex and APOE.
    column
        Columns that are not found by themselves, as in subject=Code date=When. The roles are subject, tracer,
        date, day, years, age, sex, apoe and cdr.
    tracers
        The two to use, if the table has more.
    """

    features: Words = ()
    participants: Path | None = None
    column: Words = ()
    tracers: tuple[str, str] | None = None

    def load(self, tables: Sequence[Path], scale: Scale, notes: list[str]) -> tuple[pd.DataFrame, list[str]]:
        """The scans of the chosen tracers, and their features."""
        from positra.io.amyloid import load_cohort

        named = pairs_of(self.column, "--column", "subject=Code")
        scans = load_cohort(
            *tables, participants=self.participants, features=self.features, columns=named, rsf=scale.rsf
        )
        with blame(tables[0]):
            if "day" not in scans:
                raise InputError("nothing says when each scan was made. Add a column named date, day or years.")
            if chosen := self.chosen(scans):
                scans = scans[scans["tracer"].isin(chosen)]
        notes += [SIMULATED] * is_simulated(scans)
        features, scans.attrs = scans.attrs["features"], {}
        return scans, features

    def chosen(self, scans: pd.DataFrame) -> list[str] | None:
        return self.tracers and [tracer_in(scans, name) for name in self.tracers]


def tracer_in(scans: pd.DataFrame, name: str) -> str:
    """A tracer as the table spells it."""
    from positra.uptake.tracers import standard_tracer

    held = {tracer.casefold(): tracer for tracer in scans["tracer"].unique()}
    if (key := standard_tracer(name).casefold()) not in held:
        raise InputError(f"no scan used {name!r}. The tracers are {', '.join(held.values())}.")
    return held[key]


def pairs_of(words: Sequence[str], option: str, example: str) -> dict[str, str]:
    parts = [word.partition("=") for word in words]
    if not all(key and value for key, _, value in parts):
        raise InputError(f"{option} is {' '.join(words)!r}. Give pairs such as {example}.")
    return {key: value for key, _, value in parts}


def is_simulated(scans: pd.DataFrame) -> bool:
    return "simulated" in scans and bool((scans["simulated"] == "yes").any())


def summary_kind(scans: pd.DataFrame) -> str:
    """Whose summary regions the table uses."""
    return "adni" if "summary_region" in scans and (scans["summary_region"] == "adni").all() else "pup"


def positive_above(
    words: Sequence[str], scans: pd.DataFrame, equations: dict[str, CentiloidEquation] | None, or_else: str
) -> dict[str, float]:
    """Each tracer's cut-off, from --cutoffs or its equation."""
    limits = {tracer: one.cutoff for tracer, one in (equations or {}).items() if one.cutoff is not None}
    for name, text in pairs_of(words, "--cutoffs", "PiB=1.31").items():
        tracer = tracer_in(scans, name)
        try:
            limits[tracer] = float(text)
        except ValueError:
            raise InputError(f"the cut-off of {name} is {text!r}. Give a number, such as 1.31.") from None
    if lacking := sorted(set(scans["tracer"]) - set(limits)):
        raise InputError(
            f"no cut-off says which {lacking[0]} scans are amyloid-positive. Give --cutoffs {lacking[0]}=SUVR, or a "
            f"--pipeline that has one{or_else}."
        )
    return limits
