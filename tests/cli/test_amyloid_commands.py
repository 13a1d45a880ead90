import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from amyloid_data import sites

from positra import ComBat
from positra.cli.app import main


@pytest.fixture(scope="module")
def sim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("amyloid")
    assert main(["simulate", "amyloid", "--subjects", "500", "--images", "8", "-o", str(folder)]) == 0
    return folder


def read(path, **options):
    return pd.read_csv(path, sep="\t", **options)


def refused(run, out, *arguments):
    status, _, message = run(*arguments, "-o", out)
    assert status == 2
    assert not out.exists()
    return message


def test_images_become_suvrs_then_centiloids(run, sim, tmp_path):
    assert run("suvr", sim / "scans.tsv", "-o", tmp_path / "suvr")[0] == 0
    found = read(tmp_path / "suvr/suvr.tsv").set_index("subject")
    truth = read(sim / "cohort.tsv").drop_duplicates("subject").set_index("subject").loc[found.index]
    assert found.filter(like="suvr_").shape == (8, 85)
    assert found.suvr_summary.to_numpy() == pytest.approx(truth.suvr_summary.to_numpy(), rel=0.06)  # blur mixes tissues
    assert run("centiloid", tmp_path / "suvr/suvr.tsv", "--pipeline", "pup", "-o", tmp_path / "cl")[0] == 0
    expected = np.where(found.tracer == "PiB", 111.8 * found.suvr_summary - 119.3, 163.6 * found.suvr_summary - 181)
    assert read(tmp_path / "cl/centiloid.tsv").centiloid_summary.to_numpy() == pytest.approx(expected, abs=1e-5)
    out = tmp_path / "none"
    assert "Give --pipeline" in refused(run, out, "centiloid", tmp_path / "suvr/suvr.tsv")
    assert "is cerebellar-cortex, not" in refused(run, out, "centiloid", sim / "cohort.tsv", "--reference", "pons")
    found.assign(window_start_min=50, window_end_min=70).to_csv(late := tmp_path / "late.csv")
    assert "is for 30 to 60 min" in refused(run, out, "centiloid", late, "--pipeline", "pup")


def test_a_dynamic_scan_takes_its_tracers_window_and_masks_may_stand_for_freesurfer(run, tmp_path):
    left = np.indices((8, 8, 8))[0] < 4
    frames = np.where(left[..., None], np.arange(1, 8), 1.0)  # frames of 10 min
    for name, data in (("Jane_Doe", frames), ("left", left), ("right", ~left)):
        nib.save(nib.Nifti1Image(data.astype(np.float32), np.eye(4)), tmp_path / f"{name}.nii.gz")
    sidecar = {"FrameTimesStart": list(range(0, 4200, 600)), "FrameDuration": [600] * 7, "Units": "Bq/mL"}
    sidecar |= {"TracerName": "AV-45", "TracerRadionuclide": "F18", "InjectionStart": 0, "ImageDecayCorrected": True}
    (tmp_path / "Jane_Doe.json").write_text(json.dumps(sidecar | {"ImageDecayCorrectionTime": 0}))
    masks = "--summary", tmp_path / "left.nii.gz", "--reference", tmp_path / "right.nii.gz"
    for window, expected in (((), 6.5), (("--window", 0, 30), 2)):
        assert run("suvr", tmp_path / "Jane_Doe.nii.gz", *masks, *window, "-o", tmp_path / "out")[0] == 0
        assert read(tmp_path / "out/suvr.tsv").suvr_summary.item() == expected
    for path in (tmp_path / "out").rglob("*.*"):
        assert "Jane" not in path.name + path.read_text(errors="ignore")
    pet = tmp_path / "Jane_Doe.nii.gz"
    assert "Give --reference" in refused(run, tmp_path / "none", "suvr", pet, "--labels", tmp_path / "left.nii.gz")


def test_a_bad_scan_among_many_leaves_nothing(run, sim, tmp_path):
    good = next((sim / "images").glob("*_pet.nii.gz"))
    nib.save(nib.Nifti1Image(np.ones((4, 4, 4), np.float32), np.eye(4)), bad := tmp_path / "far.nii")
    message = refused(run, tmp_path / "out", "suvr", good, bad, "--labels", sim / "images/simulated_dseg.nii.gz")
    assert "far.nii: the reference region cannot be used" in message
    assert list(tmp_path.iterdir()) == [bad]


def test_a_calibration_gives_equations_that_convert_and_invert(run, sim, tmp_path):
    level = "--level", 2, "--columns", "florbetapir", "--pib", "pib", "--tracer", "FBP", "--young", "control"
    assert run("centiloid", sim / "pairs.tsv", *level, "--pipeline", "pup", "--reference", "cg", "-o", tmp_path)[0] == 0
    assert read(tmp_path / "equations.tsv").slope.item() == pytest.approx(163.6, rel=0.1)
    own = "--equations", tmp_path / "equations.tsv"
    assert run("centiloid", sim / "cohort.tsv", *own, "--scaled", "-o", tmp_path / "cl")[0] == 0
    assert run("centiloid", tmp_path / "cl/centiloid.tsv", *own, "--inverse", "-o", tmp_path / "back")[0] == 0
    back = read(tmp_path / "back/centiloid.tsv")
    assert back.suvr_summary_new.to_numpy() == pytest.approx(back.suvr_summary.to_numpy(), abs=1e-6)


@pytest.mark.parametrize("form", ["csv", "continental", "xlsx"])
def test_harmonize_hands_back_every_other_cell_unchanged(run, tmp_path, form):
    table = sites().assign(note=["", "-5", "n/a", "#1,\nleft", "1e3", "=A1"] * 20)
    table.loc[3, "f1"], table.loc[5, "id"] = np.nan, "#005"
    path = tmp_path / f"table.{'xlsx' if form == 'xlsx' else 'csv'}"
    if form == "xlsx":
        table.replace("=A1", "'=A1").to_excel(path, index=False, startrow=2)
    else:
        style = {"sep": ";", "decimal": ","} if form == "continental" else {}
        path.write_text("Scans by site, 2024\n\n" + table.to_csv(index=False, **style), encoding="utf-8-sig")
    options = "--batch", "Site", "--features", "f*", "--covariates", "AGE", "sex"
    assert run("harmonize", path, *options, "-o", tmp_path / "out")[0] == 0
    text = read(tmp_path / "out/harmonized.tsv", dtype=str, keep_default_na=False)
    assert list(text) == list(table)
    for name in ("id", "site", "note"):
        assert text[name].tolist() == table[name].replace("=A1", "'=A1").tolist()
    expected = ComBat("site", covariates=["age", "sex"]).fit_transform(table)
    assert read(tmp_path / "out/harmonized.tsv")[list(expected)].to_numpy() == pytest.approx(
        expected.to_numpy(), nan_ok=True
    )


@pytest.mark.parametrize("method", [["combat"], ["gam"], ["covbat"], ["longitudinal", "--subject", "id"]])
def test_a_saved_model_applies_to_new_scans_by_name(run, tmp_path, method):
    table = sites()
    table.to_csv(tmp_path / "all.csv", index=False)
    table.iloc[:3, ::-1].to_csv(tmp_path / "new.csv", index=False)
    options = "--batch", "site", "--features", "f?", "--covariates", "age", "--method", *method
    assert run("harmonize", tmp_path / "all.csv", *options, "-o", tmp_path / "fit")[0] == 0
    model = "--model", tmp_path / "fit/harmonizer.npz"
    assert run("harmonize", tmp_path / "new.csv", *model, "-o", tmp_path / "new")[0] == 0
    pd.testing.assert_frame_equal(
        read(tmp_path / "new/harmonized.tsv").iloc[:, ::-1], read(tmp_path / "fit/harmonized.tsv")[:3]
    )
    table.assign(site="elsewhere").to_csv(tmp_path / "new.csv", index=False)
    assert "'elsewhere'" in refused(run, tmp_path / "none", "harmonize", tmp_path / "new.csv", *model)
    status, _, message = run("harmonize", tmp_path / "fit/harmonized.tsv", *options, "-o", tmp_path / "fit")
    assert (status, "would be overwritten" in message) == (2, True)


def test_images_are_harmonized_as_their_voxels_would_be_in_a_table(run, tmp_path):
    table = sites(scans=30, features=24)
    voxels = table.filter(regex=r"f\d").to_numpy(np.float32, copy=True)
    voxels[:, 0], voxels[4, 9] = 0, 0
    for i, row in enumerate(voxels):
        nib.save(nib.Nifti1Image(row.reshape(2, 3, 4), np.diag([2, 2, 2, 1.0])), tmp_path / f"{i}.nii")
    table[["site", "age"]].assign(file=[f"{i}.nii" for i in range(30)]).to_csv(
        scans := tmp_path / "scans.csv", index=False
    )
    assert (
        run("harmonize", scans, "--batch", "site", "--covariates", "age", "--images", "file", "-o", tmp_path / "a")[0]
        == 0
    )
    assert (
        run("harmonize", scans, "--model", tmp_path / "a/harmonizer.npz", "--images", "file", "-o", tmp_path / "b")[0]
        == 0
    )
    expected = ComBat("site", covariates="age").fit_transform(np.where(voxels == 0, np.nan, voxels), scans=table)
    for out in (tmp_path / "a", tmp_path / "b"):
        found = [nib.load(out / name).get_fdata().ravel() for name in read(out / "harmonized.tsv").file]
        assert np.array(found) == pytest.approx(np.nan_to_num(expected), abs=1e-5)


def test_agree_ranks_methods_and_says_that_the_data_are_simulated(run, sim, tmp_path):
    status, printed, _ = run("agree", sim / "cohort.tsv", "--methods", "centiloid", "combat", "-o", tmp_path)
    assert status == 0
    assert "For the summary SUVR, centiloid is best" in printed  # the simulation obeys its equations
    assert len(read(tmp_path / "agreement.tsv")) == 3 * 85
    assert "These data are simulated" in (tmp_path / "report.html").read_text()


def test_trial_runs_from_a_cohort_and_again_from_the_parameters_that_it_wrote(run, sim, tmp_path):
    options = "--methods", "centiloid", "--mixes", 0.1, 0.9, "--effects", -0.01, "--runs", 20
    assert run("trial", sim / "cohort.tsv", *options, "-o", tmp_path / "a")[0] == 0
    given = "--parameters", tmp_path / "a/parameters.tsv", "--pipeline", "pup", "--reference", "cg"
    assert run("trial", *given, *options, "-o", tmp_path / "b")[0] == 0
    for out in (tmp_path / "a", tmp_path / "b"):
        assert len(read(out / "power.tsv")) == 2 * 4 * 2 * 85
        null = read(out / "power.tsv").query("effect == 0 and name == 'suvr_summary'").groupby("method").rate.max()
        ranking = json.loads((out / "summary.json").read_text())["ranking"]
        assert {row["method"]: row["worst_type_1"] for row in ranking} == pytest.approx(null.to_dict())
        assert null["raw"] > 0.8
        assert read(out / "sample_size.tsv").per_arm.item() < 50
    read(sim / "cohort.tsv").drop(columns="pipeline").to_csv(bare := tmp_path / "bare.csv", index=False)
    assert "no cut-off" in refused(run, tmp_path / "none", "trial", bare)


def test_harmonized_suvrs_take_the_reference_tracers_equation_or_none(run, sim, tmp_path):
    options = sim / "cohort.tsv", "--batch", "tracer", "--features", "suvr_*", "-o", tmp_path / "h"
    assert run("harmonize", *options)[0] == 0
    assert "harmonized onto a scale" in refused(run, tmp_path / "cl", "centiloid", tmp_path / "h/harmonized.tsv")
    assert run("harmonize", *options, "--reference", "pib")[0] == 0
    assert run("centiloid", tmp_path / "h/harmonized.tsv", "-o", tmp_path / "cl")[0] == 0
    found = read(tmp_path / "cl/centiloid.tsv")
    assert found.centiloid_summary.to_numpy() == pytest.approx(111.8 * found.suvr_summary - 119.3, abs=1e-5)


def test_an_equation_of_ones_own_is_refused_for_another_pipeline(run, sim, tmp_path):
    (own := tmp_path / "own.csv").write_text("tracer,pipeline,reference,slope,intercept\nFBP,pup-rsf,cg,53,-43")
    assert "is for pup-rsf" in refused(run, tmp_path / "out", "centiloid", sim / "cohort.tsv", "--equations", own)


def test_adnis_code_for_a_gap_is_not_harmonized(run, tmp_path):
    table = sites(features=2).rename(columns={"id": "RID", "f0": "SUMMARY_SUVR", "f1": "LEFT_PUTAMEN_SUVR"})
    table.assign(SUMMARY_SUVR=table.SUMMARY_SUVR.mask(table.index == 2, -4)).to_csv(path := tmp_path / "adni.csv")
    assert run("harmonize", path, "--batch", "site", "--features", "*_SUVR", "-o", tmp_path / "out")[0] == 0
    assert read(tmp_path / "out/harmonized.tsv").SUMMARY_SUVR.isna().tolist() == (table.index == 2).tolist()


def test_another_subjects_freesurfer_folder_is_refused(run, sim, tmp_path):
    (labels := tmp_path / "sub-9999/mri/aparc+aseg.nii.gz").parent.mkdir(parents=True)
    labels.write_bytes((sim / "images/simulated_dseg.nii.gz").read_bytes())
    pet = next((sim / "images").glob("*_pet.nii.gz"))
    assert "another subject" in refused(run, tmp_path / "out", "suvr", pet, "--labels", labels)
