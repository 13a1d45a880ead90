from dataclasses import replace

import numpy as np
import pytest
from studies import SMALL, small_scan

import positra
from positra import Curves, Frames, Pulse, detect_release
from positra.simulate.scan import BOLUS

MINUTES = Frames.from_durations([1] * 60, radionuclide="C11")
REGIONS = [f"{side}-{part}" for side in ("Left", "Right") for part in ("Thalamus", "Caudate", "Putamen")]


def p_values(rise, noise, model=BOLUS, reference_noise=0.0):
    rng, pulses = np.random.default_rng(0), [Pulse(onset_min=20, peak_min=25, rise=rise)]
    clean = model.curves(MINUTES, binding=[0, 1], pulses=pulses)
    spread = np.sqrt(clean * clean[:, 30:31] * MINUTES.surviving[30] / MINUTES.surviving) * [[reference_noise], [noise]]
    tables = (Curves(clean + spread * rng.normal(size=clean.shape), ["r", "c"], MINUTES) for _ in range(100))
    return np.array([detect_release(table, reference="r", stimulus_min=20).p[0] for table in tables])


def test_doublings_are_found_at_six_percent_noise():
    assert np.mean(p_values(1, 0.06) <= 0.05) >= 0.8


@pytest.mark.parametrize(
    "kind",
    [
        {"noise": 0.06},
        {"noise": 0.003, "model": replace(BOLUS, k5=0.02, k6=0.02)},
        {"noise": 0.01, "reference_noise": 0.08},
    ],
)
def test_misfit_and_a_noisy_reference_are_not_release(kind):
    p = p_values(0, **kind)
    assert np.isfinite(p).all()
    assert (p <= 0.05).sum() <= 11  # a true rate of 5% exceeds this once in 200


def test_a_large_lasting_release_is_found_and_not_declined():
    pulses = [Pulse(onset_min=25, peak_min=33, rise=8, alpha=0.3)]
    reference, curve = BOLUS.curves(MINUTES, binding=[0, 1], pulses=pulses)
    curves = Curves(curve * np.random.default_rng(0).normal(1, 0.01, 60), ["c"], MINUTES)
    assert detect_release(curves, reference=reference, stimulus_min=25).detected


def test_curves_that_cannot_be_tested_say_why_and_spare_the_rest():
    reference, curve = BOLUS.curves(MINUTES, binding=[0, 1], pulses=[Pulse(onset_min=20, peak_min=25)])
    curve = curve * np.random.default_rng(0).normal(1, 0.01, 60)
    wavy, holed = curve * (1 + 0.2 * np.sin(MINUTES.mid_min / 3)), np.where(np.arange(60) == 9, np.nan, curve)
    names = ["reference", "good", "wavy", "holed", "empty", "copy"]
    curves = Curves([reference, curve, wavy, holed, 0 * curve, 2 * reference], names, MINUTES)
    table = detect_release(curves, reference="reference", stimulus_min=20).to_frame().set_index("name")
    assert table.status.tolist() == ["release"] + ["declined"] * 4
    assert table.p_fwe["good"] == table.p["good"]
    assert "baseline model does not fit" in table.note["wavy"]


def test_measured_scans_without_a_challenge_are_seldom_flagged(measured):
    p = []
    for study, reference in (("ds001420_dasb", "reference"), ("ds004869_mc1", "Left-Cerebellum-Cortex")):
        for curves in map(positra.load_curves, sorted((measured / study).rglob("*_tacs.tsv"))):
            for time in (25, 35, 45) * int(curves.frames.end_min[-1] >= 80):
                p += detect_release(curves, reference=reference, mask=REGIONS, stimulus_min=time).p.tolist()
    p = np.array(p)
    assert len(p) == 522
    assert np.isnan(p).mean() <= 0.3
    assert np.mean(p[np.isfinite(p)] <= 0.05) <= 0.08


@pytest.mark.parametrize("noise", [0, 0.1])
def test_measured_curves_painted_into_an_image_show_no_release(measured, noise):
    curves = positra.load_curves(next((measured / "ds001420_dasb").rglob("*rescan*_tacs.tsv")))
    names = [
        "left_cerebral_white_matter",
        "reference",
        "left_caudate",
        "right_caudate",
        "left_putamen",
        "right_putamen",
    ]
    phantom, frames = small_scan(), curves.frames
    data = curves.select(names).values[phantom.labels]
    spread = np.sqrt(
        np.abs(data) * data[..., 29:30] * 5 * frames.surviving[29] / frames.duration_min / frames.surviving
    )
    data += noise * spread * np.random.default_rng(0).normal(size=(*SMALL, len(frames)))
    scan = positra.Scan(data, phantom.scan.affine, frames)
    result = detect_release(scan, reference=phantom.cerebellum, mask=phantom.striatum, stimulus_min=35)
    assert result.answered
    assert not result.detected
