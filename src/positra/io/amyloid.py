"""Cohorts of amyloid scans, one row per scan, from tables in any known layout."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations

import pandas as pd

from positra.core.errors import InputError, InputWarning, blame
from positra.io.columns import require_filled
from positra.io.files import FilePath
from positra.io.layouts import PUP_ID, Layout
from positra.io.people import ROLES, add_participants, read_roles
from positra.io.tables import read_table
from positra.uptake.regions import PREFIX, region_of
from positra.uptake.tracers import standard_tracer
from positra.uptake.traits import code_apoe, code_sex

_ORIGIN = "day_zero"


def load_cohort(
    *paths: FilePath,
    participants: FilePath | None = None,
    features: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    tracer: str | None = None,
    rsf: bool = False,
) -> pd.DataFrame:
    """Read tables of SUVR from ``positra suvr``, ADNI (UC Berkeley), OASIS-3 (PUP) or elsewhere, as one.

    Parameters
    ----------
    participants : path, optional
        A table of people, with age, sex and APOE.
    features : sequence of str, optional
        Names or globs. The default is the columns that name a FreeSurfer region or the summary, or else ``*suvr*``.
    columns : mapping of str to str, optional
        The title of a column that is not found by itself, as in ``{"subject": "Code", "date": "When"}``.
    tracer : str, optional
        For a table that names none.
    rsf : bool
        Take PUP's values with partial-volume correction.

    Returns
    -------
    DataFrame
        ``subject``, ``tracer``, and whichever of these the tables give: ``day`` (dates become days since the
        person's first scan), ``visit``, ``age`` at the scan, ``sex``, ``apoe``, ``cdr``, ``pipeline``,
        ``reference`` and so on. Regions are named as in ``suvr_ctx_lh_precuneus``, and the names of all features
        are in ``attrs["features"]``.
    """
    named = dict(columns or {})
    if unknown := [role for role in named if role not in (*ROLES, "tracer")]:
        raise InputError(f"no column has the role {unknown[0]!r}. Use tracer, {', '.join(ROLES)}.")
    parts = [_read(path, features, named, tracer, rsf) for path in paths]
    names = list(dict.fromkeys(name for _, own in parts for name in own))
    with blame(", ".join(map(str, paths))):
        if len({"date" in part for part, _ in parts}) > 1:
            raise InputError("some of these tables have dates and some do not. Give all the same kind of time.")
        _check_origins([part for part, _ in parts])
        scans = pd.concat([part for part, _ in parts], ignore_index=True).copy()
        scans["subject"] = scans["subject"].groupby(scans["subject"].str.casefold()).transform("first")
        if (repeated := scans.duplicated()).any():
            warnings.warn(
                f"{paths[0]}: {repeated.sum()} rows repeat others, and are left out.", InputWarning, stacklevel=2
            )
            scans = scans[~repeated].reset_index(drop=True)
        if "date" in scans:
            scans["day"] = scans["date"] - scans.groupby("subject")["date"].transform("min")
            scans[_ORIGIN] = "first scan in this table"
        _age_at_scan(scans)
    if participants is not None:
        scans = add_participants(scans, participants, named)
    with blame(participants or paths[0]):
        for trait, code in (("sex", code_sex), ("apoe", code_apoe)):
            if trait in scans:  # often written in a person's first row only
                coded = code(scans[trait])
                scans[trait] = coded.fillna(coded.groupby(scans["subject"]).transform("first"))
    front = [name for name in ("subject", "tracer", "day") if name in scans]
    scans = scans[[*front, *(name for name in scans if name not in {*front, *names, "date"}), *names]]
    scans.attrs["features"] = names
    return scans


def _read(
    path: FilePath, patterns: Sequence[str], named: Mapping[str, str], tracer: str | None, rsf: bool
) -> tuple[pd.DataFrame, list[str]]:
    table = read_table(path, {named.get("subject", "subject"): [*ROLES["subject"], PUP_ID]}, whole=True)
    layout = Layout(table, table.column(named["tracer"]) if "tracer" in named else None)
    optional = {
        role: name for role, name in named.items() if role not in ("age", "sex", "apoe") or table.find(name) is not None
    }
    scans = read_roles(table, optional)
    if pup := layout.pup_scans():
        scans = scans.drop(columns="date", errors="ignore")
        scans = scans.assign(subject=[scan[0] for scan in pup], day=[float(scan[2]) for scan in pup])
    require_filled(table, next(iter(table.found.values())), scans["subject"])
    if "years" in scans:
        scans = scans.assign(day=scans.get("day", scans["years"] * 365.25)).drop(columns="years")
    if "day" in scans and "date" not in named:
        scans = scans.drop(columns="date", errors="ignore")
    if (tracers := layout.tracers()) is None and tracer is None:
        raise InputError(f"{path}: nothing says which tracer each scan used. Add a column named tracer.")
    scans["tracer"] = tracers or standard_tracer(tracer or "")
    require_filled(table, layout.tracer_column or table.find("tracer") or 0, scans["tracer"])

    picked = (
        table.columns(patterns) if patterns else list(layout.regions(rsf=rsf).values()) or table.columns(["*suvr*"])
    )
    regions = [region_of(table.header[i]) for i in picked]
    names = [
        PREFIX + r if r and regions.count(r) == 1 else table.header[i] for i, r in zip(picked, regions, strict=True)
    ]
    if both := [name for name in names if name in scans]:
        raise InputError(f"{path}: {both[0]!r} cannot be a feature. Pick only columns of SUVR.")
    scans = scans.assign(**layout.stated(picked))
    for name in ("simulated", _ORIGIN):
        if (marked := table.find(name)) is not None:
            scans[name] = table.texts(marked)
    if (
        "age" in scans
        and "day" in scans
        and "age" not in named
        and table.find("age", *ROLES["age"]) == table.find("AgeatEntry")
    ):
        scans["age"] += scans["day"] / 365.25
    scans = scans.join(pd.DataFrame(layout.suvr(picked), columns=names))
    if (failed := layout.failed()).any():
        message = f"{path}: {failed.sum()} scans failed ADNI's quality check (qc_flag 0 or -2), and are left out."
        warnings.warn(message, InputWarning, stacklevel=3)
    return scans[~failed], names


def _check_origins(parts: list[pd.DataFrame]) -> None:
    """Days that were counted from one table's first scan say nothing of when another table's scans were made."""
    people = [set(part["subject"].str.casefold()) for part in parts]
    for (i, first), (j, second) in combinations(enumerate(people), 2):
        if first & second and (_ORIGIN in parts[i] or _ORIGIN in parts[j]):
            raise InputError(
                "these tables share people, but each counts days from its own first scan. Give the original tables "
                "with their dates, all in one command."
            )


def _age_at_scan(scans: pd.DataFrame) -> None:
    """An age that stands still over the years is that at baseline, so time is added to it."""
    if "age" in scans and "day" in scans:
        person = scans.groupby("subject")
        since = scans["day"] - person["day"].transform("min")
        if (since > 400).any() and (person["age"].nunique() <= 1).all():
            scans["age"] = person["age"].transform("first") + since / 365.25
