import shutil

import numpy as np
import pydicom
import pytest
from dicom_files import UNIT_BQML, decimals, image_header, injection, item, positions, save, unpack, write_series
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from positra.core.errors import InputError, InputWarning
from positra.io.volumes import load_lesions, load_volume

SHAPE = (7, 5, 6)


def ramp(places):
    return 300 + places @ [1.0, 2.0, -1.5]


def values_at_own_places(volume):
    """What `ramp` gives where the volume says that its voxels are."""
    ras = np.moveaxis(np.indices(volume.shape), 0, -1) @ volume.affine[:3, :3].T + volume.affine[:3, 3]
    return ramp(ras * [-1, -1, 1])


@settings(max_examples=12)
@given(angles=st.tuples(*[st.sampled_from([0, 90, 180, 270, 25])] * 3), modality=st.sampled_from(["CT", "MR"]))
def test_voxels_lie_where_the_header_puts_them_in_any_orientation(tmp_path_factory, angles, modality):
    orientation = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()[:2].ravel()
    values = ramp(positions(SHAPE, orientation))
    volume = load_volume(write_series(tmp_path_factory.mktemp("s"), values, modality=modality, orientation=orientation))
    assert (volume.modality, volume.unit) == (modality, "HU" if modality == "CT" else None)
    np.testing.assert_allclose(volume.data, values_at_own_places(volume), atol=0.03)


def test_a_tilted_gantry_keeps_its_shear(tmp_path):
    places = positions(SHAPE) + np.arange(SHAPE[2])[:, None] * [0, 1.5, 0]
    each = lambda k: {"ImagePositionPatient": decimals(places[0, 0, k])}  # noqa: E731
    volume = load_volume(write_series(tmp_path, ramp(places), modality="CT", each=each))
    np.testing.assert_allclose(volume.data, values_at_own_places(volume), atol=0.03)


@pytest.mark.parametrize("mapped", [False, True])
def test_an_enhanced_file_is_read_from_its_functional_groups(tmp_path, mapped):
    places, stored = positions(SHAPE), np.arange(np.prod(SHAPE)).reshape(SHAPE)
    dataset, order = image_header("PT", SHAPE[1], SHAPE[0]), [3, 0, 5, 1, 4, 2]
    unit = item(MeasurementUnitsCodeSequence=[item(CodeValue="Bq/ml")])
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[3, 4])],
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        RealWorldValueMappingSequence=[unit],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=decimals(places[0, 0, k]))],
            PixelValueTransformationSequence=[item(RescaleSlope=10 * (k + 1), RescaleIntercept=0)],
            FrameContentSequence=[item(FrameAcquisitionDateTime="20240229110500")],
        )
        for k in order
    ]
    if mapped:  # the rescaled values have no unit, and the mapping takes stored values to Bq/mL
        del shared.RealWorldValueMappingSequence
        for k, frame in zip(order, frames, strict=True):
            frame.PixelValueTransformationSequence = [item(RescaleSlope=1, RescaleIntercept=0, RescaleType="US")]
            frame.RealWorldValueMappingSequence = [item(RealWorldValueSlope=10.0 * (k + 1), RealWorldValueIntercept=0)]
            frame.RealWorldValueMappingSequence[0].update(unit)
    drug = injection(RadionuclideTotalDose=300, RadiopharmaceuticalStartDateTime="20240229100000")
    dataset.update(
        item(
            SOPClassUID=pydicom.uid.EnhancedPETImageStorage,
            SOPInstanceUID="1.2.3.9",
            NumberOfFrames=SHAPE[2],
            DecayCorrected="YES",
            DecayCorrectionDateTime="20240229110000",
            RadiopharmaceuticalInformationSequence=drug,
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=frames,
            PixelData=stored.T[order].astype("<i2").tobytes(),
        )
    )
    volume = load_volume(save(dataset, tmp_path / "enhanced.dcm"))
    np.testing.assert_allclose(volume.data, stored * 10 * np.arange(1, 7) / UNIT_BQML, rtol=1e-5)


@pytest.fixture
def series(tmp_path):
    return write_series(tmp_path / "pet", np.full(SHAPE, UNIT_BQML), header={"NumberOfSlices": SHAPE[2]})


@pytest.mark.parametrize("lost", ["2", "0", "5", "[135]"])
def test_missing_slices_are_caught(series, lost):
    for path in series.glob(f"*_{lost}"):
        path.unlink()
    with pytest.raises(InputError, match="missing"):
        load_volume(series)


@pytest.mark.parametrize(
    "change",
    [
        {"SeriesInstanceUID": "1.2.3.77"},
        {"FrameOfReferenceUID": "1.2.3.78"},
        {"Units": "GML"},
        {"PatientWeight": 60},
        {"PixelSpacing": [2, 2]},
        {"ImageOrientationPatient": [0, 1, 0, 1, 0, 0]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_slice_of_another_series_is_caught(tmp_path, change):
    write_series(tmp_path, np.ones(SHAPE), each=lambda k: change if k == 5 else {})
    with pytest.raises(InputError, match="one series"):
        load_volume(tmp_path)


def test_pet_is_taken_from_beside_ct_only_when_asked_for(series):
    write_series(series / "ct", np.zeros(SHAPE), modality="CT")
    with pytest.raises(InputError, match="2 series are mixed"):
        load_volume(series)
    with pytest.warns(InputWarning, match="PET was taken"):
        assert load_volume(series, modality="PT").unit == "SUV"


def test_copies_and_other_files_change_nothing(series):
    shutil.copy(next(series.glob("*_3")), series / "copy")
    (series / "notes.txt").write_text("scan went well")
    np.testing.assert_allclose(load_volume(series).data, np.ones(SHAPE), rtol=1e-4)


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    path = next(write_series(tmp_path, np.ones(SHAPE)).glob("*_5"))
    content = path.read_bytes()
    for length in [0, 100, *range(133, len(content), 37)]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError):
            load_volume(tmp_path)


def test_an_oversized_series_is_refused_before_its_pixels_are_read(tmp_path):
    write_series(tmp_path, np.ones(SHAPE), header={"Rows": 60000, "Columns": 60000})
    with pytest.raises(InputError, match="over the limit"):
        load_volume(tmp_path)


def test_run_length_compression_gives_the_same_image(series):
    plain = load_volume(series).data
    for path in series.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.RLELossless)
        dataset.save_as(path)
    np.testing.assert_array_equal(load_volume(series).data, plain)


@pytest.mark.parametrize(
    ("archive", "folder", "published", "name"),
    [
        ("sts_pet/STS_001_raw_pet_dicom", "STS_001/FDG_PET", "sts_pet/nifti/STS_001/PET_", "GTV_Mass"),
        ("sts_pet/STS_002_cropped_petct_dicom", "STS_002/PET", "sts_pet/nifti/STS_002/PET_", "GTV_Mass_PET"),
        ("ibsi1_ct/dicom", "dicom", "ibsi1_ct/", "GTV-1"),
    ],
)
def test_dicom_gives_the_published_nifti(public_data, tmp_path, archive, folder, published, name):
    data = public_data / "oncology"
    folder = unpack(data / f"{archive}.tar.xz", tmp_path) / folder
    ours, theirs = load_volume(folder / "image"), load_volume(data / f"{published}image.nii.gz")
    drawn = load_lesions(folder / "mask", ours, names=[name])[name]
    np.testing.assert_array_equal(drawn, load_lesions(data / f"{published}mask.nii.gz", ours)["1"])
    steps = np.linalg.solve(ours.affine, theirs.affine)
    voxels = np.rint(steps[:3, :3] @ np.indices(theirs.shape).reshape(3, -1) + steps[:3, 3:]).astype(int)
    # The published PET was stored again in 16 bits, so it may be a step of its slice's scale away.
    step = np.abs(ours.data).max(axis=(0, 1))[voxels[2]] / 32766 if ours.unit == "SUV" else 0
    assert (np.abs(ours.data[tuple(voxels)] - theirs.data.ravel()) <= step + 1e-6 * np.abs(theirs.data.ravel())).all()
