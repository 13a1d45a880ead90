"""Named time-activity curves with their timing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING

import numpy as np

from positra.core.errors import InputError, MaskError
from positra.core.frames import Frames
from positra.core.typing import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Curves:
    """Regional curves, decay-corrected to the injection. ``curves[name]`` is one of them.

    Parameters
    ----------
    values : ndarray, shape (n_curves, n_frames)
    names : sequence of str
    frames : Frames
    unit : str, optional
        None if the source does not state it.
    """

    values: Array
    names: Sequence[str]
    frames: Frames
    _: KW_ONLY
    unit: str | None = None

    def __post_init__(self) -> None:
        values = np.array(self.values, dtype=float, ndmin=2)
        if values.shape != (len(self.names), len(self.frames)):
            raise InputError(
                f"the curves have shape {values.shape}, but there are {len(self.names)} names and "
                f"{len(self.frames)} frames. Give one row per name and one column per frame."
            )
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"{count} curves are named {name!r}. Give each its own name.")
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "names", tuple(self.names))

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Curves: {len(self)} regions, {len(self.frames)} frames>"

    def __getitem__(self, name: str) -> Array:
        return self.values[find_name(name, self.names)]

    def select(self, names: Sequence[str]) -> Curves:
        """The curves with these names."""
        rows = [find_name(name, self.names) for name in names]
        return Curves(self.values[rows], [self.names[i] for i in rows], self.frames, unit=self.unit)

    def to_frame(self) -> pd.DataFrame:
        """One row per frame: ``frame_start`` and ``frame_end`` in seconds, then a column per region."""
        import pandas as pd

        seconds = np.round([self.frames.start_min * 60, self.frames.end_min * 60], 6)
        return pd.DataFrame(np.vstack([seconds, self.values]).T, columns=["frame_start", "frame_end", *self.names])


def find_name(name: str, names: Sequence[str]) -> int:
    """The position of a region's name. Letter case and separators count only where they tell names apart."""
    if name in names:
        return names.index(name)
    matches = [i for i, candidate in enumerate(names) if plain_name(candidate) == plain_name(name)]
    if len(matches) == 1:
        return matches[0]
    nearest = get_close_matches(name, names, n=5, cutoff=0.4) or list(names[:8])
    raise MaskError(f"no region is named {name!r}. Use a name that it lists, such as: {', '.join(nearest)}.")


def plain_name(name: str) -> str:
    """A name without letter case, spaces or punctuation."""
    return "".join(character for character in name.casefold() if character.isalnum())
