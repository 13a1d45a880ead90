import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from studies import UNEQUAL, gamma_variate, one_tissue

import positra
from positra import LSRRM, MRTM, MRTM2, SRTM, FitWarning, Flag, LpNtPET
from positra.kinetics.timeline import Timeline

REFERENCE, REST = one_tissue(UNEQUAL)
ACTIVE = one_tissue(UNEQUAL, extra=lambda t: 0.03 * gamma_variate(t, 36.5, 42.5, 1))[1]


def lp_ntpet(**options):
    return LpNtPET(UNEQUAL, **{"reference": REFERENCE, "stimulus_min": 35} | options)


@pytest.mark.parametrize(("kind", "options"), [(SRTM, {}), (MRTM, {}), (MRTM2, {"k2_prime": 0.3})])
def test_baseline_models_recover_integrated_compartments(kind, options):
    fit = kind(UNEQUAL, reference=REFERENCE, **options).fit(REST)
    assert [fit.r1, fit.k2, fit.k2a, fit.bp_nd] == pytest.approx([0.9, 0.27, 0.07, 0.27 / 0.07 - 1], rel=0.002)
    assert fit.predict() == pytest.approx(REST, abs=0.002 * REST.max())


@pytest.mark.parametrize("options", [{}, {"k2_prime": 0.3}, {"nonnegative": True}, {"weights": "uniform"}])
def test_lp_ntpet_recovers_a_response(options):
    fit = lp_ntpet(**options).fit(ACTIVE)
    assert (fit.onset_min, fit.peak_min, fit.alpha) == (36.5, 42.5, 1)
    assert [fit.r1, fit.k2a, fit.gamma, fit.gamma_over_k2a] == pytest.approx([0.9, 0.07, 0.03, 3 / 7], rel=0.005)
    assert fit.response([30, 42.5]) == pytest.approx([0, 3 / 7], rel=0.005)
    assert fit.occupancy([42.5]) == pytest.approx(1 - (0.27 / 0.1 - 1) / (0.27 / 0.07 - 1), rel=0.005)
    assert fit.predict() == pytest.approx(ACTIVE, abs=0.002 * ACTIVE.max())


def test_lsrrm_recovers_a_response_of_either_sign():
    curve = one_tissue(UNEQUAL, extra=lambda t: -0.03 * np.exp(-0.22 * (t - 36)) * (t > 36))[1]
    assert LSRRM(UNEQUAL, reference=REFERENCE, stimulus_min=36).fit(curve).gamma == pytest.approx(-0.03, rel=0.01)
    assert LSRRM(UNEQUAL, reference=REFERENCE, stimulus_min=36, nonnegative=True).fit(curve).gamma == 0


def test_two_challenges_are_told_apart():
    def extra(t):
        return 0.04 * gamma_variate(t, 25, 29.5, 4) + 0.02 * gamma_variate(t, 61.5, 67.5, 1)

    fit = lp_ntpet(stimulus_min=[25, 60]).fit(one_tissue(UNEQUAL, extra=extra)[1])
    assert fit.peak_min == pytest.approx([29.5, 67.5], abs=1)
    assert fit.gamma == pytest.approx([0.04, 0.02], rel=0.15)
    assert "gamma_2-se" in fit.to_frame()


@given(st.integers(0, 9999), st.booleans(), st.sampled_from([0.02, 0.4]), st.sampled_from([1e-6, 1, 1e6]))
def test_the_search_equals_one_direct_fit_per_response(seed, nonnegative, noise, unit):
    rng = np.random.default_rng(seed)
    curve = unit * (REFERENCE if seed % 2 else ACTIVE) * (1 + noise * rng.normal(size=len(UNEQUAL)))
    model = lp_ntpet(nonnegative=nonnegative, rises_min=[3, 10], reference=unit * REFERENCE)
    integral, root, tables = Timeline(UNEQUAL).integral, np.sqrt(model.weights), model.tables[0]

    def rss(*extra):
        design = (
            np.array([unit * REFERENCE, integral @ (unit * REFERENCE), -integral @ curve, *extra]) * root
        ).T / unit
        beta = (nnls if nonnegative else np.linalg.lstsq)(design, curve * root / unit)[0]
        return np.sum((curve * root - unit * design @ beta) ** 2)

    least = min(rss(-np.cumsum(w * curve) + (w - p) * curve) for w, p in zip(tables.whole, tables.part, strict=True))
    with np.errstate(all="ignore"):
        values = model.solve_curves(np.tile(curve[:, None], 16)).values
    n = model.n_frames
    assert values["rss"][0] == pytest.approx(least, rel=1e-4)
    assert values["f"][0] == pytest.approx((rss() - least) / 4 / (least / (n - 7)), rel=1e-3, abs=1e-3)
    assert values["bic"][0] == pytest.approx(n * np.log(least / n) + 7 * np.log(n), abs=0.01)
    assert values["aicc"][0] == pytest.approx(n * np.log(least / n) + 14 + 112 / (n - 8), abs=0.01)


def test_standard_errors_match_the_scatter_of_repeats():
    clean = one_tissue(UNEQUAL, extra=lambda t: 0.03 * np.exp(-0.22 * (t - 36)) * (t > 36))[1]
    spread = 0.01 * np.sqrt(clean / UNEQUAL.duration_min / UNEQUAL.surviving)
    model = LSRRM(UNEQUAL, reference=REFERENCE, stimulus_min=36, weights=spread**-2)
    fit = model.fit(clean + spread * np.random.default_rng(0).normal(size=(3000, len(clean))))
    for name, error in fit.standard_error.items():
        assert error.mean() == pytest.approx(fit.estimates[name].std(), rel=0.1), name


@pytest.mark.parametrize("order", "CF")
def test_an_image_is_fitted_like_its_curves_and_failures_have_a_reason(order):
    data = (ACTIVE * np.random.default_rng(0).normal(1, 0.05, (20, 12, 9, len(ACTIVE)))).astype("f4", order=order)
    data[0, 0, 1, 5], data[0, 0, 2], data[0, 0, 3] = np.nan, 0, REFERENCE
    mask = np.ones(data.shape[:3], bool)
    mask[0, 0, 0] = False
    fits = []
    for workers in (1, 3):
        with positra.execution(workers=workers), pytest.warns(FitWarning, match="1 not finite, 1 no signal"):
            fits.append(lp_ntpet().fit(positra.Scan(data, np.eye(4), UNEQUAL), mask=mask))
    np.testing.assert_array_equal(fits[0].f, fits[1].f)
    assert fits[0].flags[0, 0, :4].tolist() == [
        Flag.OUTSIDE_MASK,
        Flag.NOT_FINITE,
        Flag.NO_SIGNAL,
        Flag.NOT_IDENTIFIABLE,
    ]
    assert np.isnan(fits[0].gamma[0, 0, :4]).all()
    assert np.isnan(fits[0].predict()[0, 0, :4]).all()
    assert fits[0].gamma[13, 4, 7] == pytest.approx(lp_ntpet().fit(data[13, 4, 7]).gamma)
    row = fits[0].to_frame().query("i == 13 and j == 4 and k == 7").iloc[0]
    assert row["BPND-se"] == pytest.approx(100 * fits[0].standard_error.bp_nd[13, 4, 7] / row["BPND"])


def test_the_library_is_exposed_as_bases_by_frames():
    assert lp_ntpet().bases.shape == (297, len(UNEQUAL))


def test_a_non_negative_fit_on_a_bound_keeps_what_is_defined():
    fit = lp_ntpet(nonnegative=True).fit(one_tissue(UNEQUAL, k2a=-0.01)[1])
    assert (fit.k2a, Flag(int(fit.flags))) == (0, Flag.AT_BOUND)
    assert np.isnan(fit.bp_nd)
    assert np.isfinite([fit.r1, fit.f]).all()
