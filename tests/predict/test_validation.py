import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prediction_data import shifted, survival
from scipy.stats import norm, spearmanr
from sklearn import metrics as theirs
from sklearn.linear_model import LogisticRegression

from positra import ComBat, ElasticNetModel, InputError, InputWarning, MultiMetricModel, execution, train_predictor
from positra.predict import metrics, splits
from positra.predict.outcome import Outcome
from positra.predict.validation import plus_632
from positra.report.nomogram import rulers

QUICK = {"repeats": 2, "folds": 5}


def measures(study, **options):
    return study.metrics(**options).drop_duplicates("measure").set_index("measure")


def test_three_shifted_columns_among_300_are_found():
    studies = [train_predictor(shifted(seed, 150, 300), "y", repeats=2) for seed in range(4)]
    assert np.mean([measures(study).value.auroc for study in studies]) > 0.8
    assert all(set(study.candidates[0].importance.name[:3]) == {"f0", "f1", "f2"} for study in studies)


@pytest.mark.parametrize("scans", [1, 3])
def test_noise_scores_a_half_and_its_intervals_cover_that(scans):
    options = QUICK | {"subject": "patient" if scans > 1 else None}
    found = pd.DataFrame(
        measures(train_predictor(shifted(s, 90, 60, 0, scans), "y", **options)).iloc[0] for s in range(20)
    )
    assert found.value.mean() == pytest.approx(0.5, abs=0.04)
    assert ((found.lower < 0.5) & (found.upper > 0.5)).mean() >= 0.9


def test_a_column_that_names_the_patient_groups_the_rows_unasked():
    with pytest.warns(InputWarning, match="'patient' is an identifier"):
        study = train_predictor(table := shifted(0, 120, 100, 0, 4), "y", **QUICK)
    for tested in study.candidates[0].validation.tested:
        assert not set(table.patient[tested.split.train]) & set(table.patient[tested.split.test])


def test_an_identifier_under_any_title_groups_the_rows_even_if_it_is_excluded():
    table = shifted(0, 120, 20, 0, 4).rename(columns={"patient": "code"})
    with pytest.warns(InputWarning, match="'code' is an identifier"):
        assert train_predictor(table, "y", exclude=["code"], **QUICK).subject == "code"


@pytest.mark.parametrize("time", [None, "years"])
def test_with_one_feature_held_out_concordance_is_that_of_all_pairs(time):
    gaps = []
    for seed in range(6):
        table = survival(seed, 30)
        table = table if time else table.assign(y=table.f0 + table.f1)
        model = ElasticNetModel(penalty=1e-4)
        found = train_predictor(
            table, "y", time=time, features=["f0"], models=model, repeats=30, folds=7 if time else 10
        )
        gaps.append(
            measures(found).value.concordance - found.predictor.model.score(table[["f0"]], found.outcome.target())
        )
    assert np.mean(gaps) == pytest.approx(0, abs=0.015)


def test_new_values_that_training_never_had_are_refused_or_noted():
    table = shifted().assign(smoker=np.arange(90) % 2, delta_suvr=lambda t: t.f7 * 3 + t.f6)
    model = train_predictor(table, "y", **QUICK).predictor
    assert model.predict(table).risk.notna().all()
    with pytest.raises(InputError, match="'smoker' was 0 or 1"):
        model.predict(table.assign(smoker=table.smoker + 1))
    with pytest.warns(InputWarning, match="'f0' lies far outside"):
        model.predict(table.assign(f0=table.f0 * 365))


def test_no_fit_depends_on_its_test_rows(monkeypatch):
    monkeypatch.setattr("positra.predict.validation.HALVINGS", 1)
    table = shifted().assign(site=["a", "b", "b"] * 30)
    table.loc[::7, "f1"] = np.nan
    options = QUICK | {
        "harmonizer": ComBat("site"),
        "specificity": 0.8,
        "models": MultiMetricModel(bootstraps=5, criterion="bic"),
    }
    before = train_predictor(table, "y", **options)
    changed = before.candidates[0].validation.tested[0].split.test[1:]
    table.loc[changed, "f0":"f7"] = table.loc[changed, "f0":"f7"] * -3 + 5
    for first, second in zip(before.candidates, train_predictor(table, "y", **options).candidates, strict=True):
        a, b = first.validation.tested[0], second.validation.tested[0]
        assert (a.score[0], a.threshold) == pytest.approx((b.score[0], b.threshold), abs=1e-12)


def test_harmonizing_within_folds_undoes_a_site_effect():
    table = shifted(rows=200, features=3).assign(site=["a", "b"] * 100)
    table.loc[table.site == "b", "f0":"f2"] += 6
    plain = train_predictor(table.drop(columns="site"), "y", **QUICK)
    assert (
        measures(plain).value.auroc
        < 0.75
        < 0.85
        < measures(train_predictor(table, "y", harmonizer=ComBat("site"), **QUICK)).value.auroc
    )


@pytest.mark.parametrize("scheme", ["k-fold", "loo", "bootstrap"])
def test_every_scheme_finds_the_true_auroc_for_any_number_of_workers(scheme):
    table, found = shifted(1, 200, 3), []
    for workers in (1, 2):
        with execution(workers=workers):
            found.append(measures(train_predictor(table, "y", validation=scheme, models=ElasticNetModel(penalty=0.01))))
    assert found[0].equals(found[1])
    assert found[0].value.auroc == pytest.approx(theirs.roc_auc_score(table.y, table.iloc[:, :3].sum(axis=1)), abs=0.02)
    assert found[0].lower.auroc < norm.cdf(np.sqrt(1.5)) < found[0].upper.auroc


def test_leaving_one_out_does_not_turn_a_model_without_skill_into_a_bad_one():
    found = measures(train_predictor(shifted(rows=30), "y", validation="loo", models=ElasticNetModel(penalty=100)))
    assert found.value[["auroc", "auprc", "spearman"]].tolist() == [0.5, 0.5, 0]


def test_the_632_rule_by_hand():
    found = plus_632(pd.Series([0.9, 1.0, 0.8]), pd.Series([0.7, 0.5, 0.8]), pd.Series(0.5, range(3)))
    assert found.tolist() == pytest.approx([0.9 - 0.2 * 0.632 / (1 - 0.368 * 0.5), 0.5, 0.8])


def test_a_threshold_for_a_specificity_holds_in_other_people():
    study = train_predictor(shifted(0, 400), "y", specificity=0.9, external=shifted(1, 4000), **QUICK)
    assert measures(study).value.specificity == pytest.approx(0.9, abs=0.03)
    assert measures(study, external=True).value.specificity == pytest.approx(0.9, abs=0.04)


def test_feature_sets_are_compared_on_the_same_folds():
    study = train_predictor(
        shifted(rows=300), "y", features={"real": ["f0", "f1", "f2"], "noise": ["f4", "f5"]}, **QUICK
    )
    (row,) = study.comparisons().itertuples()
    assert row.lower < norm.cdf(np.sqrt(1.5)) - 0.5 < row.upper
    assert row.p_delong <= row.p < 0.001


def test_a_number_and_a_time_are_predicted():
    table = survival(rows=600)
    number = table.assign(y=2 * table.f0 + np.random.default_rng(1).normal(size=600)).drop(columns="years")
    assert measures(train_predictor(number, "y", **QUICK)).value[["r2", "rmse"]].tolist() == pytest.approx(
        [0.8, 1], abs=0.06
    )
    found = measures(train_predictor(table, "y", time="years", horizon=5, **QUICK))
    large = survival(1, 100_000)
    risk = 1 - np.exp(-np.exp(large.f0 - 0.5 * large.f1))
    event = np.random.default_rng(0).random(len(risk)) < risk  # without censoring
    assert found.lower.auroc < theirs.roc_auc_score(event, risk) < found.upper.auroc
    assert found.lower.brier < np.mean((risk - event) ** 2) < found.upper.brier


def test_censoring_weights_give_the_kaplan_meier_estimate():
    event, weight = Outcome("time", np.array([1, 0, 1, 0, 1, 0.0]), np.array([1, 1, 2, 3, 4, 9.0]), 5).status
    assert weight @ event / 6 == pytest.approx(1 - 5 / 6 * 3 / 4 * 1 / 2)
    assert weight.sum() == pytest.approx(6)


@given(st.integers(0, 1000))
def test_measures_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    risk = rng.uniform(0.05, 0.95, 80).round(1).clip(0.05, 0.95)
    y, called = rng.random(80) < risk, risk > 0.5
    line = LogisticRegression(C=np.inf, tol=1e-10).fit(np.log(risk / (1 - risk))[:, None], y)
    expected = {
        "auprc": theirs.average_precision_score(y, risk),
        "sensitivity": theirs.recall_score(y, called),
        "specificity": theirs.recall_score(~y, ~called),
        "ppv": theirs.precision_score(y, called),
        "npv": theirs.precision_score(~y, ~called),
        "mcc": theirs.matthews_corrcoef(y, called),
        "spearman": spearmanr(risk, y).statistic,
        "brier": theirs.brier_score_loss(y, risk),
        "calibration_in_the_large": y.mean() - risk.mean(),
        "calibration_slope": line.coef_.item(),
    }
    assert metrics.of_risks(y, np.ones(80), risk, risk, called) == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 1000), st.integers(2, 7))
def test_folds_are_even_in_every_stratum(seed, count):
    rng = np.random.default_rng(seed)
    strata = rng.integers(0, 3, 50)
    sizes = pd.crosstab(strata, splits.deal(strata, count, rng))
    assert (sizes.max(axis=1) - sizes.min(axis=1)).max() <= 1


def test_reading_the_nomogram_gives_the_models_risk():
    table = shifted(features=3) * [10, -1, 0.1, 1]
    candidate = train_predictor(table, "y", **QUICK).candidates[0]
    features, total, risk = rulers(candidate.predictor, candidate.ranges())
    row = {name: float(texts[1]) for name, _, texts in features}
    place = sum(points[1] for _, points, _ in features) * total[1][-1] / float(total[2][-1])
    logits = [np.log(p / (100 - p)) for p in (float(text[:-1]) for text in risk[2])]
    assert np.polyval(np.polyfit(risk[1], logits, 1), place) == pytest.approx(
        candidate.predictor.scores(pd.DataFrame([row]))[0], abs=1e-3
    )


@pytest.mark.parametrize("labels", [("no", "Yes"), ("FALSE", "TRUE"), (False, True), (0.0, 1.0), ("N", "y")])
def test_usual_spellings_of_the_outcome_all_work(labels):
    table = shifted(rows=40)
    found = train_predictor(table.assign(y=[labels[y] for y in table.y]), "y", **QUICK)
    assert found.outcome.y.tolist() == table.y.tolist()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.assign(y=1), {}, "one class only"),
        (lambda t: t.assign(y=t.y + 1), {}, "holds '1', '2'. Name the event"),
        (lambda t: t.assign(y=t.y.map({0: "alive", 1: "dead"})), {"event": "gone"}, "never 'gone'"),
        (lambda t: t.assign(y=t.index < 8), {}, "8 subjects are with the event 'y', fewer than the 10 folds"),
        (lambda t: t.assign(relapse=t.y.map({0: "none", 1: "early"})), {}, "'relapse' gives the outcome away"),
        (lambda t: t.assign(dose=t.f0.where(t.y == 1)), {}, "'dose' gives the outcome away"),
        (lambda t: t.assign(blurred=t.y + 0.01 * t.f5), {}, "'blurred' gives the outcome away"),
        (lambda t: t.assign(nr=t.index + 100), {"features": ["f0", "nr"]}, "'nr' is an identifier"),
        (lambda t: t.assign(y=["yes", "no", "unknown"] * 30), {"event": "yes"}, "not the absence"),
        (lambda t: t, {"external": shifted().assign(y=np.arange(90) < 2)}, "5 or more with an event"),
        (
            lambda t: t.replace({"y": {0: "a", 1: "b"}}),
            {"event": "b", "external": shifted().assign(y=["b", "c"] * 45)},
            "'c'",
        ),
        (lambda t: t, {"features": ["f0", "y"]}, "'y' is the outcome"),
        (lambda t: t.assign(s=t.index < 3), {"harmonizer": ComBat("s")}, "'true' has 3 subjects"),
        (lambda t: t.assign(s=t.index % 2), {"harmonizer": ComBat("s", covariates="y")}, "must not shape"),
        (lambda t: t, {"external": shifted().drop(columns="f2")}, "external table: the column 'f2'"),
    ],
)
def test_bad_input_is_named(change, options, message):
    with pytest.raises(InputError, match=message):
        train_predictor(change(shifted()), "y", **options)
