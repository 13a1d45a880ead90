import json
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
from amyloid_data import MODELS, sites

from positra import InputError, load_harmonizer, save_harmonizer

STORED = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_the_same_bits_and_names_nobody(name, tmp_path):
    table = sites().assign(id=lambda t: "patient" + t.id)
    model = MODELS[name](covariates=["age", "sex"], reference="a").fit(table)
    save_harmonizer(model, path := tmp_path / "model.npz")
    assert load_harmonizer(path).transform(sites(1)).equals(model.transform(sites(1)))
    assert b"patient" not in path.read_bytes()


@pytest.mark.parametrize("name", ["combat", "gam", "longitudinal", "covbat", "peace"])
def test_models_stored_in_format_1_still_give_what_they_gave(name):
    table = pd.read_csv(STORED / "scans.tsv", sep="\t")
    found = load_harmonizer(STORED / f"{name}.npz").transform(table)
    assert found.f0.to_numpy() == pytest.approx(table[f"{name}_f0"].to_numpy(), abs=1e-9)


def test_a_later_format_and_other_files_are_refused(tmp_path):
    with ZipFile(path := tmp_path / "model.npz", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "positra-harmonizer", "format_version": 2}))
    with pytest.raises(InputError, match="Upgrade Positra"):
        load_harmonizer(path)
    path.write_bytes((STORED / "combat.npz").read_bytes()[:-200])
    with pytest.raises(InputError, match="damaged"):
        load_harmonizer(path)
