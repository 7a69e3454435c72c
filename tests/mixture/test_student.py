import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import multivariate_t, t

from deepmix import StudentMixture

SHAPE = np.array([[2.0, 0.6, 0], [0.6, 1, 0], [0, 0, 0.5]])


@pytest.fixture(scope="module")
def heavy():
    parts = [multivariate_t(np.full(3, m), SHAPE, df, seed=df) for m, df in [(0, 3), (15, 8)]]
    return np.vstack([part.rvs(15_000) for part in parts])


@pytest.fixture(scope="module")
def model(heavy):
    return StudentMixture(2, tol=1e-7, max_iter=300, random_state=0).fit(heavy)


@pytest.mark.parametrize("step", [1, 100])
def test_density_equals_scipy(heavy, model, step):
    parts = zip(model.weights_, model.means_, model.covariances_, model.dof_, strict=True)
    terms = [np.log(w) + multivariate_t(m, C, df).logpdf(heavy[::step]) for w, m, C, df in parts]
    assert_allclose(model.score_samples(heavy[::step]), logsumexp(terms, axis=0), atol=1e-9)


def test_recovers_the_parameters_and_never_falls(model):
    assert_allclose(np.sort(model.dof_), [3, 8], rtol=0.1)
    assert_allclose(model.covariances_, [SHAPE, SHAPE], atol=0.08)
    assert np.diff(model.lower_bounds_).min() > -1e-9


def test_one_component_reaches_the_maximum_likelihood():
    x = t(4, 1, 2).rvs(2000, random_state=0)
    best = minimize(lambda p: -t(*p).logpdf(x).mean(), [4, 1, 2], method="Nelder-Mead", tol=1e-9)
    model = StudentMixture(tol=1e-12, max_iter=2000, reg_covar=0).fit(x[:, None])
    found = [model.dof_[0], model.means_[0, 0], np.sqrt(model.covariances_[0, 0, 0])]
    assert_allclose(found, best.x, rtol=1e-3)


def test_samples_follow_the_model(model):
    X, labels = model.sample(100_000)
    for c, dof in enumerate(model.dof_):
        law = t(dof, model.means_[c, 0], np.sqrt(model.covariances_[c, 0, 0]))
        levels = [0.01, 0.2, 0.5, 0.99]
        assert_allclose(law.cdf(np.quantile(X[labels == c, 0], levels)), levels, atol=0.006)
