"""The one reader of users' tables."""

import csv
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from io import StringIO
from pathlib import Path
from typing import TypeVar

import numpy as np

from positra.core.curves import plain_name
from positra.core.errors import InputError
from positra.core.typing import Array
from positra.io.files import FilePath, read_text

FORMULA_START = re.compile(r"^(?=[=+\-@\t\r])")
MISSING = {"", "n/a", "na", "nan", "#n/a", "null", "none", "-", "."}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_POINT_DECIMALS = re.compile(r"[^\d.,]?(\d*|[1-9]\d{0,2}([,\s]\d{3})+)(\.\d*)?([eE][+-]?\d+)?")
_COMMA_DECIMALS = re.compile(r"[^\d.,]?(\d*|[1-9]\d{0,2}([.\s]\d{3})+)(,\d*)?([eE][+-]?\d+)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$|#*$)")  # but not a spreadsheet's error value
_TOTALS = "total", "grand total", "sum", "mean", "average", "median"
_HEADER_WITHIN = 50
Place = TypeVar("Place")
_Rows = list[tuple[int, list[str]]]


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

    def column(self, name: str) -> int:
        """The position of the one column that the user named."""
        positions = _matching(self.header, name)
        if len(positions) != 1:
            cause = f"{len(positions)} columns are" if positions else "no column is"
            raise InputError(f"{self.path}: {cause} named {name!r}. Name one of its columns: {self._listing()}.")
        return positions[0]

    def columns(self, patterns: Sequence[str]) -> list[int]:
        """The positions, in the table's order, of the columns that these names or globs pick."""
        picked: set[int] = set()
        for pattern in patterns:
            if not (positions := _matching(self.header, pattern)):
                raise InputError(f"{self.path}: no column matches {pattern!r}. Its columns are {self._listing()}.")
            picked.update(positions)
        if len({self.header[i] for i in picked}) < len(picked):
            twice = next(self.header[i] for i in picked if self.header.count(self.header[i]) > 1)
            raise InputError(f"{self.path}: several columns are named {twice!r}. Give each its own name.")
        return sorted(picked)

    def _listing(self) -> str:
        return ", ".join(self.header[:12]) + f" and {len(self.header) - 12} more" * (len(self.header) > 12)

    def unit(self, column: int) -> str | None:
        """What a column's title holds in brackets at its end."""
        match = re.search(r"[\[(]([^\])]*)[\])]$", self.header[column])
        return match[1].strip() if match else None

    def texts(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def is_text(self, column: int) -> bool:
        """Whether a column holds words and no number."""
        cells = [cell for cell in self.texts(column) if cell.casefold() not in MISSING]
        return bool(cells) and not any(re.match(r"[+\-.,]*\d", cell) for cell in cells)

    def numbers(self, columns: Sequence[int]) -> Array:
        """These columns as floats, columns by rows, with NaN for missing cells.

        Commas are read only if the cells show whether they mark decimals or thousands.
        """
        cells = [row[column] for column in columns for row in self.rows]
        with suppress(ValueError):
            if np.isfinite(values := np.array(cells, float)).all() and "_" not in "".join(cells):
                return values.reshape(len(columns), len(self.rows))
        marks, values = _marks(cells), np.full(len(cells), np.nan)
        if not marks and any("," in cell for cell in cells):
            marks = _marks([cell for row in self.rows for cell in row if re.fullmatch(r"\W?\d[\d.,\s]*", cell)])
        for i, cell in enumerate(cells):
            text = re.sub(r"(?<=\d)\s(?=\d{3})", "", cell).translate(marks).replace("\N{MINUS SIGN}", "-")
            if _NUMBER.fullmatch(text):
                values[i] = float(text)
            elif cell.casefold() not in MISSING:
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


def read_table(path: FilePath, required: Mapping[str, Sequence[str]], *, whole: bool = False) -> Table:
    """Read an xlsx workbook, or text that is separated by tabs, semicolons, commas, bars or spaces.

    The header is the line with most words among those that have every required column; titles above it, empty
    rows and empty columns are skipped.

    Parameters
    ----------
    path : path
    required : mapping of str to sequence of str
        The name of each column that must be present, and other names that it may have. Globs work too.
    whole : bool
        Keep what holds data in a table of scans: columns without a title, and full rows that start with ``#``.
    """
    path = Path(path)
    found = _from_workbook(path, required) if path.suffix.lower() in (".xlsx", ".xlsm") else _from_text(path, required)
    if found is None:
        raise InputError(
            f"{path}: no line names the columns {' and '.join(required)}. Put these in a header above the values."
        )
    return _body(path, *found, required, whole)


def _from_text(path: Path, required: Mapping[str, Sequence[str]]) -> tuple[list[str], _Rows] | None:
    lines = list(StringIO(read_text(path)))
    for separators in ("\t;,|", " "):
        starts = [
            (header, (first + 1, separator))
            for first, line in enumerate(lines[:_HEADER_WITHIN])
            for separator in separators
            for _, header in _split(path, [line], separator)
            if separator in line or separator == " "
        ]
        if best := _widest(starts, required):
            header, (offset, separator) = best
            return header, [(offset + line, row) for line, row in _split(path, lines[offset:], separator)]
    return None


def _from_workbook(path: Path, required: Mapping[str, Sequence[str]]) -> tuple[list[str], _Rows] | None:
    from positra.io.workbook import read_sheets

    tables = {}
    for name, sheet in read_sheets(path).items():
        rows = list(enumerate(([_unescape(cell) for cell in row] for row in sheet), 1))
        if best := _widest([(row, line) for line, row in rows[:_HEADER_WITHIN]], required):
            tables[name] = best[0], rows[best[1] :]
    if len(tables) > 1:
        raise InputError(f"{path}: the sheets {' and '.join(tables)} could each be the table. Save one on its own.")
    return next(iter(tables.values()), None)


def _widest(
    starts: list[tuple[list[str], Place]], required: Mapping[str, Sequence[str]]
) -> tuple[list[str], Place] | None:
    """The first of the wordiest candidates for a header that name every required column."""
    for start in sorted(starts, key=lambda start: -_titles(start[0])):
        if all(_find(start[0], [name, *others]) is not None for name, others in required.items()):
            return start
    return None


def _titles(cells: list[str]) -> int:
    """How many cells are words. An empty first one counts, as programs give a column of row names no title."""
    return sum(bool(cell) and not re.fullmatch(r"[-+\d.,eE]+", cell) for cell in cells) + (
        cells[:1] == [""] and all(cells[1:])
    )


def _split(path: Path, lines: list[str], separator: str) -> _Rows:
    spaced = separator == " "
    reader = csv.reader((x.strip() for x in lines) if spaced else lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [_unescape(cell.strip()) for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}: this is not a table ({error}). Save it as TSV or CSV.") from None


def _unescape(cell: str) -> str:
    """Drop the apostrophe that keeps spreadsheets from reading a name as a formula."""
    return cell[1:] if cell[:1] == "'" and FORMULA_START.match(cell[1:]) else cell


def _matching(header: Sequence[str], name: str) -> list[int]:
    """The titles that a name or glob fits. Letter case, punctuation and a unit count only to tell titles apart."""
    tests = [lambda title: title == name, lambda title: title.casefold() == name.casefold()]
    if "*" in name or "?" in name:
        tests += [lambda title: fnmatchcase(title, name), lambda title: fnmatchcase(title.casefold(), name.casefold())]
    elif plain := plain_name(name):
        tests.append(lambda title: plain in (plain_name(title), plain_name(re.sub(r"[\[(].*[\])]$", "", title))))
    return next(filter(None, ([i for i, title in enumerate(header) if test(title)] for test in tests)), [])


def _find(header: Sequence[str], names: Sequence[str]) -> int | None:
    return next((i for name in names for i in _matching(header, name)), None)


def _body(path: Path, header: list[str], rows: _Rows, required: Mapping[str, Sequence[str]], whole: bool) -> Table:
    rows = [
        (line, row)
        for line, row in rows
        if any(row)
        and row != header
        and (not _COMMENT.match(row[0]) or (whole and sum(map(bool, row)) > 1 and len(row) == len(header)))
    ]
    if not rows:
        raise InputError(f"{path}: there are no rows under the header. Check that the file is complete.")
    if whole and (label := next(filter(None, rows[-1][1]))).casefold().rstrip(":") in _TOTALS:
        raise InputError(f"{path}, line {rows[-1][0]}: the row {label!r} is no scan. Remove totals and means.")
    width = max(i for i, title in enumerate(header) if title) + 1
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"{path}, line {line}: there are {len(row)} cells under a header of {width}. Give every "
                "row one cell per column, with n/a where a value is missing, and remove notes and totals."
            )
    kept = [i for i in range(width) if header[i] or (whole and any(row[i] for _, row in rows))]
    header = [header[i] for i in kept]
    found = {name: _find(header, [name, *others]) or 0 for name, others in required.items()}
    return Table(path, header, [[row[i] for i in kept] for _, row in rows], [line for line, _ in rows], found)
