"""The reports of training and applying a predictor."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from positra.predict.base import LinearModel
from positra.predict.predictor import Predictor
from positra.predict.study import PredictionStudy
from positra.predict.validation import BOOTSTRAPS, HALVINGS, Validation
from positra.report.canvas import canvas, to_png
from positra.report.nomogram import nomogram
from positra.report.page import Picture, Section, render_page
from positra.report.panels import histograms, panels
from positra.report.prediction_figures import explanation, performance

_NAMES = {name: name.upper() for name in ("auroc", "auprc", "ppv", "npv", "mcc", "rmse", "mae", "r2")}


def headline(found: Validation) -> str:
    row = found.table().iloc[0]
    return f"{row['value']:.3f} ({row['lower']:.3f} to {row['upper']:.3f})"


def prediction_answer(study: PredictionStudy) -> str:
    first, *others = study.candidates
    sets = len({one.feature_set for one in study.candidates}) > 1
    row, name = first.validation.table().iloc[0], first.name if sets else first.model
    measure = _NAMES.get(row["measure"], row["measure"])
    answer = f"For {study.predictor.outcome}, {name} has a held-out {measure} of {headline(first.validation)}."
    answer += " The interval includes chance." * bool(row["lower"] <= 0.5 <= row["upper"])
    beside = "; ".join(f"{one.name if sets else one.model} {one.validation.values.iloc[0]:.3f}" for one in others)
    answer += f" Beside it: {beside}." * bool(others)
    return answer + (f" In the external table: {headline(first.external)}." if first.external else "")


def study_sections(study: PredictionStudy, heading: str) -> list[Section]:
    sections, horizon = [], study.outcome.horizon
    text = "With 95% intervals that include refitting."
    if study.outcome.task != "continuous":
        text += f" An event is predicted above a risk of {study.predictor.threshold:.3g}"
        text += ", chosen afresh in each fold." if study.settings["specificity"] else "."
    text += f" Measures of risk are for the time {horizon:.3g}, and allow for censoring." * bool(np.isfinite(horizon))
    for external in (False, True)[: 1 + (study.candidates[0].external is not None)]:
        title = "External table" if external else heading
        lead = "The final models, with 95% intervals over these people." if external else text
        shown = [(one.name, found) for one, found in study.validations(external)]
        sections.append(
            Section(
                heading=title,
                text=lead,
                table=_measures(study.metrics(external=external)),
                pictures=[performance(shown)],
            )
        )
        if len(table := study.comparisons(external=external)):
            rows = [
                [
                    x.first,
                    x.second,
                    f"{x.difference:+.3f} ({x.lower:+.3f} to {x.upper:+.3f})",
                    f"{x.p:.2g}",
                    f"{x.p_delong:.2g}",
                ]
                for x in table.itertuples()
            ]
            lead = (
                "DeLong's p takes the fitted models as given; p includes refitting. Neither allows for several tests."
            )
            sections.append(
                Section(
                    heading=f"{title}: differences",
                    text=lead,
                    table=[["First", "Second", "Difference", "p", "DeLong's p"], *rows],
                )
            )
    own = [one for one in study.candidates if one.feature_set == study.candidates[0].feature_set]
    pictures = [picture for one in own for picture in explanation(one)]
    for one in own:
        if isinstance(model := one.predictor.model, LinearModel) and model.task != "continuous" and model.coef_.any():
            pictures.append(nomogram(one.predictor, one.ranges(), one.name))
    empty = "" if pictures else "No feature was selected."
    return [*sections, Section(heading=f"{heading}: the final models", text=empty, pictures=pictures)]


def study_methods(study: PredictionStudy) -> str:
    settings, outcome, first = study.settings, study.outcome, study.candidates[0]
    kind = "stratified " * (outcome.task == "binary")
    scheme = {
        "k-fold": f"{settings['repeats']} repeats of {kind}{settings['folds']}-fold cross-validation",
        "loo": "leave-one-out, with leave-pair-out for ranks (Airola et al. 2011)",
        "bootstrap": f"the 0.632+ bootstrap with {BOOTSTRAPS} samples (Efron and Tibshirani 1997)",
    }[settings["validation"]]
    models = "; ".join({one.model: one.predictor.model.methods() for one in reversed(study.candidates)}.values())
    events = "" if outcome.task == "continuous" else f", {outcome.y.sum():.0f} with the event"
    harmonizer = study.predictor.recipe.harmonizer
    return (
        f"{study.predictor.outcome} was predicted in {len(study.rows):,} rows of "
        f"{first.validation.subject.max() + 1:,} subjects{events}, from {len(study.predictor.features)} features, by "
        f"{models}. {harmonizer.methods() + ' ' if harmonizer else ''}Validation was by {scheme}, with each subject's "
        "rows kept together, and all imputation, scaling, selection and tuning redone in every fold. Ranks were "
        "compared within folds only. Variances were the larger of DeLong's (DeLong et al. 1988) and that between "
        f"validations in {HALVINGS} pairs of disjoint halves of the subjects, after Nadeau and Bengio 2003."
    )


def prediction_report(study: PredictionStudy, notes: Sequence[str]) -> str:
    title, sections = f"Prediction of {study.predictor.outcome}", study_sections(study, "Validation")
    return render_page(
        title=title, answer=prediction_answer(study), sections=sections, methods=study_methods(study), notes=notes
    )


def _measures(table: pd.DataFrame) -> list[list[str]]:
    def cell(measure: str, value: float, lower: float, upper: float) -> str:
        form = (
            "z.3g"
            if measure in ("rmse", "mae") or abs(upper - lower) > 100
            else "z.3f"
            if upper - lower < 0.05
            else "z.2f"
        )
        limits = f" ({lower:{form}} to {upper:{form}})".replace(" to ", "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}")
        return f"{value:{form}}{limits * bool(np.isfinite(lower))}" if np.isfinite(value) else ""

    cells = pd.Series([cell(*row) for row in table[["measure", "value", "lower", "upper"]].to_numpy()], table.index)
    rows = [["", *(table["model"] + " (" + table["features"] + ")").unique()]]
    return rows + [
        [_NAMES.get(name, name.replace("_", " ").capitalize()), *part]
        for name, part in cells.groupby(table["measure"], sort=False)
    ]


def applied_answer(predictor: Predictor, found: pd.DataFrame) -> str:
    values = found.iloc[:, 0].dropna()
    answer = f"Predicted {predictor.outcome} for {len(values):,} of {len(found):,} rows"
    if predictor.model.task == "continuous":
        return f"{answer}, with a median of {values.median():.4g}."
    by = f" by the time {predictor.horizon:.3g}" * (predictor.model.task == "time")
    return f"{answer}: {found['above_threshold'].sum():,} have a risk{by} above {predictor.threshold:.3g}."


def applied_report(predictor: Predictor, found: pd.DataFrame, notes: Sequence[str]) -> str:
    with canvas(2.6) as figure:
        axes = panels(figure, 1, 1)[0, 0]
        histograms(axes, {"rows": found.iloc[:, 0].to_numpy()})
        axes.set_xlabel(found.columns[0].capitalize())
        picture = Picture(to_png(figure), "The model holds only for people like those that it was trained on.")
    methods = f"Predictions came from {predictor.model.methods()}, on {len(predictor.features)} features."
    sections, answer = [Section(heading="Predictions", pictures=[picture])], applied_answer(predictor, found)
    return render_page(
        title=f"Prediction of {predictor.outcome}", answer=answer, sections=sections, methods=methods, notes=notes
    )
