"""The tables of ``positra predict``, with columns found under the names that the user typed."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from positra.cli.cohort_input import Scale
from positra.cli.predict_options import Batches, Target
from positra.core.errors import InputError
from positra.harmonize.combat import ComBat
from positra.io.columns import with_columns
from positra.io.layouts import Layout
from positra.io.prediction import as_frame
from positra.io.tables import Table, read_table
from positra.predict.features import names_a_person, names_an_identifier
from positra.predict.predictor import Predictor
from positra.predict.scale import FACTS
from positra.uptake.centiloid import CentiloidEquation
from positra.uptake.tracers import standard_tracer


class Training(NamedTuple):
    """The table as values and as typed, and the arguments of `train_predictor` that name its columns."""

    frame: pd.DataFrame
    text: pd.DataFrame
    arguments: dict[str, Any]
    simulated: bool


def read_training(
    path: Path,
    target: Target,
    batches: Batches,
    features: Sequence[str],
    exclude: Sequence[str],
    compare: Mapping[str, str],
    trust: Sequence[str],
) -> Training:
    if (batches.covariates or batches.harmonize) and not batches.batch:
        raise InputError(
            "--covariates and --harmonize go with --batch. Name the column of the scanner, site or tracer."
        )
    if (target.outcomes and not target.id) or (target.horizon is not None and not target.time):
        raise InputError("--outcomes needs --id, and --horizon needs --time. Add that.")
    if len({"all", *(name.casefold() for name in compare if re.fullmatch(r"[A-Za-z0-9_+]+", name))}) <= len(compare):
        raise InputError("the sets of --compare name files. Use letters, digits, _ and +, each name once, and not all.")
    table = read_table(path, {(target.outcomes and target.id) or target.outcome: []}, whole=True)
    own_columns = len(table.header)
    if target.outcomes and target.id:
        table = _joined(
            table,
            read_table(target.outcomes, {target.id: [], target.outcome: []}, whole=True),
            target.id,
            [target.outcome, *filter(None, [target.time])],
        )

    def title(name: str | None) -> str | None:
        return name and table.header[table.column(name)]

    def titles(words: Sequence[str]) -> list[str]:
        patterns = [part for word in words for part in ([word] if word in table.header else word.split(","))]
        return [table.header[i] for i in table.columns(patterns)]

    roles = {"outcome": title(target.outcome), "time": title(target.time), "subject": title(target.id)}
    taken, excluded = [*roles.values(), title(batches.batch)], titles(exclude)

    def picked(words: Sequence[str]) -> list[str]:  # a glob passes over the outcome; naming it outright is an error
        outright = titles([word for word in words if "*" not in word and "?" not in word])
        if not (
            found := [
                name for name in titles(words) if name not in excluded and (name not in taken or name in outright)
            ]
        ):
            raise InputError(f"{path}: {' '.join(words)!r} leaves no feature. Widen it.")
        return found

    sets = {"all": picked(features) if features else None} | {name: picked([words]) for name, words in compare.items()}
    kept = {*taken, *titles(batches.covariates), *(name for own in sets.values() for name in own or ())}
    own = table.header[:own_columns]
    kept |= {name for name in own if not (features or name in excluded) or name.casefold() in FACTS}
    kept |= {name for i, name in enumerate(own) if names_an_identifier(name) or table.is_text(i)}  # may name the person
    texts = [table.column(name) for name in (target.id, batches.batch) if name]
    frame = as_frame(table, text=texts, only=[i for i, name in enumerate(table.header) if name in kept])
    harmonized = titles(batches.harmonize) or None
    harmonizer = batches.batch and ComBat(
        title(batches.batch) or "", covariates=titles(batches.covariates), features=harmonized
    )
    arguments: dict[str, Any] = roles | {
        "event": target.event,
        "horizon": target.horizon,
        "continuous": target.continuous,
    }
    arguments |= {"features": sets, "exclude": excluded, "trusted": titles(trust), "harmonizer": harmonizer or None}
    text = with_columns(table, [], np.empty((len(frame), 0)))
    return Training(frame, text.loc[:, ~text.columns.duplicated()], arguments, Layout(table).is_simulated)


def _joined(table: Table, people: Table, key: str, outcomes: Sequence[str]) -> Table:
    """Columns of `people` come last. They are features only if they are named."""
    position, rows = people.column(key), dict[str, list[str]]()
    for line, row in zip(people.lines, people.rows, strict=True):
        if rows.setdefault(row[position].casefold(), row) != row:
            raise InputError(f"{people.path}, line {line}: {row[position]!r} has several rows. Give each person one.")
    added, own = (
        [i for i, name in enumerate(people.header) if name not in table.header and i != position],
        table.column(key),
    )
    if not any(row[own].casefold() in rows for row in table.rows):
        raise InputError(
            f"{people.path}: it shares no {key!r} with {table.path.name}. Write them alike, zeros and all."
        )
    blank = [""] * len(people.header)
    checked = {
        people.header[i] for name in outcomes if table.find(name) is not None and (i := people.find(name)) is not None
    }
    added = [i for i in added if people.header[i] not in checked]
    shared = [(table.column(name), i) for i, name in enumerate(people.header) if i != position and name in checked]
    for line, row in zip(table.lines, table.rows, strict=True):
        for mine, theirs in shared:
            if row[mine].casefold() != rows.get(row[own].casefold(), blank)[theirs].casefold():
                raise InputError(
                    f"{table.path}, line {line}: its {table.header[mine]!r} differs from that in {people.path.name}. "
                    "Remove the column from one of them."
                )
    merged = [row + [rows.get(row[own].casefold(), blank)[i] for i in added] for row in table.rows]
    return Table(table.path, table.header + [people.header[i] for i in added], merged, table.lines, table.found)


def read_external(path: Path, data: Training) -> pd.DataFrame:
    table = read_table(path, {data.arguments["outcome"]: []}, whole=True)
    harmonizer = data.arguments["harmonizer"]
    return _like(table, list(data.frame), [data.arguments["subject"], harmonizer and harmonizer.batch])


def read_new(path: Path, predictor: Predictor) -> tuple[Table, pd.DataFrame]:
    harmonizer, (first, *others) = predictor.recipe.harmonizer, predictor.features
    table = read_table(path, {first: [*others, "centiloid*", "cl"]}, whole=True)
    names = [*predictor.features, *(harmonizer.design_.columns if harmonizer else ())]
    return table, _like(table, names, [harmonizer and harmonizer.batch])


def _like(table: Table, names: Sequence[str], text: Sequence[str | None]) -> pd.DataFrame:
    """The columns of these names, spelled so, with any that state or hold an amyloid scale."""
    found = {table.column(name): name for name in (*FACTS, *names) if name and table.find(name) is not None}
    found = {
        i: name
        for i, name in enumerate(table.header)
        if name.casefold().startswith("centiloid") or name.casefold() == "cl" or names_a_person(name)
    } | found
    frame = as_frame(table, text=[i for i, name in found.items() if name in text], only=found)
    return frame.set_axis([found[i] for i in sorted(found)], axis=1).reindex(range(len(table.rows)))


def stated_equation(frame: pd.DataFrame, tracer: str | None, scale: Scale) -> CentiloidEquation | None:
    """The one equation that the options ask for, or None if they say nothing."""
    if not (tracer or scale.pipeline or scale.reference or scale.equations):
        return None
    facts = frame.rename(columns=str.casefold).filter(FACTS)
    held = {
        standard_tracer(str(name)) for name in (*facts.get("tracer", pd.Series()).dropna(), *filter(None, [tracer]))
    }
    if len(held) != 1:
        cause = f"it holds {' and '.join(sorted(held))}" if held else "nothing names it"
        raise InputError(
            f"a model's Centiloid equation is that of one tracer, and {cause}. Give --tracer, or one tracer's scans."
        )
    return scale.for_scans(facts.assign(tracer=held.pop()))[0]
