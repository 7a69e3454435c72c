"""The search, the classifier, the detector and the plots take the same frames."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from deepmix import (
    GaussianMixture,
    MixtureClassifier,
    MixtureClustering,
    MixtureOutlierDetector,
    MixtureSearch,
    TableMixture,
    load,
    plot,
    save,
)

LABELS = np.arange(300) % 3
RNG = np.random.default_rng(0)
B = RNG.normal(size=(300, 3)) + 5 * np.eye(3)[LABELS]


def reloaded(model, folder):
    save(model, folder / "model.npz")
    return load(folder / "model.npz")


@pytest.mark.parametrize(
    "extra", [RNG.integers(2, size=300), RNG.poisson(0.4, 300)], ids=["coin", "count"]
)
def test_a_discrete_column_that_says_nothing_adds_no_cluster(extra):
    X = np.column_stack([B, extra])
    search = MixtureSearch(range(2, 7), random_state=0).fit(X)
    assert search.n_components_ == 3 and adjusted_rand_score(LABELS, search.predict(X)) > 0.97
    assert set(search.sample(200)[0][:, 3]) <= set(extra)


def test_one_odd_value_in_a_rounded_column():
    X = np.clip(np.round(np.random.default_rng(0).normal(3, 1, (400, 5))), 1, 5)
    X[0, 0] = X[:, 0].mean()
    assert MixtureSearch(range(1, 7), random_state=0).fit(X).n_components_ == 1


def test_a_frame_of_numbers_and_dummies_still_gives_arrays():
    islands = np.where(np.random.default_rng(1).random(300) < 0.6, LABELS, (LABELS + 1) % 3)
    frame = pd.DataFrame(B, columns=list("xyz")).join(pd.get_dummies(islands, prefix="is"))
    search = MixtureSearch(3, random_state=0).fit(frame)
    assert adjusted_rand_score(LABELS, search.predict(frame)) > 0.9
    assert search.sample(4)[0].dtype == search.condition({"x": 0.0}).sample(4)[0].dtype == float


@pytest.mark.parametrize(
    "settings", [{}, {"criterion": "cv", "cv": 2}, {"models": [GaussianMixture(), "VVI"]}], ids=str
)
def test_a_search_of_a_raw_frame(customers, settings, tmp_path):
    frame, owns = customers(400)
    search = reloaded(MixtureSearch(2, random_state=0, **settings).fit(frame), tmp_path)
    assert adjusted_rand_score(owns, search.predict(frame)) > 0.95
    assert search.bic(frame) == pytest.approx(
        search.results_["bic"][search.results_["rank"].argmin()], abs=25
    )
    assert clone(search.best_estimator_).fit(frame).score(frame) == pytest.approx(
        search.score(frame), abs=0.02
    )
    assert list(search.sample(2)[0]) == list(frame) and "home = own" in search.summary()


@pytest.mark.parametrize(
    "estimator", [None, GaussianMixture(), TableMixture(GaussianMixture())], ids=str
)
@pytest.mark.parametrize("columns", [["home"], ["home", "income", "debt"]], ids=len)
def test_the_classifier_reads_categories(customers, estimator, columns, tmp_path):
    (frame, owns), (new, truth) = customers(200), customers(400, seed=1)
    model = MixtureClassifier(estimator, random_state=0).fit(frame[columns], owns)
    new.loc[0, "home"] = "boat"
    assert reloaded(model, tmp_path).score(new[columns[::-1]], truth) > 0.92


@pytest.mark.parametrize("estimator", [None, GaussianMixture(2)], ids=str)
def test_the_detector_reads_categories(customers, estimator, tmp_path):
    frame = customers(500)[0].drop(columns="debt")
    model = reloaded(MixtureOutlierDetector(estimator, random_state=0).fit(frame), tmp_path)
    rows = pd.DataFrame(
        {
            "home": ["own", "own", "boat", "own"],
            "income": [55, np.nan, 55, 55],
            "age": [50, 50, 50, 90],
        }
    )
    assert_array_equal(model.predict(rows), [1, 1, -1, -1])


def test_plots_read_the_numeric_columns_and_print_nothing_on_top_of_text(customers):
    frame = customers(400)[0]
    p, q = (
        TableMixture(GaussianMixture(3, tol=0.1), random_state=seed).fit(frame) for seed in (0, 1)
    )
    assert plot.pairs(p, frame).shape == (3, 3)
    assert plot.ellipses(p, frame, columns=("age", "debt")).get_xlabel() == "age"
    for draw, first in [(plot.matching, "p"), (plot.differences, " to q")]:
        ax = draw(p, q)
        ax.figure.draw_without_rendering()
        texts = [text for text in ax.texts if text.get_text()]
        boxes = [text.get_window_extent() for text in texts]
        assert first in texts[0].get_text() and all(box.count_overlaps(boxes) == 1 for box in boxes)
    plt.close("all")


@pytest.mark.parametrize(
    "model",
    [
        MixtureClustering(3, estimator=GaussianMixture(3)),
        MixtureOutlierDetector(TableMixture(GaussianMixture(3))),
        TableMixture(GaussianMixture(3)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_masked_cell_is_missing_in_every_part_of_the_rows(model):
    mask, weights = np.random.default_rng(0).random(B.shape) < 0.1, np.arange(300) % 4
    masked, holed = np.ma.array(np.where(mask, -999, B), mask=mask), np.where(mask, np.nan, B)
    model = clone(model).set_params(random_state=0)
    found, expected = (clone(model).fit(X, sample_weight=weights) for X in (masked, holed))
    assert_array_equal(found.score_samples(masked), expected.score_samples(holed))
    assert getattr(found, "offset_", None) == getattr(expected, "offset_", None)
