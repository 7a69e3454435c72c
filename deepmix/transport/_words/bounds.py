"""Lower bounds on the Word Mover's Distance, from feasible potentials.

Any potentials with ``u[j] + v[i] <= cost[j, i]`` give a bound, so they may be found roughly: in
float32, by a few Sinkhorn steps with a polynomial for the exponential. Two c-transforms then make
them feasible. The first ones, from the nearest words, already give at least the relaxed distance.

``table`` has a row of costs to the query's words for each slot, all in [0, 4]. A document is its
words' slots and weights. The reference of each kernel is its source run by Python.
"""

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers

Singles = NDArray[np.float32]

V, SCALING, SUMS, N_NAMED_ROWS = range(4)  # rows of the workspace, before one for each word
STEPS = 8  # in each stage
FIRST_EPSILON, FALL = 0.3, 0.45  # the first is a share of the bound so far
ROUNDING = 2e-7  # what a float32 subtraction may add
SMALL, LARGE = np.float32(1e-6), np.float32(1e6)


@kernel
def rough_bounds(
    table: Singles,
    query: Floats,
    starts: Integers,
    slots: Integers,
    weights: Floats,
    bounds: Floats,
) -> None:
    """Raise all ``bounds`` in one sweep, with each word's cost to its ``nearest`` as its u."""
    work, nearest = np.zeros((1, len(query)), np.float32), np.empty(len(table), np.float32)
    for slot in range(len(table)):
        nearest[slot] = _row_potential(table, slot, work)
    for doc in range(len(bounds)):
        bound = 0.0
        for i in range(len(query)):
            work[V, i] = LARGE
        for place in range(starts[doc], starts[doc + 1]):
            word = slots[place]
            u = nearest[word]
            bound += weights[place] * u
            for i in range(len(query)):
                work[V, i] = min(work[V, i], table[word, i] - u)
        for i in range(len(query)):
            bound += query[i] * work[V, i] * (1 - ROUNDING)
        bounds[doc] = max(bounds[doc], bound)


@kernel
def fine_bound(
    table: Singles,
    query: Floats,
    words: Integers,
    shares: Floats,
    n_stages: int,
    cutoff: float,
) -> float:
    """A bound for one document, raised in stages until it passes ``cutoff``."""
    work = np.empty((N_NAMED_ROWS + len(words), len(query)), np.float32)
    for i in range(len(query)):
        work[V, i] = LARGE
    for word in words:  # start from the query's nearest words
        for i in range(len(query)):
            work[V, i] = min(work[V, i], table[word, i])
    bound = 0.0
    for stage in range(n_stages + 1):
        if stage:
            epsilon = FIRST_EPSILON * FALL ** (stage - 1) * bound + 1e-9
            _smooth(table, query, words, shares, epsilon, work)
        bound = max(bound, _make_feasible(table, query, words, shares, work))
        if bound > cutoff:
            break
    return bound


@kernel(inline="always")
def _make_feasible(
    table: Singles, query: Floats, words: Integers, shares: Floats, work: Singles
) -> float:
    """Take the largest u that v allows, then the largest v that u allows. Return their value."""
    _lower_to_zero(work, len(query))
    bound = 0.0
    for i in range(len(query)):
        work[SUMS, i] = LARGE
    for j in range(len(words)):
        word = words[j]
        u = _row_potential(table, word, work)
        bound += shares[j] * u
        for i in range(len(query)):
            work[SUMS, i] = min(work[SUMS, i], table[word, i] - u)
    for i in range(len(query)):
        v = work[V, i] = work[SUMS, i]
        bound += query[i] * (v - ROUNDING * abs(v))
    return bound


@kernel(fastmath={"reassoc", "contract"})
def _smooth(
    table: Singles, query: Floats, words: Integers, shares: Floats, epsilon: float, work: Singles
) -> None:
    """Move v by some Sinkhorn steps, with ``(1 - x / 16) ** 16`` for ``exp(-x)``."""
    width = len(query)
    rate = np.float32(1 / (16 * epsilon))
    _lower_to_zero(work, width)
    for j in range(len(words)):
        word = words[j]
        u = _row_potential(table, word, work)
        for i in range(width):
            t = np.float32(1) - (table[word, i] - work[V, i] - u) * rate
            t = min(max(t, np.float32(0.15)), np.float32(1))
            t *= t
            t *= t
            t *= t
            work[N_NAMED_ROWS + j, i] = t * t
    for i in range(width):
        work[SCALING, i] = query[i] + SMALL
    for _ in range(STEPS):
        for i in range(width):
            work[SUMS, i] = 0
        for j in range(len(words)):
            total = np.float32(0)
            for i in range(width):
                total += work[N_NAMED_ROWS + j, i] * work[SCALING, i]
            share = np.float32(shares[j] + SMALL) / total
            for i in range(width):
                work[SUMS, i] += work[N_NAMED_ROWS + j, i] * share
        for i in range(width):
            work[SCALING, i] = min(query[i] / work[SUMS, i] + SMALL, LARGE)
    for i in range(width):
        work[V, i] += epsilon * np.log(work[SCALING, i] / (query[i] + SMALL))


@kernel
def _lower_to_zero(work: Singles, width: int) -> None:
    top = work[V, 0]
    for i in range(width):
        top = max(top, work[V, i])
    for i in range(width):
        work[V, i] -= top


@kernel(inline="always")
def _row_potential(table: Singles, slot: int, work: Singles) -> np.float32:
    """The least cost less v. None is negative, so their bits sort as integers, which vectorises."""
    least = np.int32(0x7F000000)
    for i in range(table.shape[1]):
        least = min(least, np.float32(table[slot, i] - work[V, i]).view(np.int32))
    return np.int32(least).view(np.float32)
