import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from positra import delong_test
from positra.stats.concordance import Ordering, concordance, delong_variance


def test_delong_equals_proc(public_data):
    folder = public_data / "statistics/delong_asah"
    table, alone = pd.read_csv(folder / "aSAH.csv"), pd.read_csv(folder / "proc_auc.csv", index_col="marker")
    for pair in pd.read_csv(folder / "proc_delong_paired.csv").itertuples():
        found = delong_test(table.outcome == "Poor", table[pair.a], table[pair.b])
        expected = [*alone.auc[[pair.a, pair.b]], *alone["var"][[pair.a, pair.b]], pair.z, pair.p]
        assert [*found.auroc, *found.variance, found.z, found.p] == pytest.approx(expected, rel=1e-11)


@given(st.integers(0, 1000))
def test_weighted_auroc_with_ties_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, score, weight = np.arange(30) % 3 == 0, rng.integers(0, 6, 30), rng.uniform(0, 2, 30)
    found = concordance(Ordering.of_labels(y, weight), [(np.arange(30), score)])
    assert found.value == pytest.approx(roc_auc_score(y, score, sample_weight=weight))


def test_copies_of_a_subjects_row_add_no_certainty_and_blocks_are_not_compared():
    y, score = np.arange(20) % 2 == 0, np.random.default_rng(0).normal(size=20)
    copied = concordance(Ordering.of_labels(y.repeat(3)), [(np.arange(60), score.repeat(3))])
    assert delong_variance(copied.influence, y.repeat(3), np.arange(20).repeat(3)) == pytest.approx(
        delong_test(y, score, -score).variance[0]
    )
    assert (
        concordance(
            Ordering.of_labels(y), [(np.array([0, 1]), np.array([1, 0])), (np.array([2, 3]), np.array([9, 8]))]
        ).value
        == 1
    )
