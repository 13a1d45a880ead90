"""The curves and matrices behind a lesion's features, to look at."""

from typing import NamedTuple

import numpy as np

from positra.core.typing import Array, Mask
from positra.core.volume import Volume
from positra.radiomics.features import grey_levels
from positra.radiomics.lesion import as_drawn, prepare, upright
from positra.radiomics.levels import grey_binning
from positra.radiomics.settings import RadiomicsSettings
from positra.radiomics.texture import count_textures


class Views(NamedTuple):
    """`intensities` are those that 100%, 99%, ... 0% of the volume reach. `cooccurrence` is 3D and sums to 1."""

    intensities: Array
    cooccurrence: Array


def lesion_views(volume: Volume, mask: Mask, settings: RadiomicsSettings) -> Views | None:
    """None if resampling and re-segmentation leave no voxel."""
    source = upright(volume, mask)
    if (lesion := prepare(source, as_drawn(source), settings)) is None or not len(lesion.values):
        return None
    levels = grey_levels(lesion.values, grey_binning(settings, volume.unit))
    pairs = next(count_textures(lesion, *levels, by_slice=False, zones=False)).pairs[-1]
    shares = (pairs + pairs.T) / max(2 * pairs.sum(dtype=float), 1)
    return Views(np.quantile(np.sort(lesion.values), np.linspace(0, 1, 101)), shares.astype(np.float32))
