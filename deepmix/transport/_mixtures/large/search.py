"""A nearly optimal plan at the lower bounds on the costs, by column generation."""

import numpy as np

from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact.masses import BITS, Plan, north_west_corner
from deepmix.transport._exact.network import Arcs, Network
from deepmix.transport._mixtures.large.coarsening import coarsen, expand
from deepmix.transport._mixtures.large.costs import CostBounds, Nodes

_COARSEST, _GROWTH = 64, 4  # the fewest nodes of a coarse copy, and the ratio between copies
_COARSE_TOLERANCE = 0.05  # A coarse plan has only to give a start.
_FIRST_ARCS, _MORE_ARCS, _KEPT_ARCS = 10, 4, 12  # for each node
_SWEEPS = 40  # at most. The bounds hold wherever the search stops.
_BIG_M = 64.0  # No cost is over 6, since no length is over 1.
_BOUND_ERROR = 0.12  # the share of a shape distance that its lower bound tends to miss


class PlanSearch:
    """It starts from a copy with a quarter of the nodes, solved the same way.

    The simplex sees each cost less the potentials of that start, so that it tries good arcs first.
    ``n_exact`` exact shape distances go to the arcs whose bounds then matter most.
    """

    def __init__(self, costs: CostBounds, rows: Nodes, columns: Nodes, n_exact: int = 0) -> None:
        self.costs = costs
        self.rows, self.columns = rows, columns
        self.n = len(rows.sites)
        f, (i, j, _) = self._coarse_start()
        g = costs.transform(1, columns, rows, f)
        self._base = np.r_[f, g]
        arcs = self._sweep(f, g, _FIRST_ARCS)[0]
        if n_exact:
            self._refine(arcs, n_exact)
        # The coarse plan gives all mass a route, and one that is not far from the best.
        distances = costs.upper_distances(rows.sites[i], columns.sites[j])
        routes = self._arcs(i, j, costs.price(rows.select(i), columns.select(j), distances))
        supplies = np.r_[rows.units, columns.units]
        self._network = Network(supplies, self.n, arcs.joined(routes), _BIG_M)

    def _coarse_start(self) -> tuple[Floats, Plan]:
        """Potentials for the rows, and a feasible plan."""
        costs, rows, columns = self.costs, self.rows, self.columns
        count = max(self.n, len(columns.sites)) // _GROWTH
        if count < _COARSEST:
            f = costs.transform(0, rows, columns, np.zeros(len(columns.sites)))
            return f, north_west_corner(rows.units, columns.units)
        clusters = coarsen(costs, 0, rows, count), coarsen(costs, 1, columns, count)
        coarse = PlanSearch(costs, clusters[0].coarse, clusters[1].coarse)
        coarse.improve(_COARSE_TOLERANCE)
        f = costs.transform(0, rows, coarse.columns, coarse.potentials()[1])
        return f, expand(coarse.plan(), *clusters)

    def potentials(self) -> tuple[Floats, Floats]:
        duals = self._network.potentials() + self._base
        level = duals[self.rows.units.argmax()]
        return duals[: self.n] - level, duals[self.n :] + level

    def plan(self) -> Plan:
        i, j, units = self._network.shipments()
        return i[units > 0], j[units > 0] - self.n, units[units > 0]

    def improve(self, tolerance: float) -> None:
        """Pivot and sweep until no other arcs could lower the work by more than this share."""
        network = self._network
        for _ in range(_SWEEPS):
            network.optimise()
            f, g = self.potentials()
            found, gap = self._sweep(f, g, _MORE_ARCS)
            work = self.rows.units @ f + self.columns.units @ g
            if gap <= tolerance * work + 1e-13 * 2**BITS:
                return
            duals = network.potentials()
            arcs = network.arcs
            slacks = arcs.costs - duals[arcs.tails] - duals[arcs.heads]
            best = slacks.argsort()[: _KEPT_ARCS * len(duals) // 2]
            network.arcs = found.joined(arcs.select(np.sort(best)))

    def _refine(self, arcs: Arcs, count: int) -> None:
        """Make exact the shape distances whose lower bounds may hold the potentials down most.

        An arc's priority is the mass that it can carry, times the likely error of its cost. An arc
        whose slack is large beside that error would not be used anyway, so its priority falls.
        """
        sources = self.rows.select(arcs.tails)
        targets = self.columns.select(arcs.heads - self.n)
        potentials = self._base[arcs.tails] + self._base[arcs.heads]
        slacks = arcs.costs
        lower_costs = slacks + potentials
        bounded_part = lower_costs - self.costs.price(sources, targets, 0.0)
        errors = _BOUND_ERROR * bounded_part.clip(1e-100)
        capacities = np.minimum(sources.units, targets.units)
        priorities = capacities * errors / (1 + slacks / errors) ** 2

        chosen = self.costs.shapes.most_useful(sources.sites, targets.sites, priorities, count)
        sources, targets = sources.select(chosen), targets.select(chosen)
        distances = self.costs.refine(sources.sites, targets.sites)
        exact_costs = self.costs.price(sources, targets, distances)
        arcs.costs[chosen] = (exact_costs - potentials[chosen]).clip(0)

    def _sweep(self, f: Floats, g: Floats, count: int) -> tuple[Arcs, float]:
        """Each node's arcs of least slack, and the duality gap that feasible potentials leave."""
        rows, columns = self.rows, self.columns
        by_row, j = self.costs.cheapest(0, rows, columns, g, count)
        by_column, i = self.costs.cheapest(1, columns, rows, f, count)
        gap = min(rows.units @ (f - by_row[:, 0]), columns.units @ (g - by_column[:, 0]))
        costs = np.r_[(by_row + g[j]).ravel(), (by_column + f[i]).ravel()]
        tails = np.r_[np.arange(self.n).repeat(j.shape[1]), i.ravel()]
        heads = np.r_[j.ravel(), np.arange(len(g)).repeat(i.shape[1])]
        distinct = np.unique(tails * len(g) + heads, return_index=True)[1]
        order = np.random.default_rng(0).permutation(distinct)
        return self._arcs(tails[order], heads[order], costs[order]), float(gap)

    def _arcs(self, i: Integers, j: Integers, costs: Floats) -> Arcs:
        reduced = (costs - self._base[i] - self._base[self.n + j]).clip(0)
        return Arcs(i.astype(np.uint32), (j + self.n).astype(np.uint32), reduced)
