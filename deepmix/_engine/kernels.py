"""Compiled posteriors and moments."""

from typing import Any

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix._kernels.vectors import (
    above,
    count_bits,
    exp,
    filled,
    item,
    lanes,
    load,
    load_part,
    log,
    lowest_bit,
    maximum,
    multiply,
    scratch,
    store,
    store_part,
    total,
)

_TILE = 128  # rows of a group that are gathered at a time


@kernel
def softmax(
    values: np.ndarray, slope: float, offsets: np.ndarray, floor: float, normalise: bool
) -> np.ndarray:
    """Turn ``offsets + slope * values`` into posteriors in place; return the log of each total."""
    (k, n), width = values.shape, lanes(values)
    log_totals, panel = np.empty(n, values.dtype), scratch(k * width, values)
    for row in range(0, n, width):
        top, sums = filled(values, np.finfo(values.dtype).min), filled(values, 0.0)
        for c in range(k):
            joint = item(offsets, c) + slope * load_part(values, c * n + row, n - row)
            top = maximum(joint, top)
            store(panel, c * width, joint)
        for c in range(k):
            shares = exp(load(panel, c * width) - top, floor)
            sums = sums + shares
            store(panel, c * width, shares)
        store_part(log_totals, row, top + log(sums), n - row)
        sums = 1.0 / sums
        for c in range(k if normalise else 0):
            store_part(values, c * n + row, load(panel, c * width) * sums, n - row)
    return log_totals


@kernel
def product_sums(
    X: np.ndarray, centre: np.ndarray, left: np.ndarray, right: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """``sum_j weights[c, j] z[j, left[f]] z[j, right[f]]`` by ``(f, c)``, in float64.

    ``z`` is ``X - centre`` and then a 1. It is one kernel, since threads would fight for the GIL
    between its many short steps.
    """
    (n, d), k, count = X.shape, len(weights), len(left)
    tile = max(96, 2**16 // (count + k) // 48 * 48)  # Its products and weights stay in cache.
    sums, part = np.zeros((count, k)), np.empty((count, k))
    Z, room = np.ones((d + 1, tile)), np.empty((count + k) * tile)
    for start in range(0, n, tile):
        m = min(tile, n - start)
        piece, both = X[start : start + m], room[: (count + k) * m].reshape(count + k, m)
        for i in range(d):
            row, shift = Z[i], centre[i]
            for j in range(m):
                row[j] = piece[j, i] - shift
        for f in range(count):
            a, b, row = Z[left[f]], Z[right[f]], both[f]
            for j in range(m):
                row[j] = a[j] * b[j]
        for c in range(k):
            given, row = weights[c, start : start + m], both[count + c]
            for j in range(m):
                row[j] = given[j]
        sums += np.dot(both[:count], both[count:].T, part)
    return sums


@kernel
def count_relevant(weights: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """For each component: ``share`` of its total weight, and how many rows weigh more."""
    k, n = weights.shape
    cuts, counts = np.empty(k, weights.dtype), np.empty(k, np.int64)
    for c in range(k):
        sums, count = filled(weights, 0.0), 0
        for row in range(0, n, lanes(weights)):
            sums = sums + load_part(weights, c * n + row, n - row)
        cut = cuts[c] = share * total(sums)
        for row in range(0, n, lanes(weights)):
            count += count_bits(above(load_part(weights, c * n + row, n - row), cut))
        counts[c] = count
    return cuts, counts


@kernel
def list_relevant(
    weights: np.ndarray, cuts: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows above each cut, and their weights, for components with room in ``starts``."""
    k, n = weights.shape
    rows, kept = np.empty(starts[-1], np.int64), np.empty(starts[-1])
    for c in range(k):
        at, cut = np.uint64(starts[c]), cuts[c]
        for row in range(0, n if starts[c + 1] > starts[c] else 0, lanes(weights)):
            found = above(load_part(weights, c * n + row, n - row), cut)
            while found:
                j = row + lowest_bit(found)
                rows[at], kept[at] = j, item(weights, c * n + j)
                at, found = at + np.uint64(1), found & (found - 1)
    return rows, kept


@kernel
def grouped_moments(
    X: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    totals: np.ndarray,
    means: np.ndarray,
    scatter: np.ndarray,
) -> None:
    """Two-pass moments of each group of rows. A last axis of 1 in ``scatter`` is its diagonal.

    Lanes past the end of a row read the next one, and their results are left out.
    """
    d, width, diagonal = X.shape[1], lanes(X), scatter.shape[2] == 1
    pitch = 0 if diagonal else -(-d // width) * width
    tile, square = scratch(_TILE * pitch, X), scratch(d * pitch, X)
    for g in range(len(starts) - 1):
        first, last, weight = starts[g], starts[g + 1], 0.0
        for at in range(first, last):
            weight += item(weights, at)
        if not weight > 0:
            continue
        totals[g] = weight
        for i in range(0, d, width):
            origin, sums = _strip(X, rows, first, i), filled(X, 0.0)
            for at in range(first, last):
                sums = sums + item(weights, at) * (_strip(X, rows, at, i) - origin)
            mean, sums = origin + sums / weight, filled(X, 0.0)
            store_part(means, g * d + i, mean, d - i)
            if diagonal:
                for at in range(first, last):
                    residual = _strip(X, rows, at, i) - mean
                    sums = sums + item(weights, at) * residual * residual
                store_part(scatter, g * d + i, sums, d - i)
        if diagonal:
            continue
        for start in range(first, last, _TILE):
            count = min(_TILE, last - start)
            for i in range(0, d, width):
                mean = load_part(means, g * d + i, d - i)
                for j in range(count):
                    root = np.sqrt(item(weights, start + j))
                    store(tile, j * pitch + i, root * (_strip(X, rows, start + j, i) - mean))
            for i in range(0, d, width):  # The upper triangle, in strips of columns.
                strip, m = (i, pitch), min(d, i + width)
                multiply(tile, (0, 1, pitch), tile, strip, square, strip, m, count, start > first)
        for i in range(d):
            row, corner = scatter[g, i], i - i % width
            for j in range(corner):
                row[j] = item(square, j * pitch + i)
            for j in range(corner, d):
                row[np.uint64(j)] = item(square, i * pitch + j)


@kernel(inline="always")
def _strip(X: np.ndarray, rows: np.ndarray, at: int, column: int) -> Any:
    start = item(rows, at) * X.shape[1] + column
    return load_part(X, start, X.size - start)
