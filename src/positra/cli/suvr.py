"""``positra suvr``."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from positra.cli.cohort_input import SIMULATED, Words, is_simulated, pairs_of
from positra.cli.common import Out, Several, Workers, running
from positra.core.errors import InputError


def suvr(
    *pet: Path,
    out: Out,
    labels: Annotated[tuple[Path, ...], Several] = (),
    summary: str = "pup",
    reference: str | None = None,
    masks: Words = (),
    window: tuple[float, float] | None = None,
    tracer: str | None = None,
    resolution_mm: float | None = None,
    scanner_fwhm_mm: float | None = None,
    participants: Path | None = None,
    rsf: bool = False,
    workers: Workers = None,
) -> None:
    """Measure regional and summary SUVR in any number of scans, or read ADNI's or OASIS-3's, into one table.

    Parameters
    ----------
    pet
        Static or dynamic images; or a table that lists them in the columns pet and labels; or ADNI UC Berkeley or
        OASIS-3 PUP tables.
    labels
        FreeSurfer's aparc+aseg or another segmentation, in the scan's space: one for each image, or one for all.
    summary
        The summary region: pup, adni, a MASK, or none.
    reference
        cerebellar-cortex, whole-cerebellum, whole-cerebellum-brainstem or a MASK. The default is the summary's own.
    masks
        More regions, as NAME=MASK.
    window
        The minutes to average. The default is all of a short late scan, or else the tracer's usual window.
    tracer
        Where no sidecar or column names it.
    resolution_mm
        Smooth every image to this FWHM, such as 8.
    scanner_fwhm_mm
        The images' own FWHM. A table of scans may have a column of this name.
    participants
        With ADNI or PUP tables: a table with each person's age, sex and APOE.
    rsf
        With PUP tables: take the values with partial-volume correction.
    """
    from positra.cli.suvr_scans import Recipe, is_listing, list_scans, measure_scans
    from positra.io.amyloid import load_cohort
    from positra.io.output import Output
    from positra.report.suvr import suvr_answer, suvr_report

    tables = [path for path in pet if path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")]
    if not pet or 0 < len(tables) < len(pet):
        raise InputError("give images, or one table that lists them, or tables of SUVR.")
    recipe = Recipe(summary, reference, pairs_of(masks, "--masks", "pons=pons.nii.gz"), window, resolution_mm)
    with running(workers) as notes:
        if tables and not is_listing(tables[0]):
            if labels or scanner_fwhm_mm or recipe != Recipe("pup", None, {}, None, None):
                raise InputError(
                    f"{pet[0]}: it has no column named pet, so it is read as SUVRs, and image options do not apply."
                )
            output, example = Output(out, [*tables, *filter(None, [participants])]), None
            table = load_cohort(*tables, participants=participants, tracer=tracer, rsf=rsf)
            features, table.attrs = table.attrs["features"], {}
            methods = "SUVRs were read from tables, under the names of their regions."
            if rsf and set(table.get("pipeline", ())) != {"pup-rsf"}:
                raise InputError(f"{pet[0]}: --rsf goes with PUP's tables only. Leave it out.")
            output.check("suvr.tsv")
            output.discard("report.html", "summary.json")
        else:
            if participants or rsf or len(tables) > 1:
                raise InputError("--participants, --rsf and several tables go with tables of SUVR, not with images.")
            scans = list_scans(pet, bool(tables), labels, tracer, scanner_fwhm_mm)
            output = Output(out, [*pet, *recipe.files(), *scans.files()])
            output.check("suvr.tsv")
            table, features, example = measure_scans(scans, recipe, output)
            methods = recipe.methods()
        notes += [SIMULATED] * is_simulated(table)
        output.table("suvr.tsv", table.round(7), exact=True)
        settings = {"methods": methods, "window_min": window, "resolution_mm": resolution_mm, "rsf": rsf}
        output.summary("suvr", {"scans": len(table), "regions": len(features)}, settings, notes)
        output.text("report.html", suvr_report(table, features, example, methods, notes))
    print(suvr_answer(table, features), f"See {out / 'suvr.tsv'} and {out / 'report.html'}", sep="\n")
