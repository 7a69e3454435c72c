"""Tables that score rows under the paths of a Deep GMM.

A *code* names a symmetry and a path: ``symmetry * n_paths + path``. Scales are summed out.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from deepmix.mixture._deep import path_kernels as kernels
from deepmix.mixture._deep.layers import Layers, chunks
from deepmix.mixture._engine.distances import Quadratics
from deepmix.mixture._engine.moments import group_by
from deepmix.mixture._engine.posteriors import log_of


class Trial(NamedTuple):
    """Candidates for each row, all of shape ``(n_candidates, n)``."""

    codes: np.ndarray
    distances: np.ndarray
    joint: np.ndarray  # log p(row, code)


class Paths:
    """``noise`` is the variance that training adds to each column. Its expected cost is taken off
    each path's score, which makes regularised EM an exact ascent.
    """

    def __init__(self, model: Layers, in_float32: bool, noise: np.ndarray | None = None) -> None:
        self.model, self.in_float32 = model, in_float32
        self.count, d = model.weights.size, model.n_features
        self.n_lower = self.count // model.sizes[0]
        self.means = model.path_means()
        lower = model.lower_maps()[0]
        self._inverses = np.linalg.inv(model.matrices[0]), np.linalg.inv(lower)
        log_dets = np.linalg.slogdet(model.matrices[0])[1][:, None] + np.linalg.slogdet(lower)[1]
        offsets = log_of(model.weights.ravel()) - log_dets.ravel() - d / 2 * np.log(2 * np.pi)
        self.noise_costs = np.zeros(self.count)
        if noise is not None:
            top, below = self._inverses
            spreads = ((below * noise) @ below.mT).reshape(self.n_lower, -1)
            self.noise_costs = 0.5 * ((top.mT @ top).reshape(len(top), -1) @ spreads.T).ravel()
            offsets -= self.noise_costs
        stretches = np.linalg.slogdet(model.symmetries.matrices)[1]
        self._symmetry_offsets = log_of(model.symmetry_weights) - stretches
        self.offsets = (self._symmetry_offsets[:, None] + offsets).ravel()
        self.tops = np.arange(len(self.offsets)) % self.count // self.n_lower
        self.slopes = -0.5 / model.scales**2
        self.intercepts = log_of(model.scale_weights) - d * np.log(model.scales)

    def all(self, X: np.ndarray, margin: float) -> Trial:
        """Every code. Values within ``margin`` of a row's best are exact, the rest lower bounds."""
        distances = self._quadratics(X).reshape(-1, len(X))
        joint = kernels.dense_joint(distances, *self._tables(margin))
        codes = np.broadcast_to(np.arange(len(joint))[:, None], joint.shape)
        return Trial(codes, distances, joint)

    def listed(self, codes: np.ndarray, distances: np.ndarray, margin: float, period: int) -> Trial:
        """Each row's own candidates, whose top nodes repeat with that ``period``."""
        joint = kernels.listed_joint(distances, codes, period, *self._tables(margin))
        return Trial(codes, distances, joint)

    def rank(self, X: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The first codes ``(size, n)`` under each row's best summaries, and the distances to them.

        A summary is one Gaussian for a top node and a symmetry, with the moments of its paths.
        """
        quadratics, offsets = self._summaries
        size, at_once = min(size, len(offsets)), dense_rows(len(offsets))
        chosen, distances = np.empty((size, len(X)), np.int64), np.empty((size, len(X)))
        for start in range(0, len(X), at_once):
            span = slice(start, start + at_once)
            every = quadratics(X[span]).reshape(len(offsets), -1)
            chosen[:, span] = kernels.rank(every, offsets, self.slopes, self.intercepts, size).T
            distances[:, span] = np.take_along_axis(every, chosen[:, span], axis=0)
        return chosen * self.n_lower, distances

    def copies(self, X: np.ndarray) -> np.ndarray:
        """What ``sweep`` reads: the centred rows before each symmetry, ``(n_symmetries, n, d)``."""
        centre, whiten, _ = self._maps
        symmetries = self.model.symmetries
        if symmetries.trivial:
            return (X - centre).astype(whiten.dtype, copy=False)[None]
        Y = np.empty((len(symmetries), *X.shape), whiten.dtype)
        for out, matrix, inverse in zip(Y, symmetries.matrices, symmetries.inverses, strict=True):
            np.matmul((X - matrix @ centre).astype(Y.dtype), inverse.T.astype(Y.dtype), out=out)
        return Y

    def sweep(
        self, Y: np.ndarray, rows: np.ndarray, firsts: np.ndarray, stride: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Codes ``firsts + stride * range(count)`` and their distances, ``(count, len(rows))``."""
        _, whiten, shifts = self._maps
        symmetry, paths = np.divmod(firsts, self.count)
        sources, flat = symmetry * Y.shape[1] + rows, Y.reshape(-1, Y.shape[2])
        order, starts = group_by(paths, self.count)
        distances = kernels.sweep(flat, sources, order, starts, stride, count, whiten, shifts)
        return firsts + stride * np.arange(count)[:, None], distances

    def _tables(self, margin: float) -> tuple:
        margin += np.log(len(self.slopes))
        return self.offsets, self.tops, self.slopes, self.intercepts, margin

    def _whiten(self, dtype: type[np.floating]) -> np.ndarray:
        top, lower = (inverse.astype(dtype) for inverse in self._inverses)
        return (top[:, None] @ lower).reshape(self.count, *top.shape[1:])

    @cached_property
    def _quadratics(self) -> Quadratics:
        model, whiten = self.model, self._whiten(np.float64)
        return Quadratics(self.means, whiten, model.path_roots, self.in_float32, model.symmetries)

    @cached_property
    def _maps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A centre, and the affine map from rows about it to each path's white space."""
        centre, (top, lower) = np.median(self.means, axis=0), self._inverses
        gaps = (self.means - centre).reshape(len(top), len(lower), -1, 1)
        shifts = (top[:, None] @ (lower @ gaps)).reshape(self.count, -1)
        sizes = np.abs(top).max(axis=2)
        fits = np.abs(shifts).max() < 100 and sizes.min() > 1e-12 and sizes.max() < 1e12
        dtype = np.float32 if self.in_float32 and fits else np.float64
        return centre, self._whiten(dtype), shifts.astype(dtype)

    @cached_property
    def _summaries(self) -> tuple[Quadratics, np.ndarray]:
        model, d = self.model, self.model.n_features
        weights, lower = model.node_weights(0), model.lower_maps()[0]
        shares = model.weights.reshape(len(weights), -1) / weights[:, None]
        each = self.means.reshape(*shares.shape, d)
        means = np.einsum("nq,nqi->ni", shares, each)
        gaps = (each - means[:, None]) * np.sqrt(shares)[:, :, None]
        covariances = gaps.mT @ gaps
        across = np.ascontiguousarray(lower.transpose(1, 0, 2)).reshape(-1, d)
        for part in chunks(len(weights), lower.size):
            roots = (across @ model.matrices[0][part]).reshape(-1, d, len(lower), d)
            roots *= np.sqrt(shares[part])[:, None, :, None]
            roots = roots.reshape(len(roots), d, -1)
            covariances[part] += roots @ roots.mT
        roots = np.linalg.cholesky(covariances * (1 + 1e-13 * np.eye(d)))
        offsets = np.log(weights) - np.log(np.einsum("nii->ni", roots)).sum(axis=1)
        whiten = np.linalg.inv(roots.mT).mT
        quadratics = Quadratics(means, whiten, lambda: roots, self.in_float32, model.symmetries)
        return quadratics, (self._symmetry_offsets[:, None] + offsets).ravel()


def dense_rows(n_codes: int) -> int:
    """Rows to score against all codes at once."""
    least = 192 if n_codes <= 2**16 else 96 if n_codes <= 2**17 else 48
    return int(np.clip(2**18 // n_codes, least, 8192))
