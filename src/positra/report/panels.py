"""Small panels in rows, and the distributions of groups within one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from positra.core.typing import Array
from positra.report.canvas import AMBER, BLUE, GREEN, GREY, RED


def panels(figure: Figure, rows: int, columns: int, *, left: float = 0.07, gap_in: float = 0.75, **share: Any) -> Array:
    """Axes, rows by columns, with room for titles and labels."""
    height = figure.get_figheight()
    tall = (height - 0.8 - gap_in * (rows - 1)) / rows
    margins = {"left": left, "right": 0.985, "top": 1 - 0.3 / height, "bottom": 0.5 / height}
    return figure.subplots(
        rows, columns, squeeze=False, gridspec_kw=margins | {"hspace": gap_in / tall, "wspace": 0.34}, **share
    )


def group_colours(count: int) -> list[Any]:
    return [BLUE, RED, GREEN, AMBER, GREY][:count] if count <= 5 else list(colormaps["turbo"](np.linspace(0, 1, count)))


def histograms(axes: Any, groups: Mapping[str, Array], limits: tuple[float, float] | None = None) -> None:
    """Each group's density as a line, over shared bins."""
    finite = {name: values[np.isfinite(values)] for name, values in groups.items()}
    pooled = np.concatenate(list(finite.values()))
    edges = np.histogram_bin_edges(pooled, int(np.clip(np.sqrt(len(pooled) / len(groups)) * 1.3, 6, 45)), limits)
    for (name, values), colour in zip(finite.items(), group_colours(len(groups)), strict=True):
        axes.stairs(
            np.histogram(values, edges)[0] / max(len(values), 1),
            edges,
            color=colour,
            label=f"{name} ({len(values):,})",
            lw=1.3,
        )
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
