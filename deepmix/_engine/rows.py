"""Rows as a source of blocks. Every pass over the data is a job applied to each block.

A job comes from a picklable factory that holds the model's parameters, so that a cluster ships the
parameters and not the tables derived from them.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from deepmix._repeats import row_weight
from deepmix._threads import thread_map

MAX_MAGNITUDE = 1e100  # Squares of differences, over variances, must stay finite.
_MAX_BLOCK_VALUES = 2**22
_MAX_COMPARED = 2**16  # rows
_MAX_BLOCK_WORK = 2**27  # multiply-adds outside BLAS: a fraction of a second


class Block(NamedTuple):
    X: np.ndarray  # (n, d) in float64. A job must not change it.
    weights: np.ndarray | None
    complete: bool  # no NaN
    carried: Any  # what the last pass left for these rows
    codes: Any = None  # (n, n_variables): the level of each category, if the rows have any

    def total(self, values: np.ndarray) -> float:
        """The weighted sum of one value a row. Rows of weight zero do not count at all."""
        if self.weights is None:
            return float(values.sum())
        return float(self.weights @ np.where(self.weights > 0, values, 0.0))


class Job(Protocol):
    """It may also have ``n_pieces(X)``, to cut a block that would take long."""

    block_rows: int

    def __call__(self, block: Block) -> Any: ...


JobFactory = Callable[[], Job]


class Summed:
    """Adds up a job's one number a row, block by block, with no array of them."""

    def __init__(self, make_job: JobFactory) -> None:
        self.job = make_job()
        self.block_rows = self.job.block_rows
        self.n_pieces = getattr(self.job, "n_pieces", lambda X: 1)

    def __call__(self, block: Block) -> tuple[float, None]:
        return block.total(self.job(block)), None


def pieces_for_missing(X: np.ndarray, n_gaussians: int) -> int:
    """How many blocks to make of rows whose NaN are slow to work round, so that Ctrl-C is heard."""
    n, d = X.shape
    if n * n_gaussians * d**3 < _MAX_BLOCK_WORK or X.dtype.kind != "f" or not np.isnan(X.max()):
        return 1
    n_missing = np.isnan(X).sum(axis=1, dtype=np.float64)
    work = n_gaussians * ((n_missing**3).sum() + n * d * d)
    return min(n, 1 + int(work / _MAX_BLOCK_WORK))


def load_block(X: np.ndarray, weights: np.ndarray | None, carried: Any, allow_nan: bool) -> Block:
    """Copy rows to float64 and check them here, so that no check needs a pass of its own."""
    X = np.array(X, dtype=np.float64, order="C")
    squares = np.vdot(X, X)  # One quick pass clears most blocks.
    complete = not np.isnan(squares)
    if not (complete or allow_nan):
        raise ValueError(
            "X contains NaN, which this model does not take as a missing value. Drop those "
            "rows, or fill them with GaussianMixture(n_components).fit(X).impute(X)."
        )
    if not squares < MAX_MAGNITUDE**2 and np.fmax.reduce(np.abs(X), axis=None) > MAX_MAGNITUDE:
        raise ValueError(
            f"X contains infinity or a value past {MAX_MAGNITUDE:g}. Drop those rows, or rescale."
        )
    if weights is not None:
        weights = np.array(weights, dtype=np.float64)
        if not (np.isfinite(weights).all() and (weights >= 0).all()):
            raise ValueError("sample_weight must be finite and not negative.")
    return Block(X, weights, complete, carried)


class Rows:
    """Rows in memory or in a memory map, never copied whole. Blocks run on threads.

    Blocks depend on the data's shape alone and add up in order, so results do not depend on
    ``n_jobs``.
    """

    def __init__(
        self,
        X: Any,
        weights: Any = None,
        *,
        allow_nan: bool = False,
        n_jobs: int | None = 1,
        codes: Any = None,
    ) -> None:
        self.X, self.weights, self.codes = X, weights, codes
        self.allow_nan, self.n_jobs = allow_nan, n_jobs
        self.n_features: int = X.shape[1]
        self.in_float32: bool = X.dtype == np.float32  # Scores may then use float32 products.

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    def n_positive(self) -> int:
        """How many rows have a weight above zero."""
        return self.n_rows if self.weights is None else int(sum(self._count_positive()))

    def total_weight(self) -> float:
        return float(self.n_rows if self.weights is None else self.weights.sum(dtype=np.float64))

    @cached_property
    def row_weight(self) -> float:
        """The weight that counts as one row. Among very many, copies are not looked for."""
        size = min(_MAX_COMPARED, _MAX_BLOCK_VALUES // self.n_features)
        if self.weights is None and self.n_rows > size:
            return 1.0
        if (mean := self.total_weight() / self.n_positive()) < 1:
            return mean
        block = self.sample(size, 0)
        X = block.X if block.codes is None else np.column_stack([block.X, block.codes])
        return max(1.0, row_weight(X, block.weights, self.n_features))

    @cached_property
    def n_counted(self) -> float:
        """The number of rows that the weights stand for."""
        return self.total_weight() / self.row_weight

    def total(
        self, make_job: JobFactory, carried: Any = None, progress: bool = False
    ) -> tuple[Any, Any]:
        """Add up a job that gives ``(statistics, something to carry to the next pass)``."""
        total, kept = None, {}
        for span, (statistics, carry) in self._apply(make_job(), carried or {}, progress):
            total = statistics if total is None else total + statistics
            if carry is not None:
                kept[span.start, span.stop] = carry
        return total, kept or None

    def map(
        self, make_job: JobFactory, shape: tuple[int, ...], dtype: type, progress: bool = False
    ) -> Any:
        """Join the results of a job that gives an array of ``shape`` for each row."""
        out: np.ndarray = np.empty((self.n_rows, *shape), dtype)
        for span, values in self._apply(make_job(), {}, progress):
            out[span] = values
        return out

    def sample(self, size: int, rng: np.random.Generator | int) -> Block:
        """At most ``size`` rows of positive weight, in memory, whatever the blocks."""
        chosen = self._positive_rows(size, rng)
        block = load_block(*self._take(chosen), None, self.allow_nan)
        return block if self.codes is None else block._replace(codes=self.codes[chosen])

    def of_columns(self, columns: np.ndarray) -> Self:
        narrower = copy(self)
        narrower.X = self.X[:, columns]
        narrower.n_features = narrower.X.shape[1]
        return narrower

    def _positive_rows(self, size: int, rng: np.random.Generator | int) -> np.ndarray:
        counts = [self.n_rows] if self.weights is None else self._count_positive()
        n = sum(counts)
        if n <= size:
            ranks = np.arange(n)
        else:
            ranks = np.sort(np.random.default_rng(rng).choice(n, size, replace=False))
        if n == self.n_rows:
            return ranks
        edges = np.cumsum([0, *counts])
        cuts = np.searchsorted(ranks, edges)
        return self._locate(
            [ranks[a:b] - edge for a, b, edge in zip(cuts, cuts[1:], edges, strict=False)]
        )

    def _count_positive(self) -> list[int]:
        return [int(np.count_nonzero(self.weights[span] > 0)) for span in self._spans(2**20)]

    def _locate(self, ranks: list[np.ndarray]) -> np.ndarray:
        """Row numbers, from the ranks among the positive weights of each counted piece."""
        pieces = zip(self._spans(2**20), ranks, strict=True)
        return np.concatenate([s.start + np.flatnonzero(self.weights[s] > 0)[r] for s, r in pieces])

    def _take(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self.X[chosen], None if self.weights is None else self.weights[chosen]

    def _spans(self, block_rows: int) -> list[slice]:
        n = self.n_rows
        count = -(-n // max(1, min(block_rows, _MAX_BLOCK_VALUES // self.n_features)))
        count += count > 1 and count % 2  # An even count keeps a pair of threads busy to the end.
        return _cut(slice(0, n), min(count, n))

    def _block(self, span: slice, carried: Any) -> Block:
        weights, codes = (a if a is None else a[span] for a in (self.weights, self.codes))
        return load_block(self.X[span], weights, carried, self.allow_nan)._replace(codes=codes)

    def _apply(self, job: Job, carried: dict, progress: bool) -> Iterator[tuple[slice, Any]]:
        def run(span: slice) -> tuple[slice, Any]:
            return span, job(self._block(span, carried.get((span.start, span.stop))))

        spans = self._spans(job.block_rows)
        if hasattr(job, "n_pieces"):
            spans = [piece for span in spans for piece in _cut(span, job.n_pieces(self.X[span]))]
        results = thread_map(run, spans, self.n_jobs)
        return _with_bar(results, self.n_rows) if progress else results


def _cut(span: slice, count: int) -> list[slice]:
    if count == 1:
        return [span]
    start, n = span.start, span.stop - span.start
    step = 64 if n >= 128 * count else 1  # Kernels are quickest on whole vectors of rows.
    edges = [start + n * i // count // step * step for i in range(count)] + [span.stop]
    return [slice(*pair) for pair in pairwise(edges)]


def _with_bar(results: Iterator[tuple[slice, Any]], n_rows: int) -> Iterator[tuple[slice, Any]]:
    from tqdm.auto import tqdm

    with tqdm(total=n_rows, desc="scoring", unit="row", unit_scale=True) as bar:
        for span, values in results:
            yield span, values
            bar.update(span.stop - span.start)
