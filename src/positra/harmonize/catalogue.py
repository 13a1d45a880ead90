"""The harmonizers by name."""

from positra.harmonize.base import Harmonizer
from positra.harmonize.combat import ComBat
from positra.harmonize.covbat import CovBat
from positra.harmonize.gam import GAMComBat
from positra.harmonize.longitudinal import LongitudinalComBat
from positra.harmonize.peace import PEACE

HARMONIZERS: dict[str, type[Harmonizer]] = {
    "combat": ComBat,
    "gam": GAMComBat,
    "longitudinal": LongitudinalComBat,
    "covbat": CovBat,
    "peace": PEACE,
}
