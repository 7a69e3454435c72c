"""The plain functions under the estimators."""

import itertools
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

from deepmix import DeepGaussianMixture
from deepmix._engine.distances import Quadratics
from deepmix._engine.moments import weighted_moments
from deepmix._engine.posteriors import softmax
from deepmix._engine.products import terms_of
from deepmix._engine.rows import Rows
from deepmix._engine.symmetry import Symmetries
from deepmix._models.deep import layer_fit
from deepmix._models.deep.e_step import Expectation, PathSearch
from deepmix._models.deep.layer_fit import LayerLoss, descend
from deepmix._models.deep.paths import Paths
from deepmix._models.deep.prior import DeepPrior, Lent
from deepmix._models.deep.searches.ascent import CoordinateAscent
from deepmix.patches import patch_symmetries

seeds = st.integers(0, 2**16)


@given(seed=seeds, n=st.sampled_from([5, 20_000]), spread=st.sampled_from([1, 30, 1000]))
def test_softmax_equals_scipy(seed, n, spread):
    values = np.random.default_rng(seed).normal(0, spread, (7, n))
    values[0] = -np.inf
    posteriors, totals = softmax(values.copy())
    assert_allclose(posteriors, special.softmax(values, axis=0), rtol=1e-13, atol=1e-300)
    assert_allclose(totals, special.logsumexp(values, axis=0), rtol=1e-14, atol=1e-14)


@given(
    seed=seeds,
    n=st.sampled_from([40, 9000]),
    diagonal=st.booleans(),
    sharpness=st.sampled_from([0.1, 100]),
    offset=st.sampled_from([0, 1e7]),
    cut=st.floats(0.1, 0.9),
)
def test_moments_of_parts_add_to_numpy_s(seed, n, diagonal, sharpness, offset, cut):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((n, 6)), special.softmax(rng.normal(0, sharpness, (8, n)), 0)
    weights[0] = np.arange(n) % 2  # These rows lie far from the others.
    X[1::2] += offset
    at = int(cut * n)
    parts = [(X[:at], weights[:, :at].copy()), (X[at:], weights[:, at:].copy())]
    total = weighted_moments(*parts[0], diagonal) + weighted_moments(*parts[1], diagonal)
    for c in np.flatnonzero(weights.sum(axis=1) > 2):
        expected = np.cov(X.T, aweights=weights[c], bias=True)
        expected = np.diag(expected) if diagonal else expected
        tolerance = 1e-7 * expected.max() + 1e-15 * offset**2 * (c > 0)
        assert_allclose(total.scatter[c] / total.weights[c], expected, atol=tolerance)


SIGNS = np.array(
    [np.diag([*signs, 1, 1, 1, 1, 1]) for signs in itertools.product([1, -1], repeat=3)]
)
CYCLES = np.array([np.roll(np.eye(8), shift, axis=0) for shift in range(8)])
SKEW = np.eye(8) + np.tri(8, k=-1) / 4


@pytest.mark.parametrize(
    ("matrices", "n_flips"),
    [
        (patch_symmetries(3), 4),
        (patch_symmetries(3)[::-1], 4),
        (np.concatenate([patch_symmetries(3), -patch_symmetries(3)]), 8),
        (patch_symmetries(3)[:3], 1),
        (patch_symmetries(3)[[0, 0, 2, 2]], 1),
        (SIGNS, 8),
        ((np.eye(8) + np.tri(8)) @ SIGNS[:2], 2),
        (CYCLES, 2),
        (SKEW @ patch_symmetries(3), 4),
        (patch_symmetries(3) @ SKEW, 4),
        (np.linalg.solve(SKEW, patch_symmetries(3) @ SKEW), 4),
    ],
)
def test_distances_under_symmetries_equal_plain_ones(matrices, n_flips):
    rng = np.random.default_rng(0)
    roots = np.eye(8) + 0.2 * rng.standard_normal((5, 8, 8))
    means, X = rng.normal(1, 1, (5, 8)), rng.standard_normal((3000, 8))
    means[0] += 1e6
    symmetries, whiten = Symmetries(matrices.astype(float)), np.linalg.inv(roots)
    gaps = np.linalg.solve(matrices, X.T)[:, None] - means[:, :, None]
    found = Quadratics(means, whiten, lambda: roots, False, symmetries)(X)
    assert len(symmetries.flips.signs) == n_flips
    assert_allclose(found, ((whiten @ gaps) ** 2).sum(axis=2), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("size", [3, 4, 8])
def test_the_eight_symmetries_of_a_patch_cost_about_as_much_as_one_and_a_half(size):
    terms = terms_of(Symmetries(patch_symmetries(size).astype(float)).flips)
    n_products = size**2 * (size**2 + 1) // 2
    assert terms.cosets.shape == (1, 8) and len(terms.mixes) <= 1.5 * n_products


def loss_after_an_e_step(X, sizes, strength):
    model = DeepGaussianMixture(sizes, n_scales=2, max_iter=8, random_state=0).fit(X)
    lent = Lent(*4 * [strength])
    prior = DeepPrior(model._prior_root, model._prior_centre, model._noise, 0, lent)
    plan = partial(Expectation, model._model(), prior.noise, PathSearch("soft", 1, None), False)
    statistics = Rows(X).total(plan)[0]
    return LayerLoss(statistics.moments, statistics.counts.sum(axis=0), model._model(), prior, 1)


@pytest.mark.stops_early
@pytest.mark.parametrize("sizes", [(3, 2), (2, 3, 2), (2, 2, 1, 3)])
@pytest.mark.parametrize("strength", [0, 7])
def test_gradients_equal_finite_differences(overlapping, sizes, strength):
    loss = loss_after_an_e_step(overlapping(600, 3), sizes, strength)
    maps = loss.prior.inverse_maps(loss.old)
    for G, gradient in zip(maps, loss(maps).gradients, strict=True):
        for place in np.ndindex(gradient.shape):
            value, sides = G[place], []
            for step in (1e-6, -1e-6):
                G[place] = value + step
                sides.append(loss(maps).loss)
            G[place] = value
            assert gradient[place] == pytest.approx((sides[0] - sides[1]) / 2e-6, abs=1e-5)


@pytest.mark.stops_early
def test_the_m_step_ends_at_a_stationary_point(overlapping, monkeypatch):
    loss = loss_after_an_e_step(overlapping(3000, 5), (4, 3, 2), 7)
    first, evaluate, points = loss(loss.prior.inverse_maps(loss.old)), LayerLoss.__call__, []
    monkeypatch.setattr(LayerLoss, "__call__", lambda *a: points.append(evaluate(*a)) or points[-1])
    monkeypatch.setattr(layer_fit, "_STALL", 0)
    best = descend(loss, 1000)
    assert best.loss == min(point.loss for point in points) < first.loss
    assert np.abs(best.gradients[0]).max() < 1e-3 * np.abs(first.gradients[0]).max()


@pytest.mark.stops_early
@pytest.mark.parametrize("symmetries", [None, patch_symmetries(2)])
@pytest.mark.parametrize("n_restarts", [1, 3, 500])
def test_coordinate_ascent_ends_where_no_coordinate_helps(
    overlapping, enumerate_joint, symmetries, n_restarts
):
    X, sizes = overlapping(700, 3), (4, 3, 2)
    settings = {"n_scales": 2, "symmetries": symmetries, "max_iter": 15, "random_state": 0}
    model = DeepGaussianMixture(sizes, **settings).fit(X)
    joint = special.logsumexp(enumerate_joint(model, X), axis=2).transpose(0, 2, 1)
    flat, rows = joint.reshape(len(X), -1), np.arange(len(X))
    warm = np.random.default_rng(0).integers(flat.shape[1], size=len(X))
    warm[::2] = flat.argmax(axis=1)[::2]
    trial = CoordinateAscent(Paths(model._model(), False), n_restarts)(X, warm)
    codes, values = trial.components[0], trial.joint[0]
    assert_allclose(values, flat[rows, codes], atol=1e-9)
    assert (values >= flat[rows, warm] - 1e-9).all()
    place = np.unravel_index(codes, (joint.shape[1], *sizes))
    for axis in range(4):
        index = (rows, *(slice(None) if a == axis else p for a, p in enumerate(place)))
        assert (joint.reshape(len(X), -1, *sizes)[index].max(axis=1) <= values + 1e-9).all()
    assert np.mean(codes == flat.argmax(axis=1)) > (0.999 if n_restarts == 500 else 0.8)
