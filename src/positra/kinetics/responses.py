"""Libraries of response shapes h(t) for the time-varying models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import FrameTimingError, InputError
from positra.core.frames import Frames
from positra.core.typing import Array

MAX_RESPONSES = 20_000
MIN_BASELINE_MIN = 10.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)


class FrameTables(NamedTuple):
    """Each response on a frame schedule, responses by frames.

    With C constant around each frame, the mean of I[h C] over frame f is
    ``sum(whole[:f] * C[:f]) + part[f] * C[f]``. `mean` is the frame mean of h.
    """

    mean: Array
    whole: Array
    part: Array


@dataclass(frozen=True, eq=False)
class Responses:
    """Response shapes that are zero until their onset and peak at 1.

    A shape is the gamma variate ``x**alpha * exp(alpha * (1 - x))`` with
    ``x = (t - onset) / (peak - onset)``, or, where alpha is zero, ``exp(-rate * (t - onset))``.
    Every attribute has shape (n_responses,).
    """

    onset_min: Array
    peak_min: Array
    alpha: Array
    rate_per_min: Array

    @classmethod
    def gamma_variates(cls, onset_min: ArrayLike, rise_min: ArrayLike, alpha: ArrayLike) -> Responses:
        """Every combination of these onsets, times from onset to peak, and sharpness values."""
        if not 0 < np.size(onset_min) * np.size(rise_min) * np.size(alpha) <= MAX_RESPONSES:
            raise InputError(f"a library holds 1 to {MAX_RESPONSES:,} responses. Change the size of its grids.")
        grids = np.meshgrid(onset_min, rise_min, alpha, indexing="ij")
        onset, rise, sharpness = (grid.astype(float).ravel() for grid in grids)
        if not (np.isfinite(onset + rise + sharpness) & (rise > 0) & (sharpness > 0)).all():
            raise InputError("a response has no shape. Give finite onsets, and rise times and alphas above zero.")
        return cls(onset, onset + rise, sharpness, sharpness / rise)

    @classmethod
    def exponential(cls, onset_min: float, rate_per_min: float) -> Responses:
        """One response that jumps at its onset and then decays."""
        if not 0 <= rate_per_min < np.inf:
            raise InputError(f"the decay rate is {rate_per_min}. Give a rate of zero or more, per minute.")
        return cls(*np.array([[onset_min], [onset_min], [0], [rate_per_min]], dtype=float))

    def __len__(self) -> int:
        return len(self.onset_min)

    def __getitem__(self, index: Array) -> Responses:
        return Responses(self.onset_min[index], self.peak_min[index], self.alpha[index], self.rate_per_min[index])

    def __call__(self, time_min: ArrayLike) -> Array:
        """The responses at times of shape (n_times,) or (n_responses, n_times)."""
        since = np.asarray(time_min) - self.onset_min[:, None]
        rise = np.where(self.alpha > 0, self.peak_min - self.onset_min, 1)[:, None]
        log = self.alpha[:, None] * (1 + np.log(np.maximum(since, 1e-300) / rise))
        return np.where(since > 0, np.exp(log - self.rate_per_min[:, None] * np.maximum(since, 0)), 0.0)

    def tabulate(self, frames: Frames) -> FrameTables:
        """Integrate every response over every frame. A gap is shared between the frames beside it."""
        start, end = frames.start_min, frames.end_min
        border = np.concatenate([start[:1], (end[:-1] + start[1:]) / 2, end[-1:]])
        inside, ramped = self._integrate(start, end)
        before = after = np.zeros(())
        if (start[1:] > end[:-1]).any():
            before, after = self._integrate(border[:-1], start)[0], self._integrate(end, border[1:])[0]
        return FrameTables(inside / (end - start), before + inside + after, before + ramped / (end - start))

    def _integrate(self, start: Array, end: Array) -> tuple[Array, Array]:
        """The integrals of h and of (end - t) h. Nodes crowd towards the onset, where h can be steep."""
        first = np.clip(self.onset_min[:, None], start, end)
        plain, ramped = np.zeros((2, *first.shape))
        for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
            time = first + (end - first) * node**2
            area = self(time) * (end - first) * (2 * node * weight)
            plain += area
            ramped += area * (end - time)
        return plain, ramped


def check_stimuli(frames: Frames, stimulus_min: ArrayLike) -> Array:
    """Stimulus times as a sorted array, checked to have a baseline before them and frames after them."""
    times = np.unique(np.asarray(stimulus_min, dtype=float))
    if not 0 < times.size <= 12 or not np.isfinite(times).all():
        raise FrameTimingError("the stimulus times are unusable. Give 1 to 12 times, in minutes after injection.")
    first, last = frames.start_min[0], frames.end_min[-1]
    for time in times:
        if not first <= time < last:
            raise FrameTimingError(
                f"the stimulus at {time:g} min is outside the scan, which runs from {first:g} to {last:g} min. "
                "Give its time in minutes after injection, and the frames' times in seconds."
            )
    if times[0] < max(first, 0) + MIN_BASELINE_MIN or (frames.mid_min < times[0]).sum() < 4:
        raise FrameTimingError(
            f"the stimulus at {times[0]:g} min is too early for a baseline, which needs {MIN_BASELINE_MIN:g} min "
            "and 4 frames before it. Check that its time is in minutes after injection."
        )
    if (frames.mid_min > times[-1]).sum() < 2:
        raise FrameTimingError(
            f"the stimulus at {times[-1]:g} min is too late: a response needs 2 frames after it, and the scan "
            f"ends at {last:g} min. Check its time."
        )
    return times
