"""The partitions from which fits and the search start. None depends on the columns' units."""

from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from deepmix._models.covariance.types import CovarianceType
from deepmix._models.start.classification import GaussianParts, Partition, compact, same_partition
from deepmix._models.start.k_means import k_means, nearest
from deepmix._models.start.sample import Sample, one_hot, standardised
from deepmix._models.start.valleys import MAX_ROTATED, Cuts, find_cuts, thinned

_MAX_PARTS = 100  # A larger mixture describes a density rather than clusters.
_MAX_COLUMNS = 1000  # Among more, some have a valley by chance.
_FEW_ROWS = 1000  # With no more, a search that finds nothing costs more than the fit.
_DOUBT = 4  # over the root of the rows: the margin of a clear valley
_LEAST_DIVIDED = 5  # rows that the valleys of the whole table must cut from their parts
_MAX_ROUNDS = 5
_LEAST_GAIN = 0.2  # nats a row, for another try
_SOME, _MOST = 0.3, 0.5  # shares of the parts that stand apart
_LEAST_SHARE = 0.1  # of an even one, in each part, unless most stand apart
_LEAST_ROWS = 12  # of a part that may be cut
_PURSUED = 2  # The largest parts get projection pursuit.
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

    def default(self, k: int, kind: CovarianceType) -> np.ndarray:
        """k-means, unless cutting at valleys finds clearly better parts."""
        n, d = self.Z.shape
        if k == 1:
            return np.zeros(n, np.intp)
        labels = self.k_means(k)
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
        if not self._joins_clusters(parts, first.labels):
            return labels
        best = self._improve(parts, first, k)
        if best.solves(k):
            return best.labels
        gain = best.log_likelihood - first.log_likelihood if best.n_parts == k else 0.0
        if best.apart >= _MOST:
            return best.labels if gain > 0 else labels
        # On a small table the highest likelihood is often a spurious one.
        chance = (k * d + kind.n_parameters(k, d)) / 2
        # One Gaussian with a few strays beside it can beat the parts of overlapping clusters.
        balanced = np.bincount(best.labels).min() > _LEAST_SHARE * n / k
        return best.labels if gain > chance and balanced else labels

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

    def _joins_clusters(self, parts: GaussianParts, labels: np.ndarray) -> bool:
        """Whether a clear valley runs through some part."""
        n, by_size = len(labels), np.argsort(-np.bincount(labels))
        members = [np.flatnonzero(labels == part) for part in by_size]
        pooled = None if parts.diagonal else parts.moments(labels)[1]

        def is_clear(cuts: Cuts | None) -> bool:
            return cuts is not None and cuts.margin > _DOUBT / np.sqrt(n)

        whole, *own = self._find_cuts([np.arange(n), *members], pooled, 0)
        if any(map(is_clear, own)):
            return True
        if whole and is_clear(whole):
            pieces = whole.labels(parts.sample.X)
            if n - sum(np.bincount(pieces[rows]).max() for rows in members) >= _LEAST_DIVIDED:
                return True
        elif n <= _FEW_ROWS:
            return False
        return any(map(is_clear, self._find_cuts(members[:_PURSUED], pooled, _PURSUED)))

    def _improve(self, parts: GaussianParts, best: Partition, k: int) -> Partition:
        """Cut the whole table at its valleys. Then refine the best parts, for as long as that gains
        much, or sets more of them apart."""
        pieces = self._cut(parts, np.zeros_like(best.labels), k)
        if pieces.max() >= max(1, k // 2):
            best = self._better(parts, best, pieces, k)
        misses = 0
        for refine in [self._cut, self._k_means_within] * _MAX_ROUNDS:
            patience = 2 if best.apart >= _MOST else int(len(self.Z) > _FEW_ROWS)
            if best.solves(k) or misses > patience:
                break
            earlier, finer = best, refine(parts, best.labels, k)
            if finer.max() >= best.n_parts or best.n_parts < k:
                best = self._better(parts, best, finer, k)
            gains = best.log_likelihood > earlier.log_likelihood + _LEAST_GAIN * len(self.Z)
            misses = 0 if gains or best.apart > max(earlier.apart, _SOME) else misses + 1
        return best

    def _better(self, parts: GaussianParts, best: Partition, labels: Any, k: int) -> Partition:
        """The ``best`` parts, or these ones once they are brought to ``k``."""
        if labels.max() >= k:
            labels = parts.merge(parts.classify(labels, 1).labels, k)
        rival = parts.classify(self._split_widest(parts, labels, k), 3)
        if same_partition(best.labels, rival.labels):
            return best
        return max(best, rival, key=lambda p: (p.n_parts == k, p.separate, p.log_likelihood))

    def _k_means_within(self, parts: GaussianParts, labels: np.ndarray, k: int) -> np.ndarray:
        """Twice as many parts, by k-means in the metric that makes these ones round."""
        white = parts.whitened(parts.sample.X, parts.moments(labels)[1])
        return compact(k_means(white, self.weights, min(2 * k, len(white)), self.rng, 2))

    def _cut(self, parts: GaussianParts, labels: np.ndarray, k: int) -> np.ndarray:
        """Cut the parts, and then their pieces, until none has a valley or there are too many."""
        labels, n_parts, most = labels.copy(), int(labels.max()) + 1, 2 * k + 2
        pooled = parts.moments(labels)[1] if n_parts > 1 and not parts.diagonal else None
        for n_pursued in (0, _PURSUED):
            waiting = np.argsort(-np.bincount(labels))[: n_pursued or None].tolist()
            while waiting and n_parts < most:
                members = [np.flatnonzero(labels == part) for part in waiting]
                found, waiting = self._find_cuts(members, pooled, n_pursued), []
                for rows, cuts in zip(members, found, strict=True):
                    if cuts is None or n_parts >= most:
                        continue
                    pieces = compact(cuts.labels(parts.sample.X[rows]))
                    if new := list(range(n_parts, n_parts + pieces.max())):
                        waiting += [labels[rows[0]], *new]
                        labels[rows] = np.array([labels[rows[0]], *new])[pieces]
                        n_parts += len(new)
        return labels

    def _find_cuts(
        self, members: list[np.ndarray], pooled: np.ndarray | None, n_pursued: int
    ) -> list[Cuts | None]:
        """The first few sets of rows are pursued, and so is the whole table. Each is looked at
        once, however many partitions it is a part of."""
        n, d = self.Z.shape
        keys = [
            (crc32(rows.data), i < n_pursued or len(rows) == n) for i, rows in enumerate(members)
        ]
        new = {
            key: (self._dequantised.X[thinned(rows, d)], key[1])
            for key, rows in zip(keys, members, strict=True)
            if key not in self._cuts and len(rows) >= _LEAST_ROWS
        }
        if new:
            self._cuts.update(zip(new, find_cuts(list(new.values()), pooled), strict=True))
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
        U, S, _ = np.linalg.svd(self.Z, full_matrices=False)
        return (U * np.sqrt(S))[:, :_MAX_AXES]

    @cached_property
    def _tree(self) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.Z)
        rows = np.arange(n) if n <= _MAX_LINKED else self.rng.choice(n, _MAX_LINKED, False)
        return rows, linkage(self._half_whitened[rows], "ward")


def _by_norm(Z: np.ndarray, k: int) -> np.ndarray:
    labels = np.empty(len(Z), np.intp)
    labels[np.vecdot(Z, Z).argsort(kind="stable")] = np.arange(len(Z)) * k // len(Z)
    return labels
