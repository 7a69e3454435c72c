"""The mixture of factor analysers, against dense Gaussians and scikit-learn's factor models."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA, FactorAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import FactorMixture, GaussianMixture, load, save
from deepmix._engine.rows import Block
from deepmix._gaussians import gaussians_of
from deepmix._models.flat.factors import FactorJob
from deepmix.transport import compare_mixtures

NOISES = ["diag", "spherical", "tied_diag", "tied_spherical"]


def planes(n=450, d=8, k=3, q=2, apart=1.5, seed=0, tied=False):
    rng = np.random.default_rng(seed)
    labels, loadings = np.arange(n) % k, rng.standard_normal((k, d, q))
    X = np.einsum(
        "ndq,nq->nd", loadings[0 * labels if tied else labels], rng.standard_normal((n, q))
    )
    X += rng.standard_normal((n, d)) * rng.uniform(0.5, 1, d)
    return X + apart * rng.standard_normal((k, d))[labels], labels


def punch(X, share=0.2):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def covariances(model):
    noise = model.noise_variances_[:, :, None] * np.eye(model.n_features_in_)
    return model.loadings_ @ model.loadings_.mT + noise


def dense(model):
    return GaussianMixture.from_parameters(model.weights_, model.means_, covariances(model))


@pytest.fixture(
    params=[("diag", True), *zip(NOISES, [False, False, True, False], strict=True)], ids=str
)
def model(request):
    noise, tied = request.param
    return FactorMixture(3, 2, noise=noise, tied_loadings=tied, random_state=0)


@pytest.mark.few_rows
@pytest.mark.stops_early
@pytest.mark.filterwarnings("ignore:.*sit on single values")  # of the checks' tiny tables
@parametrize_with_checks([FactorMixture(2, max_iter=5)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_answers_are_those_of_the_dense_gaussians(model):
    X, _ = planes()
    other, holes = dense(model.fit(X)), punch(X, 0.4)
    holes[0] = np.nan
    parts = zip(model.weights_, model.means_, covariances(model), strict=True)
    density = sum(w * multivariate_normal(mean, C).pdf(X) for w, mean, C in parts)
    assert_allclose(model.score_samples(X), np.log(density))
    for method in ["score_samples", "predict_log_proba", "predict", "impute"]:
        assert_allclose(getattr(model, method)(holes), getattr(other, method)(holes), atol=1e-9)
    known = dict(enumerate(X[0, :7]))  # It leaves fewer columns than factors.
    ours, theirs = model.condition(known), other.condition(known)
    assert_allclose(ours.score_samples(X[:, 7:]), theirs.score_samples(X[:, 7:]))
    assert compare_mixtures(model, other).distance < 1e-4
    assert_allclose(gaussians_of(model).flatten([4, 1])[2], gaussians_of(other).flatten([4, 1])[2])


@pytest.mark.parametrize(("share", "strength"), [(0, 0), (0.2, 20)])
def test_em_climbs_within_the_constraints(model, share, strength):
    model.set_params(reg_covar=0, prior_strength=strength).fit(punch(planes()[0], share))
    assert len(model.lower_bounds_) > 2 and np.diff(model.lower_bounds_).min() > -1e-10
    noise = model.noise_variances_
    assert (noise[0] == noise).all() == model.noise.startswith("tied")
    assert (noise[:, 0] == noise.T).all() == model.noise.endswith("spherical")
    assert (model.loadings_ == model.loadings_[0]).all() == model.tied_loadings


@pytest.mark.parametrize("tied", [False, True])
def test_a_fit_with_nan_is_a_stationary_point(tied):
    X = punch(planes(300, 5, 2, 1, apart=3)[0])
    settings = {"tied_loadings": tied, "tol": 1e-11, "max_iter": 3000, "reg_covar": 0}
    model = FactorMixture(2, 1, noise="spherical", random_state=0, **settings).fit(X)
    rng = np.random.default_rng(0)
    for name, shape in [("means_", (2, 5)), ("loadings_", (5, 1)), ("noise_variances_", (2, 1))]:
        value, step, scores = getattr(model, name), 1e-5 * rng.standard_normal(shape), []
        for sign in (1, -1):
            moved = copy.copy(model)
            setattr(moved, name, value + sign * step)
            scores.append(moved.score(X))
        assert abs(scores[0] - scores[1]) / 2e-5 < 1e-4


def test_one_component_is_factor_analysis_or_probabilistic_pca():
    X = planes(k=1)[0]
    settings = {"tol": 1e-10, "max_iter": 5000, "reg_covar": 0}
    theirs = FactorAnalysis(2, tol=1e-8, svd_method="lapack").fit(X).get_covariance()
    assert_allclose(covariances(FactorMixture(1, 2, **settings).fit(X))[0], theirs, atol=1e-3)
    theirs = PCA(2).fit(X).get_covariance() * (1 - 1 / len(X))
    ours = FactorMixture(1, 2, noise="spherical", **settings).fit(X)
    assert_allclose(covariances(ours)[0], theirs, atol=1e-4)


def test_the_parameters_are_the_rank_of_the_covariances_jacobian(model):
    X = planes()[0]
    k, d, q = model.fit(X).loadings_.shape
    loadings = [np.ones((k, 1, 1))] if model.tied_loadings else np.eye(k)[:, :, None, None]
    noises = [np.ones((k, 1, 1))] if "tied" in model.noise else np.eye(k)[:, :, None, None]
    columns = [np.eye(d)] if "spherical" in model.noise else map(np.diag, np.eye(d))
    moves = [which * column for column in columns for which in noises]
    for entry in np.eye(d * q).reshape(-1, d, q):
        half = entry @ model.loadings_.mT
        moves += [which * (half + half.mT) for which in loadings]
    rank = np.linalg.matrix_rank(np.reshape(moves, (len(moves), -1)))
    assert model.aic(X) / 2 + model.score(X) * len(X) == pytest.approx(k - 1 + k * d + rank)


def test_weights_equal_repeated_rows(model):
    X, weights = punch(planes()[0]), np.random.default_rng(0).integers(4, size=450)
    a = copy.deepcopy(model.set_params(warm_start=True).fit(X)).fit(X, sample_weight=weights)
    assert_allclose(a.loadings_, model.fit(np.repeat(X, weights, axis=0)).loadings_, atol=1e-6)


def test_a_saved_stream_ends_near_the_batch_fit(model, tmp_path):
    X = planes(4500, apart=3)[0]
    for rows in np.split(X, 20):
        model.partial_fit(rows)
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz").partial_fit(X[:99])
    assert_array_equal(loaded.score_samples(X), model.partial_fit(X[:99]).score_samples(X))
    assert loaded.score(X) > model.fit(X).score(X) - 0.1


def test_samples_have_the_models_moments():
    model = FactorMixture(2, 2, random_state=0).fit(planes(k=2)[0])
    X, labels = model.sample(40_000)
    assert_allclose(np.cov(X[labels == 1].T), covariances(model)[1], atol=0.2)
    assert_allclose(X[labels == 1].mean(axis=0), model.means_[1], atol=0.06)


def test_units_and_constant_columns_do_not_matter():
    X, labels = planes(apart=3)
    odd = np.column_stack([X * np.logspace(-8, 8, 8), np.zeros(450), np.full(450, 1e6), X[:, 0]])
    assert adjusted_rand_score(labels, FactorMixture(3, 2, random_state=0).fit_predict(odd)) > 0.98


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.slow
def test_nothing_is_square_in_the_columns(share):
    X, labels = planes(45, 4000, apart=1)
    X, model = punch(X, share), FactorMixture(3, 2, noise="tied_diag", random_state=0, n_jobs=1)
    model.fit(X[:, :1000])  # Loads the kernels.
    tracemalloc.start()
    model.fit(X).condition({0: 1.0}).sample(3), model.impute(X), model.summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2 * 8 / 3
    assert adjusted_rand_score(labels, model.predict(X)) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_factors": 9}, "at most 8"),
        ({"n_factors": 0}, "n_factors"),
        ({"noise": "full"}, "noise must be one of"),
        ({"tied_loadings": "no"}, "True or False"),
        ({"n_factors": 2, "warm_start": True}, "n_factors changed"),
    ],
)
def test_bad_settings_leave_the_model_whole(settings, message):
    X = planes()[0]
    model = FactorMixture(2, random_state=0).fit(X)
    before = model.score(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X)
    assert model.score(X) == before


def test_products_give_the_sums_of_residuals():
    X, rng = planes()[0] + 50, np.random.default_rng(0)
    job = FactorJob(FactorMixture(3, 2, tol=1, random_state=0).fit(X)._model(), "statistics")
    block, evidence = Block(X, rng.random(len(X)), True, None), rng.normal(size=(3, len(X)))
    assert not job.products_cancel
    quick = job.given(block, evidence)[0]
    job.products_cancel = True
    for name, exact in vars(job.given(block, evidence)[0]).items():
        assert_allclose(getattr(quick, name), exact, atol=1e-7)
