"""Scores and sums of a Deep GMM with diagonals, in the symbols of `Tables`."""

from dataclasses import dataclass

import numpy as np

from deepmix._engine.moments import Additive, Moments, group_by
from deepmix._engine.posteriors import softmax
from deepmix._kernels.switch import use_kernels
from deepmix._models.deep.layers import Layers, chunks
from deepmix._models.deep.paths import Candidates, Entries, Groups, Paths, RowSums, copies_needed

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
            for part in chunks(len(top), lower.size):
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
        model, d = self.model, self.model.n_features
        symmetries, paths = np.divmod(entries.components, self.count)
        shape = (len(model.symmetries), len(X))
        used, places = copies_needed(symmetries, entries.rows, shape)
        Y = self.copies(X, used)
        order, starts = group_by(paths, self.count)
        groups = Groups(places[order], starts)
        weights = entries.weights[order]
        if not use_kernels(self._work(groups)):
            return self._plain_sums(Y, groups, weights)
        from deepmix._models.deep.diagonals.kernels import add_sums

        tables = self.tables
        counts = np.zeros((2, *tables.noise.shape))
        moments = np.zeros((2, *tables.factors.shape), Y.dtype)
        slopes = np.zeros((self.count, d, tables.factors.shape[2]), Y.dtype)
        by_scale = np.zeros((2, *tables.intercepts.shape))
        floor = _NEGLIGIBLE[Y.itemsize]
        unit = weights.max(initial=0.0) or 1.0  # Weights of any size must fit in float32.
        shares = (weights / unit).astype(Y.dtype)
        add_sums(Y, groups.rows, starts, shares, tables, floor, counts, moments, slopes, by_scale)
        sums, squares = np.multiply(moments[..., :d], unit, dtype=np.float64)
        slopes = np.multiply(slopes[..., : d + 1], unit, dtype=np.float64)
        found = DiagonalMoments(unit * counts[0], unit * counts[1], sums, squares, slopes)
        return RowSums(found, unit * by_scale[0], unit * by_scale[1].sum(axis=0))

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

    def _plain_sums(self, Y: np.ndarray, groups: Groups, weights: np.ndarray) -> RowSums:
        deviations, d = self.model.diagonals.deviations, self.model.n_features
        counts, totals = np.zeros((2, *self.noise_distances.shape))
        sums, squares = np.zeros((2, *deviations.shape))
        slopes = np.zeros((self.count, d, d + 1))
        scale_counts = np.zeros(self.intercepts.shape)
        scale_distances = np.zeros(len(self.slopes))
        for part in self._plain_spans(groups):
            some = groups.cut(part)
            paths, u, t, distances, terms = self._plain_terms(Y, some)
            r = softmax(terms.reshape(-1, len(some.rows)))[0] * weights[part]
            r = r.reshape(len(self.slopes), -1, len(some.rows))
            w = np.tensordot(-2 * self.slopes, r, axes=1)
            scale_distances += np.tensordot(r, distances[:, 0], axes=2)
            for span in some.spans():
                path = paths[0, span.start]
                top, own = self.tops[path], t[:, 0, span]
                scale_counts[top] += r[:, :, span].sum(axis=(1, 2))
                counts[path] += r[:, :, span].sum(axis=(0, 2))
                totals[path] += w[:, span].sum(axis=1)
                pulls = w[:, span, None] * own
                sums[top] += pulls.sum(axis=1)
                squares[top] += (pulls * own).sum(axis=1)
                scores = (pulls / deviations[top, :, None]).sum(axis=0)
                slopes[path] += scores.T @ np.column_stack([u[0, span], np.ones(len(scores))])
        moments = DiagonalMoments(counts, totals, sums, squares, slopes)
        return RowSums(moments, scale_counts, scale_distances)
