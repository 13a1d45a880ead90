"""The works that methods paragraphs cite. ``citations/`` lists them by the words that cite them, a file a field."""

import tomllib
from importlib.resources import files


def cited_in(text: str) -> list[str]:
    """The full reference of each work that `text` cites."""
    works: dict[str, str] = {}
    for listing in files("positra.report").joinpath("citations").iterdir():
        works |= tomllib.loads(listing.read_text(encoding="utf-8"))
    return sorted(reference for citation, reference in works.items() if citation in text)
