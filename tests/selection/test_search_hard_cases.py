"""Tables on which a search is easily wrong."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from deepmix import GaussianMixture, MixtureSearch, load, save
from deepmix._models.covariance.regularise import column_resolution
from deepmix.selection._race import race
from deepmix.selection._redundancy import informative_columns

LABELS = np.arange(300) % 3
B = np.random.default_rng(0).normal(size=(300, 3)) + 5 * np.eye(3)[LABELS]


def search(sizes=range(1, 6), **settings):
    return MixtureSearch(sizes, random_state=0, **settings)


def winner(found):
    return pd.DataFrame(found.results_).sort_values("rank").iloc[0]


def test_far_clusters_in_many_columns():
    rng, labels = np.random.default_rng(0), np.arange(200) % 4
    found = search(range(3, 6)).fit(
        rng.normal(size=(200, 60)) + 2 * rng.normal(size=(4, 60))[labels]
    )
    assert (winner(found).model, found.n_components_) == ("EII", 4)


def test_a_slow_starter_is_not_dropped():
    X = np.where(np.random.default_rng(0).random(B.shape) < 0.4, np.nan, B)
    assert winner(search(range(2, 5)).fit(X)).bic < winner(search(3, models=["EII"]).fit(X)).bic + 1


class Runner:
    """A candidate whose loss after each number of iterations is given."""

    sound = True

    def __init__(self, losses):
        self.losses, self.n_iter = losses, 0

    loss = property(lambda self: self.losses[min(self.n_iter, len(self.losses) - 1)])
    order = property(lambda self: (False, self.loss))
    finished = property(lambda self: self.n_iter >= len(self.losses) - 1)

    def recent_gain(self):
        return self.losses[self.n_iter // 2] - self.loss

    def advance(self, n_iter):
        self.n_iter += n_iter


def test_the_race_finishes_its_winner_and_drops_only_the_hopeless():
    quick, slow = Runner([100, 50, 50]), Runner([*np.linspace(64, 40, 9), 39, 39])
    hopeless = Runner(np.linspace(100, 99, 20))
    assert race([quick, slow, hopeless]) is slow and slow.finished and hopeless.n_iter == 2


@pytest.mark.parametrize(
    "extra",
    [B[:, 0], 1.8 * B[:, 0] + 32, B.sum(axis=1), B.sum(axis=1).round(2), np.zeros((300, 40))],
    ids=["copy", "units", "total", "rounded total", "zeros"],
)
def test_columns_that_add_nothing(extra, tmp_path):
    X = np.column_stack([B, extra])
    found = search(range(2, 5)).fit(X)
    assert found.n_components_ == 3 and adjusted_rand_score(LABELS, found.predict(X)) > 0.97
    assert found.best_estimator_.covariance_type == ("EEE" if extra.any() else "EEI")
    save(found, tmp_path / "search.npz")
    assert "or follow from others: 3" in load(tmp_path / "search.npz").summary()


def test_redundancy_in_wide_and_holed_tables_and_none_where_there_is_none():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(40, 100))
    wide[:, 7] = 3 - 2 * wide[:, 2]
    holed = np.where(rng.random(wide.shape) < 0.2, np.nan, wide)[:, :30]
    far = B + 1e7 * np.eye(3)[LABELS]
    flags = 1.0 * (rng.random((300, 1)) < 0.5) != (rng.random((300, 3)) < 0.05)
    single = np.column_stack([B, B @ [0.3, 0.5, 0.7]]).astype("f4")
    for X, redundant in [(wide, [7]), (holed, [7]), (far, []), (flags, []), (single, [3])]:
        X = X.astype(float)
        assert np.flatnonzero(~informative_columns(X, column_resolution(X))).tolist() == redundant


def test_weights_that_sum_to_one_are_shares():
    plain, shared = (
        search(range(2, 5)).fit(B, sample_weight=w) for w in (None, np.full(300, 1 / 300))
    )
    assert shared.n_components_ == 3 and winner(shared).bic == pytest.approx(
        winner(plain).bic, abs=0.1
    )


def test_the_edge_of_the_range_is_named():
    with pytest.warns(ConvergenceWarning, match="2, is the largest that was tried"):
        assert "is the largest that was tried" in search([1, 2]).fit(B).summary()
    assert "largest" not in search(2).fit(B).summary()


def test_the_winner_is_described_by_its_parameters():
    X = np.column_stack([B, np.where(LABELS == 0, 0, np.random.default_rng(1).integers(1, 9, 300))])
    best = search(3).fit(X).best_estimator_
    assert clone(best).fit(X).score(X) == pytest.approx(best.score(X), abs=0.01)


@pytest.mark.parametrize("prior", ["auto", 0])
def test_rounding_is_a_floor_on_the_variances(prior):
    X = np.column_stack([B[:, 0], 0.5 * LABELS])
    settings = {"covariance_type": "diag", "reg_covar": "rounding", "prior_strength": prior}
    model = GaussianMixture(3, random_state=0, **settings).fit(X)
    assert_allclose(model.covariances_[:, 1], 0.5**2 / 12, rtol=0.05)


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.GroupKFold(3),
        model_selection.StratifiedKFold(3),
        model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_splitters_get_their_groups_and_labels_and_are_saved(cv, tmp_path):
    groups = np.arange(300) // 30 if isinstance(cv, model_selection.GroupKFold) else None
    found = search(3, models=["tied"], criterion="cv", cv=cv).fit(B, LABELS, groups=groups)
    model = GaussianMixture(3, covariance_type="tied", random_state=0)
    sizes = [len(test) for _, test in cv.split(B, LABELS, groups)]
    scores = model_selection.cross_val_score(model, B, LABELS, groups=groups, cv=cv)
    assert winner(found).cv == pytest.approx(np.average(scores, weights=sizes), abs=1e-3)
    save(found, tmp_path / "search.npz")
    assert repr(load(tmp_path / "search.npz").cv) == repr(cv)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_large_table_finds_what_its_sample_only_hints_at(lazy, monkeypatch):
    monkeypatch.setattr("deepmix._models.table.sample_size", lambda k, d: 400)
    rng, labels = np.random.default_rng(1), np.arange(20_000) % 2
    X = rng.normal(size=(20_000, 2)) * np.where(labels, 1.1, 1)[:, None] + 9 * labels[:, None]
    found = search(range(1, 4)).fit(da.from_array(X, (10_000, 2)) if lazy else X)
    assert (winner(found).model, found.n_components_) == ("VII", 2)
    assert winner(found).bic == pytest.approx(found.bic(X))


def test_a_memory_map_is_read_as_an_array_is(tmp_path):
    """joblib gives its workers one in place of a large array."""
    X = np.column_stack([B, np.where(LABELS == 0, 0, B[:, 0] ** 2)])
    np.save(tmp_path / "rows.npy", X)
    found = [
        search(3, models=["VVI"]).fit(rows) for rows in (X, np.load(tmp_path / "rows.npy", "r"))
    ]
    assert found[0].score(X) == found[1].score(X)
