import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_moons
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepmix import FactorMixture, GaussianMixture, MixtureClassifier, load, save
from deepmix._models.mixed.model import MixedModel
from deepmix.mixture.internal import model_of
from deepmix.selection._discriminant import Fitted, Smoothing

X, Y = load_wine(return_X_y=True)


def lone_row(estimator):
    reason = "A given mixture refuses a class of one row, whatever its weight."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.mark.few_rows
@pytest.mark.filterwarnings("ignore:.*sit on single values")  # of the checks' tiny tables
@parametrize_with_checks([MixtureClassifier(GaussianMixture())], expected_failed_checks=lone_row)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_one_diagonal_gaussian_is_naive_bayes():
    weights = np.random.default_rng(0).integers(4, size=len(X))
    model = MixtureClassifier(GaussianMixture(covariance_type="diag", reg_covar=0))
    ours = model.fit(X, Y, sample_weight=weights).predict_log_proba(X)
    theirs = GaussianNB(var_smoothing=0).fit(X, Y, sample_weight=weights).predict_log_proba(X)
    assert_allclose(ours, theirs, atol=1e-8)


def test_any_density_estimator_serves():
    rows, labels = make_moons(200, noise=0.1, random_state=0)
    assert (
        MixtureClassifier(KernelDensity(bandwidth=0.2)).fit(rows, labels).score(rows, labels) > 0.98
    )


def test_the_search_grows_for_curved_classes():
    rows, labels = make_moons(650, noise=0.12, random_state=0)
    model = MixtureClassifier(random_state=0).fit(rows[:150], labels[:150])
    assert model.score(rows[150:], labels[150:]) > 0.97
    assert all(len(mixture.weights_) > 1 for mixture in model.estimators_)


def test_the_search_pools_classes_with_fewer_rows_than_columns():
    model, linear = MixtureClassifier(random_state=0), LinearDiscriminantAnalysis()
    ours, theirs = (
        [m.fit(X[i::9], Y[i::9]).score(X, Y) for i in range(2)] for m in (model, linear)
    )
    assert np.mean(ours) > max(0.9, np.mean(theirs))


def test_wide_tables_get_factors():
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    loadings = rng.standard_normal((2, 200))  # The classes differ in these alone.
    rows = rng.uniform(1, 2, (160, 1)) * rng.choice([-1, 1], (160, 1)) * loadings[labels]
    rows += rng.standard_normal(rows.shape)
    model = MixtureClassifier(random_state=0).fit(rows[:40], labels[:40])
    assert isinstance(model.estimators_[0], FactorMixture) and model.score(rows, labels) == 1


def test_gaps_a_lone_row_names_and_saving(tmp_path):
    frame = pd.DataFrame(X[:, :7], columns=list("abcdefg"))
    frame[np.random.default_rng(0).random(frame.shape) < 0.1] = np.nan
    frame.loc[Y == 2, "c"], frame["h"] = np.nan, 5.0
    labels = np.array(["x", "y", "z"], object)[Y]
    labels[0] = "lone"
    model = MixtureClassifier(random_state=0).fit(frame, labels)
    assert list(model.classes_) == ["lone", "x", "y", "z"] and model.score(frame, labels) > 0.9
    nothing = pd.DataFrame(np.nan, [0], frame.columns)
    assert_allclose(model.predict_proba(nothing)[0], model.class_prior_)
    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert_array_equal(loaded.predict(frame), model.predict(frame))


def test_a_class_too_small_is_named_and_nothing_is_lost():
    model = MixtureClassifier(GaussianMixture()).fit(X, Y)
    with pytest.raises(ValueError, match="In the class 9: X has 1 sample"):
        model.fit(X, np.r_[9, Y[1:]])
    assert list(model.classes_) == [0, 1, 2] and model.score(X, Y) > 0.98


def test_covariances_are_drawn_to_the_pooled_one_and_to_its_diagonal():
    covariances = np.array([[[2.0, 1], [1, 2]], [[4, -1], [-1, 1]]])
    mixtures = [GaussianMixture.from_parameters([1], [[0, 0]], [c]) for c in covariances]
    models = [MixedModel.of(model_of(mixture)) for mixture in mixtures]
    smoothed = Fitted(models, np.array([10.0, 30])).smoothed(Smoothing(5, 0.3, np.inf))
    pooled = (covariances[0] + 3 * covariances[1]) / 4
    expected = 0.7 * (covariances[0] + pooled) / 2 + 0.3 * np.diag(pooled.diagonal())
    assert_allclose(smoothed[0].numbers.covariances[0], expected)


@pytest.mark.parametrize("estimator", [None, GaussianMixture()])
def test_a_column_that_was_constant_says_nothing(estimator, tmp_path):
    rng, labels = np.random.default_rng(1), np.repeat([0, 1], [100, 40])
    rows = rng.normal(size=(140, 3)) + 4 * labels[:, None]
    model = MixtureClassifier(estimator, random_state=0).fit(np.c_[rows, np.zeros(140)], labels)
    save(model, tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").score(np.c_[rows, np.ones(140)], labels) == 1


def test_a_pipelines_transforms_are_shared_by_the_classes():
    labels = np.arange(400) % 2
    rows = np.random.default_rng(0).normal(size=(400, 2)) * (1 + 9 * labels[:, None])
    model = MixtureClassifier(make_pipeline(StandardScaler(), GaussianMixture()))
    plain = MixtureClassifier(GaussianMixture()).fit(rows, labels)
    assert_allclose(
        model.fit(rows, labels).predict_proba(rows), plain.predict_proba(rows), atol=1e-6
    )


def test_a_dask_frame_with_nulls_dates_for_labels_and_threads(tmp_path):
    frame = pd.DataFrame(X[:, :4], columns=list("abcd")).astype("Float64")
    frame.iloc[::9, 1] = pd.NA
    dates = np.datetime64("2020-01-01", "ns") + Y * np.timedelta64(1, "D")
    model = MixtureClassifier(GaussianMixture(), n_jobs=2).fit(dd.from_pandas(frame, 2), dates)
    save(model, tmp_path / "model.npz")
    found = load(tmp_path / "model.npz").predict(frame)
    assert found.dtype == dates.dtype and (found == dates).mean() > 0.8
    assert model.estimators_[0].n_jobs == 2
