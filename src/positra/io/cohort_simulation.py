"""The files of a simulated amyloid cohort."""

import numpy as np
import pandas as pd

from positra.agreement.pairs import pair_scans
from positra.core.errors import InputError
from positra.io.output import Output
from positra.simulate.amyloid_images import AFFINE, schematic_labels, static_image
from positra.simulate.cohort import PIPELINE, TRACERS, SimulatedCohort
from positra.uptake.regions import SUMMARY_COLUMN
from positra.uptake.tracers import usual_window

_LABELS = "images/simulated_dseg.nii.gz"


def write_cohort(output: Output, cohort: SimulatedCohort, *, images: int, seed: int) -> None:
    """The cohort, its truth, its head-to-head pairs, and images of the first scans of some people of each tracer."""
    scans = cohort.scans
    first = scans.drop_duplicates("subject")
    chosen = first.loc[first.groupby("tracer").cumcount().sort_values(kind="stable").index[:images]]
    if len(chosen) != images:
        raise InputError(f"{images} images cannot be made of {len(first)} people. Give from 0 to that number.")
    output.discard("summary.json", "scans.tsv")
    output.table("cohort.tsv", scans)
    output.table("truth.tsv", cohort.truth.assign(simulated="yes"))
    pib, other = pair_scans(scans, TRACERS, 90).T
    summary, free = scans[SUMMARY_COLUMN].to_numpy(), cohort.truth["centiloid"].to_numpy()[pib] < 1
    pairs = {"subject": scans["subject"].to_numpy()[pib], "group": np.where(free, "control", "other")}
    output.table(
        "pairs.tsv",
        pd.DataFrame(
            pairs | {"pib": summary[pib], "florbetapir": summary[other], "pipeline": PIPELINE, "simulated": "yes"}
        ),
    )
    if images:
        _write_images(output, chosen, np.random.default_rng([seed, 1]))
    results = {"simulated": True, "subjects": len(first), "scans": len(scans), "pairs": len(pib)}
    output.summary("simulate amyloid", results, {"images": images, "seed": seed}, [])


def _write_images(output: Output, scans: pd.DataFrame, rng: np.random.Generator) -> None:
    labels, names = schematic_labels(), []
    output.image(_LABELS, labels, AFFINE)
    for scan in scans.to_dict("records"):
        name, (start, end) = (
            f"images/{scan['subject']}_trc-{scan['tracer']}_pet",
            usual_window(scan["tracer"], PIPELINE) or (0, 0),
        )
        sidecar = {"Simulated": True, "TracerName": scan["tracer"], "Units": "Bq/mL", "InjectionStart": 0}
        sidecar |= {"TracerRadionuclide": "C11" if scan["tracer"] == "PiB" else "F18"}
        sidecar |= {"FrameTimesStart": [60 * start], "FrameDuration": [60 * (end - start)], "ScanStart": 60 * start}
        output.json(f"{name}.json", sidecar | {"ImageDecayCorrected": True, "ImageDecayCorrectionTime": 0})
        output.image(f"{name}.nii.gz", static_image(labels, scan, rng), AFFINE)
        names.append(f"{name}.nii.gz")
    kept = scans[["subject", "tracer", "day", "age", "sex", "apoe", "simulated"]]
    output.table("scans.tsv", kept.assign(pet=names, labels=_LABELS))
