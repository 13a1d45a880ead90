"""The number of people that a trial needs."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from positra.core.errors import InputError
from positra.trial.run import FEWEST_PER_ARM, MOST_PER_ARM, Trial

_STEPS = 6


class SampleSize(NamedTuple):
    """People per arm, and what trials of that size showed. `per_arm` is None if the limit is too few."""

    method: str
    effect: float
    per_arm: int | None
    power: float
    power_error: float
    type_1_error: float


def sample_size(
    trial: Trial, effect: float, *, power: float = 0.8, method: str = "raw", mix: float = 0.5, runs: int = 1000
) -> SampleSize:
    """The size at which a trial finds `effect` in the summary region with the wanted power, to within about 3%.

    Both arms have the same `mix` of tracers, as randomization would give them. The test statistic grows with the
    root of the size, so each simulation predicts the next size to try.
    """
    if not trial.alpha < power < 1 or not effect < 0:
        raise InputError(f"a power of {power} for an effect of {effect} has no size. Give, say, 0.8 and -0.02.")
    size = 50
    for step in range(_STEPS):
        found = trial.power(per_arm=size, mixes=[mix], effects=[0, effect], runs=runs, methods=[method], regional=False)
        mean, sd = found.z[:, 0, 0, 1, 0]
        needed = size * ((ndtri(power) * sd - ndtri(trial.alpha)) / max(-mean, 1e-6)) ** 2
        following = int(np.clip(np.ceil(needed), FEWEST_PER_ARM, min(MOST_PER_ARM, 20 * size)))
        if abs(following - size) <= 0.03 * size or step == _STEPS - 1 or (step > 1 and following == size - 1):
            break
        size = following
    null, reached = found.rate[0, 0, :, 0].tolist()
    per_arm = None if needed > 1.03 * MOST_PER_ARM else size
    return SampleSize(method, effect, per_arm, reached, float(found.error[0, 0, 1, 0]), null)
