import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from positra import Curves, Frames, FrameTimingError, InputError, MaskError, Scan, UnitError, execution
from positra.core.chunks import run_chunks
from positra.core.units import standard_unit


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        ([0, 1], [2, 3], "overlap"),
        ([0, 2, 1], [1, 3, 2], "order"),
        ([0, 1], [1, 1], "positive"),
        ([0], [1, 2], "one of each"),
    ],
)
def test_impossible_schedules_are_refused(start, end, cause):
    with pytest.raises(FrameTimingError, match=cause):
        Frames(start, end)


def test_a_rounded_second_is_not_an_overlap():
    assert Frames(np.array([0, 59]) / 60, np.array([60, 120]) / 60).end_min[0] == 59 / 60


def test_survival_is_the_mean_of_the_decay_curve():
    frames = Frames([0, 30], [10, 70], radionuclide="11C")
    expected = [quad(lambda t: 0.5 ** (t / 20.364), a, b)[0] / (b - a) for a, b in ((0, 10), (30, 70))]
    assert frames.surviving == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "factor"), [("Bq/ml", 1), ("kBq/cc", 1e3), ("nCi/mL", 37), ("µCi/ml", 37e3), ("kBq/L", 1)]
)
def test_units_convert_to_becquerel_per_millilitre(text, factor):
    assert standard_unit(text) == ("Bq/mL", factor)


@pytest.mark.parametrize("text", ["Bq", "counts", "mSv", ""])
def test_unknown_units_are_not_guessed(text):
    with pytest.raises(UnitError):
        standard_unit(text)


@given(st.integers(0, 999), st.sampled_from("CF"))
def test_regional_curves_are_means_of_finite_voxels_in_either_memory_order(seed, order):
    rng = np.random.default_rng(seed)
    data, labels = rng.normal(size=(4, 5, 6, 3)).astype("f4", order=order), rng.integers(0, 3, (4, 5, 6))
    data[0, 1, 2, 1] = np.nan
    scan = Scan(data, np.eye(4), Frames.from_durations([1, 1, 1]))
    curves, usable = scan.tacs(labels, {1: "one"}), np.isfinite(data).all(axis=-1)
    assert curves.names == ("one", "label_2")
    assert curves["one"] == pytest.approx(data[(labels == 1) & usable].mean(axis=0), abs=1e-6)
    assert scan.tac(labels == 2) == pytest.approx(data[(labels == 2) & usable].mean(axis=0), abs=1e-6)


def test_names_match_loosely_only_where_that_is_unambiguous():
    curves = Curves([[1], [2], [3]], ["Left-Putamen", "ab", "AB"], Frames([0], [1]))
    assert (curves["left_putamen"], curves["AB"]) == (1, 3)
    with pytest.raises(MaskError, match="Ab"):
        curves["Ab"]
    with pytest.raises(InputError, match="2 curves are named"):
        Curves([[1], [2]], ["a", "a"], curves.frames)


@given(st.integers(0, 50), st.integers(1, 9), st.integers(1, 4))
def test_chunks_cover_the_range_once_in_order(total, size, workers):
    seen = []
    with execution(workers=workers, progress=lambda step, done, of: seen.append(done)):
        parts = run_chunks(lambda chunk: list(range(total))[chunk], total, size=size, step="")
    assert [item for part in parts for item in part] == list(range(total))
    assert seen[-1:] == [total] * bool(total)
