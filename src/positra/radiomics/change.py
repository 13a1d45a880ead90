"""The change of features between two scans."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def feature_change(before: Mapping[str, float], after: Mapping[str, float]) -> pd.DataFrame:
    """A row for each feature of both scans: `before`, `after`, their `difference`, and that in `percent` of `before`.

    A percentage is given only where `before` is positive and `after` is not negative: across zero it means nothing.

    Examples
    --------
    >>> feature_change({"suv_max": 8.0}, {"suv_max": 2.0})["percent"].tolist()
    [-75.0]
    """
    import pandas as pd

    rows = [(tag, value, after[tag]) for tag, value in before.items() if tag in after]
    table = pd.DataFrame(rows, columns=["feature", "before", "after"])
    table["difference"] = table["after"] - table["before"]
    table["percent"] = 100 * table["difference"] / table["before"].where((table["before"] > 0) & (table["after"] >= 0))
    return table
