"""The parameters of the diagonal layer, and how it starts and grows."""

from dataclasses import dataclass

import numpy as np

_SHIFT, _SHAPE = 0.6, 0.3  # The lengths of the random nudges to a new diagonal's mean and logs.
_SIZE = 0.7  # A node's new diagonals also range from half of its size to twice that.


@dataclass(frozen=True)
class Diagonals:
    """Under node ``i``, diagonal ``j`` maps ``h`` to ``deviations[i, j] * h + biases[i, j]``."""

    deviations: np.ndarray  # (N_0, n_diagonals, d)
    biases: np.ndarray  # (N_0, n_diagonals, d)
    weights: np.ndarray  # (N_0, n_diagonals)

    @classmethod
    def identity(cls, n_top: int, d: int) -> "Diagonals":
        return cls(np.ones((n_top, 1, d)), np.zeros((n_top, 1, d)), np.ones((n_top, 1)))

    def __len__(self) -> int:
        return int(self.weights.shape[1])

    def of_nodes(self, nodes: np.ndarray) -> "Diagonals":
        return Diagonals(self.deviations[nodes], self.biases[nodes], self.weights[nodes])

    def split(self, count: int, rng: np.random.Generator | None) -> "Diagonals":
        """Copy each node's diagonals, the heaviest first, and with ``rng`` nudge them apart."""
        (n_top, _, d), ranks = self.biases.shape, np.arange(count) % len(self)
        heaviest = np.argsort(-self.weights.round(9), axis=1, kind="stable")
        origins = np.arange(n_top)[:, None], heaviest[:, ranks]
        deviations, biases = self.deviations[origins], self.biases[origins]
        weights = self.weights[origins] / np.bincount(ranks)[ranks]
        if rng is None:
            return Diagonals(deviations, biases, weights)
        shifts, shapes = rng.standard_normal((2, n_top, count, d)) / np.sqrt(d)
        logs = _SHAPE * shapes + _SIZE * np.linspace(-1, 1, count)[:, None]
        nudges = Diagonals(np.exp(logs), _SHIFT * shifts, weights)
        means, variances = nudges.parents()  # which the nudges must leave where they are
        deviations /= np.sqrt(variances)
        biases += deviations * (nudges.biases - means)
        return Diagonals(deviations * nudges.deviations, biases, weights)

    def parents(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances ``(N_0, 1, d)``, of least summed ``KL(parent || diagonal)``."""
        precisions = self.deviations**-2
        variances = 1 / precisions.mean(axis=1, keepdims=True)
        return variances * (precisions * self.biases).mean(axis=1, keepdims=True), variances

    def divergence(self) -> float:
        """The sum over nodes of the mean of that. The ratios of variances average 1, and cancel."""
        means, variances = self.parents()
        terms = ((means - self.biases) ** 2 / self.deviations**2) + np.log(
            self.deviations**2 / variances
        )
        return float(terms.sum()) / (2 * len(self))
