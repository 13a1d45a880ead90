"""From samples of a known input back to that input."""

import compartment_truth as truth
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid
from scipy.signal import lfilter

import positra
from positra import Recording, input_from_samples
from positra.kinetics.parent_fraction import fit_parent_fraction

FRAMES = positra.Frames.from_durations(truth.DURATIONS_MIN, radionuclide="C11")
TISSUE = truth.solve(FRAMES, 0.2, 0.3, 0.08, 0.04, 0.05)  # VT is 2
LATE = np.array([3.0, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 75, 90])
DENSE = np.concatenate([np.arange(0, 3, 1 / 30), LATE])


def manual(time):
    whole = truth.whole_blood(time)
    plasma = whole * truth.plasma_over_blood(time)
    return Recording(time, whole_blood=whole, plasma=plasma, parent_fraction=truth.parent_fraction(time))


def autosampler(gain=1.0, dispersion_s=0.0):
    fine = np.arange(0, 600, 0.01)
    kept = np.exp(-0.01 / dispersion_s) if dispersion_s else 0.0
    blurred = lfilter([1 - kept], [1, -kept], truth.whole_blood(fine / 60))
    return Recording(fine[::100] / 60, whole_blood=gain * blurred[::100], kind="autosampler", dispersion_s=dispersion_s)


def fitted(recordings, **options):
    return positra.TwoTCM(FRAMES, blood=input_from_samples(recordings, FRAMES, **options)).fit(TISSUE)


def test_an_autosampler_is_sharpened_scaled_and_merged():
    blood = input_from_samples([manual(LATE), autosampler(gain=0.95, dispersion_s=8)], FRAMES, ratio="linear")
    time = blood.time_min[blood.time_min <= 90]
    assert np.abs(blood.plasma[: len(time)] - truth.plasma(time)).max() < 0.01 * blood.plasma.max()
    fit = positra.TwoTCM(FRAMES, blood=blood).fit(TISSUE)
    assert (fit.vt, fit.k1) == pytest.approx((2.0, 0.2), rel=0.01)
    assert "dispersion of 8 s" in blood.description


@pytest.mark.filterwarnings("ignore:the manual samples are")
@pytest.mark.parametrize(("gain", "stuck_per_min"), [(1.0, 0.01), (1.15, 0.005), (1.25, 0.0), (0.8, 0.0)])
def test_a_deposit_in_the_tubing_is_told_from_an_error_of_scale(gain, stuck_per_min):
    clean = autosampler()
    seen = gain * (clean.whole_blood + stuck_per_min * cumulative_trapezoid(clean.whole_blood, dx=1 / 60, initial=0))
    fit = fitted([manual(LATE), Recording(clean.time_min, whole_blood=seen, kind="autosampler")], ratio="linear")
    assert (fit.vt, fit.k1) == pytest.approx((2.0, 0.2), rel=0.01)


@pytest.mark.parametrize("at_min", [[5, 20, 60], [5, 20, 40, 60], [5, 20, 60, 90]])
def test_three_or_four_parent_fractions_are_fitted_not_joined(at_min):
    clean, time = manual(DENSE), np.array(at_min, dtype=float)
    few = [
        Recording(DENSE, plasma=clean.plasma, whole_blood=clean.whole_blood),
        Recording(time, parent_fraction=truth.parent_fraction(time)),
    ]
    assert fitted(few).vt == pytest.approx(fitted([clean], parent="hill").vt, rel=1e-3)
    assert fitted(few).vt == pytest.approx(2.0, rel=0.02)


@pytest.mark.parametrize(
    "options", [{}, {"tail": "fit"}, {"parent": "hill"}, {"parent": "interpolate"}, {"parent": "sigmoid"}]
)
def test_manual_samples_alone_give_vt(options):
    assert fitted([manual(DENSE)], **options).vt == pytest.approx(2.0, rel=0.02)


@pytest.mark.parametrize(
    ("name", "curve"),
    [
        ("hill", lambda t: 0.97 * (1 - 0.8 * t**1.4 / (t**1.4 + 15**1.4))),
        ("sigmoid", lambda t: 0.1 + 0.9 * (1 + (t / 4) ** 2) ** -0.4),
        ("exponential", lambda t: 0.6 * np.exp(-0.2 * t) + 0.4 * np.exp(-0.01 * t)),
    ],
)
def test_each_parent_model_is_recognized_and_recovered(name, curve):
    time, between = np.array([1.0, 3, 6, 12, 20, 40, 60, 90]), np.linspace(0, 100, 50)
    found, words = fit_parent_fraction(time, curve(time), "auto", between)
    assert found == pytest.approx(curve(between), abs=1e-4)
    assert name in words.lower()


def test_blood_that_ends_early_is_extended_with_a_warning_or_refused():
    with pytest.warns(positra.InputWarning, match="blood ends at 50 min"):
        assert fitted([manual(DENSE[DENSE <= 50])]).vt == pytest.approx(2.0, rel=0.05)
    with pytest.raises(positra.FrameTimingError, match="ends at 20 min but the scan at 90"):
        input_from_samples([manual(DENSE[DENSE <= 20])], FRAMES)


def test_blood_without_its_peak_is_refused():
    with pytest.raises(positra.FrameTimingError, match="peak is unknown"):
        input_from_samples([manual(LATE[LATE > 6])], FRAMES)


def test_an_image_derived_input_is_scaled_to_the_samples():
    pool = Recording.from_image(FRAMES, 0.4 * truth.solve(FRAMES, 0, 1, vb=1))
    assert fitted([manual(LATE[1:]), pool]).vt == pytest.approx(2.0, rel=0.01)
    with pytest.warns(positra.InputWarning) as caught:
        input_from_samples([pool], FRAMES)
    assert "not scaled" in str(caught[0].message)


@given(st.floats(1e-6, 1e3))
def test_a_population_curve_in_any_unit_is_scaled_to_one_sample(scale):
    whole = manual(DENSE)
    shape = Recording(DENSE, plasma=scale * whole.plasma, whole_blood=scale * whole.whole_blood, kind="population")
    blood = input_from_samples([shape, Recording([40.0], plasma=manual(np.array([40.0])).plasma)], FRAMES)
    assert np.interp(DENSE, blood.time_min, blood.plasma) == pytest.approx(whole.plasma, rel=1e-6, abs=0.01)


def test_the_order_of_samples_and_missing_values_do_not_matter():
    clean, order = manual(DENSE), np.random.default_rng(0).permutation(len(DENSE))
    some = np.where(np.isin(DENSE, LATE[::2]) | (DENSE == 1), clean.parent_fraction, np.nan)
    messy = Recording(
        DENSE[order], plasma=clean.plasma[order], whole_blood=clean.whole_blood[order], parent_fraction=some[order]
    )
    assert fitted([messy]).vt == pytest.approx(fitted([clean], parent="hill").vt, rel=1e-4)


def test_an_autosampler_on_another_scale_is_refused():
    with pytest.raises(positra.UnitError, match=r"1e\+03 times the autosampler"):
        input_from_samples([manual(LATE), autosampler(gain=1e-3)], FRAMES)
