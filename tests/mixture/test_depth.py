"""A larger Deep GMM is no worse than a smaller one that it holds."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer, load_sample_image
from sklearn.exceptions import ConvergenceWarning

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix._engine.driver import Limits, Run
from deepmix._models.deep import e_step
from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.growth import grow
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.steps import MixedSteps
from deepmix._models.table import Table

PARTS = [{"n_diagonals": 8}, {"n_diagonals": 32}, {"layer_sizes": (4, 2)}, {"layer_sizes": (4, 4)}]


@cache
def halves(name):
    """Training and test rows: too few for any more parts, or plenty."""
    if name == "few":
        X = np.log(load_breast_cancer().data[:, :6])
    else:
        X = load_sample_image("flower.jpg").reshape(-1, 3)[::91]
        X = X + np.random.default_rng(0).uniform(size=X.shape)
    return X[::2], X[1::2]


@cache
def parent_of(name, assignment="auto"):
    model = DeepGaussianMixture((4,), n_scales=4, assignment=assignment, random_state=0)
    return model.fit(halves(name)[0])


def steps_of(model, X, n_levels=None):
    table = Table.of(X, None, 4, 0, 1, n_levels=n_levels)
    return model._steps(table, model._resume(table.rows, in_stream=False)), table


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("parts", PARTS, ids=str)
@pytest.mark.parametrize("name", ["few", "plenty"])
def test_more_parts_lose_nothing(name, parts, warm):
    (train, test), parent = halves(name), parent_of(name)
    model = deepcopy(parent).set_params(warm_start=warm, **parts).fit(train)
    floors = (0.02, 0.02) if name == "plenty" else (-0.02, -0.15)
    assert model.score(train) > parent.score(train) + floors[0]
    assert model.score(test) > parent.score(test) + floors[1]


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
@pytest.mark.parametrize("assignment", ["hard", "coordinate"])
def test_a_lower_layer_loses_nothing_under_hard_assignment(assignment, warm):
    X = np.random.default_rng(0).standard_normal((600, 2)) + 9 * (np.arange(600) % 2)[:, None]
    parent = DeepGaussianMixture((2,), assignment=assignment, random_state=0, tol=0.01).fit(X)
    model = deepcopy(parent).set_params(layer_sizes=(2, 4), warm_start=warm).fit(X)
    for _ in range(2):  # Nor does a further fit take up the idle nodes again.
        assert model.converged_
        assert model.history_[-1]["objective"] > parent.history_[-1]["objective"] - 0.02
        model.set_params(warm_start=True).fit(X)


@pytest.mark.few_rows
@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
def test_one_layer_is_level_with_the_flat_mixture(warm):
    X = halves("plenty")[0]
    model = DeepGaussianMixture((10,), warm_start=warm, random_state=0).fit(X)
    flat = GaussianMixture(40, max_iter=300, random_state=0).fit(X)
    assert model.set_params(layer_sizes=(40,)).fit(X).score(X) > flat.score(X) - 0.1


@pytest.mark.few_rows
def test_the_best_deep_model_is_level_with_the_best_flat_one():
    train, test = halves("plenty")
    flat = (StudentMixture(k, tol=0.01, random_state=0) for k in (4, 8, 16, 32))
    deep = (DeepGaussianMixture((k,), n_diagonals=8, n_scales=4, random_state=0) for k in (4, 8))
    best = [max(model.fit(train).score(test) for model in models) for models in (deep, flat)]
    assert best[0] > best[1] - 0.05


@given(st.integers(1, 5), st.lists(st.integers(1, 3), max_size=2))
def test_idle_parts_change_neither_the_density_nor_the_objective(n_diagonals, lower):
    X, parent = halves("few")[0], parent_of("few")
    steps = steps_of(deepcopy(parent).set_params(reg_covar=0), X)[0]
    small = parent._model()
    large = grow(small, (n_diagonals, 4, *lower), steps.prior, None)[0]
    assert steps.prior.penalty(large) == pytest.approx(steps.prior.penalty(small), abs=1e-8)
    assert steps.expect(large).objective == pytest.approx(steps.expect(small).objective, abs=1e-9)


def test_the_parent_of_diagonals_diverges_least_from_them():
    biases, logs = np.random.default_rng(0).standard_normal((2, 1, 5, 2))

    def mean_divergence(parent):
        ratios = np.exp(2 * (parent[2:] - logs))
        terms = ratios - 1 - np.log(ratios) + ((parent[:2] - biases) / np.exp(logs)) ** 2
        return terms.sum() / 2 / 5

    diagonals = Diagonals(np.exp(logs), biases, np.full((1, 5), 0.2))
    assert diagonals.divergence() == pytest.approx(minimize(mean_divergence, np.zeros(4)).fun)


def test_diagonals_climb_to_a_maximum_of_the_penalised_likelihood():
    X, rng = halves("plenty")[0][::5], np.random.default_rng(0)
    settings = {"n_diagonals": 3, "prior_strength": 9, "reg_covar": 0, "tol": 1e-10}
    fitted = DeepGaussianMixture((1,), random_state=0, **settings).fit(X)
    steps, model = steps_of(fitted, X)[0], fitted._model()
    best, old = steps.expect(model).objective, model.diagonals
    for _ in range(3):
        logs, shifts, turn = 1e-3 * rng.standard_normal((3, 1, 3, 3))
        for sign in (1, -1):
            new = Diagonals(
                old.deviations * np.exp(sign * logs), old.biases + sign * shifts, old.weights
            )
            matrices = [model.matrices[0] @ (np.eye(3) + sign * turn)]
            assert steps.expect(replace(model, matrices=matrices, diagonals=new)).objective < best


def test_the_sums_of_diagonals_do_not_depend_on_how_a_block_is_cut(monkeypatch):
    X = halves("plenty")[0]
    model = deepcopy(parent_of("plenty")).set_params(n_diagonals=3).partial_fit(X)
    whole = deepcopy(model).partial_fit(X, step_size=1)
    monkeypatch.setattr(e_step, "dense_rows", lambda n_components: 256)
    monkeypatch.setattr(e_step, "_ENTRIES", (1, 1))
    assert_allclose(model.partial_fit(X, step_size=1).score_samples(X), whole.score_samples(X))


def with_levels(**settings):
    """The steps and the model of four nodes, beside a category that follows them."""
    X, parent = halves("plenty")[0], deepcopy(parent_of("plenty"))
    coded = np.c_[X, parent.predict(X)]
    inner, table = steps_of(parent.set_params(**settings), coded, n_levels=(5,))
    counts = table.levels.T @ parent.predict_proba(X)
    model = MixedModel(parent._model(), table.category_prior.most_probable(counts))
    return MixedSteps(inner, table), model


def test_new_paths_inherit_their_parents_categories():
    steps, model = with_levels()
    grown = steps.grow(model, (1, 6, 2))
    tops = [0, 1, 2, 3, *np.argsort(-model.weights)[:2]]
    assert_allclose(
        grown.categories.probabilities, model.categories.probabilities[:, tops].repeat(2, 1)
    )


@pytest.mark.parametrize(
    ("search", "exact"), [({"shortlist": 1}, "soft"), ({"assignment": "coordinate"}, "hard")]
)
def test_beside_categories_each_search_takes_its_exact_form(search, exact):
    runs = [
        Run(*with_levels(layer_sizes=(4, 2), **settings), Limits(4, 0.0)).advance()
        for settings in (search, {"assignment": exact})
    ]
    assert runs[0].objective == pytest.approx(runs[1].objective, abs=1e-12)


def test_a_node_for_one_outlier_is_no_cause_for_a_warning():
    X = np.r_[np.random.default_rng(0).standard_normal((400, 3)), [[60, 60, 60]]]
    assert DeepGaussianMixture((2,), random_state=0).fit(X).weights_.min() < 2 / 400


def test_one_far_row_does_not_decide_a_search():
    X = np.random.default_rng(0).standard_normal((400, 3))
    model = DeepGaussianMixture((2,), n_scales=4, random_state=0).fit(X)
    assert model.score([[100, 0, 0]]) > -100
    assert model.score(X) > GaussianMixture(2, random_state=0).fit(X).score(X) - 0.02


def test_the_advice_on_spikes_ends_them_and_spares_the_other_columns():
    rng = np.random.default_rng(0)
    X = np.c_[0.01 * rng.standard_normal(900), rng.poisson(0.3, 900)]
    model = DeepGaussianMixture((3, 2), random_state=0)
    with pytest.warns(ConvergenceWarning, match='reg_covar="rounding"'):
        model.fit(X)
    rows, _ = model.set_params(reg_covar="rounding").fit(X).sample(2000)
    assert rows[:, 0].std() == pytest.approx(0.01, rel=0.1)
