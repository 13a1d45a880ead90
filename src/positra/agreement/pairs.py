"""Head-to-head pairs of scans, and who is in each part of the cohort."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact, ttest_ind_from_stats

from positra.core.typing import Array


def pair_scans(cohort: pd.DataFrame, tracers: Sequence[str], within_days: float) -> Array:
    """Row positions, shape (n_pairs, 2), of one person's scans with each tracer. The nearest pair off first."""
    scans = cohort[["subject", "tracer", "day"]].assign(row=np.arange(len(cohort)))
    first, second = (scans[scans["tracer"] == tracer] for tracer in tracers)
    options = first.merge(second, on="subject")
    options["gap"] = (options["day_x"] - options["day_y"]).abs()
    options = options[options["gap"] <= within_days].sort_values(["gap", "day_x", "day_y"], kind="stable")
    pairs, used = [], set[int]()
    for pair in options[["row_x", "row_y"]].to_numpy().tolist():
        if used.isdisjoint(pair):
            used.update(pair)
            pairs.append(pair)
    return np.array(sorted(pairs), np.intp).reshape(-1, 2)


def demographics(paired: pd.DataFrame, training: pd.DataFrame, tracers: Sequence[str]) -> pd.DataFrame:
    """Each trait in the pairs, and in the training scans of people who had one tracer or both.

    Age and CDR count by scan, sex and APOE by person. Age has Welch's t test and the others Fisher's exact test,
    against the pairs and against the other tracer. Repeated scans make the tests by scan too liberal.
    """
    both = training.groupby("subject")["tracer"].transform("nunique") > 1
    parts, others = {"head-to-head": paired}, {}
    for kind, people in (("only", ~both), ("of both", both)):
        for tracer, other in (tracers, tracers[::-1]):
            if len(part := training[people & (training["tracer"] == tracer)]):
                parts[f"{tracer} {kind}"], others[f"{tracer} {kind}"] = part, f"{other} {kind}"
    rows = []
    for trait in (name for name in ("age", "sex", "apoe", "cdr") if name in training):
        values = {name: _trait(part, trait) for name, part in parts.items()}
        for name, part in parts.items():
            own, row = (
                values[name],
                {"trait": trait, "cohort": name, "people": part["subject"].nunique(), "scans": len(part)},
            )
            row |= {"mean": own.mean(), "sd": own.std() if trait == "age" else np.nan}
            for column, against in (("p_pairs", "head-to-head"), ("p_other_tracer", others.get(name))):
                row[column] = _p(own, values[against], trait) if against in values and against != name else np.nan
            rows.append(row)
    return pd.DataFrame(rows, columns=["trait", "cohort", "people", "scans", "mean", "sd", "p_pairs", "p_other_tracer"])


def _trait(scans: pd.DataFrame, trait: str) -> pd.Series:
    values = (scans.drop_duplicates("subject") if trait in ("sex", "apoe") else scans)[trait].dropna()
    return values if trait == "age" else (values > 0).astype(float)


def _p(first: pd.Series, second: pd.Series, trait: str) -> float:
    if trait != "age":
        return float(fisher_exact([[int(x.sum()), int(len(x) - x.sum())] for x in (first, second)]).pvalue)
    if min(len(first), len(second)) < 2 or not first.std() + second.std() > 0:
        return np.nan
    moments = [value for x in (first, second) for value in (x.mean(), x.std(), len(x))]
    return float(ttest_ind_from_stats(*moments, equal_var=False).pvalue)
