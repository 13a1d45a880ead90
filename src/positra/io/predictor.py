"""Saved predictors."""

from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import numpy as np

from positra.harmonize.design import Term
from positra.io.archive import open_archive, pack, under, unpack, write_archive
from positra.io.files import FilePath
from positra.io.harmonizer import pack_harmonizer, unpack_harmonizer
from positra.io.output import Output
from positra.predict.catalogue import MODELS, name_of
from positra.predict.features import Coding
from positra.predict.known import KnownValues
from positra.predict.predictor import Predictor, Recipe
from positra.predict.scale import Scale
from positra.uptake.centiloid import CentiloidEquation

FORMAT_VERSION = 1
_HARMONIZER = "harmonizer/"


def save_predictor(predictor: Predictor, path: FilePath) -> None:
    """Write a model with its features' names, their scale and all preprocessing."""
    with Output(Path(path).parent).open(Path(path).name) as stream:
        write_predictor(stream, predictor)


def write_predictor(stream: BinaryIO, predictor: Predictor) -> None:
    recipe, (record, arrays) = predictor.recipe, pack(predictor.model)
    record |= {"model": name_of(recipe.model), "outcome": predictor.outcome, "threshold": predictor.threshold}
    record |= {"horizon": predictor.horizon, "scale": asdict(predictor.scale), "harmonized": recipe.harmonized}
    record["known"] = asdict(predictor.known)
    record["features"] = [{"name": term.name, "levels": term.levels} for term in recipe.coding.terms]
    if recipe.harmonizer is not None:
        record["harmonizer"], own = pack_harmonizer(recipe.harmonizer)
        arrays |= {_HARMONIZER + name: value for name, value in own.items()}
    write_archive(stream, "predictor", FORMAT_VERSION, record, arrays)


def load_predictor(path: FilePath) -> Predictor:
    """Read a model that `save_predictor` or ``positra predict`` wrote."""
    with open_archive(path, "predictor", FORMAT_VERSION) as (record, arrays):
        model = unpack(MODELS[record["model"]](**record["settings"]), record["state"], arrays)
        harmonizer = (
            unpack_harmonizer(record["harmonizer"], under(_HARMONIZER, arrays)) if "harmonizer" in record else None
        )
        recipe = Recipe(model, Coding([Term(**term) for term in record["features"]]), harmonizer, record["harmonized"])
        scale = Scale(
            **record["scale"] | {"equation": (own := record["scale"]["equation"]) and CentiloidEquation(**own)}
        )
        horizon = np.nan if record["horizon"] is None else record["horizon"]
        return Predictor(recipe, record["outcome"], record["threshold"], horizon, scale, KnownValues(**record["known"]))
