"""Type-I error of the trial's test, with one tracer and with mixed tracers under each harmonizer, and the grid's time.

    uv run python benchmarks/trial_errors.py [--only one mixed grid]

"Fitted" models come from the simulated cohort. In "one scale" models, florbetapir's parameters are PiB's, mapped
through the Centiloid equations, so a perfect harmonizer exists and the tracers differ in nothing else.
"""

import time

import pandas as pd
from harness import options, row, wanted

import positra
from positra.harmonize.candidates import CROSS_SECTIONAL, LONGITUDINAL, ON_REQUEST

EQUATIONS = {name: positra.centiloid_equation(name, "pup", "cerebellar-cortex") for name in ("PiB", "florbetapir")}
METHODS = [*CROSS_SECTIONAL, *LONGITUDINAL, *ON_REQUEST]


def one_scale(fitted: positra.TrialModel) -> positra.TrialModel:
    pib = fitted.parameters.query("tracer == 'PiB'")
    first, second = EQUATIONS.values()
    other = pib.assign(tracer="florbetapir", intercept=second.to_suvr(first.to_centiloid(pib["intercept"])))
    other[["age", "time", "sex", "apoe", "subject_sd", "residual_sd"]] *= first.slope / second.slope
    return positra.TrialModel(pd.concat([pib, other]), fitted.enrolment)


def main() -> None:
    arguments = options(__doc__, 1000)
    cutoffs = {name: equation.cutoff for name, equation in EQUATIONS.items()}
    fitted = positra.TrialModel.from_cohort(positra.simulate_cohort().scans, cutoffs=cutoffs)
    settings = {"methods": METHODS, "equations": EQUATIONS, "seed": arguments.seed}
    trials = {"fitted": positra.Trial(fitted, **settings), "one scale": positra.Trial(one_scale(fitted), **settings)}
    if wanted("one", arguments):
        row("Tracer", "Trials", "Summary", "Mean of regions", header=True)
        for mix, tracer in enumerate(fitted.tracers):
            for runs in (arguments.scans, 20 * arguments.scans):
                plain = positra.Trial(fitted, methods=["raw"], seed=arguments.seed)
                rates = plain.power(mixes=[mix], effects=[0], runs=runs).rate.ravel()
                row(tracer, f"{runs:,}", f"{rates[0]:.1%}", f"{rates[1:].mean():.1%}")
    if wanted("mixed", arguments):
        row("Method", *(f"{name}: {what}" for name in trials for what in ("equal", "mean", "worst")), header=True)
        found = [trial.power(effects=[0], runs=arguments.scans, regional=False) for trial in trials.values()]
        for m, method in enumerate(METHODS):
            grids = [one.rate[m].reshape(5, 5) for one in found]
            row(
                method, *(f"{rate:.1%}" for grid in grids for rate in (grid.diagonal().mean(), grid.mean(), grid.max()))
            )
    if wanted("grid", arguments):
        row("Method", "Tests", "Seconds", header=True)
        trial = positra.Trial(fitted, **settings | {"methods": ["combat", "longitudinal"]})
        for method in list(trial.harmonizers)[1:]:
            start = time.perf_counter()
            size = trial.power(methods=[method], runs=arguments.scans).rate.size * arguments.scans
            row(method, f"{size:,}", f"{time.perf_counter() - start:.0f}")


if __name__ == "__main__":
    main()
