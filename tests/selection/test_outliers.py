import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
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
