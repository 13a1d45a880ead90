"""A table of paths, with a row for each scan."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from positra.core.errors import InputError
from positra.io.files import FilePath
from positra.io.tables import Table, read_table

MAX_ROWS = 20_000
_OTHER_NAMES = {
    "image": ("image_path", "image_file", "pet", "pet_path", "pet_file", "pet_image"),
    "mask": ("mask_path", "mask_file", "segmentation", "seg", "rtstruct", "pet_mask"),
}
_NO_PATH = {"", "n/a", "na", "#n/a", "nan", "none", "null", "-"}
Cell = str | int | float


@dataclass(frozen=True)
class CohortRow:
    """One scan: its line in the file, its paths by column (None where empty), and its other cells."""

    line: int
    paths: dict[str, str | None]
    cells: dict[str, Cell]


def read_cohort(path: FilePath, columns: Sequence[str] = ("image", "mask")) -> list[CohortRow]:
    """Read a table whose `columns` hold paths, which count from the table's own folder.

    The other columns, such as identifiers and outcomes, are kept. If there is none, the first path takes their place.
    """
    table = read_table(path, {column: _OTHER_NAMES.get(column, ()) for column in columns}, whole=True)
    if len(table.rows) > MAX_ROWS:
        raise InputError(f"{path}: its {len(table.rows):,} rows are over the limit of {MAX_ROWS:,}. Split the table.")
    if twice := [title for i, title in enumerate(table.header) if title in table.header[:i]]:
        raise InputError(f"{path}: two columns are named {twice[0]!r}. Rename or remove one.")
    others = [i for i in range(len(table.header)) if i not in table.found.values()] or [table.found[columns[0]]]
    paths = [{column: _resolved(row[i], table.path.parent) for column, i in table.found.items()} for row in table.rows]
    rows = [
        CohortRow(line, named, {table.header[i]: row[i] for i in others})
        for line, named, row in zip(table.lines, paths, table.rows, strict=True)
    ]
    # A row without any path, such as one of units or totals, has no say in whether a column holds numbers.
    scans = [n for n, named in enumerate(paths) if any(named.values())]
    body = replace(table, rows=[table.rows[n] for n in scans], lines=[table.lines[n] for n in scans])
    for i in others if scans else ():
        for n, cell in zip(scans, _cells(body, i), strict=True):
            rows[n].cells[table.header[i]] = cell
    return rows


def _resolved(text: str, folder: Path) -> str | None:
    """A table from Windows has backslashes between its folders."""
    path = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (pathlib's raises for a name like ~draft)
    return None if text.casefold() in _NO_PATH else str(folder / path)


def _cells(table: Table, column: int) -> Sequence[Cell]:
    """A column's cells. Numbers get a decimal point and no separators; all else stays as typed, such as 007."""
    texts = table.texts(column)
    try:
        numbers = table.numbers([column])[0]
    except InputError:
        return texts
    return [_plain(text, number) for text, number in zip(texts, numbers.tolist(), strict=True)]


def _plain(text: str, number: float) -> Cell:
    if np.isnan(number):
        return "n/a"
    if re.fullmatch(r"\d+(\.\d+|[eE]\d+)?", text) and float(text) == number:
        return text
    # A sign in front of text would be guarded as a formula, so a negative number stays a number.
    return f"{number:.15g}" if number >= 0 else int(number) if number.is_integer() else number
