"""Errors and warnings. A message names the cause, shows the values and gives the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The input cannot be analysed as it stands."""


class FrameTimingError(InputError):
    """Frame times are inconsistent, or do not suit the analysis."""


class UnitError(InputError):
    """A unit or radionuclide is missing or unknown."""


class MaskError(InputError):
    """A region is empty, misplaced or not found."""


class InputWarning(UserWarning):
    """The input had a fault with only one possible reading, and that reading was taken."""


class FitWarning(UserWarning):
    """Some curves could not be fitted, or reached a bound."""


@contextmanager
def blame(source: object) -> Iterator[None]:
    """Put the name of `source` in front of any `InputError` raised in the block."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from None
