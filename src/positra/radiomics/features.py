"""All the features of one lesion."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.errors import MaskError, UnitError
from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.radiomics import extras, intensity, morphology, peaks, texture
from positra.radiomics.lesion import Lesion, as_drawn, filled, prepare, target_spacing, upright
from positra.radiomics.levels import Binning, grey_binning, is_flat, ivh_binning, ivh_levels, response_binning
from positra.radiomics.settings import OF_RESPONSES, TEXTURES, RadiomicsSettings
from positra.uptake.suv import SUV_UNITS

MAX_SUV = 2000.0
_THREADS_FROM = 20_000  # voxels; a smaller lesion is done before a thread has started
_TAGS = {
    "morph": morphology.MORPH_TAGS,
    "spatial": morphology.SPATIAL_TAGS,
    "loc": peaks.LOC_TAGS,
    "stat": intensity.STAT_TAGS,
    "ih": intensity.IH_TAGS,
    "ivh": intensity.IVH_TAGS,
    "extra": extras.EXTRA_TAGS,
}
# Why a feature is undefined for a lesion that has several voxels and several values, by a part of its tag.
_REASONS = {
    ("_dens_aee",): "the lesion is only one voxel thick",
    ("fractal_",): "it needs cubic voxels, and a lesion that is 8 of them long on every axis",
    ("radial_",): "it needs enough voxels for five shells, and a positive mean",
    ("mrf_",): "it needs 10 interior voxels whose values vary along every axis",
    ("moment_",): "it weighs voxels by their value, and none is positive",
    ("_cov", "_cv", "_qcod", "morph_com"): "it divides by a sum of values that is zero",
    ("_grad", "_corr"): "the voxels that it compares all have one grey level",
    ("_rmad",): "no value lies between the 10th and 90th percentile",
    ("ngt_busyness",): "it divides by zero, as all grey levels have the same product of level and share",
    ("cm_", "ngt_"): "no two voxels of the lesion are neighbours",
}
Job = Callable[[], dict[str, float]]


@dataclass(frozen=True, eq=False)
class Features(Mapping[str, float]):
    """A lesion's features by their tags.

    Attributes
    ----------
    reasons : dict of str to str
        For each feature that is NaN, why.
    n_voxels : int
        In the intensity mask, after resampling and re-segmentation.
    n_missing : int
        Voxels of the mask as drawn at which the image is NaN or infinite. They count for shape only.
    """

    _values: dict[str, float]
    reasons: dict[str, str]
    n_voxels: int
    n_missing: int

    def __getitem__(self, tag: str) -> float:
        return self._values[tag]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def extract_features(volume: Volume, mask: Mask, settings: RadiomicsSettings | None = None) -> Features:
    """The features of one lesion, by IBSI's definitions (Zwanenburg et al. 2020) and under its tags.

    Parameters
    ----------
    volume : Volume
        PET, CT, MR or a kinetic map. Its unit sets the default grey levels; SUV measures need "SUV" or,
        for lean mass, "SUVlbm".
    mask : ndarray of bool
        On the grid of `volume`.
    settings : RadiomicsSettings, optional

    Returns
    -------
    Features
        The same tags for every lesion with these settings and this unit. An undefined feature is NaN, with a reason.

    Examples
    --------
    >>> image = Volume(np.arange(1.0, 9).reshape(2, 2, 2), np.diag([2, 2, 2, 1]), "SUV")
    >>> found = extract_features(image, image.data > 0)
    >>> found["suv_max"], round(found["tlg"], 3)
    (8.0, 0.288)
    """
    settings, source = settings or RadiomicsSettings(), upright(volume, mask)
    families, binning = settings.families, grey_binning(settings, volume.unit)
    margin = peaks.PEAK_RADIUS_MM if "loc" in families or "suv" in families else 0.0
    if settings.filters:
        margin = max(margin, *(one.margin_mm(target_spacing(source, settings)) for one in settings.filters))
    found, drawn = _undefined(settings, volume.unit).copy(), as_drawn(source, margin)
    check_values(drawn.values, settings, volume.unit)
    n_drawn = int(np.count_nonzero(drawn.outline))
    if "suv" in families:
        found["volume_ml"] = n_drawn * volume.voxel_ml
        found |= peaks.suv_measures(drawn, found["volume_ml"]) if volume.unit in SUV_UNITS else {}
    if (lesion := prepare(source, drawn, settings, margin)) is not None:
        found |= _gathered(_jobs(lesion, settings, volume.unit, binning), len(lesion.values))
        if settings.filters and len(lesion.values):
            found |= _of_responses(lesion, settings)
    reasons = {}
    if not math.isfinite(sum(found.values())):
        reasons = {tag: _reason(tag, lesion) for tag, value in found.items() if not math.isfinite(value)}
    found |= dict.fromkeys(reasons, math.nan)
    return Features(found, reasons, len(lesion.values) if lesion else 0, n_drawn - len(drawn.values))


@lru_cache(maxsize=32)
def _undefined(settings: RadiomicsSettings, unit: str | None) -> dict[str, float]:
    """NaN under every tag, in order."""
    tags = []
    for family in settings.families:
        if family in TEXTURES:
            tags += [tag for aggregation in settings.aggregations for tag in texture.tags(family, aggregation)]
        else:
            tags += ["volume_ml", *peaks.SUV_TAGS * (unit in SUV_UNITS)] if family == "suv" else _TAGS[family]
    of_response = [tag for tag in tags if tag.split("_")[0] in OF_RESPONSES]
    return dict.fromkeys(tags + [f"{one.name}_{tag}" for one in settings.filters for tag in of_response], math.nan)


def check_values(values: Array, settings: RadiomicsSettings, unit: str | None) -> None:
    """Refuse a lesion whose values do not suit the unit or the bins, before anything is resampled or counted."""
    if not len(values):
        raise MaskError("the image has no value inside the lesion, only NaN. Check that the mask belongs to it.")
    least, most = float(values.min()), float(values.max())
    if unit in SUV_UNITS and most > MAX_SUV:
        raise UnitError(
            f"the lesion reaches {most:,.0f}, which is no SUV (the limit is {MAX_SUV:,.0f}). "
            "If the image is in Bq/mL, convert it with positra suv."
        )
    if not settings.outlier_sd and not {"ih", *TEXTURES}.isdisjoint(settings.families):
        most = most if settings.high is None else min(most, settings.high)
        grey_binning(settings, unit).edges(least, most)


def _jobs(lesion: Lesion, settings: RadiomicsSettings, unit: str | None, binning: Binning) -> list[Job]:
    """Work that can run side by side, the longest first."""
    families, jobs = settings.families, list[Job]()
    if len(lesion.values):
        if "spatial" in families:
            jobs.append(partial(morphology.autocorrelation, lesion))
        if textures := [family for family in families if family in TEXTURES]:
            jobs.append(partial(_of_texture, lesion, binning, textures, settings))
    if "morph" in families or "extra" in families:
        jobs.append(partial(_of_shape, lesion, settings))
    if len(lesion.values):
        if not {"stat", "ih", "ivh"}.isdisjoint(families):
            jobs.append(partial(_of_values, lesion.values, binning, settings, unit))
        if "loc" in families:
            jobs.append(partial(peaks.local_peaks, lesion))
    return jobs


def _gathered(jobs: list[Job], n_voxels: int) -> dict[str, float]:
    if n_voxels < _THREADS_FROM:
        parts = [job() for job in jobs]
    else:
        parts = run_chunks(lambda part: jobs[part.start](), len(jobs), size=1, step="Features")
    return reduce(operator.ior, parts, {})


def grey_levels(values: Array, binning: Binning) -> tuple[Array, int]:
    return binning.levels(values, float(values.min()), float(values.max()))


def _of_texture(lesion: Lesion, binning: Binning, families: list[str], settings: RadiomicsSettings) -> dict[str, float]:
    return texture.texture_features(lesion, *grey_levels(lesion.values, binning), families, settings.aggregations)


def _of_shape(lesion: Lesion, settings: RadiomicsSettings) -> dict[str, float]:
    shape = morphology.morphology(lesion)
    found = extras.extra_features(lesion, shape) if "extra" in settings.families else {}
    return found | shape if "morph" in settings.families else found


def _of_values(values: Array, binning: Binning, settings: RadiomicsSettings, unit: str | None) -> dict[str, float]:
    ordered = np.sort(values)
    found = intensity.statistics(ordered) if "stat" in settings.families else {}
    if "ih" in settings.families:
        found |= intensity.histogram(*grey_levels(ordered, binning))
    if "ivh" in settings.families:
        found |= intensity.intensity_volume(*ivh_levels(ordered, ivh_binning(settings, unit), settings.high))
    return found


def _of_responses(lesion: Lesion, settings: RadiomicsSettings) -> dict[str, float]:
    families, found = [family for family in settings.families if family in OF_RESPONSES], dict[str, float]()
    image, binning = filled(lesion.surround), response_binning(settings)
    for one in settings.filters:
        response = one.apply(image, lesion.spacing)
        response[np.abs(response) < 1e-10 * np.abs(image).max()] = 0  # or bins would magnify the rounding
        jobs = _jobs(lesion.showing(response), replace(settings, families=families), None, binning)
        found |= {f"{one.name}_{tag}": value for tag, value in _gathered(jobs, len(lesion.values)).items()}
    return found


def _reason(tag: str, lesion: Lesion | None) -> str:
    if tag != "suv_cv":
        if lesion is None:
            return "the lesion is so small that resampling leaves no voxel of it"
        if len(lesion.values) < 2:
            return "the lesion has one voxel" if len(lesion.values) else "re-segmentation leaves no voxel"
        needs_contrast = tag.startswith(("morph_moran", "morph_geary", "fractal_uptake", "mrf_"))
        if needs_contrast and is_flat(lesion.values.min(), lesion.values.max()):
            return "the lesion is flat: all its voxels have one value"
    return next((why for parts, why in _REASONS.items() if any(part in tag for part in parts)), "it is undefined")
