"""Age, sex and APOE, as studies write them."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from positra.core.curves import plain_name
from positra.core.errors import InputError, InputWarning
from positra.io.columns import days, labels
from positra.io.files import FilePath
from positra.io.tables import Table, read_table

ROLES = {
    "subject": ["participant_id", "subject_id", "RID", "OASISID", "PTID", "sub_id", "participant", "sub", "subj", "id"],
    "date": ["SCANDATE", "EXAMDATE", "acq_time"],
    "day": ["days", "days_from_entry", "days_from_baseline"],
    "years": ["years_bl", "years_from_baseline"],
    "visit": ["VISCODE2", "VISCODE", "session_id", "session"],
    "age": ["age_at_scan", "AgeatEntry", "age_years"],
    "sex": ["gender", "PTGENDER"],
    "apoe": ["APOE4", "apoe_e4", "apoe4_carrier", "apoe_genotype"],
    "cdr": ["CDGLOBAL", "CDRTOT", "cdr_global"],
}


def read_roles(table: Table, named: Mapping[str, str]) -> pd.DataFrame:
    """The columns that play one of the `ROLES`, under its name. Sex and APOE are still text."""
    found = {}
    for role, others in ROLES.items():
        if (column := table.column(named[role]) if role in named else table.find(role, *others)) is None:
            continue
        if role in ("day", "years", "age", "cdr"):
            unit = plain_name(table.unit(column) or "")
            wanted = "days" if role == "day" else "years"
            if unit and role != "cdr" and unit[0] != wanted[0]:
                raise InputError(f"{table.path}: {table.header[column]!r} is in another unit. Give {role} in {wanted}.")
            found[role] = table.numbers([column])[0]
        else:
            found[role] = days(table, column) if role == "date" else np.array(labels(table, column), object)
    return pd.DataFrame(found, index=range(len(table.rows)))


def add_participants(scans: pd.DataFrame, path: FilePath, named: Mapping[str, str]) -> pd.DataFrame:
    """Join each person's age, sex and APOE, from their earliest row. Age is moved on to the day of each scan."""
    table = read_table(path, {named.get("subject", "subject"): ["subject", *ROLES["subject"]]}, whole=True)
    people = read_roles(table, {role: name for role, name in named.items() if table.find(name) is not None})
    people = people.sort_values([name for name in ("date", "day") if name in people] or ["subject"], kind="stable")
    if "age" in people:  # an age goes with the time of its own row
        people.loc[people["age"].isna(), people.columns.intersection(["date", "day"])] = np.nan
    people = people.groupby(people["subject"].map(_person, na_action="ignore")).first()
    keys = scans["subject"].map(_person)
    if not keys.isin(people.index).any():
        raise InputError(
            f"{path}: it shares no subject with the scans, such as {scans['subject'].iloc[0]!r}. Check the IDs."
        )
    joined = people.reindex(keys).set_axis(scans.index)
    if "age" in joined and "age" not in scans and "day" in scans:
        if dated := "date" in joined and "date" in scans:
            joined["age"] += (scans["date"] - joined["date"]) / 365.25
        else:
            joined["age"] += (scans["day"] - joined.get("day", 0)) / 365.25
        if not dated and "date" in scans:
            message = f"{path}: its ages have no date, and are taken as those at each person's first scan."
            warnings.warn(message, InputWarning, stacklevel=3)
    return scans.join(joined[[name for name in ("age", "sex", "apoe") if name in joined and name not in scans]])


def _person(label: str) -> str:
    return label.casefold().removeprefix("sub-")
