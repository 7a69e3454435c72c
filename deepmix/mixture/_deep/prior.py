"""The prior of a Deep GMM.

Each top covariance ``C`` is drawn towards a typical covariance ``T`` at a size ``c`` of its own,
since patches differ in contrast by orders of magnitude. The penalty is the least, over ``c``, of
``strength * (KL(cT || C) + KL(cT || T))``, so a node needs more than ``strength`` rows to be much
tighter than ``T``. The inverse map of each lower node is drawn towards the identity, and all
weights towards uniform.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from deepmix.mixture._deep.layers import Layers
from deepmix.mixture._parts.covariance import SINGULAR

SCALE_SHARE = 0.05  # of a pseudo-count: most scales are rightly unused by any one node.


@dataclass(frozen=True)
class Prior:
    strength: float  # in rows
    centre: np.ndarray  # (d,)
    root: np.ndarray  # (d, d), of the typical covariance
    noise: np.ndarray  # (d,), the variance that reg_covar adds to each column

    def scaled(self, factor: float) -> "Prior":
        return replace(self, strength=self.strength * factor)

    @cached_property
    def whiten(self) -> np.ndarray:
        return np.linalg.inv(self.root.T).T

    def pseudo_count(self, n_choices: int, n_nodes: int = 1) -> float:
        """Rows added to each of ``n_choices`` weights: ``strength`` a node, at most 1 each."""
        return min(1.0, self.strength * n_nodes / n_choices)

    def top_sizes(self, model: Layers) -> tuple[np.ndarray, float]:
        """The best ``c`` of each top node, and the penalty at those."""
        d, relative = model.n_features, np.linalg.inv(self.whiten @ model.matrices[0])
        sizes = 2 * d / ((relative**2).sum(axis=(1, 2)) + d)
        penalties = -d * np.log(sizes) - np.linalg.slogdet(relative)[1]
        return sizes, self.strength * float(penalties.sum())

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
        gradient = self.strength * self.whiten.T @ white @ self.padded_root.T
        return 0.5 * self.strength * float((white**2).sum()), gradient

    @cached_property
    def padded_root(self) -> np.ndarray:
        padded = np.eye(len(self.centre) + 1)
        padded[:-1, :-1] = self.root
        return padded

    def penalty(self, model: Layers) -> float:
        """The negative log-prior, up to a constant."""
        if not self.strength:
            return 0.0
        total = self.top_sizes(model)[1]
        total += sum(self.lower_penalty(maps)[0] for maps in self.inverse_maps(model))
        for weights, count in [
            (model.weights.ravel(), self.pseudo_count(model.weights.size, model.sizes[0])),
            (model.scale_weights, self.pseudo_count(len(model.scales)) * SCALE_SHARE),
            (model.symmetry_weights, self.pseudo_count(len(model.symmetries))),
        ]:
            total -= count * float(np.log(weights * weights.shape[-1]).sum())
        return total


def typical_root(covariances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The Cholesky factor of a geometric mean, which the widest components do not dominate."""
    shares = weights / weights.sum()
    pooled = cholesky(np.tensordot(shares, covariances, axes=1))
    whiten = np.linalg.inv(pooled.T).T
    values, vectors = np.linalg.eigh(whiten @ covariances @ whiten.T)
    logs = np.log(np.maximum(values, 1e-4 * values[:, -1:]))
    mean = np.tensordot(shares, (vectors * logs[:, None]) @ vectors.mT, axes=1)
    values, vectors = np.linalg.eigh(mean)
    return pooled @ cholesky((vectors * np.exp(values)) @ vectors.T)


def cholesky(covariances: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        raise ValueError(SINGULAR) from None
