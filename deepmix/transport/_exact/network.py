"""A spanning tree for the network simplex, with the arcs that it has been offered so far.

This is the big-M method. Mass that has no route yet passes through a root, along artificial arcs
that cost M. M bounds the potentials, so costs are rounded up to multiples of ``2**-50 M``, the
*resolution*, and from there all arithmetic is exact. M starts near the cheap costs and rises only
while mass still prefers the root: a huge cost that the plan does not need never costs precision.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.interpret import unless_compiled
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact import simplex

_RISE_BITS = 4  # of M at a time, which bounds the precision that is lost needlessly
_STEPS_BETWEEN_SIGNALS = 50_000_000  # Python hears Ctrl-C only between calls of a kernel


class Arcs(NamedTuple):
    tails: NDArray[np.uint32]
    heads: NDArray[np.uint32]
    costs: Floats

    def select(self, chosen: np.ndarray) -> "Arcs":
        return Arcs(self.tails[chosen], self.heads[chosen], self.costs[chosen])

    def joined(self, other: "Arcs") -> "Arcs":
        return Arcs(
            np.concatenate((self.tails, other.tails)),
            np.concatenate((self.heads, other.heads)),
            np.concatenate((self.costs, other.costs)),
        )


class Network:
    """Sources and then sinks, with positive ``supplies``, and arcs that cost zero or more."""

    def __init__(self, supplies: Integers, n_sources: int, arcs: Arcs, big_m: float) -> None:
        root = len(supplies)
        self.n_sources = n_sources
        self.arcs = arcs
        self.n_pivots = 0
        exponent = math.frexp(min(big_m, 1e300))[1] - simplex.BIG_M_BITS
        self.resolution = math.ldexp(1.0, max(exponent, -1074))
        self._tree = np.empty((5, root + 1), np.uint32)
        self._potential = np.empty(root + 1, np.int64)
        self._flow = supplies.copy()
        unless_compiled(simplex.initialise, root // 16)(self._tree, self._potential, n_sources)
        self._root_tails, self._root_heads = np.arange(root, dtype=np.uint32)[None].repeat(2, 0)
        self._root_tails[n_sources:] = self._root_heads[:n_sources] = root

    @property
    def big_m(self) -> float:
        return self.resolution * simplex.BIG_M

    def attach(self, arcs: Arcs) -> Arcs:
        """Fill these arcs greedily, in order, and return those that are not in the tree."""
        costs = np.empty(len(arcs.costs), np.int64)
        unless_compiled(simplex.quantise, len(costs) // 16)(arcs.costs, self.resolution, costs)
        state = self._tree, self._flow, self._potential, self.n_sources
        attach = unless_compiled(simplex.attach, len(costs))
        self.n_pivots += attach(*state, arcs.tails, arcs.heads, costs)
        parents = self._tree[simplex.PARENT]
        return arcs.select(
            (parents[arcs.tails] != arcs.heads) & (parents[arcs.heads] != arcs.tails)
        )

    def optimise(self) -> None:
        """Pivot to the cheapest flow over the arcs offered."""
        tails = np.concatenate((self.arcs.tails, self._root_tails))
        heads = np.concatenate((self.arcs.heads, self._root_heads))
        costs = np.empty(len(tails), np.int64)
        unless_compiled(simplex.quantise, len(costs) // 16)(self.arcs.costs, self.resolution, costs)
        state = self._tree, self._flow, self._potential, self.n_sources
        optimise = unless_compiled(simplex.optimise, len(costs))
        optimal = False
        while not optimal:
            pivots, optimal = optimise(*state, tails, heads, costs, _STEPS_BETWEEN_SIGNALS)
            self.n_pivots += pivots

    def raise_big_m(self) -> None:
        if self.big_m > 1e305:
            raise ValueError(
                "The plan needs costs too near the largest float. Scale the costs down, or use "
                "inf for a route that is meant to be forbidden."
            )
        self.resolution *= 1 << _RISE_BITS
        rescale = unless_compiled(simplex.rescale, len(self._flow))
        rescale(self._tree, self._potential, self.n_sources, _RISE_BITS)

    def potentials(self) -> Floats:
        """A value for each node. Those of an arc's ends sum to its cost at most, once rounded."""
        values = (self._potential[:-1] - self._potential[0]) * self.resolution
        values[self.n_sources :] *= -1
        return values

    def unrouted(self) -> int:
        """The mass that enters the root, and the mass that leaves it."""
        return int(self._flow[self._tree[simplex.PARENT, :-1] == len(self._flow)].sum())

    def shipments(self) -> tuple[Integers, Integers, Integers]:
        """The source, sink and flow of each arc of the tree that does not touch the root."""
        parents = self._tree[simplex.PARENT, :-1]
        (nodes,) = (parents != len(self._flow)).nonzero()
        parents = parents[nodes]
        return np.minimum(nodes, parents), np.maximum(nodes, parents), self._flow[nodes]
