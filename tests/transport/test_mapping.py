"""The map that moves rows from one mixture to another."""

import pickle

import narwhals.stable.v2 as nw
import numpy as np
import ot
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

import deepmix
from deepmix import GaussianMixture, StudentMixture
from deepmix.transport import (
    compare_mixtures,
    kl_divergence,
    mixture_barycenter,
    reduce_mixture,
)

ROWS = np.random.default_rng(0).normal(size=(200, 3)) * [1, 2, 0.5] + np.tile([[0], [5]], (100, 3))


def arrays(p, q):
    return p.means_, q.means_, p.covariances_, q.covariances_, p.weights_, q.weights_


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
    halfway = compare_mixtures(mixture_barycenter([p, q]), p)
    assert halfway.distance**2 == pytest.approx(deep.distance**2 / 4)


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


def test_the_map_matches_names_and_returns_the_frame(gaussians, reordered):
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
