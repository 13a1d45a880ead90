"""``positra occupancy``."""

from __future__ import annotations

import re
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from positra.cli.common import MaskArgument, Out, running
from positra.core.errors import InputError, InputWarning, blame

if TYPE_CHECKING:
    from positra.core.typing import Array, Mask

_NOT_GREY = re.compile(
    r"white.?matter|ventricle|lat.?vent(?![a-z])|choroid|plexus|skull|scalp|extra.?cerebral|air.?cavity|callosum"
    r"|(?<![a-z])(wm|csf|air|vessel)(?![a-z])",
    re.IGNORECASE,
)


class _Pair(NamedTuple):
    """One measure in both scans, and which of its values count. Tables have names, and maps an affine."""

    measure: str
    before: Array
    after: Array
    used: Mask
    names: list[str] | None = None
    affine: Array | None = None


def occupancy(
    baseline: Path,
    drug: Path,
    /,
    *,
    out: Out,
    mask: str | None = None,
    measure: Literal["VT", "BPND"] | None = None,
    max_se: float = 25.0,
) -> None:
    """Estimate occupancy between two scans: from BPND, or from VT by the Lassen plot.

    Parameters
    ----------
    baseline
        A _kinpar.tsv or a _mimap.nii.gz from positra fit.
    drug
        The same for the scan after dosing, or for a retest.
    mask
        Regions such as 'ctx-*,putamen', or a MASK for maps. The default is all but regions named as white
        matter, CSF or outside the brain.
    measure
        The default is VT where a table has it, and for maps what their names say.
    max_se
        Leave out regions or voxels whose VT, or 1 + BPND in a map, has a standard error above this percentage.
    """
    import numpy as np
    import pandas as pd

    from positra.io.bids import parse_name, scan_label
    from positra.io.files import existing
    from positra.io.nifti import is_image
    from positra.io.output import Output
    from positra.kinetics import occupancy as lassen
    from positra.report.occupancy import occupancy_answer, occupancy_report

    with running(None) as notes:
        output = Output(out, [existing(baseline), existing(drug)])
        if is_image(baseline) != is_image(drug) or baseline.samefile(drug):
            raise InputError(f"{baseline}, {drug}: these do not make a pair. Give two scans' tables, or their maps.")
        for key in ("model", "sub"):
            first, second = (parse_name(path)[0].get(key) for path in (baseline, drug))
            if first and second and first != second:
                message = f"{drug}: the baseline is of {key}-{first} but the second scan of {key}-{second}."
                warnings.warn(message, InputWarning, stacklevel=1)
        pair = (
            _maps(baseline, drug, mask, measure, max_se)
            if is_image(baseline)
            else _tables(baseline, drug, mask, measure, max_se)
        )
        with blame(f"{baseline}, {drug}"):
            found = lassen.lassen_plot(
                pair.before[pair.used], pair.after[pair.used], through_origin=pair.measure == "BPND"
            )
        if pair.measure == "VT" and (under := np.mean(pair.before[pair.used] < found.v_nd)) > 0.25:
            warnings.warn(
                f"{drug}: VND exceeds {under:.0%} of the baseline values, which cannot be true of it. The scans may "
                "differ in scale, or the regions in VND; the slope may then not be an occupancy.",
                InputWarning,
                stacklevel=1,
            )
        if pair.names is None:  # neighbouring voxels share their noise, so an interval would be far too narrow
            found = replace(found, interval=(np.nan, np.nan), v_nd_interval=(np.nan, np.nan))
        each, label = lassen.occupancy(pair.before, pair.after, v_nd=found.v_nd), scan_label(drug)
        table = None
        output.discard("report.html", "summary.json")
        output.describe_dataset("Occupancy")
        if pair.affine is not None:
            image = np.where(pair.used, each, np.nan).astype(np.float32)
            output.image(f"{label}_meas-occupancy_mimap.nii.gz", image, pair.affine)
        else:
            columns = {f"{pair.measure}_baseline": pair.before, f"{pair.measure}_drug": pair.after}
            table = pd.DataFrame({"name": pair.names} | columns | {"occupancy": each, "used": pair.used.astype(int)})
            output.table(f"{label}_occupancy.tsv", table)
        output.summary("occupancy", {"measure": pair.measure} | asdict(found), {"max_se": max_se}, notes)
        points = pair.before[pair.used], pair.after[pair.used]
        output.text("report.html", occupancy_report(label, pair.measure, found, *points, table, notes))
    print(occupancy_answer(pair.measure, found, "voxels" if table is None else "regions"))
    print(f"See {out / 'report.html'}")


def _tables(baseline: Path, drug: Path, mask: str | None, measure: str | None, max_se: float) -> _Pair:
    import numpy as np

    from positra.cli.fit_input import match_names
    from positra.io.fits import load_binding
    from positra.kinetics.fit import Flag

    first = load_binding(baseline, measure)
    second = load_binding(drug, first.measure)
    rows = [{name: i for i, name in enumerate(table.names)} for table in (first, second)]
    names = [name for name in first.names if name in rows[1]]
    with blame(f"{baseline}, {drug}"):
        if not names:
            raise InputError("the tables share no region's name. Fit both scans with the same segmentation.")
        if lone := len(first.names) + len(second.names) - 2 * len(names):
            warnings.warn(
                f"{drug}: {lone} regions are in one table only, and are left out.", InputWarning, stacklevel=1
            )
        names = [names[i] for i in match_names(mask, names)] if mask else names
    values, used = [], np.ones(len(names), bool)
    for table, row in zip((first, second), rows, strict=True):
        order = [row[name] for name in names]
        values.append(table.values[order])
        used &= np.isfinite(values[-1]) & [Flag.POORLY_DETERMINED.reason not in table.flags[i] for i in order]
        used &= ~(table.error_percent[order] > max_se) | (first.measure != "VT")
    if not used.all():
        message = f"{drug}: {(~used).sum()} of {len(used)} regions lack a well-determined fit, and are left out."
        warnings.warn(message, InputWarning, stacklevel=1)
    other = np.array([mask is None and bool(_NOT_GREY.search(name)) for name in names])
    if (used & other).any() and (used & ~other).sum() >= (3 if first.measure == "VT" else 1):
        used &= ~other
        message = f"{drug}: {other.sum()} regions are not grey matter by name, and are left out; give --mask to choose."
        warnings.warn(message, InputWarning, stacklevel=1)
    return _Pair(first.measure, values[0], values[1], used, names=names)


def _maps(baseline: Path, drug: Path, mask: str | None, measure: str | None, max_se: float) -> _Pair:
    import numpy as np

    from positra.core.frames import Frames
    from positra.core.scan import Scan
    from positra.io.bids import parse_name
    from positra.io.nifti import read_volume

    stated = {parse_name(path)[0].get("meas") or measure for path in (baseline, drug)} | ({measure} - {None})
    if stated not in ({"VT"}, {"BPND"}):
        raise InputError(
            f"{baseline}, {drug}: these are not both maps of VT or both of BPND by their names. "
            "Give such maps, and say which with --measure if their names do not."
        )
    (before, affine), (after, other) = read_volume(baseline), read_volume(drug)
    if before.shape != after.shape or not np.allclose(affine, other, atol=0.01):
        raise InputError(f"{drug}: its grid differs from that of {baseline.name}. Register and resample it first.")
    used = np.isfinite(before) & np.isfinite(after) & ((before != 0) | (after != 0))
    if mask is not None:
        used &= MaskArgument.parse(mask, None).load(Scan(before, affine, Frames([0], [1])))
    measure, count = str(stated.pop()), used.sum()
    for path, values in ((baseline, before), (drug, after)):
        used &= _precise(path, values + (measure == "BPND"), max_se)
    if left_out := count - used.sum():
        message = f"{drug}: {left_out:,} of {count:,} voxels lack a well-determined fit, and are left out."
        warnings.warn(message, InputWarning, stacklevel=1)
    return _Pair(measure, before, after, used, affine=affine)


def _precise(path: Path, values: Array, max_se: float) -> Mask:
    """Where the map of standard errors beside this one is small enough. One wild voxel would set the slope."""
    import numpy as np

    from positra.io.nifti import read_volume

    beside = path.with_name(path.name.replace("_mimap.", "_desc-se_mimap."))
    if beside == path or not beside.is_file() or (error := read_volume(beside)[0]).shape != values.shape:
        message = f"{path}: no map of its standard errors lies beside it, so poorly determined voxels are kept."
        warnings.warn(message, InputWarning, stacklevel=1)
        return np.ones(values.shape, bool)
    return error <= max_se / 100 * values
