"""A static 3D image, and regions on its grid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from positra.core.errors import InputError, MaskError
from positra.core.typing import Array, Mask

Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3D image with its place in the patient.

    Attributes
    ----------
    data : ndarray, shape (x, y, z)
    affine : ndarray, shape (4, 4)
        From voxel indices to RAS+ millimetres.
    unit : str or None
        "SUV" (by body weight), "Bq/mL", "HU", other text from a sidecar, or None where nothing states it.
    modality : str or None
        DICOM's code, such as "PT", "CT" or "MR".
    frame_of_reference : str or None
        Equal for images that share a DICOM frame of reference. It is a digest of the UID, because a UID
        can hold a date and a scanner's serial number.
    """

    data: Array
    affine: Array
    unit: str | None = None
    modality: str | None = None
    frame_of_reference: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", np.asarray(self.data))
        object.__setattr__(self, "affine", np.asarray(self.affine, float))
        if self.data.ndim != 3 or not self.data.size:
            raise InputError(f"the image has shape {self.data.shape}. Give a 3D image.")
        if self.affine.shape != (4, 4) or not np.isfinite(self.affine).all() or not np.linalg.det(self.affine):
            raise InputError("the affine is not an invertible 4 by 4 matrix. Repair the image's geometry.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def voxel_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3]))) / 1000

    def region(self, mask: Mask, what: str = "mask") -> Mask:
        """`mask`, checked to be a boolean image on this grid that is not empty."""
        mask = np.asarray(mask)
        if mask.shape != self.shape or mask.dtype != bool:
            raise MaskError(f"the {what} is {mask.dtype} of shape {mask.shape}. Give booleans of shape {self.shape}.")
        if not mask.any():
            raise MaskError(f"the {what} is empty. Give one with at least one voxel.")
        return mask


class Patch(NamedTuple):
    """A region, kept as a box of the grid and the voxels of that box that belong to it."""

    box: Box
    inside: Mask


class Regions(Mapping[str, Mask]):
    """Boolean images by name. Each is made when it is asked for, so only `patches` take memory."""

    def __init__(self, shape: tuple[int, ...], patches: Mapping[str, Patch]) -> None:
        self.shape, self.patches = shape, dict(patches)

    def __getitem__(self, name: str) -> Mask:
        return self._drawn([self.patches[name]])

    def __iter__(self) -> Iterator[str]:
        return iter(self.patches)

    def __len__(self) -> int:
        return len(self.patches)

    def union(self) -> Mask:
        """The voxels that belong to any of the regions."""
        return self._drawn(list(self.patches.values()))

    def _drawn(self, patches: list[Patch]) -> Mask:
        mask = np.zeros(self.shape, bool, order="F")
        for box, inside in patches:
            mask[box] |= inside
        return mask
