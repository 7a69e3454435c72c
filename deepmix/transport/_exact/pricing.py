"""Pricing: sweeping blocks of costs for the arcs worth offering to the simplex.

As there, the reference of each kernel is its source run by Python.
"""

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix._kernels.interpret import unless_compiled
from deepmix.transport._checks import Floats, Integers, read_only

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
        slack_terms = self._base, self._duals, self._threshold
        lists = self._slacks, self._partners, self._costs
        shortlist = unless_compiled(_shortlist, block.size)
        shortlist(read_only(block), rows, columns, *slack_terms, *lists)

    def arcs(self) -> tuple[Integers, Integers, Floats]:
        """The tails, heads and costs of the listed arcs, best first. Both ends may list one."""
        ranks, nodes = (self._partners.T >= 0).nonzero()
        partners = self._partners[nodes, ranks]
        return np.minimum(nodes, partners), np.maximum(nodes, partners), self._costs[nodes, ranks]


def two_best(slacks: Floats) -> tuple[Integers, Floats]:
    """The two least columns of each row, ``(2, n)``, and the margin. It overwrites ``slacks``."""
    rows, best = np.arange(len(slacks)), slacks.argmin(axis=1)
    least = np.minimum(slacks[rows, best], 1e300)  # so that a row of inf has a margin
    slacks[rows, best] = np.inf
    runners_up = slacks.argmin(axis=1)
    return np.array([best, runners_up]), slacks[rows, runners_up] - least


@kernel
def _shortlist(
    block: Floats,
    rows: Integers,
    columns: Integers,
    base: Floats,
    dual: Floats,
    threshold: float,
    slacks: Floats,
    partners: Integers,
    costs: Floats,
) -> None:
    """`Shortlists.offer`. Most arcs fail a first test, which the processor makes on vectors."""
    width = len(columns)
    worst = slacks.shape[1] - 1
    column_base, column_dual, column_worst = np.empty(width), np.empty(width), np.empty(width)
    for j in range(width):
        column_base[j], column_dual[j] = base[columns[j]], dual[columns[j]]
        column_worst[j] = slacks[columns[j], worst]
    n_words = (width + 7) // 8
    words = np.empty(n_words, np.uint64)
    words[-1] = 0
    hits = words.view(np.uint8)  # a word is eight tests at a glance
    for i in range(len(rows)):
        row = rows[i]
        row_base, row_dual, row_worst = base[row], dual[row], slacks[row, worst]
        for j in range(width):
            slack = block[i, j] - row_base - column_base[j] - column_dual[j] - row_dual - threshold
            slack *= 1 + JITTER
            hits[j] = (slack < row_worst) | (slack < column_worst[j])
        for word in range(n_words):
            if not words[word]:
                continue
            for k in range(np.uint64(8 * word), np.uint64(min(8 * word + 8, width))):
                cost = block[i, k] - row_base - column_base[k]
                slack = cost - column_dual[k] - row_dual - threshold
                mixed = (row * 0x9E3779B1 + 1 & 0x7FFFFFFF) * (columns[k] * 0x85EBCA6B & 0x7FFFFFFF)
                slack *= 1 + (mixed >> 16 & 0xFFFFFF) * (JITTER / 0x1000000)
                if slack < row_worst:
                    row_worst = _insert(slacks, partners, costs, row, slack, columns[k], cost)
                if slack < column_worst[k]:
                    column_worst[k] = _insert(slacks, partners, costs, columns[k], slack, row, cost)


@kernel
def _insert(
    slacks: Floats,
    partners: Integers,
    costs: Floats,
    node: int,
    slack: float,
    partner: int,
    cost: float,
) -> float:
    place = worst = slacks.shape[1] - 1
    while place and slack < slacks[node, place - 1]:
        slacks[node, place] = slacks[node, place - 1]
        partners[node, place] = partners[node, place - 1]
        costs[node, place] = costs[node, place - 1]
        place -= 1
    slacks[node, place], partners[node, place], costs[node, place] = slack, partner, cost
    return slacks[node, worst]
