"""From intensities to grey levels."""

import math
from dataclasses import dataclass

import numpy as np

from positra.core.errors import InputError, UnitError
from positra.core.jit import kernel
from positra.core.typing import Array
from positra.radiomics.settings import MAX_IVH_LEVELS, MAX_LEVELS, RadiomicsSettings
from positra.uptake.suv import SUV_UNITS

DEFAULT_BINS = 32
# SUV by surface area has another scale than by mass, and no customary bin width.
_BY_MASS = SUV_UNITS - {"SUVbsa"}
_WIDTH = dict.fromkeys(_BY_MASS, 0.25) | {"HU": 25.0}
_ORIGIN = dict.fromkeys((*SUV_UNITS, "Bq/mL"), 0.0) | {"HU": -1000.0}
_LEAST_WIDTH_BQ = 5.0
_FLAT = 1e-6  # a range below this share of the values is single precision's rounding


@dataclass(frozen=True)
class Binning:
    """A number of bins; or a width, from `origin` or else the lowest value; or neither, for values as stored."""

    bins: int = 0
    width: float = 0.0
    origin: float | None = None

    def edges(self, least: float, most: float, limit: int = MAX_LEVELS) -> tuple[float, int, float, int]:
        """Where the bins start, how many of them span what length, and their number, for values in this range."""
        if self.bins:
            return least, self.bins, math.inf if is_flat(least, most) else most - least, self.bins
        start, width = (least if self.origin is None else self.origin, self.width) if self.width else (1.0, 1.0)
        count = max(math.floor((most - start) / width), 0) + 1
        if count > limit:
            raise UnitError(
                f"bins {width:g} wide make {count:,} grey levels of values up to {most:.4g}, over the limit of "
                f"{limit:,}. If the width is meant for SUV, convert the image with positra suv; or else give wider "
                "bins or a number of bins."
            )
        return start, 1, width, count

    def levels(self, values: Array, least: float, most: float) -> tuple[Array, int]:
        """The level of each value, from 1, and the number of levels. Values under the origin take the first."""
        if not (self.bins or self.width) and (least < 1 or (values % 1).any()):
            raise InputError(
                "the values are not whole numbers from 1 up, so they cannot serve as grey levels. "
                "Give a bin width or a number of bins, or do not resample."
            )
        edges = self.edges(least, most)
        return to_levels(values, *edges), edges[-1]

    def describe(self, unit: str | None) -> str:
        if not self.width:
            return f"{self.bins} bins" if self.bins else "the values as stored"
        start = "each lesion's lowest value" if self.origin is None else f"{self.origin:g}"
        return f"bins {self.width:g}{f' {unit}' if unit else ''} wide from {start}"


def is_flat(least: float, most: float) -> bool:
    return most - least <= _FLAT * max(abs(least), abs(most))


@kernel
def to_levels(values: Array, start: float, bins: int, length: float, count: int) -> Array:
    levels = np.empty(len(values), np.float32)
    for i in range(len(values)):
        levels[i] = min(max(np.floor((values[i] - start) * bins / length) + 1, 1), count)
    return levels


def grey_binning(settings: RadiomicsSettings, unit: str | None) -> Binning:
    """The grey levels of the histogram and the textures, for an image in `unit`."""
    if settings.bins is not None:
        return Binning(int(settings.bins))
    if (width := settings.bin_width or _WIDTH.get(unit or "")) is None:
        return Binning(DEFAULT_BINS)
    if unit == "Bq/mL" and width < _LEAST_WIDTH_BQ:
        raise UnitError(
            f"the image is in Bq/mL, and a bin width of {width:g} is one for SUV. Convert the image with positra suv, "
            f"or give a width of {_LEAST_WIDTH_BQ:g} Bq/mL or more, or a number of bins."
        )
    return Binning(0, width, _ORIGIN.get(unit or "") if settings.low is None else settings.low)


def response_binning(settings: RadiomicsSettings) -> Binning:
    """A filter's response has no calibrated unit, so IBSI-2 gives it a fixed number of bins."""
    return Binning(int(settings.filter_bins or settings.bins or DEFAULT_BINS))


def ivh_binning(settings: RadiomicsSettings, unit: str | None) -> Binning:
    """The steps of the intensity-volume histogram."""
    origin = 0.0 if settings.low is None and _ORIGIN.get(unit or "") == 0 else settings.low
    if settings.ivh_bins is not None or settings.ivh_bin_width is not None:
        return Binning(int(settings.ivh_bins or 0), settings.ivh_bin_width or 0.0, origin)
    if unit == "HU" or settings.bins == 0:
        return Binning(0, 0.0, origin)
    return Binning(0, 0.1, origin) if unit in _BY_MASS else Binning(1000)


def ivh_levels(ordered: Array, binning: Binning, high: float | None) -> tuple[Array, Array]:
    """The intensity that each step of the histogram stands for, and the share of voxels that reach that step."""
    least, most = float(ordered[0]), float(ordered[-1])
    if not (binning.bins or binning.width):  # whole numbers are the centres of bins of width 1
        binning = Binning(0, 1.0, round(least if binning.origin is None else binning.origin) - 0.5)
    start, bins, length, count = binning.edges(least, most if high is None or binning.bins else high, MAX_IVH_LEVELS)
    if binning.width and high is not None:  # a range that ends on an edge has no bin beyond it
        count = max(math.ceil((high - start) / length), 1)
    levels, steps = to_levels(ordered, start, bins, length, count), np.arange(1, count + 1, dtype=np.float32)
    reached = 1 - np.searchsorted(levels, steps) / len(levels)
    return start + (steps.astype(float) - 0.5) * length if binning.width else steps.astype(float), reached
