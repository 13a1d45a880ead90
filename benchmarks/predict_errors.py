"""Is the validation honest? AUROC and coverage on noise, and what the default makes of a known signal.

    uv run python benchmarks/predict_errors.py [--only default models signal]

Tables have 150 rows and 300 features. With repeated scans, they are 50 people with three much alike scans each.
The default runs whole, on --scans tables. Each other model runs one repeat of its 10 folds, on a fifth as many.
"""

import sys
from pathlib import Path

import numpy as np
from harness import in_parallel, options, row, wanted
from sklearn.metrics import roc_auc_score

import positra
from positra.predict.catalogue import BASELINE, MODELS
from positra.predict.features import Coding
from positra.predict.outcome import Outcome
from positra.predict.predictor import Recipe, Rows
from positra.predict.validation import Plan, ranks

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from prediction_data import shifted


def whole(job: tuple[int, float, int]) -> list[float]:
    """The estimate, the truth, whether each kind of interval covers it, our width, and whether the three lead."""
    seed, shift, scans = job
    study = positra.train_predictor(shifted(seed, 150, 300, shift, scans), "y", seed=seed)
    found, fresh = study.candidates[0].validation, shifted(seed + 10**6, 4000, 300, shift)
    value, lower, upper = found.table().iloc[0, 1:]
    truth = roc_auc_score(fresh.y, study.predictor.scores(fresh)) if shift else 0.5
    plain = 1.96 * np.sqrt(found.fixed_variance("auroc", found.ranks["auroc"].influence))
    leading = set(study.candidates[0].importance["name"][:3]) == {"f0", "f1", "f2"}
    return [value, truth, lower <= truth <= upper, abs(value - truth) <= plain, upper - lower, leading, value >= 0.8]


def estimate(job: tuple[int, str, int]) -> float:
    seed, name, scans = job
    table, subject = shifted(seed, 150, 300, 0, scans), np.arange(150) // scans
    outcome, coding = (
        Outcome("binary", table["y"].to_numpy(float), np.zeros(150)),
        Coding.learn(table, table.columns[:300]),
    )
    data = Rows(coding.matrix(table), None, outcome, subject)
    plan = Plan.draw(data, outcome.strata(subject), "k-fold", 10, 1, 0.5, None, seed)
    return ranks(outcome, plan.test(Recipe(MODELS[name](), coding), data, plan.main))["auroc"].value


def main() -> None:
    arguments = options(__doc__, 200)
    seeds = range(arguments.seed, arguments.seed + arguments.scans)
    kinds = {
        "default on noise": (0, 1, seeds),
        "default on noise, repeated scans": (0, 3, seeds),
        "signal": (1, 1, seeds[::2]),
    }
    row(
        "Tables",
        "Count",
        "AUROC",
        "Truth",
        "Covered",
        "By DeLong alone",
        "Width",
        "The three lead",
        "0.8 or more",
        header=True,
    )
    for name, (shift, scans, own) in kinds.items():
        if wanted(name, arguments):
            means = np.mean(in_parallel(whole, [(seed, shift, scans) for seed in own], arguments.processes), axis=0)
            row(name, len(own), *map(format, means, [".3f", ".3f", ".1%", ".1%", ".2f", ".0%", ".0%"]))
    if wanted("models", arguments):
        row("Model", "Noise (SE)", "With repeated scans (SE)", header=True)
        for name in (name for name in MODELS if name != BASELINE):
            found = [
                in_parallel(estimate, [(s, name, scans) for s in seeds[::5]], arguments.processes) for scans in (1, 3)
            ]
            row(name, *(f"{np.mean(x):.3f} ({np.std(x, ddof=1) / np.sqrt(len(x)):.3f})" for x in found))


if __name__ == "__main__":
    main()
