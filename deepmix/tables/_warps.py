"""The monotone map that takes a column's numbers to the mixture's latent ones, and its learning.

It starts as the column's normal scores. Where it is steep or jumps, one value owns a wide interval.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import kl_div, ndtr, ndtri

from deepmix._engine.rows import Rows
from deepmix._models.flat.student import free_model
from deepmix._models.mixed.intervals import redraw
from deepmix._models.mixed.model import MixedModel
from deepmix._models.start.k_means import k_means

_MOST_QUANTILES, _TAIL_ROWS = 16, 4  # The latter lie beyond the last quantile.
_LEAST_EXPECTED = 0.2  # rows at a value, so that one or two are never a heap
_ROUNDS, _M_STEP_ITERATIONS = 12, 4  # of stochastic EM; and of L-BFGS-B in each
_MOST_COMPONENTS, _ROWS_EACH = 24, 15  # The latter is for each column.
_STIFFNESS = 20.0  # the precision of a prior on each change of the log of a slope
_EDGE = 1.5  # A larger change of it in the normal scores is no noise.
_RIDGE = 1e-5  # added to the variances of warped columns, whose own are 1


class Warp(NamedTuple):
    """Pieces between knots, the outer two of which go on for ever. A repeated knot is a jump."""

    knots: np.ndarray = np.arange(2.0)
    heights: np.ndarray = np.arange(2.0)
    bends: np.ndarray = np.zeros(2)  # of the piece after each knot, from -1 to 1. 0 is straight.

    def __call__(self, x: np.ndarray, side: Literal["left", "right"] = "right") -> np.ndarray:
        piece, part = _locate(self.knots, x, side)
        curve = part + self.bends[piece] * part * (1 - part)
        y = self.heights[piece] + np.diff(self.heights)[piece] * curve
        # Rounding must not give a value at a knot an interval of its own.
        return np.where(part == 1, self.heights[piece + 1], y)

    def log_slopes(self, x: np.ndarray) -> np.ndarray:
        piece, part = _locate(self.knots, x)
        slopes = np.diff(self.heights)[piece] / np.diff(self.knots)[piece]
        return np.log(slopes * (1 + self.bends[piece] * (1 - 2 * part)))

    def inverse(self, y: np.ndarray) -> np.ndarray:
        if not self.bends.any():  # `interp` is several times as quick as a search.
            first, last = np.diff(self.knots)[[0, -1]] / np.diff(self.heights)[[0, -1]]
            beyond = y - y.clip(self.heights[0], self.heights[-1])
            slopes = np.where(beyond < 0, first, last)
            return np.interp(y, self.heights, self.knots) + beyond * slopes
        piece, curve = _locate(self.heights, y)
        bend = self.bends[piece]
        part = 2 * curve / (1 + bend + np.sqrt((1 + bend) ** 2 - 4 * bend * curve))
        return self.knots[piece] + np.diff(self.knots)[piece] * part

    def ends(self, x: np.ndarray, step: float) -> np.ndarray:
        """Those ``(2, n)`` of the latent interval of each value on a grid of this step."""
        return np.array([self(x - step / 2, "left"), self(x + step / 2)])


IDENTITY = Warp()


def normal_scores(x: np.ndarray, weights: np.ndarray, step: float) -> Warp:
    """Straight between some quantiles. A value or a gap gets knots of its own where that would
    misjudge its rows by more than chance does."""
    values, places, counts = np.unique(x, return_inverse=True, return_counts=True)
    edges = np.column_stack([values - step / 2, values + step / 2]).ravel()
    held = np.column_stack([counts, 0 * counts]).ravel()[:-1]  # between one edge and the next
    ranks = np.append(0, np.cumsum(held))
    chosen, odd = np.zeros(len(edges), bool), np.zeros(len(held), bool)
    chosen[2 * np.searchsorted(ranks[1::2], len(x) * ndtr(_grid(len(x))))] = chosen[[0, -1]] = True
    for piles_alone in (True, True, True, False, False):
        knots = np.flatnonzero(chosen)
        piece = np.searchsorted(knots, np.arange(len(held)), "right") - 1
        lengths = np.diff(edges[knots])[piece]
        shares = np.divide(np.diff(edges), lengths, out=np.ones(len(held)), where=lengths > 0)
        expected = np.maximum(shares * np.diff(ranks[knots])[piece], _LEAST_EXPECTED)
        evidence, least = kl_div(held, expected), np.log(100 + len(values))
        # The more heaps a column has shown, the less evidence another needs.
        odd |= (held > expected) & (evidence > least + 1 - np.log1p(odd.sum()))
        odd |= (evidence > least + 5) & (not piles_alone)
        chosen |= np.append(odd, False) | np.append(False, odd)
    if step:  # Neighbouring cells share an edge.
        chosen[1:-1:2] &= ~chosen[2::2] | (np.diff(values) > 1.5 * step)
    else:  # Only a pile has a jump.
        chosen[::2] &= ~chosen[1::2] | (counts > 2)
    below = np.append(0, np.cumsum(np.bincount(places, weights / weights.mean()))).repeat(2)[1:-1]
    # As Good and Turing have it, values that were seen once tell how many are still unseen.
    unseen = min(0.1, (np.sum(counts == 1) + 0.1) / chosen.sum())
    ranks = below[chosen] + unseen * np.arange(chosen.sum()) + 1
    return _straight(edges[chosen], ndtri(ranks / (ranks[-1] + 1)))


def learn_warps(
    warps: list[Warp], X: np.ndarray, ends: np.ndarray, weights: np.ndarray, most: int, rng: Any
) -> list[Warp]:
    """Other heights for the same knots, which suit a small Gaussian mixture. ``X`` holds normal
    scores within their ``ends``.

    This is stochastic EM. Given the rows' components and the warps, the best Gaussians have a
    closed form, so L-BFGS-B descends a loss of the slopes alone. The mixture has at ``most`` so
    many components: one that was larger than the final mixture would keep some of the skew.
    """
    X, weights = np.where(np.isnan(X), rng.normal(size=X.shape), X), weights / weights.mean()
    k = int(np.clip(len(X) // (_ROWS_EACH * (X.shape[1] + 2)), 1, min(most, _MOST_COMPONENTS)))
    labels, grids = k_means(X, weights, k, rng, most_runs=1), [warp.heights for warp in warps]
    logs, kinks = np.zeros(sum(map(len, grids))), np.concatenate(list(map(_kinks, warps)))
    for _ in range(_ROUNDS):
        loss = _Loss(X, weights, labels, grids, kinks)
        options = {"maxiter": _M_STEP_ITERATIONS}
        found = minimize(loss, logs / loss.units, method="L-BFGS-B", jac=True, options=options)
        logs = found.x * loss.units
        heights = np.split(np.cumsum(loss.rises * np.exp(logs)), loss.starts[1:])
        maps = [Warp(grid, own, 0 * grid) for grid, own in zip(grids, heights, strict=True)]
        Y = np.column_stack([each(x) for each, x in zip(maps, X.T, strict=True)])
        moved = np.array([each(own) for each, own in zip(maps, ends.T, strict=True)]).T
        labels = redraw(MixedModel.of(loss.gaussians(Y[loss.order])[0]), Rows(Y), moved, rng)
        X = np.column_stack([each.inverse(y) for each, y in zip(maps, Y.T, strict=True)])
    standard = ((own - y.mean()) / y.std() for own, y in zip(heights, Y.T, strict=True))
    return [warp._replace(heights=own) for warp, own in zip(warps, standard, strict=True)]


class _Loss:
    """Of the log of the factor on the rise before each knot, in ``units`` of about its standard
    error. The knots of all columns stand in one row, since no column's origin matters."""

    def __init__(
        self, X: np.ndarray, weights: np.ndarray, labels: np.ndarray, grids: Any, kinks: Any
    ) -> None:
        self.order, self.kinks = np.argsort(labels, kind="stable"), kinks
        self.weights, self.cuts = weights[self.order], np.flatnonzero(np.diff(np.sort(labels))) + 1
        self.rises = np.concatenate([np.diff(grid, prepend=grid[0]) for grid in grids])
        self.starts = np.cumsum([0, *map(len, grids[:-1])])
        pieces, parts = map(np.transpose, zip(*map(_locate, grids, X[self.order].T), strict=True))
        self.pieces, self.parts = (pieces + self.starts + 1).ravel(), parts.ravel()
        self.counts = np.bincount(self.pieces, self.weights.repeat(len(grids)), len(self.rises))
        self.units = (self.counts + 2 * _STIFFNESS) ** -0.5

    def __call__(self, scaled: np.ndarray) -> tuple[float, np.ndarray]:
        logs = scaled * self.units
        rises, n = self.rises * np.exp(logs), len(self.order)
        Y = np.cumsum(rises)[self.pieces - 1] + rises[self.pieces] * self.parts
        model, pulls = self.gaussians(Y.reshape(n, -1))
        by_cell = np.vstack(list(map(np.matmul, pulls, model.factors @ model.factors.mT))).ravel()
        # A column's pulls sum to 0, so those beyond a piece are minus those up to it.
        within, whole = (np.bincount(self.pieces, by_cell * a, len(logs)) for a in (self.parts, 1))
        changes = np.diff(logs, prepend=0) * (self.rises > 0) + self.kinks
        value = n / 2 * model.weights @ np.linalg.slogdet(model.covariances)[1] - self.counts @ logs
        gradient = rises * (within - np.cumsum(whole)) - self.counts
        gradient -= _STIFFNESS * np.diff(changes, append=0) - logs / 2
        return value + (_STIFFNESS * changes @ changes + logs @ logs / 2) / 2, gradient * self.units

    def gaussians(self, Y: np.ndarray) -> tuple[Any, list[np.ndarray]]:
        """The best mixture for sorted rows, and each component's weighted residuals."""
        parts = list(zip(np.split(Y, self.cuts), np.split(self.weights, self.cuts), strict=True))
        counts = np.array([weights.sum() for _, weights in parts])
        means = np.array([weights @ rows for rows, weights in parts]) / counts[:, None]
        pulls = [(rows - mean) * w[:, None] for (rows, w), mean in zip(parts, means, strict=True)]
        scatter = np.array([pull.T @ rows for pull, (rows, _) in zip(pulls, parts, strict=True)])
        # A little is added, so that few rows or a copied column leave the covariances sound.
        scatter += (0.1 + _RIDGE * counts)[:, None, None] * np.eye(Y.shape[1])
        return free_model(counts / len(Y), means, scatter / counts[:, None, None], None), pulls


def _kinks(warp: Warp) -> np.ndarray:
    """The changes of the log of its slope that may be noise: neither the edge of a pile or a gap,
    nor the steady trend of a skewed column."""
    runs = np.diff(warp.knots)
    changes = np.diff(np.log(np.diff(warp.heights) / runs.clip(1e-200)))
    small = np.abs(changes) < _EDGE
    return np.r_[0, 0, (changes - changes @ small / max(small.sum(), 1)) * small]


def _grid(n: int) -> np.ndarray:
    """Normal scores that reach well into the tails of so many rows, where a skewed column bends."""
    reach = ndtri(1 - np.clip(_TAIL_ROWS / n, 0.001, 0.2))
    return np.linspace(-reach, reach, int(np.clip(n**0.5, 2, _MOST_QUANTILES)))


def _straight(knots: np.ndarray, heights: np.ndarray) -> Warp:
    """Past each end, it goes on at the mean slope of the last few pieces."""
    ends, inner = [0, -1], [min(3, len(knots) - 1), max(-4, -len(knots))]
    knots, heights = (np.insert(2 * a[ends] - a[inner], 1, a) for a in (knots, heights))
    return Warp(knots, heights, np.zeros(len(knots)))


def _locate(knots: np.ndarray, x: np.ndarray, side: Any = "right") -> tuple[np.ndarray, np.ndarray]:
    """The piece that each value is in, and the part of the way through it."""
    piece = np.searchsorted(knots[1:-1], x, side)
    return piece, (x - knots[piece]) / np.diff(knots)[piece]
