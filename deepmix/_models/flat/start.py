"""Starting parameters of a flat mixture, from a sample of the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from deepmix._engine.driver import Limits, Run
from deepmix._engine.moments import Moments, diagonals, per_component, weighted_moments
from deepmix._engine.rows import Block, Rows
from deepmix._models.covariance.prior import auto_strength, rounding_share
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.covariance.types import CovarianceType
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.steps import GaussianSteps, Given
from deepmix._models.start.classification import same_partition
from deepmix._models.start.k_means import nearest
from deepmix._models.start.sample import Sample, standardised
from deepmix._models.start.starts import Starts
from deepmix._repeats import draws_of

METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")


@dataclass
class FlatStarter:
    block: Block  # drawn from the rows
    k: int
    kind: CovarianceType
    regulariser: Regulariser
    method: str
    rng: np.random.RandomState
    n_partitions: int = 0  # made so far. Each differs from those before it.
    lent: float = 0.0  # the prior's strength

    @cached_property
    def sample(self) -> Sample:
        """Our own start cannot tell copies from weights. The others are as in scikit-learn."""
        block = self.block
        draws = draws_of(block.X, block.weights) if self.method == "auto" and self.k > 1 else None
        if draws is not None and len(draws.origins) >= self.k:
            block = block._replace(X=block.X[draws.origins], weights=draws.weights)
        return Sample.of(block, self.k)

    @cached_property
    def starts(self) -> Starts:
        rng = np.random.default_rng(self.rng.randint(2**31))
        return Starts(self.sample, self.regulariser.resolution, rng)

    def start(self, given: Given) -> FlatModel:
        """The given values, and others that fit them."""
        if not (given.weights is None or given.means is None or given.covariances is None):
            return FlatModel.of(self.kind, given.weights, given.means, given.covariances)
        if given.means is None:
            moments, seeds = self.moments()
            if seeds is not None:
                moments = Moments(moments.weights, seeds, moments.about(seeds))
            return self.from_moments(moments, given)
        return self._around_means(given.means, given)

    def moments(self) -> tuple[Moments, np.ndarray | None]:
        """Those of the parts that the method finds, and the rows that seeded them, if any did."""
        if self.method == "auto":
            return self._label_moments(self.partition()), None
        X, weights, k, rng = self.sample.filled(), self.sample.weights, self.k, self.rng
        if self.method == "kmeans":
            from sklearn.cluster import KMeans

            labels = KMeans(k, n_init=1, random_state=rng).fit(X, sample_weight=weights).labels_
            return self._label_moments(labels), None
        if self.method == "random":
            n = min(len(X), max(4 * k, 2**22 // k))
            rows = np.arange(n) * len(X) // n
            posteriors = rng.uniform(size=(n, k))
            posteriors *= (weights[rows] / posteriors.sum(axis=1))[:, None]
            return weighted_moments(X[rows], posteriors.T.copy(), self.kind.diagonal), None
        from sklearn.cluster import kmeans_plusplus

        Z = X - X.mean(axis=0)
        if self.method == "k-means++":
            chosen = kmeans_plusplus(Z, k, sample_weight=weights, random_state=rng)[1]
        else:
            chosen = rng.choice(len(X), size=k, replace=False)
        return self._label_moments(nearest(Z, Z[chosen])), X[chosen]

    def partition(self) -> np.ndarray:
        """The next of our own partitions of the sample."""
        if self.k == 1:
            return np.zeros(len(self.sample.X), np.intp)
        labels = self.starts.restart(self.k, self.kind, self.n_partitions)
        self.n_partitions += 1
        if self.sample.complete or self.n_partitions > 1:
            return labels
        # Any filling of NaN can make false clusters, so the real model chooses between two.
        rivals = self.starts.k_means(self.k), labels
        return max(rivals, key=lambda each: self._objective(self.from_labels(each), 5))

    def from_labels(self, labels: np.ndarray) -> FlatModel:
        return self.from_moments(self._label_moments(labels), Given())

    def from_moments(
        self, moments: Moments, given: Given, sample: Sample | None = None
    ) -> FlatModel:
        """A part with too few rows for a covariance gets more, of the pooled spread: one, or as
        many as the prior will lend it."""
        counts, d = moments.weights, moments.means.shape[1]
        row = (sample or self.sample).weights.mean()
        means, covariances = given.means, given.covariances
        if means is None:
            centre = counts @ moments.means / counts.sum()
            means = np.where(counts[:, None] > 0, moments.means, centre)
        weights = np.where(counts > 0, counts, row)
        if covariances is None:
            scatter = moments.about(means)
            extra = max(row, self.lent) * (counts <= row * (1.5 if self.kind.diagonal else d + 0.5))
            pooled = scatter.sum(axis=0) / counts.sum()
            free = scatter + per_component(extra, scatter) * pooled
            free /= per_component(counts + extra, scatter)
            self.kind.regularise(free, self.regulariser.amount(counts, means, diagonals(free)))
            if self.regulariser.setting == "rounding":
                np.maximum(diagonals(free), self.regulariser.floor, out=diagonals(free))
            covariances = self.kind.constrain(free, weights)
        weights = weights / weights.sum() if given.weights is None else given.weights
        return FlatModel.of(self.kind, weights, means, covariances)

    def _around_means(self, means: np.ndarray, given: Given) -> FlatModel:
        """The rows nearest each mean may cut across long clusters. Their rivals are our own
        partition, with each part given to a mean, and one wide covariance for all."""
        X, k = self.sample.filled(), self.k
        Z, centre, scale = standardised(X, self.sample.weights)
        labels = nearest(Z, (means - centre) / scale)
        by_distance = self._label_moments(labels)
        starts = [self.from_moments(by_distance, given)]
        own = self.partition()
        if same_partition(labels, own):
            return starts[0]
        parts = self.from_labels(own)
        residuals, whiten = means - parts.means[:, None], parts.whiten()
        white = residuals * whiten[:, None] if self.kind.diagonal else residuals @ whiten.mT
        owners = linear_sum_assignment(np.log1p((white**2).sum(axis=2)))[1]
        starts.append(self.from_moments(self._label_moments(owners[own]), given))
        whole = by_distance.pooled()
        wide = Moments(np.repeat(whole.weights, k) / k, means, np.repeat(whole.scatter, k, 0) / k)
        starts.append(self.from_moments(wide, given))
        objectives = np.array([self._objective(start, 30) for start in starts])
        return starts[int(np.argmax(objectives > objectives.max() - 1e-3))]

    def _objective(self, start: FlatModel, max_iter: int) -> float:
        """What a short run on the sample reaches."""
        X, weights = self.sample
        strength = auto_strength(self.kind, self.k, X.shape[1], weights.sum(), weights.mean())
        rounding = rounding_share(strength, self.k, weights.sum())
        regulariser = Regulariser("auto", self.regulariser.resolution, rounding)
        rows = Rows(X, weights, allow_nan=True)
        steps = GaussianSteps(rows, regulariser, None, strength=strength)
        return Run(steps, start, Limits(max_iter, tol=1e-3)).advance().objective

    def _label_moments(self, labels: np.ndarray) -> Moments:
        return self.sample.label_moments(labels.astype(np.intp), self.k, self.kind.diagonal)
