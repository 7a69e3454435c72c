import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, xlogy
from sklearn.exceptions import ConvergenceWarning

from deepmix.transport import emd, emd_points, round_plan, sinkhorn, sinkhorn_divergence
from deepmix.transport._entropic.plain import scale_plainly
from deepmix.transport._entropic.scaling import Scaling

pytestmark = pytest.mark.filterwarnings("error")

S = np.array([[0.0, 1], [1, 0]])


def problem(n, m, seed=0):
    random = np.random.default_rng(seed)
    cost = cdist(random.random((n, 2)), random.random((m, 2)), "sqeuclidean")
    return random.dirichlet(np.ones(n)), random.dirichlet(np.ones(m)), cost


def project(a, b, cost, epsilon, rounds):
    """Plain alternating KL projections, on the logarithm of the plan."""
    logs = -cost / epsilon
    for _ in range(rounds):
        logs += (np.log(a) - logsumexp(logs, axis=1))[:, None]
        logs += np.log(b) - logsumexp(logs, axis=0)
    plan = np.exp(logs)
    assert np.abs(plan.sum(axis=1) - a).sum() < 1e-10
    return plan


def assert_feasible(plan, a, b):
    assert plan.min() >= 0
    assert np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum() < 1e-13


@pytest.mark.parametrize(
    ("n", "m", "epsilon", "rounds"), [(5, 8, 10, 20), (9, 6, 3e-3, 1500), (150, 140, 0.02, 300)]
)
def test_agrees_with_alternating_projections(n, m, epsilon, rounds):
    a, b, cost = problem(n, m)
    expected = project(a, b, cost, epsilon, rounds)
    result = sinkhorn(a, b, cost, epsilon)
    assert result.converged
    assert np.abs(result.plan - expected).sum() < 1e-7
    assert result.cost == pytest.approx(np.vdot(expected, cost), rel=1e-7)
    objective = np.vdot(expected, cost) + epsilon * xlogy(expected, expected).sum()
    assert result.objective == pytest.approx(objective, rel=1e-7)
    assert np.array_equal(result.sparse_plan.toarray(), result.plan)


@pytest.mark.parametrize("shape", [(20, 30), (260, 240), (300, 280)])
@pytest.mark.parametrize("epsilon", [1, 1e-2, 1e-4, 1e-6])
def test_potentials_certify_the_plan(shape, epsilon):
    """A plan of this form with the right marginals is the one optimum."""
    a, b, cost = problem(*shape)
    a, b = 3 * a, 3 * b
    result = sinkhorn(a, b, cost, epsilon)
    f, g = result.potentials
    formula = np.outer(a, b) * np.exp((f[:, None] + g - cost) / epsilon)
    assert np.abs(formula - result.plan).sum() < 1e-7
    assert_feasible(result.plan / 3, a / 3, b / 3)
    assert result.distance == pytest.approx(result.cost / 3)


@pytest.mark.parametrize("epsilon", [30, 1, 0.05, 1e-3])
@pytest.mark.parametrize("tol", [1e-9, 1e-2])
def test_the_objective_is_that_of_the_plan_returned(epsilon, tol):
    a, b, cost = problem(20, 30)
    a[0], a[1] = 0, a[0] + a[1]
    result = sinkhorn(7 * a, 7 * b, cost - 3, epsilon, tol=tol)
    work = np.vdot(result.plan, cost - 3)
    objective = work + epsilon * xlogy(result.plan, result.plan).sum()
    assert (result.cost, result.objective) == pytest.approx((work, objective), rel=1e-13)


def test_plain_steps_agree_with_newtons_and_give_way_where_they_are_slow():
    a, b, cost = problem(12, 9)
    a[3], b[0] = 0, 0
    a, b = a / a.sum(), b / b.sum()
    plan, f, g, _ = scale_plainly(a, b, cost, 0.1, 1e-12, 1000)
    forbidding = np.where(np.outer(a == 0, b == 0), np.inf, cost)  # which only Scaling takes
    expected = sinkhorn(a, b, forbidding, 0.1, tol=1e-12)
    np.testing.assert_allclose(plan, expected.plan, atol=1e-12)
    np.testing.assert_allclose(
        np.outer(a, b) * np.exp((f[:, None] + g - cost) / 0.1), plan, atol=1e-12
    )
    assert_feasible(scale_plainly(a, b, cost, 0.1, 1e-2, 1000)[0], a, b)
    assert scale_plainly(a, b, cost, 0.1, 1e-12, 5) is None
    assert (
        scale_plainly(np.array([0.5, 0.5]), np.array([0.501, 0.499]), S, 0.05, 1e-9, 1000) is None
    )


@pytest.mark.parametrize("epsilon", [1e-10, 1e-30, 1e-300])
def test_a_tiny_epsilon_gives_the_exact_cost(epsilon):
    a, b, cost = problem(15, 12)
    assert sinkhorn(a, b, cost, epsilon).cost == pytest.approx(emd(a, b, cost).cost, rel=1e-6)


def test_a_huge_epsilon_gives_independence():
    a, b, cost = problem(4, 3)
    np.testing.assert_allclose(sinkhorn(a, b, cost, 1e200).plan, np.outer(a, b), rtol=1e-9)


@pytest.mark.parametrize("huge", [1e7, 1e20, np.finfo(float).max, np.inf])
@pytest.mark.parametrize("tol", [1e-9, 1e-6])
def test_rounding_keeps_off_a_huge_cost(huge, tol):
    result = sinkhorn(None, None, np.transpose([[1, 5, 2], [1, 4, 1], [2, 3, huge]]), 1, tol=tol)
    assert result.cost == pytest.approx(1.97818, abs=1e-5)
    assert result.plan[2, 2] == 0
    assert_feasible(result.plan, 1 / 3, 1 / 3)


@pytest.mark.parametrize("huge", [1e20, np.inf])
@pytest.mark.parametrize("share", [0.1, 0.7])
def test_many_huge_costs(huge, share):
    cost = problem(40, 40)[2]
    barred = (np.random.default_rng(1).random((40, 40)) < share) & ~np.eye(40, dtype=bool)
    even = np.full(40, 1 / 40)
    expected = project(even, even, np.where(barred, np.inf, cost), 0.05, 500)
    plan = sinkhorn(None, None, np.where(barred, huge, cost), 0.05).plan
    assert not plan[barred].any()
    assert np.abs(plan - expected).sum() < 1e-6
    assert_feasible(plan, even, even)


def test_forbidden_routes_that_leave_one_plan_or_none():
    triangle = np.where(np.tri(5), 1, np.inf)
    np.testing.assert_allclose(sinkhorn(None, None, triangle, 1).plan, np.eye(5) / 5, atol=1e-13)
    with pytest.raises(ValueError, match="No plan"):
        sinkhorn([2, 1, 1, 1, 0], [1] * 5, triangle, 1)


def test_a_huge_cost_is_paid_when_it_must_be():
    cost = [[0, 1e20, 1], [1, 0, 2], [3, 1e20, 0]]
    assert sinkhorn([2, 1, 1], [1, 2, 1], cost, 1).cost == pytest.approx(1e20, rel=1e-7)


def test_a_little_mass_crosses_a_wide_gap():
    x = np.r_[np.arange(6) / 10, 1000 + np.arange(6) / 10]
    b = np.repeat([1 + 1e-4, 1 - 1e-4], 6) / 12
    cost = np.abs(x[:, None] - x)
    assert sinkhorn(None, b, cost, 1e-4).cost == pytest.approx(emd(None, b, cost).cost, rel=1e-4)


def test_shifted_costs():
    assert sinkhorn(None, None, S + 10, 0.01).cost == pytest.approx(10, rel=1e-12)


@given(st.sampled_from([-1e4, 0, 1e6]), st.integers(-100, 100), st.integers(-100, 100))
def test_shift_and_scale_keep_the_shape(shift, cost_power, mass_power):
    a, b, cost = problem(6, 5)
    unit, mass = 10.0**cost_power, 10.0**mass_power
    plan = sinkhorn(a * mass, b * mass, (cost + shift) * unit, 0.01 * unit).plan
    np.testing.assert_allclose(plan / mass, sinkhorn(a, b, cost, 0.01).plan, atol=1e-7)


@pytest.mark.parametrize("least", [0, 1e-300, 1e-17])
def test_zero_and_tiny_weights(least):
    for a, b in (([1, least], None), (None, [1, least])):
        result = sinkhorn(a, b, S, 1)
        assert result.cost == pytest.approx(0.5)
        assert np.isfinite(result.plan).all() and np.isfinite(result.potentials).all()


@pytest.mark.parametrize("least", [0, 1e-16])
def test_a_bin_of_no_weight_needs_no_route(least):
    cost = np.pad(S, (0, 1), constant_values=np.inf)
    result = sinkhorn([0.5, 0.5, least], [0.5, 0.5, least], cost, 1)
    assert result.cost == pytest.approx(1 / (1 + np.e))
    assert np.isfinite(result.potentials).all()


def test_input_types_and_float32_totals():
    a, b, cost = problem(5, 3)
    third = np.full(3, 1 / 3, np.float32)
    result = sinkhorn(a.tolist(), third, np.asfortranarray(cost), np.float32(0.5))
    assert result.cost == pytest.approx(sinkhorn(a, None, cost, 0.5).cost, rel=1e-12)


@pytest.mark.parametrize("max_iter", [1, 4])
@pytest.mark.parametrize("corner", [1, 1e20, np.inf])
def test_out_of_iterations_warns_and_is_feasible(max_iter, corner):
    a, b, cost = problem(150, 140)
    cost[:20, :20] *= corner
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        result = sinkhorn(a, b, cost, 1e-4, max_iter=max_iter)
    assert not result.converged and result.n_iter == max_iter
    assert result.cost < 2
    assert_feasible(result.plan, a, b)


@given(arrays(float, (4, 3), elements=st.integers(0, 9), fill=st.nothing()))
def test_round_plan_is_feasible_and_near(counts):
    plan, a, b = counts / 50, np.array([0.5, 0.3, 0.2, 0]), np.full(3, 1 / 3)
    rounded = round_plan(plan, a, None)
    assert np.array_equal(plan, counts / 50)
    assert_feasible(rounded, a, b)
    error = np.abs(plan.sum(axis=1) - a).sum() + np.abs(plan.sum(axis=0) - b).sum()
    assert np.abs(rounded - plan).sum() <= 2 * error + 1e-14
    np.testing.assert_allclose(round_plan(rounded, a, b), rounded, atol=1e-15)


def test_round_plan_by_hand():
    assert round_plan([[4, 0], [0, 1]], [2, 2], [1, 3]).tolist() == [[1, 1], [0, 2]]


def test_divergence_agrees_with_pot_and_has_its_limits():
    x, y = np.random.default_rng(2).random((2, 20, 2))
    even = np.full(20, 0.05)

    def objective(p, q):
        plan = ot.sinkhorn(even, even, ot.dist(p, q), 0.2, stopThr=1e-13)
        return np.vdot(plan, ot.dist(p, q)) + 0.2 * xlogy(plan, plan).sum()

    expected = objective(x, y) - (objective(x, x) + objective(y, y)) / 2
    assert sinkhorn_divergence(x, y, epsilon=0.2) == pytest.approx(expected, abs=1e-8)
    assert sinkhorn_divergence(x, x, epsilon=0.2) == 0
    assert sinkhorn_divergence(x, x + [3, 4], epsilon=0.2) == pytest.approx(25)
    exact = emd_points(x, y).cost
    assert sinkhorn_divergence(x, y, epsilon=1e-7, metric="euclidean") == pytest.approx(exact, 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sinkhorn(None, None, S, 0), "epsilon must be"),
        (lambda: sinkhorn(None, None, S, np.nan), "epsilon must be"),
        (lambda: sinkhorn(None, None, S, 1, tol=1e-20), "out of reach"),
        (lambda: sinkhorn(None, None, S, 1, max_iter=0), "max_iter must be"),
        (lambda: sinkhorn([1, 1], [1, 2], S, 1), "equal totals"),
        (lambda: sinkhorn(None, None, S * np.nan, 1), "NaN"),
        (lambda: round_plan(-S, None, None), "negative"),
        (lambda: round_plan(S, [1, 1], [1, 2]), "equal totals"),
        (lambda: sinkhorn_divergence(np.zeros(20_001), [0], epsilon=1), "at most 20,000"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_usual_cost_leaves_out_what_every_plan_pays():
    rng = np.random.default_rng(0)
    a, cost = np.full(5, 0.2), rng.random((5, 5)) + 100 * rng.random(5) + 100 * rng.random((5, 1))
    scaling = Scaling(a, a, cost, max_iter=10)
    assert scaling.usual_cost == pytest.approx(scaling.epsilon)
