"""A whole dynamic scan of the phantom: kinetics, movement, blur and noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander2d

from positra.core.chunks import run_chunks
from positra.core.errors import InputError
from positra.core.frames import Frames
from positra.core.scan import Scan
from positra.core.typing import Array, Mask
from positra.image.rigid import pose_matrix
from positra.image.smoothing import apply_filter, gaussian_matrices
from positra.simulate.competition import CompetitionModel, Pulse
from positra.simulate.phantom import UNEVENNESS, Phantom, Site

BOLUS = CompetitionModel(blood_volume=0.04)
BOLUS_INFUSION = CompetitionModel(blood_volume=0.04, kbol_min=105)
FRAMES = Frames.from_durations([3] * 30, radionuclide="C11")
_BQ_PER_ML_PER_NM = 40_000.0
_WHITE_MATTER_FLOW = 0.5
_DEGREES = [3, 3]
_MAX_VALUES = 2_000_000_000


@dataclass(frozen=True, kw_only=True)
class Movement:
    """A sudden move to a pose that the head then keeps, measured from its pose at the injection."""

    time_min: float
    shift_mm: tuple[float, float, float] = (0, 0, 0)
    rotation_deg: tuple[float, float, float] = (0, 0, 0)

    @property
    def pose(self) -> Array:
        return np.concatenate([self.shift_mm, np.radians(self.rotation_deg)])


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated scan and its truth.

    Attributes
    ----------
    scan : Scan
    labels : ndarray
        1 is the cerebellum; 2 to 5 are the left and right caudate, then the left and right putamen.
    releasing : ndarray of bool
        Where dopamine rises. Empty without a pulse.
    bp_nd : ndarray
        Baseline binding before the scanner's blur.
    poses : ndarray, shape (n_frames, 6)
        The mean translation (mm) and rotation (radians) of each frame.
    """

    scan: Scan
    labels: Array
    releasing: Mask
    bp_nd: Array
    poses: Array
    model: CompetitionModel
    pulses: tuple[Pulse, ...]

    @property
    def cerebellum(self) -> Mask:
        return self.labels == 1

    @property
    def striatum(self) -> Mask:
        return self.labels > 1


def simulate_scan(
    *,
    model: CompetitionModel = BOLUS_INFUSION,
    frames: Frames = FRAMES,
    pulses: Sequence[Pulse] = (),
    site: Site = "patch",
    patch_ml: float = 1.0,
    movements: Sequence[Movement] = (),
    voxel_mm: float = 2.0,
    shape: tuple[int, int, int] | None = None,
    resolution_mm: float = 4.0,
    noise: float = 0.13,
    noise_fwhm_mm: float = 3.0,
    rng: np.random.Generator | int = 0,
) -> Simulation:
    """Simulate a raclopride scan of a head with a 19 mL striatum.

    Parameters
    ----------
    model, frames
        The default is 90 min of bolus plus infusion in 3 min frames, with 4% blood.
    pulses : sequence of Pulse
        The dopamine that the site releases. None makes a null scan.
    site, patch_ml, voxel_mm, shape
        See `Phantom`.
    movements : sequence of Movement
    resolution_mm : float
        FWHM of the scanner's Gaussian blur.
    noise : float
        Relative SD of a striatal voxel in the frame at mid-scan. Elsewhere the variance follows the counts.
    noise_fwhm_mm : float
        FWHM of the Gaussian filter that correlates the noise.
    rng : numpy.random.Generator or int
    """
    if not all(0 <= value <= limit for value, limit in ((noise, 2), (resolution_mm, 30), (noise_fwhm_mm, 30))):
        raise InputError(
            f"noise of {noise:.0%}, correlated over {noise_fwhm_mm:g} mm, at a resolution of {resolution_mm:g} mm "
            "cannot be simulated. Give 0 to 200%, and widths of 0 to 30 mm."
        )
    rng = np.random.default_rng(rng)
    phantom = Phantom(voxel_mm=voxel_mm, shape=shape, site=site, patch_ml=patch_ml, rng=rng)
    if np.prod(phantom.shape) * len(frames) > _MAX_VALUES:
        raise InputError(f"the scan would hold over {_MAX_VALUES:,} values. Use fewer frames or larger voxels.")
    movements = sorted(movements, key=lambda movement: movement.time_min)
    poses = np.array([np.zeros(6), *(movement.pose for movement in movements)])
    changes = np.array([-np.inf, *(movement.time_min for movement in movements), np.inf])
    dwell = np.diff(np.clip(changes, frames.start_min[:, None], frames.end_min[:, None])) / frames.duration_min[:, None]
    maps = [phantom.maps(pose_matrix(pose, phantom.centre_mm)) for pose in poses]
    striata = [_striatal_curves(tissue, model, frames, tuple(pulses)) for tissue in maps]
    grey, white = _tables(model, frames, ())[0].astype(np.float32)

    spacing = np.full(3, voxel_mm)
    blur = gaussian_matrices(phantom.shape, spacing, resolution_mm)
    grain = [m / np.linalg.norm(m, axis=1)[:, None] for m in gaussian_matrices(phantom.shape, spacing, noise_fwhm_mm)]

    def clean(f: int) -> Array:
        volume = np.zeros(len(maps[0]["grey"]), np.float32)
        for share, tissue, striatum in zip(dwell[f].astype(np.float32), maps, striata, strict=True):
            if share:
                volume += tissue["grey"] * (share * grey[f]) + tissue["white"] * (share * white[f])
                volume[tissue["striatum_voxels"]] += share * striatum[:, f]
        return apply_filter(volume.reshape(phantom.shape), blur)

    middle = int(np.argmin(np.abs(frames.mid_min - (frames.start_min[0] + frames.end_min[-1]) / 2)))
    exposure = frames.duration_min * frames.surviving
    variance = noise**2 * clean(middle)[phantom.labels > 1].mean() * exposure[middle] / exposure
    data, streams = np.empty((*phantom.shape, len(frames)), np.float32, order="F"), rng.spawn(len(frames))

    def work(chunk: slice) -> None:
        f, volume = chunk.start, clean(chunk.start)
        # Reconstruction spreads some noise into the air around the head.
        spread = np.sqrt(np.float32(variance[f]) * (np.maximum(volume, 0) + np.float32(0.02) * abs(grey[f])))
        data[..., f] = volume + spread * apply_filter(streams[f].standard_normal(phantom.shape, np.float32), grain)

    run_chunks(work, len(frames), size=1, step="Simulating")
    bp_nd = np.zeros(phantom.shape, np.float32)
    bp_nd.put(maps[0]["striatum_voxels"], model.bp_nd * maps[0]["binding"] * maps[0]["striatum"])
    releasing = phantom.releasing & any(pulse.rise for pulse in pulses)
    scan = Scan(data, phantom.affine, frames)
    return Simulation(scan, phantom.labels, releasing, bp_nd, dwell @ poses, model, tuple(pulses))


def _striatal_curves(tissue: dict[str, Array], model: CompetitionModel, frames: Frames, pulses: tuple) -> Array:
    design = chebvander2d((tissue["flow"] - 1) / UNEVENNESS, (tissue["binding"] - 1) / UNEVENNESS, _DEGREES)
    rest, active = (design @ _tables(model, frames, which)[1] for which in ((), pulses))
    return tissue["striatum"][:, None] * rest + tissue["releasing"][:, None] * (active - rest)


@lru_cache(maxsize=16)
def _tables(model: CompetitionModel, frames: Frames, pulses: tuple[Pulse, ...]) -> tuple[Array, Array]:
    """Grey and white matter curves, and the striatal curve as a polynomial in flow and binding."""
    x, y = (grid.ravel() for grid in np.meshgrid(chebpts1(_DEGREES[0] + 1), chebpts1(_DEGREES[1] + 1)))
    flow, binding = np.append([1, _WHITE_MATTER_FLOW], 1 + UNEVENNESS * x), np.append([0, 0], 1 + UNEVENNESS * y)
    curves = _BQ_PER_ML_PER_NM * model.curves(frames, flow=flow, binding=binding, pulses=pulses)
    return curves[:2], np.linalg.solve(chebvander2d(x, y, _DEGREES), curves[2:])
