"""The figures of a radiomics report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm

from positra.core.typing import Array
from positra.core.volume import Volume
from positra.radiomics.maps import map_overlap
from positra.radiomics.stability import PERTURBATIONS
from positra.radiomics.views import Views
from positra.report.canvas import AMBER, BLUE, GREEN, GREY, RED, WIDTH_IN, canvas, to_png
from positra.report.page import Picture
from positra.report.radiomics_study import MAIN, MOST_PICTURED, TILE, Measured

if TYPE_CHECKING:
    import pandas as pd

STABLE, TIED_TO_VOLUME = 0.75, 0.9
_PERCENT = np.linspace(100, 0, 101)
_MOST_MAPS, _TILES_A_ROW, _LABEL = 4, 10, 16


def histogram_and_matrix(views: Views, unit: str | None) -> Picture:
    with canvas(3.3) as figure:
        axes, values = figure.add_axes((0.07, 0.15, 0.44, 0.75)), views.intensities
        axes.plot([min(values[0], 0), *values], [100, *_PERCENT], color=BLUE)
        _label_histogram(axes, unit or "Value (unit not stated)")
        shown = _matrix(figure.add_axes((0.6, 0.15, 0.26, 0.75)), views.cooccurrence, "Co-occurrence matrix")
        figure.colorbar(shown, figure.add_axes((0.88, 0.15, 0.015, 0.75)), label="Pairs of neighbours, %")
        caption = (
            "Left: the share of the lesion that reaches each value; a steep fall means an even lesion. Right: how "
            "often two grey levels are neighbours; a spread away from the diagonal means sharp local change."
        )
        return Picture(to_png(figure), caption)


def _label_histogram(axes: Any, label: str) -> None:
    axes.set(title="Intensity-volume histogram", xlabel=label, ylabel="Volume, %", ylim=(0, 102))


def _matrix(axes: Any, shares: Array, title: str, colour: str = "black") -> Any:
    ends = (0.5, len(shares) + 0.5)
    shown = axes.imshow(
        100 * shares, origin="lower", extent=ends * 2, cmap="Blues", norm=PowerNorm(0.5, 0), interpolation="nearest"
    )
    axes.set(xlabel="Grey level", ylabel="Neighbour's grey level")
    axes.set_title(title, color=colour)
    axes.locator_params(integer=True, nbins=5, min_n_ticks=1)
    return shown


def cohort_views(lesions: Sequence[Measured], unit: str | None) -> Picture:
    """Every lesion's histogram, and the matrices of the two whose pairs are the most and the least concentrated."""
    ranked = sorted(lesions, key=lambda lesion: -float((lesion.views[MAIN].cooccurrence ** 2).sum()))
    with canvas(3.2) as figure:
        axes = figure.add_axes((0.065, 0.15, 0.3, 0.74))
        curves = [np.column_stack([lesion.views[MAIN].intensities, _PERCENT]) for lesion in ranked]
        axes.add_collection(LineCollection(curves, colors=GREY, linewidths=0.5, alpha=0.6))
        for left, index, word, colour in ((0.44, 0, "Highest energy", BLUE), (0.75, -1, "Lowest energy", RED)):
            axes.plot(*curves[index].T, color=colour)
            title = f"{word}, {_short(ranked[index].title)}"
            _matrix(figure.add_axes((left, 0.15, 0.245, 0.74)), ranked[index].views[MAIN].cooccurrence, title, colour)
        _label_histogram(axes, unit or "Value (unit not stated)")
        caption = (
            f"Left: the share of each of {len(lesions)} lesions that reaches each value. Right: the co-occurrence "
            "matrices with the highest and the lowest energy; darker pairs of grey levels are more often neighbours."
        )
        return Picture(to_png(figure), caption)


def _short(text: str) -> str:
    """Figures have no letters for most scripts, which the tables show as they are."""
    text = "".join(letter if letter.isprintable() and ord(letter) < 0x180 else "?" for letter in text)
    return text if len(text) <= 14 else "\N{HORIZONTAL ELLIPSIS}" + text[-13:]


def contact_sheet(lesions: Sequence[Measured], total: int) -> Picture:
    lesions, width, height = lesions[:MOST_PICTURED], TILE + 4, TILE + _LABEL + 6
    sheet = np.full((-(-len(lesions) // _TILES_A_ROW) * height, _TILES_A_ROW * width, 3), 255, np.uint8)
    with canvas(WIDTH_IN * sheet.shape[0] / sheet.shape[1]) as figure:
        axes = figure.add_axes((0, 0, 1, 1))
        for number, lesion in enumerate(lesions):
            top, left = number // _TILES_A_ROW * height + _LABEL, number % _TILES_A_ROW * width
            sheet[top : top + TILE, left : left + TILE] = np.asarray(lesion.thumbnail)
            axes.text(left, top - 4, _short(lesion.title), fontsize=8)
        axes.imshow(sheet, interpolation="nearest")
        axes.set_axis_off()
        some = f" These are {len(lesions)} of {total:,}." * (len(lesions) < total)
        caption = "Each lesion's largest axial slice, at its own scale, with the patient's left on the left."
        return Picture(to_png(figure), f"{caption} Check that every contour (red) lies on its lesion.{some}")


def texture_pictures(maps: Mapping[str, Volume], beside: Mapping[str, Volume] | None, image: str) -> Picture:
    """The largest axial slice of the first few maps; under them, each laid over its like in `beside`."""
    tags, first = list(maps)[:_MOST_MAPS], next(iter(maps.values()))
    z, height = int(np.isfinite(first.data).sum(axis=(0, 1)).argmax()), 2.5 if beside is None else 5.0
    style: dict[str, Any] = {"aspect": first.voxel_mm[1] / first.voxel_mm[0], "interpolation": "nearest"}
    with canvas(height) as figure:
        for column, tag in enumerate(tags):
            left, plane = 0.01 + column / _MOST_MAPS, maps[tag].data[::-1, :, z].T
            axes = figure.add_axes((left, 1 - 2.25 / height, 0.18, 1.95 / height), title=tag)
            shown = axes.imshow(plane, cmap="viridis", **style)
            figure.colorbar(shown, figure.add_axes((left + 0.185, 1 - 2.1 / height, 0.01, 1.65 / height)))
            axes.set_axis_off()
            if beside is not None:
                green, magenta = (_scaled(one.data)[::-1, :, z].T for one in (beside[tag], maps[tag]))
                overlap = map_overlap(beside[tag], maps[tag])
                title = f"Spearman {overlap['spearman']:.2f}, Dice {overlap['dice']:.2f}"
                axes = figure.add_axes((left, 0.03, 0.18, 1.95 / height), title=title)
                axes.imshow(np.dstack([magenta, green, magenta, np.isfinite(plane)]), **style)
                axes.set_axis_off()
        caption = "Texture round each voxel, in the lesion's largest axial slice; the patient's left is on the left."
        if beside is not None:
            caption += (
                f" Below: the first image's map in green and that of {image} in magenta, so white is high in both. "
                "Dice compares their highest quarters, in the whole lesion."
            )
        return Picture(to_png(figure), caption)


def _scaled(values: Array) -> Array:
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0.02, 0.98]) if len(known) else (0, 1)
    return np.nan_to_num(np.clip((values - low) / max(high - low, 1e-30), 0, 1))


def stability_picture(table: pd.DataFrame) -> Picture:
    tied, tested = table["volume_rho"].abs().to_numpy(), "icc_noise" in table
    caption = "Features to the right of the line mostly restate the lesion's volume."
    with canvas(3.2 if tested else 2.4) as figure:
        axes = figure.add_axes((0.58, 0.16, 0.4, 0.74) if tested else (0.07, 0.2, 0.9, 0.7))
        axes.axvline(TIED_TO_VOLUME, color=RED, lw=0.8)
        axes.set(xlabel="Size of Spearman's correlation with volume", xlim=(0, 1.01))
        if not tested:
            axes.hist(tied, 20, range=(0, 1), color=BLUE, rwidth=0.92)
            axes.set(ylabel="Features")
            return Picture(to_png(figure), caption)
        worst = table[["icc_noise_lower", "icc_contour_lower"]].min(axis=1).clip(lower=0)
        axes.scatter(tied, worst, s=12, color=BLUE, lw=0)
        axes.set(title="Each feature", ylabel="Lower limit of ICC, noise or contour")
        curves = figure.add_axes((0.07, 0.16, 0.4, 0.74), title="Ranked by agreement")
        for kind, colour in zip(PERTURBATIONS, (BLUE, GREEN, AMBER), strict=True):
            curves.plot(np.sort(table[f"icc_{kind}_lower"].dropna().clip(lower=0))[::-1], color=colour, label=kind)
        curves.set(xlabel="Features", ylabel="Lower 95% limit of ICC")
        curves.legend(loc="lower left")
        for one in (axes, curves):
            one.axhline(STABLE, color=GREY, lw=0.8)
            one.set(ylim=(-0.02, 1.02))
        return Picture(to_png(figure), f"Features above the grey line withstand the change. {caption}")
