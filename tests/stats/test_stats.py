import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from positra.stats.clusters import ClusterFinder, resampling_p
from positra.stats.multiple import simes


@given(st.integers(0, 9999), st.floats(0, 2))
def test_clusters_agree_with_scipy(seed, threshold):
    rng = np.random.default_rng(seed)
    mask, excess = rng.random((7, 8, 9)) > 0.2, (rng.normal(size=(7, 8, 9)) - threshold).astype("f4")
    expected, count = ndimage.label(mask & (excess > 0), ndimage.generate_binary_structure(3, 2))
    masses = np.sort(ndimage.sum_labels(excess, expected, range(1, count + 1)))[::-1]
    finder = ClusterFinder(mask)
    labels, mass = finder.label(excess[mask])
    assert mass == pytest.approx(masses)
    assert [excess[mask][labels == i + 1].sum() for i in range(count)] == pytest.approx(masses, rel=1e-5)
    assert finder.largest_mass(excess[mask][None]) == pytest.approx([masses.max(initial=0)])


def test_a_resampling_p_counts_ties_and_the_data():
    assert resampling_p(np.array([9, 3, 0]), np.array([1, 2, 3, 4])).tolist() == [0.2, 0.6, 1]


def test_weighted_simes_is_exact_for_independent_tests():
    p = [simes(row, np.array([6, 3, 1])) for row in np.random.default_rng(0).random((10_000, 3))]
    assert np.mean(np.array(p) < 0.05) == pytest.approx(0.05, abs=0.007)
