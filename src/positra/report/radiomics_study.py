"""What a radiomics report is made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from positra.core.typing import Array, Mask
from positra.core.volume import Regions, Volume
from positra.radiomics.features import Features
from positra.radiomics.lesion import upright
from positra.radiomics.views import Views

if TYPE_CHECKING:
    from positra.io.cohort import Cell

# The names of the first image and of the later scan. Any other image has the name that the user gave it.
MAIN, AFTER = "", "after"
MOST_PICTURED = 60
TILE = 96


@dataclass(frozen=True)
class Measured:
    """One lesion. The dictionaries are by the name of the image, and `cells` are its row of a cohort's table."""

    name: str
    volume_ml: float
    features: dict[str, Features] = field(default_factory=dict)
    perturbed: dict[str, dict[str, Array]] = field(default_factory=dict)
    views: dict[str, Views] = field(default_factory=dict)
    maps: dict[str, dict[str, Volume]] = field(default_factory=dict)
    cells: Mapping[str, Cell] = field(default_factory=dict)
    thumbnail: Array | None = None

    @property
    def label(self) -> str:
        """The name as text: a bare number would pass for a feature."""
        return f"label-{self.name}" if self.name.isdecimal() else self.name

    @property
    def title(self) -> str:
        return str(next(iter(self.cells.values()), self.label))


class Failure(NamedTuple):
    """A row of a cohort that was left out. `error` goes into files, and `with_paths` to the terminal only."""

    line: int
    cells: Mapping[str, Cell]
    error: str
    with_paths: str


@dataclass(frozen=True)
class Study:
    """The lesions of one scan, whose images are kept in `scans`, or of a cohort of `n_scans`."""

    lesions: list[Measured]
    units: dict[str, str | None]
    inputs: list[Path]
    scans: dict[str, tuple[Volume, Regions]] = field(default_factory=dict)
    n_scans: int = 1
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def thumbnail(volume: Volume, mask: Mask) -> Array:
    """The lesion's largest axial slice with its contour, as `TILE` by `TILE` colours, in neurological orientation."""
    source = upright(volume, mask)
    z = source.box[0].start + int(source.mask[source.box].sum(axis=(1, 2)).argmax())
    plane = list(zip(source.box[1:], source.spacing[1:], strict=True))
    across = np.linspace(-0.5, 0.5, TILE) * (max((part.stop - part.start) * step for part, step in plane) + 30)
    y, x = (np.rint((part.start + part.stop - 1) / 2 + across / step).astype(int) for part, step in plane)
    within = np.outer((y >= 0) & (y < source.mask.shape[1]), (x >= 0) & (x < source.mask.shape[2]))
    image, inside = (part[z].take(y, 0, mode="clip").take(x, 1, mode="clip") for part in (source.image, source.mask))
    image, inside = np.nan_to_num(image, posinf=0, neginf=0), inside & within
    anatomical = volume.unit == "HU" or volume.modality in ("CT", "MR")
    low, high = np.quantile(image, [0.01, 0.995]) if anatomical else (0, image.max(where=inside, initial=0))
    shade = np.clip((image - low) / max(high - low, 1e-30), 0, 1) * within
    tile = np.repeat((255 * (shade if anatomical else 1 - shade)).astype(np.uint8)[..., None], 3, axis=2)
    tile[(inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))] = (200, 55, 45)
    return tile[:, ::-1]
