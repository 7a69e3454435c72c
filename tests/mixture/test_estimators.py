"""What every estimator owes to scikit-learn's protocol, to weights, to threads and to streams."""

import copy
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import (
    BayesianGaussianMixture,
    DeepGaussianMixture,
    FactorMixture,
    GaussianMixture,
    StudentMixture,
)

MODELS = [
    *(GaussianMixture(3, covariance_type=kind) for kind in ["full", "tied", "diag", "spherical"]),
    StudentMixture(3),
    FactorMixture(3, 2),
    BayesianGaussianMixture(n_components=3),
    DeepGaussianMixture((3, 2), assignment="coordinate"),
    DeepGaussianMixture((3, 2), assignment="hard"),
    DeepGaussianMixture((3, 2), assignment="soft", n_scales=3),
]


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param).set_params(random_state=0)


@parametrize_with_checks(
    [kind(k) for kind in (GaussianMixture, StudentMixture) for k in (1, 2)]
    + [DeepGaussianMixture((2, 2))]
)
@pytest.mark.few_rows
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_feature_names(clusters, model):
    X, labels = clusters
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(600) + 5)
    assert make_pipeline(StandardScaler(), model, LogisticRegression()).fit(frame, labels).score(
        frame, labels
    ) == pytest.approx(1)
    out = model.set_output(transform="pandas").fit_transform(frame)
    assert list(out.columns) == list(model.get_feature_names_out())
    assert out.columns[0] == type(model).__name__.lower() + "0" and out.index.equals(frame.index)
    assert_allclose(out.sum(axis=1), 1)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (GaussianMixture(random_state=0), {"n_components": [1, 2, 3]}),
        (DeepGaussianMixture(random_state=0), {"layer_sizes": [(1,), (1, 1), (3, 2)]}),
    ],
)
def test_grid_search_needs_no_scorer(clusters, estimator, grid):
    assert GridSearchCV(estimator, grid, n_jobs=2, cv=2).fit(clusters[0]).best_index_ == 2


@pytest.mark.stops_early
def test_results_do_not_depend_on_threads(overlapping, model):
    X = overlapping(40_000, 4)
    one, three = (clone(model).set_params(n_jobs=n, max_iter=4).fit(X) for n in (1, 3))
    assert_array_equal(one.score_samples(X), three.score_samples(X))


@pytest.mark.stops_early
@pytest.mark.parametrize("n", [400, 20_000])
def test_whole_weights_equal_repeated_rows(overlapping, model, n):
    X, weights = overlapping(n, 3), np.random.default_rng(0).integers(4, size=n)
    repeated = np.repeat(X, weights, axis=0)
    model.set_params(max_iter=3, tol=0, warm_start=True).fit(X)
    a, b = copy.deepcopy(model).fit(X, sample_weight=weights), model.fit(repeated)
    assert_allclose(a.score_samples(X), b.score_samples(X), atol=1e-7)
    assert a.score(X, sample_weight=weights) == pytest.approx(b.score(repeated))
    a.partial_fit(X, sample_weight=weights), b.partial_fit(repeated)
    assert_allclose(a.score_samples(X), b.score_samples(X), atol=1e-7)


def test_rows_of_weight_zero_do_not_count_at_the_start_either(clusters, model):
    X, _ = clusters
    padded, weights = np.vstack([X[:50] * 1e6, X]), np.r_[np.zeros(50), np.ones(600)]
    weighted = clone(model).fit(padded, sample_weight=weights)
    assert_allclose(weighted.score_samples(X), model.fit(X).score_samples(X), atol=1e-6)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([-1] + [1] * 599, "negative"), ([np.nan] * 600, "NaN"), ([0] * 600, "zero"), ([1], "shape")],
)
def test_bad_weights(clusters, model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(clusters[0], sample_weight=weights)


@pytest.mark.parametrize("batch", [50, 1000])
@pytest.mark.slow
def test_a_stream_ends_near_the_batch_fit(overlapping, model, batch, request):
    is_hard = getattr(model, "assignment", None) in ("hard", "coordinate")
    X = overlapping(30_000 if batch > 50 else 12_000, 4, 3)
    stream = clone(model)
    for rows in np.split(X, len(X) // batch):
        stream.partial_fit(rows)
    short = model.fit(X).score(X) - stream.score(X)
    if is_hard:
        assert short < 0.06
        request.applymarker(pytest.mark.xfail(reason="Hard EM on a stream ends 0.05 short."))
    assert short < 0.02


@pytest.mark.stops_early
def test_a_whole_step_is_an_em_iteration(overlapping, model):
    X = overlapping(500, 3)
    model.set_params(max_iter=3).fit(X)
    stepped = copy.deepcopy(model).partial_fit(X, step_size=1)
    model.set_params(max_iter=1, warm_start=True).fit(X)
    assert_allclose(stepped.score_samples(X), model.score_samples(X), atol=1e-9)


def test_single_rows_keep_a_fitted_model_sound(overlapping, model):
    X = overlapping(1000, 3, 3)
    before = model.fit(X).score(X)
    for row in X[:100]:
        model.partial_fit(row[None])
    assert model.score(X) > before - 0.03


@pytest.mark.slow
@pytest.mark.stops_early
def test_a_memory_map_is_not_copied(tmp_path, model):
    path = tmp_path / "rows.npy"
    np.save(path, np.random.default_rng(0).standard_normal((1_000_000, 10), dtype=np.float32))
    X = np.load(path, mmap_mode="r")
    model.set_params(max_iter=1, n_jobs=1).fit(X[:20_000]).score(X[:20_000])
    tracemalloc.start()
    score = model.fit(X).score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2 and -15 < score < -14


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"covariance_type": "round"},
        {"init_params": "best"},
        {"reg_covar": -1},
        {"tol": np.nan},
        {"n_jobs": 0},
        {"fixed": "means"},
        {"fixed": ("means",)},
        {"means_init": [[0]]},
        {"layer_sizes": 4},
        {"layer_sizes": (4, 0)},
        {"assignment": "best"},
        {"label_layer": 2},
        {"n_scales": 0},
        {"n_scales": 1000},
        {"prior_strength": "strong"},
        {"symmetries": np.eye(3)},
        {"symmetries": np.ones((1, 3, 3))},
        {"shortlist": 0},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(clusters, settings):
    (name,) = settings
    kind = GaussianMixture if name in GaussianMixture().get_params() else DeepGaussianMixture
    with pytest.raises(ValueError, match=name):
        kind(**settings).fit(clusters[0])
