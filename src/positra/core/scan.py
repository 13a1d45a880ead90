"""A dynamic image with its timing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from positra.core.curves import Curves
from positra.core.errors import FrameTimingError, InputError, MaskError
from positra.core.frames import Frames
from positra.core.typing import Array, Mask


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """A PET image, decay-corrected to the injection.

    Parameters
    ----------
    data : ndarray, shape (x, y, z, n_frames)
        Held as float32, without a copy if it is that already. Negative and NaN voxels are allowed.
    affine : ndarray, shape (4, 4)
        From voxel indices to millimetres.
    frames : Frames
    unit : str
        The unit of `data`.
    """

    data: Array
    affine: Array
    frames: Frames
    _: KW_ONLY
    unit: str = "Bq/mL"

    def __post_init__(self) -> None:
        data = np.asarray(self.data, dtype=np.float32)
        if data.ndim == 3:
            data = data[..., np.newaxis]
        if data.ndim != 4:
            raise InputError(f"the image has {data.ndim} dimensions. Give a 3D or 4D image.")
        if data.shape[3] != len(self.frames):
            raise FrameTimingError(
                f"{len(self.frames)} frames are listed, but the image holds {data.shape[3]} volumes. "
                "Give one frame per volume, with time as the last axis."
            )
        affine = np.asarray(self.affine, dtype=float)
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.linalg.det(affine[:3, :3]):
            raise InputError("the affine is not an invertible 4 x 4 matrix. Repair the image's geometry.")
        object.__setattr__(self, "data", data if data.flags.forc else np.asfortranarray(data))
        object.__setattr__(self, "affine", affine)

    def __repr__(self) -> str:
        return f"<Scan: {' x '.join(map(str, self.shape))} voxels, {len(self.frames)} frames, {self.unit}>"

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of one volume."""
        return self.data.shape[:3]

    @property
    def voxel_mm(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])) / 1000)

    def region(self, mask: ArrayLike, name: str = "mask") -> Mask:
        """`mask` as a boolean image, checked to lie on this scan's grid and to hold a voxel."""
        values = np.asarray(mask)
        if values.shape != self.shape:
            raise MaskError(
                f"the {name} has shape {values.shape}, but the scan has {self.shape}. "
                "Read it with load_mask, which resamples it to the scan."
            )
        region = values if values.dtype == bool else values > 0
        if not region.any():
            raise MaskError(f"the {name} is empty. Give a region with at least one voxel.")
        return region

    def locate(self, mask: Mask) -> Array:
        """Positions of the voxels of `mask`, in the order in which they lie in memory, for `take`."""
        return np.flatnonzero(mask.ravel("C" if self.data.flags.c_contiguous else "F"))

    def indices(self, positions: Array) -> tuple[Array, ...]:
        """The three voxel indices of `positions`."""
        return np.unravel_index(positions, self.shape, "C" if self.data.flags.c_contiguous else "F")

    def take(self, positions: Array) -> Array:
        """The curves at `positions`, frames by voxels."""
        if self.data.flags.c_contiguous:
            return self.data.reshape(-1, len(self.frames)).take(positions, axis=0).T
        return self.data.T.reshape(len(self.frames), -1).take(positions, axis=1)

    def tac(self, mask: ArrayLike) -> Array:
        """The mean curve of a region, over those of its voxels that are finite in every frame.

        Returns
        -------
        ndarray, shape (n_frames,)
        """
        curve, count = self._sum(self.locate(self.region(mask)))
        if not count:
            raise MaskError("every voxel of the region is NaN in some frame. Choose a region inside the image.")
        return curve / count

    def tacs(self, labels: ArrayLike, names: Mapping[int, str] | None = None) -> Curves:
        """The mean curve of every positive label of a segmentation; NaN where no voxel is finite."""
        positions = self.locate(self.region(labels, "segmentation"))
        values = np.asarray(labels)[self.indices(positions)]
        order = np.argsort(values, kind="stable")
        found, first = np.unique(values[order], return_index=True)
        sums = [self._sum(part) for part in np.split(positions[order], first[1:])]
        return Curves(
            np.array([curve / (count or np.nan) for curve, count in sums]),
            [(names or {}).get(int(label), f"label_{int(label)}") for label in found],
            self.frames,
            unit=self.unit,
        )

    def _sum(self, positions: Array) -> tuple[Array, int]:
        total, count = np.zeros(len(self.frames)), 0
        for first in range(0, len(positions), 65536):
            curves = self.take(positions[first : first + 65536])
            usable = np.isfinite(curves).all(axis=0)
            total += curves.sum(axis=1, dtype=float, where=usable)
            count += int(usable.sum())
        return total, count
