"""The one choice between a compiled kernel and its plain numpy reference. It imports no numba."""

import math
import os

JIT_DISABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0")
# Below so many multiply-adds numpy is quick enough, and a small job never has to load numba.
LEAST_WORK = math.inf if JIT_DISABLED else 2**17


def use_kernels(work: float) -> bool:
    """Whether a job of so many multiply-adds is compiled.

    It depends on the job alone, so a result never depends on what the process did before.
    """
    return work >= LEAST_WORK
