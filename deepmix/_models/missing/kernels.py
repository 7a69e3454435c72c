"""Compiled loops for rows with missing values, sorted so that equal patterns are neighbours.

`Incomplete` has the method. Diagonal models pass ``(d, 1)`` matrices.
"""

import numpy as np

from deepmix._kernels.compile import kernel

TILE = 256
_FAST = {"contract", "reassoc"}


@kernel
def _invert_block(
    precision: np.ndarray, columns: np.ndarray, first: int, m: int, out: np.ndarray
) -> float:
    """Write ``inv(precision[M, M])`` into ``out``; return the block's log-determinant."""
    diagonal = precision.shape[1] == 1
    log_det, det = 0.0, 1.0
    if not diagonal:
        for a in range(m):
            for b in range(m):
                out[a, b] = precision[columns[first + a], columns[first + b]]
    for p in range(m):
        pivot = precision[columns[first + p], 0] if diagonal else out[p, p]
        det *= pivot
        if not 1e-50 < det < 1e50:
            log_det, det = log_det + np.log(det), 1.0
        if diagonal:
            out[p, 0] = 1 / pivot
            continue
        out[p, p] = 1.0
        for b in range(m):
            out[p, b] /= pivot
        for a in range(m):
            if a != p:
                factor, out[a, p] = out[a, p], 0.0
                for b in range(m):
                    out[a, b] -= factor * out[p, b]
    return log_det + np.log(det)


@kernel(fastmath=_FAST)
def _residuals(
    Z: np.ndarray,
    seen: np.ndarray,
    mean: np.ndarray,
    start: int,
    n: int,
    residuals: np.ndarray,
) -> None:
    """Differences from the mean for one tile, 0 where a value is missing."""
    for i in range(len(mean)):
        row, source, mask, centre = residuals[i], Z[i, start:], seen[i, start:], mean[i]
        for j in range(n):
            row[j] = (source[j] - centre) * mask[j]


@kernel(fastmath=_FAST)
def distances(
    Z: np.ndarray,
    seen: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    column_starts: np.ndarray,
    means: np.ndarray,
    whiten: np.ndarray,
    precisions: np.ndarray,
    fills: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances of the observed values, and ``log det(P[M, M])``, both ``(k, n)``.
    ``fills`` gets the conditional means, less the component's mean.

    ``starts`` cuts the rows into runs of one pattern, none of which crosses a tile.
    """
    (d, n), k = Z.shape, len(means)
    diagonal = whiten.shape[2] == 1
    out, log_dets = np.zeros((k, n)), np.empty((k, n))
    residuals, pulls = np.empty((d, TILE)), np.empty((d, TILE))
    block, white = np.empty(whiten.shape[1:]), np.empty(TILE)
    first_run, first_fill = 0, 0
    for start in range(0, n, TILE):
        size = min(TILE, n - start)
        run, at = first_run, first_fill
        for c in range(k):
            _residuals(Z, seen, means[c], start, size, residuals)
            total, log_det, precision = out[c, start:], log_dets[c, start:], precisions[c]
            run, at = first_run, first_fill
            while run < len(starts) - 1 and starts[run] < start + size:
                low, high = np.uint64(starts[run] - start), np.uint64(starts[run + 1] - start)
                first = column_starts[run]
                m = column_starts[run + 1] - first
                extra = _invert_block(precision, columns, first, m, block)
                for j in range(low, high):
                    log_det[j] = extra
                if not diagonal:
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
                            fills[c, np.uint64(at) + j - low] = residuals[column, j]
                        at += starts[run + 1] - starts[run]
                run += 1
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
        first_run, first_fill = run, at
    return out, log_dets


@kernel(fastmath=_FAST)
def moments(
    Z: np.ndarray,
    seen: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    column_starts: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    fills: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    centres: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Expected sums and lower-triangular scatter about ``centres``.

    The filled rows count by ``weights``, and the covariance of their missing values by ``shares``.
    """
    (d, n), k = Z.shape, len(means)
    diagonal = precisions.shape[2] == 1
    sums, scatter = np.zeros((k, d)), np.zeros(precisions.shape)
    residuals, block, scaled = np.empty((d, TILE)), np.empty(precisions.shape[1:]), np.empty(TILE)
    first_run, first_fill = 0, 0
    for start in range(0, n, TILE):
        size = min(TILE, n - start)
        run, at = first_run, first_fill
        for c in range(k):
            _residuals(Z, seen, centres[c], start, size, residuals)
            weight, share, precision = weights[c, start:], shares[c, start:], precisions[c]
            run, at = first_run, first_fill
            while run < len(starts) - 1 and starts[run] < start + size:
                low, high = np.uint64(starts[run] - start), np.uint64(starts[run + 1] - start)
                first = column_starts[run]
                m = column_starts[run + 1] - first
                mass = 0.0
                for j in range(low, high):
                    mass += share[j]
                if mass > 0:
                    _invert_block(precision, columns, first, m, block)
                for a in range(m):
                    column = columns[first + a]
                    shift = means[c, column] - centres[c, column]
                    for j in range(low, high):
                        fill = 0.0 if diagonal else fills[c, np.uint64(at) + j - low]
                        residuals[column, j] = shift + fill
                    at += starts[run + 1] - starts[run]
                    if mass > 0 and diagonal:
                        scatter[c, column, 0] += mass * block[a, 0]
                    elif mass > 0:
                        for b in range(a + 1):
                            scatter[c, column, columns[first + b]] += mass * block[a, b]
                run += 1
            for i in range(d):
                total = 0.0
                for j in range(size):
                    scaled[j] = weight[j] * residuals[i, j]
                    total += scaled[j]
                sums[c, i] += total
                for b in range(i if diagonal else 0, i + 1):
                    total = 0.0
                    for j in range(size):
                        total += scaled[j] * residuals[b, j]
                    scatter[c, i, 0 if diagonal else b] += total
        first_run, first_fill = run, at
    return sums, scatter
