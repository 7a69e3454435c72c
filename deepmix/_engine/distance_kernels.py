"""Compiled squared distances. Rows go in *panels*: one row to each lane of a vector."""

from typing import Any

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix._kernels.vectors import (
    above,
    filled,
    item,
    lanes,
    load,
    multiply,
    scratch,
    store,
    store_part,
)

_GROUP = 192  # components at a time, whose coefficients for one chunk of terms stay in cache
_PANELS = 4  # that use them while they are there
_MAX_SQUARE = 1e24  # of a coordinate in float32. Past it, the products could overflow.


@kernel
def _columns(X: np.ndarray, centre: np.ndarray, width: int, out: np.ndarray) -> None:
    """``(X - centre).T``, in rows of that ``width``."""
    n, d = X.shape
    for first in range(0, d, 64):
        for j in range(n):
            for i in range(first, min(first + 64, d)):
                out[np.uint64(i * width + j)] = item(X, j * d + i) - item(centre, i)


@kernel(inline="always")
def _product(Z: np.ndarray, z: int, factors: np.ndarray, at: int) -> Any:
    return load(Z, z + item(factors, at) * lanes(Z)) * load(Z, z + item(factors, at + 1) * lanes(Z))


@kernel
def by_products(
    X: np.ndarray,
    centre: np.ndarray,
    frames: np.ndarray,
    factors: np.ndarray,
    mixes: np.ndarray,
    chunks: np.ndarray,
    signs: np.ndarray,
    cosets: np.ndarray,
    coefficients: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Fill ``out (n_symmetries, k, n)``, or return False if a row is too far out for its type.

    The arguments are fields of an `_Expansion` and of its `Terms`.
    """
    (n, d), (_, k, depth), width = X.shape, coefficients.shape, lanes(out)
    size, n_parts, n_groups = (d + 1) * width, len(signs), -(-k // _GROUP)
    group, n_panels = 6 * -(-k // (6 * n_groups)), _PANELS if k * len(chunks) > _GROUP else 1
    columns, turned = scratch(size, X), scratch(size if len(frames) else 0, X)
    columns[d * width :] = 1
    Z, features = scratch(n_panels * len(cosets) * size, out), scratch(depth * width, out)
    pitch = (group + 1) * width
    parts = scratch(n_panels * len(cosets) * n_parts * pitch, out)
    for start in range(0, n, n_panels * width):
        count = min(n_panels, -(-(n - start) // width))
        for panel in range(count):
            row = start + panel * width
            _columns(X[row : row + width], centre, width, columns)
            for coset in range(len(cosets)):
                source, z = turned if len(frames) else columns, (panel * len(cosets) + coset) * size
                if len(frames):
                    frame = (coset * (d + 1) ** 2, d + 1, 1)
                    for half in range(0, width, lanes(X)):
                        at = (half, width)
                        multiply(frames, frame, columns, at, turned, at, d + 1, d + 1, False)
                for i in range(0, size, lanes(X)):
                    values = load(source, i)
                    if out.itemsize == 4 and above(values * values, _MAX_SQUARE):
                        return False
                    store(Z, z + i, values)
        for first in range(0, k, group):
            m = min(group, k - first)
            for chunk in range(len(chunks)):
                terms, part = chunks[chunk, 0], chunks[chunk, 1]
                a, add = ((chunk * k + first) * depth, depth, 1), chunk > 0
                add = add and chunks[chunk - 1, 1] == part
                for task in range(count * len(cosets)):
                    for f in range(terms):
                        term = chunk * depth + f
                        feature = _product(Z, task * size, factors, 4 * term)
                        if item(mixes, term):
                            other = _product(Z, task * size, factors, 4 * term + 2)
                            feature = feature + item(mixes, term) * other
                        store(features, f * width, feature)
                    place = ((task * n_parts + part) * pitch, width)
                    multiply(coefficients, a, features, (0, width), parts, place, m, terms, add)
            for task in range(count * len(cosets)):
                coset, row = task % len(cosets), start + task // len(cosets) * width
                for c in range(m):
                    for target in range(n_parts):
                        sums = filled(out, 0.0)
                        for part in range(n_parts):
                            at = (task * n_parts + part) * pitch + c * width
                            sums = sums + item(signs, target * n_parts + part) * load(parts, at)
                        at = (cosets[coset, target] * k + first + c) * n + row
                        store_part(out, at, sums, n - row)
    return True


@kernel
def by_differences(X: np.ndarray, means: np.ndarray, whiten: np.ndarray, out: np.ndarray) -> None:
    """``out[c] = |whiten[c] @ (X - means[c])|^2``. A last axis of 1 makes ``whiten`` a diagonal."""
    (n, d), width, diagonal = X.shape, lanes(X), whiten.shape[2] == 1
    columns, origin = scratch(d * width, X), np.zeros(d)
    residuals, white = scratch(0 if diagonal else d * width, X), scratch(6 * width, X)
    ends = np.zeros((len(means), d // 6 + 1), np.int64)  # Six rows hold only zeros from there on.
    for c in range(0 if diagonal else len(means)):
        for i in range(d):
            for end in range(d, ends[c, i // 6], -1):
                if whiten[c, i, end - 1] != 0:
                    ends[c, i // 6] = end
                    break
    for row in range(0, n, width):
        _columns(X[row : row + width], origin, width, columns)
        for c in range(len(means)):
            sums = filled(X, 0.0)
            for i in range(d):
                residual = load(columns, i * width) - item(means, c * d + i)
                if diagonal:
                    residual = residual * item(whiten, c * d + i)
                    sums = sums + residual * residual
                else:
                    store(residuals, i * width, residual)
            for i in range(0, 0 if diagonal else d, 6):
                m, at = min(6, d - i), (0, width)
                multiply(
                    whiten,
                    ((c * d + i) * d, d, 1),
                    residuals,
                    at,
                    white,
                    at,
                    m,
                    ends[c, i // 6],
                    False,
                )
                for j in range(m):
                    sums = sums + load(white, j * width) * load(white, j * width)
            store_part(out, c * n + row, sums, n - row)
