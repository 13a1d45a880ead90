"""The frame schedule of a dynamic scan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from positra.core.decay import half_life_min
from positra.core.errors import FrameTimingError, UnitError
from positra.core.typing import Array

MAX_FRAMES = 1000
_ROUNDING_MIN = 1.01 / 60  # Scanners round starts and durations to whole seconds separately.


@dataclass(frozen=True, init=False, eq=False)
class Frames:
    """When each frame starts and ends, in minutes after injection. Frames may be unequal and have gaps.

    Parameters
    ----------
    start_min, end_min : array_like, shape (n_frames,)
    radionuclide : str, optional
        Such as ``"C11"``. Needed wherever frames are weighted by their counts.

    Examples
    --------
    >>> Frames([0, 1, 5], [1, 3, 10], radionuclide="C11").mid_min
    array([0.5, 2. , 7.5])
    """

    start_min: Array
    end_min: Array
    radionuclide: str | None

    def __init__(self, start_min: ArrayLike, end_min: ArrayLike, *, radionuclide: str | None = None) -> None:
        start = np.array(start_min, dtype=float, ndmin=1)
        end = np.array(end_min, dtype=float, ndmin=1)
        _check(start, end)
        if radionuclide is not None:
            half_life_min(radionuclide)
        end[:-1] = np.minimum(end[:-1], start[1:])
        start.flags.writeable = end.flags.writeable = False
        object.__setattr__(self, "start_min", start)
        object.__setattr__(self, "end_min", end)
        object.__setattr__(self, "radionuclide", radionuclide)

    @classmethod
    def from_durations(cls, duration_min: ArrayLike, *, radionuclide: str | None = None) -> Frames:
        """Frames that follow one another without gaps from the injection on."""
        edges = np.concatenate([[0.0], np.cumsum(duration_min)])
        return cls(edges[:-1], edges[1:], radionuclide=radionuclide)

    def __len__(self) -> int:
        return len(self.start_min)

    def __repr__(self) -> str:
        return f"<Frames: {len(self)} from {self.start_min[0]:g} to {self.end_min[-1]:g} min>"

    def matches(self, other: Frames) -> bool:
        """Whether both schedules are the same, to a tenth of a second."""
        return len(self) == len(other) and np.allclose(
            [self.start_min, self.end_min], [other.start_min, other.end_min], rtol=0, atol=0.1 / 60
        )

    @property
    def duration_min(self) -> Array:
        return self.end_min - self.start_min

    @property
    def mid_min(self) -> Array:
        return (self.start_min + self.end_min) / 2

    @property
    def decay_per_min(self) -> float:
        """The radionuclide's decay constant."""
        if self.radionuclide is None:
            raise UnitError(
                "the radionuclide is not stated, and the noise of each frame depends on its half-life. "
                "Give it, as in --radionuclide C11 or radionuclide='C11'."
            )
        return float(np.log(2) / half_life_min(self.radionuclide))

    @property
    def surviving(self) -> Array:
        """The fraction of the injected nuclei not yet decayed, averaged over each frame."""
        span = self.decay_per_min * self.duration_min
        return np.exp(-self.decay_per_min * self.start_min) * -np.expm1(-span) / span


def _check(start: Array, end: Array) -> None:
    if start.ndim != 1 or start.shape != end.shape or not start.size:
        raise FrameTimingError(
            f"there are {start.size} frame starts and {end.size} frame ends. Give one of each per frame."
        )
    if start.size > MAX_FRAMES:
        raise FrameTimingError(f"there are {start.size} frames; the limit is {MAX_FRAMES}. Merge short frames.")
    for i in np.flatnonzero(~(np.isfinite(start + end) & (end > start))):
        raise FrameTimingError(
            f"frame {i + 1} runs from {start[i] * 60:g} s to {end[i] * 60:g} s. "
            "Give every frame a start and a positive duration."
        )
    for i in np.flatnonzero(start[1:] <= start[:-1]):
        raise FrameTimingError(
            f"frame {i + 2} starts at {start[i + 1] * 60:g} s, not after frame {i + 1} "
            f"({start[i] * 60:g} s). List each frame once, in the order of acquisition."
        )
    slack = np.minimum(_ROUNDING_MIN, 0.25 * (end - start)[:-1])
    for i in np.flatnonzero(end[:-1] - start[1:] > slack):
        raise FrameTimingError(
            f"frames overlap: frame {i + 1} ends at {end[i] * 60:g} s but frame {i + 2} starts at "
            f"{start[i + 1] * 60:g} s. Correct the frame starts or durations; both are in seconds."
        )
