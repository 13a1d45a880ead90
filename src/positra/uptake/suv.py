"""Standardized uptake values: body size, and the decay of the injected dose."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array

Normalization = Literal["bw", "lbm", "lbm-james", "lbm-james120", "ibw", "bsa"]
# The unit that a sidecar states, and the words for it.
NORMALIZATIONS = {
    "bw": ("SUV", "body weight"),
    "lbm": ("SUVlbm", "lean body mass (Janmahasatian et al. 2005)"),
    "lbm-james": ("SUVlbm", "lean body mass (James's formula)"),
    "lbm-james120": ("SUVlbm", "lean body mass (James's formula, with 120 for men)"),
    "ibw": ("SUVibw", "ideal body weight"),
    "bsa": ("SUVbsa", "body surface area (Du Bois's formula)"),
}
SUV_UNITS = frozenset(unit for unit, _ in NORMALIZATIONS.values())


@dataclass(frozen=True, kw_only=True)
class Body:
    """What is known of a patient's size. `sex` is "M", "F", or "O" for the mean of both formulas."""

    weight_kg: float | None = None
    height_m: float | None = None
    sex: str | None = None

    def size(self, normalization: str) -> float:
        """What the dose is spread over: grams, or square centimetres for "bsa".

        Examples
        --------
        >>> round(Body(weight_kg=80, height_m=1.8, sex="M").size("lbm"))
        61731
        """
        if normalization not in NORMALIZATIONS:
            raise InputError(f"{normalization!r} is not a kind of SUV. Use one of {', '.join(NORMALIZATIONS)}.")
        if normalization == "bw":
            return 1000 * self._weight()
        if self.height_m is None:
            raise InputError("the patient's height, PatientSize (0010,1020), is missing. Give it with --height-m.")
        if not 0.3 <= self.height_m <= 2.6:
            raise InputError(f"a height of {self.height_m:g} m is not plausible. Give it with --height-m.")
        if normalization == "bsa":
            return float(71.84 * self._weight() ** 0.425 * (100 * self.height_m) ** 0.725)
        if self.sex not in ("M", "F", "O"):
            raise InputError("the patient's sex, PatientSex (0010,0040), is missing. Give it with --sex.")
        male, female = self._masses_kg(normalization, 100 * self.height_m)
        mass = {"M": male, "F": female, "O": (male + female) / 2}[self.sex]
        if mass <= 0:
            raise InputError(f"the formula for {normalization} gives {mass:.1f} kg for this patient. Use lbm or bw.")
        return 1000 * mass

    def _weight(self) -> float:
        if self.weight_kg is None:
            raise InputError("the patient's weight, PatientWeight (0010,1030), is missing. Give it with --weight-kg.")
        if not 0 < self.weight_kg < np.inf:
            raise InputError(f"the patient's weight is {self.weight_kg:g} kg. Give it with --weight-kg.")
        return self.weight_kg

    def _masses_kg(self, normalization: str, height_cm: float) -> tuple[float, float]:
        """The mass of a man and of a woman of this size."""
        if normalization == "ibw":
            return 48.0 + 1.06 * (height_cm - 152), 45.5 + 0.91 * (height_cm - 152)
        weight = self._weight()
        if normalization == "lbm":
            bmi = weight / (height_cm / 100) ** 2
            return 9270 * weight / (6680 + 216 * bmi), 9270 * weight / (8780 + 244 * bmi)
        ratio = (weight / height_cm) ** 2
        return 1.10 * weight - (128 if normalization == "lbm-james" else 120) * ratio, 1.07 * weight - 148 * ratio


def suv_factor(
    body: Body, *, dose_bq: float, elapsed_s: Array | float, half_life_s: float, normalization: Normalization = "bw"
) -> Array:
    """What turns Bq/mL into SUV, for activity stated as of `elapsed_s` after the injection.

    Examples
    --------
    >>> float(suv_factor(Body(weight_kg=70), dose_bq=350e6, elapsed_s=6586, half_life_s=6586))
    0.0004
    """
    if not (0 < dose_bq < np.inf and 0 < half_life_s < np.inf):
        raise InputError(f"the dose is {dose_bq:g} Bq and the half-life {half_life_s:g} s. Give positive numbers.")
    return body.size(normalization) / dose_bq * np.exp2(np.asarray(elapsed_s) / half_life_s)


def mean_activity_time_s(duration_s: Array, half_life_s: float) -> Array:
    """How far into a frame a decaying source has its mean activity: a little before the middle.

    Examples
    --------
    >>> round(float(mean_activity_time_s(np.array(300.0), 6586.2)), 3)
    149.605
    """
    rate = np.log(2) / half_life_s
    return np.log(rate * duration_s / -np.expm1(-rate * duration_s)) / rate
