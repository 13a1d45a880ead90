"""``positra fit`` and ``positra occupancy``, from files to files."""

import json
from functools import cache

import compartment_truth as truth
import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import positra

FRAMES = positra.Frames.from_durations(truth.DURATIONS_MIN, radionuclide="C11")
TIME = np.concatenate([np.arange(0, 4, 1 / 30), np.arange(4, 20, 0.5), np.arange(20, 91, 2.5)])
VT = np.array([2.0, 3.0, 5.0, 8.0])
NAMES = ["cerebellum", "cortex", "<b>thalamus</b>", "=putamen"]
ACTIVITY = ["plasma_radioactivity", "whole_blood_radioactivity"]
PARENT = "metabolite_parent_fraction"


@cache
def tissues(occupied=0.0):
    return truth.solve(FRAMES, 0.3, 0.3 / (2 + (1 - occupied) * (VT - 2)))


def read(folder, pattern):
    (path,) = folder.glob(pattern)
    return pd.read_csv(path, sep="\t") if path.suffix == ".tsv" else nib.load(path).get_fdata()


class Study:
    """One scan as a BIDS image, a table and blood in kBq/mL. Tests change the parts, then write them."""

    def __init__(self, folder, occupied=0.0):
        self.folder, self.out = folder, folder / "out"
        self.pet, self.tacs, self.blood = (
            folder / f"sub-01_{end}" for end in ("pet.nii.gz", "tacs.tsv", "recording-manual_blood.tsv")
        )
        self.sidecar = {"Units": "Bq/mL", "TracerRadionuclide": "C11", "ImageDecayCorrected": True, "InjectionStart": 0}
        self.sidecar |= {
            "FrameTimesStart": list(60 * FRAMES.start_min),
            "FrameDuration": list(60 * FRAMES.duration_min),
        }
        self.table = positra.Curves(tissues(occupied), NAMES, FRAMES).to_frame()
        whole = truth.whole_blood(TIME) / 1e3
        self.samples = pd.DataFrame(
            {"time": 60 * TIME, ACTIVITY[0]: whole * truth.plasma_over_blood(TIME), ACTIVITY[1]: whole}
        )
        self.samples[PARENT] = np.where(np.isin(TIME, [2, 5, 10, 20, 40, 60, 90]), truth.parent_fraction(TIME), np.nan)
        self.units = {name: {"Units": "kBq/mL"} for name in ACTIVITY}

    def write(self, separator="\t"):
        self.folder.mkdir(exist_ok=True)
        self.table.to_csv(self.tacs, sep="\t", index=False)
        self.samples.to_csv(self.blood, sep=separator, index=False, na_rep="n/a")
        self.blood.with_suffix(".json").write_text(json.dumps(self.units))
        for name in ("pet", "tacs"):
            (self.folder / f"sub-01_{name}.json").write_text(json.dumps(self.sidecar))
        labels = np.zeros((7, 4, 3), np.int16)
        labels[1:6] = np.arange(1, 6)[:, None, None]
        curves = np.vstack([np.zeros(len(FRAMES)), self.table[NAMES].T, truth.solve(FRAMES, 0, 1, vb=1) / 2])
        nib.save(nib.Nifti1Image(curves[labels].astype(np.float32), np.eye(4)), self.pet)
        nib.save(nib.Nifti1Image(labels, np.eye(4)), self.folder / "dseg.nii.gz")
        return self

    def region(self, labels):
        return f"{self.folder / 'dseg.nii.gz'}:{labels}"

    def input(self, **options):
        return positra.load_blood(self.blood, FRAMES, **options)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def test_every_reference_model_runs_on_a_table(run, study):
    names = ["SRTM", "SRTM2", "FRTM", "MRTM0", "MRTM", "MRTM2", "refLogan", "PatlakRef"]
    study.table["empty"] = 0.0
    status, out, error = run("fit", study.write().tacs, "--model", *names, "--reference", "cerebellum", "-o", study.out)
    assert (status, "No estimate (no signal) for empty" in error) == (0, True)
    for label in ("SRTM", "SRTM2", "MRTM0", "MRTM1", "MRTM2", "LoganRef"):
        table = read(study.out, f"sub-01_model-{label}_kinpar.tsv")
        assert table.BPND[:3].to_numpy() == pytest.approx(VT[1:] / 2 - 1, rel=0.002), label
        assert (table["index"].tolist(), table["flags"][3], "BPND-se" in table) == ([2, 3, 4, 5], "no signal", True)
    assert table.name[2] == "'=putamen"
    summary, page = json.loads((study.out / "summary.json").read_text()), (study.out / "report.html").read_text()
    assert summary["models"]["SRTM2"]["k2_prime"] == pytest.approx(0.15, rel=0.002)
    assert f"t* {summary['models']['LoganRef']['t_star_min']:.3g} min" in out
    assert ("&lt;b&gt;thalamus" in page, "<b>" in page, "Wu Y, Carson RE" in page) == (True, False, True)
    assert not [path for path in study.out.iterdir() if str(study.folder) in path.read_text()]


def test_plasma_models_map_an_image(run, study):
    arguments = [
        "--model",
        "1TCM",
        "2TCM",
        "MA1",
        "Logan",
        "Spectral",
        "--blood",
        study.write().blood,
        "--mask",
        study.region("1,2,3,4"),
    ]
    assert (
        run("fit", study.pet, *arguments, "--vb", "0", "--labels", study.folder / "dseg.nii.gz", "-o", study.out)[0]
        == 0
    )
    for label in ("1TCM", "MA1", "Logan", "Spectral"):
        image = read(study.out, f"sub-01_model-{label}_meas-VT_mimap.nii.gz")
        assert image[1:5, 0, 0] == pytest.approx(VT, rel=0.002), label
        assert np.isnan(image[[0, 5, 6]]).all()
        assert read(study.out, f"*-{label}_kinpar.tsv").VT[:4].to_numpy() == pytest.approx(VT, rel=0.002)
    assert read(study.out, "*1TCM_meas-flags_mimap.nii.gz")[0, 0, 0] == positra.Flag.OUTSIDE_MASK
    assert set(np.unique(read(study.out, "*_desc-preferred_dseg.nii.gz")[1:5])) <= {1, 2, 3}
    assert read(study.out, "*2TCM_meas-K1_mimap.nii.gz")[1:5] == pytest.approx(0.3, rel=0.01)
    again = positra.load_blood(study.out / "sub-01_bloodproc.tsv", FRAMES)
    assert again.convolve(FRAMES, 0.1) == pytest.approx(study.input().convolve(FRAMES, 0.1), rel=1e-5)


def test_an_image_supplies_its_own_input_and_leaves_out_the_air(run, study):
    study.samples = study.samples.dropna()[1:]
    arguments = ["--model", "1TCM", "--blood-mask", study.region(5), "--blood", study.write().blood, "--delay", "each"]
    assert run("fit", study.pet, *arguments, "-o", study.out)[0] == 0
    assert read(study.out, "*meas-VT_mimap.nii.gz")[1:5, 0, 0] == pytest.approx(VT, rel=0.02)
    assert np.abs(read(study.out, "*meas-delay_mimap.nii.gz")[1:5]).max() < 2 / 60
    assert (read(study.out, "*meas-flags_mimap.nii.gz")[0] == positra.Flag.OUTSIDE_MASK).all()


def test_options_reach_the_model(run, study):
    study.table["weight"] = np.arange(len(FRAMES)) + 1.0
    options = [
        "--weights",
        "weight",
        "--vb",
        "0",
        "--delay",
        "-0.01",
        "--end",
        "60",
        "--bounds",
        "k2=0.05,1",
        "--mask",
        "c*,=putamen",
    ]
    assert run("fit", study.write().tacs, "--model", "1TCM", "--blood", study.blood, *options, "-o", study.out)[0] == 0
    sidecar, table = (
        json.loads((study.out / "sub-01_model-1TCM_kinpar.json").read_text()),
        read(study.out, "*_kinpar.tsv"),
    )
    assert dict(zip(sidecar["InputValuesLabels"], sidecar["InputValues"], strict=True)) == {"delay": -0.01, "VB": 0}
    assert sidecar["Weights"] == pytest.approx(np.arange(1, 21) / 10.5)
    assert table["flags"].fillna("").tolist() == ["", "", "at bound"]


def test_uniform_weights_need_no_radionuclide(run, study):
    del study.sidecar["TracerRadionuclide"]
    arguments = ["--model", "Logan", "Spectral", "--blood", study.write().blood, "--weights", "uniform"]
    assert run("fit", study.tacs, *arguments, "-o", study.out)[0] == 0
    assert read(study.out, "*Logan_kinpar.tsv").VT.to_numpy() == pytest.approx(VT, rel=0.002)


def in_percent(study):
    study.samples[PARENT] *= 100


def in_minutes_and_becquerel(study):
    study.samples["time"] /= 60
    study.samples[ACTIVITY] *= 1e3
    study.samples = study.samples.rename(
        columns={"time": "Time (min)"} | {name: f"{name} [Bq/cc]" for name in ACTIVITY}
    )
    study.units = {}


def injected_late(study):
    """The clock starts 2 min before the injection, and the blood is corrected to the clock's zero."""
    study.sidecar |= {"InjectionStart": 120}
    study.samples["time"] += 120
    study.samples[ACTIVITY] *= 2 ** (2 / 20.364)


def shuffled(study):
    study.samples = study.samples.sample(frac=1, random_state=0).iloc[:, ::-1]


@pytest.mark.filterwarnings("ignore::positra.InputWarning")
@pytest.mark.parametrize("change", [in_percent, in_minutes_and_becquerel, injected_late, shuffled])
@pytest.mark.parametrize("separator", ["\t", ","])
def test_blood_as_people_save_it_gives_the_same_input(study, change, separator):
    clean = study.write().input()
    change(study)
    assert study.write(separator).input().convolve(FRAMES, 0.1) == pytest.approx(clean.convolve(FRAMES, 0.1), rel=1e-5)


def test_blood_without_decay_correction_or_unit_can_be_declared(study):
    clean = study.write().input()
    study.samples[ACTIVITY] *= 2 ** (-TIME[:, None] / 20.364)
    study.units = {}
    found = study.write().input(unit="kBq/mL", corrected_to_min="none")
    assert found.plasma == pytest.approx(clean.plasma, rel=1e-5)


def test_the_written_input_reads_back_when_the_injection_is_not_at_time_zero(run, study):
    assert run("fit", study.write().tacs, "--model", "1TCM", "--blood", study.blood, "-o", study.out)[0] == 0
    on_time = read(study.out, "*kinpar.tsv").VT.to_numpy()
    study.sidecar |= {"InjectionStart": 90, "ImageDecayCorrectionTime": 90}
    study.sidecar["FrameTimesStart"] = list(60 * FRAMES.start_min + 90)
    study.table[["frame_start", "frame_end"]] += 90
    study.samples["time"] += 90
    study.samples[ACTIVITY] *= 2 ** (1.5 / 20.364)  # corrected to TimeZero
    study.write()
    for blood, out in ((study.blood, study.out), (study.out / "sub-01_bloodproc.tsv", study.folder / "again")):
        assert run("fit", study.tacs, "--model", "1TCM", "--blood", blood, "-o", out)[0] == 0
        assert read(out, "*kinpar.tsv").VT.to_numpy() == pytest.approx(on_time, rel=1e-4)


def spoil(study, fault):
    match fault:
        case "blood unit":
            study.units = {}
        case "tissue unit":
            del study.sidecar["Units"]
        case "wrong unit":
            study.units = {name: {"Units": "Bq/mL"} for name in ACTIVITY}
        case "SUV":
            study.sidecar["Units"] = "SUV"
        case "short":
            study.samples = study.samples[TIME <= 15]
        case "minutes":
            study.samples["time"] /= 60
        case "mixed":
            study.samples.loc[TIME > 8, PARENT] *= 100
        case "no parent":
            study.samples[PARENT], study.units["MetaboliteAvail"] = np.nan, True
        case "no time":
            study.samples.loc[5, "time"] = np.nan
        case "zero parent":
            study.samples[PARENT] = study.samples[PARENT].fillna(0)
        case "zero plasma":
            study.samples.loc[TIME == 40, ACTIVITY[0]] = 0
        case "negative plasma":
            study.samples.loc[TIME == 40, ACTIVITY[0]] = -1
        case "zeros":
            study.table[NAMES] = 0.0


@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [
        ("blood unit", [], "--blood-unit"),
        ("tissue unit", [], "--unit kBq/mL"),
        ("wrong unit", [], "times the activity of the blood"),
        ("SUV", [], "one unit"),
        ("short", [], "ends at 15 min"),
        ("minutes", [], "times are in seconds"),
        ("mixed", [], "every row from 0 to 1"),
        ("no parent", [], "MetaboliteAvail is true"),
        ("no time", [], "line 7"),
        ("zero parent", [], "Write n/a"),
        ("zero plasma", [], "plasma_radioactivity is 0"),
        ("negative plasma", [], "plasma_radioactivity is -1"),
        ("zeros", [], "every curve is empty"),
        ("", ["--t-star", "80"], "frames after t*"),
        ("", ["--reference", "cerebellum"], "--reference is given"),
        ("", ["--mask", "pons"], "no region is named 'pons'"),
        ("", ["--bounds", "k2"], "two numbers"),
        ("", ["--blood-unit", "Bq/mL"], "stated to be in kBq/mL"),
        ("", ["--delay", "soon"], "'scan' or 'each'"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(run, study, fault, options, words):
    spoil(study, fault)
    status, _, error = run(
        "fit", study.write().tacs, "--model", "1TCM", "MA1", "--blood", study.blood, *options, "-o", study.out
    )
    assert (status, error.count("\n"), study.out.exists()) == (2, 1, False)
    assert words in error


@pytest.mark.parametrize("measure", ["VT", "BPND"])
def test_occupancy_comes_back_from_tables_and_maps(run, tmp_path, measure):
    scans = [Study(tmp_path / name, occupied).write() for name, occupied in (("baseline", 0.0), ("drug", 0.6))]
    for scan in scans:
        source = ["MA1", "--blood", scan.blood] if measure == "VT" else ["SRTM", "--reference", "1"]
        regions = ["--labels", scan.folder / "dseg.nii.gz", "--mask", "1,2,3,4"]
        assert run("fit", scan.pet, "--model", *source, *regions, "-o", scan.out)[0] == 0
    for pattern, mask in (("*_kinpar.tsv", "label_[1-4]"), (f"*{measure}_mimap.nii.gz", scans[0].region("2,3,4"))):
        pair, out = [next(scan.out.glob(pattern)) for scan in scans], tmp_path / pattern[-2:]
        status, printed, _ = run("occupancy", *pair, "--mask", mask, "-o", out)
        summary = json.loads((out / "summary.json").read_text())
        assert (status, summary["measure"], "60.0%" in printed) == (0, measure, True)
        assert summary["v_nd"] == pytest.approx(2.0 * (measure == "VT"), rel=0.005)
    assert read(out, "*occupancy_mimap.nii.gz")[2:5] == pytest.approx(0.6, abs=0.005)
    assert run("occupancy", pair[0], pair[0], "-o", tmp_path / "same")[0] == 2


def test_occupancy_leaves_out_what_is_not_grey_matter_unless_asked(run, tmp_path):
    grey = ["Left-VentralDC", "ventral_striatum", "ctx-lh-insula", "Pons"]
    other = ["Left-Cerebral-White-Matter", "Right-Inf-Lat-Vent", "csf_extracerebral", "AirCavity", "Skull", "WM"]
    scans = {"baseline": [*VT + 1, *[0.8] * 6], "drug": [*2 + 0.4 * (VT - 1), *[0.8] * 6]}
    for name, values in scans.items():
        pd.DataFrame({"name": grey + other, "VT": values}).to_csv(tmp_path / f"{name}.tsv", sep="\t", index=False)
    pair = [tmp_path / f"{name}.tsv" for name in scans]
    _, printed, notes = run("occupancy", *pair, "-o", tmp_path / "grey")
    assert "60.0%" in printed
    assert "6 regions are not grey matter" in notes
    assert read(tmp_path / "grey", "*occupancy.tsv").query("used == 1").name.tolist() == grey
    assert "in 10 regions" in run("occupancy", *pair, "--mask", "*", "-o", tmp_path / "all")[1]


def test_wild_voxels_do_not_set_the_occupancy_of_noisy_maps(run, tmp_path):
    rng, maps = np.random.default_rng(0), []
    for name, left in (("baseline", 1.0), ("drug", 0.4)):
        scan = Study(tmp_path / name).write()
        clean = truth.solve(FRAMES, 0.3, 0.15, 0.1 * left * np.linspace(0.2, 3.5, 10), 0.1)
        noisy = truth.add_noise(np.tile(clean, (10, 10, 1, 1)), FRAMES, 0.2, rng)
        nib.save(nib.Nifti1Image(noisy.astype(np.float32), np.eye(4)), scan.pet)
        assert run("fit", scan.pet, "--model", "2TCM", "--blood", scan.blood, "-o", scan.out)[0] == 0
        maps += scan.out.glob("*VT_mimap.nii.gz")
    assert run("occupancy", *maps, "-o", tmp_path / "out")[0] == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["occupancy"] == pytest.approx(0.6, rel=0.05)
