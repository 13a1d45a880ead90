"""The report of SUVRs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from positra.core.typing import Array, Mask
from positra.image.resample import resample_labels
from positra.report.brain import brain_maps, has_regions
from positra.report.canvas import AMBER, canvas, to_png
from positra.report.page import Picture, Section, render_page
from positra.report.panels import histograms, panels
from positra.report.slices import slice_figure
from positra.report.tables import table_rows
from positra.uptake.regions import SUMMARY_COLUMN
from positra.uptake.suvr import Region

_SKY = "#35b6f2"


class Example(NamedTuple):
    """One scan's SUVR image, with its reference and summary regions."""

    image: Array
    affine: Array
    reference: Region
    summary: Region | None

    def on_grid(self, region: Region) -> Mask:
        chosen = np.isin(
            np.arange(max(map(max, region.groups)) + 2), [label for group in region.groups for label in group]
        )
        labels = resample_labels(
            region.image.astype(np.int32, copy=False), region.affine, self.image.shape, self.affine
        )
        return chosen.take(labels, mode="clip")


def suvr_answer(table: pd.DataFrame, features: list[str]) -> str:
    values, name = table[main := _main(features)].dropna(), "The summary SUVR" if main == SUMMARY_COLUMN else main
    counted = f"{len(features)} region{'s' * (len(features) > 1)} in {len(table):,} scan{'s' * (len(table) > 1)}."
    if len(values) < 2:
        return f"{counted} {name} is {f'{values.iloc[0]:.3f}' if len(values) else 'missing'}."
    span = f"from {values.min():.3f} to {values.max():.3f}"
    return f"{counted} {name} has a median of {values.median():.3f}, and runs {span}."


def suvr_report(
    table: pd.DataFrame, features: list[str], example: Example | None, methods: str, notes: Sequence[str]
) -> str:
    sections, main = [], _main(features)
    tracers = table["tracer"].fillna("unnamed") if "tracer" in table else pd.Series("all", table.index)
    groups = dict(list(table[features].groupby(tracers))[:8])
    if example is not None:
        sections.append(Section(heading="Registration", pictures=[_slices(example)]))
    pictures = []
    if len(table) >= 30:
        with canvas(2.6) as figure:
            axes = panels(figure, 1, 1)[0, 0]
            histograms(axes, {name: part[main].to_numpy() for name, part in groups.items()})
            axes.set_xlabel(main)
            axes.legend()
            pictures.append(Picture(to_png(figure), "The distribution for each tracer. Tracers differ in scale."))
    if has_regions(features):
        means = {name: part.mean().to_dict() for name, part in groups.items()}
        pictures.append(Picture(brain_maps(means, "SUVR"), "The mean of each region, by tracer."))
    means_table = pd.DataFrame({name: part.mean() for name, part in groups.items()}).rename_axis("region").reset_index()
    sections += [Section(heading="SUVR", pictures=pictures)] * bool(pictures)
    sections.append(Section(heading="Regional means", table=table_rows(means_table)))
    return render_page(
        title="SUVR", answer=suvr_answer(table, features), sections=sections, methods=methods, notes=notes
    )


def _main(features: list[str]) -> str:
    return SUMMARY_COLUMN if SUMMARY_COLUMN in features else features[0]


def _slices(example: Example) -> Picture:
    reference = example.on_grid(example.reference)
    outlines = [(reference, _SKY)] + ([(example.on_grid(example.summary), AMBER)] if example.summary else [])
    points = np.argwhere(reference) if reference.any() else np.array([reference.shape]) // 2
    points = points @ example.affine[:3, :3].T + example.affine[:3, 3]
    point = np.median(points, axis=0)
    point[0] += np.ptp(points[:, 0]) / 4  # off the midline, in one hemisphere
    nothing = np.full(reference.shape, np.nan, np.float32)
    png = slice_figure(example.image, example.affine, point, overlay=nothing, overlay_label="", outlines=outlines)
    return Picture(
        png, "The first scan, with the reference region in blue and the summary in amber. They must fit the anatomy."
    )
