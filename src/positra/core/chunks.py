"""The one runner that spreads work over threads."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from positra.core.errors import InputError

Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]

_settings: ContextVar[tuple[int | None, Progress | None]] = ContextVar("execution", default=(None, None))
_thread = threading.local()


@contextmanager
def execution(*, workers: int | None = None, progress: Progress | None = None) -> Iterator[None]:
    """Set how the analyses in a block run. Their results do not depend on it.

    Parameters
    ----------
    workers : int, optional
        Threads to use. The default is every core that the process may run on.
    progress : callable, optional
        Called as ``progress(step, done, total)`` while a step advances.
    """
    if workers is not None and workers < 1:
        raise InputError(f"the number of workers is {workers}. Give 1 or more.")
    token = _settings.set((workers, progress))
    try:
        yield
    finally:
        _settings.reset(token)


def run_chunks(work: Callable[[slice], Result], total: int, *, size: int, step: str) -> list[Result]:
    """Call `work` on consecutive slices of ``range(total)`` and return its results in order.

    The slices depend on `size` alone, so results are the same for any number of workers. `work` gains
    from threads only where it releases the interpreter lock, as NumPy and ``nogil`` kernels do.
    """
    workers, progress = _settings.get()
    chunks = [slice(first, min(first + size, total)) for first in range(0, total, size)]
    if getattr(_thread, "busy", False):  # called from within a chunk, so the cores are taken already
        return [work(chunk) for chunk in chunks]
    workers = min(workers or _cores(), len(chunks))
    results = []

    def alone(chunk: slice) -> Result:
        _thread.busy = len(chunks) > 1
        try:
            return work(chunk)
        finally:
            _thread.busy = False

    with serial_blas(), ThreadPoolExecutor(max(workers, 1)) as pool:
        for chunk, result in zip(chunks, (pool.map if workers > 1 else map)(alone, chunks), strict=True):
            results.append(result)
            if progress:
                progress(step, chunk.stop, total)
    return results


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, where chunks fill the cores or matrices are too small to gain from more."""
    with _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()
