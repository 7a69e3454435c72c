"""The engine's kernels against their numpy references."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.spatial.distance import cdist

from deepmix._engine.differences import Differences
from deepmix._engine.distances import Quadratics
from deepmix._engine.moments import listed_moments, weighted_moments
from deepmix._engine.posteriors import softmax
from deepmix._engine.symmetry import Symmetries
from deepmix._models.covariance.types import COVARIANCE_TYPES
from deepmix._models.flat.model import FlatModel
from deepmix._models.missing.incomplete import measure_incomplete
from deepmix.patches import patch_symmetries

pytestmark = pytest.mark.kernels
kinds = pytest.mark.parametrize("kind", ["full", "diag"])


def some_model(k, d, kind):
    rng = np.random.default_rng(0)
    roots = np.eye(d) + 0.2 * rng.standard_normal((k, d, d))
    covariances = roots @ roots.mT if kind == "full" else (roots**2).sum(axis=2)
    means = rng.normal(1, 1, (k, d))
    return FlatModel.of(COVARIANCE_TYPES[kind], np.full(k, 1 / k), means, covariances)


def assert_same_moments(a, b):
    for name in ("weights", "means", "scatter"):
        assert_allclose(getattr(a, name), getattr(b, name), rtol=1e-9, atol=1e-10)


@pytest.mark.vectors
@pytest.mark.parametrize("n", [1, 33, 131])
@pytest.mark.parametrize(
    ("k", "symmetric", "in_float32"),
    [(2, True, False), (200, False, False), (250, True, False), (7, True, False), (7, True, True)],
)
def test_distances(both_ways, n, k, symmetric, in_float32):
    model, X = some_model(k, 15, "full"), np.random.default_rng(1).standard_normal((n, 15))
    symmetries = Symmetries(patch_symmetries(4).astype(float) if symmetric else np.eye(15)[None])
    quadratics = Quadratics(model.means, model.whiten(), model.roots.view, in_float32, symmetries)
    assert_allclose(*both_ways(lambda: quadratics(X)), rtol=1e-4 if in_float32 else 1e-10)


@pytest.mark.vectors
@pytest.mark.parametrize(("n", "d"), [(1, 1), (33, 15), (300, 4), (131, 42)])
@pytest.mark.parametrize("layout", ["diagonal", "lower", "transposed", "tied", "general"])
@pytest.mark.parametrize("in_float32", [False, True])
def test_differences_equal_scipy_s(both_ways, n, d, layout, in_float32):
    model, rng = some_model(3, d, "full"), np.random.default_rng(1)
    X, whiten = rng.standard_normal((n, d)), np.ascontiguousarray(model.whiten())
    given = {
        "diagonal": np.einsum("kii->ki", whiten),
        "lower": whiten,
        "transposed": whiten.mT.copy().mT,
        "tied": np.broadcast_to(whiten[0], whiten.shape),
        "general": whiten[:, ::-1],
    }[layout]
    matrices = given[:, :, None] * np.eye(d) if layout == "diagonal" else given
    pairs = zip(model.means, matrices.mT @ matrices, strict=True)
    expected = np.array([cdist([mean], X, "mahalanobis", VI=P)[0] ** 2 for mean, P in pairs])
    variances = model.variances() if in_float32 else None
    differences = Differences(model.means, given, variances, lower=layout != "general")
    for share in (1, 0.9, 0.05):
        candidates = None if share == 1 else rng.random(expected.shape) < share
        wanted = expected if share == 1 else np.where(candidates, expected, np.inf)
        for found in both_ways(partial(differences, X, candidates)):
            assert_allclose(found, wanted, rtol=1e-4 if in_float32 else 1e-9)


@pytest.mark.parametrize(("far", "shift"), [(1e30, 0), (0, 1e6)])
def test_float32_gives_way_where_it_would_overflow_or_blur(both_ways, far, shift):
    model, X = some_model(3, 5, "full"), np.random.default_rng(1).standard_normal((40, 5))
    means = model.means + shift * np.arange(3)[:, None]
    X[0] += far
    X[1] += 2 * shift
    differences = Differences(means, model.whiten(), model.variances())
    assert_allclose(*both_ways(lambda: differences(X)), rtol=1e-9)


@pytest.mark.vectors
@pytest.mark.parametrize("n", [1, 33, 131])
def test_posteriors(both_ways, n):
    values, offsets = np.random.default_rng(0).normal(0, 30, (5, n)), np.arange(5.0)
    compiled, reference = both_ways(lambda: softmax(values.copy(), -0.5, offsets, floor=-20.0))
    assert_allclose(compiled[0], reference[0], rtol=1e-12)
    assert_allclose(compiled[1], reference[1], rtol=1e-12)


@pytest.mark.vectors
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(("d", "sharpness"), [(3, 0.1), (3, 30), (37, 0.1), (37, 30)])
def test_moments(both_ways, diagonal, d, sharpness):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(5, 1, (333, d)), special.softmax(rng.normal(0, sharpness, (9, 333)), 0)
    assert_same_moments(*both_ways(lambda: weighted_moments(X, weights, diagonal)))
    rows, labels = rng.integers(333, size=500), rng.integers(9, size=500)
    assert_same_moments(*both_ways(lambda: listed_moments(X, rows, labels, 1 + X[rows, 0] ** 2, 9)))


@kinds
def test_missing_values(both_ways, kind):
    rng, model = np.random.default_rng(0), some_model(3, 5, kind)
    X = np.where(rng.random((600, 5)) < 0.3, np.nan, rng.standard_normal((600, 5)))
    posteriors, factors = rng.dirichlet(np.ones(3), 600).T, rng.gamma(3, size=(3, 600))

    def measure():
        rows = measure_incomplete(X, model)
        shares, scales = (np.ascontiguousarray(a[:, rows.order]) for a in (posteriors, factors))
        energies = rows.restore(rows.marginal(rows.distances.copy()))
        return energies, rows.restore(rows.filled(shares)), rows.moments(shares, scales)

    compiled, reference = both_ways(measure)
    assert_allclose(compiled[0], reference[0], atol=1e-10)
    assert_allclose(compiled[1], reference[1], atol=1e-10)
    assert_same_moments(compiled[2], reference[2])


@kinds
def test_a_far_incomplete_row_of_little_weight_counts_and_blurs_nothing(both_ways, kind):
    X, factors = np.random.default_rng(0).standard_normal((50, 3)), np.ones((2, 50))
    X[1:, 0], X[0, 1], factors[:, 0] = np.nan, 1e20, 1e-40

    def measure():
        rows = measure_incomplete(X, some_model(2, 3, kind))
        return rows.moments(np.full((2, 50), 0.5), rows.arrange(factors.T).T)

    assert_same_moments(*both_ways(measure))


@pytest.mark.parametrize("family", ["EVE", "VVE"])
def test_shared_axes(both_ways, family):
    free, counts = some_model(3, 6, "full").covariances, np.array([1.0, 2, 5])
    assert_allclose(*both_ways(lambda: COVARIANCE_TYPES[family].constrain(free, counts)), atol=1e-9)
