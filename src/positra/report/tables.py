"""Tables as text for a report."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 200


def table_rows(table: pd.DataFrame) -> list[list[str]]:
    """A table as text, with a last row that says how many more there are if it is long."""
    rows = [[cell_text(value) for value in row] for row in table.head(MAX_ROWS).itertuples(index=False)]
    rest = [[f"and {len(table) - MAX_ROWS:,} more in the .tsv"]] if len(table) > MAX_ROWS else []
    return [[str(name).replace("_", " ") for name in table.columns], *rows, *rest]


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return (
            (f"{value:,.0f}" if 1e3 <= abs(value) < 1e6 else f"{round(value, 8) + 0.0:.3g}")
            if np.isfinite(value)
            else ""
        )
    return str(value)
