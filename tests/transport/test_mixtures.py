import pickle
from types import SimpleNamespace
from unittest import mock

import numpy as np
import ot
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import sqrtm
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture as ScikitMixture

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.transport import compare_mixtures, pairwise_mixture_distances
from deepmix.transport._mixtures import bures, listed

TYPES = ["full", "tied", "diag", "spherical"]
X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 2, 0.5] + np.tile(8 * np.eye(3), (100, 1))
seeds = st.integers(0, 10**6)


def mixture(weights, means, covariances, covariance_type="full", **more):
    return SimpleNamespace(
        weights_=np.asarray(weights, dtype=float),
        means_=np.asarray(means, dtype=float),
        covariances_=np.asarray(covariances, dtype=float),
        covariance_type=covariance_type,
        **more,
    )


def draw(seed, k=3, d=3):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(k, d, d))
    return mixture(random.dirichlet(np.ones(k)), random.normal(size=(k, d)), roots @ roots.mT)


def by_pot(p, q):
    def full(model):
        k, d = model.means_.shape
        if model.covariance_type in ("full", "tied"):
            return np.broadcast_to(model.covariances_, (k, d, d)).copy()
        return model.covariances_.reshape(k, -1, 1) * np.eye(d)

    return ot.gmm.gmm_ot_loss(p.means_, q.means_, full(p), full(q), p.weights_, q.weights_) ** 0.5


def test_two_gaussians_have_the_closed_form():
    p, q = draw(0, 1, 5), draw(1, 1, 5)
    A, B = p.covariances_[0], q.covariances_[0]
    squared = np.sum((p.means_ - q.means_) ** 2) + np.trace(A + B - 2 * sqrtm(A @ B).real)
    result = compare_mixtures(p, q)
    assert result.distance == pytest.approx(squared**0.5, rel=1e-9)
    assert result.ground_cost[0, 0] == pytest.approx(squared, rel=1e-9)
    assert result.plan.tolist() == [[1]]


@pytest.mark.parametrize("first", TYPES)
@pytest.mark.parametrize("second", TYPES)
def test_every_covariance_type_agrees_with_pot(first, second):
    p = ScikitMixture(3, covariance_type=first, random_state=0).fit(X)
    q = GaussianMixture(2, covariance_type=second, random_state=0).fit(X[::-1, ::-1])
    result = compare_mixtures(p, q)
    assert result.distance == pytest.approx(by_pot(p, q), rel=1e-9)
    np.testing.assert_allclose(result.plan.sum(axis=1), p.weights_)
    np.testing.assert_allclose(result.plan.sum(axis=0), q.weights_)


def test_splitting_into_tasks_keeps_the_result(monkeypatch):
    monkeypatch.setattr(bures, "_TASK_ENTRIES", 20)
    p, q = draw(0, 3), draw(1, 7)
    assert compare_mixtures(p, q).distance == pytest.approx(by_pot(p, q), rel=1e-8)


@given(seeds)
def test_emd_is_a_metric_between_its_two_bounds(seed):
    models = [draw(seed + k, k) for k in (1, 2, 4)]
    d = np.array([[compare_mixtures(p, q).distance for q in models] for p in models])
    assert np.array_equal(d == 0, np.eye(3, dtype=bool))
    np.testing.assert_allclose(d, d.T, rtol=1e-10)
    assert (d[:, None, :] <= d[:, :, None] + d + 1e-10).all()
    assert (pairwise_mixture_distances(models, method="wmd") <= d + 1e-12).all()
    assert (pairwise_mixture_distances(models, method="sinkhorn", epsilon=0.5) >= d - 1e-10).all()


@given(seeds, st.sampled_from([1, 1e-8, 1e-16, 0]), st.sampled_from([0, 1e9]))
def test_a_reordered_mixture_is_at_zero(seed, thinness, offset):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(6, 4, 4)) * np.sqrt([1, 1, thinness, thinness])
    parts = random.dirichlet(np.ones(6)), offset + random.normal(size=(6, 4)), roots @ roots.mT
    order = random.permutation(6)
    assert compare_mixtures(mixture(*parts), mixture(*(p[order] for p in parts))).distance == 0


@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
@pytest.mark.parametrize("step", [1e-3, 1e-9])
def test_nearly_equal_covariances_keep_their_digits(unit, step):
    covariance = unit**2 * draw(2, 1, 6).covariances_
    p, q = (mixture([1], np.zeros((1, 6)), covariance * s**2) for s in (1, 1 + step))
    expected = step * np.trace(covariance[0]) ** 0.5
    assert compare_mixtures(p, q).distance == pytest.approx(expected, rel=1e-5, abs=0)


def test_singular_covariances_and_zero_weights():
    u, v = np.array([1, 2, 2.0]), np.array([2, 0, 1.0])
    p = mixture([1, 0], [[0, 0, 0], [1e9, 0, 0]], [np.outer(u, u), np.eye(3)])
    line = mixture([1], [[0, 0, 0]], [np.outer(v, v)])
    point = mixture([1], [[4, 0, 0]], np.zeros((1, 3, 3)))
    assert compare_mixtures(p, line).distance == pytest.approx(np.linalg.norm(u - v), rel=1e-12)
    assert compare_mixtures(p, point).distance == pytest.approx(5, rel=1e-12)


@pytest.mark.parametrize("d", [2, 12])
def test_bounding_most_shape_distances_leaves_the_optimum(d, monkeypatch):
    monkeypatch.setattr(listed, "_TABLE_WORK", 0)
    p, q = draw(0, 40, d), draw(1, 50, d)
    with mock.patch.object(listed.ShapeDistances, "table", side_effect=AssertionError):
        result = compare_mixtures(p, q)
    assert result.lower == result.upper == result.distance
    exact = ot.emd2(p.weights_, q.weights_, result.ground_cost)
    assert result.distance**2 == pytest.approx(exact, rel=1e-12)
    assert result.distance == pytest.approx(by_pot(p, q), rel=1e-7)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    p = GaussianMixture(3, random_state=0).fit(frame)
    q = mixture(p.weights_, p.means_[:, [1, 2, 0]], p.covariances_[:, [1, 2, 0]][:, :, [1, 2, 0]])
    assert compare_mixtures(p, q).distance > 1
    q.feature_names_in_ = ["b", "c", "a"]
    assert compare_mixtures(p, q).distance == 0
    assert not pairwise_mixture_distances([q, p, q]).any()
    q.feature_names_in_ = ["b", "c", "z"]
    with pytest.raises(ValueError, match="columns of p and q differ"):
        compare_mixtures(p, q)


@pytest.mark.parametrize("estimator", [GaussianMixture, ScikitMixture])
def test_the_fitted_shape_counts_and_not_the_setting(estimator):
    p, q = (estimator(2, covariance_type="diag", random_state=0).fit(X) for _ in range(2))
    assert compare_mixtures(p, q.set_params(covariance_type="tied")).distance == 0


def test_a_comparison_can_be_sent_to_another_process():
    result = compare_mixtures(draw(0), draw(1))
    again = pickle.loads(pickle.dumps(result))
    assert np.array_equal(again.transform(X), result.transform(X))


def test_wmd_sees_only_the_means():
    p = mixture([0.5, 0.5], [[0, 0], [0, 1]], [1, 1], "spherical")
    q = mixture([1], [[3, 0]], [100], "spherical")
    result = compare_mixtures(p, q, method="wmd")
    assert result.distance == pytest.approx((3 + 10**0.5) / 2)
    np.testing.assert_allclose(result.ground_cost, [[3], [10**0.5]])


@pytest.mark.parametrize(("method", "epsilon"), [("emd", None), ("sinkhorn", 1), ("wmd", None)])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_pairwise_matrix_holds_the_comparisons(method, epsilon, n_jobs):
    models = [draw(seed) for seed in range(3)]
    options = {"method": method, "epsilon": epsilon}
    expected = [[compare_mixtures(p, q, **options).distance for q in models] for p in models]
    matrix = pairwise_mixture_distances(iter(models), n_jobs=n_jobs, **options)
    np.testing.assert_allclose(matrix, expected, rtol=1e-7)


def test_a_deep_model_counts_as_its_paths():
    symmetries = np.array([np.eye(3), np.eye(3)[::-1]])
    deep = DeepGaussianMixture((2, 2), n_scales=2, symmetries=symmetries, random_state=0).fit(X)
    flat, other = deep.to_gaussian_mixture(), draw(0)
    result = compare_mixtures(deep, other)
    assert result.plan.shape == (16, 3)
    assert result.distance == pytest.approx(by_pot(flat, other), rel=1e-8)
    assert compare_mixtures(deep, flat).distance == 0


def test_student_components_count_as_gaussians_of_their_covariance():
    model = StudentMixture(3, random_state=0).fit(X)
    model.dof_ = np.array([3, 4, np.inf])
    twin = mixture(model.weights_, model.means_, model.covariances_ * [[[3]], [[2]], [[1]]])
    assert compare_mixtures(model, twin).distance < 1e-12
    model.dof_[1] = 2
    with pytest.raises(ValueError, match='Component 1 of q .* method="wmd"'):
        compare_mixtures(twin, model)
    assert compare_mixtures(twin, model, method="wmd").distance == 0


@pytest.mark.parametrize("model", [ScikitMixture(), GaussianMixture(), DeepGaussianMixture(), X])
def test_what_is_not_a_fitted_mixture(model):
    with pytest.raises(NotFittedError, match=r"models\[1\].*not a fitted mixture"):
        pairwise_mixture_distances([draw(0), model])


@pytest.mark.parametrize(
    ("q", "options", "message"),
    [
        (draw(0, d=2), {}, "p has 3 features and q has 2"),
        (draw(0), {"method": "kl"}, "method must be one of"),
        (draw(0), {"method": "sinkhorn"}, "epsilon must be"),
        (draw(0), {"epsilon": 1}, "has no epsilon"),
        (mixture([1], [[0, 0, 0]], [-np.eye(3)]), {}, "not a covariance"),
        (mixture([1], [[0, 0, 0]], [np.tri(3)]), {}, "not symmetric"),
        (mixture([1], [[0, 0, 0]], [-1], "spherical"), {}, "negative variance"),
        (mixture([1], [[0, 0, 0]], np.eye(2)), {}, "of shape"),
        (mixture([1], [[0, np.nan, 0]], [np.eye(3)]), {}, "NaN"),
    ],
)
def test_bad_input(q, options, message):
    with pytest.raises(ValueError, match=message):
        compare_mixtures(draw(1), q, **options)
