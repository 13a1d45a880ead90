"""Agreement of the steady-state models with kinfitr on public data, and a test-retest and blocking study.

uv run python benchmarks/fit_accuracy.py DATA/kinetics
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import positra

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import measured_fits


def agreement(title: str, table: pd.DataFrame, by: str = "model") -> None:
    for name, group in table.groupby(by):
        print(f"| {title} | {name} | {len(group)} | {group.percent.median():+.2f} | {group.percent.abs().max():.2f} |")


def main(root: Path) -> None:
    print("| Data | Model | Fits | Median difference, % | Largest, % |")
    for title, mid_frame in (("pbr28", False), ("pbr28, at mid-frame", True)):
        table = measured_fits.pbr28(root, mid_frame=mid_frame)
        agreement(title, table[~(table.k4 < 0.01)], "variant")
    for name, two in table[table.model == "2TCM"].groupby("variant"):
        trapped = two[two.wrss_default_start > 1.05 * two.wrss]
        print(
            f"{name} at mid-frame: RSS is at most {(two.rss / two.wrss).max():.3f} of kinfitr's best, and at most "
            f"{(trapped.rss / trapped.wrss_default_start).max():.3f} of its default in {len(trapped)} worse minima"
        )
    agreement("pbr28, from raw blood", measured_fits.pbr28_from_raw_blood(root))
    agreement("simref", measured_fits.simref(root))
    agreement("simref, at mid-frame", measured_fits.simref(root, mid_frame=True))
    dasb = measured_fits.dasb(root)
    agreement("DASB, BPND under 2.5", dasb[dasb.bp < 2.5])
    agreement("DASB, BPND over 2.5", dasb[dasb.bp >= 2.5])

    for model, table in measured_fits.mc1(root, ["2TCM", "MA1", "Logan", "Spectral"]).groupby("model"):
        pairs = [subject for _, subject in table.groupby("subject")]
        retests = [positra.lassen_plot(pair.test, pair.retest) for pair in pairs if pair.test.notna().any()]
        blocks = [positra.lassen_plot(pair.baseline, pair.blocked) for pair in pairs if pair.baseline.notna().any()]
        for words, values in {
            "absolute test-retest difference, %": [100 * one.mean_absolute_change for one in retests],
            "test-retest slope, %": [100 * one.occupancy for one in retests],
            "occupancy, %": [100 * one.occupancy for one in blocks],
            "change under the block, %": [100 * one.mean_change for one in blocks],
            "VND": [one.v_nd for one in blocks],
        }.items():
            print(f"MC1 {model} {words}: median {np.nanmedian(values):.3g}, of {np.round(values, 1).tolist()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
