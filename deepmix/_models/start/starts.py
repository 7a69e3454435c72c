"""The partitions from which fits and the search start. None depends on the columns' units."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.utils.extmath import randomized_svd

from deepmix._models.covariance.regularise import column_resolution
from deepmix._models.covariance.types import COVARIANCE_TYPES, CovarianceType
from deepmix._models.start.classification import GaussianParts, compact
from deepmix._models.start.k_means import k_means, nearest
from deepmix._models.start.refinement import MOST, Refinement
from deepmix._models.start.sample import Sample, one_hot, standardised
from deepmix._models.start.valleys import MAX_ROTATED, Cuts

_MAX_PARTS = 100  # A larger mixture describes a density rather than clusters.
_MAX_COLUMNS = 1000  # Among more, some have a valley by chance.
_LEAST_SHARE = 0.1  # of an even one, in each part, unless most stand apart
_LEAST_STEP = 1e-4  # of a column's deviation. Finer rounding leaves no valleys.
_MAX_LINKED = 2000  # rows in Ward's tree
_MAX_AXES = 32


class Starts:
    """Labels for a sample of the rows. What does not depend on ``k`` is worked out once."""

    def __init__(self, sample: Sample, resolution: np.ndarray, rng: np.random.Generator) -> None:
        varying = resolution > 0 if resolution.any() else resolution == 0
        X = sample.X if varying.all() else sample.X.compress(varying, axis=1)
        self.sample = Sample(X, sample.weights * (len(X) / sample.weights.sum()))
        self.weights, self.resolution, self.rng = self.sample.weights, resolution[varying], rng
        self.Z, _, self.scale = standardised(self.sample.filled(), self.weights)
        self._cuts: dict[tuple[int, bool], Cuts | None] = {}

    def default(self, k: int, kind: CovarianceType, labels: Any = None) -> np.ndarray:
        """These labels or k-means, unless cutting at valleys finds clearly better parts."""
        n, d = self.Z.shape
        if k == 1:
            return np.zeros(n, np.intp)
        labels = self.k_means(k) if labels is None else labels
        if k > _MAX_PARTS or d > _MAX_COLUMNS or not self.resolution.any():
            return self._or_by_norm(labels, k)[0]
        parts = self._parts(kind)
        first = parts.classify(labels, 1)
        if first.solves(k):
            return first.labels
        labels, lead = self._or_by_norm(labels, k)
        # Rows that differ mainly in spread have no valleys to find.
        if lead > max(2, d / 10):
            return labels
        first = parts.classify(labels, 2) if lead > 0 else parts.classify(first.labels, 1)
        if first.solves(k):
            return first.labels
        refinement = Refinement(parts, k, self.rng, self._cuts)
        if not refinement.sees_a_valley(first):
            return labels
        best = refinement.improve(first)
        if best.solves(k):
            return best.labels
        gain = best.log_likelihood - first.log_likelihood if best.n_parts == k else 0.0
        if best.apart > MOST:
            return best.labels if gain > 0 else labels
        # On a small table the highest likelihood is often a spurious one.
        chance = (k * d + kind.n_parameters(k, d)) / 2
        # One Gaussian with a few strays beside it can beat the parts of overlapping clusters.
        balanced = np.bincount(best.labels).min() > _LEAST_SHARE * n / k
        return best.labels if gain > chance and balanced else labels

    def thorough(self, k: int, kind: CovarianceType) -> np.ndarray:
        """The default. On a wide table, it begins among the principal components, where twice as
        many parts as are needed can be found cheaply, and then merged."""
        if not (self.is_wide and 1 < k <= min(_MAX_PARTS, len(self.Z) / 2)):
            return self.default(k, kind)
        scores = Sample(self._principal_components, self.weights)
        finer = compact(k_means(scores.X, self.weights, 2 * k, self.rng))
        parts = GaussianParts(scores, diagonal=True, prior_rows=len(self.Z))
        labels = parts.classify(parts.merge(finer, k), 3).labels
        narrow = Starts(scores, column_resolution(scores.X), self.rng)
        return self.default(k, kind, narrow.default(k, COVARIANCE_TYPES["full"], labels))

    @property
    def is_wide(self) -> bool:
        return self.Z.shape[1] > 2 * _MAX_AXES

    def restart(self, k: int, kind: CovarianceType, index: int) -> np.ndarray:
        """The default first, and then partitions that differ from it and from each other."""
        if index == 0 or k == 1:
            return self.default(k, kind)
        if index % 2 == 0 and self._or_by_norm(self.k_means(k, most_runs=1), k)[1] > 0:
            return _by_norm(self.Z @ self.rng.standard_normal((self.Z.shape[1], 2)), k)
        if index == 1:
            return self.ward(k)
        if index % 3 == 2 and 3 * k <= min(_MAX_PARTS, len(self.Z)) and self.resolution.any():
            parts = self._parts(kind)
            finer = k_means(self._half_whitened, self.weights, 3 * k, self.rng, 1)
            return parts.merge(compact(finer), k)
        Z = self._half_whitened if index % 3 else self.Z
        stretched = Z * self.rng.lognormal(size=Z.shape[1])
        return k_means(stretched, self.weights, k, self.rng, 1)

    def k_means(self, k: int, most_runs: int = 6) -> np.ndarray:
        return k_means(self.Z, self.weights, k, self.rng, most_runs)

    def ward(self, k: int) -> np.ndarray:
        """Ward's agglomeration. A large table's other rows go to the nearest mean."""
        rows, tree = self._tree
        labels = fcluster(tree, k, "maxclust") - 1
        if len(rows) == len(self.Z):
            return labels
        members = one_hot(labels, labels.max() + 1)
        means = members @ self._half_whitened[rows] / members.sum(axis=1, keepdims=True)
        return nearest(self._half_whitened, means)

    def _or_by_norm(self, labels: np.ndarray, k: int) -> tuple[np.ndarray, float]:
        """These labels or quantiles of the rows' norms, whichever is likelier, and the nats a row
        by which the quantiles lead. They suit rows that differ in spread, such as image patches."""
        n, by_norm = len(labels), _by_norm(self.Z, k)
        lead = (self._spherical_fit(by_norm, k) - self._spherical_fit(labels, k)) / n
        return by_norm if lead > 0 else labels, lead

    def _spherical_fit(self, labels: np.ndarray, k: int) -> float:
        """The log-likelihood of a partition with one variance a part, up to a constant."""
        n, d = self.Z.shape
        moments = Sample(self.Z, self.weights).label_moments(labels, k, diagonal=True)
        counts, scatter = moments.weights + 1e-12, moments.scatter.sum(axis=1)
        variances = (scatter + 0.1 * scatter.sum() / n + 1e-300) / (counts + 0.1)
        return float(counts @ (np.log(counts) - d / 2 * np.log(variances)))

    def _parts(self, kind: CovarianceType) -> GaussianParts:
        n, d = self.Z.shape
        diagonal = kind.diagonal or d > min(MAX_ROTATED, n / 3)
        shared = kind.n_parameters(2, d) == kind.n_parameters(1, d)
        prior_rows = n if shared else 3 if diagonal else d + 2
        return GaussianParts(self._dequantised, diagonal, prior_rows)

    @cached_property
    def _dequantised(self) -> Sample:
        """Rounding leaves false valleys, so values are spread over their steps. A mean for each NaN
        would make false clusters, so other values of its column are drawn."""
        Z, steps = self.Z, self.resolution / self.scale
        if not self.sample.complete:
            Z, missing = Z.copy(), np.isnan(self.sample.X)
            for column in np.flatnonzero(missing.any(axis=0)):
                holes = missing[:, column]
                Z[holes, column] = self.rng.choice(Z[~holes, column], holes.sum())
        if steps.max() > _LEAST_STEP:
            Z = Z + steps * self.rng.random(Z.shape)
        return Sample(Z, self.weights)

    @cached_property
    def _half_whitened(self) -> np.ndarray:
        """Principal components in which correlated columns count for less (Scrucca and Raftery,
        2015)."""
        scores = self._principal_components
        return scores / (np.vecdot(scores.T, scores.T) ** 0.25 + 1e-150)

    @cached_property
    def _principal_components(self) -> np.ndarray:
        """The leading ones. In a wide table of few rows, the others are mostly noise."""
        n, d = self.Z.shape
        n_axes = min(_MAX_AXES, d, max(2, n // 5) if self.is_wide else n)
        U, S, _ = randomized_svd(self.Z, n_axes, n_iter=2, random_state=0)
        return U * S

    @cached_property
    def _tree(self) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.Z)
        rows = np.arange(n) if n <= _MAX_LINKED else self.rng.choice(n, _MAX_LINKED, False)
        return rows, linkage(self._half_whitened[rows], "ward")


def _by_norm(Z: np.ndarray, k: int) -> np.ndarray:
    labels = np.empty(len(Z), np.intp)
    labels[np.vecdot(Z, Z).argsort(kind="stable")] = np.arange(len(Z)) * k // len(Z)
    return labels
