"""Compiled loops for rows with missing values, sorted so that equal patterns are neighbours.

`Incomplete` has the method. Diagonal models pass ``(d, 1)`` matrices.
"""

from typing import Any

import numpy as np

from deepmix._engine.kernels import grouped_moments
from deepmix._kernels.compile import kernel

TILE = 256  # rows at a time, whose residuals stay in cache
_NEGLIGIBLE = 1e-14  # A row with less of a component's posteriors is left out of its moments.


@kernel
def _invert_block(precision: np.ndarray, columns: Any, first: int, m: int, out: Any) -> float:
    """Write ``inv(precision[M, M])`` into ``out``; return the block's log-determinant."""
    log_det, det = 0.0, 1.0
    for a in range(m):
        for b in range(m):
            out[a, b] = precision[columns[first + a], columns[first + b]]
    for p in range(m):
        det *= out[p, p]
        reciprocal, out[p, p] = 1 / out[p, p], 1.0
        if not 1e-50 < det < 1e50:
            log_det, det = log_det + np.log(det), 1.0
        for b in range(m):
            out[p, b] *= reciprocal
        for a in range(m):
            if a != p:
                factor, out[a, p] = out[a, p], 0.0
                for b in range(m):
                    out[a, b] -= factor * out[p, b]
    return log_det + np.log(det)


@kernel(fastmath={"contract", "reassoc"})
def distances(
    holes: Any, means: np.ndarray, whiten: np.ndarray, precisions: np.ndarray, fills: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances of the observed values, and of full models ``log det(P[M, M])``, both
    ``(k, n)``. ``fills`` gets the conditional means, less the component's mean."""
    X, starts, firsts, _, columns = holes
    (n, d), k, diagonal = X.shape, len(means), whiten.shape[2] == 1
    out, log_dets = np.zeros((k, n)), np.empty((k, n))
    residuals, pulls = np.empty((d, TILE)), np.empty((d, TILE))
    block, white = np.empty(whiten.shape[1:]), np.empty(TILE)
    for start in range(0, n, TILE):
        Z, size = X[start : start + TILE].T.copy(), min(TILE, n - start)
        runs = np.searchsorted(starts, start), np.searchsorted(starts, start + size)
        for c in range(k):
            total, log_det, precision = out[c, start:], log_dets[c, start:], precisions[c]
            for i in range(d):
                mean = means[c, i]
                for j in range(size):
                    residuals[i, j] = 0.0 if np.isnan(Z[i, j]) else Z[i, j] - mean
            for run in range(runs[0], runs[0] if diagonal else runs[1]):
                low, high = np.uint64(starts[run] - start), np.uint64(starts[run + 1] - start)
                first = firsts[starts[run]]
                m = firsts[starts[run] + 1] - first
                extra = _invert_block(precision, columns, first, m, block)
                for j in range(low, high):
                    log_det[j] = extra
                for a in range(m):
                    for j in range(low, high):
                        pulls[a, j] = 0.0
                    for i in range(d):
                        entry = precision[columns[first + a], i]
                        for j in range(low, high):
                            pulls[a, j] += entry * residuals[i, j]
                for a in range(m):
                    column = columns[first + a]
                    for b in range(m):
                        entry = block[a, b]
                        for j in range(low, high):
                            residuals[column, j] -= entry * pulls[b, j]
                    for j in range(low, high):
                        fills[c, first + a + np.int64(j - low) * m] = residuals[column, j]
            for i in range(d):
                entry = whiten[c, i, 0 if diagonal else i]
                for j in range(size):
                    white[j] = entry * residuals[i, j]
                for b in range(0 if diagonal else i):
                    entry = whiten[c, i, b]
                    for j in range(size):
                        white[j] += entry * residuals[b, j]
                for j in range(size):
                    total[j] += white[j] * white[j]
    return out, log_dets


@kernel(fastmath={"reassoc"})
def filled_moments(
    holes: Any, means: np.ndarray, fills: np.ndarray, posteriors: Any, weights: Any, out: Any
) -> None:
    """The three fields of `Moments`, of the rows as each component fills them."""
    X, _, _, rows, columns = holes
    filled, kept, shares = X.copy(), np.empty(len(X) + 1, np.int64), np.zeros(len(X) + 1)
    for c in range(len(means)):
        for at in range(len(rows)):
            shift = fills[c, at] if fills.size else 0.0
            filled[rows[at], columns[at]] = means[c, columns[at]] + shift
        kept[0] = weights[c].argmax()  # The origin of the sums must not be an outlier.
        count, least = 1, _NEGLIGIBLE * posteriors[c].sum()
        for row in range(len(X)):  # With no branch, which would be mispredicted.
            kept[count], shares[count] = row, weights[c, row]
            count += posteriors[c, row] > least
        own = out[0][c:], out[1][c:], out[2][c:]
        grouped_moments(filled, kept, shares, np.array([0, count]), *own)


@kernel
def add_spreads(holes: Any, precisions: np.ndarray, masses: np.ndarray, out: np.ndarray) -> None:
    """Add the covariance of each run's missing values, times its ``masses (k, n_runs)``."""
    _, starts, firsts, _, columns = holes
    block = np.empty(precisions.shape[1:])
    for c, precision in enumerate(precisions):
        for run in np.flatnonzero(masses[c] > _NEGLIGIBLE * masses[c].sum()):
            first = firsts[starts[run]]
            m = firsts[starts[run] + 1] - first
            _invert_block(precision, columns, first, m, block)
            for a in range(m):
                for b in range(m):
                    entry = masses[c, run] * block[max(a, b), min(a, b)]
                    out[c, columns[first + a], columns[first + b]] += entry
