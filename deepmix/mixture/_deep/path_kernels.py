"""Compiled loops over paths, scales and symmetries.

Under top node ``i``, a squared distance ``m`` has the log-density ``logsumexp_j(intercepts[i, j] +
slopes[j] * m)`` over the scales. Its largest term, the *rough* value, is cheap and is a lower bound
within ``log(n_scales)``.
"""

import numpy as np

from deepmix._compile import kernel
from deepmix.mixture._engine.kernels import exponentiate, larger

_TILE = 192


@kernel(inline="always")
def _over_scales(m: float, slopes: np.ndarray, intercepts: np.ndarray, top: int) -> float:
    largest = -np.inf
    for s in range(len(slopes)):
        largest = max(largest, intercepts[top, s] + slopes[s] * m)
    total = 0.0
    for s in range(len(slopes)):
        gap = intercepts[top, s] + slopes[s] * m - largest
        if gap > -37.0:
            total += np.exp(gap)
    return largest + np.log(total)


@kernel(fastmath={"contract"})
def _rough(
    m: np.ndarray, offset: float, slopes: np.ndarray, intercepts: np.ndarray, out: np.ndarray
) -> None:
    cast, last = out.dtype.type, len(slopes) - 1
    slope, intercept = cast(slopes[last]), cast(intercepts[last] + offset)
    for j in range(len(out)):
        out[j] = intercept + slope * m[j]
    for s in range(0, last, 4):  # Four scales to each load and store.
        t, u, v = min(s + 1, last), min(s + 2, last), min(s + 3, last)
        a0, a1, a2, a3 = cast(slopes[s]), cast(slopes[t]), cast(slopes[u]), cast(slopes[v])
        b0, b1 = cast(intercepts[s] + offset), cast(intercepts[t] + offset)
        b2, b3 = cast(intercepts[u] + offset), cast(intercepts[v] + offset)
        for j in range(len(out)):
            x = m[j]
            best = larger(larger(b0 + a0 * x, b1 + a1 * x), larger(b2 + a2 * x, b3 + a3 * x))
            out[j] = larger(best, out[j])


@kernel
def dense_joint(
    distances: np.ndarray,
    offsets: np.ndarray,
    tops: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    margin: float,
) -> np.ndarray:
    """Joint log-densities ``(c, n)``; rough where they are ``margin`` below the row's best."""
    count, n = distances.shape
    joint, best, rough = np.empty((count, n)), np.full(n, -np.inf), np.empty(n, distances.dtype)
    for c in range(count):
        _rough(distances[c], offsets[c], slopes, intercepts[tops[c]], rough)
        row = joint[c]
        for j in range(n):
            row[j] = rough[j]
            best[j] = larger(rough[j], best[j])
    if len(slopes) == 1:
        return joint
    near, m = np.empty(n + 1, np.uint32), np.empty(n + 1)
    largest, terms, sums = np.empty(n), np.empty(n), np.empty(n)
    for c in range(count):  # Gather the entries that matter, so that their sums vectorise.
        row, source, found = joint[c], distances[c], 0
        for j in range(n):
            near[found], m[found] = j, source[j]
            found += (row[j] >= best[j] - margin) & (row[j] > -np.inf)
        if not found:
            continue
        _rough(m, offsets[c], slopes, intercepts[tops[c]], largest[:found])
        for j in range(found):
            sums[j] = 0.0
        for s in range(len(slopes)):
            slope, intercept = slopes[s], intercepts[tops[c], s] + offsets[c]
            for j in range(found):
                terms[j] = intercept + slope * m[j]
            exponentiate(terms[:found], largest, sums, -40.0)
        for j in range(found):
            row[near[j]] = largest[j] + np.log(sums[j])
    return joint


@kernel(fastmath={"contract"})
def listed_joint(
    distances: np.ndarray,
    codes: np.ndarray,
    period: int,
    offsets: np.ndarray,
    tops: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    margin: float,
) -> np.ndarray:
    """As ``dense_joint``, where each row has candidates of its own.

    A row's candidates ``c`` and ``c + period`` must lie under one top node.
    """
    count, n = distances.shape
    joint, best = np.empty((count, n)), np.full(n, -np.inf)
    gathered = np.empty((len(slopes), _TILE))
    for start in range(0, n, _TILE):
        stop = min(n, start + _TILE)
        for first in range(period):
            for j in range(stop - start):
                top = tops[codes[first, start + j]]
                for s in range(len(slopes)):
                    gathered[s, j] = intercepts[top, s]
            for c in range(first, count, period):
                row, m = joint[c, start:stop], distances[c, start:stop]
                for j in range(len(row)):
                    row[j] = -np.inf
                for s in range(len(slopes)):
                    slope, intercept = slopes[s], gathered[s]
                    for j in range(len(row)):
                        row[j] = larger(intercept[j] + slope * m[j], row[j])
                listed, leading = codes[c, start:stop], best[start:stop]
                for j in range(len(row)):
                    row[j] += offsets[listed[j]]
                    leading[j] = larger(row[j], leading[j])
    if len(slopes) > 1:
        for c in range(count):
            for j in range(n):
                if joint[c, j] >= best[j] - margin:
                    code = codes[c, j]
                    value = _over_scales(distances[c, j], slopes, intercepts, tops[code])
                    joint[c, j] = offsets[code] + value
    return joint


@kernel
def rank(
    distances: np.ndarray,
    offsets: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    size: int,
) -> np.ndarray:
    """The ``size`` best of ``distances (n_symmetries * N_0, n)`` by rough value, best first."""
    count, n = distances.shape
    rough = np.empty_like(distances)
    # The least of the maxima of ``size`` groups is a bar that few candidates pass.
    maxima = np.full((size, n), -np.inf, distances.dtype)
    for c in range(count):
        row, group = rough[c], maxima[(c + c // len(intercepts)) % size]
        _rough(distances[c], offsets[c], slopes, intercepts[c % len(intercepts)], row)
        for j in range(n):
            group[j] = larger(row[j], group[j])
    bar = np.full(n, np.inf, distances.dtype)
    for g in range(size):
        for j in range(n):
            bar[j] = min(bar[j], maxima[g, j])
    chosen, values = np.empty((n, size), np.int64), np.empty((n, size), distances.dtype)
    filled, passed = np.zeros(n, np.int64), np.empty(n + 1, np.uint32)
    for c in range(count):
        row, found = rough[c], np.uint64(0)
        for j in range(n):
            passed[found] = j
            found += np.uint64(not row[j] < bar[j])
        for j in passed[:found]:
            value, at = row[j], min(filled[j], size - 1)
            while at > 0 and values[j, at - 1] < value:
                values[j, at], chosen[j, at] = values[j, at - 1], chosen[j, at - 1]
                at -= 1
            values[j, at], chosen[j, at] = value, c
            filled[j] += 1
            if filled[j] >= size and values[j, size - 1] > bar[j]:
                bar[j] = values[j, size - 1]
    return chosen


@kernel(fastmath={"contract"})
def sweep(
    Y: np.ndarray,
    sources: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    stride: int,
    count: int,
    whiten: np.ndarray,
    shifts: np.ndarray,
) -> np.ndarray:
    """Distances ``(count, items)`` from rows ``Y[sources]`` to paths ``p + stride * range(count)``.

    ``order[starts[p]:starts[p + 1]]`` are the items whose first path is ``p``.
    """
    d, stack = Y.shape[1], 4 if stride == 1 else 1  # Neighbouring paths share a matrix product.
    out = np.empty((count, len(sources)))
    tile, buffer = np.empty((_TILE, d), Y.dtype), np.empty(stack * _TILE * d, Y.dtype)
    total = np.empty(_TILE, Y.dtype)
    for first in range(len(starts) - 1):
        for start in range(starts[first], starts[first + 1], _TILE):
            items = order[start : min(start + _TILE, starts[first + 1])]
            n = len(items)
            for j in range(n):
                source, target = Y[sources[items[j]]], tile[j]
                for i in range(d):
                    target[i] = source[i]
            for c in range(0, count, stack):
                path, m = first + c * stride, min(stack, count - c)
                white = buffer[: m * d * n].reshape(m * d, n)
                np.dot(whiten[path : path + m].reshape(m * d, d), tile[:n].T, white)
                for p in range(m):
                    for j in range(n):
                        total[j] = 0
                    for i in range(d):
                        shift, row = shifts[path + p, i], white[p * d + i]
                        for j in range(n):
                            gap = row[j] - shift
                            total[j] += gap * gap
                    for j in range(n):
                        out[c + p, items[j]] = total[j]
    return out


@kernel
def scale_posteriors(
    distances: np.ndarray,
    tops: np.ndarray,
    weights: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each entry's expected ``1 / scale^2``, and the summed weights and distances by scale."""
    factors, shares = np.empty(len(distances)), np.empty(len(slopes))
    counts, sums = np.zeros(intercepts.shape), np.zeros(len(slopes))
    for at in range(len(distances)):
        m, top, largest = distances[at], tops[at], -np.inf
        for s in range(len(slopes)):
            shares[s] = intercepts[top, s] + slopes[s] * m
            largest = max(largest, shares[s])
        total = 0.0
        for s in range(len(slopes)):
            gap = shares[s] - largest
            shares[s] = 1.0 if gap == 0 else np.exp(gap) if gap > -37.0 else 0.0
            total += shares[s]
        factor = 0.0
        for s in range(len(slopes)):
            share = shares[s] / total
            factor -= 2 * slopes[s] * share
            counts[top, s] += weights[at] * share
            sums[s] += weights[at] * share * m
        factors[at] = factor
    return factors, counts, sums
