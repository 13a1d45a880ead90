"""The competition of a tracer and dopamine for one receptor (ntPET; Morris et al. 2005)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import odeint

from positra.core.errors import InputError
from positra.core.frames import Frames
from positra.core.typing import Array
from positra.kinetics.responses import Responses


@dataclass(frozen=True, kw_only=True)
class Pulse:
    """A rise in free dopamine with the shape of a gamma variate.

    `rise` is its height as a fraction of the basal level, so 1 is a doubling.
    """

    onset_min: float = 35.0
    peak_min: float = 40.0
    rise: float = 1.0
    alpha: float = 2.0
    _shape: Responses = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (0 <= self.onset_min < self.peak_min and -1 <= self.rise <= 1000):
            raise InputError(
                f"a pulse from {self.onset_min:g} min that peaks at {self.peak_min:g} min, {self.rise:.0%} above "
                "basal, is impossible. Put the peak after the onset, and keep the rise within -100% to 100,000%."
            )
        shape = Responses.gamma_variates(self.onset_min, self.peak_min - self.onset_min, self.alpha)
        object.__setattr__(self, "_shape", shape)

    def __call__(self, time_min: ArrayLike) -> Array:
        """Dopamine above basal, as a fraction of basal."""
        return self.rise * self._shape(np.atleast_1d(time_min))[0]


@dataclass(frozen=True, kw_only=True)
class CompetitionModel:
    """Tissue curves in nM of tracer. The defaults are the customary constants for raclopride.

    Rates are per minute and concentrations in nM. With A the free receptors, the free tracer F, bound
    tracer B, bound dopamine E and non-specifically bound tracer N follow::

        F' = K1 Cp - k2 F - B' - N'        B' = kon A F - koff B        N' = k5 F - k6 N
        E' = kon_dopamine A D - koff_dopamine E                         A = bmax - B - E

    Attributes
    ----------
    kbol_min : float or None
        The bolus as minutes of infusion, for bolus plus infusion. None is a bolus alone.
    blood_volume : float
        The share of each voxel that is blood, taken to carry the plasma's activity.
    k5, k6 : float
        A slow non-specific compartment in all tissue, the reference region included.
    """

    k1: float = 0.0918
    k2: float = 0.4484
    kon: float = 0.0282
    koff: float = 0.1363
    bmax: float = 44.0
    kon_dopamine: float = 0.25
    koff_dopamine: float = 25.0
    basal: float = 100.0
    k5: float = 0.0
    k6: float = 0.0
    blood_volume: float = 0.0
    kbol_min: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.blood_volume < 1:
            raise InputError(f"the blood volume is {self.blood_volume:g}. Give a fraction, such as 0.04.")
        if self.kbol_min is not None and not self.kbol_min > 0:
            raise InputError(f"Kbol is {self.kbol_min:g} min. Give a positive time, such as 105.")

    @property
    def bp_nd(self) -> float:
        """Binding potential at basal dopamine."""
        nonspecific = self.k5 / self.k6 if self.k5 else 0.0
        return self.kon / self.koff * self.bmax * (1 - self._basal_occupancy) / (1 + nonspecific)

    @property
    def _basal_occupancy(self) -> float:
        return self.basal / (self.basal + self.koff_dopamine / self.kon_dopamine)

    def plasma(self, time_min: ArrayLike) -> Array:
        """The plasma curve of Normandin and Morris (2008), with the infusion added if there is one."""
        t = np.maximum(time_min, 0)
        fast, middle, slow = np.exp(-4 * t), np.exp(-0.5 * t), np.exp(-0.008 * t)
        bolus = (12 * t - 2.25) * fast + 1.8 * middle + 0.45 * slow
        area = 0.1875 * (1 - fast) - 3 * t * fast + 3.6 * (1 - middle) + 56.25 * (1 - slow)
        return bolus + area / self.kbol_min if self.kbol_min else bolus

    def curves(
        self,
        times: Frames | ArrayLike,
        *,
        flow: ArrayLike = 1.0,
        binding: ArrayLike = 1.0,
        pulses: Sequence[Pulse] = (),
    ) -> Array:
        """Solve the model.

        Parameters
        ----------
        times : Frames or array_like
            Frames to average over, or times in minutes.
        flow, binding : array_like
            Factors on K1 and k2 together, and on bmax. ``binding=0`` is the reference region.
        pulses : sequence of Pulse

        Returns
        -------
        ndarray, shape broadcast(flow, binding).shape + (n_times,)
        """
        flows, bindings = np.broadcast_arrays(np.asarray(flow, float), np.asarray(binding, float))
        speed, bmax = flows.ravel(), self.bmax * bindings.ravel()

        def tissue(state: Array, plasma: Array) -> Array:
            return (1 - self.blood_volume) * state[..., :3].sum(axis=-1) + self.blood_volume * plasma

        def slope(flat: Array, t: float) -> Array:
            state, plasma = flat.reshape(-1, 5), self.plasma(t)
            free, bound, stuck, occupied, _ = state.T
            dopamine, vacant = self.basal * (1 + sum(pulse(t) for pulse in pulses)), bmax - bound - occupied
            binds, sticks = self.kon * vacant * free - self.koff * bound, self.k5 * free - self.k6 * stuck
            enters = speed * (self.k1 * plasma - self.k2 * free) - binds - sticks
            competes = self.kon_dopamine * vacant * dopamine - self.koff_dopamine * occupied
            return np.column_stack([enters, binds, sticks, competes, tissue(state, plasma)]).ravel()

        wanted = np.array([times.start_min, times.end_min]) if isinstance(times, Frames) else np.atleast_1d(times)
        grid, where = np.unique(np.append(np.maximum(wanted, 0), 0), return_inverse=True)
        start = np.zeros((len(bmax), 5))
        start[:, 3] = bmax * self._basal_occupancy
        # The system is stiff. Steps of at most half a minute cannot jump over a pulse.
        states = odeint(slope, start.ravel(), grid, ml=4, mu=4, rtol=1e-7, atol=1e-10, hmax=0.5, mxstep=100_000)
        states = states.reshape(len(grid), -1, 5)[where[:-1].reshape(wanted.shape)]
        if isinstance(times, Frames):
            values = (states[1, ..., 4] - states[0, ..., 4]) / times.duration_min[:, None]
        else:
            values = tissue(states, self.plasma(wanted)[:, None])
        return values.T.reshape(*flows.shape, -1)
