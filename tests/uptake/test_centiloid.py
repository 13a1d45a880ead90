import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from positra import InputError, calibrate_tracer, centiloid_equation, validate_pipeline
from positra.uptake.centiloid import EQUATIONS, common_scale

PIB = centiloid_equation("PiB", "standard", "whole-cerebellum")


@pytest.fixture
def gaain(public_data):
    return lambda name: pd.read_csv(public_data / f"amyloid/gaain_centiloid/{name}.csv")


@pytest.mark.parametrize("reference", ["cg", "wc", "wc_b", "pons"])
def test_level_1_centiloids_are_within_a_fifth_of_the_published(gaain, reference):
    table = gaain("level1_pib")
    suvr, published = table[f"suvr_{reference}"], table[f"cl_{reference}"]
    found = validate_pipeline(suvr, published, table.group == "YC-0", reference=reference)
    assert found.accepted
    assert len(found.criteria) == 7
    for equation in (found.equation, centiloid_equation("PiB", "standard", reference)):
        assert np.abs(equation.to_centiloid(suvr) - published).max() < 0.2


def test_level_1_rejects_a_noisy_pipeline_and_a_biased_one(gaain):
    table = gaain("level1_pib")
    noise = np.random.default_rng(0).normal(0, 0.12, len(table))
    for suvr, failed in ((table.suvr_wc + noise, "R2"), (table.suvr_wc * 1.03, "SUVR of patients, % from published")):
        found = validate_pipeline(suvr, table.cl_wc, table.group == "YC-0", reference="wc")
        assert failed in [criterion.name for criterion in found.criteria if not criterion.met]


def test_level_2_equals_the_recomputed_table(gaain):
    pairs = gaain("level2_head_to_head")
    for row in gaain("recomputed_level2").itertuples():
        own = pairs[pairs.tracer == row.tracer]
        found = calibrate_tracer(own.pib_suvr_wc, own.f18_suvr_wc, PIB, tracer=row.tracer, young=own.group != "elderly")
        numbers = [found.slope, found.intercept, found.r2, found.equation.slope, found.equation.intercept]
        assert numbers == pytest.approx([row.m, row.b, row.r2, row.cl_slope, row.cl_intercept], rel=1e-7)
        assert found.accepted


@given(st.floats(0.3, 1.5), st.floats(-0.2, 0.6), st.integers(0, 1000))
def test_a_calibrated_tracer_reads_as_pib_does_without_shrinkage(m, b, seed):
    rng = np.random.default_rng(seed)
    pib = np.append(rng.normal(1, 0.04, 2000), rng.uniform(1, 2.5, 2000))
    other = m * (pib + rng.normal(0, 0.12, 4000)) + b
    found = calibrate_tracer(pib, other, PIB, tracer="new", young=np.arange(4000) < 2000)
    assert found.equation.to_centiloid(m * np.array([1.009, 2.076]) + b) == pytest.approx([0, 100], abs=1.5)
    assert found.young_sd_ratio == pytest.approx(np.hypot(0.04, 0.12) / 0.04, rel=0.08)


@pytest.mark.parametrize(
    ("key", "suvr", "centiloid"),
    [
        (("AV45", "pup", "cerebellar cortex"), 1.24, 21.9),
        (("[11C]PIB", "PUP-RSF", "cg"), 1.42, 16.4),
        (("FBP", "adni-newer", "whole-cerebellum"), 1.11, 19.8),
        (("florbetapir", "adni-older", "wc"), 1.11, 22.5),
    ],
)
def test_published_worked_values(key, suvr, centiloid):
    assert centiloid_equation(*key).to_centiloid(suvr) == pytest.approx(centiloid, abs=0.05)


def test_the_scaled_centiloid_has_the_published_coefficients():
    scale = common_scale(centiloid_equation(tracer, "pup", "cg") for tracer in ("PiB", "FBP"))
    assert scale.to_suvr([0, 100]) == pytest.approx([1.0865, 1.0865 + 0.753], abs=1e-3)


@given(st.sampled_from(EQUATIONS), st.floats(-50, 250))
def test_the_inverse_undoes_the_equation_without_clipping(equation, centiloid):
    assert equation.to_centiloid(equation.to_suvr(centiloid)) == pytest.approx(centiloid, abs=1e-9)


def test_no_equation_stands_in_for_another():
    with pytest.raises(InputError, match="only for standard with whole-cerebellum"):
        centiloid_equation("florbetapir", "pup", "whole-cerebellum")
