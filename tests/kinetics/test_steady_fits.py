"""Claims about single steady-state models, and about the settings that are chosen for them."""

import compartment_truth as truth
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares, nnls

import positra
from positra import Flag
from positra.kinetics.spectral import nonnegative

FRAMES = positra.Frames.from_durations(truth.DURATIONS_MIN, radionuclide="C11")
BLOOD = positra.InputFunction(truth.TIME_MIN, truth.plasma(truth.TIME_MIN), truth.whole_blood(truth.TIME_MIN))
REFERENCE = truth.solve(FRAMES, 0.3, 0.15)


def table(values, frames=FRAMES):
    return positra.Curves(values, [f"region{i}" for i in range(len(values))], frames)


def test_two_tissue_rates_come_back_across_their_range():
    low, high = np.log([[0.03, 0.03, 0.01, 0.008, 0.01], [0.8, 1.0, 0.4, 0.2, 0.15]])
    k1, k2, k3, k4, vb = np.exp(np.random.default_rng(0).uniform(low, high, (200, 5))).T
    fit = positra.TwoTCM(FRAMES, blood=BLOOD).fit(truth.solve(FRAMES, k1, k2, k3, k4, vb))
    assert fit.vt == pytest.approx(k1 / k2 * (1 + k3 / k4), rel=0.002)
    assert fit.k1 == pytest.approx(k1, rel=0.002)


def test_the_search_matches_the_best_of_many_scipy_starts():
    rng = np.random.default_rng(3)
    model = positra.TwoTCM(FRAMES, blood=BLOOD, vb=0.05)
    curves = truth.add_noise(
        truth.solve(FRAMES, 0.12, [0.1, 0.3, 0.6], [0.01, 0.08, 0.2], 0.03, 0.05), FRAMES, 0.1, rng
    )
    blood, limits = 0.05 * BLOOD.frame_means(FRAMES)[1], np.array([model.bounds[k] for k in ("k1", "k2", "k3", "k4")]).T

    def residual(p, curve):
        rates, vectors = np.linalg.eig([[p[1] + p[2], -p[3]], [-p[2], p[3]]])
        shares = vectors.sum(axis=0) * np.linalg.solve(vectors, [p[0], 0])
        return (0.95 * shares @ BLOOD.convolve(FRAMES, rates) + blood - curve) * np.sqrt(model.weights)

    for curve, rss in zip(curves, model.fit(curves).rss, strict=True):
        starts = np.exp(rng.uniform(-5, 0, (8, 4)))
        least = min(2 * least_squares(residual, start, bounds=limits, args=[curve]).cost for start in starts)
        assert rss == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "k3", "k4"), [("OneTCM", 0, 0), ("TwoTCM", 0.08, 0.04), ("IrreversibleTwoTCM", 0.05, 0)]
)
def test_each_curve_gets_its_own_delay(kind, k3, k4):
    delays = np.array([-0.3, -0.051, 0.0, 0.217, 0.6])
    fit = getattr(positra, kind)(FRAMES, blood=BLOOD, delay_min=None).fit(
        truth.solve(FRAMES, 0.2, 0.2, k3, k4, 0.05, delays)
    )
    assert fit.delay_min == pytest.approx(delays, abs=0.1 / 60)
    assert fit.k1 == pytest.approx(0.2, rel=0.002)
    assert fit.vb == pytest.approx(0.05, rel=0.002)


def test_one_delay_is_found_for_a_mixture_of_tissues():
    curves = truth.solve(FRAMES, [0.1, 0.3, 0.5], [0.1, 0.3, 0.2], [0.02, 0.1, 0.2], 0.05, 0.04, -0.17)
    fit = positra.fit_models(table(curves), "2tcm", blood=BLOOD)["2TCM"]
    assert fit.model.delay_min == pytest.approx(-0.17, abs=0.2 / 60)
    assert fit.vt == pytest.approx([1.4, 3.0, 12.5], rel=0.002)
    assert fit.k1 == pytest.approx([0.1, 0.3, 0.5], rel=0.005)


def test_a_delay_of_over_a_minute_is_found_and_told():
    late = positra.InputFunction(BLOOD.time_min + 1.5, BLOOD.plasma, BLOOD.whole_blood)
    with pytest.warns(positra.FitWarning, match="delay is -90 s"):
        fit = positra.fit_models(table([truth.solve(FRAMES, 0.2, 0.3, 0.08, 0.04, 0.05)]), "2TCM", blood=late)["2TCM"]
    assert (fit.vt[0], fit.k1[0]) == pytest.approx((2.0, 0.2), rel=0.005)


@pytest.mark.parametrize("k4", [0.02, 0.1])
def test_with_k4_fixed_no_fit_is_worse_than_the_true_rates(k4):
    rng = np.random.default_rng(0)
    k1, k2, k3, vb = np.exp(rng.uniform(*np.log([[0.03, 0.03, 0.1, 0.01], [0.8, 0.5, 0.9, 0.15]]), (300, 4))).T
    clean = truth.solve(FRAMES, k1, k2, k3, k4, vb)
    curves = np.array([truth.add_noise(curve, FRAMES, 0.01, rng) for curve in clean])
    model = positra.TwoTCM(FRAMES, blood=BLOOD, bounds={"k4": (k4, k4)})
    assert (model.fit(curves).rss <= (curves - clean) ** 2 @ model.weights).all()


def test_mrtm_flags_binding_that_its_noise_leaves_open():
    clean = truth.solve(FRAMES, 0.3, [0.002, 0.05]).repeat(200, axis=0)
    curves = truth.add_noise(clean, FRAMES, 0.1, np.random.default_rng(0))
    fit = positra.MRTM(FRAMES, reference=REFERENCE).fit(curves)
    poor = fit.flags & Flag.POORLY_DETERMINED > 0
    assert poor[:200].mean() > 0.3
    assert not poor[200:].any()


def test_t_star_waits_for_a_few_regions_with_much_binding():
    binding = np.concatenate([np.linspace(0.1, 0.5, 70), np.linspace(2, 4, 8)])
    reference = truth.solve(FRAMES, 0.3, 0.15, 0.02, 0.05)
    curves = table(truth.solve(FRAMES, 0.3, 0.15, 0.05 * (1.4 * (1 + binding) - 1), 0.05))
    fit = positra.fit_models(curves, "MRTM0", reference=reference)["MRTM0"]
    assert 1 + fit.bp_nd == pytest.approx(1 + binding, rel=0.03)


def test_a_fit_on_a_bound_is_flagged_and_equal_bounds_fix_a_parameter():
    curve = truth.solve(FRAMES, 0.2, 0.3, 0.08, 0.04, 0.05)
    bounded = positra.TwoTCM(FRAMES, blood=BLOOD, bounds={"k2": (0.01, 0.2)}).fit(curve)
    assert (bounded.k2, bounded.flags) == (0.2, Flag.AT_BOUND)
    fixed = positra.TwoTCM(FRAMES, blood=BLOOD, bounds={"k4": (0.04, 0.04)}).fit(curve)
    assert (fixed.flags, fixed.model.n_parameters, "k4" in set(fixed.standard_error)) == (0, 4, False)
    assert fixed.vt == pytest.approx(2.0, rel=0.002)
    slow = truth.solve(FRAMES, 0.3, 0.01)
    assert positra.SRTM(FRAMES, reference=REFERENCE, k2a_range=(0.02, 1)).fit(slow).flags == Flag.AT_BOUND


def test_vt_of_a_trapped_tracer_is_flagged():
    curves = truth.add_noise(
        np.tile(truth.solve(FRAMES, 0.1, 0.15, 0.08, 0, 0.05), (50, 1)), FRAMES, 0.03, np.random.default_rng(0)
    )
    assert np.mean(positra.TwoTCM(FRAMES, blood=BLOOD).fit(curves).flags & Flag.POORLY_DETERMINED > 0) > 0.85


@pytest.mark.parametrize("label", ["2TCM3k", "Patlak"])
def test_the_glucose_rate_is_ki_times_glucose_over_the_lumped_constant(label):
    curves = table([truth.solve(FRAMES, 0.1, 0.13, 0.06, 0, 0.05)])
    fit = positra.fit_models(curves, label, blood=BLOOD, vb=0.05, glucose_mmol_l=5.0, lumped_constant=0.8)[label]
    assert fit.ki == pytest.approx(0.1 * 0.06 / 0.19, rel=0.03)
    assert fit.mr_glc == pytest.approx(100 * fit.ki * 5.0 / 0.8)


def test_patlak_takes_a_scan_that_starts_late():
    frames = positra.Frames(np.arange(40, 90, 5), np.arange(45, 95, 5), radionuclide="F18")
    fit = positra.fit_models(table([truth.solve(frames, 0.3, 1.0, 0.3)], frames), "Patlak", blood=BLOOD)["Patlak"]
    assert fit.ki == pytest.approx(0.3 * 0.3 / 1.3, rel=0.002)


def test_t_star_waits_for_a_slow_second_compartment():
    quick = positra.fit_models(table([truth.solve(FRAMES, 0.2, 0.1)]), "MA1", blood=BLOOD)["MA1"]
    slow = positra.fit_models(table([truth.solve(FRAMES, 0.2, 0.2, 0.04, 0.04)]), "MA1", blood=BLOOD)["MA1"]
    assert quick.model.t_star_min <= 10 < 25 <= slow.model.t_star_min
    assert (quick.vt, slow.vt) == (pytest.approx(2.0, rel=0.002), pytest.approx(2.0, rel=0.02))


def test_k2_prime_is_estimated_from_the_voxels_with_binding():
    rng = np.random.default_rng(0)
    binding = np.repeat([0.0, 0.1, 2.5], [3000, 800, 200])
    curves = truth.add_noise(
        truth.solve(FRAMES, 0.3, 0.15 / (1 + binding[::200])).repeat(200, axis=0), FRAMES, 0.1, rng
    )
    fits = positra.fit_models(
        positra.Scan(curves.reshape(20, 20, 10, -1), np.eye(4), FRAMES), ["SRTM2", "mrtm2"], reference=REFERENCE
    )
    assert [fit.model.k2_prime for fit in fits.values()] == pytest.approx([0.15, 0.15], rel=0.02)
    assert np.median(fits["SRTM2"].bp_nd.ravel()[-200:]) == pytest.approx(2.5, rel=0.01)


def test_the_chosen_spectrum_keeps_noise_out_of_vt():
    clean = truth.solve(FRAMES, 0.2, 0.3, 0.08, 0.06, 0.05)
    scan = positra.Scan(
        truth.add_noise(np.tile(clean, (10, 10, 10, 1)), FRAMES, 0.1, np.random.default_rng(0)), np.eye(4), FRAMES
    )
    assert positra.fit_models(scan, "Spectral", blood=BLOOD)["Spectral"].vt.mean() == pytest.approx(14 / 9, rel=0.04)
    model = positra.Spectral(FRAMES, blood=BLOOD)
    assert model.spectrum(clean).sum() == pytest.approx(0.2, rel=0.002)


def test_aicc_prefers_the_model_that_made_the_curves():
    clean = truth.solve(FRAMES, 0.2, 0.1, [0, 0.05], 0.03, 0.05).repeat(40, axis=0)
    fits = positra.fit_models(
        table(truth.add_noise(clean, FRAMES, 0.03, np.random.default_rng(0))), "1TCM,2TCM,Logan", blood=BLOOD
    )
    compared = positra.compare_fits(fits)
    assert (compared.preferred[:40] == "1TCM").mean() > 0.8
    assert (compared.preferred[40:] == "2TCM").all()
    assert "Logan_VT" in compared
    assert "Logan_dAICc" not in compared


@given(st.integers(0, 10_000), st.integers(1, 18))
def test_nonnegative_least_squares_agrees_with_scipy(seed, count):
    rng = np.random.default_rng(seed)
    columns, curve = rng.normal(size=(count, 25)) + 1, rng.normal(size=25) + 1
    assert nonnegative(columns, curve[:, None])[0][:, 0] == pytest.approx(nnls(columns.T, curve)[0], abs=1e-9)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("Logan", {"t_star_min": 75}, "needs 4 frames after t.*at most 50 min"),
        ("MRTM", {"t_star_min": 75}, "needs 5 frames after t"),
        ("2TCM", {"vb": 5}, "fraction"),
        ("2TCM", {"delay_min": 12}, "minutes, not seconds"),
        ("2TCM", {"bounds": {"k2": (1, 0.1)}}, "lower first"),
        ("1TCM", {"bounds": {"k3": (0, 0.1)}}, "none of these models"),
        ("Patlak", {"glucose_mmol_l": 95}, "mg/dL"),
        ("SRTM", {"k2_prime": 0.1}, "only these models use it"),
        ("SRTM2", {"k2_prime": REFERENCE}, "cannot be estimated"),
        ("3TCM", {}, "unknown"),
        ("1TCM", {"blood": positra.InputFunction([0, 1, 20], [0, 1e5, 1e4])}, "ends at 20 min"),
        ("1TCM", {"blood": positra.InputFunction(BLOOD.time_min, BLOOD.plasma / 1e3)}, "kBq/mL"),
    ],
)
def test_unusable_settings_are_explained(name, options, words):
    inputs = {"reference": REFERENCE, "blood": BLOOD} | options
    with pytest.raises(positra.InputError, match=words):
        positra.fit_models(table([truth.solve(FRAMES, 0.3, 0.05)]), name, **inputs)


def test_the_lassen_interval_covers_the_truth():
    rng, baseline = np.random.default_rng(0), np.linspace(3, 12, 10)
    found = [positra.lassen_plot(baseline, 2 + 0.4 * (baseline - 2) + rng.normal(0, 0.2, 10)) for _ in range(1000)]
    assert np.mean([one.interval[0] < 0.6 < one.interval[1] for one in found]) == pytest.approx(0.95, abs=0.02)
    assert np.mean([one.v_nd_interval[0] < 2 < one.v_nd_interval[1] for one in found]) == pytest.approx(0.95, abs=0.02)


@given(st.floats(0.05, 1), st.floats(0.1, 2.5))
def test_occupancy_and_vnd_come_back(share, v_nd):
    baseline = np.array([3.0, 4.5, np.nan, 9.0, 20.0])
    drug = v_nd + (1 - share) * (baseline - v_nd)
    found = positra.lassen_plot(baseline, drug)
    assert (found.occupancy, found.v_nd, found.n_regions) == pytest.approx((share, v_nd, 4))
    assert np.nanmax(np.abs(positra.occupancy(baseline, drug, v_nd=v_nd) - share)) < 1e-9
