"""Models of tumour control and of complications in normal tissue."""

import math
from dataclasses import dataclass, fields

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array


def _check_positive(model: "TumourModel | LymanModel") -> None:
    for field in fields(model):
        if not 0 < (value := getattr(model, field.name)) < math.inf:
            raise InputError(f"{field.name.replace('_', '-')} is {value:g}. Give a positive number.")


@dataclass(frozen=True, kw_only=True)
class TumourModel:
    """Poisson control under linear-quadratic cell kill, with radiosensitivity that falls as uptake rises.

    Attributes
    ----------
    fractions : int
        Each voxel gets its dose in this many equal parts.
    alpha : float
        Per Gy, at the lowest uptake.
    alpha_beta : float
        In Gy, at the lowest uptake.
    clonogens_per_ml : float
    resistance : float
        How many times the dose the highest uptake needs for the same effect. It rises linearly with uptake, and
        divides alpha once and beta twice, as an oxygen enhancement ratio does.

    Notes
    -----
    The defaults are round figures, not fitted to any tumour. There is no repopulation and no spread between
    patients, so control rises more steeply with dose than it does in the clinic.
    """

    fractions: int
    alpha: float = 0.3
    alpha_beta: float = 10.0
    clonogens_per_ml: float = 1e7
    resistance: float = 1.25

    def __post_init__(self) -> None:
        _check_positive(self)

    def modifier(self, level: Array | float) -> Array:
        """What dose is divided by at this `level` of uptake, from 0 (lowest) to 1 (highest)."""
        return 1 + (self.resistance - 1) * np.asarray(level)

    def kill(self, effective_gy: Array) -> Array:
        """Minus the logarithm of the surviving fraction."""
        return self.alpha * effective_gy * (1 + effective_gy / (self.fractions * self.alpha_beta))

    def survivors(self, dose_gy: Array, volume_ml: Array | float, level: Array | float = 0.0) -> float:
        """The expected number of clonogens left in parts of these doses, volumes and levels of uptake."""
        return float(self.clonogens_per_ml * np.sum(volume_ml * np.exp(-self.kill(dose_gy / self.modifier(level)))))

    def tcp(self, dose_gy: Array, volume_ml: Array | float, level: Array | float = 0.0) -> float:
        """The probability that no clonogen is left.

        Examples
        --------
        >>> round(TumourModel(fractions=30).tcp(np.array([60.0]), 100.0), 3)
        0.66
        """
        return math.exp(-self.survivors(dose_gy, volume_ml, level))


@dataclass(frozen=True)
class LymanModel:
    """Lyman's model of complications, with the histogram reduced to a generalized equivalent uniform dose.

    Attributes
    ----------
    td50_gy : float
        The uniform dose, in fractions of 2 Gy, that harms half of patients.
    m : float
        The SD of the tolerance dose, as a fraction of `td50_gy`.
    n : float
        The volume effect: near 0 the maximum dose counts, and at 1 the mean.
    alpha_beta : float
        In Gy, to convert each dose to fractions of 2 Gy.
    """

    td50_gy: float
    m: float
    n: float
    alpha_beta: float = 3.0

    def __post_init__(self) -> None:
        _check_positive(self)

    def eud_gy(self, dose_gy: Array, volume_ml: Array, fractions: int) -> float:
        """The generalized equivalent uniform dose, in fractions of 2 Gy."""
        if fractions < 1:
            raise InputError(f"the number of fractions is {fractions}. Give 1 or more.")
        equivalent = dose_gy * (self.alpha_beta + dose_gy / fractions) / (self.alpha_beta + 2)
        top = float(equivalent.max())  # scaled by it, high powers cannot overflow
        return top and top * float(np.average((equivalent / top) ** (1 / self.n), weights=volume_ml)) ** self.n

    def ntcp(self, dose_gy: Array, volume_ml: Array, fractions: int) -> float:
        """The probability of the complication.

        Examples
        --------
        >>> LymanModel(60, 0.15, 0.1).ntcp(np.array([60.0]), np.array([1.0]), fractions=30)
        0.5
        """
        deviate = (self.eud_gy(dose_gy, volume_ml, fractions) - self.td50_gy) / (self.m * self.td50_gy)
        return math.erfc(-deviate / math.sqrt(2)) / 2
