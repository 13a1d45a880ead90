"""Standard errors of regressions that have a curve's own integral as a term."""

import numpy as np

from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.timeline import timeline_of

TYPICAL_RATE = 0.05


class IntegralNoise:
    """For ``I[C] = slope x + b C + ...``, whose errors carry the noise of every earlier frame.

    A plain regression takes its errors as independent, and so understates the slope's variance. The true variance
    and the regression's expectation of it are both quadratic in b. Their ratio depends little on the curve's
    shape, so it is worked out once, for a typical curve.

    Parameters
    ----------
    frames : Frames
    columns : ndarray, shape (n_terms, n_frames)
        x, the typical curve, and any other term.
    precision : ndarray, shape (n_frames,)
        The inverse variance of each frame, up to a factor; zero where it is unknown.
    root_weights : ndarray, shape (n_frames,)
        Those of the regression in this form.
    """

    def __init__(self, frames: Frames, columns: Array, precision: Array, root_weights: Array) -> None:
        used, noise = root_weights > 0, 1 / np.sqrt(np.where(precision > 0, precision, np.inf))
        basis, triangle = np.linalg.qr((columns * root_weights).T[used])
        influence = np.linalg.pinv(triangle)[:1] @ basis.T
        residual = (np.eye(len(basis)) - basis @ basis.T) / np.sqrt(len(basis) - len(columns))
        maps = [(x * noise * root_weights[:, None])[used] for x in (timeline_of(frames).integral, np.eye(len(frames)))]
        pairs = [[part @ x for x in maps] for part in (influence / np.linalg.norm(influence), residual)]
        self._quadratics = [(np.sum(i * i), -2 * np.sum(i * c), np.sum(c * c)) for i, c in pairs]

    def widening(self, b: Array) -> Array:
        """How many times the slope's standard error exceeds the regression's."""
        true, expected = (c0 + b * (c1 + c2 * b) for c0, c1, c2 in self._quadratics)
        return np.sqrt(true / expected)
