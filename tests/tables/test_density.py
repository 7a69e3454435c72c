"""The table's model is a density: it sums to 1, draws follow it, and its conditionals agree."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import approx_fprime
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture, TableMixture, load, save
from deepmix.tables import _warps
from deepmix.transport import compare_mixtures, js_divergence, kl_divergence

STRUCTURES = {
    "gaussian": GaussianMixture(2),
    "student": StudentMixture(2, covariance_type="diag"),
    "deep": DeepGaussianMixture((2, 2), n_diagonals=2, label_layer=0, tol=0.01),
}


@pytest.fixture(scope="module", params=STRUCTURES)
def model(request, customers):
    return TableMixture(STRUCTURES[request.param], random_state=0).fit(customers(1000)[0])


def only(**columns):
    """Rows in which the other columns are unknown."""
    return pd.DataFrame(columns).reindex(columns=["home", "income", "debt", "age"])


@pytest.mark.few_rows
@parametrize_with_checks([TableMixture(GaussianMixture())])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_density_sums_and_integrates_to_one(model):
    ages = only(home=np.repeat(["own", "rent"], 200), age=np.tile(np.arange(-50, 150), 2))
    assert np.exp(model.score_samples(ages)).sum() == pytest.approx(1, abs=2e-3)
    debts = np.linspace(-500.1, 2000, 20_000)
    spread = np.trapezoid(np.exp(model.score_samples(only(debt=debts))), debts)
    assert spread + np.exp(model.score_samples(only(debt=[0.0]))) == pytest.approx(1, abs=2e-3)


def test_draws_follow_the_density_and_are_possible(model, customers):
    rows, labels = model.sample(20_000)
    assert rows.dtypes.equals(customers(9)[0].dtypes) and (rows.iloc[:, 1:] >= 0).all(axis=None)
    cell = (rows["home"] == "own") & (rows["debt"] == 0) & rows["age"].between(48, 52)
    cells = only(home=["own"] * 5, debt=0.0, age=np.arange(48, 53))
    assert cell.mean() == pytest.approx(np.exp(model.score_samples(cells)).sum(), abs=0.006)
    marginal = model.predict_column(only(home=[None] * 20_000), "income")
    assert stats.kstest(marginal.cdf(rows["income"]), "uniform").pvalue > 0.001
    assert np.mean(model.predict(rows) == labels) > 0.97


def test_the_labels_and_the_moments_are_the_tables(model, customers):
    frame, owns = customers(1000)
    assert adjusted_rand_score(owns, model.predict(frame)) > 0.95
    assert_allclose(model.weights_ @ model.means_, frame.iloc[:, 1:].mean(), rtol=0.06)
    assert model.covariances_.shape == (len(model.weights_), 3, 3)


@pytest.mark.parametrize("column", ["income", "debt", "age", "home"])
def test_a_predicted_column_is_the_joint_density_over_the_marginal(model, customers, column):
    frame = customers(40, seed=1)[0]
    expected = model.score_samples(frame) - model.score_samples(frame.assign(**{column: None}))
    found = model.predict_column(frame.drop(columns=column), column).logpdf(frame[column])
    assert_allclose(found, expected, atol=0.15)


def test_the_levels_of_a_predicted_category_have_their_shares_of_the_density(model, customers):
    frame = customers(40, seed=1)[0].assign(age=None)  # Scores alone integrate over an integer.
    given = model.predict_column(frame.drop(columns="home"), "home")
    joint = np.exp([model.score_samples(frame.assign(home=level)) for level in given.levels]).T
    assert_allclose(given.pmf(), joint / joint.sum(axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("column", ["income", "debt", "age"])
def test_a_predicted_columns_answers_agree_with_its_draws(model, customers, column):
    row = customers(2, seed=1)[0][1:]
    one, many = (model.predict_column(row.iloc[[0] * n], column) for n in (1, 10_000))
    draws = many.rvs(0)
    assert abs(draws.mean() - one.mean()) < 4 * one.std() / 100
    assert one.std() == pytest.approx(draws.std(), rel=0.1)
    for q in (0.05, 0.5, 0.95):
        assert np.mean(draws < one.ppf(q)) - 0.015 < q < np.mean(draws <= one.ppf(q)) + 0.015
        assert one.cdf(one.ppf(q)) == pytest.approx(np.mean(draws <= one.ppf(q)), abs=0.015)


@pytest.mark.parametrize(
    "known", [{"home": "own", "debt": 0}, {"income": 40.0, 2: 90.0, "age": 45}]
)
def test_conditioning_divides_by_the_marginal(model, customers, known):
    given_, frame = model.condition(known), customers(20, seed=1)[0]
    known = {frame.columns[name] if name == 2 else name: value for name, value in known.items()}
    marginal = model.score_samples(only(**{name: [value] for name, value in known.items()}))
    expected = model.score_samples(frame.assign(**known)) - marginal
    near = expected > -12  # Cells are averaged over a few points, which far tails would show.
    assert_allclose(given_.score_samples(frame)[near], expected[near], atol=0.3)
    assert list(given_.sample(3)[0]) == [name for name in frame if name not in known]


def test_imputed_values_are_possible_and_draws_keep_the_correlations(model, customers):
    frame = customers(2000, seed=1)[0]
    holed = frame.assign(home=None, age=np.nan, debt=frame["debt"].where(frame.index < 1000))
    filled, drawn = model.impute(holed), model.impute(holed, sample=True, random_state=0)
    for result in filled, drawn:
        assert not result.isna().any(axis=None) and not (result["age"] % 1).any()
        assert (result["debt"] >= 0).all() and result["debt"][:1000].equals(frame["debt"][:1000])
    assert (filled["home"] == frame["home"]).mean() > 0.88
    own, theirs = (np.corrcoef(f["age"], f["home"] == "own")[0, 1] for f in (drawn, frame))
    assert own == pytest.approx(theirs, abs=0.05)


def test_files_and_pickles_keep_the_model(model, customers, tmp_path):
    frame = customers(30, seed=1)[0]
    save(model, tmp_path / "model.npz")
    for loaded in load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(loaded.score_samples(frame), model.score_samples(frame))
        assert loaded.sample(5)[0].equals(model.sample(5)[0]) and loaded.columns_ == model.columns_
    assert "home = own" in model.summary() and "debt = 0" in model.summary()


def test_a_divergence_is_that_of_complete_rows():
    X = np.random.default_rng(0).normal(size=(2000, 2))
    X[:1500, 0] = np.nan
    p, q = (
        TableMixture(GaussianMixture(), warp=False).fit(X + shift) for shift in ([0, 0], [2, 0])
    )
    assert kl_divergence(p, q, n_samples=2000, random_state=0).value == pytest.approx(2, abs=0.4)


def test_divergences_use_every_column_and_transport_the_numbers(customers):
    frame = customers(600)[0]
    swapped = frame.assign(home=frame["home"].map({"own": "rent", "rent": "own"}))
    p, q = (TableMixture(GaussianMixture(2), random_state=0).fit(f) for f in (frame, swapped))
    assert compare_mixtures(p, q).distance < 1
    assert kl_divergence(p, q, n_samples=3000, random_state=0).value == pytest.approx(2.6, abs=0.5)
    assert js_divergence(p, p, n_samples=100).value == pytest.approx(0)


def test_a_warp_finds_a_skewed_law_with_its_jacobian():
    law = stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], seed=0)
    train, test = law.rvs(3000), law.rvs(3000)
    truth = law.logpdf(test).mean() - test.sum(axis=1).mean()
    plain, warped = (
        TableMixture(GaussianMixture(), warp=warp, random_state=0)
        .fit(np.exp(train))
        .score(np.exp(test))
        for warp in (False, True)
    )
    assert plain < truth - 0.5 and warped == pytest.approx(truth, abs=0.04)


@given(st.integers(0, 2**16))
def test_a_warp_is_monotone_with_the_slope_and_the_inverse_that_it_gives(seed):
    rng = np.random.default_rng(seed)
    warp = _warps.Warp(
        *np.cumsum(rng.uniform(0.1, 1, (2, 6)), axis=1), np.r_[0, rng.uniform(-1, 1, 3), 0, 0]
    )
    x = rng.uniform(-3, 9, 30)
    y, logs = warp(x), warp.log_slopes(x)
    assert_allclose(warp.inverse(y), x, atol=1e-9)
    assert_allclose((warp(x + 1e-7) - y) / 1e-7, np.exp(logs), rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_value_at_a_knot_scores_as_its_neighbours_do(seed):
    X = np.random.default_rng(seed).lognormal(size=(500, 3))
    model = TableMixture(GaussianMixture(2), random_state=0).fit(X)
    assert_allclose(model.score_samples(X), model.score_samples(X * (1 + 1e-12)), atol=1e-6)


def test_the_gradient_of_the_warps_is_that_of_finite_differences():
    rng = np.random.default_rng(0)
    grids = [np.linspace(-3, 3, count) for count in (5, 8)]
    X, weights, labels = rng.normal(size=(400, 2)), rng.uniform(0.5, 1.5, 400), np.arange(400) % 2
    loss = _warps._Loss(X, weights / weights.mean(), labels, grids, np.r_[0, 0, 1, -1, np.zeros(9)])
    start = rng.normal(size=13)
    assert_allclose(loss(start)[1], approx_fprime(start, lambda x: loss(x)[0], 1e-6), atol=1e-3)


def test_heaped_values_are_drawn_as_often_as_they_occur_and_keep_their_place():
    rng = np.random.default_rng(0)
    price = rng.normal(3000, 600, 3000)
    loan = price + rng.normal(0, 100, 3000)
    loan = np.where(rng.random(3000) < 0.4, loan.round(-2), loan.round())
    rows = TableMixture(GaussianMixture(), random_state=0).fit(np.c_[price, loan]).sample(5000)[0]
    heaped = rows[rows[:, 1] % 100 == 0]
    assert len(heaped) / 5000 == pytest.approx(0.4, abs=0.05) and np.corrcoef(heaped.T)[0, 1] > 0.97


def test_the_default_chooses_a_size_and_heeds_its_time(customers, capsys):
    train, test = customers(600)[0], customers(600, seed=1)[0]
    chosen = TableMixture(random_state=0).fit(train)
    hurried = TableMixture(max_time=1e-9, random_state=0, verbose=1).fit(train)
    assert len(hurried.weights_) == len(capsys.readouterr().out.splitlines()) == 1
    assert 2 <= len(chosen.weights_) <= 11 and chosen.score(test) > hurried.score(test) + 0.5


def test_weights_count_as_rows(customers):
    frame, owns = customers(800)
    model = TableMixture(GaussianMixture(2), random_state=0).fit(frame, sample_weight=1 + 2 * owns)
    share = np.average(frame["home"] == "own", weights=1 + 2 * owns)
    assert np.exp(model.score_samples(only(home=["own"]))) == pytest.approx(share, abs=0.01)


def test_a_grid_search_over_layer_sizes_takes_a_raw_frame(customers):
    model = TableMixture(DeepGaussianMixture(tol=0.01), warp=False, random_state=0)
    search = GridSearchCV(model, {"estimator__layer_sizes": [(1,), (2, 2)]}, cv=2)
    assert search.fit(customers(600)[0]).best_params_ == {"estimator__layer_sizes": (2, 2)}
