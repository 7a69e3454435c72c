"""Squared Mahalanobis distances from a block of rows to many Gaussians.

A tile of rows is expanded once into its products ``z_i z_j``, ``z_i`` and 1, and one matrix product
then scores all components. That cancels for a tight component far from the centre, so the error is
estimated for each component, and those past the tolerance are scored from differences.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from deepmix.mixture._engine.posteriors import is_small
from deepmix.mixture._engine.symmetry import Flips, Symmetries

# The largest sum of terms allowed in a distance: errors of 1e-10 in float64 and 1e-3 in float32.
_MAX_TERMS = {np.float64: 1e6, np.float32: 2e4}
_MAX_COORDINATE = 1e12  # Rows further out could overflow float32 products.
MAX_PRODUCTS = 2**16  # of a full covariance: past it, a tile of them outgrows the cache


@cache
def product_pairs(d: int, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which coordinates to multiply. Coordinate ``d`` is 1, and the last product is 1 * 1."""
    if not diagonal:
        left, right = np.triu_indices(d + 1)
        return left.copy(), right.copy()
    return np.r_[:d, : d + 1], np.r_[:d, [d] * (d + 1)]


def tile_rows(n_products: int, itemsize: int = 8) -> int:
    """Rows to expand at once: their products should stay in cache, but fill a matrix product."""
    return max(96, 2**20 // (8 * n_products) // 48 * 48) * 8 // itemsize


class _Expansion(NamedTuple):
    centre: np.ndarray  # (d,)
    frames: np.ndarray | None  # (n_cosets, d + 1, d + 1), from centred rows to coordinates
    left: np.ndarray
    right: np.ndarray
    classes: list[slice]  # the products of each parity
    coefficients: np.ndarray  # (k, n_products)
    inaccurate: np.ndarray  # components to score from differences
    flips: Flips


class Quadratics:
    """Distances to Gaussians ``N(means, roots roots^T)``, where ``whiten`` inverts ``roots``.

    Both are ``(k, d, d)``, or ``(k, d)`` if diagonal. Only large blocks need the roots.
    """

    def __init__(
        self,
        means: np.ndarray,
        whiten: np.ndarray,
        roots: Callable[[], np.ndarray],
        in_float32: bool,
        symmetries: Symmetries | None = None,
    ) -> None:
        self.means, self.whiten, self.roots, self.in_float32 = means, whiten, roots, in_float32
        self.symmetries = None if symmetries is None or symmetries.trivial else symmetries
        self.diagonal = whiten.ndim == 2

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Distances ``(n_symmetries, k, n)``."""
        (n, d), k = X.shape, len(self.means)
        copies = len(self.symmetries) if self.symmetries else 1
        expandable = self.diagonal or (d * d // 2 <= MAX_PRODUCTS and k * copies >= 3)
        if expandable and not is_small(n, k * copies, d):
            expansion = self._expansion
            out = np.empty((copies, k, n), expansion.coefficients.dtype)
            if len(expansion.inaccurate) < k and self._by_products(X, expansion, out):
                if len(expansion.inaccurate):
                    out[:, expansion.inaccurate] = self._by_differences(X, expansion.inaccurate)
                return out
        return self._by_differences(X, np.arange(k))

    def _by_differences(self, X: np.ndarray, components: np.ndarray) -> np.ndarray:
        copies = self.symmetries.undo(X) if self.symmetries else X[None]
        out = np.empty((len(copies), len(components), len(X)))
        tile = max(256, 2**15 // X.shape[1])
        at_once = max(1, 2**15 // (min(tile, len(X)) * X.shape[1]))
        for rows, target in zip(copies, out, strict=True):
            for start in range(0, len(X), tile):
                columns = np.ascontiguousarray(rows[start : start + tile].T)
                for first in range(0, len(components), at_once):
                    some = components[first : first + at_once]
                    gaps = columns - self.means[some, :, None]
                    whiten = self.whiten[some]
                    gaps = whiten[:, :, None] * gaps if self.diagonal else whiten @ gaps
                    place = target[first : first + at_once, start : start + tile]
                    np.einsum("kin,kin->kn", gaps, gaps, out=place)
        return out

    def _by_products(self, X: np.ndarray, expansion: _Expansion, out: np.ndarray) -> bool:
        """Fill ``out``, or return False if a row is too far out for this method."""
        from deepmix.mixture._engine import kernels

        centre, frames, left, right, classes, coefficients, _, flips = expansion
        tile, k = tile_rows(len(left), out.itemsize), len(coefficients)
        buffer = np.empty(len(left) * tile, out.dtype)
        for start in range(0, len(X), tile):
            columns = kernels.centred_columns(X[start : start + tile], centre)
            n = columns.shape[1]
            features = buffer[: len(left) * n].reshape(-1, n)
            for index, coset in enumerate(flips.cosets):
                Z = columns if frames is None else frames[index] @ columns
                if out.dtype == np.float32 and np.abs(Z).max() > _MAX_COORDINATE:
                    return False
                kernels.products(Z.astype(out.dtype, copy=False), left, right, features)
                if len(coset) == 1:
                    np.matmul(coefficients, features, out=out[coset[0], :, start : start + n])
                    continue
                parts = np.empty((len(coset), k, n), out.dtype)
                for part, span in zip(parts, classes, strict=True):
                    np.matmul(coefficients[:, span], features[span], out=part)
                kernels.signed_sums(parts, flips.signs.astype(out.dtype), coset, out, start)
        return True

    @cached_property
    def _expansion(self) -> _Expansion:
        k, d = self.means.shape
        flips = self.symmetries.flips if self.symmetries else _no_flips(d, self.diagonal)
        left, right = product_pairs(d, self.diagonal)
        parity = np.append(flips.parity, 0)
        order = np.argsort(parity[left] ^ parity[right], kind="stable")
        left, right = left[order], right[order]
        edges = np.searchsorted(parity[left] ^ parity[right], np.arange(len(flips.signs) + 1))
        classes = [slice(a, b) for a, b in zip(edges, edges[1:], strict=False)]
        centre = np.median(self.means, axis=0)
        if self.diagonal:
            frames, gaps, precisions = None, self.means - centre, self.whiten**2
            constants = (precisions * gaps**2).sum(axis=1)
            coefficients = np.column_stack([precisions, -2 * precisions * gaps, constants])
            terms = d + constants
            fits_float32 = bool(precisions.min() > 1e-12 and precisions.max() < 1e12)
        else:
            centre, frames, coefficients, terms = self._full_expansion(flips, centre, left, right)
            fits_float32 = bool(np.abs(coefficients).max() < 1e12)
        in_float32 = (
            self.in_float32 and fits_float32 and np.mean(terms > _MAX_TERMS[np.float32]) <= 0.1
        )
        dtype = np.float32 if in_float32 else np.float64
        inaccurate = np.flatnonzero(~(terms <= _MAX_TERMS[dtype]))
        coefficients[inaccurate] = 0
        coefficients = coefficients.astype(dtype, copy=False)
        return _Expansion(centre, frames, left, right, classes, coefficients, inaccurate, flips)

    def _full_expansion(
        self, flips: Flips, centre: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Whiten by a typical component, as far as that keeps each coordinate's parity."""
        k, d = self.means.shape
        roots = self.roots()
        some = flips.basis @ roots[:: -(-k // 16)]
        shapes = some @ some.mT
        sizes = np.log(np.einsum("kii->ki", shapes)).mean(axis=1)
        typical = np.tensordot(np.exp(sizes.mean() - sizes), shapes, axes=1) / len(shapes)
        typical *= (flips.parity[:, None] == flips.parity) + 1e-10 * np.eye(d)
        basis = np.linalg.inv(np.linalg.cholesky(typical).T).T @ flips.basis
        back = np.linalg.inv(basis)
        frames = np.zeros((len(flips.cosets), d + 1, d + 1))
        frames[:, d, d] = 1
        if self.symmetries:  # The centre must be one that no flip moves.
            origin = np.where(flips.parity == 0, basis @ centre, 0.0)
            frames[:, :d, :d] = basis @ self.symmetries.inverses[flips.cosets[:, 0]]
            frames[:, :d, d] = -origin
            gaps, centre = self.means @ basis.T - origin, np.zeros(d)
        else:
            frames[:, :d, :d] = basis
            gaps = (self.means - centre) @ basis.T
        coefficients, terms = np.empty((k, len(left))), np.empty(k)
        places, twice = left * (d + 1) + right, np.where(left == right, 1.0, 2.0)
        at_once = max(1, 2**16 // (d * d))
        for start in range(0, k, at_once):
            part = slice(start, start + at_once)
            whiten = self.whiten[part] @ back
            affine = np.concatenate([whiten, -whiten @ gaps[part, :, None]], axis=2)
            forms = affine.mT @ affine
            coefficients[part] = forms.reshape(len(forms), -1)[:, places] * twice
            spread = gaps[part] ** 2 + ((basis @ roots[part]) ** 2).sum(axis=2)
            terms[part] = np.einsum("kii,ki->k", forms[:, :d, :d], spread)
        return centre, frames, coefficients, terms


def _no_flips(d: int, diagonal: bool) -> Flips:
    basis = np.eye(0 if diagonal else d)  # Diagonal models may be very wide, and need no basis.
    return Flips(basis, np.zeros(d, int), np.zeros((1, 1), int), np.ones((1, 1)))
