"""Compiled squared distances. Rows go in *panels*: one row to each lane of a vector."""

from typing import Any

import numpy as np

from deepmix._engine.products import CHUNK
from deepmix._kernels.compile import kernel
from deepmix._kernels.vectors import (
    above,
    count_bits,
    filled,
    item,
    lanes,
    load,
    multiply,
    scratch,
    store,
    store_part,
    transpose,
)

_PANELS = 4  # that use a matrix while it is in cache
_MAX_SQUARE = 1e24  # of a coordinate in float32. Past it, the products could overflow.


@kernel
def gather(X: np.ndarray, rows: np.ndarray, frame: np.ndarray, width: int, out: Any) -> None:
    """``(X[rows] - frame[0]) * frame[1]``, as panels of so many rows."""
    d = X.shape[1]
    for first in range(0, len(rows), 8):
        some, corner = rows[first : first + 8], first // width * width * d + first % width
        done = d - d % 8 if len(some) == 8 else 0
        for i in range(0, done, 8):
            transpose(X, some, i, frame, out, (corner + i * width, width))
        for i in range(done, d):
            for j in range(len(some)):
                value = (item(X, item(some, j) * d + i) - item(frame, i)) * item(frame, d + i)
                out[np.uint64(corner + i * width + j)] = value


@kernel
def of_all(X: np.ndarray, frame: np.ndarray, gaussians: Any, out: np.ndarray) -> bool:
    """Fill ``out (k, n)``. The ``gaussians`` and the result are as in `_measure`."""
    (n, d), width = X.shape, lanes(out)
    is_diagonal = gaussians[2][1] == 0  # Otherwise a matrix should serve several panels in cache.
    tile = width * min(max(1 if is_diagonal else _PANELS, 128 // d), -(-n // width))
    panels, residuals, rows = scratch(tile * d, out), scratch(width * d, out), np.arange(n)
    finite = True
    for start in range(0, n, tile):
        gather(X, rows[start : start + tile], frame, width, panels)
        for c in range(len(out)):
            finite &= _measure(panels, gaussians, c, residuals, out[c, start : start + tile])
    return finite


@kernel
def of_listed(
    X: np.ndarray, candidates: np.ndarray, frame: np.ndarray, gaussians: Any, out: np.ndarray
) -> bool:
    """As `of_all`, where the mask ``candidates (k, n)`` is true. The others are infinite."""
    (n, d), width = X.shape, lanes(out)
    panel, residuals = scratch(width * d, out), scratch(width * d, out)
    rows, distances = np.empty(n + 1, np.int64), np.empty(width, out.dtype)
    finite = True
    for c in range(len(out)):
        count = np.uint64(0)
        for j in range(n):  # With no branch, which would be mispredicted.
            rows[count] = j
            count += np.uint64(candidates[c, j])
        out[c] = np.inf
        for start in range(0, np.int64(count), width):
            some = rows[start : min(start + width, np.int64(count))]
            gather(X, some, frame, width, panel)
            finite &= _measure(panel, gaussians, c, residuals, distances)
            for j in range(len(some)):
                out[c, some[j]] = distances[j]
    return finite


@kernel
def _measure(panels: np.ndarray, gaussians: Any, c: int, residuals: Any, out: np.ndarray) -> bool:
    """``out = |whiten[c] @ (rows - means[c])|^2``, from `_Tables`. False if float32 overflows."""
    means, whiten, (down, across), lower = gaussians
    d, width, corner = means.shape[1], lanes(out), c * whiten.shape[1]
    finite = True
    for start in range(0, len(out), width):
        sums = filled(out, 0.0)
        for i in range(d):
            residual = load(panels, start * d + i * width) - item(means, c * d + i)
            if across == 0:
                white = residual * item(whiten, corner + i)
                sums = sums + white * white
            else:
                store(residuals, i * width, residual)
        for i in range(d % 4 if across else 0):
            white = filled(out, 0.0)
            for j in range(i + 1 if lower else d):
                entry = item(whiten, corner + i * down + j * across)
                white = white + entry * load(residuals, j * width)
            sums = sums + white * white
        for i in range(d % 4, d if across else 0, 4):  # Four rows of the matrix share each load.
            w0 = w1 = w2 = w3 = filled(out, 0.0)
            for j in range(i + 4 if lower else d):
                residual, at = load(residuals, j * width), corner + i * down + j * across
                w0 = w0 + item(whiten, at) * residual
                w1 = w1 + item(whiten, at + down) * residual
                w2 = w2 + item(whiten, at + 2 * down) * residual
                w3 = w3 + item(whiten, at + 3 * down) * residual
            sums = sums + w0 * w0 + w1 * w1 + w2 * w2 + w3 * w3
        store_part(out, start, sums, len(out) - start)
        finite &= count_bits(above(filled(out, 1e30), sums)) == width
    return finite


@kernel
def by_products(X: np.ndarray, expansion: Any, coefficients: Any, at: int, out: Any) -> bool:
    """Fill ``out (n_symmetries, components, n)`` for the ``coefficients`` of those from ``at`` on,
    or return False if a row is too far out for its type."""
    centring, frames, terms, _, _ = expansion
    (n, d), k, width = X.shape, len(coefficients), lanes(out)
    n_parts, size, pitch = len(terms.signs), (d + 1) * width, (k + 1) * width
    rows, panel, turned, Z = np.arange(n), scratch(size, X), scratch(size, X), scratch(size, out)
    features, parts = scratch(CHUNK * width, out), scratch(n_parts * pitch, out)
    panel[d * width :] = 1
    for start in range(0, n, width):
        gather(X, rows[start : start + width], centring, width, panel)
        for coset in range(len(frames)):
            if not _fill_coordinates(panel, frames[coset], turned, Z):
                return False
            for chunk in range(len(terms.chunks)):
                first, end, part = terms.chunks[chunk]
                _fill_features(Z, terms, first, end, features)
                a, place = (first, len(terms.mixes), 1), (part * pitch, width)
                add = chunk > 0 and terms.chunks[chunk - 1, 2] == part
                multiply(coefficients, a, features, (0, width), parts, place, k, end - first, add)
            for target in range(n_parts):
                for c in range(k):
                    sums = filled(parts, 0.0)
                    for part in range(n_parts):
                        sign = item(terms.signs, target * n_parts + part)
                        sums = sums + sign * load(parts, part * pitch + c * width)
                    own = terms.cosets[coset, target] * out.shape[1] + at + c
                    store_part(out, own * n + start, sums, n - start)
    return True


@kernel
def _fill_coordinates(panel: np.ndarray, frame: np.ndarray, turned: Any, Z: np.ndarray) -> bool:
    """``Z = frame @ panel``, which is taken in float64."""
    depth, width = len(frame), lanes(Z)
    for lane in range(0, width, lanes(panel)):
        at = (lane, width)
        multiply(frame, (0, depth, 1), panel, at, turned, at, depth, depth, False)
    for i in range(0, len(Z), lanes(panel)):
        values = load(turned, i)
        if Z.itemsize == 4 and above(values * values, _MAX_SQUARE):
            return False
        store(Z, i, values)
    return True


@kernel(inline="always")
def _fill_features(Z: np.ndarray, terms: Any, first: int, end: int, out: np.ndarray) -> None:
    """``p + mix q`` of these `Terms`."""
    for term in range(first, end):
        feature, mix = _product(Z, terms.factors, 4 * term), item(terms.mixes, term)
        if mix:
            feature = feature + mix * _product(Z, terms.factors, 4 * term + 2)
        store(out, (term - first) * lanes(Z), feature)


@kernel(inline="always")
def _product(Z: np.ndarray, factors: np.ndarray, at: int) -> Any:
    return load(Z, item(factors, at) * lanes(Z)) * load(Z, item(factors, at + 1) * lanes(Z))
