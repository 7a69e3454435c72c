import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import (
    DeepGaussianMixture,
    FactorMixture,
    GaussianMixture,
    MixtureSearch,
    StudentMixture,
    load,
    plot,
    save,
)

X, LABELS = make_blobs(240, centers=[[0, 0], [8, 0], [16, 0]], random_state=0)


@pytest.fixture(scope="module")
def iris():
    frame = load_iris(as_frame=True).data
    return frame, MixtureSearch(range(1, 5), random_state=0).fit(frame)


def search(*sizes, **settings):
    return MixtureSearch(*sizes, random_state=0, **settings)


# On the checks' tiny tables, every mixture of two components may collapse.
@pytest.mark.at_edge
@parametrize_with_checks([search([1, 2], models=["EEI"])])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_iris_gets_mclusts_choice(iris):
    frame, found = iris
    best = pd.DataFrame(found.results_).sort_values("rank").iloc[0]
    assert (best.model, best.n_components, best.status) == ("VEV", 2, "converged")
    assert best.bic == pytest.approx(561.73, abs=1.5)  # mclust 6.0.0, which has no prior
    assert best.bic == pytest.approx(found.bic(frame)) and best.icl == pytest.approx(
        found.icl(frame)
    )
    assert best.log_likelihood == pytest.approx(found.score(frame) * 150)
    assert sum(len(name) == 3 for name in set(found.results_["model"])) == 14


def test_it_acts_as_its_best_model(iris):
    frame, found = iris
    for name in ["predict", "predict_log_proba", "transform", "score_samples", "impute", "aic"]:
        assert_array_equal(getattr(found, name)(frame), getattr(found.best_estimator_, name)(frame))
    assert found.sample(5)[0].shape == (5, 4)
    assert list(found.condition({"sepal length (cm)": 5}).feature_names_in_) == list(frame)[1:]
    assert list(found.get_feature_names_out()) == ["mixturesearch0", "mixturesearch1"]
    assert "VEV" in found.summary().splitlines()[3] and "weight" in found.summary()
    with pytest.raises(ValueError, match="same order"):
        found.predict(frame.iloc[:, ::-1])


def test_saving(iris, tmp_path):
    frame, found = iris
    save(found, tmp_path / "search.npz")
    loaded = load(tmp_path / "search.npz")
    assert_array_equal(loaded.score_samples(frame), found.score_samples(frame))
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.results_), pd.DataFrame(found.results_))
    assert loaded.summary() == found.summary()
    loaded.results_["bic"] = np.zeros(2)
    with pytest.raises(ValueError, match="column bic"):
        save(loaded, tmp_path / "search.npz")


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_clusters_in_a_row_with_gaps_and_odd_units(criterion):
    rows = np.column_stack([X * [1e-6, 1e6], np.full(240, 7.0)])
    rows[::7, 1] = np.nan
    found = search(range(2, 5), criterion=criterion)
    assert adjusted_rand_score(LABELS, found.fit_predict(rows)) == 1
    assert found.results_["rank"].argmin() == np.nanargmin(found.results_[criterion])


def test_heavy_tails_and_factors_are_found():
    rng = np.random.default_rng(0)
    heavy = rng.standard_normal((400, 3)) / np.sqrt(rng.chisquare(3, (400, 1)) / 3)
    found = search(range(1, 4)).fit(heavy)
    assert isinstance(found.best_estimator_, StudentMixture) and found.n_components_ == 1
    wide = rng.standard_normal((80, 3)) @ rng.standard_normal((3, 150)) + rng.normal(size=(80, 150))
    best = search((1, 2)).fit(wide).best_estimator_
    assert isinstance(best, FactorMixture) and best.loadings_.shape == (1, 150, 3)


@pytest.mark.at_edge
def test_listed_models_get_the_scores_of_their_own_fits():
    models = ["tied", StudentMixture(), mixture.GaussianMixture(), DeepGaussianMixture((1, 1))]
    table = pd.DataFrame(search([1, 3], models=models).fit(X).results_)
    assert len(table) == 8 and set(table.status) == {"converged"}
    at_three = table[table.n_components == 3].set_index("model").bic
    for name, model in [
        ("tied", GaussianMixture(3, covariance_type="tied")),
        ("StudentMixture()", StudentMixture(3)),
        ("GaussianMixture()", mixture.GaussianMixture(3)),
        ("DeepGaussianMixture(layer_sizes=(1, 1))", DeepGaussianMixture((3, 1))),
    ]:
        assert at_three[name] == pytest.approx(model.set_params(random_state=0).fit(X).bic(X), 1e-4)
    assert not hasattr(models[1], "weights_")


@pytest.mark.at_edge
def test_cv_is_the_held_out_likelihood():
    folds = KFold(3, shuffle=True, random_state=0)
    found = search([1, 3], models=["full", FactorMixture()], criterion="cv", cv=folds).fit(X)
    table = pd.DataFrame(found.results_).set_index(["model", "n_components"])
    for k in (1, 3):
        scores = cross_val_score(GaussianMixture(k, random_state=0), X, cv=folds)
        assert table.cv["full", k] == pytest.approx(scores.mean(), abs=1e-3)
    assert found.n_components_ == 3 and table.cv.idxmax() == table["rank"].idxmin()
    assert search([1, 3], criterion="cv", cv=2).fit(X).n_components_ == 3


@pytest.mark.at_edge
def test_weights_count_as_rows():
    weights = np.random.default_rng(0).integers(3, size=240)
    a = search([1, 3], models=["VEI"]).fit(X, sample_weight=weights)
    b = search([1, 3], models=["VEI"]).fit(np.repeat(X, weights, axis=0))
    assert_allclose(a.results_["bic"], b.results_["bic"], rtol=1e-4)


@pytest.mark.at_edge
def test_a_collapsed_candidate_is_recorded_and_never_wins():
    rows = np.vstack([X, np.tile([30.0, 30.0], (40, 1))])
    found = search([1, 4], models=[GaussianMixture(reg_covar=1e-20)]).fit(rows)
    assert list(found.results_["status"]) == ["converged", "collapsed"]
    assert found.results_["bic"].argmin() == 1 and found.n_components_ == 1
    with pytest.raises(ValueError, match="Every candidate collapsed or failed.*single values"):
        found.set_params(n_components=4).fit(rows)
    assert found.n_components_ == 1
    found = search([1, 4], models=[GaussianMixture(reg_covar=0), "tied"]).fit(rows)
    assert "failed" in found.results_["status"] and found.n_components_ == 4


def test_indicators_do_not_rule_the_clusters():
    flags = np.random.default_rng(0).random((240, 2)) < [0.5, 0.01]
    labels = search(3).fit_predict(np.column_stack([X, flags]))
    assert adjusted_rand_score(LABELS, labels) == 1


@pytest.mark.parametrize("rows", [X[:2], X[:5], X[:40, :1], np.ones((20, 3))], ids=np.shape)
def test_tiny_and_flat_tables(rows):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isfinite(search(range(1, 5)).fit(rows).score(rows))


@pytest.mark.at_edge
def test_results_depend_on_the_seed_alone(capsys):
    a, b = search((2, 3), n_jobs=1).fit(X), search((3, 2), n_jobs=2, verbose=1).fit(X)
    assert_array_equal(a.results_["bic"], b.results_["bic"])
    assert capsys.readouterr().out.startswith("2 components: ")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": []}, "n_components"),
        ({"n_components": [0, 1]}, "n_components"),
        ({"n_components": range(1, 10**9)}, "limited to 1,000 sizes"),
        ({"n_components": 2.5}, "n_components"),
        ({"n_components": 500}, "too few for 500"),
        ({"models": "VVV"}, "or a list"),
        ({"models": ["VIV"]}, "must be one of"),
        ({"models": [GaussianMixture]}, "not a density estimator"),
        ({"models": [MixtureSearch(criterion="aic")]}, "criterion must be"),
        ({"criterion": "aic"}, "criterion must be"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
    ids=str,
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        MixtureSearch(**settings).fit(X)


class TestPlots:
    @pytest.fixture(autouse=True)
    def close(self):
        yield
        plt.close("all")

    def test_the_criterion(self, iris):
        results, ax = iris[1].results_, plot.criterion(iris[1], n_models=3)
        names = [text.get_text() for text in ax.get_legend().get_texts()]
        assert len(names) == 3 and names[0] == "VEV"
        heights = ax.lines[0].get_ydata()
        assert_array_equal(heights[~np.isnan(heights)], results["bic"][results["model"] == "VEV"])
        assert_allclose(ax.collections[0].get_offsets(), [[2, results["bic"].min()]])
        with pytest.raises(ValueError, match="Give a MixtureSearch"):
            plot.criterion(iris[1].best_estimator_)

    def test_pairs_mark_the_uncertain_rows(self, iris):
        frame = iris[0]
        model = GaussianMixture(3, random_state=0).fit(frame)
        grid = plot.pairs(model, frame, columns=["petal width (cm)", 0])
        unsure = frame[model.predict_proba(frame).max(axis=1) < 0.9].to_numpy()
        assert len(unsure) and grid[1, 0].get_xlabel() == "petal width (cm)"
        assert_array_equal(grid[1, 0].collections[1].get_offsets(), unsure[:, [3, 0]])
        legend = [text.get_text() for text in grid[1, 0].figure.legends[0].get_texts()]
        assert len(legend) == 4 and legend[0].startswith("0: ") and "uncertain" in legend[3]
        with pytest.raises(ValueError, match="different columns"):
            plot.pairs(model, frame, columns=[0, -4])

    def test_pairs_choose_the_columns_that_tell_labels_apart(self):
        rows = np.insert(np.random.default_rng(0).normal(size=(240, 5)), 5, X[:, 0], axis=1)
        rows[0, 0], rows[:, 1] = np.nan, 3
        grid = plot.pairs(search(3, models=["EEI"]).fit(rows), rows)
        names = [ax.get_xlabel() for ax in grid[-1]]
        assert len(names) == 4 and "column 5" in names and "column 1" not in names
