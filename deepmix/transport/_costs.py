"""Ground costs that are read a block at a time: a stored matrix, or distances between points."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from deepmix._kernels.switch import use_kernels
from deepmix._spans import spans
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers, read_only

Block = tuple[Integers, Integers, Floats]

# Each metric as a function of the differences of coordinates. All grow with each of them.
_NORMS = {
    "euclidean": lambda steps: np.sqrt(np.einsum("ij,ij->i", steps, steps)),
    "sqeuclidean": lambda steps: np.einsum("ij,ij->i", steps, steps),
    "cityblock": lambda steps: np.abs(steps).sum(axis=1),
    "chebyshev": lambda steps: np.abs(steps).max(axis=1),
}
METRICS = tuple(_NORMS)

_BLOCK_ENTRIES = 1 << 16  # 512 KiB, which stays in cache
_BLOCKS_IN_TASK = 32  # enough work to pay for a thread
_STORED_ENTRIES = 1 << 22  # up to here, storing the distances beats computing them at each sweep
_TILE = 128  # points in a box
_MAGNIFIED_BITS = 400  # Squares of such coordinates leave room for any sum.


class MatrixCosts:
    """The solvers read it and `PointCosts` through the same methods."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    def arrange(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        """Order rows and columns so that, as far as is known, neighbours are alike."""
        return rows, columns

    def take(self, rows: Integers, columns: Integers) -> "Costs":
        if (len(rows), len(columns)) == self.matrix.shape:
            return self
        return MatrixCosts(self.matrix[rows[:, None], columns])

    def dense(self) -> Floats:
        return self.matrix

    def blocks(self, f: Floats, g: Floats) -> Iterator[Block]:
        """Yield rows, columns and their costs: at least every cost under ``f[i] + g[j]``."""
        for part in spans(len(f), len(g), _BLOCK_ENTRIES << 7):
            yield np.arange(len(f))[part], np.arange(len(g)), self.matrix[part]

    def row_transform(self, g: Floats) -> Floats:
        """The largest f with ``f[i] + g[j] <= cost[i, j]``."""
        f = np.empty(len(self.matrix))
        for part in spans(*self.matrix.shape):
            (self.matrix[part] - g).min(axis=1, out=f[part])
        f[f == np.inf] = 0  # with no allowed route, any value will do
        return f

    def column_transform(self, f: Floats) -> Floats:
        least = ((self.matrix[p] - f[p, None]).min(axis=0) for p in spans(*self.matrix.shape))
        g = reduce(np.minimum, least)
        g[g == np.inf] = 0
        return g

    def pairs(self, rows: Integers, columns: Integers) -> Floats:
        """The cost from each of ``rows`` to its counterpart in ``columns``."""
        return self.matrix[rows, columns]

    def allowed_range(self) -> float:
        """How far apart the finite costs lie, or inf if no route is forbidden."""
        allowed = self.matrix < np.inf
        if allowed.all():
            return np.inf
        return float(self.matrix.max(where=allowed, initial=-np.inf)) - float(self.matrix.min())


class PointCosts:
    def __init__(self, x: Floats, y: Floats, metric: str) -> None:
        self.x, self.y, self.metric = x, y, metric

    def magnified(self) -> tuple["PointCosts", int]:
        """The costs times a power of two, and its exponent, so that no square underflows."""
        largest = max(np.abs(self.x).max(), np.abs(self.y).max())
        bits = max(0, _MAGNIFIED_BITS - math.frexp(largest)[1])
        costs = PointCosts(np.ldexp(self.x, bits), np.ldexp(self.y, bits), self.metric)
        return costs, 2 * bits if self.metric == "sqeuclidean" else bits

    def arrange(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        if len(rows) * len(columns) <= _BLOCK_ENTRIES:
            return rows, columns
        return rows[_spatial_order(self.x[rows])], columns[_spatial_order(self.y[columns])]

    def take(self, rows: Integers, columns: Integers) -> "Costs":
        part = PointCosts(self.x[rows], self.y[columns], self.metric)
        return MatrixCosts(part.dense()) if len(rows) * len(columns) <= _STORED_ENTRIES else part

    def dense(self) -> Floats:
        return cdist(self.x, self.y, self.metric)

    def blocks(self, f: Floats, g: Floats) -> Iterator[Block]:
        for tile, least in self._tiles():
            yield from self._split(tile, np.flatnonzero(least - g <= f[tile].max()))

    def row_transform(self, g: Floats) -> Floats:
        f = np.full(len(self.x), np.inf)
        for tile, least in self._tiles():
            # Any one column bounds f from above, and most columns cannot get under that bound.
            least -= g
            best = least.argmin(axis=0, keepdims=True)
            bound = (cdist(self.x[tile], self.y[best], self.metric) - g[best]).max()
            for rows, columns, block in self._split(tile, np.flatnonzero(least <= bound)):
                block -= g[columns]
                f[rows] = np.minimum(f[rows], block.min(axis=1))
        return f

    def column_transform(self, f: Floats) -> Floats:
        return PointCosts(self.y, self.x, self.metric).row_transform(f)

    def _tiles(self) -> Iterator[tuple[Integers, Floats]]:
        """Yield runs of rows, with a lower bound on their cost to each column."""
        coordinates = self.y.T.copy()
        for start in range(0, len(self.x), _TILE):
            tile = np.arange(start, min(start + _TILE, len(self.x)))
            low, high = self.x[tile].min(axis=0), self.x[tile].max(axis=0)
            steps = coordinates - np.clip(coordinates, low[:, None], high[:, None])
            yield tile, _NORMS[self.metric](steps.T) * (1 - 1e-13)

    def _split(self, tile: Integers, columns: Integers) -> Iterator[Block]:
        """Yield the costs from a tile to these columns, in blocks that stay in cache."""
        x = self.x[tile]
        for part in spans(len(columns), len(tile)):
            yield tile, columns[part], self._distances(x, columns[part])

    def _distances(self, x: Floats, columns: Integers) -> Floats:
        if not use_kernels(len(self.x) * len(self.y)):
            return cdist(x, self.y[columns], self.metric)
        from deepmix.transport._distance_kernels import distances

        block = np.empty((len(x), len(columns)))
        distances(x, read_only(self.y), columns, METRICS.index(self.metric), block)
        return block

    def pairs(self, rows: Integers, columns: Integers) -> Floats:
        return _NORMS[self.metric](self.x[rows] - self.y[columns])

    def allowed_range(self) -> float:
        return np.inf


Costs = MatrixCosts | PointCosts


def distance_matrix(x: Floats, y: Floats, metric: str) -> Floats:
    """``cdist``, right even where the squares of the differences would underflow."""
    costs, bits = PointCosts(x, y, metric).magnified()
    matrix = costs.dense()
    return np.ldexp(matrix, -bits, out=matrix)


def sum_over_rows(function: Callable[[slice], Any], n: int, m: int) -> Any:
    """Add up ``function`` of blocks of rows that stay in cache, on threads if there are many."""
    blocks = spans(n, m)
    if len(blocks) <= _BLOCKS_IN_TASK:
        return sum(map(function, blocks))
    errors: Any = np.geterr()  # which a new thread does not inherit

    def add_up(start: int) -> Any:
        with np.errstate(**errors):
            return sum(map(function, blocks[start : start + _BLOCKS_IN_TASK]))

    return sum(thread_map(add_up, range(0, len(blocks), _BLOCKS_IN_TASK), None))


def typical_cost(costs: Floats) -> float:
    """A middling cost, of those that are positive and finite."""
    sample = np.sort(costs[:: (len(costs) >> 7) | 1])
    low, high = sample.searchsorted((5e-324, np.inf))
    return float(sample[(low + high) // 2]) if low < high else 1.0


def _spatial_order(points: Floats) -> Integers:
    """Order points so that each aligned run of 4, 8, 16... is a cell of a k-d tree."""
    places = np.arange(len(points))
    order = places
    for bits in range((len(points) - 1).bit_length(), 2, -1):
        sorted_points, starts, cells = points[order], places[:: 1 << bits], places >> bits
        extent = np.maximum.reduceat(sorted_points, starts)
        extent -= np.minimum.reduceat(sorted_points, starts)
        order = order[np.lexsort((sorted_points[places, extent.argmax(axis=1)[cells]], cells))]
    return order
