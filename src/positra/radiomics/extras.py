"""Features that El Naqa's review (2014) names without formulas, and that IBSI does not define. The steps are ours."""

import math

import numpy as np

from positra.core.typing import Array, Mask
from positra.radiomics.lesion import Lesion
from positra.radiomics.levels import is_flat
from positra.radiomics.mesh import count_cubes, euler_number
from positra.radiomics.spans import framed, moments

SHELLS = 5
_SHAPE = ["shape_eccentricity", "shape_solidity", "shape_euler", "fractal_surface"]
_RADIAL = [*(f"radial_{shell + 1}" for shell in range(SHELLS)), "radial_slope"]
_FIELD = ["mrf_x", "mrf_y", "mrf_z", "mrf_residual"]
_INVARIANTS = [f"moment_{kind}_j{order}" for kind in ("shape", "uptake") for order in (1, 2, 3)]
EXTRA_TAGS = [*_SHAPE, "fractal_uptake", *_RADIAL, *_FIELD, *_INVARIANTS]


def extra_features(lesion: Lesion, morphology: dict[str, float]) -> dict[str, float]:
    """`morphology` holds IBSI's morphological features of the same lesion."""
    mask = framed(lesion.outline)
    shape = [
        math.sqrt(1 - morphology["morph_pca_flatness"] ** 2),
        morphology["morph_vol_dens_conv_hull"],
        euler_number(count_cubes(mask)),
        surface_dimension(mask.view(bool), lesion.spacing),
    ]
    found = dict.fromkeys(EXTRA_TAGS, math.nan) | dict(zip(_SHAPE, shape, strict=True))
    invariants = moment_invariants(lesion.outline_spans, lesion.spacing)
    if len(lesion.values):
        least, most = lesion.values.min(), lesion.values.max()
        found.update(zip(_RADIAL, radial_profile(lesion), strict=True))
        invariants += moment_invariants(lesion.spans, lesion.spacing, np.maximum(lesion.values, 0))
        if not is_flat(least, most):
            image = np.zeros(lesion.shape, np.float32)
            image[lesion.inside] = (lesion.values - lesion.values.mean(dtype=float)) / lesion.values.std(dtype=float)
            found["fractal_uptake"] = uptake_dimension(image, lesion.inside, lesion.spacing)
            found.update(zip(_FIELD, markov_field(image, lesion.inside), strict=True))
    found.update(zip(_INVARIANTS, invariants, strict=False))
    return found


def radial_profile(lesion: Lesion) -> list[float]:
    """Mean uptake in ellipsoidal shells of equal volume, from the core out, over the lesion's; and its slope.

    The shells follow the lesion's own principal axes. The slope is per whole volume, so positive for a cold core.
    """
    _, centre, covariance = moments(lesion.outline_spans, lesion.spacing)
    form = np.linalg.inv(covariance + np.diag(lesion.spacing**2) / 12)  # a voxel's own extent keeps it invertible
    z, y, x = (np.arange(n) * step - at for n, step, at in zip(lesion.shape, lesion.spacing, centre, strict=True))
    z, y = z[:, None, None], y[:, None]
    across = form[0, 0] * z * z + 2 * form[0, 1] * z * y + form[1, 1] * y * y
    radii = (across + (2 * (form[0, 2] * z + form[1, 2] * y) + form[2, 2] * x) * x)[lesion.inside].astype(np.float32)
    edges = np.sort(radii)[np.arange(1, SHELLS) * (len(radii) - 1) // SHELLS] * (1 + 1e-6)
    shell = sum((radii > edge).view(np.uint8) for edge in edges)
    counts, sums = np.bincount(shell, minlength=SHELLS), np.bincount(shell, lesion.values, SHELLS)
    if not counts.all() or sums.sum() <= 0:
        return [math.nan] * len(_RADIAL)
    profile = sums / counts / (sums.sum() / counts.sum())
    return [*profile.tolist(), _slope((np.cumsum(counts) - counts / 2) / counts.sum(), profile)]


def surface_dimension(mask: Mask, spacing: Array) -> float:
    """The box-counting dimension of a mask's border, from boxes of 1, 2 and 4 voxels at every position.

    `mask` has an empty frame. NaN for a lesion that is less than 8 voxels long on some axis.
    """
    if min(mask.shape) < 10 or not _cubic(spacing):
        return math.nan
    some = every = np.pad(mask, 3)
    counts = []
    for size, step in ((1, 1), (2, 1), (4, 2)):
        for axis in range(3):
            (a, b), (c, d) = _pairs(some, axis, step), _pairs(every, axis, step)
            some, every = a | b, c & d
        counts.append((np.count_nonzero(some) - np.count_nonzero(every)) / size**3)
    return -_slope(np.log([1, 2, 4]), np.log(counts))


def uptake_dimension(image: Array, inside: Mask, spacing: Array) -> float:
    """4 - H, for a fractional Brownian field whose mean squared differences grow as the lag to the power 2 H.

    Lags are 1, 2 and 4 voxels along the axes. A smooth image has 3, and white noise 4.
    """
    means = []
    for lag in (1, 2, 4):
        total, count = 0.0, 0
        for axis in range(3):
            both = np.logical_and(*_pairs(inside, axis, lag))
            change = (np.subtract(*_pairs(image, axis, lag)) * both).ravel().astype(float)
            total, count = total + change @ change, count + int(np.count_nonzero(both))
        means.append(total / max(count, 1))
    return 4 - _slope(np.log([1, 2, 4]), np.log(means)) / 2 if all(means) and _cubic(spacing) else math.nan


def markov_field(image: Array, inside: Mask) -> list[float]:
    """A first-order Gaussian Markov random field, by least squares (Chellappa and Chatterjee 1985).

    Each voxel with six neighbours in the lesion is regressed on the sum of its two neighbours along x, y and z.
    Returns the three coefficients, and the share of variance that they leave.
    """
    middle = (slice(1, -1),) * 3
    shifts = [[(*middle[:axis], part, *middle[axis + 1 :]) for part in (slice(None, -2), slice(2, None))]
              for axis in (2, 1, 0)]  # fmt: skip
    interior = np.logical_and.reduce([inside[middle], *(inside[side] for pair in shifts for side in pair)])
    if np.count_nonzero(interior) < 10:
        return [math.nan] * len(_FIELD)
    covariance = np.cov([*((image[a] + image[b])[interior] for a, b in shifts), image[middle][interior]])
    if covariance[3, 3] < 1e-9 or np.linalg.eigvalsh(covariance[:3, :3])[0] < 1e-9:
        return [math.nan] * len(_FIELD)
    coefficients = np.linalg.solve(covariance[:3, :3], covariance[3, :3])
    return [*coefficients.tolist(), max(1 - float(coefficients @ covariance[3, :3] / covariance[3, 3]), 0.0)]


def moment_invariants(spans: Array, spacing: Array, *weights: Array) -> list[float]:
    """The three second-order invariants of Sadjadi and Hall (1980), free of position, rotation, size and brightness."""
    _, _, covariance = moments(spans, spacing, *weights)
    if np.isnan(covariance).any():
        return [math.nan] * 3
    volume = spans[:, 3].sum() * spacing.prod()
    a, b, c = np.linalg.eigvalsh((covariance + np.diag(spacing**2) / 12) / volume ** (2 / 3)).tolist()
    return [a + b + c, a * b + b * c + c * a, a * b * c]


def _pairs(image: Array, axis: int, lag: int) -> tuple[Array, Array]:
    before = (slice(None),) * axis
    return image[(*before, slice(None, -lag))], image[(*before, slice(lag, None))]


def _cubic(spacing: Array) -> bool:
    return bool(spacing.max() < 1.1 * spacing.min())


def _slope(x: Array, y: Array) -> float:
    x = x - x.mean()
    return float(x @ y / (x @ x))
