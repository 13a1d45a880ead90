"""Frame times and decay correction as a PET sidecar states them."""

import re
import warnings
from dataclasses import dataclass

import numpy as np

from positra.core.decay import half_life_min
from positra.core.errors import FrameTimingError, InputError, InputWarning, blame
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.io.bids import Sidecar

_DAY_S = 86400
_CLOCK = re.compile(r"(\d{1,2}):(\d\d):(\d\d(?:\.\d*)?)")


@dataclass(frozen=True)
class Timing:
    """A sidecar's clock. Its times are seconds from ``TimeZero``; Positra's are minutes after injection."""

    sidecar: Sidecar

    def seconds(self, key: str) -> Array | None:
        """A field's times, which may be numbers or clock times, as seconds from ``TimeZero``."""
        value = self.sidecar.get(key)
        if value is None:
            return None
        try:
            times = np.array([self._second(item) for item in (value if isinstance(value, list) else [value])])
        except (TypeError, ValueError):
            times = np.array([])
        if not times.size or not np.isfinite(times).all():
            raise FrameTimingError(
                f"{self.sidecar.path}: {key} is {str(value)[:60]}. Give it in seconds from TimeZero, as numbers."
            )
        return times

    def _second(self, value: object) -> float:
        clock, zero = (_CLOCK.fullmatch(str(text)) for text in (value, self.sidecar.get("TimeZero")))
        if not (clock and zero):
            return float(str(value))
        later = (np.array(clock.groups(), float) - np.array(zero.groups(), float)) @ [3600, 60, 1]
        return float((later + _DAY_S / 2) % _DAY_S - _DAY_S / 2)

    @property
    def injection_s(self) -> float:
        times = self.seconds("InjectionStart")
        return 0.0 if times is None else float(times[0])

    def frame_edges_s(self) -> tuple[Array, Array]:
        """Frame starts and ends, with the faults put right that have only one reading."""
        path, start, duration = self.sidecar.path, self.seconds("FrameTimesStart"), self.seconds("FrameDuration")
        if start is None or duration is None:
            missing = "FrameTimesStart" if start is None else "FrameDuration"
            raise FrameTimingError(f"{path}: {missing} is missing. Add it, in seconds, with one value per frame.")
        if len(duration) not in (1, len(start)):
            raise FrameTimingError(
                f"{path}: FrameTimesStart lists {len(start)} frames but FrameDuration {len(duration)}. "
                "Give one of each per frame."
            )
        if len(start) > 1 and start[0] > _DAY_S - 600 and start[1] < start[0] - _DAY_S / 2:
            self._warn(f"the first frame's start, {start[0]:g} s, is read as {start[0] - _DAY_S:g} s")
            start[0] -= _DAY_S
        end = start + duration
        if len(start) > 1 and (end[:-1] > start[1:] + 1.01).any():
            steps = np.diff(start)
            if len(duration) > 2 and (duration > start).all() and np.median(np.abs(duration[:-1] - start[1:])) <= 1:
                self._warn("FrameDuration holds the frames' end times, and is read as such")
                end = duration
            elif (steps > 0).all() and 500 < np.median((end - start)[:-1] / steps) < 2000:
                raise FrameTimingError(
                    f"{path}: frames overlap, and FrameDuration ({duration[0]:g}, ...) looks like milliseconds. "
                    "Give it, FrameTimesStart and InjectionStart in seconds."
                )
        return start, end

    def frames(self, radionuclide: str | None = None) -> Frames:
        """The schedule. `radionuclide` stands in where the sidecar names none."""
        (start, end), injection = self.frame_edges_s(), self.injection_s
        nuclide = self.radionuclide(radionuclide)
        with blame(self.sidecar.path):
            frames = Frames((start - injection) / 60, (end - injection) / 60, radionuclide=nuclide)
        if frames.end_min[-1] <= 0:
            raise FrameTimingError(
                f"{self.sidecar.path}: InjectionStart ({injection:g} s) is after the last frame. "
                "Give both in seconds from TimeZero."
            )
        if nuclide and frames.duration_min.max() * frames.decay_per_min > 10 * np.log(2):
            self._warn(f"a frame of {60 * frames.duration_min.max():g} s lasts over ten half-lives; check its unit")
        return frames

    def radionuclide(self, given: str | None) -> str | None:
        """The sidecar's radionuclide, checked against one that the user gave."""
        stated = self.sidecar.get("TracerRadionuclide")
        with blame(self.sidecar.path):
            if stated and given and half_life_min(str(stated)) != half_life_min(given):
                raise InputError(f"TracerRadionuclide is {stated}, but {given} was given. Correct one of them.")
        return str(stated) if stated else given

    def decay_factors(self, frames: Frames) -> Array:
        """What to multiply each frame by for it to be decay-corrected to the injection."""
        corrected, reference = self.sidecar.get("ImageDecayCorrected"), self.seconds("ImageDecayCorrectionTime")
        if corrected is None:
            self._warn("ImageDecayCorrected is missing, and the values are taken to be corrected for decay")
        state = {"true": True, "false": False, "none": True}.get(str(corrected).lower())
        later_min = 0.0 if reference is None else (reference[0] - self.injection_s) / 60
        with blame(self.sidecar.path):
            if state is None:
                raise InputError(f"ImageDecayCorrected is {corrected!r}. Give true or false.")
            if not state:
                return 1 / frames.surviving
            if not later_min:
                return np.ones(len(frames))
            if abs(later_min) * frames.decay_per_min > 20:
                raise FrameTimingError(
                    f"ImageDecayCorrectionTime is {later_min:g} min from the injection, which is implausible. "
                    "Give it and InjectionStart in seconds from TimeZero."
                )
            return np.full(len(frames), np.exp(frames.decay_per_min * later_min))

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.sidecar.path}: {message}.", InputWarning, stacklevel=4)
