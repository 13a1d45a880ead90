import json
import subprocess
import sys

import ibsi
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from lesions import tumour

QUICK = ("--families", "suv", "stat", "glcm")


def save(path, data, affine, unit=None):
    nib.Nifti1Image(data.astype(np.uint8) if data.dtype == bool else data, affine).to_filename(path)
    if unit:
        path.with_name(path.name.replace(".nii.gz", ".json")).write_text(json.dumps({"Units": unit}))
    return path


def scan(folder, seed=0, unit="SUV", scale=1):
    """Writes a scan. Returns its path, that of its mask, and the values in the mask."""
    image, mask = tumour(seed, radius=3 + seed / 4, size=14)
    paths = save(folder / f"pet{seed}.nii.gz", image.data * scale, image.affine, unit), folder / f"mask{seed}.nii.gz"
    return paths[0], save(paths[1], mask, image.affine), image.data[mask] * scale


def table(folder, name="features.tsv"):
    return pd.read_csv(folder / name, sep="\t", dtype={"patient": str})


def test_one_scan_gives_a_row_a_summary_and_a_report(run, tmp_path):
    pet, mask, values = scan(tmp_path)
    status, printed, _ = run("radiomics", pet, "--mask", mask, "-o", tmp_path / "out")
    (row,) = table(tmp_path / "out").to_dict("records")
    summary, page = json.loads((tmp_path / "out/summary.json").read_text()), (tmp_path / "out/report.html").read_text()
    assert status == 0 and f"SUVmax {values.max():.2f}" in printed
    assert row["tlg"] == pytest.approx(values.sum() * 0.048) == summary["lesions"][0]["tlg"]
    assert page.count("<img") == 2 and "Zwanenburg A" in page and "0.25 SUV wide from 0" in page
    assert tmp_path.name not in page + json.dumps(summary)


def test_a_mask_on_another_grid_and_in_another_order_gives_the_same_features(run, tmp_path):
    pet, mask, _ = scan(tmp_path)
    image = nib.load(mask)
    finer = np.diag([1 / 3, 1 / 3, 1 / 3, 1])
    finer[:3, 3] = -1 / 3
    other = nib.Nifti1Image(np.kron(np.asarray(image.dataobj), np.ones((3, 3, 3), np.uint8)), image.affine @ finer)
    other.slicer[3:, :, 2:].as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(tmp_path / "fine.nii.gz")
    for name, path in (("a", mask), ("b", tmp_path / "fine.nii.gz")):
        assert run("radiomics", pet, "--mask", path, "-o", tmp_path / name)[0] == 0
    assert (tmp_path / "a/features.tsv").read_text() == (tmp_path / "b/features.tsv").read_text()


def test_an_image_without_a_unit_is_not_taken_for_suv(run, tmp_path):
    pet, mask, values = scan(tmp_path, unit=None)
    _, _, noted = run("radiomics", pet, "--mask", mask, "-o", tmp_path / "a")
    assert "suv_max" not in table(tmp_path / "a") and table(tmp_path / "a")["ih_max"][0] == 32 and "--unit" in noted
    run("radiomics", pet, "--mask", mask, "--unit", "suv", *QUICK, "-o", tmp_path / "b")
    assert table(tmp_path / "b")["suv_max"][0] == pytest.approx(values.max())


def test_second_images_later_scans_and_maps(run, tmp_path):
    (pet, mask, before), (later, later_mask, after), out = scan(tmp_path), scan(tmp_path, 1), tmp_path / "out"
    ki = save(tmp_path / "ki.nii.gz", np.asarray(nib.load(pet).dataobj) / 256, nib.load(pet).affine, "mL/cm3/min")
    options = "--also", f"ki={ki}", "--after", later, "--after-mask", later_mask, "--maps", "cm_contrast"
    assert run("radiomics", pet, "--mask", mask, *options, "--bin-width", 0.5, *QUICK, "-o", out)[0] == 0
    row, change = table(out).iloc[0], table(out, "change.tsv").set_index("feature")
    assert row["ki_stat_mean"] == pytest.approx(row["stat_mean"] / 256) and row["ki_cm_contrast_3D_avg"] > 1
    assert row["delta_suv_max"] == pytest.approx(after.max() - before.max(), rel=1e-5)
    assert change.loc["suv_mean", "percent"] == pytest.approx(100 * (after.mean() / before.mean() - 1), rel=1e-4)
    overlap = json.loads((out / "summary.json").read_text())["lesions"][0]["map_overlap"]["ki"]["cm_contrast"]
    assert overlap["spearman"] > 0.9 and "magenta" in (out / "report.html").read_text()
    written = nib.load(out / "lesion-1_image-ki_desc-cmContrast_texture.nii.gz")
    centres = [
        nib.affines.apply_affine(one.affine, np.argwhere(one.get_fdata() > 0).mean(axis=0))
        for one in (written, nib.load(mask))
    ]
    assert centres[0] == pytest.approx(centres[1], abs=0.5)
    run("radiomics", pet, "--mask", mask, *QUICK, "-o", out)
    assert sorted(path.name for path in out.iterdir()) == ["features.tsv", "report.html", "summary.json"]


def test_each_label_is_a_lesion_and_names_stay_text(run, tmp_path):
    pet, mask, values = scan(tmp_path)
    labels = np.asarray(nib.load(mask).dataobj).copy()
    labels[0, 0, 0] = 2
    save(tmp_path / "dseg.nii.gz", labels, nib.load(mask).affine)
    (tmp_path / "dseg.tsv").write_text("index\tname\n1\t=1+1 <script>\n2\tspeck\n")
    assert run("radiomics", pet, "--mask", tmp_path / "dseg.nii.gz", "-o", tmp_path / "out")[0] == 0
    found = table(tmp_path / "out")
    assert found["lesion"].tolist() == ["'=1+1 <script>", "speck"]
    assert found["volume_ml"].tolist() == pytest.approx([0.048 * len(values), 0.048])
    assert found.isna().sum().sum() == len(table(tmp_path / "out", "undefined.tsv")) > 0
    assert "<script>" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--bin-width", 0.25], "Bq/mL, and a bin width of 0.25 is one for SUV"),
        (["--unit", "SUV"], "its values are in Bq/mL"),
        (["--after", "pet0.nii.gz"], "--after-mask"),
        (["--also", "pet0.nii.gz"], "a name of its own"),
        (["--stability"], "stability compares lesions"),
        (["--maps", "contrast"], "no map of"),
        (["--filter", "log"], "lacks its sigma"),
    ],
)
def test_bad_input_gives_one_message_and_no_files(run, tmp_path, options, words):
    pet, mask, _ = scan(tmp_path, unit="Bq/mL", scale=3000)
    status, _, error = run("radiomics", pet, "--mask", mask, *options, "-o", tmp_path / "out")
    assert status == 2 and words in error and error.count("\n") == 1 and not (tmp_path / "out").exists()


def test_a_cohort_goes_on_past_failing_patients(run, tmp_path):
    scans = [scan(tmp_path, seed, "Bq/mL" if seed == 0 else "SUV") for seed in range(8)]
    scans[2][0].write_bytes(b"not an image")
    rows = [f"00{i},pet{i}.nii.gz,mask{i}.nii.gz,{i % 2},{i - 4.5}" for i in range(9)]
    (tmp_path / "cohort.csv").write_text("\n".join(["patient,image,mask,relapse,tlg", *rows, "009,,,0,1"]))
    for workers in (1, 2):
        out = tmp_path / f"out{workers}"
        status, printed, noted = run(
            "radiomics", tmp_path / "cohort.csv", *QUICK, "--stability", "--workers", workers, "-o", out
        )
    kept, found, failed = [1, 3, 4, 5, 6, 7], table(out), table(out, "failures.tsv")
    assert status == 0 and "6 of 10 scans" in printed and "pet2.nii.gz" in noted
    assert list(found.columns[:4]) == ["patient", "relapse", "table_tlg", "lesion"]
    assert found["patient"].tolist() == [f"00{i}" for i in kept]
    assert found["table_tlg"].tolist() == [i - 4.5 for i in kept]
    assert found["suv_max"].tolist() == pytest.approx([scans[i][2].max() for i in kept])
    assert failed["table_line"].tolist() == [2, 4, 10, 11] and "most rows is SUV" in failed["error"][0]
    assert not any("pet2" in path.read_text() for path in out.glob("*.*") if path.suffix != ".html")
    assert "[image]: the image is truncated" in (out / "report.html").read_text()
    assert table(out, "stability.tsv").set_index("feature").loc["suv_max", "icc_bins"] == pytest.approx(1)
    assert (out / "stability.tsv").read_text() == (tmp_path / "out1/stability.tsv").read_text()


def test_a_patient_without_a_later_scan_keeps_the_first(run, tmp_path):
    values = [scan(tmp_path, seed)[2] for seed in range(3)]
    rows = "A,pet0.nii.gz,mask0.nii.gz,pet1.nii.gz,mask1.nii.gz\nB,pet2.nii.gz,mask2.nii.gz,,\n"
    (tmp_path / "cohort.csv").write_text(f"id,image,mask,pet2,mask2\n{rows}")
    run(
        "radiomics", tmp_path / "cohort.csv", "--after", "pet2", "--after-mask", "mask2", *QUICK, "-o", tmp_path / "out"
    )
    found = table(tmp_path / "out")
    assert found["suv_max"].tolist() == pytest.approx([values[0].max(), values[2].max()])
    assert found["delta_suv_max"].tolist() == pytest.approx([values[1].max() - values[0].max(), np.nan], nan_ok=True)
    assert table(tmp_path / "out", "undefined.tsv")[["id", "feature"]].to_numpy().tolist() == [["B", "after_*"]]


def test_a_table_from_a_spreadsheet_gives_the_same_rows(run, tmp_path):
    (tmp_path / "data").mkdir()
    for seed in range(2):
        scan(tmp_path / "data", seed)
    clean = "id,image,mask,age\nA,data/pet0.nii.gz,data/mask0.nii.gz,61.5\nB,data/pet1.nii.gz,data/mask1.nii.gz,n/a\n"
    saved = "\ufeffMy study;;;\r\n\r\nid;PET path;Mask ;age\r\nA;data\\pet0.nii.gz;data\\mask0.nii.gz;61,5\r\n;;;\r\n"
    saved += "B; data\\pet1.nii.gz;data\\mask1.nii.gz;\r\n"
    for name, text in (("clean", clean), ("saved", saved)):
        (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8", newline="")
        assert run("radiomics", tmp_path / f"{name}.csv", *QUICK, "-o", tmp_path / name)[0] == 0
    assert (tmp_path / "clean/features.tsv").read_text() == (tmp_path / "saved/features.tsv").read_text()


def test_a_cohort_is_refused_if_no_row_works_or_it_would_be_overwritten(run, tmp_path):
    path = tmp_path / "features.tsv"
    path.write_text(text := "image\tmask\npet0.nii.gz\tmask0.nii.gz\n")
    status, _, error = run("radiomics", path, "-o", tmp_path / "out")
    assert status == 2 and "no row could be measured" in error and not (tmp_path / "out").exists()
    scan(tmp_path)
    status, _, error = run("radiomics", path, *QUICK, "-o", tmp_path)
    assert status == 2 and "would be overwritten" in error and path.read_text() == text


def test_the_command_imports_nothing_heavy_until_it_runs():
    code = "import sys, positra.cli.radiomics; print({'numpy', 'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_all_51_sarcoma_patients_in_one_command(run, public_data, tmp_path):
    folder = public_data / "oncology/sts_pet"
    cohort = pd.read_csv(folder / "outcomes.csv")
    for column in ("image", "mask"):
        cohort[column] = [folder.absolute() / f"nifti/{name}/PET_{column}.nii.gz" for name in cohort["patient"]]
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    assert run("radiomics", tmp_path / "cohort.csv", "--unit", "SUV", "-o", tmp_path / "out")[0] == 0
    found = table(tmp_path / "out")
    assert found["patient"].equals(cohort["patient"].astype(found["patient"].dtype)) and found.notna().all().all()
    relapsed, spared = (found["suv_max"][found["lung_metastasis"] == outcome].to_numpy() for outcome in (1, 0))
    assert np.mean(relapsed[:, None] > spared) == pytest.approx(0.811, abs=0.001)  # as the data's notes give it


def test_ct_from_dicom_with_its_rtstruct_meets_configuration_c(run, public_data, tmp_path):
    folder = public_data / "oncology/ibsi1_ct"
    ibsi.unpack(folder / "dicom.tar.xz", tmp_path)
    image, mask = (next(tmp_path.rglob(name)) for name in ("image", "mask"))
    options = "--low", -1000, "--high", 400, "--ivh-bin-width", 2.5
    assert run("radiomics", image, "--mask", f"{next(mask.iterdir())}:GTV-1", *options, "-o", tmp_path / "out")[0] == 0
    assert ibsi.compare(table(tmp_path / "out").iloc[0], folder, "C") == (210, {})


def two_scans(folder, later_numbers, shift_mm=0):
    """A lesion that shrinks from 125 voxels to 27 and one that grows from 8 to 64, numbered 1 and 2 at first."""
    for name, sides, numbers, shift in (("a", (5, 2), (1, 2), 0), ("b", (3, 4), later_numbers, shift_mm)):
        labels, affine = np.zeros((30, 10, 10), np.uint8), np.diag([4.0, 4, 4, 1])
        affine[2, 3] = shift
        for start, side, number in zip((2, 22), sides, numbers, strict=True):
            labels[start : start + side, 2 : 2 + side, 2 : 2 + side] = number
        save(folder / f"{name}.nii.gz", 1 + np.float32(4) * (labels > 0), affine, "SUV")
        save(folder / f"{name}_labels.nii.gz", labels, affine)
    first = folder / "a.nii.gz", "--mask", folder / "a_labels.nii.gz", *QUICK, "-o", folder / "out"
    return "radiomics", *first, "--after", folder / "b.nii.gz", "--after-mask", folder / "b_labels.nii.gz"


@pytest.mark.parametrize(("numbers", "shift_mm"), [((2, 1), 0), ((2, 1), 300), ((0, 1), 0)])
def test_lesion_numbers_that_changed_between_scans_are_refused(run, tmp_path, numbers, shift_mm):
    status, _, error = run(*two_scans(tmp_path, numbers, shift_mm))
    assert status == 2 and "b_labels.nii.gz" in error and "--match position" in error


@pytest.mark.parametrize(
    ("numbers", "shift_mm", "options", "voxels"),
    [
        ((1, 2), 300, (), [27, 64]),
        ((0, 2), 0, (), [np.nan, 64]),
        ((2, 1), 0, ("--match", "position"), [27, 64]),
        ((0, 1), 0, ("--match", "position"), [np.nan, 64]),
        ((2, 1), 0, ("--match", "name"), [64, 27]),
    ],
)
def test_each_lesion_is_compared_with_itself(run, tmp_path, numbers, shift_mm, options, voxels):
    assert run(*two_scans(tmp_path, numbers, shift_mm), *options)[0] == 0
    assert (table(tmp_path / "out")["after_volume_ml"] / 0.064).tolist() == pytest.approx(voxels, nan_ok=True)


def test_a_complete_response_keeps_its_first_scan(run, tmp_path):
    status, _, noted = run(*two_scans(tmp_path, (0, 0)))
    assert status == 0 and "complete response" in noted and len(table(tmp_path / "out")) == 2
    rows = [f"{name},a.nii.gz,a_labels.nii.gz:1,b.nii.gz,{name}_labels.nii.gz:1" for name in "ab"]
    (tmp_path / "cohort.csv").write_text("\n".join(["id,image,mask,pet2,mask2", *rows]))
    run("radiomics", tmp_path / "cohort.csv", "--after", "pet2", "--after-mask", "mask2", *QUICK, "-o", tmp_path / "c")
    assert table(tmp_path / "c")["delta_volume_ml"].tolist() == pytest.approx([0, np.nan], nan_ok=True)


def test_a_speck_does_not_stop_the_maps_of_other_lesions(run, tmp_path):
    pet, mask, _ = scan(tmp_path)
    labels = 2 * np.asarray(nib.load(mask).dataobj)
    labels[1, 1, 1] = 1
    save(mask, labels, nib.load(mask).affine)
    options = "--voxel-mm", 7, "--maps", "cm_contrast", *QUICK
    status, _, noted = run("radiomics", pet, "--mask", mask, *options, "-o", tmp_path / "out")
    assert status == 0 and "no maps" in noted
    assert [path.name[:8] for path in (tmp_path / "out").glob("lesion-*")] == ["lesion-2"]


def test_a_failing_sidecar_does_not_put_a_patients_name_in_the_outputs(run, tmp_path):
    (folder := tmp_path / "Jane Doe").mkdir()
    for seed in range(3):
        scan(folder, seed)
    (folder / "pet1.json").write_text("{")
    rows = [f"P{i},Jane Doe/pet{i}.nii.gz,Jane Doe/mask{i}.nii.gz{':GTV p/n' * (i == 2)}" for i in range(3)]
    (tmp_path / "cohort.csv").write_text("\n".join(["id,image,mask", *rows]))
    assert run("radiomics", tmp_path / "cohort.csv", *QUICK, "-o", tmp_path / "out")[0] == 0
    assert [error.split(":")[0] for error in table(tmp_path / "out", "failures.tsv")["error"]] == [
        "[json sidecar]",
        "[mask]",
    ]
    assert not any("Jane Doe" in path.read_text() for path in (tmp_path / "out").iterdir())
