"""``positra suv``."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Literal

from positra.cli.common import Out, Radionuclide, running
from positra.core.errors import InputWarning


def suv(
    dicom_dir: Path,
    /,
    *,
    out: Out,
    normalize: Literal["bw", "lbm", "lbm-james", "lbm-james120", "ibw", "bsa"] = "bw",
    series: int | None = None,
    partial: bool = False,
    weight_kg: float | None = None,
    height_m: float | None = None,
    sex: Literal["M", "F", "O"] | None = None,
    dose_mbq: float | None = None,
    uptake_min: float | None = None,
    radionuclide: Radionuclide = None,
    bqml_per_unit: float | None = None,
) -> None:
    """Convert a DICOM PET series to an image of standardized uptake values.

    Parameters
    ----------
    dicom_dir
        A folder with one PET series.
    normalize
        By body weight, lean mass (Janmahasatian's formula, or James's), ideal weight or surface area.
    series
        The SeriesNumber to take, where the folder holds several.
    partial
        Accept a series that was cropped on purpose, and has fewer slices than its header counts.
    weight_kg
        In place of the header's.
    height_m
        In place of the header's.
    sex
        In place of the header's. O takes the mean of both formulas.
    dose_mbq
        The net activity at the time of injection, in place of the header's.
    uptake_min
        Minutes from the injection to the first frame, in place of the header's times.
    bqml_per_unit
        The scanner's calibration, for a series stored as counts.
    """
    import numpy as np

    from positra.core.volume import Volume
    from positra.io.bids import scan_label
    from positra.io.dicom import reading
    from positra.io.dicom_pet import SUVInputs, conversion_to_suv, frame_fields
    from positra.io.dicom_series import open_series
    from positra.io.output import Output
    from positra.io.volumes import sidecar_fields
    from positra.report.suv import suv_answer, suv_report
    from positra.uptake.suv import NORMALIZATIONS

    with running(None) as notes:
        output = Output(out, [dicom_dir])
        given = SUVInputs(
            weight_kg=weight_kg,
            height_m=height_m,
            sex=sex,
            dose_mbq=dose_mbq,
            uptake_min=uptake_min,
            radionuclide=radionuclide,
            bqml_per_unit=bqml_per_unit,
        )
        with reading(dicom_dir):
            found = open_series(dicom_dir, modality="PT", number=series, partial=partial)
            conversion = conversion_to_suv(found, normalize, given)
            timing, data = frame_fields(found, conversion), found.read(conversion.factors)
            last = Volume(data[..., -1], found.affine, NORMALIZATIONS[normalize][0], "PT", found.frame_of_reference)
        results = {"unit": last.unit, "suv_max": data.max(), "shape": last.shape, "voxel_mm": last.voxel_mm}
        results |= {"n_frames": data.shape[3]} | conversion.facts
        if normalize == "bw" and "weight_kg" in results:
            share = last.data.sum(dtype=np.float64) * last.voxel_ml / (1000 * conversion.facts["weight_kg"])
            results["fraction_of_dose_in_image"] = share
            if share > 1.2:
                message = f"the image holds {share:.1f} times the injected dose. Check the dose, times and calibration."
                warnings.warn(f"{dicom_dir}: {message}", InputWarning, stacklevel=1)
        if data.shape[3] > 1 and not timing:
            message = "the header does not give the frames' times after injection, so the sidecar has none."
            warnings.warn(f"{dicom_dir}: {message}", InputWarning, stacklevel=1)
        label = scan_label(dicom_dir.absolute())
        name = label + ("" if normalize == "bw" else f"_desc-{normalize.replace('-', '')}") + "_suv"
        output.discard("report.html", "summary.json", f"{name}.json")
        output.describe_dataset("Standardized uptake values")
        output.image(f"{name}.nii.gz", data if data.shape[3] > 1 else last.data, last.affine)
        output.json(f"{name}.json", sidecar_fields(last) | {"SUVType": normalize} | timing)
        output.summary("suv", results, {"normalize": normalize, "partial": partial, "given": [*given.given()]}, notes)
        output.text("report.html", suv_report(label, last, results, [*given.given()], notes))
    print(suv_answer(results))
    print(f"Wrote {out / name}.nii.gz. See {out / 'report.html'}")
