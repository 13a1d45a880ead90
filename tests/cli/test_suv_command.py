import gzip
import json

import nibabel as nib
import numpy as np
import pytest
from dicom_files import DOSE_BQ, FRAME, HALF_LIFE_S, IDENTITY, UNIT_BQML, item, unpack, write_series
from pydicom.uid import ImplicitVRLittleEndian
from scipy.integrate import quad

from positra.core.errors import InputError
from positra.io.pet import load_pet
from positra.io.volumes import load_lesions, load_suv, load_volume

SUV = 1 + np.arange(60.0).reshape(5, 3, 4) / 10
BQML = SUV * UNIT_BQML
# For a woman of 75 kg and 1.80 m, worked by hand from the published formulas, as a share of her weight.
SHARE = {"bw": 1, "lbm": 48.187 / 75, "lbm-james": 54.556 / 75, "ibw": 70.98 / 75, "bsa": 19.424 / 75}
PHILIPS, GE = {"Manufacturer": "Philips", "Units": "CNTS"}, {"Manufacturer": "GE MEDICAL SYSTEMS"}


def decay(seconds):
    return 0.5 ** (seconds / HALF_LIFE_S)


def bed(k):
    return {"AcquisitionTime": f"11{5 * k:02d}00"}


CONVENTIONS = {
    "start": (BQML, {}),
    "admin": (BQML / decay(3600), {"header": {"DecayCorrection": "ADMIN"}}),
    "none": (
        BQML * [quad(decay, 300 * k, 300 * k + 120)[0] / 120 for k in range(4)],
        {"header": {"DecayCorrection": "NONE", "CorrectedImage": "ATTN"}, "each": bed},
    ),
    "series time overwritten": (
        BQML,
        {"header": {"SeriesTime": "150000"}, "each": lambda k: bed(k) | {"FrameReferenceTime": 300e3 * k + 59937}},
    ),
    "series time overwritten on GE": (
        BQML,
        {"header": GE | {"SeriesTime": "150000"}, "each": lambda k: bed(k) | {"FrameReferenceTime": 300e3 * k}},
    ),
    "GE's time, with its date left unshifted": (
        BQML / decay(600),
        {"header": GE | {0x0009100D: ("DT", "20190101105000.00")}, "syntax": ImplicitVRLittleEndian},
    ),
    "Siemens's time": (
        BQML / decay(600),
        {"header": {0x00710010: ("LO", "SIEMENS MED PT"), 0x00711022: ("DT", "20240229105000")}},
    ),
    "another maker's private tag": (BQML, {"header": {0x00090010: ("LO", "ACME"), 0x0009100D: ("LO", "105000")}}),
    "midnight": (
        BQML,
        {
            "header": {"SeriesTime": "002000", "AcquisitionTime": "002000"},
            "drug": {"RadiopharmaceuticalStartTime": "2320"},
        },
    ),
    "injection in another time zone": (
        BQML,
        {
            "header": {"TimezoneOffsetFromUTC": "+0200"},
            "drug": {"RadiopharmaceuticalStartDateTime": "202402290800+0000"},
        },
    ),
    "injection's date left unshifted": (BQML, {"drug": {"RadiopharmaceuticalStartDateTime": "20190101100000"}}),
    "zirconium after three days": (
        SUV * DOSE_BQ * 0.5 / 75000,
        {"drug": {"RadionuclideHalfLife": 73 * 3600, "RadiopharmaceuticalStartDateTime": "20240226100000"}},
    ),
    "megabecquerel": (BQML, {"drug": {"RadionuclideTotalDose": 300}}),
    "grams": (BQML, {"header": {"PatientWeight": 75000}}),
    "stored SUV needs no weight": (SUV, {"header": {"Units": "GML", "PatientWeight": None}}),
    "stored lean SUV": (SUV * SHARE["lbm"], {"header": {"Units": "GML", "SUVType": "LBMJANMA"}}),
    "stored lean SUV of a man": (SUV * 61.667 / 75, {"header": {"Units": "GML", "SUVType": "LBM", "PatientSex": "M"}}),
    "stored surface SUV": (SUV * SHARE["bsa"], {"header": {"Units": "CM2ML"}}),
    "Philips activity": (BQML / 4, {"header": PHILIPS | {0x70531009: ("DS", 4)}, "syntax": ImplicitVRLittleEndian}),
    "Philips SUV": (SUV * 500, {"header": PHILIPS | {0x70531009: ("DS", 0), 0x70531000: ("DS", 0.002)}}),
}


@pytest.mark.filterwarnings("ignore::positra.core.errors.InputWarning")
@pytest.mark.parametrize("name", CONVENTIONS)
def test_every_convention_gives_the_same_suv(tmp_path, name):
    stored, options = CONVENTIONS[name]
    np.testing.assert_allclose(load_volume(write_series(tmp_path, stored, **options)).data, SUV, rtol=2e-4)


@pytest.mark.parametrize("kind", SHARE)
def test_each_kind_of_suv_is_written_with_its_unit(run, tmp_path, kind):
    assert run("suv", write_series(tmp_path / "pet", BQML), "--normalize", kind, "-o", tmp_path / "out")[0] == 0
    volume = load_volume(next((tmp_path / "out").glob("*_suv.nii.gz")))
    np.testing.assert_allclose(volume.data, SUV * SHARE[kind], rtol=2e-4)
    assert (volume.unit == "SUV") == (kind == "bw")
    assert volume.frame_of_reference == load_volume(tmp_path / "pet").frame_of_reference


REPAIRS = [
    ({"header": {"PatientWeight": None}}, "PatientWeight", ["--weight-kg", 75]),
    ({"header": {"PatientWeight": 0}}, "PatientWeight", ["--weight-kg", 75]),
    ({"header": {"PatientWeight": 750}}, "750 kg", ["--weight-kg", 75]),
    ({"drug": {"RadionuclideTotalDose": None}}, "RadionuclideTotalDose", ["--dose-mbq", 300]),
    ({"drug": {"RadionuclideTotalDose": 8.1}}, "not clearly Bq or MBq", ["--dose-mbq", 300]),
    ({"drug": {"RadionuclideTotalDose": 300e3}}, "not clearly Bq or MBq", ["--dose-mbq", 300]),
    ({"drug": {"RadionuclideHalfLife": None}}, "RadionuclideHalfLife", ["--radionuclide", "F18"]),
    ({"drug": {"RadiopharmaceuticalStartTime": None}}, "RadiopharmaceuticalStartTime", ["--uptake-min", 60]),
    ({"drug": {"RadiopharmaceuticalStartTime": "120000"}}, "60 min before", ["--uptake-min", 60]),
    ({"drug": {"RadiopharmaceuticalStartTime": "000000"}}, "660 min after", ["--uptake-min", 60]),
    ({"drug": {"RadiopharmaceuticalStartTime": "110000"}}, "within a minute", ["--uptake-min", 60]),
    ({"header": PHILIPS}, "(7053,1009)", ["--bqml-per-unit", 1]),
    ({"header": {"Units": "CPS"}}, "is CPS", ["--bqml-per-unit", 1]),
    ({"header": {"NumberOfSlices": 9}}, "slices are missing", ["--partial"]),
    ({"header": {"DecayCorrection": None}}, "DecayCorrection", None),
    ({"header": {"CorrectedImage": "DECY"}}, "attenuation", None),
    ({"header": {"RescaleSlope": None}}, "RescaleSlope", None),
    ({"header": {"SeriesTime": "150000"}}, "FrameReferenceTime", None),
    ({"drug": {"RadionuclideHalfLife": 282276}}, "days apart", None),
    ({"header": {"Units": "GML", "SUVType": "IBW", "PatientSex": None}}, "PatientSex", None),
    ({"modality": "CT"}, "no series of PET", None),
]


@pytest.mark.parametrize(("fault", "named", "repair"), REPAIRS, ids=[case[1] for case in REPAIRS])
def test_what_is_missing_is_named_and_can_be_supplied(run, tmp_path, fault, named, repair):
    series, out = write_series(tmp_path / "pet", BQML, **fault), tmp_path / "out"
    status, _, message = run("suv", series, "-o", out)
    assert status == 2 and named in message and str(series) in message and not out.exists()
    if repair:
        assert repair[0] in message and run("suv", series, *repair, "-o", out)[0] == 0
        np.testing.assert_allclose(nib.load(out / "scan_suv.nii.gz").get_fdata(), SUV, rtol=2e-4)


def test_another_nuclide_is_refused_where_the_scanner_has_corrected_to_the_injection(run, tmp_path):
    series = write_series(tmp_path / "pet", BQML, header={"DecayCorrection": "ADMIN"})
    status, _, message = run("suv", series, "--radionuclide", "Ga68", "-o", tmp_path / "out")
    assert status == 2 and "Reconstruct" in message
    assert run("suv", series, "--radionuclide", "F18", "-o", tmp_path / "out")[0] == 0


def test_a_corrected_weight_rescales_stored_suv_and_a_dose_cannot(run, tmp_path):
    series = write_series(tmp_path / "pet", SUV, header={"Units": "GML"})
    assert run("suv", series, "--dose-mbq", 200, "-o", tmp_path / "out")[0] == 2
    assert run("suv", series, "--weight-kg", 150, "-o", tmp_path / "out")[0] == 0
    np.testing.assert_allclose(nib.load(tmp_path / "out" / "scan_suv.nii.gz").get_fdata(), 2 * SUV, rtol=2e-4)


def test_lean_mass_does_not_settle_the_sex_by_itself(tmp_path):
    series = write_series(tmp_path, BQML, header={"PatientSex": "O"})
    with pytest.raises(InputError, match="PatientSex"):
        load_suv(series, normalization="lbm")
    np.testing.assert_allclose(load_suv(series, normalization="lbm", sex="F").data, SUV * SHARE["lbm"], rtol=2e-4)


def test_a_dynamic_series_is_ordered_by_time_and_keeps_its_frames(run, tmp_path):
    drug = {"RadionuclideCodeSequence": [item(CodeMeaning="^18^Fluorine")]}
    for frame, prefix in enumerate("cab"):
        header = {"SeriesInstanceUID": "1.2.3.8", "AcquisitionTime": f"11{2 * frame:02d}00"}
        write_series(tmp_path / "pet", BQML * (frame + 1), header=header, prefix=prefix, drug=drug)
    assert run("suv", tmp_path / "pet", "-o", tmp_path / "out")[0] == 0
    scan = load_pet(tmp_path / "out" / "scan_suv.nii.gz")
    np.testing.assert_allclose(scan.data, SUV[..., None] * [1, 2, 3], rtol=2e-4)
    assert json.loads((tmp_path / "out" / "scan_suv.json").read_text())["FrameTimesStart"] == [3600, 3720, 3840]
    next((tmp_path / "pet").glob("a*")).unlink()
    assert "slices are missing" in run("suv", tmp_path / "pet", "-o", tmp_path / "out")[2]


def test_outputs_identify_nobody(run, tmp_path):
    series = write_series(tmp_path / "Zebedee_Quill", BQML, drug={"RadionuclideTotalDose": 300})
    assert run("suv", series, "-o", tmp_path / "out")[0] == 0
    for path in (tmp_path / "out").iterdir():
        content = path.name.encode() + (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes())
        assert not [text for text in (*IDENTITY.values(), "Zebedee", FRAME) if text.encode() in content]


@pytest.mark.filterwarnings("ignore::positra.core.errors.InputWarning")
def test_all_reference_objects_give_their_suv(public_data, tmp_path):
    objects = sorted(unpack(public_data / "oncology" / "suv_dro" / "dro.tar.xz", tmp_path).glob("DRO/DRO_?_?"))
    assert len(objects) == 17
    for folder in objects:
        volume = load_volume(folder / "PT")
        for mask in (folder / "RS", next((folder / "mask").iterdir())):
            values = volume.data[load_lesions(mask, volume).union()]
            tolerance = 0.025 if folder.name == "DRO_2_3" else 0.005  # that one is stored too coarsely
            assert np.quantile(values, [0, 0.5, 1]) == pytest.approx([0.2, 1, 4], abs=tolerance), folder.name
