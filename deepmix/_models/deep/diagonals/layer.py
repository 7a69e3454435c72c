"""The parameters of the diagonal layer, and how it starts and grows."""

from dataclasses import dataclass

import numpy as np

_SPREAD = 1.0  # The first diagonals stretch the leading axis by factors from 1/e to e,
_LAST_AXIS = 0.3  # and the last axis by this power of those.
_NOISE = 0.1  # in the logs and the biases of new diagonals, which sets them apart


@dataclass(frozen=True)
class Diagonals:
    """Under node ``i``, diagonal ``j`` maps ``h`` to ``deviations[i, j] * h + biases[i, j]``."""

    deviations: np.ndarray  # (N_0, n_diagonals, d)
    biases: np.ndarray  # (N_0, n_diagonals, d)
    weights: np.ndarray  # (N_0, n_diagonals)

    @classmethod
    def identity(cls, n_top: int, d: int) -> "Diagonals":
        return cls(np.ones((n_top, 1, d)), np.zeros((n_top, 1, d)), np.ones((n_top, 1)))

    @classmethod
    def first(cls, n_top: int, count: int, d: int, rng: np.random.Generator) -> "Diagonals":
        """For nodes whose axes are in order, the longest first."""
        stretches = np.linspace(-_SPREAD, _SPREAD, count)[:, None] * np.linspace(1, _LAST_AXIS, d)
        noise = _NOISE * rng.standard_normal((2, n_top, count, d))
        deviations = np.exp(stretches + noise[0])
        return cls(deviations, deviations * noise[1], np.full((n_top, count), 1 / count))

    def __len__(self) -> int:
        return int(self.weights.shape[1])

    def of_nodes(self, nodes: np.ndarray) -> "Diagonals":
        return Diagonals(self.deviations[nodes], self.biases[nodes], self.weights[nodes])

    def split(self, count: int, rng: np.random.Generator) -> "Diagonals":
        """Halve the ``count`` heaviest of each node."""
        nodes = np.arange(len(self.weights))[:, None]
        parents = np.argsort(-self.weights.round(9), axis=1, kind="stable")[:, :count]
        deviations, biases, weights = (
            self.deviations.copy(),
            self.biases.copy(),
            self.weights.copy(),
        )
        widths, centres = deviations[nodes, parents], biases[nodes, parents]
        noise = _NOISE * rng.standard_normal((2, *widths.shape))
        deviations[nodes, parents] = widths * np.exp(noise[0])
        biases[nodes, parents] = centres + widths * noise[1]
        weights[nodes, parents] /= 2
        return Diagonals(
            np.concatenate([deviations, widths / np.exp(noise[0])], axis=1),
            np.concatenate([biases, centres - widths * noise[1]], axis=1),
            np.concatenate([weights, weights[nodes, parents]], axis=1),
        )

    def standardised(self) -> tuple["Diagonals", np.ndarray, np.ndarray]:
        """Those whose logs and biases average 0; and the ``factors`` and ``shifts``, ``(N_0, d)``,
        for which ``factors * h + shifts`` takes their output to this one's."""
        factors = np.exp(np.einsum("nj,nji->ni", self.weights, np.log(self.deviations)))
        shifts = np.einsum("nj,nji->ni", self.weights, self.biases)
        biases = (self.biases - shifts[:, None]) / factors[:, None]
        return Diagonals(self.deviations / factors[:, None], biases, self.weights), factors, shifts
