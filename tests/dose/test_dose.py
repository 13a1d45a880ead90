import analytic_dvh
import numpy as np
import pytest
from dicom_files import write_dose, write_structures
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import norm

from positra.core.errors import FitWarning, InputError
from positra.core.volume import Volume
from positra.dose.dvh import dose_volume_histogram
from positra.dose.painting import best_control, paint_dose
from positra.dose.response import LymanModel, TumourModel
from positra.io.dose import load_dose
from positra.io.volumes import load_structures

PET = Volume(np.array([99.0, 2, 4, 5, 6, 7, 10, 99]).reshape(-1, 1, 1), np.diag([4, 4, 4, 1]), "SUV")
TARGET = PET.data < 99


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [60, 65, 67.5, 70, 72.5, 80]),
        ({"uptake_range": (4, 8)}, [60, 60, 65, 70, 75, 80]),
        ({"method": "boost"}, [60, 60, 70, 70, 80, 80]),
        ({"method": "boost", "levels": [3, 9], "level_gy": [66, 77]}, [60, 66, 66, 66, 66, 77]),
        ({"method": "hybrid"}, [60, 60, 70, 72, 74, 80]),
        ({"method": "hybrid", "percent": [60], "level_gy": [60]}, [60, 60, 60, 60, 65, 80]),
    ],
)
def test_prescriptions_match_doses_worked_by_hand(options, expected):
    plan = paint_dose(PET, TARGET, min_gy=60, max_gy=80, **options)
    np.testing.assert_allclose(plan.dose.data.ravel(), [0, *expected, 0])


def test_a_margin_carries_the_edge_dose_outward():
    plan = paint_dose(PET, (PET.data > 4) & (PET.data < 7), min_gy=60, max_gy=80, margin_mm=5)
    assert plan.dose.data.ravel().tolist() == [0, 0, 60, 60, 80, 80, 0, 0]


def test_a_flat_target_gets_the_lowest_dose_and_a_note():
    with pytest.warns(FitWarning, match="same throughout"):
        assert paint_dose(PET, PET.data == 5, min_gy=60, max_gy=80).dose_gy.tolist() == [60]


@given(st.integers(0, 1000), st.floats(61, 79), st.floats(0.8, 2))
def test_the_best_map_matches_a_general_optimizer(seed, mean_gy, resistance):
    level = np.random.default_rng(seed).random(8)

    def log_survivors(dose):
        modifier = 1 + (resistance - 1) * level
        return logsumexp(-0.3 / modifier * dose - 0.03 / modifier**2 * dose**2 / 30)

    budget = {"type": "eq", "fun": lambda dose: dose.mean() - mean_gy}
    general = minimize(log_survivors, np.full(8, mean_gy), bounds=[(60, 80)] * 8, constraints=budget, tol=1e-12)
    dose = best_control(level, TumourModel(fractions=30, resistance=resistance), mean_gy, 60, 80)
    assert dose.mean() == pytest.approx(mean_gy, abs=1e-8) and 60 <= dose.min() <= dose.max() <= 80
    assert log_survivors(dose) <= general.fun + 1e-7


def test_tcp_is_the_chance_that_simulated_clonogens_all_die():
    rng, dose, modifier = np.random.default_rng(0), np.array([14.0, 19.0]), np.array([1, 1.25])
    cells = rng.poisson(50 * 2, (200_000, 2))
    for _ in range(7):
        cells = rng.binomial(cells, np.exp(-0.3 * dose / 7 / modifier - 0.03 * (dose / 7 / modifier) ** 2))
    tcp = TumourModel(fractions=7, clonogens_per_ml=50).tcp(dose, 2.0, np.array([0, 1]))
    assert 0.2 < tcp < 0.8 and tcp == pytest.approx(np.mean(cells.sum(axis=1) == 0), abs=0.004)


@pytest.mark.parametrize("n", [0.001, 0.25, 1])
def test_ntcp_follows_lymans_power_law_for_part_of_an_organ(n):
    # 45 Gy in fractions of 3 Gy equals 54 Gy in fractions of 2, at an alpha/beta of 3 Gy.
    tolerance = 50 * 0.4**-n
    ntcp = LymanModel(50, 0.2, n).ntcp(np.array([45.0, 0]), np.array([40.0, 60]), fractions=15)
    assert ntcp == pytest.approx(norm.cdf(54, tolerance, 0.2 * tolerance))


@pytest.mark.parametrize("offsets", [None, -3.0 * np.arange(-19, 1), [0, 6, 12, 15, 18, 21, 27, 33, 45, 57]])
@pytest.mark.parametrize("axis", range(3))
def test_a_sphere_in_a_gradient_gives_the_histogram_of_its_caps(tmp_path, axis, offsets):
    centre, angles = np.array([1.0, 3, 25]), np.linspace(0, 2 * np.pi, 120, endpoint=False)
    circles = [
        centre + np.c_[np.sqrt(144 - z**2) * np.c_[np.cos(angles), np.sin(angles)], np.full(120, z)]
        for z in np.arange(-11.5, 12)
    ]
    path = write_dose(tmp_path / "rd", lambda *place: 60 + place[axis] - centre[axis], offsets=offsets)
    dose = load_dose(path).volume
    dvh = dose_volume_histogram(dose, load_structures(write_structures(tmp_path / "rs", {"a": circles}), dose)["a"])
    depth = np.array([1.0, 3, 8, 12, 20, 24])
    np.testing.assert_allclose(dvh.volume_at(72 - depth), np.pi * depth**2 * (36 - depth) / 3000, atol=0.015)
    assert dvh.mean_gy == pytest.approx(60, abs=0.01)


def test_one_voxel_in_a_gradient_has_a_straight_histogram():
    dose = Volume(np.arange(5.0)[:, None, None] * np.ones((5, 3, 3)) * 10, np.diag([3, 3, 3, 1]), "Gy")
    mask = np.zeros(dose.shape, bool)
    mask[2, 1, 1] = True
    dvh = dose_volume_histogram(dose, Volume(mask, dose.affine))
    assert [dvh.volume_ml, dvh.dose_to(95), dvh.dose_to(5)] == pytest.approx([0.027, 15.5, 24.5], rel=0.001)


@given(st.integers(0, 1000), st.integers(1, 5), st.booleans())
def test_the_histogram_of_a_few_voxels_never_rises(seed, count, interpolate):
    rng, mask = np.random.default_rng(seed), np.zeros((3, 3, 3), bool)
    mask.flat[rng.choice(27, count, replace=False)] = True
    dose = Volume(rng.uniform(0, 70, (4, 4, 4)), np.diag([2.5, 2.5, 3, 1]), "Gy")
    dvh = dose_volume_histogram(dose, Volume(mask, np.diag([2, 2, 2, 1])), interpolate=interpolate).merged()
    curve = dvh.volume_at(np.linspace(0, 71, 500))
    assert (np.diff(curve) <= 0).all() and [curve[0], curve[-1]] == pytest.approx([0.008 * count, 0])
    assert (np.diff([dvh.dose_to(percent) for percent in range(101)]) <= 0).all()


def test_analytic_histograms_are_met_within_two_percent(public_data, tmp_path):
    table = analytic_dvh.cases(public_data, tmp_path).query("contours_mm <= 1 and grid_mm <= 1")
    measured = [analytic_dvh.measure(*paths) for paths in zip(table["dose"], table["structure"], strict=True)]
    assert len(table) == 30 and analytic_dvh.percent_errors(table, measured).abs().max(axis=None) < 2


@pytest.mark.parametrize(
    "options",
    [
        {"min_gy": 80, "max_gy": 60},
        {"min_gy": 6000, "max_gy": 8000},
        {"min_gy": np.nan},
        {"method": "boost", "percent": [70, 50]},
        {"method": "boost", "percent": [0.5, 0.7]},
        {"method": "boost", "levels": [11]},
        {"method": "boost", "level_gy": [70, 90]},
        {"method": "tcp", "mean_gy": 85, "model": TumourModel(fractions=30)},
        {"mean_gy": 70},
        {"percent": [50]},
        {"uptake_range": (5000, 20000)},
    ],
    ids=str,
)
def test_impossible_prescriptions_are_refused(options):
    with pytest.raises(InputError):
        paint_dose(PET, TARGET, **{"min_gy": 60, "max_gy": 80} | options)
