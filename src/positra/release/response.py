"""When and how much: lp-ntPET on a region's curve, with bootstrap intervals."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from positra.core.errors import FitWarning
from positra.core.typing import Array
from positra.kinetics.ntpet import LpNtPET
from positra.release.baseline import Design, frames_after
from positra.release.curve_test import assess_curve

BOOTSTRAPS = 480
SKIPPED_MIN = 5.0  # one tissue does not describe the uptake, and that misfit would shift the timing
QUANTITIES = ("onset_min", "peak_min", "gamma_over_k2a")
COLUMNS = ["stimulus_min", "p_challenge", "BPND", "drop_percent"] + [
    q + end for q in QUANTITIES for end in ("", "_low", "_high")
]
_ONSETS_MIN = np.arange(-5.0, 20.1)
_RISES_MIN = (2, 3, 4, 5, 6.5, 8, 10, 13, 17, 22, 30)
_ALPHAS = (0.5, 1, 2, 4)


@dataclass(frozen=True, eq=False)
class Response:
    """A region's response to each challenge.

    Attributes
    ----------
    measured, fitted, baseline : ndarray, shape (n_frames,)
        The region's curve, the model's, and the model's without the response.
    time_min : ndarray, shape (n_times,)
    rise : ndarray, shape (3, n_times)
        The relative rise in efflux, ``gamma h(t) / k2a``, then the lower and upper end of its 95% band.
    rows : list of dict
        For each challenge, the values of `COLUMNS`.
    """

    measured: Array
    fitted: Array
    baseline: Array
    time_min: Array
    rise: Array
    rows: list[dict[str, Any]]


def describe_response(design: Design, curve: Array, rng: np.random.Generator) -> Response | None:
    """Fit a curve, then refit it many times with its noise added once more.

    Many response shapes fit almost equally well, so the median of the refits is steadier than the best fit.
    None if the curve cannot be fitted or the frames are too few.
    """
    frames, stimuli, used = design.frames, design.stimulus_min, frames_after(design.frames, SKIPPED_MIN)
    if used.sum() < 5 + 4 * len(stimuli) or not np.isfinite(curve).all() or curve[used].sum() <= 0:
        return None
    smooth = design.baseline(curve, used)
    model = LpNtPET(
        frames,
        reference=design.reference,
        stimulus_min=stimuli,
        onsets_min=_ONSETS_MIN[: 1 + np.searchsorted(_ONSETS_MIN, np.diff(stimuli).min(initial=99) - 6)],
        rises_min=_RISES_MIN,
        alphas=_ALPHAS,
        weights=smooth.weights,
        nonnegative=True,
    )
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        fit = model.fit(curve)
        if np.isnan(fit.rss):
            return None
        fitted, spread = fit.predict(), np.zeros(len(frames))
        spread[used] = np.sqrt(fit.rss / model.degrees_of_freedom[1] / model.weights[used])
        again = model.fit(curve + spread * rng.standard_normal((BOOTSTRAPS, len(frames))))

    # The response's term in the equation, passed through the tissue's washout, is its effect on the curve.
    integral = design.timeline.integral
    term = fitted - fit.r1 * design.reference - integral @ (fit.k2 * design.reference - fit.k2a * curve)
    baseline = fitted - np.linalg.solve(np.eye(len(frames)) + fit.k2a * integral, term)
    # A non-negative fit finds some response to every challenge, so among several each must show its own evidence.
    p = np.array(
        [assess_curve(design, curve, challenge=i).p if len(stimuli) > 1 else np.nan for i in range(len(stimuli))]
    )
    silent = p > max(0.05, np.fmin.reduce(p))
    time = np.linspace(stimuli[0] - 10, frames.end_min[-1], 240)
    rows = []
    for i, (stimulus, following) in enumerate(zip(stimuli, [*stimuli[1:], np.inf], strict=True)):
        after = (frames.end_min > stimulus) & (frames.start_min < following)
        drop = 100 * np.max(1 - fitted[after] / baseline[after])
        values = [stimulus, p[i], fit.bp_nd, drop]
        for name in QUANTITIES:
            values += list(_summarize(again.estimates[name][:, i]))
        if silent[i]:
            values[3:] = [np.nan] * len(values[3:])
        rows.append(dict(zip(COLUMNS, map(float, values), strict=True)))
    return Response(curve, fitted, baseline, time, _summarize(again.response(time)), rows)


def _summarize(draws: Array) -> Array:
    """The median of the draws that have a value, then the ends of their central 95%."""
    draws = draws[np.isfinite(draws).reshape(len(draws), -1).all(axis=1)]
    return np.quantile(draws, [0.5, 0.025, 0.975], axis=0) if len(draws) else np.full((3, *draws.shape[1:]), np.nan)
