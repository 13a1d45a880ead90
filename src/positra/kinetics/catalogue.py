"""The steady-state models by name, with every setting that is not given chosen from the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from positra.core.curves import Curves, plain_name
from positra.core.errors import InputError, UnitError
from positra.core.scan import Scan
from positra.core.typing import Array
from positra.kinetics.choices import Typical, choose_t_star, estimate_delay, estimate_k2_prime, slowest_rate
from positra.kinetics.compartments import FRTM, Bounds, IrreversibleTwoTCM, OneTCM, TwoTCM
from positra.kinetics.fit import Fit
from positra.kinetics.graphical import MA1, MRTM0, Graphical, Logan, LoganRef, Patlak, PatlakRef
from positra.kinetics.input_function import InputFunction, PlasmaModel
from positra.kinetics.model import Model
from positra.kinetics.mrtm import MRTM, MRTM2
from positra.kinetics.spectral import FASTEST_RATE, Spectral
from positra.kinetics.srtm import SRTM, SRTM2
from positra.kinetics.weights import Weights

if TYPE_CHECKING:
    import pandas as pd

# By BIDS label: the class, and the estimate that it is mainly used for.
MODELS: dict[str, tuple[Any, str]] = {
    "SRTM": (SRTM, "bp_nd"),
    "SRTM2": (SRTM2, "bp_nd"),
    "FRTM": (FRTM, "bp_nd"),
    "MRTM0": (MRTM0, "bp_nd"),
    "MRTM1": (MRTM, "bp_nd"),
    "MRTM2": (MRTM2, "bp_nd"),
    "LoganRef": (LoganRef, "bp_nd"),
    "PatlakRef": (PatlakRef, "ki"),
    "1TCM": (OneTCM, "vt"),
    "2TCM": (TwoTCM, "vt"),
    "2TCM3k": (IrreversibleTwoTCM, "ki"),
    "Logan": (Logan, "vt"),
    "MA1": (MA1, "vt"),
    "Patlak": (Patlak, "ki"),
    "Spectral": (Spectral, "vt"),
}
_ALIASES = {"mrtm": "MRTM1", "reflogan": "LoganRef", "refpatlak": "PatlakRef", "sa": "Spectral", "2tcmirr": "2TCM3k"}
_ALIASES |= {plain_name(label): label for label in MODELS}
_OPTIONS = {"k2_prime": "k2'", "t_star_min": "t*", "vb": "blood volume", "glucose_mmol_l": "plasma glucose"}


def model_labels(names: str | Sequence[str]) -> list[str]:
    """The BIDS label of each model's name, in any letter case, once each."""
    words = [word for name in ([names] if isinstance(names, str) else names) for word in name.split(",") if word]
    for word in words or [""]:
        if plain_name(word) not in _ALIASES:
            raise InputError(f"the model {word!r} is unknown. Use one of {', '.join(MODELS)}.")
    return list(dict.fromkeys(_ALIASES[plain_name(word)] for word in words))


def needs_blood(label: str) -> bool:
    return issubclass(MODELS[label][0], PlasmaModel)


@dataclass(kw_only=True)
class Plan:
    """Builds models for one scan. Its fields are the options of `fit_models`.

    Attributes
    ----------
    chosen : dict
        What has been chosen from the data so far, in a sentence each.
    """

    data: Scan | Curves
    mask: ArrayLike | None = None
    reference: ArrayLike | None = None
    blood: InputFunction | None = None
    weights: Weights = "counts"
    k2_prime: float | ArrayLike | None = None
    t_star_min: float | None = None
    vb: float | None = None
    delay_min: float | Literal["scan", "each"] = "scan"
    bounds: Bounds = field(default_factory=dict)
    glucose_mmol_l: float | None = None
    lumped_constant: float = 0.65
    chosen: dict[str, str] = field(default_factory=dict, init=False)

    def models(self, names: str | Sequence[str]) -> dict[str, Model]:
        """The models by label. An option that none of them has is an error, not ignored."""
        if not isinstance(self.data, Scan | Curves):
            raise InputError("the data have no frame times. Give a Scan or Curves.")
        labels = model_labels(names)
        taken = {name for label in labels for name in _options_of(label)}
        for name, words in _OPTIONS.items():
            if getattr(self, name) is not None and name not in taken:
                users = ", ".join(label for label in MODELS if name in _options_of(label))
                raise InputError(f"{words} is given, but only these models use it: {users}. Leave it out.")
        for name in set(self.bounds) - {name for label in labels for name in _bounded(label)}:
            raise InputError(f"none of these models has bounds on {name!r}. Leave it out, or check its spelling.")
        if self.delay_min != "scan" and "delay_min" not in taken:
            raise InputError("a delay is given, but only plasma models use it. Leave it out.")
        for label in labels:
            if (self.blood if needs_blood(label) else self.reference) is None:
                need = "blood samples (--blood)" if needs_blood(label) else "a reference region (--reference)"
                raise InputError(f"{label} needs {need}. Give that, or choose another model.")
        if "blood" in taken:
            self._check_scale()
        return {label: self._build(label) for label in labels}

    @cached_property
    def typical(self) -> Typical:
        return Typical(self.data, self.mask, self.data.frames)

    def _check_scale(self) -> None:
        assert self.blood is not None
        self.blood.check(self.data)
        frames = self.data.frames
        blood = max(curve @ frames.duration_min for curve in self.blood.frame_means(frames))
        ratio = np.percentile(frames.duration_min @ self.typical.steady, 90) / blood
        if not 0.01 < ratio < 100:
            raise UnitError(
                f"the tissue holds {ratio:.3g} times the activity of the blood, which is implausible. "
                "Check the unit that each states: Bq/mL and kBq/mL are often confused."
            )

    @cached_property
    def _k2_prime(self) -> float:
        if self.k2_prime is not None and not np.ndim(self.k2_prime):
            return float(np.asarray(self.k2_prime))
        srtm = SRTM(self.data.frames, reference=np.asarray(self.reference), weights=self.weights)
        if self.k2_prime is None:
            self.chosen["k2_prime"] = "k2' was the median of SRTM's estimates in the curves with the most binding."
            return estimate_k2_prime(srtm, self.typical.curves)
        self.chosen["k2_prime"] = "k2' was SRTM's estimate in a chosen region."
        return estimate_k2_prime(srtm, Typical(self.k2_prime, None, self.data.frames).curves)

    @cached_property
    def _delay_min(self) -> float:
        assert self.blood is not None
        if not isinstance(self.delay_min, str):
            return float(self.delay_min)
        if self.delay_min not in ("scan", "each"):
            raise InputError(f"the delay is {self.delay_min!r}. Give minutes, 'scan' or 'each'.")
        found = estimate_delay(self.data.frames, self.blood, self.typical.steady.mean(axis=1), self.vb, self.weights)
        if found is not None:
            self.chosen["delay_min"] = (
                "The scan's delay was that at which spectral analysis fitted its mean curve best."
            )
        return found or 0.0

    def _build(self, label: str) -> Model:
        kind, takes, frames = MODELS[label][0], _options_of(label), self.data.frames
        options: dict[str, Any] = {"weights": self.weights}
        for name in takes & {"reference", "blood", "vb", "t_star_min", "glucose_mmol_l", "lumped_constant"}:
            options |= {} if getattr(self, name) is None else {name: getattr(self, name)}
        if "k2_prime" in takes:
            options["k2_prime"] = self._k2_prime
        if "blood" in takes:
            options |= {"delay_min": self._delay_min, "tissue": self.typical.mean}
        bounds = {name: limits for name, limits in self.bounds.items() if name in _bounded(label)}
        if "bounds" in takes:
            options["bounds"] = bounds
            if "blood" in takes and (self.delay_min == "each" or "delay_min" in bounds):
                bounds.setdefault("delay_min", (self._delay_min - 0.5, self._delay_min + 0.5))
                options["delay_min"] = None
        elif bounds:
            options |= {f"{name}_range": limits for name, limits in bounds.items()}
        elif kind is Spectral and len(frames) >= 8:
            self.chosen["rate"] = "The slowest rate of the spectrum was set below those that 2TCM finds in the tissue."
            options["rate_range"] = (slowest_rate(TwoTCM(frames, **options), self.typical.steady), FASTEST_RATE)
        if issubclass(kind, Graphical) and self.t_star_min is None:
            self.chosen["t_star_min"] = "t* was the earliest start whose estimate agreed with those of all later ones."
            build = lambda t_star: kind(frames, t_star_min=t_star, **options)  # noqa: E731
            return build(choose_t_star(build, frames, self.typical.steady))
        return kind(frames, **options)


def _options_of(label: str) -> set[str]:
    # MRTM with a k2' would be MRTM2.
    return set(signature(MODELS[label][0]).parameters) - ({"k2_prime"} if label == "MRTM1" else set())


def _bounded(label: str) -> set[str]:
    ranges = {name.removesuffix("_range") for name in _options_of(label) if name.endswith("_range")}
    return ranges | set(getattr(MODELS[label][0], "default_bounds", ()))


def fit_models(data: Scan | Curves, models: str | Sequence[str], **options: Any) -> dict[str, Fit]:
    """Fit one or more steady-state models, choosing from the data whatever is not given.

    Parameters
    ----------
    data : Scan or Curves
    models : str or sequence of str
        Names such as ``"SRTM2"`` or ``["1TCM", "2TCM", "MA1"]``.
    mask : array_like of bool, optional
    reference : array_like, shape (n_frames,), optional
        The curve that reference models need.
    blood : InputFunction, optional
        The input that plasma models need.
    weights : "counts", "uniform" or array_like of shape (n_frames,)
    k2_prime : float or array_like of shape (n_frames,), optional
        Per minute, or the curve of a region to estimate it in. The default estimates it from `data`.
    t_star_min : float, optional
        The default is chosen for each graphical method; MRTM1 and MRTM2 then use all frames.
    vb : float, optional
        Fixes the blood volume. Otherwise it is fitted, or zero in Logan, MA1 and Patlak.
    delay_min : float, "scan" or "each"
        "scan" fits one delay to the mean curve. With "each", compartment models refit it in every curve.
    bounds : mapping of str to (float, float), optional
        On the parameters of compartment models and FRTM, on ``k2a`` of SRTM and SRTM2, or on Spectral's ``rate``.
    glucose_mmol_l, lumped_constant : float, optional
        For the metabolic rate of glucose.

    Returns
    -------
    dict of str to Fit
        By BIDS label. What was chosen is on each fit's model, as in ``fit.model.t_star_min``.
    """
    plan = Plan(data=data, **options)
    return {label: model.fit(data, plan.mask) for label, model in plan.models(models).items()}


def rivals(models: Mapping[str, Model]) -> list[str]:
    """The largest set of two or more models whose AICc compare: fitted to activity, with the same weights.

    MRTM and MA1 predict a curve from its own integral, so their residuals compare only with each other's.
    """

    def alike(one: Model, other: Model) -> bool:
        return isinstance(one, MRTM | MA1) == isinstance(other, MRTM | MA1) and np.allclose(one.weights, other.weights)

    fair = {label: model for label, model in models.items() if getattr(model, "fits_activity", True)}
    groups = [[label for label, other in fair.items() if alike(one, other)] for one in fair.values()]
    largest = max(groups, key=len, default=[])
    return largest if len(largest) > 1 else []


def preferred(criteria: Sequence[Array]) -> Array:
    """The position of the least AICc, counted from 1; 0 where every fit failed."""
    least, best = np.full(np.shape(criteria[0]), np.inf, np.float32), np.zeros(np.shape(criteria[0]), np.uint8)
    for i, aicc in enumerate(criteria):
        best[aicc < least] = i + 1
        least = np.fmin(least, aicc)
    return best


def compare_fits(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """One row per curve with each model's main outcome and, where AICc compare, the distance from the best.

    Parameters
    ----------
    fits : mapping of str to Fit
        Of the same curves, by BIDS label, as from `fit_models`.
    """
    from positra.kinetics.fit import LABELS

    tables = {label: fit.to_frame() for label, fit in fits.items()}
    first = next(iter(tables.values()))
    result = first[[name for name in ("index", "name", "i", "j", "k") if name in first]].copy()
    for label, table in tables.items():
        outcome = LABELS[MODELS[model_labels(label)[0]][1]]
        result[f"{label}_{outcome}"] = table[outcome]
    if labels := rivals({label: fit.model for label, fit in fits.items()}):
        criteria = np.array([tables[label]["AICc"] for label in labels])
        with np.errstate(invalid="ignore"):
            for label, distance in zip(labels, criteria - np.fmin.reduce(criteria), strict=True):
                result[f"{label}_dAICc"] = distance
        result["preferred"] = np.array(["", *labels])[preferred(list(criteria))]
    return result
