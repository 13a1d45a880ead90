"""Putting a pipeline or a tracer on the Centiloid scale (Klunk et al. 2015)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import InputError
from positra.core.typing import Array, Mask
from positra.uptake.centiloid import ANCHORS, CentiloidEquation, standard_reference


class Criterion(NamedTuple):
    """A figure, and the range in which it is acceptable."""

    name: str
    value: float
    low: float
    high: float = np.inf

    @property
    def met(self) -> bool:
        return bool(self.low <= self.value <= self.high)


@dataclass(frozen=True, eq=False)
class Calibration:
    """An equation, the line ``y = slope * x + intercept`` that justifies it, and the criteria that it must meet.

    `young_sd_ratio` is the SD of Centiloids in young controls over that with PiB, at level 2.
    """

    equation: CentiloidEquation
    x: Array
    y: Array
    slope: float
    intercept: float
    r2: float
    criteria: list[Criterion]
    young_sd_ratio: float = np.nan

    @property
    def accepted(self) -> bool:
        return all(criterion.met for criterion in self.criteria)


def validate_pipeline(
    suvr: ArrayLike, published_centiloid: ArrayLike, young: ArrayLike, *, reference: str, pipeline: str = "local"
) -> Calibration:
    """Level 1: does a pipeline reproduce the published Centiloids of the 79 GAAIN PiB scans?

    Parameters
    ----------
    suvr, published_centiloid : array_like, shape (n_scans,)
    young : array_like of bool, shape (n_scans,)
        True for the young controls, and False for the patients. Their mean SUVRs become 0 and 100.
    """
    suvr, published, young = _complete(suvr, published_centiloid, young)
    reference = standard_reference(reference)
    if young.all() or not young.any() or not suvr[young].mean() < suvr[~young].mean():
        raise InputError("level 1 needs young controls, and patients with a higher SUVR. Check the groups.")
    anchors = float(suvr[young].mean()), float(suvr[~young].mean())
    equation = CentiloidEquation.from_anchors("PiB", pipeline, reference, *anchors, "level-1 validation")
    local = equation.to_centiloid(suvr)
    slope, intercept, r2 = _line(published, local)
    criteria = [
        Criterion("slope", slope, 0.98, 1.02),
        Criterion("intercept", intercept, -2, 2),
        Criterion("R2", r2, 0.98),
    ]
    criteria += [Criterion("young controls", young.sum(), 34, 34), Criterion("patients", (~young).sum(), 45, 45)]
    for group, own, theirs in zip(("young controls", "patients"), anchors, ANCHORS.get(reference, ()), strict=False):
        criteria.append(Criterion(f"SUVR of {group}, % from published", 100 * (own / theirs - 1), -2, 2))
    return Calibration(equation, published, local, slope, intercept, r2, criteria)


def calibrate_tracer(
    pib_suvr: ArrayLike,
    suvr: ArrayLike,
    pib_equation: CentiloidEquation,
    *,
    tracer: str,
    pipeline: str = "local",
    reference: str | None = None,
    young: ArrayLike | None = None,
) -> Calibration:
    """Level 2: the equation of another tracer or method, from people who had both scans.

    The new SUVR is regressed on PiB's and the line inverted. The reverse would shrink the scale by R2.

    Parameters
    ----------
    pib_suvr, suvr : array_like, shape (n_people,)
    pib_equation : CentiloidEquation
        The one that holds for `pib_suvr`.
    reference : str, optional
        That of `suvr`, if it is not that of `pib_suvr`.
    young : array_like of bool, optional
        Who is a young control. Without it, the criterion on their number is not met.
    """
    pib, suvr, young = _complete(pib_suvr, suvr, np.zeros(np.shape(suvr), bool) if young is None else young)
    slope, intercept, r2 = _line(pib, suvr)
    if not slope > 0:
        raise InputError("the new SUVR does not rise with PiB's. Check that each row holds one person's two scans.")
    anchors = (slope * pib_equation.to_suvr([0, 100]) + intercept).tolist()
    reference = standard_reference(reference or pib_equation.reference)
    equation = CentiloidEquation.from_anchors(
        tracer, pipeline, reference, anchors[0], anchors[1], "level-2 calibration"
    )
    criteria = [
        Criterion("R2", r2, 0.7),
        Criterion("people", len(pib), 25),
        Criterion("young controls", young.sum(), 10),
    ]
    criteria.append(Criterion("other people", (~young).sum(), 15))
    ratio = suvr[young].std() / slope / pib[young].std() if young.sum() > 1 and np.ptp(pib[young]) else np.nan
    return Calibration(equation, pib, suvr, slope, intercept, r2, criteria, float(ratio))


def _complete(first: ArrayLike, second: ArrayLike, young: ArrayLike) -> tuple[Array, Array, Mask]:
    first, second, young = np.asarray(first, float), np.asarray(second, float), np.asarray(young)
    if first.ndim != 1 or not first.shape == second.shape == young.shape or young.dtype != bool:
        raise InputError("the values and the groups do not line up. Give two numbers and a bool for each person.")
    whole = np.isfinite(first + second)
    if whole.sum() < 3 or not np.ptp(first[whole]) or not np.ptp(second[whole]):
        raise InputError(
            f"{whole.sum()} people with both values do not define a line. Give more, with a range of SUVR."
        )
    return first[whole], second[whole], young[whole]


def _line(x: Array, y: Array) -> tuple[float, float, float]:
    slope, intercept = np.polyfit(x, y, 1)
    return float(slope), float(intercept), float(np.corrcoef(x, y)[0, 1] ** 2)
