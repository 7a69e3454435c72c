"""Pipelines and splitters inside the estimators that hold mixtures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import (
    GaussianMixture,
    MixtureClassifier,
    MixtureClustering,
    MixtureOutlierDetector,
    MixtureSearch,
    TableMixture,
)

LABELS = np.arange(300) % 3
B = np.random.default_rng(0).normal(size=(300, 3)) + 5 * np.eye(3)[LABELS]
HOLDERS = MixtureSearch, MixtureClassifier, MixtureOutlierDetector, MixtureClustering, TableMixture


def shuffled_rows(estimator):
    reason = "The check also shuffles the weighted rows, which changes a seed's start."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.at_edge
@pytest.mark.slow
@parametrize_with_checks(
    [kind(random_state=0) for kind in HOLDERS],
    expected_failed_checks=shuffled_rows,
)
def test_scikit_learn_checks_of_the_defaults(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MixtureOutlierDetector, MixtureClassifier])
def test_a_pipelines_steps_get_the_seed(kind):
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(6, covariance_type="diag", tol=0.1))
    first, second = (kind(pipeline, random_state=0).fit(B, LABELS) for _ in range(2))
    answer = "score_samples" if kind is MixtureOutlierDetector else "predict_log_proba"
    assert_array_equal(getattr(first, answer)(B), getattr(second, answer)(B))


def test_a_detector_around_a_pipeline_takes_nan_and_weights():
    X, weights = np.where(np.arange(900).reshape(300, 3) % 17, B, np.nan), 1 + LABELS
    piped = MixtureOutlierDetector(
        make_pipeline(StandardScaler(), GaussianMixture(3)), random_state=0
    )
    plain = MixtureOutlierDetector(GaussianMixture(3), random_state=0)
    found = [model.fit(X, sample_weight=weights).decision_function(X) for model in (piped, plain)]
    assert_allclose(*found, atol=0.02)
    assert list(piped.predict([[5, np.nan, 0], [np.nan, 30, 0]])) == [1, -1]


@pytest.mark.parametrize("extra", [{}, {"note": "text"}], ids=["numbers", "text"])
@pytest.mark.parametrize("kind", [MixtureOutlierDetector, MixtureClassifier])
def test_a_pipeline_chooses_its_columns_by_name(kind, extra):
    frame = pd.DataFrame(B, columns=list("abc")).assign(**extra)
    pipeline = make_pipeline(
        make_column_transformer((StandardScaler(), ["c", "a"])), GaussianMixture()
    )
    settings = {"contamination": 0.1} if kind is MixtureOutlierDetector else {}
    named = kind(pipeline, **settings).fit(frame, LABELS)
    plain = kind(GaussianMixture(), **settings).fit(B[:, [2, 0]], LABELS)
    assert_array_equal(named.predict(frame), plain.predict(B[:, [2, 0]]))
    with pytest.raises(ValueError, match="columns cannot be passed on to a Pipeline"):
        kind(pipeline, columns={"b": "ignore"}).fit(frame, LABELS)


def test_fit_predict_gives_the_splitter_its_labels():
    search = MixtureSearch(3, models=["EII"], criterion="cv", cv=StratifiedKFold(), random_state=0)
    assert_array_equal(search.fit_predict(B, LABELS), search.fit(B, LABELS).predict(B))


def test_a_time_limit_reaches_the_deep_rungs(monkeypatch):
    from deepmix.tables import _ladder

    run_whole, deadlines = _ladder.run_whole, []

    def watched(template, table, deadline):
        deadlines.append(deadline)
        return run_whole(template.set_params(n_diagonals=2), table, 0.0)

    monkeypatch.setattr(_ladder, "run_whole", watched)
    TableMixture(max_time=1e6, warp=False, random_state=0).fit(
        np.random.default_rng(0).normal(size=(600, 10))
    )
    assert deadlines and np.isfinite(deadlines).all()
