"""Kernels that bound the Word Mover's Distance from below, by feasible potentials.

Any potentials with ``u[j] + v[i] <= cost[j, i]`` give a bound, so they may be found roughly: in
float32, by a few Sinkhorn steps with a polynomial for the exponential. Two sweeps then make them
feasible. The first sweeps, from zero, already give at least the relaxed distance.
"""

import numpy as np
from numpy.typing import NDArray

from deepmix._compile import kernel
from deepmix.transport._checks import Floats, Integers

Singles = NDArray[np.float32]

# Everything here is finite, and sums and minima must be free to vectorise.
_FINITE = {"nnan", "nsz", "reassoc", "contract"}
_STEPS = 5
_FIRST_EPSILON, _FALL = 0.3, 0.45  # the first is a share of the bound so far
ZERO, ONE, FLOOR = np.float32(0), np.float32(1), np.float32(0.15)
LARGE, SMALL = np.float32(1e6), np.float32(1e-6)


@kernel(fastmath=_FINITE)
def raise_bounds(
    table: Singles,
    query: Floats,
    starts: Integers,
    slots: Integers,
    weights: Floats,
    first: int,
    last: int,
    n_stages: int,
    cutoff: float,
    bounds: Floats,
    scratch: Singles,
) -> None:
    """Raise the ``bounds`` of documents ``first:last``, each until it passes ``cutoff``.

    ``table`` has a row of costs to the query's words for each slot, all of them in [0, 4].
    ``scratch`` has four rows, and one more for each word of the longest document.
    """
    width = len(query)
    v, next_v, scaling, sums = scratch[0], scratch[1], scratch[2], scratch[3]
    for doc in range(first, last):
        begin, length = starts[doc], starts[doc + 1] - starts[doc]
        epsilon = 0.0
        for stage in range(-1, n_stages + 1):
            if bounds[doc] > cutoff:
                break
            if stage <= 0:  # start from the query's nearest words, and then from the document's
                for i in range(width):
                    v[i] = LARGE if stage else ZERO
                for j in range(length if stage else 0):
                    row = table[slots[begin + j]]
                    for i in range(width):
                        v[i] = _least(v[i], row[i])
            else:
                epsilon = _FIRST_EPSILON * bounds[doc] + 1e-9 if stage == 1 else epsilon * _FALL
                rate = np.float32(1 / (16 * epsilon))
                for j in range(length):
                    row, entries = table[slots[begin + j]], scratch[4 + j]
                    u = _row_potential(row, v)
                    for i in range(width):
                        t = ONE - (row[i] - v[i] - u) * rate
                        t = _least(t if t > FLOOR else FLOOR, ONE)
                        t *= t
                        t *= t
                        t *= t
                        entries[i] = t * t
                for i in range(width):
                    scaling[i] = np.float32(query[i]) + SMALL
                for _ in range(_STEPS):
                    for i in range(width):
                        sums[i] = ZERO
                    for j in range(length):
                        entries, total = scratch[4 + j], ZERO
                        for i in range(width):
                            total += entries[i] * scaling[i]
                        share = (np.float32(weights[begin + j]) + SMALL) / total
                        for i in range(width):
                            sums[i] += entries[i] * share
                    for i in range(width):
                        scaling[i] = _least(np.float32(query[i]) / sums[i] + SMALL, LARGE)
                for i in range(width):
                    v[i] += np.float32(epsilon) * np.log(scaling[i] / (np.float32(query[i]) + SMALL))

            bound = size = 0.0
            for i in range(width):
                next_v[i] = LARGE
            for j in range(length):
                row = table[slots[begin + j]]
                u = _row_potential(row, v)
                bound += weights[begin + j] * u
                for i in range(width):
                    next_v[i] = _least(next_v[i], row[i] - u)
            for i in range(width):
                v[i] = next_v[i]
                bound += query[i] * v[i]
                size += query[i] * abs(v[i])
            bounds[doc] = max(bounds[doc], bound - 2e-7 * size)  # the rounding of row[i] - u


@kernel(fastmath=_FINITE, inline="always")
def _least(x: np.float32, y: np.float32) -> np.float32:
    return x if x < y else y


@kernel(fastmath=_FINITE)
def _row_potential(row: Singles, v: Singles) -> np.float32:
    least = LARGE
    for i in range(len(row)):
        least = _least(least, row[i] - v[i])
    return least
