"""What every member of the ComBat family must do."""

import numpy as np
import pandas as pd
import pytest
from amyloid_data import MODELS, SCALE, sites
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from positra import ComBat, CovBat, GAMComBat, InputError, LongitudinalComBat, execution

FEATURES = [f"f{k}" for k in range(6)]


@pytest.fixture(params=MODELS)
def make(request):
    return lambda **options: MODELS[request.param](**{"covariates": ["age", "sex"]} | options)


def test_batch_effects_go_and_the_effect_of_age_stays(make):
    table = sites(scans=900, features=100)  # nonparametric shrinkage needs many to borrow from
    found = make().fit_transform(table)
    residuals = found.sub(0.02 * table.age, axis=0).groupby(table.site)
    assert np.ptp(residuals.mean(), axis=0).max() < 0.04  # from about 0.8
    assert (residuals.std().max() / residuals.std().min()).max() < 1.25  # from 2.3
    assert np.polyfit(table.age, found, 1)[0] == pytest.approx(0.02, abs=0.001)


def test_a_missing_value_stays_one_missing_value(make):
    table = sites()
    table.loc[7, "f2"] = np.nan
    found = make().fit_transform(table)
    assert np.argwhere(found.isna().to_numpy()).tolist() == [[7, 2]]
    table.loc[7, FEATURES] = np.nan
    found, without = make().fit_transform(table).drop(7), make().fit_transform(table.drop(7))
    assert found.to_numpy() == pytest.approx(without.to_numpy(), abs=1e-3)  # a smooth term's knots move a little


def test_gaps_are_fitted_as_if_their_rows_were_absent():
    table = sites()
    holed = table.assign(f0=table.f0.mask(table.index % 5 == 0))
    for kind in (MODELS["unshrunk"], lambda **o: MODELS["longitudinal"](shrinkage="none", **o)):
        found = kind(covariates="age").fit_transform(holed).f0.dropna()
        assert found.to_numpy() == pytest.approx(kind(covariates="age").fit_transform(holed.dropna()).f0.to_numpy())


def test_constant_and_empty_features_pass_through_and_disturb_no_other(make):
    table = sites()
    found = make().fit_transform(table.assign(one=1.1, zero=0.0, empty=np.nan))
    assert (found.one == 1.1).all()
    assert (found.zero == 0).all()
    assert found["empty"].isna().all()
    assert found[FEATURES].to_numpy() == pytest.approx(make().fit_transform(table).to_numpy(), abs=1e-9)


def test_a_single_feature_and_copies_of_one_are_not_shrunk(make):
    table = sites(scans=300)
    for features in (table[["f0"]], table[["f0"]].assign(copy=table.f0)):
        found = make().fit_transform(features, scans=table)
        assert np.ptp((found.f0 - 0.02 * table.age).groupby(table.site).mean()) < 0.02


def test_new_data_may_hold_some_batches_with_columns_in_any_order_and_case(make):
    table = sites()
    table["id"] += table.site  # so that a batch holds all of a person's scans
    model = make().fit(table)
    some = table[table.site == "b"]
    found = model.transform(some[some.columns[::-1]].assign(site="B ", sex=some.sex.str.lower(), other=1.0))
    pd.testing.assert_frame_equal(found, model.transform(table).loc[some.index])


def test_the_reference_batch_keeps_every_bit(make):
    table = sites()
    found = make(reference="b").fit_transform(table)
    assert found[table.site == "b"].equals(table.loc[table.site == "b", FEATURES])
    assert not found.equals(table[FEATURES])


def test_an_array_gives_what_a_table_does_in_its_own_precision(make):
    table = sites()
    found = make().fit_transform(table[FEATURES].to_numpy(np.float32), scans=table)
    assert found.dtype == np.float32
    assert found == pytest.approx(make().fit_transform(table).to_numpy(), abs=1e-5)


def test_results_do_not_depend_on_the_number_of_workers(make):
    table, results = sites(features=3000), []
    for workers in (1, 3):
        with execution(workers=workers):
            results.append(make().fit_transform(table).to_numpy())
    assert results[0] == pytest.approx(results[1], abs=1e-12)


def test_it_is_refitted_in_each_fold_of_a_pipeline(make):
    table = sites()
    outcome = np.random.default_rng(1).random(len(table)) < 0.5
    table["f0"] += 0.4 * outcome
    pipeline = make_pipeline(clone(make()), LogisticRegression(C=100, max_iter=1000))
    assert cross_val_score(pipeline, table, outcome, cv=3, scoring="roc_auc").mean() > 0.9
    assert list(pipeline.fit(table, outcome)[0].get_feature_names_out()) == FEATURES
    with pytest.raises(NotFittedError):
        make().transform(table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(site=t.site.mask(t.index == 4, "lone")), "'lone' .* one scan"),
        (lambda t: t.assign(site="a"), "only 'a'"),
        (lambda t: t.assign(sex=np.where(t.site == "a", "F", "M")), "'sex' is confounded with the batch 'site'"),
        (lambda t: t.assign(sex="F"), "'sex' is the same"),
        (lambda t: t.assign(age=t.age.mask(t.index == 3)), "'age' is missing in 1"),
        (lambda t: t.assign(f1=t.f1.mask(t.index == 3, np.inf)), "'f1' has an infinite"),
        (lambda t: t.assign(f1=t.f1.mask(t.index > 2)), "'f1' has too few"),
        (lambda t: t.drop(columns="age"), "'age' is missing"),
    ],
)
def test_bad_training_data_are_named(make, change, message):
    with pytest.raises(InputError, match=message):
        make().fit(change(sites()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(site="new"), "batch 'new'"),
        (lambda t: t.assign(sex="X"), "level 'X' of 'sex'"),
        (lambda t: t.drop(columns="f3"), "'f3'"),
        (lambda t: t.assign(f5=1.0), "'f5' had no training value in 'c'"),
    ],
)
def test_bad_new_data_are_named(make, change, message):
    table = sites()
    table["f5"] = table.f5.mask(table.site == "c")
    with pytest.raises(InputError, match=message):
        make().fit(table).transform(change(table))


@given(st.integers(0, 1000), st.floats(0.01, 1000), st.floats(-1000, 1000))
def test_units_and_the_order_of_scans_do_not_matter(seed, factor, offset):
    table = sites(seed, scans=45)
    other = table.assign(f0=table.f0 * factor + offset, age=table.age * 12).sample(frac=1, random_state=seed)
    found, expected = (ComBat("site", covariates=["sex", "age"]).fit_transform(x).sort_index() for x in (other, table))
    assert found.assign(f0=(found.f0 - offset) / factor).to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-6)


def test_gam_keeps_a_curve_that_linear_combat_takes_for_a_batch_effect_and_extends_it_straight():
    rng = np.random.default_rng(0)
    age = np.concatenate([rng.uniform(20, 90, 300), rng.uniform(45, 65, 300)])
    truth = ((age - 55) / 35) ** 2 + 0.03 * rng.normal(size=600)
    table = pd.DataFrame({"site": np.repeat(["a", "b"], 300), "age": age, "f": truth + np.repeat([0, 0.5], 300)})
    gam = GAMComBat("site", smooth="age", reference="a").fit(table)
    assert np.abs(gam.transform(table).f - truth).mean() < 0.01
    assert np.abs(ComBat("site", covariates="age", reference="a").fit_transform(table).f - truth).mean() > 0.1
    beyond = gam.transform(pd.DataFrame({"site": "b", "age": [100.0, 110, 120], "f": 2.0})).f
    assert np.diff(beyond, 2) == pytest.approx(0, abs=1e-9)


def test_covbat_matches_correlations_that_combat_leaves():
    rng = np.random.default_rng(0)
    site = np.repeat(["a", "b"], 500)
    values = rng.normal(size=(1000, 5)) + (site == "b")[:, None] * rng.normal(size=(1000, 1))
    scans = pd.DataFrame({"site": site})
    gaps = {
        kind: np.ptp([np.corrcoef(found[site == s].T)[np.triu_indices(5, 1)].mean() for s in "ab"])
        for kind in (ComBat, CovBat)
        for found in [kind("site").fit_transform(values, scans=scans)]
    }
    assert gaps[ComBat] > 0.4
    assert gaps[CovBat] < 0.05


def test_the_default_longitudinal_scale_keeps_change_within_a_person_and_reml_inflates_it():
    rng = np.random.default_rng(0)
    scans = pd.DataFrame({"id": np.arange(600) // 2, "site": rng.choice(list(SCALE), 300).repeat(2)})
    values = rng.normal(size=(300, 10)).repeat(2, axis=0) + 0.2 * rng.normal(size=(600, 10))
    spread = {
        residual: np.diff(found.reshape(300, 2, 10), axis=1).std() / (0.2 * np.sqrt(2))
        for residual in ("msr", "reml")
        for found in [LongitudinalComBat("site", subject="id", residual=residual).fit_transform(values, scans=scans)]
    }
    assert spread["msr"] == pytest.approx(1, abs=0.04)
    assert spread["reml"] > 1.3


def test_sets_side_by_side_are_harmonized_as_if_alone():
    first, second = sites(0), sites(1)
    model = MODELS["longitudinal"](features=FEATURES).fit(first)
    alone = [clone(model).fit_transform(t[FEATURES], scans=first) for t in (first, second)]
    both, layout = np.hstack([first[FEATURES], second[FEATURES]]), model.design_.layout(first)
    model.fit_arrays(both, layout, sets=2)
    assert model.apply_arrays(both, layout) == pytest.approx(np.hstack(alone), abs=1e-8)
