"""IBSI's morphological features."""

import math

import numpy as np
from scipy.linalg.lapack import dsyev
from scipy.special import elliprg

from positra.core.chunks import run_chunks
from positra.radiomics.enclosing import smallest_box, smallest_ellipsoid
from positra.radiomics.hull import convex_hull, diameter
from positra.radiomics.lesion import Lesion
from positra.radiomics.levels import is_flat
from positra.radiomics.mesh import count_cubes, volume_and_area
from positra.radiomics.spans import framed, moments

MORPH_TAGS = [
    f"morph_{name}"
    for name in (
        *("volume", "vol_approx", "area_mesh", "av", "comp_1", "comp_2", "sph_dispr", "sphericity", "asphericity"),
        *("com", "diam", "pca_maj_axis", "pca_min_axis", "pca_least_axis", "pca_elongation", "pca_flatness"),
        *(f"{kind}_dens_{body}" for body in ("aabb", "ombb", "aee", "mvee", "conv_hull") for kind in ("vol", "area")),
        "integ_int",
    )
]
SPATIAL_TAGS = ["morph_moran_i", "morph_geary_c"]


def morphology(lesion: Lesion) -> dict[str, float]:
    mask, spacing, voxel = framed(lesion.outline), lesion.spacing, lesion.spacing.tolist()
    volume, area = volume_and_area(count_cubes(mask), spacing)
    count, centre, covariance = moments(lesion.outline_spans, spacing)
    total, weighted, _ = moments(lesion.spans, spacing, lesion.values)
    hull = convex_hull(mask, lesion.outline_spans, spacing)
    # LAPACK's own routine: for 3 by 3, NumPy's checks round it would be a twentieth of a small lesion's time.
    (variances, axes, _), (curvatures, *_) = dsyev(covariance), dsyev(smallest_ellipsoid(hull.points), compute_v=0)
    variances, curvatures, sample = variances.tolist(), curvatures.tolist(), count / max(count - 1, 1)
    # An axis that is this much shorter than a voxel is the rounding error of a lesion that has none.
    least, minor, major = (4 * math.sqrt(v * sample) if v > 1e-9 * voxel[0] ** 2 else 0.0 for v in variances)
    depth, height, width = (size * step for size, step in zip(lesion.shape, voxel, strict=True))
    upright_box = depth * height * width, 2 * (depth * height + height * width + width * depth)
    bodies = (
        upright_box,
        min(upright_box, smallest_box(hull.points, hull.faces, axes.T.copy())),
        _ellipsoid(major / 2, minor / 2, least / 2),
        _ellipsoid(*(curvature**-0.5 for curvature in curvatures)),
        (hull.volume, hull.area),
    )
    sphericity = (36 * math.pi * volume**2) ** (1 / 3) / area
    found = [volume, count * math.prod(voxel), area, area / volume, volume / math.sqrt(math.pi * area**3)]
    found += [
        sphericity**3,
        1 / sphericity,
        sphericity,
        1 / sphericity - 1,
        math.dist(centre.tolist(), weighted.tolist()),
    ]
    found += [diameter(hull.points), major, minor, least, minor / (major or math.nan), least / (major or math.nan)]
    found += [share for body in bodies for share in (volume / body[0], area / body[1])]
    return dict(zip(MORPH_TAGS, [*found, volume * total / (len(lesion.values) or math.nan)], strict=True))


def _ellipsoid(a: float, b: float, c: float) -> tuple[float, float]:
    """Volume and area, for semi-axes in falling order.

    The area is the sum of IBSI's Legendre series, as Carlson's elliptic integral. That series is exact for a
    sphere only, and 4% low for IBSI's digital phantom, but the reference values rest on it.
    """
    if not a * b * c:
        return math.nan, math.nan
    return 4 * math.pi * a * b * c / 3, 4 * math.pi * b * float(elliprg(a * a, b * b, c * c))


def autocorrelation(lesion: Lesion) -> dict[str, float]:
    """Moran's I and Geary's C over all pairs of voxels, weighted by inverse distance.

    A sum over pairs is a convolution with that weight, so Parseval's theorem gives it from Fourier transforms, to
    the rounding of single precision.
    """
    from scipy import fft

    if is_flat(lesion.values.min(), lesion.values.max()):
        return dict.fromkeys(SPATIAL_TAGS, math.nan)
    offsets = lesion.values - lesion.values.mean(dtype=float)
    offsets /= offsets.std()
    halves = [fft.next_fast_len(size, real=True) for size in lesion.shape]
    z, y, x = (
        np.arange(n + 1, dtype=np.float32) * step for n, step in zip(halves, lesion.spacing.tolist(), strict=True)
    )
    weights = np.sqrt(z[:, None, None] ** 2 + y[:, None] ** 2 + x**2)
    weights[0, 0, 0] = np.inf
    spectrum = fft.dctn(np.reciprocal(weights, out=weights), type=1, overwrite_x=True)  # the weight is even
    spectrum[1:-1] *= 2  # for the mirrored half of the real transform
    mirror = [np.minimum(np.arange(2 * half), 2 * half - np.arange(2 * half)) for half in halves[1:]]
    image, partial = np.zeros(lesion.shape, np.float32), []
    for values in (1, offsets, offsets * offsets):
        image[lesion.inside] = values
        partial.append(fft.rfft(image, 2 * halves[0], axis=0))

    def summed(part: slice) -> list[float]:
        ones, first, second = (
            fft.fft(fft.fft(image[part], 2 * halves[2], axis=2), 2 * halves[1], axis=1) for image in partial
        )
        weight = spectrum[part].take(mirror[0], axis=1).take(mirror[1], axis=2)
        reach = weight * ones
        return [float(np.vdot(a, b).real) for a, b in ((reach, ones), (weight * first, first), (reach, second))]

    size = max(10_000 // (halves[1] * halves[2]), 1)
    total, products, squares = np.sum(run_chunks(summed, len(spectrum), size=size, step="Autocorrelation"), axis=0)
    geary = (1 - 1 / len(offsets)) * (squares - products) / total
    return {"morph_moran_i": float(products / total), "morph_geary_c": float(geary)}
