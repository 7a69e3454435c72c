"""Nearly exact scores for a great many rows, from a beam that widens where it is in doubt.

A summary can lie 30 nats under its paths, where one diagonal fits far better than their mean
shape. So a lead in nats says little, and every row keeps a long list.
"""

import numpy as np

from deepmix._engine.posteriors import softmax
from deepmix._models.deep.e_step import paths_of
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.searches.beam import Summaries
from deepmix._spans import spans

_LEAST_SIZES = 20, 28  # without a lower layer, and with one, which makes a summary looser
_DOUBT = 0.25  # If a list's last half holds this share, much may lie past its end,
_WIDENING = 3  # and it becomes so many times as long.
_MAX_LISTED = 2**21  # paths in hand at a time


class WideningBeam:
    """A row's score is a lower bound, and depends on no other row."""

    def __init__(self, model: Layers) -> None:
        self.paths = paths_of(model, in_float32=True)
        self.summaries = Summaries(self.paths)
        self.count = self.summaries.offsets.size
        least = _LEAST_SIZES[self.paths.n_lower > 1]
        self.size = max(least, round(0.48 * self.count**0.6))  # Many nodes overlap more.
        # The more a node's diagonals differ in shape, the more one may gain over its summary.
        logs, weights = np.log(model.diagonals.deviations), model.diagonals.weights[:, :, None]
        shapes = logs - logs.mean(axis=2, keepdims=True)
        shapes -= (weights * shapes).sum(axis=1, keepdims=True)
        self.summaries.offsets += 2 * np.sqrt((weights * shapes**2).sum(axis=(1, 2)))

    @property
    def pays(self) -> bool:
        """Whether it is quicker than all paths. Without diagonals, symmetries share their work."""
        model = self.paths.model
        if len(model.diagonals) > 1:
            return self.count > 2 * self.size
        return model.sizes[0] * (1 - 1 / self.paths.n_lower) > 2.5 * self.size

    def __call__(self, X: np.ndarray, size: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-density, and its best component."""
        size, n_lower = min(size or self.size, self.count), self.paths.n_lower
        scores, best, doubtful = np.empty(len(X)), np.empty(len(X), np.intp), np.empty(len(X), bool)
        for span in spans(len(X), size * n_lower, _MAX_LISTED):
            found = self.paths.listed(X[span], self.summaries.rank(X[span], size)[0], n_lower)
            best[span] = found.best().components[0]
            posteriors, scores[span] = softmax(found.joint, may_round=True)
            last_half = posteriors.reshape(n_lower, size, -1)[:, size // 2 :]
            doubtful[span] = last_half.sum(axis=(0, 1)) > _DOUBT
        if size < self.count and doubtful.any():
            scores[doubtful], best[doubtful] = self(X[doubtful], _WIDENING * size)
        return scores, best
