"""Accelerated EM: where it ends, and how soon."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture

from deepmix import GaussianMixture, StudentMixture
from deepmix._models.flat.coordinates import GaussianCoordinates
from deepmix._models.flat.steps import GaussianSteps


@pytest.fixture(scope="module")
def crowded():
    """Three clusters whose centres are 1.2 deviations apart."""
    rng, centres = np.random.default_rng(4), np.array([[0, 0], [1.2, 0], [0.6, 1.04]])
    labels, X = rng.integers(3, size=20_000), rng.standard_normal((20_000, 2))
    shapes = np.eye(2) + 0.3 * rng.standard_normal((3, 2, 2))
    return np.einsum("nij,nj->ni", shapes[labels], X) + centres[labels]


def test_the_default_ends_near_the_optimum_that_scikit_learn_crawls_to(crowded):
    theirs = mixture.GaussianMixture(3, tol=1e-7, max_iter=5000, random_state=0).fit(crowded)
    default = GaussianMixture(3, random_state=0).fit(crowded)
    tight = GaussianMixture(3, tol=1e-8, random_state=0).fit(crowded)
    assert default.converged_ and default.score(crowded) > theirs.score(crowded) - 0.002
    assert tight.score(crowded) > theirs.score(crowded) - 1e-6
    assert tight.n_iter_ < theirs.n_iter_ / 4


@pytest.mark.parametrize(
    "maker, kind",
    [(GaussianMixture, k) for k in ("full", "tied", "diag", "spherical", "VEV", "EVI", "VVE")]
    + [(StudentMixture, "full")],
)
def test_it_climbs_further_in_fewer_iterations(crowded, maker, kind, monkeypatch):
    def fit():
        model = maker(3, covariance_type=kind, tol=1e-6, max_iter=2000, random_state=0)
        return model.fit(crowded[:2000])

    fast = fit()
    for steps in (GaussianSteps, *GaussianSteps.__subclasses__()):
        monkeypatch.setattr(steps, "coordinates", lambda self: None)
    plain = fit()
    assert np.diff(fast.lower_bounds_).min() > -1e-7
    assert fast.lower_bound_ > plain.lower_bound_ - 1e-6
    assert fast.n_iter_ < plain.n_iter_


def test_the_gradient_is_that_of_finite_differences(crowded):
    X, fitted = crowded[:500], GaussianMixture(3, reg_covar=0.0, random_state=0).fit(crowded)
    model = fitted._model()
    moved = fitted.partial_fit(X, step_size=1.0)._model()
    coordinates = GaussianCoordinates(frozenset(), None)

    def objective(vector):
        logs, means, covariances = np.split(vector, [3, 9])
        covariances = covariances.reshape(3, 2, 2)
        pairs = zip(means.reshape(3, 2), (covariances + covariances.mT) / 2, strict=True)
        joint = [multivariate_normal.logpdf(X, *pair) for pair in pairs] + logs[:, None]
        return logsumexp(joint, axis=0).mean() - logsumexp(logs)

    at = coordinates.vector(model)
    slopes = [(objective(at + h) - objective(at - h)) / 2e-6 for h in 1e-6 * np.eye(len(at))]
    assert_allclose(coordinates.gradient(model, moved), slopes, atol=1e-7)


@pytest.mark.parametrize("name", ["weights", "means", "covariances"])
def test_acceleration_leaves_what_is_fixed(crowded, name):
    given = {
        "weights": {"weights_init": [0.2, 0.3, 0.5]},
        "means": {"means_init": [[0, 0], [1, 0], [0, 1]]},
        "covariances": {"precisions_init": np.tile(np.eye(2), (3, 1, 1))},
    }[name]
    model = GaussianMixture(3, fixed=(name,), tol=1e-6, max_iter=500, random_state=0, **given)
    assert_allclose(getattr(model.fit(crowded[:2000]), name + "_"), *given.values(), atol=1e-15)


@pytest.mark.parametrize("seed", [2, 9])
def test_the_default_stop_crosses_a_plateau(seed):
    rng, centres = np.random.default_rng(seed), np.array([[0, 0], [1.2, 0], [0.6, 1.04]])
    labels, shapes = rng.integers(3, size=20_000), np.eye(2) + rng.normal(0, 0.3, (3, 2, 2))
    X = np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(20_000, 2))) + centres[labels]
    model = GaussianMixture(3, random_state=0, warm_start=True).fit(X)
    stopped = model.score(X)
    assert model.set_params(tol=1e-7, max_iter=1000).fit(X).score(X) < stopped + 0.002
