"""Compiled scores and sums over diagonals and scales, in the symbols of `Tables`.

Rows go in *panels*, one to each lane of a vector. The tables are indexed as if flat.
"""

from typing import Any

import numpy as np

from deepmix._engine.distance_kernels import gather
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

_TILE = 64  # rows that use a path's tables while those are in cache
_FLOOR = -40.0  # nats below a row's largest term, from which a term counts as 0


@kernel(inline="always")
def _distances(
    panels: np.ndarray, at: int, tables: Any, path: int, top: int, u: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``u``, and the distance under each diagonal, for the panel that starts ``at``."""
    maps, factors, shifts, noise = tables.maps, tables.factors, tables.shifts, tables.noise
    _, depth, d = maps.shape
    _, count, pitch = factors.shape
    width = lanes(u)
    multiply(maps, (path * depth * d, 1, d), panels, (at, width), u, (0, width), d, depth, False)
    if count == 1:  # It is the identity.
        m = filled(u, 0.0)
        for i in range(d):
            m = m + load(u, i * width) * load(u, i * width)
        store(out, 0, m)
        return
    for j0 in range(0, count, 4):  # A short last group repeats its last diagonal.
        j1, j2, j3 = min(j0 + 1, count - 1), min(j0 + 2, count - 1), min(j0 + 3, count - 1)
        a0, a1 = (top * count + j0) * pitch, (top * count + j1) * pitch
        a2, a3 = (top * count + j2) * pitch, (top * count + j3) * pitch
        m0 = m1 = m2 = m3 = filled(u, 0.0)
        for i in range(d):
            values = load(u, i * width)
            t0 = item(factors, a0 + i) * values - item(shifts, a0 + i)
            m0 = m0 + t0 * t0
            t1 = item(factors, a1 + i) * values - item(shifts, a1 + i)
            m1 = m1 + t1 * t1
            t2 = item(factors, a2 + i) * values - item(shifts, a2 + i)
            m2 = m2 + t2 * t2
            t3 = item(factors, a3 + i) * values - item(shifts, a3 + i)
            m3 = m3 + t3 * t3
        store(out, j0 * width, m0 + item(noise, path * count + j0))
        store(out, j1 * width, m1 + item(noise, path * count + j1))
        store(out, j2 * width, m2 + item(noise, path * count + j2))
        store(out, j3 * width, m3 + item(noise, path * count + j3))


@kernel(inline="always")
def _terms(distances: np.ndarray, tables: Any, top: int, out: np.ndarray) -> Any:
    """Fill ``out`` with each diagonal's log-density at each scale, and return the largest."""
    offsets, slopes, intercepts = tables.offsets, tables.slopes, tables.intercepts
    count, n_scales, width = offsets.shape[1], len(slopes), lanes(out)
    largest = filled(out, -np.inf)
    for j in range(count):
        m, best = load(distances, j * width), filled(out, -np.inf)
        for s in range(n_scales):
            constant = item(offsets, top * count + j) + item(intercepts, top * n_scales + s)
            term = constant + item(slopes, s) * m
            store(out, (j * n_scales + s) * width, term)
            best = maximum(term, best)
        largest = maximum(best, largest)
    return largest


@kernel
def _to_shares(terms: np.ndarray, largest: Any) -> Any:
    """Turn `_terms` into densities over the ``largest``, and return their sum."""
    sums = filled(terms, 0.0)
    for at in range(0, len(terms), lanes(terms)):
        share = exp(load(terms, at) - largest, _FLOOR)
        store(terms, at, share)
        sums = sums + share
    return sums


@kernel
def score_groups(
    Y: np.ndarray, groups: Any, tables: Any, path_offsets: np.ndarray, summed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """That of `Paths.score`. Unless ``summed``, a joint log-density is only its largest term."""
    rows, starts, stride, length = groups
    (n_top, count), depth, width = tables.offsets.shape, Y.shape[1], lanes(Y)
    n_lower = len(path_offsets) // n_top
    panels, u = scratch(_TILE * depth, Y), scratch(depth * width, Y)
    distances, terms = scratch(count * width, Y), scratch(count * len(tables.slopes) * width, Y)
    firsts, joint = np.empty((length, len(rows)), Y.dtype), np.empty((length, len(rows)), Y.dtype)
    for first in range(len(starts) - 1):
        for start in range(starts[first], starts[first + 1], _TILE):
            n = min(_TILE, starts[first + 1] - start)
            gather(Y, rows[start : start + n], tables.frame, width, panels)
            for c in range(length):
                path, at = first + c * stride, c * len(rows) + start
                for j in range(0, n, width):
                    _distances(panels, j * depth, tables, path, path // n_lower, u, distances)
                    value = _terms(distances, tables, path // n_lower, terms)
                    if summed and len(terms) > width:
                        value = value + log(_to_shares(terms, value))
                    store_part(joint, at + j, value + item(path_offsets, path), n - j)
                    store_part(firsts, at + j, load(distances, 0), n - j)
    return firsts, joint


@kernel
def add_sums(Y: np.ndarray, groups: Any, weights: Any, tables: Any, floor: float, out: Any) -> None:
    """That of `DiagonalPaths.sums`, without the shares of a row under ``floor``."""
    (rows, starts, _, _), (counts, moments, slopes, by_scale) = groups, out
    depth, width = Y.shape[1], lanes(Y)
    n_top, count, pitch = tables.factors.shape
    n_scales, n_lower = len(tables.slopes), (len(starts) - 1) // n_top
    panel, u = scratch(depth * width, Y), scratch(depth * width, Y)
    distances, shares = scratch(count * width, Y), scratch(count * n_scales * width, Y)
    scale_sums, own = scratch(2 * n_scales * width, Y), scratch(2 * width, Y)
    U, scores = scratch(width * pitch, Y), scratch(width * pitch, Y)  # a row of each for each lane
    U[depth - 1 :: pitch] = 1
    for path in range(len(starts) - 1):
        top = path // n_lower
        scale_sums[:] = 0
        for start in range(starts[path], starts[path + 1], width):
            n = min(width, starts[path + 1] - start)
            gather(Y, rows[start : start + n], tables.frame, width, panel)
            _distances(panel, 0, tables, path, top, u, distances)
            sums = _to_shares(shares, _terms(distances, tables, top, shares))
            given = load_part(weights, start, n)
            unit = given / maximum(sums, 1.0)  # The sum is 0 for a row that is infinitely far.
            for lane in range(n):
                for i in range(depth - 1):
                    U[np.uint64(lane * pitch + i)] = item(u, i * width + lane)
            scores[:] = 0
            for j in range(count):
                r, w = _add_scales(shares, j, unit, distances, tables.slopes, scale_sums)
                store(own, 0, r)
                store(own, width, w)
                kept = above(r, floor * given)
                while kept:
                    lane, kept = lowest_bit(kept), kept & (kept - 1)
                    weight = item(own, width + lane)
                    counts[0, path, j] += item(own, lane)
                    counts[1, path, j] += weight
                    at = (top * count + j) * pitch
                    _add_row(U, lane * pitch, depth - 1, weight, tables, at, moments, scores)
            for i in range(0, depth, width):
                place = (path * (depth - 1) * pitch + i, pitch)
                multiply(scores, (0, 1, pitch), U, (i, pitch), slopes, place, depth - 1, n, True)
        for s in range(n_scales):
            by_scale[0, top, s] += total(load(scale_sums, 2 * s * width))
            by_scale[1, top, s] += total(load(scale_sums, (2 * s + 1) * width))


@kernel(inline="always")
def _add_scales(
    shares: np.ndarray,
    j: int,
    unit: Any,
    distances: np.ndarray,
    slopes: np.ndarray,
    scale_sums: np.ndarray,
) -> tuple[Any, Any]:
    """Add diagonal ``j`` to the counts and distances of each scale. Return its ``r`` and ``w``."""
    width = lanes(shares)
    r = w = filled(shares, 0.0)
    m = load(distances, j * width)
    for s in range(len(slopes)):
        share = unit * load(shares, (j * len(slopes) + s) * width)
        r = r + share
        w = w + item(slopes, s) * share
        at = 2 * s * width
        store(scale_sums, at, load(scale_sums, at) + share)
        store(scale_sums, at + width, load(scale_sums, at + width) + share * m)
    return r, -2.0 * w


@kernel(inline="always")
def _add_row(
    U: np.ndarray,
    row: int,
    d: int,
    weight: float,
    tables: Any,
    at: int,
    moments: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Add the row that starts at ``row`` to the diagonal that starts ``at``.

    A vector holds columns here, since few diagonals explain any one row.
    """
    squares = moments.size // 2
    for i in range(0, d, lanes(U)):
        factors = load(tables.factors, at + i)
        t = factors * load(U, row + i) - load(tables.shifts, at + i)
        pull = weight * t
        store(moments, at + i, load(moments, at + i) + pull)
        store(moments, squares + at + i, load(moments, squares + at + i) + pull * t)
        store(scores, row + i, load(scores, row + i) + pull * factors)
