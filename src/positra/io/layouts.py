"""What a table of SUVRs says about itself: ours, ADNI's from UC Berkeley, and OASIS-3's from PUP."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from positra.core.curves import plain_name
from positra.core.errors import InputError
from positra.core.typing import Array, Mask
from positra.io.bids import read_sidecar
from positra.io.columns import labels
from positra.io.tables import Table
from positra.uptake.centiloid import standard_reference
from positra.uptake.regions import LABELS, SUMMARY, region_of
from positra.uptake.tracers import standard_tracer

PUP_ID = "PUP_PUPTIMECOURSEDATA ID"
TRACER_COLUMNS = ["tracer", "TracerName", "radiotracer", "ligand", "trc"]
_PUP_SCAN = re.compile(r"(.+)_([^_]+)_PUPTIMECOURSE_d(-?\d+)", re.IGNORECASE)
_ADNI_SUMMARY = "SUMMARYSUVR_WHOLECEREBNORM"
_ADNI_TRACERS = {f"{_ADNI_SUMMARY}_1.11CUTOFF": "florbetapir", f"{_ADNI_SUMMARY}_1.08CUTOFF": "florbetaben"}


@dataclass(frozen=True)
class Layout:
    """A table of SUVRs, with the position of the column that names each scan's tracer if the user gave one."""

    table: Table
    tracer_column: int | None = None

    @property
    def is_adni(self) -> bool:
        find = self.table.find
        return find("RID", "PTID") is not None and find(_ADNI_SUMMARY, "SUMMARY_SUVR") is not None

    @property
    def is_simulated(self) -> bool:
        return (column := self.table.find("simulated")) is not None and "yes" in self.table.texts(column)

    def failed(self) -> Mask:
        """The rows that failed ADNI's quality check, or that it could not process."""
        flag = self.table.find("qc_flag") if self.is_adni else None
        return np.zeros(len(self.table.rows), bool) if flag is None else np.isin(self.table.numbers([flag])[0], (0, -2))

    def numbers(self, columns: Sequence[int]) -> Array:
        """Rows by columns. In ADNI's SUVRs, a value of zero or below is a code for a gap."""
        values = self.table.numbers(columns).T
        if self.is_adni:
            values[
                (values <= 0)
                & [
                    region_of(title) is not None or "suvr" in title.casefold()
                    for title in (self.table.header[i] for i in columns)
                ]
            ] = np.nan
        return values

    def pup_scans(self) -> list[tuple[str, str, int]] | None:
        """The subject, tracer and day in each of PUP's identifiers."""
        if (column := self.table.find(PUP_ID)) is None:
            return None
        matches = [_PUP_SCAN.fullmatch(cell) for cell in self.table.texts(column)]
        for line in (line for line, match in zip(self.table.lines, matches, strict=True) if not match):
            raise InputError(f"{self.table.path}, line {line}: {PUP_ID} is not like OAS30001_PIB_PUPTIMECOURSE_d0423.")
        return [(match[1], match[2], int(match[3])) for match in matches if match]

    def tracers(self) -> list[str | None] | None:
        """Each row's tracer under its standard name, or None if the table does not say."""
        column = self.table.find(*TRACER_COLUMNS) if self.tracer_column is None else self.tracer_column
        if column is not None:
            spellings: dict[str, str] = {}
            names = [name and standard_tracer(name) for name in labels(self.table, column)]
            return [name and spellings.setdefault(name.casefold(), name) for name in names]
        if scans := self.pup_scans():
            return [standard_tracer(tracer) for _, tracer, _ in scans]
        named = [tracer for title, tracer in _ADNI_TRACERS.items() if self.table.find(title) is not None]
        return [*named] * len(self.table.rows) if len(named) == 1 else None

    def regions(self, *, rsf: bool) -> dict[str, int]:
        """The column of each region. Of PUP's two sets, `rsf` picks that with partial-volume correction."""
        titles = self.table.header
        found = [(i, region) for i, title in enumerate(titles) if (region := region_of(title))]
        both = len({_is_rsf(titles[i]) for i, _ in found}) > 1
        if rsf and found and plain_name(titles[found[0][0]]).startswith("petfsuvr") and not any(map(_is_rsf, titles)):
            raise InputError(f"{self.table.path}: it has no PET_fSUVR_rsf columns. Download those, or do without rsf.")
        columns: dict[str, int] = {}
        for i, region in (pair for pair in found if not both or _is_rsf(titles[pair[0]]) == rsf):
            if columns.setdefault(region, i) != i and not (self.is_adni and region == SUMMARY):
                raise InputError(
                    f"{self.table.path}: {titles[columns[region]]!r} and {titles[i]!r} are the same region. Pick the "
                    "columns by name."
                )
        return {region: columns[region] for region in (SUMMARY, *LABELS) if region in columns}

    def suvr(self, columns: Sequence[int]) -> Array:
        """Rows by columns. ADNI's regions are divided by the whole cerebellum."""
        values = self.numbers(columns)
        if not self.is_adni:
            return values
        whole, titles = (
            self.table.find("WHOLECEREBELLUM_SUVR", "WHOLECEREBELLUM"),
            [self.table.header[i] for i in columns],
        )
        loose = [k for k, title in enumerate(titles) if not plain_name(title).startswith("summarysuvr")]
        if whole is not None:
            level = self.table.numbers([whole]).T
            values[:, loose] /= np.where(level > 0, level, np.nan)
        elif any(region_of(titles[k]) != SUMMARY for k in loose):
            raise InputError(
                f"{self.table.path}: the scale of ADNI's regions needs WHOLECEREBELLUM_SUVR. Keep that column."
            )
        return values

    def stated(self, columns: Sequence[int]) -> dict[str, list[str | float | None]]:
        """What each row says of how these columns were made: pipeline, reference, summary region and window."""
        table, rows, titles = self.table, len(self.table.rows), [self.table.header[i] for i in columns]
        facts: dict[str, list[str | float | None]] = {}
        for name in ("pipeline", "reference", "summary_region", "harmonized_to"):
            if (column := table.find(name)) is not None:
                facts[name] = [
                    cell and standard_reference(cell) if name == "reference" else cell for cell in labels(table, column)
                ]
        for name in ("window_start_min", "window_end_min"):
            if (column := table.find(name)) is not None:
                facts[name] = table.numbers([column])[0].tolist()
        implied: dict[str, str] = {}
        sidecar = read_sidecar(table.path)
        if sidecar and set(titles) & set(sidecar.get("HarmonizedColumns") or ()):
            facts["harmonized_to"] = [sidecar.get("HarmonizedTo")] * rows
        if self.is_adni:
            composite = any("compositeref" in plain_name(title) for title in titles)
            implied = {"reference": "composite" if composite else "whole-cerebellum", "summary_region": "adni"}
        elif all(plain_name(title).startswith("petfsuvr") for title in titles):
            if len(kinds := {_is_rsf(title) for title in titles}) > 1:
                raise InputError(f"{table.path}: these columns mix SUVRs with and without rsf. Pick one kind.")
            implied = {
                "pipeline": "pup-rsf" if kinds.pop() else "pup",
                "reference": "cerebellar-cortex",
                "summary_region": "pup",
            }
        return {**{name: [value] * rows for name, value in implied.items()}, **facts}


def _is_rsf(title: str) -> bool:
    return plain_name(title).startswith("petfsuvrrsf")
