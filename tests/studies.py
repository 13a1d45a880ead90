"""Small inputs that tests share."""

import json
from functools import cache

import nibabel as nib
import numpy as np
from scipy.integrate import solve_ivp

import positra

SMALL = (32, 40, 26)  # at 3 mm: the striatum, the cerebellum and part of the head's edge
UNEQUAL = positra.Frames.from_durations([0.5] * 6 + [1] * 3 + [2] * 42, radionuclide="C11")
SIDECAR = {
    "FrameTimesStart": [0, 60, 180],
    "FrameDuration": [60, 120, 120],
    "Units": "Bq/mL",
    "TracerRadionuclide": "C11",
    "InjectionStart": 0,
    "ImageDecayCorrected": True,
    "ImageDecayCorrectionTime": 0,
}


@cache
def small_scan(rise=0.0, site="region", seed=0, **settings):
    pulses = [positra.Pulse(rise=rise)] * bool(rise)
    settings = {"noise": 0.06} | settings
    return positra.simulate_scan(voxel_mm=3, shape=SMALL, pulses=pulses, site=site, rng=seed, **settings)


def detect(simulation, scan=None, **options):
    regions = {"reference": simulation.cerebellum, "mask": simulation.striatum, "stimulus_min": 35}
    return positra.detect_release(scan or simulation.scan, **regions | options)


def gamma_variate(t, onset, peak, alpha):
    x = max(t - onset, 0) / (peak - onset)
    return x**alpha * np.exp(alpha * (1 - x))


def one_tissue(frames, r1=0.9, k2=0.27, k2a=0.07, extra=lambda t: 0.0):
    """Frame means of a reference and a target whose efflux is k2a + extra(t), from a general ODE solver."""

    def slope(t, y):
        plasma = 40 * t * np.exp(-1.5 * t) + 2 * np.exp(-0.02 * t) * (1 - np.exp(-t))
        return [plasma - k2 / r1 * y[0], r1 * plasma - (k2a + extra(t)) * y[1], y[0], y[1]]

    area = solve_ivp(
        slope, (0, frames.end_min[-1]), np.zeros(4), rtol=1e-8, atol=1e-10, max_step=0.5, dense_output=True
    )
    return (area.sol(frames.end_min) - area.sol(frames.start_min))[2:] / frames.duration_min


def write_image(path, data, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(data, np.diag([2.0, 2, 2, 1]) if affine is None else affine), path)
    return path


def write_pet(folder, data=None, name="sub-01_pet", affine=None, **fields):
    """An image with a sidecar. A field set to None is left out."""
    path = write_image(folder / f"{name}.nii.gz", np.ones((4, 5, 6, 3), "f4") if data is None else data, affine)
    (folder / f"{name}.json").write_text(json.dumps({k: v for k, v in (SIDECAR | fields).items() if v is not None}))
    return path
