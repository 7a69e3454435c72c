"""Columns that depend on each other: intervals of latent numbers, and parents of categories."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist

from deepmix import GaussianMixture, MixtureSearch, StudentMixture, TableMixture, load, save
from deepmix._engine.rows import Rows
from deepmix._models.flat.student import free_model
from deepmix._models.mixed.categories import Categories
from deepmix._models.mixed.intervals import given_intervals, redraw
from deepmix._models.mixed.model import MixedModel

COVARIANCE = np.array([[1, 0.7, -0.4], [0.7, 1, -0.2], [-0.4, -0.2, 1]])
LOWER, UPPER = np.array([-0.5, 0.2, -3.0]), np.array([0.8, 4.0, 0.1])


def one(dof=None):
    return free_model(np.ones(1), np.zeros((1, 3)), COVARIANCE[None], dof)


def draws(dof, n=200_000):
    return one(dof).sample(n, np.random.RandomState(0))[0]


@pytest.mark.parametrize("dof", [None, 5.0])
def test_a_box_has_nearly_its_share_of_draws_and_all_boxes_sum_to_one(dof):
    X, ends = draws(dof), np.array([LOWER, UPPER])[:, None]
    found = np.exp(given_intervals(one(dof), ends, np.arange(3)).joint.item())
    assert found == pytest.approx(((X > LOWER) & (X < UPPER)).all(axis=1).mean(), rel=0.02)
    edges, cells = np.array([-900, -1, 0.3, 2, 900]), np.array(list(product(range(4), repeat=3)))
    joint = given_intervals(one(dof), edges[[cells, cells + 1]], np.arange(3)).joint
    assert np.exp(joint).sum() == pytest.approx(1, abs=1e-6)


def test_exact_and_missing_values_have_their_marginal_density():
    X = np.array([[0.3, -1.0, 2.0], [np.nan, 0.5, 1.0]])
    found = given_intervals(one(5.0), np.array([X, X]), np.arange(3)).joint[0]
    laws = (stats.multivariate_t(shape=COVARIANCE[i:, i:], df=5) for i in range(2))
    assert_allclose(found, [law.logpdf(X[i, i:]) for i, law in enumerate(laws)])


@pytest.mark.parametrize("dof", [None, 5.0])
def test_gibbs_sweeps_reach_the_law_within_a_box(dof):
    X, rng = draws(dof), np.random.default_rng(0)
    inside, ends = X[((X > LOWER) & (X < UPPER))[:, :2].all(axis=1)], np.empty((2, 8000, 3))
    ends[:], ends[:, :, 2] = np.array([LOWER, UPPER])[:, None], np.nan
    rows = Rows(ends.mean(axis=0))
    for _ in range(6):
        redraw(MixedModel.of(one(dof)), rows, ends, rng)
    assert_allclose(rows.X.mean(axis=0), inside.mean(axis=0), atol=0.04)
    assert_allclose(np.cov(rows.X.T), np.cov(inside.T), atol=0.06)


@given(st.integers(0, 2**32))
def test_a_tree_of_categories_agrees_with_enumeration(seed):
    rng, n_levels, parents = np.random.default_rng(seed), (2, 3, 2, 3), (2, 0, -1, 0)
    tree = Categories(n_levels, np.empty(0), parents)
    tree = tree.from_counts(rng.uniform(0.1, 1, (tree.sizes.sum(), 2)))
    every = np.array(list(product(*map(range, n_levels))))
    above = np.c_[every, 0 * every[:, 0]][:, parents]
    joint = np.prod([tree.table(v)[:, above[:, v], every[:, v]] for v in range(4)], axis=0)
    row = np.where(rng.random(4) < 0.5, -1, rng.choice(every))[None]
    joint = joint * ((every == row) | (row < 0)).all(axis=1)
    assert_allclose(tree.log_likelihoods(row)[:, 0], np.log(joint.sum(axis=1)), atol=1e-12)
    joint /= joint.sum(axis=1, keepdims=True)
    assert_allclose(tree.chances(1, row)[:, 0], joint @ np.eye(3)[every[:, 1]], atol=1e-12)
    if kept := np.flatnonzero(row[0] < 0).tolist():
        rest = tree.given(row, kept).log_likelihoods(every[joint[0] > 0][:, kept])
        assert_allclose(np.exp(rest), joint[:, joint[0] > 0])


@pytest.mark.parametrize("estimator", [None, GaussianMixture()], ids=str)
@pytest.mark.parametrize("warp", [True, False])
def test_ratings_keep_their_correlations_and_their_scores_sum_to_one(estimator, warp):
    X = np.digitize(draws(None, 1500), [-0.8, -0.1, 0.4, 1.2]) + 1.0
    model = TableMixture(estimator, warp=warp, random_state=0).fit(X)
    drawn = model.sample(20_000)[0]
    assert_allclose(np.corrcoef(drawn.T), np.corrcoef(X.T), atol=0.025)
    assert set(drawn.ravel()) == {1, 2, 3, 4, 5}
    every = np.array(list(product(range(-3, 10), repeat=3)))
    chances = np.exp(model.score_samples(every))
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    assert_allclose(chances, [(drawn == row).all(axis=1).mean() for row in every], atol=0.005)


def test_two_levels_follow_a_number():
    Z = draws(None, 1000)
    frame = pd.DataFrame({"x": Z[:, 0], "yes": Z[:, 1] > 0.5})
    model = TableMixture(random_state=0).fit(frame)
    x = np.array([-1.5, 0, 1.5])
    found = model.predict_column(pd.DataFrame({"x": x}), "yes").pmf()[:, 1]
    assert_allclose(found, stats.norm.sf(0.5, 0.7 * x, 0.51**0.5), atol=0.06)
    assert model.sample(9)[0]["yes"].dtype == bool and "yes = True" in model.summary()
    both = pd.DataFrame({"x": np.nan, "yes": [False, True]})
    assert_allclose(np.exp(model.score_samples(both)), [0.69, 0.31], atol=0.03)


def test_dummies_exclude_each_other():
    frame = pd.get_dummies(np.arange(900) % 4).assign(x=draws(None, 900)[:, 0])
    drawn = TableMixture(random_state=0).fit(frame).sample(2000)[0]
    assert (drawn[[0, 1, 2, 3]].sum(axis=1) == 1).mean() > 0.99


@pytest.fixture(scope="module")
def places():
    rng = np.random.default_rng(0)
    city, month = rng.integers(30, size=900), rng.integers(1, 13, 900)
    joint = rng.random(900) < 0.3
    columns = {
        "city": [f"c{each}" for each in city],
        "country": [f"n{each % 10}" for each in city],
        "month": month,
        "season": np.array(list("wsuf"))[month % 12 // 3],
        "hour": rng.integers(24, size=900),
        "joint": joint,
        "second": np.where(joint, rng.lognormal(size=900), np.nan),
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    "model", [TableMixture(), TableMixture(GaussianMixture(2)), MixtureSearch(1)], ids=repr
)
def test_draws_keep_pairs_nulls_and_ranges(places, model, tmp_path):
    save(model.set_params(random_state=0).fit(places), tmp_path / "model.npz")
    drawn = load(tmp_path / "model.npz").sample(4000)[0]
    for pair in ["city", "country"], ["month", "season"]:
        assert len(drawn[pair].merge(places[pair].drop_duplicates())) > 0.99 * 4000
    assert (drawn["second"].notna() == drawn["joint"]).mean() > 0.99
    assert (
        set(drawn["hour"]) == set(range(24))
        and not drawn["second"].dropna().isin(places["second"]).any()
    )
    assert model.sample(500, nulls=False)[0].notna().all(axis=None)
    assert (model.impute(places.assign(country=None))["country"] == places["country"]).all()
    single = model.condition({"joint": False, "country": "n3"}).sample(500)[0]
    assert single["second"].isna().mean() > 0.98 and single["city"].str.endswith("3").mean() > 0.98


def test_a_null_is_unknown_in_a_score(places):
    model, row = TableMixture(GaussianMixture(2), random_state=0).fit(places), places[:1]
    cities = row.iloc[[0] * 30].assign(city=sorted(set(places["city"])))
    unknown = model.score_samples(row.assign(city=None))
    assert_allclose(np.exp(model.score_samples(cities)).sum(), np.exp(unknown), rtol=0.01)
    alone = pd.DataFrame({"joint": [False, True]}).reindex(columns=places.columns)
    assert_allclose(np.exp(model.score_samples(alone)), [0.7, 0.3], atol=0.03)


@pytest.mark.parametrize("estimator", [None, StudentMixture(4, tol=0.01)], ids=str)
def test_the_moments_of_a_piled_price_are_the_tables(estimator):
    rng = np.random.default_rng(0)
    price = np.where(
        rng.random(1000) < 0.5, rng.choice([60, 75, 90], 1000), rng.lognormal(4.6, 0.5, 1000)
    )
    model = TableMixture(estimator, random_state=0).fit(np.c_[price.round(2), rng.poisson(1, 1000)])
    mean = model.weights_ @ model.means_[:, 0]
    variance = model.weights_ @ (model.covariances_[:, 0, 0] + (model.means_[:, 0] - mean) ** 2)
    assert (mean, variance**0.5) == pytest.approx((price.mean(), price.std()), rel=0.15)


def test_a_cap_off_any_grid_keeps_its_share():
    X = np.minimum(draws(None, 500), 1.0)
    drawn = TableMixture(GaussianMixture(), random_state=0).fit(X).sample(5000)[0]
    assert_allclose((drawn == 1).mean(axis=0), (X == 1).mean(axis=0), atol=0.03)


def test_a_wild_cell_drives_no_filled_value_out_of_range():
    X = draws(None, 300)
    filled = TableMixture(GaussianMixture(), random_state=0).fit(X).impute([[np.nan, 900, 0]])
    assert filled[0, 0] == pytest.approx(X[:, 0].max())


def test_a_few_repeated_rows_get_no_component():
    X = draws(None, 300)
    model = TableMixture(random_state=0).fit(np.vstack([X, X[:3].repeat(60, axis=0)]))
    assert (cdist(model.sample(2000)[0], X[:3]).min(axis=1) < 0.1).mean() < 0.02
    assert model.score(draws(None, 2000)[300:]) > -4.6
