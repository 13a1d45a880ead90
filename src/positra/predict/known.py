"""What a model's features looked like in training, to catch new data in other codes or units."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from positra.core.errors import InputError, InputWarning
from positra.predict.features import is_number
from positra.uptake.traits import code_apoe, code_sex

_CODERS = {"sex": code_sex, "apoe": code_apoe}
_FAR = 3.0  # times the range


@dataclass(frozen=True)
class KnownValues:
    """Each number's least and greatest value, the features that were only 0 or 1, and those that are coded traits."""

    ranges: dict[str, list[float]]
    flags: list[str]
    traits: list[str]

    @classmethod
    def learn(cls, table: pd.DataFrame, names: Sequence[str], traits: Sequence[str]) -> KnownValues:
        numbers = table[[name for name in names if is_number(table[name])]].astype(float)
        flags = list(numbers.columns[(numbers.isin([0, 1]) | numbers.isna()).all()])
        ranges = {name: [low, high] for name, low, high in zip(numbers, numbers.min(), numbers.max(), strict=True)}
        return cls(ranges, flags, [name for name in traits if name in flags and name in _CODERS])

    def recoded(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**{name: _CODERS[name](table[name]) for name in self.traits if name in table})

    def check(self, table: pd.DataFrame) -> None:
        numbers, (low, high) = table[list(self.ranges)].astype(float), pd.DataFrame(self.ranges, range(2)).to_numpy()
        for name in self.flags:
            if len(others := numbers[name].dropna().loc[lambda x: ~x.isin([0, 1])]):
                raise InputError(f"{name!r} was 0 or 1 in training, but holds {others.iloc[0]:g}. Code it the same.")
        far = (numbers.lt(low - _FAR * (high - low)) | numbers.gt(high + _FAR * (high - low))).sum()
        if far.any():
            (least, most), more = self.ranges[name := far.idxmax()], f", as do {(far > 0).sum() - 1} other features"
            warnings.warn(
                f"the table: {name!r} lies far outside its training range of {least:.4g} to {most:.4g} in {far[name]} "
                f"rows{more * bool((far > 0).sum() > 1)}. Check the units.",
                InputWarning,
                stacklevel=4,
            )
