"""The Earth Mover's Distance, from a matrix of costs or from points."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from deepmix._checks import check_above, check_amount, check_choice
from deepmix.transport._checks import (
    Floats,
    check_balanced,
    check_costs,
    check_points,
    check_sides,
    exact_total,
    total_tolerance,
)
from deepmix.transport._costs import METRICS, Costs, MatrixCosts, PointCosts
from deepmix.transport._exact.line import solve_by_sorting
from deepmix.transport._exact.masses import NEGLIGIBLE
from deepmix.transport._result import Shipments, Solution, TransportResult

_UNDERFLOWING = 1e-140  # A distance this short may have lost its square to underflow.


def emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: ArrayLike,
    *,
    mass: float | Literal["min"] | None = None,
    penalty: float | None = None,
) -> TransportResult:
    """The cheapest plan that moves the weights ``a`` onto the weights ``b``.

    Parameters
    ----------
    a, b : array-like of shapes (n,) and (m,), or None
        The mass at each source and at each destination. The totals must be equal, unless ``mass``
        or ``penalty`` is given. None is uniform weights, with the other side's total or else 1.
    cost : array-like of shape (n, m)
        The price of moving one unit. It may be negative, and ``inf`` forbids a route.
    mass : float or "min", optional
        Move just this much, at most the smaller total. ``"min"`` is the smaller total, as in
        Rubner's definition.
    penalty : float, optional
        Add this price for each unit of difference between the totals. By default the smaller total
        is then moved.

    Returns
    -------
    TransportResult
        Its ``cost`` is the total work, as ``emd_1d`` gives it, and its ``distance`` is the work per
        unit of mass. Its ``potentials`` prove the plan optimal. ``converged`` is always true, since
        the solver has no limit on iterations, and ``n_iter`` counts pivots.

    Raises
    ------
    ValueError
        If the input is malformed, the totals differ, or the forbidden routes leave no plan.

    Examples
    --------
    >>> emd([1, 0], [0.5, 0.5], [[0, 2], [2, 0]]).cost
    1.0
    """
    matrix = check_costs(cost)
    supply, demand, moved = _check_masses(a, b, matrix.shape, mass, penalty)
    return transport(supply, demand, MatrixCosts(matrix), moved, penalty)


def emd_points(
    x: ArrayLike,
    y: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    mass: float | Literal["min"] | None = None,
    penalty: float | None = None,
) -> TransportResult:
    """The Earth Mover's Distance between two sets of weighted points.

    The result is that of ``emd`` on the matrix of distances, which for large sets is never
    stored. Equal totals on a line are solved by sorting.

    Parameters
    ----------
    x : array-like of shape (n, d) or (n,)
    y : array-like of shape (m, d) or (m,)
        The points. Data frames with the same columns are matched by name.
    a, b : array-like of shapes (n,) and (m,), optional
        The points' weights, as in ``emd``.
    metric : {"euclidean", "sqeuclidean", "cityblock", "chebyshev"}
        The ground cost. No root is taken of the result, so ``"sqeuclidean"`` gives the square of
        the 2-Wasserstein distance. For any other cost, pass its matrix to ``emd``.
    mass, penalty : optional
        As in ``emd``.

    Returns
    -------
    TransportResult
        For large sets read ``sparse_plan``, since ``plan`` has ``n * m`` entries.

    Examples
    --------
    >>> emd_points([[0, 0], [0, 1]], [[2, 0], [2, 1]]).cost
    2.0
    """
    check_choice("metric", metric, METRICS)
    x, y = check_points(x, y)
    supply, demand, moved = _check_masses(a, b, (len(x), len(y)), mass, penalty)
    return transport(supply, demand, PointCosts(x, y, metric), moved, penalty)


def _check_masses(
    a: ArrayLike | None,
    b: ArrayLike | None,
    shape: tuple[int, ...],
    mass: float | str | None,
    penalty: float | None,
) -> tuple[Floats, Floats, float | None]:
    """The weights, and how much to move. None is the smaller total."""
    if mass is None and penalty is None:
        return *check_balanced(a, b, *shape), None
    supply, demand = check_sides(a, b, *shape)
    if mass is None or (isinstance(mass, str) and mass == "min"):
        return supply, demand, None
    moved, smaller = check_above('Unless it is "min", mass', mass), min(supply.sum(), demand.sum())
    if moved > smaller * (1 + total_tolerance(max(shape), a, b)):
        raise ValueError(f"mass is {mass}, but at most the smaller total, {smaller:.9g}, can move.")
    return supply, demand, moved


def transport(
    a: Floats, b: Floats, costs: Costs, mass: float | None = None, penalty: float | None = None
) -> TransportResult:
    """Solve a problem whose weights, costs and mass are already checked."""
    smaller, larger = sorted((exact_total(a), exact_total(b)))
    moved = smaller if mass is None else min(mass, smaller)
    price = 0.0 if penalty is None else penalty
    check_amount("penalty", price)
    whole = larger - moved <= NEGLIGIBLE * moved

    solution, prices = _solve(a, b, costs, moved, whole)
    (rows, columns, amounts), f, g, n_pivots = solution
    if (
        isinstance(costs, PointCosts)
        and prices.max() < _UNDERFLOWING
        and (costs.x[rows] != costs.y[columns]).any()
    ):
        magnified, bits = costs.magnified()
        solution, prices = _solve(a, b, magnified, moved, whole)
        (_, _, amounts), f, g, n_pivots = solution
        prices, f, g = (np.ldexp(values, -bits) for values in (prices, f, g))
    work = float((amounts * prices).sum())
    if larger - smaller > NEGLIGIBLE * larger:
        work += float(price) * (larger - smaller)
    return TransportResult(work, work / moved, work, (f, g), True, n_pivots, solution.shipments)


def _solve_star(a: Floats, b: Floats, cost: Floats) -> Solution:
    """With one bin on a side, equal totals leave only one plan."""
    plan = b[None] if len(a) == 1 else a[:, None]
    rows, columns = plan.nonzero()
    half = np.array([(plan / plan.sum() * cost).sum() / 2])  # The two sides weigh the same.
    f, g = (half, cost[0] - half) if len(a) == 1 else (cost[:, 0] - half, half)
    return Solution(Shipments(rows, columns, plan[rows, columns]), f, g, 0)


def _solve(a: Floats, b: Floats, costs: Costs, mass: float, whole: bool) -> tuple[Solution, Floats]:
    """The solution, and the price of each of its shipments."""
    if whole and isinstance(costs, PointCosts) and costs.x.shape[1] == 1:
        solution = solve_by_sorting(a, b, costs)
    elif whole and 1 in (len(a), len(b)) and (routes := costs.dense()).max() < 1e280:
        solution = _solve_star(a, b, routes)
    else:
        from deepmix.transport._exact.generation import solve  # imports numba

        solution = solve(a, b, costs, mass)
    return solution, costs.pairs(solution.shipments.rows, solution.shipments.columns)
