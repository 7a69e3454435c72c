"""Rows in a Dask array. Blocks stay on their workers; only plans and statistics travel.

Every task is a pure function of the graph and nothing is scattered, so the scheduler can compute
again whatever a lost worker held.
"""

import operator
from functools import reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed

from deepmix.mixture._rows import Job, Plan, Rows

_FAN_IN = 8


class DaskRows(Rows):
    def __init__(self, X: da.Array, weights: Any, *, allow_nan: bool, resident: bool) -> None:
        """``resident`` keeps the chunks on the workers, for the many passes of a fit."""
        super().__init__(X.rechunk({1: -1}) if X.numblocks[1] > 1 else X, allow_nan=allow_nan)
        if resident:
            self.X = self.X.persist()
        if weights is not None:
            weights = with_sizes(da.asarray(weights))
            if weights.shape != (self.n_rows,):
                raise ValueError(
                    f"sample_weight must have shape ({self.n_rows},); got {weights.shape}."
                )
            self.weights = weights.rechunk((self.X.chunks[0],))
            if resident:
                self.weights = self.weights.persist()

    @property
    def n_rows(self) -> int:
        self.X = with_sizes(self.X)
        return int(self.X.shape[0])

    def total(self, plan: Plan, carried: Any = None, progress: bool = False) -> tuple[Any, Any]:
        job, chunks = _build(plan), _chunks(self.X)
        nothing = [None] * len(chunks)
        weights = nothing if self.weights is None else _chunks(self.weights)
        results = [
            delayed(_total_of_chunk, nout=2)(job, *parts, self.allow_nan)
            for parts in zip(chunks, weights, carried or nothing, strict=True)
        ]
        sums = [result[0] for result in results]
        while len(sums) > 1:
            sums = [delayed(_add)(*sums[i : i + _FAN_IN]) for i in range(0, len(sums), _FAN_IN)]
        total, *kept = dask.persist(sums[0], *(result[1] for result in results))
        return total.compute(), kept

    def map(self, plan: Plan, shape: tuple[int, ...], dtype: type, progress: bool = False) -> Any:
        job = _build(plan)
        return da.concatenate(
            [
                da.from_delayed(
                    delayed(_map_chunk)(job, chunk, shape, dtype, self.allow_nan),
                    (length, *shape),
                    dtype,
                )
                for chunk, length in zip(_chunks(self.X), self.X.chunks[0], strict=True)
            ]
        )

    def _count_positive(self) -> list[int]:
        return list(dask.compute(*((chunk > 0).sum() for chunk in _chunks(self.weights))))

    def _locate(self, ranks: list[np.ndarray]) -> np.ndarray:
        starts = np.cumsum([0, *self.weights.chunks[0][:-1]])
        pieces = zip(starts, _chunks(self.weights), ranks, strict=True)
        return np.concatenate(
            dask.compute(*(delayed(np.flatnonzero)(w > 0)[r] + start for start, w, r in pieces))
        )

    def _take(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        edges = np.cumsum([0, *self.X.chunks[0]])
        parts = np.split(chosen, np.searchsorted(chosen, edges[1:-1]))

        def gather(array: da.Array) -> np.ndarray:
            pieces = zip(_chunks(array), parts, edges, strict=False)
            return np.concatenate(dask.compute(*(c[p - edge] for c, p, edge in pieces if len(p))))

        return gather(self.X), None if self.weights is None else gather(self.weights)


def with_sizes(array: da.Array) -> da.Array:
    """The array with the sizes of its chunks known. The caller's own is left as it is."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _chunks(array: da.Array) -> list[Any]:
    # Optimising the graph of a persisted array loses its chunks in Dask 2025.1.
    return list(array.to_delayed(optimize_graph=False).ravel())


def _build(plan: Plan) -> Delayed:
    return delayed(plan, name="deepmix-job", pure=False)()


def _total_of_chunk(
    job: Job, X: np.ndarray, weights: Any, carried: Any, allow_nan: bool
) -> tuple[Any, Any]:
    return Rows(X, weights, allow_nan=allow_nan).total(lambda: job, carried)


def _map_chunk(
    job: Job, X: np.ndarray, shape: tuple[int, ...], dtype: type, allow_nan: bool
) -> np.ndarray:
    return Rows(X, allow_nan=allow_nan).map(lambda: job, shape, dtype)


def _add(*parts: Any) -> Any:
    present = [part for part in parts if part is not None]  # An empty chunk has no statistics.
    return reduce(operator.add, present) if present else None
