"""Tables that score rows under the paths of a Deep GMM.

A *component* is a symmetry and a path, numbered ``symmetry * n_paths + path``. Scales and diagonals
are summed out.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.distances import Quadratics
from deepmix._engine.moments import group_by, listed_moments
from deepmix._engine.posteriors import EXACT_FLOOR, largest, log_of, softmax
from deepmix._kernels.switch import use_kernels
from deepmix._models.deep.layers import Layers
from deepmix._spans import spans

_MAX_WHITE = 100  # How far from the centre a path may lie, in its deviations, for float32.
_PADDING = 256  # Bytes of the widest vector, so that a table suits every processor.

RowSums = tuple[Any, np.ndarray, np.ndarray]  # the first three fields of `PathStatistics`


class Candidates(NamedTuple):
    """Some components for each row. All fields have the shape ``(n_candidates, n)``."""

    components: np.ndarray
    distances: np.ndarray
    joint: np.ndarray  # log p(row, component)

    def best(self) -> "Candidates":
        places = largest(self.joint)[None], np.arange(self.joint.shape[1])
        return Candidates(*(values[places] for values in self))

    def reshaped(self, *shape: int) -> "Candidates":
        return Candidates(*(values.reshape(shape) for values in self))


class Entries(NamedTuple):
    """Posteriors as a list: row ``rows[i]`` gives ``weights[i]`` to ``components[i]``."""

    rows: np.ndarray
    components: np.ndarray
    distances: np.ndarray
    weights: np.ndarray


class Groups(NamedTuple):
    """``rows[starts[p]:starts[p + 1]]`` go with the paths ``p + stride * range(length)``."""

    rows: np.ndarray
    starts: np.ndarray
    stride: int = 1
    length: int = 1

    def paths(self) -> np.ndarray:
        """Those of each row: ``(length, len(rows))``."""
        firsts = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        return firsts + self.stride * np.arange(self.length)[:, None]

    def spans(self) -> list[slice]:
        """Of the groups that are not empty."""
        return [slice(*ends) for ends in pairwise(np.unique(self.starts))]

    def cut(self, span: slice) -> "Groups":
        rows = self.rows[span]
        return self._replace(rows=rows, starts=np.clip(self.starts - span.start, 0, len(rows)))


class Tables(NamedTuple):
    """What scores `Groups`. A path's map takes a row to ``u``, its place along the top node's axes.
    Under diagonal ``j``, its standardised residual is ``t = (u - biases[j]) / deviations[j]``."""

    maps: np.ndarray  # (n_paths, d + 1, d): u = copy @ maps[path]
    factors: np.ndarray  # (N_0, n_diagonals, d), padded to whole vectors: t = factors * u - shifts
    shifts: np.ndarray
    noise: np.ndarray  # (n_paths, n_diagonals): what the noise adds to each squared distance
    offsets: np.ndarray  # (N_0, n_diagonals)
    slopes: np.ndarray  # (n_scales,)
    intercepts: np.ndarray  # (N_0, n_scales)
    frame: np.ndarray  # (2, d + 1): zeros and ones, with which `gather` only transposes
    undo: np.ndarray  # (n_symmetries, d + 1, d + 1), from (row - centre, 1) to each copy
    centre: np.ndarray


class Paths:
    """``noise`` is the variance that training adds to each column. Its expected cost is taken off
    each path's score, which makes regularised EM an exact ascent.
    """

    def __init__(self, model: Layers, in_float32: bool, noise: np.ndarray | None = None) -> None:
        self.model, self.in_float32 = model, in_float32
        self.count, d = model.weights.size, model.n_features
        self.n_lower = self.count // model.sizes[0]
        self.n_components = self.count * len(model.symmetries)
        self.tops = np.arange(self.n_components) % self.count // self.n_lower
        log_dets = model.top_log_dets[:, None] + np.linalg.slogdet(model.lower_matrices)[1]
        self.noise_costs = np.zeros(self.count) if noise is None else self._noise_costs(noise)
        offsets = log_of(model.weights.ravel()) - log_dets.ravel() - d / 2 * np.log(2 * np.pi)
        self.path_offsets = offsets - self.noise_costs
        stretches = np.linalg.slogdet(model.symmetries.matrices)[1]
        self.symmetry_offsets = log_of(model.symmetry_weights) - stretches
        self.slopes, self.intercepts = model.scale_terms()
        self.noise_distances = np.zeros((self.count, len(model.diagonals)))

    def all(self, X: np.ndarray, margin: float) -> Candidates:
        """Every component. Values over ``margin`` below a row's best may be lower bounds."""
        distances = self._quadratics(X).reshape(-1, len(X))
        components = np.broadcast_to(np.arange(len(distances))[:, None], distances.shape)
        offsets = (self.symmetry_offsets[:, None] + self.path_offsets).ravel()
        if not use_kernels(distances.size * max(len(self.slopes), X.shape[1])):
            totals = self.over_scales(distances.ravel(), self.tops.repeat(len(X)))[1]
            return Candidates(components, distances, totals.reshape(-1, len(X)) + offsets[:, None])
        from deepmix._models.deep.path_kernels import dense_joint

        margin += np.log(len(self.slopes))
        joint = dense_joint(distances, offsets, self.n_lower, self.slopes, self.intercepts, margin)
        return Candidates(components, distances, joint)

    def over_scales(self, distances: np.ndarray, tops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For distances under these top nodes: the scales' posteriors, and the log of their sum."""
        terms = self.intercepts.T.take(tops, axis=1) + self.slopes[:, None] * distances
        return sum_out(terms, floor=-40.0)

    def copies(self, X: np.ndarray, used: np.ndarray | None = None) -> np.ndarray:
        """What `sweep` reads: the centred rows before each symmetry in turn, and a column of 1.

        With ``used (n_symmetries, n)``, only those copies.
        """
        centre, undo = self.tables.centre, self.tables.undo
        Y = np.ones((len(X), X.shape[1] + 1), undo.dtype)
        np.subtract(X, centre, out=Y[:, :-1])
        if self.model.symmetries.trivial:
            return Y if used is None else Y.compress(used[0], axis=0)
        return (Y @ undo).reshape(-1, Y.shape[1]) if used is None else turn_rows(Y, undo, used)

    def listed(self, X: np.ndarray, firsts: np.ndarray, count: int) -> Candidates:
        """For each row, ``count`` components from each of its ``firsts (n_firsts, n)`` on."""
        shape = (len(self.model.symmetries), len(X))
        used, places = copies_needed(firsts // self.count, np.arange(len(X)), shape)
        found = self.sweep(self.copies(X, used), places.ravel(), firsts.ravel(), 1, count)
        return found.reshaped(-1, len(X))

    def sweep(
        self, Y: np.ndarray, places: np.ndarray, firsts: np.ndarray, stride: int, count: int
    ) -> Candidates:
        """The components ``firsts + stride * range(count)``, for these ``places`` in `copies`."""
        symmetries, paths = np.divmod(firsts, self.count)
        order, starts = group_by(paths, self.count)
        distances, joint = self.score(Y, Groups(places[order], starts, stride, count))
        ranks = np.empty(len(firsts), np.intp)
        ranks[order] = np.arange(len(order))
        joint = joint.take(ranks, axis=1)
        joint += self.symmetry_offsets.astype(joint.dtype)[symmetries]
        components = firsts + stride * np.arange(count)[:, None]
        return Candidates(components, distances.take(ranks, axis=1), joint)

    def sums(self, X: np.ndarray, entries: Entries) -> RowSums:
        """A row at scale ``s`` is that much too far from its mean, so it weighs ``1 / s^2``."""
        rows, components, distances, weights = entries
        tops, symmetries = self.tops[components], self.model.symmetries
        factors = np.empty(len(rows))
        counts = np.zeros(self.intercepts.shape)
        sums = np.zeros(len(self.slopes))
        for part in spans(len(rows), len(self.slopes)):
            shares = self.over_scales(distances[part], tops[part])[0]
            factors[part] = -2 * self.slopes @ shares
            shares *= weights[part]
            counts += np.column_stack([np.bincount(tops[part], row, len(counts)) for row in shares])
            sums += shares @ distances[part]
        symmetry, paths = np.divmod(components, self.count)
        if not symmetries.trivial:  # Turn back only the rows that each symmetry explains.
            used, rows = copies_needed(symmetry, rows, (len(symmetries), len(X)))
            X = turn_rows(X, symmetries.inverses.mT, used)
        return listed_moments(X, rows, paths, weights * factors, self.count), counts, sums

    def score(self, Y: np.ndarray, groups: Groups, summed: bool = True) -> Sequence[np.ndarray]:
        """Each pair's distance under the first diagonal, and its joint log-density with no
        symmetry's part. Unless ``summed``, that may be a lower bound."""
        if use_kernels(self._work(groups)):
            from deepmix._models.deep.diagonals.kernels import score_groups

            return score_groups(Y, groups, self.tables, self.path_offsets, summed)
        firsts, joint = np.empty((2, groups.length, len(groups.rows)), Y.dtype)
        for span in self._plain_spans(groups):
            paths, _, _, distances, terms = self._plain_terms(Y, groups.cut(span))
            totals = sum_out(terms.reshape(-1, *paths.shape))[1]
            firsts[:, span], joint[:, span] = distances[0], totals + self.path_offsets[paths]
        return firsts, joint

    def _work(self, groups: Groups) -> int:
        d = self.model.n_features
        each = d * d + len(self.model.diagonals) * (2 * d + len(self.slopes))
        return groups.length * len(groups.rows) * each

    def _plain_spans(self, groups: Groups) -> list[slice]:
        each = groups.length * self.model.diagonals.deviations[0].size
        return spans(len(groups.rows), each, 2**18)

    def _plain_terms(self, Y: np.ndarray, groups: Groups) -> tuple[np.ndarray, ...]:
        """Each pair's path and ``u``; by diagonal, ``t`` and the distance; and by scale too, the
        log-density. Those axes come first."""
        tables, paths, d = self.tables, groups.paths(), self.model.n_features
        u, tops = np.empty((*paths.shape, d), Y.dtype), self.tops[paths]
        for span in groups.spans():
            u[:, span] = Y[groups.rows[span]] @ tables.maps[paths[:, span.start]]
        factors, shifts = tables.factors.swapaxes(0, 1), tables.shifts.swapaxes(0, 1)
        t = factors[:, tops, :d] * u - shifts[:, tops, :d]
        distances = np.vecdot(t, t) + tables.noise.T[:, paths]
        constants = self.intercepts.T[:, None, tops] + tables.offsets.T[:, tops]
        return paths, u, t, distances, constants + np.multiply.outer(self.slopes, distances)

    def _noise_costs(self, noise: np.ndarray) -> np.ndarray:
        top, lower = self.model.inverses
        spreads = ((lower * noise) @ lower.mT).reshape(len(lower), -1)
        precisions = (top.mT @ top).reshape(len(top), -1)
        return 0.5 * (precisions @ spreads.T).ravel()

    @cached_property
    def _quadratics(self) -> Quadratics:
        model, (top, lower) = self.model, self.model.inverses
        whiten = (top[:, None] @ lower).reshape(-1, *top.shape[1:])
        gaussians = model.path_means, whiten, model.path_roots
        return Quadratics(*gaussians, self.in_float32, model.symmetries)

    @cached_property
    def tables(self) -> Tables:
        top, lower = self.model.inverses
        d = self.model.n_features
        centre, undo = self.model.symmetries.centring(self.model.path_means)
        residuals = (self.model.path_means - centre).reshape(len(top), len(lower), d, 1)
        shifts = (top[:, None] @ (lower @ residuals))[..., 0]
        sizes = np.abs(top).max(axis=2)
        furthest = max(np.abs(shifts).max(), np.abs(top @ undo[:, :d, d].T).max())
        fits = furthest < _MAX_WHITE and sizes.min() > 1e-12 and sizes.max() < 1e12
        dtype = np.float32 if self.in_float32 and fits else np.float64
        maps = np.empty((len(top), len(lower), d + 1, d), dtype)
        np.matmul(lower.mT.astype(dtype), top.mT[:, None].astype(dtype), out=maps[:, :, :d])
        maps[:, :, d] = -shifts
        diagonals, step = self.model.diagonals, _PADDING // maps.itemsize
        padded = np.zeros((2, *diagonals.weights.shape, d // step * step + step), dtype)
        padded[..., :d] = 1 / diagonals.deviations, diagonals.biases / diagonals.deviations
        offsets = log_of(diagonals.weights) - np.log(diagonals.deviations).sum(axis=2)
        arrays = [maps.reshape(-1, d + 1, d), *padded, self.noise_distances, offsets, self.slopes]
        arrays += [self.intercepts, np.outer([0, 1], np.ones(d + 1)), undo.mT]
        return Tables._make([*(np.ascontiguousarray(each, dtype) for each in arrays), centre])


def sum_out(terms: np.ndarray, floor: float = EXACT_FLOOR) -> tuple[np.ndarray, np.ndarray]:
    """From log-densities: the posteriors along their first axis, and the log of the sum over it."""
    if len(terms) == 1:
        return np.ones_like(terms), terms[0]
    shares, totals = softmax(terms.reshape(len(terms), -1), floor=floor)
    return shares.reshape(terms.shape), totals.reshape(terms.shape[1:])


def copies_needed(
    symmetries: np.ndarray, rows: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """These pairs of a symmetry and a row as a mask of that ``shape``, and each one's place."""
    pairs = symmetries * shape[1] + rows
    used = np.zeros(shape, bool)
    used.ravel()[pairs] = True
    return used, np.cumsum(used)[pairs] - 1


def turn_rows(X: np.ndarray, matrices: np.ndarray, used: np.ndarray) -> np.ndarray:
    """``X[used[s]] @ matrices[s]`` for each ``s`` in turn, in one array."""
    ends = np.cumsum(used.sum(axis=1))
    out = np.empty((ends[-1], X.shape[1]), X.dtype)
    for mask, matrix, part in zip(used, matrices, np.split(out, ends[:-1]), strict=True):
        np.matmul(X.compress(mask, axis=0), matrix, out=part)
    return out


def dense_rows(n_components: int) -> int:
    """Rows to score against all components at once: whole vectors of them, in bounded memory."""
    least = 256
    if n_components > 2**15:
        least = 128
    if n_components > 2**17:
        least = 64
    return int(np.clip(2**18 // n_components // 64 * 64, least, 8192))
