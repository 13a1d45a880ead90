"""Release in an image: the local and the widespread test together."""

from typing import Any

import numpy as np

from positra.core.chunks import serial_blas
from positra.core.scan import Scan
from positra.core.typing import Array
from positra.image.rigid import transform
from positra.release.baseline import Design
from positra.release.curve_test import assess_curve
from positra.release.local_test import FEWEST_VOXELS, assess_voxels, outline
from positra.release.published import published_clusters
from positra.release.response import describe_response
from positra.release.results import LOCAL_SHARE, Cluster, ImageRelease
from positra.release.tissue import Tissue

_MOST_DESCRIBED = 100


@serial_blas()
def detect_in_image(
    scan: Scan,
    tissue: Tissue,
    design: Design,
    *,
    method: str,
    alpha: float,
    rotations: int,
    cluster_voxels: int,
    rng: np.random.Generator,
) -> ImageRelease:
    """Run one method on the tissue, and describe each region that it finds."""
    outcome: dict[str, Any] = {"p_local": np.nan, "p_widespread": np.nan, "limits": [], "answered": True}
    outcome |= {"null_mass": np.empty(0), "observed_mass": np.empty(0)}
    if method == "published":
        statistic, labels, sizes = published_clusters(design, tissue)
        found = [("local", np.nan)] * int((sizes >= cluster_voxels).sum())
        labels = np.where(labels <= len(found), labels, 0)
    else:
        statistic, labels, found = _calibrated(design, tissue, alpha, rotations, rng, outcome)

    points, regions = transform(tissue.affine, np.array(np.nonzero(tissue.mask))), []
    for number, (kind, p) in enumerate(found, start=1):
        members, region = np.flatnonzero(labels == number), np.zeros(tissue.mask.shape, bool)
        region[tissue.mask] = labels == number
        peak = members[np.nan_to_num(statistic[members]).argmax()]
        regions.append(
            Cluster(
                kind=kind,
                p_fwe=p,
                voxels=len(members),
                volume_ml=len(members) * scan.voxel_ml,
                position_mm=points[:, peak] if kind == "local" else points[:, members].mean(axis=1),
                peak_statistic=float(statistic[peak]) if kind == "local" else np.nan,
                response=describe_response(design, tissue.mean(region), rng) if number <= _MOST_DESCRIBED else None,
            )
        )

    def as_image(values: Array, fill: Any, dtype: type) -> Array:
        image: Array = np.full(scan.shape, fill, dtype)
        image[tissue.box][tissue.mask] = values
        return image

    return ImageRelease(
        detected=bool(regions),
        p_fwe=float(np.fmin(outcome["p_local"], outcome["p_widespread"])),
        method=method,
        alpha=alpha,
        frames=scan.frames,
        stimulus_min=design.stimulus_min,
        labels=as_image(labels, 0, np.int32),
        regions=regions,
        tested=as_image(np.ones(len(labels)), False, bool),
        statistic=as_image(statistic, np.nan, np.float32),
        mean_response=None if regions else describe_response(design, tissue.mean(tissue.mask), rng),
        motion=tissue.motion,
        cluster_voxels=cluster_voxels,
        **outcome,
    )


def _calibrated(
    design: Design, tissue: Tissue, alpha: float, rotations: int, rng: np.random.Generator, outcome: dict[str, Any]
) -> tuple[Array, Array, list[tuple[str, float]]]:
    """Each voxel's z and label, and each region's kind and corrected p. Notes the rest in `outcome`."""
    local = assess_voxels(design, tissue, rotations=rotations, rng=rng)
    found: list[tuple[str, float]] = []
    if local is None:
        z, labels = np.full(tissue.mask.sum(), np.nan), np.zeros(tissue.mask.sum(), np.int32)
        outcome["limits"].append(f"Local release was not tested: that needs {FEWEST_VOXELS} voxels and 10 frames.")
    else:
        corrected = np.minimum(local.p / LOCAL_SHARE, 1)
        found = [("local", float(p)) for p in corrected if p <= alpha]
        z, labels = local.z, outline(local, len(found), tissue)
        outcome |= {"p_local": corrected.min(initial=1), "null_mass": local.null_mass, "observed_mass": local.mass}

    share, wide = 1 - LOCAL_SHARE if local else 1, assess_curve(design, tissue.steady_mean(tissue.mask))
    outcome["p_widespread"], outcome["answered"] = float(np.minimum(wide.p / share, 1)), bool(local or not wide.reason)
    if wide.reason:
        outcome["limits"].append(f"Widespread release was not tested on the mask's mean curve: {wide.reason}.")
    if outcome["p_widespread"] <= alpha and (not found or _also_elsewhere(design, tissue, labels > 0, alpha * share)):
        found.append(("widespread", outcome["p_widespread"]))
        labels[labels == 0] = len(found)
    return z, labels, found


def _also_elsewhere(design: Design, tissue: Tissue, clustered: Array, alpha: float) -> bool:
    """Whether the mean curve still responds away from the local clusters, which can lower it by themselves."""
    near = np.zeros(tissue.mask.shape, bool)
    near[tissue.mask] = clustered
    rest = tissue.mask & ~near & (tissue.blur(near, 8.0) < 0.05)
    return bool(rest.sum() >= FEWEST_VOXELS and assess_curve(design, tissue.steady_mean(rest)).p <= alpha)
