import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact, ttest_ind, ttest_rel

from positra import ComBat, InputError, InputWarning, centiloid_equation, compare_tracers, simulate_cohort
from positra.agreement.pairs import pair_scans

EQUATIONS = {tracer: centiloid_equation(tracer, "pup", "cg") for tracer in ("PiB", "florbetapir")}


@pytest.fixture(scope="module")
def study():
    scans = simulate_cohort(500).scans
    found = compare_tracers(scans, methods=["centiloid", "combat"], equations=EQUATIONS)
    return scans, pair_scans(scans, found.tracers, 90), found


def test_each_scan_pairs_once_with_the_nearest_of_the_same_person():
    rows = [
        ("a", "X", 0),
        ("a", "Y", 50),
        ("a", "X", 60),
        ("b", "Y", 0),
        ("b", "X", 91),
        ("c", "X", 5),
        ("c", "Y", -85),
    ]
    scans = pd.DataFrame(rows, columns=["subject", "tracer", "day"])
    assert pair_scans(scans, ["X", "Y"], 90).tolist() == [[2, 1], [5, 6]]


def test_measures_are_those_of_held_out_pairs(study):
    scans, pairs, found = study
    model = ComBat("tracer", features=found.features).fit(scans.drop(pairs.ravel()))
    pib, other = (model.transform(scans.iloc[rows]).suvr_summary.to_numpy() for rows in pairs.T)
    row = found.regions.query("method == 'combat' and name == 'suvr_summary'").iloc[0]
    icc3 = 2 * np.cov(pib, other)[0, 1] / (pib.var(ddof=1) + other.var(ddof=1))
    assert [row.ICC3, row.bias, row.MAE] == pytest.approx([icc3, (other - pib).mean(), abs(other - pib).mean()])


def test_centiloid_errors_are_on_the_scaled_centiloid(study):
    scans, (pib, other), found = study[0], study[1].T, study[2]
    summary = scans.suvr_summary.to_numpy()
    expected = 0.00753 * abs((111.8 * summary[pib] - 119.3) - (163.6 * summary[other] - 181)).mean()
    assert found.ranking.set_index("method").summary_MAE["centiloid"] == pytest.approx(expected, rel=1e-3)


def test_tests_are_paired_t_tests_with_bonferroni_correction(study):
    found = study[2]
    raw, combat = (
        found.regions.query(f"method == '{name}' and group == 'other cortex'").ICC2 for name in ("raw", "combat")
    )
    row = found.tests.query("group == 'other cortex' and measure == 'ICC2' and method == 'combat' and against == 'raw'")
    expected = ttest_rel(combat.to_numpy(), raw.to_numpy())
    assert row[["n", "t", "p_bonferroni"]].to_numpy()[0] == pytest.approx([54, expected.statistic, 3 * expected.pvalue])


def test_demographics_compare_each_part_with_the_pairs(study):
    scans, pairs, found = study
    paired, rest = scans.iloc[pairs.ravel()], scans.drop(pairs.ravel())
    only = rest[~rest.subject.isin(rest.subject[rest.tracer != "PiB"])]
    p = found.demographics.set_index(["cohort", "trait"]).p_pairs["PiB only"]
    carriers = [part.groupby("subject").apoe.first().value_counts().sort_index() for part in (only, paired)]
    expected = [ttest_ind(only.age, paired.age, equal_var=False).pvalue, fisher_exact(carriers).pvalue]
    assert [p["age"], p["apoe"]] == pytest.approx(expected)


def test_an_offset_that_icc3_ignores_decides_the_ranking():
    rng = np.random.default_rng(0)
    subject, second = np.append(np.arange(400), np.arange(40)), np.append(np.arange(400) >= 220, np.ones(40, bool))
    values = rng.normal(1.5, 0.2, (400, 4))[subject] + rng.normal(0, 0.04, (440, 4)) + 0.3 * second[:, None]
    scans = pd.DataFrame({"subject": subject, "tracer": np.where(second, "Y", "X"), "day": 0})
    scans = scans.join(pd.DataFrame(values).add_prefix("suvr_")).assign(suvr_flat=1.0)
    scans.loc[3, "suvr_0"] = np.nan
    ranking = compare_tracers(scans, methods=["combat"]).ranking
    assert ranking.method.tolist() == ["combat", "raw"]
    assert ranking.tied.tolist() == [True, False]
    assert ranking.ICC3[1] > 0.93 > 0.6 > ranking.ICC2[1]


def test_what_cannot_be_compared_is_named(study):
    scans, pairs, _ = study
    with pytest.raises(InputError, match="within 0 days"):
        compare_tracers(scans, within_days=0)
    with pytest.raises(InputError, match="centiloid needs a Centiloid equation"):
        compare_tracers(scans, methods=["centiloid"])
    with pytest.raises(InputError, match="outside the pairs"):
        compare_tracers(scans.iloc[pairs.ravel()], methods=["combat"])
    with pytest.warns(InputWarning, match="1 of .* scans lack apoe"):
        compare_tracers(scans.assign(apoe=scans.apoe.mask(scans.index == 0)), methods=["combat-covariates"])
