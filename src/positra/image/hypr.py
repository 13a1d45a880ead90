"""HYPR-LR denoising."""

from dataclasses import replace

import numpy as np

from positra.core.chunks import run_chunks
from positra.core.errors import InputError
from positra.core.scan import Scan
from positra.image.smoothing import apply_filter, finite


def hypr_lr(scan: Scan, *, box_voxels: int = 3) -> Scan:
    """Denoise each frame with the detail of the whole scan (Christian et al. 2010).

    A frame becomes ``M * K(frame) / K(M)``, where M is the duration-weighted mean image without decay
    correction and K a box filter.

    Parameters
    ----------
    scan : Scan
    box_voxels : int
        The odd width of the box.

    Returns
    -------
    Scan
        A voxel that is not finite in some frame is NaN, and is left out of its neighbours' boxes. Where K(M)
        is under 0.1% of its peak, the frame is only filtered.

    Notes
    -----
    Every curve becomes a rescaled curve of its neighbourhood. That dilutes a small response and correlates
    neighbours, so thresholds for raw images do not apply afterwards.
    """
    if box_voxels < 1 or box_voxels % 2 == 0:
        raise InputError(f"the box is {box_voxels} voxels wide. Give an odd number, such as 3.")
    share = scan.frames.duration_min * scan.frames.surviving
    with np.errstate(invalid="ignore"):
        composite = np.einsum("xyzt,t->xyz", scan.data, (share / share.sum()).astype(np.float32))
    usable = np.isfinite(composite)
    offsets = [np.abs(np.arange(size) - np.arange(size)[:, None]) for size in scan.shape]
    box = [(offset <= box_voxels // 2).astype(np.float32) for offset in offsets]
    blurred, count = apply_filter(finite(composite), box), apply_filter(usable.astype(np.float32), box)
    bright = blurred > 1e-3 * max(blurred.max(), 0)
    detail = np.where(bright, composite, 1) / np.where(bright, blurred, np.maximum(count, 1))
    detail[~usable] = np.nan
    denoised = np.empty(scan.data.shape, np.float32, order="F")

    def work(chunk: slice) -> None:
        frame = np.where(usable, scan.data[..., chunk.start], np.float32(0))
        denoised[..., chunk.start] = detail * apply_filter(frame, box)

    run_chunks(work, len(scan.frames), size=1, step="Denoising")
    return replace(scan, data=denoised)
