"""Every E-step takes categories as an argument, and gives the counts of their levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from deepmix import DeepGaussianMixture, FactorMixture, GaussianMixture, StudentMixture
from deepmix._engine.driver import Limits, Run
from deepmix._models.mixed.categories import Categories
from deepmix._models.mixed.steps import MixedSteps
from deepmix._models.table import Table
from deepmix.mixture.internal import begin


@pytest.mark.stops_early
@pytest.mark.parametrize("missing", [0.0, 0.2])
@pytest.mark.parametrize(
    "model",
    [
        GaussianMixture(4),
        StudentMixture(4),
        FactorMixture(4, 1),
        DeepGaussianMixture((2, 2), n_scales=2, symmetries=[np.eye(3), -np.eye(3)], reg_covar=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_posteriors_follow_bayes_rule(model, missing):
    """Each row has a level of its own, whose counts are then its weighted posteriors."""
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(120, 3)), rng.uniform(1, 2, 120)
    model.set_params(max_iter=2, random_state=0).fit(X)
    X[rng.uniform(size=X.shape) < missing] = np.nan
    table = Table.of(np.c_[X, np.arange(120)], weights, 4, 0, 1, n_levels=(120,))
    categories = Categories((120,), softmax(rng.normal(size=(120, 4)), axis=0))
    resumed = model._resume(table.rows, in_stream=False)
    expected = model._steps(table, resumed).expect(resumed.model, categories=categories)
    wanted = softmax(model.predict_log_proba(X) + np.log(categories.probabilities), axis=1)
    assert_allclose(expected.level_counts, weights[:, None] * wanted, atol=1e-9)


def weak_classes(k):
    rng, labels = np.random.default_rng(0), np.arange(3000) % 2
    flags = rng.random((3000, 4)) < 0.35 + 0.3 * labels[:, None]
    X = np.c_[rng.normal(size=3000) + labels, flags]
    return Table.of(X, None, k, 0, 1, n_levels=(3,) * 4)


def test_a_fit_with_categories_is_accelerated(monkeypatch):
    table, template = weak_classes(2), GaussianMixture(2, tol=1e-8, max_iter=2000)
    start = table.start(table.sample.X[:, 0] > 1, 2)
    quick = begin(template, table, start).advance()
    monkeypatch.setattr(MixedSteps, "coordinates", lambda self: None)
    plain = begin(template, table, start).advance()
    assert quick.converged and quick.objective > plain.objective - 1e-7
    assert len(quick.iterations) < len(plain.iterations) / 3


def test_a_dead_node_is_revived_beside_categories():
    table = weak_classes(2)
    steps = MixedSteps(DeepGaussianMixture((2,), random_state=0)._steps(table, None), table)
    model = steps.start()
    model.numbers.biases[0][1] += 1000
    run = Run(steps, model, Limits(30, 1e-3)).advance()
    assert "revived" in [each.event for each in run.iterations] and run.model.weights.min() > 0.1
