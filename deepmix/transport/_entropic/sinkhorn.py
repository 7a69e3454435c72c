"""Entropic transport, and the divergence that is built on it."""

import math
import sys
import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, logsumexp
from sklearn.exceptions import ConvergenceWarning

from deepmix._checks import check_above, check_choice, check_integer
from deepmix.transport._checks import (
    Floats,
    check_balanced,
    check_costs,
    check_points,
    exact_total,
)
from deepmix.transport._costs import METRICS, MatrixCosts, distance_matrix, sum_over_rows
from deepmix.transport._entropic.plain import scale_plainly
from deepmix.transport._entropic.rounding import round_within
from deepmix.transport._entropic.scaling import Scaling
from deepmix.transport._exact.emd import transport
from deepmix.transport._result import TransportResult

MAX_DIVERGENCE_POINTS = 20_000
_LEAST_TOL = 1e-14
_CLOSE = 1e-9  # a tol at which the dual's value is the objective, since they differ by its square
_NO_WEIGHT = 1e-18  # of the total: too little to change any sum
_HUGE = 1e4  # times the cost of an average unit of mass
_SMALLEST, _LARGEST = sys.float_info.min, sys.float_info.max  # for 0 and inf, in products with 0


def sinkhorn(
    a: ArrayLike | None,
    b: ArrayLike | None,
    cost: ArrayLike,
    epsilon: float,
    *,
    tol: float = 1e-9,
    max_iter: int = 100_000,
) -> TransportResult:
    """The plan that minimises its cost less ``epsilon`` times its entropy.

    It is stable at any ``epsilon``, and there is no method to choose.

    Parameters
    ----------
    a, b : array-like of shapes (n,) and (m,), or None
        Weights, with equal totals. None is uniform, with the other's total or else 1.
    cost : array-like of shape (n, m)
        The price of moving one unit. It may be negative, and ``inf`` forbids a route.
    epsilon : float
        The weight of the entropy, in the units of ``cost``.
    tol : float
        Stop once the L1 error of the marginals is this share of the total mass, at least 1e-14.
        The plan is then rounded onto the marginals, along routes that are not forbidden or huge.
    max_iter : int
        The most iterations to take. If they run out, a ``ConvergenceWarning`` is given and
        ``converged`` is false, but the plan still has the right marginals.

    Returns
    -------
    TransportResult
        ``cost`` is the plan's work alone, and ``objective`` adds
        ``epsilon * sum(plan * log(plan))``. Before rounding, the plan is
        ``a[i] * b[j] * exp((f[i] + g[j] - cost[i, j]) / epsilon)`` for the ``potentials``
        ``(f, g)``. ``n_iter`` counts Sinkhorn, Newton and conjugate-gradient steps.

    Examples
    --------
    >>> sinkhorn(None, None, [[0, 1], [1, 0]], epsilon=0.5).plan.round(2)
    array([[0.44, 0.06],
           [0.06, 0.44]])
    """
    matrix = check_costs(cost)
    a, b = check_balanced(a, b, *matrix.shape)
    epsilon = check_above("epsilon", epsilon)
    if check_above("tol", tol) < _LEAST_TOL:
        raise ValueError(f"tol is {tol}, which rounding puts out of reach. Use 1e-14 or more.")
    check_integer("max_iter", max_iter, 1)
    mass = exact_total(a)
    a, b = a / mass, b / mass
    converged = True
    with np.errstate(over="ignore", under="ignore"):
        if found := scale_plainly(a, b, matrix, epsilon, tol, max_iter):
            plan, f, g, n_iter = found
        # The unknowns belong to the columns, so let those be the smaller side.
        elif len(b) <= len(a):
            plan, f, g, n_iter, converged = _solve(a, b, matrix, epsilon, tol, max_iter)
        else:
            plan, g, f, n_iter, converged = _solve(b, a, matrix.T, epsilon, tol, max_iter)
            plan = plan.T
    plan *= mass

    if found and tol <= _CLOSE:  # The plan's logarithms would take a quarter of the time.
        work = float(np.vdot(plan, matrix))
        dual = a @ f + b @ g + epsilon * (math.log(mass) - entr(a).sum() - entr(b).sum())
        objective = mass * float(dual)
    else:
        work, entropy = _work_and_entropy(plan, matrix)
        objective = work - epsilon * entropy
    level = ((a * (a > _NO_WEIGHT)) @ f - (b * (b > _NO_WEIGHT)) @ g) / 2
    offset = epsilon * math.log(mass) / 2
    potentials = f - level - offset, g + level - offset
    return TransportResult(work, work / mass, objective, potentials, converged, n_iter, plan)


def _work_and_entropy(plan: Floats, cost: Floats) -> list[float]:
    def measure(rows: slice) -> Floats:
        buffer = np.minimum(cost[rows], _LARGEST)
        work = np.vdot(plan[rows], buffer)
        np.log(np.maximum(plan[rows], _SMALLEST, out=buffer), out=buffer)
        return np.array([work, -np.vdot(plan[rows], buffer)])

    return sum_over_rows(measure, *plan.shape).tolist()


def _solve(
    a: Floats, b: Floats, cost: Floats, epsilon: float, tol: float, max_iter: int
) -> tuple[Floats, Floats, Floats, int, bool]:
    """Scale and round the part of the problem that has weight, and extend it to the rest."""
    allowed = cost < np.inf
    if not allowed.all():  # Scaling would never end on a problem with no plan.
        transport(a, b, MatrixCosts(np.where(allowed, 0, np.inf)))
    rows, columns = a > _NO_WEIGHT, b > _NO_WEIGHT
    # A plan exists, so a bin with no allowed route holds no more than rounding error.
    rows &= allowed.any(axis=1, where=columns)
    columns &= allowed.any(axis=0, where=rows[:, None])
    del allowed
    whole = rows.all() and columns.all()
    scaling = Scaling(a[rows], b[columns], cost if whole else cost[np.ix_(rows, columns)], max_iter)
    converged = scaling.run(epsilon, tol)
    if not converged:
        warnings.warn(
            f"sinkhorn ran out of its {max_iter} iterations, at epsilon {scaling.epsilon:.3g} and "
            f"a marginal error of {scaling.error:.3g}. The plan is feasible but not optimal. Raise "
            "max_iter or epsilon, or use emd.",
            ConvergenceWarning,
            stacklevel=3,
        )
    part = scaling.finish()
    round_within(part, a[rows], b[columns], scaling.slack, _HUGE * scaling.usual_cost)
    if whole:
        return part, scaling.f, scaling.g, scaling.n_iter, converged

    plan, f, g = np.zeros(cost.shape), np.empty(len(a)), np.empty(len(b))
    plan[np.ix_(rows, columns)], f[rows], g[columns] = part, scaling.f, scaling.g
    f[~rows] = _soft_minimum(cost[np.ix_(~rows, columns)] - scaling.g, b[columns], epsilon)
    g[~columns] = _soft_minimum(cost[np.ix_(rows, ~columns)].T - scaling.f, a[rows], epsilon)
    return plan, f, g, scaling.n_iter, converged


def _soft_minimum(values: Floats, weights: Floats, epsilon: float) -> Floats:
    """Of each row. It is 0 where no route is allowed, since any potential will then do."""
    least = values.min(axis=1)
    allowed = least < np.inf
    soft = np.zeros(len(values))
    if allowed.any():
        logits = (least[allowed, None] - values[allowed]) / epsilon + np.log(weights)
        soft[allowed] = least[allowed] - epsilon * logsumexp(logits, axis=1)
    return soft


def sinkhorn_divergence(
    x: ArrayLike,
    y: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    epsilon: float,
    metric: str = "sqeuclidean",
) -> float:
    """The entropic objective between two sets of points, less half that of each with itself.

    Unlike the objective, it is zero between equal sets. As ``epsilon`` falls it tends to the cost
    of ``emd_points``.

    Parameters
    ----------
    x : array-like of shape (n, d) or (n,)
    y : array-like of shape (m, d) or (m,)
        At most 20,000 points each.
    a, b : array-like of shapes (n,) and (m,), optional
        The points' weights, with equal totals. None is uniform, with the other's total or else 1.
    epsilon : float
        The weight of the entropy, in the units of the ground cost.
    metric : {"sqeuclidean", "euclidean", "cityblock", "chebyshev"}
        The ground cost. Only under ``"chebyshev"`` can the divergence be negative.

    Returns
    -------
    float
        The divergence, in the units of the ground cost.
    """
    check_choice("metric", metric, METRICS)
    check_above("epsilon", epsilon)
    x, y = check_points(x, y)
    if max(len(x), len(y)) > MAX_DIVERGENCE_POINTS:
        raise ValueError(
            f"x has {len(x):,} points and y has {len(y):,}, but all distances are stored, so each "
            f"may have at most {MAX_DIVERGENCE_POINTS:,}. Take a sample, or use emd_points."
        )
    a, b = check_balanced(a, b, len(x), len(y))
    between, first, second = (
        sinkhorn(u, v, distance_matrix(p, q, metric), epsilon).objective
        for u, v, p, q in ((a, b, x, y), (a, a, x, x), (b, b, y, y))
    )
    divergence = between - (first + second) / 2
    return divergence if metric == "chebyshev" else max(divergence, 0.0)
