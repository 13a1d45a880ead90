"""Units of activity concentration."""

import re

from positra.core.errors import UnitError

_BECQUEREL = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "gbq": 1e9, "nci": 37.0, "uci": 3.7e4, "mci": 3.7e7}
_MILLILITRE = {"ml": 1.0, "cc": 1.0, "cm3": 1.0, "cm^3": 1.0, "ccm": 1.0, "l": 1e3}
_SUV = {"suv", "suvbw", "g/ml", "gml"}


def standard_unit(text: str) -> tuple[str, float]:
    """The unit that Positra works in for values stated in `text`, and the factor that converts to it.

    Examples
    --------
    >>> standard_unit("kBq/cc")
    ('Bq/mL', 1000.0)
    """
    key = re.sub(r"\s", "", text).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    if key in _SUV:
        return "SUV", 1.0
    activity, _, volume = ("bq/ml" if key == "bqml" else key).partition("/")
    if activity in _BECQUEREL and volume in _MILLILITRE:
        return "Bq/mL", _BECQUEREL[activity] / _MILLILITRE[volume]
    raise UnitError(
        f"the unit {text!r} is unknown. State the values' unit as Bq/mL, kBq/mL, MBq/mL, nCi/mL, uCi/mL or SUV."
    )
