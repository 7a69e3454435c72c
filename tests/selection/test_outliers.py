import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris, make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import GaussianMixture, MixtureOutlierDetector, load, save

X = make_blobs(600, centers=10 * np.eye(4)[:3], random_state=0)[0]


@pytest.mark.few_rows
@pytest.mark.filterwarnings("ignore:.*sit on single values")  # of the checks' tiny tables
@parametrize_with_checks([MixtureOutlierDetector(GaussianMixture(), contamination=0.05)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("d", [1, 5, 30])
def test_auto_flags_a_hundredth_of_a_gaussian(d):
    rows = np.random.default_rng(0).standard_normal((20_000, d))
    flagged = MixtureOutlierDetector(GaussianMixture()).fit_predict(rows) == -1
    assert flagged.mean() == pytest.approx(0.01, abs=0.003)


def test_strays_among_the_training_rows_are_found(tmp_path):
    rows = np.vstack([X, np.random.default_rng(0).uniform(-15, 25, (40, 4))])
    model = MixtureOutlierDetector(random_state=0).fit(rows)
    flagged = model.predict(rows) == -1
    assert flagged[600:].all() and flagged[:600].mean() < 0.03
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.decision_function(rows), model.decision_function(rows))


def test_a_share_is_of_the_weight():
    weights = np.random.default_rng(0).integers(4, size=600)
    model = MixtureOutlierDetector(GaussianMixture(3), contamination=0.1, random_state=0)
    flagged = model.fit(X, sample_weight=weights).predict(X) == -1
    assert np.average(flagged, weights=weights) == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_gaps_neither_raise_nor_hide_an_alarm(unit):
    model = MixtureOutlierDetector(GaussianMixture(3), random_state=0).fit(X * unit)
    rows = np.array([[10, 0, 0, np.nan], [np.nan] * 4, [np.nan, np.nan, 0, 0], [np.nan, 5, 0, 0]])
    assert list(model.predict(rows * unit)) == [1, 1, 1, -1]


@pytest.mark.parametrize("share", [0, 0.6, "most", None])
def test_bad_contamination(share):
    with pytest.raises(ValueError, match="contamination"):
        MixtureOutlierDetector(contamination=share).fit(X)


def detector(*args, **settings):
    return MixtureOutlierDetector(*args, random_state=0, **settings)


@pytest.mark.parametrize("seed", range(3))
def test_one_gross_outlier_in_training_scores_lowest(seed):
    rows = np.random.default_rng(seed).normal(size=(300, 10))
    rows[0, 0] = 999
    model = detector().fit(rows)
    assert model.score_samples(rows).argmin() == 0 and model.predict(rows[:1]) == -1
    assert model.estimator_.score(rows[1:]) > -20  # It is a density in the table's own units.


@pytest.mark.filterwarnings("ignore:.*sit on single values")  # The given mixture's spike is meant.
@pytest.mark.parametrize("estimator", [None, GaussianMixture(2)])
def test_rows_that_are_mostly_the_same_are_usual(estimator):
    rows = np.random.default_rng(0).normal(10, 2, (400, 3))
    rows[:320] = 0
    assert (detector(estimator).fit_predict(rows)[:320] == 1).all()


def test_a_wide_cluster_beside_a_tight_one_is_usual():
    rows = np.random.default_rng(0).normal(size=(600, 3))
    rows[:60] = 10 * rows[:60] + 40
    assert (detector().fit_predict(rows)[:60] == 1).mean() > 0.75


def test_a_tight_group_of_outliers_is_not_learned():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(6, 0.3, (20, 4)), rng.normal(size=(980, 4))])
    assert (detector(contamination=0.04).fit_predict(rows)[:20] == -1).all()


def test_the_ensemble_flags_a_hundredth_of_new_heavy_tailed_rows_in_any_units():
    rows = np.random.default_rng(0).standard_t(3, (6000, 4))
    plain, scaled = (
        detector().fit(X[:2000]).predict(X[2000:]) for X in (rows, rows * [1e-6, 1, 1, 1e6])
    )
    assert 0.005 < (plain == -1).mean() < 0.02 and (plain == scaled).mean() > 0.999


def test_the_ensemble_takes_missing_values_and_threads():
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    model = detector(n_jobs=2).fit(rows)
    assert list(model.predict([[10, 0, np.nan, 0], [np.nan, 30, 0, 0]])) == [1, -1]
    assert model.estimator_.n_jobs == 2


def test_a_given_estimator_gets_its_threshold_from_held_out_rows():
    rows = np.random.default_rng(0).normal(size=(400, 120))
    assert (detector(GaussianMixture()).fit(rows[:200]).predict(rows[200:]) == -1).mean() < 0.03


def test_weights_set_the_threshold_as_repeated_rows_do():
    rows, weights = load_iris().data, np.arange(150) % 3 + 1
    model = detector(GaussianMixture(), contamination=0.1)
    assert (model.fit_predict(rows, sample_weight=np.ones(150)) == -1).sum() == 15
    weighted = model.fit(rows, sample_weight=weights).offset_
    assert weighted == pytest.approx(model.fit(rows.repeat(weights, axis=0)).offset_)
