"""What every harmonizer shares: scikit-learn's contract, and columns that are matched by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from positra.core.errors import InputError
from positra.core.typing import Array
from positra.harmonize.design import Design, Layout

Names = str | Sequence[str]
MAX_VALUES = 2_000_000_000


class Harmonizer(TransformerMixin, BaseEstimator):
    """A transformer that removes the effects of batches from features.

    ``X`` is a table with the batch, the covariates and the features, in any order. It may also be the features
    alone, as a table or as an array of scans by voxels, with the other columns given as ``scans=``. The result
    holds the features, as a table if ``X`` is one. A missing value stays missing.

    Attributes
    ----------
    design_ : Design
        The batches, and how each covariate is coded.
    features_ : list of str or None
        None after training on an array, whose columns match by position.
    shift_, scale_ : ndarray, shape (n_batches, n_features)
        Each batch's offset, in the feature's unit, and the factor on its SD.
    """

    label: ClassVar[str]
    batch: str
    covariates: Names
    categorical: Names
    features: Names | None
    shift_: Array
    scale_: Array

    def fit(self, X: Any, y: Any = None, *, scans: pd.DataFrame | None = None) -> Self:
        """Learn the effects of the batches. `y` is ignored: an outcome must not shape the features."""
        table = _table(X, scans)
        self.design_ = Design.learn(
            table, self.batch, listed(self.covariates), categorical=listed(self.categorical), **self._roles()
        )
        self.features_ = self._choose_features(X) if isinstance(X, pd.DataFrame) else None
        values = self._values(X)
        self.n_features_in_, self.n_features_out_ = np.shape(X)[1], values.shape[1]
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = X.columns.to_numpy(object)
        self.fit_arrays(values, self.design_.layout(table))
        return self

    def transform(self, X: Any, *, scans: pd.DataFrame | None = None) -> Any:
        """Harmonize scans from any of the batches that the training scans had."""
        check_is_fitted(self, "shift_")
        table, values = _table(X, scans), self._values(X)
        if values.shape[1] != self.n_features_out_:
            raise InputError(
                f"there are {values.shape[1]} features, but the training scans had {self.n_features_out_}."
            )
        result = self.apply_arrays(values, self.design_.layout(table))
        if isinstance(X, pd.DataFrame):
            return pd.DataFrame(result, index=X.index, columns=self.features_, copy=False)
        return result

    def fit_transform(self, X: Any, y: Any = None, *, scans: pd.DataFrame | None = None) -> Any:
        """`fit`, then `transform` on the same scans."""
        return self.fit(X, scans=scans).transform(X, scans=scans)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self, "shift_")
        return np.array(self.features_ or [f"x{k}" for k in range(self.n_features_out_)], object)

    def fit_arrays(self, values: Array, layout: Layout) -> None:
        """The numerical part of `fit`, for scans that `design_` has coded."""
        raise NotImplementedError

    def apply_arrays(self, values: Array, layout: Layout) -> Array:
        """The numerical part of `transform`."""
        raise NotImplementedError

    def covariate_names(self) -> list[str]:
        """Every column whose effect is kept, as the settings name them."""
        return list(
            dict.fromkeys([*listed(self.covariates), *listed(self.categorical), *listed(getattr(self, "smooth", ()))])
        )

    def methods(self) -> str:
        """What was done, as sentences for a paper."""
        terms = [f"{term.name} (smooth)" if term.knots else term.name for term in self.design_.terms]
        kept = f"preserving the effects of {', '.join(terms)}" if terms else "without covariates"
        return f"Features were harmonized across {self.design_.batch} {self._description()}, {kept}."

    def _description(self) -> str:
        raise NotImplementedError

    def _roles(self) -> dict[str, Any]:
        """Further arguments of `Design.learn`."""
        return {}

    def _name(self, feature: int) -> str:
        return repr(self.features_[feature]) if self.features_ else f"number {feature}"

    def _check_finite(self, values: Array, first: int = 0) -> None:
        if len(infinite := np.flatnonzero(np.isinf(values).any(axis=0))):
            raise InputError(f"the feature {self._name(first + infinite[0])} has an infinite value. Make it missing.")

    def _choose_features(self, table: pd.DataFrame) -> list[Any]:
        roles = self.design_.columns
        if self.features is None:
            return [name for name, dtype in table.dtypes.items() if dtype.kind in "iuf" and name not in roles]
        if both := [name for name in listed(self.features) if name in roles]:
            raise InputError(f"{both[0]!r} is both a feature and a term of the model. Make it one or the other.")
        return listed(self.features)

    def _values(self, X: Any) -> Array:
        if isinstance(X, pd.DataFrame) and self.features_ is not None:
            if absent := [name for name in self.features_ if name not in X.columns]:
                raise InputError(f"{len(absent)} features are missing, such as {absent[0]!r}. Give every column.")
            X = X[self.features_]
            if words := [name for name, dtype in X.dtypes.items() if dtype.kind not in "iuf"]:
                raise InputError(f"the feature {words[0]!r} does not hold numbers. Convert it, or leave it out.")
            X = X.to_numpy(np.float32 if (X.dtypes == np.float32).all() else float, na_value=np.nan)
        values = np.asarray(X)
        if values.ndim != 2 or not 0 < values.size <= MAX_VALUES:
            raise InputError(f"the features have shape {values.shape}. Give scans by features, up to {MAX_VALUES:,}.")
        return values if values.dtype == np.float32 else values.astype(float, copy=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _table(X: Any, scans: pd.DataFrame | None) -> pd.DataFrame:
    table = X if scans is None else pd.DataFrame(scans)
    if not isinstance(table, pd.DataFrame):
        raise InputError("an array holds no batch. Give a DataFrame, or the batch and covariates as scans=table.")
    if len(table) != len(X):
        raise InputError(f"there are {len(X)} rows of features, but {len(table)} scans. Give one row per scan.")
    if isinstance(X, pd.DataFrame) and not table.index.equals(X.index) and set(table.index) == set(X.index):
        raise InputError("the features and the scans have the same rows in different orders. Sort both alike.")
    return table
