"""When a PET series was injected and acquired, and the time to which its values are corrected."""

import re
import warnings
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from positra.core.errors import InputError, InputWarning
from positra.core.typing import Array
from positra.io.dicom import Header, title
from positra.io.dicom_series import Series
from positra.uptake.suv import mean_activity_time_s

MAX_HALF_LIVES = 5
_DAY_S = 86400.0
_DATE_TIME = re.compile(r"(\d{8})?(\d\d)(\d\d)(\d\d(?:\.\d*)?)?([+-]\d{4})?")
# Where a maker repeats the time of decay correction: a word of its name, its private creator and the tag.
_PRIVATE_START = (("GE", "GEMS_PETD_01", 0x0009100D), ("SIEMENS", "SIEMENS MED PT", 0x00711022))


class Moment(NamedTuple):
    """Seconds since the start of the calendar, or since midnight where there is no date."""

    seconds: float
    dated: bool

    def since(self, other: "Moment") -> float:
        """Seconds after `other`. Without both dates, clocks are taken to be within 12 hours."""
        gap = self.seconds - other.seconds
        return gap if self.dated and other.dated else (gap + _DAY_S / 2) % _DAY_S - _DAY_S / 2

    def clock(self) -> "Moment":
        return Moment(self.seconds % _DAY_S, False)


class Timeline:
    """The times of a series, in seconds after the start of its first frame."""

    def __init__(self, series: Series) -> None:
        self.series, self.first = series, series.planes[0]
        moments = [self._acquired(plane) for plane in series.planes]
        known = [moment for moment in moments if moment]
        self._starts: Array | None = None
        self.origin = self._moment(self.first, "SeriesTime", "SeriesDate")
        if len(known) == len(moments):
            gaps = np.array([moment.since(known[0]) for moment in known])
            self.origin, self._starts = known[gaps.argmin()], gaps - gaps.min()

    def starts(self) -> Array:
        """When each slice's frame began."""
        if self._starts is None:
            raise self._missing("AcquisitionTime")
        return self._starts

    def durations(self) -> Array:
        values = [p.number("ActualFrameDuration") or p.number("FrameAcquisitionDuration") for p in self.series.planes]
        if not all(value and value > 0 for value in values):
            raise self._missing("ActualFrameDuration")
        return np.array(values) / 1000

    def convention(self) -> str:
        """START, ADMIN or NONE; or DATETIME, where an enhanced file states the time."""
        enhanced = {"YES": "DATETIME", "NO": "NONE"}.get(self.first.text("DecayCorrected"), "")
        stated = self.series.same("DecayCorrection") or enhanced
        if stated not in ("START", "ADMIN", "NONE", "DATETIME"):
            raise self._missing("DecayCorrection")
        if stated == "NONE" and "DECY" in self.first.text("CorrectedImage"):
            raise InputError(
                f"{self.series.path}: {title('DecayCorrection')} is NONE but {title('CorrectedImage')} lists DECY, "
                "so it is unknown whether decay was corrected. Export the series again from the scanner."
            )
        return stated

    def reference(self, half_life_s: float) -> tuple[Array | float, str]:
        """The time at which the values state the activity, and how it was found. Not for ADMIN."""
        if (convention := self.convention()) == "NONE":
            return self.starts() + mean_activity_time_s(self.durations(), half_life_s), "each frame's own time"
        if self.origin is None:
            raise self._missing("SeriesTime")
        if convention == "DATETIME":
            if not (stated := self._moment(self.first, "DecayCorrectionDateTime")):
                raise self._missing("DecayCorrectionDateTime")
            return self._near(stated), "the stated time of decay correction"
        maker = re.findall(r"[A-Z]+", self.first.text("Manufacturer").upper().replace("GEMS", "GE"))
        for word, creator, tag in _PRIVATE_START:
            owner = self.first.text(tag & 0xFFFF0000 | 0x10)
            if (owner == creator or (not owner and word in maker)) and (stated := self._moment(self.first, tag)):
                return self._near(stated), "the maker's private scan time"
        stated = self._moment(self.first, "SeriesTime", "SeriesDate")
        if stated and -6 * 3600 < stated.since(self.origin) <= 1:
            return stated.since(self.origin), "the series time"
        return self._from_frames(half_life_s, from_start="GE" in maker), "the start worked back from the frame times"

    def injection(self, drug: Header, half_life_s: float) -> float:
        """The time of the injection, which is negative for a scan that began after it."""
        stated = self._moment(drug, "RadiopharmaceuticalStartDateTime")
        stated = stated or self._moment(drug, "RadiopharmaceuticalStartTime")
        remedy = "Give the minutes from injection to the first frame with --uptake-min."
        if stated is None:
            names = f"{title('RadiopharmaceuticalStartDateTime')} or {title('RadiopharmaceuticalStartTime')}"
            raise InputError(f"{self.series.path}: the injection time, {names}, is missing. {remedy}")
        if self.origin is None:
            raise self._missing("AcquisitionTime")
        longest, uptake = MAX_HALF_LIVES * half_life_s, self.origin.since(stated)
        if longest > _DAY_S / 2 and not (stated.dated and self.origin.dated):
            raise InputError(
                f"{self.series.path}: the injection or the scan has no date, and with this half-life they may be "
                f"days apart. {remedy}"
            )
        if longest <= _DAY_S / 2 < abs(uptake):
            message = "the injection's date cannot be right, so only its time of day was used."
            warnings.warn(f"{self.series.path}: {message}", InputWarning, stacklevel=2)
            uptake = self.origin.since(stated.clock())
        # A dynamic scan may start just before the injection. Midnight is what some anonymizers write.
        earliest = -600 if self.series.shape[3] > 1 else 0
        if not earliest <= uptake <= (longest if stated.seconds % _DAY_S else min(longest, 2 * half_life_s)):
            raise InputError(
                f"{self.series.path}: by its header the scan began {abs(uptake) / 60:,.0f} min "
                f"{'before' if uptake < 0 else 'after'} the injection, which is not plausible. {remedy}"
            )
        # Some scanners enter the scan's own time when none is typed in.
        if self.series.shape[3] == 1 and uptake < 60 and half_life_s > 1800:
            raise InputError(
                f"{self.series.path}: by its header this static scan began within a minute of the injection, so the "
                f"injection's time may never have been entered. {remedy}"
            )
        return -uptake

    def _near(self, moment: Moment) -> float:
        """A time that belongs to the scan. Anonymizers shift the public dates and leave the private ones."""
        assert self.origin
        return (moment if abs(moment.since(self.origin)) < _DAY_S / 2 else moment.clock()).since(self.origin)

    def _from_frames(self, half_life_s: float, *, from_start: bool) -> float:
        """FrameReferenceTime counts from the scan's start: to the frame's start on GE, else to its mean activity."""
        offsets = [plane.number("FrameReferenceTime") for plane in self.series.planes]
        if None in offsets:
            raise InputError(
                f"{self.series.path}: {title('SeriesTime')} is missing or was overwritten, and without "
                f"{title('FrameReferenceTime')} the time of decay correction is unknown. Export the original series."
            )
        into_frame = 0.0 if from_start else mean_activity_time_s(self.durations(), half_life_s)
        starts = self.starts() + into_frame - np.array(offsets) / 1000
        if np.ptp(starts) > 0.02 * half_life_s:
            raise InputError(
                f"{self.series.path}: {title('SeriesTime')} is missing or was overwritten, and the frame times put "
                f"the scan's start up to {np.ptp(starts):.0f} s apart. Export the original series."
            )
        return float(np.median(starts))

    def _acquired(self, plane: Header) -> Moment | None:
        return (
            self._moment(plane, "FrameAcquisitionDateTime")
            or self._moment(plane, "AcquisitionTime", "AcquisitionDate")
            or self._moment(plane, "AcquisitionDateTime")
        )

    def _moment(self, header: Header, name: str | int, date: str | None = None) -> Moment | None:
        if not (text := header.text(name).replace(":", "")):
            return None
        if re.fullmatch(r"\d{8}", text):  # a date alone
            return None
        match = _DATE_TIME.fullmatch((header.text(date).replace(".", "") if date else "") + text)
        try:
            if not match or int(match[2]) > 23 or int(match[3]) > 59:
                raise ValueError
            days = datetime.strptime(match[1], "%Y%m%d").toordinal() if match[1] else 0
        except ValueError:
            raise InputError(f"{header.path}: {title(name)} is not a valid time. Export the series again.") from None
        seconds = timedelta(days, float(match[4] or 0), hours=int(match[2]), minutes=int(match[3])).total_seconds()
        if match[5] and (local := self.first.text("TimezoneOffsetFromUTC")):
            seconds += _zone_s(local) - _zone_s(match[5])
        return Moment(seconds, bool(match[1]))

    def _missing(self, name: str) -> InputError:
        return InputError(
            f"{self.series.path}: {title(name)} is missing or unknown, so decay cannot be accounted for. "
            "Export the series again with its times kept."
        )


def _zone_s(offset: str) -> float:
    return (datetime.strptime(offset, "%z").utcoffset() or timedelta()).total_seconds()
