"""Curves from an ODE solver, which share no code with the models. Tests and benchmarks take them as the truth."""

import numpy as np
from scipy.integrate import solve_ivp

DURATIONS_MIN = np.array([0.25] * 4 + [0.5] * 4 + [1] * 2 + [2.5] * 2 + [5] * 6 + [10] * 5)
TIME_MIN = np.concatenate([np.arange(0, 5, 0.005), np.arange(5, 96, 0.1)])


def plasma(t):
    """A bolus of parent tracer in Bq/mL, which arrives half a minute after the injection."""
    t = np.maximum(t - 0.5, 0)
    return 1e3 * (
        900 * t**2 * np.exp(-4 * t) + (12 * np.exp(-0.12 * t) + 4 * np.exp(-0.01 * t)) * np.expm1(-3 * t) ** 2
    )


def parent_fraction(t):
    return 1 - 0.7 * t**1.5 / (t**1.5 + 20**1.5)


def plasma_over_blood(t):
    return 1.2 + 0.002 * t


def whole_blood(t):
    return plasma(t) / parent_fraction(np.maximum(t, 0)) / plasma_over_blood(t)


def solve(frames, k1, k2, k3=0.0, k4=0.0, vb=0.0, delay_min=0.0):
    """Frame means of the two-tissue model, shape (..., n_frames), for parameters that broadcast together."""
    given = np.broadcast_arrays(*map(np.asarray, (k1, k2, k3, k4, vb, delay_min)))
    k1, k2, k3, k4, vb, delay = (x.ravel().astype(float) for x in given)

    def change(t, state):
        free, bound, _ = state.reshape(3, -1)
        binding = k3 * free - k4 * bound
        signal = (1 - vb) * (free + bound) + vb * whole_blood(t - delay)
        return np.concatenate([k1 * plasma(t - delay) - k2 * free - binding, binding, signal])

    edges = np.unique([frames.start_min, frames.end_min])
    found = solve_ivp(change, (-1, edges[-1]), np.zeros(3 * k1.size), t_eval=edges, rtol=1e-9, atol=1e-7, max_step=0.2)
    area = found.y[2 * k1.size :]
    means = area[:, np.searchsorted(edges, frames.end_min)] - area[:, np.searchsorted(edges, frames.start_min)]
    return (means / frames.duration_min).reshape(*given[0].shape, -1)


def add_noise(curves, frames, level, rng):
    """Counting noise whose SD is `level` times the value in the last frame of the mean curve."""
    variance = np.maximum(curves, 0) / (frames.duration_min * frames.surviving)
    last = curves[..., -1].mean()
    return curves + level * last * np.sqrt(variance / variance[..., -1].mean()) * rng.standard_normal(curves.shape)
