"""Radionuclides and their half-lives."""

import re

from positra.core.errors import UnitError

# Symbol and mass number: (element, half-life in minutes).
_NUCLIDES = {
    "C11": ("carbon", 20.364),
    "N13": ("nitrogen", 9.965),
    "O15": ("oxygen", 2.0373),
    "F18": ("fluorine", 109.77),
    "Sc44": ("scandium", 242.5),
    "Cu62": ("copper", 9.67),
    "Cu64": ("copper", 762.0),
    "Ga68": ("gallium", 67.71),
    "Br76": ("bromine", 972.0),
    "Rb82": ("rubidium", 1.2575),
    "Zr89": ("zirconium", 4704.6),
    "I124": ("iodine", 6013.4),
}


def half_life_min(radionuclide: str) -> float:
    """Half-life in minutes of a radionuclide, however its name is spelled.

    Examples
    --------
    >>> half_life_min("[11C]"), half_life_min("Fluorine-18")
    (20.364, 109.77)
    """
    letters = re.sub(r"[^a-z]", "", radionuclide.lower())
    digits = re.sub(r"\D", "", radionuclide)
    for name, (element, minutes) in _NUCLIDES.items():
        if name.lower() == letters + digits or (letters == element and re.sub(r"\D", "", name) == digits):
            return minutes
    raise UnitError(f"the radionuclide {radionuclide!r} is unknown. Use one of {', '.join(_NUCLIDES)}.")
