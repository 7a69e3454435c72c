"""Scores of a great many rows under a large Deep GMM, a little below the exact ones."""

import numpy as np

from deepmix.mixture._deep.e_step import Scoring
from deepmix.mixture._deep.layers import Layers
from deepmix.mixture._deep.paths import Paths
from deepmix.mixture._deep.search import shortlist
from deepmix.mixture._engine.moments import group_by
from deepmix.mixture._engine.posteriors import softmax
from deepmix.mixture._engine.rows import Block
from deepmix.mixture._parts.partition import k_means, nearest

_SIZE, _REACH = 12, 6.0  # summaries at most, and nats below the best
_SCREENED = 48  # top nodes, from which a screen saves time
_PIVOTS, _BUCKETS = 6, 32
_SAMPLES = 100  # for each top node
_LEAST_SHARE = 0.1  # that a node must have of a bucket, beside an even share


def gains_time(model: Layers) -> bool:
    """Whether the shortlist is far cheaper than all paths."""
    return model.weights.size > 64 and model.sizes[0] * len(model.symmetries) > 4 * _SIZE


class QuickScoring(Scoring):
    """Rows with one clear winner get a short list, and doubtful ones a long one."""

    def __init__(self, model: Layers) -> None:
        super().__init__(model, True, "scores", None, _SIZE)
        self.rank = Screen(self.paths).rank if model.sizes[0] >= _SCREENED else self.paths.rank
        self.block_rows = max(self.block_rows, min(16_384, 2**20 // model.n_features))

    def scores(self, block: Block) -> np.ndarray:
        joint = shortlist(self.paths, block.X, self.rank(block.X, _SIZE), _REACH).joint
        return softmax(joint, normalise=False, may_round=True)[1]


class Screen:
    """Spares a row most of the top nodes.

    A row's distances to a few *pivot* nodes put it in a bucket. Only the nodes that explain the
    model's own samples in that bucket are ranked for it, so no row's score depends on another.
    """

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
