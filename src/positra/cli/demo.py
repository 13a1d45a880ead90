"""``positra demo``."""

from pathlib import Path

from positra.cli.common import Out, Seed, Workers, running
from positra.cli.detect import detect


def demo(*, out: Out = Path("positra-demo"), seed: Seed = 0, workers: Workers = None) -> None:
    """Simulate a scan with dopamine release and a moving head, analyse it, and print found beside true."""
    import numpy as np

    from positra.image.rigid import transform
    from positra.io.output import Output
    from positra.io.simulation import write_simulation
    from positra.release.results import ImageRelease
    from positra.report.release_text import interval
    from positra.simulate.competition import Pulse
    from positra.simulate.scan import Movement, simulate_scan

    pulse, move = Pulse(onset_min=36, peak_min=42, rise=2.0), Movement(time_min=48, shift_mm=(1.0, -0.5, 1.0))
    print("Simulating 90 min of raclopride with a task at 35 min. The first run also compiles, which takes a moment.")
    with running(workers):
        truth = simulate_scan(pulses=[pulse], patch_ml=1.5, movements=[move], rng=seed)
        files = write_simulation(Output(out / "data"), truth, stimulus_min=[35.0], settings={"seed": seed})
    result = detect(
        files.pet, reference=str(files.reference), mask=str(files.mask), out=out, seed=seed, workers=workers
    )
    assert isinstance(result, ImageRelease)

    centre = transform(truth.scan.affine, np.array(np.nonzero(truth.releasing))).mean(axis=1)
    rows: list[tuple[str, ...]] = [
        ("", "True", "Found (95% interval)"),
        ("Release", "yes", "yes" if result.detected else "no"),
    ]
    if result.detected:
        found, region = result.clusters.iloc[0], result.regions[0]
        rows += [
            ("Position (mm)", *(", ".join(f"{x:.0f}" for x in point) for point in (centre, region.position_mm))),
            ("Volume (mL)", f"{truth.releasing.sum() * truth.scan.voxel_ml:.1f}", f"{region.volume_ml:.1f}"),
            ("Share of it found", "", f"{result.significant[truth.releasing].mean():.0%}"),
            ("Onset (min)", f"{pulse.onset_min:.1f}", interval(found, "onset_min")),
            ("Peak (min)", f"{pulse.peak_min:.1f}", interval(found, "peak_min")),
        ]
    if result.motion:
        moved = np.median(result.motion.displacement_mm(centre)[truth.scan.frames.start_min >= move.time_min])
        rows.append(("Head movement (mm)", f"{np.linalg.norm(move.shift_mm):.1f}", f"{moved:.1f}"))
    print("", *(f"{name:<20}{true:<14}{estimate}" for name, true, estimate in rows), sep="\n")
