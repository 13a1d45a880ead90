"""Age, sex and APOE, as studies write them."""

import re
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
_YES = {"1", "2", "yes", "y", "true", "carrier", "positive", "pos"}
_NO = {"0", "no", "n", "false", "noncarrier", "negative", "neg"}
_SEXES = {"m": 0.0, "male": 0.0, "man": 0.0, "f": 1.0, "female": 1.0, "woman": 1.0, "w": 1.0}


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


def code_sex(cells: pd.Series) -> pd.Series:
    """1 for female or for the higher of two codes, and 0 for the other."""
    words = cells.map(_word, na_action="ignore")
    seen = sorted(words.dropna().unique())
    if set(seen) <= set(_SEXES):
        return words.map(_SEXES).astype(float)
    if len(seen) > 2 or not all(word.isdecimal() for word in seen):
        raise InputError(
            f"sex is written as {', '.join(seen[:6])}. Use M and F, or two numbers, and n/a if it is unknown."
        )
    return words.map({word: float(i) for i, word in enumerate(seen)}).astype(float)


def code_apoe(cells: pd.Series) -> pd.Series:
    """1 for a carrier of e4 and 0 for anyone else, from a genotype, a count of alleles, or yes and no."""
    words, codes = cells.map(_word, na_action="ignore"), {}
    for word in words.dropna().unique():
        if not (genotype := re.fullmatch(r"([eε]?[234]){2}", word)) and word not in _YES | _NO:
            raise InputError(
                f"APOE is written as {word!r}. Use genotypes such as 3/4, counts of e4 alleles, or yes and no."
            )
        codes[word] = float("4" in word if genotype else word in _YES)
    if set(codes) == {"1", "2"}:
        raise InputError("APOE holds only 1 and 2, which could be counts or codes. Write yes and no.")
    return words.map(codes).astype(float)


def _word(cell: str) -> str:
    return re.sub(r"[\s/_-]|[.,]0+$", "", cell.casefold()) if not cell.startswith("-") else cell
