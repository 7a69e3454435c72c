"""A nearly optimal plan at the lower bounds on the costs, by column generation."""

import numpy as np

from deepmix.transport._checks import Floats, Integers
from deepmix.transport._exact.masses import staircase
from deepmix.transport._exact.network import Arcs, Network
from deepmix.transport._mixtures.large.ground import BITS, Ground, Nodes
from deepmix.transport._mixtures.large.lumps import Plan, expand, lump

_COARSEST, _GROWTH = 64, 4
_COARSE_TOLERANCE = 0.05
_FIRST_ARCS, _MORE_ARCS, _KEPT_ARCS = 10, 4, 12  # for each node
_SWEEPS = 40
_TOLL = 64.0  # No cost is over 6, since no length is over 1.
_DOUBT = 0.12  # the share of a gap that its lower bound tends to miss


class Search:
    """It starts from a copy with a quarter of the nodes, solved the same way.

    The simplex sees each cost less the potentials of that start, so that it tries good arcs first.
    ``n_gaps`` exact gaps go to the arcs that are then most in doubt.
    """

    def __init__(self, ground: Ground, rows: Nodes, columns: Nodes, n_gaps: int = 0) -> None:
        self.ground, self.rows, self.columns, self.n = ground, rows, columns, len(rows.sites)
        count = max(self.n, len(columns.sites)) // _GROWTH
        if count < _COARSEST:
            known, g = columns, np.zeros(len(columns.sites))
            i, j, _ = staircase(rows.units, columns.units)
        else:
            lumps = lump(ground, 0, rows, count), lump(ground, 1, columns, count)
            coarse = Search(ground, lumps[0].heads, lumps[1].heads)
            coarse.improve(_COARSE_TOLERANCE)
            known, g = coarse.columns, coarse.potentials()[1]
            i, j, _ = expand(coarse.plan(), *lumps)
        f = ground.transform(0, rows, known, g)
        g = ground.transform(1, columns, rows, f)
        self._base = np.r_[f, g]
        arcs = self._sweep(f, g, _FIRST_ARCS)[0]
        if n_gaps:
            self._refine(arcs, n_gaps)
        # The coarse plan gives all mass a route, and one that is not far from the best.
        gaps = ground.upper_gaps(rows.sites[i], columns.sites[j])
        routes = self._arcs(i, j, ground.price(rows.select(i), columns.select(j), gaps))
        self._network = Network(
            np.r_[rows.units, columns.units], self.n, arcs.joined(routes), _TOLL
        )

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
            found, excess = self._sweep(f, g, _MORE_ARCS)
            work = self.rows.units @ f + self.columns.units @ g
            if excess <= tolerance * work + 1e-13 * 2**BITS:
                return
            duals, (tails, heads, costs) = network.potentials(), network.arcs
            best = (costs - duals[tails] - duals[heads]).argsort()[: _KEPT_ARCS * len(duals) // 2]
            network.arcs = found.joined(network.arcs.select(np.sort(best)))

    def _refine(self, arcs: Arcs, count: int) -> None:
        """Make the gaps exact whose lower bounds may hold the potentials down the most."""
        sources, targets = self.rows.select(arcs.tails), self.columns.select(arcs.heads - self.n)
        levels = self._base[arcs.tails] + self._base[arcs.heads]
        by_gap = arcs.costs + levels - self.ground.price(sources, targets, 0.0)
        doubt = _DOUBT * by_gap.clip(1e-100)
        worth = np.minimum(sources.units, targets.units) * doubt / (1 + arcs.costs / doubt) ** 2
        chosen = self.ground.gaps.most_useful(sources.sites, targets.sites, worth, count)
        sources, targets = sources.select(chosen), targets.select(chosen)
        gaps = self.ground.refine(sources.sites, targets.sites)
        arcs.costs[chosen] = (self.ground.price(sources, targets, gaps) - levels[chosen]).clip(0)

    def _sweep(self, f: Floats, g: Floats, count: int) -> tuple[Arcs, float]:
        """Each node's arcs of least slack, and what making the potentials feasible would cost."""
        rows, columns = self.rows, self.columns
        by_row, j = self.ground.cheapest(0, rows, columns, g, count)
        by_column, i = self.ground.cheapest(1, columns, rows, f, count)
        excess = min(rows.units @ (f - by_row[:, 0]), columns.units @ (g - by_column[:, 0]))
        costs = np.r_[(by_row + g[j]).ravel(), (by_column + f[i]).ravel()]
        tails = np.r_[np.arange(self.n).repeat(j.shape[1]), i.ravel()]
        heads = np.r_[j.ravel(), np.arange(len(g)).repeat(i.shape[1])]
        firsts = np.unique(tails * len(g) + heads, return_index=True)[1]
        firsts = np.random.default_rng(0).permutation(firsts)
        return self._arcs(tails[firsts], heads[firsts], costs[firsts]), float(excess)

    def _arcs(self, i: Integers, j: Integers, costs: Floats) -> Arcs:
        reduced = (costs - self._base[i] - self._base[self.n + j]).clip(0)
        return Arcs(i.astype(np.uint32), (j + self.n).astype(np.uint32), reduced)
