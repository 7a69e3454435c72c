"""The likeliest component of each noisy patch, by low-rank densities in a tree of two levels."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from deepmix.restore._components import Components, diagonalise

_BEAM = 2  # branches that each patch tries
_FEW = 64  # With so few components, or so few patches, it is quicker to try all.
_BLOCK_VALUES = 2**17  # Projections in hand at a time, which then stay in the cache.
_ROUNDS = 8
_BLUR = 0.05  # Shapes are compared under noise of this share of their mean variance.
_BRANCH_SCALES = 16


def augmented(patches: np.ndarray) -> np.ndarray:
    """Each patch less its mean, then its squared length, then 1: what a `Sketch` scores."""
    rows = np.ones((len(patches), patches.shape[1] + 2), np.float32)
    centred = np.subtract(patches, patches.mean(axis=1, keepdims=True), out=rows[:, :-2])
    rows[:, -2] = np.einsum("ij,ij->i", centred, centred)
    return rows


class Sketch:
    """Components cut to their widest axes, with one variance for all the rest."""

    def __init__(self, components: Components, share: float, order: np.ndarray | None = None):
        n = components.axes.shape[2]
        rank = min(max(int(share * n), 16), n - 2)
        self.components, self.rank = components, rank
        self.order = np.arange(len(components)) if order is None else order
        axes = components.turned(components.axes[:, :rank])[self.order]
        means = components.turned(components.means)[self.order]
        # One product gives the offset from the mean along each axis, its squared length, and 1.
        self.maps = np.zeros((len(axes), rank + 2, n + 2), np.float32)
        self.maps[:, :rank, :n] = axes
        self.maps[:, :rank, -1] = -np.einsum("kin,kn->ki", axes, means)
        self.maps[:, rank, :n] = -2 * means
        self.maps[:, rank, -1] = np.einsum("kn,kn->k", means, means)
        self.maps[:, rank, -2] = self.maps[:, -1, -1] = 1

    def table(self, noise: float) -> np.ndarray:
        """For each component and scale, the log-density's coefficients on those terms."""
        components, rank = self.components, self.rank
        head, tail = np.split(components.variances, [rank], axis=1)
        variances = components.noisy(noise, np.column_stack([head, tail.mean(axis=1)]))
        counts = np.append(np.ones(rank), tail.shape[1]).astype(np.float32)
        table = np.empty((*variances.shape[:2], rank + 2), np.float32)
        table[:, :, :-1] = -0.5 / variances
        table[:, :, :rank] -= table[:, :, rank, None]
        table[:, :, -1] = np.log(components.weights) - 0.5 * np.log(variances) @ counts
        paths, turns = np.divmod(self.order, len(components.orders))
        table = table[paths]
        table[:, :, -1] += np.log(np.maximum(components.order_weights, 1e-30))[turns, None]
        return table

    def scores(self, rows: np.ndarray, table: np.ndarray, part: slice = slice(None)) -> np.ndarray:
        """Log-densities at the best scale, up to a constant, ``(n_components, n_rows)``."""
        maps, table = self.maps[part], table[part]
        flat = maps.reshape(-1, maps.shape[2])
        scores = np.empty((len(maps), len(rows)), np.float32)
        step = max(_BLOCK_VALUES // len(flat) // 64, 1) * 64
        for start in range(0, len(rows), step):
            terms = (flat @ rows[start : start + step].T).reshape(*maps.shape[:2], -1)
            np.square(terms[:, :-2], out=terms[:, :-2])
            (table @ terms).max(axis=1, out=scores[:, start : start + step])
        return scores


@dataclass(frozen=True)
class Tree:
    """Each branch is one Gaussian, with scales, that stands for a run of the leaves."""

    branches: Sketch
    leaves: Sketch
    runs: list[slice]

    @classmethod
    def of(cls, components: Components) -> "Tree":
        labels, branches = _cluster(components)
        order = np.argsort(labels, kind="stable")
        ends = np.cumsum(np.bincount(labels))
        runs = [slice(*run) for run in zip([0, *ends[:-1]], ends, strict=True)]
        return cls(Sketch(branches, 0.375), Sketch(components, 0.25, order), runs)

    def tables(self, noise: float) -> tuple[np.ndarray, np.ndarray]:
        return self.branches.table(noise), self.leaves.table(noise)

    def search(
        self, rows: np.ndarray, tables: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best component that was found for each row, and its score."""
        if len(self.leaves.order) <= _FEW or len(rows) <= _FEW:
            scores = self.leaves.scores(rows, tables[1])
            return self.leaves.order[scores.argmax(axis=0)], scores.max(axis=0)
        scores, everyone = self.branches.scores(rows, tables[0]), np.arange(len(rows))
        for _ in range(_BEAM):
            scores[scores.argmax(axis=0), everyone] = -np.inf
        leaves, best = np.zeros(len(rows), np.intp), np.full(len(rows), -np.inf, np.float32)
        for run, visits in zip(self.runs, scores == -np.inf, strict=True):
            if len(visitors := np.flatnonzero(visits)):
                found = self.leaves.scores(rows[visitors], tables[1], run)
                top = found.max(axis=0)
                better = top > best[visitors]
                best[visitors[better]] = top[better]
                leaves[visitors[better]] = run.start + found.argmax(axis=0)[better]
        return self.leaves.order[leaves], best


def _cluster(components: Components) -> tuple[np.ndarray, Components]:
    """k-means on the covariances' shapes, under the KL divergence at the best relative scale."""
    _, d, n = components.axes.shape
    count, basis = len(components), helmert(n).astype(np.float32)
    roots = np.concatenate(
        [components.axes * np.sqrt(components.variances)[:, :, None], components.means[:, None]], 1
    )
    sizes = np.einsum("pin,pin->p", roots, roots) / d
    shapes = roots.mT @ roots / sizes[:, None, None] + np.float32(_BLUR) * (basis.T @ basis)
    back = np.argsort(components.orders, axis=1)
    pairs = (back[:, :, None] * n + back[:, None]).reshape(len(back), -1)
    shapes = shapes.reshape(len(shapes), -1).take(pairs, axis=1).reshape(count, -1)
    weights = np.kron(components.weights, np.maximum(components.order_weights, 1e-30)[:, None])

    seeds = np.random.default_rng(0).choice(count, math.isqrt(count - 1) + 1, replace=False)
    centres = shapes[seeds].reshape(-1, n, n)
    for _ in range(_ROUNDS):
        whole = centres + np.float32(1 / n)  # The mean's direction has no variance of its own.
        traces = shapes @ np.linalg.inv(whole).reshape(len(whole), -1).T
        costs = d * np.log(traces) + np.linalg.slogdet(whole)[1]
        kept, labels = np.unique(costs.argmin(axis=1), return_inverse=True)
        shares = (labels == np.arange(len(kept))[:, None]) * weights.sum(axis=1)
        shares /= shares.sum(axis=1, keepdims=True)
        centres = (shares.astype(np.float32) @ shapes).reshape(-1, n, n)

    axes, variances = diagonalise(basis @ centres @ basis.T)
    logs = np.log(components.scales * sizes[:, None]).repeat(len(back), axis=0)
    low, high = np.quantile(logs, [0.005, 0.995])
    grid = np.linspace(low, high, _BRANCH_SCALES)
    pooled = np.full((len(centres), len(grid)), 1e-12)
    np.add.at(pooled, (labels[:, None], np.abs(logs[:, :, None] - grid).argmin(axis=2)), weights)
    variances = np.maximum(variances - np.float32(_BLUR), np.float32(1e-6))
    return labels, Components.centred(axes, variances, np.exp(grid), pooled)
