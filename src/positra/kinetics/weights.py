"""Frame weights."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from positra.core.errors import InputError
from positra.core.frames import Frames
from positra.core.typing import Array

Weights = Literal["counts", "uniform"] | ArrayLike


def count_weights(frames: Frames, curve: Array) -> Array:
    """The inverse variance of each frame of a decay-corrected curve, up to a factor.

    The weight is ``duration / (curve * exp(lambda t))``, and zero where the curve is under 1% of its peak.
    """
    counted = curve > 0.01 * curve.max()
    return np.where(counted, frames.duration_min * frames.surviving / np.where(counted, curve, 1), 0.0)


def frame_weights(weights: Weights, frames: Frames, curve: Array) -> Array:
    """The weights that a model's ``weights`` option asks for, scaled so that those in use average 1."""
    if isinstance(weights, str):
        if weights not in ("counts", "uniform"):
            raise InputError(f"the weights {weights!r} are unknown. Use 'counts', 'uniform' or one per frame.")
        values = count_weights(frames, curve) if weights == "counts" else np.ones(len(frames))
    else:
        values = np.asarray(weights, dtype=float)
    if values.shape != (len(frames),) or not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise InputError(f"the weights are unusable. Give {len(frames)} numbers, none negative and not all zero.")
    return values / values[values > 0].mean()
