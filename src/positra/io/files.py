"""Opening users' files."""

from os import PathLike
from pathlib import Path

from positra.core.errors import InputError

FilePath = str | PathLike[str]
MAX_TEXT_BYTES = 100_000_000


def existing(path: FilePath) -> Path:
    """`path`, checked to be a file."""
    path = Path(path)
    if not path.is_file():
        cause = "this is a folder" if path.is_dir() else "there is no such file"
        raise InputError(f"{path}: {cause}. Check the path.")
    return path


def read_text(path: FilePath) -> str:
    """The content of a UTF-8 file."""
    path = existing(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: the file is over the limit of {MAX_TEXT_BYTES // 10**6} MB for text. Split it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as 'CSV UTF-8' or UTF-8 text.") from None
