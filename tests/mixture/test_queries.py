"""What every mixture answers beyond its density: gaps, conditionals, criteria and summaries."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import multivariate_normal, multivariate_t
from sklearn.base import clone

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture

SKEWED = np.array([np.eye(3), [[2, 1, 0], [0, 1, 0], [0, 0.5, -1]]])
MODELS = {
    "full": GaussianMixture(2),
    "student": StudentMixture(2),
    "student diag": StudentMixture(2, covariance_type="diag"),
    "student tied": StudentMixture(2, covariance_type="tied"),
    "deep": DeepGaussianMixture((2, 2), assignment="soft"),
    "scaled": DeepGaussianMixture((2, 2), assignment="soft", n_scales=3, symmetries=SKEWED),
    "coordinate": DeepGaussianMixture((2, 2), assignment="coordinate", label_layer=0),
}


@pytest.fixture(scope="module")
def X(overlapping):
    return overlapping(300, 3, 2)


@pytest.fixture(scope="module")
def gappy(X):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.25, np.nan, X)


@pytest.fixture(scope="module", params=MODELS)
def model(request, X):
    return clone(MODELS[request.param]).set_params(random_state=0, max_iter=500).fit(X)


@pytest.fixture
def by_the_book(model, enumerate_gaussians):
    """For one row: each component's joint log-density by scipy, and its completed row."""
    if isinstance(model, DeepGaussianMixture):
        parts = list(enumerate_gaussians(model))
    else:
        diagonal = model.covariance_type == "diag"
        each = [*map(np.diag, model.covariances_)] if diagonal else model.covariances_
        parts = list(
            zip(model.weights_, model.means_, np.broadcast_to(each, (2, 3, 3)), strict=True)
        )

    def row(x):
        seen, joint, filled = ~np.isnan(x), [], []
        for c, (weight, mean, C) in enumerate(parts):
            known = x[seen], mean[seen], C[seen][:, seen]
            if hasattr(model, "dof_"):
                density = multivariate_t.logpdf(*known, df=model.dof_[c]) if seen.any() else 0
            else:
                density = multivariate_normal.logpdf(*known) if seen.any() else 0
            joint.append(np.log(weight) + density)
            filled.append(mean + C[:, seen] @ np.linalg.solve(known[2], known[0] - known[1]))
        return np.array(joint), np.array(filled)

    return row


def test_rows_with_gaps_have_their_marginal_density_and_conditional_mean(model, gappy, by_the_book):
    rows = np.vstack([gappy[:25], np.full(3, np.nan)])
    joint, filled = map(np.array, zip(*map(by_the_book, rows), strict=True))
    assert_allclose(model.score_samples(rows), logsumexp(joint, axis=1), atol=1e-9)
    means = np.einsum("nk,nki->ni", softmax(joint, axis=1), filled)
    assert_allclose(model.impute(rows), means, atol=1e-9)


def test_em_with_gaps_climbs(model, gappy):
    model = copy.deepcopy(model).set_params(warm_start=True, tol=1e-5).fit(gappy)
    bounds = getattr(model, "lower_bounds_", None) or [e["objective"] for e in model.history_]
    assert len(bounds) > 2 and np.diff(bounds).min() > -1e-7


def test_one_gap_that_counts_for_nothing_changes_nothing(model, X):
    """The E-step for rows with gaps must agree with the one for whole rows."""
    rows, weights = np.vstack([X, [np.nan, 1, 2]]), np.r_[np.ones(len(X)), 0]
    if getattr(model, "assignment", "") == "coordinate":
        model = copy.deepcopy(model).set_params(assignment="hard")
    with_gap = copy.deepcopy(model).partial_fit(rows, sample_weight=weights, step_size=1)
    whole = copy.deepcopy(model).partial_fit(X, step_size=1)
    assert_allclose(with_gap.score_samples(X), whole.score_samples(X), atol=1e-7)


@pytest.mark.parametrize(
    "estimator",
    [StudentMixture(), DeepGaussianMixture((1,), assignment="soft", n_scales=2, prior_strength=0)],
    ids=repr,
)
def test_em_with_gaps_ends_at_a_maximum_of_the_observed_likelihood(estimator, gappy):
    model = clone(estimator).set_params(reg_covar=0, tol=1e-10, max_iter=5000, random_state=0)
    best = model.fit(gappy).score(gappy)
    for factor in (0.99, 1.01):
        moved = copy.deepcopy(model)
        if hasattr(moved, "dof_"):
            moved.covariances_ = moved.covariances_ * factor**2
            moved.precisions_cholesky_ = moved.precisions_cholesky_ / factor
        else:
            moved.layer_matrices_ = [moved.layer_matrices_[0] * factor]
        assert best - 1e-3 < moved.score(gappy) < best


def test_conditioning_obeys_the_product_rule(model, X, by_the_book):
    rows = np.column_stack([X[:, 0], np.full(len(X), 4.0), X[:, 2]])
    given = logsumexp(by_the_book(np.array([np.nan, 4.0, np.nan]))[0])
    conditional = model.condition(pd.Series({1: 4.0}))
    assert_allclose(conditional.score_samples(X[:, [0, 2]]), model.score_samples(rows) - given)
    assert_allclose(model.condition({}).score_samples(X), model.score_samples(X))


def test_log_posteriors_stay_finite_where_posteriors_vanish(model, X, by_the_book):
    rows = np.vstack([X[:5], [300, -200, 100]])
    joint = np.array([by_the_book(x)[0] for x in rows])
    joint = logsumexp(joint.reshape(6, model.predict_proba(rows).shape[1], -1), axis=2)
    assert_allclose(model.predict_log_proba(rows), log_softmax(joint, axis=1), 1e-9, 1e-9)


def test_icl_adds_the_doubt_about_labels_to_bic(model, X):
    doubt = -2 * np.log(model.predict_proba(X).max(axis=1)).sum()
    assert doubt > 0 and model.icl(X) == pytest.approx(model.bic(X) + doubt)


def test_a_summary_gives_the_size_and_each_component(model):
    text = model.summary()
    assert text.startswith(repr(model)) and repr(text) == text
    assert f"300 rows; converged after {model.n_iter_} iterations" in text
    weights = np.reshape(model.weights_, (len(model.weights_), -1)).sum(axis=1)
    line = next(line for line in text.splitlines() if line.startswith("weight"))
    assert_allclose(np.array(line.split()[2:], float), weights, atol=6e-4)


def test_a_summary_leads_with_the_columns_that_differ_beside_the_whole_table(clusters):
    frame = pd.DataFrame({"noise": 50 * clusters[0][::-1, 0].cumsum() % 7})
    frame["a name that is long and stays whole"] = clusters[0][:, 0]
    summary = GaussianMixture(2, random_state=0).fit(frame).summary()
    table = pd.DataFrame(summary.columns).query("label == 'all'").set_index("column")
    assert list(table.index) == list(frame)[::-1] and table.index[0] in summary
    assert_allclose(table["mean"], frame.mean()[::-1], atol=1e-6)
    assert_allclose(table["deviation"], frame.std(ddof=0)[::-1], rtol=0.01)


def test_a_deep_summary_goes_layer_by_layer(clusters):
    model = DeepGaussianMixture((3, 2), n_diagonals=2, n_scales=2, label_layer=0, random_state=0)
    summary = model.fit(clusters[0]).summary()
    places = [summary.index(word) for word in ("Scales: 2", "Diagonals: 2", "Layer 0", "Layer 1")]
    rows, nodes = model.sample(60_000)
    table = pd.DataFrame(summary.columns).query("label == 1").sort_values("column")
    assert places == sorted(places)
    assert_allclose(table["mean"], rows[nodes == 1].mean(axis=0), atol=0.03)
    assert_allclose(table["deviation"], rows[nodes == 1].std(axis=0), rtol=0.03)


def test_a_large_model_has_a_short_summary():
    means = pd.DataFrame(np.eye(50, 30), columns=[f"long\nname of column {i}" for i in range(30)])
    text = GaussianMixture.from_parameters(
        np.full(50, 0.02), means, np.ones(50), "spherical"
    ).summary()
    assert len(text.splitlines()) < 34 and max(map(len, text.splitlines())) < 120
    assert "10 of 30" in text and "10 of 50" in text
