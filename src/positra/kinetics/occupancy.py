"""Occupancy between a baseline scan and a scan after a drug."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import InputError
from positra.core.typing import Array


def occupancy(baseline: ArrayLike, drug: ArrayLike, *, v_nd: float = 0.0) -> Array:
    """Fraction of the target that is occupied, from the fall in specific binding.

    Parameters
    ----------
    baseline, drug : array_like, of one shape
        BPND before and after dosing, or VT.
    v_nd : float
        For VT, the nondisplaceable volume, as from `lassen_plot`.

    Returns
    -------
    ndarray
        ``(baseline - drug) / (baseline - v_nd)``; NaN where there is no specific binding at baseline.
        Not clipped, so that means stay unbiased.

    Examples
    --------
    >>> occupancy([2.0], [0.5])
    array([0.75])
    """
    before, after = _paired(baseline, drug)
    return (before - after) / np.where(before > v_nd, before - v_nd, np.nan)


@dataclass(frozen=True)
class Occupancy:
    """One occupancy for all regions, as a fraction, with its 95% interval.

    `v_nd` is zero for BPND. For VT its interval is Fieller's, and both are NaN unless the occupancy's interval
    excludes zero. `mean_change` and `mean_absolute_change` are of the difference over the mean of both scans,
    as a test-retest study reports them.
    """

    occupancy: float
    interval: tuple[float, float]
    v_nd: float
    v_nd_interval: tuple[float, float]
    n_regions: int
    mean_change: float
    mean_absolute_change: float


def lassen_plot(baseline: ArrayLike, drug: ArrayLike, *, through_origin: bool = False) -> Occupancy:
    """Regress the fall in VT on baseline VT (Cunningham et al. 2010): the slope is the occupancy.

    Parameters
    ----------
    baseline, drug : array_like, shape (n_regions,)
        VT. Regions that lack a value in either are left out.
    through_origin : bool
        Fix VND at zero, which is right for BPND.

    Notes
    -----
    Assumes one occupancy and one VND in all regions. Noise in the baseline raises the slope, so use regions
    whose VT differ by much more than their errors.

    Examples
    --------
    >>> found = lassen_plot([2, 4, 6, 8], [1.5, 2.5, 3.5, 4.5])
    >>> round(found.occupancy, 6), round(found.v_nd, 6)
    (0.5, 1.0)
    """
    from scipy.special import stdtrit

    before, after = _paired(baseline, drug)
    usable = np.isfinite(before) & np.isfinite(after)
    x, fall, needed = before[usable], before[usable] - after[usable], 1 if through_origin else 3
    if len(x) < needed:
        raise InputError(f"{len(x)} regions have a value in both scans. Give at least {needed}.")
    x0, fall0 = (0.0, 0.0) if through_origin else (x.mean(), fall.mean())
    spread, degrees = (x - x0) @ (x - x0), len(x) - (1 if through_origin else 2)
    if spread <= 1e-12 * (x @ x):
        raise InputError("the baseline is the same in every region, so there is no slope. Add regions that differ.")
    slope = (x - x0) @ (fall - fall0) / spread
    noise = np.sum((fall - fall0 - slope * (x - x0)) ** 2) / degrees if degrees else np.nan
    reach = stdtrit(degrees, 0.975) ** 2 * noise
    half = np.sqrt(reach / spread)
    v_nd, limits = (0.0, np.zeros(2)) if through_origin else (np.nan, np.full(2, np.nan))
    if not through_origin and abs(slope) > half:
        a = slope**2 - half**2
        width = np.sqrt(half**2 * fall0**2 + a * reach / len(x))
        v_nd, limits = x0 - fall0 / slope, x0 + (np.array([-width, width]) - fall0 * slope) / a
    level = x - fall / 2
    change = -fall[level > 0] / level[level > 0] if (level > 0).any() else np.array([np.nan])
    return Occupancy(
        float(slope),
        (float(slope - half), float(slope + half)),
        float(v_nd),
        (float(limits[0]), float(limits[1])),
        len(x),
        float(change.mean()),
        float(np.abs(change).mean()),
    )


def _paired(baseline: ArrayLike, drug: ArrayLike) -> tuple[Array, Array]:
    before, after = np.asarray(baseline, dtype=float), np.asarray(drug, dtype=float)
    if before.shape != after.shape:
        raise InputError(f"the scans have shapes {before.shape} and {after.shape}. Give the same regions in both.")
    return before, after
