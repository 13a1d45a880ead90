"""What a dose means for a target and for organs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.errors import FitWarning, MaskError, blame
from positra.core.typing import Array
from positra.core.volume import Volume
from positra.dose.dvh import DVH, dose_volume_histogram
from positra.dose.painting import Prescription, scaled, uptake_limits
from positra.dose.response import LymanModel, TumourModel
from positra.image.outlines import Structure

TARGET = "Target"
MAX_ORGANS = 200


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Histograms by structure, the target's first, and the models' predictions.

    Attributes
    ----------
    method : str
        That of the prescription, or "imported".
    is_prescription : bool
        A prescription has no dose outside the target, so organs' doses and NTCP are lower bounds.
    survivors, uniform_survivors : float
        Expected clonogens after this dose, and after its mean given uniformly. NaN without a model.
    """

    method: str
    is_prescription: bool
    histograms: dict[str, DVH]
    model: TumourModel | None
    uptake_range: tuple[float, float] | None
    survivors: float = math.nan
    uniform_survivors: float = math.nan
    lyman: Mapping[str, LymanModel] = field(default_factory=dict)

    @property
    def tcp(self) -> float:
        return math.exp(-self.survivors)

    @property
    def uniform_tcp(self) -> float:
        return math.exp(-self.uniform_survivors)

    def complications(self) -> dict[str, tuple[float, float]]:
        """The equivalent uniform dose in Gy and the NTCP of each organ that has a model."""
        fractions, found = self.model.fractions if self.model else 0, {}
        for name, organ in self.lyman.items():
            parts = self.histograms[name].dose_gy, self.histograms[name].part_ml, fractions
            found[name] = organ.eud_gy(*parts), organ.ntcp(*parts)
        return found

    def rows(self) -> list[dict[str, Any]]:
        """One row for each structure."""
        risks, key = self.complications(), "ntcp_at_least" if self.is_prescription else "ntcp"
        return [
            {"name": name}
            | dvh.metrics()
            | (dict(zip(("eud_gy", key), risks[name], strict=True)) if name in risks else {})
            | ({} if self.is_prescription else {"outside_dose_grid_ml": dvh.outside_ml})
            for name, dvh in self.histograms.items()
        ]

    def curves(self) -> dict[str, Array]:
        """Doses in round steps, and the percentage of each structure that receives at least each."""
        top = max(float(dvh.dose_gy.max()) for dvh in self.histograms.values())
        step = 10.0 ** math.floor(math.log10(max(top, 0.01) / 200))
        doses = np.round(np.arange(int(top / step) + 2) * step, 8)
        shares = {
            name: 100 * dvh.volume_at(doses - 1e-4 * step) / dvh.volume_ml for name, dvh in self.histograms.items()
        }
        return {"dose_gy": doses} | shares

    def results(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "deliverable": False if self.is_prescription else None,
            **self.histograms[TARGET].metrics(),
            "uptake_range": self.uptake_range,
            "tcp": self.tcp,
            "tcp_of_uniform_dose": self.uniform_tcp,
            "surviving_clonogens": self.survivors,
            "surviving_clonogens_of_uniform_dose": self.uniform_survivors,
            "structures": self.rows(),
            "lyman": {name: asdict(organ) for name, organ in self.lyman.items()},
        }


def of_prescription(plan: Prescription, model: TumourModel, *, by_suv: bool = False) -> Evaluation:
    """Evaluate a prescription and its subvolumes, which are named by their level in SUV or in percent."""
    doses, volumes = plan.dose_gy, np.full(len(plan.uptake), plan.dose.voxel_ml)
    histograms = {TARGET: DVH(doses, volumes, uptake=plan.uptake)}
    for level in plan.levels:
        name = f"Boost SUV {level:g}" if by_suv else f"Boost {100 * level / plan.uptake_range[1]:g}%"
        histograms[name] = DVH(doses[plan.uptake >= level], volumes[plan.uptake >= level])
    return _modelled(plan.method, True, histograms, model, plan.uptake_range)


def of_dose(
    dose: Volume,
    target: Structure,
    model: TumourModel | None,
    pet: Volume | None = None,
    uptake: Array | None = None,
    uptake_range: Sequence[float] | None = None,
    is_prescription: bool = False,
) -> Evaluation:
    """Evaluate a dose in a target. With `pet`, radiosensitivity is scaled to `uptake`, the target's voxels in it."""
    dvh = dose_volume_histogram(dose, target, interpolate=not is_prescription, pet=pet)
    beyond_pet = 0 if dvh.uptake is None else dvh.part_ml[~np.isfinite(dvh.uptake)].sum()
    for volume_ml, grid in ((dvh.outside_ml, "dose grid"), (beyond_pet, "PET image")):
        if volume_ml > 1e-4 * dvh.volume_ml:
            share = volume_ml / dvh.volume_ml
            raise MaskError(f"{share:.1%} of the target is outside the {grid}. Check that they belong together.")
    limits = None if uptake is None else uptake_limits(uptake, uptake_range)
    return _modelled("imported", is_prescription, {TARGET: dvh}, model, limits)


def _modelled(
    method: str,
    is_prescription: bool,
    histograms: dict[str, DVH],
    model: TumourModel | None,
    limits: tuple[float, float] | None,
) -> Evaluation:
    found = Evaluation(
        method=method, is_prescription=is_prescription, histograms=histograms, model=model, uptake_range=limits
    )
    if model is None:
        return found
    dvh = histograms[TARGET]
    level = np.nan_to_num(scaled(dvh.uptake, limits)) if limits and dvh.uptake is not None else 0.0
    painted, uniform = (model.survivors(dose, dvh.part_ml, level) for dose in (dvh.dose_gy, np.array(dvh.mean_gy)))
    return replace(found, survivors=painted, uniform_survivors=uniform)


def with_organs(
    found: Evaluation, dose: Volume, organs: Mapping[str, Structure], lyman: Mapping[str, LymanModel]
) -> Evaluation:
    """The same evaluation with organs added, and a model of complications for those in `lyman`."""
    if len(organs) > MAX_ORGANS:
        raise MaskError(f"{len(organs):,} organs are over the limit of {MAX_ORGANS}. Name some, as in rs.dcm:Rectum.")
    names = list(organs)

    def work(chunk: slice) -> DVH:
        with blame(f"the organ {names[chunk.start]!r}"):
            dvh = dose_volume_histogram(dose, organs[names[chunk.start]], interpolate=not found.is_prescription)
        return dvh.merged()

    added = dict(zip(names, run_chunks(work, len(names), size=1, step="Organs"), strict=True))
    cut = [name for name, dvh in added.items() if dvh.outside_ml > 0.01 * dvh.volume_ml]
    if cut and not found.is_prescription:
        message = f"Organs that reach beyond the dose grid, where they count as receiving nothing: {', '.join(cut)}."
        warnings.warn(message, FitWarning, stacklevel=2)
    return replace(found, histograms=found.histograms | added, lyman=lyman)
