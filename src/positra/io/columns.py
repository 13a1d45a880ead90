"""Columns of a table of scans that are not plain numbers: labels, covariates and dates."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from dateutil import parser

from positra.core.errors import InputError, blame
from positra.core.typing import Array
from positra.io.files import existing
from positra.io.tables import MISSING, Table

_YEAR_LAST = re.compile(r"(\d\d?)[./-](\d\d?)[./-]\d\d(\d\d)?\b")
_WORDS = {"none", "-"}  # levels in a column of words, though they mark a gap in one of numbers


def labels(table: Table, column: int) -> list[str | None]:
    """A column as text, with None where a cell is missing."""
    return [None if cell.casefold() in MISSING - _WORDS else cell for cell in table.texts(column)]


def covariate(table: Table, column: int, categorical: bool = False) -> pd.Series:
    """A column as floats if most of its cells are numbers (all, if it is `categorical`), and otherwise as labels."""
    cells = [cell for cell in table.texts(column) if cell.casefold() not in MISSING]
    numeric = sum(bool(re.fullmatch(r"[+\-\N{MINUS SIGN}]?[\d.,\s]+([eE][+-]?\d+)?", cell)) for cell in cells)
    return pd.Series(table.numbers([column])[0] if (2 - categorical) * numeric >= len(cells) else labels(table, column))


def require_filled(table: Table, column: int, values: Sequence[object] | Array | pd.Series) -> None:
    """Refuse a column with a gap, naming the first."""
    if len(gaps := np.flatnonzero(pd.isna(np.asarray(values, object)))):
        raise InputError(
            f"{table.path}, line {table.lines[gaps[0]]}: {table.header[column]!r} is missing, as it is in "
            f"{len(gaps)} of {len(table.rows)} rows. Fill it in, or remove those rows."
        )


def paths(table: Table, column: int) -> list[Path]:
    """A column of files that exist. A relative path starts at the table's folder."""
    require_filled(table, column, labels(table, column))
    found = []
    for line, cell in zip(table.lines, table.texts(column), strict=True):
        with blame(f"{table.path}, line {line}"):
            found.append(existing(table.path.parent / cell.replace("\\", "/")))
    return found


def with_columns(table: Table, columns: Sequence[int], values: Array) -> pd.DataFrame:
    """The table's own text, with these columns replaced by `values` (rows by columns)."""
    replaced = dict(zip(columns, values.T, strict=True))
    frame = pd.DataFrame({i: replaced[i] if i in replaced else table.texts(i) for i in range(len(table.header))})
    return frame.set_axis(table.header, axis=1)


def days(table: Table, column: int) -> Array:
    """A column of dates as day numbers, with NaN for missing cells.

    Whether 01/02/2024 starts with the day is taken from the column's other dates, and never guessed.
    """
    cells = [cell or "" for cell in labels(table, column)]
    numeric = {line: match for line, cell in zip(table.lines, cells, strict=True) if (match := _YEAR_LAST.match(cell))}
    day_first, month_first = (any(int(match[i]) > 12 for match in numeric.values()) for i in (1, 2))
    for line, match in numeric.items():
        if day_first == month_first and int(match[1]) != int(match[2]):
            raise InputError(
                f"{table.path}, line {line}: the dates in {table.header[column]!r}, such as {match[0]}, do not show "
                "whether the day or the month comes first. Write them as 2024-12-31."
            )
    numbers = {cell: _day(cell, day_first) for cell in set(cells) if cell}
    for line, cell in zip(table.lines, cells, strict=True):
        if cell and numbers[cell] is None:
            raise InputError(
                f"{table.path}, line {line}: {cell!r} in column {table.header[column]!r} is not a whole date. "
                "Write it as 2024-12-31."
            )
    return np.array([numbers.get(cell) for cell in cells], float)


def _day(text: str, day_first: bool) -> int | None:
    if text.isdecimal() and len(text) != 8:
        return None
    day_first &= bool(_YEAR_LAST.match(text))
    try:  # a part that the text lacks would come from the default, so two defaults must agree
        found = {
            parser.parse(text, default=default, dayfirst=day_first, ignoretz=True).toordinal()
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        }
    except (ValueError, OverflowError):
        return None
    return found.pop() if len(found) == 1 else None
