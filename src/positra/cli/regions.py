"""Arguments that name regions of a static image."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

from cyclopts import Parameter

from positra.core.errors import InputError

Unit = Annotated[str | None, Parameter(help="The image's unit, such as SUV, where no sidecar states it.")]


class RegionArgument(NamedTuple):
    """``PATH`` or ``PATH:NAME,NAME``, where PATH is a NIfTI image, an RTSTRUCT or SEG, or the folder of one."""

    path: Path
    names: list[str] | None

    @classmethod
    def parse(cls, text: str) -> RegionArgument:
        if text and Path(text).exists():
            return cls(Path(text), None)
        # Names may hold colons, and so may a path.
        for at in (i for i in range(len(text) - 1, 0, -1) if text[i] == ":"):
            if Path(text[:at]).exists():
                return cls(Path(text[:at]), text[at + 1 :].split(","))
        raise InputError(
            f"{text}: there is no such file. Give a mask, an RTSTRUCT or a SEG, or regions of one as in rs.dcm:GTV."
        )


def with_companions(paths: Iterable[Path | None]) -> list[Path]:
    """Inputs, with the sidecars and tables of names that are read along with them."""
    from positra.io.bids import stem

    given = [path for path in paths if path is not None]
    return given + [path.parent / f"{stem(path)}{end}" for path in given if path.is_file() for end in (".json", ".tsv")]
