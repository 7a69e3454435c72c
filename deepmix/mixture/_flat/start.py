"""Starting parameters of a flat mixture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deepmix.mixture._engine.moments import Moments, diagonals, per_component, weighted_moments
from deepmix.mixture._engine.rows import Block
from deepmix.mixture._parts.components import Components
from deepmix.mixture._parts.covariance import CovarianceType
from deepmix.mixture._parts.partition import (
    label_moments,
    nearest,
    partition,
    standardise,
    without_gaps,
)
from deepmix.mixture._parts.regularise import Regulariser

METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")


@dataclass(frozen=True)
class Given:
    """The starting values that the user gave."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None


@dataclass(frozen=True)
class Starter:
    sample: Block
    k: int
    kind: CovarianceType
    regulariser: Regulariser
    method: str
    rng: np.random.RandomState

    @cached_property
    def _filled(self) -> tuple[np.ndarray, np.ndarray]:
        return without_gaps(self.sample, self.k)

    def start(self, given: Given) -> Components:
        """The given values, and others that fit them."""
        weights, means, covariances = given.weights, given.means, given.covariances
        if weights is None or means is None or covariances is None:
            fitted = self._parameters(*self._moments(means))
            weights = fitted[0] if weights is None else weights
            means = fitted[1]
            covariances = fitted[2] if covariances is None else covariances
        return Components.of(self.kind, weights, means, covariances)

    def _moments(self, means: np.ndarray | None) -> tuple[Moments, np.ndarray | None]:
        (X, weights), k, method, rng = self._filled, self.k, self.method, self.rng
        if means is not None:
            centre, scale = standardise(X, weights)
            labels = nearest((X - centre) / scale, (means - centre) / scale)
        elif method == "auto":
            labels = partition(X, weights, k, np.random.default_rng(rng.randint(2**31)))
        elif method == "kmeans":
            from sklearn.cluster import KMeans

            labels = KMeans(k, n_init=1, random_state=rng).fit(X, sample_weight=weights).labels_
        elif method == "random":
            n = min(len(X), max(4 * k, 2**22 // k))
            rows = np.arange(n) * len(X) // n
            shares = rng.uniform(size=(n, k))
            shares *= (weights[rows] / shares.sum(axis=1))[:, None]
            return weighted_moments(X[rows], shares.T.copy(), self.kind.diagonal), None
        else:
            from sklearn.cluster import kmeans_plusplus

            Z = X - X.mean(axis=0)
            if method == "k-means++":
                seeds = kmeans_plusplus(Z, k, sample_weight=weights, random_state=rng)[1]
            else:
                seeds = rng.choice(len(X), size=k, replace=False)
            means, labels = X[seeds], nearest(Z, Z[seeds])
        return label_moments(X, weights, labels.astype(np.intp), k, self.kind.diagonal), means

    def _parameters(
        self, moments: Moments, means: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A part with too few rows for a covariance gets one more row, of the pooled spread."""
        counts, row = moments.weights, self._filled[1].mean()
        if means is None:
            means = np.where(counts[:, None] > 0, moments.means, moments.pooled().means)
        scatter = moments.about(means)
        extra = row * (
            counts <= row * (1.5 if self.kind.diagonal else moments.means.shape[1] + 0.5)
        )
        pooled = scatter.sum(axis=0) / counts.sum()
        free = scatter + per_component(extra, scatter) * pooled
        free /= per_component(counts + extra, scatter)
        self.kind.regularise(free, self.regulariser.amount(counts, means, diagonals(free)))
        weights = np.where(counts > 0, counts, row)
        return weights / weights.sum(), means, self.kind.constrain(free, weights)
