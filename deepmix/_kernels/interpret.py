"""Kernels run by Python, for jobs that end long before a compile would."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from numba.extending import is_jitted

_LARGEST_JOB = 10_000  # in items, each of which takes Python some tens of microseconds
_OVERHEAD = 500


class _Allowance:
    """Once Python has spent about a third of the time of a compile, compiling is the better bet."""

    items = 40_000


def unless_compiled(kernel: Any, n_items: int) -> Callable[..., Any]:
    """The kernel, or its source run by Python where that spares a small job a compile.

    The source must give the same result both ways, so it may not rely on integers that wrap.
    """
    if kernel.signatures or n_items > min(_LARGEST_JOB, _Allowance.items) or _is_cached(kernel):
        return kernel
    _Allowance.items -= n_items + _OVERHEAD
    return np.errstate(all="ignore")(interpreted(kernel))


@cache
def interpreted(kernel: Any) -> Callable[..., Any]:
    """A kernel's Python function, calling those of other kernels in turn."""
    source = kernel.py_func
    names = dict(source.__globals__)
    for name in source.__code__.co_names:
        if name in names and is_jitted(names[name]):
            names[name] = interpreted(names[name])
    return FunctionType(source.__code__, names, argdefs=source.__defaults__)


def _is_cached(kernel: Any) -> bool:
    folder, source = kernel.stats.cache_path, Path(kernel.py_func.__code__.co_filename)
    if folder is None or not source.exists():
        return False
    indices = Path(folder).glob(f"{source.stem}.{kernel.py_func.__qualname__}-*.nbi")
    return any(index.stat().st_mtime >= source.stat().st_mtime for index in indices)
