"""The prior of a Deep GMM.

The top covariances have the prior of every mixture. The inverse map of each lower node is drawn
towards the identity, and all weights towards uniform.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deepmix._models.covariance.prior import CovariancePrior, auto_strength
from deepmix._models.deep.layers import Layers
from deepmix._models.flat.model import free_type

_PATH_ROWS = 10  # With fewer rows a path than this, the "auto" prior on top nodes stiffens too.
_LOAD = 6  # With fewer rows a parameter than this, the "auto" prior on lower nodes stiffens.
_DIAGONAL_ROWS = 2  # The least that "auto" lends each diagonal, so that none shrinks onto a row.
SCALE_SHARE = 0.05  # of a pseudo-count: most scales are rightly unused by any one node.


@dataclass(frozen=True)
class Prior(CovariancePrior):
    centre: np.ndarray  # (d,)
    noise: np.ndarray  # (d,), the variance that reg_covar adds to each column
    floor: np.ndarray | float = 0.0  # the least variance of a path's rows in each column
    stiffness: float = 1.0  # the strength on the lower nodes, over that on the top ones

    def scaled(self, factor: float) -> "Prior":
        return replace(self, strength=self.strength * factor)

    @property
    def lower_strength(self) -> float:
        return self.strength * self.stiffness

    @cached_property
    def whiten(self) -> np.ndarray:
        return np.linalg.inv(self.root.T).T

    def noise_of(self, model: Layers) -> np.ndarray:
        """Diagonals have no variance of a column to hold up, so their floor is more noise."""
        return self.noise if len(model.diagonals) == 1 else self.noise + self.floor

    def pseudo_count(self, n_choices: int, n_nodes: int = 1) -> float:
        """Rows added to each of ``n_choices`` weights: ``strength`` a node, at most 1 each."""
        return min(1.0, self.strength * n_nodes / n_choices)

    def top_sizes(self, model: Layers) -> tuple[np.ndarray, float]:
        """The best ``c`` of each top node, and the penalty at those."""
        top = model.matrices[0]
        return self.sizes(np.linalg.inv(top), np.linalg.slogdet(top)[1])

    def diagonal_sizes(self, model: Layers) -> tuple[np.ndarray, np.ndarray, float]:
        """``T`` along each top node's axes; the best ``c`` of each diagonal; and the penalty.

        The covariances of a node's diagonals share its strength.
        """
        deviations, d = model.diagonals.deviations, model.n_features
        roots = np.linalg.solve(model.matrices[0], self.root)
        whiten = np.linalg.norm(roots, axis=2)[:, None] / deviations
        log_dets = np.log(deviations).sum(axis=2) - np.linalg.slogdet(roots)[1][:, None]
        each = CovariancePrior(self.strength / len(model.diagonals), np.ones(d))
        sizes, penalty = each.sizes(whiten.reshape(-1, d), log_dets.ravel())
        return roots @ roots.mT, sizes.reshape(log_dets.shape), penalty

    def inverse_maps(self, model: Layers) -> list[np.ndarray]:
        """Each lower layer's inverses ``(N, d + 1, d + 1)``, acting on ``(h - centre, 1)``."""
        maps, d = [], model.n_features
        for A, b in zip(model.matrices[1:], model.biases[1:], strict=True):
            G = np.tile(np.eye(d + 1), (len(A), 1, 1))
            G[:, :d, :d] = np.linalg.inv(A)
            G[:, :d, d:] = G[:, :d, :d] @ (self.centre - b - A @ self.centre)[:, :, None]
            maps.append(G)
        return maps

    def lower_penalty(self, maps: np.ndarray) -> tuple[float, np.ndarray]:
        """The penalty on one layer's inverse maps, and its gradient ``(N, d, d + 1)``."""
        d = len(self.centre)
        white = self.whiten @ (maps - np.eye(d + 1))[:, :d] @ self.padded_root
        gradient = self.lower_strength * self.whiten.T @ white @ self.padded_root.T
        return 0.5 * self.lower_strength * float((white**2).sum()), gradient

    @cached_property
    def padded_root(self) -> np.ndarray:
        padded = np.eye(len(self.centre) + 1)
        padded[:-1, :-1] = self.root
        return padded

    def penalty(self, model: Layers) -> float:
        """The negative log-prior, up to a constant."""
        if not self.strength:
            return 0.0
        n_diagonals = len(model.diagonals)
        total = self.top_sizes(model)[1] if n_diagonals == 1 else self.diagonal_sizes(model)[2]
        total += sum(self.lower_penalty(maps)[0] for maps in self.inverse_maps(model))
        for weights, count in [
            (model.weights.ravel(), self.pseudo_count(model.weights.size, model.sizes[0])),
            (model.scale_weights, self.pseudo_count(len(model.scales)) * SCALE_SHARE),
            (model.diagonals.weights, self.pseudo_count(n_diagonals)),
            (model.symmetry_weights, self.pseudo_count(len(model.symmetries))),
        ]:
            total -= count * float(np.log(weights * weights.shape[-1]).sum())
        return total


def auto_strengths(
    sizes: tuple[int, ...],
    n_diagonals: int,
    d: int,
    n_parameters: int,
    weight: float,
    row_weight: float,
) -> tuple[float, float]:
    """The ``strength`` and the ``stiffness`` for rows of this total weight."""
    n_rows = weight / row_weight
    top = auto_strength(free_type(diagonal=False), sizes[0], d, weight, row_weight)
    top *= max(1.0, _PATH_ROWS * math.prod(sizes) / n_rows)
    top = max(top, row_weight * _DIAGONAL_ROWS * n_diagonals)
    return top, row_weight * (d + 2) * max(1.0, _LOAD * n_parameters / n_rows) / top
