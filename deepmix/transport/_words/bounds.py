"""Lower bounds on the Word Mover's Distance, from feasible potentials.

Any potentials with ``u[j] + v[i] <= cost[j, i]`` give a bound, so they may be found roughly: in
float32, by a few Sinkhorn steps with a polynomial for the exponential. Two c-transforms then make
them feasible. The first ones, from the nearest words, already give at least the relaxed distance.
"""

import numpy as np

from deepmix._kernels.interpret import worth_compiling
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._words import kernels
from deepmix.transport._words.kernels import (
    FALL,
    FIRST_EPSILON,
    LARGE,
    ROUNDING,
    SMALL,
    STEPS,
    Singles,
)


class QueryCosts:
    """``table`` has a row of costs to the query's words for each slot, all in [0, 4].

    A document is its words' ``slots`` and ``weights``, and has at most ``longest`` of them.
    """

    def __init__(self, table: Singles, query: Floats, longest: int) -> None:
        self._table = table
        self._query = query
        self._work = np.empty((kernels.N_NAMED_ROWS + longest, len(query)), np.float32)

    def raise_all(self, starts: Integers, slots: Integers, weights: Floats, bounds: Floats) -> None:
        """Raise the documents' ``bounds``, with each word's cost to its nearest as its u."""
        table, query = self._table, self._query
        if worth_compiling(len(bounds) + len(slots) * len(query) // 1000):
            nearest = np.empty(len(table), np.float32)
            kernels.rough_bounds(table, query, starts, slots, weights, nearest, bounds, self._work)
            return
        zeros = np.zeros(len(query), np.float32)
        for document, part in enumerate(map(slice, starts[:-1], starts[1:])):
            bound = self._make_feasible(table[slots[part]], weights[part], zeros)[0]
            bounds[document] = max(bounds[document], bound)

    def bound(self, slots: Integers, weights: Floats, n_stages: int, cutoff: float) -> float:
        """A bound for one document, raised in stages until it passes ``cutoff``."""
        table, query = self._table, self._query
        if worth_compiling(n_stages * STEPS):
            return kernels.fine_bound(table, query, slots, weights, n_stages, cutoff, self._work)
        costs = table[slots]
        bound, v = self._make_feasible(costs, weights, costs.min(axis=0))
        bound = max(bound, 0.0)
        for stage in range(n_stages):
            if bound > cutoff:
                break
            epsilon = FIRST_EPSILON * FALL**stage * bound + 1e-9
            value, v = self._make_feasible(costs, weights, self._smooth(costs, weights, v, epsilon))
            bound = max(bound, value)
        return bound

    def _make_feasible(self, costs: Singles, weights: Floats, v: Singles) -> tuple[float, Singles]:
        """The value of the largest u that v allows and the largest v that u allows, and that v."""
        u = (costs - (v - v.max())).min(axis=1)
        v = (costs - u[:, None]).min(axis=0)
        return float(weights @ u + self._query @ (v - ROUNDING * np.abs(v, dtype=float))), v

    def _smooth(self, costs: Singles, weights: Floats, v: Singles, epsilon: float) -> Singles:
        """Move v by some Sinkhorn steps, with ``(1 - x / 16) ** 16`` for ``exp(-x)``."""
        v = v - v.max()
        slacks = costs - v
        slacks -= slacks.min(axis=1, keepdims=True)
        gibbs = np.clip(1 - slacks / (16 * epsilon), 0.15, 1) ** 16
        scaling = self._query + SMALL
        for _ in range(STEPS):
            sums = ((weights + SMALL) / (gibbs @ scaling)) @ gibbs
            scaling = np.minimum(self._query / sums + SMALL, LARGE)
        return (v + epsilon * np.log(scaling / (self._query + SMALL))).astype(np.float32)
