"""Bounds on the costs between two large mixtures, read a block of sites at a time."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from deepmix._spans import spans
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers, Singles
from deepmix.transport._mixtures.bures import ShapeDistances, spread_cost
from deepmix.transport._mixtures.embedding import embed, lower_bounds, upper_bounds
from deepmix.transport._mixtures.factorisation import Factorisation
from deepmix.transport._mixtures.large.kernels import cheapest, sort_targets

_STORED = 1 << 26  # pairs of sites whose lower bounds are kept: 256 MiB
_BLOCK = 1 << 21  # pairs of sites that a thread holds
_PRODUCTS = 1 << 36  # in one pass over all pairs of sites, which sets the number of features
_ROUGH_FEATURES = 128  # for clustering the sites of one mixture


class Nodes(NamedTuple):
    """Components of one mixture, in order of site, with weights in integer units."""

    sites: Integers
    radii: Floats
    units: Integers

    def select(self, chosen: np.ndarray) -> "Nodes":
        return Nodes(self.sites[chosen], self.radii[chosen], self.units[chosen])


class _Sites(NamedTuple):
    numbers: Integers
    augmented: Floats  # the mean, its square less what rounding may add to a product, and 1
    features: Singles | None


class CostBounds:
    """Side 0 is ``p`` and side 1 is ``q``.

    The shape distances are all worked out if there are at most ``n_exact``, and else bounded. With
    ``means_only``, a cost is the plain distance between the means.
    """

    def __init__(
        self, p: Factorisation, q: Factorisation, means_only: bool, n_exact: int, n_jobs: int | None
    ) -> None:
        self.sides = p, q
        self.means_only = means_only
        self.n_jobs = n_jobs
        self.shapes = ShapeDistances(p, q, n_jobs)
        n, m = self._n_sites = len(p.means), len(q.means)
        self._refined = sparse.csr_array((n, m), dtype=np.float32)
        self.exact = self.shapes.n_distinct <= max(n_exact, 1)
        self._table: np.ndarray | None = self.shapes.table() if self.exact else None
        if not self.exact:
            self._embedded = embed(p, q, int(np.clip(_PRODUCTS // (n * m), 512, 4096)), n_jobs)
        if not self.exact and n * m <= _STORED:
            left, right = (side.features for side in self._embedded)
            bound = partial(lower_bounds, second=right, d=p.n_features)
            blocks = [left[part] for part in spans(len(left), m, _BLOCK)]
            self._table = np.vstack(list(thread_map(bound, blocks, n_jobs)))

    def upper_distances(self, i: Integers, j: Integers) -> Floats:
        """For pairs of sites: the shape distance where it is known, and else an upper bound."""
        i, j = i % self.sides[0].n_shapes, j % self.sides[1].n_shapes
        if self.exact and self._table is not None:
            return self._table[i, j]
        distances = self.shapes.known(i, j)
        unknown = np.isnan(distances)
        i, j = i[unknown], j[unknown]
        keys = self.shapes.keys(i, j)
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        distances[unknown] = upper_bounds(*self._embedded, i[firsts], j[firsts])[groups]
        return distances

    def price(self, rows: Nodes, columns: Nodes, shape_distances: Floats | float) -> Floats:
        """The cost from each of ``rows`` to its counterpart, at these shape distances."""
        p, q = self.sides
        squares = np.empty(len(rows.sites))
        for part in spans(len(squares), p.n_features):
            steps = p.means[rows.sites[part]] - q.means[columns.sites[part]]
            squares[part] = np.einsum("ij,ij->i", steps, steps)
        if self.means_only:
            return np.sqrt(squares)
        return squares + spread_cost(rows.radii, columns.radii, shape_distances)

    def refine(self, i: Integers, j: Integers) -> Floats:
        """Work out the shape distances of these pairs of sites, to replace their lower bounds."""
        pairs, places = np.unique(i * self._n_sites[1] + j, return_inverse=True)
        i, j = np.divmod(pairs, self._n_sites[1])
        distances = self.shapes.exact(i, j)
        self._refined = self._refined.maximum(sparse.csr_array((distances, (i, j)), self._n_sites))
        return distances[places]

    def transform(self, side: int, sources: Nodes, targets: Nodes, potentials: Floats) -> Floats:
        """The c-transform: the largest potentials for the sources that the targets' allow."""
        return self.cheapest(side, sources, targets, potentials, 1)[0][:, 0]

    def cheapest(
        self,
        side: int,
        sources: Nodes,
        targets: Nodes,
        potentials: Floats,
        count: int,
        *,
        within: bool = False,
    ) -> tuple[Floats, Integers]:
        """For each source on ``side``, the targets of least lower cost less potential.

        With ``within`` the targets are on the same side, and the costs are only rough. Returns
        those values and the targets' places, ``(n_sources, count)``.
        """
        target_sites, places = np.unique(targets.sites, return_inverse=True)
        columns = self._gather(side if within else 1 - side, target_sites, within)
        searched = sort_targets(places, targets.radii, potentials)
        sites, starts = np.unique(sources.sites, return_index=True)
        starts = np.r_[starts, len(sources.sites)]
        values = np.full((len(sources.sites), min(count, len(potentials))), np.inf)
        partners = np.zeros(values.shape, np.int64)

        def search(part: slice) -> None:
            tables = self._compute(side, self._gather(side, sites[part], within), columns, within)
            ends = starts[part.start : part.stop + 1]
            cheapest(*tables, ends, sources.radii, searched, values, partners)

        parts = spans(len(sites), len(target_sites), max(_BLOCK, 64 * len(target_sites)))
        list(thread_map(search, parts, self.n_jobs))
        return values, partners

    def _gather(self, side: int, sites: Integers, within: bool) -> _Sites:
        model = self.sides[side]
        features = None
        if self._table is None or (within and not self.exact):
            features = self._embedded[side].features[:, : _ROUGH_FEATURES if within else None]
            features = features[sites % model.n_shapes]
        means = model.means[sites]
        squares = np.einsum("ij,ij->i", means, means) * (1 - 1e-15 * (model.n_features + 8))
        return _Sites(sites, np.c_[means, squares, np.ones(len(sites))], features)

    def _compute(self, side: int, rows: _Sites, columns: _Sites, within: bool) -> list[Singles]:
        """Lower bounds on what the means cost, and on the shape distances."""
        # One product gives |x|^2 + |y|^2 - 2 x.y: (-2 x, 1, |x|^2) times (y, |y|^2, 1).
        means, squares, ones = np.split(rows.augmented, [-2, -1], axis=1)
        by_means = np.c_[-2 * means, ones, squares] @ columns.augmented.T
        by_means = np.maximum(by_means, 0, dtype=np.float32)
        if self.means_only:
            np.sqrt(by_means, out=by_means)
        if rows.features is not None and columns.features is not None:
            by_shapes = lower_bounds(rows.features, columns.features, self.sides[0].n_features)
        elif within or self._table is None:  # Any other site is a worse guess than its own.
            by_shapes = 0.1 * (rows.numbers[:, None] != columns.numbers).astype(np.float32)
        else:
            table = self._table.T if side else self._table
            by_shapes = table[rows.numbers % len(table)].astype(np.float32, order="C", copy=False)
            by_shapes = by_shapes.take(columns.numbers % table.shape[1], axis=1)
        if not within and self._refined.nnz:
            refined = (self._refined.T if side else self._refined)[rows.numbers]
            refined = refined[:, columns.numbers].tocoo()
            by_shapes[refined.row, refined.col] = refined.data
        return [by_means, by_shapes]
