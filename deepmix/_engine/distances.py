"""Squared Mahalanobis distances from a block of rows to many Gaussians, under symmetries.

A panel of rows is expanded once into its products ``z_i z_j``, ``z_i`` and 1, which the symmetries
share, and one matrix product then scores all components. That cancels for a tight component far
from the centre, so those whose estimated error is past the tolerance are scored from differences.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from deepmix._engine.differences import Differences
from deepmix._engine.products import MAX_PRODUCTS, Terms, product_pairs, terms_of
from deepmix._engine.symmetry import Flips, Symmetries
from deepmix._kernels.switch import use_kernels
from deepmix._spans import TIGHT, spans

# The largest sum of terms allowed in a distance: errors of 1e-10 in float64 and 1e-3 in float32.
_MAX_TERMS = {np.float64: 1e6, np.float32: 2e4}
_GROUP = 240  # components at a time, whose coefficients stay in cache


class _Expansion(NamedTuple):
    centring: np.ndarray  # (2, d): a centre, and ones
    frames: np.ndarray  # (n_cosets, d + 1, d + 1), from centred rows to coordinates
    terms: Terms
    coefficients: np.ndarray  # (k, n_terms)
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
        symmetries: Symmetries,
    ) -> None:
        self.means, self.whiten, self.roots, self.in_float32 = means, whiten, roots, in_float32
        self.symmetries = symmetries

    def __call__(self, X: np.ndarray, some: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Distances ``(n_symmetries, k, n)``, to ``some`` components or all."""
        (n, d), chosen = X.shape, np.arange(len(self.means))[some]
        copies = len(self.symmetries)
        worth_expanding = d * d // 2 <= MAX_PRODUCTS and len(self.means) * copies >= 6
        if not (worth_expanding and use_kernels(n * len(chosen) * copies * d)):
            return self._by_differences(X, some)
        from deepmix._engine.distance_kernels import by_products

        expansion = self._expansion
        coefficients, inaccurate = expansion.coefficients[some], expansion.inaccurate[some]
        X, out = np.ascontiguousarray(X), np.empty((copies, len(chosen), n), coefficients.dtype)
        for at in range(0, len(chosen), _GROUP):
            group = coefficients[at : at + _GROUP]
            if inaccurate.all() or not by_products(X, expansion, group, at, out):
                return self._by_differences(X, some)
        if inaccurate.any():
            out[:, inaccurate] = self._by_differences(X, chosen[inaccurate])
        return out

    def _by_differences(self, X: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        whiten, symmetries = self.whiten[some], self.symmetries
        is_lower = not np.triu(whiten.any(axis=0), 1).any()
        differences = Differences(self.means[some], whiten, lower=is_lower)
        copies = [X] if symmetries.trivial else X @ symmetries.inverses.mT
        return np.stack([differences(rows) for rows in copies])

    @cached_property
    def _expansion(self) -> _Expansion:
        (k, d), roots = self.means.shape, self.roots()
        flips, terms = _plain_terms(d) if self.symmetries.trivial else _terms(self.symmetries)
        basis = _typical_basis(flips, roots)
        centre, undo = self.symmetries.centring(self.means)
        frames = undo[terms.cosets[:, 0]]
        frames[:, :d] = basis @ frames[:, :d]
        back, residuals = np.linalg.inv(basis), (self.means - centre) @ basis.T
        left, right = product_pairs(d, diagonal=False)
        places, twice = left * (d + 1) + right, np.where(left == right, 1.0, 2.0)
        coefficients, sizes = np.empty((k, len(terms.mixes))), np.empty(k)
        for part in spans(k, d * d // 4, TIGHT):
            whiten = self.whiten[part] @ back
            affine = np.concatenate([whiten, -whiten @ residuals[part, :, None]], axis=2)
            forms = affine.mT @ affine
            of_products = forms.reshape(len(forms), -1).take(places, axis=1) * twice
            coefficients[part] = terms.coefficients(of_products)
            spread = residuals[part] ** 2 + ((basis @ roots[part]) ** 2).sum(axis=2)
            sizes[part] = np.einsum("kii,ki->k", forms[:, :d, :d], spread)
        fits_float32 = self.in_float32 and np.abs(coefficients).max() < 1e12
        in_float32 = fits_float32 and np.mean(sizes > _MAX_TERMS[np.float32]) <= 0.1
        dtype = np.float32 if in_float32 else np.float64
        inaccurate = ~(sizes <= _MAX_TERMS[dtype])
        coefficients[inaccurate] = 0
        centring = np.array([centre, np.ones(d)])
        return _Expansion(centring, frames, terms, coefficients.astype(dtype), inaccurate)


def _terms(symmetries: Symmetries) -> tuple[Flips, Terms]:
    return symmetries.flips, terms_of(symmetries.flips)


@cache
def _plain_terms(d: int) -> tuple[Flips, Terms]:
    return _terms(Symmetries(np.eye(d)[None]))


def _typical_basis(flips: Flips, roots: np.ndarray) -> np.ndarray:
    """Whiten by a typical component, as far as the flips and the swap act alike afterwards."""
    some = flips.basis @ roots[:: -(-len(roots) // 16)]
    shapes = some @ some.mT
    sizes = np.log(np.einsum("kii->ki", shapes)).mean(axis=1)
    typical = np.tensordot(np.exp(sizes.mean() - sizes), shapes, axes=1) / len(shapes)
    typical = (typical + flips.swap @ typical @ flips.swap) / 2
    typical *= (flips.parity[:, None] == flips.parity) + 1e-10 * np.eye(len(typical))
    return np.linalg.inv(np.linalg.cholesky(typical).T).T @ flips.basis
