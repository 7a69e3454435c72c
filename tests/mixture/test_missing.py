import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from deepmix import GaussianMixture

kinds = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])


@pytest.fixture(autouse=True, params=["numpy", "kernels"])
def in_numpy_and_in_kernels(request, monkeypatch):
    if request.param == "kernels":
        monkeypatch.setattr("deepmix._models.missing.incomplete.use_kernels", lambda work: True)


def punch(X, share=0.25):
    X = np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)
    X[0] = np.nan
    return X


def full_covariances(model):
    k, d = model.means_.shape
    if model.covariance_type in ("full", "tied"):
        return np.broadcast_to(model.covariances_, (k, d, d))
    return model.covariances_.reshape(k, -1, 1) * np.eye(d)


def by_the_book(model, X):
    """Joint log-densities, completed rows and their conditional covariances, row by row."""
    (k, d), n = model.means_.shape, len(X)
    joint, filled = np.tile(np.log(model.weights_), (n, 1)), np.repeat(X[:, None], k, axis=1)
    spread = np.zeros((n, k, d, d))
    for c, (mean, C) in enumerate(zip(model.means_, full_covariances(model), strict=True)):
        for i, x in enumerate(X):
            m, o = np.isnan(x), ~np.isnan(x)
            gain = C[m][:, o] @ np.linalg.inv(C[o][:, o])
            filled[i, c, m] = mean[m] + gain @ (x[o] - mean[o])
            spread[i, c][np.ix_(m, m)] = C[m][:, m] - gain @ C[o][:, m]
            if o.any():
                joint[i, c] += multivariate_normal.logpdf(x[o], mean[o], C[o][:, o])
    return joint, filled, spread


@pytest.mark.stops_early
@kinds
@pytest.mark.parametrize("d", [4, 19])
def test_scores_imputation_and_one_iteration(overlapping, kind, d):
    X = punch(overlapping(600, d, 2))
    model = GaussianMixture(2, covariance_type=kind, reg_covar=0, max_iter=2, random_state=0).fit(X)
    joint, filled, spread = by_the_book(model, X)
    posteriors = softmax(joint, axis=1)
    assert_allclose(model.score_samples(X), logsumexp(joint, axis=1), atol=1e-9)
    assert_allclose(model.predict_proba(X), posteriors, atol=1e-9)
    assert_allclose(model.impute(X), np.einsum("nk,nki->ni", posteriors, filled), atol=1e-9)
    assert_array_equal(model.impute(X)[~np.isnan(X)], X[~np.isnan(X)])

    weights = np.random.default_rng(2).uniform(size=len(X))
    posteriors *= weights[:, None]
    counts = posteriors.sum(axis=0)
    means = np.einsum("nk,nki->ki", posteriors / counts, filled)
    gaps = filled - means
    free = np.einsum(
        "nk,nkij->kij", posteriors / counts, spread + gaps[..., None] * gaps[:, :, None]
    )
    expected = {
        "full": free,
        "tied": np.average(free, axis=0, weights=counts),
        "diag": np.einsum("kii->ki", free),
        "spherical": np.einsum("kii->k", free) / d,
    }
    model.set_params(warm_start=True, max_iter=1).fit(X, sample_weight=weights)
    assert_allclose(model.means_, means, atol=1e-9)
    assert_allclose(model.covariances_, expected[kind], atol=1e-9)


@pytest.mark.stops_early
@kinds
def test_likelihood_never_falls(overlapping, kind):
    X = punch(overlapping(20_000, 5))
    model = GaussianMixture(4, covariance_type=kind, max_iter=8, tol=0, random_state=0).fit(X)
    assert np.diff(model.lower_bounds_).min() > 0


def test_tight_and_far_apart_with_gaps(clusters):
    X, labels = clusters
    X = punch(X + 1e7 * np.eye(3)[labels], 0.05)
    model = GaussianMixture(3, random_state=0).fit(X)
    assert_allclose(np.einsum("kii->ki", model.covariances_), 1, atol=0.3)


def test_an_empty_column_is_named(clusters):
    X = np.column_stack([clusters[0], np.full(600, np.nan)])
    with pytest.raises(ValueError, match=r"\[3\] hold only NaN"):
        GaussianMixture().fit(X)


@kinds
def test_conditioning_obeys_the_product_rule(overlapping, kind):
    X = overlapping(500, 4)
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    X[:, 3], X[:, 1] = 2.0, 4.0
    given = logsumexp(by_the_book(model, np.array([[np.nan, 4.0, np.nan, 2.0]]))[0])
    conditional = model.condition({-1: 2.0, 1: 4.0})
    assert conditional.covariance_type == kind
    assert_allclose(conditional.score_samples(X[:, [0, 2]]), model.score_samples(X) - given)
    assert_allclose(model.condition({}).score_samples(X), model.score_samples(X))


def test_columns_go_by_name(clusters):
    frame = pd.DataFrame(punch(clusters[0]), columns=list("abc"), index=np.arange(600) * 2)
    model = GaussianMixture(3, random_state=0).fit(frame)
    conditional = model.condition({"b": 8.0})
    assert list(conditional.feature_names_in_) == ["a", "c"]
    assert_array_equal(conditional.means_, model.condition({1: 8.0}).means_)
    filled = model.impute(frame)
    assert filled.index.equals(frame.index) and filled.notna().all(axis=None)
    for values, message in [
        ({"z": 0}, "no column 'z'"),
        ({3: 0}, "no column 3"),
        ({"a": 0, 0: 1}, "at most once"),
        ({"a": 0, "b": 0, "c": 0}, "one column free"),
        ({"a": np.nan}, "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.condition(values)
