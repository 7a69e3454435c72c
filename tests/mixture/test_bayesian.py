"""The variational mixture, against scikit-learn's."""

import copy
import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import BayesianGaussianMixture, load, save
from deepmix.transport import compare_mixtures

kinds = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # on its tiny tables
@parametrize_with_checks([BayesianGaussianMixture(2, max_iter=5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def assert_agrees(X, **settings):
    settings = {"n_components": 4, "random_state": 0, "max_iter": 5, "tol": 0} | settings
    settings = {"reg_covar": 1e-6, "init_params": "kmeans"} | settings
    ours, theirs = BayesianGaussianMixture(**settings), mixture.BayesianGaussianMixture(**settings)
    for model in (ours, theirs):
        with pytest.warns(ConvergenceWarning, match="did not converge"):
            model.fit(X)
    for name, value in vars(theirs).items():
        value = np.squeeze(value) if name.startswith("lower_bound") else value
        assert np.shape(getattr(ours, name)) == np.shape(value)
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), value, rtol=1e-6, atol=1e-9, err_msg=name)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-7)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
    assert compare_mixtures(ours, theirs).distance < 1e-3


@pytest.mark.parametrize("units", [1e-4, [1, 1, 1, 1000]], ids=["small", "one loud column"])
def test_the_default_fit_is_free_of_units(units):
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    X = (rng.normal(size=(300, 4)) + 5 * np.eye(4)[labels]) * units
    found = BayesianGaussianMixture(3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(labels, found) > 0.98


def test_the_other_defaults_are_scikit_learns():
    theirs = inspect.signature(mixture.BayesianGaussianMixture).parameters
    ours = BayesianGaussianMixture().get_params()
    own = {"n_jobs": None, "reg_covar": "auto", "init_params": "auto"}
    assert {name: p.default for name, p in theirs.items()} | own == ours


@kinds
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_iterations_are_scikit_learns(overlapping, kind, prior):
    assert_agrees(overlapping(300, 3), covariance_type=kind, weight_concentration_prior_type=prior)


def test_a_table_of_several_blocks(overlapping):
    assert_agrees(overlapping(17_000, 3), max_iter=2, init_params="random_from_data")


@pytest.mark.parametrize("start", ["random", "k-means++", "random_from_data"])
def test_starts_are_scikit_learns(overlapping, start):
    assert_agrees(overlapping(300, 3), init_params=start, n_init=2)


@kinds
def test_given_priors(overlapping, kind):
    scale = {"diag": [1.0, 2, 3], "spherical": 2.0}.get(kind, np.eye(3) + 0.5)
    assert_agrees(
        overlapping(300, 3),
        covariance_type=kind,
        weight_concentration_prior=7.0,
        mean_precision_prior=0.2,
        mean_prior=[1.0, 0, 5],
        degrees_of_freedom_prior=2.5,
        covariance_prior=scale,
        reg_covar=0.1,
    )


def test_it_stops_where_scikit_learn_does(clusters):
    ours, theirs = (
        cls(n_components=6, max_iter=500, reg_covar=1e-6, init_params="kmeans", random_state=0).fit(
            clusters[0]
        )
        for cls in (BayesianGaussianMixture, mixture.BayesianGaussianMixture)
    )
    assert ours.n_iter_ == theirs.n_iter_ < 500


@kinds
def test_weights_equal_repeated_rows(clusters, kind):
    X, weights = clusters[0], np.random.default_rng(0).integers(4, size=600)
    a = BayesianGaussianMixture(3, covariance_type=kind, warm_start=True, random_state=0).fit(X)
    b = copy.deepcopy(a).fit(np.repeat(X, weights, axis=0))
    a.fit(X, sample_weight=weights)
    assert_allclose(a.covariances_, b.covariances_)
    assert_allclose(a.lower_bounds_, b.lower_bounds_)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_the_bound_climbs_with_missing_values(overlapping, kind):
    X = overlapping(300, 3)
    holes = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)
    model = BayesianGaussianMixture(3, covariance_type=kind, reg_covar=0, random_state=0)
    assert np.diff(model.set_params(max_iter=500).fit(holes).lower_bounds_).min() > -1e-8
    by_means = np.where(np.isnan(holes), X.mean(axis=0), X)
    assert ((model.impute(holes) - X) ** 2).sum() < 0.9 * ((by_means - X) ** 2).sum()
    assert model.condition({0: 1.0}).means_.shape == (3, 2)


@kinds
def test_a_saved_stream_ends_near_the_batch_fit(clusters, kind, tmp_path):
    X, model = clusters[0], BayesianGaussianMixture(3, covariance_type=kind, random_state=0)
    for rows in np.split(X[:500], 5):
        model.partial_fit(rows)
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz").partial_fit(X[500:])
    assert_array_equal(loaded.score_samples(X), model.partial_fit(X[500:]).score_samples(X))
    assert_allclose(model.mean_prior_, X[:100].mean(axis=0))
    assert model.mean_precision_.sum() == pytest.approx(603)
    assert loaded.score(X) == pytest.approx(model.fit(X).score(X), abs=0.02)


def test_constant_and_collinear_columns(clusters):
    X = np.column_stack([clusters[0], np.full(600, 5.0), clusters[0].sum(axis=1)])
    labels = BayesianGaussianMixture(3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(clusters[1], labels) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"covariance_type": "VEV"},
        {"weight_concentration_prior_type": "beta"},
        {"weight_concentration_prior": 0},
        {"mean_precision_prior": -1},
        {"degrees_of_freedom_prior": 2},
        {"mean_prior": [0, 0]},
        {"covariance_prior": -np.eye(3)},
    ],
    ids=str,
)
def test_bad_settings_are_named(clusters, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BayesianGaussianMixture(**settings).fit(clusters[0])


def test_a_stream_counts_each_row_once(clusters):
    model = BayesianGaussianMixture(3, random_state=0)
    for batch in np.split(clusters[0], 6):
        model.partial_fit(batch)
    assert (model.mean_precision_ - model.mean_precision_prior_).sum() == pytest.approx(600)
