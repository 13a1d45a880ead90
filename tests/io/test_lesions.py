import json
import tracemalloc

import highdicom
import nibabel as nib
import numpy as np
import pydicom
import pytest
from dicom_files import positions, rectangle, write_series, write_structures
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Polygon
from pydicom.sr.codedict import codes
from scipy.ndimage import label
from scipy.spatial.transform import Rotation

from positra.core.errors import InputError, InputWarning, MaskError, UnitError
from positra.core.volume import Volume
from positra.image.tracing import trace
from positra.io.volumes import load_lesions, load_uptake, load_volume

SHAPE = (14, 12, 8)
OBLIQUE = Rotation.from_euler("xyz", [20, 65, -30], degrees=True).as_matrix()[:2].ravel()
ORIENTATIONS = [(1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1), OBLIQUE]


def ring_and_islands(places):
    """Polygons of a ring with an island in its hole, and of another island two slices on; and their voxels."""
    polygons, truth = [rectangle(places, (11, 12), (0, 1), 6)], np.zeros(SHAPE, bool)
    for k in (1, 2, 3):
        polygons += [rectangle(places, (i, 10 - i), (1 + i, 11 - i), k) for i in (1, 3, 5)]
    truth[1:10, 2:11, 1:4], truth[3:8, 4:9], truth[5, 6, 1:4], truth[11:13, :2, 6] = True, False, True, True
    return polygons, truth


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_structure_keeps_its_holes_and_islands(tmp_path, orientation):
    volume = load_volume(write_series(tmp_path / "ct", np.zeros(SHAPE), modality="CT", orientation=orientation))
    polygons, truth = ring_and_islands(positions(SHAPE, orientation))
    path = write_structures(tmp_path / "rs", {"GTV": polygons})
    np.testing.assert_array_equal(load_lesions(path, volume)["GTV"], truth)
    turned = Volume(volume.data.transpose(2, 0, 1), volume.affine[:, [2, 0, 1, 3]])
    np.testing.assert_array_equal(load_lesions(path, turned)["GTV"], truth.transpose(2, 0, 1))


def test_contours_fill_their_slabs_on_a_finer_grid_at_an_angle(tmp_path):
    polygons, truth = ring_and_islands(positions(SHAPE, OBLIQUE))
    fine = Volume(np.zeros((160, 160, 160), np.uint8), nib.affines.from_matvec(np.eye(3), [-50, -60, -70]))
    drawn = load_lesions(write_structures(tmp_path / "rs", {"GTV": polygons}), fine)["GTV"]
    assert drawn.sum() == pytest.approx(truth.sum() * 4 * 3 * 5, rel=0.005)


@pytest.mark.parametrize(("modality", "slice_mm"), [("PT", 0.3), ("RTDOSE", 2.5)])
def test_contours_on_a_ct_of_varying_spacing_leave_no_gaps(tmp_path, modality, slice_mm):
    heights = [*np.arange(10, 40, 2.5), *np.arange(40, 80, 5)]
    square = [(-0.5, -0.5), (-0.5, -10.5), (-10.5, -10.5), (-10.5, -0.5)]
    path = write_structures(tmp_path / "rs", {"Cord": [[(x, y, z) for x, y in square] for z in heights]})
    grid = Volume(np.zeros((12, 12, round(90 / slice_mm))), np.diag([1, 1, slice_mm, 1]), modality=modality)
    inside = np.flatnonzero(load_lesions(path, grid)["Cord"][5, 5])
    assert (np.diff(inside) == 1).all()
    assert inside[[0, -1]] * slice_mm == pytest.approx([10 - 1.25, 75 + 2.5], abs=slice_mm)


@pytest.fixture
def ct(tmp_path):
    return load_volume(write_series(tmp_path / "ct", np.zeros(SHAPE), modality="CT"))


def test_structures_are_picked_by_name_or_number(tmp_path, ct):
    places = positions(SHAPE)
    structures = {name: [rectangle(places, (0, i), (0, 0), 2)] for i, name in enumerate(["GTV 1", "Body", "Node"])}
    path = write_structures(tmp_path / "rs", structures)
    found = load_lesions(path, ct, names=["gtv_1", 3])
    assert {name: mask.sum() for name, mask in found.items()} == {"GTV 1": 1, "Node": 3}
    with pytest.raises(MaskError, match=r"no region is named 'Nodes'.*Node"):
        load_lesions(path, ct, names=["Nodes"])


def test_masks_from_another_frame_of_reference_are_refused(tmp_path, ct):
    polygons, truth = ring_and_islands(positions(SHAPE))
    nib.save(nib.Nifti1Image(truth.astype(np.uint8), ct.affine), tmp_path / "mask.nii")
    (tmp_path / "mask.json").write_text(json.dumps({"FrameOfReferenceDigest": "0123456789abcdef"}))
    other = write_series(tmp_path / "other", np.zeros(SHAPE), modality="CT", header={"FrameOfReferenceUID": "1.2.9"})
    seg = write_segmentation(tmp_path / "seg.dcm", other, truth.astype(np.uint8), "BINARY")
    for path in (write_structures(tmp_path / "rs", {"GTV": polygons}, frame="1.2.9"), tmp_path / "mask.nii", seg):
        with pytest.raises(MaskError, match="another frame of reference"):
            load_lesions(path, ct)


def write_segmentation(path, series, labels, kind):
    """A SEG by highdicom, which leaves out empty frames."""
    images = [pydicom.dcmread(next(series.glob(f"*_{k}"))) for k in range(labels.shape[2])]
    segments = [
        highdicom.seg.SegmentDescription(n, f"part {n}", codes.SCT.Tissue, codes.SCT.Neoplasm, "MANUAL")
        for n in range(1, labels.max() + 1)
    ]
    pixels = (labels.T[..., None] == np.arange(1, labels.max() + 1)).astype(np.uint8)
    pixels = pixels * 0.6 + 0.2 * pixels[:, ::-1] if kind == "FRACTIONAL" else pixels
    made = highdicom.seg.Segmentation(images, pixels, kind, segments, "1.2.5", 9, "1.2.6", 1, "a", "b", "c", "d")
    made.save_as(path)
    return path


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("orientation", ORIENTATIONS[::3])
def test_segments_of_a_seg_are_read(tmp_path, kind, orientation):
    series = write_series(tmp_path / "ct", np.zeros(SHAPE), modality="CT", orientation=orientation)
    labels = ring_and_islands(positions(SHAPE))[1].astype(np.uint8)
    labels[12, 3:7, 1:3] = 2
    found = load_lesions(write_segmentation(tmp_path / "seg.dcm", series, labels, kind), load_volume(series))
    assert list(found) == ["part 1", "part 2"]
    np.testing.assert_array_equal(found["part 1"] + 2 * found["part 2"], labels)


@given(
    labels=arrays(np.uint8, (5, 4, 3), elements=st.integers(0, 3)).filter(np.any),
    axes=st.permutations(range(3)),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 3),
    finer=st.integers(1, 3),
)
def test_a_mask_in_any_storage_order_or_on_a_finer_grid_gives_the_same_voxels(
    tmp_path_factory, labels, axes, flips, finer
):
    volume = Volume(np.zeros(labels.shape), nib.affines.from_matvec(np.diag([2.0, -3, 4]), [7, 8, 9]))
    shrink = nib.affines.from_matvec(np.eye(3) / finer, [0.5 / finer - 0.5] * 3)
    image = nib.Nifti1Image(np.kron(labels, np.ones((finer,) * 3, np.uint8)), volume.affine @ shrink)
    path = tmp_path_factory.mktemp("mask") / "mask.nii"
    nib.save(image.as_reoriented(np.c_[axes, flips]), path)
    found = load_lesions(path, volume)
    np.testing.assert_array_equal(sum(int(name) * mask for name, mask in found.items()), labels)


def test_masks_that_miss_the_image_are_refused_and_those_that_leave_it_noted(tmp_path):
    volume, path = Volume(np.zeros((6, 6, 6)), np.eye(4)), tmp_path / "mask.nii"
    nib.save(nib.Nifti1Image(np.ones((4, 4, 4), np.uint8), nib.affines.from_matvec(np.eye(3), [4, 0, 0])), path)
    with pytest.warns(InputWarning, match="cut off"):
        assert load_lesions(path, volume)["1"].sum() == 32
    nib.save(nib.Nifti1Image(np.ones((4, 4, 4), np.uint8), nib.affines.from_matvec(np.eye(3), [40, 0, 0])), path)
    with pytest.raises(MaskError, match="does not overlap"):
        load_lesions(path, volume)


def test_many_lesions_take_little_memory(tmp_path):
    labels = np.zeros((150, 150, 100), np.int16)
    labels[::10, ::10, ::50] = np.arange(1, 451).reshape(15, 15, 2)
    nib.save(nib.Nifti1Image(labels, np.eye(4)), tmp_path / "labels.nii")
    volume = Volume(labels, np.eye(4))
    tracemalloc.start()
    found = load_lesions(tmp_path / "labels.nii", volume)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 450 and np.argwhere(found["450"]).tolist() == [[140, 140, 50]]
    assert peak < 20 * labels.size


def test_the_unit_is_stated_or_unknown(tmp_path):
    path = tmp_path / "image.nii.gz"
    nib.save(nib.Nifti1Image(np.full((2, 2, 2), 3, np.int16), np.eye(4)), path)
    assert load_volume(path).unit is None
    assert load_uptake(path, unit="suv").unit == "SUV"
    for stated, unit, value in (("kBq/ml", "Bq/mL", 3000), ("1/min", "1/min", 3), ("hu", "HU", 3)):
        (tmp_path / "image.json").write_text(json.dumps({"Units": stated}))
        assert (load_volume(path).unit, load_volume(path).data.max()) == (unit, value)
        with pytest.raises(InputError if unit == "HU" else UnitError):
            load_uptake(path, unit="SUV")


@given(st.integers(0, 10_000), st.floats(0.2, 0.95))
def test_traced_polygons_enclose_each_island_exactly(seed, density):
    mask = np.random.default_rng(seed).random((12, 9)) < density
    polygons, pixels = trace(mask), np.indices(mask.shape).reshape(2, -1).T
    covers = sum(Polygon(polygon).contains_points(pixels).astype(int) for polygon in polygons)
    np.testing.assert_array_equal(covers.reshape(mask.shape), mask)
    assert len(polygons) == label(mask)[1]
