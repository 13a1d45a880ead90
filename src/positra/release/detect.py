"""The entry point of release detection."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from positra.core.curves import Curves, find_name
from positra.core.errors import InputError, MaskError
from positra.core.scan import Scan
from positra.kinetics.model import check_reference
from positra.kinetics.responses import check_stimuli
from positra.release.baseline import Design
from positra.release.images import detect_in_image
from positra.release.published import CLUSTER_VOXELS
from positra.release.results import LOCAL_SHARE, CurveRelease, ImageRelease
from positra.release.tables import detect_in_curves
from positra.release.tissue import extract_tissue

Method = Literal["calibrated", "published"]
MAX_ROTATIONS = 100_000


@overload
def detect_release(data: Scan, **options: Any) -> ImageRelease: ...
@overload
def detect_release(data: Curves, **options: Any) -> CurveRelease: ...
def detect_release(  # type: ignore[misc]
    data: Scan | Curves,
    *,
    reference: ArrayLike | str,
    mask: ArrayLike | Sequence[str] | None = None,
    stimulus_min: ArrayLike,
    method: Method = "calibrated",
    alpha: float = 0.05,
    correct_motion: bool = True,
    rotations: int = 1999,
    cluster_voxels: int = CLUSTER_VOXELS,
    rng: np.random.Generator | int = 0,
) -> ImageRelease | CurveRelease:
    """Test whether a challenge released a neurotransmitter that displaced the tracer.

    Parameters
    ----------
    data : Scan or Curves
    reference : ndarray of bool, or str or array_like of shape (n_frames,)
        A region without specific binding: an image for a scan; a name or a curve for curves.
    mask : ndarray of bool, or sequence of str
        Where to look: an image for a scan; names for curves, by default all but the reference.
    stimulus_min : float or sequence of float
        When each challenge began, in minutes after injection.
    method : "calibrated" or "published"
        The default holds its error rate on the data at hand. "published" is HYPR, lp-ntPET, an F test and a
        cluster size (for curves, the F test alone), and does not.
    alpha : float
        The accepted chance of any false alarm.
    correct_motion : bool
        Estimate head motion and realign the frames.
    rotations : int
        The size of the local test's null distribution.
    cluster_voxels : int
        The smallest cluster that the published method keeps.
    rng : numpy.random.Generator or int

    Returns
    -------
    ImageRelease or CurveRelease
        Both have ``detected``, ``significant``, ``p_fwe`` and ``methods()``.

    Notes
    -----
    Noise must be independent between frames, so do not smooth or denoise across time first.
    """
    if not isinstance(data, Scan | Curves):
        raise InputError(f"the data are a {type(data).__name__}. Give a Scan or Curves, as from load_pet.")
    if method not in ("calibrated", "published"):
        raise InputError(f"the method {method!r} is unknown. Use 'calibrated' or 'published'.")
    if not 0 < alpha <= 0.5 or cluster_voxels < 1:
        raise InputError(f"alpha is {alpha} and the cluster size {cluster_voxels}. Give 0 to 0.5, and 1 or more.")
    stimuli, rng = check_stimuli(data.frames, stimulus_min), np.random.default_rng(rng)

    if isinstance(data, Curves):
        names = list(data.names if mask is None else data.select(np.atleast_1d(mask).tolist()).names)
        if isinstance(reference, str):
            own = data.names[find_name(reference, data.names)]
            names, reference = [name for name in names if name != own], data[own]
        if not names:
            raise MaskError("there is no curve to test beside the reference. Give at least one more region.")
        design = Design(data.frames, check_reference(reference, data.frames), stimuli)
        return detect_in_curves(data.select(names), design, method=method, alpha=alpha, rng=rng)

    if mask is None:
        raise MaskError("no mask says where to look for release. Give one, such as the striatum.")
    if not (fewest := int(np.ceil(1 / (alpha * LOCAL_SHARE)))) <= rotations <= MAX_ROTATIONS:
        raise InputError(f"there are {rotations} rotations. At alpha {alpha:g}, give {fewest:,} to {MAX_ROTATIONS:,}.")
    tissue = extract_tissue(data, reference, mask, stimuli[0], correct_motion)
    design = Design(data.frames, tissue.reference, stimuli)
    return detect_in_image(
        data, tissue, design, method=method, alpha=alpha, rotations=rotations, cluster_voxels=cluster_voxels, rng=rng
    )
