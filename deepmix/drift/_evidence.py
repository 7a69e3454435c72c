"""The evidence that two sides of a split differ, for the real split and for its shuffles.

Each row has features, such as its Fisher scores under the mixture. The difference of a feature's
means gives a score z, which is about N(0, 1) by chance and N(0, 1 + c) after a change. Evidence is
the log of the ratio of those two densities, after averaging that ratio over what might change.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from deepmix._threads import thread_map
from deepmix.drift._pooled import Pooled

# Changes that a test at 5% just finds: c of a lone feature, and the norm of those of a block.
_LONE, _BLOCK = 9.0, 6.0
_MAX_TIED = 100  # columns of Z, whose products are features


@dataclass(frozen=True)
class Splits:
    members: np.ndarray  # (n_splits, n_rows): whether a row is on Y's side. The first is real.
    n_jobs: int | None

    def sums(self, F: Any) -> Any:
        def part(rows: slice) -> np.ndarray:
            return self.members[:, rows].astype(np.float32) @ F[rows]

        return sum(thread_map(part, gen_batches(F.shape[0], 2048), self.n_jobs), np.zeros(1))

    def z(self, F: np.ndarray) -> np.ndarray:
        F = np.subtract(F, F.mean(axis=0), dtype=np.float32)
        reach = np.maximum(F.max(axis=0), -F.min(axis=0))
        return self.sums(F) / self._noise(np.einsum("ij,ij->j", F, F), reach)

    def z_of_bins(self, bins: np.ndarray, n_bins: int) -> np.ndarray:
        n, counts = len(bins), np.bincount(bins, minlength=n_bins)
        flags = sparse.csr_array((np.ones(n, np.float32), bins, np.arange(n + 1)), (n, n_bins))
        excess = self.sums(flags) - self.members[0].mean() * counts
        return excess / self._noise(counts * (1 - counts / n), 1.0)

    def _noise(self, squares: np.ndarray, reach: Any) -> np.ndarray:
        """The deviation of a side's sum, and the most that one row adds, so that none decides."""
        share = self.members[0].mean()
        return np.sqrt(share * (1 - share) * squares + (max(share, 1 - share) * reach) ** 2 + 1e-12)


class Evidence(NamedTuple):
    whole: np.ndarray  # (n_splits,)
    columns: np.ndarray  # (n_splits, n_columns)
    causes: list[tuple[str, Any]]  # of each column: the feature that differs most in the real split


def weigh(pooled: Pooled, posteriors: np.ndarray, splits: Splits) -> Evidence:
    n, d = len(pooled.columns), len(pooled.centres)
    margins, causes = _margins(pooled, splits)
    ties, pairs = _ties(pooled, splits, margins)
    given_rest = np.full((2, *margins.shape), -np.inf)
    blocks = [_directions(pooled.Z, splits), _block(splits.z(posteriors))]
    if d:
        given_rest[:, :, :d], residuals = _fisher_scores(pooled.Z[:, :d], posteriors, splits)
        blocks.append(residuals)
    # A change in one column makes all that depend on it look odd. Only the likeliest is blamed.
    likeliest = (margins + given_rest.max(axis=0)).argmax(axis=1)
    given_rest = np.where(np.arange(n) == likeliest[:, None], given_rest, -np.inf)
    kinds = np.array([margins, ties, *given_rest])
    for j, kind in enumerate(kinds[:, 0].argmax(axis=0)):
        if kinds[0, 0, j] < np.log(20):  # A change in the column's own values is the plainest.
            causes[j] = [causes[j], ("tie", pairs[j]), ("mean", None), ("fit", None)][kind]
    columns = np.logaddexp.reduce(kinds)
    return Evidence(_average(np.column_stack([_average(columns), *blocks])), columns, causes)


def _log_ratios(z: np.ndarray, c: Any = _LONE) -> np.ndarray:
    return (z**2 * c / (1 + c) - np.log1p(c)) / 2


def _average(logs: np.ndarray) -> np.ndarray:
    """Any one of them may have changed."""
    top = logs.max(axis=1)
    return top + np.log(np.exp(logs - top[:, None]).mean(axis=1))


def _block(z: np.ndarray) -> np.ndarray:
    """All of them may have changed a little."""
    return _log_ratios(z, _BLOCK / np.sqrt(z.shape[1])).sum(axis=1)


def _margins(pooled: Pooled, splits: Splits) -> tuple[np.ndarray, list[tuple[str, Any]]]:
    """Each column alone: the shares of its bins, and the mean and the spread of its scores."""
    scores = pooled.ranks[:, : len(pooled.centres)]
    moments = np.stack([splits.z(scores), splits.z(scores**2)], axis=2)
    evidence, causes = [], []
    for j, column in enumerate(pooled.columns):
        z = splits.z_of_bins(column.bins, len(column.levels))
        own = moments[:, j] if j < scores.shape[1] else z[:, :0]
        ways = [_average(_log_ratios(z)), _block(z), *_log_ratios(own).T]
        evidence.append(_average(np.column_stack(ways)))
        features = [("share", b) for b in range(z.shape[1])] + [("mean", None), ("deviation", None)]
        causes.append(features[np.abs(np.r_[z[0], 1.5 * own[0]]).argmax()])
    return np.column_stack(evidence), causes


def _ties(pooled: Pooled, splits: Splits, margins: np.ndarray) -> tuple[np.ndarray, dict[Any, Any]]:
    """Products of two columns. One counts if it says more than either column alone, and if neither
    has a stronger one: a column that lost all its ties must not bring blame on all the others."""
    ranks, owners, every = pooled.ranks, pooled.owners, np.arange(margins.shape[1])
    tied = np.argsort(-((ranks.T @ ranks) ** 2).sum(axis=0), kind="stable")[:_MAX_TIED]
    evidence, partners = np.full(margins.shape, -np.inf), np.zeros(margins.shape, int)
    pairs = dict.fromkeys(every)
    for j in np.unique(owners[tied]) if len(set(owners[tied])) > 1 else []:
        own, others = tied[owners[tied] == j], tied[owners[tied] != j]
        z = np.hstack([splits.z(ranks[:, others] * ranks[:, [a]]) for a in own])
        alone = np.maximum(margins[:, [j]], margins[:, np.tile(owners[others], len(own))])
        logs = _log_ratios(np.where(_log_ratios(z) > alone, z, 0))
        a, b = np.divmod(logs.argmax(axis=1), len(others))
        evidence[:, j], partners[:, j] = _average(logs), owners[others[b]]
        pairs[j] = own[a[0]], others[b[0]]
    mutual = np.take_along_axis(partners, partners, axis=1) == every
    return np.where(mutual, evidence, -np.inf), pairs


def _directions(Z: np.ndarray, splits: Splits) -> np.ndarray:
    """When some kinds of row become commoner, the mean moves most along the widest axes."""
    directions = Z - Z.mean(axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(directions.T)))
    c = _BLOCK * variances.clip(0) / (np.linalg.norm(variances) or 1)
    return _log_ratios(splits.z(directions @ axes.astype(np.float32)), c).sum(axis=1)


def _fisher_scores(Z: np.ndarray, posteriors: np.ndarray, splits: Splits) -> tuple[Any, Any]:
    """For each number, that it moved, and that it strays more or less from what the others
    suggest. And for all of them, that components moved."""
    (n, d), counts = Z.shape, posteriors.sum(axis=0) + 1e-9
    means, roots = posteriors.T @ Z / counts[:, None], np.sqrt(posteriors.T)[:, :, None]
    weighted = ((Z - mean) * root for mean, root in zip(means, roots, strict=True))
    scatters = np.array([rows.T @ rows for rows in weighted], np.float64)
    typical = scatters.sum(axis=0) / n + (1e-5 + (d / n) ** 2) * np.eye(d)
    sizes = (np.einsum("kij,ij->k", scatters, np.linalg.inv(typical)) / d + 2) / (counts + 2)
    slopes, strays, moves = np.zeros_like(Z), np.zeros_like(Z), []
    for own, mean, scatter, size in zip(posteriors.T, means, scatters, sizes, strict=True):
        covariance = (scatter + d * size * typical) / (own.sum() + d)  # a prior of d rows
        whiten = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)
        residuals = (Z - mean) @ whiten.T
        slope = residuals @ whiten
        slopes += own[:, None] * slope
        strays += own[:, None] * slope**2 / (whiten**2).sum(axis=0)
        moves.append(splits.z(own[:, None] * residuals))
    return _log_ratios(np.array([splits.z(slopes), splits.z(strays)])), _block(np.hstack(moves))
