"""Positra's histograms against the exact ones of Nelms et al. (2015), for a test and a benchmark."""

import pandas as pd
from dicom_files import unpack

from positra.dose.dvh import dose_volume_histogram
from positra.io.dose import load_dose
from positra.io.volumes import load_structures

MEASURES = ["Total Volume (cc)", "Dmean", "D95", "D5"]


def cases(public_data, scratch):
    """The rows of exact values whose dose grid is at hand, with the paths of their files."""
    folder = public_data / "oncology" / "dvh_analytic"
    unpack(folder / "dicom.tar.xz", scratch)
    table = pd.read_csv(folder / "analytic_points.csv", dtype={"Dose Voxel (mm)": str})
    table = table[table["Dose Voxel (mm)"].isin(["1", "2", "3"])].copy()
    gradient = table["Gradient direction"].map({"Z(AP)": "AntPost", "Y(SI)": "SupInf"})
    names = "Linear_" + gradient + "_" + table["Dose Voxel (mm)"] + "mm_Aligned.dcm"
    table["dose"] = [scratch / "DOSE GRIDS" / name for name in names]
    table["structure"] = [scratch / "STRUCTURES" / f"{name}.dcm" for name in table["Structure name"]]
    table["contours_mm"] = table["CT slice spacing (mm)"].str.removesuffix("mm").astype(float)
    table["grid_mm"] = table["Dose Voxel (mm)"].astype(float)
    return table


def measure(dose_path, structure_path):
    """Volume in mL and doses in cGy, in the order of `MEASURES`."""
    dose = load_dose(dose_path).volume
    dvh = dose_volume_histogram(dose, load_structures(structure_path, dose, names=[2]).popitem()[1])
    return [dvh.volume_ml, 100 * dvh.mean_gy, 100 * dvh.dose_to(95), 100 * dvh.dose_to(5)]


def percent_errors(table, measured):
    return 100 * (pd.DataFrame(measured, table.index, MEASURES) / table[MEASURES] - 1)
