"""Continuous curves from frame averages."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from positra.core.chunks import serial_blas
from positra.core.errors import FrameTimingError
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.convolution import convolve, frame_of_step

_LATEST_START_MIN = 5.0


class Timeline:
    """A fine time grid from the injection on, and the linear maps between it and the frames.

    A measured curve is taken to be the smoothest one that starts at zero and has the measured mean in
    every frame. Its integral is therefore exact at every frame edge before the first gap.

    Attributes
    ----------
    time_min : ndarray, shape (n_times,)
    average : ndarray, shape (n_frames, n_times)
        From values on the grid to frame means.
    """

    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        edges = np.unique(np.round([min(0.0, frames.start_min[0]), *frames.start_min, *frames.end_min], 9))
        parts = int(np.clip(600 // len(edges), 2, 10))
        self.time_min = np.interp(np.arange((len(edges) - 1) * parts + 1) / parts, range(len(edges)), edges)
        self._frame = frame_of_step(frames, self.time_min)
        steps = np.flatnonzero(self._frame >= 0)
        self.average = np.zeros((len(frames), len(self.time_min)))
        for side in (0, 1):
            self.average[self._frame[steps], steps + side] += np.diff(self.time_min)[steps]
        self.average /= self.average.sum(axis=1, keepdims=True)

    @cached_property
    @serial_blas()
    def upsample(self) -> Array:
        """From frame means to values on the grid, shape (n_times, n_frames)."""
        if self.frames.start_min[0] > _LATEST_START_MIN:
            raise FrameTimingError(
                f"the first frame starts {self.frames.start_min[0]:g} min after the injection, but the model "
                f"integrates the uptake. Give a scan that starts within {_LATEST_START_MIN:g} min of it."
            )
        # Curves change ever more slowly after an injection, so roughness is measured in log time.
        clock = np.log(np.abs(self.time_min) + 2) - np.log(2)
        step = np.diff(np.sign(self.time_min) * clock)
        size, n = len(self.time_min), len(self.frames)
        slope = np.diff(np.eye(size), axis=0) / step[:, None]
        bend = np.diff(slope, axis=0) / np.sqrt((step[1:] + step[:-1]) / 2)[:, None]
        # A gap is bridged nearly straight, so that noise in the slopes at its ends cannot swing the curve.
        bend[(self._frame[1:] < 0) & (self._frame[:-1] < 0)] *= 10
        roughness = bend.T @ bend
        known = np.vstack([self.average, np.eye(1, size)])
        system = np.block([[roughness / np.median(roughness.diagonal()), known.T], [known, np.zeros((n + 1,) * 2)]])
        return np.linalg.solve(system, np.eye(len(system), n, k=-size))[:size]

    @cached_property
    def integral(self) -> Array:
        """From frame means to frame means of the running integral, shape (n_frames, n_frames)."""
        return self.operator(0.0)

    def operator(self, rate: float) -> Array:
        """The matrix that convolves a measured curve with ``exp(-rate t)``."""
        return np.ascontiguousarray(convolve(self.frames, self.time_min, self.upsample.T, rate).T)

    def convolve(self, curves: Array, rates: ArrayLike) -> Array:
        """Measured curves (..., n_frames) convolved with each ``exp(-rate t)``, as frame means."""
        return convolve(self.frames, self.time_min, curves @ self.upsample.T, rates)


@lru_cache(maxsize=4)
def timeline_of(frames: Frames) -> Timeline:
    """The timeline of a schedule, shared by the models that are built on it."""
    return Timeline(frames)
