"""Tables that score rows under the paths of a Deep GMM.

A *code* names a symmetry and a path: ``symmetry * n_paths + path``. Scales are summed out.
"""

from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from deepmix._kernels.switch import use_kernels
from deepmix.mixture._covariance.triangles import inverse_lower
from deepmix.mixture._deep.layers import Layers, chunks
from deepmix.mixture._engine.distances import Quadratics
from deepmix.mixture._engine.moments import group_by
from deepmix.mixture._engine.posteriors import log_of, softmax


class Trial(NamedTuple):
    """Candidates for each row, all of shape ``(n_candidates, n)``."""

    codes: np.ndarray
    distances: np.ndarray
    joint: np.ndarray  # log p(row, code)


class Paths:
    """``noise`` is the variance that training adds to each column. Its expected cost is taken off
    each path's score, which makes regularised EM an exact ascent.
    """

    triangular = False  # Whether to rotate the paths' maps, which is slow, so that sweeps are fast.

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
        self._path_offsets = offsets
        self.offsets = (self._symmetry_offsets[:, None] + offsets).ravel()
        self.tops = np.arange(len(self.offsets)) % self.count // self.n_lower
        self.slopes = -0.5 / model.scales**2
        self.intercepts = log_of(model.scale_weights) - d * np.log(model.scales)

    def all(self, X: np.ndarray, margin: float) -> Trial:
        """Every code. Values within ``margin`` of a row's best are exact, the rest lower bounds."""
        distances = self._quadratics(X).reshape(-1, len(X))
        codes = np.broadcast_to(np.arange(len(distances))[:, None], distances.shape)
        if not use_kernels(len(X) * len(distances) * max(len(self.slopes), X.shape[1])):
            joint = self.over_scales(distances.ravel(), self.tops.repeat(len(X)))[1]
            return Trial(codes, distances, joint.reshape(codes.shape) + self.offsets[:, None])
        from deepmix.mixture._deep.path_kernels import dense_joint

        tables = self.offsets, self.n_lower, self.slopes, self.intercepts
        margin += np.log(len(self.slopes))
        return Trial(codes, distances, dense_joint(distances, *tables, margin))

    def over_scales(self, distances: np.ndarray, tops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For distances under these top nodes: the scales' posteriors, and the log of their sum."""
        terms = self.intercepts.T.take(tops, axis=1) + self.slopes[:, None] * distances
        return (np.ones_like(terms), terms[0]) if len(terms) == 1 else softmax(terms, floor=-40.0)

    def rank(
        self, X: np.ndarray, size: int, reach: float = np.inf, nodes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first codes under each row's best summaries, and their rough values: ``(size, n)``.

        Only those of the top ``nodes`` take part, if any are given. A summary that is over
        ``reach`` nats below the best gets a value of -inf.
        """
        from deepmix.mixture._deep.path_kernels import rank

        quadratics, offsets = self.summaries
        nodes = np.arange(offsets.shape[1]) if nodes is None else nodes
        places = (offsets.shape[1] * np.arange(len(offsets))[:, None] + nodes).ravel()
        tables = offsets.ravel()[places], self.slopes, self.intercepts[nodes]
        size, at_once = min(size, len(places)), dense_rows(len(places))
        chosen, values = np.empty((size, len(X)), np.int64), np.empty((size, len(X)))
        for start in range(0, len(X), at_once):
            span = slice(start, start + at_once)
            found = rank(quadratics(X[span], nodes).reshape(len(places), -1), *tables, size, reach)
            chosen[:, span], values[:, span] = (array.T for array in found)
        return places[chosen] * self.n_lower, values

    def copies(self, X: np.ndarray) -> np.ndarray:
        """What ``sweep`` reads, ``(n, n_symmetries, d + 1)``: the centred rows before each
        symmetry, and then a 1."""
        Y, undo = self._centred(X), self._maps[1]
        return (Y if self.model.symmetries.trivial else Y @ undo).reshape(len(X), -1, Y.shape[1])

    def sweep(
        self, Y: np.ndarray, rows: np.ndarray, firsts: np.ndarray, stride: int, count: int
    ) -> Trial:
        """The codes ``firsts + stride * range(count)`` for these rows of the `copies` ``Y``."""
        symmetry, paths = np.divmod(firsts, self.count)
        return self._sweep(Y, rows * Y.shape[1] + symmetry, paths, firsts, stride, count)

    def sweep_under(self, X: np.ndarray, firsts: np.ndarray, wanted: np.ndarray) -> Trial:
        """Every path under the summaries ``firsts``, which is ``(size, n)``. Those that are not
        ``wanted`` get a density of 0."""
        Y, places = self._some_copies(X, firsts, wanted)
        keys = np.where(wanted, firsts % self.count, self.count)
        return self._sweep(Y, places.flatten(), keys.ravel(), firsts.ravel(), 1, self.n_lower)

    def _sweep(
        self,
        Y: np.ndarray,
        places: np.ndarray,
        keys: np.ndarray,
        firsts: np.ndarray,
        stride: int,
        count: int,
    ) -> Trial:
        """Each first code has the place of its copy in ``Y``, and a key: its path, or the count of
        paths if it is to be skipped."""
        from deepmix.mixture._deep.path_kernels import sweep

        items = places, *group_by(keys, self.count + 1)
        distances = np.zeros((len(firsts), count), Y.dtype)
        joint = np.full_like(distances, -np.inf)
        tables = self._maps[2], self.triangular, self._path_offsets, self.slopes, self.intercepts
        sweep(Y, *items, stride, *tables, distances, joint)
        offsets = self._symmetry_offsets[firsts // self.count]
        joint = np.add(joint.T, offsets, dtype=Y.dtype, order="C")
        return Trial(firsts + stride * np.arange(count)[:, None], distances.T, joint)

    def _some_copies(
        self, X: np.ndarray, firsts: np.ndarray, wanted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Only the `copies` that the ``wanted`` codes ``(size, n)`` need, as ``(m, 1, d + 1)``,
        and the place of each code's own among them."""
        Y, rows = self._centred(X), np.broadcast_to(np.arange(len(X)), firsts.shape)
        if self.model.symmetries.trivial:
            return Y[:, None], rows
        keys = firsts // self.count * len(X) + rows
        used = np.zeros((len(self.model.symmetries), len(X)), bool)
        used.ravel()[keys[wanted]] = True
        ends = np.cumsum(used.sum(axis=1))
        out = np.empty((ends[-1], Y.shape[1]), Y.dtype)
        undo = np.hsplit(self._maps[1], len(used))
        for mask, matrix, part in zip(used, undo, np.split(out, ends[:-1]), strict=True):
            np.matmul(Y.compress(mask, axis=0), matrix, out=part)
        return out[:, None], np.cumsum(used)[keys] - 1

    def _centred(self, X: np.ndarray) -> np.ndarray:
        centre, _, maps = self._maps
        Y = np.ones((len(X), X.shape[1] + 1), maps.dtype)
        np.subtract(X, centre, out=Y[:, :-1])
        return Y

    @cached_property
    def _quadratics(self) -> Quadratics:
        model, (top, lower) = self.model, self._inverses
        whiten = (top[:, None] @ lower).reshape(self.count, *top.shape[1:])
        return Quadratics(self.means, whiten, model.path_roots, self.in_float32, model.symmetries)

    @cached_property
    def _maps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A centre, and what multiplies ``(row - centre, 1)``: to undo all symmetries, and then
        to reach each path's white space."""
        from deepmix._kernels.vectors import padded, scratch

        (top, lower), symmetries, d = self._inverses, self.model.symmetries, self.model.n_features
        centre = symmetries.matrices.mean(axis=0) @ np.median(self.means, axis=0)
        undo = np.zeros((d + 1, len(symmetries), d + 1))
        undo[:d, :, :d], undo[d, :, d] = symmetries.inverses.transpose(2, 0, 1), 1
        undo[d, :, :d] = symmetries.inverses @ centre - centre  # 0, if they are a group
        gaps = (self.means - centre).reshape(len(top), len(lower), d, 1)
        shifts = (top[:, None] @ (lower @ gaps))[..., 0]
        sizes = np.abs(top).max(axis=2)
        furthest = max(np.abs(shifts).max(), np.abs(top @ undo[d, :, :d].T).max())
        fits = furthest < 100 and sizes.min() > 1e-12 and sizes.max() < 1e12
        dtype = np.float32 if self.in_float32 and fits else np.float64
        shape = (len(top), len(lower), d + 1, padded(d, dtype))
        maps = scratch(prod(shape), np.empty(0, dtype)).reshape(shape)
        np.matmul(lower.mT.astype(dtype), top.mT[:, None].astype(dtype), out=maps[:, :, :d, :d])
        maps[:, :, d, :d] = -shifts
        for node in range(len(top) if self.triangular else 0):
            affine = np.concatenate([top[node] @ lower, -shifts[node, ..., None]], axis=2)
            maps[node, :, :, :d] = np.swapaxes(np.linalg.qr(affine, mode="r"), 1, 2)
        return centre, undo.reshape(d + 1, -1).astype(dtype), maps.reshape(-1, *shape[2:])

    @cached_property
    def summaries(self) -> tuple[Quadratics, np.ndarray]:
        """One Gaussian for each top node, with the moments of its paths; and the log-densities at
        their centres, ``(n_symmetries, N_0)``, up to a constant."""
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
        whiten = inverse_lower(roots)
        quadratics = Quadratics(means, whiten, lambda: roots, self.in_float32, model.symmetries)
        return quadratics, self._symmetry_offsets[:, None] + offsets


def dense_rows(n_codes: int) -> int:
    """Rows to score against all codes at once."""
    least = 256 if n_codes <= 2**15 else 128 if n_codes <= 2**17 else 64
    return int(np.clip(2**18 // n_codes // 64 * 64, least, 8192))
