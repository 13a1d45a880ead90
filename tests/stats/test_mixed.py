import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from positra import InputError
from positra.stats.mixed import fit_random_intercept, last_term_test


@pytest.fixture
def designs(public_data):
    sleep, trial = (pd.read_csv(public_data / f"statistics/lme/{x}.csv") for x in ("sleepstudy", "trial_synthetic"))
    trial = trial.assign(tracerPiB=trial.tracer == "PiB", **{"time:arm": trial.time * trial.arm})
    terms = ["age0", "time", "sex", "apoe", "tracerPiB", "arm", "time:arm"]
    return {
        "sleep_null": (sleep[[]], sleep.Reaction, sleep.Subject),
        "sleep_int": (sleep[["Days"]], sleep.Reaction, sleep.Subject),
        "trial_null": (trial[terms[:-1]], trial.y, trial.subj),
        "trial_full": (trial[terms], trial.y, trial.subj),
    }


@pytest.mark.parametrize("method", ["ML", "REML"])
@pytest.mark.parametrize("model", ["sleep_null", "sleep_int", "trial_null", "trial_full"])
def test_estimates_equal_lme4_to_six_digits(public_data, designs, model, method):
    table = pd.read_csv(public_data / "statistics/lme/lme4_estimates.csv").query("model == @model & method == @method")
    fit = fit_random_intercept(*designs[model], reml=method == "REML")
    found = [fit.coefficients, fit.standard_error, fit.subject_variance, fit.residual_variance, fit.log_likelihood]
    assert np.concatenate(found, axis=None) == pytest.approx(table.value.to_numpy(), rel=1e-6)
    if model == "sleep_int":
        expected = pd.read_csv(public_data / f"statistics/lme/sleep_int_blup_{method}.csv").blup
        assert fit.intercepts[:, 0] == pytest.approx(expected.to_numpy(), rel=1e-6)


@pytest.mark.parametrize("model", ["sleep_int", "trial_full"])
def test_likelihood_ratio_equals_lme4(public_data, designs, model):
    expected = pd.read_csv(public_data / "statistics/lme/lme4_lrt.csv").set_index("full").loc[model]
    test = last_term_test(*designs[model])
    assert [test.chi_square[0], test.p[0]] == pytest.approx([expected.chisq, expected.p], rel=1e-6)


def cohort(seed, subject_sd, responses=1):
    rng = np.random.default_rng(seed)
    subject = rng.permutation(np.repeat(np.arange(14), rng.integers(1, 8, 14)))
    x = rng.normal(size=(len(subject), 2)) + rng.normal(size=(14, 2))[subject] + 50
    intercepts = subject_sd * rng.normal(size=(14, responses))
    return x, x[:, :1] + intercepts[subject] + rng.normal(size=(len(x), responses)), subject


@given(st.integers(0, 10_000), st.sampled_from([0, 0.3, 1, 10, 100]))
def test_the_fit_is_the_maximum_of_the_full_gaussian_likelihood(seed, subject_sd):
    x, y, subject = cohort(seed, subject_sd)
    design, y = np.column_stack([np.ones(len(x)), x]), y[:, 0]

    def deviance(root_ratio):
        shape = np.eye(len(y)) + root_ratio**2 * (subject == subject[:, None])
        weighted = np.linalg.solve(shape, design).T
        residual = y - design @ np.linalg.solve(weighted @ design, weighted @ y)
        variance = residual @ np.linalg.solve(shape, residual) / len(y)
        return len(y) + np.linalg.slogdet(2 * np.pi * variance * shape)[1]

    best = minimize_scalar(deviance, bounds=(0, 3 + 3 * subject_sd), options={"xatol": 1e-8})
    assert fit_random_intercept(x, y, subject, reml=False).log_likelihood == pytest.approx(-best.fun / 2, abs=1e-6)


def test_a_response_gets_the_same_fit_alone_as_among_others_and_a_constant_harms_none():
    x, y, subject = cohort(1, 1.0, responses=37)
    y[:, 5] = 2.5
    together = fit_random_intercept(x, y, subject)
    assert together.coefficients[:, 5] == pytest.approx([2.5, 0, 0])
    for k in (0, 20, 36):
        assert fit_random_intercept(x, y[:, k], subject).ratio == together.ratio[k]


def test_models_that_cannot_be_fitted_are_refused():
    x, y, subject = cohort(1, 1.0)
    with pytest.raises(InputError, match="follows from the others"):
        fit_random_intercept(x[:, [0, 0]], y, subject)
    with pytest.raises(InputError, match="repeated scans"):
        fit_random_intercept(x, y, np.arange(len(x)))
    with pytest.raises(InputError, match="missing"):
        last_term_test(x, np.where(subject == 3, np.nan, y[:, 0]), subject)
