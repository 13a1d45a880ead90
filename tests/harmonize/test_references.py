"""Against the output of the R packages and of neuroHarmonize, on public cortical thickness."""

import numpy as np
import pandas as pd
import pytest

from positra import ComBat, CovBat, GAMComBat, LongitudinalComBat

COVARIATES = {"covariates": ["age", "sex"]}


def read(public_data, name):
    return pd.read_csv(public_data / "amyloid" / f"{name}.csv.gz").select_dtypes("number").to_numpy()


@pytest.fixture
def sites(public_data):
    table = pd.read_csv(public_data / "amyloid/fcon1000/input.csv")
    return table, list(table.columns[5:])


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("neuroCombatR_nocov", ComBat, {}),
        ("neuroCombatR_cov", ComBat, COVARIATES),
        ("neuroCombatR_cov_nonparam", ComBat, COVARIATES | {"shrinkage": "nonparametric"}),
        ("neuroCombatR_cov_meanonly", ComBat, COVARIATES | {"mean_only": True}),
        ("neuroCombatR_cov_noeb", ComBat, COVARIATES | {"shrinkage": "none"}),
        ("neuroCombatR_cov_ref", ComBat, COVARIATES | {"reference": "Beijing_Zang"}),
        ("ComBatFamily_covbat", CovBat, COVARIATES),
    ],
)
def test_combat_in_every_mode_and_covbat_equal_r(public_data, sites, name, kind, options):
    table, features = sites
    found = kind("site", features=features, **options).fit_transform(table)
    assert np.abs(found.to_numpy() - read(public_data, f"fcon1000/{name}")).max() < 1e-4


def test_new_scans_equal_neuroharmonize(public_data, sites):
    table, features = sites
    found = (
        ComBat("site", features=features, **COVARIATES).fit(table[table.test == 0]).transform(table[table.test == 1])
    )
    assert np.abs(found.to_numpy() - read(public_data, "fcon1000/neuroHarmonize_apply_test")).max() < 1e-4


def test_gam_is_near_combatfamily(public_data, sites):
    table, features = sites
    found = GAMComBat("site", smooth="age", covariates="sex", features=features).fit_transform(table)
    error = found.to_numpy() - read(public_data, "fcon1000/ComBatFamily_gam")
    print(np.sqrt(np.mean(error**2)), np.abs(error).max())
    assert np.sqrt(np.mean(error**2)) < 0.005
    assert np.abs(error).max() < 0.05


@pytest.mark.parametrize("residual", ["reml", "msr"])
def test_longitudinal_equals_longcombat(public_data, residual):
    table = pd.read_csv(public_data / "amyloid/longcombat/input.csv")
    model = LongitudinalComBat("scanner", subject="subj", covariates=["age0", "sex", "visit"], residual=residual)
    expected = read(public_data, f"longcombat/longCombat_{residual.upper()}")
    assert np.abs(model.fit_transform(table).to_numpy() - expected).max() < 1e-5
