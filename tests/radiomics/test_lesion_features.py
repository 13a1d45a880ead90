import tracemalloc
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from lesions import radii, ragged, seeds, tumour, volume
from scipy import ndimage, stats

from positra.core.chunks import execution
from positra.core.errors import InputError, MaskError, UnitError
from positra.core.volume import Volume
from positra.radiomics.features import extract_features
from positra.radiomics.filters import parse_filter
from positra.radiomics.settings import AGGREGATIONS, RadiomicsSettings
from positra.radiomics.stability import feature_stability, perturbed_features

NATIVE = RadiomicsSettings(voxel_mm=0, aggregations=AGGREGATIONS)


def test_suv_measures_and_statistics_are_those_of_the_voxels():
    image, mask = tumour()
    values, found = image.data[mask].astype(float), extract_features(image, mask)
    truth = {"suv_max": values.max(), "suv_min": values.min(), "suv_mean": values.mean(), "suv_sd": values.std()}
    truth |= {"suv_cv": stats.variation(values), "volume_ml": mask.sum() * 0.048, "tlg": values.sum() * 0.048}
    assert {tag: found[tag] for tag in truth} == pytest.approx(truth)
    low, high = np.percentile(values, [10, 90])
    middle = values[(values >= low) & (values <= high)]
    truth = {"stat_skew": stats.skew(values), "stat_kurt": stats.kurtosis(values), "stat_iqr": stats.iqr(values)}
    truth |= {"stat_p10": low, "stat_rmad": np.abs(middle - middle.mean()).mean(), "ih_max": values.max() // 0.25 + 1}
    found = extract_features(image, mask, NATIVE)
    assert {tag: found[tag] for tag in truth} == pytest.approx(truth)


@pytest.mark.parametrize("spacing", [(2, 2, 2), (4, 4, 3), (5.5, 5.5, 3.3)])
def test_suv_peak_spreads_a_hot_voxel_over_one_millilitre(spacing):
    image = np.ones((15, 15, 15))
    image[7, 7, 7] = 11
    found = extract_features(volume(image, spacing, "SUV"), image > 1)
    assert found["suv_peak"] - 1 == pytest.approx(10 * np.prod(spacing) / 1000, rel=0.005)


def test_suv_peak_does_not_take_the_uptake_of_a_hot_neighbour():
    image = np.full((16, 16, 16), 4.0)
    image[10:] = 60  # a bladder, which the lesion touches
    mask = np.zeros(image.shape, bool)
    mask[4:10, 4:10, 4:10] = True
    assert extract_features(volume(image, (4, 4, 4), "SUV"), mask)["suv_peak"] == pytest.approx(4)


@settings(max_examples=8)
@given(seeds)
def test_features_do_not_depend_on_storage_order(seed):
    (image, mask), rng = tumour(seed, radius=3, size=12), np.random.default_rng(seed)
    turn = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    other = nib.Nifti1Image(image.data, image.affine).as_reoriented(turn)
    chosen = RadiomicsSettings(aggregations=AGGREGATIONS, filters=[parse_filter("wavelet:family=db2,bands=LHH")])
    turned = Volume(np.asfortranarray(other.dataobj), other.affine, "SUV"), nib.apply_orientation(mask, turn)
    expected = dict(extract_features(image, mask, chosen))
    assert dict(extract_features(*turned, chosen)) == pytest.approx(expected, rel=1e-12, nan_ok=True)


def test_threads_give_the_same_features():
    image, mask = tumour(radius=8, size=24)
    with execution(workers=1):
        alone = extract_features(image, mask)
    with execution(workers=3):
        assert alone.n_voxels > 10_000 and dict(extract_features(image, mask)) == dict(alone)


@pytest.mark.parametrize("text", ["log:sigma=3", "laws:kernels=L5E5S5,energy=2", "gabor:sigma=3,wavelength=5,step=60"])
def test_a_filter_sees_the_image_beyond_the_lesion(text):
    image, mask = volume(np.random.default_rng(0).random((34,) * 3)), radii(34) < 4
    one = parse_filter(text)
    found = extract_features(image, mask, RadiomicsSettings(families=["stat"], filters=[one]))
    assert found[f"{one.name}_stat_var"] == pytest.approx(one.apply(image.data.T, [2, 2, 2]).T[mask].var(), rel=1e-5)


def test_laplacian_of_gaussian_is_scipys_for_any_voxel_shape():
    image, spacing = np.random.default_rng(0).random((20, 22, 24)), np.array([3, 1.5, 1.5])
    truth = sum(
        ndimage.gaussian_filter(image, 4 / spacing, 2 * np.eye(3, dtype=int)[axis]) * (1.5 / spacing[axis]) ** 2
        for axis in range(3)
    )
    np.testing.assert_allclose(parse_filter("log:sigma=4").apply(image, spacing), truth, atol=1e-3 * np.ptp(truth))


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
@pytest.mark.parametrize("unit", ["SUV", None])
def test_a_flat_lesion_gives_ibsis_values_or_a_reason(unit, interpolation):
    image = volume(np.full((14,) * 3, 2.3), (4.07, 4.07, 3), unit)
    found = extract_features(image, radii(14) < 4, RadiomicsSettings(interpolation=interpolation))
    truth = {"stat_var": 0, "stat_skew": 0, "stat_kurt": 0, "ih_entropy": 0, "ivh_auc": 0, "cm_energy_3D_avg": 1}
    truth |= {"ngt_coarseness_3D": 1e6, "ngt_contrast_3D": 0, "ngt_busyness_3D": 0, "cm_info_corr2_3D_comb": 0}
    assert {tag: found[tag] for tag in truth} == pytest.approx(truth)
    assert "flat" in found.reasons["morph_moran_i"] and "one grey level" in found.reasons["cm_corr_3D_avg"]


def test_a_one_voxel_lesion_gives_ibsis_values_or_a_reason():
    image = volume(np.random.default_rng(0).random((6, 6, 6)) + 3, (1, 1, 1), "SUV")
    mask = image.data == image.data.max()
    found = extract_features(image, mask, NATIVE)
    assert (found["morph_volume"], found["rlm_sre_3D_avg"], found["stat_var"]) == pytest.approx((1 / 6, 1, 0))
    assert found.reasons["cm_contrast_3D_avg"] == "the lesion has one voxel"
    lost = extract_features(image, mask, RadiomicsSettings(voxel_mm=2))
    assert lost["suv_max"] == image.data.max() and "resampling leaves no voxel" in lost.reasons["stat_mean"]


@given(seeds)
def test_every_undefined_value_has_its_own_reason(seed):
    image, mask = ragged(seed)
    chosen = replace(NATIVE, voxel_mm=seed % 2 * 2, low=[None, 0.5, 99][seed % 3])
    found = extract_features(volume(image - seed % 5, (3, 3, 2), ["SUV", "HU", None][seed // 3 % 3]), mask, chosen)
    assert {tag for tag, value in found.items() if not np.isfinite(value)} == set(found.reasons)
    assert "it is undefined" not in found.reasons.values()


def test_failed_fits_in_a_kinetic_map_neither_spread_nor_count_as_zero():
    mask = radii(16) < 5
    ki = np.where(mask, 0.03, np.nan)
    ki[8, 8, 8] = np.nan
    found = extract_features(volume(ki, (4, 4, 4), "mL/cm3/min"), mask)
    assert (found["stat_min"], found["stat_max"], found["loc_peak_glob"]) == pytest.approx([0.03] * 3)
    assert found.n_missing == 1 and found["shape_euler"] == 1 and "suv_max" not in found
    with pytest.raises(MaskError, match="only NaN"):
        extract_features(volume(ki), ~mask)


@pytest.mark.parametrize(("unit", "scale"), [("Bq/mL", 5000), ("Bq/mL", 10), (None, 5000), ("SUV", 5000)])
def test_a_bin_width_for_suv_is_refused_on_activity_before_memory_is_taken(unit, scale):
    image, mask = tumour()
    extract_features(image, mask)  # so that compiling is not counted
    tracemalloc.start()
    with pytest.raises(UnitError, match="positra suv"):
        extract_features(volume(image.data * scale, (4, 4, 3), unit), mask, RadiomicsSettings(bin_width=0.25))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * image.data.nbytes


def test_grids_that_are_too_fine_or_sheared_are_refused():
    image, mask = tumour()
    with pytest.raises(MaskError, match="over the limit"):
        extract_features(image, mask, RadiomicsSettings(voxel_mm=0.05))
    with pytest.raises(InputError, match="over the limit"):
        extract_features(image, mask, RadiomicsSettings(filters=[parse_filter("log:sigma=1e6")]))
    with pytest.raises(InputError, match="right angles"):
        extract_features(replace(image, affine=image.affine + np.diag([0, 1, 0], 1)), mask)
    with pytest.raises(InputError, match="whole numbers"):
        extract_features(image, mask, RadiomicsSettings(bins=0))


@pytest.mark.parametrize(
    "options",
    [
        {"bins": 1},
        {"bins": 10**6},
        {"bins": 8, "bin_width": 1},
        {"bin_width": np.nan},
        {"low": 3, "high": 2},
        {"voxel_mm": -1},
        {"families": ["glcm", "texture"]},
        {"aggregations": []},
        {"interpolation": "sinc"},
        {"filter_bins": 1},
        {"families": ["suv", "morph"], "filters": [parse_filter("log:sigma=3")]},
    ],
)
def test_settings_that_make_no_sense_are_refused(options):
    with pytest.raises(InputError):
        RadiomicsSettings(**options)


@pytest.mark.parametrize(
    "text",
    ["blur", "log", "log:sigma=-1", "log:width=2", "mean:size=4", "laws:kernels=L7E5", "wavelet:family=x,bands=LL"],
)
def test_filters_that_make_no_sense_are_refused(text):
    with pytest.raises(InputError, match="filter"):
        parse_filter(text)


def test_stability_tells_what_each_change_can_touch():
    chosen = RadiomicsSettings(voxel_mm=0, families=("suv", "ih"))
    cases = [tumour(seed, radius=3 + seed / 3) for seed in range(8)]
    features = [extract_features(*case, chosen) for case in cases]
    perturbed = [perturbed_features(*case, chosen, rng=i) for i, case in enumerate(cases)]
    volumes = np.array([mask.sum() * 0.048 for _, mask in cases])
    assert perturbed[-1]["contour"][0] / volumes[-1] == pytest.approx([1.15, 0.85, 1, 1], abs=0.01)
    table = feature_stability(features, volumes, perturbed).set_index("feature")
    assert table.loc["volume_ml", ["volume_rho", "icc_noise", "icc_bins"]].tolist() == pytest.approx([1, 1, 1])
    assert 0.8 < table.loc["volume_ml", "icc_contour"] < 0.999 and 0.9 < table.loc["suv_max", "icc_noise"] < 1
    assert table.loc["ih_mean", "icc_bins"] < 0.6 < table.loc["ih_mean", "icc3_bins"]
    maxima = [lesion["suv_max"] for lesion in features]
    assert table.loc["suv_max", "volume_rho"] == pytest.approx(stats.spearmanr(maxima, volumes).statistic)
    with pytest.raises(InputError, match="5 or more"):
        feature_stability(features[:4], volumes[:4])


def test_other_bins_reach_filtered_images_too():
    chosen = RadiomicsSettings(voxel_mm=0, families=["ih"], filters=[parse_filter("log:sigma=4")])
    row = list(extract_features(*tumour(), chosen)).index("log-4_ih_max")
    assert perturbed_features(*tumour(), chosen)["bins"][row].tolist() == [16, 48]
