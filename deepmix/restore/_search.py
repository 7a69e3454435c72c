"""The likeliest component of each noisy patch, by low-rank densities in a tree of two levels.

Both are from Parameswaran, Deledalle, Denis and Nguyen (2018). The engine's scorer and the deep
model's search do not serve here: they take a scale as a factor on one distance, and under added
noise each scale is another shape, which changes at every step.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import helmert

from deepmix._clustering import lloyd
from deepmix.restore._eigenbases import Eigenbases, diagonalise

_BEAM = 2  # branches that each patch tries
_FEW = 64  # With so few components, or so few patches, it is quicker to try all.
_BLOCK_VALUES = 2**17  # Projections in hand at a time, which then stay in the cache.
_BRANCH_RANK, _LEAF_RANK = 0.375, 0.25  # as shares of a patch's values
_BRANCH_SCALES = 16  # which share out the sizes of a branch's leaves
_K_MEANS_ITERATIONS = 8  # which bounds the time to prepare a prior
_RIDGE = 0.05  # Shapes are compared under noise of this share of their mean variance.


def augmented(patches: np.ndarray) -> np.ndarray:
    """Each patch less its mean, then its squared length, then 1: what a `FlatTail` scores."""
    rows = np.ones((len(patches), patches.shape[1] + 2), np.float32)
    centred = np.subtract(patches, patches.mean(axis=1, keepdims=True), out=rows[:, :-2])
    rows[:, -2] = np.einsum("ij,ij->i", centred, centred)
    return rows


class FlatTail:
    """Some components, each cut to its widest axes, with one variance for all the rest.

    It scores 16 scales in the time that the engine's scorer takes for one.
    """

    def __init__(self, bases: Eigenbases, share: float, components: np.ndarray | None = None):
        n = bases.axes.shape[2]
        self.bases = bases
        self.rank = rank = min(max(int(share * n), 16), n - 2)
        self.components = np.arange(bases.n_components) if components is None else components
        axes = bases.permuted(bases.axes[:, :rank])[self.components]
        means = bases.permuted(bases.means)[self.components]
        # One product gives the residual along each axis, its squared length, and 1.
        self.maps = np.zeros((len(axes), rank + 2, n + 2), np.float32)
        self.maps[:, :rank, :n] = axes
        self.maps[:, :rank, -1] = -np.einsum("kin,kn->ki", axes, means)
        self.maps[:, rank, :n] = -2 * means
        self.maps[:, rank, -2] = 1
        self.maps[:, rank, -1] = np.einsum("kn,kn->k", means, means)
        self.maps[:, -1, -1] = 1

    def coefficients(self, noise: float) -> np.ndarray:
        """For each component and scale, the log-density's coefficients on those terms."""
        variances = self.bases.variances.copy()
        variances[:, self.rank :] = variances[:, self.rank :].mean(axis=1, keepdims=True)
        precisions, constants = self.bases.under_noise(noise, variances)
        tail = -0.5 * precisions[:, :, -1:]  # on the whole squared length
        head = -0.5 * precisions[:, :, : self.rank] - tail
        paths, orders = np.divmod(self.components, len(self.bases.orders))
        coefficients = np.dstack([head, tail, constants])[paths]
        coefficients[:, :, -1] += np.log(self.bases.order_weights)[orders, None]
        return coefficients

    def scores(
        self, rows: np.ndarray, coefficients: np.ndarray, part: slice = slice(None)
    ) -> np.ndarray:
        """Log-densities at the best scale, up to a constant, ``(n_components, n_rows)``."""
        maps = self.maps[part]
        stacked = maps.reshape(-1, maps.shape[2])
        scores = np.empty((len(maps), len(rows)), np.float32)
        step = max(_BLOCK_VALUES // len(stacked) // 64, 1) * 64
        for start in range(0, len(rows), step):
            block = slice(start, start + step)
            terms = (stacked @ rows[block].T).reshape(*maps.shape[:2], -1)
            np.square(terms[:, :-2], out=terms[:, :-2])
            (coefficients[part] @ terms).max(axis=1, out=scores[:, block])
        return scores


@dataclass(frozen=True)
class Tree:
    """Each branch is one Gaussian, with scales, that stands for a run of the leaves.

    It takes two thirds of the time of the deep model's search of the same prior with no noise.
    """

    branches: FlatTail
    leaves: FlatTail
    runs: list[slice]

    @classmethod
    def of(cls, bases: Eigenbases) -> "Tree":
        labels, branches = _cluster(bases)
        leaves = FlatTail(bases, _LEAF_RANK, np.argsort(labels, kind="stable"))
        runs = [slice(*run) for run in pairwise([0, *np.cumsum(np.bincount(labels))])]
        return cls(FlatTail(branches, _BRANCH_RANK), leaves, runs)

    def coefficients(self, noise: float) -> tuple[np.ndarray, np.ndarray]:
        return self.branches.coefficients(noise), self.leaves.coefficients(noise)

    def search(
        self, rows: np.ndarray, coefficients: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best component that was found for each row, and its score."""
        of_branches, of_leaves = coefficients
        if len(self.leaves.components) <= _FEW or len(rows) <= _FEW:
            scores = self.leaves.scores(rows, of_leaves)
            return self.leaves.components[scores.argmax(axis=0)], scores.max(axis=0)
        scores = self.branches.scores(rows, of_branches)
        for _ in range(_BEAM):
            scores[scores.argmax(axis=0), np.arange(len(rows))] = -np.inf
        in_beam = scores == -np.inf
        leaves = np.zeros(len(rows), np.intp)
        best = np.full(len(rows), -np.inf, np.float32)
        for run, visitors in zip(self.runs, map(np.flatnonzero, in_beam), strict=True):
            found = self.leaves.scores(rows[visitors], of_leaves, run)
            top = found.max(axis=0)
            better = top > best[visitors]
            best[visitors[better]] = top[better]
            leaves[visitors[better]] = run.start + found.argmax(axis=0)[better]
        return self.leaves.components[leaves], best


def _cluster(bases: Eigenbases) -> tuple[np.ndarray, Eigenbases]:
    """k-means on the covariances' shapes, under the KL divergence at the best relative scale."""
    _, d, n = bases.axes.shape
    shapes, sizes = _shapes(bases)
    weights = np.kron(bases.weights, bases.order_weights[:, None])

    def assign(centres: np.ndarray) -> np.ndarray:
        invertible = centres + np.float32(1 / n)  # The mean's direction has no variance.
        traces = shapes @ np.linalg.inv(invertible).reshape(len(centres), -1).T
        divergences = d * np.log(traces) + np.linalg.slogdet(invertible)[1]
        return np.unique(divergences.argmin(axis=1), return_inverse=True)[1]  # Empty clusters go.

    def update(centres: np.ndarray, labels: np.ndarray) -> np.ndarray:
        shares = (labels == np.arange(labels.max() + 1)[:, None]) * weights.sum(axis=1)
        shares /= shares.sum(axis=1, keepdims=True)
        return (shares.astype(np.float32) @ shapes).reshape(-1, n, n)

    n_branches = math.ceil(math.sqrt(len(shapes)))
    seeds = np.random.default_rng(0).choice(len(shapes), n_branches, replace=False)
    centres, labels = lloyd(shapes[seeds].reshape(-1, n, n), assign, update, _K_MEANS_ITERATIONS)

    basis = helmert(n).astype(np.float32)
    axes, variances = diagonalise(basis @ centres @ basis.T)
    variances = np.maximum(variances - np.float32(_RIDGE), np.float32(1e-6))
    # Each scale of each leaf gives its weight to the nearest scale of its branch.
    log_sizes = np.log(bases.scales * sizes[:, None]).repeat(len(bases.orders), axis=0)
    low, high = np.quantile(log_sizes, [0.005, 0.995])
    grid = np.linspace(low, high, _BRANCH_SCALES)
    nearest = np.abs(log_sizes[:, :, None] - grid).argmin(axis=2)
    pooled = np.full((len(centres), len(grid)), 1e-12)
    np.add.at(pooled, (labels[:, None], nearest), weights)
    return labels, Eigenbases.centred(axes, variances, np.exp(grid), pooled)


def _shapes(bases: Eigenbases) -> tuple[np.ndarray, np.ndarray]:
    """Each component's second moments over their mean variance, flat, and that of each path."""
    n_paths, d, n = bases.axes.shape
    deviations = bases.axes * np.sqrt(bases.variances)[:, :, None]
    factors = np.concatenate([deviations, bases.means[:, None]], axis=1)
    sizes = np.einsum("pin,pin->p", factors, factors) / d
    shapes = factors.mT @ factors / sizes[:, None, None]
    shapes += (_RIDGE * (np.eye(n) - 1 / n)).astype(np.float32)
    inverses = np.argsort(bases.orders, axis=1)
    entries = inverses[:, :, None] * n + inverses[:, None]  # of a flat matrix, in each order
    return shapes.reshape(n_paths, -1).take(entries, axis=1).reshape(-1, n * n), sizes
