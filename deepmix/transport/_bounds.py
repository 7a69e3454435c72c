"""Kernels that bound the Word Mover's Distance from below, by feasible potentials.

Any potentials with ``u[j] + v[i] <= cost[j, i]`` give a bound, so they may be found roughly: in
float32, by a few Sinkhorn steps with a polynomial for the exponential. Two sweeps then make them
feasible. The first sweeps, from the nearest words, already give at least the relaxed distance.

``table`` has a row of costs to the query's words for each slot, all in [0, 4]. A document is its
words' ``slots`` and ``weights``. ``work`` has the rows named here, and one more for each word.
"""

import numpy as np
from numpy.typing import NDArray

from deepmix._compile import kernel
from deepmix.transport._checks import Floats, Integers

Singles = NDArray[np.float32]

V, SCALING, SUMS, N_NAMED_ROWS = range(4)

_STEPS = 5  # in each stage
_FIRST_EPSILON, _FALL = 0.3, 0.45  # the first is a share of the bound so far
_SMALL, _LARGE = np.float32(1e-6), np.float32(1e6)


@kernel
def raise_bounds(
    table: Singles,
    query: Floats,
    starts: Integers,
    slots: Integers,
    weights: Floats,
    bounds: Floats,
    n_stages: int,
    cutoff: float,
    work: Singles,
) -> None:
    """Raise the ``bounds`` of the documents between ``starts``, each until it passes ``cutoff``."""
    for doc in range(len(bounds)):
        words, shares = slots[starts[doc] : starts[doc + 1]], weights[starts[doc] : starts[doc + 1]]
        for stage in range(-2, n_stages):
            if bounds[doc] > cutoff:
                break
            if stage < 0:  # from the document's nearest words, and from the query's
                for i in range(len(query)):
                    work[V, i] = 0 if stage == -1 else _LARGE
                for j in range(0 if stage == -1 else len(words)):
                    word = words[j]
                    for i in range(len(query)):
                        work[V, i] = min(work[V, i], table[word, i])
            else:
                epsilon = _FIRST_EPSILON * _FALL**stage * bounds[doc] + 1e-9
                _smooth(table, query, words, shares, epsilon, work)
            bounds[doc] = max(bounds[doc], _make_feasible(table, query, words, shares, work))


@kernel(inline="always")
def _make_feasible(
    table: Singles, query: Floats, words: Integers, shares: Floats, work: Singles
) -> float:
    """Take the largest u that v allows, then the largest v that u allows. Return their value."""
    _lower_to_zero(work, len(query))
    bound = 0.0
    for i in range(len(query)):
        work[SUMS, i] = _LARGE
    for j in range(len(words)):
        word = words[j]
        u = _row_potential(table, word, work)
        bound += shares[j] * u
        for i in range(len(query)):
            work[SUMS, i] = min(work[SUMS, i], table[word, i] - u)
    for i in range(len(query)):
        v = work[V, i] = work[SUMS, i]
        bound += query[i] * (v - 2e-7 * abs(v))  # less what the subtraction may have rounded up
    return bound


@kernel(fastmath={"reassoc", "contract"})
def _smooth(
    table: Singles, query: Floats, words: Integers, shares: Floats, epsilon: float, work: Singles
) -> None:
    """Move v by some Sinkhorn steps, with ``(1 - x / 16) ** 16`` for ``exp(-x)``."""
    width, rate = len(query), np.float32(1 / (16 * epsilon))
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
        work[SCALING, i] = query[i] + _SMALL
    for _ in range(_STEPS):
        for i in range(width):
            work[SUMS, i] = 0
        for j in range(len(words)):
            total = np.float32(0)
            for i in range(width):
                total += work[N_NAMED_ROWS + j, i] * work[SCALING, i]
            share = np.float32(shares[j] + _SMALL) / total
            for i in range(width):
                work[SUMS, i] += work[N_NAMED_ROWS + j, i] * share
        for i in range(width):
            work[SCALING, i] = min(query[i] / work[SUMS, i] + _SMALL, _LARGE)
    for i in range(width):
        work[V, i] += epsilon * np.log(work[SCALING, i] / (query[i] + _SMALL))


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
