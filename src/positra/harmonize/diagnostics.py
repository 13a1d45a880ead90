"""How much batches differ, before and after harmonization, and how far they go with the covariates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from positra.core.chunks import run_chunks
from positra.core.typing import Array
from positra.harmonize.design import Design, Layout

STRONG_CONFOUNDING = 0.5


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each scan's batch, `batch_share` of each feature before and after, and the table of `confounding`."""

    design: Design
    batch: Array
    before: Array
    after: Array
    confounding: pd.DataFrame

    def medians(self) -> tuple[float, float]:
        return float(pd.Series(self.before).median()), float(pd.Series(self.after).median())

    def summary(self) -> dict[str, Any]:
        sizes = dict(zip(self.design.batches, np.bincount(self.batch, minlength=len(self.design.batches)), strict=True))
        shares = dict(zip(("batch_share_before", "batch_share_after"), self.medians(), strict=True))
        counts = {"scans": len(self.batch), "features": len(self.before), "batches": sizes}
        return counts | shares | {"confounding": self.confounding.to_dict("records")}

    def notes(self) -> list[str]:
        return [
            f"The covariate {name!r} is largely confounded with {self.design.batch!r}, which explains {share:.0%} "
            "of it. Their effects are hard to tell apart, so the harmonized values are less certain."
            for name, share, _ in self.confounding.itertuples(index=False)
            if share > STRONG_CONFOUNDING
        ]


def compare(before: Array, after: Array, scans: pd.DataFrame, design: Design) -> Comparison:
    layout = design.layout(scans)
    shares = batch_share(before, layout), batch_share(after, layout)
    return Comparison(design, layout.batch, *shares, confounding(scans, design))


def batch_share(values: Array, layout: Layout) -> Array:
    """For each feature, the share of its variance beyond the covariates that batch explains; NaN if it is constant.

    A missing value counts as its batch's mean.
    """
    indicators = np.eye(layout.batch.max() + 1)[layout.batch][:, np.unique(layout.batch)]
    without = _basis(np.column_stack([np.ones(len(values)), layout.x]))
    added = _basis(indicators - without @ (without.T @ indicators))

    def share(chunk: slice) -> Array:
        y = values[:, chunk].astype(float)
        if (missing := np.isnan(y)).any():
            y[missing] = 0
            y += missing * (indicators @ (indicators.T @ y / np.maximum(indicators.T @ ~missing, 1)))
        size = np.einsum("nk,nk->k", y, y)
        y -= without @ (without.T @ y)
        left = np.einsum("nk,nk->k", y, y)
        return np.square(added.T @ y).sum(axis=0) / np.where(left > 1e-18 * size, left, np.nan)

    return np.concatenate(run_chunks(share, values.shape[1], size=max(131_072 // len(values), 64), step="Checking"))


def confounding(scans: pd.DataFrame, design: Design) -> pd.DataFrame:
    """For each covariate, the share of its variance that batch explains, and the p value of no link.

    That is eta squared with an F test for a number, and Cramer's V squared with a chi-square test for a category.
    """
    batch, rows, n = design.layout(scans).batch, [], len(scans)
    df = len(np.unique(batch)) - 1
    for term in design.terms:
        whitened = _basis((columns := term.columns(scans)) - columns.mean(axis=0))
        explained, width = batch_share(whitened, Layout(batch, np.empty((n, 0)))).sum(), whitened.shape[1]
        if not df or not width:
            rows.append((term.name, np.nan, np.nan))
        elif term.levels:
            rows.append((term.name, explained / min(width, df), chdtrc(width * df, n * explained)))
        else:
            rows.append(
                (term.name, explained, fdtrc(df, n - df - 1, explained / max(1 - explained, 1e-15) * (n - df - 1) / df))
            )
    return pd.DataFrame(rows, columns=["covariate", "explained_by_batch", "p"])


def _basis(columns: Array) -> Array:
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    return left[:, singular > 1e-8 * max(singular[0], 1)]
