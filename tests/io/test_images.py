import json

import nibabel as nib
import numpy as np
import pytest
from studies import SIDECAR, write_image, write_pet

from positra import InputError, InputWarning, MaskError, load_frames, load_labels, load_mask, load_pet, load_stimulus


def test_unit_injection_offset_and_decay_reference_are_applied(tmp_path):
    fields = {"Units": "kBq/ml", "InjectionStart": -120, "ImageDecayCorrectionTime": 20.364 * 60 - 120}
    scan = load_pet(write_pet(tmp_path, FrameTimesStart=[0, 60, 300], **fields))
    assert scan.data == pytest.approx(np.full((4, 5, 6, 3), 2000), rel=1e-6)
    assert (scan.frames.start_min.tolist(), scan.frames.end_min.tolist()) == ([2, 3, 7], [3, 5, 9])


def test_an_uncorrected_image_is_corrected_for_decay(tmp_path):
    scan = load_pet(write_pet(tmp_path, ImageDecayCorrected=False))
    assert scan.data[0, 0, 0] == pytest.approx(2 ** (np.array([0.5, 2, 4]) / 20.364), rel=1e-3)


@pytest.mark.parametrize("name", ["sub-01_pet.nii", "sub-01_pet.nii.gz"])
@pytest.mark.parametrize("dtype", ["<i2", ">i2", ">f8"])
def test_stored_types_read_as_nibabel_reads_them(tmp_path, name, dtype):
    write_pet(tmp_path)
    header = nib.Nifti1Header(endianness=dtype[0])
    header.set_data_dtype(dtype)
    nib.save(nib.Nifti1Image(np.random.default_rng(0).normal(50, 20, (4, 5, 6, 3)), np.eye(4), header), tmp_path / name)
    assert load_pet(tmp_path / name).data == pytest.approx(nib.load(tmp_path / name).get_fdata(), abs=1e-4)


def test_sidecars_are_inherited_from_the_root_down(tmp_path):
    pet = write_image(tmp_path / "sub-01/pet/sub-01_trc-rac_pet.nii.gz", np.ones((2, 2, 2, 3), "f4"))
    (tmp_path / "trc-rac_pet.json").write_text(json.dumps(SIDECAR))
    (tmp_path / "trc-fdg_pet.json").write_text(json.dumps({"Units": "MBq/mL"}))
    (pet.parent / "sub-01_trc-rac_pet.json").write_text(json.dumps({"Units": "kBq/mL"}))
    assert load_pet(pet).data.max() == 1000
    (tmp_path / "pet.json").write_text("{}")
    with pytest.raises(InputError, match="one per folder"):
        load_pet(pet)


@pytest.mark.parametrize(
    ("fields", "note"),
    [({"FrameDuration": [60, 180, 300]}, "end times"), ({"FrameTimesStart": [86399, 60, 180]}, "read as -1 s")],
)
def test_faults_with_one_reading_are_put_right_and_said(tmp_path, fields, note):
    with pytest.warns(InputWarning, match=note):
        assert load_pet(write_pet(tmp_path, **fields)).frames.end_min == pytest.approx([1, 3, 5], abs=0.02)


def test_clock_times_and_a_single_duration(tmp_path):
    fields = {"TimeZero": "23:59:30", "InjectionStart": "00:00:00", "ImageDecayCorrectionTime": "00:00:00"}
    assert load_pet(write_pet(tmp_path, FrameDuration=60, **fields)).frames.end_min.tolist() == [0.5, 1.5, 3.5]


def test_milliseconds_are_named_and_not_guessed(tmp_path):
    with pytest.raises(InputError, match="milliseconds"):
        load_pet(write_pet(tmp_path, FrameDuration=[60_000, 120_000, 120_000]))


@pytest.mark.filterwarnings("ignore::positra.core.errors.InputWarning")
def test_every_measured_sidecar_loads_with_its_timing(measured):
    paths = sorted(measured.rglob("*_pet.json"))
    assert len(paths) > 40
    for path in paths:
        fields, frames = json.loads(path.read_text()), load_frames(path)
        end = frames.end_min[-1] * 60 + fields["InjectionStart"]
        if {"pet001", "pet003", "pet004"} & set(path.parts):
            assert end == pytest.approx(7200), path
        else:
            assert end == pytest.approx(fields["FrameTimesStart"][-1] + fields["FrameDuration"][-1]), path


def test_a_mask_on_a_finer_flipped_grid_lands_in_the_same_place(tmp_path):
    scan, fine = load_pet(write_pet(tmp_path)), np.zeros((8, 10, 12), "u1")
    fine[0:2, 2:6, 4:6] = 1  # x from 6.5 down to 5.5 mm, y from 1.5 to 4.5, z from 3.5 to 4.5
    affine = np.array([[-1, 0, 0, 6.5], [0, 1, 0, -0.5], [0, 0, 1, -0.5], [0, 0, 0, 1]])
    mask = load_mask(write_image(tmp_path / "m.nii.gz", fine, affine), scan)
    assert np.argwhere(mask).tolist() == [[3, 1, 2], [3, 2, 2]]
    affine[0, 3] = 500
    with pytest.raises(MaskError, match="does not overlap"):
        load_mask(write_image(tmp_path / "far.nii.gz", fine, affine), scan)


def test_labels_are_picked_by_number_or_name(tmp_path):
    scan, labels = load_pet(write_pet(tmp_path)), np.arange(120, dtype="i2").reshape(4, 5, 6) % 4
    path = write_image(tmp_path / "sub-01_dseg.nii.gz", labels)
    (tmp_path / "sub-01_dseg.tsv").write_text("index\tname\n1\tLeft-Putamen\n3\tPons\n")
    np.testing.assert_array_equal(load_mask(path, scan, labels=["left_putamen", 2]), np.isin(labels, [1, 2]))
    assert load_labels(path, scan)[1] == {1: "Left-Putamen", 3: "Pons"}
    with pytest.raises(MaskError, match="9 is empty"):
        load_mask(path, scan, labels=[9])


def test_probabilities_are_cut_at_one_half_and_activity_is_refused(tmp_path):
    scan, values = load_pet(write_pet(tmp_path)), np.linspace(0, 1, 120, dtype="f4").reshape(4, 5, 6)
    assert load_mask(write_image(tmp_path / "p.nii", values), scan).sum() == 60
    with pytest.raises(MaskError, match="neither a mask"):
        load_mask(write_image(tmp_path / "a.nii", 50 * values), scan)


def test_the_stimulus_comes_from_the_sidecar_or_from_events(tmp_path):
    pet = write_pet(tmp_path, InjectionStart=-60, PharmaceuticalDoseTime=[2040, 2100])
    frames = load_frames(pet)
    assert load_stimulus(pet, frames) == [35]
    events = tmp_path / "sub-01_events.tsv"
    events.write_text("onset\tduration\ttrial_type\n0\t600\trest\n1200\t30\ttask\n1260\t30\ttask\n3000\t30\ttask\n")
    assert load_stimulus(pet, frames, events=events, trial_type="task") == [21, 51]
    with pytest.raises(InputError, match="--trial-type"):
        load_stimulus(pet, frames)
    with pytest.raises(InputError, match="Choose with --stimulus"):
        load_stimulus(pet, frames, trial_type="task")


def test_the_sidecar_with_the_very_name_wins_in_its_folder(tmp_path):
    write_pet(tmp_path)
    assert load_pet(write_pet(tmp_path, name="sub-01_desc-mc_pet", Units="kBq/mL")).data.max() == 1000


def test_percentages_are_not_taken_for_labels(tmp_path):
    percent = write_image(tmp_path / "p.nii", np.linspace(0, 100, 120).astype("u1").reshape(4, 5, 6))
    with pytest.raises(MaskError, match="could be probabilities"):
        load_mask(percent, load_pet(write_pet(tmp_path)))
