"""Starting parameters of a flat mixture."""

from dataclasses import dataclass

import numpy as np

from deepmix.mixture._components import Components
from deepmix.mixture._covariance import CovarianceType
from deepmix.mixture._moments import Moments, diagonals, per_component, weighted_moments
from deepmix.mixture._regularise import Regulariser
from deepmix.mixture._start import label_moments, nearest, partition, standardise

METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")


@dataclass(frozen=True)
class Given:
    """The starting values that the user gave."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None


@dataclass(frozen=True)
class Starter:
    X: np.ndarray  # a sample of the rows, with no NaN
    weights: np.ndarray
    k: int
    kind: CovarianceType
    regulariser: Regulariser
    dof: float | None

    def start(self, method: str, given: Given, rng: np.random.RandomState) -> Components:
        """The given values, and others that fit them."""
        weights, means, covariances = given.weights, given.means, given.covariances
        if weights is None or means is None or covariances is None:
            fitted = self._parameters(*self._moments(method, means, rng))
            weights = fitted[0] if weights is None else weights
            means = fitted[1]
            covariances = fitted[2] if covariances is None else covariances
        dof = None if self.dof is None else np.full(self.k, self.dof)
        return Components.of(self.kind, weights, means, covariances, dof)

    def _moments(
        self, method: str, means: np.ndarray | None, rng: np.random.RandomState
    ) -> tuple[Moments, np.ndarray | None]:
        X, weights, k = self.X, self.weights, self.k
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
        counts, row = moments.weights, self.weights.mean()
        if means is None:
            means = np.where(counts[:, None] > 0, moments.means, moments.pooled().means)
        scatter = moments.about(means)
        extra = row * (counts <= row * (1.5 if self.kind.diagonal else self.X.shape[1] + 0.5))
        pooled = scatter.sum(axis=0) / counts.sum()
        free = scatter + per_component(extra, scatter) * pooled
        free /= per_component(counts + extra, scatter)
        self.kind.regularise(free, self.regulariser.amount(counts, means, diagonals(free)))
        weights = np.where(counts > 0, counts, row)
        return weights / weights.sum(), means, self.kind.constrain(free, weights)
