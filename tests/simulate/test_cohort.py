import numpy as np
import pytest

from positra import simulate_cohort


def test_the_cohort_is_bimodal_and_follows_the_published_equations():
    cohort = simulate_cohort(3000)
    scans, burden = cohort.scans, cohort.truth.centiloid
    assert scans.filter(like="suvr_").shape[1] == 85
    assert (scans.simulated == "yes").all()
    for tracer, slope, intercept in (("PiB", 111.8, -119.3), ("florbetapir", 163.6, -181.0)):
        own = scans.tracer == tracer
        assert np.polyfit(burden[own], slope * scans.suvr_summary[own] + intercept, 1) == pytest.approx(
            [1, 0], abs=0.8, rel=0.03
        )
    negative, between, positive = np.histogram(burden, [0, 10, 30, 200])[0] / len(burden)
    assert negative > positive > 2 * between
    assert burden[scans.apoe == 1].mean() > 2 * burden[scans.apoe == 0].mean()
    assert (scans.suvr_left_cerebellum_cortex + scans.suvr_right_cerebellum_cortex).to_numpy() == pytest.approx(
        2, abs=2e-4
    )


def test_the_seed_decides_the_cohort():
    assert simulate_cohort(50, rng=1).scans.equals(simulate_cohort(50, rng=1).scans)
    assert not simulate_cohort(50, rng=1).scans.equals(simulate_cohort(50, rng=2).scans)
