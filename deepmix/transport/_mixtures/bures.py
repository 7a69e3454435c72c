"""The 2-Wasserstein distance between Gaussians, from the distance between their shapes.

A *shape distance* is the squared Bures distance between two covariances at traces of 1,
``2 - 2 tr sqrt(A B)``. It lies in [0, 2], and one serves every pair of scales of two sites.
"""

import numpy as np
from scipy.spatial.distance import cdist

from deepmix._spans import spans
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._mixtures.factorisation import Factorisation

_CANCELLED = 2e-4  # a distance under this has under 11 good digits
_NOISE = 1e-26  # of a squared radius: what rounding leaves between equal covariances
_TASK_ENTRIES = 1 << 17  # of the roots that a thread holds for each side: 1 MiB


def spread_cost(first: Floats, second: Floats, shape_distances: Floats | float) -> Floats:
    """What covariances of these radii add to the squared distance between the means."""
    product = first * second
    cost = (first - second) ** 2 + product * shape_distances
    cost[cost < _NOISE * product] = 0
    return cost


def aligned(roots: Floats, targets: Floats) -> Floats:
    """The roots of the same covariances that are nearest to ``targets`` (orthogonal Procrustes).

    The optimal map between two such Gaussians sends ``target @ z`` to ``aligned_root @ z``.
    """
    u, _, vt = np.linalg.svd(roots.mT @ targets)
    return roots @ (u @ vt)


class ShapeDistances:
    """Exact shape distances between the sites of two mixtures, each worked out once."""

    def __init__(self, p: Factorisation, q: Factorisation, n_jobs: int | None) -> None:
        self.p, self.q, self.n_jobs = p, q, n_jobs
        self._pair_orbits = _orbits_of_pairs(p, q)
        # Sorted by key. The last entry is a sentinel, so that every search finds a place.
        self._keys = np.array([np.iinfo(np.int64).max])
        self._values = np.array([np.nan])

    @property
    def n_distinct(self) -> int:
        return len(self.p.roots) * len(self.q.roots) * len(np.unique(self._pair_orbits))

    def keys(self, i: Integers, j: Integers) -> Integers:
        """A number for each pair of sites. Pairs with one number have one distance."""
        first, g = np.divmod(i % self.p.n_shapes, self._pair_orbits.shape[0])
        second, h = np.divmod(j % self.q.n_shapes, self._pair_orbits.shape[1])
        paths = first * len(self.q.roots) + second
        return paths * self._pair_orbits.size + self._pair_orbits[g, h]

    def known(self, i: Integers, j: Integers) -> Floats:
        """The distances worked out so far, and NaN for the others."""
        keys = self.keys(i, j)
        places = self._keys.searchsorted(keys)
        return np.where(self._keys[places] == keys, self._values[places], np.nan)

    def exact(self, i: Integers, j: Integers) -> Floats:
        new = np.isnan(self.known(i, j))
        keys, firsts = np.unique(self.keys(i[new], j[new]), return_index=True)
        if len(keys):
            values = self._compute(i[new][firsts], j[new][firsts])
            places = self._keys.searchsorted(keys)
            self._keys = np.insert(self._keys, places, keys)
            self._values = np.insert(self._values, places, values)
        return self.known(i, j)

    def most_useful(self, i: Integers, j: Integers, priority: Floats, count: int) -> Integers:
        """The places of the pairs that share the ``count`` unknown distances of most priority."""
        (places,) = (np.isnan(self.known(i, j)) & (priority > 0)).nonzero()
        keys, groups = np.unique(self.keys(i[places], j[places]), return_inverse=True)
        chosen = np.zeros(len(keys), bool)
        chosen[np.argsort(-np.bincount(groups, priority[places]), kind="stable")[:count]] = True
        return places[chosen[groups]]

    def table(self) -> Floats:
        """Every distance, ``(p.n_shapes, q.n_shapes)``."""
        rows, columns = np.arange(self.p.n_shapes), np.arange(self.q.n_shapes)
        if self.p.diagonal and self.q.diagonal:
            return cdist(
                self.p.shape_diagonals(rows), self.q.shape_diagonals(columns), "sqeuclidean"
            )
        firsts, places = np.unique(self._pair_orbits, return_inverse=True)
        g, h = np.unravel_index(firsts, self._pair_orbits.shape)
        n_g, n_h = self._pair_orbits.shape
        i, j = np.broadcast_arrays(rows[::n_g, None, None] + g, columns[::n_h, None] + h)
        by_paths = self._compute(i, j).reshape(i.shape)[:, :, places.reshape(n_g, n_h)]
        return by_paths.swapaxes(1, 2).reshape(len(rows), len(columns))

    def _compute(self, i: Integers, j: Integers) -> Floats:
        tasks = spans(i.size, self.p.n_features**2, _TASK_ENTRIES)
        found = thread_map(lambda task: self._task(i.flat[task], j.flat[task]), tasks, self.n_jobs)
        return np.concatenate(list(found))

    def _task(self, i: Integers, j: Integers) -> Floats:
        left, right = self.p.shape_roots(i), self.q.shape_roots(j)
        # Eigenvalues of the product times its transpose would be a little faster, but their roots
        # lose half the digits of an ill-conditioned pair.
        distances = 2 - 2 * np.linalg.svdvals(left.mT @ right).sum(axis=-1)
        # That cancels for nearly equal pairs. There, rotate one root onto the other and subtract.
        near = distances < _CANCELLED
        if near.any():
            left, right = left[near], right[near]
            rest = left - aligned(right, left)
            distances[near] = np.einsum("kij,kij->k", rest, rest) * (left != right).any(axis=(1, 2))
        return distances


def orbits(symmetries: Floats | None) -> Integers:
    """For each symmetry, the first that differs from it only by an orthogonal map after it."""
    if symmetries is None:
        return np.zeros(1, np.int64)
    return _first_equal(_probe(symmetries, symmetries).diagonal().T)


def _orbits_of_pairs(p: Factorisation, q: Factorisation) -> Integers:
    """For each pair of symmetries, the first pair that is the same but for an orthogonal map."""
    g, h = np.meshgrid(orbits(p.symmetries), orbits(q.symmetries), indexing="ij")
    if p.symmetries is None or q.symmetries is None:
        return np.arange(g.size).reshape(g.shape)
    probes = np.dstack((_probe(p.symmetries, q.symmetries), g, h))
    return _first_equal(probes.reshape(g.size, -1).astype(np.float64)).reshape(g.shape)


def _probe(first: Floats, second: Floats) -> Floats:
    """``first[g].T @ second[h]`` times a random vector, in units of the largest such entry."""
    vector = np.random.default_rng(0).standard_normal(first.shape[1])
    probes = np.einsum("gij,hi->ghj", first, second @ vector)
    return probes / np.abs(probes).max()


def _first_equal(probes: Floats) -> Integers:
    return (cdist(probes, probes, "chebyshev") < 1e-14).argmax(axis=1)
