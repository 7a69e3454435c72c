"""Mending a first partition, to find clusters that k-means on standardised columns cannot see.

Parts are cut at their gaps, and the closest ones merged. Here a part is a Gaussian, drawn towards
the pooled covariance by some ``extra`` rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from deepmix.mixture._covariance.types import CovarianceType
from deepmix.mixture._engine.distances import Quadratics
from deepmix.mixture._engine.moments import Moments, diagonals, outer, per_component
from deepmix.mixture._start.gaps import MAX_TURNED, Cutter
from deepmix.mixture._start.partition import (
    by_place_or_energy,
    k_means,
    label_moments,
    partition,
    standardise,
)

_MAX_PARTS = 100  # A larger mixture describes a density rather than clusters.
_MAX_COLUMNS = 1000  # Among more, some have a gap by chance.
_ROUNDS, _ATTEMPTS = 6, 5
_LARGE_GAIN = 0.25  # Nats a row. A search that gains less is polishing clusters that overlap.
_LEAST_GAIN = 20.0  # nats in all
_LEAST_SHARE = 0.1  # Of an even share: a smaller part may be a few outliers, and needs a rival.
_LEAST_ROWS = 5  # in each part of a partition that may replace the first
_DOUBT = 3.0  # Nats: a row that another part explains nearly as well lies on a border.
_MAX_BORDER = 0.05  # The share of a separate part's rows that may.
_NEIGHBOURS = 5
_PURSUED = 2  # The widest parts get a longer search for gaps.


class Partition(NamedTuple):
    score: float  # the log-likelihood of the rows and their labels, in nats a row
    labels: np.ndarray
    border: float  # the share of the rows that lie on one
    separate: bool  # whether its parts have neither gaps within them nor crowded borders

    @property
    def merit(self) -> float:
        """The pooled covariance can flatter parts that overlap, so separate ones get a bonus."""
        return self.score + _LARGE_GAIN * self.separate


def best_partition(
    X: np.ndarray,
    weights: np.ndarray,
    k: int,
    resolution: np.ndarray,
    kind: CovarianceType,
    rng: np.random.Generator,
) -> np.ndarray:
    """Labels for the rows, which do not depend on the columns' units.

    They are those of `partition`, unless mending clearly gains. On small tables the highest
    likelihood is often a spurious one, so parts that overlap must gain more than their parameters
    could by chance, and the more so if their borders are no clearer.
    """
    if not (1 < k <= _MAX_PARTS and 0 < np.count_nonzero(resolution) <= _MAX_COLUMNS):
        return partition(X, weights, k, rng)
    noise, mending = rng.spawn(2)
    Z = (X + resolution * noise.random(X.shape))[:, resolution > 0]  # Rounding leaves false gaps.
    (n, d), (centre, scale) = Z.shape, standardise(Z, weights)
    diagonal = kind.diagonal or d > MAX_TURNED
    shared = kind.n_parameters(2, d) == kind.n_parameters(1, d)
    extra = n if shared else 3 if diagonal else d + 2
    mender = _Mender((Z - centre) / scale, weights / weights.mean(), k, diagonal, extra)
    by_gaps = mender.cutter.cut(np.zeros(n, np.intp), None, pursued=[])
    if by_gaps.max() == k - 1 and np.bincount(by_gaps).min() > _LEAST_SHARE * n / k:
        found = mender.reassign(by_gaps, 4)
        if found.separate:
            return found.labels
    first, lead = by_place_or_energy(X, weights, k, rng)
    if lead > max(2, d / 10):  # The rows differ mainly in spread, and have no gaps to find.
        return first
    plain = mender.reassign(_compact(first), 2)
    best = mender.search(plain, by_gaps, mending)
    if best.labels.max() < k - 1:
        best = mender.reassign(mender.fill(best.labels, mending), 4)
    crisp = best.separate or best.border < plain.border / 4
    chance = 0 if crisp else k * d * (2 if diagonal else (d + 3) / 2) / 4
    chance *= 1 if best.border < 0.9 * plain.border else 2
    gains = (best.score - plain.score) * n > max(_LEAST_GAIN, chance)
    agrees = best.separate and same_partition(first, best.labels, share=0.9)
    whole = np.bincount(best.labels, minlength=k).min() >= _LEAST_ROWS
    return best.labels if (gains or agrees) and whole else first


def same_partition(a: np.ndarray, b: np.ndarray, share: float = 0.98) -> bool:
    """Whether the labels differ only in name, for that share of each part."""
    size = int(max(a.max(), b.max())) + 1
    table = np.bincount(a * size + b, minlength=size**2).reshape(size, size)
    return all((table.max(axis) >= share * table.sum(axis)).all() for axis in (0, 1))


class _Mender:
    def __init__(
        self, Z: np.ndarray, weights: np.ndarray, k: int, diagonal: bool, extra: int
    ) -> None:
        self.Z, self.weights, self.k, self.diagonal = Z, weights, k, diagonal
        self.cutter, self.extra = Cutter(Z, 3 * k), extra

    def search(self, first: Partition, labels: np.ndarray, rng: np.random.Generator) -> Partition:
        """Mend the first partition; then the ``labels`` that gaps alone gave; then k-means in the
        metric of the best parts so far, for as long as that gains."""
        best = self._mend(first)
        if best.separate:
            return best
        if not labels.any():
            labels = self.cutter.cut(labels, None, pursued=[0])
        if labels.max() + 1 >= self.k:
            best = self._challenge(best, self._merge(self.reassign(labels, 1).labels))
        for attempt in range(_ATTEMPTS):
            if best.separate:
                break
            white, before = self._whitened(labels), best.score
            best = self._challenge(best, _compact(k_means(white, self.weights, self.k, rng, 2)))
            if best.score < before + _LARGE_GAIN and (attempt or best.border > _MAX_BORDER / 2):
                break
            labels = best.labels
        return best

    def fill(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Halve the part that spreads most, until there are ``k``."""
        white, labels = self._whitened(labels), labels.copy()
        for new in range(int(labels.max()) + 1, self.k):
            spreads = label_moments(white, self.weights, labels, new, diagonal=True)
            rows = np.flatnonzero(labels == spreads.scatter.sum(axis=1).argmax())
            labels[rows[k_means(white[rows], self.weights[rows], 2, rng, 2) == 1]] = new
        return _compact(labels)

    def _challenge(self, best: Partition, labels: np.ndarray) -> Partition:
        """Labels are worth mending if they are ahead, or the clusters look separate."""
        other = self.reassign(labels, 2)
        if same_partition(other.labels, best.labels, share=0.9):
            return best
        if other.score > best.score + _LARGE_GAIN or min(other.border, best.border) < _MAX_BORDER:
            other = self._mend(other)
        else:
            other = other._replace(separate=False)
        return other if other.merit > best.merit else best

    def _mend(self, best: Partition) -> Partition:
        for _ in range(_ROUNDS):
            moments, pooled = self._moments(best.labels)
            pursued: list[int] = []
            if best.border < 2 * _MAX_BORDER and not best.separate:
                widths = self._log_widths(moments.weights, moments.scatter, pooled)
                pursued = np.argsort(-widths)[:_PURSUED].tolist()
            finer = self.cutter.cut(
                best.labels, None if self.diagonal else self._whiten(pooled), pursued
            )
            if finer.max() == best.labels.max():
                return best
            mended = self.reassign(self._merge(self.reassign(finer, 1).labels), 2)
            gain = mended.score - best.score
            if mended.merit < best.merit + 1e-6:
                return best._replace(
                    separate=best.separate and same_partition(best.labels, mended.labels)
                )
            best = mended
            if gain < _LARGE_GAIN and best.border > _MAX_BORDER:
                break
        return best._replace(separate=False)

    def reassign(self, labels: np.ndarray, rounds: int) -> Partition:
        """Each row goes to its most likely part, which is fitted as if without that row."""
        rows = np.arange(len(labels))
        for _ in range(rounds):
            moments, pooled = self._moments(labels)
            counts = moments.weights
            roots = self._roots(counts, moments.scatter, pooled)
            whiten = 1 / roots if self.diagonal else np.linalg.inv(roots)
            costs = Quadratics(moments.means, whiten, roots.view, False)(self.Z)[0]
            costs[labels, rows] = self._left_out(costs[labels, rows], counts[labels])
            costs += 2 * (np.log(diagonals(roots)).sum(axis=1) - np.log(counts))[:, None]
            least, best = costs.min(axis=0), costs.argmin(axis=0)
            moved, labels = np.count_nonzero(best != labels), _compact(best)
            if moved <= len(labels) // 500:
                break
        doubtful = (costs < least + 2 * _DOUBT).sum(axis=0) > 1
        crowded = np.bincount(labels, doubtful) > 1 + _MAX_BORDER * np.bincount(labels)
        separate = len(crowded) == self.k and not crowded.any()
        return Partition(
            -(least @ self.weights) / (2 * len(least)), labels, doubtful.mean(), separate
        )

    def _left_out(self, distances: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """What each row's squared distance becomes, with the change in the log-determinant, once
        its part's mean and covariance are fitted without it."""
        away, total = counts / np.maximum(counts - 1, 1e-3), counts + self.extra
        if self.diagonal:
            return away**2 * distances + (counts < 1.5) * 1e6
        left = np.maximum(1 - away * distances / total, 1e-3)
        distances = away**2 * distances * (1 - 1 / total) / left + (counts < 1.5) * 1e6
        return distances + np.log(left) - self.Z.shape[1] * np.log1p(-1 / total)

    def _merge(self, labels: np.ndarray) -> np.ndarray:
        """Join the two parts that lose the least evidence by it, until ``k`` are left."""
        if (count := int(labels.max()) + 1) <= self.k:
            return labels
        moments, pooled = self._moments(labels)
        n, means, scatter = moments.weights, moments.means, moments.scatter
        d = means.shape[1]

        def cost(counts: np.ndarray, scatter: np.ndarray) -> np.ndarray:
            """Minus the log marginal likelihood, but for terms that all merges change alike."""
            degrees = (counts + self.extra)[:, None] + (
                np.ones(d) if self.diagonal else np.arange(d)
            )
            widths = self._log_widths(counts, scatter, pooled) + d / 2 * np.log(counts + self.extra)
            weight = (d / 2 - counts) * np.log(counts)
            return degrees[:, -1] * widths - gammaln(degrees / 2).sum(axis=1) + weight

        def joined(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            counts = n[a] + n[b]
            gaps = (means[b] - means[a]) * np.sqrt(n[a] * n[b] / counts)[:, None]
            return counts, scatter[a] + scatter[b] + outer(gaps, self.diagonal)

        def price(parts: np.ndarray) -> None:
            """Only a part's nearest neighbours are worth pricing."""
            alive = np.flatnonzero(homes == np.arange(count))
            white = means * whiten if self.diagonal else means @ whiten
            near = np.argsort(cdist(white[parts], white[alive]))[:, : 1 + _NEIGHBOURS]
            a, b = np.repeat(parts, near.shape[1]), alive[near].ravel()
            a, b = a[a != b], b[a != b]
            losses[a, b] = cost(*joined(a, b)) - own[a] - own[b]

        own, whiten, homes = cost(n, scatter), self._whiten(pooled), np.arange(count)
        losses = np.full((count, count), np.inf)
        price(homes)
        for _ in range(count - self.k):
            a, b = divmod(int(losses.argmin()), count)
            (total,), (scatter[a],) = joined(np.array([a]), np.array([b]))
            means[a], n[a] = (n[a] * means[a] + n[b] * means[b]) / total, total
            own[a] += own[b] + losses[a, b]
            homes[homes == b], losses[[a, b]], losses[:, [a, b]] = a, np.inf, np.inf
            price(np.array([a]))
        return _compact(homes[labels])

    def _moments(self, labels: np.ndarray) -> tuple[Moments, np.ndarray]:
        """Those of each part, and the pooled covariance."""
        moments = label_moments(self.Z, self.weights, labels, int(labels.max()) + 1, self.diagonal)
        pooled = moments.scatter.sum(axis=0, keepdims=True) / len(self.Z)
        diagonals(pooled)[...] = diagonals(pooled) * (1 + 1e-6) + 1e-28
        return moments, pooled[0]

    def _whitened(self, labels: np.ndarray) -> np.ndarray:
        whiten = self._whiten(self._moments(labels)[1])
        return self.Z * whiten if self.diagonal else self.Z @ whiten

    def _whiten(self, pooled: np.ndarray) -> np.ndarray:
        return pooled**-0.5 if self.diagonal else np.linalg.inv(np.linalg.cholesky(pooled).T)

    def _roots(self, counts: np.ndarray, scatter: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        covariances = (scatter + self.extra * pooled) / per_component(counts + self.extra, scatter)
        diagonals(covariances)[...] *= 1 + 1e-12
        return np.sqrt(covariances) if self.diagonal else np.linalg.cholesky(covariances)

    def _log_widths(
        self, counts: np.ndarray, scatter: np.ndarray, pooled: np.ndarray
    ) -> np.ndarray:
        return np.log(diagonals(self._roots(counts, scatter, pooled))).sum(axis=1)


def _compact(labels: np.ndarray) -> np.ndarray:
    """The labels numbered from 0, with none unused."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
