"""Threads for work that releases the GIL, with BLAS held to one thread around them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded before the libraries are listed)

    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    return max((library["num_threads"] for library in _blas().info()), default=joblib.cpu_count())


class _Limit:
    """The BLAS limit is process-wide, so nested and concurrent callers share one."""

    lock = threading.Lock()
    holders = 0
    threads_outside = 1
    restore = ExitStack()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last caller leaves."""
    with _Limit.lock:
        if not _Limit.holders:
            _Limit.threads_outside = _blas_threads()
            _Limit.restore.enter_context(_blas().limit(limits=1))
        _Limit.holders += 1
    try:
        yield
    finally:
        with _Limit.lock:
            _Limit.holders -= 1
            if not _Limit.holders:
                _Limit.restore.close()


def count_threads(n_jobs: int | None) -> int:
    """Integers mean what they do in joblib; None is as many as BLAS would use."""
    if n_jobs is not None:
        return int(joblib.effective_n_jobs(n_jobs))
    with _Limit.lock:
        return _Limit.threads_outside if _Limit.holders else _blas_threads()


def thread_map(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, with only a few results in hand at a time."""
    items = list(items)
    threads = min(count_threads(n_jobs), len(items)) if len(items) > 1 else 1
    with single_threaded_blas():
        if threads <= 1:
            yield from map(function, items)
            return
        pending: deque[Future[Result]] = deque()
        pool = ThreadPoolExecutor(threads)
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
