"""BIDS file names and the inheritance principle."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from positra.core.errors import InputError
from positra.io.files import read_text

_SCAN_ENTITIES = ("sub", "ses", "task", "trc", "rec", "run")


def stem(path: Path) -> str:
    """A file's name without its extension."""
    return Path(re.sub(r"\.gz$", "", path.name, flags=re.IGNORECASE)).stem


def parse_name(path: Path) -> tuple[dict[str, str], str]:
    """The entities of a file's name, in any order, and its suffix. Other words count as empty entities."""
    *words, suffix = stem(path).split("_")
    return {key: value for key, _, value in (word.partition("-") for word in words)}, suffix


def scan_label(path: Path) -> str:
    """How outputs name a scan: its BIDS entities, or "scan", since any other file name may identify someone."""
    entities = parse_name(path)[0]
    words = [f"{key}-{entities[key]}" for key in _SCAN_ENTITIES if entities.get(key, "").isalnum()]
    return "_".join(words) if words and words[0].startswith("sub-") else "scan"


def inherited(path: Path, suffix: str, extension: str) -> list[Path]:
    """The files with this suffix that apply to `path`, from the dataset's root down.

    Among several in one folder, that with the very name of `path` wins.
    """
    entities, folders = parse_name(path)[0], _folders(path.absolute())
    found = []
    for folder in reversed(folders):
        matches = [
            candidate
            for candidate in sorted(folder.glob(f"*{extension}"))
            if parse_name(candidate)[1] == suffix and parse_name(candidate)[0].items() <= entities.items()
        ]
        matches = [match for match in matches if stem(match) == stem(path)] or matches
        if len(matches) > 1:
            raise InputError(
                f"{path}: both {matches[0].name} and {matches[1].name} in {folder} apply to it, and BIDS allows "
                "one per folder. Merge them, or move one."
            )
        found += matches
    return found


def _folders(path: Path) -> list[Path]:
    """From a file's folder up to its dataset's root. Outside a dataset there is nothing to inherit from."""
    parents, subject = list(path.parents), parse_name(path)[0].get("sub")
    for depth, folder in enumerate(parents[:4]):
        if (folder / "dataset_description.json").is_file():
            return parents[: depth + 1]
        if folder.name == f"sub-{subject}":
            return parents[: depth + 2]
    return parents[:1]


@dataclass(frozen=True)
class Sidecar:
    """Merged JSON metadata. `path` is the deepest file, which messages name."""

    path: Path
    fields: dict[str, Any]

    def get(self, *keys: str) -> Any:
        """The value of the first of these keys that has one, or None."""
        return next((self.fields[key] for key in keys if self.fields.get(key) not in (None, "n/a", "")), None)


def read_sidecar(path: Path, suffix: str | None = None) -> Sidecar | None:
    """The metadata that `path` inherits from JSON files with its own suffix or with `suffix`."""
    files = inherited(path, suffix or parse_name(path)[1], ".json")
    fields: dict[str, Any] = {}
    for file in files:
        try:
            content = json.loads(read_text(file))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{file}: this is not valid JSON ({error}). Repair the sidecar.") from None
        if not isinstance(content, dict):
            raise InputError(f"{file}: this JSON holds no named fields. Repair the sidecar.")
        fields |= content
    return Sidecar(files[-1], fields) if files else None


def raw_location(derivative: Path) -> Path | None:
    """Where the raw scan of a file under ``derivatives/`` lies, or would lie, with that file's entities."""
    entities = parse_name(derivative)[0]
    roots = [folder.parent for folder in derivative.absolute().parents if folder.name == "derivatives"]
    if not roots or "sub" not in entities:
        return None
    levels = [f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities]
    return roots[0].joinpath(*levels, "pet", derivative.name)
