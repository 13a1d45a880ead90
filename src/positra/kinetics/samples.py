"""From blood samples to an input function."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import FrameTimingError, InputError, InputWarning, UnitError
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.input_function import MAX_DELAY_MIN, InputFunction, Trace
from positra.kinetics.parent_fraction import ParentModel, fit_parent_fraction
from positra.kinetics.spectral import nonnegative
from positra.kinetics.timeline import timeline_of

Kind = Literal["manual", "autosampler", "image", "population"]
Ratio = Literal["interpolate", "linear", "constant"] | float
Tail = Literal["extend", "fit", "flat"]

_WORDS = {"autosampler": "autosampler curve", "image": "image-derived curve", "population": "population curve"}
_LATEST_FIRST_MIN, _SHORTEST_SHARE, _SHORT_SHARE = 5.0, 1 / 3, 0.85
_LEAST_DEPOSIT_PER_MIN, _MOST_PAIRED = 1e-4, 200


@dataclass(frozen=True, eq=False)
class Recording:
    """One series of measurements of blood, decay-corrected to the injection. NaN marks a missing value.

    Parameters
    ----------
    time_min : array_like, shape (n_times,)
    whole_blood, plasma : array_like, shape (n_times,), optional
        All activity, metabolites included.
    parent_fraction : array_like, shape (n_times,), optional
        From 0 to 1.
    kind : "manual", "autosampler", "image" or "population"
        The last three give a curve's shape, and are scaled to any manual samples.
    dispersion_s : float
        The time constant of the tubing, if its blur is still to be removed.
    unit : str, optional
    """

    time_min: ArrayLike
    _: KW_ONLY
    whole_blood: ArrayLike | None = None
    plasma: ArrayLike | None = None
    parent_fraction: ArrayLike | None = None
    kind: Kind = "manual"
    dispersion_s: float = 0.0
    unit: str | None = None

    @classmethod
    def from_image(cls, frames: Frames, curve: ArrayLike, *, unit: str | None = None) -> Recording:
        """Whole blood from the curve of a blood pool: the smoothest curve that has its mean in every frame."""
        means, timeline = np.asarray(curve, dtype=float), timeline_of(frames)
        if means.shape != (len(frames),) or not np.isfinite(means).all() or means @ frames.duration_min <= 0:
            raise InputError("the blood pool's curve is empty or lacks a frame. Choose a region inside the image.")
        return cls(timeline.time_min, whole_blood=timeline.upsample @ means, kind="image", unit=unit)


class _Series(NamedTuple):
    time: Array
    value: Array

    def at(self, time: Array) -> Array:
        return np.interp(time, self.time, self.value)

    def where(self, chosen: Array) -> _Series:
        return _Series(self.time[chosen], self.value[chosen])

    def scaled(self, factor: Array | float) -> _Series:
        return _Series(self.time, self.value * factor)

    def integral(self) -> _Series:
        steps = np.diff(self.time, prepend=self.time[:1]) * (self.value + np.roll(self.value, 1)) / 2
        return _Series(self.time, np.cumsum(steps))


class _Correction(NamedTuple):
    """What brings a curve to the manual samples: a factor, and the removal of tracer that stuck to the tubing."""

    factor: float = 1.0
    deposit_per_min: float = 0.0
    words: str = ""

    def apply(self, curve: _Series) -> _Series:
        return _Series(curve.time, self.factor * curve.value - self.deposit_per_min * curve.integral().value)


def input_from_samples(
    recordings: Sequence[Recording],
    frames: Frames,
    *,
    parent: ParentModel = "auto",
    ratio: Ratio = "interpolate",
    tail: Tail = "extend",
    calibrate: bool = True,
) -> InputFunction:
    """Merge recordings into the input of a plasma model.

    Parameters
    ----------
    recordings : sequence of Recording
        Manual samples, and curves of at most one other kind.
    frames : Frames
        The scan that the input has to cover.
    parent : "auto", "hill", "sigmoid", "exponential" or "interpolate"
        The model of the parent fraction.
    ratio : "interpolate", "linear", "constant" or float
        The model of the plasma-to-blood ratio, or the ratio itself. It is used where only one was measured.
    tail : "extend", "fit" or "flat"
        "extend" joins the samples and continues after the last with fitted exponentials; "fit" replaces all
        samples after the peak by such a fit; "flat" holds the last sample.
    calibrate : bool
        Bring an autosampler or image-derived curve to the manual samples. A population curve always is.
    """
    if tail not in ("extend", "fit", "flat"):
        raise InputError(f"the tail {tail!r} is unknown. Use extend, fit or flat.")
    units = {one.unit for one in recordings if one.unit and one.kind != "population"}
    kinds = sorted({one.kind for one in recordings} - {"manual"})
    if len(units) > 1:
        raise UnitError(f"the blood recordings are in {' and '.join(sorted(units))}. Give them in one unit.")
    if len(kinds) > 1 or not set(kinds) <= set(_WORDS):
        raise InputError(f"the recordings are of the kinds {', '.join(kinds)}. Give manual samples and one other kind.")
    steps = [f"corrected for a dispersion of {one.dispersion_s:g} s" for one in recordings if one.dispersion_s][:1]
    manual = [one for one in recordings if one.kind == "manual"]
    shaped = [one for one in recordings if one.kind != "manual"]
    sampled, dense = ([_gather(group, name) for name in ("plasma", "whole_blood")] for group in (manual, shaped))
    if not any(series.value.any() for series in sampled + dense):
        raise InputError("there is no plasma or whole-blood activity. Give a recording with one of them.")
    source = "arterial samples"
    if kinds:
        found = _calibration(dense, sampled, kinds[0], ratio) if calibrate or kinds == ["population"] else _Correction()
        dense = [found.apply(series) for series in dense]
        source = f"the {_WORDS[kinds[0]]}{found.words}"
    plasma, whole = (_fill(*pair) for pair in zip(dense, sampled, strict=True))
    pairs = _ratios(*sampled) if all(len(series.time) for series in sampled) else _ratios(plasma, whole)
    ratio_at, words = _ratio_curve(pairs, ratio, has_plasma=len(plasma.time) > 0)
    steps += [words] if len(np.setdiff1d(whole.time, plasma.time)) else []
    plasma, whole = (
        _fill(plasma, whole.scaled(ratio_at.at(whole.time)), 0),
        _fill(whole, plasma.scaled(1 / ratio_at.at(plasma.time)), 0),
    )

    last, end = plasma.time[-1], frames.end_min[-1]
    _check_coverage(plasma, end)
    horizon = max(last, end) + MAX_DELAY_MIN
    # Extra points let the parent fraction and the tail bend between sparse samples.
    time = np.union1d(plasma.time, np.expm1(np.linspace(0, np.log1p(horizon), 200)))
    total, blood = (_curve(series, time, tail) for series in (plasma, whole))
    if tail == "fit":
        steps.append("replaced after its peak by a fitted sum of exponentials")
    elif last < end:
        steps.append(f"{'held level' if tail == 'flat' else 'extended by fitted exponentials'} after {last:.3g} min")

    traces = {
        "plasma": Trace(*_shown(sampled[0], plasma), total),
        "whole_blood": Trace(*_shown(sampled[1], whole), blood),
    }
    if len(pairs.time):
        traces["ratio"] = Trace(*pairs, ratio_at.at(time))
    fractions = _gather(manual, "parent_fraction")
    fractions = fractions if len(fractions.time) else _gather(shaped, "parent_fraction")
    intact, words = np.ones(len(time)), "No correction for metabolites was made."
    if len(fractions.time):
        if not (fractions.value >= 0).all() or fractions.value.max() > 1.1:
            raise InputError(
                f"the parent fraction runs from {fractions.value.min():g} to {fractions.value.max():g}. "
                "Give it from 0 to 1."
            )
        if fractions.time[-1] < end / 2:
            _warn(f"the parent fraction ends at {fractions.time[-1]:.3g} min and is extrapolated, which adds error")
        intact, how = fit_parent_fraction(*fractions, parent, time)
        traces["parent_fraction"], words = Trace(*fractions, intact), f"The parent fraction was {how}."
    description = f"The input function was made from {', '.join([source, *steps])}. {words}"
    return InputFunction(
        time, total * intact, blood, unit=next(iter(units), None), description=description, traces=traces
    )


def _shown(manual: _Series, merged: _Series) -> _Series:
    return manual if len(manual.time) else merged.where(np.zeros(len(merged.time), bool))


def _gather(recordings: Sequence[Recording], name: str) -> _Series:
    """One quantity from these recordings, in order of time, with repeated samples averaged."""
    parts = []
    for one in recordings:
        if getattr(one, name) is None:
            continue
        time, value = np.asarray(one.time_min, dtype=float), np.asarray(getattr(one, name), dtype=float)
        if time.ndim != 1 or time.shape != value.shape:
            raise InputError(f"a recording has {time.size} times and {value.size} values of {name}. Give one of each.")
        if not 0 <= one.dispersion_s <= 60:
            raise InputError(f"the dispersion constant is {one.dispersion_s:g}. Give 0 to 60 seconds.")
        series = _join([_Series(time, value).where(np.isfinite(time + value))])
        if one.dispersion_s and name != "parent_fraction" and len(series.time) > 1:
            series = _Series(series.time, series.value + one.dispersion_s / 60 * np.gradient(series.value, series.time))
        parts.append(series)
    return _join(parts)


def _join(parts: Sequence[_Series]) -> _Series:
    time, value = (np.concatenate([np.empty(0), *(part[i] for part in parts)]) for i in (0, 1))
    distinct, which = np.unique(np.round(time, 9), return_inverse=True)
    return _Series(distinct, np.bincount(which, value) / np.bincount(which))


def _fill(first: _Series, second: _Series, within_min: float = 0.5) -> _Series:
    """`first`, with the samples of `second` that lie outside it or in its gaps."""
    if not len(first.time):
        return second
    before = np.concatenate([[-np.inf], first.time])[np.searchsorted(first.time, second.time, "right")]
    after = np.concatenate([first.time, [np.inf]])[np.searchsorted(first.time, second.time, "left")]
    return _join([first, second.where(after - before > 2 * within_min)])


def _calibration(dense: list[_Series], sampled: list[_Series], kind: str, ratio: Ratio) -> _Correction:
    """What brings a curve to the manual samples, from those that are well after its peak."""
    options = [(dense[1], sampled[1]), (dense[0], sampled[0])]
    if not isinstance(ratio, str) or kind == "population":
        # With a stated ratio, or nothing else to scale to, plasma and whole blood stand for each other.
        known = 1.0 if isinstance(ratio, str) else ratio
        options += [(dense[1].scaled(known), sampled[0]), (dense[0], sampled[1].scaled(known))]
    for curve, samples in options:
        if not len(curve.time):
            continue
        usable = samples.where((samples.time > curve.time[curve.value.argmax()] + 1) & (samples.time <= curve.time[-1]))
        # Averaging the points within 15 s quiets an autosampler's counting noise.
        beside = np.mean(
            [curve.at(usable.time + shift) for shift in np.linspace(-1, 1, 31) / 4 * (kind == "autosampler")], axis=0
        )
        if not (beside > 0).any():
            continue
        usable, beside = usable.where(beside > 0), beside[beside > 0]
        factor = float(np.median(usable.value / beside))
        low, high = {"autosampler": (0.5, 2.0), "image": (0.2, 20.0)}.get(kind, (0.0, np.inf))
        if not low < factor < high:
            raise UnitError(
                f"the manual samples are {factor:.3g} times the {_WORDS[kind]} at the same times. "
                "Check the unit and the decay correction of each."
            )
        found = _Correction(factor, words=f", scaled by {factor:.4g} to the manual samples")
        if kind == "autosampler":
            found = _with_deposit(usable.value / beside, curve.integral().at(usable.time) / beside) or found
            if abs(factor - 1) > 0.1:
                _warn(f"the manual samples are {factor:.3g} times the autosampler curve, which is corrected to them")
        return found
    if kind == "population":
        raise InputError(
            "no sample lies between the population curve's peak and its end, so it cannot be scaled. "
            "Give a plasma or whole-blood sample from that time."
        )
    if kind == "image" and not any(len(series.time) for series in sampled):
        _warn("the image-derived input is not scaled to any sample, so partial volume biases every result")
    return _Correction()


def _with_deposit(shares: Array, passed_min: Array) -> _Correction | None:
    """Split an autosampler's excess into tracer that builds up in its tubing, and an error of scale.

    `shares` are the samples over the curve, and `passed_min` the curve's integral over the curve. A deposit makes
    the shares fall as that grows, and leaves the peak right. It is the median slope between pairs of samples, but
    never more than the whole excess, since an error in the samples' times also tilts the shares.
    """
    if len(shares) < 3 or not (passed_min > 0).all():
        return None
    step = 1 + len(shares) // _MOST_PAIRED
    fall, growth = (np.subtract.outer(x[::step], x[::step]) for x in (-shares, passed_min))
    slope = np.median(fall[growth > 0] / growth[growth > 0]) if growth.any() else 0.0
    rate = float(min(slope, np.median((1 - shares) / passed_min)))
    if rate < _LEAST_DEPOSIT_PER_MIN:
        return None
    factor = float(np.median(shares + rate * passed_min))
    words = f", brought to the manual samples by a factor of {factor:.3g} and a deposit of {rate:.2%} per minute"
    return _Correction(factor, rate, words)


def _ratios(plasma: _Series, whole: _Series) -> _Series:
    """Plasma over whole blood at the plasma samples, without those from before the bolus arrived."""
    if not len(plasma.time) or not len(whole.time):
        return _join([])
    nearest = np.clip(np.searchsorted(whole.time, plasma.time), 1, max(len(whole.time) - 1, 1)) % len(whole.time)
    gap = np.minimum(np.abs(whole.time[nearest] - plasma.time), np.abs(whole.time[nearest - 1] - plasma.time))
    blood, arrived = whole.at(plasma.time), np.maximum.accumulate(plasma.value) > 0.1 * plasma.value.max()
    usable = (gap <= 0.1 + 0.02 * plasma.time) & arrived & (blood > 0) & (plasma.value > 0)
    return _Series(plasma.time[usable], plasma.value[usable] / blood[usable])


def _ratio_curve(pairs: _Series, model: Ratio, *, has_plasma: bool) -> tuple[_Series, str]:
    if model not in ("interpolate", "linear", "constant") and (isinstance(model, str) or not 0 < model < 100):
        raise InputError(f"the plasma-to-blood ratio is {model!r}. Give interpolate, linear, constant or a number.")
    if not isinstance(model, str) or not len(pairs.time):
        level = 1.0 if isinstance(model, str) else model
        if isinstance(model, str) and not has_plasma:
            _warn("plasma was not measured, and is taken to equal whole blood")
        return _Series(np.zeros(1), np.array([level])), f"turned into plasma with a ratio of {level:g}"
    if not 0.05 < (typical := np.median(pairs.value)) < 20:
        raise UnitError(f"plasma is {typical:.3g} times whole blood. Check the unit of each column.")
    if model == "interpolate":
        return pairs, "turned into plasma with the interpolated plasma-to-blood ratio"
    line = np.polyfit(*pairs, deg=int(model == "linear" and len(pairs.time) > 1))
    return _Series(pairs.time, np.polyval(line, pairs.time)), f"turned into plasma with a {model} plasma-to-blood ratio"


def _check_coverage(plasma: _Series, end_min: float) -> None:
    last, drawn = plasma.time[-1], plasma.where(plasma.time > 0)
    if last < _SHORTEST_SHARE * end_min:
        raise FrameTimingError(
            f"the blood ends at {last:.3g} min but the scan at {end_min:.3g} min, too far to extrapolate. Check that "
            "its times are in seconds; or give later samples, a population curve, or an earlier end of the fit."
        )
    if drawn.time[0] > _LATEST_FIRST_MIN:
        raise FrameTimingError(
            f"the first blood sample is from {drawn.time[0]:.3g} min, so the peak is unknown. Check that its "
            "times are seconds from TimeZero; or add the autosampler's file, a blood pool or a population curve."
        )
    if drawn.time[0] > 0.5 and drawn.value[0] > 0.5 * drawn.value.max():
        _warn(f"the blood's rise is not sampled, and is taken to be straight up to {60 * drawn.time[0]:.0f} s")
    if last < _SHORT_SHARE * end_min:
        _warn(f"the blood ends at {last:.3g} min and is extrapolated to {end_min:.3g} min, which adds error")


def _curve(series: _Series, time: Array, tail: Tail) -> Array:
    """The samples joined by straight lines from zero at the injection, with their tail."""
    start = [_Series(np.zeros(1), np.zeros(1))] if series.time[0] > 0 else []
    curve, last, peak = _join([*start, series]).at(time), series.time[-1], series.time[series.value.argmax()]
    if tail == "flat":
        return curve
    since = peak if tail == "fit" else max(peak, min(last / 4, series.time[-3:][0]))
    used = series.where((series.time >= since) & (series.value > 0))
    if len(used.time) < 3:
        if tail == "fit":
            raise InputError("fewer than three samples follow the blood's peak, too few to fit. Use the tail 'extend'.")
        return curve
    rates = np.concatenate([[0], np.geomspace(1e-3, 10 if tail == "fit" else 5 / last, 47)])[:, None]
    # Errors are relative, and a dense stretch of samples counts by the log time that it spans.
    level = np.maximum(used.value, 0.5 * np.median(used.value[-5:]))
    weight = np.sqrt(np.gradient(np.log1p(used.time - since + 0.1 * since))) / level
    amounts = nonnegative(np.exp(-rates * (used.time - since)) * weight, (used.value * weight)[:, None])[0][:, 0]
    fitted = _Series(time, amounts @ np.exp(-rates * np.maximum(time - since, 0)))
    if tail == "fit":
        return np.where(time > peak, fitted.value, curve)
    final = used.where(used.time >= 0.9 * used.time[-1])
    return np.where(time > last, fitted.value * final.value.sum() / fitted.at(final.time).sum(), curve)


def _warn(message: str) -> None:
    warnings.warn(f"{message}.", InputWarning, stacklevel=4)
