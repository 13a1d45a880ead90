"""The head-to-head comparison of harmonization methods (Yang et al. 2024)."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from positra.agreement.pairs import demographics, pair_scans
from positra.core.errors import InputError, blame
from positra.core.typing import Array
from positra.harmonize.candidates import CROSS_SECTIONAL, Equations, candidates, two_tracers
from positra.stats.icc import intraclass
from positra.uptake.regions import SUMMARY, region_group

MIN_PAIRS = 5
_BLOCKS = 40


@dataclass(frozen=True, eq=False)
class Agreement:
    """How two tracers agree in paired scans, under each method.

    Attributes
    ----------
    ranking : DataFrame
        The best method first, by mean ICC2 over the regions. ``behind`` is how far it lies below the best, with
        95% limits over people; it is ``tied`` if those include zero.
    regions : DataFrame
        ICC2 and ICC3 with 95% limits, bias (the second tracer less the first) and MAE, by method and feature.
    tests : DataFrame
        Paired t tests between methods, with Bonferroni's correction within each region group and measure.
    pairs, demographics : DataFrame
    values : dict of str to ndarray, shape (n_features, n_pairs, 2)
        The harmonized pairs.
    """

    tracers: list[str]
    features: list[str]
    ranking: pd.DataFrame
    regions: pd.DataFrame
    tests: pd.DataFrame
    pairs: pd.DataFrame
    demographics: pd.DataFrame
    values: dict[str, Array]
    descriptions: dict[str, str]
    n_training: int
    within_days: float


def compare_tracers(
    cohort: pd.DataFrame,
    *,
    features: Sequence[str] | None = None,
    tracers: Sequence[str] | None = None,
    within_days: float = 90.0,
    methods: Sequence[str] | None = None,
    equations: Equations | None = None,
    summary: str = "pup",
    seed: int = 0,
) -> Agreement:
    """Train each method on the unpaired scans, and measure agreement in the paired ones.

    Parameters
    ----------
    cohort : DataFrame
        One row per scan: ``subject``, ``tracer``, ``day``, the features, and any of ``age``, ``sex`` (0 or 1),
        ``apoe`` (0 or 1) and ``cdr``. See `load_cohort`.
    features : sequence of str, optional
        The default is the ``suvr_*`` columns.
    methods : sequence of str, optional
        The default is all that can run. ``"raw"`` is always included.
    equations : mapping of tracer to CentiloidEquation, optional
    summary : {"pup", "adni"}
        Whose summary regions form the group ``summary cortex``.

    Notes
    -----
    The ranking uses ICC2 because it counts an offset, as ICC3 does not, and cannot be improved by shrinking the
    scale, as MAE can.
    """
    adjusted = any(name == "gam" or name.endswith("covariates") for name in methods or CROSS_SECTIONAL)
    cohort, features, tracers = two_tracers(cohort, features, tracers, covariates=adjusted)
    pairs = pair_scans(cohort, tracers, within_days)
    subjects = cohort["subject"].to_numpy()[pairs[:, 0]]
    if len(set(subjects)) < MIN_PAIRS:
        raise InputError(
            f"{len(set(subjects))} people had {' and '.join(tracers)} within {within_days:g} days, and agreement "
            f"needs {MIN_PAIRS} or more. Check the subjects and dates, or allow more days."
        )
    paired, training = cohort.iloc[pairs.ravel()], cohort.drop(pairs.ravel())
    values, descriptions = {}, {}
    for name, model in candidates(methods, CROSS_SECTIONAL, cohort, features, equations=equations, seed=seed).items():
        learns = name not in ("raw", "centiloid")
        if learns and (few := [tracer for tracer in tracers if (training["tracer"] == tracer).sum() < 3]):
            raise InputError(
                f"{name} learns from scans outside the pairs, and {few[0]} has fewer than three. Add unpaired "
                "scans, or compare only the methods raw and centiloid."
            )
        with blame(f"training {name}"):
            harmonized = model.fit(training if learns else cohort).transform(paired)
        values[name], descriptions[name] = harmonized.to_numpy().T.reshape(len(features), -1, 2), model.methods()

    groups = np.array([region_group(name, summary) for name in features])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a feature may have no complete pair
        regions = {name: _measure(both, features, groups) for name, both in values.items()}
        ranking, tests = _rank(values, regions, groups, subjects), _tests(values, regions, groups)
    gaps = np.diff(cohort["day"].to_numpy(float)[pairs])[:, 0]
    return Agreement(
        tracers,
        features,
        ranking,
        pd.concat(regions, names=["method"]).reset_index("method").reset_index(drop=True),
        tests,
        pd.DataFrame({"subject": subjects, "gap_days": gaps}),
        demographics(paired, training, tracers),
        values,
        descriptions,
        len(training),
        within_days,
    )


def _measure(both: Array, features: list[str], groups: Array) -> pd.DataFrame:
    forms, difference = intraclass(both), both[..., 1] - both[..., 0]
    table = {"name": features, "group": groups, "pairs": np.isfinite(difference).sum(axis=1)}
    for name in ("ICC2", "ICC3"):
        table |= {name: forms[name].value, f"{name}_lower": forms[name].lower, f"{name}_upper": forms[name].upper}
    return pd.DataFrame(table | {"bias": np.nanmean(difference, axis=1), "MAE": np.nanmean(abs(difference), axis=1)})


def _rank(values: dict[str, Array], regions: dict[str, pd.DataFrame], groups: Array, subjects: Array) -> pd.DataFrame:
    """The limits come from a jackknife over people, since regions of one person are far from independent."""
    usable = np.all([np.isfinite(table["ICC2"]) for table in regions.values()], axis=0)
    regional = usable & (groups != SUMMARY) if (usable & (groups != SUMMARY)).any() else usable
    if not regional.any():
        raise InputError("no feature varies among the paired scans, so there is no agreement to measure.")
    measures, rows = ["ICC2", "ICC3", "bias", "MAE"], []
    for name, table in regions.items():
        rows.append({"method": name} | table.loc[regional, measures].mean().to_dict())
        if (groups == SUMMARY).any():
            rows[-1] |= table.loc[groups == SUMMARY, measures].mean().add_prefix("summary_").to_dict()
    ranking = pd.DataFrame(rows).sort_values("ICC2", ascending=False, kind="stable", ignore_index=True)

    block = np.unique(subjects.astype(str), return_inverse=True)[1] % _BLOCKS
    count, ordered = block.max() + 1, np.array([values[name][regional] for name in ranking["method"]])
    left_out = np.array([np.nanmean(intraclass(ordered[:, :, block != b])["ICC2"].value, axis=1) for b in range(count)])
    margin = stdtrit(count - 1, 0.975) * np.sqrt(count - 1) * (left_out[:, :1] - left_out).std(axis=0)
    behind = ranking["ICC2"][0] - ranking["ICC2"]
    limits = {"behind": behind, "behind_lower": behind - margin, "behind_upper": behind + margin}
    return ranking.assign(**limits, tied=behind <= margin)


def _tests(values: dict[str, Array], regions: dict[str, pd.DataFrame], groups: Array) -> pd.DataFrame:
    """Over the regions of each group, and for the summary over the pairs' absolute errors."""
    families: dict[tuple[str, str], dict[str, Array]] = {}
    for k in np.flatnonzero(groups == SUMMARY)[:1]:
        families[SUMMARY, "MAE"] = {name: abs(np.diff(both[k]))[:, 0] for name, both in values.items()}
    chosen = {"all regions": groups != SUMMARY} | {str(name): groups == name for name in np.unique(groups)}
    for group, where in chosen.items():
        if where.sum() > 1 and group != SUMMARY and (group == "all regions" or (where != chosen["all regions"]).any()):
            for measure in ("ICC2", "ICC3", "MAE"):
                families[group, measure] = {name: table[measure].to_numpy()[where] for name, table in regions.items()}
    rows, couples = [], list(combinations(values, 2))
    for (group, measure), samples in families.items():
        for against, method in couples:
            change = samples[method] - samples[against]
            change = change[np.isfinite(change)]
            t = change.mean() / change.std(ddof=1) * np.sqrt(len(change)) if abs(change).sum() > 1e-10 else 0.0
            p = 2 * stdtr(len(change) - 1, -abs(t))
            rows.append((group, measure, method, against, len(change), change.mean(), t, p, min(p * len(couples), 1)))
    columns = ["group", "measure", "method", "against", "n", "difference", "t", "p", "p_bonferroni"]
    return pd.DataFrame(rows, columns=columns)
