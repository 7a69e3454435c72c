"""A row that stands ten times and a row of weight ten are the same thing, to every estimator."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import KFold

from deepmix import (
    BayesianGaussianMixture,
    DeepGaussianMixture,
    FactorMixture,
    GaussianMixture,
    MixtureClassifier,
    MixtureClustering,
    MixtureOutlierDetector,
    MixtureSearch,
    StudentMixture,
    TableMixture,
    bootstrap,
)
from deepmix._repeats import draws_of, row_weight

LABELS = np.arange(90) % 3
B = np.random.default_rng(0).normal(size=(90, 3)) + 5 * np.eye(3)[LABELS]
COUNTS = np.random.default_rng(1).integers(1, 12, 90)
ESTIMATORS = [
    *(
        kind(3)
        for kind in (GaussianMixture, StudentMixture, FactorMixture, BayesianGaussianMixture)
    ),
    DeepGaussianMixture((3, 2)),
    TableMixture(),
    MixtureSearch(range(2, 6)),
    MixtureSearch(range(2, 6), models=["VVV"], criterion="cv", cv=3),
    MixtureClustering(),
    MixtureClassifier(),
    MixtureOutlierDetector(),
    MixtureOutlierDetector(GaussianMixture(3)),
]


def answers(model, X):
    names = "decision_function", "score_samples", "predict_proba"
    return next(getattr(model, name) for name in names if hasattr(model, name))(X)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_copies_and_weights_give_one_model(estimator):
    model = clone(estimator).set_params(random_state=0)
    weighted = clone(model).fit(B, LABELS, sample_weight=COUNTS)
    repeated = model.fit(B.repeat(COUNTS, axis=0), LABELS.repeat(COUNTS))
    assert_allclose(answers(repeated, B + 0.1), answers(weighted, B + 0.1), atol=0.01)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_ten_copies_of_each_row_teach_nothing_more(estimator):
    model = clone(estimator).set_params(random_state=0)
    once, tenfold = clone(model).fit(B, LABELS), model.fit(np.tile(B, (10, 1)), np.tile(LABELS, 10))
    if hasattr(model, "predict_proba"):
        assert adjusted_rand_score(once.predict(B), tenfold.predict(B)) > 0.95
    fresh = np.random.default_rng(2).normal(size=(90, 3)) + 5 * np.eye(3)[LABELS]
    assert answers(tenfold, fresh).mean() == pytest.approx(answers(once, fresh).mean(), abs=0.15)


def test_a_table_does_not_memorise_repeated_rows():
    rng = np.random.default_rng(0)
    X, fresh = rng.normal(size=(300, 4)), rng.normal(size=(1000, 4))
    model = TableMixture(random_state=0).fit(X.repeat(10, axis=0))
    assert model.score(fresh) > -5.9 and cdist(model.sample(500)[0], X).min() > 0.01


def test_counted_values_are_as_their_rows():
    rng, kind = np.random.default_rng(0), np.arange(3000) % 2
    frame = pd.DataFrame({"kind": np.array(["a", "b"])[kind], "n": rng.poisson(8 + 14 * kind)})
    counts = frame.value_counts()
    counted = TableMixture(random_state=0).fit(counts.index.to_frame(), sample_weight=counts)
    assert counted.score(frame) == pytest.approx(
        TableMixture(random_state=0).fit(frame).score(frame), abs=0.02
    )


def test_a_splitter_keeps_copies_on_one_side():
    X, cv = np.tile(B, (4, 1)), KFold(3, shuffle=True, random_state=0)
    found = MixtureSearch([3, 9], models=["VVV"], criterion="cv", cv=cv, random_state=0).fit(X)
    assert found.n_components_ == 3


@pytest.mark.parametrize("d", [2, 5])
@pytest.mark.parametrize("model", [MixtureClustering(), MixtureSearch(range(1, 6))], ids=repr)
def test_three_points_are_three_clusters(model, d):
    X = np.random.default_rng(d).normal(size=(3, d))[np.arange(300) % 3]
    found = clone(model).set_params(random_state=0).fit(X).predict(X)
    assert adjusted_rand_score(np.arange(300) % 3, found) == 1


@pytest.mark.parametrize("seed", range(3))
def test_few_rows_in_tight_groups(seed):
    rng, labels = np.random.default_rng(seed), np.arange(14) % 3
    X = 10 * rng.normal(size=(3, 10))[labels] + rng.normal(size=(14, 10))
    assert adjusted_rand_score(labels, MixtureClustering(random_state=0).fit_predict(X)) == 1


@pytest.mark.parametrize("weight", [None, 2])
def test_one_slip_in_training_does_not_blind_the_detector(weight):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(1000, 4)), rng.normal(size=(300, 4))
    X[0, 0], new[:, 0] = 9999, 10
    assert (
        MixtureOutlierDetector(random_state=0).fit(X, sample_weight=weight).predict(new) == -1
    ).all()


def test_the_bootstrap_takes_weights_and_refuses_to_forget_them():
    x = np.r_[np.linspace(90, 110, 21), np.linspace(500, 700, 21)][:, None]
    counts = np.r_[np.full(21, 200), np.ones(21, int)]
    rows = x.repeat(counts, axis=0)
    model = GaussianMixture().fit(x, sample_weight=counts)
    result = bootstrap(model, x, sample_weight=counts, random_state=0)
    assert result.standard_error("means").item() == pytest.approx(
        rows.std() / len(rows) ** 0.5, 0.2
    )
    low, high = result.interval("means")
    assert low < rows.mean() < high
    for weights in (counts, counts / counts.mean()):
        for fitted in (GaussianMixture(), MixtureSearch(1, models=[GaussianMixture()])):
            with pytest.raises(ValueError, match="fitted with weights.*sample_weight"):
                bootstrap(fitted.fit(x, sample_weight=weights), x)


@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([0, 1, 9]))
def test_draws_keep_each_rows_weight(seed, d, decimals):
    rng = np.random.default_rng(seed)
    X, counts = rng.normal(size=(30, d)).round(decimals), rng.integers(2, 6, 30)
    rows = X.repeat(counts, axis=0)
    forms = []
    for table, weights in [(X, 1.0 * counts), (rows, None)]:
        origins, shares = draws_of(table, weights) or (np.arange(len(table)), weights)
        forms.append(np.c_[table[origins], np.ones(len(origins)) if shares is None else shares])
    assert_array_equal(*forms)
    assert row_weight(X, 1.0 * counts) == row_weight(rows, None)
    again = forms[0][:, :d].repeat(forms[0][:, d].astype(int), axis=0)
    assert sorted(map(tuple, again)) == sorted(map(tuple, rows))
    assert decimals < 9 or len(forms[0]) == 30


def test_values_that_repeat_by_chance_are_draws():
    rng = np.random.default_rng(0)
    zeros = rng.lognormal(6, 1, 10_000).round() * (rng.random(10_000) < 0.1)
    X = np.c_[rng.integers(18, 80, 10_000), rng.poisson(3, 10_000), zeros]
    assert row_weight(X, None) == 1 and row_weight(B.repeat(10, axis=0), None) == 10


@pytest.mark.parametrize(
    "estimator", [TableMixture(), MixtureSearch(), GaussianMixture(2)], ids=repr
)
def test_repeated_infinities_get_their_error(estimator):
    X = np.tile(B, (3, 1))
    X[::90] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        estimator.fit(X)
