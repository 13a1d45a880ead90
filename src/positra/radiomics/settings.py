"""How an image is prepared, and which features are taken from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from positra.core.errors import InputError

if TYPE_CHECKING:
    from positra.radiomics.filters import Filter

TEXTURES = ("cm", "rlm", "szm", "dzm", "ngt", "ngl")
FAMILIES = ("suv", "morph", "spatial", "loc", "stat", "ih", "ivh", *TEXTURES, "extra")
OF_RESPONSES = ("stat", "ih", *TEXTURES)
AGGREGATIONS = ("2D", "2.5D", "3D")
MAX_LEVELS = 2000
MAX_IVH_LEVELS = 1_000_000
_OTHER_NAMES = {"glcm": "cm", "glrlm": "rlm", "glszm": "szm", "gldzm": "dzm", "ngtdm": "ngt", "ngldm": "ngl"}


@dataclass(frozen=True, kw_only=True)
class RadiomicsSettings:
    """The steps before features are computed. The defaults suit PET.

    Attributes
    ----------
    voxel_mm : float
        Resample to cubic voxels of this size; 0 keeps the image's own grid.
    in_plane : bool
        Resample within axial slices only, as for 2D features.
    interpolation : {"linear", "cubic"}
        Of the image. Masks are interpolated linearly, and kept from one half up.
    low, high : float, optional
        Leave out voxels beyond these values. `low` is also where bins of a fixed width start.
    outlier_sd : float, optional
        Leave out voxels more than this many standard deviations from the lesion's mean.
    bins, bin_width : optional
        A fixed number of grey levels, or a fixed width in the image's unit. The default is a width of 0.25 for
        SUV and of 25 for HU, and 32 bins for any other unit or none. ``bins=0`` takes whole numbers as stored.
    ivh_bins, ivh_bin_width : optional
        The same for the intensity-volume histogram. The default is a width of 0.1 for SUV, whole numbers for
        HU or with ``bins=0``, and otherwise 1,000 bins.
    aggregations : sequence of {"2D", "2.5D", "3D"}
    families : sequence of str
        Any of `FAMILIES`.
    filters : sequence of Filter
        Each adds the statistics, histogram and textures of its response.
    filter_bins : int, optional
        The grey levels of a response. The default is `bins`, or else 32.
    """

    voxel_mm: float = 2.0
    in_plane: bool = False
    interpolation: Literal["linear", "cubic"] = "linear"
    low: float | None = None
    high: float | None = None
    outlier_sd: float | None = None
    bins: int | None = None
    bin_width: float | None = None
    ivh_bins: int | None = None
    ivh_bin_width: float | None = None
    aggregations: Sequence[str] = ("3D",)
    families: Sequence[str] = FAMILIES
    filters: Sequence[Filter] = ()
    filter_bins: int | None = None

    def __post_init__(self) -> None:
        families = [_OTHER_NAMES.get(name.lower(), name.lower()) for name in _listed(self.families)]
        aggregations = [name.upper().replace("_", ".") for name in _listed(self.aggregations)]
        object.__setattr__(self, "families", _among(families, FAMILIES, "family"))
        object.__setattr__(self, "aggregations", _among(aggregations, AGGREGATIONS, "aggregation"))
        object.__setattr__(self, "filters", tuple(dict.fromkeys(self.filters)))
        if self.filters and set(self.families).isdisjoint(OF_RESPONSES):
            raise InputError(f"no family is given that a filter adds to. Add one of {', '.join(OF_RESPONSES)}.")
        _among([self.interpolation], ("linear", "cubic"), "interpolation")
        if self.voxel_mm != 0 and not 0.05 <= self.voxel_mm <= 50:
            raise InputError(f"the voxel size is {self.voxel_mm:g} mm. Give 0.05 to 50, or 0 for the image's own.")
        for name in ("outlier_sd", "bin_width", "ivh_bin_width"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"the {name.replace('_', ' ')} is {value:g}. Give a positive number.")
        limits = [limit for limit in (self.low, self.high) if limit is not None]
        if not all(map(math.isfinite, limits)) or (len(limits) == 2 and limits[0] >= limits[1]):
            raise InputError(f"the range of values is {self.low} to {self.high}. Give finite limits, the lower first.")
        for bins, width, most in (
            (self.bins, self.bin_width, MAX_LEVELS),
            (self.filter_bins, None, MAX_LEVELS),
            (self.ivh_bins, self.ivh_bin_width, MAX_IVH_LEVELS),
        ):
            if bins is not None and width is not None:
                raise InputError("both a number of bins and a bin width are given. Give one of them.")
            if bins and (bins != int(bins) or not 2 <= bins <= most):
                raise InputError(f"the number of bins is {bins}. Give 2 to {most:,}, or 0 for the values as stored.")

    def for_other(self, unit: str | None, other_unit: str | None) -> RadiomicsSettings:
        """For a second image. A range or bin width in `unit` holds only if that image is known to be in it too."""
        if unit is not None and unit == other_unit:
            return self
        return replace(self, low=None, high=None, bin_width=None, ivh_bin_width=None)


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _among(names: Sequence[str], known: Sequence[str], what: str) -> tuple[str, ...]:
    """`names` in the order of `known`, so that a table's columns do not depend on how they were asked for."""
    if (unknown := [name for name in names if name not in known]) or not names:
        cause = f"the {what} {unknown[0]!r} is unknown" if unknown else f"no {what} is given"
        raise InputError(f"{cause}. Choose from {', '.join(known)}.")
    return tuple(name for name in known if name in names)
