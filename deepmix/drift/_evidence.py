"""The evidence that two sides of a split differ, for the real split and for its shuffles.

Each row has features, such as its Fisher scores under the mixture. The difference of a feature's
means gives a score z, which is about N(0, 1) by chance and N(0, 1 + c) after a change. Evidence is
the log of the ratio of those two densities, after averaging that ratio over what might change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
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
    """Which rows are on Y's side: in the real split, and then in each shuffle."""

    in_y: np.ndarray
    bits: np.ndarray  # (n_splits, n_rows / 8)
    n_jobs: int | None

    @classmethod
    def of(cls, in_y: np.ndarray, n_shuffles: int, seed: int, n_jobs: int | None) -> "Splits":
        rng = np.random.default_rng(seed)
        shuffles = [np.packbits(rng.permutation(in_y)) for _ in range(n_shuffles)]
        return cls(in_y, np.array([np.packbits(in_y), *shuffles]), n_jobs)

    def map(self, function: Callable[[slice, np.ndarray], Any]) -> Iterator[Any]:
        """A function of each batch of rows, and of the side that each split puts them on."""

        def call(rows: slice) -> Any:
            bits = self.bits[:, rows.start // 8 : rows.stop // 8 + 1]
            return function(rows, np.unpackbits(bits, axis=1, count=rows.stop - rows.start))

        return thread_map(call, gen_batches(len(self.in_y), 1024), self.n_jobs)

    def z(self, features: Callable[[slice], Any]) -> np.ndarray:
        """The features of a batch may be sparse, and should be near 0 for most rows."""

        def part(rows: slice, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            F = features(rows)
            sums = np.vstack([members, np.ones_like(members[0])]).astype(np.float32) @ F
            if sparse.issparse(F):
                return np.vstack([sums, sums[-1]]), np.ones(F.shape[1])
            return np.vstack([sums, np.einsum("ij,ij->j", F, F)]), np.abs(F).max(axis=0)

        sums, reach, share = np.zeros((1, 1)), np.zeros(1), self.in_y.mean()
        for own, largest in self.map(part):
            sums, reach = sums + own, np.maximum(reach, largest)
        variance = share * (1 - share) * (sums[-1] - sums[-2] ** 2 / len(self.in_y)).clip(0)
        # The most that one row adds counts as noise too, so that no lone row decides.
        noise = np.sqrt(variance + (max(share, 1 - share) * reach) ** 2 + 1e-12)
        return (sums[:-2] - share * sums[-2]) / noise


class Evidence(NamedTuple):
    whole: np.ndarray  # (n_splits,)
    columns: np.ndarray  # (n_splits, n_columns)
    causes: list[tuple[str, Any]]  # of each column: the feature that differs most in the real split


def weigh(pooled: Pooled, posteriors: np.ndarray, splits: Splits) -> Evidence:
    n, d = len(pooled.columns), len(pooled.centres)
    margins, causes = _margins(pooled, splits)
    ties, pairs = _ties(pooled, splits, margins)
    given_rest = np.full((2, *margins.shape), -np.inf)
    # The columns have four kinds of evidence, and the shares of kinds of row get as much in two.
    shares = _average(_log_ratios(splits.z(lambda rows: posteriors[rows])))
    blocks = [_directions(pooled.Z, splits) + np.log(3), shares]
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
    """All of them may have changed a little. A rare feature's z is short, which would add up."""
    shortfall = (1 - np.minimum(z**2, _LONE).mean(axis=0)).clip(0)
    return _log_ratios(np.sqrt(z**2 + shortfall), _BLOCK / np.sqrt(z.shape[1])).sum(axis=1)


def _margins(pooled: Pooled, splits: Splits) -> tuple[np.ndarray, list[tuple[str, Any]]]:
    """Each column alone: the shares of its bins, and the mean and the spread of its scores."""
    d, starts = len(pooled.centres), np.cumsum([0, *(len(own.levels) for own in pooled.columns)])

    def flags(rows: slice) -> Any:
        places = np.column_stack([own.bins[rows] for own in pooled.columns]) + starts[:-1]
        ones = np.ones(places.size, np.float32)
        firsts = np.arange(len(places) + 1) * places.shape[1]
        return sparse.csr_array((ones, places.ravel(), firsts), (len(places), starts[-1]))

    means = splits.z(lambda rows: pooled.ranks[rows, :d])
    spreads = splits.z(lambda rows: pooled.ranks[rows, :d] ** 2 - 1)
    evidence, causes = [], []
    for j, z in enumerate(np.split(splits.z(flags), starts[1:-1], axis=1)):
        own = np.c_[means[:, j : j + 1], spreads[:, j : j + 1]]  # A category has neither.
        shares = np.bincount(pooled.columns[j].bins, minlength=z.shape[1]) / len(splits.in_y)
        pearson = z * np.sqrt(1 - shares)  # The bins' counts have a fixed sum.
        ways = [_average(_log_ratios(z)), _block(pearson), *_log_ratios(own).T]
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

    def products(rows: slice) -> np.ndarray:
        block = ranks[rows].T
        return (block[own, None] * block[others]).reshape(-1, block.shape[1]).T

    for j in np.unique(owners[tied]) if len(set(owners[tied])) > 1 else []:
        own, others = tied[owners[tied] == j], tied[owners[tied] != j]
        z = splits.z(products)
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
    directions /= np.sqrt(np.einsum("ij,ij->i", directions, directions) + 1e-12)[:, None]
    variances, axes = np.linalg.eigh(directions.T @ directions)
    c = _BLOCK * variances.clip(0) / (np.linalg.norm(variances) or 1)
    return _log_ratios(splits.z(lambda rows: directions[rows] @ axes), c).sum(axis=1)


def _fisher_scores(Z: np.ndarray, posteriors: np.ndarray, splits: Splits) -> tuple[Any, Any]:
    """For each number, that it moved, and that it strays more or less from what the others
    suggest. And for all of them, that components moved."""
    (n, d), counts = Z.shape, posteriors.sum(axis=0)[:, None, None] + 1e-9
    means = (posteriors.T @ Z)[:, None] / counts

    def scatter(rows: slice, _: Any) -> np.ndarray:
        weighted = (Z[rows] - means) * np.sqrt(posteriors[rows].T[:, :, None])
        return (weighted.mT @ weighted).astype(np.float64)

    # Each covariance is drawn, by a prior of d rows, towards the typical shape at its own size.
    scatters = reduce(np.add, splits.map(scatter))
    typical = scatters.sum(axis=0) / n + (1e-5 + (d / n) ** 2) * np.eye(d)
    traces = (scatters * np.linalg.inv(typical)).sum(axis=(1, 2), keepdims=True)
    covariances = (scatters + (traces + 2 * d) / (counts + 2) * typical) / (counts + d)
    whiten = np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.float32)
    precisions = (whiten**2).sum(axis=1, keepdims=True)  # their diagonals

    def scores(rows: slice) -> np.ndarray:
        shares, residuals = posteriors[rows].T[:, :, None], (Z[rows] - means) @ whiten.mT
        slopes = residuals @ whiten
        strays = (shares * slopes**2 / precisions).sum(axis=0) - 1
        return np.hstack([(shares * slopes).sum(axis=0), strays, *(shares * residuals)])

    slopes, strays, moves = np.split(splits.z(scores), [d, 2 * d], axis=1)
    return _log_ratios(np.array([slopes, strays])), _block(moves)
