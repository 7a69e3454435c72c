"""Compiled loops over paths, scales and symmetries.

Under top node ``i``, a squared distance ``m`` has the log-density ``logsumexp_j(intercepts[i, j] +
slopes[j] * m)`` over the scales. Its largest term, the *rough* value, is cheap and is a lower bound
within ``log(n_scales)``.
"""

from typing import Any

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix._kernels.vectors import (
    above,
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

_TILE = 192  # items of a sweep at a time


@kernel
def _rough(m: Any, slopes: np.ndarray, intercepts: np.ndarray, top: int) -> Any:
    largest = filled(m, -np.inf)
    for s in range(len(slopes)):
        largest = maximum(item(intercepts, top * len(slopes) + s) + item(slopes, s) * m, largest)
    return largest


@kernel
def _over_scales(
    values: np.ndarray, count: int, slopes: np.ndarray, intercepts: np.ndarray, top: int
) -> None:
    """From distances to log-densities, in place. ``values`` has room for whole vectors."""
    for at in range(0, count, lanes(values)):
        m, sums = load(values, at), filled(values, 0.0)
        largest = _rough(m, slopes, intercepts, top)
        if len(slopes) > 1:
            for s in range(len(slopes)):
                term = item(intercepts, top * len(slopes) + s) + item(slopes, s) * m
                sums = sums + exp(term - largest, -40.0)
            largest = largest + log(sums)
        store(values, at, largest)


@kernel
def dense_joint(
    distances: np.ndarray,
    offsets: np.ndarray,
    n_lower: int,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    margin: float,
) -> np.ndarray:
    """Joint log-densities ``(c, n)``; rough where they are ``margin`` below the row's best."""
    (count, n), width, n_paths = distances.shape, lanes(distances), len(intercepts) * n_lower
    joint, best = np.empty_like(distances), scratch(n + width, distances)
    best[:n], best[n:] = -np.inf, np.inf
    for c in range(count):
        top = c % n_paths // n_lower
        for row in range(0, n, width):
            m = load_part(distances, c * n + row, n - row)
            rough = _rough(m, slopes, intercepts, top) + offsets[c]
            store_part(joint, c * n + row, rough, n - row)
            store(best, row, maximum(rough, load(best, row)))
    if len(slopes) == 1:
        return joint
    # Gather the entries that matter under each top node, so that their sums fill vectors.
    room, flat = count // len(intercepts) * n + width, joint.reshape(-1)
    places, values, shifts = np.empty(room, np.uint64), scratch(room, joint), np.empty(room)
    for top in range(len(intercepts)):
        found = np.uint64(0)
        for first in range(top * n_lower, count, n_paths):
            for c in range(first, first + n_lower):
                for row in range(0, n, width):
                    near = above(load_part(joint, c * n + row, n - row), load(best, row) - margin)
                    while near:
                        at = c * n + row + lowest_bit(near)
                        places[found], values[found] = at, item(distances, at)
                        shifts[found] = item(offsets, c)
                        found, near = found + np.uint64(1), near & (near - 1)
        _over_scales(values, np.int64(found), slopes, intercepts, top)
        for j in range(found):
            flat[places[j]] = shifts[j] + values[j]
    return joint


@kernel
def rank(
    distances: np.ndarray,
    offsets: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    size: int,
    reach: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's ``size`` best of ``distances (n_symmetries * N_0, n)``, and their rough values.

    Both are ``(n, size)``, best first. Those over ``reach`` below the best get a value of -inf.
    """
    (count, n), width, least = distances.shape, lanes(distances), np.finfo(distances.dtype).min
    chosen, values = np.zeros((n, size), np.int64), np.full((n, size), -np.inf, distances.dtype)
    rough, maxima = scratch(count * width, distances), scratch(size * width, distances)
    bar = scratch(width, distances)
    for row in range(0, n, width):
        maxima[:] = -np.inf
        top = group = 0
        for c in range(count):
            m = load_part(distances, c * n + row, n - row)
            value = maximum(_rough(m, slopes, intercepts, top) + offsets[c], least)
            store(rough, c * width, value)
            store(maxima, group * width, maximum(value, load(maxima, group * width)))
            top = top + 1 if top + 1 < len(intercepts) else 0
            group = group + 1 if group + 1 < size else 0
        # The least of the maxima of ``size`` groups is a bar that few candidates pass.
        for j in range(width):
            lowest, highest = np.inf, -np.inf
            for at in range(j, size * width, width):
                lowest, highest = min(lowest, item(maxima, at)), max(highest, item(maxima, at))
            lowest = max(lowest, highest - reach)
            bar[j] = lowest - 1e-6 * abs(lowest) - 1e-6 if row + j < n else np.inf
        for c in range(count):
            passed = above(load(rough, c * width), load(bar, 0))
            while passed:
                j, passed = lowest_bit(passed), passed & (passed - 1)
                i, at, new = row + j, size - 1, item(rough, c * width + j)
                while at > 0 and values[i, at - 1] < new:
                    values[i, at], chosen[i, at] = values[i, at - 1], chosen[i, at - 1]
                    at -= 1
                values[i, at], chosen[i, at] = new, c
                if values[i, size - 1] > bar[j]:
                    bar[j] = values[i, size - 1]
    return chosen, values


@kernel
def sweep(
    Y: np.ndarray,
    sources: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    stride: int,
    maps: np.ndarray,
    triangular: bool,
    offsets: np.ndarray,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    distances: np.ndarray,
    joint: np.ndarray,
) -> None:
    """Fill the last two, ``(items, count)``, for the paths ``p + stride * range(count)``.

    ``order[starts[p]:starts[p + 1]]`` are the items whose first path is ``p``. Item ``i`` is row
    ``Y[sources[i]]``, which ``maps[path]`` takes to white noise; if ``triangular``, it is 0 above
    its diagonal. ``offsets`` are the paths' own, with no symmetry's.
    """
    (n_paths, depth, pitch), width = maps.shape, lanes(Y)
    tile, white = scratch(_TILE * depth + width, Y), scratch(12 * width, Y)
    values, n_lower = scratch(_TILE, Y), n_paths // len(intercepts)
    for first in range(n_paths):
        for start in range(starts[first], starts[first + 1], _TILE):
            n = min(_TILE, starts[first + 1] - start)
            for j in range(n):
                source = sources[order[start + j]] * depth
                for i in range(0, depth, width):
                    store(tile, j * depth + i, load_part(Y, source + i, Y.size - source - i))
            for c in range(joint.shape[1]):
                path = first + c * stride
                values[:n] = 0
                for i in range(0, pitch, width):
                    skip = i if triangular else 0
                    b = ((path * depth + skip) * pitch + i, pitch)
                    for j in range(0, n, 12):
                        m, a = min(12, n - j), (j * depth + skip, depth, 1)
                        multiply(tile, a, maps, b, white, (0, width), m, depth - skip, False)
                        for r in range(m):
                            gaps = load(white, r * width)
                            values[np.uint64(j + r)] += total(gaps * gaps)
                for j in range(n):
                    distances[np.uint64(item(order, start + j)), c] = values[j]
                _over_scales(values, n, slopes, intercepts, path // n_lower)
                for j in range(n):
                    joint[np.uint64(item(order, start + j)), c] = values[j] + item(offsets, path)
