"""``positra harmonize``."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Parameter

from positra.cli.cohort_input import SIMULATED, Words
from positra.cli.common import Out, Seed, Workers, running
from positra.core.errors import InputError, blame

if TYPE_CHECKING:
    from positra.harmonize.base import Harmonizer

_MODEL = "harmonizer.npz"
_EARLIER = (
    "report.html",
    "summary.json",
    "batch_effects.tsv",
    "harmonized.json",
    "harmonized_mask.nii.gz",
    "batch_share_*.nii.gz",
    "images/*_row-*_desc-harmonized.nii.gz",
)


@Parameter(name="*")
@dataclass(kw_only=True)
class Method:
    """
    Parameters
    ----------
    batch
        The column that names the tracer, scanner or site.
    covariates
        Columns whose effects are biology, and stay. Never give an outcome that is to be predicted.
    categorical
        Covariates whose numbers are codes.
    method
        The default is combat.
    reference
        A batch that stays as it is.
    shrinkage
        How effects are pooled over features. The default is parametric.
    mean_only
        Leave each batch's variance alone.
    smooth
        For gam: covariates with a curved effect. The default is the one named age.
    subject
        For longitudinal: the column that names the person.
    residual
        For longitudinal: the SD to scale to. The default is msr.
    explained
        For covbat: the share of variance whose components are adjusted. The default is 0.95.
    chains
        For peace. The default is 4.
    warmup
        For peace: steps of tuning in each chain. The default is 200.
    draws
        For peace: draws from each chain. The default is 250.
    """

    batch: str | None = None
    covariates: Words = ()
    categorical: Words = ()
    method: Literal["combat", "gam", "longitudinal", "covbat", "peace"] | None = None
    reference: str | None = None
    shrinkage: Literal["parametric", "nonparametric", "none"] | None = None
    mean_only: bool = False
    smooth: Words = ()
    subject: str | None = None
    residual: Literal["msr", "reml"] | None = None
    explained: float | None = None
    chains: int | None = None
    warmup: int | None = None
    draws: int | None = None

    def given(self) -> dict[str, Any]:
        return {
            name: value for name, value in asdict(self).items() if not (value is None or value is False or value == ())
        }


def harmonize(
    table: Path,
    /,
    *,
    out: Out,
    features: Words = (),
    images: str | None = None,
    mask: str | None = None,
    model: Path | None = None,
    options: Method | None = None,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Remove the effects of tracer, scanner or site from a table's features or from images.

    Parameters
    ----------
    table
        One row per scan, as CSV, TSV or xlsx.
    features
        The columns to harmonize, by name or by a glob in quotes, such as 'suvr_*'.
    images
        In place of --features: the column with the path of each scan's image. All share one grid.
    mask
        The voxels to harmonize. The default is those that at least half of each batch's images hold.
    model
        Apply the harmonizer.npz of an earlier run to new scans, in place of fitting one.
    """
    from positra.cli.harmonize_input import ImageFeatures, TableFeatures, read_scans
    from positra.harmonize.diagnostics import compare
    from positra.io.harmonizer import read_harmonizer, write_harmonizer
    from positra.io.layouts import Layout
    from positra.io.output import Output
    from positra.io.tables import read_table
    from positra.report.harmonize import harmonize_answer, harmonize_report

    given = (options or Method()).given()
    if model and (given or features or mask):
        raise InputError(
            "a saved model holds its own settings and features. Give only the table, --model and --images."
        )
    if not model and ("batch" not in given or bool(features) == bool(images) or (mask and not images)):
        raise InputError("give --batch, with either --features or --images (and its --mask); or give --model.")
    with running(workers) as notes:
        saved, grid = read_harmonizer(model) if model else (None, {})
        if saved is not None and bool(grid) != bool(images):
            raise InputError(f"{model}: it was fitted to {'images; give --images' if grid else 'a table, not images'}.")
        rows = read_table(table, {saved.design_.batch if saved is not None else given["batch"]: []}, whole=True)
        harmonizer = saved if saved is not None else _build(given, rows, seed)
        scans = read_scans(rows, harmonizer)
        data = (
            ImageFeatures(rows, images, scans[harmonizer.batch], mask, grid)
            if images
            else TableFeatures(rows, features, harmonizer, scans)
        )
        output = Output(out, [table, *filter(None, [model]), *data.inputs])
        output.check("harmonized.tsv", "batch_effects.tsv", *data.outputs, *[_MODEL] * (saved is None))
        with blame(table):
            if saved is None:
                harmonizer.fit(data.values, scans=scans)
            before, after = data.array(), data.array(harmonizer.transform(data.values, scans=scans))
        found = compare(before, after, scans, harmonizer.design_)
        notes += found.notes()
        notes += [SIMULATED] * Layout(rows).is_simulated
        earlier = (path for pattern in _EARLIER for path in out.glob(pattern))
        output.discard(*(str(path.relative_to(out)) for path in earlier))
        data.write(output, after, found)
        if saved is None:
            with output.open(_MODEL) as stream:
                write_harmonizer(stream, harmonizer, data.grid)
        results = found.summary() | {"diagnostics": getattr(harmonizer, "diagnostics_", None)}
        output.summary(
            "harmonize", results, harmonizer.get_params() | {"method": harmonizer.label, "applied": bool(model)}, notes
        )
        output.text("report.html", harmonize_report(harmonizer, found, before, after, data.names, notes))
    print(harmonize_answer(harmonizer, found), *found.notes(), f"See {out / 'report.html'}", sep="\n")


def _build(given: dict[str, Any], rows: Any, seed: int) -> Harmonizer:
    """An unfitted harmonizer, with columns named as the table spells them."""
    from inspect import signature

    from positra.harmonize.catalogue import HARMONIZERS

    name = given.pop("method", "combat")
    takes = signature(HARMONIZERS[name]).parameters
    if extra := [option for option in given if option not in takes]:
        raise InputError(
            f"--{extra[0].replace('_', '-')} does not apply to the method {name}. Leave it out, or change --method."
        )
    for role in ("covariates", "categorical", "smooth"):
        if role in given:
            words = [part for word in given[role] for part in ([word] if word in rows.header else word.split(","))]
            given[role] = [rows.header[rows.column(word)] for word in words]
    given |= {role: rows.header[rows.column(given[role])] for role in ("batch", "subject") if role in given}
    if name == "gam" and "smooth" not in given:
        given["smooth"] = [title for title in given.get("covariates", ()) if rows.column(title) == rows.find("age")]
        if not given["smooth"]:
            raise InputError(
                "the method gam needs a covariate with a curved effect. Give --smooth, such as --smooth age."
            )
    if name == "longitudinal" and "subject" not in given:
        raise InputError("the method longitudinal needs to know whose scan each is. Give --subject COLUMN.")
    return HARMONIZERS[name](**given | ({"random_state": seed} if "random_state" in takes else {}))
