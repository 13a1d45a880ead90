"""How much release is found, beside the published pipeline with its cluster size tuned on true null scans."""

from typing import Any

import numpy as np
from harness import STIMULUS_MIN, detect, in_parallel, options, row, simulate, wanted

from positra import Pulse
from positra.release.baseline import Design
from positra.release.published import published_clusters
from positra.release.tissue import extract_tissue
from positra.simulate.scan import BOLUS, BOLUS_INFUSION

PROTOCOLS = {"bolus plus infusion": BOLUS_INFUSION, "bolus": BOLUS}
SHAPES = {"slow": (10, 1), "brief": (5, 2)}  # minutes to the peak, and alpha


def pulse(shape: str, rise: float, delay_min: float = 0) -> Pulse:
    onset = STIMULUS_MIN + delay_min
    return Pulse(onset_min=onset, peak_min=onset + SHAPES[shape][0], rise=rise, alpha=SHAPES[shape][1])


def published(simulation: Any) -> tuple[np.ndarray, np.ndarray]:
    """The size of the cluster that each striatal voxel is in, and whether it truly releases."""
    tissue = extract_tissue(simulation.scan, simulation.cerebellum, simulation.striatum, STIMULUS_MIN, motion=False)
    _, labels, sizes = published_clusters(Design(tissue.frames, tissue.reference, np.array([STIMULUS_MIN])), tissue)
    return np.append(0, sizes)[labels], simulation.releasing[simulation.striatum]


def largest_null_cluster(job: tuple[str, list[int]]) -> float:
    return published(simulate(job[1], model=PROTOCOLS[job[0]]))[0].max()


def share_and_dice(found: np.ndarray, truth: np.ndarray) -> list[float]:
    hits = (found & truth).sum()
    return [hits > 0, hits / truth.sum(), 2 * hits / (found.sum() + truth.sum())]


def patch_scan(job: tuple[str, str, float, float, list[int]]) -> list[float]:
    protocol, shape, rise, threshold, seed = job
    simulation = simulate(seed, model=PROTOCOLS[protocol], pulses=[pulse(shape, rise)])
    sizes, truth = published(simulation)
    ours = detect(simulation).significant[simulation.striatum]
    return share_and_dice(ours, truth) + share_and_dice(sizes > threshold, truth)


def striatum_scan(job: tuple[str, str, list[int]]) -> bool:
    protocol, shape, seed = job
    return detect(simulate(seed, model=PROTOCOLS[protocol], pulses=[pulse(shape, 0.5)], site="striatum")).detected


def region_scan(job: tuple[str, str, list[int]]) -> list[float]:
    protocol, shape, seed = job
    truth = pulse(shape, 1.0, delay_min=np.random.default_rng(seed).integers(0, 6))
    result = detect(simulate(seed, model=PROTOCOLS[protocol], pulses=[truth], site="region"))
    if not result.detected:
        return [0, *[np.nan] * 4]
    found = result.clusters.iloc[0]
    errors = [abs(found[name] - getattr(truth, name)) for name in ("onset_min", "peak_min")]
    covered = [
        found[f"{name}_low"] <= getattr(truth, name) <= found[f"{name}_high"] for name in ("onset_min", "peak_min")
    ]
    return [1, *errors, *covered]


def patches(arguments: Any) -> None:
    both = ["Scans found", "Share of patch", "Dice"]
    row("1 mL patch", *both, *(f"Published: {name.lower()}" for name in both), "Ratio of shares", header=True)
    for protocol in PROTOCOLS:
        jobs = [(protocol, [arguments.seed, 10, scan]) for scan in range(arguments.scans)]
        threshold = np.quantile(in_parallel(largest_null_cluster, jobs, arguments.processes), 0.95)
        for shape, rise, count in (("slow", 0.5, 1), ("brief", 0.5, 0.5), ("slow", 1.0, 0.25)):
            seeds = ([arguments.seed, 11, scan] for scan in range(int(count * arguments.scans)))
            jobs = [(protocol, shape, rise, threshold, seed) for seed in seeds]
            means = np.mean(in_parallel(patch_scan, jobs, arguments.processes), axis=0)
            cells = [f"{value:.2f}" if i % 3 == 2 else f"{value:.0%}" for i, value in enumerate(means)]
            name = f"{protocol}, {shape} +{rise:.0%} ({len(jobs)} scans; over {threshold:.0f} voxels)"
            row(name, *cells, f"{means[1] / means[4]:.1f}")


def regions(arguments: Any) -> None:
    errors, covered = ["Median onset error", "Median peak error"], ["Onset in interval", "Peak in interval"]
    row("Protocol and pulse", "Striatum +50%: found", "Putamen +100%: found", *errors, *covered, header=True)
    for protocol in PROTOCOLS:
        for shape in SHAPES:
            jobs = [(protocol, shape, [arguments.seed, 12, scan]) for scan in range(arguments.scans // 4)]
            wide = np.mean(in_parallel(striatum_scan, jobs, arguments.processes))
            found, onset, peak, *inside = np.array(in_parallel(region_scan, jobs, arguments.processes), float).T
            timing = (f"{np.nanmedian(error):.1f} min" for error in (onset, peak))
            shares = (f"{np.nanmean(values):.0%}" for values in inside)
            row(f"{protocol}, {shape} ({len(jobs)} scans each)", f"{wide:.0%}", f"{found.mean():.0%}", *timing, *shares)


if __name__ == "__main__":
    chosen = options(__doc__, scans=400)
    for table in (patches, regions):
        if wanted(table.__name__, chosen):
            table(chosen)
            print()
