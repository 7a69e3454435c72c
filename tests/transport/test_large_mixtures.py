"""Bounds past 4,096 Gaussians. Most tests lower that limit, so that the truth can be worked out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm

from deepmix import GaussianMixture
from deepmix._gaussians import Gaussians
from deepmix.transport import compare_mixtures, pairwise_mixture_distances, reduce_mixture
from deepmix.transport._mixtures import compare
from deepmix.transport._mixtures.bures import ShapeDistances
from deepmix.transport._mixtures.embedding import embed, lower_bounds, upper_bounds
from deepmix.transport._mixtures.factorisation import ModelReader, readers_of
from deepmix.transport._mixtures.large import bounded, costs


def all_bounds(p, q, width=4096):
    left, right = embed(p, q, width, 1)
    exact = ShapeDistances(p, q, 1).table()
    upper = upper_bounds(left, right, *np.indices(exact.shape).reshape(2, -1)).reshape(exact.shape)
    return lower_bounds(left.features, right.features, p.n_features), exact, upper


@given(
    st.integers(0, 10**6),
    st.integers(1, 12),
    st.sampled_from([1, 0.3, 0]),
    st.sampled_from([10, 0.1, 1e-4, 0]),
)
def test_the_bounds_on_shape_distances_hold(seed, d, decay, noise):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(12, d, d)) * decay ** np.arange(d)
    p, q = (
        ModelReader(Gaussians.listed(np.ones(12), np.zeros((12, d)), r @ r.mT), "p").read()
        for r in (roots, roots + noise * random.normal(size=roots.shape))
    )
    lower, exact, upper = all_bounds(p, q, random.choice([3, 4096]))
    assert (lower <= exact).all() and (exact <= upper + 1e-12).all()


def test_the_lower_bound_is_tight_between_near_shapes(layered):
    p, q = layered(0), layered(0)
    q.layer_matrices_[1] += np.random.default_rng(0).normal(size=(2, 8, 8)) / 20
    lower, exact, _ = all_bounds(*(source.read() for source in readers_of({"p": p, "q": q})[0]))
    assert (lower.diagonal() > 0.9 * exact.diagonal()).all()


def test_shape_distances_under_symmetries_are_shared_and_bounded(layered):
    models = {"p": layered(0), "q": layered(1)}
    p, q = (source.read() for source in readers_of(models)[0])
    lower, exact, upper = all_bounds(p, q)
    assert (lower <= exact).all() and (exact <= upper).all()
    assert (
        ShapeDistances(p, q, 1).n_distinct == exact.size / 2
    )  # Only transposing keeps the dropped pixel.
    A, B = (
        m.to_gaussian_mixture().covariances_[i]
        for m, i in zip(models.values(), (5, 3), strict=True)
    )
    assert exact[5, 3] == pytest.approx(
        2 - 2 * np.trace(sqrtm(A @ B)) / (A.trace() * B.trace()) ** 0.5
    )


@pytest.mark.parametrize(
    "options", [{}, {"method": "wmd"}, {"method": "sinkhorn", "epsilon": 0.05}]
)
@pytest.mark.parametrize(
    ("nodes", "work", "stored", "tightness"),
    [
        (1000, 3 * 10**8, 2**20, 0.9),
        (1000, 600_000, 2**20, 0.85),
        (200, 600_000, 0, 0.6),
        (5, 4096, 0, 0),
    ],
)
def test_the_bounds_hold_the_exact_value(
    layered, monkeypatch, options, nodes, work, stored, tightness
):
    p, q = layered(0, 6), layered(1, 5)
    exact = compare_mixtures(p, q, **options)
    monkeypatch.setattr(compare, "MAX_LISTED", 10)
    monkeypatch.setattr(bounded, "_NODES", nodes)
    monkeypatch.setattr(bounded, "_EXACT_WORK", work)
    monkeypatch.setattr(costs, "_STORED", stored)
    found = compare_mixtures(p, q, **options)
    assert tightness * found.upper <= found.lower <= exact.distance <= found.upper * (1 + 1e-12)
    assert found.distance == found.upper
    for axis in (0, 1):
        assert_allclose(found.sparse_plan.sum(axis=axis), exact.plan.sum(axis=axis), atol=1e-14)
    work = np.vdot(found.plan, exact.ground_cost)
    assert work <= found.upper ** (1 if options.get("method") == "wmd" else 2) * (1 + 1e-12)


@pytest.mark.parametrize(
    "kinds", [("full", "full"), ("diag", "spherical"), ("tied", "diag"), ("tied", "tied")]
)
@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_flat_mixtures_of_every_type_and_unit(gaussians, monkeypatch, kinds, unit):
    def typed(model, kind):
        C = model.covariances_ * unit**2
        stored = {"full": C, "tied": C[0], "diag": C.diagonal(0, 1, 2), "spherical": C[:, 0, 0]}
        return GaussianMixture.from_parameters(
            model.weights_, (model.means_ + 1e4) * unit, stored[kind], kind
        )

    p, q = typed(gaussians(0, 300), kinds[0]), typed(gaussians(1, 20), kinds[1])
    exact = compare_mixtures(p, q).distance
    monkeypatch.setattr(compare, "MAX_LISTED", 10)
    found = compare_mixtures(p, q)
    assert 0.9999 * found.upper <= found.lower <= exact <= found.upper * (1 + 1e-9)


def test_a_model_past_the_limit(layered):
    p, q = layered(0, 90), layered(0, 90)
    same = compare_mixtures(p, q)
    assert (same.lower, same.upper, same.sparse_plan.shape) == (0, 0, (4320, 4320))
    for name in ("plan", "ground_cost"):
        with pytest.raises(ValueError, match="Read sparse_plan"):
            getattr(same, name)
    # Against one Gaussian there is only one plan.
    one = reduce_mixture(p, 1)
    found = compare_mixtures(p, one)
    assert found.upper == pytest.approx(np.vdot(found.plan, found.ground_cost) ** 0.5)
    assert found.lower == pytest.approx(found.upper, rel=1e-5)
    assert_allclose(pairwise_mixture_distances([p, q, one])[0], [0, 0, found.upper])


def test_doubling_every_row_moves_it_by_its_own_length(layered, monkeypatch):
    p, q = layered(0, 6), layered(0, 6)
    q.layer_matrices_[-1] *= 2
    q.layer_biases_[-1] *= 2
    one, X = reduce_mixture(p, 1), p.sample(5, 0)[0]
    monkeypatch.setattr(compare, "MAX_LISTED", 10)
    monkeypatch.setattr(bounded, "_EXACT_WORK", 12_000_000)
    monkeypatch.setattr(bounded, "_TOLERANCE", 1e-5)  # At the default, ties decide where it stops.
    found = compare_mixtures(p, q)
    length = (one.covariances_[0].trace() + (one.means_**2).sum()) ** 0.5
    assert (found.lower, found.upper) == pytest.approx((length, length), rel=1e-5)
    assert_allclose(found.transform(X), 2 * X, atol=1e-6)
