"""The one reader of users' tables."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from positra.core.curves import plain_name
from positra.core.errors import InputError
from positra.core.typing import Array
from positra.io.files import FilePath, read_text

FORMULA_START = re.compile(r"^(?=[=+\-@\t\r])")
_MISSING = {"", "n/a", "na", "nan", "#n/a", "null", "none", "-", "."}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_POINT_DECIMALS = re.compile(r"[^\d.,]?(\d*|[1-9]\d{0,2}([,\s]\d{3})+)(\.\d*)?([eE][+-]?\d+)?")
_COMMA_DECIMALS = re.compile(r"[^\d.,]?(\d*|[1-9]\d{0,2}([.\s]\d{3})+)(,\d*)?([eE][+-]?\d+)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$|#*$)")  # but not a spreadsheet's error value
_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Table:
    """A table's cells as text, with the line of the file that each row came from.

    `found` gives the position of each column that `read_table` was asked for.
    """

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    found: dict[str, int]

    def find(self, *names: str) -> int | None:
        """The position of the column with one of these names, in any letter case and punctuation."""
        return _find(self.header, names)

    def unit(self, column: int) -> str | None:
        """What a column's title holds in brackets at its end."""
        match = re.search(r"[\[(]([^\])]*)[\])]$", self.header[column])
        return match[1].strip() if match else None

    def texts(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_text(self, column: int) -> bool:
        """Whether a column holds words and no number."""
        cells = [cell for cell in self.texts(column) if cell.casefold() not in _MISSING]
        return bool(cells) and not any(re.match(r"[+\-.,]*\d", cell) for cell in cells)

    def numbers(self, columns: Sequence[int]) -> Array:
        """These columns as floats, columns by rows, with NaN for missing cells.

        Commas are read only if the cells show whether they mark decimals or thousands.
        """
        cells = [row[column] for column in columns for row in self.rows]
        marks, values = _marks(cells), np.full(len(cells), np.nan)
        for i, cell in enumerate(cells):
            text = re.sub(r"(?<=\d)\s(?=\d{3})", "", cell).translate(marks).replace("\N{MINUS SIGN}", "-")
            if _NUMBER.fullmatch(text):
                values[i] = float(text)
            elif cell.casefold() not in _MISSING:
                column, row = divmod(i, len(self.rows))
                cause = "could hold a decimal comma or a thousands separator" if "," in cell else "is not a number"
                raise InputError(
                    f"{self.path}, line {self.lines[row]}: {cell!r} in column {self.header[columns[column]]!r} "
                    f"{cause}. Write plain numbers such as 1234.5, and n/a where one is missing."
                )
        return values.reshape(len(columns), -1)


def _marks(cells: list[str]) -> dict[int, str]:
    """The translation that makes these cells plain numbers, or none if they are ambiguous or inconsistent."""
    marked = [cell for cell in cells if "," in cell]
    english, continental = (
        bool(marked) and all(pattern.fullmatch(cell) for cell in cells if re.search(r"\d[.,]|[.,]\d", cell))
        for pattern in (_POINT_DECIMALS, _COMMA_DECIMALS)
    )
    return {} if english == continental else {ord(","): ""} if english else {ord("."): "", ord(","): "."}


def read_table(path: FilePath, required: Mapping[str, Sequence[str]]) -> Table:
    """Read a table that is separated by tabs, semicolons, commas, bars or spaces.

    The header is the first line that has every required column; titles above it, empty rows and empty
    columns are skipped.

    Parameters
    ----------
    path : path
    required : mapping of str to sequence of str
        The name of each column that must be present, and other names that it may have.
    """
    path, lines = Path(path), read_text(path).split("\n")
    for first, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in "\t;,| ":
            header = next(iter(_split(path, [line], separator)), (0, []))[1]
            found = {name: _find(header, [name, *others]) for name, others in required.items()}
            if None not in found.values():
                return _body(path, header, _split(path, lines[first + 1 :], separator), first + 1, required)
    raise InputError(
        f"{path}: no line names the columns {' and '.join(required)}. Put these in a header above the values."
    )


def _split(path: Path, lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    spaced = separator == " "
    reader = csv.reader((x.strip() for x in lines) if spaced else lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [_unescape(cell.strip()) for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}: this is not a table ({error}). Save it as TSV or CSV.") from None


def _unescape(cell: str) -> str:
    """Drop the apostrophe that keeps spreadsheets from reading a name as a formula."""
    return cell[1:] if cell[:1] == "'" and FORMULA_START.match(cell[1:]) else cell


def _find(header: Sequence[str], names: Sequence[str]) -> int | None:
    titles = [plain_name(re.sub(r"[\[(].*[\])]$", "", title)) for title in header]
    return next((titles.index(plain_name(name)) for name in names if plain_name(name) in titles), None)


def _body(
    path: Path,
    header: list[str],
    rows: list[tuple[int, list[str]]],
    offset: int,
    required: Mapping[str, Sequence[str]],
) -> Table:
    rows = [(offset + line, row) for line, row in rows if any(row) and row != header and not _COMMENT.match(row[0])]
    if not rows:
        raise InputError(f"{path}: there are no rows under the header. Check that the file is complete.")
    named = [i for i, title in enumerate(header) if title]
    for line, row in rows:
        if len(row) <= named[-1] or any(row[named[-1] + 1 :]):
            raise InputError(
                f"{path}, line {line}: there are {len(row)} cells under a header of {named[-1] + 1}. Give every "
                "row one cell per column, with n/a where a value is missing, and remove notes and totals."
            )
    header = [header[i] for i in named]
    found = {name: _find(header, [name, *others]) or 0 for name, others in required.items()}
    return Table(path, header, [[row[i] for i in named] for _, row in rows], [line for line, _ in rows], found)
