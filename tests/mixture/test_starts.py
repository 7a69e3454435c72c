"""A default fit finds clusters that are clearly there, whatever their layout and units."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix._models.start.classification import GaussianParts
from deepmix._models.start.k_means import k_means
from deepmix._models.start.moves import _within, merges, split_merges, splits
from deepmix._models.start.pursuit import pursue
from deepmix._models.start.sample import Sample, one_hot
from deepmix._models.start.valleys import find_cuts
from deepmix._models.table import Table

PROBLEMS = runpy.run_path(
    str(Path(__file__).parents[2] / "examples/benchmarks/separate_clusters.py")
)
ROW, LABELS = make_blobs(600, centers=[[0, 0], [10, 0], [20, 0]], random_state=0)
MAKERS = {
    "full": GaussianMixture,
    "tied": lambda k, **settings: GaussianMixture(k, covariance_type="tied", **settings),
    "diag": lambda k, **settings: GaussianMixture(k, covariance_type="diag", **settings),
    "student": StudentMixture,
    "deep": lambda k, **settings: DeepGaussianMixture((k, 2), label_layer=0, **settings),
}
every = pytest.mark.parametrize("name", MAKERS)


def ari(name, X, labels, seed=0):
    found = MAKERS[name](labels.max() + 1, random_state=seed).fit_predict(X)
    return adjusted_rand_score(labels, found)


@every
@pytest.mark.parametrize("seed", range(2))
def test_clusters_in_a_row(name, seed):
    assert ari(name, ROW, LABELS, seed) == 1


@pytest.mark.few_rows
def test_bic_counts_clusters_in_a_row():
    models = [GaussianMixture(k, random_state=0).fit(ROW) for k in range(1, 6)]
    assert np.argmin([model.bic(ROW) for model in models]) == 2
    theirs = mixture.GaussianMixture(3, random_state=0).fit(ROW)
    assert models[2].score(ROW) == pytest.approx(theirs.score(ROW), abs=1e-4)


@every
@pytest.mark.parametrize("n_noise", [5, 50])
def test_few_columns_matter(name, n_noise):
    rng = np.random.default_rng(0)
    X = np.column_stack([ROW[:, 0], rng.standard_normal((600, n_noise))])
    assert ari(name, X * 10 ** rng.uniform(-3, 3, 1 + n_noise), LABELS) > 0.99


@pytest.mark.parametrize("seed", range(4))
def test_filling_gaps_for_the_start_makes_no_false_cluster(seed):
    X, labels = make_blobs(600, 16, centers=4, random_state=seed)
    X[np.random.default_rng(seed).random(X.shape) < 0.35] = np.nan
    assert ari("full", X, labels) > 0.99


def test_few_columns_matter_and_few_rows_are_whole():
    rng = np.random.default_rng(0)
    X = np.column_stack([ROW[:, 0], rng.standard_normal((600, 20))])
    X[rng.random(X.shape) < 0.1] = np.nan
    found, seen = GaussianMixture(3, random_state=0).fit_predict(X), ~np.isnan(X[:, 0])
    assert adjusted_rand_score(LABELS[seen], found[seen]) > 0.99


@pytest.mark.parametrize("name", ["full", "tied", "student", "deep"])
@pytest.mark.parametrize("k", [2, 7])
def test_long_parallel_clusters(name, k):
    labels = np.arange(150 * k) % k
    X = np.random.default_rng(0).standard_normal((len(labels), 2)) * [20, 1]
    X[:, 1] += 8 * labels
    assert ari(name, X @ [[1, 1], [-1, 1]], labels) > 0.99


def test_random_layouts_of_separate_clusters_are_found():
    missed = []
    for seed in range(36):
        problem = PROBLEMS["draw"](seed, most_clusters=10, most_columns=10)
        model = GaussianMixture(problem.k, covariance_type=problem.covariance_type, random_state=0)
        if model.fit(problem.X).score(problem.X) < PROBLEMS["true_score"](problem) - 0.01:
            missed.append(seed)
    assert len(missed) <= 1


@given(st.integers(0, 2**16))
def test_the_start_does_not_depend_on_units_or_origin(overlapping, seed):
    X, rng = overlapping(200, 3, 3, seed), np.random.default_rng(seed)
    moved = (X + rng.normal(0, 100, 3)) * 10 ** rng.uniform(-6, 6, 3)
    plain, other = (GaussianMixture(3, max_iter=0, random_state=0) for _ in range(2))
    assert_array_equal(plain.fit_predict(X), other.fit_predict(moved))


@pytest.mark.parametrize("law", ["normal", "uniform", "laplace"])
@pytest.mark.parametrize("shape", [(40, 2), (200, 30), (2000, 5)])
def test_one_cluster_seldom_has_a_valley(law, shape):
    tables = getattr(np.random.default_rng(0), law)(size=(20, *shape))
    assert sum(cuts is not None for cuts in find_cuts([(X, True) for X in tables], None)) < 5


def test_a_line_is_cut_between_its_clusters_and_not_in_a_tail():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, 500), rng.normal(9, 1, 20), 30 + rng.lognormal(size=400)]
    (cuts,) = find_cuts([(values[:, None], False)], None)
    assert np.bincount(cuts.labels(values[:, None])).tolist() == [500, 20, 400]


def test_pursuit_finds_a_row_of_clusters_among_gaussian_axes():
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((1500, 6))
    Z[:, 0] += 8 * (np.arange(1500) % 12)
    turn = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    white = np.sqrt(1500) * np.linalg.qr(Z - Z.mean(axis=0))[0] @ turn
    assert np.abs(pursue(white.T, 4) @ turn[0]).max() > 0.998


def test_letters_in_a_row_are_not_cut_by_their_height():
    """Standardised, a word is as tall as it is wide, and k-means cuts across its letters."""
    rng, labels = np.random.default_rng(0), np.arange(3000) % 6
    X = rng.uniform(size=(3000, 2)) + np.outer(labels, [1.3, 0])
    X[:300] = rng.uniform([-0.3, -0.3], [7.8, 1.3], (300, 2))
    for seed in range(3):
        found = GaussianMixture(6, random_state=seed).fit_predict(X)
        assert adjusted_rand_score(labels[300:], found[300:]) > 0.95


def test_a_row_is_left_out_of_its_part_as_by_refitting(clusters):
    X, labels = clusters[0][:60], clusters[1][:60]
    found = GaussianParts(Sample(X, np.ones(60)), False, 0).classify(labels, 1)
    total = 0.0
    for i, label in enumerate(labels):
        others = X[(labels == label) & (np.arange(60) != i)]
        own = multivariate_normal(others.mean(axis=0), np.cov(others.T, bias=True))
        total += own.logpdf(X[i]) + np.log(20) + 1.5 * np.log(2 * np.pi)
    assert found.separate and found.log_likelihood == pytest.approx(total, abs=0.01)


def test_merging_joins_the_pieces_of_each_cluster(clusters):
    X, labels = clusters
    pieces = 2 * labels + (X[:, 0] - 8 * (labels == 0) > 0)
    merged = GaussianParts(Sample(X, np.ones(600)), False, 5).merge(pieces, 3)
    assert adjusted_rand_score(labels, merged) == 1


def test_moves_mend_a_fit_that_joins_two_clusters_and_halves_a_third(clusters):
    X, labels = clusters
    starts = Table.of(X, None, 4, 0, 1).starts
    halves = (labels == 0) & (X[:, 1] > 0)
    for move, wrong in [
        (splits, one_hot(np.minimum(labels, 1), 2)),
        (merges, one_hot(np.where(halves, 3, labels), 4)),
        (split_merges, one_hot(np.where(halves, 2, np.minimum(labels, 1)), 3)),
    ]:
        (moved,) = move(starts, wrong, 1)
        assert adjusted_rand_score(labels, moved.argmax(axis=0)) == 1


def test_many_clusters_in_a_wide_table_are_all_found():
    """One run of k-means joins two of them."""
    rng, labels = np.random.default_rng(0), np.arange(600) % 20
    X = 0.5 * rng.normal(size=(20, 200))[labels] + rng.normal(size=(600, 200))
    for seed in range(3):
        found = Table.of(X, None, 20, seed, 1).starts.thorough(20, COVARIANCE_TYPES["diag"])
        assert adjusted_rand_score(labels, found) > 0.97


def test_k_means_resolves_tight_clusters_beside_a_far_row():
    labels = np.arange(301) % 2
    X = (labels + np.random.default_rng(0).normal(0, 0.01, 301))[:, None] * 1e-5
    X[-1], labels[-1] = 1, 2
    found = k_means(X + 1, np.ones(301), 3, np.random.default_rng(0))
    assert adjusted_rand_score(labels, found) == 1


def test_restarts_really_differ(overlapping):
    starts = Table.of(overlapping(300, 5, 6), None, 6, 0, 1).starts
    found = [starts.restart(6, COVARIANCE_TYPES["full"], index) for index in range(10)]
    assert max(adjusted_rand_score(a, b) for i, a in enumerate(found) for b in found[:i]) < 0.9


def test_missing_values_leave_a_starts_moments_those_of_the_known_ones(clusters):
    X, labels = clusters
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.4, np.nan, X)
    moments = Sample(X, np.ones(600)).label_moments(labels, 3, diagonal=True)
    parts = [X[labels == label] for label in range(3)]
    assert_allclose(moments.means, np.nanmean(parts, axis=1), atol=1e-6)
    assert_allclose(moments.scatter / 200, np.nanvar(parts, axis=1), atol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_given_means_do_as_well_as_in_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    centres, labels = rng.normal(0, 5, (3, 3)), rng.integers(3, size=900)
    roots = rng.standard_normal((3, 3, 3)) * [0.2, 1, 4] * rng.uniform(0.3, 2, (3, 1, 1))
    X = centres[labels] + np.einsum("nij,nj->ni", roots[labels], rng.standard_normal((900, 3)))
    start = {
        "means_init": centres + rng.normal(0, 0.5, (3, 3)),
        "reg_covar": 1e-6,
        "random_state": 0,
    }
    ours, theirs = (kind(3, **start).fit(X) for kind in (GaussianMixture, mixture.GaussianMixture))
    assert ours.score(X) > theirs.score(X) - 0.01


@pytest.mark.parametrize("max_iter", [1, 2, 3, 4])
def test_the_bound_describes_the_model_returned(clusters, max_iter):
    """Equal components stall at once, and the restart must not come with the last iteration."""
    X = clusters[0]
    start = {"weights_init": np.ones(3) / 3, "means_init": np.tile(X.mean(axis=0), (3, 1))}
    start["precisions_init"] = np.tile(np.linalg.inv(np.cov(X.T, bias=True)), (3, 1, 1))
    model = GaussianMixture(3, max_iter=max_iter, random_state=0, **start)
    if max_iter < 4:
        with pytest.warns(ConvergenceWarning, match="did not converge"):
            model.fit(X)
    else:
        assert model.fit(X).converged_
    assert model.lower_bound_ == pytest.approx(model.score(X), abs=0.01)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("value", [1e6, 1e6 + 0.5])
def test_a_stream_after_given_parameters_keeps_their_spread(kind, value):
    covariances = np.ones({"full": (1, 1, 1), "spherical": (1,)}.get(kind, (1, 1)))
    model = GaussianMixture.from_parameters([1], [[1e6]], covariances, kind)
    for _ in range(5):
        model.partial_fit([[value]])
    assert_allclose(model.covariances_, 1, atol=0.05)


@every
@pytest.mark.parametrize("value", [0.0, 1e6])
def test_a_column_that_is_constant_only_in_the_first_batch(overlapping, name, value):
    X = overlapping(6000, 3, 2)
    X = np.column_stack([X, value + np.random.default_rng(0).standard_normal(len(X))])
    stream = MAKERS[name](2, random_state=0).partial_fit(np.where([0, 0, 0, 1], value, X[:300]))
    usual = MAKERS[name](2, random_state=0).partial_fit(X[:300])
    for batch in np.split(X, 20):
        stream.partial_fit(batch), usual.partial_fit(batch)
    assert stream.score(X) > usual.score(X) - 0.01


@every
def test_a_warm_fit_takes_an_empty_column(clusters, name):
    X, labels = clusters
    model = MAKERS[name](3, random_state=0, warm_start=True).fit(X)
    model.fit(np.where([0, 0, 1], np.nan, X))
    assert adjusted_rand_score(labels, model.predict(X)) > 0.99


@pytest.mark.parametrize("name", ["full", "deep"])
def test_a_stream_keeps_a_bounded_record(clusters, name, monkeypatch):
    for module in ("_flat_mixture", "_deep_gaussian"):
        monkeypatch.setattr(f"deepmix.mixture.{module}.STREAM_HISTORY", 20)
    model = MAKERS[name](3, random_state=0).partial_fit(clusters[0])
    first = model.n_iter_
    for batch in np.split(clusters[0], 30):
        model.partial_fit(batch)
    record = model.lower_bounds_ if name == "full" else model.history_
    assert (len(record), model.n_iter_) == (20, first + 30)


def test_the_starts_see_rows_of_weighted_mean_0_and_variance_1(overlapping):
    X, weights = 50 + 3 * overlapping(300, 3, 2), np.random.default_rng(0).uniform(1, 9, 300)
    Z = Table.of(X, weights, 2, 0, 1).starts.Z
    assert_allclose(np.average(Z, axis=0, weights=weights), 0, atol=1e-9)
    assert_allclose(np.average(Z**2, axis=0, weights=weights), 1)


def test_the_split_tried_first_is_that_of_the_component_with_two_clusters():
    rng = np.random.default_rng(0)
    centres, labels = np.array([[0, 0], [0, 9], [9, 0], [18, 0]]), np.arange(400) % 4
    starts = Table.of(centres[labels] + rng.normal(size=(400, 2)), None, 4, 0, 1).starts
    rows, means, weights = _within(starts, one_hot(labels, 4))
    assert_allclose(weights.sum(), 1)
    assert_allclose((rows - means[labels]).var(axis=0), 1)  # Both are in units of this spread.
    (moved,) = splits(starts, one_hot(np.minimum(labels, 2), 3), 1)
    assert adjusted_rand_score(labels, moved.argmax(axis=0)) == 1
