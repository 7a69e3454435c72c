import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import ConvergenceWarning

from deepmix import (
    DeepGaussianMixture,
    GaussianMixture,
    MixtureSearch,
    bootstrap,
    likelihood_ratio_test,
)

LABELS = np.arange(400) % 4 == 0
X = np.random.default_rng(0).normal(size=(400, 2)) + 12 * LABELS[:, None]


def test_the_errors_of_separate_clusters_are_the_textbook_ones():
    frame = pd.DataFrame(X, columns=["a", "b"])
    search = MixtureSearch(2, models=["full"], random_state=0).fit(frame)
    result, weights = bootstrap(search, frame, random_state=0), search.best_estimator_.weights_
    errors = np.tile((400 * weights[:, None]) ** -0.5, 2)
    assert_allclose(result.standard_error("weights"), np.sqrt(0.25 * 0.75 / 400), rtol=0.15)
    assert_allclose(result.standard_error("means"), errors, rtol=0.2)
    assert_allclose(result.standard_error("covariances")[:, 0, 1], errors[:, 0], rtol=0.3)
    low, high = result.interval("means", 0.9)
    assert_allclose(high - low, 2 * 1.645 * result.standard_error("means"), rtol=0.15)
    assert (low < result.estimates["means"]).all() and "0 failed" in result.summary()
    assert result.summary().columns["parameter"] == ["weight", "a", "b"] * 2
    with pytest.raises(ValueError, match="level must be"):
        result.interval("means", 95)


def test_results_do_not_depend_on_threads():
    rows = np.tile(X, (14, 1))
    model = GaussianMixture(2, random_state=0).fit(rows)
    a, b = (bootstrap(model, rows, n_resamples=4, n_jobs=n, random_state=0) for n in (1, 2))
    assert_array_equal(a.distribution["means"], b.distribution["means"])


def test_a_resample_that_collapses_is_counted_and_reported():
    rows = np.vstack([X[~LABELS], X[LABELS][:4]])
    model = GaussianMixture(2, random_state=0).fit(rows)
    with pytest.warns(ConvergenceWarning, match="of 30 resamples failed or collapsed"):
        result = bootstrap(model, rows, n_resamples=30, random_state=0)
    assert result.n_failed == 30 - len(result.distribution["means"]) > 0


def test_the_null_law_of_a_regular_pair_is_a_chi_square():
    rows = np.random.default_rng(1).normal(size=(100, 3))
    models = (
        GaussianMixture(covariance_type="diag", prior_strength=0),
        GaussianMixture(prior_strength=0),
    )
    result = likelihood_ratio_test(*models, rows, n_resamples=149, random_state=0)
    assert result.statistic == pytest.approx(
        -100 * np.log(np.linalg.det(np.corrcoef(rows.T))), abs=1e-3
    )
    assert stats.kstest(result.null_distribution, stats.chi2(3).cdf).pvalue > 0.01
    assert result.pvalue == pytest.approx(stats.chi2(3).sf(result.statistic), abs=0.1)


def test_a_second_cluster_is_found_and_bad_models_are_named():
    small, large = GaussianMixture(1), GaussianMixture(2, covariance_type="tied")
    assert likelihood_ratio_test(small, large, X, n_resamples=9, random_state=0).pvalue == 0.1
    with pytest.raises(ValueError, match="smaller model first"):
        likelihood_ratio_test(large, small, X)
    with pytest.raises(ValueError, match="cannot be bootstrapped"):
        bootstrap(DeepGaussianMixture((2,)).fit(X), X)
