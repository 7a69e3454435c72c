"""Where a search starts its candidates: fresh partitions, and changes to a fitted one.

Each gives shares ``(k, n)`` of a table's sample. None depends on the columns' units.
"""

from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from deepmix.mixture.internal import Table

_MAX_LINKED = 2000  # rows
_MAX_AXES = 32


class Starts:
    def __init__(self, table: Table) -> None:
        self.table, self.parts = table, table.weights / table.weights.sum()
        X = table.X[:, table.resolution > 0] if table.resolution.any() else table.X
        X = X - self.parts @ X
        deviations = np.sqrt(self.parts @ X**2)
        self.Z = X / np.where(deviations > 0, deviations, 1.0)

    def own(self, k: int) -> np.ndarray:
        return _shares(self.table.partition(k), k)

    def linked(self, k: int) -> np.ndarray:
        """Ward's agglomeration. A large table's other rows go to the nearest mean."""
        rows, tree = self._tree
        labels = fcluster(tree, k, "maxclust") - 1
        if len(rows) < len(self.Z):
            shares = _shares(labels, labels.max() + 1)
            means = shares @ self._softened[rows] / shares.sum(axis=1, keepdims=True)
            labels = (self._softened @ means.T - (means**2).sum(axis=1) / 2).argmax(axis=1)
        return _shares(labels, k)

    def k_means(self, k: int, softened: bool) -> np.ndarray:
        return _shares(self.table.k_means(self._softened if softened else self.Z, k), k)

    @cached_property
    def _softened(self) -> np.ndarray:
        """Principal components, half whitened, so that correlated columns count for less."""
        U, S, _ = np.linalg.svd(self.Z, full_matrices=False)
        return (U * np.sqrt(S))[:, :_MAX_AXES]

    @cached_property
    def _tree(self) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.Z)
        rows = np.arange(n) if n <= _MAX_LINKED else self.table.rng.choice(n, _MAX_LINKED, False)
        return rows, linkage(self._softened[rows], "ward")

    def grown(self, shares: np.ndarray, n: int) -> list[np.ndarray]:
        """With one component more: the ``n`` most promising splits."""
        return [_split(shares, j, side) for j, side in self._cuts(shares)[:n]]

    def shrunk(self, shares: np.ndarray, n: int) -> list[np.ndarray]:
        """With one component fewer: the ``n`` most promising merges."""
        return [_merge(shares, a, b) for a, b in self._pairs(shares)[:n]]

    def moved(self, shares: np.ndarray, n: int) -> list[np.ndarray]:
        """With two components merged and a third split (Ueda and others, 2000)."""
        pairs, cuts = self._pairs(shares)[:n], self._cuts(shares)
        moves = [(p + c, p, c) for p in range(len(pairs)) for c in range(len(cuts))]
        chosen = [(pairs[p], cuts[c]) for _, p, c in sorted(moves) if cuts[c][0] not in pairs[p]]
        return [_merge(_split(shares, *cut), *pair) for pair, cut in chosen[:n]]

    def _within(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows and the components' means, in units of the spread within components; weights."""
        weights = shares * self.parts
        counts = np.maximum(weights.sum(axis=1), 1e-300)
        means = weights @ self.Z / counts[:, None]
        units = np.sqrt(np.maximum(self.parts @ self.Z**2 - counts @ means**2, 1e-4))
        return self.Z / units, means / units, weights

    def _cuts(self, shares: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Each component, and the rows past its mean along its longest axis, by what that gains."""
        Z, means, weights = self._within(shares)
        counts = np.maximum(weights.sum(axis=1), 1e-300)
        axes = self.table.rng.standard_normal(means.shape)
        for step in range(10):  # Power iterations, which end as those of 2-means.
            sides = axes @ Z.T - np.einsum("kd,kd->k", axes, means)[:, None]
            pulls = weights * (sides if step < 6 else np.sign(sides))
            axes = pulls @ Z - pulls.sum(axis=1)[:, None] * means
            lengths = np.linalg.norm(axes, axis=1)
            axes /= np.maximum(lengths, 1e-300)[:, None]
        return [(j, sides[j] > 0) for j in np.argsort(-(lengths**2) / counts).tolist()]

    def _pairs(self, shares: np.ndarray) -> list[tuple[int, int]]:
        """Pairs of components, by Ward's cost of joining them."""
        _, means, weights = self._within(shares)
        counts, (a, b) = weights.sum(axis=1) + 1e-300, np.triu_indices(len(shares), 1)
        costs = ((means[a] - means[b]) ** 2).sum(axis=1) / (1 / counts[a] + 1 / counts[b])
        return [(int(a[i]), int(b[i])) for i in np.argsort(costs)]


def _shares(labels: np.ndarray, k: int) -> np.ndarray:
    return 1.0 * (labels == np.arange(k)[:, None])


def _split(shares: np.ndarray, j: int, side: np.ndarray) -> np.ndarray:
    shares = np.vstack([shares, shares[j] * side])
    shares[j] *= ~side
    return shares


def _merge(shares: np.ndarray, a: int, b: int) -> np.ndarray:
    """``a`` is below ``b``."""
    merged = np.delete(shares, b, axis=0)
    merged[a] += shares[b]
    return merged
