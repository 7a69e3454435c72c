"""The usual small problem in one kernel, since array calls would take longer than its pivots."""

import math

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact.masses import NEGLIGIBLE, NEGLIGIBLE_OF_BIN
from deepmix.transport._exact.simplex import (
    BIG_M,
    BIG_M_RANGE,
    FIRST_BIG_M,
    PARENT,
    initialise,
    optimise,
    quantise,
)


@kernel
def solve(
    weights: Floats,
    cost: Floats,
    mass: float,
    rows: Integers,
    columns: Integers,
    amounts: Floats,
    duals: Floats,
) -> tuple[int, int]:
    """Fill the last four arrays, and return the numbers of shipments and of pivots.

    ``weights`` and ``duals`` have the rows and then the columns. No shipments means that the
    problem needs the general solver: it has an empty bin, mass to spare or a wide range of costs.
    """
    n, m = cost.shape
    root = n + m
    unit = math.ldexp(1.0, math.frexp(mass)[1] - 60)
    flow = np.empty(root, np.int64)
    spare_supply = spare_demand = -np.int64(mass / unit)
    for node in range(root):
        if not 0 < unit <= weights[node] <= 2 * mass:
            return 0, 0
        flow[node] = np.rint(weights[node] / unit)
        spare_supply += flow[node] if node < n else 0
        spare_demand += 0 if node < n else flow[node]
        if max(spare_supply, spare_demand) * unit > NEGLIGIBLE * mass:
            return 0, 0

    # Take off each row's least cost and then each column's, and list every arc.
    tails, heads = np.empty(n * m + root, np.uint32), np.empty(n * m + root, np.uint32)
    reduced, integer_costs = np.empty(n * m), np.empty(n * m + root, np.int64)
    for node in range(root):
        duals[node] = np.inf
        tails[n * m + node], heads[n * m + node] = (node, root) if node < n else (root, node)
    for i in range(n):
        least = np.inf
        for j in range(m):
            least = min(least, cost[i, j])
        duals[i] = least
        for j in range(m):
            duals[n + j] = min(duals[n + j], cost[i, j] - least)
    total = 0.0
    for i in range(n):
        for j in range(m):
            tails[i * m + j], heads[i * m + j] = i, n + j
            reduced[i * m + j] = cost[i, j] - duals[i] - duals[n + j]
            total += reduced[i * m + j]
    if not (total == 0 or 1e-280 < total < 1e280):
        return 0, 0
    resolution = math.ldexp(1.0, math.frexp(FIRST_BIG_M * total / (n * m))[1]) / BIG_M
    quantise(reduced, resolution, integer_costs)

    tree, potential = np.empty((5, root + 1), np.uint32), np.empty(root + 1, np.int64)
    initialise(tree, potential, n)
    n_pivots, _ = optimise(tree, flow, potential, n, tails, heads, integer_costs, np.int64(1 << 62))

    count = 0
    unrouted = dearest = level = 0.0
    for node in range(root):
        parent = int(tree[PARENT, node])
        amount = flow[node] * unit
        sign = 1 if node < n else -1
        duals[node] += sign * (potential[node] - potential[0]) * resolution
        level += sign * duals[node] * (weights[node] / mass) / 2
        if parent == root:
            unrouted += amount
        elif amount > min(
            NEGLIGIBLE * mass, NEGLIGIBLE_OF_BIN * min(weights[node], weights[parent])
        ):
            rows[count], columns[count] = min(node, parent), max(node, parent) - n
            amounts[count] = amount
            dearest = max(dearest, reduced[rows[count] * m + columns[count]])
            count += 1
    for node in range(root):
        duals[node] -= level if node < n else -level
    if unrouted > NEGLIGIBLE * mass or 0 < dearest < resolution * BIG_M / BIG_M_RANGE:
        return 0, 0
    return count, n_pivots
