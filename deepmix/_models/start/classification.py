"""Partitions of the rows into Gaussian parts: classification EM, and merging."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from deepmix._clustering import merge_greedily
from deepmix._engine.differences import Differences
from deepmix._engine.moments import Moments, diagonals, outer, per_component
from deepmix._engine.posteriors import largest, softmax
from deepmix._models.covariance.triangles import inverse_lower
from deepmix._models.start.sample import Sample

_SURE = 0.95  # A row whose likeliest part is less probable lies on a border.
_MAX_BORDER = 0.03  # the share of a separate part's rows that may
_LEAST_ROWS = 12  # in a separate part, unless the table is tiny
_NEIGHBOURS = 5  # the parts that one may merge with


class Partition(NamedTuple):
    labels: np.ndarray  # from 0, with none unused
    log_likelihood: float  # of all the rows, each left out of its own part
    apart: float  # the share of its parts that have few rows on a border

    @property
    def separate(self) -> bool:
        return self.apart == 1

    @property
    def n_parts(self) -> int:
        return int(self.labels.max()) + 1

    def solves(self, k: int) -> bool:
        """Each separate part is made of whole clusters, so ``k`` of them are the ``k`` clusters."""
        return self.separate and self.n_parts == k


@dataclass(frozen=True)
class GaussianParts:
    """Each part's covariance is drawn towards the pooled one, by ``prior_rows`` rows."""

    sample: Sample  # standardised and complete, with weights that average 1
    diagonal: bool
    prior_rows: int

    def classify(self, labels: np.ndarray, max_iter: int) -> Partition:
        """Classification EM (Celeux and Govaert, 1992): move each row to its likeliest part.

        A row is left out of the part that it is in, since a small part always fits its own rows.
        """
        labels = compact(labels)
        for _ in range(max_iter):
            moments, pooled = self.moments(labels)
            counts = moments.weights
            roots = self._roots(counts, moments.scatter, pooled)
            whiten = 1 / roots if self.diagonal else inverse_lower(roots)
            variances = roots**2 if self.diagonal else np.vecdot(roots, roots)
            distances = Differences(moments.means, whiten, variances)(self.sample.X)
            distances = self._left_out(distances, labels, counts)
            offsets = np.log(counts) - np.log(diagonals(roots)).sum(axis=1)
            posteriors, scores = softmax(distances, -0.5, offsets, may_round=True)
            likeliest = largest(posteriors)
            n_moved = np.count_nonzero(likeliest != labels)
            labels = compact(likeliest)
            if n_moved <= len(labels) // 500:
                break
        on_border = np.bincount(labels, posteriors.max(axis=0) < _SURE)
        sizes = np.bincount(labels)
        # A few rows in a tail can stand apart by chance.
        apart = (on_border <= 1 + _MAX_BORDER * sizes) & (
            sizes >= min(_LEAST_ROWS, sizes.mean() / 2)
        )
        return Partition(labels, float(scores @ self.sample.weights), float(apart.mean()))

    def merge(self, labels: np.ndarray, k: int) -> np.ndarray:
        """Join the two parts that lose the least marginal likelihood, until ``k`` are left."""
        moments, pooled = self.moments(labels)
        counts, means, scatter = moments.weights, moments.means, moments.scatter
        costs = self._costs(counts, scatter, pooled)
        places = self.whitened(means, pooled)

        def joined(i: int, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            totals = counts[i] + counts[others]
            shifts = (means[others] - means[i]) * np.sqrt(counts[i] * counts[others] / totals)[
                :, None
            ]
            return totals, scatter[i] + scatter[others] + outer(shifts, self.diagonal)

        def losses(i: int, others: np.ndarray) -> np.ndarray:
            near = np.argsort(((places[others] - places[i]) ** 2).sum(axis=1))[:_NEIGHBOURS]
            result = np.full(len(others), np.inf)
            result[near] = self._costs(*joined(i, others[near]), pooled) - costs[others[near]]
            return result - costs[i]

        def join(i: int, j: int) -> None:
            total, union = joined(i, np.array([j]))
            for values in (means, places):
                values[i] += (values[j] - values[i]) * counts[j] / total[0]
            counts[i], scatter[i] = total[0], union[0]
            costs[i] = self._costs(total, union, pooled)[0]

        return compact(merge_greedily(len(counts), k, losses, join)[labels])

    def moments(self, labels: np.ndarray) -> tuple[Moments, np.ndarray]:
        """Those of each part, and the pooled covariance."""
        moments = self.sample.label_moments(labels, int(labels.max()) + 1, self.diagonal)
        pooled = moments.scatter.sum(axis=0, keepdims=True) / len(labels)
        diagonals(pooled)[...] = diagonals(pooled) * (1 + 1e-6) + 1e-28
        return moments, pooled[0]

    def whitened(self, Z: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        """In coordinates where a typical part is round."""
        if self.diagonal:
            return Z / np.sqrt(pooled)
        return Z @ inverse_lower(np.linalg.cholesky(pooled)).T

    def _roots(self, counts: np.ndarray, scatter: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        covariances = scatter + self.prior_rows * pooled
        covariances /= per_component(counts + self.prior_rows, scatter)
        diagonals(covariances)[...] *= 1 + 1e-12
        return np.sqrt(covariances) if self.diagonal else np.linalg.cholesky(covariances)

    def _left_out(
        self, distances: np.ndarray, labels: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """What squared distances ``(k, n)`` become, with the change in the log-determinant, once
        the parts are fitted without the row. This is the formula of Sherman and Morrison."""
        n, d = self.sample.X.shape
        own = labels, np.arange(n)
        stretch = (counts / np.maximum(counts - 1, 1e-3))[labels]  # of its distance from the mean
        in_sample = distances[own]
        distances[own] = stretch**2 * in_sample + 1e6 * (counts < 1.5)[labels]
        if self.diagonal:
            return distances

        def changed(distances: np.ndarray, leverages: np.ndarray, share: np.ndarray) -> np.ndarray:
            shrinkage = np.maximum(1 - share * leverages, 1e-3)
            log_dets = np.log(shrinkage) - d * np.log1p(-share)
            return distances * (1 - share) / shrinkage + log_dets

        # A row has a share in every covariance, through the pooled one, and more in its own part's.
        shares = 1 / (counts + self.prior_rows)
        through_pooled = shares * self.prior_rows / n
        of_own = changed(distances[own], stretch * in_sample, (shares + through_pooled)[labels])
        if d * d > n / 10:  # Otherwise that changes a distance by under a tenth.
            distances = changed(distances, in_sample, through_pooled[:, None])
        distances[own] = of_own
        return distances

    def _costs(self, counts: np.ndarray, scatter: np.ndarray, pooled: np.ndarray) -> np.ndarray:
        """Minus each part's log marginal likelihood, but for terms that all merges change alike."""
        d = len(pooled)
        totals = counts + self.prior_rows
        degrees = totals[:, None] + (np.ones(d) if self.diagonal else np.arange(d))
        log_dets = np.log(diagonals(self._roots(counts, scatter, pooled))).sum(axis=1)
        of_covariance = degrees[:, -1] * (log_dets + d / 2 * np.log(totals))
        of_covariance -= gammaln(degrees / 2).sum(axis=1)
        return of_covariance + (d / 2 - counts) * np.log(counts)


def compact(labels: np.ndarray) -> np.ndarray:
    """The labels numbered from 0, with none unused."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def same_partition(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two sets of labels differ only in their numbering."""
    return len({np.count_nonzero(np.bincount(x)) for x in (a, b, a * (b.max() + 1) + b)}) == 1
