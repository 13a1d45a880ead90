"""Prescriptions that give more dose where uptake is higher."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from positra.core.errors import FitWarning, InputError, MaskError
from positra.core.typing import Array, Mask
from positra.core.volume import Box, Volume
from positra.dose.response import TumourModel
from positra.image.grids import cropped, widen
from positra.image.smoothing import bounding_box

Method = Literal["numbers", "boost", "hybrid", "tcp"]
MAX_GY = 500.0
MAX_TARGET_VOXELS = 20_000_000
DEFAULT_PERCENT = {"boost": (50.0, 70.0), "hybrid": (50.0,)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Prescription:
    """A dose for each voxel of a target. It is a research prescription, not a plan that can be delivered.

    Attributes
    ----------
    dose : Volume
        In Gy, on `box` of the PET's grid; zero beyond the target and its margin.
    target : Mask
        On the same box.
    uptake : ndarray
        In the order of ``dose.data[target]``.
    uptake_range : tuple of float
        The uptakes that count as lowest and highest.
    levels : tuple of float
        The uptakes at which subvolumes begin.
    """

    method: str
    dose: Volume
    box: Box
    target: Mask
    uptake: Array
    uptake_range: tuple[float, float]
    levels: tuple[float, ...]

    @property
    def dose_gy(self) -> Array:
        """The dose of each voxel of the target."""
        return self.dose.data[self.target]

    def subvolumes(self) -> list[Mask]:
        """The part of the target at or above each level. Each lies within the one before."""
        parts = np.zeros((len(self.levels), *self.target.shape), bool)
        parts[:, self.target] = self.uptake >= np.array(self.levels)[:, None]
        return list(parts)

    def tcp(self, model: TumourModel) -> float:
        return model.tcp(self.dose_gy, self.dose.voxel_ml, scaled(self.uptake, self.uptake_range))


def scaled(uptake: Array, limits: tuple[float, float]) -> Array:
    """Uptake from 0 at the lower limit to 1 at the upper; all 0 if they are equal."""
    low, high = limits
    return np.clip((uptake - low) / (high - low), 0, 1) if high > low else np.zeros_like(uptake)


def uptake_limits(uptake: Array, given: Sequence[float] | None = None) -> tuple[float, float]:
    """The range that is `given`, checked, or else that of the target's `uptake`."""
    if not np.isfinite(uptake).all():
        raise MaskError(f"{(~np.isfinite(uptake)).sum():,} voxels of the target have no value. Trim the mask.")
    if given is None:
        return float(uptake.min()), float(uptake.max())
    if len(given) != 2 or not -np.inf < given[0] < given[1] < np.inf:
        raise InputError("--uptake-range is not a lower and a higher number. Give both, in the image's unit.")
    if given[0] >= uptake.max() or given[1] <= uptake.min():
        raise InputError(
            f"the target's uptake, {uptake.min():.3g} to {uptake.max():.3g}, lies outside --uptake-range. "
            "Give the range in the image's unit."
        )
    return float(given[0]), float(given[1])


def paint_dose(
    pet: Volume,
    target: Mask,
    *,
    min_gy: float,
    max_gy: float,
    method: Method = "numbers",
    percent: Sequence[float] | None = None,
    levels: Sequence[float] | None = None,
    level_gy: Sequence[float] | None = None,
    mean_gy: float | None = None,
    model: TumourModel | None = None,
    uptake_range: Sequence[float] | None = None,
    margin_mm: float = 0.0,
) -> Prescription:
    """Prescribe a dose between `min_gy` and `max_gy` to each voxel of `target`.

    Parameters
    ----------
    method : str
        "numbers": linear in uptake. "boost": one dose for each subvolume. "hybrid": `min_gy` outside one
        subvolume, and linear within it. "tcp": the highest control under `model` at the mean dose `mean_gy`.
    percent, levels : sequence of float, optional
        Where subvolumes begin: in percent of the highest uptake, or in the image's unit. The default is 50% and
        70% for "boost", and 50% for "hybrid".
    level_gy : sequence of float, optional
        The subvolumes' doses, by default in equal steps up to `max_gy`. For "hybrid", the dose at the subvolume's
        edge, by default half way.
    mean_gy : float, optional
        The default is the mean that "numbers" gives.
    uptake_range : two floats, optional
        The uptakes that count as lowest and highest. The default is the target's minimum and maximum.
    margin_mm : float
        Voxels this near the target get the dose of its nearest voxel.
    """
    _check(method, min_gy, max_gy, margin_mm)
    if method not in DEFAULT_PERCENT and (percent or levels or level_gy):
        raise InputError(f"the method {method} has no subvolumes. Give --method boost or hybrid with their levels.")
    if method != "tcp" and mean_gy is not None:
        raise InputError(f"the method {method} does not set the mean dose. Give --method tcp with --mean-gy.")
    box = widen(bounding_box(pet.region(target, "target")), np.ceil(margin_mm / pet.voxel_mm) + 1, pet.shape)
    inside, part = target[box], cropped(pet, box)
    if (count := np.count_nonzero(inside)) > MAX_TARGET_VOXELS:
        raise MaskError(f"the target's {count:,} voxels are over the limit of {MAX_TARGET_VOXELS:,}. Check the mask.")
    uptake = part.data[inside].astype(float)
    limits, starts = uptake_limits(uptake, uptake_range), np.empty(0)
    if limits[0] == limits[1] and method == "numbers":
        warnings.warn("Uptake is the same throughout the target, so it gets the lowest dose.", FitWarning, stacklevel=2)
    dose = min_gy + (max_gy - min_gy) * scaled(uptake, limits)
    if method in DEFAULT_PERCENT:
        starts = _levels(method, percent, levels, limits[1], uptake.max())
        dose = _stepped(method, uptake, starts, level_gy, (min_gy, max_gy), limits[1])
    elif method == "tcp":
        if model is None:
            raise InputError("the method tcp needs a model of response. Give a TumourModel.")
        mean_gy = float(np.clip(dose.mean(), min_gy, max_gy)) if mean_gy is None else mean_gy
        dose = best_control(scaled(uptake, limits), model, mean_gy, min_gy, max_gy)
    image = np.zeros(inside.shape, order="F")
    image[inside] = dose
    if margin_mm:
        from scipy.ndimage import distance_transform_edt

        distance, nearest = distance_transform_edt(~inside, sampling=pet.voxel_mm, return_indices=True)
        image = np.where(distance <= margin_mm + 1e-4, image[tuple(nearest)], 0)
    return Prescription(
        method=method,
        dose=Volume(image, part.affine, "Gy", "RTDOSE", pet.frame_of_reference),
        box=box,
        target=inside,
        uptake=uptake,
        uptake_range=limits,
        levels=tuple(starts.tolist()),
    )


def _check(method: str, min_gy: float, max_gy: float, margin_mm: float) -> None:
    if method not in get_args(Method):
        raise InputError(f"{method!r} is not a method. Use one of {', '.join(get_args(Method))}.")
    if not (0 <= min_gy <= max_gy <= MAX_GY and max_gy > 0):
        raise InputError(
            f"the doses run from {min_gy:g} to {max_gy:g}. Give --min-gy and --max-gy in that order, in Gy and not "
            f"cGy, between 0 and {MAX_GY:g}."
        )
    if not 0 <= margin_mm <= 50:
        raise InputError(f"--margin-mm is {margin_mm:g}. Give 0 to 50.")


def _levels(
    method: str, percent: Sequence[float] | None, levels: Sequence[float] | None, top: float, highest: float
) -> Array:
    if percent and levels:
        raise InputError("subvolumes are given both by percent and by SUV. Give --percent or --suv.")
    if percent and not all(1 <= value <= 100 for value in percent):
        raise InputError("a level of --percent is not from 1 to 100. Give percentages of the highest uptake.")
    starts = np.array(levels or np.array(percent or DEFAULT_PERCENT[method]) / 100 * top, float)
    if not (np.diff(starts, prepend=0) > 0).all() or len(starts) > (1 if method == "hybrid" else 20):
        raise InputError("the levels do not suit. Give up to 20 positive, rising levels for boost, and one for hybrid.")
    if starts[-1] > highest:
        raise InputError(f"no voxel reaches the level {starts[-1]:g}; the highest is {highest:.3g}. Give lower levels.")
    return starts


def _stepped(
    method: str, uptake: Array, starts: Array, level_gy: Sequence[float] | None, limits: tuple[float, float], top: float
) -> Array:
    steps = np.linspace(*limits, len(starts) + 1 + (method == "hybrid"))[: len(starts) + 1]
    if level_gy:
        steps = np.array([limits[0], *level_gy], float)
        if len(level_gy) != len(starts) or not (np.diff(steps, append=limits[1]) >= 0).all():
            raise InputError(f"--level-gy does not suit. Give {len(starts)} rising doses from --min-gy to --max-gy.")
    dose = steps[np.searchsorted(starts, uptake, side="right")]
    return dose + (limits[1] - steps[1]) * scaled(uptake, (starts[0], top)) if method == "hybrid" else dose


def best_control(level: Array, model: TumourModel, mean_gy: float, min_gy: float, max_gy: float) -> Array:
    """The doses of equal voxels that leave the fewest clonogens, at this mean and within these bounds.

    At the optimum, one more gray would kill equally many clonogens in every voxel that is not at a bound. That
    common gain is found by bisection. Survival is convex in dose, so there is no other optimum.
    """
    if not min_gy <= mean_gy <= max_gy:
        raise InputError(f"the mean dose is {mean_gy:g} Gy. Give one from {min_gy:g} to {max_gy:g}.")
    modifier, beta = model.modifier(level), model.alpha / (model.alpha_beta * model.fractions)
    effective = np.linspace(min_gy / modifier.max(), max_gy / modifier.min(), 4097)
    slope = model.alpha + 2 * beta * effective
    if slope[0] ** 2 <= 2 * beta:
        raise InputError("at --min-gy survival is still on its shoulder, so no best map is certain. Raise --min-gy.")
    # Minus the log of the gain is `cost` at the effective dose, plus the log of the modifier.
    cost, shift = model.kill(effective) - np.log(slope), np.log(modifier)
    order = np.argsort(shift)[::-1]  # interpolation is fastest on sorted values
    modifier, shift = modifier[order], shift[order]
    low, high = cost[0] + shift.min(), cost[-1] + shift.max()
    for _ in range(45):
        middle = (low + high) / 2
        dose = np.clip(modifier * np.interp(middle - shift, cost, effective), min_gy, max_gy)
        low, high = (middle, high) if dose.mean() < mean_gy else (low, middle)
    dose[order] = dose.copy()
    return dose
