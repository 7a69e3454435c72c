"""Lower bounds on the Word Mover's Distance, from feasible potentials.

Any potentials with ``u[j] + v[i] <= cost[j, i]`` give a bound, so they may be found roughly: in
float32, by a few Sinkhorn steps with a polynomial for the exponential. Two c-transforms then make
them feasible. The first ones, from the nearest words, already give at least the relaxed distance.

A table has a row of costs to the query's words for each word, all in [0, 4]. The reference of each
kernel is its source run by Python.
"""

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers, Singles

STAGES, STEPS = 7, 8  # These bound the time spent on a document that must be solved anyway.
FIRST_EPSILON, FALL = 0.3, 0.45  # the first is a share of the bound so far
ROUNDING = 2e-7  # what a float32 subtraction may add
SMALL, LARGE = np.float32(1e-6), np.float32(1e6)  # keep the scalings within float32


@kernel
def rough_bounds(
    table: Singles, starts: Integers, words: Integers, weights: Floats, query: Floats
) -> Floats:
    """A bound for each document of some `Bags`, with each word's least cost as its u."""
    u, v = np.empty(len(table), np.float32), np.zeros(len(query), np.float32)
    _raise_u(table, u, v)
    bounds = np.empty(len(starts) - 1)
    for document in range(len(bounds)):
        part = slice(starts[document], starts[document + 1])
        bounds[document] = _raise_v(table, words[part], weights[part], query, u, v)
    return bounds


@kernel
def fine_bound(table: Singles, shares: Floats, query: Floats, cutoff: float) -> float:
    """A bound for the document of all the table's words, raised until it passes ``cutoff``."""
    u, v = np.zeros(len(table), np.float32), np.empty(len(query), np.float32)
    words = np.arange(len(table))
    bound = _raise_v(table, words, shares, query, u, v)
    for stage in range(STAGES + 1):
        if stage:
            _smooth(table, shares, query, FIRST_EPSILON * FALL ** (stage - 1) * bound + 1e-9, u, v)
        _raise_u(table, u, v)
        bound = max(bound, _raise_v(table, words, shares, query, u, v))
        if bound > cutoff:
            break
    return bound


@kernel
def _raise_u(table: Singles, u: Singles, v: Singles) -> None:
    """Lower v to a top of zero, and take the largest u that it allows.

    No cost less v is then negative, so their bits sort as integers, which vectorises.
    """
    v -= v.max()
    for j in range(len(u)):
        least = np.int32(0x7F000000)
        for i in range(len(v)):
            least = min(least, np.float32(table[j, i] - v[i]).view(np.int32))
        u[j] = np.int32(least).view(np.float32)


@kernel
def _raise_v(
    table: Singles, words: Integers, shares: Floats, query: Floats, u: Singles, v: Singles
) -> float:
    """Take the largest v that the u of these words allows, and return the value of the two."""
    bound = 0.0
    v[:] = LARGE
    for j in range(len(words)):
        word = words[j]
        own = u[word]
        bound += shares[j] * own
        for i in range(len(v)):
            v[i] = min(v[i], table[word, i] - own)
    for i in range(len(v)):
        bound += query[i] * (v[i] - ROUNDING * abs(v[i]))
    return bound


@kernel(fastmath={"reassoc", "contract"})
def _smooth(
    table: Singles, shares: Floats, query: Floats, epsilon: float, u: Singles, v: Singles
) -> None:
    """Move v by some Sinkhorn steps, with ``(1 - x / 16) ** 16`` for ``exp(-x)``."""
    n, width = table.shape
    rate = np.float32(1 / (16 * epsilon))
    gibbs, scaling, sums = np.empty_like(table), np.empty_like(v), np.empty_like(v)
    for j in range(n):
        for i in range(width):
            t = np.float32(1) - (table[j, i] - v[i] - u[j]) * rate
            t = min(max(t, np.float32(0.15)), np.float32(1))
            t *= t
            t *= t
            t *= t
            gibbs[j, i] = t * t
    for i in range(width):
        scaling[i] = query[i] + SMALL
    for _ in range(STEPS):
        sums[:] = 0
        for j in range(n):
            total = np.float32(0)
            for i in range(width):
                total += gibbs[j, i] * scaling[i]
            share = np.float32(shares[j] + SMALL) / total
            for i in range(width):
                sums[i] += gibbs[j, i] * share
        for i in range(width):
            scaling[i] = min(query[i] / sums[i] + SMALL, LARGE)
    for i in range(width):
        v[i] += epsilon * np.log(scaling[i] / (query[i] + SMALL))
