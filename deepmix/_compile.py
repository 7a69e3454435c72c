"""The one way that kernels are compiled. Import it, and so numba, only where a kernel is needed."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a serial function that releases the GIL, and cache it on disk.

    numba caches beside the source, or else in the user's cache folder. Where neither can be
    written it refuses to cache, and the kernel is then compiled once in each process.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        settings = {"nogil": True, "error_model": "numpy", **options}
        try:
            return numba.njit(cache=True, **settings)(function)
        except RuntimeError:
            return numba.njit(**settings)(function)

    return decorate if function is None else decorate(function)
