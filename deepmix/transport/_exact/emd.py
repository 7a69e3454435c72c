"""The Earth Mover's Distance, from a matrix of costs or from points."""

import math

from numpy.typing import ArrayLike

from deepmix._checks import check_choice
from deepmix.transport._checks import (
    SAME_TOTAL,
    Floats,
    check_number,
    check_points,
    check_problem,
    check_weights,
)
from deepmix.transport._costs import METRICS, Costs, MatrixCosts, PointCosts
from deepmix.transport._exact.line import solve_by_sorting
from deepmix.transport._exact.masses import DUST
from deepmix.transport._result import TransportResult


def emd(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: ArrayLike,
    *,
    mass: float | None = None,
    penalty: float | None = None,
) -> TransportResult:
    """The cheapest plan that moves the weights ``a`` onto the weights ``b``.

    Parameters
    ----------
    a : array-like of shape (n,), or None
        The mass at each source. None is uniform weights that sum to 1.
    b : array-like of shape (m,), or None
        The mass at each destination. Where the totals differ, the smaller one is moved.
    cost : array-like of shape (n, m)
        The price of moving one unit. It may be negative, and ``inf`` forbids a route.
    mass : float, optional
        Move just this much, at most the smaller total.
    penalty : float, optional
        Add this price for each unit of difference between the totals.

    Returns
    -------
    result
        A frozen object with these attributes.

        - ``cost``: the total work, with any penalty.
        - ``distance``: ``cost`` over the mass moved.
        - ``objective``: here the same as ``cost``.
        - ``plan``: the mass moved on each route, ``(n, m)``, built when it is first read.
        - ``sparse_plan``: the same as a ``scipy.sparse.csr_array``, of under ``n + m`` entries.
        - ``potentials``: ``(f, g)`` with ``f[i] + g[j] <= cost[i, j]``, and equality wherever
          mass moves. Unless ``mass`` holds some back, the work is ``a @ f + b @ g``.
        - ``converged``: always true, since the solver has no limit on iterations.
        - ``n_iter``: the number of pivots.

    Raises
    ------
    ValueError
        If the input is malformed, or the forbidden routes leave no plan.

    Examples
    --------
    >>> emd([1, 0], [0.5, 0.5], [[0, 2], [2, 0]]).cost
    1.0
    """
    a, b, matrix = check_problem(a, b, cost)
    return transport(a, b, MatrixCosts(matrix), mass, penalty)


def emd_points(
    x: ArrayLike,
    y: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    mass: float | None = None,
    penalty: float | None = None,
) -> TransportResult:
    """The Earth Mover's Distance between two sets of weighted points.

    The result is that of ``emd`` on the matrix of distances, which for large sets is never
    stored. Equal totals on a line are solved by sorting.

    Parameters
    ----------
    x : array-like of shape (n, d) or (n,)
    y : array-like of shape (m, d) or (m,)
    a, b : array-like of shapes (n,) and (m,), optional
        The points' weights. None is uniform weights that sum to 1.
    metric : {"euclidean", "sqeuclidean", "cityblock", "chebyshev"}
        The ground cost. No root is taken of the result, so ``"sqeuclidean"`` gives the square of
        the 2-Wasserstein distance. For any other cost, pass its matrix to ``emd``.
    mass, penalty : float, optional
        As in ``emd``.

    Returns
    -------
    result
        As from ``emd``. For large sets read ``sparse_plan``, since ``plan`` has ``n * m`` entries.
    """
    check_choice("metric", metric, METRICS)
    x, y = check_points(x, y)
    a, b = check_weights(a, "a", len(x)), check_weights(b, "b", len(y))
    return transport(a, b, PointCosts(x, y, metric), mass, penalty)


def transport(
    a: Floats, b: Floats, costs: Costs, mass: float | None = None, penalty: float | None = None
) -> TransportResult:
    """Solve a problem whose weights and costs are already checked."""
    smaller, larger = sorted((math.fsum(a.tolist()), math.fsum(b.tolist())))
    moved = smaller if mass is None else check_number(mass, "mass")
    if moved > smaller * (1 + SAME_TOTAL):
        raise ValueError(f"mass is {mass}, but at most the smaller total, {smaller:.9g}, can move.")
    moved = min(moved, smaller)
    price = 0.0 if penalty is None else check_number(penalty, "penalty", allow_zero=True)

    if isinstance(costs, PointCosts) and costs.x.shape[1] == 1 and larger - moved <= DUST * moved:
        shipments, f, g, n_pivots = solve_by_sorting(a, b, costs)
    else:
        from deepmix.transport._exact.generation import solve  # imports numba

        shipments, f, g, n_pivots = solve(a, b, costs, moved)
    work = float((shipments.amounts * costs.pairs(shipments.rows, shipments.columns)).sum())
    if larger - smaller > DUST * larger:
        work += price * (larger - smaller)
    return TransportResult(work, work / moved, work, (f, g), True, n_pivots, shipments)
