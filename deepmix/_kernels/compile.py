"""The one way that kernels are compiled. Import it, and so numba, only where a kernel is needed."""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numba
from numba.extending import is_jitted


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a serial function that releases the GIL, and cache it on disk.

    numba caches beside the source, or else in the user's cache folder. Where neither can be
    written it refuses to cache, and the kernel is then compiled once in each process.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        settings = {"nogil": True, "error_model": "numpy", **options}
        # numba notices changes to a kernel's own file alone, but names its cache by this.
        function.__qualname__ += f"_{_digest_of_imports(function.__module__)}"
        try:
            return numba.njit(cache=True, **settings)(function)
        except RuntimeError:
            return numba.njit(**settings)(function)

    return decorate if function is None else decorate(function)


@cache
def _digest_of_imports(name: str) -> str:
    """A digest of what a module's kernels can take from other files: kernels and constants."""
    digest, package = hashlib.sha256(), name.partition(".")[0]
    queue = [name, __name__]
    for member in queue:  # It grows as more are reached.
        module = sys.modules[member]
        if member != name and module.__spec__ and module.__file__:
            digest.update(module.__spec__.loader.get_data(module.__file__))  # type: ignore[union-attr]
        for key, value in vars(module).items():
            source = value.py_func.__module__ if is_jitted(value) else None
            if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
                source = value.__name__
            elif isinstance(value, int | float):
                digest.update(f"{key}={value}".encode())
            if source and source not in queue:
                queue.append(source)
    return digest.hexdigest()[:8]
