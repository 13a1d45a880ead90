"""Contours on three slices of an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation

from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.image.grids import box_affine, widen
from positra.image.smoothing import bounding_box
from positra.report.canvas import RED, canvas, to_png
from positra.report.page import Picture
from positra.report.slices import _VIEWS, _edges


def contour_picture(
    volume: Volume,
    mask: Mask,
    *,
    caption: str = "The contour (red) on three slices through the lesion.",
    others: Sequence[tuple[Mask, str]] = (),
    overlay: Array | None = None,
    overlay_label: str = "",
    margin_mm: float = 40.0,
) -> Picture:
    """Slices through the highest voxel of `mask`, cropped to its surroundings, in neurological orientation.

    CT and MR are cut through the voxel nearest to the mask's centre instead.

    Parameters
    ----------
    others : sequence of (mask, colour)
        More contours.
    overlay : ndarray, optional
        An image on the same grid, drawn in colour inside `mask` wherever it is finite.
    """
    box = widen(bounding_box(mask), np.ceil(margin_mm / volume.voxel_mm), volume.shape)
    orientation = io_orientation(volume.affine)
    affine = box_affine(volume.affine, box) @ inv_ornt_aff(orientation, mask[box].shape)
    data, inside = (apply_orientation(image[box], orientation) for image in (volume.data, mask))
    data = np.nan_to_num(data.astype(np.float32), posinf=0, neginf=0)
    contours = [(apply_orientation(other[box], orientation), colour) for other, colour in others] + [(inside, RED)]
    voxels, anatomical = np.argwhere(inside), volume.modality in ("CT", "MR") or volume.unit == "HU"
    voxel = voxels[np.argmax(-((voxels - voxels.mean(axis=0)) ** 2).sum(axis=1) if anatomical else data[inside])]
    low, high = np.quantile(data, [0.01, 0.995]) if anatomical else (min(data[inside].min(), 0), data[inside].max())
    grey: dict[str, Any] = {"cmap": "gray" if anatomical else "gray_r", "clim": (low, max(high, low + 1e-12))}
    wash = None if overlay is None else np.where(inside, apply_orientation(overlay[box], orientation), np.nan)
    if wash is not None and not np.isfinite(wash).any():
        wash = None
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    with canvas(3.1) as figure:
        for left, (axis, name, sides) in zip((0.005, 0.305, 0.605), _VIEWS, strict=True):
            axes, (width, height) = figure.add_axes((left, 0.02, 0.29, 0.88), anchor="N"), np.delete(spacing, axis)
            style: dict[str, Any] = {"origin": "lower", "aspect": height / width, "interpolation": "nearest"}
            shown = axes.imshow(data.take(voxel[axis], axis).T, **grey, **style)
            if wash is not None:
                limits = np.nanmin(wash), np.nanmax(wash)
                shown = axes.imshow(wash.take(voxel[axis], axis).T, cmap="viridis", clim=limits, **style)
            for region, colour in contours:
                edges = _edges(region.take(voxel[axis], axis))
                axes.add_collection(LineCollection(list(edges), colors=colour, linewidths=1.1), autolim=False)
            for x, side in zip((0.02, 0.94), sides, strict=True):
                axes.text(x, 0.5, side, color="white" if anatomical else "black", transform=axes.transAxes)
            axes.set(title=f"{name} = {(affine @ [*voxel, 1])[axis]:.0f} mm", xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#b9c2ce")
        label = overlay_label if wash is not None else volume.unit or "Unit not stated"
        figure.colorbar(shown, figure.add_axes((0.91, 0.2, 0.015, 0.66)), label=label)
        return Picture(to_png(figure), caption)
