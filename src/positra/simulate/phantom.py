"""A head made of ellipsoids, with a striatum of uneven flow and binding."""

from functools import cached_property
from typing import Literal

import numpy as np

from positra.core.errors import InputError
from positra.core.typing import Array, Mask
from positra.image.rigid import transform

Site = Literal["patch", "region", "striatum"]

# Centre and semi-axes in mm. The four parts of the striatum hold 19 mL.
_BRAIN = ((0, -10, 4), (62, 76, 50))
_WHITE_MATTER = ((0, -2, 12), (46, 52, 30))
_CEREBELLUM = ((0, -50, -24), (34, 16, 12))
_STRIATUM = {
    "left_caudate": ((-10.5, 16, 14), (6.5, 14, 10.5)),
    "right_caudate": ((10.5, 16, 14), (6.5, 14, 10.5)),
    "left_putamen": ((-23, 4, 4), (7.5, 16, 11)),
    "right_putamen": ((23, 4, 4), (7.5, 16, 11)),
}
LABELS = dict(enumerate(["cerebellum", *_STRIATUM], start=1))
UNEVENNESS = 0.2
_FIELD_OF_VIEW_MM = (144, 176, 120)
_MAX_VOXELS = 40_000_000


class Phantom:
    """Tissue maps that can be evaluated in any pose, so that movement needs no interpolation.

    Parameters
    ----------
    voxel_mm : float
    shape : (int, int, int), optional
        The default holds the whole head.
    site : "patch", "region" or "striatum"
        Where dopamine can rise: a ball in the left putamen, all of that, or the whole striatum.
    patch_ml : float
    rng : numpy.random.Generator
        Draws the smooth fields by which flow and binding vary, by up to 20% each way.
    """

    def __init__(
        self,
        *,
        voxel_mm: float,
        shape: tuple[int, int, int] | None,
        site: Site,
        patch_ml: float,
        rng: np.random.Generator,
    ) -> None:
        if not (0.5 <= voxel_mm <= 8 and 0 < patch_ml <= 5 and site in ("patch", "region", "striatum")):
            raise InputError(
                f"voxels of {voxel_mm:g} mm with a {patch_ml:g} mL site {site!r} cannot be simulated. Use voxels of "
                "0.5 to 8 mm, a patch of up to 5 mL, and the site 'patch', 'region' or 'striatum'."
            )
        self.shape = shape or tuple(int(np.ceil(side / voxel_mm)) for side in _FIELD_OF_VIEW_MM)
        if min(self.shape) * voxel_mm < 64 or self.shape[1] * voxel_mm < 96 or np.prod(self.shape) > _MAX_VOXELS:
            raise InputError(
                f"a grid of {self.shape} voxels of {voxel_mm:g} mm cannot be simulated. It must span "
                f"64 x 96 x 64 mm, and hold at most {_MAX_VOXELS:,} voxels."
            )
        self.voxel_mm, self.site, self.centre_mm = voxel_mm, site, np.array([0.0, -10.0, 0.0])
        self.affine = np.diag([voxel_mm, voxel_mm, voxel_mm, 1.0])
        self.affine[:3, 3] = self.centre_mm - voxel_mm * (np.array(self.shape) - 1) / 2
        self._points = transform(self.affine, np.indices(self.shape).reshape(3, -1)).astype(np.float32)
        self._waves = rng.normal(scale=2 * np.pi / 80, size=(2, 6, 3)), rng.uniform(0, 2 * np.pi, (2, 6, 1))
        centre = np.array(_STRIATUM["left_putamen"][0]) + rng.uniform(-1, 1, 3) * [1, 5, 2]
        self._patch = (centre, np.full(3, (750 * patch_ml / np.pi) ** (1 / 3)))

    @cached_property
    def labels(self) -> Array:
        """The segmentation at rest; see `LABELS`."""
        labels = np.zeros(self._points.shape[1], np.uint8)
        for label, part in enumerate([_CEREBELLUM, *_STRIATUM.values()], start=1):
            labels[self._share(self._points, part) > 0.5] = label
        return labels.reshape(self.shape)

    @cached_property
    def releasing(self) -> Mask:
        """The voxels of the site at rest."""
        return (self._site_share(self._points).reshape(self.shape) > 0.5) & (self.labels > 1)

    def maps(self, pose: Array) -> dict[str, Array]:
        """Flat maps of each tissue's share of every voxel, for a head moved by the 4 x 4 matrix `pose`.

        ``striatum_voxels`` lists the voxels with any striatum; ``releasing``, ``flow`` and ``binding`` are
        given for those.
        """
        points = transform(np.linalg.inv(pose).astype(np.float32), self._points)
        striatum = np.minimum(sum(self._share(points, part) for part in _STRIATUM.values()), 1)
        white = self._share(points, _WHITE_MATTER)
        voxels = np.flatnonzero(striatum)
        near = points[:, voxels]
        flow, binding = 1 + UNEVENNESS * np.sin(np.cos(self._waves[0] @ near + self._waves[1]).sum(axis=1) / 2)
        return {
            "grey": (self._share(points, _BRAIN) - white) * (1 - striatum),
            "white": white * (1 - striatum),
            "striatum_voxels": voxels,
            "striatum": striatum[voxels],
            "releasing": np.minimum(self._site_share(near), striatum[voxels]),
            "flow": flow,
            "binding": binding,
        }

    def _site_share(self, points: Array) -> Array:
        if self.site == "striatum":
            return np.ones(points.shape[1])
        return self._share(points, self._patch if self.site == "patch" else _STRIATUM["left_putamen"])

    def _share(self, points: Array, ellipsoid: tuple) -> Array:
        """The share of each voxel inside an ellipsoid, from its distance to the surface."""
        centre, axes = (np.array(part, np.float32)[:, None] for part in ellipsoid)
        scaled = (points - centre) / axes
        radius = np.sqrt(np.einsum("in,in->n", scaled, scaled))
        share = (radius < 1).astype(np.float32)
        rim = np.flatnonzero(np.abs(radius - 1) < min(self.voxel_mm / axes.min(), 0.999))
        distance = (radius[rim] - 1) * radius[rim] / np.linalg.norm(scaled[:, rim] / axes, axis=0)
        share[rim] = np.clip(0.5 - distance / self.voxel_mm, 0, 1)
        return share
