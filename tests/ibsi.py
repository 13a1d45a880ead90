"""IBSI's reference values, with the settings that its manuals give for them."""

import csv
import tarfile
from dataclasses import replace

import numpy as np

from positra.io.nifti import read_volume
from positra.io.volumes import load_volume
from positra.radiomics.features import extract_features
from positra.radiomics.filters import parse_filter
from positra.radiomics.settings import AGGREGATIONS, RadiomicsSettings

SLICES = {"aggregations": ("2D", "2.5D"), "low": -500, "high": 400}
CONFIGURATIONS = {
    "A": RadiomicsSettings(voxel_mm=0, bin_width=25, **SLICES),
    "B": RadiomicsSettings(in_plane=True, bins=32, **SLICES),
    "C": RadiomicsSettings(low=-1000, high=400, bin_width=25, ivh_bin_width=2.5),
    "D": RadiomicsSettings(outlier_sd=3, bins=32),
    "E": RadiomicsSettings(interpolation="cubic", low=-1000, high=400, outlier_sd=3, bins=32, ivh_bins=1000),
}
DIGITAL = RadiomicsSettings(voxel_mm=0, bins=0, aggregations=AGGREGATIONS)
MAPS = {
    "1_a_1": ("checkerboard", "mean:size=15,boundary=zero"),
    "1_a_2": ("checkerboard", "mean:size=15,boundary=nearest"),
    "1_a_3": ("checkerboard", "mean:size=15,boundary=periodic"),
    "1_a_4": ("checkerboard", "mean:size=15"),
    "1_b_1": ("impulse", "mean:size=15,dimensions=2,boundary=zero"),
    "2_a": ("impulse", "log:sigma=3,boundary=zero"),
    "2_b": ("checkerboard", "log:sigma=5"),
    "2_c": ("checkerboard", "log:sigma=5,dimensions=2"),
    **{
        f"3_{test}_{i + 1}": (phantom, f"laws:kernels={kernels}{more}")
        for test, phantom, kernels in [
            ("a", "impulse", "E5L5S5,boundary=zero"),
            ("b", "checkerboard", "E3W5R5"),
            ("c", "checkerboard", "L5S5"),
        ]
        for i, more in enumerate(["", ",pooling=max", ",pooling=max,energy=7"])
    },
    "4_a_1": ("impulse", "gabor:sigma=10,wavelength=4,gamma=0.5,theta=60,boundary=zero"),
    "4_a_2": ("impulse", "gabor:sigma=10,wavelength=4,gamma=0.5,step=45,planes=3,boundary=zero"),
    "4_b_1": ("sphere", "gabor:sigma=20,wavelength=8,gamma=2.5,theta=225"),
    "4_b_2": ("sphere", "gabor:sigma=20,wavelength=8,gamma=2.5,step=22.5,planes=3"),
    "5_a_1": ("impulse", "wavelet:family=db2,bands=LHL,boundary=zero"),
    "5_a_2": ("impulse", "wavelet:family=db2,bands=LHL,pooling=mean,boundary=zero"),
    "6_a_1": ("sphere", "wavelet:family=coif1,bands=HHL,boundary=periodic"),
    "6_a_2": ("sphere", "wavelet:family=coif1,bands=HHL,pooling=mean,boundary=periodic"),
    "7_a_1": ("checkerboard", "wavelet:family=haar,bands=LLL,level=2,pooling=mean"),
    "7_a_2": ("checkerboard", "wavelet:family=haar,bands=HHH,level=2,pooling=mean"),
}
# The filters 2 to 7 of IBSI-2's second phase: within slices (A) and in 3D (B).
FILTERED = {
    "A": [
        "mean:size=5,dimensions=2",
        "log:sigma=1.5,dimensions=2",
        "laws:kernels=L5E5,pooling=max,energy=7",
        "gabor:sigma=5,wavelength=2,gamma=1.5,step=22.5",
        "wavelet:family=db3,bands=LH,pooling=mean",
        "wavelet:family=db3,bands=HH,level=2,pooling=mean",
    ],
    "B": [
        "mean:size=5",
        "log:sigma=1.5",
        "laws:kernels=L5E5E5,pooling=max,energy=7",
        "gabor:sigma=5,wavelength=2,gamma=1.5,step=22.5,planes=3",
        "wavelet:family=db3,bands=LLH,pooling=mean",
        "wavelet:family=db3,bands=HHH,level=2,pooling=mean",
    ],
}


def phantom(folder, unit=None):
    return replace(load_volume(folder / "image.nii.gz"), unit=unit), read_volume(folder / "mask.nii.gz")[0] > 0


def _rows(path, delimiter=","):
    with path.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream, delimiter=delimiter))


def _agrees(found, value, tolerance):
    """Within the tolerance, or equal in the three significant figures that the references have."""
    return abs(found - float(value)) <= float(tolerance) or float(f"{found:.3g}") == float(value)


def compare(found, folder, configuration=None):
    """The number of features with a reference value, and those that miss it."""
    rows = [row for row in _rows(folder / "reference_values.csv") if row["value"] and row["ibsi_id"]]
    rows = [row for row in rows if configuration in (None, row["config"])]
    missed = [row for row in rows if not _agrees(found[row["tag"]], row["value"], row["tolerance"])]
    return len(rows), {row["tag"]: (found[row["tag"]], row["value"], row["tolerance"]) for row in missed}


def unpack(path, folder):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)


def unpack_maps(oncology, folder):
    for name in ("phantoms", "response_maps"):
        unpack(oncology / "ibsi2_filters" / f"{name}.tar.xz", folder)


def map_error(folder, test):
    """The largest error of a response map, as a share of the reference's range."""
    name, text = MAPS[test]
    image = read_volume(folder / "nifti" / name / "image" / f"{name}.nii.gz")[0]
    reference = read_volume(folder / "reference_response_maps" / f"{test}-ValidCRM.nii")[0]
    return np.abs(parse_filter(text).apply(image.T, [2, 2, 2]).T - reference).max() / np.ptp(reference)


def compare_filtered(oncology, configuration):
    filters = [parse_filter(text) for text in FILTERED[configuration]]
    grid = {"voxel_mm": 0} if configuration == "A" else {"voxel_mm": 1, "interpolation": "cubic"}
    settings = RadiomicsSettings(low=-1000, high=400, families=["stat"], filters=filters, **grid)
    found = extract_features(*phantom(oncology / "ibsi1_ct", "HU"), settings)
    starts = {f"{i + 1}.{configuration}": start for i, start in enumerate(["", *(f"{f.name}_" for f in filters)])}
    rows = _rows(oncology / "ibsi2_filters" / "phase2_reference_values.csv", ";")
    pairs = [(starts[r["filter_id"]] + r["feature_tag"], r) for r in rows if r["filter_id"] in starts]
    pairs = [(tag, row["consensus_value"], row["tolerance"]) for tag, row in pairs if row["consensus_value"]]
    return len(pairs), {tag: (found[tag], *expected) for tag, *expected in pairs if not _agrees(found[tag], *expected)}
