"""Rows in a Dask array. Blocks stay on their workers; only parameters and statistics travel.

Every task is a pure function of the graph and nothing is scattered, so the scheduler can compute
again whatever a lost worker held.
"""

import operator
from functools import reduce
from numbers import Real
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed

from deepmix._engine.rows import Job, JobFactory, Rows
from deepmix._frames import as_array, nan_for_missing

_FAN_IN = 8


class DaskRows(Rows):
    def __init__(self, X: da.Array, weights: Any, *, allow_nan: bool, resident: bool) -> None:
        """``resident`` keeps the chunks on the workers, for the many passes of a fit."""
        super().__init__(X.rechunk({1: -1}) if X.numblocks[1] > 1 else X, allow_nan=allow_nan)
        if resident:
            self.X = self.X.persist()
        if isinstance(weights, Real):
            weights = da.full(self.n_rows, float(weights), chunks=(self.X.chunks[0],))
        if weights is not None:
            weights = with_sizes(_lazy_array(weights))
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

    def total(
        self, make_job: JobFactory, carried: Any = None, progress: bool = False
    ) -> tuple[Any, Any]:
        job, chunks = _build(make_job), _chunks(self.X)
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
        statistics, carries = total.compute()
        return statistics, kept if carries else None

    def map(
        self, make_job: JobFactory, shape: tuple[int, ...], dtype: type, progress: bool = False
    ) -> Any:
        def of_chunk(X: np.ndarray, job: Job, allow_nan: bool) -> np.ndarray:
            return Rows(X, allow_nan=allow_nan).map(lambda: job, shape, dtype)

        layout = {"chunks": (self.X.chunks[0], shape)} if shape else {"drop_axis": 1}
        meta: np.ndarray = np.empty((0, *shape), dtype)
        return self.X.map_blocks(of_chunk, _build(make_job), self.allow_nan, meta=meta, **layout)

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


def as_table(X: Any) -> tuple[da.Array, Any]:
    """A Dask array or DataFrame as an array, and something in memory with the same columns."""
    table = _lazy_array(X)
    if table.ndim != 2 or table.dtype.kind not in "biuf" or 0 in table.shape:
        raise ValueError(
            f"X must be a 2-D array of real numbers with rows and columns; got shape "
            f"{table.shape} and dtype {table.dtype}."
        )
    if isinstance(X, da.Array):
        table = with_sizes(table) if np.isnan(table.shape[1]) else table
        return table, table
    import pandas

    return table, pandas.DataFrame(columns=X.columns)


def _lazy_array(value: Any) -> da.Array:
    """NaN stands for what is masked or null."""
    if hasattr(value, "to_dask_array"):
        float32 = np.all(value.dtypes == np.float32) if value.ndim == 2 else False
        return (value if float32 else value.astype(np.float64)).to_dask_array()
    array = value if isinstance(value, da.Array) else da.asarray(as_array(value, "sample_weight"))
    if not np.ma.isMaskedArray(da.utils.meta_from_array(array)):
        return array
    return array.astype(np.float64).map_blocks(nan_for_missing, meta=np.empty((0,) * array.ndim))


def with_sizes(array: da.Array) -> da.Array:
    """The array with the sizes of its chunks known. The caller's own is left as it is."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _chunks(array: da.Array) -> list[Any]:
    # Optimising the graph of a persisted array loses its chunks in Dask 2025.1.
    return list(array.to_delayed(optimize_graph=False).ravel())


def _build(make_job: JobFactory) -> Delayed:
    return delayed(make_job, name="deepmix-job", pure=False)()


def _total_of_chunk(
    job: Job, X: np.ndarray, weights: Any, carried: Any, allow_nan: bool
) -> tuple[Any, Any]:
    """Whether anything is carried travels with the statistics, so it needs no fetch of its own."""
    statistics, kept = Rows(X, weights, allow_nan=allow_nan).total(lambda: job, carried)
    return (statistics, kept is not None), kept


def _add(*parts: tuple[Any, bool]) -> tuple[Any, bool]:
    present = [sums for sums, _ in parts if sums is not None]  # An empty chunk has no statistics.
    return reduce(operator.add, present) if present else None, any(flag for _, flag in parts)
