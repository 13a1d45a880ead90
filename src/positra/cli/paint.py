"""``positra paint``."""

from __future__ import annotations

import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from positra.cli.common import Out, Several, running
from positra.cli.regions import RegionArgument, Unit, with_companions
from positra.core.errors import InputError, InputWarning, UnitError, blame

if TYPE_CHECKING:
    from positra.core.volume import Volume
    from positra.dose.evaluation import Evaluation
    from positra.dose.painting import Prescription
    from positra.io.output import Output

Numbers = Annotated[list[float] | None, Several]


@Parameter(name="*", group="Models of response")
@dataclass
class Response:
    """Options of the models.

    Parameters
    ----------
    fractions
        The number of fractions. For a prescription the default gives --min-gy about 2 Gy in each.
    alpha
        The tumour's radiosensitivity at the lowest uptake, per Gy (0.3).
    alpha_beta
        The tumour's ratio, in Gy (10).
    clonogens_per_ml
        The density of cells that can regrow the tumour (1e7).
    resistance
        How many times the dose the highest uptake needs for the same effect (1.25).
    """

    fractions: int | None = None
    alpha: float | None = None
    alpha_beta: float | None = None
    clonogens_per_ml: float | None = None
    resistance: float | None = None


def paint(
    pet: Path | None = None,
    /,
    *,
    mask: str,
    out: Out,
    min_gy: float | None = None,
    max_gy: float | None = None,
    method: Literal["numbers", "boost", "hybrid", "tcp"] | None = None,
    percent: Numbers = None,
    suv: Numbers = None,
    level_gy: Numbers = None,
    mean_gy: float | None = None,
    uptake_range: tuple[float, float] | None = None,
    margin_mm: float = 0.0,
    dose: Path | None = None,
    organs: Annotated[list[str] | None, Several] = None,
    lyman: Annotated[list[str] | None, Several] = None,
    dicom: Path | None = None,
    identify: bool = False,
    unit: Unit = None,
    response: Response | None = None,
) -> None:
    """Prescribe dose by uptake, or evaluate a computed dose. For research: this is not a deliverable plan.

    Parameters
    ----------
    pet
        A NIfTI image, or a folder with a DICOM series. With --dose it may be left out.
    mask
        The target: a NIfTI mask or labels, an RTSTRUCT or a SEG, or regions of one as in rs.dcm:GTV.
    min_gy
        The dose at the lowest uptake.
    max_gy
        The dose at the highest uptake.
    method
        Painting by numbers (the default), subvolume boosting, their hybrid, or the map with the highest TCP.
    percent
        Where subvolumes begin, in percent of the highest uptake: 50 70 for boost, 50 for hybrid.
    suv
        Where subvolumes begin, in SUV.
    level_gy
        The subvolumes' doses. The default is equal steps.
    mean_gy
        The target's mean dose for the method tcp. The default is that of painting by numbers.
    uptake_range
        The uptakes that count as lowest and highest. The default is the target's minimum and maximum.
    margin_mm
        Carry the dose at the target's edge this far outward.
    dose
        An RTDOSE to evaluate, in place of a prescription.
    organs
        More structures to give a DVH, written as for --mask.
    lyman
        An organ's NTCP parameters, as NAME=TD50,m,n or NAME=TD50,m,n,alpha/beta.
    dicom
        The series that RTDOSE and RTSTRUCT belong with: the source of a NIfTI PET, or the CT of the same scan.
    identify
        Copy the patient's name, ID and birth date and the study's date into RTDOSE and RTSTRUCT.
    """
    from positra.cli import paint_inputs as inputs
    from positra.dose import evaluation
    from positra.dose.painting import paint_dose
    from positra.dose.response import TumourModel
    from positra.io.bids import scan_label
    from positra.io.output import Output
    from positra.io.volumes import load_uptake, on_grid
    from positra.report.paint import paint_answer, paint_report

    recipe: dict[str, Any] = {"min_gy": min_gy, "max_gy": max_gy, "method": method, "percent": percent, "levels": suv}
    recipe |= {"level_gy": level_gy, "mean_gy": mean_gy, "margin_mm": margin_mm or None}
    recipe = {key: value for key, value in recipe.items() if value is not None}
    biology = {key: value for key, value in asdict(response or Response()).items() if value is not None}
    with running(None) as notes:
        if dose is None and (pet is None or min_gy is None or max_gy is None):
            raise InputError("a prescription needs PET, --min-gy and --max-gy. Give them, or an RTDOSE with --dose.")
        if dose is not None and (recipe or dicom or identify):
            raise InputError("--dose evaluates a dose that exists. Leave out the options of a prescription.")
        region, others = RegionArgument.parse(mask), [RegionArgument.parse(text) for text in organs or ()]
        masks = [file for path, _ in (region, *others) for file in (path, *path.rglob("*_rtstruct.dcm"))]
        output = Output(out, with_companions([pet, dose, dicom, *masks]))
        label, files = scan_label(pet or dose or Path()), {}
        image = load_uptake(pet, unit=unit) if pet else None
        if dose is not None:
            model, plan = inputs.imported_model(biology, image, bool(lyman), uptake_range), None
            given = inputs.imported_dose(dose, image, modelled=model is not None)
            grid, structure = given.volume, inputs.one_target(region, image, given)
            target = on_grid({"target": structure}, image, region.path).union() if image else None
            uptake = image.data[target] if image else None
            with blame(f"{dose}, {region.path}"):
                found = evaluation.of_dose(grid, structure, model, image, uptake, uptake_range, given.is_prescription)
        else:
            assert image and min_gy is not None
            if suv and not (image.unit or "").startswith("SUV"):
                raise UnitError(f"{pet}: its unit is {image.unit or 'not stated'}. Use --percent, or --unit SUV.")
            target = on_grid(inputs.targets(region, image), image, region.path, whole=True).union()
            model = TumourModel(**{"fractions": max(round(min_gy / 2), 1) if 0 <= min_gy < 1e6 else 1} | biology)
            with blame(f"{pet}, {region.path}"):
                plan = paint_dose(image, target, model=model, uptake_range=uptake_range, **recipe)
            grid, found = plan.dose, evaluation.of_prescription(plan, model, by_suv=bool(suv))
        structures = inputs.organs(others, image or grid, grid, taken=found.histograms)
        found = evaluation.with_organs(found, grid, structures, inputs.lyman_models(lyman or (), [*structures]))
        if plan and image and pet:
            files = _dicom_files(label, plan, [*found.histograms], image, pet, dicom, region.path, identify)
        settings = {"uptake_range": uptake_range, "identify": identify} | recipe | (asdict(model) if model else {})
        _write(output, label, found, plan, image, files)
        output.summary("paint", found.results() | {"unit": image and image.unit}, settings, notes)
        output.text("report.html", paint_report(label, found, grid, plan, image, target, notes))
    print(paint_answer(found))
    print(f"See {out / 'report.html'}")


def _dicom_files(
    label: str,
    plan: Prescription,
    names: list[str],
    image: Volume,
    pet: Path,
    dicom: Path | None,
    mask: Path,
    identify: bool,
) -> dict[str, bytes]:
    from positra.io.radiotherapy import encode_prescription, find_source
    from positra.io.volumes import is_nifti

    source = find_source(image, dicom or (None if is_nifti(pet) else pet), mask, modality=None if dicom else "PT")
    structures = dict(zip(names, [plan.target, *plan.subvolumes()], strict=False))  # organs follow in `names`
    dose, outlines = encode_prescription(plan.dose, structures, source, identify=identify)
    if not source.frame:
        warnings.warn(
            f"{pet}: no input is DICOM, so RTDOSE and RTSTRUCT keep the image's coordinates under a new frame of "
            "reference. To link them to the scan, give its series with --dicom.",
            InputWarning,
            stacklevel=1,
        )
    return {f"{label}_rtdose.dcm": dose, f"{label}_rtstruct.dcm": outlines}


def _write(
    output: Output,
    label: str,
    found: Evaluation,
    plan: Prescription | None,
    image: Volume | None,
    files: dict[str, bytes],
) -> None:
    import numpy as np
    import pandas as pd

    from positra.io.dose import PRESCRIPTION
    from positra.io.volumes import sidecar_fields

    tables = {f"{label}_structures.tsv": found.rows(), f"{label}_dvh.tsv": found.curves()}
    maps = [f"{label}_dose.nii.gz", f"{label}_dose.json"] if plan else []
    output.discard("report.html", "summary.json", *tables, *maps, *files)
    output.describe_dataset("Dose painting")
    if plan and image:
        whole = np.zeros(image.shape, np.float32, order="F")
        whole[plan.box] = plan.dose.data
        output.image(maps[0], whole, image.affine)
        output.json(maps[1], sidecar_fields(plan.dose) | {"Description": PRESCRIPTION})
    for name, content in files.items():
        with output.open(name) as stream:
            stream.write(content)
    for name, table in tables.items():
        output.table(name, pd.DataFrame(table))
