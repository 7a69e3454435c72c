"""A default fit finds clusters that are clearly there, whatever their layout and units."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture._start.gaps import Cutter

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
def test_one_cluster_seldom_has_a_gap(law, shape):
    tables = getattr(np.random.default_rng(0), law)(size=(20, *shape))
    whole = np.zeros(shape[0], np.intp)
    assert sum(Cutter(Z, 10).cut(whole, None, pursued=[0]).any() for Z in tables) < 5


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
