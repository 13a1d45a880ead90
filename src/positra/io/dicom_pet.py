"""From the stored values of a PET series to SUV."""

import warnings
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from positra.core.decay import half_life_min
from positra.core.errors import InputError, InputWarning, UnitError, blame
from positra.core.typing import Array
from positra.io.dicom import Header, title
from positra.io.dicom_series import Series
from positra.io.dicom_timing import Timeline
from positra.uptake.suv import Body, Normalization, suv_factor

_PHILIPS_SUV, _PHILIPS_ACTIVITY = 0x70531000, 0x70531009
_SUV_TYPES = {"BW": "bw", "LBMJANMA": "lbm", "LBMJAMES128": "lbm-james", "LBM": "lbm-james120", "IBW": "ibw"}
# The units of enhanced files, by their UCUM code.
_CODES = {"Bq/ml": ("BQML", ""), "cm2/ml{SUVbsa}": ("CM2ML", "")} | {
    f"g/ml{{SUV{code}}}": ("GML", kind)
    for code, kind in zip(("bw", "lbm(Janma)", "lbm(James128)", "lbm", "ibw"), _SUV_TYPES, strict=True)
}


@dataclass(frozen=True, kw_only=True)
class SUVInputs:
    """Values that replace those of a header, or supply what it lacks.

    Attributes
    ----------
    dose_mbq : float
        The net activity at the time of injection.
    uptake_min : float
        From the injection to the start of the first frame.
    bqml_per_unit : float
        The scanner's calibration, for a series stored as counts.
    """

    weight_kg: float | None = None
    height_m: float | None = None
    sex: str | None = None
    dose_mbq: float | None = None
    uptake_min: float | None = None
    radionuclide: str | None = None
    bqml_per_unit: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if not isinstance(value, str) and not (np.isfinite(value) and (value > 0 or name == "uptake_min")):
                raise InputError(f"--{name.replace('_', '-')} is {value:g}. Give a positive number.")
        if self.dose_mbq is not None and self.dose_mbq > 2e4:
            raise InputError(f"--dose-mbq is {self.dose_mbq:g}, which is not plausible. Give it in MBq.")

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Conversion:
    """The factor that takes each slice to SUV, and the facts behind it, which identify nobody.

    `injection_s` is the time of injection after the start of the first frame, if the conversion used it.
    """

    factors: Array
    facts: dict[str, Any] = field(default_factory=dict)
    injection_s: float | None = None


def conversion_to_suv(series: Series, normalization: Normalization, given: SUVInputs) -> Conversion:
    """Work out the conversion from the headers alone. What is needed and absent is an error."""
    first = series.planes[0]
    corrections = series.same("CorrectedImage")
    if (corrections and "ATTN" not in corrections) or first.text("AttenuationCorrected") == "NO":
        raise InputError(
            f"{series.path}: the series is not corrected for attenuation, by {title('CorrectedImage')}, so it has "
            "no SUV. Give the corrected series."
        )
    unit, stored_as, scale = _stored(series, given)
    recorded = _body(series, given, prefer_given=False) if stored_as else None
    body = _body(series, given, prefer_given=True)
    if body.weight_kg is not None and not 0.005 <= body.weight_kg <= 400:
        raise InputError(
            f"{series.path}: a weight of {body.weight_kg:g} kg is not plausible. Give it with --weight-kg."
        )
    if body.sex == "O" and not given.sex and normalization not in ("bw", "bsa", stored_as):
        raise InputError(f"{series.path}: {title('PatientSex')} is O, and the formula differs by sex. Give --sex.")
    facts: dict[str, Any] = {"stored_unit": unit, "normalization": normalization}
    if recorded is None:
        return _from_activity(series, scale, body, normalization, given, facts)
    if unused := given.given().keys() & {"dose_mbq", "uptake_min", "radionuclide"}:
        raise InputError(
            f"{series.path}: the series is stored as SUV, so --{min(unused).replace('_', '-')} cannot be applied. "
            "Leave it out, or export the series in Bq/mL."
        )
    if (stored_as, recorded) != (normalization, body):
        with blame(series.path):
            scale = scale * body.size(normalization) / recorded.size(stored_as)
        facts |= _sizes(body, normalization)
    return Conversion(scale, facts | {"stored_normalization": stored_as})


def frame_fields(series: Series, conversion: Conversion) -> dict[str, Any]:
    """BIDS fields for the frames, counted from the injection; none if the header does not tell them."""
    try:
        drug, times = _drug(series), Timeline(series)
        injection = conversion.injection_s
        if injection is None:
            injection = times.injection(drug, drug.number("RadionuclideHalfLife") or 0)
        starts = times.starts().reshape(series.shape[3], -1) - injection
        ends = starts + times.durations().reshape(starts.shape)
    except InputError:
        return {}
    return {
        "InjectionStart": 0,
        "FrameTimesStart": starts.min(axis=1).round(3),
        "FrameDuration": (ends.max(axis=1) - starts.min(axis=1)).round(3),
        "ImageDecayCorrected": True,
        "ImageDecayCorrectionTime": 0,
    }


def _sizes(body: Body, normalization: Normalization) -> dict[str, Any]:
    """The measures of the body that this kind of SUV uses."""
    weight = {} if normalization == "ibw" else {"weight_kg": body.weight_kg}
    return weight | ({} if normalization == "bw" else {"height_m": body.height_m})


def _from_activity(
    series: Series, scale: Array, body: Body, normalization: Normalization, given: SUVInputs, facts: dict[str, Any]
) -> Conversion:
    with blame(series.path):
        body.size(normalization)
    drug, times = _drug(series), Timeline(series)
    dose_bq = 1e6 * given.dose_mbq if given.dose_mbq else _dose_bq(series, drug)
    facts |= _sizes(body, normalization) | {"dose_mbq": dose_bq / 1e6, "decay_correction": times.convention()}
    injection: float | None = None if given.uptake_min is None else -60 * given.uptake_min
    if times.convention() == "ADMIN":
        if injection is not None:
            raise InputError(
                f"{series.path}: the scanner has corrected it to the injection time that it was told, so "
                "--uptake-min cannot be applied. Leave it out."
            )
        used_s = drug.number("RadionuclideHalfLife")
        if given.radionuclide and used_s and abs(used_s / _half_life_s(series, drug, given) - 1) > 0.05:
            raise InputError(
                f"{series.path}: the scanner has corrected it to the injection with a half-life of {used_s:g} s, "
                "which --radionuclide cannot undo. Reconstruct the series with the right nuclide."
            )
        facts["decay_reference"] = "the injection"
        return Conversion(scale * body.size(normalization) / dose_bq, facts)
    half_life_s = _half_life_s(series, drug, given)
    reference, facts["decay_reference"] = times.reference(half_life_s)
    injection = times.injection(drug, half_life_s) if injection is None else injection
    if abs(injection) > 20 * half_life_s:
        raise InputError(f"{series.path}: --uptake-min is over 20 half-lives. Give it in minutes.")
    factors = suv_factor(
        body, dose_bq=dose_bq, elapsed_s=reference - injection, half_life_s=half_life_s, normalization=normalization
    )
    return Conversion(scale * factors, facts | {"half_life_s": half_life_s, "uptake_min": -injection / 60}, injection)


def _stored(series: Series, given: SUVInputs) -> tuple[str, str, Array]:
    """The stored unit, the kind of SUV that it gives (empty for activity), and each slice's factor to that."""
    first, ones = series.planes[0], np.ones(len(series.planes))
    unit, kind = series.same("Units"), series.same("SUVType")
    if not unit and (codes := first.items("MeasurementUnitsCodeSequence")):
        code = codes[0].text("CodeValue") or codes[0].text("LongCodeValue")
        unit, kind = _CODES.get(code.replace("mL", "ml"), (code, ""))
    if given.bqml_per_unit is not None:
        if unit in ("BQML", "GML", "CM2ML"):
            raise UnitError(f"{series.path}: the series is already calibrated, in {unit}. Leave out --bqml-per-unit.")
        return unit, "", ones * given.bqml_per_unit
    if unit == "BQML":
        return unit, "", ones
    if unit == "CM2ML":
        return unit, "bsa", ones
    if unit == "CNTS" and (activity := _philips(series, _PHILIPS_ACTIVITY)) is not None:
        return unit, "", activity
    scale = ones if unit == "GML" else _philips(series, _PHILIPS_SUV) if unit == "CNTS" else None
    if scale is None:
        cause = f"{title('Units')} is {unit or 'missing'}, which is neither a concentration nor SUV"
        if unit == "CNTS":
            cause += f", and Philips's scale factors {title(_PHILIPS_ACTIVITY)} and {title(_PHILIPS_SUV)} are missing"
            cause += " or zero"
        raise UnitError(f"{series.path}: {cause}. Export it in Bq/mL, or give the calibration with --bqml-per-unit.")
    if (kind or "BW") not in _SUV_TYPES:  # the standard reads GML without a type as body weight
        raise UnitError(f"{series.path}: {title('SUVType')} is {kind}, which does not suit {unit}. Export in Bq/mL.")
    return unit, _SUV_TYPES[kind or "BW"], scale


def _philips(series: Series, tag: int) -> Array | None:
    first = series.planes[0]
    if "PHILIPS" not in (first.text(0x70530010) or first.text("Manufacturer")).upper():
        return None
    factors = np.array([plane.number(tag) or 0.0 for plane in series.planes])
    return factors if (factors > 0).all() else None


def _body(series: Series, given: SUVInputs, *, prefer_given: bool) -> Body:
    values: dict[str, Any] = {"sex": series.same("PatientSex") or None}
    # No patient weighs 1,000 kg or stands 30 m tall.
    for key, name, limit, per, unit in (
        ("weight_kg", "PatientWeight", 1000, 1000, "grams"),
        ("height_m", "PatientSize", 30, 100, "centimetres"),
    ):
        if prefer_given and key in given.given():
            values[key] = None
            continue
        series.same(name)
        values[key] = series.planes[0].number(name) or None
        if values[key] and values[key] >= limit:
            warnings.warn(f"{series.path}: {title(name)} was read as {unit}.", InputWarning, stacklevel=2)
            values[key] /= per
    for key, value in values.items():
        if getattr(given, key) is not None and (prefer_given or value is None):
            values[key] = getattr(given, key)
    return Body(**values)


def _drug(series: Series) -> Header:
    """The record of the injection, which is empty if there is none."""
    records = series.planes[0].items("RadiopharmaceuticalInformationSequence")
    if len(records) > 1:
        raise InputError(f"{series.path}: it records {len(records)} injections, and SUV needs one. Export it with one.")
    return records[0] if records else Header(series.path, [])


def _dose_bq(series: Series, drug: Header) -> float:
    name, remedy = title("RadionuclideTotalDose"), "Give the injected activity with --dose-mbq."
    if not (dose := drug.number("RadionuclideTotalDose")):
        raise InputError(f"{series.path}: the injected dose, {name}, is missing. {remedy}")
    if 1e6 <= dose <= 2e10:
        return dose
    enhanced = "PerFrameFunctionalGroupsSequence" in series.planes[0].dataset  # where the standard's unit is MBq
    if not (0 if enhanced else 30) < dose <= 1e4:
        raise InputError(f"{series.path}: the dose, {name}, is {dose:g}, which is not clearly Bq or MBq. {remedy}")
    if not enhanced:
        warnings.warn(f"{series.path}: the dose of {dose:g} was read as MBq, not Bq.", InputWarning, stacklevel=2)
    return 1e6 * dose


def _half_life_s(series: Series, drug: Header, given: SUVInputs) -> float:
    if given.radionuclide:
        return 60 * half_life_min(given.radionuclide)
    stated, name = drug.number("RadionuclideHalfLife") or 0, title("RadionuclideHalfLife")
    if stated <= 0:
        raise InputError(f"{series.path}: the half-life, {name}, is missing. Name the nuclide with --radionuclide.")
    for code in drug.items("RadionuclideCodeSequence"):
        try:
            expected = 60 * half_life_min(code.text("CodeMeaning"))
        except UnitError:
            continue
        if abs(stated / expected - 1) > 0.05:
            warnings.warn(
                f"{series.path}: the half-life of {stated:g} s was used, but the nuclide that the header names has "
                f"{expected:.0f} s. If the name is right, give it with --radionuclide.",
                InputWarning,
                stacklevel=2,
            )
    return stated
