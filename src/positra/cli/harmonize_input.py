"""The features of ``positra harmonize``: columns of a table, or the voxels of the images that it lists."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from positra.cli.common import MaskArgument
from positra.core.chunks import run_chunks
from positra.core.errors import InputError, InputWarning
from positra.core.frames import Frames
from positra.core.scan import Scan
from positra.core.typing import Array
from positra.harmonize.base import MAX_VALUES, Harmonizer
from positra.harmonize.diagnostics import Comparison
from positra.io.bids import scan_label
from positra.io.columns import covariate, labels, paths, require_filled, with_columns
from positra.io.layouts import TRACER_COLUMNS, Layout
from positra.io.nifti import read_volume
from positra.io.output import Output
from positra.io.static import as_image, load_voxels
from positra.io.tables import Table
from positra.uptake.provenance import POOLED


def read_scans(table: Table, model: Harmonizer) -> pd.DataFrame:
    """The batch, subject and covariates that a harmonizer names."""
    scans, named = {}, [model.batch, *filter(None, [getattr(model, "subject", None)])]
    for name in [*named, *model.covariate_names()]:
        column = table.column(name)
        scans[name] = (
            pd.Series(labels(table, column)) if name in named else covariate(table, column, name in model.categorical)
        )
        require_filled(table, column, scans[name])
    return pd.DataFrame(scans)


class TableFeatures:
    """The columns that patterns pick, or that a fitted model names."""

    inputs: Sequence[Path] = ()
    outputs: Sequence[str] = ()
    grid = None

    def __init__(self, table: Table, patterns: Sequence[str], model: Harmonizer, scans: pd.DataFrame) -> None:
        self._table = table
        if patterns:
            roles, exact = {table.column(name) for name in scans}, {table.find(p) for p in patterns if "*" not in p}
            self._columns = [
                i for i in table.columns(patterns) if i not in roles and (i in exact or not table.is_text(i))
            ]
            if not self._columns:
                raise InputError(f"{table.path}: --features picks no numbers but the batch and covariates. Widen it.")
            self.names: list[str] | None = [table.header[i] for i in self._columns]
        elif model.features_ is None:
            raise InputError(
                "the model was fitted to an array without names. Apply it in Python, with load_harmonizer."
            )
        else:
            self.names, self._columns = model.features_, [table.column(str(name)) for name in model.features_]
        layout, self._model = Layout(table), model
        self.values = pd.DataFrame(layout.numbers(self._columns), columns=self.names)
        if failed := layout.failed().sum():
            message = f"{table.path}: {failed} scans failed ADNI's quality check (qc_flag 0 or -2). Remove them first."
            raise InputError(message)

    def array(self, values: Any = None) -> Array:
        return np.asarray(self.values if values is None else values)

    def write(self, output: Output, harmonized: Array, found: Comparison) -> None:
        output.table("harmonized.tsv", with_columns(self._table, self._columns, harmonized), exact=True)
        if self._table.column(self._model.batch) == self._table.find(
            *TRACER_COLUMNS
        ):  # the tracers' equations are void
            target = getattr(self._model, "reference_", None)
            scale = (
                (self._model.get_params()["reference"] or POOLED)
                if target is None
                else self._model.design_.batches[target]
            )
            titles = [self._table.header[i] for i in self._columns]
            output.json("harmonized.json", {"HarmonizedTo": scale, "HarmonizedColumns": titles})
        shares = {"name": self.names, "batch_share_before": found.before, "batch_share_after": found.after}
        output.table("batch_effects.tsv", pd.DataFrame(shares))


class ImageFeatures:
    """The voxels of the images in a column: those of a fitted model's `grid`, or those that every batch covers."""

    names = None

    def __init__(self, table: Table, column: str, batch: pd.Series, mask: str | None, grid: dict[str, Array]) -> None:
        self._table, self._column = table, table.column(column)
        self.inputs, region = paths(table, self._column), (grid["mask"], grid["affine"]) if grid else None
        files = [f"images/{scan_label(path)}_row-{i}_desc-harmonized.nii.gz" for i, path in enumerate(self.inputs, 1)]
        self.outputs = [*files, "harmonized_mask.nii.gz", "batch_share_before.nii.gz", "batch_share_after.nii.gz"]
        listed_images = list(self.inputs)
        if mask is not None:
            argument, (first, affine) = MaskArgument.parse(mask, None), read_volume(self.inputs[0])
            region = argument.load(Scan(first, affine, Frames([0], [1]))), affine
            self.inputs.append(argument.path)
        self.values, inside, affine = load_voxels(listed_images, region, limit=MAX_VALUES)
        if not grid:
            kept = self._covered(batch)
            inside, self.values = (
                as_image(kept, inside) > 0,
                self.values if kept.all() else self.values.compress(kept, axis=1),
            )
        self.grid = {"mask": inside, "affine": affine}

    def _covered(self, batch: pd.Series) -> Array:
        kept, held = np.ones(self.values.shape[1], bool), np.zeros(self.values.shape[1], bool)
        for rows in batch.groupby(batch.str.casefold()).indices.values():
            count = sum(~np.isnan(self.values[row]) for row in rows)
            kept &= count >= min(max(len(rows) / 2, 3), len(rows))
            held |= count > 0
        if not kept.any():
            raise InputError(f"{self._table.path}: the batches' images share no voxel. Register them to one template.")
        if lost := (held & ~kept).sum():
            message = (
                f"{self._table.path}: {lost:,} voxels are in too few of a batch's images, and are written as zero."
            )
            warnings.warn(message, InputWarning, stacklevel=1)
        return kept

    def array(self, values: Any = None) -> Array:
        return self.values if values is None else values

    def write(self, output: Output, harmonized: Array, found: Comparison) -> None:
        inside, rows = self.grid["mask"], [*harmonized, np.ones(harmonized.shape[1]), found.before, found.after]

        def write(chunk: slice) -> None:
            output.image(self.outputs[chunk.start], as_image(rows[chunk.start], inside), self.grid["affine"])

        run_chunks(write, len(rows), size=1, step="Writing")
        names = np.array(self.outputs[: len(harmonized)], object)[:, None]
        output.table("harmonized.tsv", with_columns(self._table, [self._column], names), exact=True)
