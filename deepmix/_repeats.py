"""Rows that stand more than once, whether as copies or by their weights.

Values on a coarse grid repeat by chance, and each such copy is a draw of its own. Continuous values
do not: their copies are one draw, which has a weight. Everything that counts rows or splits them
works on one form, so that it cannot tell copies from weights.
"""

from typing import NamedTuple

import numpy as np

_FEW_VALUES = 7  # A column with so few is no evidence that a row is continuous.
_MAX_PIECES = 30_000  # that weights are cut into


class Draws(NamedTuple):
    """A table with one row for each draw."""

    origins: np.ndarray  # the row that each one is, or is the first copy of
    weights: np.ndarray | None  # None if all are 1


def draws_of(X: np.ndarray, weights: np.ndarray | None, d: int | None = None) -> Draws | None:
    """None if the rows are such already. Columns after the first ``d`` are codes of categories."""
    if weights is None and _mostly_distinct(X, 1.0):
        return None
    given = np.ones(len(X)) if weights is None else weights
    firsts, groups, totals = _distinct(X, given)
    is_one_draw = _is_continuous(X[firsts, :d], totals)[groups]
    piece = max(1.0, given[~is_one_draw].sum() / max(len(X), _MAX_PIECES))
    pieces = np.maximum(np.round(given / piece), 1).astype(np.intp)
    pieces[is_one_draw] = (firsts[groups] == np.arange(len(X)))[is_one_draw]
    if (pieces == 1).all():
        return None
    origins = np.repeat(np.arange(len(X)), pieces)
    shares = np.where(is_one_draw, totals[groups], given)[origins] / pieces[origins]
    return Draws(origins, None if (shares == 1).all() else shares)


def row_weight(X: np.ndarray, weights: np.ndarray | None, d: int | None = None) -> float:
    """The weight that counts as one row, for priors and criteria.

    Weights that average under 1 are shares. Otherwise it is 1, unless a quarter of the distinct
    rows are continuous and stand more often: then it is the least number of their copies. Columns
    after the first ``d`` are codes.
    """
    if weights is not None and weights.mean() < 1:
        return float(weights.mean())
    if (weights is None or (weights == 1).all()) and _mostly_distinct(X, 0.8):
        return 1.0
    firsts, _, totals = _distinct(X, np.ones(len(X)) if weights is None else weights)
    if (totals >= 2).mean() <= 0.25:
        return 1.0
    copies = np.where(_is_continuous(X[firsts, :d], totals), totals, 1.0)
    return float(max(1, np.floor(np.quantile(copies, 0.75, method="lower"))))


def _mostly_distinct(X: np.ndarray, share: float) -> bool:
    """Whether a quick look shows this share of the rows to differ: at one column, or at a blend."""

    def differ(values: np.ndarray) -> bool:
        ordered = np.sort(values)
        return 1 + int(np.count_nonzero(ordered[1:] > ordered[:-1])) >= share * len(X)

    with np.errstate(invalid="ignore", over="ignore"):  # Infinities are refused later.
        return differ(X[:, 0]) or differ((X * np.sqrt(np.arange(X.shape[1]) + np.pi)).sum(axis=1))


def _distinct(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first copy of each distinct row, each row's place among those, and their weights."""
    keys = np.zeros(len(X), np.uint64)  # Two of a million rows share one once in 30 million tables.
    for column in X.T:
        keys += np.where(np.isnan(column), np.inf, column + np.float64(0)).view(np.uint64)
        for _ in range(2):
            keys ^= keys >> 32
            keys *= np.uint64(0x9E3779B97F4A7C15)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, groups, np.bincount(groups, weights)


def _is_continuous(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Which distinct rows stand more often than chance explains, were the columns independent.

    A value's chance is its share of the other rows, and at least that of one cell of its column.
    """
    heavy = np.flatnonzero(weights > 1)
    expected = np.full(len(heavy), weights.sum())  # copies of each
    for column in X.T:
        if not (expected >= 1).any():
            break
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        if len(values) > _FEW_VALUES:
            middle_half = values[3 * len(values) // 4] - values[len(values) // 4]
            one_cell = np.diff(values).min() / (2 * middle_half)
            shares = (counts[np.searchsorted(values[:-1], column[heavy])] - 1) / len(X)
            expected *= np.where(np.isnan(column[heavy]), 1.0, np.maximum(shares, one_cell))
    continuous = np.zeros(len(X), bool)
    continuous[heavy] = expected < 1
    return continuous
