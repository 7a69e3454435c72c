"""Scores and sums of a Deep GMM with diagonals, which are summed out as its scales are.

A path's whitening map takes a row to ``u``, its place along the top node's axes. Under diagonal
``j`` its standardised residual is ``t = (u - biases[j]) / deviations[j]``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deepmix._engine.moments import Additive, Moments, group_by
from deepmix._engine.pairs import Groups, aligned_zeros, padded_width
from deepmix._engine.posteriors import log_of, softmax
from deepmix._kernels.switch import use_kernels
from deepmix._models.deep.layers import Layers, chunks
from deepmix._models.deep.paths import Candidates, Entries, Paths, RowSums, copies_needed

_MAX_BIAS = 100  # in a diagonal's own deviations, for float32
_NEGLIGIBLE = {4: 1e-3, 8: 1e-14}  # of a row's weight, by the bytes of a value: it is left out.


@dataclass(frozen=True)
class DiagonalMoments(Additive):
    """Each row counts by its posterior ``r``, and weighs ``w = r * E[1 / scale^2]``."""

    counts: np.ndarray  # (n_paths, n_diagonals): of r
    weights: np.ndarray  # (n_paths, n_diagonals): of w
    sums: np.ndarray  # (N_0, n_diagonals, d): of w * t
    squares: np.ndarray  # (N_0, n_diagonals, d): of w * t^2
    slopes: np.ndarray  # (n_paths, d, d + 1): of w * outer(t / deviations, (u, 1))


class Tables(NamedTuple):
    """What the kernels read. The last axes of the first three are padded to whole vectors."""

    maps: np.ndarray  # of each path
    factors: np.ndarray  # (N_0, n_diagonals, d): t = factors * u - shifts
    shifts: np.ndarray
    noise: np.ndarray  # (n_paths, n_diagonals): what the noise adds to each squared distance
    offsets: np.ndarray  # (N_0, n_diagonals)
    slopes: np.ndarray  # (n_scales,)
    intercepts: np.ndarray  # (N_0, n_scales)


class DiagonalPaths(Paths):
    """A row has a distance for each diagonal, so the ``distances`` of its candidates are 0."""

    def __init__(self, model: Layers, in_float32: bool, noise: np.ndarray | None = None) -> None:
        diagonals = model.diagonals
        near = np.abs(diagonals.biases / diagonals.deviations).max() < _MAX_BIAS
        fits = bool(near and np.abs(np.log(diagonals.deviations)).max() < 10)
        super().__init__(model, in_float32 and fits)
        self.noise_distances = np.zeros((self.count, len(diagonals)))
        if noise is not None:
            top, lower = model.inverses
            for part in chunks(len(top), lower.size):
                variances = (top[part, None] @ lower) ** 2 @ noise
                by_node = self.noise_distances.reshape(model.sizes[0], self.n_lower, -1)
                by_node[part] = variances @ diagonals.deviations[part].mT ** -2

    def all(self, X: np.ndarray, margin: float) -> Candidates:
        Y = self.copies(X)
        starts = np.array([0, len(Y)])
        joint = self._score(Y, Groups(np.arange(len(Y)), starts, 1, self.count))[1]
        joint = joint.reshape(self.count, -1, len(X)).swapaxes(0, 1)
        joint = np.add(joint, self.symmetry_offsets[:, None, None], dtype=Y.dtype, order="C")
        joint = joint.reshape(-1, len(X))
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

        tables = self._tables
        counts = np.zeros((2, *tables.noise.shape))
        moments = aligned_zeros((2, *tables.factors.shape), Y.dtype)
        slopes = aligned_zeros((self.count, d, tables.factors.shape[2]), Y.dtype)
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

    def _score(self, Y: np.ndarray, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
        joint = np.empty((groups.length, len(groups.rows)), Y.dtype)
        if use_kernels(self._work(groups)):
            from deepmix._models.deep.diagonals.kernels import fill_joint

            rows, starts, stride, _ = groups
            fill_joint(Y, rows, starts, stride, self._tables, self.path_offsets, joint)
        else:
            for span, place, path in self._plain_pieces(groups):
                terms = self._plain_terms(Y[groups.rows[span]], path)[-1]
                totals = softmax(terms.reshape(-1, terms.shape[2]))[1]
                joint[place, span] = totals + self.path_offsets[path]
        return np.zeros_like(joint), joint

    def _work(self, groups: Groups) -> int:
        d = self.model.n_features
        each = d * d + len(self.model.diagonals) * (2 * d + len(self.slopes))
        return groups.length * len(groups.rows) * each

    def _plain_pieces(self, groups: Groups) -> Iterator[tuple[slice, int, int]]:
        """Short spans of the groups' rows, each with a place in its list and the path there."""
        at_once = max(1, 2**18 // self.model.diagonals.deviations[0].size)
        for span, paths in groups.each():
            for start in range(span.start, span.stop, at_once):
                for place, path in enumerate(paths):
                    yield slice(start, min(start + at_once, span.stop)), place, path

    def _plain_terms(self, Y: np.ndarray, path: int) -> tuple[np.ndarray, ...]:
        """``u``; ``t`` and the distances by diagonal; and the log-densities by scale too."""
        tables, top, d = self._tables, self.tops[path], self.model.n_features
        u = Y @ tables.maps[path, :, :d]
        t = tables.factors[top, :, None, :d] * u - tables.shifts[top, :, None, :d]
        distances = np.einsum("jni,jni->jn", t, t) + tables.noise[path, :, None]
        constants = self.intercepts[top, :, None] + tables.offsets[top]
        return u, t, distances, constants[:, :, None] + self.slopes[:, None, None] * distances

    def _plain_sums(self, Y: np.ndarray, groups: Groups, weights: np.ndarray) -> RowSums:
        deviations, d = self.model.diagonals.deviations, self.model.n_features
        counts, totals = np.zeros((2, *self.noise_distances.shape))
        sums, squares = np.zeros((2, *deviations.shape))
        slopes = np.zeros((self.count, d, d + 1))
        scale_counts = np.zeros(self.intercepts.shape)
        scale_distances = np.zeros(len(self.slopes))
        for span, _, path in self._plain_pieces(groups):
            top = self.tops[path]
            u, t, distances, terms = self._plain_terms(Y[groups.rows[span]], path)
            r = softmax(terms.reshape(-1, len(u)))[0].reshape(terms.shape) * weights[span]
            w = np.tensordot(-2 * self.slopes, r, axes=1)
            scale_counts[top] += r.sum(axis=(1, 2))
            scale_distances += np.tensordot(r, distances, axes=2)
            counts[path] += r.sum(axis=(0, 2))
            totals[path] += w.sum(axis=1)
            pulls = w[:, :, None] * t
            sums[top] += pulls.sum(axis=1)
            squares[top] += (pulls * t).sum(axis=1)
            scores = (pulls / deviations[top, :, None]).sum(axis=0)
            slopes[path] += scores.T @ np.column_stack([u, np.ones(len(u))])
        moments = DiagonalMoments(counts, totals, sums, squares, slopes)
        return RowSums(moments, scale_counts, scale_distances)

    @cached_property
    def _tables(self) -> Tables:
        maps, diagonals = self.whitening.maps, self.model.diagonals
        dtype, d = maps.dtype, self.model.n_features
        shape = (2, *diagonals.weights.shape, padded_width(d + 1, dtype))
        factors, shifts = aligned_zeros(shape, dtype)
        factors[..., :d] = 1 / diagonals.deviations
        shifts[..., :d] = diagonals.biases / diagonals.deviations
        offsets = log_of(diagonals.weights) - np.log(diagonals.deviations).sum(axis=2)
        rest = self.noise_distances, offsets, self.slopes, self.intercepts
        return Tables(maps, factors, shifts, *(np.ascontiguousarray(each, dtype) for each in rest))
