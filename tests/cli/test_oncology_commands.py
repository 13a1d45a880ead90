import gzip
import json

import nibabel as nib
import numpy as np
import pandas as pd
import pydicom
import pytest
from dicom_files import FRAME, IDENTITY, UNIT_BQML, positions, rectangle, write_dose, write_series, write_structures
from matplotlib.path import Path as Polygon
from scipy.spatial.transform import Rotation
from scipy.stats import norm

SHAPE, AXIAL = (18, 16, 10), (1, 0, 0, 0, 1, 0)
OBLIQUE = Rotation.from_euler("xyz", [20, 65, -30], degrees=True).as_matrix()[:2].ravel()
FEET_FIRST, PRONE = (-1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0)
DOSES = ["--min-gy", 60, "--max-gy", 80]
RING = np.zeros(SHAPE, bool)
RING[3:9, 4:11, 2:6], RING[5:7, 6:8] = True, False
SUV = np.where(RING, np.random.default_rng(0).uniform(5, 10, SHAPE), 1.0)
SUV[14:16, 2:5, 7:9] = 20


def study(folder, orientation=AXIAL):
    """PET of a hollow tumour and a hot spot, and a structure set of the tumour and an organ."""
    places = positions(SHAPE, orientation)
    ring = [rectangle(places, *sides, k) for k in range(2, 6) for sides in (((3, 8), (4, 10)), ((5, 6), (6, 7)))]
    organ = [rectangle(places, (10, 12), (4, 10), k) for k in range(2, 6)]
    rs = write_structures(folder / "Zebedee.dcm", {"GTV": ring, "=<b>Cord</b>": organ})
    return write_series(folder / "Zebedee", SUV * UNIT_BQML, orientation=orientation), rs


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def leaks(folder):
    contents = [
        p.name.encode() + (gzip.decompress if p.suffix == ".gz" else bytes)(p.read_bytes()) for p in folder.iterdir()
    ]
    return [text for text in (*IDENTITY.values(), "Zebedee") if any(text.encode() in content for content in contents)]


def test_suv_leads_to_lesions_and_lesions_to_a_dose_in_the_scans_frame(run, tmp_path):
    series, _ = study(tmp_path)
    pet, lesions, out = tmp_path / "suv" / "scan_suv.nii.gz", tmp_path / "lesions", tmp_path / "dose"
    assert run("suv", series, "-o", pet.parent)[0] == 0
    assert run("segment", pet, "--method", "fixed", "--drop", 1, "-o", lesions)[0] == 0
    labels = lesions / "scan_desc-lesions_dseg.nii.gz"
    np.testing.assert_array_equal(nib.load(labels).get_fdata(), 2 * RING)
    assert summary(lesions)["total_volume_ml"] == pytest.approx(0.06 * RING.sum())
    assert summary(lesions)["total_tlg_g"] == pytest.approx(0.06 * SUV[RING].sum(), rel=1e-4)
    options = ["--mask", f"{labels}:lesion_2", "--method", "boost", "--suv", 7.5, *DOSES, "-o", out]
    assert "new frame of reference" in run("paint", pet, *options)[2]
    assert run("paint", pet, *options, "--dicom", series)[0] == 0
    np.testing.assert_array_equal(nib.load(out / "scan_dose.nii.gz").get_fdata(), RING * np.where(SUV >= 7.5, 80, 60))
    assert pydicom.dcmread(out / "scan_rtdose.dcm").FrameOfReferenceUID == FRAME
    assert not leaks(lesions) + leaks(out)
    other = write_series(tmp_path / "other", SUV, modality="CT", header={"FrameOfReferenceUID": "1.2.9"})
    for command in (["paint", pet, *options, "--dicom"], ["segment", pet, "-o", out, "--anatomy"]):
        assert "another frame of reference" in run(*command, other)[2]


@pytest.mark.parametrize("orientation", [AXIAL, FEET_FIRST, PRONE, (0, -1, 0, 0, 0, -1), OBLIQUE])
def test_dicom_output_puts_dose_and_contours_on_the_right_voxels(run, tmp_path, orientation):
    (series, rs), out = study(tmp_path, orientation), tmp_path / "out"
    status, answer, _ = run("paint", series, "--mask", f"{rs}:GTV", *DOSES, "-o", out)
    assert status == 0 and "not a deliverable plan" in answer and not leaks(out)
    places, expected = positions(SHAPE, orientation), 60 + 20 * (SUV[RING] - SUV[RING].min()) / np.ptp(SUV[RING])
    dose = pydicom.dcmread(out / "scan_rtdose.dcm")
    across, down = np.reshape(dose.ImageOrientationPatient, (2, 3)).astype(float)
    steps = [
        np.cross(across, down) * dose.GridFrameOffsetVector[1],
        down * dose.PixelSpacing[0],
        across * dose.PixelSpacing[1],
    ]
    voxels = np.linalg.solve(np.transpose(steps), (places[RING] - np.array(dose.ImagePositionPatient, float)).T)
    np.testing.assert_allclose(voxels, np.rint(voxels), atol=1e-4)
    stored = dose.pixel_array[tuple(np.rint(voxels).astype(int))] * float(dose.DoseGridScaling)
    np.testing.assert_allclose(stored, expected, atol=0.005)
    assert np.count_nonzero(dose.pixel_array) == RING.sum()

    structures, drawn = pydicom.dcmread(out / "scan_rtstruct.dcm"), np.zeros(SHAPE, bool)
    slices = {pydicom.dcmread(path).SOPInstanceUID: int(path.name[-1]) for path in series.iterdir()}
    flat = np.reshape(orientation, (2, 3)).T
    assert structures.StructureSetROISequence[0].ReferencedFrameOfReferenceUID == FRAME
    for contour in structures.ROIContourSequence[0].ContourSequence:
        points, k = (
            np.reshape(contour.ContourData, (-1, 3)),
            slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID],
        )
        np.testing.assert_allclose((points - places[0, 0, k]) @ np.cross(*flat.T), 0, atol=1e-3)
        drawn[..., k] |= (
            Polygon(points @ flat).contains_points(places[:, :, k].reshape(-1, 3) @ flat).reshape(SHAPE[:2])
        )
    np.testing.assert_array_equal(drawn, RING)

    assert "overwritten" in run("paint", series, "--mask", out, *DOSES, "-o", out)[2]
    again = ["--mask", out / "scan_rtstruct.dcm", "--dose", out / "scan_rtdose.dcm", "--fractions", 30]
    assert run("paint", series, *again, "-o", tmp_path / "again")[0] == 0
    for key in ("volume_ml", "mean_gy", "d95_gy", "surviving_clonogens"):
        assert summary(tmp_path / "again")[key] == pytest.approx(summary(out)[key], rel=1e-4)


def test_identity_is_copied_only_on_request_and_files_repeat(run, tmp_path):
    series, rs = study(tmp_path)
    for name in "ab":
        options = ["--mask", f"{rs}:GTV", "--method", "tcp", "--mean-gy", 66, *DOSES, "--identify"]
        assert run("paint", series, *options, "-o", tmp_path / name)[0] == 0
    for name in ("scan_rtdose.dcm", "scan_rtstruct.dcm"):
        assert pydicom.dcmread(tmp_path / "a" / name).PatientName == IDENTITY["PatientName"]
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
        (tmp_path / "a" / name).unlink()
    results = summary(tmp_path / "a")
    assert not leaks(tmp_path / "a")
    assert results["mean_gy"] == pytest.approx(66) and results["tcp"] > results["tcp_of_uniform_dose"]


def test_an_imported_dose_gives_tcp_and_ntcp_and_names_stay_text(run, tmp_path):
    (_, rs), out = study(tmp_path), tmp_path / "out"
    dose = write_dose(tmp_path / "rd", lambda x, y, z: np.full(x.shape, 54.0))
    organ = ["--organs", f"{rs}:=<b>Cord</b>", "--lyman", "=<b>Cord</b>=60,0.1,0.2"]
    assert "--fractions" in run("paint", "--dose", dose, "--mask", f"{rs}:GTV", *organ, "-o", out)[2]
    assert run("paint", "--dose", dose, "--mask", f"{rs}:GTV", *organ, "--fractions", 27, "-o", out)[0] == 0
    assert summary(out)["tcp"] == pytest.approx(np.exp(-1e7 * 0.06 * RING.sum() * np.exp(-0.3 * 54 * 1.2)), rel=1e-3)
    table = pd.read_csv(out / "scan_structures.tsv", sep="\t")
    assert table["ntcp"][1] == pytest.approx(norm.cdf(-1), rel=1e-3) and table["name"][1] == "'=<b>Cord</b>"
    assert "<b>" not in (out / "report.html").read_text() and "\t=" not in (out / "scan_dvh.tsv").read_text()


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"DoseUnits": "RELATIVE"}, "DoseUnits"),
        ({"DoseGridScaling": None}, "DoseGridScaling"),
        ({"DoseSummationType": "BEAM"}, "whole plan"),
        ({"FrameOfReferenceUID": "1.2.9"}, "another frame of reference"),
        ({"shape": (30, 30, 8)}, "outside the dose grid"),
    ],
)
def test_a_dose_that_cannot_be_evaluated_is_refused(run, tmp_path, changes, named):
    dose, rs = write_dose(tmp_path / "rd", lambda x, y, z: 60 + x, **changes), study(tmp_path)[1]
    status, _, message = run("paint", "--dose", dose, "--mask", f"{rs}:GTV", "--fractions", 30, "-o", tmp_path / "out")
    assert status == 2 and named in message and not (tmp_path / "out").exists()


@pytest.fixture
def plain(tmp_path, monkeypatch):
    """A folder with NIfTI images that have no sidecars, as the working directory."""
    monkeypatch.chdir(tmp_path)
    for name, data in {"pet": SUV, "mask": RING, "holed": np.where(SUV[RING].max() == SUV, np.nan, SUV)}.items():
        nib.save(nib.Nifti1Image(data.astype(np.float32), np.diag([4, 3, 5, 1])), f"{name}.nii")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("segment pet.nii --method fixed", "--unit SUV"),
        ("segment pet.nii --method joint", "--anatomy"),
        ("segment pet.nii --at -50,0,0", "outside the image"),
        ("segment pet.nii --at 1,2", "three numbers"),
        ("segment pet.nii --percent 0.4", "1 to 99"),
        ("segment pet.nii --keep 7", "no lesion 7"),
        ("segment absent", "no such file"),
        ("paint pet.nii --mask mask.nii --min-gy 60", "--max-gy"),
        ("paint pet.nii --mask mask.nii --min-gy 60 --max-gy 80 --method boost --suv 6", "--unit SUV"),
        ("paint pet.nii --mask mask.nii --min-gy 60 --max-gy 80 --fractions 0", "positive"),
        ("paint pet.nii --mask mask.nii --min-gy 60 --max-gy 80 --identify", "--dicom"),
        ("paint holed.nii --mask mask.nii --min-gy 60 --max-gy 80", "have no value"),
        ("paint Zebedee --mask Zebedee.dcm --min-gy 60 --max-gy 80", "Name the target"),
        ("paint --mask mask.nii --dose pet.nii", '"Units": "Gy"'),
    ],
)
def test_bad_input_gives_one_message_and_no_files(run, plain, command, named):
    if "Zebedee" in command:
        study(plain)
    status, _, message = run(*command.split(), "-o", "out")
    assert status == 2 and named in message and message.count("\n") == 1 and not (plain / "out").exists()


def test_a_clear_scan_has_no_volume(run, plain):
    assert "No lesion" in run("segment", "pet.nii", "--unit", "SUV", "--suv", 30, "-o", "out")[1]
    assert summary(plain / "out")["total_volume_ml"] == 0


def test_an_earlier_result_that_is_an_input_is_not_overwritten(run, plain):
    assert run("segment", "pet.nii", "--at", "20,15,15", "-o", "out")[0] == 0
    before = {path: path.read_bytes() for path in (plain / "out").iterdir()}
    status, _, message = run("segment", "pet.nii", "--mask", "out/scan_desc-tumour_mask.nii.gz", "-o", "out")
    assert status == 2 and "overwritten" in message
    assert before == {path: path.read_bytes() for path in (plain / "out").iterdir()}


def test_segment_does_not_take_every_structure_for_a_lesion(run, tmp_path):
    series, structures = study(tmp_path)
    status, _, message = run("segment", series, "--mask", structures, "-o", tmp_path / "out")
    assert (status, "Name the lesions" in message) == (2, True)
