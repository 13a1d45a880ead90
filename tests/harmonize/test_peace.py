import numpy as np
import pytest
from amyloid_data import bimodal
from scipy.stats import norm

from positra import PEACE, ComBat, FitWarning, InputError, load_harmonizer, save_harmonizer
from positra.harmonize.mixture import Parameters, log_joint, statistics


@pytest.fixture(scope="module")
def fitted():
    table, truth, shift = bimodal()
    table = table.assign(constant=1.0, f1=table.f1.mask(table.index == 200))
    return PEACE("site", covariates=["age", "sex"], reference="a").fit(table), table, truth, shift


def test_peace_recovers_batch_effects_where_combat_takes_prevalence_for_one(fitted):
    model, table, truth, shift = fitted
    combat = ComBat("site", covariates=["age", "sex"], reference="a").fit(table)
    assert model.shift_[1, :-1] == pytest.approx(shift, abs=0.05)
    assert model.scale_[1, :-1].mean() == pytest.approx(1.4, abs=0.1)
    assert model.share_ == pytest.approx([0.2, 0.7], abs=0.08)
    assert (combat.shift_[1, :-1] - shift).min() > 0.2
    errors = [np.nanmean(abs(m.transform(table).to_numpy()[150:, :-1] - truth[150:])) for m in (model, combat)]
    assert errors[0] < 0.03 < 0.25 < errors[1]
    assert model.converged


def test_gaps_constants_and_the_reference_batch_stay(fitted):
    model, table, *_ = fitted
    found = model.transform(table)
    assert np.argwhere(found.isna().to_numpy()).tolist() == [[200, 1]]
    assert (found.constant == 1).all()
    assert found[:150].equals(table[found.columns][:150])


def test_a_saved_model_gives_the_same_for_one_new_scan(fitted, tmp_path):
    model, table, *_ = fitted
    save_harmonizer(model, tmp_path / "model.npz")
    loaded = load_harmonizer(tmp_path / "model.npz")
    assert loaded.transform(table[-1:]).to_numpy() == pytest.approx(model.transform(table)[-1:].to_numpy())
    assert loaded.methods() == model.methods()


def test_the_likelihood_is_that_of_independent_normals():
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=(9, 4)), np.column_stack([np.ones(9), rng.normal(size=(9, 2))])
    y[2, 1] = y[5, 3] = np.nan
    p = Parameters(rng.normal(size=(2, 3, 4)), *rng.uniform(0.5, 2, (3, 2, 4)), np.array([0.2, 0.7]))
    density = norm.logpdf(y, x @ p.coefficients + p.shift[1], p.sd[:, None] * p.scale[1]) + np.log(2 * np.pi) / 2
    assert log_joint(statistics(y, x), p, 1) == pytest.approx(np.nansum(density, -1) + np.log([[0.3], [0.7]]))


def test_one_feature_works_and_short_chains_are_flagged():
    table = bimodal(features=1)[0]
    with pytest.warns(FitWarning, match="may not have converged"):
        found = PEACE("site", features="f0", warmup=10, draws=10).fit_transform(table)
    assert np.isfinite(found.f0).all()


def test_too_many_features_are_refused_at_once():
    with pytest.raises(InputError, match="limit is 5,000"):
        PEACE("site").fit(np.zeros((300, 5001)), scans=bimodal()[0])
