"""The one set of options for compiled loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with Numba: cached on disk, free of the interpreter lock, and NaN in place of exceptions."""
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))
