import numpy as np
import pytest
from scipy.integrate import quad
from scipy.ndimage import center_of_mass
from studies import small_scan

from positra import CompetitionModel, Frames, InputError, Movement, Pulse, simulate_scan

TIMES = [10, 20, 40, 60]


def test_the_published_raclopride_curves_are_reproduced():
    reference, target = CompetitionModel().curves(TIMES, binding=[0, 1])
    assert reference == pytest.approx([0.1004, 0.0802, 0.0681, 0.0580], abs=5e-5)
    assert target == pytest.approx([0.353, 0.392, 0.392, 0.355], rel=0.004)
    assert CompetitionModel().bp_nd == pytest.approx(4.55, abs=0.005)


def test_a_doubling_lowers_the_curve_by_the_published_amount():
    model, time = CompetitionModel(), np.arange(20, 60, 0.5)
    drop = 1 - model.curves(time, pulses=[Pulse(onset_min=20, peak_min=25)]) / model.curves(time)
    assert (drop.max(), time[drop.argmax()]) == pytest.approx((0.105, 34), abs=5e-4)


def test_infusion_adds_the_running_integral_of_the_bolus():
    bolus, both = CompetitionModel(), CompetitionModel(kbol_min=105)
    assert both.plasma(30.0) == pytest.approx(bolus.plasma(30.0) + quad(bolus.plasma, 0, 30)[0] / 105)


def test_blood_volume_mixes_in_plasma_and_frames_are_means():
    dry, wet = CompetitionModel(), CompetitionModel(blood_volume=0.1)
    time = np.linspace(0, 2, 2001)
    expected = np.trapezoid(0.9 * dry.curves(time) + 0.1 * dry.plasma(time), time) / 2
    assert wet.curves(Frames([0], [2])) == pytest.approx([expected], rel=1e-4)


def test_the_phantom_has_the_stated_size_noise_and_smoothness():
    noisy, clean = (simulate_scan(shape=(44, 56, 38), pulses=[Pulse()], noise=noise) for noise in (0.13, 0))
    assert noisy.striatum.sum() * 0.008 == pytest.approx(19, rel=0.02)
    assert noisy.releasing.sum() * 0.008 == pytest.approx(1, rel=0.08)
    noise = (noisy.scan.data - clean.scan.data)[..., 14]
    assert noise[noisy.striatum].std() / clean.scan.tac(clean.striatum)[14] == pytest.approx(0.13, rel=0.08)
    neighbours = np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]
    assert neighbours == pytest.approx(np.exp(-2 * np.log(2) * (2 / 3) ** 2), abs=0.06)


def test_a_movement_shifts_the_striatum_from_its_time_on():
    moved = small_scan(noise=0, movements=(Movement(time_min=45, shift_mm=(3, -1.5, 0)),))
    before, after = (moved.scan.data[..., f] for f in (14, 15))
    centres = [center_of_mass(np.maximum(frame - 0.4 * frame.max(), 0)) for frame in (before, after)]
    assert 3 * np.subtract(centres[1], centres[0]) == pytest.approx([3, -1.5, 0], abs=0.15)


@pytest.mark.parametrize("settings", [{"noise": -1}, {"voxel_mm": 0.01}, {"shape": (4, 4, 4)}, {"shape": (999,) * 3}])
def test_impossible_phantoms_are_refused(settings):
    with pytest.raises(InputError, match="cannot be simulated"):
        simulate_scan(**settings)
