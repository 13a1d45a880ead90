"""The structures, doses and models that ``positra paint`` is given."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from positra.cli.regions import RegionArgument
from positra.core.curves import find_name
from positra.core.errors import InputError, InputWarning, MaskError, blame
from positra.core.volume import Volume
from positra.dose.response import LymanModel, TumourModel
from positra.image.outlines import Structure
from positra.io.dose import Dose, load_dose
from positra.io.volumes import check_frame, is_nifti, load_structures, on_grid


def targets(region: RegionArgument, image: Volume) -> dict[str, Structure]:
    """The regions to treat. Those of a structure set, which holds organs too, are never all taken unasked."""
    found = load_structures(region.path, image, names=region.names)
    if len(found) > 1 and region.names is None and not is_nifti(region.path):
        raise MaskError(
            f"{region.path}: it holds {len(found)} structures ({', '.join([*found][:12])}). "
            f"Name the target, as in --mask {region.path}:{next(iter(found))}."
        )
    return found


def one_target(region: RegionArgument, pet: Volume | None, dose: Dose) -> Structure:
    """The target as its file holds it; but as voxels where several regions must be merged, or a prescription met."""
    grid = dose.volume if dose.is_prescription or pet is None else pet
    found = targets(region, _framed(pet or grid, dose.volume))
    if len(found) == 1 and not dose.is_prescription:
        return found.popitem()[1]
    return Volume(on_grid(found, grid, region.path, whole=True).union(), grid.affine)


def organs(
    regions: Sequence[RegionArgument], image: Volume, dose: Volume, *, taken: Collection[str]
) -> dict[str, Structure]:
    """Organs by name. Labels without names, and names that are repeated, get their file's place in the list."""
    found: dict[str, Structure] = {}
    for place, (path, names) in enumerate(regions, 1):
        structures = load_structures(path, _framed(image, dose), names=names)
        for name, structure in structures.items():
            if is_nifti(path) and name.isdecimal():
                name = f"organ{place}" + (f"_{name}" if len(structures) > 1 else "")
            while name in found or name in taken or name == "dose_gy":
                name += f"_{place}"
            found[name] = structure
    return found


def _framed(image: Volume, dose: Volume) -> Volume:
    return replace(image, frame_of_reference=image.frame_of_reference or dose.frame_of_reference)


def lyman_models(texts: Sequence[str], names: Sequence[str]) -> dict[str, LymanModel]:
    models = {}
    for text in texts:
        name, _, numbers = text.rpartition("=")
        with blame(f"--lyman {text}"):
            if not names:
                raise InputError("there is no organ. Give its structure with --organs.")
            try:
                values = [float(number) for number in numbers.split(",")]
            except ValueError:
                values = []
            if len(values) not in (3, 4) or not name or values[0] > 500 or max(values[1:3]) > 2:
                raise InputError("this is not a name with TD50 in Gy, m and n. Write it as Rectum=76.9,0.13,0.09.")
            models[names[find_name(name, names)]] = LymanModel(*values)
    return models


def imported_model(
    biology: dict[str, Any], pet: Volume | None, has_lyman: bool, uptake_range: tuple[float, float] | None
) -> TumourModel | None:
    """The tumour's model for a dose from a file, which does not say in how many fractions it is given."""
    if pet is None and ("resistance" in biology or uptake_range):
        raise InputError("--resistance and --uptake-range need uptake. Give the PET image too.")
    if "fractions" in biology:
        return TumourModel(**biology) if pet else TumourModel(**biology, resistance=1.0)
    if biology or has_lyman:
        raise InputError("TCP and NTCP depend on the number of fractions, which a dose lacks. Give --fractions.")
    return None


def imported_dose(path: Path, pet: Volume | None, *, modelled: bool) -> Dose:
    dose = load_dose(path)
    if pet:
        check_frame(path, pet, dose.volume.frame_of_reference)
    if dose.partial:
        cause = f"{path}: the kind of dose is {dose.partial}, not the physical dose of a whole plan"
        if modelled:
            raise InputError(f"{cause}, so it has no TCP. Export the plan's dose, or leave out --fractions.")
        warnings.warn(f"{cause}.", InputWarning, stacklevel=1)
    return dose
