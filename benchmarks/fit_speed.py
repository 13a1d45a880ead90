"""Voxels per CPU second and error of the steady-state models, beside the fastest peer of each.

    uv run --isolated --python 3.12 --with . --with niftypad==2.0.0 --with petpal==0.7.1 --with 'antspyx>=0.6' \
        --with nifti-dynamic==0.3.1 --no-project python benchmarks/fit_speed.py

Positra's time covers building the model, the fit with weights and standard errors, and laying out the outcome
as a map, in single precision as on the command line.
Peers that take weights get the same ones. Errors are of the same voxels, against the simulated truth.
With --alone, only Positra runs.
"""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import positra
from positra.core.typing import Array

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import compartment_truth as truth

FRAMES = positra.Frames.from_durations(truth.DURATIONS_MIN, radionuclide="C11")
BLOOD = positra.InputFunction(truth.TIME_MIN, truth.plasma(truth.TIME_MIN), truth.whole_blood(truth.TIME_MIN))
K2_PRIME, T_STAR_MIN, NOISE = 0.15, 20.0, 0.1
REFERENCE = truth.solve(FRAMES, 0.3, K2_PRIME)
WEIGHTS = positra.SRTM(FRAMES, reference=REFERENCE).weights
Peer = Callable[[Array], Array]


def phantom(kind: str, depth: int) -> tuple[positra.Scan, Array]:
    """An image of 100 x 100 x depth voxels, in the memory order of a NIfTI file, and its true outcome."""
    rng = np.random.default_rng(0)
    draw = lambda low, high: rng.uniform(low, high, 500)  # noqa: E731
    if kind == "reference":
        r1, outcome = draw(0.7, 1.3), draw(0.3, 3)
        curves = truth.solve(FRAMES, 0.3 * r1, K2_PRIME * r1 / (1 + outcome))
    else:
        k1, k2, k3, k4 = draw(0.1, 0.3), draw(0.1, 0.3), draw(0.04, 0.12), draw(0.03, 0.08)
        trapped = kind == "trapped"
        outcome = k1 * k3 / (k2 + k3) if trapped else k1 / k2 * (1 + k3 / k4)
        curves = truth.solve(FRAMES, k1, k2, k3, 0 if trapped else k4, 0 if trapped else draw(0.03, 0.07))
    which = rng.integers(500, size=(100, 100, depth))
    data = truth.add_noise(curves[which], FRAMES, NOISE, rng)
    return positra.Scan(np.asfortranarray(data, np.float32), np.eye(4), FRAMES), outcome[which]


def niftypad(k2_prime: float | None) -> Peer:
    from niftypad import basis, kt, models

    edges = np.rint([FRAMES.start_min * 60, FRAMES.end_min * 60]).astype(int)
    fine = kt.interpt1cubic(kt.dt2mft(edges), REFERENCE, edges)
    # Its SRTM squares the weights, and its SRTM2 does not.
    weights, efflux = (WEIGHTS, k2_prime / 60) if k2_prime else (np.sqrt(WEIGHTS), None)
    bases = basis.make_basis(fine, edges, beta_lim=[0.003 / 60, 1 / 60], n_beta=64, w=weights, k2p=efflux)
    fit = models.srtmb_k2p_basis if k2_prime else models.srtmb_basis
    return lambda data: np.array([fit(curve.copy(), bases)["bp"] for curve in data.reshape(-1, len(FRAMES))])


def petpal_mrtm2() -> Peer:
    from petpal.kinetic_modeling.parametric_images import apply_mrtm2_to_all_voxels as fit

    return lambda data: fit(FRAMES.mid_min, data, REFERENCE, K2_PRIME, 0.0, np.ones(data.shape[:3]))[0]


def petpal_logan() -> Peer:
    from petpal.kinetic_modeling.parametric_images import generate_parametric_images_with_graphical_method as fit

    return lambda data: fit(FRAMES.mid_min, REFERENCE, data, T_STAR_MIN, "logan_ref", k2_prime=K2_PRIME)[0] - 1


def petpal_2tcm() -> Peer:
    from petpal.kinetic_modeling.tac_fitting import TACFitter
    from petpal.kinetic_modeling.tcms_as_convolutions import gen_tac_2tcm_cpet_from_tac as model

    def fit(curve: Array) -> float:
        blood, tissue = np.array([BLOOD.time_min, BLOOD.plasma]), np.array([FRAMES.mid_min, curve])
        fitter = TACFitter(blood, tissue, weights=1 / np.sqrt(np.maximum(WEIGHTS, 1e-3)), tcm_func=model)
        fitter.run_fit()
        k1, k2, k3, k4 = fitter.fit_results[0][:4]
        return k1 / k2 * (1 + k3 / k4)

    return lambda data: np.array([fit(curve) for curve in data.reshape(-1, len(FRAMES))])


def nifti_dynamic() -> Peer:
    import nibabel
    from nifti_dynamic.patlak import voxel_patlak

    plasma, late = BLOOD.frame_means(FRAMES)[0], int((FRAMES.mid_min >= T_STAR_MIN).sum())

    def fit(data: Array) -> Array:
        image = nibabel.Nifti1Image(np.asfortranarray(data, np.float32), np.eye(4))
        return voxel_patlak(image, plasma, FRAMES.mid_min * 60, n_frames_linear_regression=late)[0].get_fdata()

    return fit


def timed(work: Callable[[], Array]) -> tuple[float, Array]:
    """The least CPU time of five runs after a first, and the result."""
    result, times = work(), []
    for _ in range(5):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times), result


def errors(found: Array, true: Array) -> str:
    off = 100 * np.abs(found.ravel() / true.ravel() - 1)
    return f"{np.nanmedian(off):.2f} / {np.nanpercentile(off, 95):.1f}"


def compare(build: Callable[[], Any], outcome: str, image: tuple[Any, Array], peer: Any, part: tuple[int, ...]) -> None:
    (scan, true), some = image, tuple(slice(size) for size in part)
    seconds, ours = timed(lambda: build().fit_compact(scan).estimates[outcome])
    cells = [build().name, f"{true.size / seconds:,.0f}", errors(ours[some], true[some])]
    if peer and "--alone" not in sys.argv:
        # Each peer gets the layout that it is fastest on.
        fit, data = peer(), scan.data if peer is nifti_dynamic else np.array(scan.data[some], float, order="C")
        its_seconds, theirs = timed(lambda: fit(data))
        rate = theirs.size / its_seconds
        cells += [f"{rate:,.0f}", errors(theirs, true[some]), f"{true.size / seconds / rate:,.1f}"]
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    binding, trapped, two = phantom("reference", 100), phantom("trapped", 100), phantom("reversible", 5)
    tissue, arterial, late = {"reference": REFERENCE}, {"blood": BLOOD}, {"t_star_min": T_STAR_MIN}
    fixed, few, slab = tissue | {"k2_prime": K2_PRIME}, (50, 40, 1), (100, 100, 5)
    cases: list[tuple[Any, ...]] = [
        (positra.SRTM, tissue, "bp_nd", binding, lambda: niftypad(None), few),
        (positra.SRTM2, fixed, "bp_nd", binding, lambda: niftypad(K2_PRIME), few),
        (positra.MRTM2, fixed, "bp_nd", binding, petpal_mrtm2, slab),
        (positra.LoganRef, fixed | late, "bp_nd", binding, petpal_logan, slab),
        (positra.Patlak, arterial | late, "ki", trapped, nifti_dynamic, (100, 100, 100)),
        (positra.TwoTCM, arterial, "vt", two, petpal_2tcm, (20, 10, 1)),
        (positra.MRTM, tissue, "bp_nd", binding, None, slab),
        (positra.MRTM0, tissue | late, "bp_nd", binding, None, slab),
        (positra.FRTM, tissue, "bp_nd", phantom("reference", 1), None, slab),
        (positra.MA1, arterial | late | {"vb": 0.05}, "vt", two, None, slab),
        (positra.OneTCM, arterial, "vt", two, None, slab),
        (positra.IrreversibleTwoTCM, arterial, "ki", phantom("trapped", 5), None, slab),
        (positra.Spectral, arterial, "vt", two, None, slab),
        (positra.TwoTCM, arterial | {"delay_min": None}, "vt", phantom("reversible", 1), None, slab),
    ]
    print("| Model | Voxels/s | Error, % (median / 95th percentile) | Peer's voxels/s | Peer's error | Ratio |")
    with positra.execution(workers=1):
        for model, options, *rest in cases:
            compare(lambda: model(FRAMES, **options), *rest)  # noqa: B023


if __name__ == "__main__":
    main()
