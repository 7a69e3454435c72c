"""The one choice between a compiled kernel and its plain numpy reference."""

# Below so many multiply-adds numpy is quick enough, and a small job never has to load numba.
LEAST_WORK = 2**17


def use_kernels(work: float) -> bool:
    """Whether a job of so many multiply-adds is compiled.

    It depends on the job alone, so a result never depends on what the process did before.
    """
    return work >= LEAST_WORK and not _is_switched_off()


def _is_switched_off() -> bool:
    from numba import config

    return bool(getattr(config, "DISABLE_JIT"))  # noqa: B009  (numba sets it as it runs)
