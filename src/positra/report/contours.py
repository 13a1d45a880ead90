"""Contours on three slices of an image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from positra.core.typing import Array, Mask
from positra.core.volume import Patch, Volume
from positra.image.grids import cropped, reoriented, widen
from positra.image.smoothing import bounding_box, finite
from positra.report.canvas import BLUE, RED, canvas, to_png
from positra.report.page import Picture
from positra.report.slices import VIEWS, outline

_TAG: dict[str, Any] = {"color": BLUE, "size": 8, "weight": "bold", "bbox": {"fc": "white", "lw": 0, "pad": 0.8}}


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
    affine = reoriented(cropped(volume, box)).affine

    def shown_part(image: Array) -> Array:
        return reoriented(cropped(Volume(image, volume.affine), box)).data

    data, inside = finite(shown_part(volume.data).astype(np.float32)), shown_part(mask)
    contours = [(shown_part(other), colour) for other, colour in others] + [(inside, RED)]
    voxels, anatomical = np.argwhere(inside), volume.modality in ("CT", "MR") or volume.unit == "HU"
    voxel = voxels[np.argmax(-((voxels - voxels.mean(axis=0)) ** 2).sum(axis=1) if anatomical else data[inside])]
    low, high = np.quantile(data, [0.01, 0.995]) if anatomical else (min(data[inside].min(), 0), data[inside].max())
    grey: dict[str, Any] = {"cmap": "gray" if anatomical else "gray_r", "clim": (low, max(high, low + 1e-12))}
    wash = None if overlay is None else np.where(inside, shown_part(overlay), np.nan)
    if wash is not None and not np.isfinite(wash).any():
        wash = None
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    with canvas(3.1) as figure:
        for left, (axis, name, sides) in zip((0.005, 0.305, 0.605), VIEWS, strict=True):
            axes, (width, height) = figure.add_axes((left, 0.02, 0.29, 0.88), anchor="N"), np.delete(spacing, axis)
            style: dict[str, Any] = {"origin": "lower", "aspect": height / width, "interpolation": "nearest"}
            shown = axes.imshow(data.take(voxel[axis], axis).T, **grey, **style)
            if wash is not None:
                limits = np.nanmin(wash), np.nanmax(wash)
                shown = axes.imshow(wash.take(voxel[axis], axis).T, cmap="viridis", clim=limits, **style)
            for region, colour in contours:
                edges = outline(region.take(voxel[axis], axis))
                axes.add_collection(LineCollection(list(edges), colors=colour, linewidths=1.1), autolim=False)
            for x, side in zip((0.02, 0.94), sides, strict=True):
                axes.text(x, 0.5, side, color="white" if anatomical else "black", transform=axes.transAxes)
            axes.set(title=f"{name} = {(affine @ [*voxel, 1])[axis]:.0f} mm", xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#b9c2ce")
        label = overlay_label if wash is not None else volume.unit or "Unit not stated"
        figure.colorbar(shown, figure.add_axes((0.91, 0.2, 0.015, 0.66)), label=label)
        return Picture(to_png(figure), caption)


def projection_picture(volume: Volume, caption: str, lesions: Sequence[tuple[str, Patch]] = ()) -> Picture:
    """Maximum-intensity projections from the front and the side, with labelled outlines of lesions."""
    upright = reoriented(volume)
    spacing = upright.voxel_mm
    projections = [finite(np.fmax.reduce(upright.data, axis=axis)) for axis, _, _ in VIEWS[1:]]
    lit = projections[0][projections[0] > 0]
    top = float(np.quantile(lit, 0.98)) if lit.size else 1.0
    extent = spacing * upright.shape
    with canvas(float(np.clip(4.0 * extent[2] / extent[:2].max() + 0.4, 2.0, 7.0))) as figure:
        for left, (axis, _, sides), projection in zip((0.005, 0.445), VIEWS[1:], projections, strict=True):
            axes, (width, height) = figure.add_axes((left, 0.02, 0.43, 0.96)), np.delete(spacing, axis)
            style: dict[str, Any] = {"origin": "lower", "aspect": height / width, "cmap": "gray_r", "clim": (0, top)}
            shown = axes.imshow(projection.T, **style)
            for label, (box, inside) in lesions:
                part = reoriented(replace(cropped(volume, box), data=inside))
                corner = np.delete(np.linalg.solve(upright.affine, part.affine[:, 3])[:3], axis)
                edges = outline(part.data.max(axis=axis)) + corner
                axes.add_collection(LineCollection(list(edges), colors=RED, linewidths=1), autolim=False)
                if label:
                    axes.annotate(label, edges.max(axis=(0, 1)), (2, -6), textcoords="offset points", **_TAG)
            for x, side in zip((0.02, 0.95), sides, strict=True):
                axes.text(x, 0.5, side, transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#b9c2ce")
        bar = figure.add_axes((0.9, 0.25, 0.015, 0.5))
        figure.colorbar(shown, bar, label=volume.unit or "Unit not stated", extend="max")
        return Picture(to_png(figure), caption)
