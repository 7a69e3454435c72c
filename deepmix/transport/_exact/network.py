"""A spanning tree for the network simplex, with the arcs that it has been offered so far.

Mass that has no route yet passes through a root, at a *toll* for each of its two arcs. The toll
bounds the potentials, so costs are rounded up to multiples of ``2**-50`` of it, and from there all
arithmetic is exact. It starts near the cheap costs and rises only while mass still prefers it: a
huge cost that the plan does not need never touches the precision.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.interpret import unless_compiled
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact import simplex

_RISE_BITS = 4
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

    def __init__(self, supplies: Integers, n_sources: int, arcs: Arcs, toll: float) -> None:
        root = len(supplies)
        self.n_sources, self.arcs, self.n_pivots = n_sources, arcs, 0
        self.tick = math.ldexp(1.0, max(math.frexp(min(toll, 1e300))[1] - simplex.TOLL_BITS, -1074))
        self._tree = np.empty((5, root + 1), np.uint32)
        self._height = np.empty(root + 1, np.int64)
        self._flow = supplies.copy()
        unless_compiled(simplex.plant, root)(self._tree, self._height, n_sources)
        self._root_tails, self._root_heads = np.arange(root, dtype=np.uint32)[None].repeat(2, 0)
        self._root_tails[n_sources:] = self._root_heads[:n_sources] = root

    @property
    def toll(self) -> float:
        return self.tick * simplex.TOLL

    def attach(self, arcs: Arcs) -> Arcs:
        """Fill these arcs greedily, in order, and return those that are not in the tree."""
        ticks = np.empty(len(arcs.costs), np.int64)
        simplex.count_ticks(arcs.costs, self.tick, ticks)
        state = self._tree, self._flow, self._height, self.n_sources
        self.n_pivots += simplex.attach(*state, arcs.tails, arcs.heads, ticks)
        parents = self._tree[simplex.PARENT]
        return arcs.select(
            (parents[arcs.tails] != arcs.heads) & (parents[arcs.heads] != arcs.tails)
        )

    def optimise(self) -> None:
        """Pivot to the cheapest flow over the arcs offered."""
        tails = np.concatenate((self.arcs.tails, self._root_tails))
        heads = np.concatenate((self.arcs.heads, self._root_heads))
        ticks = np.empty(len(tails), np.int64)
        unless_compiled(simplex.count_ticks, len(ticks))(self.arcs.costs, self.tick, ticks)
        state = self._tree, self._flow, self._height, self.n_sources
        improve, optimal = unless_compiled(simplex.improve, len(ticks)), False
        while not optimal:
            pivots, optimal = improve(*state, tails, heads, ticks, _STEPS_BETWEEN_SIGNALS)
            self.n_pivots += pivots

    def raise_toll(self) -> None:
        if self.toll > 1e305:
            raise ValueError(
                "The plan needs costs too near the largest float. Scale the costs down, or use "
                "inf for a route that is meant to be forbidden."
            )
        self.tick *= 1 << _RISE_BITS
        coarsen = unless_compiled(simplex.coarsen, len(self._flow))
        coarsen(self._tree, self._height, self.n_sources, _RISE_BITS)

    def potentials(self) -> Floats:
        """A value for each node. Those of an arc's ends sum to at most a tick over its cost."""
        values = (self._height[:-1] - self._height[0]) * self.tick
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
