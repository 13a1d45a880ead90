import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from positra import InputError, centiloid_equation, conversion_cohort, simulate_cohort, train_predictor

EQUATIONS = {tracer: centiloid_equation(tracer, "pup", "cg") for tracer in ("PiB", "florbetapir")}
CUTOFFS = {tracer: equation.cutoff for tracer, equation in EQUATIONS.items()}
COURSES = {  # years, and whether each scan is positive
    "brief": ([0, 0.4], [0, 0]),
    "positive": ([0, 2], [1, 1]),
    "converter": ([0, 2, 4], [0, 0, 1]),
    "reverter": ([0, 2, 6], [0, 1, 0]),
    "stable": ([0, 3, 6], [0, 0, 0]),
    "late": ([0, 6, 8], [0, 0, 1]),
    "short": ([0, 3], [0, 0]),
    "unclear": ([0, 2, 8], [0, 0, 1]),
}


def test_each_rule_drops_whom_it_should():
    rows = [
        (name, "PiB", 365.25 * t, 1.1 + 0.4 * up)
        for name, course in COURSES.items()
        for t, up in zip(*course, strict=True)
    ]
    cohort = conversion_cohort(pd.DataFrame(rows[::-1], columns=["subject", "tracer", "day", "suvr_summary"]), CUTOFFS)
    assert cohort.flow.left.tolist() == [8, 7, 6, 5, 4]
    found = cohort.table.set_index("subject")[["converter", "converted", "years"]].fillna(-1).T.to_dict("list")
    assert found == {
        "converter": [1, 1, 3],
        "reverter": [1, 1, 1],
        "stable": [0, 0, 6],
        "late": [0, 1, 7],
        "short": [-1, 0, 3],
        "unclear": [-1, 1, 5],
    }


@pytest.fixture(scope="module")
def cohort():
    return conversion_cohort(simulate_cohort().scans, CUTOFFS, equations=EQUATIONS)


def test_the_sets_are_nested_and_baselines_share_one_scale(cohort):
    assert {name: len(own) for name, own in cohort.feature_sets.items()} == {
        "regional": 44,
        "global": 4,
        "demographic": 3,
    }
    raw = simulate_cohort().scans.drop_duplicates("subject").set_index("subject").loc[cohort.table.subject]
    centiloids = np.where(raw.tracer == "PiB", 111.8 * raw.suvr_summary - 119.3, 163.6 * raw.suvr_summary - 181)
    assert cohort.equation.to_centiloid(cohort.table.suvr_summary) == pytest.approx(centiloids)
    ages = [cohort.table.age[cohort.table.converter == label] for label in (1, 0)]
    assert cohort.groups().set_index("name").p.age == pytest.approx(ttest_ind(*ages).pvalue)


def test_a_model_of_suvr_converts_centiloids_and_other_tracers_or_refuses(cohort):
    table = cohort.table.dropna(subset="converter")
    options = {"subject": "subject", "features": ["age", "suvr_summary"], "repeats": 1}
    model = train_predictor(table, "converter", **options).predictor
    expected, centiloids = model.predict(table).risk.to_numpy(), cohort.equation.to_centiloid(table.suvr_summary)
    in_centiloids = table[["age"]].assign(CENTILOIDS=centiloids)
    other = table.assign(tracer="AV45", suvr_summary=(centiloids + 181) / 163.6)
    assert cohort.equation.tracer == "PiB"
    for new in (in_centiloids, other):
        assert model.predict(new).risk.to_numpy() == pytest.approx(expected)
    with pytest.raises(InputError, match="so it is no SUVR"):
        model.predict(table.assign(suvr_summary=centiloids))
    with pytest.raises(InputError, match="no Centiloid equation for 'florbetaben'"):
        model.predict(table.assign(tracer="FBB"))
    with pytest.raises(InputError, match="reference is pons"):
        model.predict(table[["age", "suvr_summary"]].assign(reference="pons"))
    blind = train_predictor(table.drop(columns="pipeline"), "converter", **options).predictor
    for new in (in_centiloids, other):
        with pytest.raises(InputError, match="without one Centiloid equation"):
            blind.predict(new)
