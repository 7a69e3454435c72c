"""Starting parameters of a flat mixture, from a sample of the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from deepmix.mixture._covariance.prior import auto_strength, rounding_share
from deepmix.mixture._covariance.regularise import Regulariser
from deepmix.mixture._covariance.types import CovarianceType
from deepmix.mixture._engine.driver import Run
from deepmix.mixture._engine.moments import Moments, diagonals, per_component, weighted_moments
from deepmix.mixture._engine.progress import Progress
from deepmix.mixture._engine.rows import Block, Rows
from deepmix.mixture._flat.model import FlatModel
from deepmix.mixture._flat.steps import GaussianSteps, Given
from deepmix.mixture._start.mending import best_partition, same_partition
from deepmix.mixture._start.partition import (
    label_moments,
    nearest,
    partition,
    standardise,
    with_drawn_values,
    without_gaps,
)

METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")


@dataclass(frozen=True)
class Starter:
    sample: Block
    k: int
    kind: CovarianceType
    regulariser: Regulariser
    method: str
    rng: np.random.RandomState
    mend: bool = True  # whether "auto" goes on from k-means

    @cached_property
    def filled(self) -> tuple[np.ndarray, np.ndarray]:
        """The sample's rows and weights, with no NaN."""
        return without_gaps(self.sample, self.k)

    def start(self, given: Given) -> FlatModel:
        """The given values, and others that fit them."""
        if not (given.weights is None or given.means is None or given.covariances is None):
            return FlatModel.of(self.kind, given.weights, given.means, given.covariances)
        if given.means is None:
            return self._components(*self.moments(), given)
        return self._around_means(given.means, given)

    def moments(self) -> tuple[Moments, np.ndarray | None]:
        """Those of the parts that the method finds, and the rows that seeded them, if any did."""
        (X, weights), k, rng, seeds = self.filled, self.k, self.rng, None
        if self.method == "auto":
            labels = self.partition()
        elif self.method == "kmeans":
            from sklearn.cluster import KMeans

            labels = KMeans(k, n_init=1, random_state=rng).fit(X, sample_weight=weights).labels_
        elif self.method == "random":
            n = min(len(X), max(4 * k, 2**22 // k))
            rows = np.arange(n) * len(X) // n
            shares = rng.uniform(size=(n, k))
            shares *= (weights[rows] / shares.sum(axis=1))[:, None]
            return weighted_moments(X[rows], shares.T.copy(), self.kind.diagonal), None
        else:
            from sklearn.cluster import kmeans_plusplus

            Z = X - X.mean(axis=0)
            if self.method == "k-means++":
                chosen = kmeans_plusplus(Z, k, sample_weight=weights, random_state=rng)[1]
            else:
                chosen = rng.choice(len(X), size=k, replace=False)
            seeds, labels = X[chosen], nearest(Z, Z[chosen])
        return self._label_moments(labels), seeds

    def partition(self) -> np.ndarray:
        """Our own labels for the filled rows."""
        rng, resolution = (
            np.random.default_rng(self.rng.randint(2**31)),
            self.regulariser.resolution,
        )
        (X, weights), k = self.filled, self.k
        if not self.mend or k == 1:
            return partition(X, weights, k, rng)
        if self.sample.complete or len(X) < len(self.sample.X):
            return best_partition(X, weights, k, resolution, self.kind, rng)
        # Any filling makes false clusters, which mending would find. So the real model chooses.
        drawn = with_drawn_values(self.sample.X, rng)
        rivals = (
            partition(X, weights, k, rng),
            best_partition(drawn, weights, k, resolution, self.kind, rng),
        )
        rows = Rows(self.sample.X, weights, allow_nan=True)
        return max(rivals, key=lambda labels: self._objective(self.from_labels(labels), rows, 5))

    def from_labels(self, labels: np.ndarray) -> FlatModel:
        return self._components(self._label_moments(labels), None, Given())

    def _around_means(self, means: np.ndarray, given: Given) -> FlatModel:
        """The rows nearest each mean may cut across long clusters. Their rivals are our own
        partition, with each part given to a mean, and one wide covariance for all."""
        (X, weights), k = self.filled, self.k
        centre, scale = standardise(X, weights)
        labels = nearest((X - centre) / scale, (means - centre) / scale)
        by_distance = self._label_moments(labels)
        starts = [self._components(by_distance, means, given)]
        if k == 1:
            return starts[0]
        own = self.partition()
        if same_partition(labels, own):
            return starts[0]
        parts = self.from_labels(own)
        gaps, whiten = means - parts.means[:, None], parts.whiten()
        white = gaps * whiten[:, None] if self.kind.diagonal else gaps @ whiten.mT
        owners = linear_sum_assignment(np.log1p((white**2).sum(axis=2)))[1]
        starts.append(self._components(self._label_moments(owners[own]), means, given))
        whole = by_distance.pooled()
        wide = Moments(np.repeat(whole.weights, k) / k, means, np.repeat(whole.scatter, k, 0) / k)
        starts.append(self._components(wide, means, given))
        objectives = np.array([self._objective(start, Rows(X, weights), 30) for start in starts])
        return starts[int(np.argmax(objectives > objectives.max() - 1e-3))]

    def _objective(self, start: FlatModel, rows: Rows, max_iter: int) -> float:
        """What a short run reaches."""
        X, weights = self.filled
        strength = auto_strength(self.kind, self.k, X.shape[1], weights.sum(), weights.mean())
        regulariser = Regulariser(
            "auto", self.regulariser.resolution, rounding_share(strength, self.k, weights.sum())
        )
        run = Run(GaussianSteps(rows, regulariser, None, strength=strength), start)
        run.fit(max_iter, 1e-3, Progress())
        return run.objective

    def _label_moments(self, labels: np.ndarray) -> Moments:
        return label_moments(*self.filled, labels.astype(np.intp), self.k, self.kind.diagonal)

    def _components(self, moments: Moments, means: np.ndarray | None, given: Given) -> FlatModel:
        """A part with too few rows for a covariance gets one more row, of the pooled spread."""
        counts, row, d = moments.weights, self.filled[1].mean(), moments.means.shape[1]
        if means is None:
            means = np.where(counts[:, None] > 0, moments.means, moments.pooled().means)
        weights, covariances = np.where(counts > 0, counts, row), given.covariances
        if covariances is None:
            scatter = moments.about(means)
            extra = row * (counts <= row * (1.5 if self.kind.diagonal else d + 0.5))
            pooled = scatter.sum(axis=0) / counts.sum()
            free = scatter + per_component(extra, scatter) * pooled
            free /= per_component(counts + extra, scatter)
            self.kind.regularise(free, self.regulariser.amount(counts, means, diagonals(free)))
            covariances = self.kind.constrain(free, weights)
        weights = weights / weights.sum() if given.weights is None else given.weights
        return FlatModel.of(self.kind, weights, means, covariances)
