"""A longitudinal amyloid cohort, scanned with PiB and florbetapir. No value in it comes from a real person."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.uptake.centiloid import centiloid_equation
from positra.uptake.regions import LABELS, PREFIX, SUMMARIES, SUMMARY_COLUMN, region_group

MAX_SUBJECTS = 100_000
TRACERS = "PiB", "florbetapir"
PIPELINE, REFERENCE = "pup", "cerebellar-cortex"
_RISE_YEARS = 6.0  # the logistic's scale: about 5 Centiloids a year at the steepest

# Relative to the summary: amyloid signal, years by which it comes earlier, and signal from white matter.
_KINDS = {"summary cortex": (1.0, 0.0, 1.0), "other cortex": (0.8, -2.0, 1.0), "subcortical": (0.3, -4.0, 2.2)}
_SPECIAL = {
    "precuneus": (1.25, 3.0, 0.9),
    "posteriorcingulate": (1.15, 3.0, 1.3),
    "isthmuscingulate": (1.0, 2.0, 1.2),
    "rostralanteriorcingulate": (1.15, 2.0, 1.2),
    "medialorbitofrontal": (1.1, 2.0, 1.0),
    "bankssts": (1.05, 2.0, 1.6),
    "accumbens_area": (1.2, 0.0, 1.4),
    "putamen": (0.85, -3.0, 1.8),
    "caudate": (0.65, -3.0, 1.6),
    "hippocampus": (0.08, -4.0, 1.5),
    **dict.fromkeys(["precentral", "postcentral", "cuneus", "lingual", "pericalcarine"], (0.5, -6.0, 1.2)),
    **dict.fromkeys(["entorhinal", "temporalpole", "parahippocampal"], (0.35, -3.0, 0.8)),
}


@dataclass(frozen=True, eq=False)
class SimulatedCohort:
    """One row per scan in each table.

    Attributes
    ----------
    scans : DataFrame
        ``subject``, ``tracer``, ``day``, ``age``, ``sex``, ``apoe``, ``cdr`` and 85 ``suvr_*`` columns.
    truth : DataFrame
        The true ``centiloid``, and the person's ``midpoint_age`` and ``plateau`` of accumulation.
    """

    scans: pd.DataFrame
    truth: pd.DataFrame


class _People(NamedTuple):
    age: Array
    sex: Array
    apoe: Array
    midpoint_age: Array
    plateau: Array


def simulate_cohort(subjects: int = 1000, *, rng: int | np.random.Generator = 0) -> SimulatedCohort:
    """Simulate an ageing cohort that moves from PiB to florbetapir, with some head-to-head pairs.

    Most people never accumulate amyloid, and the rest follow a logistic curve, so SUVR is bimodal. The summary
    follows PUP's Centiloid equations. Florbetapir has less amyloid signal and more from white matter, by amounts
    that differ among regions.
    """
    if not 20 <= subjects <= MAX_SUBJECTS:
        raise InputError(f"{subjects} subjects cannot be simulated. Give from 20 to {MAX_SUBJECTS:,}.")
    rng = np.random.default_rng(rng)
    apoe = rng.random(subjects) < 0.35
    people = _People(
        rng.normal(68, 9, subjects).clip(42, 92),
        rng.random(subjects) < 0.56,
        apoe,
        rng.normal(np.where(apoe, 69, 77), 8),
        rng.normal(105, 18, subjects).clip(50) * (rng.random(subjects) < np.where(apoe, 0.7, 0.3)),
    )
    subject, day, tracer = _schedule(subjects, rng)
    person = _People(*(trait[subject] for trait in people))
    age = person.age + day / 365.25
    burden = person.plateau * expit((age - person.midpoint_age) / _RISE_YEARS)
    impaired = rng.logistic(size=subjects)[subject] + burden / 30 > 3
    scans = {
        "subject": [f"sub-{number + 1:04}" for number in subject],
        "tracer": np.array(TRACERS)[tracer].tolist(),
        "day": day,
        "age": age.round(2),
        "sex": person.sex.astype(int),
        "apoe": person.apoe.astype(int),
        "cdr": 0.5 * impaired,
        "pipeline": PIPELINE,
        "reference": REFERENCE,
        "simulated": "yes",
    }
    regional = _suvr(subject, tracer, age, person, rng)
    columns = dict(zip([PREFIX + name for name in LABELS], regional.T.round(4), strict=True))
    table = pd.DataFrame(scans | {SUMMARY_COLUMN: (regional @ _summary_weights()).round(4)} | columns)
    truth = {"centiloid": burden, "midpoint_age": person.midpoint_age, "plateau": person.plateau}
    return SimulatedCohort(table, table[["subject", "tracer", "day"]].assign(**truth))


def _schedule(subjects: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Each scan's person, day and tracer. The study moves to florbetapir in its ninth year, give or take."""
    visits = rng.choice(np.arange(1, 7), subjects, p=[0.38, 0.27, 0.18, 0.1, 0.05, 0.02])
    subject, first = np.repeat(np.arange(subjects), visits), np.repeat(visits.cumsum() - visits, visits)
    elapsed = rng.gamma(5.3, 3.35 / 5.3, len(subject)).clip(0.75).cumsum()
    years = elapsed - elapsed[first]
    tracer = (rng.uniform(0, 11, subjects) + rng.normal(0, 1.5, subjects))[subject] + years > 9.5
    day = np.rint(years * 365.25).astype(int)
    switch = tracer & (~np.roll(tracer, 1) | (years == 0))
    twin = np.flatnonzero(switch & (rng.random(len(subject)) < 0.22))  # PiB once more, soon after
    subject, tracer = np.append(subject, subject[twin]), np.append(tracer, np.zeros(len(twin), bool))
    day = np.append(day, day[twin] + rng.integers(1, 80, len(twin)))
    order = np.lexsort((day, subject))
    return subject[order], day[order], tracer[order].astype(int)


def _summary_weights() -> Array:
    return np.array(
        [sum((label in group) / len(group) for group in SUMMARIES[PIPELINE]) / 4 for label in LABELS.values()]
    )


def _suvr(subject: Array, tracer: Array, age: Array, person: _People, rng: np.random.Generator) -> Array:
    weights, count, anatomy = _summary_weights(), subject[-1] + 1, np.random.default_rng(1)  # the same in every cohort
    kinds = [name.split("_", 2 if name.startswith("ctx") else 1)[-1] for name in LABELS]
    traits = np.array(
        [_SPECIAL.get(kind, _KINDS[region_group(name)]) for kind, name in zip(kinds, LABELS, strict=True)]
    )
    pair = np.unique(kinds, return_inverse=True)[1]

    def scatter(source: np.random.Generator, *shape: int) -> Array:
        """Unit variance, mostly shared by the two sides."""
        return 0.9 * source.normal(size=(*shape, pair.max() + 1))[..., pair] + 0.44 * source.normal(
            size=(*shape, len(pair))
        )

    lead, white = traits[:, 1] - traits[:, 1] @ weights, traits[:, 2]
    gain = traits[:, 0] * (1 + 0.07 * scatter(anatomy, 2))
    floor = np.array([[0.12], [0.2]]) * white + 0.035 * scatter(anatomy, 2) + 0.04 * scatter(anatomy)
    anchors = np.array([centiloid_equation(name, PIPELINE, REFERENCE).to_suvr([0, 100]) for name in TRACERS])
    gain *= np.diff(anchors) / 100 / (gain @ weights)[:, None]
    floor += anchors[:, :1] - (floor @ weights)[:, None]

    own_lead = lead + 1.5 * scatter(rng, count)[subject]
    burden = person.plateau[:, None] * expit(((age - person.midpoint_age)[:, None] + own_lead) / _RISE_YEARS)
    values = floor[tracer] + gain[tracer] * burden * (1 + 0.08 * scatter(rng, count))[subject]
    values += 0.035 * scatter(rng, count)[subject]  # anatomy, which both tracers see
    retention = rng.normal(size=(2, count)) + 0.7 * rng.normal(size=count)  # in white matter, partly each tracer's own
    values += (np.array([0.018, 0.04])[tracer] * retention[tracer, subject])[:, None] * white
    noise = np.array([0.018, 0.024])[tracer, None]
    values *= 1 + noise * rng.normal(size=(len(subject), 1)) + noise * rng.normal(size=values.shape)
    left, right = (list(LABELS).index(f"{side}_cerebellum_cortex") for side in ("left", "right"))
    values[:, left] = 1 + 0.008 * rng.normal(size=count)[subject] + 0.006 * rng.normal(size=len(subject))
    values[:, right] = 2 - values[:, left]
    return values
