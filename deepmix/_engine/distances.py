"""Squared Mahalanobis distances from a block of rows to many Gaussians, under symmetries.

A panel of rows is expanded once into its products ``z_i z_j``, ``z_i`` and 1, which the symmetries
share, and one matrix product then scores all components. That cancels for a tight component far
from the centre, so those whose estimated error is past the tolerance are scored from differences.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deepmix._engine.differences import Differences
from deepmix._engine.products import MAX_PRODUCTS, Terms, plain_terms, product_pairs, terms_of
from deepmix._engine.symmetry import Flips, Symmetries
from deepmix._kernels.switch import use_kernels

# The largest sum of terms allowed in a distance: errors of 1e-10 in float64 and 1e-3 in float32.
_MAX_TERMS = {np.float64: 1e6, np.float32: 2e4}


class _Expansion(NamedTuple):
    centring: np.ndarray  # (2, d): a centre, and ones
    frames: np.ndarray  # (n_cosets, d + 1, d + 1), from centred rows to coordinates
    terms: Terms
    coefficients: np.ndarray  # (n_chunks, k, terms of a chunk)
    inaccurate: np.ndarray  # (k,): the components to score from differences


class Quadratics:
    """Distances to Gaussians ``N(means, roots roots^T)``, where ``whiten`` inverts ``roots``.

    Both are ``(k, d, d)``. Only large blocks need the roots.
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

    def __call__(self, X: np.ndarray, some: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Distances ``(n_symmetries, k, n)``, to ``some`` components or all."""
        (n, d), chosen = X.shape, np.arange(len(self.means))[some]
        copies = len(self.symmetries) if self.symmetries else 1
        worth_expanding = d * d // 2 <= MAX_PRODUCTS and len(self.means) * copies >= 6
        if not (worth_expanding and use_kernels(n * len(chosen) * copies * d)):
            return self._by_differences(X, some)
        from deepmix._engine.distance_kernels import by_products

        centring, frames, terms, coefficients, inaccurate = self._expansion
        if not np.array_equal(chosen, np.arange(len(self.means))):
            coefficients, inaccurate = coefficients.take(chosen, axis=1), inaccurate[chosen]
        X, out = np.ascontiguousarray(X), np.empty((copies, len(chosen), n), coefficients.dtype)
        if inaccurate.all() or not by_products(X, centring, frames, terms, coefficients, out):
            return self._by_differences(X, some)
        if inaccurate.any():
            out[:, inaccurate] = self._by_differences(X, chosen[inaccurate])
        return out

    def _by_differences(self, X: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        differences = Differences(self.means[some], self.whiten[some], lower=self._is_lower)
        copies = self.symmetries.undo(X) if self.symmetries else X[None]
        return np.stack([differences(rows) for rows in copies])

    @cached_property
    def _is_lower(self) -> bool:
        return not np.triu(self.whiten.any(axis=0), 1).any()

    @cached_property
    def _expansion(self) -> _Expansion:
        if self.symmetries:
            flips, terms = self.symmetries.flips, terms_of(self.symmetries.flips)
        else:
            flips, terms = plain_terms(self.means.shape[1])
        centre = np.median(self.means, axis=0)
        centre, frames, coefficients, sizes = self._full_expansion(flips, terms.cosets, centre)
        fits_float32 = self.in_float32 and np.abs(coefficients).max() < 1e12
        in_float32 = fits_float32 and np.mean(sizes > _MAX_TERMS[np.float32]) <= 0.1
        dtype = np.float32 if in_float32 else np.float64
        inaccurate = ~(sizes <= _MAX_TERMS[dtype])
        coefficients[inaccurate] = 0
        centring = np.array([centre, np.ones_like(centre)])
        return _Expansion(centring, frames, terms, terms.pack(coefficients, dtype), inaccurate)

    def _full_expansion(
        self, flips: Flips, cosets: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Whiten by a typical component, as far as that keeps each coordinate's parity."""
        (k, d), roots = self.means.shape, self.roots()
        left, right = product_pairs(d, diagonal=False)
        swap = np.eye(d) if flips.swap is None else flips.swap
        some = flips.basis @ roots[:: -(-k // 16)]
        shapes = some @ some.mT
        sizes = np.log(np.einsum("kii->ki", shapes)).mean(axis=1)
        typical = np.tensordot(np.exp(sizes.mean() - sizes), shapes, axes=1) / len(shapes)
        typical = (typical + swap @ typical @ swap) / 2
        typical *= (flips.parity[:, None] == flips.parity) + 1e-10 * np.eye(d)
        basis = np.linalg.inv(np.linalg.cholesky(typical).T).T @ flips.basis
        back = np.linalg.inv(basis)
        frames = np.zeros((len(cosets), d + 1, d + 1))
        frames[:, d, d] = 1
        if self.symmetries:  # The centre must be one that no flip or swap moves.
            origin = np.where(flips.parity == 0, basis @ centre, 0.0)
            origin = (origin + swap @ origin) / 2
            frames[:, :d, :d] = basis @ self.symmetries.inverses[cosets[:, 0]]
            frames[:, :d, d] = -origin
            residuals, centre = self.means @ basis.T - origin, np.zeros(d)
        else:
            frames[:, :d, :d] = basis
            residuals = (self.means - centre) @ basis.T
        coefficients, sums = np.empty((k, len(left))), np.empty(k)
        places, twice = left * (d + 1) + right, np.where(left == right, 1.0, 2.0)
        at_once = max(1, 2**16 // (d * d))
        for start in range(0, k, at_once):
            part = slice(start, start + at_once)
            whiten = self.whiten[part] @ back
            affine = np.concatenate([whiten, -whiten @ residuals[part, :, None]], axis=2)
            forms = affine.mT @ affine
            coefficients[part] = forms.reshape(len(forms), -1)[:, places] * twice
            spread = residuals[part] ** 2 + ((basis @ roots[part]) ** 2).sum(axis=2)
            sums[part] = np.einsum("kii,ki->k", forms[:, :d, :d], spread)
        return centre, frames, coefficients, sums
