"""A picture of any size, restored in overlapping tiles that fade into each other."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product

import numpy as np
from tqdm.auto import tqdm

from deepmix._threads import count_threads, single_threaded_blas
from deepmix.restore._prior import PatchPrior
from deepmix.restore._sweep import Sweeper

TILE = 640  # the longest side, without the margins
MARGIN = 16  # Half of it is thrown away, and over the rest a tile fades into its neighbour.
_MOST_TILES = 8  # in hand at a time, which bounds the memory. Other threads work within them.
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


def restore_tiles(
    restore: Callable[[Sweeper], np.ndarray],
    out: np.ndarray,
    prior: PatchPrior,
    reach: int,
    n_jobs: int | None,
    title: str | None,
) -> None:
    """Add the tiles to the stack ``out``, with weights that sum to 1.

    A blur's ``reach`` widens their margins. A ``title`` shows a progress bar.
    """
    margin = max(MARGIN, 2 * prior.geometry.size) + reach
    downs, acrosses = (_spans(side, margin) for side in out.shape[1:3])
    spans = list(product(range(len(out)), downs, acrosses))
    threads = count_threads(n_jobs)
    outer = min(threads, len(spans), _MOST_TILES)
    lock, abandoned = threading.Lock(), threading.Event()
    n_problems = len(spans) * out.shape[3] // prior.geometry.channels
    bar = tqdm(total=n_problems, desc=title, disable=not title, leave=False, bar_format=_BAR)

    def advance(share: float) -> None:
        if abandoned.is_set():  # Ctrl-C reaches only the main thread, which waits for this one.
            raise InterruptedError
        with lock:
            bar.update(min(share, max(n_problems - bar.n - 1e-9, 0)))

    @single_threaded_blas()
    def work(index: int) -> np.ndarray:
        advance(0)
        plane, (rows, down), (columns, across) = spans[index]
        rng = np.random.default_rng(index % (len(spans) // len(out)))
        sweeper = Sweeper(prior, rng, threads // outer, (plane, rows, columns), advance)
        return restore(sweeper) * np.outer(down, across)[:, :, None]

    with bar, ThreadPoolExecutor(outer) as pool:
        try:
            indices = range(len(spans))
            results = pool.map(work, indices) if outer > 1 else map(work, indices)
            for (plane, (rows, _), (columns, _)), result in zip(spans, results, strict=True):
                out[plane, rows, columns] += result
        finally:
            abandoned.set()


def _spans(side: int, margin: int) -> list[tuple[slice, np.ndarray]]:
    """Along one axis, each tile's pixels and their weights."""
    cuts = np.linspace(0, side, -(-side // max(TILE, 4 * margin)) + 1).astype(int)
    spans = []
    for start, stop in pairwise(cuts):
        span = slice(max(start - margin, 0), min(stop + margin, side))
        places = np.arange(span.start, span.stop) + 0.5
        rising = np.clip(0.5 + (places - start) / MARGIN, start == 0, 1)  # An edge does not fade.
        weights = rising * np.clip(0.5 + (stop - places) / MARGIN, stop == side, 1)
        spans.append((span, weights.astype(np.float32)))
    return spans
