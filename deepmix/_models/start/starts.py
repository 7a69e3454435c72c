"""The partitions from which fits and the search start. None depends on the columns' units."""

from functools import cached_property
from zlib import crc32

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from deepmix._models.covariance.types import CovarianceType
from deepmix._models.start.classification import GaussianParts, Partition, compact, same_partition
from deepmix._models.start.k_means import k_means, label_sums, nearest
from deepmix._models.start.sample import Sample, one_hot, standardise
from deepmix._models.start.valleys import MAX_ROTATED, Cuts, find_cuts

_MAX_PARTS = 100  # A larger mixture describes a density rather than clusters.
_MAX_COLUMNS = 1000  # Among more, some have a valley by chance.
_MAX_ROUNDS = 5
_LEAST_GAIN = 0.02  # nats a row, for another round
_LEAST_SHARE = 0.1  # of an even one, in each part that is not separate
_LEAST_ROWS = 12  # of a part that may be cut
_PURSUED = 2  # The largest parts get projection pursuit.
_MAX_LINKED = 2000  # rows in Ward's tree
_MAX_AXES = 32


class Starts:
    """Labels for a sample of the rows. What does not depend on ``k`` is worked out once."""

    def __init__(self, sample: Sample, resolution: np.ndarray, rng: np.random.Generator) -> None:
        varying = resolution > 0 if resolution.any() else resolution == 0
        self.sample = Sample(sample.X[:, varying], sample.weights / sample.weights.mean())
        self.weights, self.resolution, self.rng = self.sample.weights, resolution[varying], rng
        filled = self.sample.filled()
        centre, self.scale = standardise(filled, self.weights)
        self.Z = (filled - centre) / self.scale
        self._cuts: dict[tuple[int, bool], Cuts | None] = {}

    def default(self, k: int, kind: CovarianceType) -> np.ndarray:
        """k-means, unless cutting at valleys finds clearly better parts."""
        n, d = self.Z.shape
        if k == 1:
            return np.zeros(n, np.intp)
        if k > _MAX_PARTS or d > _MAX_COLUMNS or not self.resolution.any():
            return self._or_by_norm(self.k_means(k), k)[0]
        parts = self._parts(kind)
        quick = parts.classify(self.k_means(k, most_runs=1), 1)
        if quick.solves(k):
            return quick.labels
        labels, lead = self._or_by_norm(self.k_means(k), k)
        if lead > max(2, d / 10):  # The rows differ mainly in spread, and have no valleys to find.
            return labels
        first = parts.classify(labels, 2)
        best = self._improve(parts, first, k)
        # On a small table the highest likelihood is often a spurious one.
        chance = (k * d + kind.n_parameters(k, d)) / 2
        gains = best.n_parts == k and best.log_likelihood > first.log_likelihood + chance
        # One Gaussian with a few strays beside it can beat the parts of overlapping clusters.
        balanced = np.bincount(best.labels).min() > _LEAST_SHARE * n / k
        return best.labels if best.solves(k) or (gains and balanced) else labels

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

    def _improve(self, parts: GaussianParts, best: Partition, k: int) -> Partition:
        """Cut the whole table at its valleys, and then the best parts for as long as that gains."""

        def better(best: Partition, labels: np.ndarray) -> Partition:
            if labels.max() >= k:
                labels = parts.merge(parts.classify(labels, 1).labels, k)
            rival = parts.classify(self._split_widest(parts, labels, k), 3)
            if same_partition(best.labels, rival.labels):
                return best
            return max(best, rival, key=lambda p: (p.n_parts == k, p.separate, p.log_likelihood))

        if best.solves(k):
            return best
        if (whole := self._cut(parts, np.zeros_like(best.labels), k)).any():
            best = better(best, whole)
        for _ in range(_MAX_ROUNDS):
            earlier = best
            if not best.solves(k):
                finer = self._cut(parts, best.labels, k)
                if finer.max() >= best.n_parts or best.n_parts < k:
                    best = better(best, finer)
            if not best.solves(k):
                best = better(best, self._k_means_within(parts, best.labels, k))
            if best.log_likelihood < earlier.log_likelihood + _LEAST_GAIN * len(self.Z):
                break
        return best

    def _k_means_within(self, parts: GaussianParts, labels: np.ndarray, k: int) -> np.ndarray:
        """k-means afresh, in the metric that makes these parts round."""
        white = parts.whitened(parts.sample.X, parts.moments(labels)[1])
        return compact(k_means(white, self.weights, k, self.rng, 2))

    def _cut(self, parts: GaussianParts, labels: np.ndarray, k: int) -> np.ndarray:
        """Cut the parts, and then their pieces, until none has a valley or there are too many."""
        Z, labels, n_parts = parts.sample.X, labels.copy(), int(labels.max()) + 1
        pooled = parts.moments(labels)[1] if n_parts > 1 and not parts.diagonal else None
        most = 2 * k + 2
        for pursued in (False, True):
            waiting = np.argsort(-np.bincount(labels))[: _PURSUED if pursued else None].tolist()
            while waiting and n_parts < most:
                members = [np.flatnonzero(labels == part) for part in waiting]
                found, waiting = self._find_cuts(Z, members, pooled, pursued), []
                for rows, cuts in zip(members, found, strict=True):
                    if cuts is None or n_parts >= most:
                        continue
                    pieces = compact(cuts.labels(Z[rows]))
                    if new := list(range(n_parts, n_parts + pieces.max())):
                        waiting += [labels[rows[0]], *new]
                        labels[rows] = np.array([labels[rows[0]], *new])[pieces]
                        n_parts += len(new)
        return labels

    def _find_cuts(
        self, Z: np.ndarray, members: list[np.ndarray], pooled: np.ndarray | None, pursued: bool
    ) -> list[Cuts | None]:
        """A set of rows is looked at once, however many partitions it is a part of."""
        keys = [(crc32(rows.data), pursued) for rows in members]
        new = {
            key: Z[rows]
            for key, rows in zip(keys, members, strict=True)
            if key not in self._cuts and len(rows) >= _LEAST_ROWS
        }
        if new:
            self._cuts.update(zip(new, find_cuts(list(new.values()), pooled, pursued), strict=True))
        return [self._cuts.get(key) for key in keys]

    def _split_widest(self, parts: GaussianParts, labels: np.ndarray, k: int) -> np.ndarray:
        """Halve the part of most scatter, until there are ``k``."""
        if labels.max() == k - 1:
            return labels
        labels = labels.copy()
        white = Sample(parts.whitened(parts.sample.X, parts.moments(labels)[1]), self.weights)
        for new in range(labels.max() + 1, k):
            widest = white.label_moments(labels, new, diagonal=True).scatter.sum(axis=1).argmax()
            rows = np.flatnonzero(labels == widest)
            labels[rows[k_means(white.X[rows], self.weights[rows], 2, self.rng, 2) == 1]] = new
        return compact(labels)

    def _or_by_norm(self, labels: np.ndarray, k: int) -> tuple[np.ndarray, float]:
        """These labels or quantiles of the rows' norms, whichever is likelier, and the nats a row
        by which the quantiles lead. They suit rows that differ in spread, such as image patches."""
        n, by_norm = len(labels), _by_norm(self.Z, k)
        lead = (self._spherical_fit(by_norm, k) - self._spherical_fit(labels, k)) / n
        return by_norm if lead > 0 else labels, lead

    def _spherical_fit(self, labels: np.ndarray, k: int) -> float:
        """The log-likelihood of a partition with one variance a part, up to a constant."""
        n, d = self.Z.shape
        counts = np.bincount(labels, self.weights, k) + 1e-12
        means = label_sums(self.Z, self.weights, labels[None], k)[0] / counts[:, None]
        scatter = np.bincount(labels, self.weights * ((self.Z - means[labels]) ** 2).sum(axis=1), k)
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
        Z, missing = self.Z.copy(), np.isnan(self.sample.X)
        for column in np.flatnonzero(missing.any(axis=0)):
            holes = missing[:, column]
            Z[holes, column] = self.rng.choice(Z[~holes, column], holes.sum())
        Z += self.resolution / self.scale * self.rng.random(Z.shape)
        return Sample(Z, self.weights)

    @cached_property
    def _half_whitened(self) -> np.ndarray:
        """Principal components in which correlated columns count for less (Scrucca and Raftery,
        2015)."""
        U, S, _ = np.linalg.svd(self.Z, full_matrices=False)
        return (U * np.sqrt(S))[:, :_MAX_AXES]

    @cached_property
    def _tree(self) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.Z)
        rows = np.arange(n) if n <= _MAX_LINKED else self.rng.choice(n, _MAX_LINKED, False)
        return rows, linkage(self._half_whitened[rows], "ward")


def _by_norm(Z: np.ndarray, k: int) -> np.ndarray:
    labels = np.empty(len(Z), np.intp)
    labels[np.argsort((Z**2).sum(axis=1), kind="stable")] = np.arange(len(Z)) * k // len(Z)
    return labels
