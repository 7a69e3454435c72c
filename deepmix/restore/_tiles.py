"""A picture of any size, restored in overlapping tiles that fade into each other."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from tqdm.auto import tqdm

from deepmix._threads import count_threads, single_threaded_blas

TILE = 640  # the longest side, without the margins
MARGIN = 16  # Half of it is thrown away, and over the rest a tile fades into its neighbour.
_MOST_TILES = 8  # in hand at a time, which bounds the memory. Other threads work within them.
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"

Place = tuple[int, slice, slice]  # a plane of the stack, and rows and columns in it


@dataclass(frozen=True)
class Tile:
    place: Place
    rng: np.random.Generator
    n_jobs: int
    advance: Callable[[float], None]  # takes a share of the tile's work


def restore_tiles(
    restore: Callable[[Tile], np.ndarray],
    out: np.ndarray,
    margin: int,
    n_jobs: int | None,
    title: str | None,
) -> None:
    """Add the tiles to the stack ``out``, with weights that sum to 1.

    A ``title`` shows a progress bar.
    """
    downs, acrosses = (_spans(side, margin) for side in out.shape[1:3])
    spans = list(product(range(len(out)), downs, acrosses))
    threads = count_threads(n_jobs)
    outer = min(threads, len(spans), _MOST_TILES)
    lock = threading.Lock()
    abandoned = threading.Event()
    bar = tqdm(total=len(spans), desc=title, disable=not title, leave=False, bar_format=_BAR)

    def advance(share: float) -> None:
        if abandoned.is_set():  # Ctrl-C reaches only the main thread, which waits for this one.
            raise InterruptedError
        with lock:
            bar.update(min(share, max(len(spans) - bar.n - 1e-9, 0)))

    @single_threaded_blas()
    def work(index: int) -> np.ndarray:
        advance(0)
        plane, (rows, down), (columns, across) = spans[index]
        rng = np.random.default_rng(index % (len(spans) // len(out)))
        tile = Tile((plane, rows, columns), rng, threads // outer, advance)
        return restore(tile) * np.outer(down, across)[:, :, None]

    with bar, single_threaded_blas(), ThreadPoolExecutor(outer) as pool:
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
        weights = np.ones(len(places))
        if start > 0:
            weights *= np.clip(0.5 + (places - start) / MARGIN, 0, 1)
        if stop < side:
            weights *= np.clip(0.5 + (stop - places) / MARGIN, 0, 1)
        spans.append((span, weights.astype(np.float32)))
    return spans
