"""The 2-Wasserstein distance between Gaussians, from the *gap* between their shapes.

The gap is the squared Bures distance, ``2 - 2 tr sqrt(A B)`` at traces of 1. It lies in [0, 2], and
one gap serves every pair of scales of two sites.
"""

import numpy as np
from scipy.spatial.distance import cdist

from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._costs import row_slices
from deepmix.transport._mixtures.components import Components

_CANCELLED = 2e-4  # a gap under this has under 11 good digits
_NOISE = 1e-26  # of a squared radius: what rounding leaves between equal covariances
_TASK_ENTRIES = 1 << 17


def spread_cost(first: Floats, second: Floats, gaps: Floats | float) -> Floats:
    """What covariances of these radii add to the squared distance between the means."""
    product = first * second
    cost = (first - second) ** 2 + product * gaps
    cost[cost < _NOISE * product] = 0
    return cost


def rotations(left: Floats, right: Floats) -> Floats:
    """For pairs of roots, the orthogonal Q that bring ``Q @ right`` nearest to ``left``.

    The optimal map sends ``z @ left`` to ``z @ Q @ right``.
    """
    u, _, vt = np.linalg.svd(left @ right.mT)
    return u @ vt


def seconds_for_gap(d: int) -> float:
    """Roughly, on one core. It decides how many gaps are worth working out."""
    return 2e-6 + 7e-8 * d**2 + 6e-10 * d**3


class Gaps:
    """Exact gaps between the sites of two mixtures, each worked out once."""

    def __init__(self, p: Components, q: Components, n_jobs: int | None) -> None:
        self.p, self.q, self.n_jobs = p, q, n_jobs
        self._twins = _twins(p, q)
        self._keys, self._values = np.array([np.iinfo(np.int64).max]), np.array([np.nan])

    @property
    def n_distinct(self) -> int:
        return len(self.p.roots) * len(self.q.roots) * len(np.unique(self._twins))

    def keys(self, i: Integers, j: Integers) -> Integers:
        """A number for each pair of sites. Pairs with one number have one gap."""
        first, g = np.divmod(i % self.p.n_shapes, self._twins.shape[0])
        second, h = np.divmod(j % self.q.n_shapes, self._twins.shape[1])
        return (first * len(self.q.roots) + second) * self._twins.size + self._twins[g, h]

    def known(self, i: Integers, j: Integers) -> Floats:
        """The gaps worked out so far, and NaN for the others."""
        keys = self.keys(i, j)
        places = self._keys.searchsorted(keys)
        return np.where(self._keys[places] == keys, self._values[places], np.nan)

    def exact(self, i: Integers, j: Integers) -> Floats:
        new = np.isnan(self.known(i, j))
        keys, firsts = np.unique(self.keys(i[new], j[new]), return_index=True)
        if len(keys):
            rows, columns = i[new][firsts], j[new][firsts]
            tasks = row_slices(len(keys), self.p.n_features**2, _TASK_ENTRIES)
            found = thread_map(lambda t: self._compute(rows[t], columns[t]), tasks, self.n_jobs)
            values, places = np.concatenate(list(found)), self._keys.searchsorted(keys)
            self._keys = np.insert(self._keys, places, keys)
            self._values = np.insert(self._values, places, values)
        return self.known(i, j)

    def most_useful(self, i: Integers, j: Integers, worth: Floats, count: int) -> Integers:
        """The places of the pairs that share the ``count`` unknown gaps of most total worth."""
        (places,) = (np.isnan(self.known(i, j)) & (worth > 0)).nonzero()
        keys, groups = np.unique(self.keys(i[places], j[places]), return_inverse=True)
        chosen = np.zeros(len(keys), bool)
        chosen[np.argsort(-np.bincount(groups, worth[places]), kind="stable")[:count]] = True
        return places[chosen[groups]]

    def table(self) -> Floats:
        """Every gap, ``(p.n_shapes, q.n_shapes)``."""
        rows, columns = np.arange(self.p.n_shapes), np.arange(self.q.n_shapes)
        if self.p.diagonal and self.q.diagonal:
            return cdist(
                self.p.shape_diagonals(rows), self.q.shape_diagonals(columns), "sqeuclidean"
            )
        table = np.empty((len(rows), len(columns)))
        for part in row_slices(*table.shape, 1 << 20):
            i, j = np.meshgrid(rows[part], columns, indexing="ij")
            table[part] = self.exact(i.ravel(), j.ravel()).reshape(i.shape)
        return table

    def _compute(self, i: Integers, j: Integers) -> Floats:
        left, right = self.p.shape_roots(i), self.q.shape_roots(j)
        # Eigenvalues of the product times its transpose would be a little faster, but their roots
        # lose half the digits of an ill-conditioned pair.
        gaps = 2 - 2 * np.linalg.svdvals(left @ right.mT).sum(axis=-1)
        # That cancels for nearly equal pairs. There, rotate one root onto the other and subtract.
        near = gaps < _CANCELLED
        if near.any():
            left, right = left[near], right[near]
            rest = left - rotations(left, right) @ right
            gaps[near] = np.einsum("kij,kij->k", rest, rest) * (left != right).any(axis=(1, 2))
        return gaps


def orbits(symmetries: Floats | None) -> Integers:
    """For each symmetry, the first that differs from it only by an orthogonal map after it."""
    if symmetries is None:
        return np.zeros(1, np.int64)
    return _first_equal(_probe(symmetries, symmetries).diagonal().T)


def _twins(p: Components, q: Components) -> Integers:
    """For each pair of symmetries, the first pair that is the same but for an orthogonal map."""
    g, h = np.meshgrid(orbits(p.symmetries), orbits(q.symmetries), indexing="ij")
    if p.symmetries is None or q.symmetries is None:
        return np.arange(g.size).reshape(g.shape)
    marks = np.dstack((_probe(p.symmetries, q.symmetries), g, h))
    return _first_equal(marks.reshape(g.size, -1).astype(np.float64)).reshape(g.shape)


def _probe(first: Floats, second: Floats) -> Floats:
    """``first[g].T @ second[h]`` times a random vector, in units of the largest such entry."""
    vector = np.random.default_rng(0).standard_normal(first.shape[1])
    marks = np.einsum("gij,hi->ghj", first, second @ vector)
    return marks / np.abs(marks).max()


def _first_equal(marks: Floats) -> Integers:
    return (cdist(marks, marks, "chebyshev") < 1e-14).argmax(axis=1)
