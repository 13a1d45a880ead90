"""Two studies end to end: the public sarcomas, and conversion in the simulated cohort beside the best possible.

    uv run python benchmarks/predict_studies.py [--only sarcoma conversion]

The best possible AUROC of a feature set is estimated by the best of three learners, trained on one cohort of 60,000
people and tested on another.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from harness import options, row, wanted
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import positra
from positra.predict.conversion import ConversionCohort, conversion_studies

DATA = Path(os.environ.get("POSITRA_DATA", Path(__file__).parents[2] / "shared" / "data")) / "oncology/sts_pet"
EQUATIONS = {name: positra.centiloid_equation(name, "pup", "cerebellar-cortex") for name in ("PiB", "florbetapir")}


def interval(line: pd.Series) -> str:
    return f"{line['value']:.3f} ({line['lower']:.2f} to {line['upper']:.2f})"


def sarcoma(folder: Path) -> None:
    table = pd.read_csv(DATA / "outcomes.csv")
    for column, pattern in (("image", "PET_image*"), ("mask", "PET_mask*")):
        table[column] = [next((DATA / "nifti" / name).glob(pattern)) for name in table["patient"]]
    table.to_csv(folder / "cohort.csv", index=False)
    models = "elastic-net multi-metric svm-rbf svm-poly network"
    for command in (
        "radiomics cohort.csv --unit SUV -o features",
        "predict train features/features.tsv --outcome lung_metastasis --id patient --compare SUVmax=suv_max "
        f"--model {models} -o fit",
    ):
        subprocess.run(
            [Path(sys.executable).with_name("positra"), *command.split()], cwd=folder, check=True, stdout=sys.stderr
        )
    found = (
        pd.read_csv(folder / "fit/metrics.tsv", sep="\t").query("measure == 'auroc'").set_index(["model", "features"])
    )
    row("Model", "All features", "SUVmax alone", header=True)
    for model in models.split():
        row(model, *(interval(found.loc[model, name]) for name in ("all", "SUVmax")))
    features = pd.read_csv(folder / "features/features.tsv", sep="\t")
    row("SUVmax itself, without a model", "", f"{roc_auc_score(features['lung_metastasis'], features['suv_max']):.3f}")


def cohort(people: int, seed: int) -> tuple[ConversionCohort, pd.DataFrame]:
    """The cohort, and its people with a label."""
    simulated = positra.simulate_cohort(people, rng=seed)
    found = positra.conversion_cohort(
        simulated.scans, {k: one.cutoff for k, one in EQUATIONS.items()}, equations=EQUATIONS
    )
    return found, found.table.dropna(subset="converter")


def conversion() -> None:
    (example, labelled), (_, large), (_, fresh) = cohort(1000, 0), cohort(60_000, 1), cohort(60_000, 2)
    classes, times = conversion_studies(example, models=["elastic-net", "network"])
    print(f"{labelled['converter'].sum():.0f} converters of {len(labelled)}; {len(example.table)} with a time")
    row("Features", "Model", "Held-out AUROC", "In 60,000 new people", "Best possible", header=True)
    for name, columns in reversed(example.feature_sets.items()):
        learners = (
            LogisticRegression(),
            HistGradientBoostingClassifier(learning_rate=0.03, max_depth=4, max_iter=300),
            MLPClassifier([32], alpha=0.1, max_iter=40, random_state=0),
        )
        fits = (make_pipeline(StandardScaler(), one).fit(large[columns], large["converter"]) for one in learners)
        best = max(roc_auc_score(fresh["converter"], fit.predict_proba(fresh[columns])[:, 1]) for fit in fits)
        for one in (one for one in [*classes.candidates, *times.candidates] if one.feature_set == name):
            line = one.validation.table().set_index("measure").loc["auroc"]
            new = roc_auc_score(fresh["converter"], one.predictor.scores(fresh))
            row(name, one.model + ", time" * (one in times.candidates), interval(line), f"{new:.3f}", f"{best:.3f}")


if __name__ == "__main__":
    arguments = options(__doc__, 1)
    if wanted("sarcoma", arguments):
        with tempfile.TemporaryDirectory() as scratch:
            sarcoma(Path(scratch))
    if wanted("conversion", arguments):
        conversion()
