"""Threads for work that releases the GIL, with BLAS held to one thread around them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from deepmix._checks import check_jobs

Item = TypeVar("Item")
Result = TypeVar("Result")

_LEAST_PART = 2**24  # multiply-adds, that pay for a thread
_idle_jobs: ContextVar[int | None] = ContextVar("idle_jobs", default=1)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded before the libraries are listed)

    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    counts = [library.num_threads or 1 for library in _blas().lib_controllers]
    return max(counts) if counts else joblib.cpu_count()


_lock = threading.RLock()
_limits: dict[int, tuple[int, ExitStack]] = {}  # by thread: the count before, and how to restore it


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, unless it is there already.

    The thread that sets the limit also lifts it, since threadpoolctl ignores any other. With MKL
    and OpenMP, each thread has a limit of its own.
    """
    me, restore = threading.get_ident(), ExitStack()
    try:
        with _lock:
            if me not in _limits and (before := _blas_threads()) > 1:
                _limits[me] = before, restore
                restore.callback(_limits.pop, me)
                restore.enter_context(_blas().limit(limits=1))
        yield
    finally:
        with _lock:
            restore.close()


def _after_fork_in_child() -> None:
    """Only the thread that forked lives on, so it lifts the limits of the others."""
    _lock.release()
    for thread in _limits.keys() - {threading.get_ident()}:
        _limits[thread][1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork_in_child
    )


def count_threads(n_jobs: int | None) -> int:
    """Integers mean what they do in joblib; None is as many as BLAS would use."""
    check_jobs(n_jobs)
    # joblib's own count is of processes, which a pool's worker cannot start.
    if n_jobs is not None:
        return int(n_jobs) if n_jobs > 0 else max(joblib.cpu_count() + 1 + int(n_jobs), 1)
    with _lock:
        return max(before for before, _ in _limits.values()) if _limits else _blas_threads()


@contextmanager
def _plain_interrupts() -> Iterator[None]:
    """numba wraps a Ctrl-C that arrives while a kernel hands back its arrays in SystemErrors."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Generator[Result, None, None]:
    """Yield ``function(item)`` in order, with only a few results in hand at a time."""
    items = list(items)
    threads = min(count_threads(n_jobs), len(items)) if len(items) > 1 else 1
    with single_threaded_blas(), _plain_interrupts():
        if len(items) == 1:
            with lending_threads(n_jobs):
                result = function(items[0])
            yield result
            return
        if threads <= 1:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        pool, limited = ThreadPoolExecutor(threads), single_threaded_blas()(function)
        try:
            for item in items:
                pending.append(pool.submit(limited, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def lending_threads(n_jobs: int | None) -> Iterator[None]:
    """Let `in_parts` use so many threads, where this thread calls it."""
    token = _idle_jobs.set(n_jobs)
    try:
        yield
    finally:
        _idle_jobs.reset(token)


def in_parts(function: Callable[[slice], None], count: int, work_each: float) -> None:
    """Call ``function`` on slices of ``range(count)``: one for each idle thread, if that pays."""
    n_parts = min(count, int(count * work_each / _LEAST_PART))
    n_parts = min(n_parts, count_threads(_idle_jobs.get())) if n_parts > 1 else 1
    if n_parts < 2:
        return function(slice(0, count))
    parts = [slice(count * i // n_parts, count * (i + 1) // n_parts) for i in range(n_parts)]
    list(thread_map(function, parts, _idle_jobs.get()))
