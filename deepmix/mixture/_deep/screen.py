"""A screen that spares a row most of the top nodes.

A row's distances to a few *pivot* nodes put it in a bucket. Only the nodes that explain the model's
own samples in that bucket are then ranked for it.
"""

import numpy as np

from deepmix.mixture._deep.paths import Paths
from deepmix.mixture._engine.moments import group_by
from deepmix.mixture._engine.posteriors import softmax
from deepmix.mixture._parts.partition import k_means, nearest

_PIVOTS, _BUCKETS = 6, 32
_SAMPLES = 100  # for each top node
_LEAST_SHARE = 0.1  # that a node must have of a bucket, beside an even share


class Screen:
    """It depends on the model alone, so a row's score does not depend on the other rows."""

    def __init__(self, paths: Paths) -> None:
        self.paths, n_top = paths, paths.model.sizes[0]
        self.pivots = np.argsort(-paths.model.node_weights(0), kind="stable")[:_PIVOTS]
        X = paths.model.sample(_SAMPLES * n_top, np.random.RandomState(0))[0]
        features = self._features(X)
        labels = k_means(features, np.ones(len(X)), _BUCKETS, np.random.default_rng(0), 1)
        firsts, values = paths.rank(X, 16)
        tops, shares = paths.tops[firsts], softmax(values)[0]
        self.centres = np.array([features[labels == b].mean(axis=0) for b in np.unique(labels)])
        self.nodes = []
        for bucket in np.unique(labels):
            own = labels == bucket
            mass = np.bincount(tops[:, own].ravel(), shares[:, own].ravel(), n_top)
            count = max(16, np.count_nonzero(mass > _LEAST_SHARE * mass.mean()))
            self.nodes.append(np.sort(np.argsort(-mass, kind="stable")[:count]))

    def rank(self, X: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """As `Paths.rank`, for a ``size`` of at most 16."""
        order, starts = group_by(nearest(self._features(X), self.centres), len(self.centres))
        firsts, values = np.empty((size, len(X)), np.int64), np.empty((size, len(X)))
        for nodes, rows in zip(self.nodes, np.split(order, starts[1:-1]), strict=True):
            firsts[:, rows], values[:, rows] = self.paths.rank(X[rows], size, nodes)
        return firsts, values

    def _features(self, X: np.ndarray) -> np.ndarray:
        """Logs of distances that no symmetry changes. The row's contrast, which all share and the
        scales explain, counts half."""
        distances = self.paths.summaries[0](X, self.pivots)
        logs = np.log1p(np.concatenate([distances.min(axis=0), distances.max(axis=0)]).clip(0))
        return np.ascontiguousarray((logs - logs.mean(axis=0) / 2).T)
