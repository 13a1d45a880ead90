"""From a table to validated models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtr, stdtrit
from sklearn.base import clone

from positra.core.errors import InputError, blame
from positra.core.typing import Array
from positra.harmonize.base import Harmonizer, listed
from positra.predict import features as columns
from positra.predict.base import OutcomeModel
from positra.predict.catalogue import BASELINE, MODELS, name_of
from positra.predict.explain import importance
from positra.predict.features import Coding
from positra.predict.known import KnownValues
from positra.predict.outcome import Outcome, check_labels
from positra.predict.predictor import Predictor, Recipe, Rows
from positra.predict.scale import Scale
from positra.predict.splits import Split
from positra.predict.subjects import check_counts, check_external, check_strangers, fold_strata, labelled
from positra.predict.validation import Plan, Scheme, Tested, Validation, cross_validate, half_variance, halve
from positra.uptake.centiloid import CentiloidEquation

MAX_ROWS, MAX_VALUES, MAX_FITS = 50_000, 20_000_000, 5000


@dataclass(frozen=True, eq=False)
class Candidate:
    """One model on one set of features, trained on all rows and validated."""

    model: str
    feature_set: str
    predictor: Predictor
    validation: Validation
    external: Validation | None
    _parts: tuple[Recipe, Rows, Plan] = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.model} ({self.feature_set})"

    def ranges(self) -> Array:
        """The least and greatest value of each column, as the final model saw it."""
        data = self._parts[1]
        x = self.predictor.recipe.inputs(data.x, data.scans, np.arange(len(data.x)))
        return np.array([np.fmin.reduce(x), np.fmax.reduce(x)])

    @cached_property
    def importance(self) -> pd.DataFrame:
        recipe, data, plan = self._parts
        return importance(recipe, self.predictor.recipe, data, plan, self.validation)


@dataclass(frozen=True, eq=False)
class PredictionStudy:
    """Validated models. The first candidate is the one that was asked for; none is picked by its result.

    Attributes
    ----------
    candidates : list of Candidate
    rows : Index
        The table's rows that had an outcome.
    subject : str or None
        The column that kept rows together.
    """

    candidates: list[Candidate]
    rows: pd.Index
    subject: str | None
    settings: dict[str, Any]

    @property
    def predictor(self) -> Predictor:
        return self.candidates[0].predictor

    @property
    def outcome(self) -> Outcome:
        return self.candidates[0].validation.outcome

    def metrics(self, *, external: bool = False) -> pd.DataFrame:
        """One row per model, feature set and measure, with 95% limits."""
        tables = {(one.model, one.feature_set): found.table() for one, found in self.validations(external)}
        return pd.concat(tables, names=["model", "features"]).reset_index(["model", "features"]).reset_index(drop=True)

    def comparisons(self, *, external: bool = False) -> pd.DataFrame:
        """The difference in AUROC or concordance of every two candidates that share a model or a feature set.

        ``p_delong`` takes the fitted models as given. ``p`` and the limits include refitting too.
        """
        rows = []
        for (a, first), (b, second) in combinations(self.validations(external), 2):
            if a.model == b.model or a.feature_set == b.feature_set:
                name, freedom = first.main, len(first.halves) // 4
                gap = first.values[name] - second.values[name]
                fixed = first.fixed_variance(name, first.ranks[name].influence - second.ranks[name].influence)
                error = (
                    np.sqrt(np.fmax(fixed, half_variance(first.halves[name] - second.halves[name], first.repeats)))
                    + 1e-12
                )
                margin, plain = stdtrit(freedom, 0.975) * error, first.ranks[name].value - second.ranks[name].value
                tests = 2 * stdtr(freedom, -abs(gap) / error), 2 * ndtr(-abs(plain) / (np.sqrt(fixed) + 1e-12))
                rows.append((a.name, b.name, name, gap, gap - margin, gap + margin, *tests))
        return pd.DataFrame(
            rows, columns=["first", "second", "measure", "difference", "lower", "upper", "p", "p_delong"]
        )

    def predictions(self) -> pd.DataFrame:
        """Each row's risk or predicted number, as a mean over the fits that did not see it."""
        found = {}
        for one in self.candidates:
            tested = [part for part in one.validation.tested if part.split.repeat >= 0]
            rows, values = np.concatenate([t.split.test for t in tested]), np.concatenate([t.expected for t in tested])
            found[one.name] = pd.Series(values).groupby(rows).mean().reindex(range(len(self.rows))).to_numpy()
        return pd.DataFrame(found, index=self.rows)

    def validations(self, external: bool) -> list[tuple[Candidate, Validation]]:
        return [(one, found) for one in self.candidates if (found := one.external if external else one.validation)]


def train_predictor(
    table: pd.DataFrame,
    outcome: str,
    *,
    time: str | None = None,
    event: Any = None,
    continuous: bool = False,
    horizon: float | None = None,
    subject: str | None = None,
    features: Sequence[str] | Mapping[str, Sequence[str] | None] | None = None,
    exclude: Sequence[str] = (),
    trusted: Sequence[str] = (),
    traits: Sequence[str] = (),
    models: str | OutcomeModel | Sequence[str | OutcomeModel] = BASELINE,
    harmonizer: Harmonizer | None = None,
    validation: Scheme = "k-fold",
    folds: int = 10,
    repeats: int = 10,
    threshold: float = 0.5,
    specificity: float | None = None,
    external: pd.DataFrame | None = None,
    equation: CentiloidEquation | None = None,
    seed: int = 0,
) -> PredictionStudy:
    """Train and validate models. Imputation, scaling, harmonization, selection and tuning are redone in every fold.

    Parameters
    ----------
    outcome : str
        A column of yes and no, of numbers, or of events with their `time`. Rows without one are left out.
    event : optional
        The label that counts as the event, if it is not yes, true or 1.
    continuous : bool
        Take numbers with five or fewer values as a continuous outcome.
    horizon : float, optional
        The time that risks are for. The default is the median time of the events.
    subject : str, optional
        The column that keeps a person's rows in one fold. The default is one with a title such as ``patient``.
    features : sequence of str, or mapping of name to such, optional
        Several sets are compared. The default, or None for a set, is every other column that can be a feature.
    exclude : sequence of str
        Columns that the default set leaves out.
    traits : sequence of str
        ``"sex"`` if it is 1 for female, and ``"apoe"`` if it is 1 for a carrier. New data may then spell them out.
    trusted : sequence of str
        Features to keep although they look like an identifier or a copy of the outcome.
    models : str, estimator, or sequence of these
        Of ``"elastic-net"``, ``"multi-metric"``, ``"svm-rbf"``, ``"svm-poly"`` and ``"network"``. The elastic net is
        always added, as the baseline.
    harmonizer : Harmonizer, optional
        For its `features`, or for all that are measured on a continuous scale.
    validation : {"k-fold", "loo", "bootstrap"}
    threshold, specificity : float
        The risk above which an event is predicted; or the specificity to choose it for, within each fold.
    external : DataFrame, optional
        Other people, on whom the final models are tested.
    equation : CentiloidEquation, optional
        That of the SUVR features, if the table's columns do not state it.
    """
    if validation not in ("k-fold", "loo", "bootstrap") or folds < 2 or not 0 < folds * repeats <= MAX_FITS:
        raise InputError(
            f"give the validation k-fold, loo or bootstrap, with 2 or more folds and up to {MAX_FITS:,} fits."
        )
    if not 0 < threshold < 1 or not (specificity is None or 0 < specificity < 1):
        raise InputError("the threshold and the specificity are shares. Give numbers between 0 and 1, such as 0.9.")
    if len(table) > MAX_ROWS or table.size > MAX_VALUES:
        raise InputError(f"the table is over the limit of {MAX_ROWS:,} rows or {MAX_VALUES:,} cells. Reduce it.")
    roles = [outcome, *filter(None, [time])]
    subject = subject or columns.find_subject(
        table, [*roles, *trusted, *filter(None, [harmonizer and harmonizer.batch])]
    )
    labels = {"event": event, "continuous": continuous, "horizon": horizon}
    table, truth, people = labelled(table, roles, subject, labels)
    check_counts(truth, people, outcome, folds if validation == "k-fold" else 0, validation, specificity is not None)

    taken = [*roles, *filter(None, [subject, harmonizer and harmonizer.batch])]
    wanted = features if isinstance(features, Mapping) else {"all": features}
    sets = {
        name: columns.choose(table, own, taken if own else [*taken, *exclude], trusted) for name, own in wanted.items()
    }
    used = dict.fromkeys(name for own in sets.values() for name in own)
    columns.refuse_copies(table, [name for name in used if name not in trusted], truth)
    strata = fold_strata(table, truth, people, harmonizer, roles)
    plan = Plan.draw(
        Rows(np.empty(0), None, truth, people), strata, validation, folds, repeats, threshold, specificity, seed
    )
    if external is not None:
        with blame("the external table"):
            labels |= {"horizon": truth.horizon, "continuous": truth.task == "continuous"}
            if event is not None and outcome in external:
                check_labels(external[outcome].dropna(), table[outcome])
            person = subject if subject in external else columns.find_subject(external, [*roles, *used])
            external, other, others = labelled(external, roles, person, labels)
            check_external(other, others)
            if subject and person:
                check_strangers(external[person], table[subject])

    candidates = []
    for model in _models(models, truth, seed):
        for set_name, names in sets.items():
            recipe, scans = _recipe(model, table, names, harmonizer)
            data, everyone = Rows(recipe.coding.matrix(table), scans, truth, people), np.arange(len(table))
            fitted, scale = recipe.fit(data, [everyone])[0], Scale.learn(table, names, equation)
            limit, known = plan.threshold_of(recipe, data, everyone), KnownValues.learn(table, names, traits)
            predictor = Predictor(fitted, outcome, limit, truth.horizon, scale, known)
            with blame("the external table"):
                outside = None if external is None else _test_outside(predictor, external, other, others, seed)
            found = cross_validate(recipe, data, plan, fitted)
            candidates.append(Candidate(name_of(model), set_name, predictor, found, outside, (recipe, data, plan)))
    settings = {"validation": validation, "folds": folds, "repeats": repeats, "specificity": specificity, "seed": seed}
    return PredictionStudy(candidates, table.index, subject, settings)


def _models(given: str | OutcomeModel | Sequence[str | OutcomeModel], truth: Outcome, seed: int) -> list[OutcomeModel]:
    found: dict[str, OutcomeModel] = {}
    for one in [*([given] if isinstance(given, str | OutcomeModel) else given), BASELINE]:
        if isinstance(one, str) and one not in MODELS:
            raise InputError(f"there is no model {one!r}. Choose from {', '.join(MODELS)}.")
        model = (MODELS[one]() if isinstance(one, str) else clone(one)).set_params(task=truth.task, random_state=seed)
        if truth.task not in model.tasks:
            raise InputError(
                f"{name_of(model)} cannot model the time to an event. Use elastic-net, multi-metric or network."
            )
        if found.setdefault(name_of(model), model) is not model and not isinstance(one, str):
            raise InputError(f"{name_of(model)} is given twice. Search its settings with a grid, within the folds.")
    return list(found.values())


def _recipe(
    model: OutcomeModel, table: pd.DataFrame, names: list[str], harmonizer: Harmonizer | None
) -> tuple[Recipe, pd.DataFrame | None]:
    coding = Coding.learn(table, names)
    if harmonizer is None:
        return Recipe(model, coding), None
    kept = harmonizer.covariate_names()
    measured = (name for name in names if columns.is_number(table[name]) and (table[name].dropna() % 1 != 0).any())
    chosen = {name for name in measured if name not in kept and str(name).casefold() != "age"}
    chosen = chosen if harmonizer.features is None else set(listed(harmonizer.features))
    if not (positions := [k for k, name in enumerate(coding.columns) if name in chosen]):
        return Recipe(model, coding), None
    needed = [name for name in table if name in (harmonizer.batch, getattr(harmonizer, "subject", None), *kept)]
    return Recipe(model, coding, clone(harmonizer).set_params(features=None), positions), table[needed]


def _test_outside(predictor: Predictor, table: pd.DataFrame, truth: Outcome, people: Array, seed: int) -> Validation:
    """The model is fixed here, so only the test subjects vary."""
    scores, none = predictor.scores(table), np.empty(0, int)
    expected = predictor.model.expected(scores, predictor.horizon)

    def tested(rows: Array) -> list[Tested]:
        return [Tested(Split(none, rows), scores[rows], expected[rows], expected[rows], predictor.threshold)]

    halves = halve(people, truth.strata(people), 60, np.random.default_rng(seed))
    return Validation.of(Rows(none, None, truth, people), tested(np.arange(len(table))), list(map(tested, halves)))
