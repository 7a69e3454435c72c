"""Inputs that break other packages, for every estimator and covariance type."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture


def deep(k=3, *lower, **settings):
    return DeepGaussianMixture((k, *lower), label_layer=0, **settings)


FLAT = {
    kind: partial(GaussianMixture, covariance_type=kind)
    for kind in ["full", "tied", "diag", "spherical"]
}
MAKERS = {
    **FLAT,
    "student": StudentMixture,
    "one layer": partial(deep, assignment="hard"),
    "coordinate": lambda k, **settings: deep(k, 2, assignment="coordinate", **settings),
    "soft": lambda k, **settings: deep(k, 2, assignment="soft", **settings),
}
every = pytest.mark.parametrize("name", MAKERS)
unit_free = pytest.mark.parametrize("name", [name for name in MAKERS if name != "spherical"])
flat = pytest.mark.parametrize("name", [*FLAT, "student"])


def fit(name, X, k=3, random_state=0, **settings):
    return MAKERS[name](k, random_state=random_state, **settings).fit(X)


@every
def test_far_from_zero(clusters, name):
    X, _ = clusters
    far = (X + 2e4).astype(np.float32)
    assert fit(name, far).score(far) == pytest.approx(fit(name, X).score(X), abs=2e-3)


@every
def test_no_spread_in_some_direction(clusters, name):
    X, labels = clusters
    X = np.column_stack([X, X[:, 0] + X[:, 1]]) * 1e6
    assert adjusted_rand_score(labels, fit(name, X).predict(X)) > 0.99


@every
@pytest.mark.parametrize("value", [0.0, 0.1, 1e9])
def test_a_constant_column(clusters, name, value):
    X, labels = clusters
    X = np.column_stack([X, np.full(len(X), value)])
    model = fit(name, X)
    assert model.converged_ and adjusted_rand_score(labels, model.predict(X)) > 0.99


@every
@pytest.mark.parametrize("units", [[1e-5] * 3, [1e30] * 3, [1, 1000, 1]])
def test_units(clusters, name, units):
    X, _ = clusters
    units = units[1] if name == "spherical" else np.array(units)
    plain, scaled = fit(name, X), fit(name, X * units)
    assert_array_equal(plain.predict(X), scaled.predict(X * units))
    jacobian = np.log(units * np.ones(3)).sum()
    assert scaled.score(X * units) == pytest.approx(plain.score(X) - jacobian, abs=1e-6)


@unit_free
@pytest.mark.parametrize("seed", range(5))
def test_a_loud_useless_column(clusters, name, seed):
    X, labels = clusters
    X = np.column_stack([X, np.random.default_rng(seed + 1).normal(0, 1000, len(X))])
    assert adjusted_rand_score(labels, fit(name, X, random_state=seed).predict(X)) > 0.99


@every
@pytest.mark.parametrize("copies", [1, 40])
def test_tight_and_far_apart(clusters, enumerate_gaussians, name, copies):
    X, labels = clusters
    X = np.tile(X + (1e7 - 8) * np.eye(3)[labels], (copies, 1))
    model = fit(name, X)
    if name == "student":
        assert_allclose(np.einsum("kii->ki", model.covariances_), 1, atol=0.3)
        return
    if name in FLAT:
        each = model._model().each(model.covariances_)
        parts = list(zip(model.weights_, model.means_, each, strict=True))
    else:
        parts = list(enumerate_gaussians(model))
    terms = [np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in parts]
    assert_allclose(model.score_samples(X), logsumexp(terms, axis=0), atol=1e-6)
    rows, drawn = model.sample(30_000)
    assert_allclose([rows[drawn == label].var(axis=0) for label in range(3)], 1, atol=0.3)


@pytest.mark.stops_early
@pytest.mark.parametrize("kind", FLAT)
def test_tight_clusters_are_found_in_one_step_from_a_wide_start(clusters, kind):
    X, labels = clusters
    tight = X - 8 * np.eye(3)[labels]
    X = np.tile(tight + 1e7 * np.eye(3)[labels], (60, 1))
    precisions = {"full": [np.eye(3)] * 3, "tied": np.eye(3), "diag": np.ones((3, 3))}
    wide = 1e-11 * np.array(precisions.get(kind, np.ones(3)))
    start = {"means_init": 1.1e7 * np.eye(3), "precisions_init": wide}
    model = fit(kind, X, max_iter=1, prior_strength=0, **start)
    variances = model._kind().variances(model.covariances_, 3, 3)
    expected = np.mean([tight[labels == label].var(axis=0) for label in range(3)])
    assert variances.mean() == pytest.approx(expected, rel=1e-5)


@every
def test_integers_score_as_the_same_floats(clusters, name):
    X = (clusters[0] * 12 + 60).astype(np.uint8)
    ours, floats = fit(name, X), fit(name, X.astype(float))
    for method in ["score_samples", "score", "predict", "predict_proba", "transform", "bic", "aic"]:
        assert_array_equal(getattr(ours, method)(X), getattr(floats, method)(X.astype(float)))


@flat
@pytest.mark.parametrize("method", ["auto", "kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_is_a_density_and_leaves_the_plateau(clusters, name, method):
    X, _ = clusters
    assert fit(name, X, init_params=method, max_iter=0).weights_.sum() == pytest.approx(1)
    single = fit(name, X, k=1).score(X)
    for seed in range(6):
        model = fit(name, X, init_params=method, random_state=seed, max_iter=1000)
        assert model.converged_ and model.score(X) > single + 0.4


@pytest.mark.parametrize("kind", FLAT)
def test_identical_starting_components_leave_the_plateau(clusters, kind):
    X, labels = clusters
    one = fit(kind, X, k=1)
    precisions = one.precisions_ if kind == "tied" else np.repeat(one.precisions_, 3, axis=0)
    start = {"means_init": one.means_[[0, 0, 0]], "weights_init": np.ones(3) / 3}
    model = fit(kind, X, precisions_init=precisions, **start)
    assert adjusted_rand_score(labels, model.predict(X)) > 0.99


@pytest.mark.parametrize("kind", FLAT)
def test_other_starting_values_fit_the_given_means(clusters, kind):
    X, labels = clusters
    X = X[(labels > 0) | (np.arange(600) < 150)]
    means = 8 * np.eye(3)[[2, 0, 1]]
    model = fit(kind, X, means_init=means, max_iter=0)
    assert_array_equal(model.means_, means)
    assert_allclose(model.weights_, np.array([200, 50, 200]) / 450)
    assert model.covariances_.max() < 1.6
    fit(kind, X, means_init=means).means_[:] = 0
    assert_array_equal(means, 8 * np.eye(3)[[2, 0, 1]])


@pytest.mark.few_rows
@pytest.mark.stops_early
@every
@pytest.mark.parametrize("max_iter", [1, 100])
def test_an_emptied_component_does_not_jump_to_the_origin(clusters, name, max_iter):
    X, _ = clusters
    model = fit(name, X + 100, warm_start=True)
    model.set_params(max_iter=max_iter).fit(X + [-100, 100, 100])
    means = (model if hasattr(model, "means_") else model.to_gaussian_mixture()).means_
    assert np.linalg.norm(means, axis=1).min() > 50


@every
def test_a_warm_start_names_what_changed(clusters, name):
    X, _ = clusters
    model = fit(name, X, warm_start=True)
    with pytest.raises(ValueError, match="2 features"):
        model.fit(X[:, :2])
    changes = {"n_components": 4, "layer_sizes": (2,), "n_scales": 3, "symmetries": [-np.eye(3)]}
    changes["covariance_type"] = "tied" if name == "diag" else "diag"
    for setting in changes.keys() & model.get_params().keys():
        old = model.get_params()[setting]
        with pytest.raises(ValueError, match=setting):
            model.set_params(**{setting: changes[setting]}).fit(X)
        model.set_params(**{setting: old})
    rows, labels = model.set_params(reg_covar=4.0).fit(X).sample(9000)
    assert rows[labels == 0].var(axis=0).min() > 4


@pytest.mark.parametrize("name", [name for name in MAKERS if name != "tied"])
def test_collapse_is_warned_of(name):
    X = np.random.default_rng(0).normal(0, 1.5, (600, 1)).round()
    with pytest.warns(ConvergenceWarning, match='single values.*reg_covar="rounding"'):
        fit(name, X, k=8)


@every
def test_no_warning_on_clear_clusters(clusters, name):
    assert fit(name, clusters[0]).converged_


def test_the_remedy_for_collapse_works():
    X = np.random.default_rng(0).normal(0, 1.5, (600, 1)).round()
    assert fit("full", X, k=8, reg_covar=0.0833).covariances_.min() > 0.08


@every
def test_sampling(clusters, name):
    model = fit(name, clusters[0])
    (first, labels), (second, _) = model.sample(300, random_state=1), model.sample(300, 2)
    assert not np.isin(first, second).any() and len(set(labels[:30])) > 1
    assert np.mean(model.predict(first) == labels) > 0.97
    assert_array_equal(model.sample(5)[0], model.sample(5, random_state=0)[0])


@pytest.mark.few_rows
@pytest.mark.stops_early
@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(500, max_iter=1, n_jobs=2),
        StudentMixture(500, max_iter=1, n_jobs=2),
        DeepGaussianMixture((25, 20), max_iter=1, n_jobs=2),
    ],
)
@pytest.mark.slow
def test_no_array_of_rows_by_components(model):
    X = np.random.default_rng(0).standard_normal((100_000, 2))
    model.fit(X[:5000]).score_samples(X[:5000])
    tracemalloc.start()
    model.fit(X).score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 500 * 8 / 8


@every
def test_bad_input_is_named_and_loses_nothing(clusters, name):
    X, _ = clusters
    frame = pd.DataFrame(X, columns=list("abc"))
    model = fit(name, frame)
    before = model.score_samples(frame)
    for bad, message in [
        (np.vstack([X, [np.inf, 0, 0]]), "infinity"),
        (X * 1e200, "rescale"),
        (X[:0], "0 sample"),
        (X[:2, :2], "no fewer rows than components"),
        (np.full((9, 3), "text"), "string"),
        (frame.assign(c="text"), "string"),
        (X[:, 0], "2D array"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(bad)
    for bad, message in [(frame[["a", "b"]], "missing"), (frame[["c", "b", "a"]], "order")]:
        with pytest.raises(ValueError, match=message):
            model.score_samples(bad)
    assert_array_equal(model.score_samples(frame), before)


@every
@pytest.mark.parametrize("place", [0, 300])
def test_a_huge_row_of_no_weight_is_harmless_wherever_it_stands(name, place):
    X, weights = np.random.default_rng(0).normal(8, 1, (600, 1)), np.arange(600) != place
    X[place] = 1e20
    model = MAKERS[name](1, random_state=0).fit(X, sample_weight=1.0 * weights)
    assert model.sample(4000)[0].mean() == pytest.approx(X[weights].mean(), abs=0.1)


@every
def test_small_numpy_integers_are_settings_like_any_other(clusters, name):
    X = np.tile(clusters[0], (14, 1))
    small = fit(name, X, k=np.int8(3), max_iter=np.int8(127), n_init=np.int8(1))
    assert small.bic(X) == fit(name, X).bic(X) and len(small.sample(np.int8(127))[0]) == 127


def test_log_posteriors_of_a_far_row_sum_to_one():
    model = GaussianMixture.from_parameters([0.5, 0.5], [[0, -1], [0, 1]], [1, 1], "spherical")
    assert_allclose(np.exp(model.predict_log_proba([[1e10, 0]])), [[0.5, 0.5]])


def test_starting_means_in_another_order_of_columns_are_refused():
    X = pd.DataFrame(np.random.default_rng(0).normal([0, 50], size=(40, 2)), columns=["a", "b"])
    model = GaussianMixture(means_init=X.loc[:0, ["b", "a"]], fixed=("means",))
    with pytest.raises(ValueError, match=r"another order.*\['a', 'b'\]"):
        model.fit(X)
    assert_allclose(model.set_params(means_init=X[:1]).fit(X).means_, X[:1])
