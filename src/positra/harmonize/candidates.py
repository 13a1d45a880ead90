"""The ways of pooling two tracers that the agreement study and the trial simulation compare."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from positra.core.errors import InputError, InputWarning
from positra.core.typing import Array
from positra.harmonize.base import Harmonizer, Names
from positra.harmonize.catalogue import HARMONIZERS
from positra.harmonize.design import Layout
from positra.harmonize.peace import peace_is_installed
from positra.uptake.centiloid import CentiloidEquation, common_scale
from positra.uptake.traits import code_apoe, code_sex

COVARIATES = ("age", "sex", "apoe")
CROSS_SECTIONAL = ("raw", "centiloid", "combat", "combat-covariates", "gam", "covbat", "peace", "peace-covariates")
LONGITUDINAL = ("longitudinal", "longitudinal-covariates")
ON_REQUEST = ("longitudinal-reml",)
Equations = Mapping[str, CentiloidEquation]


class FixedScale(Harmonizer):
    """The scaled Centiloid: each tracer's equation, then back to SUVR on the tracers' mean scale.

    Without equations, values stay as they are.
    """

    label: ClassVar[str] = "Centiloid"
    covariates = categorical = ()

    def __init__(self, batch: str, *, equations: Equations | None = None, features: Names | None = None) -> None:
        self.batch, self.equations, self.features = batch, equations, features

    def fit_arrays(self, values: Array, layout: Layout) -> None:
        ends = np.tile([0.0, 1.0], (len(self.design_.batches), 1))
        if self.equations:
            equations = [self.equations[tracer] for tracer in self.design_.batches]
            ends = np.array([one.to_suvr(common_scale(equations).to_centiloid([0, 1])) for one in equations])
        self.shift_, self.scale_ = ends[:, :1], np.diff(ends)

    def apply_arrays(self, values: Array, layout: Layout) -> Array:
        return (values - self.shift_[layout.batch]) / self.scale_[layout.batch]

    def methods(self) -> str:
        listing = "; ".join(f"{one.tracer}: {one}, {one.source}" for one in (self.equations or {}).values())
        if not listing:
            return "SUVRs were left as they were."
        return f"Centiloids (Klunk et al. 2015; {listing}) were mapped back to the tracers' mean SUVR scale."


def candidates(
    names: Sequence[str] | None,
    offered: Sequence[str],
    scans: pd.DataFrame,
    features: Sequence[str],
    *,
    equations: Equations | None,
    seed: int,
) -> dict[str, Harmonizer]:
    """Unfitted harmonizers by name, with ``"raw"`` first. The default is all that `scans` and `equations` allow."""
    covariates = [name for name in COVARIATES if name in scans and scans[name].nunique() > 1]
    known = all(tracer in (equations or {}) for tracer in scans["tracer"].unique())
    found: dict[str, Harmonizer] = {}
    left_out: dict[str, list[str]] = {}
    for name in dict.fromkeys(["raw", *(names or [name for name in offered if name not in ON_REQUEST])]):
        if name not in offered:
            raise InputError(f"there is no method {name!r} here. Choose from {', '.join(offered)}.")
        kind, _, variant = name.partition("-")
        lacks = {
            "a Centiloid equation for each tracer": kind == "centiloid" and not known,
            "age, sex or APOE": variant == "covariates" and not covariates,
            "age": kind == "gam" and "age" not in covariates,
            "the learn extra": kind == "peace" and not peace_is_installed(),
        }
        if lack := next((what for what, lacking in lacks.items() if lacking), None):
            if names:
                raise InputError(f"the method {name} needs {lack}. Supply that, or leave the method out.")
            left_out.setdefault(lack, []).append(name)
        elif kind in ("raw", "centiloid"):
            found[name] = FixedScale("tracer", equations=None if kind == "raw" else equations, features=features)
        else:
            own: dict[str, dict[str, Any]] = {
                "gam": {"smooth": ["age"]},
                "longitudinal": {"subject": "subject", "residual": "reml" if variant == "reml" else "msr"},
                "peace": {"random_state": seed, "reference": "PiB" if (scans["tracer"] == "PiB").any() else None},
            }
            kept = covariates if variant == "covariates" or kind == "gam" else []
            found[name] = HARMONIZERS[kind]("tracer", features=features, covariates=kept, **own.get(kind, {}))
    for lack, left in left_out.items():
        warnings.warn(f"the cohort: without {lack}, {' and '.join(left)} cannot run.", InputWarning, stacklevel=3)
    return found


def two_tracers(
    cohort: pd.DataFrame, features: Sequence[str] | None, tracers: Sequence[str] | None, *, covariates: bool = True
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The usable scans of two tracers, the features (by default ``suvr_*``), and the tracers, with PiB first."""
    features = list(() if features is None else features) or [name for name in cohort if str(name).startswith("suvr_")]
    if absent := [name for name in ("subject", "tracer", "day", *(features or ["suvr_*"])) if name not in cohort]:
        raise InputError(f"the cohort has no column {absent[0]!r}. Give subject, tracer, day and the SUVRs.")
    held = sorted(cohort["tracer"].dropna().unique(), key=lambda name: (name != "PiB", str(name).casefold()))
    tracers = list(held if tracers is None else tracers)
    if len(set(tracers)) != 2 or len(tracers) != 2 or not set(tracers) <= set(held):
        raise InputError(
            f"two tracers are needed, and the cohort holds {', '.join(map(str, held))}. Name two of these."
        )
    cohort = cohort[cohort["tracer"].isin(tracers)].dropna(axis=1, how="all")
    if empty := [name for name in features if name not in cohort or cohort.groupby("tracer")[name].count().min() < 3]:
        message = f"the cohort: {len(empty)} features, such as {empty[0]}, lack values for a tracer and are left out."
        warnings.warn(message, InputWarning, stacklevel=3)
        if not (features := [name for name in features if name not in empty]):
            raise InputError("no feature has three values for each tracer. Check the columns.")
    needed = ["subject", "day", *(name for name in COVARIATES if name in cohort and covariates)]
    gaps = cohort.reindex(columns=needed).isna()
    if (lost := gaps.any(axis=1)).any():
        what = f"{lost.sum()} of {len(lost)} scans lack {' or '.join(gaps.columns[gaps.any()])}"
        if len(gone := np.setdiff1d(tracers, cohort["tracer"][~lost])):
            raise InputError(f"{what}, and none with {gone[0]} is left. Fill these in, or remove the column.")
        warnings.warn(f"the cohort: {what}, and are left out.", InputWarning, stacklevel=3)
    coded = {name: code(cohort[name]) for name, code in (("sex", code_sex), ("apoe", code_apoe)) if name in cohort}
    return cohort.assign(**coded)[~lost].reset_index(drop=True), features, tracers
