"""Pricing: sweeping blocks of costs for the arcs worth offering to the simplex."""

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.interpret import worth_compiling
from deepmix.transport._checks import Floats, Integers, read_only
from deepmix.transport._costs import row_slices

JITTER = 1e-6  # Among ties all nodes would pick the same few partners, so a hash breaks them.


class Shortlists:
    """For each node, the ``count`` arcs of least slack that it has met, in rising order.

    An arc's cost is its entry less the ``base`` of both its ends. Its slack is that less their
    ``duals`` and the ``threshold``, and only negative slack counts.
    """

    def __init__(self, base: Floats, duals: Floats, count: int, threshold: float) -> None:
        self._base = base
        self._duals = duals
        self._threshold = threshold
        self._slacks = np.zeros((len(base), count))
        self._partners = np.full((len(base), count), -1)
        self._costs = np.empty((len(base), count))

    def offer(self, block: Floats, rows: Integers, columns: Integers) -> None:
        """Meet the arcs between the nodes ``rows`` and ``columns``."""
        base, duals = self._base, self._duals
        if worth_compiling(block.size):
            from deepmix.transport._exact.pricing_kernels import shortlist

            lists = self._slacks, self._partners, self._costs
            shortlist(read_only(block), rows, columns, base, duals, self._threshold, *lists)
            return
        for part in row_slices(*block.shape):
            tails = rows[part, None]
            mixed = (tails * 0x9E3779B1 + 1 & 0x7FFFFFFF) * (columns * 0x85EBCA6B & 0x7FFFFFFF)
            with np.errstate(over="ignore"):
                costs = block[part] - base[tails] - base[columns]
                slacks = costs - duals[columns] - duals[tails] - self._threshold
                slacks *= 1 + (mixed >> 16 & 0xFFFFFF) * (JITTER / 0x1000000)
            self._keep_best(rows[part], columns, slacks, costs)
            self._keep_best(columns, rows[part], slacks.T, costs.T)

    def _keep_best(self, nodes: Integers, others: Integers, slacks: Floats, costs: Floats) -> None:
        order = np.c_[self._slacks[nodes], slacks].argsort(axis=1, kind="stable")
        best = order[:, : self._slacks.shape[1]]
        partners = np.broadcast_to(others, slacks.shape)
        for kept, new in (self._slacks, slacks), (self._partners, partners), (self._costs, costs):
            kept[nodes] = np.take_along_axis(np.c_[kept[nodes], new], best, axis=1)

    def arcs(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32], Floats]:
        """The tails, heads and costs of the listed arcs, best first and with no arc twice."""
        if worth_compiling(self._partners.size):
            from deepmix.transport._exact.pricing_kernels import list_arcs

            return list_arcs(self._partners, self._costs)
        ranks, nodes = (self._partners.T >= 0).nonzero()
        ends = np.sort([nodes, self._partners[nodes, ranks]], axis=0)
        firsts = np.sort(np.unique(ends[0] * len(self._partners) + ends[1], return_index=True)[1])
        tails, heads = ends[:, firsts].astype(np.uint32)
        return tails, heads, self._costs[nodes[firsts], ranks[firsts]]


def two_best(block: Floats, dual: Floats) -> tuple[Integers, Floats]:
    """The two columns of least ``block - dual`` in each row, ``(2, n)``, and the margin between."""
    partners = np.empty((2, len(block)), np.int64)
    margins = np.full(len(block), np.inf)
    if worth_compiling(block.size):
        from deepmix.transport._exact import pricing_kernels

        pricing_kernels.two_best(read_only(block), dual, partners, margins)
        return partners, margins
    slacks = block - dual
    rows = np.arange(len(block))
    partners[0] = slacks.argmin(axis=1)
    least = slacks[rows, partners[0]]
    slacks[rows, partners[0]] = np.inf
    partners[1] = slacks.argmin(axis=1)
    second = slacks[rows, partners[1]]
    np.subtract(second, least, out=margins, where=second < np.inf)
    return partners, margins
