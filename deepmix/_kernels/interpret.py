"""The switch, for code that is called over and over on small jobs.

One small job ends long before a kernel could be compiled, or even loaded, but thousands do not. So
the work of all such jobs in the process is added up, and the switch is asked about the total.
That suits only callers whose results are the same both ways, to the last bit.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from deepmix._kernels.switch import use_kernels

_STEP_WORK = 4  # It sets the total at about three exact solves of 100 x 100.


class _Total:
    steps = 0


def worth_compiling(n_steps: int) -> bool:
    """Count a job, and say whether to use its kernel. A step is some dozens of lines of Python."""
    _Total.steps += n_steps
    return use_kernels(_Total.steps * _STEP_WORK)


def unless_compiled(kernel: Any, n_steps: int) -> Callable[..., Any]:
    """The kernel, or its source run by Python, for a sequential job that numpy cannot do.

    The source must give the same result both ways, so it may not rely on integers that wrap.
    """
    if worth_compiling(n_steps):
        return kernel
    return np.errstate(all="ignore")(interpreted(kernel))


@cache
def interpreted(kernel: Any) -> Callable[..., Any]:
    """A kernel's Python function, calling those of other kernels in turn."""
    source = getattr(kernel, "py_func", kernel)  # Under NUMBA_DISABLE_JIT it is that already.
    names = dict(source.__globals__)
    for name in source.__code__.co_names:
        if hasattr(names.get(name), "py_func"):
            names[name] = interpreted(names[name])
    return FunctionType(source.__code__, names, argdefs=source.__defaults__)
