import inspect
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from deepmix import GaussianMixture

KINDS = ["full", "tied", "diag", "spherical"]
FITTED = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


def start_of(X, k, kind):
    first = GaussianMixture(k, covariance_type=kind, max_iter=0, random_state=0).fit(X)
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": first.weights_,
        "means_init": first.means_,
        "precisions_init": first.precisions_,
    }


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "d", "k"), [(200, 1, 2), (300, 4, 3), (20_000, 5, 6), (3000, 30, 8), (5000, 40, 2)]
)
def test_follows_scikit_learn_from_the_same_start(overlapping, kind, n, d, k):
    X = overlapping(n, d, k)
    settings = {**start_of(X, k, kind), "tol": 0, "max_iter": 6, "reg_covar": 1e-5}
    ours = GaussianMixture(**settings).fit(X)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        theirs = mixture.GaussianMixture(**settings).fit(X)
    for name in [*FITTED, "lower_bound_", "n_iter_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-8)
    for name in ["score_samples", "predict_proba", "predict", "score"]:
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=0, atol=1e-8)
    assert_allclose([ours.bic(X), ours.aic(X)], [theirs.bic(X), theirs.aic(X)], rtol=1e-10)


def test_has_the_whole_interface_of_scikit_learn(clusters):
    X, _ = clusters
    ours, theirs = GaussianMixture(3).fit(X), mixture.GaussianMixture(3).fit(X)
    assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
    signature = inspect.signature(GaussianMixture).parameters
    for name, parameter in inspect.signature(mixture.GaussianMixture).parameters.items():
        assert name in ("reg_covar", "init_params") or signature[name].default == parameter.default


@pytest.mark.parametrize("method", ["kmeans", "random"])
def test_these_starts_equal_those_of_scikit_learn(overlapping, method):
    X = overlapping(500, 3)
    settings = {"init_params": method, "random_state": 3, "reg_covar": 1e-6, "max_iter": 0}
    ours = GaussianMixture(4, **settings).fit(X)
    theirs = mixture.GaussianMixture(4, **settings).fit(X)
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-10)


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", KINDS)
def test_float32_scores_are_close_to_float64(overlapping, kind):
    X = overlapping(20_000, 12).astype(np.float32)
    model = GaussianMixture(6, covariance_type=kind, max_iter=3, random_state=0).fit(X)
    assert_allclose(model.score_samples(X), model.score_samples(X.astype(float)), atol=2e-3)
    far = np.vstack([X, np.full((1, 12), 1e25, np.float32)])
    assert_allclose(model.score_samples(far)[-1], model.score_samples(far[-1:].astype(float))[0])


def test_more_starts_never_fit_worse(overlapping):
    X = overlapping(400, 2, 6)
    settings = {"init_params": "random_from_data", "random_state": 0}
    bounds = [GaussianMixture(6, n_init=n, **settings).fit(X).lower_bound_ for n in (1, 3, 9)]
    assert bounds == sorted(bounds) and bounds[0] < bounds[-1]


@pytest.mark.stops_early
def test_a_warm_start_continues_the_same_iterations(overlapping):
    X = overlapping(500, 3)
    whole = GaussianMixture(4, max_iter=6, tol=0, random_state=0).fit(X)
    halves = GaussianMixture(4, max_iter=3, tol=0, random_state=0, warm_start=True).fit(X).fit(X)
    assert_allclose(halves.covariances_, whole.covariances_, atol=1e-12)


def test_warns_when_out_of_iterations(overlapping):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = GaussianMixture(4, max_iter=2, tol=1e-9, random_state=0).fit(overlapping(500, 3))
    assert not model.converged_


def test_one_true_gaussian_converges_from_any_start():
    X = np.random.default_rng(0).standard_normal((3000, 3))
    assert GaussianMixture(3, init_params="random", random_state=0).fit(X).converged_


def test_a_wide_component_does_not_swamp_a_tight_one():
    noise = np.random.default_rng(0).standard_normal((2000, 2))
    X = np.vstack([noise[:1000], 1e6 + 1e4 * noise[1000:]])
    model = GaussianMixture(2, covariance_type="diag", random_state=0).fit(X)
    assert_allclose(model.covariances_.min(axis=0), noise[:1000].var(axis=0), rtol=0.15)


@pytest.mark.parametrize("kind", KINDS)
def test_samples_have_the_moments_of_their_component(overlapping, kind):
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(overlapping(500, 2))
    X, labels = model.sample(60_000)
    settings = {**start_of(X, 2, kind), "max_iter": 1}
    settings.update(
        weights_init=model.weights_, means_init=model.means_, precisions_init=model.precisions_
    )
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        again = mixture.GaussianMixture(**settings).fit(X)
    assert_allclose(again.covariances_, model.covariances_, atol=0.08)
    assert_allclose(X[labels == 1].mean(axis=0), model.means_[1], atol=0.05)


@pytest.mark.parametrize("held", ["weights", "means", "covariances"])
@pytest.mark.parametrize("kind", KINDS)
def test_fixed_parameters_stay_and_the_others_climb(overlapping, kind, held):
    X = overlapping(600, 3)
    first = GaussianMixture(**start_of(X, 3, kind), max_iter=0).fit(X)
    model = GaussianMixture(**start_of(X, 3, kind), fixed=(held,)).fit(X).partial_fit(X)
    assert_allclose(getattr(model, held + "_"), getattr(first, held + "_"), atol=1e-12)
    assert np.diff(model.lower_bounds_).min() > -1e-9 and model.score(X) > first.score(X)


def test_covariances_are_taken_about_fixed_means(clusters):
    X, _ = clusters
    model = GaussianMixture(1, means_init=np.zeros((1, 3)), fixed=("means",), reg_covar=0).fit(X)
    assert_allclose(model.covariances_[0], X.T @ X / len(X))
    assert_allclose(model.aic(X), 2 * 6 - 2 * model.score_samples(X).sum())


def test_from_parameters_scores_as_scipy_and_can_train(clusters):
    X, _ = clusters
    covariance = np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1]])
    model = GaussianMixture.from_parameters([0.25, 0.75, 0], 8 * np.eye(3), covariance, "tied")
    parts = [multivariate_normal(mean, covariance).pdf(X) for mean in 8 * np.eye(3)]
    before = model.score_samples(X)
    assert_allclose(before, np.log(0.25 * parts[0] + 0.75 * parts[1]))
    assert_array_equal(model.predict_proba(X)[:, 2], 0)
    assert model.partial_fit(X).score(X) > before.mean()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.6], np.zeros((2, 1)), np.ones((2, 1, 1))), "sum to 1"),
        (([1], np.zeros(2), np.eye(2)[None]), "means must have shape"),
        (([1], np.zeros((1, 2)), np.eye(2)), "must have shape"),
        (([1], np.zeros((1, 2)), [[[1, 2], [2, 1]]]), "positive definite"),
        (([1], np.zeros((1, 2)), [[[1, 0.5], [0, 1]]]), "symmetric"),
        (([1], [[np.nan]], [1], "spherical"), "finite"),
        (([1], [[0]], [1], "round"), "covariance_type"),
    ],
)
def test_from_parameters_names_what_is_wrong(arguments, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture.from_parameters(*arguments)


def test_verbose_prints_iterations(clusters, capsys):
    GaussianMixture(3, verbose=2, verbose_interval=1).fit(clusters[0])
    assert "Iteration 1" in capsys.readouterr().out


def test_small_jobs_compile_nothing_and_small_fits_load_no_compiler(tmp_path):
    code = """
import sys, numpy as np, deepmix
from sklearn.datasets import load_iris
from deepmix.transport import compare_mixtures, emd
X, rng = load_iris().data, np.random.default_rng(0)
holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
flat = deepmix.GaussianMixture(3, random_state=0).fit(holed)
flat.impute(holed), flat.fit_predict(X)
deep = deepmix.DeepGaussianMixture(random_state=0).fit(X)
assert not {'numba', 'matplotlib', 'dask'} & set(sys.modules)
emd(None, None, rng.random((10, 10))), compare_mixtures(flat, deep)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
    assert not list(tmp_path.rglob("*.nbi"))
