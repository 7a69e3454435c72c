import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog


@pytest.fixture(scope="session")
def linear_program():
    """The least work by scipy's solver, or None where no plan exists."""

    def solve(a, b, cost, mass=None):
        cost = np.asarray(cost, dtype=float)
        n, m = cost.shape
        allowed = np.isfinite(cost).ravel()
        sums = sparse.vstack(
            [
                sparse.kron(sparse.eye_array(n), np.ones((1, m))),
                sparse.kron(np.ones((1, n)), sparse.eye_array(m)),
            ]
        )
        result = linprog(
            np.where(allowed, cost.ravel(), 0),
            A_ub=sums,
            b_ub=np.r_[a, b],
            A_eq=np.ones((1, n * m)),
            b_eq=[min(np.sum(a), np.sum(b)) if mass is None else mass],
            bounds=np.c_[np.zeros(n * m), np.where(allowed, np.inf, 0)],
        )
        return result.fun

    return solve


@pytest.fixture(scope="session")
def certify():
    """Assert that a plan is feasible, and that its potentials prove it optimal."""

    def check(result, a, b, cost, mass=None):
        plan, (f, g) = result.plan, result.potentials
        moved = min(a.sum(), b.sum()) if mass is None else mass
        used = plan > 0
        tolerance = 1e-11 * max(1.0, np.abs(cost[used]).max())
        assert plan.min() >= 0
        assert plan.sum() == pytest.approx(moved, rel=1e-13)
        assert (plan.sum(axis=1) <= a + 1e-14 * moved).all()
        assert (plan.sum(axis=0) <= b + 1e-14 * moved).all()
        assert used.sum() < sum(plan.shape)
        slack = cost - f[:, None] - g
        assert slack.min() >= -tolerance
        assert slack[used].max() <= tolerance
        dual = a @ f + b @ g
        if mass is not None:
            dual -= (a.sum() - mass) * f.max() + (b.sum() - mass) * g.max()
        assert result.cost == pytest.approx(dual, abs=tolerance * max(a.sum(), b.sum()))
        assert result.cost == pytest.approx(plan[used] @ cost[used], abs=tolerance * moved)

    return check
