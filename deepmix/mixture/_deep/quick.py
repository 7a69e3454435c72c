"""Scores of a great many rows under a large Deep GMM, a little below the exact ones."""

import numpy as np

from deepmix.mixture._deep.e_step import Scoring
from deepmix.mixture._deep.layers import Layers
from deepmix.mixture._deep.paths import Paths
from deepmix.mixture._deep.search import shortlist
from deepmix.mixture._engine.moments import group_by
from deepmix.mixture._engine.posteriors import softmax
from deepmix.mixture._engine.rows import Block
from deepmix.mixture._start.partition import k_means, nearest

_MAX_SIZE, _REACH = 16, 5.0  # at most: summaries for a row, and nats below the best
_SCREENED = 48  # top nodes, from which a screen saves time
_PIVOTS, _BUCKETS = 12, 32
_GROUP = 6  # nodes that the kernel scores in the time of one


def gains_time(model: Layers) -> bool:
    """Whether the shortlist is far cheaper than all paths."""
    return model.weights.size > 64 and model.sizes[0] * len(model.symmetries) >= 48


class QuickScoring(Scoring):
    """Rows with one clear winner get a short list, and doubtful ones a long one."""

    def __init__(self, model: Layers) -> None:
        # Among more nodes, more come close to the best.
        self.most = int(np.clip(0.72 * model.sizes[0] ** 0.5, 8, _MAX_SIZE))
        self.reach = min(self.most / 2, _REACH)
        super().__init__(model, True, "scores", None, self.most)
        self.paths.triangular = True
        self.rank = Screen(self.paths).rank if model.sizes[0] >= _SCREENED else self.paths.rank
        # Enough to fill the buckets' panels. Arrays of 32 MB would get fresh pages for each block.
        self.block_rows = min(15_360, max(self.block_rows, 2**20 // model.n_features))

    def scores(self, block: Block) -> np.ndarray:
        joint = shortlist(self.paths, block.X, self.rank(block.X, self.most, self.reach)).joint
        return softmax(joint, normalise=False, may_round=True)[1]


class Screen:
    """Spares a row most of the top nodes.

    A row's distances to a few *pivot* nodes put it in a bucket. Only the nodes that explain the
    model's own samples in that bucket are ranked for it, so no row's score depends on another.
    """

    def __init__(self, paths: Paths) -> None:
        self.paths, n_top = paths, paths.model.sizes[0]
        n_samples = min(max(40_000, 150 * n_top), 2**23 // paths.model.n_features)
        X = paths.model.sample(n_samples, np.random.RandomState(0))[0]
        self.pivots = _pivots(paths, X[:2000])
        features = self._features(X)
        labels = k_means(features, np.ones(len(X)), _BUCKETS, np.random.default_rng(0), 1)
        firsts, values = paths.rank(X, _MAX_SIZE)
        # A node is worth its posterior to a row, and the winner also its lead over other nodes.
        tops = paths.tops[firsts]
        lead = values[0] - np.where(tops != tops[0], values, values[-1]).max(axis=0)
        worth = softmax(values)[0]
        worth[0] += lead
        buckets = [labels == label for label in np.unique(labels)]
        self.centres, self.nodes = np.array([features[own].mean(axis=0) for own in buckets]), []
        # Beside the mean worth. It falls with the count of nodes, since more of them are left out.
        least = min(0.1, 12 / n_top)
        for own in buckets:
            mass = np.bincount(tops[:, own].ravel(), worth[:, own].ravel(), n_top)
            worthy = max(_MAX_SIZE, int(np.count_nonzero(mass > least * mass.mean())))
            count = _GROUP * round(worthy / _GROUP)
            self.nodes.append(np.sort(np.argsort(-mass, kind="stable")[:count]))

    def rank(self, X: np.ndarray, size: int, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """As `Paths.rank`, for a ``size`` of at most `_MAX_SIZE`."""
        order, starts = group_by(nearest(self._features(X), self.centres), len(self.centres))
        firsts, values = np.empty((size, len(X)), np.int64), np.empty((size, len(X)))
        for nodes, rows in zip(self.nodes, np.split(order, starts[1:-1]), strict=True):
            firsts[:, rows], values[:, rows] = self.paths.rank(X[rows], size, reach, nodes)
        return firsts, values

    def _features(self, X: np.ndarray) -> np.ndarray:
        """Less most of the row's contrast, which they share and the scales explain."""
        logs = _log_distances(self.paths, X, self.pivots)
        return np.ascontiguousarray((logs - 0.8 * logs.mean(axis=0)).T)


def _log_distances(paths: Paths, X: np.ndarray, nodes: np.ndarray | slice) -> np.ndarray:
    """To each node under its best symmetry, so that turning a row leaves its bucket."""
    return np.log1p(paths.summaries[0](X, nodes).min(axis=0).clip(0), dtype=np.float64)


def _pivots(paths: Paths, X: np.ndarray) -> np.ndarray:
    """Nodes whose least distances, one after another, tell the most about those to all nodes."""
    logs = _log_distances(paths, X, slice(None))
    covariance, chosen = np.cov(logs) + 1e-9 * np.eye(len(logs)), []
    for _ in range(_PIVOTS):
        node = ((covariance**2).sum(axis=1) / (covariance.diagonal() + 1e-12)).argmax()
        covariance -= np.outer(covariance[node], covariance[node]) / covariance[node, node]
        chosen.append(node)
    return np.array(chosen)
