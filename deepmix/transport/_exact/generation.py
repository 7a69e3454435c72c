"""Exact transport by column generation.

The simplex works on a few arcs for each node. A sweep over all costs then finds those that its
potentials undervalue, and the two alternate until a sweep finds none, which proves the plan
optimal. The first arcs are chosen by the potentials of a coarse copy, solved the same way. Its plan
adds a route for all mass, without which the first sweeps would chase potentials that mean nothing.
"""

import math

import numpy as np

from deepmix._kernels.interpret import unless_compiled
from deepmix._spans import spans
from deepmix.transport._checks import Floats, Integers, NoPlanError, read_only
from deepmix.transport._costs import Costs, typical_cost
from deepmix.transport._exact import pricing, small
from deepmix.transport._exact.masses import NEGLIGIBLE, Plan, is_negligible, to_units, unit_exponent
from deepmix.transport._exact.network import Arcs, Network
from deepmix.transport._exact.simplex import BIG_M_RANGE, FIRST_BIG_M
from deepmix.transport._result import Shipments, Solution

_FIRST_ARCS = 10  # for each node
_MORE_ARCS = 4  # for each node, at each sweep
_ALL_ARCS = 128  # with at most this many for each node, offering them all is faster than choosing
_SMALL = 1 << 16  # entries, up to which one kernel does it all
_CALL_STEPS = 50  # of Python, in the smallest solve
_LOPSIDED, _LONG_SIDE = 16, 1000  # the least ratio of the sides, and the least long side
_UNCERTAIN = 6  # times the nodes that a coarse copy misplaces get a second arc from the start
_GROUP = 4  # nodes merged into one in the coarse copy


def solve(a: Floats, b: Floats, costs: Costs, mass: float) -> Solution:
    """Move ``mass``, which is at most the smaller total, as cheaply as possible."""
    fits = len(a) * len(b) <= _SMALL and not _is_lopsided(len(a), len(b))
    if fits and (solution := _solve_small(a, b, costs.dense(), mass)):
        return solution
    # No bin can use more than the mass moved, so a larger one need not set the unit.
    a, b = np.minimum(a, 2 * mass), np.minimum(b, 2 * mass)
    exponent = unit_exponent(max(a.sum(), b.sum()))
    supply, demand = to_units(a, exponent), to_units(b, exponent)
    rows, columns = costs.arrange(supply.nonzero()[0], demand.nonzero()[0])
    problem = _IntegerTransport(
        supply[rows], demand[columns], costs.take(rows, columns), round(math.ldexp(mass, exponent))
    )
    (i, j, amounts), duals, n_pivots = problem.solve()

    f, g = np.empty(len(a)), np.empty(len(b))
    f[rows], g[columns] = duals[: len(rows)], duals[len(rows) :]
    if len(rows) < len(a):
        (empty,) = (supply == 0).nonzero()
        values = costs.take(empty, columns).row_transform(g[columns])
        f[empty] = np.minimum(values, f[rows].max() if problem.spare_supply else np.inf)
    if len(columns) < len(b):
        (empty,) = (demand == 0).nonzero()
        values = costs.take(np.arange(len(a)), empty).column_transform(f)
        g[empty] = np.minimum(values, g[columns].max() if problem.spare_demand else np.inf)
    # The side with mass to spare peaks at zero. If neither has, the two sides weigh the same.
    if problem.spare_supply or problem.spare_demand:
        level = f.max() if problem.spare_supply else -g.max()
    else:
        level = ((a[rows] / mass) @ f[rows] - (b[columns] / mass) @ g[columns]) / 2
    shipments = Shipments(rows[i], columns[j], np.ldexp(amounts, -exponent))
    return Solution(shipments, f - level, g + level, n_pivots)


def _is_lopsided(n: int, m: int) -> bool:
    """Whether a pivot can move thousands of leaves, so that only a good start keeps it quick."""
    return max(n, m) >= max(_LOPSIDED * min(n, m), _LONG_SIDE)


def _solve_small(a: Floats, b: Floats, cost: Floats, mass: float) -> Solution | None:
    n = len(a)
    rows, columns = np.empty(n + len(b), np.int64), np.empty(n + len(b), np.int64)
    amounts, duals = np.empty(len(rows)), np.empty(len(rows))
    count, n_pivots = unless_compiled(small.solve, cost.size + _CALL_STEPS)(
        np.concatenate((a, b)), read_only(cost), np.float64(mass), rows, columns, amounts, duals
    )
    if count:
        shipments = Shipments(rows[:count], columns[:count], amounts[:count])
        return Solution(shipments, duals[:n], duals[n:], n_pivots)
    return None if a.all() and b.all() else _solve_small_with_empty_bins(a, b, cost, mass)


def _solve_small_with_empty_bins(
    a: Floats, b: Floats, cost: Floats, mass: float
) -> Solution | None:
    """Solve for the bins that have weight, and give the empty ones the largest potentials."""
    rows, columns = a.nonzero()[0], b.nonzero()[0]
    used = cost[:, columns]
    if not cost.max() < 1e280 or not (part := _solve_small(a[rows], b[columns], used[rows], mass)):
        return None
    f = (used - part.g).min(axis=1)
    f[rows] = part.f
    g = (cost - f[:, None]).min(axis=0)
    g[columns] = part.g
    i, j, amounts = part.shipments
    return Solution(Shipments(rows[i], columns[j], amounts), f, g, part.n_pivots)


class _IntegerTransport:
    """Transport between positive integer weights.

    The nodes are: a source that fills spare demand, if there is any; the rows; the columns; and a
    sink that takes spare supply, if there is any.
    """

    def __init__(self, supply: Integers, demand: Integers, costs: Costs, mass: int) -> None:
        self.supply, self.demand = supply, demand
        self.costs = costs
        self.mass = mass
        self.n, self.m = len(supply), len(demand)
        self.negligible = int(NEGLIGIBLE * mass) + self.n + self.m
        self.spare_supply, self.spare_demand = (
            spare if spare > self.negligible else 0
            for spare in (int(supply.sum()) - mass, int(demand.sum()) - mass)
        )
        self.first = 1 if self.spare_demand else 0
        self.real = slice(self.first, self.first + self.n + self.m)
        self.lopsided = _is_lopsided(self.n, self.m)
        self.complete = self.n * self.m <= _ALL_ARCS * (self.n + self.m) and not self.lopsided

    def solve(self) -> tuple[Plan, Floats, int]:
        """Return the shipments, the potentials of the rows and columns, and the pivots taken."""
        n = self.n
        base = self._base()
        start = None
        if self.lopsided:
            start, arcs = self._nearest_arcs(base)
        else:
            arcs = self._all_arcs(base) if self.complete else self._first_arcs(base)
        big_m = FIRST_BIG_M * typical_cost(arcs.costs)
        supplies = np.concatenate((self.supply, self.demand))
        if self.spare_supply or self.spare_demand:
            supplies = np.r_[self.spare_demand, supplies, self.spare_supply]
            supplies = supplies[supplies > 0]
            arcs = arcs.joined(self._spare_arcs())
        n_pivots = 0
        while True:
            network = Network(supplies, self.first + n, arcs, big_m)
            first_big_m = network.big_m
            if start is not None:
                network.arcs = arcs.joined(network.attach(start))
            self._route(network, base)
            n_pivots += network.n_pivots
            i, j, amounts = network.shipments()
            keep = ~is_negligible(amounts, np.minimum(supplies[i], supplies[j]), self.mass)
            keep &= (i >= self.real.start) & (j < self.real.stop)
            i, j, amounts = i[keep] - self.first, j[keep] - self.real.start - n, amounts[keep]
            # Where the costs in use turn out far below the first guess, round them more finely.
            dearest = (self.costs.pairs(i, j) - base[i] - base[n + j]).max()
            if network.big_m > first_big_m or not 1e-300 < dearest < first_big_m / BIG_M_RANGE:
                return (i, j, amounts), base + network.potentials()[self.real], n_pivots
            big_m = FIRST_BIG_M * dearest

    def _route(self, network: Network, base: Floats) -> None:
        allowed_range = None
        while True:
            network.optimise()
            if not self.complete and self._offer_more(network, base):
                continue
            if network.unrouted() <= 2 * self.negligible:
                return
            if allowed_range is None:
                allowed_range = self.costs.allowed_range()
            if network.big_m > (self.n + self.m) * allowed_range:  # dearer than any detour
                raise NoPlanError
            network.raise_big_m()

    def _base(self) -> Floats:
        """What to take off each row and column, leaving the same best plan and no negative cost."""
        f = np.zeros(self.n) if self.spare_supply else self.costs.row_transform(np.zeros(self.m))
        g = self.costs.column_transform(f)
        if self.spare_demand:
            g[:] = g.min()
        return np.concatenate((f, g))

    def _all_arcs(self, base: Floats) -> Arcs:
        n, m = self.n, self.m
        reduced = self.costs.dense() - base[:n, None] - base[n:]
        nodes = np.arange(self.real.start, self.real.stop, dtype=np.uint32)
        return Arcs(nodes[:n].repeat(m), nodes[None, n:].repeat(n, 0).ravel(), reduced.ravel())

    def _arcs(self, i: Integers, j: Integers, base: Floats) -> Arcs:
        tails, heads = np.array([i + self.first, j + self.first + self.n], np.uint32)
        return Arcs(tails, heads, self.costs.pairs(i, j) - base[i] - base[self.n + j])

    def _refined_arcs(self, coarse: Plan, base: Floats) -> Arcs:
        """Every arc between two groups of nodes that a coarse plan joins."""
        row_places, column_places = np.divmod(np.arange(_GROUP**2), _GROUP)
        i = np.minimum(_GROUP * coarse[0][:, None] + row_places, self.n - 1)
        j = np.minimum(_GROUP * coarse[1][:, None] + column_places, self.m - 1)
        return self._arcs(i.ravel(), j.ravel(), base)

    def _spare_arcs(self) -> Arcs:
        """Mass that stays where it is costs nothing."""
        nodes = np.arange(self.real.start, self.real.stop, dtype=np.uint32)
        rows = nodes[: self.n if self.spare_supply else 0]
        columns = nodes[self.n if self.spare_demand else len(nodes) :]
        tails = np.concatenate((rows, np.zeros_like(columns)))
        heads = np.concatenate((np.full_like(rows, self.real.stop), columns))
        return Arcs(tails, heads, np.zeros(len(tails)))

    def _guess(self, base: Floats, random: np.random.Generator) -> tuple[Floats, Floats, Plan]:
        """Feasible potentials from a coarse copy, and its plan. A short side is kept whole."""
        keep_rows = self.lopsided and self.n < self.m
        keep_columns = self.lopsided and self.m < self.n
        rows, supply = _coarsen(self.supply, 1 if keep_rows else _GROUP, random)
        columns, demand = _coarsen(self.demand, 1 if keep_columns else _GROUP, random)
        coarse = _IntegerTransport(supply, demand, self.costs.take(rows, columns), self.mass)
        try:
            plan, duals, _ = coarse.solve()
        except ValueError:  # the routes that it kept do not suffice
            return base[: self.n], base[self.n :], (rows[:0], columns[:0], supply[:0])
        if keep_rows:
            f = duals[: self.n]
        else:
            g = np.full(self.m, -np.inf)  # the other columns do not count
            g[columns] = duals[len(rows) :]
            f = self.costs.row_transform(g)
        return f, self.costs.column_transform(f), plan

    def _nearest_arcs(self, base: Floats) -> tuple[Arcs, Arcs]:
        """The best arc of each node of the long side, the surest first, and the runners-up."""
        n, m = self.n, self.m
        long, short = np.arange(max(n, m)), np.arange(min(n, m))
        guess = np.zeros(1)
        if len(short) > 1:
            guess = self._guess(base, np.random.default_rng(0))[:2][n > m]
        partners, margins = np.empty((2, len(long)), np.int64), np.empty(len(long))
        for part in spans(len(long), len(short)):
            ends = (long[part], short) if n > m else (short, long[part])
            block = self.costs.take(*ends).dense()
            slacks = np.subtract(block if n > m else block.T, guess, order="C")
            partners[:, part], margins[part] = pricing.two_best(slacks)

        def arcs(nodes: Integers, others: Integers) -> Arcs:
            return self._arcs(nodes, others, base) if n > m else self._arcs(others, nodes, base)

        # The coarse copy misplaces about the root of the product of the sides.
        count = min(int(_UNCERTAIN * math.sqrt(n * m)), len(long) - 1)
        order = margins.argpartition((count // 8, count))
        uncertain = order[:count]
        alternatives = arcs(uncertain.repeat(2), partners[:, uncertain].T.ravel())
        return arcs(order[::-1], partners[0, order[::-1]]), alternatives

    def _first_arcs(self, base: Floats) -> Arcs:
        random = np.random.default_rng(0)
        f, g, coarse = self._guess(base, random)
        all_rows, all_columns = np.arange(self.n), np.arange(self.m)
        # A few rows and columns show how much slack the arcs that will be kept have.
        rows, columns = random.integers(self.n, size=12), random.integers(self.m, size=12)
        slacks = (
            self.costs.take(rows, all_columns).dense() - f[rows, None] - g,
            (self.costs.take(all_rows, columns).dense() - f[:, None] - g[columns]).T,
        )
        threshold = max(np.sort(np.partition(s, _FIRST_ARCS)[:, _FIRST_ARCS])[-3] for s in slacks)
        threshold = min(threshold, max(s.max(where=s < 1e300, initial=0) for s in slacks))
        duals = np.concatenate((f, g)) - base
        arcs = self._cheapest(base, duals, _FIRST_ARCS, 1.01 * threshold + 1e-290)
        # Routes between groups help only where they are better than chance, as between points.
        routes = self._refined_arcs(coarse, base)
        paid = duals[routes.tails - self.first] + duals[routes.heads - self.first]
        alike = typical_cost(routes.costs - paid) < typical_cost(slacks[0].ravel()) / 2
        return arcs.joined(routes) if alike else arcs

    def _offer_more(self, network: Network, base: Floats) -> bool:
        """Offer the arcs that would lower the cost most, if there are any."""
        duals = network.potentials()[self.real]
        found = self._cheapest(base, duals, _MORE_ARCS, -2 * network.resolution)
        network.arcs = found.joined(network.arcs)
        return len(found.costs) > 0

    def _cheapest(self, base: Floats, duals: Floats, count: int, threshold: float) -> Arcs:
        """Sweep for each node's ``count`` arcs of least slack, of those under ``threshold``."""
        n = self.n
        shortlists = pricing.Shortlists(base, duals, count, threshold)
        reach = base + duals + 1e-15 * (np.abs(base) + np.abs(duals))
        for rows, columns, block in self.costs.blocks(reach[:n] + threshold, reach[n:]):
            shortlists.offer(block, rows, columns + n)
        tails, heads, costs = shortlists.arcs()
        tails, heads = np.array([tails, heads], np.uint32) + np.uint32(self.first)
        return Arcs(tails, heads, costs)


def _coarsen(weights: Integers, run: int, random: np.random.Generator) -> tuple[Integers, Integers]:
    """Give the weight of each run of nodes to one of them, drawn in proportion to its own."""
    starts = np.arange(0, len(weights), run)
    totals, ends = np.add.reduceat(weights, starts), weights.cumsum()
    return ends.searchsorted(totals.cumsum() - random.integers(totals)), totals
