"""lp-ntPET on 200,000 voxels, against batched NumPy normal equations (one stacked solve per response)."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from harness import row
from threadpoolctl import threadpool_limits

import positra
from positra.kinetics.timeline import timeline_of
from positra.simulate.scan import BOLUS_INFUSION, FRAMES

VOXELS, PEER_VOXELS = 200_000, 10_000


def normal_equations(model: positra.LpNtPET, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The smallest weighted residual sum of each curve, and its four coefficients."""
    integral, root, tables = timeline_of(FRAMES).integral, np.sqrt(model.weights), model.tables[0]
    design = np.empty((*curves.shape, 4))
    design[..., 0], design[..., 1] = model.reference * root, integral @ model.reference * root
    design[..., 2], target = -(curves @ integral.T) * root, (curves * root)[..., None]
    least, best = np.full(len(curves), np.inf), np.empty((len(curves), 4))
    for whole, part in zip(tables.whole, tables.part, strict=True):
        design[..., 3] = -(np.cumsum(whole * curves, axis=1) + (part - whole) * curves) * root
        beta = np.linalg.solve(design.mT @ design, design.mT @ target)
        rss = np.sum((target - design @ beta) ** 2, axis=(1, 2))
        better = rss < least
        least[better], best[better] = rss[better], beta[better, :, 0]
    return least, best


def fastest(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


if __name__ == "__main__":
    reference, clean = BOLUS_INFUSION.curves(FRAMES, binding=[0, 1], pulses=[positra.Pulse()])
    noise = 0.13 * np.sqrt(clean * clean[15] * FRAMES.surviving[15] / FRAMES.surviving)
    curves = (clean + noise * np.random.default_rng(0).normal(size=(VOXELS, len(FRAMES)))).astype(np.float32)
    scan = positra.Scan(np.asfortranarray(curves.reshape(100, 100, -1, len(FRAMES))), np.eye(4), FRAMES)

    def ours(workers: int) -> Any:
        with positra.execution(workers=workers):
            return positra.LpNtPET(FRAMES, reference=reference, stimulus_min=35).fit(scan)

    fit = ours(1)
    with threadpool_limits(1):
        peer, (rss, beta) = fastest(lambda: normal_equations(fit.model, curves[:PEER_VOXELS].astype(float)), 2)
    speeds = {"NumPy, one core": PEER_VOXELS / peer}
    speeds |= {
        f"Positra, {name}": VOXELS / fastest(lambda n=n: ours(n), 9)[0]
        for n, name in ((1, "one core"), (2, "two cores"))
    }
    row(f"{len(FRAMES)} frames, {len(fit.model.bases)} responses", "Voxels per second", "Ratio", header=True)
    for name, speed in speeds.items():
        row(name, f"{speed:,.0f}", f"{speed / speeds['NumPy, one core']:.0f}")
    print(f"\nTwo cores over one: {speeds['Positra, two cores'] / speeds['Positra, one core']:.2f}")
    print(f"Largest relative difference in residual sums: {np.abs(fit.rss.ravel()[:PEER_VOXELS] / rss - 1).max():.1e}")
    print(f"Same gamma to 1e-6: {np.isclose(fit.gamma.ravel()[:PEER_VOXELS], beta[:, 3], rtol=1e-6).mean():.2%}")
