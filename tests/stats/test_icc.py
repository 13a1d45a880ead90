import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from positra.stats.icc import intraclass


def test_every_form_and_its_limits_equal_psych(public_data):
    found = intraclass(pd.read_csv(public_data / "statistics/icc/shrout_fleiss.csv").to_numpy())
    found |= {f"{name}k": form.of_mean(4) for name, form in found.items()}
    for _, row in pd.read_csv(public_data / "statistics/icc/psych_icc.csv").iterrows():
        form = found[row["type"]]
        expected = row[["ICC", "lower bound", "upper bound"]].to_numpy(float)
        assert [form.value, form.lower, form.upper] == pytest.approx(expected, abs=1e-10)


@given(st.integers(0, 1000), st.floats(-5, 5))
def test_icc3_of_two_raters_is_twice_the_covariance_over_the_summed_variances(seed, offset):
    ratings = np.random.default_rng(seed).normal(size=(12, 2)).cumsum(1)
    covariance = np.cov(ratings.T)
    found = intraclass(ratings + np.array([0, offset]))["ICC3"].value
    assert found == pytest.approx(2 * covariance[0, 1] / np.trace(covariance))


def test_a_subject_with_a_missing_rating_is_left_out_of_that_feature_alone():
    ratings = np.random.default_rng(0).normal(size=(2, 9, 3)).cumsum(-1)
    holed = ratings.copy()
    holed[0, 4, 1] = np.nan
    expected = [intraclass(np.delete(ratings[0], 4, 0))["ICC2"].lower, intraclass(ratings[1])["ICC2"].lower]
    assert intraclass(holed)["ICC2"].lower == pytest.approx(expected)


def test_identical_raters_agree_fully_and_a_constant_has_no_icc():
    found = intraclass(np.stack([np.arange(10.0).repeat(2).reshape(10, 2), np.full((10, 2), 0.1)]))["ICC2"]
    assert [found.value[0], found.lower[0]] == pytest.approx([1, 1], abs=1e-12)
    assert np.isnan(found.value[1])
