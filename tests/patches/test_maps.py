"""The beam search of maps and of a stream, beside exact scores."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_sample_image

from deepmix import GaussianMixture, load, save
from deepmix._models.deep.e_step import paths_of
from deepmix._models.deep.searches import beam
from deepmix.patches import PatchDensity, _maps, sample_patches
from deepmix.patches._calibration import anomaly_scores
from deepmix.patches.internal import Geometry, patch_model

CHINA = load_sample_image("china.jpg")
FLOWER = load_sample_image("flower.jpg")[100:260, 200:400]


@pytest.fixture(scope="module")
def wide():
    """Wide enough for Gaussian selection in maps."""
    model = patch_model((96, 2), Geometry(4))
    settings = {"patch_size": 4, "n_patches": 250_000, "max_time": 1e6, "random_state": 0}
    return PatchDensity(model, **settings).fit(CHINA)


def test_the_default_map_is_a_close_lower_bound_on_another_photograph(wide):
    loss = wide.score_map(FLOWER, shortlist=None) - wide.score_map(FLOWER)
    assert loss.min() > -0.01 and 0.01 < loss.mean() < 0.25


def test_a_longer_shortlist_is_closer(wide):
    means = [wide.score_map(FLOWER, 3, shortlist).mean() for shortlist in (1, 4, 16, None)]
    assert (np.diff(means) > 0).all()


def test_a_score_depends_on_neither_tiles_nor_threads(wide, monkeypatch):
    whole, other = wide.score_map(FLOWER, 2), copy.deepcopy(wide)
    other.estimator_.n_jobs = 3
    monkeypatch.setattr(_maps, "_TILE_VALUES", 16 * 1001)
    # Rounding can move a patch on the edge of a cell or a shortlist.
    assert np.mean(np.abs(other.score_map(FLOWER, 2) - whole) > 1e-3) < 1e-3


def test_odd_patches_draw_the_same_noise_in_any_tiles(monkeypatch):
    model = PatchDensity(GaussianMixture(), patch_size=3, n_patches=500).fit(FLOWER)
    whole = model.score_map(FLOWER, 5)
    monkeypatch.setattr(_maps, "_TILE_VALUES", 9 * 37)
    assert_allclose(model.score_map(FLOWER, 5), whole, atol=1e-3)


@pytest.mark.parametrize("shortlist", ["auto", None])
def test_each_search_has_its_own_calibration(wide, shortlist):
    strange = wide.anomaly_map(CHINA, 3, shortlist)
    for score in (0.5, 2, 4):
        assert np.mean(strange > score) == pytest.approx(np.exp(-score), rel=0.15)
    assert (wide._quick_quantiles < wide._quantiles).mean() > 0.9


def test_the_calibration_is_saved_and_without_it_the_anomaly_map_is_exact(wide, tmp_path):
    save(wide, tmp_path / "model.npz")
    opened = load(tmp_path / "model.npz")
    expected = anomaly_scores(wide.score_map(FLOWER, 4), wide._quick_quantiles)
    assert_array_equal(opened.anomaly_map(FLOWER, 4), expected)
    del opened._quick_quantiles
    assert_array_equal(opened.anomaly_map(FLOWER, 4), wide.anomaly_map(FLOWER, 4, None))


def test_a_map_follows_a_change_in_the_estimator(wide):
    model = copy.deepcopy(wide)
    before = model.score_map(FLOWER, 8)
    model.estimator_.layer_matrices_[0] *= 100
    after = model.score_map(FLOWER, 8)
    assert after.mean() < before.mean() - 5
    assert (after < model.score_map(FLOWER, 8, None) + 0.01).all()


def test_a_subclass_keeps_its_own_scores():
    class Constant(GaussianMixture):
        def score_samples(self, X):
            return np.full(len(X), 3.0)

    assert_array_equal(PatchDensity(Constant(), n_patches=500).fit(FLOWER).score_map(FLOWER, 9), 3)


@pytest.mark.parametrize("shortlist", [0, "fast", 2.5])
def test_a_bad_shortlist_is_refused(wide, shortlist):
    for method in (wide.score_map, wide.anomaly_map):
        with pytest.raises(ValueError, match='"auto" or None'):
            method(FLOWER, shortlist=shortlist)


def test_a_large_batch_ranks_fewer_nodes_and_learns_as_much(wide, monkeypatch):
    X = sample_patches(FLOWER, 165_000, patch_size=4, random_state=0).astype(np.float32)
    batch, held_out = X[:160_000], X[160_000:]
    rank, visits = beam.Summaries.rank, []

    def counted(summaries, X, size, width=np.inf, nodes=None):
        visits.append(len(X) * (96 if nodes is None else len(nodes)))
        return rank(summaries, X, size, width, nodes)

    def learn(many_nodes):
        monkeypatch.setattr(beam, "_MANY_NODES_TO_TRAIN", many_nodes)
        model = copy.deepcopy(wide.estimator_)
        visits.clear()
        model._learn_paced(batch, 1.0, inertia=150)
        return sum(visits), model.score(held_out) - wide.estimator_.score(held_out)

    monkeypatch.setattr(beam.Summaries, "rank", counted)
    (all_visits, full_gain), (few_visits, gain) = learn(97), learn(96)
    assert all_visits == 96 * len(batch)
    assert few_visits < 0.8 * all_visits
    assert gain > 0.9 * full_gain > 0


@pytest.mark.parametrize(
    ("shortlist", "n_rows", "pays"),
    [(16, 160_000, True), (17, 160_000, False), (None, 160_000, False), (4, 100_000, False)],
)
def test_selection_needs_a_short_list_and_a_large_batch(wide, monkeypatch, shortlist, n_rows, pays):
    monkeypatch.setattr(beam, "_MANY_NODES_TO_TRAIN", 96)
    assert beam.selection_pays(wide.estimator_._model(), shortlist, n_rows) == pays


def test_the_selection_does_not_depend_on_the_threads(wide):
    summaries = beam.Summaries(paths_of(wide.estimator_._model(), True))
    one, three = (beam.GaussianSelection(summaries, n_jobs) for n_jobs in (1, 3))
    assert list(map(list, one.nodes)) == list(map(list, three.nodes))
