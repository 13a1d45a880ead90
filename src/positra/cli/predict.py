"""``positra predict``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from cyclopts import App

from positra.cli.cohort_input import SIMULATED, Columns, Scale, Words, pairs_of, positive_above
from positra.cli.common import Out, Seed, Workers, running
from positra.cli.predict_options import Batches, Learning, Target
from positra.core.errors import InputError, blame

predict = App(name="predict", help="Train and validate models of outcome, and apply them.")


@predict.command
def train(
    table: Path,
    /,
    *,
    target: Target,
    out: Out,
    features: Words = (),
    exclude: Words = (),
    compare: Words = (),
    trust: Words = (),
    external: Path | None = None,
    learning: Learning | None = None,
    batches: Batches | None = None,
    tracer: str | None = None,
    scale: Scale | None = None,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Train a model of an outcome and validate it. All selection and tuning is redone in every fold.

    Parameters
    ----------
    table
        One row per scan or lesion, as CSV, TSV or xlsx.
    features
        Columns by name or glob. The default is all but the outcome, identifiers and free text.
    exclude
        Columns that are no features, by name or glob.
    compare
        Other sets of features to validate and compare, as in simple=suv_max clinical=age,sex.
    trust
        Features to keep although they look like an identifier or a copy of the outcome.
    external
        A table of other people to test the final models on.
    tracer
        With --pipeline and --reference: the SUVRs' Centiloid equation, if the table does not state it.
    """
    from positra.cli.predict_input import read_external, read_training, stated_equation
    from positra.io.output import Output
    from positra.io.prediction import earlier_models, study_files, write_study
    from positra.predict.study import train_predictor
    from positra.report.prediction import prediction_answer, prediction_report

    learning, batches, scale = learning or Learning(), batches or Batches(), scale or Scale()
    with running(workers) as notes:
        output = Output(out, filter(None, [table, external, target.outcomes, scale.equations]))
        output.check(*study_files())
        data = read_training(
            table, target, batches, features, exclude, pairs_of(compare, "--compare", "simple=suv_max"), trust
        )
        notes += [SIMULATED] * data.simulated
        others = None if external is None else read_external(external, data)
        with blame(table):
            study = train_predictor(
                data.frame,
                **data.arguments,
                **learning.arguments(),
                external=others,
                equation=stated_equation(data.frame, tracer, scale),
                seed=seed,
            )
            _explain(study)
        output.discard(*earlier_models(output), "report.html", "summary.json", *study_files())
        shown = [
            name
            for name in (study.subject, "lesion", data.arguments["outcome"], data.arguments["time"])
            if name in data.text
        ]
        results = write_study(output, study, data.text[list(dict.fromkeys(shown))])
        output.summary("predict train", results, study.settings | study.predictor.model.get_params(), notes)
        output.text("report.html", prediction_report(study, notes))
    print(prediction_answer(study), f"See {out / 'report.html'}", sep="\n")


@predict.command
def apply(model: Path, table: Path, /, *, out: Out, workers: Workers = None) -> None:
    """Apply a saved model to a table. Columns match by name, and Centiloids are converted to the model's SUVR.

    Parameters
    ----------
    model
        The model.npz of positra predict train, or its folder.
    table
        One row per scan or lesion.
    """
    import numpy as np
    import pandas as pd

    from positra.cli.predict_input import read_new
    from positra.io.columns import with_columns
    from positra.io.output import Output
    from positra.io.predictor import load_predictor
    from positra.report.prediction import applied_answer, applied_report

    model = model / "model.npz" if model.is_dir() else model
    with running(workers) as notes:
        output, predictor = Output(out, [model, table]), load_predictor(model)
        if out.is_dir() and out.samefile(model.parent):
            raise InputError(f"{out}: this would replace the model's own validation. Give another folder with -o.")
        output.check("predictions.tsv")
        rows, frame = read_new(table, predictor)
        with blame(table):
            found = predictor.predict(frame)
        warned = len(notes)  # these were printed as they arose
        if gaps := int((found["missing_features"] > 0).sum()):
            notes.append(f"{gaps} of {len(found)} rows lack a feature, which counts as the training mean.")
        if (scale := predictor.scale).features:
            converts = f" Centiloids, and scans that state another scale, are converted by {scale.equation}."
            notes.append(f"The model takes SUVR ({scale}).{converts * (scale.equation is not None)}")
        output.discard("report.html", "summary.json")
        own = with_columns(rows, [], np.empty((len(frame), 0)))
        new = found.rename(columns=lambda name: name + "_new" * (name in rows.header))
        output.table("predictions.tsv", pd.concat([own, new], axis=1), exact=True)
        settings = {"outcome": predictor.outcome, "threshold": predictor.threshold, "horizon": predictor.horizon}
        output.summary("predict apply", {"rows": len(found), "rows_with_gaps": gaps}, settings, notes)
        output.text("report.html", applied_report(predictor, found, notes))
    print(applied_answer(predictor, found), *notes[warned:], f"See {out / 'predictions.tsv'}", sep="\n")


@predict.command
def conversion(
    *table: Path,
    out: Out,
    years: float = 5.0,
    cutoffs: Words = (),
    learning: Learning | None = None,
    columns: Columns | None = None,
    scale: Scale | None = None,
    seed: Seed = 0,
    workers: Workers = None,
) -> None:
    """Predict who turns amyloid-positive, from demographics, the summary SUVR and 40 regions.

    Parameters
    ----------
    table
        Longitudinal SUVRs, as for positra agree.
    years
        The time within which a converter turns positive.
    cutoffs
        Summary SUVRs above which a scan is positive, as in florbetapir=1.11. The default is the pipeline's.
    """
    from positra.io.output import Output
    from positra.io.prediction import earlier_models, study_files, write_study
    from positra.predict.conversion import conversion_cohort, conversion_studies
    from positra.report.conversion import conversion_answer, conversion_report

    if not table:
        raise InputError("no table is given. Give one row per scan, with subject, tracer, date and the SUVRs.")
    learning, columns, scale = learning or Learning(), columns or Columns(), scale or Scale()
    with running(workers) as notes:
        output = Output(out, [*table, *filter(None, [columns.participants, scale.equations])])
        names = [*study_files(), *study_files("time-")]
        output.check("cohort.tsv", "flow.tsv", "groups.tsv", *names)
        scans, features = columns.load(table, scale, notes)
        with blame(table[0]):
            equations = scale.by_tracer(scans)
            summary = "suvr_summary" if "suvr_summary" in features or len(features) > 1 else features[0]
            limits = positive_above(cutoffs, scans, equations if summary == "suvr_summary" else None, "")
            cohort = conversion_cohort(scans, limits, equations=equations, summary=summary, years=years)
            studies = conversion_studies(cohort, **learning.arguments(), seed=seed)
            for study in studies:
                _explain(study)
        output.discard(*earlier_models(output), "report.html", "summary.json", *names)
        output.table("cohort.tsv", cohort.table)
        output.table("flow.tsv", cohort.flow)
        output.table("groups.tsv", cohort.groups())
        results = write_study(output, studies[0], cohort.table[["subject", "converter"]])
        results["time_to_conversion"] = write_study(
            output, studies[1], cohort.table[["subject", "converted", "years"]], "time-"
        )
        settings = studies[0].settings | {"years": years, "cutoffs": limits}
        output.summary("predict conversion", results | {"flow": cohort.flow.to_dict("records")}, settings, notes)
        output.text("report.html", conversion_report(cohort, *studies, notes))
    print(conversion_answer(cohort, *studies), f"See {out / 'report.html'}", sep="\n")


def _explain(study: Any) -> None:
    """Do the last of the computing before any file is touched."""
    for candidate in study.candidates:
        _ = candidate.importance
