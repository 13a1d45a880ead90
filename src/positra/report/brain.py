"""Values drawn on outlines of the Desikan-Killiany cortex and of the deep nuclei, which the ggseg package ships."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.path import Path

from positra.report.canvas import canvas, to_png
from positra.uptake.regions import LABELS, region_of

_NO_VALUE = "#e4e8ee"
_ROW_IN = 1.4


def has_regions(names: list[str]) -> bool:
    return sum(region_of(name) in LABELS for name in names) >= 4


def brain_maps(
    rows: Mapping[str, Mapping[str, float]], label: str, *, centred: bool = False, reverse: bool = False
) -> bytes:
    """One row of views for each entry of `rows`, whose values are keyed by any name that `region_of` knows.

    `centred` gives a scale with white at zero, and `reverse` makes low values the bright ones.
    """
    found = [{region_of(name): value for name, value in row.items()} for row in rows.values()]
    drawn = np.array([[row.get(region, np.nan) for region in _outlines()[0]] for row in found], float)
    finite = drawn[np.isfinite(drawn)] if np.isfinite(drawn).any() else np.zeros(1)
    low, high = np.quantile(finite, [0.01, 0.99])
    limits = (-max(-low, high, 1e-9), max(-low, high, 1e-9)) if centred else (low, max(high, low + 1e-9))
    height = _ROW_IN * len(rows) + 0.25
    with canvas(height) as figure:
        for i, (title, values) in enumerate(zip(rows, drawn, strict=True)):
            axes = figure.add_axes((0.005, 1 - (i + 1) * _ROW_IN / height, 0.89, 0.85 * _ROW_IN / height))
            axes.add_collection(PathCollection(_outlines()[1], facecolors=_NO_VALUE, edgecolors="none"))
            colours = ("RdBu" if centred else "viridis") + "_r" * (reverse != centred)
            regions = PathCollection(
                _outlines()[2], array=values, cmap=colours, clim=limits, edgecolors="white", linewidths=0.3
            )
            axes.add_collection(regions)
            axes.set(xlim=(0, _outlines()[3][-1][1]), ylim=(1.02, -0.02), aspect="equal", anchor="W")
            axes.set_title(title, pad=2)
            axes.set_axis_off()
        for (start, end), view in zip(_outlines()[3], _VIEWS, strict=True):
            axes.text((start + end) / 2, 1.15, view, ha="center", color="#4c5766", size=8)
        span = min(0.85, 2.4 / height)
        figure.colorbar(regions, figure.add_axes((0.905, 0.96 - span, 0.012, span)), label=label)
        return to_png(figure)


_VIEWS = {
    "Left, outside": "dk/lateral_left",
    "Left, inside": "dk/medial_left",
    "Right, inside": "dk/medial_right",
    "Right, outside": "dk/lateral_right",
    "Deep: left, right": "aseg/Coronal",
}


@cache
def _outlines() -> tuple[list[str], list[Path], list[Path], list[tuple[float, float]]]:
    """The region of each piece, the five backgrounds, the pieces, and each view's span, all in a row of height 1."""
    backgrounds = [Path.make_compound_path(*_pieces(name)) for name in _VIEWS.values()]
    boxes = [(np.min(path.vertices, axis=0), np.max(path.vertices, axis=0)) for path in backgrounds]
    widths = np.array([(high - low)[0] / (high - low)[1] for low, high in boxes])
    starts = np.cumsum(widths + 0.08) - widths - 0.08

    def placed(path: Path, view: int) -> Path:
        low, high = boxes[view]
        return Path((path.vertices - low) / (high - low)[1] + [starts[view], 0], path.codes)

    names, pieces = [], []
    for region in LABELS:
        side, name = region.removeprefix("ctx_").split("_", 1)
        cortical = region.startswith("ctx_")
        file = f"dk/{name}_{'left' if side == 'lh' else 'right'}" if cortical else f"aseg/{side.title()}-{name.title()}"
        for piece in _pieces(file):
            centre = np.asarray(piece.vertices).mean(axis=0)
            inside = (i for i, (low, high) in enumerate(boxes[:4]) if (low <= centre).all() and (centre <= high).all())
            names.append(region)
            pieces.append(placed(piece, next(inside) if cortical else 4))
    spans = list(zip(starts.tolist(), (starts + widths).tolist(), strict=True))
    return names, [placed(path, i) for i, path in enumerate(backgrounds)], pieces, spans


def _pieces(name: str) -> list[Path]:
    """The closed curves in one of ggseg's files, each a move followed by cubic segments. Some regions have none."""
    file = files("ggseg").joinpath("data", *name.split("/"))
    curves = file.read_text().split("M")[1:] if file.is_file() else []
    points = [np.array(re.findall(r"-?[\d.]+", curve), float).reshape(-1, 2) for curve in curves]
    return [Path(part, [Path.MOVETO] + [Path.CURVE4] * (len(part) - 1)) for part in points]
