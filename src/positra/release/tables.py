"""Release in a table of regional curves."""

import numpy as np

from positra.core.chunks import run_chunks, serial_blas
from positra.core.curves import Curves
from positra.core.typing import Array
from positra.release.baseline import Design
from positra.release.curve_test import CurveTest, assess_curve
from positra.release.published import published_fit
from positra.release.response import describe_response
from positra.release.results import CurveRelease
from positra.stats.multiple import holm

NOTABLE = 6


@serial_blas()
def detect_in_curves(
    curves: Curves, design: Design, *, method: str, alpha: float, rng: np.random.Generator
) -> CurveRelease:
    """Test every curve, and describe those that are significant or nearest to it."""
    if method == "published":
        tests = [_f_test(design, curve) for curve in curves.values]
    else:
        parts = run_chunks(
            lambda i: [assess_curve(design, curve) for curve in curves.values[i]], len(curves), size=32, step="Testing"
        )
        tests = [test for part in parts for test in part]
    p = np.array([test.p for test in tests])
    corrected = holm(p)
    described = corrected <= alpha
    described[np.argsort(p, kind="stable")[:NOTABLE]] = True
    return CurveRelease(
        detected=bool((corrected <= alpha).any()),
        p_fwe=float(np.fmin.reduce(corrected)),
        answered=bool(np.isfinite(p).any()),
        method=method,
        alpha=alpha,
        frames=curves.frames,
        stimulus_min=design.stimulus_min,
        names=list(curves.names),
        p=p,
        p_fwe_each=corrected,
        misfit=np.array([test.misfit for test in tests]),
        reasons=[test.reason for test in tests],
        responses=[
            describe_response(design, curve, rng) if wanted else None
            for curve, wanted in zip(curves.values, described, strict=True)
        ],
    )


def _f_test(design: Design, curve: Array) -> CurveTest:
    if not np.isfinite(curve).all() or curve.max() <= 0:
        return CurveTest(np.nan, reason="the curve has a missing value or no activity")
    p = float(published_fit(design, curve, curve).p_uncorrected)
    return CurveTest(p, reason="lp-ntPET cannot be fitted to this curve" if np.isnan(p) else "")
