"""Divergences between mixtures."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import mixture as scikit

import deepmix
from deepmix import FactorMixture, GaussianMixture, StudentMixture
from deepmix.transport import (
    compare_mixtures,
    js_divergence,
    kl_divergence,
    mixture_barycenter,
    reduce_mixture,
)
from deepmix.transport._mixtures import divergence

ROWS = np.random.default_rng(0).normal(size=(200, 3)) * [1, 2, 0.5] + np.tile([[0], [5]], (100, 3))
GRID = np.linspace(-40, 40, 8001)[:, None]


def test_divergences_agree_with_quadrature(gaussians, monkeypatch):
    monkeypatch.setattr(divergence, "_BATCH_VALUES", 7000)
    p, q = gaussians(0, 3, 1), gaussians(1, 2, 1)
    a, b = p.score_samples(GRID), q.score_samples(GRID)
    middle, kl = np.logaddexp(a, b) - np.log(2), np.exp(a) @ (a - b) / 100
    js = (np.exp(a) @ (a - middle) + np.exp(b) @ (b - middle)) / 200
    found = kl_divergence(p, q, random_state=0)
    assert abs(found.value - kl) < 4 * found.standard_error
    deviation = (np.exp(a) @ (a - b - kl) ** 2 / 100) ** 0.5
    assert found.standard_error == pytest.approx(deviation / 100_000**0.5, rel=0.05)
    repeats = [js_divergence(p, q, n_samples=2000, random_state=seed) for seed in range(40)]
    values = [estimate.value for estimate in repeats]
    assert abs(np.mean(values) - js) < 4 * repeats[0].standard_error / 40**0.5
    assert np.std(values) == pytest.approx(repeats[0].standard_error, rel=0.3)


@pytest.mark.parametrize("kinds", [("full", "full"), ("diag", "spherical"), ("diag", "tied")])
def test_kl_between_single_gaussians_is_exact(kinds):
    p = GaussianMixture(covariance_type=kinds[0]).fit(ROWS)
    q = scikit.GaussianMixture(covariance_type=kinds[1]).fit(ROWS[:, ::-1] * 2)
    A, B = (np.squeeze(m.covariances_) for m in (p, q))
    A, B = (C if C.ndim == 2 else C * np.eye(3) for C in (A, B))
    step, P = p.means_[0] - q.means_[0], np.linalg.inv(B)
    expected = (np.trace(P @ A) + step @ P @ step - 3 - np.linalg.slogdet(P @ A)[1]) / 2
    found = kl_divergence(p, q)
    assert (found.value, found.standard_error) == (pytest.approx(expected, rel=1e-12), 0)


def factor_model(seed, d, k=1, noise=1.0):
    random = np.random.default_rng(seed)
    model = FactorMixture(n_factors=2, random_state=0).fit(ROWS)
    model.weights_, model.means_ = np.full(k, 1 / k), random.normal(size=(k, d))
    model.loadings_ = random.normal(size=(k, d, 2))
    model.noise_variances_ = random.uniform(0.5, 2, (k, d))
    model.noise_variances_[:, 0] *= noise
    model.n_features_in_ = d
    del model._resolution
    return model


@pytest.mark.parametrize("noise", [1, 1e-14])
@pytest.mark.parametrize("d", [2, 9])
def test_kl_between_single_factor_models_is_that_of_their_gaussians(d, noise):
    def dense(model):
        (loadings,), (variances,) = model.loadings_, model.noise_variances_
        covariance = loadings @ loadings.T + np.diag(variances)
        return GaussianMixture.from_parameters([1], model.means_, [covariance])

    p, q = factor_model(0, d), factor_model(1, d, noise=noise)
    diagonal = GaussianMixture.from_parameters([1], p.means_ + 1, p.noise_variances_, "diag")
    for pair, twins in [
        ((p, q), (dense(p), dense(q))),
        ((q, p), (dense(q), dense(p))),
        ((diagonal, q), (diagonal, dense(q))),
        ((q, diagonal), (dense(q), diagonal)),
    ]:
        assert kl_divergence(*pair).value == pytest.approx(kl_divergence(*twins).value, rel=1e-7)


def test_wide_factor_models_get_a_low_rank_answer_or_a_refusal():
    p, q, two = factor_model(0, 30_000), factor_model(1, 30_000), factor_model(2, 30_000, k=2)
    tracemalloc.start()
    exact = kl_divergence(p, q)
    X = p.sample(30, 0)[0]
    ratios = p.score_samples(X) - q.score_samples(X)
    assert kl_divergence(two, q, n_samples=10).value > 0
    assert js_divergence(p, two, n_samples=10).value == pytest.approx(np.log(2))
    assert compare_mixtures(p, q, method="wmd").distance > 0
    p, q = factor_model(0, 10_000), factor_model(1, 10_000)
    for call in (
        compare_mixtures,
        lambda *m: mixture_barycenter(m),
        lambda m, _: reduce_mixture(m, 1),
    ):
        with pytest.raises(ValueError, match="10,000 columns.*js_divergence"):
            call(p, q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert exact.standard_error == 0
    assert abs(exact.value - ratios.mean()) < 4 * stats.sem(ratios)


def test_the_limits_of_the_divergences(gaussians, reordered):
    p, far = gaussians(0), gaussians(1, apart=1e4)
    same = reordered(p, [0, 1, 2]), reordered(p, [2, 0, 1])
    for measure in (kl_divergence, js_divergence):
        assert measure(*same, n_samples=100).value == pytest.approx(0, abs=1e-12)
    assert js_divergence(p, far, n_samples=100).value == pytest.approx(np.log(2))
    heavy = StudentMixture(random_state=0).fit(np.random.default_rng(0).standard_cauchy((300, 3)))
    assert kl_divergence(heavy, p).value == np.inf
    assert 0 < js_divergence(heavy, p, n_samples=500, random_state=0).value < np.log(2)
    with pytest.raises(ValueError, match="limited to 1,000,000,000"):
        kl_divergence(p, p, n_samples=10**12)
    with pytest.raises(ValueError, match="n_samples"):
        kl_divergence(p, p, n_samples=1)


@pytest.mark.parametrize("package", [deepmix, scikit])
def test_a_bayesian_mixture_counts_as_its_gaussians(package):
    model = package.BayesianGaussianMixture(n_components=2, random_state=0).fit(ROWS)
    twin = GaussianMixture.from_parameters(model.weights_, model.means_, model.covariances_)
    assert kl_divergence(model, twin, n_samples=100).value == pytest.approx(0, abs=1e-12)


def test_a_table_beside_a_plain_mixture_is_matched_by_name():
    frame = pd.DataFrame(ROWS, columns=["a", "b", "c"])
    table = deepmix.TableMixture(GaussianMixture(1), random_state=0).fit(frame)
    plain = GaussianMixture(1).fit(frame[["c", "a", "b"]] + 1)
    rows = table.sample(4000, 1)[0]
    ratios = table.score_samples(rows) - plain.score_samples(rows[["c", "a", "b"]])
    found = kl_divergence(table, plain, n_samples=4000, random_state=0)
    assert 0 < abs(found.value - ratios.mean()) < 6 * found.standard_error
    assert kl_divergence(plain, table, n_samples=500, random_state=0).value > 0
