"""What all kinetic models share."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from positra.core.chunks import run_chunks
from positra.core.errors import FitWarning, FrameTimingError, InputError
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.batch import Batch, Data
from positra.kinetics.fit import FAILED, Fit, Flag, Solution
from positra.kinetics.timeline import timeline_of
from positra.kinetics.weights import Weights, frame_weights


class Model(ABC):
    """A kinetic model on one frame schedule. Subclasses fit columns; a curve is an image of one voxel."""

    name: ClassVar[str]

    def __init__(self, frames: Frames, weights: Array, n_parameters: int) -> None:
        self.frames = frames
        self.weights = weights
        self.n_parameters = n_parameters
        self.n_frames = int(np.count_nonzero(weights))
        if self.n_frames < n_parameters + 2:
            raise FrameTimingError(
                f"{self.name} has {n_parameters} parameters, but only {self.n_frames} frames have weight. "
                f"Give at least {n_parameters + 2} frames."
            )
        self._root_weights = np.sqrt(weights)

    @abstractmethod
    def solve_curves(self, curves: Array) -> Solution:
        """Fit C-contiguous float64 curves, frames by curves, that fill whole vectors. Called from threads."""

    @abstractmethod
    def predict_curves(self, curves: Array, values: dict[str, Array]) -> Array:
        """The fitted curves, from the measured ones and the values that `solve_curves` found."""

    @abstractmethod
    def methods(self) -> str:
        """A paragraph that describes the model and its settings."""

    def fit(self, data: Data, mask: ArrayLike | None = None) -> Fit:
        """Fit a curve, a table or an image.

        Parameters
        ----------
        data : Scan, Curves or array_like of shape (..., n_frames)
        mask : array_like of bool, optional
            Which voxels or curves to fit. The default is all.
        """
        batch = Batch(data, mask, self.frames)
        return Fit(self, batch, self._solve(batch))

    def _solve(self, batch: Batch) -> Solution:
        with np.errstate(all="ignore"):
            probe = self.solve_curves(batch.curves(slice(0, 1)))
        # One block holds every result: it is filled by one call per chunk, and is large enough for huge pages.
        table, flags = np.empty((len(_rows(probe)), len(batch))), np.empty(len(batch), np.uint8)

        def work(chunk: slice) -> None:
            curves, count = batch.curves(chunk), chunk.stop - chunk.start
            with np.errstate(all="ignore"):
                part = self.solve_curves(curves)
                signal = self.frames.duration_min @ curves
            flag = np.where(part.flags & FAILED, part.flags & FAILED, part.flags)
            flag[signal <= 0] = Flag.NO_SIGNAL
            flag[~np.isfinite(signal)] = Flag.NOT_FINITE
            flags[chunk] = flag[:count]
            table[:, chunk] = _rows(part)[:, :count]
            table[:, chunk.start + np.flatnonzero(flag[:count] & FAILED)] = np.nan

        run_chunks(work, len(batch), size=batch.chunk_size, step=f"Fitting {self.name}")
        counts = [(np.count_nonzero(flags & np.uint8(flag)), flag) for flag in FAILED]
        if any(count for count, _ in counts):
            reasons = ", ".join(f"{count:,} {flag.reason}" for count, flag in counts if count)
            message = f"{self.name} could not fit some of {len(batch):,} curves ({reasons}); see fit.flags."
            warnings.warn(message, FitWarning, stacklevel=3)
        row, solution = 0, Solution({}, {}, flags)
        for named, small in zip(solution[:2], probe[:2], strict=True):
            for name, array in small.items():
                height = array.size // array.shape[-1]
                named[name] = table[row : row + height].reshape(*array.shape[:-1], -1)
                row += height
        return solution

    def _criteria(self, rss: Array, n_parameters: int) -> tuple[Array, Array]:
        """AICc and BIC."""
        n, p = self.n_frames, n_parameters
        misfit = n * np.log(rss / n)
        return misfit + (2 * p + 2 * p * (p + 1) / (n - p - 1)), misfit + p * np.log(n)


def _rows(solution: Solution) -> Array:
    arrays = [*solution.values.values(), *solution.errors.values()]
    return np.concatenate([array.reshape(-1, len(solution.flags)) for array in arrays], dtype=float)


class ReferenceModel(Model):
    """A model whose input is the curve of a region without specific binding."""

    def __init__(self, frames: Frames, reference: ArrayLike, weights: Weights, n_parameters: int) -> None:
        self.reference = check_reference(reference, frames)
        self._weighting = {"counts": "weighted by their counts", "uniform": "weighted equally"}.get(
            weights if isinstance(weights, str) else "", "given custom weights"
        )
        self._timeline = timeline_of(frames)
        super().__init__(frames, frame_weights(weights, frames, self.reference), n_parameters)


def check_reference(reference: ArrayLike, frames: Frames) -> Array:
    """A reference curve as an array, checked to have a number in every frame and some activity."""
    curve = np.array(reference, dtype=float)
    if curve.shape != (len(frames),):
        raise FrameTimingError(
            f"the reference has shape {curve.shape}, but there are {len(frames)} frames. "
            "Give the reference region's curve, as from scan.tac(region)."
        )
    for i in np.flatnonzero(~np.isfinite(curve)):
        raise InputError(f"the reference curve has no value in frame {i + 1}. Fill it in, or drop that frame.")
    if curve @ frames.duration_min <= 0:
        raise InputError("the reference curve holds no activity. Choose a reference region inside the brain.")
    return curve
