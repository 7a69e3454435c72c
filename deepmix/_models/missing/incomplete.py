"""Gaussian components on a block with missing values: marginals, expected moments, imputation."""

import numpy as np

from deepmix._engine.moments import Moments, diagonals, outer
from deepmix._kernels.switch import use_kernels
from deepmix._models.flat.model import FlatModel


def measure_incomplete(X: np.ndarray, model: FlatModel) -> "Incomplete":
    if use_kernels(2 * X.size * model.means.size):
        return _Grouped(X, model)
    return Incomplete(X, model)


class Incomplete:
    """Rows measured one by one. Arguments and results follow an order of the class's own.

    Given the observed values, the missing ones ``M`` of a Gaussian with precision ``P`` have
    covariance ``inv(P[M, M])``. Filling in their conditional means leaves the Mahalanobis distance
    of the observed values.
    """

    distances: np.ndarray  # (k, n)

    def __init__(self, X: np.ndarray, model: FlatModel) -> None:
        (n, d), missing, self._diagonal = X.shape, np.isnan(X), model.kind.diagonal
        self.order, self.n_observed = np.arange(n), d - missing.sum(axis=1)
        whiten = model.whiten()[:, :, None] * np.eye(d) if self._diagonal else model.whiten()
        precisions, self._holed = whiten.mT @ whiten, np.flatnonzero(self.n_observed < d)
        block = missing[self._holed, :, None] & missing[self._holed, None, :]
        padded = np.where(block, precisions[:, None], np.eye(d))
        self._spreads = np.linalg.inv(padded) * block
        residuals = np.where(missing, 0.0, X - model.means[:, None])
        pulls = residuals[:, self._holed] @ precisions
        residuals[:, self._holed] -= (self._spreads @ pulls[..., None])[..., 0]
        self._filled = np.where(missing, model.means[:, None] + residuals, X)
        self._X, self.distances = X, ((residuals @ whiten.mT) ** 2).sum(axis=2)
        self._log_dets = np.zeros_like(self.distances)
        self._log_dets[:, self._holed] = np.linalg.slogdet(padded)[1]

    def marginal(self, energies: np.ndarray) -> np.ndarray:
        """Add, in place, what turns each log-determinant into that of the observed columns."""
        energies += self._log_dets
        return energies

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """From the block's own order to this one."""
        return values[self.order]

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Put the last axis back in the block's own order."""
        out = np.empty_like(values)
        out[..., self.order] = values
        return out

    def moments(self, posteriors: np.ndarray, factors: np.ndarray | None = None) -> Moments:
        """Expected moments, where each row multiplies the precision by its ``factors``."""
        weights = posteriors if factors is None else posteriors * factors
        totals, origins = weights.sum(axis=1), weights.argmax(axis=1)[:, None, None]
        origins = np.take_along_axis(self._filled, origins, axis=1)
        shares = weights / np.where(totals > 0, totals, 1.0)[:, None]
        means = origins + shares[:, None] @ (self._filled - origins)
        residuals = (self._filled - means) * np.sqrt(weights)[:, :, None]
        scatter = np.einsum("kn,knij->kij", posteriors[:, self._holed], self._spreads)
        scatter = residuals.mT @ residuals + (scatter + scatter.mT) / 2
        return Moments(totals, means[:, 0], diagonals(scatter) if self._diagonal else scatter)

    def filled(self, posteriors: np.ndarray) -> np.ndarray:
        """The rows ``(d, n)`` with each NaN replaced by its conditional mean."""
        means = np.einsum("kn,kni->ni", posteriors, self._filled)
        return np.where(np.isnan(self._X), means, self._X).T


class _Grouped(Incomplete):
    """Rows sorted by their pattern of NaN, for kernels that invert each pattern's block once."""

    def __init__(self, X: np.ndarray, model: FlatModel) -> None:
        from deepmix._models.missing import kernels

        missing = np.isnan(X)
        n, d = X.shape
        padded = np.zeros((n, -(-d // 16) * 16), bool)
        padded[:, :d] = missing
        keys = np.packbits(padded.ravel()).view(np.uint16).reshape(n, -1)
        self.order = np.lexsort(keys.T)
        keys = keys[self.order]
        new = np.arange(n) % kernels.TILE == 0
        new[1:] |= (keys[1:] != keys[:-1]).any(axis=1)
        starts = np.flatnonzero(new)
        patterns = missing[self.order[starts]]
        Z = np.ascontiguousarray(X.take(self.order, axis=0).T)
        absent = np.isnan(Z)
        np.putmask(Z, absent, 0.0)
        self._rows = (
            Z,
            (~absent).astype(np.float64),
            np.append(starts, n),
            np.ascontiguousarray(np.nonzero(patterns)[1]),
            np.concatenate([[0], np.cumsum(patterns.sum(axis=1))]),
        )
        self._diagonal, self._means = model.kind.diagonal, np.array(model.means, order="C")
        k = len(self._means)
        whiten, precisions = model.whiten(), model.each(model.precisions)
        self._whiten = np.array(whiten, order="C").reshape(k, d, -1)
        self._precisions = np.array(precisions, order="C").reshape(k, d, -1)
        self._fills = np.empty((k, 0 if self._diagonal else np.count_nonzero(missing)))
        self.n_observed = d - absent.sum(axis=0)
        self.distances, self._log_dets = kernels.distances(
            *self._rows, self._means, self._whiten, self._precisions, self._fills
        )

    def moments(self, posteriors: np.ndarray, factors: np.ndarray | None = None) -> Moments:
        weights = posteriors if factors is None else posteriors * factors
        moments, accurate = self._moments_about(self._means, weights, posteriors)
        return moments if accurate else self._moments_about(moments.means, weights, posteriors)[0]

    def _moments_about(
        self, centres: np.ndarray, weights: np.ndarray, shares: np.ndarray
    ) -> tuple[Moments, bool]:
        from deepmix._models.missing import kernels

        sums, raw = kernels.moments(
            *self._rows, self._means, self._precisions, self._fills, weights, shares, centres
        )
        raw = raw[:, :, 0] if self._diagonal else raw + np.tril(raw, -1).mT
        totals = weights.sum(axis=1)
        shifts = sums / np.where(totals > 0, totals, 1.0)[:, None]
        scatter = raw - outer(shifts * np.sqrt(totals)[:, None], self._diagonal)
        cancelled = (diagonals(raw) > 1e5 * diagonals(scatter)).any(axis=1)
        accurate = not (cancelled & (totals > 1e-12 * totals.sum())).any()
        return Moments(totals, centres + shifts, scatter), accurate

    def filled(self, posteriors: np.ndarray) -> np.ndarray:
        Z, seen, starts, columns, column_starts = self._rows
        Z = np.where(seen > 0, Z, self._means.T @ posteriors)
        if not self._diagonal:
            # Fills are stored run by run, and within a run column by column.
            runs = np.repeat(np.arange(len(starts) - 1), np.diff(column_starts))
            lengths = np.diff(starts)[runs]
            firsts = starts[runs] - (np.cumsum(lengths) - lengths)
            rows = np.arange(lengths.sum()) + np.repeat(firsts, lengths)
            shifts = np.einsum("kf,kf->f", posteriors[:, rows], self._fills)
            Z[np.repeat(columns, lengths), rows] += shifts
        return Z
