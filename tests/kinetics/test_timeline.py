import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from studies import UNEQUAL, gamma_variate

from positra import Frames, FrameTimingError
from positra.kinetics.convolution import convolve
from positra.kinetics.responses import Responses
from positra.kinetics.timeline import Timeline

GAPPED = Frames(np.delete(UNEQUAL.start_min, [20, 21, 22]), np.delete(UNEQUAL.end_min, [20, 21, 22]))


def means(function, frames):
    return np.array([quad(function, a, b)[0] / (b - a) for a, b in zip(frames.start_min, frames.end_min, strict=True)])


@given(st.floats(0.001, 30))
def test_convolving_a_ramp_is_exact(rate):
    time = Timeline(GAPPED).time_min
    expected = means(lambda t: (rate * t + np.expm1(-rate * t)) / rate**2, GAPPED)
    assert convolve(GAPPED, time, time, rate) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("frames", [UNEQUAL, GAPPED])
def test_running_integral_of_frame_means(frames):
    curve = means(lambda t: np.exp(-0.03 * t) - np.exp(-0.8 * t), frames)
    area = means(lambda t: -np.expm1(-0.03 * t) / 0.03 + np.expm1(-0.8 * t) / 0.8, frames)
    assert Timeline(frames).integral @ curve == pytest.approx(area, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("alpha", [0.25, 1, 4])
def test_response_tables_integrate_across_gaps(alpha):
    tables = Responses.gamma_variates(25.5, 6, alpha).tabulate(GAPPED)

    def h(t):
        return gamma_variate(t, 25.5, 31.5, alpha)

    assert tables.mean[0] == pytest.approx(means(h, GAPPED), abs=1e-4)
    running = np.cumsum(tables.whole[0]) - tables.whole[0] + tables.part[0]
    assert running == pytest.approx(means(lambda t: quad(h, 25.5, max(t, 25.5))[0], GAPPED), abs=2e-3)


def test_a_scan_that_misses_the_uptake_is_refused():
    with pytest.raises(FrameTimingError, match="starts 30 min after"):
        Timeline(Frames([30, 40], [40, 50])).operator(0.1)
