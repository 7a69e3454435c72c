"""Compiled loops over paths, scales and symmetries.

Under top node ``i``, a squared distance ``m`` has the log-density ``logsumexp_j(intercepts[i, j] +
slopes[j] * m)`` over the scales. Its largest term is cheap, and is a lower bound within
``log(n_scales)``.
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
    scratch,
    store,
    store_part,
)


@kernel
def _largest_term(m: Any, slopes: np.ndarray, intercepts: np.ndarray, top: int) -> Any:
    largest = filled(m, -np.inf)
    for s in range(len(slopes)):
        largest = maximum(item(intercepts, top * len(slopes) + s) + item(slopes, s) * m, largest)
    return largest


@kernel
def _over_scales(m: Any, slopes: np.ndarray, intercepts: np.ndarray, top: int) -> Any:
    largest = _largest_term(m, slopes, intercepts, top)
    if len(slopes) == 1:
        return largest
    sums = filled(m, 0.0)
    for s in range(len(slopes)):
        term = item(intercepts, top * len(slopes) + s) + item(slopes, s) * m
        sums = sums + exp(term - largest, -40.0)
    return largest + log(sums)


@kernel
def dense_joint(
    distances: np.ndarray,
    offsets: np.ndarray,
    n_lower: int,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    margin: float,
) -> np.ndarray:
    """Joint log-densities ``(c, n)``; lower bounds from ``margin`` below the row's best."""
    (count, n), width, n_paths = distances.shape, lanes(distances), len(intercepts) * n_lower
    joint, best = np.empty_like(distances), scratch(n + width, distances)
    best[:n], best[n:] = -np.inf, np.inf
    for c in range(count):
        top = c % n_paths // n_lower
        for row in range(0, n, width):
            m = load_part(distances, c * n + row, n - row)
            bounds = _largest_term(m, slopes, intercepts, top) + offsets[c]
            store_part(joint, c * n + row, bounds, n - row)
            store(best, row, maximum(bounds, load(best, row)))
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
        for j in range(0, np.int64(found), width):
            store(values, j, _over_scales(load(values, j), slopes, intercepts, top))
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
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's ``size`` best of ``distances (n_symmetries * N_0, n)``, by their best scale.

    Both are ``(n, size)``, best first.
    """
    (count, n), width, least = distances.shape, lanes(distances), np.finfo(distances.dtype).min
    chosen, values = np.zeros((n, size), np.int64), np.full((n, size), -np.inf, distances.dtype)
    n_groups = min(3 * size + 1, count)
    bounds, maxima = scratch(count * width, distances), scratch(n_groups * width, distances)
    largest = scratch(size * width, distances)
    for row in range(0, n, width):
        maxima[:], largest[:] = -np.inf, -np.inf
        top = group = 0
        for c in range(count):
            m = load_part(distances, c * n + row, n - row)
            value = maximum(_largest_term(m, slopes, intercepts, top) + offsets[c], least)
            store(bounds, c * width, value)
            store(maxima, group * width, maximum(value, load(maxima, group * width)))
            top = top + 1 if top + 1 < len(intercepts) else 0
            group = group + 1 if group + 1 < n_groups else 0
        # The least of the ``size`` largest maxima of groups is a threshold that few others reach.
        for group in range(n_groups):
            value = load(maxima, group * width)
            for at in range(0, min(group + 1, size) * width, width):
                held = load(largest, at)
                store(largest, at, maximum(held, value))
                value = 0.0 - maximum(0.0 - held, 0.0 - value)
        threshold = largest[(size - 1) * width :]
        for j in range(width):
            lowest = threshold[j]
            threshold[j] = lowest - 1e-6 * abs(lowest) - 1e-6 if row + j < n else np.inf
        for c in range(count):
            passed = above(load(bounds, c * width), load(threshold, 0))
            while passed:
                j, passed = lowest_bit(passed), passed & (passed - 1)
                i, at, new = row + j, size - 1, item(bounds, c * width + j)
                if new <= values[i, at]:
                    continue
                while at > 0 and values[i, at - 1] < new:
                    values[i, at], chosen[i, at] = values[i, at - 1], chosen[i, at - 1]
                    at -= 1
                values[i, at], chosen[i, at] = new, c
    return chosen, values
