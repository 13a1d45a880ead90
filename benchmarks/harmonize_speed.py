"""Time and memory of the harmonizers and of the trial's test, beside their peers, in one run.

    uv run python benchmarks/harmonize_speed.py

Each peer runs in an environment of its own that uv makes, on the same files and cores. Times are of fitting and
harmonizing once warm, without reading. lme4 is timed if Rscript has it.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

PEERS = {
    "neuroHarmonize": ["neuroHarmonize==2.5.2", "neuroCombat", "numpy<2", "statsmodels", "nibabel", "pandas"],
    "combatlearn": ["combatlearn==2.3.0"],
    "statsmodels": ["statsmodels"],
}
CASES = [
    ("ComBat, 500 x 200,000", "voxels", "neuroHarmonize"),
    ("ComBat, 1,600 x 85", "combat", "neuroHarmonize"),
    ("GAM-ComBat, 1,600 x 85", "gam", "neuroHarmonize"),
    ("Longitudinal ComBat, 400 x 85", "longitudinal", "combatlearn"),
    ("One trial test, called alone", "test", "statsmodels"),
]
LME4 = """suppressMessages(library(lme4)); d <- read.csv("%s")
once <- function() { m <- lmer(y ~ age + time + sex + apoe + tracer + arm + (1 | subject), d, REML = FALSE)
  f <- lmer(y ~ age + time + sex + apoe + tracer + arm + arm:time + (1 | subject), d, REML = FALSE)
  2 * (logLik(f) - logLik(m)) }
invisible(once()); cat(min(replicate(5, system.time(for (i in 1:10) once())[3] / 10)))"""


def scans_and_values(case: str) -> tuple[pd.DataFrame, Any]:
    rows, features = {"voxels": (500, 200_000), "longitudinal": (400, 85), "test": (350, 1)}.get(case, (1600, 85))
    rng = np.random.default_rng(0)
    subject = np.sort(np.append(np.arange(rows * 2 // 7).repeat(2), rng.integers(0, rows * 2 // 7, rows))[:rows])
    age, sex, apoe, arm = (x[subject] for x in (rng.normal(70, 9, rows), *rng.integers(0, 2, (3, rows))))
    scans = pd.DataFrame({"subject": subject, "age": age, "sex": sex, "apoe": apoe, "arm": arm})
    scans = scans.assign(time=3.0 * scans.groupby("subject").cumcount(), tracer=rng.integers(0, 2, rows))
    scans["SITE"] = rng.choice(list("abcd"), rows)
    values, site = rng.standard_normal((rows, features)), pd.factorize(scans["SITE"])[0]
    shift, scale = rng.normal(0, 0.1, (4, features)), rng.uniform(0.08, 0.12, (4, features))
    own = rng.normal(0, 0.2, (rows, min(features, 85)))
    for i in range(rows):  # in place, so that the input is all the memory there is
        values[i] = 1.5 + 0.1 * np.tanh((age[i] - 70) / 8) + shift[site[i]] + scale[site[i]] * values[i]
        values[i, :85] += own[subject[i]]
    return scans, values


def job(case: str, who: str, scans: pd.DataFrame, values: Any) -> Callable[[], Any]:
    covariates = ["age", "sex", "apoe"]
    if who == "positra":
        import positra
        from positra.stats.mixed import last_term_test

        if case.startswith("test"):
            x = np.column_stack([scans[[*covariates, "time", "tracer", "arm"]], scans["arm"] * scans["time"]]).copy()
            subject = scans["subject"].to_numpy()
            y = values if case == "test" else values + np.random.default_rng(1).normal(0, 0.05, (len(x), 340))
            return lambda: last_term_test(x, y, subject)
        model = {
            "gam": lambda: positra.GAMComBat("SITE", covariates=covariates, smooth="age"),
            "longitudinal": lambda: positra.LongitudinalComBat(
                "SITE", covariates=[*covariates, "time"], subject="subject"
            ),
        }.get(case, lambda: positra.ComBat("SITE", covariates=covariates))
        return lambda: model().fit_transform(values, scans=scans)
    if who == "neuroHarmonize":
        from neuroHarmonize import harmonizationLearn

        return lambda: harmonizationLearn(values, scans[["SITE", *covariates]], smooth_terms=["age"] * (case == "gam"))
    if who == "combatlearn":
        from combatlearn import ComBat

        named = {"batch": scans["SITE"], "subject_id": scans["subject"], "time_covariate": scans["time"]}
        named |= {"continuous_covariates": scans[covariates], "method": "longitudinal"}
        return lambda: ComBat(**named).fit_transform(pd.DataFrame(values))
    from statsmodels.formula.api import mixedlm

    data, null = scans.assign(y=values[:, 0]), "y ~ age + time + sex + apoe + tracer + arm"
    return lambda: [mixedlm(f, data, groups=data["subject"]).fit(reml=False) for f in (null, f"{null} + arm:time")]


def measure(case: str, who: str) -> None:
    """Print the best time, and the peak memory beyond that of the imports over the size of the input."""
    warnings.simplefilter("ignore")
    if case == "voxels":
        job(case, who, *scans_and_values("combat"))()
    imports = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    scans, values = scans_and_values("test" if case == "tests" else case)
    work, times, began = job(case, who, scans, values), [], time.perf_counter()
    while (time.perf_counter() - began < 6 and len(times) < 2000) or (who == "positra" and len(times) < 3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - imports) * 1024 / values.nbytes
    print(json.dumps({"seconds": float(np.median(times[1:] or times)), "memory": peak}))


def run(case: str, who: str) -> dict[str, float]:
    peer = [
        "uv",
        "run",
        "-q",
        "--isolated",
        "--no-project",
        "--python",
        "3.11",
        *(f"--with={p}" for p in PEERS.get(who, [])),
    ]
    command = [*([sys.executable] if who == "positra" else [*peer, "python"]), __file__, case, who]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def main() -> None:
    from harness import row

    row("Work", "Positra", "Peer", "Its time", "Ratio", "Peak memory over input, ours and theirs", header=True)
    for title, case, peer in CASES:
        ours, theirs = run(case, "positra"), run(case, peer)
        memory = f"{ours['memory']:.2f}, {theirs['memory']:.2f}" * (case == "voxels")
        ratio = f"{theirs['seconds'] / ours['seconds']:,.1f}"
        row(title, f"{ours['seconds'] * 1e3:,.3g} ms", peer, f"{theirs['seconds'] * 1e3:,.0f} ms", ratio, memory)
    peers = {"statsmodels": theirs["seconds"]}
    if shutil.which("Rscript"):
        with tempfile.TemporaryDirectory() as folder:
            scans, values = scans_and_values("test")
            scans.assign(y=values[:, 0]).to_csv(path := Path(folder, "trial.csv"))
            peers["lme4"] = float(subprocess.check_output(["Rscript", "-e", LME4 % path], text=True))
    times = {"called alone": ours["seconds"], "among a trial's 340": run("tests", "positra")["seconds"] / 340}
    for (how, seconds), (peer, slow) in [(a, b) for a in times.items() for b in peers.items()][1:]:
        row(
            f"One trial test, {how}",
            f"{seconds * 1e3:.3g} ms",
            peer,
            f"{slow * 1e3:.0f} ms",
            f"{slow / seconds:,.0f}",
            "",
        )


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
