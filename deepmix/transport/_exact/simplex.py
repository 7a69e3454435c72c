"""Kernels of the network simplex, in exact integer arithmetic.

The nodes are the sources, then the sinks, then a root. An arc leaves a source or the root and
enters a sink or the root, so the arc between a node and its parent points up exactly where the
node is a source. The reduced cost of an arc is ``cost - potential[tail] + potential[head]``.

The spanning tree is one table, with a column for each node. Its nodes are also chained in a ring,
in depth-first order, so that a subtree is the stretch from a node to its ``LAST``.

Pivots are sequential, so the reference is this source run by Python, and a linear program.
"""

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers

PARENT, NEXT, PREVIOUS, LAST, SIZE = range(5)

BIG_M_BITS = 50
BIG_M = 1 << BIG_M_BITS  # the integer cost of an artificial arc, to or from the root
FIRST_BIG_M = 64  # times a typical cost
BIG_M_RANGE = 4096  # an M this many times the dearest cost in use rounds costs too coarsely

Nodes = NDArray[np.uint32]  # unsigned, so that indexing needs no test for negative indices


@kernel
def initialise(tree: Nodes, potential: Integers, n_sources: int) -> None:
    """Hang every node from the root, by an artificial arc."""
    root = len(potential) - 1
    for node in range(root + 1):
        tree[PARENT, node] = root
        tree[NEXT, node] = node + 1 if node < root else 0
        tree[PREVIOUS, node] = node - 1 if node else root
        tree[LAST, node] = node
        tree[SIZE, node] = 1
        potential[node] = BIG_M if node < n_sources else -BIG_M
    tree[LAST, root] = root - 1
    tree[SIZE, root] = root + 1
    potential[root] = 0


@kernel
def rescale(tree: Nodes, potential: Integers, n_sources: int, bits: int) -> None:
    """Recompute the potentials with costs ``bits`` shorter, rounded up, but the same M."""
    root = len(potential) - 1
    node = tree[PREVIOUS, root]
    while node != root:
        potential[node] -= potential[tree[PARENT, node]]
        node = tree[PREVIOUS, node]
    node = tree[NEXT, root]
    while node != root:
        parent = tree[PARENT, node]
        sign = 1 if node < n_sources else -1
        cost = BIG_M if parent == root else -((-sign * potential[node]) >> bits)
        potential[node] = potential[parent] + sign * cost
        node = tree[NEXT, node]


@kernel
def quantise(costs: Floats, resolution: float, integer_costs: Integers) -> None:
    """Round costs up to integers, and fill the rest of ``integer_costs`` with M.

    No arc that costs over 2 M is in an optimal tree, so those can be capped.
    """
    for arc in range(len(costs)):
        integer_costs[arc] = np.ceil(min(costs[arc] / resolution, 4.0 * BIG_M))
    for arc in range(len(costs), len(integer_costs)):
        integer_costs[arc] = BIG_M


@kernel
def optimise(
    tree: Nodes,
    flow: Integers,
    potential: Integers,
    n_sources: int,
    tails: Nodes,
    heads: Nodes,
    costs: Integers,
    budget: int,
) -> tuple[int, bool]:
    """Pivot until no arc has a negative reduced cost, or about ``budget`` steps are spent.

    Returns the number of pivots, and whether the tree is optimal for these arcs.
    """
    n_arcs = len(costs)
    block = max(8, int(0.4 * n_arcs**0.5))  # the best arc of each block enters
    start = idle = pivots = 0
    while idle < n_arcs and budget > 0:
        stop = min(start + block, n_arcs)
        reduced_cost = np.int64(0)  # a literal 0 would compile _pivot twice
        best = np.uint64(0)
        for arc in range(np.uint64(start), np.uint64(stop)):
            candidate = costs[arc] - potential[tails[arc]] + potential[heads[arc]]
            if candidate < reduced_cost:
                reduced_cost, best = candidate, np.uint64(arc)
        idle += stop - start
        start = stop if stop < n_arcs else 0
        if reduced_cost < 0:
            tail, head = tails[best], heads[best]
            budget -= block + _pivot(tree, flow, potential, n_sources, tail, head, reduced_cost)
            pivots += 1
            idle = 0
    level = potential[-1]
    for node in range(len(potential)):
        potential[node] -= level
    return pivots, idle >= n_arcs


@kernel
def attach(
    tree: Nodes,
    flow: Integers,
    potential: Integers,
    n_sources: int,
    tails: Nodes,
    heads: Nodes,
    costs: Integers,
) -> int:
    """Pivot on each arc whose ends both still hang from the root. Returns the number of pivots."""
    root, pivots = len(potential) - 1, 0
    for arc in range(len(costs)):
        tail, head = tails[arc], heads[arc]
        reduced_cost = costs[arc] - potential[tail] + potential[head]
        if reduced_cost < 0 and tree[PARENT, tail] == root and tree[PARENT, head] == root:
            _pivot(tree, flow, potential, n_sources, tail, head, reduced_cost)
            pivots += 1
    return pivots


@kernel
def _pivot(
    tree: Nodes,
    flow: Integers,
    potential: Integers,
    n_sources: int,
    tail: int,
    head: int,
    reduced_cost: int,
) -> int:
    """Push flow round the cycle that an arc closes, and swap the arc for a blocking one."""
    # Of several that block, the last one met on a tour from the apex leaves. Every empty arc of
    # the tree then points up, which rules out cycling (Cunningham's rule).
    tail_room = head_room = np.iinfo(np.int64).max
    left = tail_top = tail
    right = head_top = head
    while left != right:
        if tree[SIZE, left] < tree[SIZE, right]:
            if left < n_sources and flow[left] < tail_room:
                tail_room, tail_top = flow[left], left
            left = tree[PARENT, left]
        else:
            if right >= n_sources and flow[right] <= head_room:
                head_room, head_top = flow[right], right
            right = tree[PARENT, right]
    apex = left
    if head_room <= tail_room:
        amount, top = head_room, head_top
        inner, anchor = head, tail
        shift = -reduced_cost
    else:
        amount, top = tail_room, tail_top
        inner, anchor = tail, head
        shift = reduced_cost

    # The subtree of `top` moves under `anchor`, and `inner` becomes its top.
    moved = tree[SIZE, top]
    push = amount if inner == head else -amount
    node = anchor
    while node != apex:
        flow[node] += -push if node < n_sources else push
        tree[SIZE, node] += moved
        node = tree[PARENT, node]
    node = tree[PARENT, top]
    while node != apex:
        flow[node] += push if node < n_sources else -push
        tree[SIZE, node] -= moved
        node = tree[PARENT, node]

    before, end = tree[PREVIOUS, top], tree[LAST, top]
    _link(tree, before, tree[NEXT, end])
    _move_last(tree, tree[PARENT, top], end, before)
    end = _reverse_path(tree, flow, n_sources, inner, top, push)
    tree[PARENT, inner], flow[inner] = anchor, amount
    _link(tree, end, tree[NEXT, anchor])
    _link(tree, anchor, inner)
    _move_last(tree, anchor, anchor, end)

    # Only differences of potential matter, so shift the smaller part, from both ends at once.
    count = int(moved)
    if 2 * count > len(potential):
        inner, end = tree[NEXT, end], anchor
        shift = -shift
        count = len(potential) - count
    for _ in range(count >> 1):
        potential[inner] += shift
        potential[end] += shift
        inner, end = tree[NEXT, inner], tree[PREVIOUS, end]
    if count & 1:
        potential[inner] += shift
    return count


@kernel(inline="always")
def _link(tree: Nodes, first: int, second: int) -> None:
    tree[NEXT, first] = second
    tree[PREVIOUS, second] = first


@kernel(inline="always")
def _move_last(tree: Nodes, node: int, old: int, new: int) -> None:
    """Make the subtrees from ``node`` upwards that end at ``old`` end at ``new``."""
    while tree[LAST, node] == old:
        tree[LAST, node] = new
        if node == tree[PARENT, node]:
            break
        node = tree[PARENT, node]


@kernel(inline="always")
def _reverse_path(
    tree: Nodes, flow: Integers, n_sources: int, inner: int, top: int, push: int
) -> int:
    """Reverse the path from ``inner`` up to ``top``, and return the subtree's new last node."""
    total = tree[SIZE, top]
    child, parent = inner, tree[PARENT, inner]
    end = child_last = tree[LAST, inner]
    before, after = tree[PREVIOUS, inner], tree[NEXT, end]
    child_size, child_flow = tree[SIZE, inner], flow[inner]
    while child != top:
        # The parent's stretch, less the child's, is a piece on either side. Append both.
        parent_before, parent_last = tree[PREVIOUS, parent], tree[LAST, parent]
        _link(tree, end, parent)
        end = before
        if parent_last != child_last:
            _link(tree, end, after)
            end, after = parent_last, tree[NEXT, parent_last]
        before, child_last = parent_before, parent_last
        child_flow += push if child < n_sources else -push
        child_flow, flow[parent] = flow[parent], child_flow
        child_size, tree[SIZE, parent] = tree[SIZE, parent], total - child_size
        grandparent = tree[PARENT, parent]
        tree[PARENT, parent] = child
        child, parent = parent, grandparent
    while child != inner:
        tree[LAST, child] = end
        child = tree[PARENT, child]
    tree[LAST, inner], tree[SIZE, inner] = end, total
    return end
