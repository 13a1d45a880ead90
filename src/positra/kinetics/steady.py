"""Checks, flags and derived quantities that the steady-state models share."""

import numpy as np

from positra.core.errors import FrameTimingError, InputError
from positra.core.jit import kernel
from positra.core.typing import Array
from positra.kinetics.fit import Flag
from positra.kinetics.model import Model

_POOR, _NEGATIVE, _UNKNOWN = int(Flag.POORLY_DETERMINED), int(Flag.NEGATIVE_RATE), int(Flag.NOT_IDENTIFIABLE)


def flag_where(condition: Array, flag: Flag) -> Array:
    return condition.view(np.uint8) * np.uint8(flag)


@kernel
def judge(outcome: Array, error: Array) -> Array:
    """Flag a VT, Ki or 1 + BPND that is negative, not a number, or under twice its standard error."""
    flags = np.empty(len(outcome), np.uint8)
    for v in range(len(outcome)):
        doubt = (0 if 2 * error[v] <= abs(outcome[v]) else _POOR) | (_NEGATIVE if outcome[v] < 0 else 0)
        flags[v] = doubt if abs(outcome[v]) < np.inf else _UNKNOWN
    return flags


def check_k2_prime(k2_prime: float) -> float:
    if not 0 < k2_prime < np.inf:
        raise InputError(f"k2' is {k2_prime}. Give the reference's efflux rate per minute, above zero.")
    return float(k2_prime)


def start_at(model: Model, t_star_min: float, emphasis: Array | float = 1.0) -> None:
    """Take the weight from a model's frames whose middle is before t*, and multiply the rest by `emphasis`."""
    frames, needed = model.frames, model.n_parameters + 2
    kept = np.where(frames.mid_min >= t_star_min - 1e-4, model.weights * emphasis, 0.0)
    if np.count_nonzero(kept) < needed:
        latest = frames.start_min[np.flatnonzero(model.weights)[-needed]]
        raise FrameTimingError(
            f"{model.name} needs {needed} frames after t*, but t* = {t_star_min:g} min leaves "
            f"{np.count_nonzero(kept)}. Give a t* of at most {latest:.4g} min."
        )
    Model.__init__(model, frames, kept / kept[kept > 0].mean(), model.n_parameters)


class Glucose:
    """Turns Ki into the metabolic rate of glucose, if plasma glucose is known."""

    def __init__(self, glucose_mmol_l: float | None, lumped_constant: float) -> None:
        if glucose_mmol_l is not None and not 0.5 <= glucose_mmol_l <= 35:
            raise InputError(
                f"plasma glucose is {glucose_mmol_l:g}, which is implausible in mmol/L. Divide mg/dL by 18.016."
            )
        if not 0 < lumped_constant < 5:
            raise InputError(f"the lumped constant is {lumped_constant:g}. Give a number such as 0.65.")
        self.mmol_l, self.lumped_constant = glucose_mmol_l, lumped_constant

    def add_rate(self, *tables: dict[str, Array]) -> None:
        """Add ``mr_glc``, in umol/min per 100 mL of tissue, beside each ``ki``."""
        for table in tables if self.mmol_l is not None else ():
            table["mr_glc"] = table["ki"] * (100 * (self.mmol_l or 0) / self.lumped_constant)

    def methods(self) -> str:
        if self.mmol_l is None:
            return ""
        return (
            f" The metabolic rate of glucose is Ki times plasma glucose ({self.mmol_l:g} mmol/L) over the lumped "
            f"constant ({self.lumped_constant:g})."
        )
