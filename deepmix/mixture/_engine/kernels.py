"""Compiled loops of the block engine. Rows run along the last axis, so that loops vectorise."""

import numpy as np

from deepmix._compile import kernel

_ROUND = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
_LN2_HIGH = 0.693145751953125  # log 2 in two parts, the first with few bits
_LN2_LOW = 1.4286068203094173e-06
GROUP_TILE = 256


@kernel(inline="always")
def larger(a: float, b: float) -> float:
    """Adding zero stops ``x[j] = larger(y, x[j])`` from becoming a masked store, slow on AMD."""
    return (a if a > b else b) + np.float32(0.0)  # type: ignore[return-value]


@kernel(fastmath={"contract"})
def exponentiate(values: np.ndarray, top: np.ndarray, sums: np.ndarray, floor: float) -> None:
    """``exp(values - top)`` to rounding, 0 below ``floor``. A call to libm would not vectorise."""
    for j in range(len(values)):
        gap = values[j] - top[j]
        x = gap if gap > floor else floor
        shifted = x * 1.4426950408889634 + _ROUND
        k = shifted - _ROUND
        r = x - k * _LN2_HIGH - k * _LN2_LOW
        r2 = r * r
        r4 = r2 * r2
        low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
        middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
        high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
        series = low + r4 * (middle + r4 * (high + r4 * (1 / 479001600)))
        power = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
        value = series * power if gap > floor else 0.0
        values[j] = value
        sums[j] += value


@kernel(fastmath={"contract"})
def softmax(
    values: np.ndarray, slope: float, offsets: np.ndarray, floor: float, normalise: bool
) -> np.ndarray:
    """Turn ``offsets + slope * values`` into posteriors in place; return the log of each total."""
    k, n = values.shape
    log_totals = np.empty(n)
    tile = max(256, 4096 // k)
    for start in range(0, n, tile):
        stop = min(n, start + tile)
        top = np.full(stop - start, -1.7e308)
        sums = np.zeros(stop - start)
        for c in range(k):
            row, offset = values[c, start:stop], offsets[c]
            for j in range(len(row)):
                value = offset + slope * row[j]
                row[j] = value
                top[j] = larger(value, top[j])
        for c in range(k):
            exponentiate(values[c, start:stop], top, sums, floor)
        for j in range(len(sums)):
            log_totals[start + j] = top[j] + np.log(sums[j])
            sums[j] = 1 / sums[j]
        if normalise:
            for c in range(k):
                row = values[c, start:stop]
                for j in range(len(row)):
                    row[j] *= sums[j]
    return log_totals


@kernel
def centred_columns(X: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """``(X - centre).T`` above a row of ones."""
    n, d = X.shape
    out = np.empty((d + 1, n))
    for start in range(0, n, 32):
        piece = X[start : start + 32]
        for i in range(d):
            row, shift = out[i, start : start + 32], centre[i]
            for j in range(len(row)):
                row[j] = piece[j, i] - shift
    out[d] = 1.0
    return out


@kernel
def products(Z: np.ndarray, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for f in range(len(left)):
        a, b, row = Z[left[f]], Z[right[f]], out[f]
        for j in range(len(row)):
            row[j] = a[j] * b[j]


@kernel(fastmath={"contract"})
def signed_sums(
    parts: np.ndarray, signs: np.ndarray, targets: np.ndarray, out: np.ndarray, start: int
) -> None:
    """``out[targets[h], :, start:] = sum_c signs[h, c] * parts[c]``."""
    count, k, n = parts.shape
    for i in range(k):
        for h in range(count):
            row, first = out[targets[h], i, start : start + n], parts[0, i]
            for j in range(n):
                row[j] = first[j]
            for c in range(1, count):
                sign, part = signs[h, c], parts[c, i]
                for j in range(n):
                    row[j] += sign * part[j]


@kernel(fastmath={"reassoc"})
def count_relevant(weights: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """For each component: ``share`` of its total weight, and how many rows weigh more."""
    cuts = np.empty(len(weights))
    counts = np.empty(len(weights), np.int64)
    for c in range(len(weights)):
        row = weights[c]
        total = 0.0
        for j in range(len(row)):
            total += row[j]
        cut = share * total
        count = 0
        for j in range(len(row)):
            count += row[j] > cut
        cuts[c], counts[c] = cut, count
    return cuts, counts


@kernel
def list_relevant(
    weights: np.ndarray, cuts: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows above each cut, and their weights, for components with room in ``starts``."""
    rows = np.empty(starts[-1] + 1, np.int64)
    kept = np.empty(starts[-1] + 1)
    for c in range(len(weights)):
        at, row, cut = starts[c], weights[c], cuts[c]
        if starts[c + 1] > at:
            for j in range(len(row)):
                rows[at], kept[at] = j, row[j]
                at += row[j] > cut
    return rows[:-1], kept[:-1]


@kernel(fastmath={"contract"})
def grouped_moments(
    X: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    totals: np.ndarray,
    means: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """Two-pass moments of each group of rows. A last axis of 1 in ``scatter`` is its diagonal."""
    d = X.shape[1]
    tile = np.empty((GROUP_TILE, d))
    square = np.empty(scatter.shape[1:])
    for g in range(len(starts) - 1):
        first, last = starts[g], starts[g + 1]
        if first == last:
            continue
        origin, mean, total = X[rows[first]], np.zeros(d), 0.0
        for at in range(first, last):
            x, weight = X[rows[at]], weights[at]
            total += weight
            for i in range(d):
                mean[i] += weight * (x[i] - origin[i])
        for i in range(d):
            mean[i] = origin[i] + (mean[i] / total if total > 0 else 0.0)
            means[g, i] = mean[i]
        totals[g] = total
        target = scatter[g].reshape(-1)
        for i in range(len(target)):
            target[i] = 0.0
        for start in range(first, last, GROUP_TILE):
            piece = tile[: min(GROUP_TILE, last - start)]
            for j in range(len(piece)):
                x, root, row = X[rows[start + j]], np.sqrt(weights[start + j]), piece[j]
                for i in range(d):
                    row[i] = root * (x[i] - mean[i])
            if scatter.shape[2] == 1:
                for j in range(len(piece)):
                    row = piece[j]
                    for i in range(d):
                        target[i] += row[i] * row[i]
            else:
                flat = np.dot(piece.T, piece, square).reshape(-1)
                for i in range(len(target)):
                    target[i] += flat[i]
