"""The Centiloid scale and its published equations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from positra.core.curves import plain_name
from positra.core.errors import InputError
from positra.core.typing import Array
from positra.uptake.tracers import standard_tracer

# Mean PiB SUVR of the GAAIN young controls and patients under the standard pipeline.
ANCHORS = {
    "whole-cerebellum": (1.009, 2.076),
    "cerebellar-cortex": (1.170, 2.428),
    "whole-cerebellum-brainstem": (0.959, 1.962),
    "pons": (0.761, 1.535),
}
_OTHER_NAMES = {"wc": "whole-cerebellum", "wcb": "whole-cerebellum-brainstem"}
_OTHER_NAMES |= dict.fromkeys(["cg", "cerebellargrey", "cerebellargray", "cerebellumcortex"], "cerebellar-cortex")


@dataclass(frozen=True)
class CentiloidEquation:
    """``CL = slope * SUVR + intercept``, for one tracer, pipeline and reference region.

    `cutoff` is the published SUVR above which a scan is amyloid-positive, where there is one.
    """

    tracer: str
    pipeline: str
    reference: str
    slope: float
    intercept: float
    source: str = ""
    cutoff: float | None = None

    @classmethod
    def from_anchors(
        cls, tracer: str, pipeline: str, reference: str, young: float, patients: float, source: str = ""
    ) -> CentiloidEquation:
        """The equation that puts one SUVR at 0 and another at 100."""
        return cls(tracer, pipeline, reference, 100 / (patients - young), -100 * young / (patients - young), source)

    def to_centiloid(self, suvr: ArrayLike) -> Array:
        """Never clipped: values below 0 and above 100 are part of the scale."""
        return self.slope * np.asarray(suvr, float) + self.intercept

    def to_suvr(self, centiloid: ArrayLike) -> Array:
        return (np.asarray(centiloid, float) - self.intercept) / self.slope

    def __str__(self) -> str:
        measure = "BP" if "bp" in self.pipeline.split("-") else "SUVR"
        return f"CL = {self.slope:.5g} x {measure} {'-' if self.intercept < 0 else '+'} {abs(self.intercept):.5g}"


_WHOLE, _CORTEX, _OASIS = "whole-cerebellum", "cerebellar-cortex", "OASIS-3 data dictionary 2.3"
EQUATIONS = (
    *(
        CentiloidEquation.from_anchors("PiB", "standard", name, *at, "Klunk et al. 2015")
        for name, at in ANCHORS.items()
    ),
    CentiloidEquation("florbetapir", "standard", _WHOLE, 175.0, -182.0, "Navitsky et al. 2018"),
    CentiloidEquation("florbetaben", "standard", _WHOLE, 153.4, -154.9, "Rowe et al. 2017"),
    CentiloidEquation("flutemetamol", "standard", _WHOLE, 121.42, -121.16, "Battle et al. 2018"),
    CentiloidEquation("NAV4694", "standard", _WHOLE, 85.2, -87.6, "Rowe et al. 2016"),
    CentiloidEquation("florbetapir", "avid", _WHOLE, 183.0, -177.0, "Navitsky et al. 2018"),
    CentiloidEquation("florbetapir", "adni-older", _WHOLE, 196.9, -196.03, "ADNI methods notes", 1.11),
    CentiloidEquation("florbetaben", "adni-older", _WHOLE, 159.08, -151.65, "ADNI methods notes", 1.08),
    CentiloidEquation("florbetapir", "adni-newer", _WHOLE, 188.22, -189.16, "ADNI methods notes", 1.11),
    CentiloidEquation("florbetaben", "adni-newer", _WHOLE, 157.15, -151.87, "ADNI methods notes", 1.08),
    CentiloidEquation("PiB", "pup", _CORTEX, 111.8, -119.3, _OASIS, 1.31),
    CentiloidEquation("florbetapir", "pup", _CORTEX, 163.6, -181.0, _OASIS, 1.24),
    CentiloidEquation("PiB", "pup-rsf", _CORTEX, 45.0, -47.5, _OASIS, 1.42),
    CentiloidEquation("florbetapir", "pup-rsf", _CORTEX, 53.6, -43.2, _OASIS, 1.19),
    CentiloidEquation("PiB", "pup-bp", _CORTEX, 126.7, -4.4, _OASIS, 0.18),
    CentiloidEquation("PiB", "pup-bp-rsf", _CORTEX, 53.9, -4.7, _OASIS, 0.37),
)


def standard_reference(name: str) -> str:
    """One name for all spellings of a reference region. Any other name comes back as it is."""
    known = {plain_name(reference): reference for reference in ANCHORS} | _OTHER_NAMES
    return known.get(plain_name(name), name.strip())


def centiloid_equation(
    tracer: str, pipeline: str, reference: str, *, among: Iterable[CentiloidEquation] = EQUATIONS
) -> CentiloidEquation:
    """The equation for exactly this tracer, pipeline and reference region. No other stands in for it.

    Examples
    --------
    >>> round(float(centiloid_equation("AV45", "pup", "cerebellar-cortex").to_centiloid(1.24)), 1)
    21.9
    """
    tracer, among = standard_tracer(tracer), list(among)
    own = [equation for equation in among if equation.tracer.casefold() == tracer.casefold()]
    wanted = plain_name(pipeline), plain_name(standard_reference(reference))
    for equation in own:
        if (plain_name(equation.pipeline), plain_name(equation.reference)) == wanted:
            return equation
    known = [f"{one.pipeline} with {one.reference}" for one in own] or dict.fromkeys(one.tracer for one in among)
    raise InputError(
        f"there is no Centiloid equation for {tracer!r} with the pipeline {pipeline!r} and the reference "
        f"{reference!r}, only for {', '.join(known)}. Use one of these, or calibrate your own at level 2."
    )


def common_scale(equations: Iterable[CentiloidEquation]) -> CentiloidEquation:
    """The scale whose 0 and 100 are the means of these tracers'. Its `to_suvr` gives the scaled Centiloid."""
    young, patients = np.mean([equation.to_suvr([0, 100]) for equation in equations], axis=0)
    return CentiloidEquation.from_anchors("mean", "scaled", "", young, patients)
