"""The look of every figure."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

BLUE, RED, GREY, AMBER, GREEN = "#1f5fa8", "#c8372d", "#6b7685", "#d9930d", "#1b8a6b"
WIDTH_IN = 9.6
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a region's name stays text even with dollar signs in it
}


@contextmanager
def canvas(height_in: float) -> Iterator[Figure]:
    """A figure as wide as the page. Place its axes by hand: automatic layout draws everything twice."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(WIDTH_IN, height_in), dpi=104)


def to_png(figure: Figure) -> bytes:
    """Draw a figure. Call this inside its `canvas` block."""
    buffer = BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, metadata={"Software": None}, pil_kwargs={"compress_level": 2})
    return buffer.getvalue()
