"""Bounds on the costs between two large mixtures, read a block of sites at a time."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._costs import row_slices
from deepmix.transport._mixtures.bures import Gaps, seconds_for_gap, spread_cost
from deepmix.transport._mixtures.components import Components
from deepmix.transport._mixtures.embedding import Singles, embed, lower_gaps, upper_gaps
from deepmix.transport._mixtures.large import kernels

BITS = 60  # The weights of a mixture are 2**BITS units in all.
_STORED = 1 << 26  # pairs of sites
_BLOCK = 1 << 21
_PRODUCTS = 1 << 36  # in one pass over all pairs of sites, which sets the number of features
_KIN_FEATURES = 128


class Nodes(NamedTuple):
    """Components of one mixture, in order of site, with weights in integer units."""

    sites: Integers
    radii: Floats
    units: Integers

    def select(self, chosen: np.ndarray) -> "Nodes":
        return Nodes(self.sites[chosen], self.radii[chosen], self.units[chosen])


class _Sites(NamedTuple):
    numbers: Integers
    lifted: Floats  # the mean, its square less what rounding may add to a product, and 1
    features: Singles | None


class Ground:
    """Side 0 is ``p`` and side 1 is ``q``. With ``root``, a cost is the plain distance of means."""

    def __init__(
        self, p: Components, q: Components, root: bool, seconds: float, n_jobs: int | None
    ) -> None:
        self.sides, self.root, self.n_jobs, self.gaps = (p, q), root, n_jobs, Gaps(p, q, n_jobs)
        self._shape = n, m = len(p.means), len(q.means)
        self._table, self._stored = None, None
        self._refined = sparse.csr_array(self._shape, dtype=np.float32)
        if self.gaps.n_distinct * seconds_for_gap(p.n_features) <= seconds:
            self._table = self.gaps.table()
        else:
            self._embedded = embed(p, q, int(np.clip(_PRODUCTS // (n * m), 512, 4096)), n_jobs)
        if n * m <= _STORED:
            stored = np.empty((2, n, m), np.float32)
            columns = self._gather(1, np.arange(m))

            def fill(part: slice) -> None:
                rows = self._gather(0, np.arange(n)[part])
                stored[0, part], stored[1, part] = self._compute(0, rows, columns)

            list(thread_map(fill, row_slices(n, m, _BLOCK), n_jobs))
            self._stored = stored

    @property
    def exact(self) -> bool:
        return self._table is not None

    def upper_gaps(self, i: Integers, j: Integers) -> Floats:
        """For pairs of sites: the exact gap where it is known, and else an upper bound."""
        i, j = i % self.sides[0].n_shapes, j % self.sides[1].n_shapes
        if self._table is not None:
            return self._table[i, j]
        gaps = self.gaps.known(i, j)
        rough = np.isnan(gaps)
        _, firsts, groups = np.unique(self.gaps.keys(i, j)[rough], True, True)
        gaps[rough] = upper_gaps(*self._embedded, i[rough][firsts], j[rough][firsts])[groups]
        return gaps

    def price(self, rows: Nodes, columns: Nodes, gaps: Floats | float) -> Floats:
        """The cost from each of ``rows`` to its counterpart, at these gaps."""
        (p, q), squares = self.sides, np.empty(len(rows.sites))
        for part in row_slices(len(squares), p.n_features):
            steps = p.means[rows.sites[part]] - q.means[columns.sites[part]]
            squares[part] = np.einsum("ij,ij->i", steps, steps)
        return (
            np.sqrt(squares)
            if self.root
            else squares + spread_cost(rows.radii, columns.radii, gaps)
        )

    def refine(self, i: Integers, j: Integers) -> Floats:
        """Work out the gaps of these pairs of sites, which then replace their lower bounds."""
        pairs, places = np.unique(i * self._shape[1] + j, return_inverse=True)
        i, j = np.divmod(pairs, self._shape[1])
        gaps = self.gaps.exact(i, j)
        if self._stored is not None:
            self._stored[1, i, j] = gaps
        else:
            self._refined = self._refined.maximum(sparse.csr_array((gaps, (i, j)), self._shape))
        return gaps[places]

    def transform(self, side: int, sources: Nodes, targets: Nodes, potentials: Floats) -> Floats:
        """The largest potentials for the sources that those of the targets allow."""
        return self.cheapest(side, sources, targets, potentials, 1)[0][:, 0]

    def cheapest(
        self,
        side: int,
        sources: Nodes,
        targets: Nodes,
        potentials: Floats,
        count: int,
        *,
        kin: bool = False,
    ) -> tuple[Floats, Integers]:
        """For each source on ``side``, the targets of least lower cost less potential.

        With ``kin`` the targets are on the same side, and the costs are only rough. Returns those
        values and the targets' places, ``(n_sources, count)``.
        """
        order = targets.radii.argsort(kind="stable")
        order = np.pad(order, (0, -len(order) % kernels.RUN), "edge")
        radii, levels = targets.radii[order], potentials[order]
        levels[len(potentials) :] = -1e300
        by_run = radii.reshape(-1, kernels.RUN)
        runs = np.c_[by_run[:, 0], by_run[:, -1], levels.reshape(by_run.shape).max(axis=1)]
        visits = np.random.default_rng(0).permutation(len(runs))  # Soon one sets a low bar.
        stored = None if kin else self._stored
        places, width = targets.sites[order], self._shape[1 - side]
        if stored is None:
            distinct, places = np.unique(places, return_inverse=True)
            columns, width = self._gather(side if kin else 1 - side, distinct, kin), len(distinct)
        sites, starts = np.unique(sources.sites, return_index=True)
        starts, places = np.r_[starts, len(sources.sites)], places.astype(np.uint32)
        values = np.full((len(sources.sites), min(count, len(potentials))), np.inf)
        partners = np.zeros(values.shape, np.int64)

        def search(part: slice) -> None:
            if stored is None:
                tables = self._compute(side, self._gather(side, sites[part], kin), columns, kin)
            else:
                tables = [t.take(sites[part], axis=side) for t in stored]
                tables = [np.ascontiguousarray(t.T) for t in tables] if side else tables
            ends = starts[part.start : part.stop + 1]
            searched = places, radii, levels, runs, visits
            kernels.cheapest(*tables, ends, sources.radii, *searched, values, partners)

        block = _BLOCK if stored is None else _BLOCK >> 3
        list(thread_map(search, row_slices(len(sites), width, max(block, 64 * width)), self.n_jobs))
        return values, order[partners]

    def _gather(self, side: int, sites: Integers, kin: bool = False) -> _Sites:
        model, features = self.sides[side], None
        if self._table is None:
            features = self._embedded[side].features[:, : _KIN_FEATURES if kin else None]
            features = features[sites % model.n_shapes]
        means = model.means[sites]
        squares = np.einsum("ij,ij->i", means, means) * (1 - 1e-15 * (model.n_features + 8))
        return _Sites(sites, np.c_[means, squares, np.ones(len(sites))], features)

    def _compute(
        self, side: int, rows: _Sites, columns: _Sites, kin: bool = False
    ) -> list[Singles]:
        """Lower bounds on what the means cost, and on the gaps."""
        left = np.c_[-2 * rows.lifted[:, :-2], rows.lifted[:, :-3:-1]]
        distances = np.maximum(left @ columns.lifted.T, 0, dtype=np.float32)
        if self.root:
            np.sqrt(distances, out=distances)
        if rows.features is not None and columns.features is not None:
            gaps = lower_gaps(rows.features, columns.features, self.sides[0].n_features)
            if not kin and self._refined.nnz:
                refined = (self._refined.T if side else self._refined)[rows.numbers]
                refined = refined[:, columns.numbers].tocoo()
                gaps[refined.row, refined.col] = refined.data
        elif kin or self._table is None:  # Any other site is a worse guess than its own.
            gaps = 0.1 * (rows.numbers[:, None] != columns.numbers).astype(np.float32)
        else:
            table = self._table.T if side else self._table
            pairs = np.ix_(rows.numbers % table.shape[0], columns.numbers % table.shape[1])
            gaps = table[pairs].astype(np.float32, order="C")
        return [distances, gaps]
