"""Kernels of the network simplex, in exact integer arithmetic.

The nodes are the sources, then the sinks, then a root. An arc leaves a source or the root and
enters a sink or the root, so the arc between a node and its parent points up exactly where the
node is a source. The reduced cost of an arc is ``cost - height[tail] + height[head]``.

The spanning tree is one table, with a column for each node. Its nodes are also chained in a ring,
in depth-first order, so that a subtree is the stretch from a node to its ``LAST``.
"""

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers

PARENT, NEXT, PREVIOUS, LAST, SIZE = range(5)

TOLL_BITS = 50
TOLL = 1 << TOLL_BITS  # the cost of an arc to or from the root, in ticks
FIRST_TOLL = 64  # times a typical cost
TOLL_RANGE = 4096  # a toll this many times the dearest cost in use makes the ticks too coarse

Nodes = NDArray[np.uint32]  # unsigned, so that indexing needs no test for negative indices


@kernel
def plant(tree: Nodes, height: Integers, n_sources: int) -> None:
    """Hang every node from the root, by an arc that costs the toll."""
    root = len(height) - 1
    for node in range(root + 1):
        tree[PARENT, node] = root
        tree[NEXT, node] = node + 1 if node < root else 0
        tree[PREVIOUS, node] = node - 1 if node else root
        tree[LAST, node] = node
        tree[SIZE, node] = 1
        height[node] = TOLL if node < n_sources else -TOLL
    tree[LAST, root] = root - 1
    tree[SIZE, root] = root + 1
    height[root] = 0


@kernel
def coarsen(tree: Nodes, height: Integers, n_sources: int, bits: int) -> None:
    """Recompute the heights with costs ``bits`` shorter, rounded up, but the same toll."""
    root = len(height) - 1
    node = tree[PREVIOUS, root]
    while node != root:
        height[node] -= height[tree[PARENT, node]]
        node = tree[PREVIOUS, node]
    node = tree[NEXT, root]
    while node != root:
        parent = tree[PARENT, node]
        sign = 1 if node < n_sources else -1
        cost = TOLL if parent == root else -((-sign * height[node]) >> bits)
        height[node] = height[parent] + sign * cost
        node = tree[NEXT, node]


@kernel
def count_ticks(costs: Floats, tick: float, ticks: Integers) -> None:
    """Round costs up to whole ticks, and fill the rest of ``ticks`` with the toll.

    No arc that costs over two tolls is in an optimal tree, so those can be capped.
    """
    for arc in range(len(costs)):
        ticks[arc] = np.ceil(min(costs[arc] / tick, 4.0 * TOLL))
    for arc in range(len(costs), len(ticks)):
        ticks[arc] = TOLL


@kernel
def improve(
    tree: Nodes,
    flow: Integers,
    height: Integers,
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
        gain, best = np.int64(0), np.uint64(0)  # a literal 0 would compile _pivot twice
        for arc in range(np.uint64(start), np.uint64(stop)):
            reduced = costs[arc] - height[tails[arc]] + height[heads[arc]]
            if reduced < gain:
                gain, best = reduced, np.uint64(arc)
        idle += stop - start
        start = stop if stop < n_arcs else 0
        if gain < 0:
            budget -= block + _pivot(tree, flow, height, n_sources, tails[best], heads[best], gain)
            pivots += 1
            idle = 0
    level = height[-1]
    for node in range(len(height)):
        height[node] -= level
    return pivots, idle >= n_arcs


@kernel
def attach(
    tree: Nodes,
    flow: Integers,
    height: Integers,
    n_sources: int,
    tails: Nodes,
    heads: Nodes,
    costs: Integers,
) -> int:
    """Pivot on each arc whose ends both still hang from the root. Returns the number of pivots."""
    root, pivots = len(height) - 1, 0
    for arc in range(len(costs)):
        tail, head = tails[arc], heads[arc]
        gain = costs[arc] - height[tail] + height[head]
        if gain < 0 and tree[PARENT, tail] == root and tree[PARENT, head] == root:
            _pivot(tree, flow, height, n_sources, tail, head, gain)
            pivots += 1
    return pivots


@kernel
def _pivot(
    tree: Nodes, flow: Integers, height: Integers, n_sources: int, tail: int, head: int, gain: int
) -> int:
    """Push flow round the cycle that an arc closes, and swap the arc for one that runs dry."""
    # Of several that run dry, the last one met on a tour from the apex leaves. Every empty arc of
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
        amount, top, inner, anchor, shift = head_room, head_top, head, tail, -gain
    else:
        amount, top, inner, anchor, shift = tail_room, tail_top, tail, head, gain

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
    end = _turn_over(tree, flow, n_sources, inner, top, push)
    tree[PARENT, inner], flow[inner] = anchor, amount
    _link(tree, end, tree[NEXT, anchor])
    _link(tree, anchor, inner)
    _move_last(tree, anchor, anchor, end)

    # Only differences of height matter, so shift the smaller part, from both ends at once.
    count = int(moved)
    if 2 * count > len(height):
        inner, end, shift, count = tree[NEXT, end], anchor, -shift, len(height) - count
    for _ in range(count >> 1):
        height[inner] += shift
        height[end] += shift
        inner, end = tree[NEXT, inner], tree[PREVIOUS, end]
    if count & 1:
        height[inner] += shift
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
def _turn_over(tree: Nodes, flow: Integers, n_sources: int, inner: int, top: int, push: int) -> int:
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
