"""The covariance prior: what it maximises, and what it does for small samples and for depth."""

from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture

CANCER = load_breast_cancer().data
TRAIN, TEST = CANCER[0:200:2], CANCER[1:200:2]


def deep(k, **settings):
    return DeepGaussianMixture((k, 2), label_layer=0, **settings)


def divergence(A, B):
    """KL(N(0, A) || N(0, B))."""
    ratio = np.linalg.solve(B, A)
    return (np.trace(ratio) - len(A) - np.linalg.slogdet(ratio)[1]) / 2


def penalty(covariances, T):
    def both(log_size, C):
        return divergence(np.exp(log_size) * T, C) + divergence(np.exp(log_size) * T, T)

    return sum(minimize_scalar(both, args=(C,)).fun for C in covariances)


@pytest.mark.parametrize("kind", [GaussianMixture, StudentMixture])
def test_em_climbs_to_a_maximum_of_the_penalised_likelihood(overlapping, kind):
    X = overlapping(120, 3, 2)
    model = kind(2, prior_strength=15, reg_covar=0, tol=1e-12, max_iter=5000, random_state=0).fit(X)
    T, fitted = model._prior_root @ model._prior_root.T, model.covariances_

    def objective(covariances):
        model.covariances_ = covariances
        model.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(covariances))
        return model.score(X) - 15 * penalty(covariances, T) / len(X)

    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert model.lower_bound_ == pytest.approx(objective(fitted), abs=1e-8)
    for change in np.random.default_rng(0).normal(0, 1e-3, (6, 2, 3, 3)):
        assert objective(fitted + change + change.mT) < model.lower_bound_


@pytest.mark.parametrize("kind", [GaussianMixture, StudentMixture])
def test_a_numeric_reg_covar_turns_it_off(overlapping, kind):
    X = overlapping(200, 3, 2)
    default, off = (kind(2, reg_covar=1e-6, prior_strength=s, random_state=0) for s in ("auto", 0))
    assert_array_equal(default.fit(X).covariances_, off.fit(X).covariances_)


def test_its_effect_fades_as_the_rows_grow(overlapping):
    losses = []
    for n in (100, 1000, 10_000):
        X = overlapping(n, 4, 2)
        model = GaussianMixture(2, tol=1e-9, max_iter=2000, warm_start=True, random_state=0)
        with_prior = model.fit(X).score(X)
        losses.append(model.set_params(prior_strength=0).fit(X).score(X) - with_prior)
    assert losses[0] > 10 * losses[1] > 100 * losses[2] and losses[1] < 1e-3


@pytest.mark.parametrize("make", [GaussianMixture, StudentMixture, deep])
def test_weights_that_sum_to_one_do_not_strengthen_it(overlapping, make):
    X = overlapping(300, 3, 2)
    tiny = make(2, random_state=0).fit(X, sample_weight=np.full(300, 1 / 300))
    assert tiny.score(X) == pytest.approx(make(2, random_state=0).fit(X).score(X), abs=0.01)


@pytest.mark.parametrize("make", [GaussianMixture, StudentMixture, deep])
def test_more_columns_than_rows_degrade_gently_and_warn(make):
    with pytest.warns(ConvergenceWarning, match="too few rows.*needs 31.*rests on the prior"):
        assert make(5, random_state=0).fit(TRAIN).score(TEST) > 26


def test_without_it_they_do_not_and_the_warning_says_so():
    with pytest.warns(ConvergenceWarning, match="too few rows.*prior_strength above 0"):
        assert GaussianMixture(5, prior_strength=0, random_state=0).fit(TRAIN).score(TEST) < 0


@pytest.mark.few_rows
def test_bic_does_not_reward_singular_components():
    criteria = [GaussianMixture(k, random_state=0).fit(TRAIN).bic(TRAIN) for k in range(1, 9)]
    assert np.argmin(criteria) < 2


@pytest.mark.few_rows
@pytest.mark.parametrize(
    ("load", "least"), [(load_iris, 0.9), (load_wine, 0.9), (load_digits, 0.5)]
)
def test_neither_it_nor_depth_merges_real_clusters(load, least):
    X, y = load(return_X_y=True)
    flat, layered = (
        make(y.max() + 1, random_state=1).fit_predict(X) for make in (GaussianMixture, deep)
    )
    assert adjusted_rand_score(y, flat) > least
    assert adjusted_rand_score(y, layered) > adjusted_rand_score(y, flat) - 0.05


@pytest.mark.stops_early
@pytest.mark.parametrize(("sizes", "same"), [((3, 2), "soft"), ((1, 17, 16), "coordinate")])
def test_assignment_is_soft_where_the_paths_can_be_listed(overlapping, sizes, same, monkeypatch):
    monkeypatch.setattr("deepmix._models.deep.e_step._AUTO_WORK", 0)
    X = overlapping(300, 2)
    first = DeepGaussianMixture(sizes, max_iter=2, random_state=0, warm_start=True).fit(X)
    auto, chosen = (deepcopy(first).set_params(assignment=name).fit(X) for name in ("auto", same))
    assert_allclose(auto.score_samples(X), chosen.score_samples(X))


@pytest.mark.stops_early
@pytest.mark.parametrize("work", [2**18, 2**9], ids=["all paths", "shortlist"])
def test_many_paths_lose_little_to_the_method(overlapping, work, monkeypatch):
    monkeypatch.setattr("deepmix._models.deep.e_step._AUTO_WORK", work)
    X = overlapping(3000, 2)
    auto, soft, hard = (
        DeepGaussianMixture((33, 4), assignment=name, max_iter=12, random_state=0).fit(X).score(X)
        for name in ("auto", "soft", "coordinate")
    )
    assert auto > soft - 0.05 and (work < 2**18 or abs(auto - soft) < abs(hard - soft) / 5)


@pytest.mark.few_rows
def test_a_strong_prior_converges_in_a_few_iterations():
    """With the covariances and their sizes updated in turn, each gain is a quarter of the last."""
    rng = np.random.default_rng(0)
    X = 3 * rng.normal(size=(3, 60))[np.arange(90) % 3] + rng.normal(size=(90, 60))
    model = GaussianMixture(3, tol=1e-9, random_state=0).fit(X)
    assert model.n_iter_ <= 6
