"""The scale of a model's amyloid features, so that other values are converted or refused and never just taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from positra.core.curves import plain_name
from positra.core.errors import InputError
from positra.uptake.centiloid import CentiloidEquation
from positra.uptake.provenance import equations_for
from positra.uptake.regions import SUMMARY, region_of
from positra.uptake.tracers import standard_tracer

FACTS = "tracer", "pipeline", "reference"
_MOST_SUVR = 10.0


@dataclass(frozen=True)
class Scale:
    """Which features are SUVRs, what the training table stated of them, and their one equation if there is one."""

    features: list[str] = field(default_factory=list)
    facts: dict[str, list[str]] = field(default_factory=dict)
    equation: CentiloidEquation | None = None

    @classmethod
    def learn(cls, table: pd.DataFrame, names: Sequence[str], equation: CentiloidEquation | None) -> Scale:
        features = [name for name in names if "suvr" in plain_name(name) and _could_be_suvr(table[name])]
        if not features:
            return cls()
        stated = _stated(table)
        if equation is None and "tracer" in stated and stated["tracer"].notna().all():
            try:
                equation, *others = dict.fromkeys(equations_for(stated, pipeline=None, reference=None))
                equation = None if others else equation
            except InputError:  # the table does not state enough, so Centiloids will be refused
                pass
        facts = {name: sorted(stated[name].dropna().unique()) for name in FACTS if name in stated}
        return cls(
            features, facts | ({name: [getattr(equation, name)] for name in FACTS} if equation else {}), equation
        )

    def __str__(self) -> str:
        return (
            "; ".join(f"{name} {', '.join(values)}" for name, values in self.facts.items() if values)
            or "of no stated kind"
        )

    def source(self, feature: str, columns: Sequence[str]) -> str | None:
        """The column of Centiloids that can stand for a feature."""
        region = region_of(feature) or plain_name(feature).replace("suvr", "") or SUMMARY
        wanted = {plain_name(f"centiloid_{region}"), *["centiloid", "centiloids", "cl"] * (region == SUMMARY)}
        return next((name for name in columns if plain_name(str(name)) in wanted), None)

    def convert(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with each SUVR feature on this scale: from Centiloids, or from another tracer through them."""
        stated, changed = _stated(table), {}
        differs = {
            name: stated[name].notna() & ~stated[name].map(plain_name, na_action="ignore").isin(map(plain_name, known))
            for name, known in self.facts.items()
            if name in stated and known
        }
        foreign = pd.DataFrame(differs, index=table.index, dtype=bool).any(axis=1)
        for name in self.features:
            source = self.source(name, list(table))
            if source is not None and (name not in table or foreign.any()):
                changed[name] = self._equation(f"{source!r} holds Centiloids").to_suvr(table[source])
            elif name in table and table[name].dtype.kind in "iuf":
                if not _could_be_suvr(table[name]):
                    raise InputError(
                        f"{name!r} runs from {table[name].min():g} to {table[name].max():g}, so it is no SUVR. If it "
                        f"holds Centiloids, name it centiloid_{region_of(name) or SUMMARY}."
                    )
                if foreign.any():
                    fact = next(fact for fact, rows in differs.items() if rows.any())
                    cause = f"the table's {fact} is {stated[fact][differs[fact]].iloc[0]}"
                    own, rows = self._equation(cause), np.flatnonzero(foreign)
                    if stated.reindex(columns=FACTS).iloc[rows].isna().any(axis=None):
                        raise InputError(
                            f"{cause}, but the model takes SUVR with {self}. To convert, give the columns tracer, "
                            "pipeline and reference for every scan, or give Centiloids."
                        )
                    theirs, values = (
                        equations_for(stated.iloc[rows], pipeline=None, reference=None),
                        table[name].to_numpy(float, copy=True),
                    )
                    values[rows] = own.to_suvr(
                        [one.to_centiloid(x) for one, x in zip(theirs, values[rows], strict=True)]
                    )
                    changed[name] = values
        return pd.concat(
            [table.drop(columns=list(changed), errors="ignore"), pd.DataFrame(changed, table.index)], axis=1
        )

    def _equation(self, cause: str) -> CentiloidEquation:
        if self.equation is None:
            raise InputError(
                f"{cause}, but the model was trained on SUVR ({self}) without one Centiloid "
                "equation. Train it on one tracer with --pipeline and --reference, or give SUVRs of that kind."
            )
        return self.equation


def _could_be_suvr(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool(column.dropna().between(0, _MOST_SUVR).all())


def _stated(table: pd.DataFrame) -> pd.DataFrame:
    found = {fact: table[name].astype(object) for name in table for fact in FACTS if plain_name(str(name)) == fact}
    stated = pd.DataFrame({fact: column.map(str, na_action="ignore") for fact, column in found.items()}, table.index)
    return (
        stated.assign(tracer=stated["tracer"].map(standard_tracer, na_action="ignore")) if "tracer" in found else stated
    )
