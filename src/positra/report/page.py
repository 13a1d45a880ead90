"""The frame that every report shares."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from positra.report.references import cited_in


@dataclass(frozen=True)
class Picture:
    """A PNG figure, and a caption that says how to read it."""

    png: bytes
    caption: str

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True, kw_only=True)
class Section:
    """A heading, then any of a paragraph, a table (its first row is the header) and pictures."""

    heading: str
    text: str = ""
    table: Sequence[Sequence[str]] = ()
    pictures: Sequence[Picture] = ()


def render_page(*, title: str, answer: str, sections: Sequence[Section], methods: str, notes: Sequence[str]) -> str:
    """A report that needs no other file. All text is escaped; works cited in `methods` are listed."""
    source = files("positra.report").joinpath("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True).from_string(source)
    return template.render(
        title=title,
        answer=answer,
        sections=sections,
        methods=methods,
        references=cited_in(methods),
        notes=notes,
        version=version("positra"),
    )
