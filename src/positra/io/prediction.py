"""The tables that go into a prediction study, and the files that come out of it."""

import json
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import pandas as pd

from positra.core.errors import InputError
from positra.io.columns import covariate, labels
from positra.io.layouts import Layout
from positra.io.output import Output
from positra.io.predictor import write_predictor
from positra.io.tables import Table
from positra.predict.features import names_a_person
from positra.predict.study import PredictionStudy

_PARTS = (
    "metrics.tsv",
    "external_metrics.tsv",
    "comparisons.tsv",
    "external_comparisons.tsv",
    "predictions.tsv",
    "importance.tsv",
)


def as_frame(table: Table, *, text: Collection[int] = (), only: Collection[int] | None = None) -> pd.DataFrame:
    """Columns as numbers where most of their cells are, and otherwise as text. Identifiers and `text` stay text."""
    picked = range(len(table.header)) if only is None else sorted(only)
    titles, found, layout = [table.header[i] for i in picked], {}, Layout(table)
    if len(set(titles)) < len(titles):
        twice = next(title for title in titles if titles.count(title) > 1)
        raise InputError(f"{table.path}: several columns are named {twice!r}. Give each its own name.")
    for i, title in zip(picked, titles, strict=True):
        found[title] = pd.Series(labels(table, i)) if i in text or names_a_person(title) else covariate(table, i)
    suvrs = [i for i in picked if "suvr" in table.header[i].casefold() and found[table.header[i]].dtype.kind == "f"]
    if suvrs and layout.is_adni:
        found |= dict(zip((table.header[i] for i in suvrs), layout.numbers(suvrs).T, strict=True))
    return pd.DataFrame(found)


def study_files(prefix: str = "") -> list[str]:
    return [prefix + name for name in _PARTS]


def earlier_models(output: Output) -> list[str]:
    """The models that the summary of an earlier run in this folder lists. Copies under other names are the user's."""
    try:
        summary = json.loads((output.folder / "summary.json").read_bytes())
        listed = [*summary["model_files"], *summary.get("time_to_conversion", {}).get("model_files", [])]
    except (OSError, ValueError, KeyError, TypeError):
        return []
    return [path.name for path in output.folder.glob("*.npz") if path.name in listed]


def write_study(output: Output, study: PredictionStudy, identifiers: pd.DataFrame, prefix: str = "") -> dict[str, Any]:
    """Write the tables, and each candidate's model; the first is ``model.npz``. Returns the results for the summary."""
    first, results = study.candidates[0], dict[str, Any]()
    for where in ("", "external_")[: 1 + (first.external is not None)]:
        table, comparisons = study.metrics(external=bool(where)), study.comparisons(external=bool(where))
        output.table(f"{prefix}{where}metrics.tsv", table)
        if len(comparisons):
            output.table(f"{prefix}{where}comparisons.tsv", comparisons)
        own = table[(table["model"] == first.model) & (table["features"] == first.feature_set)].set_index("measure")
        found = own["value"].to_dict() | {"intervals": own[["lower", "upper"]].T.to_dict("list")}
        found |= {"metrics": table.to_dict("records"), "comparisons": comparisons.to_dict("records")}
        results |= {"external": found} if where else found
    held_out = pd.concat([identifiers.loc[study.rows], study.predictions().round(8)], axis=1)
    output.table(f"{prefix}predictions.tsv", held_out, exact=True)
    parts = {(one.model, one.feature_set): one.importance for one in study.candidates}
    output.table(
        f"{prefix}importance.tsv", pd.concat(parts, names=["model", "features"]).reset_index(["model", "features"])
    )
    for one in study.candidates:
        name = "model" if one is first else f"model-{one.model}-{one.feature_set}"
        results.setdefault("model_files", []).append(f"{prefix}{name}.npz")
        with output.open(f"{prefix}{name}.npz") as stream:
            write_predictor(stream, one.predictor)
    about = {
        "model": first.model,
        "task": study.outcome.task,
        "rows": len(study.rows),
        "features": first.predictor.features,
    }
    about |= {
        "threshold": first.predictor.threshold,
        "horizon": study.outcome.horizon,
        "scale": asdict(first.predictor.scale),
    }
    return results | about
