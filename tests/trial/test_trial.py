import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from positra import InputError, Trial, TrialModel, centiloid_equation, execution, sample_size, simulate_cohort

EQUATIONS = {tracer: centiloid_equation(tracer, "pup", "cg") for tracer in ("PiB", "florbetapir")}


def one_scale(names=("suvr_summary",)):
    """Both tracers show the same Centiloids: 40 at baseline with an SD of 25, rising 3 a year, with noise of 6."""
    rows = [
        {"tracer": tracer, "name": name, "intercept": float(one.to_suvr(40)), "age": 0.0, "apoe": 10 / one.slope}
        | {"time": 3 / one.slope, "subject_sd": 25 / one.slope, "residual_sd": 6 / one.slope}
        for tracer, one in EQUATIONS.items()
        for name in names
    ]
    return TrialModel(pd.DataFrame(rows))


@pytest.mark.parametrize("mix", [0, 1])
def test_type_1_error_holds_with_one_tracer(mix):
    model = TrialModel.from_cohort(simulate_cohort().scans, cutoffs={"PiB": 1.31, "florbetapir": 1.24})
    found = Trial(model, methods=["raw"]).power(mixes=[mix], effects=[0], runs=1000, regional=False)
    assert 0.036 <= found.rate.item() <= 0.064


def test_unequal_mixes_inflate_the_error_unless_the_scales_are_made_one():
    trial = Trial(one_scale(), methods=["centiloid"], equations=EQUATIONS)
    found = trial.power(mixes=[0.1, 0.9], effects=[0], runs=400)
    raw, centiloid = found.rate[:, :, 0, 0]
    assert found.cells[1] == (0.1, 0.9)
    assert raw[1] > 0.5  # florbetapir rises more slowly, which looks like a benefit
    assert centiloid == pytest.approx(0.05, abs=0.03)
    assert found.error[1, 0, 0, 0] == pytest.approx(np.sqrt(centiloid[0] * (1 - centiloid[0]) / 400))


def test_power_and_size_match_the_formula_for_balanced_visits():
    trial, noise, effect = Trial(one_scale(), methods=["raw"], visits_years=[0, 1, 2]), 6 / 111.8, -0.015

    def error(per_arm):  # of a difference between mean slopes, where the times' squares about their mean sum to 2
        return noise * np.sqrt(2 / per_arm / 2)

    found = trial.power(per_arm=50, mixes=[0], effects=[effect], runs=1000)
    assert found.rate.item() == pytest.approx(norm.cdf(-effect / error(50) - norm.ppf(0.95)), abs=0.045)
    size = sample_size(trial, effect, power=0.9, mix=0, runs=500)
    assert size.per_arm == pytest.approx(((norm.ppf(0.95) + norm.ppf(0.9)) * error(1) / effect) ** 2, rel=0.12)
    assert size.power == pytest.approx(0.9, abs=0.04)


def test_the_generating_models_are_recovered_from_their_own_scans():
    model = one_scale(["suvr_summary", "suvr_other"])
    scans = model.training_scans(np.random.default_rng(0))
    found = TrialModel.from_cohort(scans, cutoffs=None).parameters
    for name, tolerance in (("time", 0.03), ("subject_sd", 0.12), ("residual_sd", 0.06)):
        assert found[name].to_numpy() == pytest.approx(model.parameters[name].to_numpy(), rel=tolerance)


def test_only_people_who_were_ever_positive_are_modelled():
    scans = simulate_cohort(300).scans
    positive = scans.subject[scans.suvr_summary > np.where(scans.tracer == "PiB", 1.31, 1.24)]
    model = TrialModel.from_cohort(scans, cutoffs={"PiB": 1.31, "florbetapir": 1.24})
    assert len(model.cohort) == scans.subject.isin(positive).sum()


@given(st.floats(0, 1), st.floats(0, 1), st.integers(0, 1000))
def test_each_arm_gets_its_share_and_nobody_switches_twice(placebo, treated, number):
    run = Trial(one_scale())._draw(30, number)
    tracer = pd.Series(run.tracers((placebo, treated)))
    for arm, share in ((~run.treated, placebo), (run.treated, treated)):
        assert abs(tracer[arm].sum() - share * arm.sum()) <= 0.5
    assert tracer.groupby(run.people.subject).diff().abs().groupby(run.people.subject).sum().max() <= 1


@pytest.mark.parametrize("correlation", [0, 0.6, 1])
def test_intercepts_of_the_two_tracers_have_the_stated_correlation(correlation):
    model = TrialModel(one_scale().parameters.assign(time=0, apoe=0, residual_sd=1e-6))
    values = model.draw(model.pools.draw(4000, rng := np.random.default_rng(0)), rng, correlation)
    assert np.corrcoef(values[:, :, 0])[0, 1] == pytest.approx(correlation, abs=0.05)


def test_every_harmonizer_runs_in_tiny_trials_and_workers_change_nothing():
    methods = ["combat", "combat-covariates", "gam", "covbat", "longitudinal", "longitudinal-covariates"]
    trial, results = Trial(one_scale(["a", "b", "c"]), methods=methods), []
    for workers in (1, 3):
        with execution(workers=workers):
            results.append(trial.power(per_arm=5, mixes=[0, 0.05, 0.5, 1], effects=[0, -0.2], runs=10))
    assert np.array_equal(results[0].z, results[1].z)
    assert results[0].rate[:, :, 1].min() > 0.8 > 0.5 > results[0].rate[:, :, 0].mean()


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="benefit is negative"):
        Trial(one_scale()).power(effects=[0.02])
    with pytest.raises(InputError, match="'suvr_summary' for PiB are not valid"):
        TrialModel(one_scale().parameters.assign(residual_sd=0))
    with pytest.raises(InputError, match="two tracers"):
        TrialModel(one_scale().parameters[:1])
