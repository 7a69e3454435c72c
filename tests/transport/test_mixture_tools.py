"""Divergences, maps, barycentres and merging."""

import pickle
import tracemalloc
from itertools import product
from unittest import mock

import narwhals.stable.v2 as nw
import numpy as np
import ot
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import linprog
from sklearn import mixture as scikit
from sklearn.base import clone

import deepmix
from deepmix import FactorMixture, GaussianMixture, StudentMixture
from deepmix.transport import (
    compare_mixtures,
    js_divergence,
    kl_divergence,
    mixture_barycenter,
    reduce_mixture,
)
from deepmix.transport._mixtures import barycenter, divergence, reduce

ROWS = np.random.default_rng(0).normal(size=(200, 3)) * [1, 2, 0.5] + np.tile([[0], [5]], (100, 3))
GRID = np.linspace(-40, 40, 8001)[:, None]
seeds = st.integers(0, 10**6)


def arrays(p, q):
    return p.means_, q.means_, p.covariances_, q.covariances_, p.weights_, q.weights_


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


def reordered(model, order):
    covariances = model.covariances_[:, order][:, :, order]
    means = pd.DataFrame(model.means_[:, order], columns=[f"c{i}" for i in order])
    return GaussianMixture.from_parameters(model.weights_, means, covariances)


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


def test_the_limits_of_the_divergences(gaussians):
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


def test_every_tool_reads_a_deep_model_as_its_flat_twin(layered):
    p, q = layered(0), layered(1)
    flat_p, flat_q = p.to_gaussian_mixture(), q.to_gaussian_mixture()
    deep, flat, X = compare_mixtures(p, q), compare_mixtures(flat_p, flat_q), p.sample(20, 0)[0]
    assert_allclose(deep.ground_cost, flat.ground_cost, rtol=1e-9)
    assert deep.distance == pytest.approx(flat.distance, rel=1e-10)
    with np.errstate(over="ignore"):  # POT's ratios of densities
        expected = ot.gmm.gmm_ot_apply_map(X, *arrays(flat_p, flat_q), plan=deep.plan)
    assert_allclose(deep.transform(X), expected, atol=1e-6)
    assert np.array_equal(pickle.loads(pickle.dumps(deep)).transform(X), deep.transform(X))
    assert kl_divergence(p, flat_p, n_samples=200).value == pytest.approx(0, abs=1e-9)
    assert_allclose(reduce_mixture(p, 3).means_, reduce_mixture(flat_p, 3).means_, atol=1e-9)
    assert objective(mixture_barycenter([p, q]), [p], [1]) == pytest.approx(deep.distance**2 / 4)


@pytest.mark.parametrize("options", [{}, {"method": "sinkhorn", "epsilon": 1.0}, {"method": "wmd"}])
def test_the_map_agrees_with_pot(gaussians, options):
    p, q = gaussians(0, 4), gaussians(1, 3)
    X, result = p.sample(50, 0)[0], compare_mixtures(p, q, **options)
    expected = ot.gmm.gmm_ot_apply_map(X, *arrays(p, q), plan=result.plan)
    assert_allclose(result.transform(X), expected, atol=1e-9)


@pytest.mark.parametrize("kinds", [("diag", "spherical"), ("diag", "tied"), ("tied", "diag")])
def test_the_map_takes_every_covariance_type(kinds):
    p, q = (
        GaussianMixture(2, covariance_type=k, random_state=0).fit(X)
        for k, X in zip(kinds, (ROWS, ROWS**2), strict=True)
    )
    full = [reduce_mixture(model, 2) for model in (p, q)]
    expected = ot.gmm.gmm_ot_apply_map(ROWS, *arrays(*full))
    assert_allclose(compare_mixtures(p, q).transform(ROWS), expected, atol=1e-9)


def test_the_map_places_rows_by_student_posteriors():
    p = StudentMixture(2, random_state=0).fit(ROWS)
    p.dof_ = np.array([3.0, 9.0])
    shifts = np.array([[1.0, 0, 0], [0, 1, 0]])
    covariances = p.covariances_ * (p.dof_ / (p.dof_ - 2))[:, None, None]
    q = GaussianMixture.from_parameters(p.weights_, p.means_ + shifts, covariances)
    parts = zip(p.weights_, p.means_, p.covariances_, p.dof_, strict=True)
    joint = np.array([w * stats.multivariate_t(m, C, dof).pdf(ROWS) for w, m, C, dof in parts])
    expected = ROWS + (joint / joint.sum(axis=0)).T @ shifts
    assert_allclose(compare_mixtures(p, q).transform(ROWS), expected, atol=1e-9)


def test_the_map_matches_names_and_returns_the_frame(gaussians):
    p, q = gaussians(0), gaussians(1)
    X = np.r_[p.sample(9, 0)[0], [[1e4, 0, 0]]]
    frame = pd.DataFrame(X, index=range(5, 15), columns=["c0", "c1", "c2"])[["c1", "c0", "c2"]]
    result = compare_mixtures(reordered(p, [0, 1, 2]), reordered(q, [2, 0, 1]))
    moved = result.transform(frame)
    assert moved.index.equals(frame.index) and moved.columns.equals(frame.columns)
    assert_allclose(moved[["c0", "c1", "c2"]], compare_mixtures(p, q).transform(X), atol=1e-8)
    for bad, cause in [
        (X[:, :2], "shape"),
        (X + np.inf, "infinity"),
        (frame.add_prefix("x"), "lacks the columns"),
    ]:
        with pytest.raises(ValueError, match=cause):
            result.transform(bad)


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


def test_results_keep_their_names_and_can_be_saved(gaussians, tmp_path):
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
        (lambda p: kl_divergence(p, p, n_samples=1), "n_samples"),
    ],
)
def test_bad_input(gaussians, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(gaussians(0))


def test_a_missing_value_moves_the_rest_as_its_mean_would():
    covariances = np.array([[[1, 0.8], [0.8, 1]], [[4, 0], [0, 1]]])
    p, q = (GaussianMixture.from_parameters([1], [[0, 0]], [each]) for each in covariances)
    transform = compare_mixtures(p, q).transform
    moved = transform([[2, np.nan], [np.nan, np.nan]])
    assert_allclose(moved, [[transform([[2, 1.6]])[0, 0], np.nan], [np.nan, np.nan]])


@pytest.mark.parametrize("library", [pd, pl])
def test_the_map_takes_the_frame_that_tables_were_fitted_to(library):
    price, days = 5 * np.random.default_rng(0).normal(size=(2, 150)) + 50
    price[3] = np.nan
    day = np.datetime64("2020-01-01", "us") + (86_400 * days).astype("m8[s]")
    before = {"meal": ["none", "full", "half"] * 50, "price": price, "day": day}
    after = before | {"price": price + 30, "day": day + np.timedelta64(7, "D")}
    p, q = (
        deepmix.TableMixture(GaussianMixture(1), warp=False, random_state=0).fit(
            library.DataFrame(table)
        )
        for table in (before, after)
    )
    frame, transform = (
        library.DataFrame(before)[["day", "meal", "price"]],
        compare_mixtures(p, q).transform,
    )
    moved = transform(frame)
    assert list(moved.columns) == ["day", "meal", "price"] and list(moved["meal"]) == before["meal"]
    assert_allclose(moved["price"].to_numpy(), after["price"], rtol=1e-4)
    assert np.abs(moved["day"].to_numpy() - after["day"]).max() < np.timedelta64(1, "m")
    assert_allclose(frame["price"].to_numpy(), price)
    with pytest.raises(ValueError, match=r"lacks the columns \['day'\]"):
        transform(frame[["meal", "price"]])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_map_writes_dates_back_in_their_own_types(make):
    days = np.datetime64("2020-03-01") + np.random.default_rng(0).integers(60, size=(2, 120))

    def table(later):
        text, dates = (days + later).astype(str)[0].tolist(), (days + later)[1].tolist()
        text[2] = dates[5] = None
        return make({"text": text, "date": dates, "count": np.arange(500, 620) + later})

    template = deepmix.TableMixture(GaussianMixture(1), warp=False, random_state=0)
    p, q = (clone(template).fit(table(later)) for later in (0, 7))
    moved, expected = map(nw.from_native, (compare_mixtures(p, q).transform(table(0)), table(7)))
    assert moved.implementation == expected.implementation
    for name in ("text", "date"):
        assert moved[name].dtype == expected[name].dtype and moved[name].null_count() == 1
        assert moved[name].drop_nulls().to_list() == expected[name].drop_nulls().to_list()
    assert_allclose(moved["count"].to_numpy(), np.arange(507, 627), atol=0.01)
