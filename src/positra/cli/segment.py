"""``positra segment``."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from positra.cli.common import Out, Several, running
from positra.cli.regions import RegionArgument, Unit, with_companions
from positra.core.errors import InputError, InputWarning, blame

if TYPE_CHECKING:
    from positra.core.volume import Volume
    from positra.image.segmentation import Segmentation


def segment(
    pet: Path,
    /,
    *,
    out: Out,
    method: Literal["fixed", "percent", "adaptive", "growing", "fuzzy", "joint"] | None = None,
    suv: float | None = None,
    percent: float | None = None,
    at: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    mask: str | None = None,
    exclude: Annotated[list[str] | None, Several] = None,
    keep: Annotated[list[int] | None, Several] = None,
    drop: Annotated[list[int] | None, Several] = None,
    anatomy: Path | None = None,
    min_ml: float = 0.5,
    fill_holes: bool = False,
    unit: Unit = None,
) -> None:
    """Find and outline lesions on PET, and total their volume.

    Parameters
    ----------
    pet
        A NIfTI image, or a folder with a DICOM series.
    method
        Fixed SUV, percent of each lesion's maximum, background-adaptive threshold, region growing, fuzzy
        clustering, or that jointly with --anatomy. The default is growing, or joint with --anatomy.
    suv
        The threshold of the method fixed, and the level at which the others look for foci. The default is 4.
    percent
        Of the maximum for the method percent (41), or from background to plateau for adaptive (45).
    at
        A point x,y,z in RAS+ mm at a lesion, in place of a search. Repeat it for more lesions.
    mask
        Rough regions that each hold one lesion, in place of a search: NIfTI, RTSTRUCT or SEG, or FILE:NAME,NAME.
    exclude
        Regions that hold no lesion, such as the brain or the bladder.
    keep
        Numbers of the foci to keep, from the report of the same command without this option.
    drop
        Numbers of foci to leave out, likewise.
    anatomy
        CT or MR in the same space.
    min_ml
        A search leaves out smaller lesions.
    fill_holes
        Add enclosed cold voxels, such as a necrotic centre.
    """
    import numpy as np
    import pandas as pd

    from positra.image.segmentation import segment_lesions
    from positra.io.bids import scan_label
    from positra.io.nifti import is_image
    from positra.io.output import Output
    from positra.io.volumes import FRAME_KEY, load_lesions, load_uptake
    from positra.report.segment import segment_answer, segment_report

    with running(None) as notes:
        rough = None if mask is None else RegionArgument.parse(mask)
        barred, points = [RegionArgument.parse(text) for text in exclude or ()], [_point(text) for text in at or ()]
        output = Output(out, with_companions([pet, anatomy, *(region.path for region in [*barred, rough] if region)]))
        label, method = scan_label(pet), method or ("joint" if anatomy else "growing")
        labels, union = f"{label}_desc-lesions_dseg", f"{label}_desc-tumour_mask"
        files = [f"{labels}.tsv", *(f"{name}{end}" for name in (labels, union) for end in (".nii.gz", ".json"))]
        output.check(*files)
        image, excluded = load_uptake(pet, unit=unit), None
        for path, names in barred:
            part = load_lesions(path, image, names=names).union()
            excluded = part if excluded is None else excluded | part
        regions = load_lesions(rough.path, image, names=rough.names) if rough else None
        if rough and regions and not rough.names and len(regions) > 1 and not is_image(rough.path):
            raise InputError(
                f"{rough.path}: it holds {len(regions)} structures, and organs would count as tumour. "
                "Name the lesions, as in rs.dcm:GTV."
            )
        other = _anatomy(anatomy, image) if anatomy else None
        settings: dict[str, Any] = {"method": method, "suv": suv, "percent": percent, "min_ml": min_ml}
        settings |= {"fill_holes": fill_holes, "at_mm": points}
        with blame(pet):
            found = segment_lesions(image, rough=regions, exclude=excluded, anatomy=other, **settings)
            found = found.chosen(keep=keep or (), drop=drop or ())
        if other:
            _check_coverage(anatomy, other, found)
        if np.isfinite(found.level) and image.unit != "SUV" and suv is None:
            warnings.warn(
                f"{pet}: the unit is {image.unit or 'not stated'}, so foci were looked for at 41% of the image's "
                "maximum, and fainter ones are missed. Give an image in SUV, or name the lesions with --at.",
                InputWarning,
                stacklevel=1,
            )
        rows, numbered = _rows(found, image), found.labels()
        results = _results(found, image, rows)
        output.discard("report.html", "summary.json", *files)
        output.describe_dataset("Lesions")
        for name, data in ((labels, numbered), (union, numbered > 0)):
            output.image(f"{name}.nii.gz", data, image.affine)
            output.json(f"{name}.json", {FRAME_KEY: image.frame_of_reference or "n/a"})
        output.table(f"{labels}.tsv", pd.DataFrame(rows, columns=None if rows else ["index", "name"]))
        settings |= {"keep": keep or [], "drop": drop or []}
        settings |= {"rough_regions": bool(rough), "excluded_regions": bool(barred)}
        output.summary("segment", results, settings, notes)
        output.text("report.html", segment_report(label, image, found, settings, notes))
    print(segment_answer(found, image.unit))
    print(f"See {out / 'report.html'}")


def _point(text: str) -> list[float]:
    try:
        x, y, z = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--at is {text!r}. Give three numbers in mm, as in --at=-12,30.5,100.") from None
    return [x, y, z]


def _anatomy(path: Path, image: Volume) -> Volume:
    from positra.io.volumes import check_frame, load_volume

    other = load_volume(path)
    check_frame(path, image, other.frame_of_reference)
    if other.modality == "PT":
        raise InputError(f"{path}: this is PET. Give CT or MR with --anatomy.")
    return other


def _check_coverage(path: Path | None, anatomy: Volume, found: Segmentation) -> None:
    from positra.image.grids import within

    missed = [n for n, lesion in found.lesions.items() if not within(lesion.peak_mm, anatomy.shape, anatomy.affine)]
    if missed and len(missed) == len(found.lesions):
        raise InputError(f"{path}: it covers none of the lesions. Give the CT or MR of this scan, registered to it.")
    if missed:
        message = f"{path}: {len(missed)} lesions, such as {missed[0]}, are outside the CT or MR and rest on PET alone."
        warnings.warn(message, InputWarning, stacklevel=1)


def _rows(found: Segmentation, image: Volume) -> list[dict[str, Any]]:
    return [
        {"index": number, "name": f"lesion_{number}", "volume_ml": lesion.volume_ml}
        | {"max": lesion.maximum, "mean": lesion.mean, "tlg_g" if image.unit == "SUV" else "total_uptake": lesion.total}
        | {"unit": image.unit, "method": lesion.method, "threshold": lesion.threshold, "background": lesion.background}
        | dict(zip(("x_mm", "y_mm", "z_mm"), lesion.peak_mm, strict=True))
        | {"at_image_edge": int(lesion.at_edge)}
        for number, lesion in found.lesions.items()
    ]


def _results(found: Segmentation, image: Volume, rows: list[dict[str, Any]]) -> dict[str, Any]:
    total = sum(lesion.total for lesion in found.lesions.values())
    return {
        "n_lesions": len(rows),
        "total_volume_ml": found.total_volume_ml,
        "total_tlg_g" if image.unit == "SUV" else "total_uptake": total,
        "greatest_distance_mm": found.widest_mm,
        "unit": image.unit,
        "search_level": found.level,
        "lesions": rows,
    }
