"""One column given the others, against `condition` and scipy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

from deepmix import DeepGaussianMixture, FactorMixture, GaussianMixture, StudentMixture

MODELS = [
    GaussianMixture(3),
    GaussianMixture(3, covariance_type="diag"),
    StudentMixture(3),
    FactorMixture(3),
    DeepGaussianMixture((2, 2), n_diagonals=2, n_scales=2),
]


@pytest.fixture(scope="module", params=MODELS, ids=repr)
def fitted(request, overlapping):
    X = overlapping(400, 4) * np.sqrt(6 / np.random.default_rng(0).chisquare(6, (400, 1)))
    return request.param.set_params(random_state=0, tol=0.02).fit(X), X


def test_it_is_the_conditional_mixture_whatever_else_is_missing(fitted):
    model, X = fitted
    rows = np.where([[0, 0, 0, 0], [1, 0, 0, 0], [1, 0, 1, 1]], np.nan, X[:3])
    given, grid = model.predict_column(rows, 1), np.linspace(-300, 300, 60_001)
    for i, row in enumerate(rows):
        hidden, whole = row.copy(), np.tile(row, (len(grid), 1))
        hidden[1], whole[:, 1] = np.nan, grid
        density = np.exp(model.score_samples(whole) - model.score_samples([hidden]))
        mean = np.trapezoid(grid * density, grid)
        below = integrate.cumulative_trapezoid(density, grid, initial=0)
        assert given.mean()[i] == pytest.approx(mean, abs=1e-3)
        assert given.std()[i] == pytest.approx(
            np.trapezoid((grid - mean) ** 2 * density, grid) ** 0.5, rel=0.03
        )
        assert given.logpdf(3.0)[i] == pytest.approx(np.log(density[30_300]), abs=1e-6)
        assert given.cdf(3.0)[i] == pytest.approx(below[30_300], abs=1e-4)
    assert_allclose(given.cdf(given.ppf([1e-6, 0.3, 0.99])), [1e-6, 0.3, 0.99], rtol=1e-6)


def test_imputed_draws_are_those_of_the_conditional_mixture(fitted):
    model, X = fitted
    rows = np.tile([np.nan, X[0, 1], np.nan, X[0, 3]], (8000, 1))
    drawn = model.impute(rows, sample=True, random_state=0)
    theirs = model.condition({1: X[0, 1], 3: X[0, 3]}).sample(8000, random_state=1)[0]
    assert (drawn[:, 1] == X[0, 1]).all()
    for mix in ([1, 0], [0, 1], [1, 1], [1, -1]):
        a, b = (np.quantile(each @ mix, [0.1, 0.5, 0.9]) for each in (drawn[:, ::2], theirs))
        assert_allclose(a, b, atol=0.06 * np.ptp(b))


def test_a_frame_may_lack_the_column_and_bad_requests_are_named(clusters):
    frame = pd.DataFrame(clusters[0], columns=list("abc"))
    model = GaussianMixture(3, random_state=0).fit(frame)
    given = model.predict_column(frame[["c", "a"]], "b")
    assert_allclose(given.mean(), model.impute(frame.assign(b=np.nan))["b"])
    with pytest.raises(ValueError, match="no column 'd'"):
        model.predict_column(frame, "d")
    with pytest.raises(ValueError, match="from 0 to 1"):
        given.ppf(95)


@pytest.mark.parametrize("n_rows", [1, 20_000], ids=["plain", "compiled"])
@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("wild", [1e6, 999_999_999, 1e12])
def test_one_wild_cell_leaves_the_spread_as_it_is(kind, wild, n_rows):
    X = np.random.default_rng(0).normal(size=(500, 4))
    model = GaussianMixture(covariance_type=kind).fit(X)
    given = model.predict_column(np.tile([wild, 0, np.nan, np.nan], (n_rows, 1)), 2)
    exact = model.condition({0: wild, 1: 0})
    assert_allclose(given.mean(), exact.means_[0, 0], rtol=1e-9)
    assert_allclose(given.std() ** 2, exact.covariances_.flat[0], rtol=1e-9)


def test_a_column_that_was_constant_may_hold_anything():
    X = np.random.default_rng(0).normal(size=(500, 2)) * [0, 1] + [0, 50]
    model = GaussianMixture(3, random_state=0).fit(X)
    assert abs(model.predict_column([[1e6, np.nan]], 1).mean() - 50) < 3
    assert abs(model.impute([[1e6, np.nan]], sample=True, random_state=0)[0, 1] - 50) < 6
