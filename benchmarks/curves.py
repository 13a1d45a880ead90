"""The test of regional curves: on measured scans without a challenge, and on simulated doublings."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import row

import positra
from positra import CompetitionModel, Curves, Frames, Pulse
from positra.simulate.scan import BOLUS, BOLUS_INFUSION, FRAMES

DATA = Path(os.environ.get("POSITRA_DATA", Path(__file__).parents[2] / "shared" / "data")) / "kinetics"
REGIONS = [f"{side}-{part}" for side in ("Left", "Right") for part in ("Thalamus", "Caudate", "Putamen")]
MINUTES = Frames.from_durations([1] * 60, radionuclide="C11")


def measured(folder: str, reference: str) -> Iterator[tuple[Curves, np.ndarray]]:
    for path in sorted((DATA / folder).rglob("*_tacs.tsv")):
        curves = positra.load_curves(path)
        if curves.frames.end_min[-1] >= 80:
            yield curves.select(REGIONS), curves[reference]


def pbr28() -> Iterator[tuple[Curves, np.ndarray]]:
    names = ["FC", "TC", "STR", "THA"]
    table = pd.read_csv(DATA / "kinfitr_pbr28" / "tacs.tsv", sep="\t").query("frame_duration_s > 0")
    for _, scan in table.groupby("scan"):
        frames = Frames(scan.frame_start_s / 60, (scan.frame_start_s + scan.frame_duration_s) / 60, radionuclide="C11")
        yield Curves(scan[names].to_numpy().T, names, frames), scan.CBL.to_numpy()


def p_values(scans: list[tuple[Curves, np.ndarray]], stimuli: list[float], method: str) -> np.ndarray:
    tests = [(curves, reference, time) for curves, reference in scans for time in stimuli]
    return np.concatenate(
        [positra.detect_release(c, reference=r, stimulus_min=t, method=method).p for c, r, t in tests]
    )


def report(name: str, scans: list[tuple[Curves, np.ndarray]], stimuli: list[float]) -> None:
    ours, theirs = (p_values(scans, stimuli, method) for method in ("calibrated", "published"))
    flagged = (f"{np.mean(p[np.isfinite(p)] <= 0.05):.1%}" for p in (ours, theirs))
    row(name, len(ours), f"{np.isnan(ours).mean():.1%}", *flagged)


def simulated(model: CompetitionModel, frames: Frames, onset: float, rise: float) -> list[tuple[Curves, np.ndarray]]:
    """1,000 curves whose noise follows the counts and is 6% at mid-scan."""
    pulses = [Pulse(onset_min=onset, peak_min=onset + 5, rise=rise)]
    reference, clean = model.curves(frames, binding=[0, 1], pulses=pulses)
    spread, middle = np.sqrt(clean / frames.surviving), len(frames) // 2
    noise = (
        0.06 * clean[middle] * spread / spread[middle] * np.random.default_rng(2027).normal(size=(1000, len(frames)))
    )
    return [(Curves(clean + noise, [str(i) for i in range(1000)], frames), reference)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    row("Curves", "Tests", "Declined", "Flagged, of those answered", "Flagged by the F test", header=True)
    report("DASB, measured", list(measured("ds001420_dasb", "reference")), [25, 35, 45])
    report("MC1, measured", list(measured("ds004869_mc1", "Left-Cerebellum-Cortex")), [25, 35, 45])
    report("PBR28, measured", list(pbr28()), [25, 35, 45])
    report("no release, bolus, 60 x 1 min", simulated(BOLUS, MINUTES, 20, 0), [20])
    report("doubling at 20 min, bolus, 60 x 1 min", simulated(BOLUS, MINUTES, 20, 1), [20])
    report("doubling at 35 min, bolus, 60 x 1 min", simulated(BOLUS, MINUTES, 35, 1), [35])
    report("doubling at 35 min, bolus plus infusion, 30 x 3 min", simulated(BOLUS_INFUSION, FRAMES, 35, 1), [35])
