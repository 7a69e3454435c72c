"""Rounding a plan that nearly has the right marginals onto them."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from deepmix._spans import spans
from deepmix.transport._checks import Floats, NoPlanError, as_floats, check_balanced
from deepmix.transport._costs import MatrixCosts
from deepmix.transport._exact.emd import transport
from deepmix.transport._exact.masses import NEGLIGIBLE


def round_plan(plan: ArrayLike, a: ArrayLike | None, b: ArrayLike | None) -> Floats:
    """A plan near ``plan`` whose rows sum to ``a`` and whose columns sum to ``b``.

    This is the rounding of Altschuler, Weed and Rigollet (2017). Rows and then columns that hold
    too much are scaled down, and what is then missing is spread as an outer product. In the L1
    norm the plan moves by at most twice the error of its marginals. The repair is blind to costs,
    so it may put mass on a route that ``plan`` left empty.

    Parameters
    ----------
    plan : array-like of shape (n, m)
        Finite and not negative. It is left unchanged.
    a, b : array-like of shapes (n,) and (m,), or None
        The marginals, with equal totals. None is uniform, with the other's total or else 1.

    Returns
    -------
    ndarray of shape (n, m)
        The rounded plan.
    """
    rounded = as_floats(plan, "plan").copy()
    if rounded.ndim != 2 or not rounded.size or not 0 <= rounded.min() <= rounded.sum() < np.inf:
        raise ValueError("plan must be a matrix of finite numbers, none negative or missing.")
    a, b = check_balanced(a, b, *rounded.shape)
    _trim(rounded, a, b)
    spread(rounded, *_deficits(rounded, a, b))
    return rounded


def round_within(plan: Floats, a: Floats, b: Floats, slack: Floats, ceiling: float) -> None:
    """Round a plan of mass 1 in place, using no route of slack over ``ceiling`` if that can be."""
    _trim(plan, a, b)
    rows, columns = _deficits(plan, a, b)
    error = min(rows.sum(), columns.sum())
    if error <= NEGLIGIBLE:
        return
    if slack.max() <= ceiling:
        spread(plan, rows, columns)
        return
    # A row and a column that are both short may have no cheap route between them, and other mass
    # must then make way. Free a little of every entry, and more until the deficits can be routed.
    # No entry has to change by more than the whole error.
    cheap = np.where(slack <= ceiling, slack, np.inf)
    freed = error / plan.size
    while freed < 16 * error:
        with suppress(NoPlanError):
            return _reroute(plan, a, b, cheap, min(freed, error))
        freed *= 16
    return _reroute(plan, a, b, slack, error)


def _trim(plan: Floats, a: Floats, b: Floats) -> None:
    sums = plan.sum(axis=1)
    plan *= np.divide(a, sums, out=np.ones_like(a), where=sums > a)[:, None]
    sums = plan.sum(axis=0)
    plan *= np.divide(b, sums, out=np.ones_like(b), where=sums > b)


def _deficits(plan: Floats, a: Floats, b: Floats) -> tuple[Floats, Floats]:
    return np.maximum(a - plan.sum(axis=1), 0), np.maximum(b - plan.sum(axis=0), 0)


def spread(plan: Floats, rows: Floats, columns: Floats) -> None:
    """Add what the rows and the columns lack, as an outer product."""
    if rows.any():
        shares = rows / rows.sum()
        for part in spans(len(rows), len(columns), 1 << 14):  # More is slow to allocate.
            plan[part] += np.dot(shares[part, None], columns[None])


def _reroute(plan: Floats, a: Floats, b: Floats, cost: Floats, freed: float) -> None:
    """Take up to ``freed`` from each entry, and meet all deficits by exact transport."""
    kept = np.maximum(plan - freed, 0)
    rows, columns = _deficits(kept, a, b)
    # Deficits are differences, so the last of them is rounding error that may have no route.
    missing = min(rows.sum(), columns.sum())
    mass = max(missing - NEGLIGIBLE * (4 + len(a) ** 0.5 / 4), missing / 1024)
    repair = transport(rows, columns, MatrixCosts(cost), mass).sparse_plan.tocoo()
    kept[repair.row, repair.col] += repair.data
    plan[:] = kept
