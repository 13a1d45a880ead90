"""The share of plasma activity that is still the injected tracer."""

import warnings
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from positra.core.errors import InputError, InputWarning
from positra.core.typing import Array

ParentModel = Literal["auto", "hill", "sigmoid", "exponential", "interpolate"]

_DENSE, _POOR_FIT = 60, 0.05


class _Form(NamedTuple):
    """A fall from 1 at the injection, with one shape parameter beside its time scale and final level."""

    words: str
    fall: Callable[[Array, float], Array]
    shapes: tuple[float, float]


_FORMS = {
    "hill": _Form("a Hill function", lambda x, shape: 1 / (1 + x**shape), (0.3, 8.0)),
    "sigmoid": _Form("a power sigmoid", lambda x, shape: (1 + x * x) ** -shape, (0.02, 20.0)),
    "exponential": _Form("two exponentials", lambda x, shape: np.exp(-x), (1e-4, 1.0)),
}


def fit_parent_fraction(time_min: Array, fraction: Array, model: ParentModel, at_min: Array) -> tuple[Array, str]:
    """The parent fraction at the times `at_min`, from samples, and words for how it was found.

    "auto" takes the best-fitting form if there are 5 to 60 samples after the injection. Three or four cannot tell
    the forms apart, and get the Hill function. Fewer or more are joined by straight lines.
    """
    if model not in ("auto", "interpolate", *_FORMS):
        raise InputError(
            f"the parent fraction's model {model!r} is unknown. Use auto, interpolate or {', '.join(_FORMS)}."
        )
    count, at_min = int((time_min > 0).sum()), np.maximum(at_min, 0)
    if model == "interpolate" or (model == "auto" and (not 3 <= count <= _DENSE or not np.ptp(fraction))):
        start = [(0.0, 1.0)] if time_min[0] > 0 else []
        return np.interp(at_min, *np.array([*start, *zip(time_min, fraction, strict=True)]).T), "interpolated"
    if count < 3:
        raise InputError(f"the parent fraction has {count} samples, too few for a fit. Use the model 'interpolate'.")
    # Without an early sample, or with few, the fraction at the injection cannot be told from the fall.
    free_start = count >= 5 and time_min[0] <= 2
    names = [model] if model != "auto" else list(_FORMS) if count >= 5 else ["hill"]
    misfit, curve, name = min(
        ((*_fit(name, np.maximum(time_min, 0), fraction, free_start, at_min), name) for name in names),
        key=lambda found: found[0],
    )
    if misfit > _POOR_FIT:
        message = f"the parent fraction's samples lie {misfit:.2f} (RMS) from their fit; check them in the report."
        warnings.warn(message, InputWarning, stacklevel=2)
    return curve, f"fitted with {_FORMS[name].words}"


def _fit(name: str, time: Array, fraction: Array, free_start: bool, at: Array) -> tuple[float, Array]:
    """The RMS misfit and the curve. The descent starts from the best point of a grid."""
    from scipy.optimize import least_squares

    form = _FORMS[name]

    def curve(p: Array, t: Array) -> Array:
        x, shape, level, start = t / np.exp(p[0]), np.exp(p[1]), p[2], p[3] if free_start else 1.0
        slow = np.exp(-shape * x) if name == "exponential" else 1.0
        return start * ((1 - level) * form.fall(x, shape) + level * slow)

    # Errors are between constant and proportional: late, small fractions still scale the input's whole tail.
    weight = 1 / np.sqrt(np.maximum(fraction, 0.05))
    low, high = np.array([[np.log(0.1), np.log(form.shapes[0]), 0, 0.3], [np.log(1e3), np.log(form.shapes[1]), 1, 1]])
    axes = [np.linspace(low[i], high[i], size)[1:-1] for i, size in enumerate((26, 14, 14))]
    grid = np.array(np.meshgrid(*axes, [0.99])).reshape(4, -1)
    first = grid[:, (((curve(grid[..., None], time) - fraction) * weight) ** 2).sum(axis=1).argmin()]
    found = least_squares(lambda p: (curve(p, time) - fraction) * weight, first, bounds=(low, high), gtol=1e-12)
    return float(np.sqrt(2 * found.cost / (weight @ weight))), curve(found.x, at)
