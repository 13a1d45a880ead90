from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lesion_phantom import ct_of, phantom, sphere_ml

from positra.core.errors import FitWarning, InputError, UnitError
from positra.core.volume import Volume
from positra.image.grids import reoriented
from positra.image.segmentation import segment_lesions

CENTRE = (53.4, 54.1, 52.2)


@pytest.fixture(scope="module")
def two():
    return phantom([((45, 50, 50), 40, 12), ((125, 55, 52), 30, 7)], shape=(56, 36, 36))


@pytest.mark.parametrize("method", ["percent", "adaptive", "growing", "fuzzy", "joint"])
def test_each_method_finds_both_spheres_and_their_volumes(two, method):
    found = segment_lesions(two[0], method=method, anatomy=ct_of(two[1], 40) if method == "joint" else None)
    volumes = [lesion.volume_ml for lesion in found.lesions.values()]
    assert volumes == pytest.approx([sphere_ml(40), sphere_ml(30)], rel=0.15)
    assert found.total_volume_ml == pytest.approx(0.027 * np.count_nonzero(found.labels()))


def test_thresholds_take_exactly_the_voxels_that_reach_them(two):
    pet = two[0]
    np.testing.assert_array_equal(segment_lesions(pet, method="fixed", suv=2.5).labels() > 0, pet.data >= 2.5)
    labels = segment_lesions(pet, method="percent", percent=50).labels()
    for number, half in ((1, np.s_[:29]), (2, np.s_[29:])):
        np.testing.assert_array_equal(labels[half] == number, pet.data[half] >= 0.5 * pet.data[half].max())


def test_a_percentage_that_lies_in_the_background_does_not_flood_it():
    pet = phantom([(CENTRE, 25, 5.5)], background=2.6)[0]
    with pytest.warns(FitWarning, match="adaptive"):
        found = segment_lesions(pet, method="percent")
    assert found.lesions[1].method == "adaptive"
    assert found.total_volume_ml == pytest.approx(sphere_ml(25), rel=0.2)


@pytest.mark.parametrize(("diameter", "suv"), [(13, 8), (13, 30), (22, 3), (22, 30), (60, 3)])
def test_the_default_gives_the_volume_of_small_faint_and_hot_spheres(diameter, suv):
    found = segment_lesions(phantom([(CENTRE, diameter, suv)], noise=0.15)[0], at_mm=[CENTRE])
    assert found.total_volume_ml == pytest.approx(sphere_ml(diameter), rel=0.12)


@pytest.mark.parametrize("rough", [False, True])
def test_the_default_outlines_a_whole_mass_and_not_its_hot_spot(rough):
    pet, truth = phantom([(CENTRE, 64, 6), ((63, 54, 52), 18, 24)])
    box = np.pad(np.ones((26, 26, 26), bool), 5) if rough else None
    found, inside = segment_lesions(pet, rough=box).labels() > 0, truth.data[1::3, 1::3, 1::3] > 0
    assert 2 * (found & inside).sum() / (found.sum() + inside.sum()) > 0.93


@pytest.mark.parametrize("rough", [False, True])
def test_the_default_does_not_flood_a_liver_from_a_lesion_near_its_edge(rough):
    pet = phantom([((81, 81, 81), 110, 2.5), ((116, 81, 81), 22, 5)], shape=(54, 54, 54), background=0.8)[0]
    box = np.pad(np.ones((16, 16, 16), bool), [(31, 7), (19, 19), (19, 19)]) if rough else None
    assert segment_lesions(pet, rough=box).total_volume_ml == pytest.approx(sphere_ml(22), rel=0.15)


@pytest.mark.parametrize("method", ["growing", "percent", "adaptive", "fuzzy"])
def test_a_search_keeps_a_node_that_the_halo_of_a_bladder_reaches(method):
    pet = phantom([((36, 54, 54), 40, 70), ((75, 54, 54), 22, 14)])[0]
    assert len(segment_lesions(pet, method="fixed").lesions) == 1
    volumes = [lesion.volume_ml for lesion in segment_lesions(pet, method=method).lesions.values()]
    assert volumes == pytest.approx([sphere_ml(40), sphere_ml(22)], rel=0.2)


def test_ct_sharpens_a_blurred_edge_and_a_featureless_ct_does_no_harm():
    pet, truth = phantom([(CENTRE, 24, 4)], noise=0.35, fwhm_mm=11)
    inside = truth.data[1::3, 1::3, 1::3] > 0

    def wrong(**options):
        return np.count_nonzero((segment_lesions(pet, at_mm=[CENTRE], **options).labels() > 0) != inside)

    alone = wrong(method="fuzzy")
    assert wrong(method="joint", anatomy=ct_of(truth, 100)) < 0.7 * alone
    assert wrong(method="joint", anatomy=ct_of(truth, 0)) < 1.2 * alone


def test_touching_lesions_are_one_mass_to_a_search_and_two_when_named():
    centres = [(40, 54, 54), (68, 54, 54)]
    pet = phantom([(centre, 27, 10) for centre in centres], noise=0.02)[0]
    assert len(segment_lesions(pet).lesions) == 1
    labels = segment_lesions(pet, at_mm=[*centres, (41, 55, 53)]).labels()
    left, right = (np.unique(half[half > 0]).tolist() for half in (labels[:18], labels[19:]))
    assert sorted([left, right]) == [[1], [2]] and labels[18, 18, 18]


def test_a_faint_neighbour_takes_no_halo_from_a_hot_lesion():
    pet = phantom([((36, 54, 54), 30, 40), ((66, 54, 54), 18, 5.5)], noise=0.02)[0]
    hot, faint = segment_lesions(pet).lesions.values()
    assert faint.maximum < 6 and faint.volume_ml < 1.3 * sphere_ml(18)
    assert hot.volume_ml == pytest.approx(sphere_ml(30), rel=0.1)


def test_rough_regions_bound_lesions_and_excluded_voxels_are_in_none(two):
    pet, half = two[0], np.zeros(two[0].shape, bool)
    half[:15] = True
    np.testing.assert_array_equal(
        segment_lesions(pet, method="percent", rough=half).labels() > 0,
        half & (pet.data >= 0.41 * pet.data[half].max()),
    )
    assert not segment_lesions(pet, exclude=half, method="growing").labels()[half].any()


def test_a_necrotic_centre_is_filled_on_request():
    pet = phantom([(CENTRE, 60, 8), (CENTRE, 30, 0.5)])[0]
    assert segment_lesions(pet, method="adaptive").labels()[18, 18, 17] == 0
    filled = segment_lesions(pet, method="adaptive", fill_holes=True)
    assert filled.total_volume_ml == pytest.approx(sphere_ml(60), rel=0.1)


@settings(max_examples=10)
@given(st.sampled_from(["percent", "adaptive", "growing", "fuzzy"]), st.sampled_from(["LPS", "SAR", "PIL"]))
def test_storage_order_and_scale_do_not_change_a_contour(two, method, codes):
    pet, points = two[0], [(45, 50, 50), (125, 55, 52)]
    turned = reoriented(replace(pet, data=pet.data * 1024, unit="Bq/mL"), codes)
    labels = segment_lesions(turned, method=method, at_mm=points).labels()
    expected = segment_lesions(pet, method=method, at_mm=points).labels()
    np.testing.assert_array_equal(reoriented(Volume(labels, turned.affine)).data, expected)


@pytest.mark.filterwarnings("ignore::positra.core.errors.FitWarning")
@given(st.integers(0, 1000), st.sampled_from(["fixed", "percent", "adaptive", "growing", "fuzzy"]), st.booleans())
def test_noise_with_gaps_gives_disjoint_lesions_or_a_refusal(seed, method, named):
    rng = np.random.default_rng(seed)
    data = rng.gamma(1, 1.2, rng.integers(1, 12, 3))
    data[rng.random(data.shape) < 0.1] = np.nan
    try:
        found = segment_lesions(
            Volume(data, np.diag([4, 4, 5, 1]), "SUV"), method=method, at_mm=[(0, 0, 0)] * named, min_ml=0
        )
    except InputError:
        return
    assert found.total_volume_ml == pytest.approx(0.08 * np.isfinite(data[found.labels() > 0]).sum())


@pytest.mark.parametrize("unit", [None, "Bq/mL"])
def test_a_threshold_in_suv_needs_an_image_in_suv(two, unit):
    for options in ({"method": "fixed"}, {"suv": 2.5}):
        with pytest.raises(UnitError):
            segment_lesions(replace(two[0], unit=unit), **options)
