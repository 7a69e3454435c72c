"""Barycentres, and the merging of components."""

from itertools import product
from unittest import mock

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import deepmix
from deepmix import GaussianMixture
from deepmix.transport import compare_mixtures, mixture_barycenter, reduce_mixture
from deepmix.transport._mixtures import barycenter, reduce

seeds = st.integers(0, 10**6)


def moments(model):
    mean = model.weights_ @ model.means_
    steps = model.means_ - mean
    return mean, np.tensordot(
        model.weights_, model.covariances_, 1
    ) + steps.T * model.weights_ @ steps


def objective(centre, models, shares):
    return sum(
        s * compare_mixtures(centre, m).distance ** 2 for s, m in zip(shares, models, strict=True)
    )


def test_the_barycenter_of_gaussians_agrees_with_pot(gaussians):
    models, shares = [gaussians(seed, 1, 4) for seed in range(3)], np.array([0.5, 0.2, 0.3])
    means, covariances = (
        np.concatenate([getattr(m, a) for m in models]) for a in ("means_", "covariances_")
    )
    mean, covariance = ot.gaussian.bures_wasserstein_barycenter(
        means, covariances, shares, eps=1e-12
    )
    found = mixture_barycenter(models, 10 * shares)
    assert_allclose(found.means_[0], mean, atol=1e-12)
    assert_allclose(found.covariances_[0], covariance, atol=1e-7)


@given(seeds, st.sampled_from([0, 0.3, 1]))
def test_two_mixtures_are_joined_by_a_geodesic(gaussians, seed, share):
    p, q = gaussians(seed, 1 + seed % 3), gaussians(seed + 1, 1 + seed % 4)
    between, whole = mixture_barycenter([p, q], [1 - share, share]), compare_mixtures(p, q).distance
    assert compare_mixtures(p, between).distance == pytest.approx(share * whole, abs=1e-8)
    assert compare_mixtures(between, q).distance == pytest.approx((1 - share) * whole, abs=1e-8)


def test_three_mixtures_reach_the_linear_program(gaussians, monkeypatch):
    models, shares = [gaussians(seed, 4, 1) for seed in range(3)], np.full(3, 1 / 3)
    points = [np.c_[m.means_, m.covariances_[:, 0] ** 0.5] for m in models]
    tuples = np.array(list(product(range(4), repeat=3)))
    costs = np.var([x[members] for x, members in zip(points, tuples.T, strict=True)], axis=0).sum(
        axis=1
    )
    sums = (tuples.T[:, None] == np.arange(4)[:, None]).reshape(12, -1)
    best = linprog(costs, A_eq=sums, b_eq=np.concatenate([m.weights_ for m in models])).fun
    assert objective(mixture_barycenter(models), models, shares) == pytest.approx(best, rel=1e-8)
    monkeypatch.setattr(barycenter, "_ENUMERATION_WORK", 0)
    searched = mixture_barycenter(models)
    assert objective(searched, models, shares) == pytest.approx(best, rel=1e-3)
    assert searched.n_components <= 10


def test_a_barycenter_of_few_components_is_no_worse_than_pots(gaussians):
    models, shares = [gaussians(seed, 4) for seed in range(3)], np.full(3, 1 / 3)
    lists = ([getattr(m, a) for m in models] for a in ("means_", "covariances_", "weights_"))
    start = models[0].means_.copy(), models[0].covariances_.copy()
    theirs = ot.gmm.gmm_barycenter_fixed_point(
        *lists, *start, shares, iterations=10, barycentric_proj_method="bures"
    )
    peer = GaussianMixture.from_parameters(np.full(4, 0.25), *theirs)
    ours = mixture_barycenter(models, n_components=4)
    assert ours.n_components == 4
    assert objective(ours, models, shares) <= objective(peer, models, shares)


@pytest.mark.parametrize("count", [None, 3])
def test_many_models_that_differ_by_shifts_average_to_the_mean_shift(gaussians, count):
    model = gaussians(0, 3, apart=20)
    random = np.random.default_rng(0)
    shifts, shares = random.normal(size=(40, 3)), random.dirichlet(np.ones(40))
    models = [
        GaussianMixture.from_parameters(model.weights_, model.means_ + shift, model.covariances_)
        for shift in [*shifts, shares @ shifts]
    ]
    found = mixture_barycenter(models[:-1], shares, n_components=count)
    assert compare_mixtures(found, models[-1]).distance < 1e-6


def test_the_work_of_a_barycenter_is_in_proportion_to_the_models(gaussians):
    def decompositions(n_models):
        with mock.patch.object(barycenter, "aligned", wraps=barycenter.aligned) as aligned:
            mixture_barycenter([gaussians(seed, 3, 1) for seed in range(n_models)])
        return sum(len(call.args[0]) for call in aligned.call_args_list)

    assert decompositions(60) < 4 * decompositions(15)


def test_a_barycenter_of_many_models_is_near_the_one_that_tuples_give(gaussians, monkeypatch):
    models, shares = [gaussians(seed, 4, 2) for seed in range(8)], np.full(8, 1 / 8)
    best = objective(mixture_barycenter(models), models, shares)
    monkeypatch.setattr(barycenter, "_MOST_SEARCHED", 5)
    assert objective(mixture_barycenter(models), models, shares) < 1.03 * best


def test_the_barycenter_of_a_hundred_gaussians_on_a_line(gaussians):
    models = [gaussians(seed, 1, 1) for seed in range(100)]
    deviation = np.mean([model.covariances_**0.5 for model in models])
    assert mixture_barycenter(models).covariances_.item() == pytest.approx(deviation**2)


@given(seeds, st.integers(1, 9), st.sampled_from([10**10, 3000]))
def test_merging_keeps_the_mean_and_covariance(gaussians, seed, count, work):
    model = gaussians(seed, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reduce, "_GREEDY_WORK", work)
        small = reduce_mixture(model, count)
    assert small.n_components == min(count, 8)
    for found, expected in zip(moments(small), moments(model), strict=True):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["full", "diag", "tied"])
def test_merging_finds_the_groups_in_any_units(kind):
    random, units = np.random.default_rng(0), np.array([1e-6, 1e6])
    centres = np.array([[0, 0], [0, 30], [40, 0]])
    means = (centres.repeat([1500, 450, 50], axis=0) + random.normal(size=(2000, 2))) * units
    shapes = {
        "full": [np.diag(units**2)] * 2000,
        "diag": [units**2] * 2000,
        "tied": np.diag(units**2),
    }
    model = GaussianMixture.from_parameters(np.full(2000, 5e-4), means, shapes[kind], kind)
    small = reduce_mixture(model, 3)
    order = np.argsort(-small.weights_)
    assert_allclose(small.weights_[order], [0.75, 0.225, 0.025])
    assert_allclose(small.means_[order] / units, centres, atol=0.4)
    assert_allclose(small.covariances_[order[0]] / np.outer(units, units), 2 * np.eye(2), atol=0.1)


def test_results_keep_their_names_and_can_be_saved(gaussians, reordered, tmp_path):
    p, q = reordered(gaussians(0), [1, 0, 2]), reordered(gaussians(0), [2, 1, 0])
    assert compare_mixtures(mixture_barycenter([p, q]), p).distance < 1e-7
    deepmix.save(reduce_mixture(p, 2), tmp_path / "small.npz")
    assert deepmix.load(tmp_path / "small.npz").feature_names_in_.tolist() == ["c1", "c0", "c2"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda p: mixture_barycenter([]), "models is empty"),
        (lambda p: mixture_barycenter([p, p], [1]), "vector of 2 weights"),
        (lambda p: mixture_barycenter([p, p], [2, -1]), "negative"),
        (lambda p: mixture_barycenter([p], n_components=0), "n_components"),
        (lambda p: reduce_mixture(p, 1.5), "n_components"),
    ],
)
def test_bad_input(gaussians, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(gaussians(0))
