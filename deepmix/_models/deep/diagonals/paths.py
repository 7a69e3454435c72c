"""Scores and sums of a Deep GMM with diagonals, in the symbols of `Tables`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix._engine.moments import Additive, Moments, group_by
from deepmix._engine.posteriors import softmax
from deepmix._kernels.switch import use_kernels
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.paths import Candidates, Entries, Groups, Paths, RowSums, copies_needed
from deepmix._spans import spans

_MAX_BIAS = 100  # in a diagonal's own deviations, for float32
_EXPONENTIAL = 16  # multiply-adds that one costs
_MARGIN = 17.0  # nats, past which float32 loses a term. Most pairs lie within float64's.
_MANY_COMPONENTS = 16  # Of fewer, most lie within it too.
_NEGLIGIBLE = {4: 1e-3, 8: 1e-14}  # of a row's weight, by the bytes of a value: it is left out.


@dataclass(frozen=True)
class DiagonalMoments(Additive):
    """Each row counts by its posterior ``r``, and weighs ``w = r * E[1 / scale^2]``."""

    counts: np.ndarray  # (n_paths, n_diagonals): of r
    weights: np.ndarray  # (n_paths, n_diagonals): of w
    sums: np.ndarray  # (N_0, n_diagonals, d): of w * t
    squares: np.ndarray  # (N_0, n_diagonals, d): of w * t^2
    slopes: np.ndarray  # (n_paths, d, d + 1): of w * outer(t / deviations, (u, 1))


class DiagonalPaths(Paths):
    """A row has a distance for each diagonal, so the ``distances`` of its candidates go unused."""

    def __init__(self, model: Layers, in_float32: bool, noise: np.ndarray | None = None) -> None:
        diagonals = model.diagonals
        near = np.abs(diagonals.biases / diagonals.deviations).max() < _MAX_BIAS
        fits = bool(near and np.abs(np.log(diagonals.deviations)).max() < 10)
        super().__init__(model, in_float32 and fits)
        if noise is not None:
            top, lower = model.inverses
            for part in spans(len(top), lower.size):
                variances = (top[part, None] @ lower) ** 2 @ noise
                by_node = self.noise_distances.reshape(model.sizes[0], self.n_lower, -1)
                by_node[part] = variances @ diagonals.deviations[part].mT ** -2

    def all(self, X: np.ndarray, margin: float) -> Candidates:
        """Most paths are far from most rows. Where the exponentials of the sums cost the most, a
        first pass finds each pair's largest term, and only the pairs that matter are summed."""
        (n, d), Y, n_diagonals = X.shape, self.copies(X), len(self.model.diagonals)
        n_terms = n_diagonals * len(self.slopes)
        sums_are_slow = _EXPONENTIAL * n_terms > d * (d + 2 * n_diagonals)
        screens = sums_are_slow and self.n_components >= _MANY_COMPONENTS and margin <= _MARGIN
        every = Groups(np.arange(len(Y)), np.array([0, len(Y)]), 1, self.count)
        offsets = self.symmetry_offsets.repeat(n).astype(Y.dtype)
        joint = self.score(Y, every, summed=not screens)[1] + offsets
        if screens:
            best = joint.reshape(-1, n).max(axis=0)
            near = np.flatnonzero(joint.reshape(-1, n) > best - _MARGIN - np.log(n_terms))
            places, starts = near % len(Y), near.searchsorted(len(Y) * np.arange(self.count + 1))
            joint.ravel()[near] = self.score(Y, Groups(places, starts))[1][0] + offsets[places]
        joint = joint.reshape(self.count, -1, n).swapaxes(0, 1).reshape(-1, n)
        components = np.broadcast_to(np.arange(len(joint))[:, None], joint.shape)
        return Candidates(components, np.broadcast_to(0.0, joint.shape), joint)

    def sums(self, X: np.ndarray, entries: Entries) -> RowSums:
        d, tables = self.model.n_features, self.tables
        symmetries, paths = np.divmod(entries.components, self.count)
        used, places = copies_needed(symmetries, entries.rows, (len(self.model.symmetries), len(X)))
        order, starts = group_by(paths, self.count)
        Y, groups = self.copies(X, used), Groups(places[order], starts)
        unit = entries.weights.max(initial=0.0) or 1.0  # Weights of any size must fit in float32.
        weights = (entries.weights[order] / unit).astype(Y.dtype)
        counts = np.zeros((2, *tables.noise.shape))  # and the weights
        moments = np.zeros((2, *tables.factors.shape), Y.dtype)  # the sums and the squares
        slopes = np.zeros((self.count, d, tables.factors.shape[2]), Y.dtype)
        by_scale = np.zeros((2, *tables.intercepts.shape))  # each node's counts and distances
        out = counts, moments, slopes, by_scale
        if use_kernels(self._work(groups)):
            from deepmix._models.deep.diagonals.kernels import add_sums

            add_sums(Y, groups, weights, tables, _NEGLIGIBLE[Y.itemsize], out)
        else:
            for span in self._plain_spans(groups):
                self._add_plainly(Y, groups.cut(span), weights[span], out)
        sums, squares = np.multiply(moments[..., :d], unit, dtype=np.float64)
        slopes = np.multiply(slopes[..., : d + 1], unit, dtype=np.float64)
        found = DiagonalMoments(unit * counts[0], unit * counts[1], sums, squares, slopes)
        return found, unit * by_scale[0], unit * by_scale[1].sum(axis=0)

    def from_gaussians(self, moments: Moments, counts: np.ndarray) -> DiagonalMoments:
        """The sums that these moments of each path's diagonals hold."""
        diagonals, d = self.model.diagonals, self.model.n_features
        shape = (self.model.sizes[0], self.n_lower, len(diagonals))
        top, lower = self.model.inverses
        whiten = (top[:, None] @ lower)[:, :, None]
        centres = self.model.path_means.reshape(*shape[:2], 1, d)
        residuals = moments.means.reshape(*shape, d) - centres
        u = (whiten @ residuals[..., None])[..., 0]
        scatter = whiten @ moments.scatter.reshape(*shape, d, d) @ whiten.mT
        factors = 1 / diagonals.deviations[:, None]
        t = (u - diagonals.biases[:, None]) * factors
        sums = moments.weights.reshape(*shape, 1) * t
        squares = sums * t + np.einsum("nqjii->nqji", scatter) * factors**2
        slopes = (sums * factors).mT @ np.concatenate([u, np.ones((*shape, 1))], axis=3)
        slopes[..., :d] += np.einsum("nqji,nqjik->nqik", factors**2, scatter)
        return DiagonalMoments(
            counts.reshape(self.count, -1),
            moments.weights.reshape(self.count, -1),
            sums.sum(axis=1),
            squares.sum(axis=1),
            slopes.reshape(self.count, d, d + 1),
        )

    def _add_plainly(self, Y: np.ndarray, groups: Groups, weights: np.ndarray, out: Any) -> None:
        (counts, moments, slopes, by_scale), d = out, self.model.n_features
        paths, u, t, distances, terms = self._plain_terms(Y, groups)
        paths, u, t, tops = paths[0], u[0], t[:, 0].swapaxes(0, 1), self.tops[paths[0]]
        r = softmax(terms.reshape(-1, len(u)))[0].reshape(len(terms), -1, len(u)) * weights
        w = np.tensordot(-2 * self.slopes, r, axes=1).T
        pulls = w[:, :, None] * t
        scores = (pulls * self.tables.factors[tops, :, :d]).sum(axis=1)
        for span in groups.spans():
            path, top, own = paths[span.start], tops[span.start], r[:, :, span]
            counts[:, path] += own.sum(axis=(0, 2)), w[span].sum(axis=0)
            moments[:, top, :, :d] += pulls[span].sum(axis=0), (pulls[span] * t[span]).sum(axis=0)
            slopes[path, :, : d + 1] += scores[span].T @ np.insert(u[span], d, 1, axis=1)
            by_scale[:, top] += own.sum(axis=(1, 2)), np.tensordot(own, distances[:, 0, span])
