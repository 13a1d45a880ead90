import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import positra
from positra import Frames, FrameTimingError, InputWarning, MaskError, Region, Scan, measure_suvr, window_mean
from positra.simulate.amyloid_images import AFFINE, schematic_labels
from positra.uptake.regions import LABELS, SUMMARIES, region_group, region_of

HEAD = schematic_labels()


def painted(seed):
    levels = np.random.default_rng(seed).uniform(1000, 3000, HEAD.max() + 1).astype(np.float32)
    return levels[HEAD]


def test_columns_and_summaries_are_those_of_the_providers(public_data):
    layouts = public_data / "amyloid/column_layouts"
    names = pd.read_csv(layouts / "region_columns.csv")
    expected = names.region.str.replace(".", "_").tolist()
    assert sorted(expected) == sorted(LABELS)
    for titles in (
        names.oasis3_pup_column,
        names.oasis3_pup_column.str.replace("R_", "R_rsf_", n=1),
        names.adni_ucberkeley_column,
    ):
        assert list(map(region_of, titles)) == expected
    table = pd.read_csv(layouts / "summary_regions.csv")
    assert [LABELS[f"ctx_lh_{name}"] for name in table.region] == table.left_label.tolist()
    groups = table.assign(group=table.group.where(table.pipeline == "pup", "")).groupby(["pipeline", "group"])
    for (pipeline, _), group in groups:
        assert {*group.left_label, *group.right_label} in map(set, SUMMARIES[pipeline])


def test_the_85_features_fall_into_the_published_groups():
    counts = pd.Series([region_group(name) for name in [*LABELS, "suvr_summary"]]).value_counts().to_dict()
    assert counts == {"other cortex": 54, "subcortical": 16, "summary cortex": 14, "summary": 1}


@given(st.integers(0, 1000))
def test_pup_averages_four_groups_and_adni_weights_by_volume(seed):
    image = painted(seed)

    def mean(*left):
        return image[np.isin(HEAD % 1000, left) & (HEAD > 1000)].mean(dtype=float)

    pup = measure_suvr(image, AFFINE, *positra.freesurfer_regions(HEAD, AFFINE)).values
    cortex, whole = (image[np.isin(HEAD, labels)].mean(dtype=float) for labels in ([8, 47], [7, 8, 46, 47]))
    assert pup["summary"] == pytest.approx((mean(25) + mean(27, 28) + mean(12, 14) + mean(15, 30)) / 4 / cortex)
    assert pup["right_putamen"] == pytest.approx(image[HEAD == 51][0] / cortex)
    adni = measure_suvr(image, AFFINE, *positra.freesurfer_regions(HEAD, AFFINE, summary="adni")).values
    left = 3, 12, 14, 18, 19, 20, 27, 28, 32, 2, 10, 23, 26, 8, 25, 29, 31, 9, 15, 30
    assert adni["summary"] == pytest.approx(mean(*left) / whole)


def test_a_segmentation_on_another_grid_samples_the_same_places():
    coarse = np.array([[0, -4, 0, 102], [4, 0, 0, -103], [0, 0, 4, -101], [0, 0, 0, 1.0]])  # turned and flipped
    weights = np.array([3, -2, 1.0])

    def field(shape, affine):
        return 1000 + np.tensordot(weights @ affine[:3, :3], np.indices(shape), 1) + weights @ affine[:3, 3]

    found = measure_suvr(field((52, 52, 52), coarse), coarse, *positra.freesurfer_regions(HEAD, AFFINE)).values
    fine = field(HEAD.shape, AFFINE)
    for name, label in LABELS.items():
        assert found[name] == pytest.approx(fine[label == HEAD].mean() / fine[np.isin(HEAD, [8, 47])].mean(), rel=1e-5)


def test_two_scanners_agree_once_smoothed_to_one_resolution():
    squares, affine = ((np.indices((61, 61, 61)) - 30) ** 2).sum(axis=0), np.eye(4)
    regions, reference = {"spot": Region(squares < 5, affine)}, Region(squares > 700, affine)

    def scanned(fwhm):  # a Gaussian source of 4 mm on a background of 1
        width = np.hypot(4, fwhm)
        return 1 + 10 * (4 / width) ** 3 * 0.5 ** (4 * squares / width**2)

    for own in (3, 6):
        found = measure_suvr(scanned(own), affine, regions, reference, scanner_fwhm_mm=own, resolution_mm=8)
        assert found.values["spot"] == pytest.approx(scanned(8)[squares < 5].mean(), rel=1e-3)


def test_what_lies_outside_the_scan_does_not_count():
    image, regions = painted(0), positra.freesurfer_regions(HEAD, AFFINE)
    whole, levels = measure_suvr(image, AFFINE, *regions).values, np.flatnonzero((HEAD == 8).any(axis=(0, 1)))
    image[:, :, : levels[5]] = 0
    image[HEAD == 17] = np.nan
    with pytest.warns(InputWarning, match="partly outside"):
        found = measure_suvr(image, AFFINE, *regions).values
    assert found == pytest.approx(whole | {"left_hippocampus": np.nan}, nan_ok=True)
    image[:, :, : levels[-3]] = 0
    with pytest.raises(MaskError, match="reference region cannot be used: only"):
        measure_suvr(image, AFFINE, *regions)


def test_frames_count_by_their_time_in_the_window():
    scan = Scan(np.array([100, 1, 2, 4.0]).reshape(1, 1, 1, 4), np.eye(4), Frames([0, 50, 55, 60], [50, 55, 60, 70]))
    assert window_mean(scan, (50, 70)) == pytest.approx(2.75)
    with pytest.raises(FrameTimingError, match="does not cover 50 to 90"):
        window_mean(scan, (50, 90))
    with pytest.raises(FrameTimingError, match="long frames"):
        window_mean(scan, (30, 60))


def test_smoothing_does_not_blur_in_what_lies_outside_the_scan():
    image = np.full(HEAD.shape, 500.0)
    image[:, :, : np.flatnonzero((HEAD == 8).any(axis=(0, 1)))[1]] = 0
    found = measure_suvr(image, AFFINE, *positra.freesurfer_regions(HEAD, AFFINE), scanner_fwhm_mm=4, resolution_mm=12)
    assert found.values["summary"] == pytest.approx(1, abs=1e-5)
