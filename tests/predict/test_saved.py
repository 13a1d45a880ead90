from pathlib import Path

import pandas as pd
import pytest

from positra import InputError, load_predictor

STORED = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", ["elastic-net", "multi-metric", "svm-rbf", "network", "time"])
def test_models_stored_in_format_1_still_give_what_they_gave(name):
    table = pd.read_csv(STORED / "rows.tsv", sep="\t")
    assert load_predictor(STORED / f"{name}.npz").predict(table).risk.tolist() == pytest.approx(
        table[name].tolist(), abs=1e-9
    )


def test_a_harmonizer_is_no_predictor():
    with pytest.raises(InputError, match="it holds a positra-harmonizer"):
        load_predictor(STORED.parents[1] / "harmonize/format_1/combat.npz")
