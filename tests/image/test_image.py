from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation
from studies import small_scan

from positra import Movement, estimate_motion, hypr_lr, simulate_scan
from positra.image.motion import realigned_curves
from positra.image.rigid import matrix_pose, pose_matrix
from positra.image.smoothing import smooth_in_mask


def test_smoothing_in_a_mask_is_a_normalized_gaussian_filter():
    rng = np.random.default_rng(0)
    values, mask = rng.normal(size=(30, 30, 30)), np.zeros((30, 30, 30), bool)
    mask[3:27, 3:27, 3:27] = rng.random((24, 24, 24)) > 0.3
    top, bottom = (ndimage.gaussian_filter(x, 5 / 2.35482 / np.array([2, 2, 3])) for x in (values * mask, 1.0 * mask))
    smoothed = smooth_in_mask(values[mask][None], mask, np.array([2, 2, 3]), 5)[0]
    assert smoothed == pytest.approx(top[mask] / bottom[mask], abs=0.05)


def test_hypr_follows_its_formula_and_keeps_nan_local():
    scan = small_scan().scan
    composite = scan.data @ (scan.frames.duration_min * np.exp(-np.log(2) / 20.364 * scan.frames.mid_min))
    expected = composite * ndimage.uniform_filter(scan.data[..., 7], 3) / ndimage.uniform_filter(composite, 3)
    assert hypr_lr(scan).data[..., 7][small_scan().striatum] == pytest.approx(expected[small_scan().striatum], rel=1e-4)
    holed = scan.data.copy()
    holed[10, 20, 12, 3] = np.nan
    assert np.isnan(hypr_lr(replace(scan, data=holed)).data[..., 0]).sum() == 1


@given(st.lists(st.floats(-0.5, 0.5), min_size=6, max_size=6))
def test_poses_are_fixed_axis_rotations_about_the_centre(numbers):
    pose, centre = np.array(numbers), np.array([5.0, -20, 8])
    matrix = pose_matrix(pose, centre)
    assert matrix[:3, :3] == pytest.approx(Rotation.from_euler("xyz", pose[3:]).as_matrix())
    assert matrix_pose(matrix, centre) == pytest.approx(pose, abs=1e-9)


@pytest.mark.parametrize(
    ("shift", "turn"), [((0, 0, 0), (0, 0, 0)), ((0.6, -0.6, 0.5), (0, 0, 0)), ((6, -8, 5), (5, 2, -4))]
)
def test_motion_is_found_and_undone(shift, turn):
    move = Movement(time_min=45, shift_mm=shift, rotation_deg=turn)
    moved, still = (simulate_scan(voxel_mm=2.5, noise=0.03, movements=moves) for moves in ([move], []))
    motion = estimate_motion(moved.scan, rest=moved.scan.frames.mid_min < 35)
    truth, point = pose_matrix(move.pose, np.array([0, -10, 0])), np.array([-23, 4, 4, 1])
    assert pose_matrix(motion.poses[20], motion.centre_mm) @ point == pytest.approx(truth @ point, abs=0.25)
    assert motion.displacement_mm(point[:3])[:15].max() < 0.25
    mean = realigned_curves(moved.scan, motion, moved.striatum).mean(axis=1)
    assert mean == pytest.approx(still.scan.tac(still.striatum), rel=0.015)


def test_motion_is_in_world_axes_and_ignores_a_fixed_mask_edge():
    moved = small_scan(movements=(Movement(time_min=45, shift_mm=(2, 0, 0)),)).scan
    data = moved.data[::-1].copy()
    data[:2] = data[:, -3:] = np.nan
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = len(data) - 1
    motion = estimate_motion(replace(moved, data=data, affine=moved.affine @ flip), rest=moved.frames.mid_min < 35)
    assert motion.poses[20, :3] == pytest.approx([2, 0, 0], abs=0.3)
