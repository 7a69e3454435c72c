"""The beam search of maps and of a stream, beside exact scores."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_sample_image

from deepmix import GaussianMixture
from deepmix._engine.symmetry import Symmetries
from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.e_step import paths_of
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.searches import beam
from deepmix._models.deep.searches.widening import WideningBeam
from deepmix.patches import PatchDensity, _maps, sample_patches
from deepmix.patches.internal import Geometry, patch_model

CHINA = load_sample_image("china.jpg")
FLOWER = load_sample_image("flower.jpg")[100:260, 200:400]


@pytest.fixture(scope="module")
def wide():
    """Wide enough for Gaussian selection."""
    model = patch_model((96, 2), Geometry(4))
    settings = {"patch_size": 4, "n_patches": 250_000, "max_time": 1e6, "random_state": 0}
    return PatchDensity(model, **settings).fit(CHINA)


@pytest.fixture(scope="module")
def density():
    """Large enough for the search to pay."""
    model = patch_model((24, 2), Geometry(4)).set_params(n_diagonals=6, n_scales=4)
    settings = {"patch_size": 4, "n_patches": 100_000, "max_time": 1e6, "random_state": 0}
    return PatchDensity(model, **settings).fit(CHINA)


def test_the_default_map_is_a_close_lower_bound_on_another_photograph(density):
    loss = density.score_map(FLOWER, shortlist=None) - density.score_map(FLOWER)
    assert loss.min() > -0.01 and 1e-4 < loss.mean() < 0.02 and loss.max() < 2


def test_a_list_widens_where_many_nodes_are_alike(density):
    """With 24 copies of one node, the first list holds little but the best of the 8 symmetries."""
    model = copy.deepcopy(density)
    deep = model.estimator_
    diagonals = deep.diagonals_, deep.diagonal_biases_, deep.diagonal_weights_
    for values in (deep.layer_matrices_[0], deep.layer_biases_[0], deep.scale_weights_, *diagonals):
        values[:] = values[0]
    deep.weights_[:] = deep.weights_.mean(axis=0)
    assert np.median(model.score_map(FLOWER, 9, None) - model.score_map(FLOWER, 9)) < 0.05


def test_a_rare_loud_diagonal_is_found():
    """Only one diagonal of the first node, of weight 1e-4, explains these rows."""
    n_top, d, rng = 80, 30, np.random.default_rng(0)
    deviations = np.ones((n_top, 2, d))
    deviations[0, 1] = 100
    weights = np.tile([1 - 1e-4, 1e-4], (n_top, 1))
    matrices = np.eye(d) * rng.uniform(2, 3, (n_top, d, 1))
    matrices[0] = np.eye(d)
    model = Layers(
        [matrices],
        [np.zeros((n_top, d))],
        np.full(n_top, 1 / n_top),
        np.ones(1),
        np.ones((n_top, 1)),
        Symmetries(np.eye(d)[None]),
        np.ones(1),
        Diagonals(deviations, 0 * deviations, weights),
    )
    X = rng.normal(0, 100, (50, d))
    expected = stats.norm(0, 100).logpdf(X).sum(axis=1) + np.log(1e-4 / n_top)
    assert_allclose(WideningBeam(model)(X)[0], expected, atol=0.01)


def test_the_score_is_the_search_s_and_a_small_picture_costs_less(density, monkeypatch):
    search, counts = WideningBeam.__call__, []

    def counted(beam, X, size=0):
        counts.append(0 if size else len(X))
        return search(beam, X, size)

    monkeypatch.setattr(WideningBeam, "__call__", counted)
    for image, n_patches in [(FLOWER, 20_000), (FLOWER[:30, :30], 27**2)]:
        counts.clear()
        score = density.score(image)
        assert sum(counts) == n_patches
        assert score == pytest.approx(density.score_map(image, 1, None).mean(), abs=0.5)


def test_a_longer_shortlist_is_closer(density):
    means = [density.score_map(FLOWER, 3, shortlist).mean() for shortlist in (1, 4, 16, None)]
    assert (np.diff(means) > 0).all()


def test_a_score_depends_on_neither_tiles_nor_threads(density, monkeypatch):
    whole, other = density.score_map(FLOWER, 2), copy.deepcopy(density)
    other.estimator_.n_jobs = 3
    monkeypatch.setattr(_maps, "_TILE_VALUES", 16 * 1001)
    # Rounding can move a patch on the edge of a list.
    assert np.mean(np.abs(other.score_map(FLOWER, 2) - whole) > 1e-3) < 1e-3


def test_odd_patches_draw_the_same_noise_in_any_tiles(monkeypatch):
    model = PatchDensity(GaussianMixture(), patch_size=3, n_patches=500).fit(FLOWER)
    whole = model.score_map(FLOWER, 5)
    monkeypatch.setattr(_maps, "_TILE_VALUES", 9 * 37)
    assert_allclose(model.score_map(FLOWER, 5), whole, atol=1e-3)


@pytest.mark.parametrize("shortlist", ["auto", None])
def test_one_calibration_serves_both_searches(density, shortlist):
    strange = density.anomaly_map(CHINA, 3, shortlist)
    for score in (0.5, 2, 4):
        assert np.mean(strange > score) == pytest.approx(np.exp(-score), rel=0.15)


def test_a_model_of_format_3_gets_the_same_maps(density):
    old, state = PatchDensity(), density.__getstate__() | {"_format": 3}
    state["_fields"]["quick_quantiles"] = density._quantiles - 1
    del state["_fields"]["novelty"]
    old.__setstate__(state)
    assert_array_equal(old.anomaly_map(FLOWER, 4), density.anomaly_map(FLOWER, 4))
    assert_array_equal(old.transform(FLOWER), density.transform(FLOWER))
    for method in (old.novelty_score, old.novelty_map):
        with pytest.raises(ValueError, match="must be fitted again"):
            method(FLOWER)


def test_a_map_follows_a_change_in_the_estimator(density):
    model = copy.deepcopy(density)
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
def test_a_bad_shortlist_is_refused(density, shortlist):
    for method in (density.score_map, density.anomaly_map):
        with pytest.raises(ValueError, match='"auto" or None'):
            method(FLOWER, shortlist=shortlist)


@pytest.mark.slow
def test_a_large_batch_ranks_fewer_nodes_and_learns_as_much(wide, monkeypatch):
    X = sample_patches(FLOWER, 165_000, patch_size=4, random_state=0).astype(np.float32)
    batch, held_out = X[:160_000], X[160_000:]
    rank, visits = beam.Summaries.rank, []

    def counted(summaries, X, size, nodes=None):
        visits.append(len(X) * (96 if nodes is None else len(nodes)))
        return rank(summaries, X, size, nodes)

    def learn(many_nodes):
        monkeypatch.setattr(beam, "_MANY_NODES", many_nodes)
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
    monkeypatch.setattr(beam, "_MANY_NODES", 96)
    assert beam.selection_pays(wide.estimator_._model(), shortlist, n_rows) == pays


def test_the_selection_does_not_depend_on_the_threads(wide):
    summaries = beam.Summaries(paths_of(wide.estimator_._model(), True))
    one, three = (beam.GaussianSelection(summaries, n_jobs) for n_jobs in (1, 3))
    assert list(map(list, one.nodes)) == list(map(list, three.nodes))
