from dataclasses import replace

import numpy as np
import pytest
from studies import SMALL, detect, small_scan

import positra
from positra import InputWarning, MaskError, Movement, Pulse
from positra.simulate.scan import BOLUS


def test_regional_release_is_found_in_the_right_place_at_the_right_time():
    truth = small_scan(rise=1.5)
    result = detect(truth)
    overlap = (result.significant & truth.releasing).sum()
    assert result.detected is True
    assert 2 * overlap / (result.significant.sum() + truth.releasing.sum()) > 0.7
    first = result.clusters.iloc[0]
    assert first.kind == "local"
    assert first.x_mm < -15
    assert first.onset_min_low <= 35 <= first.onset_min_high
    assert abs(first.peak_min - 40) <= 3


def test_release_shared_by_the_whole_mask_is_found():
    truth = small_scan(rise=0.5, site="striatum")
    result = detect(truth)
    assert [region.kind for region in result.regions] == ["widespread"]
    np.testing.assert_array_equal(result.significant, truth.striatum)


def test_a_fall_in_dopamine_is_not_release():
    assert not detect(small_scan(rise=-0.5, site="striatum")).detected


@pytest.mark.parametrize(
    "kind", [{}, {"model": BOLUS, "noise": 0.02}, {"movements": (Movement(time_min=35, shift_mm=(1, 0, 1)),)}]
)
def test_null_scans_give_roughly_uniform_p_values(kind):
    scans = (positra.simulate_scan(voxel_mm=3, shape=SMALL, rng=seed, **kind) for seed in range(40))
    p = np.array([detect(scan, rotations=199).p_fwe for scan in scans])
    assert (p <= 0.05).sum() <= 6  # a true rate of 5% exceeds this once in 300
    assert 0.25 < np.median(p) < 0.85


def test_results_do_not_depend_on_workers_or_unit():
    truth, results = small_scan(rise=1.5), []
    for workers, factor in ((1, 1), (3, 1), (1, 2.0**-20)):
        with positra.execution(workers=workers):
            results.append(detect(truth, replace(truth.scan, data=truth.scan.data * factor)))
    assert results[0].clusters.equals(results[1].clusters)
    np.testing.assert_array_equal(results[0].null_mass, results[1].null_mass)
    np.testing.assert_allclose(results[0].statistic, results[2].statistic, atol=0.01)


def test_nan_and_negative_voxels_are_ordinary():
    truth = small_scan(rise=1.5)
    data = truth.scan.data.copy()
    data[np.random.default_rng(0).random(data.shape) < 0.0005] = np.nan
    assert np.nanmin(data) < 0
    with pytest.warns(InputWarning, match="zero or NaN"):
        result = detect(truth, replace(truth.scan, data=data))
    assert result.significant[truth.releasing].mean() > 0.6


def test_each_of_two_challenges_gets_its_timing():
    pulses = [Pulse(onset_min=t, peak_min=t + 5, rise=2) for t in (25, 60)]
    truth = positra.simulate_scan(voxel_mm=3, shape=SMALL, pulses=pulses, site="region", noise=0.04)
    first = detect(truth, stimulus_min=[25, 60]).clusters.query("cluster == 1")
    assert first.peak_min.tolist() == pytest.approx([30, 65], abs=3)


def test_the_published_pipeline_finds_strong_release_and_claims_no_p_value():
    truth = small_scan(rise=1.5)
    result = detect(truth, method="published")
    assert result.significant[truth.releasing].mean() > 0.8
    assert np.isnan(result.p_fwe)
    assert not detect(truth, method="published", cluster_voxels=10_000).detected


def test_a_tiny_mask_gets_the_mean_curve_test_alone():
    truth = small_scan(rise=1.5)
    mask = np.zeros(SMALL, bool)
    mask[7:9, 23:26, 13:16] = True
    result = detect(truth, mask=mask)
    assert result.detected
    assert np.isnan(result.p_local)
    assert "30 voxels" in result.limits[0]


def test_a_challenge_without_a_response_gets_no_timing():
    first = detect(small_scan(rise=1.5), stimulus_min=[35, 65]).clusters.query("cluster == 1")
    assert first.gamma_over_k2a.notna().tolist() == [True, False]


def test_a_noise_free_image_shows_release_only_where_there_is_some():
    assert not detect(small_scan(noise=0)).detected
    truth = small_scan(rise=1.0, site="patch", noise=0)
    result = detect(truth)
    assert result.significant[truth.releasing].all()
    assert not result.significant[truth.labels == 5].any()


def test_a_small_noisy_reference_does_not_hide_widespread_release():
    found = []
    for truth in (small_scan(rise=0.5, site="striatum", seed=seed) for seed in range(10)):
        few = truth.cerebellum & (np.cumsum(truth.cerebellum).reshape(SMALL) <= 40)
        found.append(detect(truth, reference=few, rotations=99).detected)
    assert sum(found) >= 9


def test_swapped_regions_and_blank_frames_are_refused():
    truth = small_scan()
    with pytest.raises(MaskError, match="swapped"):
        detect(truth, reference=truth.striatum, mask=truth.cerebellum)
    with pytest.raises(positra.InputError, match="frame 8 is zero"):
        detect(truth, replace(truth.scan, data=truth.scan.data * (np.arange(30) != 7)))


def test_a_reference_that_holds_the_mask_is_refused():
    with pytest.raises(MaskError, match="lies in the reference"):
        detect(small_scan(), reference=small_scan().labels)


def test_a_whole_brain_mask_is_narrowed_to_the_tissue_that_binds():
    truth = small_scan(rise=1.5)
    with pytest.warns(InputWarning, match="unlike tissues"):
        result = detect(truth, mask=np.ones(SMALL, bool))
    assert result.tested[truth.striatum].mean() > 0.95
    assert result.tested.sum() < 1.4 * truth.striatum.sum()
    assert result.significant[truth.releasing].mean() > 0.6
