"""Which lesion of a second mask is which of the first."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from positra.core.errors import MaskError
from positra.core.typing import Array
from positra.core.volume import Regions, Volume
from positra.image.grids import box_affine, transform

Match = Literal["name", "position"]
SLACK_MM = 10.0
_NUMBERED = re.compile(r"((lesion|label|segment|roi)[ _-]?)?\d+", re.IGNORECASE)


class Place(NamedTuple):
    """A lesion's centre in the patient, and the radius of a ball of its volume."""

    centre_mm: Array
    radius_mm: float


def places(volume: Volume, lesions: Regions) -> dict[str, Place]:
    found = {}
    for name, (box, inside) in lesions.patches.items():
        centre = transform(box_affine(volume.affine, box), np.mean(inside.nonzero(), axis=1))
        found[name] = Place(centre, (750 * np.count_nonzero(inside) * volume.voxel_ml / np.pi) ** (1 / 3))
    return found


def match_lesions(first: Mapping[str, Place], second: Mapping[str, Place], by: Match | None = None) -> dict[str, str]:
    """The name in `second` of each lesion of `first` that it has.

    By "name", two masks of one lesion each match whatever they call it. By "position", which needs registered scans,
    lesions match that are each other's nearest and at most `SLACK_MM` apart. The default is by name, but a number is
    often a rank by uptake or size, which changes between scans: numbers are refused unless the positions bear them out.
    """
    if by == "position":
        return _neighbours(first, second, np.zeros(3))
    if len(first) == len(second) == 1:
        return dict(zip(first, second, strict=True))
    if not (shared := [name for name in first if name in second]):
        raise MaskError(
            "none of its regions has the name of one in the first mask. Name them alike, or give --match position if "
            "the scans are registered."
        )
    if by is None and (numbered := [name for name in shared if _NUMBERED.fullmatch(name)]):
        first, second = ({k: at for k, at in one.items() if _NUMBERED.fullmatch(k)} for one in (first, second))
        # The patient may lie elsewhere in the second scan, but one lesion alone cannot show that.
        moves = [second[name].centre_mm - first[name].centre_mm for name in numbered]
        shifts = [np.zeros(3), *[np.median(moves, axis=0)] * (len(moves) > 1)]
        pairings = (_neighbours(first, second, shift) for shift in shifts)
        if doubtful := min(([name for name in numbered if pairs.get(name) != name] for pairs in pairings), key=len):
            raise MaskError(
                f"its lesion {doubtful[0]!r} does not lie where that of the first mask does, so the numbers may not "
                "mean the same lesions. Give --match position if the scans are registered, --match name if the "
                "numbers are right, or give the lesions names."
            )
    return {name: name for name in shared}


def _neighbours(first: Mapping[str, Place], second: Mapping[str, Place], shift_mm: Array) -> dict[str, str]:
    from scipy.spatial import KDTree

    here = np.array([place.centre_mm for place in first.values()]) + shift_mm
    there, others = np.array([place.centre_mm for place in second.values()]), list(second)
    (distances, nearest), (_, back) = KDTree(there).query(here), KDTree(here).query(there)
    return {
        name: others[j]
        for i, (name, j) in enumerate(zip(first, nearest, strict=True))
        if back[j] == i and distances[i] <= first[name].radius_mm + second[others[j]].radius_mm + SLACK_MM
    }
