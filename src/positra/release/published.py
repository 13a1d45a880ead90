"""The published pipeline (Kim et al. 2014): HYPR, lp-ntPET, an F test and a cluster-size threshold."""

import warnings

import numpy as np

from positra.core.errors import FitWarning
from positra.core.scan import Scan
from positra.core.typing import Array
from positra.image.hypr import hypr_lr
from positra.kinetics.ntpet import LpNtPET, ResponseFit
from positra.release.baseline import Design
from positra.release.tissue import Tissue
from positra.stats.clusters import ClusterFinder

CLUSTER_VOXELS = 15
VOXEL_ALPHA = 0.05


def published_fit(design: Design, curves: Array, typical: Array) -> ResponseFit:
    """Non-negative lp-ntPET, weighted by the counts of a typical curve. A fit that fails is NaN, without a warning."""
    model = LpNtPET(
        design.frames,
        reference=design.reference,
        stimulus_min=design.stimulus_min,
        weights=design.weights_of(typical),
        nonnegative=True,
    )
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        return model.fit(curves)


def published_clusters(design: Design, tissue: Tissue) -> tuple[Array, Array, Array]:
    """Each mask voxel's F and cluster label, and each cluster's size, largest first."""
    data = np.full((*tissue.mask.shape, len(design.frames)), np.nan, np.float32)
    data[tissue.surround] = tissue.curves.T
    denoised = hypr_lr(Scan(data, tissue.affine, design.frames)).data[tissue.mask]
    fit = published_fit(design, denoised, denoised.mean(axis=0, dtype=float))
    return fit.f, *ClusterFinder(tissue.mask).label((fit.p_uncorrected < VOXEL_ALPHA).astype(float))
