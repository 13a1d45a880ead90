"""The names of amyloid tracers, and when each is scanned."""

from positra.core.curves import plain_name

_NAMES = {
    "PiB": ["pib", "pittsburghcompoundb"],
    "florbetapir": ["florbetapir", "fbp", "av45", "amyvid"],
    "florbetaben": ["florbetaben", "fbb", "neuraceq"],
    "flutemetamol": ["flutemetamol", "fmm", "flute", "vizamyl"],
    "NAV4694": ["nav4694", "nav", "azd4694", "flutafuranol"],
}
_TRACERS = {spelling: name for name, spellings in _NAMES.items() for spelling in spellings}
_WINDOWS_MIN = {"PiB": (50.0, 70.0), "florbetapir": (50.0, 70.0), "NAV4694": (50.0, 70.0)}
_WINDOWS_MIN |= {"florbetaben": (90.0, 110.0), "flutemetamol": (90.0, 110.0)}


def standard_tracer(name: str) -> str:
    """One name for all spellings of an amyloid tracer. Any other name comes back as it is.

    Examples
    --------
    >>> standard_tracer("[18F]AV-45"), standard_tracer("PIB")
    ('florbetapir', 'PiB')
    """
    word = plain_name(name)
    for nuclide in ("11c", "c11", "18f", "f18"):
        word = word.removeprefix(nuclide).removesuffix(nuclide)
    return _TRACERS.get(word, name.strip())


def usual_window(tracer: str, pipeline: str | None) -> tuple[float, float] | None:
    """The minutes after injection that a pipeline averages for a tracer."""
    tracer = standard_tracer(tracer)
    return (30.0, 60.0) if tracer == "PiB" and (pipeline or "").startswith("pup") else _WINDOWS_MIN.get(tracer)
