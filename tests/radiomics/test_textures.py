"""The compiled counts against IBSI's definitions, followed voxel by voxel."""

import re
from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from lesions import ragged, seeds, tumour, volume
from scipy import ndimage

from positra.core.chunks import execution
from positra.core.errors import InputError, MaskError
from positra.core.volume import Volume
from positra.radiomics.features import extract_features
from positra.radiomics.maps import MAP_FEATURES, map_overlap, texture_maps
from positra.radiomics.settings import TEXTURES, RadiomicsSettings

STORED = RadiomicsSettings(voxel_mm=0, bins=0, families=TEXTURES)
STEPS = [step for step in product((-1, 0, 1), repeat=3) if any(step)]


def entropy(counts):
    shares = np.array(list(counts.values())) / sum(counts.values())
    return -shares @ np.log2(shares)


def mean(counts, term):
    return sum(n * term(*cell) for cell, n in counts.items()) / sum(counts.values())


def by_definition(image, mask):
    levels = {tuple(voxel): int(image[tuple(voxel)]) for voxel in np.argwhere(mask)}
    pairs, runs, dependence, zones, tones = Counter(), Counter(), Counter(), Counter(), Counter()
    for voxel, level in levels.items():
        around = [levels[other] for step in STEPS if (other := tuple(np.add(voxel, step))) in levels]
        pairs.update((level, other) for other in around)
        dependence[level, 1 + around.count(level)] += 1
        if around:
            tones[level, abs(level - np.mean(around))] += 1
        for step in STEPS[:13]:
            if levels.get(tuple(np.subtract(voxel, step))) != level:
                length = next(k for k in range(99) if levels.get(tuple(voxel + k * np.array(step))) != level)
                runs[level, length] += 1
    depth, distances = ndimage.distance_transform_cdt(np.pad(mask, 1), "taxicab")[1:-1, 1:-1, 1:-1], Counter()
    for level in set(levels.values()):
        labels, count = ndimage.label(mask & (image == level), np.ones((3, 3, 3)))
        zones.update((level, (labels == k + 1).sum()) for k in range(count))
        distances.update((level, depth[labels == k + 1].min()) for k in range(count))
    found = {
        "rlm_rl_entr_3D_comb": entropy(runs),
        "rlm_lrhge_3D_comb": mean(runs, lambda i, j: (i * j) ** 2),
        "rlm_r_perc_3D_comb": runs.total() / 13 / len(levels),
        "szm_zs_entr_3D": entropy(zones),
        "szm_lzlge_3D": mean(zones, lambda i, j: (j / i) ** 2),
        "dzm_ldhge_3D": mean(distances, lambda i, j: (i * j) ** 2),
        "ngl_dc_entr_3D": entropy(dependence),
        "ngl_ldhge_3D": mean(dependence, lambda i, j: (i / j) ** 2),
    }
    if pairs:
        share = {level: mean(tones, lambda i, _, level=level: i == level) for level, _ in tones}
        weighted = tones.total() * mean(tones, lambda i, gap: share[i] * gap)
        found["ngt_coarseness_3D"] = 1 / weighted if weighted else 1e6
        found["cm_joint_entr_3D_comb"] = entropy(pairs)
        found["cm_auto_corr_3D_comb"] = mean(pairs, lambda i, j: i * j)
        found["cm_inv_diff_3D_comb"] = mean(pairs, lambda i, j: 1 / (1 + abs(i - j)))
    return found


@given(seeds)
def test_textures_follow_their_definitions_in_ragged_masks(seed):
    image, mask = ragged(seed, longest=36)  # rows that span several vectors
    found, truth = extract_features(volume(image), mask, STORED), by_definition(image, mask)
    assert {tag: found[tag] for tag in truth} == pytest.approx(truth, rel=1e-9, abs=1e-12)


@given(seeds)
def test_zones_of_a_percolating_image_are_those_of_scipy(seed):
    image = np.random.default_rng(seed).integers(1, 9, (24, 20, 16))
    sizes = [np.bincount(ndimage.label(image == level, np.ones((3, 3, 3)))[0].ravel())[1:] for level in range(1, 9)]
    found = extract_features(volume(image), image > 0, STORED)
    assert found["szm_lze_3D"] == pytest.approx(np.mean(np.concatenate(sizes) ** 2))


@given(seeds)
def test_a_map_holds_the_features_of_each_window(seed):
    (image, mask), radius = ragged(seed), 1 + seed % 2
    names = [name for name in MAP_FEATURES if not re.match("cm.*norm", name)]  # those use the whole lesion's levels
    maps = texture_maps(volume(image), mask, STORED, features=names, radius=radius)
    voxels = np.argwhere(mask)
    for voxel in voxels[:: max(len(voxels) // 3, 1)]:
        window = mask & (np.abs(np.indices(mask.shape) - voxel[:, None, None, None]).max(axis=0) <= radius)
        truth = extract_features(volume(image), window, STORED)
        for name, one in maps.items():
            place = np.linalg.solve(one.affine, volume(image).affine @ [*voxel, 1]).round().astype(int)
            expected = truth[f"{name}_3D_avg" if name.startswith(("cm", "rlm")) else f"{name}_3D"]
            assert one.data[tuple(place[:3])] == pytest.approx(expected, rel=1e-5, abs=1e-6, nan_ok=True), name


def test_maps_do_not_depend_on_the_number_of_workers():
    found = []
    for workers in (1, 3):
        with execution(workers=workers):
            found.append(texture_maps(*tumour())["cm_contrast"].data)
    np.testing.assert_array_equal(*found)


def test_a_second_tracer_is_mapped_on_the_voxels_of_the_first():
    first, mask = tumour()
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = first.shape[0] - 1
    same = Volume(first.data[::-1], first.affine @ flip, "SUV")
    own, twin, other = (texture_maps(first, mask, of=of)["cm_contrast"] for of in (None, same, tumour(1)[0]))
    np.testing.assert_array_equal(own.affine, other.affine)
    assert map_overlap(own, twin) == pytest.approx({"spearman": 1, "dice": 1})
    assert map_overlap(own, other)["spearman"] < 0.8
    with pytest.raises(MaskError, match="covers less than half"):
        texture_maps(first, mask, of=Volume(first.data[:4], first.affine))


def test_a_kinetic_map_that_was_fitted_in_the_lesion_only_is_mapped_to_its_rim():
    image, mask = tumour(radius=3)
    ki = Volume(np.where(mask, 3e-5, np.nan), image.affine, "mL/cm3/min")
    own, other = (texture_maps(image, mask, of=of)["cm_energy"].data for of in (None, ki))
    np.testing.assert_array_equal(other, np.where(np.isnan(own), np.nan, 1))


def test_maps_that_are_mostly_flat_do_not_overlap_by_their_flat_parts():
    first, second = np.zeros((2, 4, 4, 4))
    first[0, 0], second[3, 3] = 1, 1
    assert map_overlap(Volume(first, np.eye(4)), Volume(second, np.eye(4)))["dice"] == 0


@pytest.mark.parametrize("options", [{"features": ["contrast"]}, {"radius": 0}, {"radius": 40}])
def test_unknown_maps_and_wide_windows_are_refused(options):
    with pytest.raises(InputError, match=r"no map of|radius"):
        texture_maps(*tumour(), **options)
