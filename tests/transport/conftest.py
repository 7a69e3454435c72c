import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog

from deepmix import DeepGaussianMixture, GaussianMixture
from deepmix.patches import patch_symmetries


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


@pytest.fixture(scope="session")
def gaussians():
    """A seeded flat mixture with full covariances."""

    def draw(seed, k=3, d=3, apart=2.0):
        random = np.random.default_rng(seed)
        roots = random.normal(size=(k, d, 2 * d)) / (2 * d) ** 0.5
        weights, means = random.dirichlet(np.full(k, 3)), apart * random.normal(size=(k, d))
        return GaussianMixture.from_parameters(weights, means, roots @ roots.mT)

    return draw


@pytest.fixture(scope="session")
def reordered():
    """The same mixture with named columns, in another order."""

    def reorder(model, order):
        covariances = model.covariances_[:, order][:, :, order]
        means = pd.DataFrame(model.means_[:, order], columns=[f"c{i}" for i in order])
        return GaussianMixture.from_parameters(model.weights_, means, covariances)

    return reorder


@pytest.fixture(scope="session")
def layered():
    """A deep model of 3 x 3 patches with seeded parameters: 8 columns, 3 scales, 8 symmetries."""
    rows = np.random.default_rng(0).normal(size=(200, 8))
    settings = {"n_scales": 3, "symmetries": patch_symmetries(3), "assignment": "soft"}
    fitted = DeepGaussianMixture((2, 2), random_state=0, **settings).partial_fit(rows)

    def draw(seed, top=2):
        random, model = np.random.default_rng(seed), copy.deepcopy(fitted)
        tops = random.normal(size=(top, 8, 8)) / np.arange(1, 9)[:, None] + np.eye(8) / 4
        model.layer_matrices_ = [tops, np.eye(8) + random.normal(size=(2, 8, 8)) / 8]
        model.layer_biases_ = [random.normal(size=(n, 8)) / 4 for n in (top, 2)]
        model.weights_ = random.dirichlet(np.ones(2 * top)).reshape(top, 2)
        model.scales_ = np.sort(random.uniform(0.5, 2, 3))
        model.scale_weights_ = random.dirichlet(np.ones(3), top)
        model.symmetry_weights_ = random.dirichlet(np.full(8, 9))
        return model.set_params(layer_sizes=(top, 2))

    return draw
