import numpy as np
import pytest
from hypothesis import given
from lesions import radii, ragged, seeds, tumour, volume
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist, squareform
from scipy.spatial.transform import Rotation
from skimage import measure

from positra.radiomics.features import extract_features
from positra.radiomics.settings import RadiomicsSettings

SHAPE = RadiomicsSettings(voxel_mm=0, bins=8, families=("morph", "spatial", "extra"))
SPACING = (1.0, 1.5, 3.25)


def features(mask, image=None, spacing=(1, 1, 1)):
    return extract_features(volume(mask if image is None else image, spacing), mask, SHAPE)


@given(seeds)
def test_surface_and_hull_are_those_of_scikit_image_and_qhull(seed):
    mask = ragged(seed)[1] if seed % 3 else tumour(seed)[1]
    vertices, faces, *_ = measure.marching_cubes(np.pad(mask.T, 1).astype(float), 0.5 + 1e-6)
    vertices = vertices.astype(float).round(4) * SPACING[::-1]
    enclosed, area = abs(np.linalg.det(vertices[faces]).sum()) / 6, measure.mesh_surface_area(vertices, faces)
    hull, found = ConvexHull(vertices), features(mask, spacing=SPACING)
    assert found["morph_volume"] == pytest.approx(enclosed, rel=1e-6)
    assert found["morph_area_mesh"] == pytest.approx(area, rel=1e-6)
    assert found["morph_diam"] == pytest.approx(pdist(vertices).max(), rel=1e-4)
    assert found["shape_solidity"] == pytest.approx(enclosed / hull.volume, rel=1e-4)
    assert found["morph_area_dens_conv_hull"] == pytest.approx(area / hull.area, rel=1e-4)
    assert found["shape_euler"] == measure.euler_number(mask, connectivity=3)
    assert found["morph_vol_dens_aabb"] <= found["morph_vol_dens_ombb"] <= found["shape_solidity"] + 1e-9
    assert found["shape_solidity"] / 27 < found["morph_vol_dens_mvee"] < found["shape_solidity"]  # John's theorem


@pytest.mark.parametrize("seed", range(4))
def test_a_turned_brick_fills_its_box_and_the_known_share_of_its_ellipsoid(seed):
    points = Rotation.random(rng=seed).apply(np.indices((90,) * 3).reshape(3, -1).T - 44.5)
    found = features((np.abs(points) < [30, 22, 15]).all(axis=1).reshape((90,) * 3))
    assert found["morph_vol_dens_aabb"] < 0.7
    assert 0.9 < found["morph_vol_dens_ombb"] < 1  # steps of the surface stand out by up to half a voxel
    assert found["morph_vol_dens_mvee"] == pytest.approx(2 / (np.pi * 3**0.5), rel=0.05)
    assert found["shape_eccentricity"] == pytest.approx(np.sqrt(1 - (15 / 30) ** 2), rel=0.005)


def test_the_ellipsoid_round_one_voxel_passes_through_its_six_vertices():
    found = features(np.ones((1, 1, 1), bool), spacing=SPACING)
    assert found["morph_vol_dens_mvee"] == pytest.approx(1 / np.pi, rel=2e-3)


@given(seeds)
def test_autocorrelation_is_the_sum_over_all_pairs(seed):
    image, mask = np.random.default_rng(seed).random((6, 5, 4)), ragged(seed)[1]
    mask = np.pad(mask, 6)[6:12, 6:11, 6:10] | (image > 0.7)
    weights, x = squareform(1 / pdist(np.argwhere(mask) * SPACING)), image[mask] - image[mask].mean()
    found, scale = features(mask, image, SPACING), weights.sum() * (x @ x)
    assert found["morph_moran_i"] == pytest.approx(len(x) * (x @ weights @ x) / scale, abs=1e-5)
    geary = (len(x) - 1) / 2 * np.sum(weights * np.subtract.outer(x, x) ** 2) / scale
    assert found["morph_geary_c"] == pytest.approx(geary, abs=1e-5)


def test_euler_number_counts_pieces_tunnels_and_cavities():
    distance, (x, y, z) = radii(21), np.indices((21,) * 3) - 10
    ring = (np.hypot(x, y) - 6) ** 2 + z**2 < 6
    masks = distance < 8, (distance < 8) & (distance > 4), ring, (distance < 8) & (np.abs(x) > 1)
    assert [features(mask)["shape_euler"] for mask in masks] == [1, 2, 0, 2]


def test_radial_profile_of_a_cold_core_rises_as_built():
    distance = radii(61, (1, 0.7, 0.5))
    found = features(distance < 28, (distance / 28) ** 3)  # uptake is the share of the volume that lies deeper
    assert [found[f"radial_{shell}"] for shell in range(1, 6)] == pytest.approx([0.2, 0.6, 1, 1.4, 1.8], abs=0.01)
    assert found["radial_slope"] == pytest.approx(2, abs=0.02)


def test_fractal_dimensions_of_smooth_and_rough_things():
    ball, noise = radii(50) < 22, np.random.default_rng(0).random((50,) * 3)
    assert features(ball)["fractal_surface"] == pytest.approx(2, abs=0.02)
    assert features(noise > 0.5)["fractal_surface"] > 2.85
    assert features(ball, noise)["fractal_uptake"] == pytest.approx(4, abs=0.02)
    assert features(ball, np.indices(ball.shape).sum(axis=0))["fractal_uptake"] == pytest.approx(3, abs=0.02)


def test_markov_parameters_are_recovered_from_a_field_drawn_with_them():
    truth, waves = np.array([0.25, 0.1, -0.05]), 2 * np.pi * np.indices((48,) * 3) / 48
    precision = 1 - 2 * np.tensordot(truth, np.cos(waves), 1)
    white = np.fft.fftn(np.random.default_rng(0).standard_normal(precision.shape))
    found = features(precision > 0, np.fft.ifftn(white / np.sqrt(precision)).real)
    assert [found[f"mrf_{axis}"] for axis in "xyz"] == pytest.approx(truth, abs=0.01)
    assert found["mrf_residual"] == pytest.approx(1 / np.mean(1 / precision), abs=0.01)


def test_moment_invariants_are_those_of_a_ball_and_survive_turning_and_scaling():
    ball = (3 / (4 * np.pi)) ** (2 / 3) / 5
    found = features(radii(50) < 22)
    assert [found[f"moment_shape_j{k}"] for k in (1, 2, 3)] == pytest.approx([3 * ball, 3 * ball**2, ball**3], rel=0.01)
    distance = radii(60, (1, 0.6, 0.4))
    turned = ndimage.rotate(distance, 35, reshape=False, order=1, cval=99)
    first, second = features(distance < 25, 30 - distance), features(turned < 25, 9 * (30 - turned), (3, 3, 3))
    for k in (1, 2, 3):
        assert second[f"moment_uptake_j{k}"] == pytest.approx(first[f"moment_uptake_j{k}"], rel=0.01)
        assert first[f"moment_uptake_j{k}"] < 0.9 * first[f"moment_shape_j{k}"]
