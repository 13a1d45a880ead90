"""The cells of an xlsx workbook, as text."""

import re
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from openpyxl import load_workbook

from positra.core.errors import InputError
from positra.io.files import existing

MAX_UNPACKED_BYTES = 500_000_000


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, all of one length. A formula gives its last saved value."""
    try:
        with ZipFile(existing(path)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise InputError(f"{path}: it unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB. Split it, or save as CSV.")
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore", category=UserWarning):
            sheets = load_workbook(stream, read_only=True, data_only=True).worksheets
            return {sheet.title: _rows(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    except (BadZipFile, KeyError, SyntaxError):
        raise InputError(f"{path}: this is damaged, locked or not an xlsx workbook. Save it again.") from None


def _rows(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs record a wrong extent
    rows = [[_text(cell) for cell in row] for row in sheet.rows]
    width = max((i + 1 for row in rows for i, cell in enumerate(row) if cell), default=0)
    return [row[:width] + [""] * (width - len(row)) for row in rows]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format):  # 7, shown as 007
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value).strip()
