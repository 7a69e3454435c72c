"""Transport along a line, where the best plan matches equal quantiles."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deepmix.transport._checks import Floats, Integers, as_floats, check_balanced
from deepmix.transport._costs import PointCosts
from deepmix.transport._exact.masses import is_negligible, to_units, unit_exponent
from deepmix.transport._result import Shipments, Solution


def emd_1d(a: ArrayLike | None, b: ArrayLike | None, positions: ArrayLike | None = None) -> float:
    """The Earth Mover's Distance between two histograms over the same bins on a line.

    Parameters
    ----------
    a, b : array-like of shape (n_bins,), or None
        Weights, with equal totals. None is uniform weights, with the other's total or else 1.
    positions : array-like of shape (n_bins,), optional
        Where the bins lie, in any order. By default they are 0, 1, 2...

    Returns
    -------
    float
        The least work, mass times distance, that turns ``a`` into ``b``. It is total work, like
        the ``cost`` of ``emd``. The ``distance`` of ``emd`` is that work over the mass moved.
    """
    if a is None and b is None and positions is None:
        raise ValueError("a, b and positions are all None, so the number of bins is unknown.")
    check_same_order([a, b], "a and b")
    known = next(values for values in (a, b, positions) if values is not None)
    size = max(1, math.prod(np.shape(known)))
    first, second = check_balanced(a, b, size, size)
    order, spacings = order_bins(positions, size)
    return float(np.abs((first - second)[order].cumsum()[:-1]) @ spacings)


def check_same_order(histograms: Any, names: str) -> None:
    """Series with the same labels must list them alike, since bins are matched by position."""
    orders = {tuple(each.index) for each in histograms if hasattr(each, "iloc")}
    if len(set(map(frozenset, orders))) < len(orders):
        raise ValueError(f"{names} list their bins in different orders. Call sort_index on each.")


def order_bins(positions: ArrayLike | None, size: int) -> tuple[Integers, Floats]:
    """The bins from left to right, and the spacings between them."""
    if positions is None:
        return np.arange(size), np.ones(size - 1)
    places = as_floats(positions, "positions")
    if places.shape != (size,) or not np.isfinite(places).all():
        raise ValueError(f"positions must be {size} finite numbers, one for each bin.")
    order = places.argsort(kind="stable")
    return order, np.diff(places[order])


def _order(values: Floats) -> Integers:
    """A stable sort takes four times as long, and only ties need it."""
    return values.argsort(kind=None if np.diff(np.sort(values)).all() else "stable")


def solve_by_sorting(a: Floats, b: Floats, costs: PointCosts) -> Solution:
    """Couple equal totals of points on a line, under a convex function of their distance."""
    rows, columns = _order(costs.x[:, 0]), _order(costs.y[:, 0])
    exponent = unit_exponent(a.sum())
    supply, demand = to_units(a, exponent), to_units(b, exponent)
    # The north-west corner rule: step down where a row runs out, and right where a column does.
    row_ends, column_ends = supply[rows].cumsum(), demand[columns].cumsum()
    total = min(row_ends[-1], column_ends[-1])
    ends = np.concatenate((row_ends[:-1], column_ends[:-1]))
    steps = ends.argsort(kind="stable")
    down = steps < len(rows) - 1
    downs = np.concatenate(([0], down.cumsum()))
    i, j = rows[downs], columns[np.arange(len(downs)) - downs]
    amounts = np.diff(np.concatenate(([0], np.minimum(ends[steps], total), [total])))

    # Each step changes the cost by the change in one potential. Summing outwards from the median
    # keeps a distant point of no weight from costing the others their precision.
    prices = costs.pairs(i, j)
    middle = int(ends[steps].searchsorted(total // 2))
    f, g = np.empty(len(a)), np.empty(len(b))
    for values, nodes, changes in ((f, i, np.diff(prices) * down), (g, j, np.diff(prices) * ~down)):
        before, after = -changes[:middle][::-1].cumsum()[::-1], changes[middle:].cumsum()
        values[nodes] = np.concatenate((before, [0], after)) + prices[middle] / 2
    keep = ~is_negligible(amounts, np.minimum(supply[i], demand[j]), total)
    return Solution(Shipments(i[keep], j[keep], np.ldexp(amounts[keep], -exponent)), f, g, 0)
