"""Each part of the solver, against dense linear algebra."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import convolve2d
from scipy.special import softmax
from scipy.stats import multivariate_normal, multivariate_t

from deepmix._gaussians import Gaussians
from deepmix._pictures import LUMA
from deepmix.patches.internal import Geometry
from deepmix.restore import _eigenbases, _tiles
from deepmix.restore._adapt import adapted_components, signal_variances
from deepmix.restore._eigenbases import Eigenbases
from deepmix.restore._noise.spectrum import Spectrum
from deepmix.restore._prior import PatchPrior, prepare
from deepmix.restore._problems.blurred import deblurred
from deepmix.restore._problems.noisy import without_white
from deepmix.restore._search import FlatTail, Tree, augmented
from deepmix.restore._sweep import Step, Sweeper, jittered_corners, rows_at
from deepmix.restore._wiener import WienerFilter

GREY, COLOUR = Geometry(3), Geometry(3, color=True)


def mixture(geometry, symmetries=None, k=3):
    rng, d = np.random.default_rng(0), geometry.width
    roots = rng.normal(0, 0.05, (k, d, d))
    return Gaussians.listed(
        rng.dirichlet(np.full(k, 5)),
        rng.normal(0, 0.05, (k, d)),
        roots @ roots.mT,
        scales=np.array([0.5, 1.5]),
        scale_weights=rng.dirichlet([5, 5], k),
        symmetries=symmetries,
        symmetry_weights=rng.dirichlet(np.full(1 if symmetries is None else len(symmetries), 5)),
    )


def expanded(components):
    """The weight, mean and covariance of each component and scale."""
    axes, repeats = components.permuted(components.axes), len(components.orders)
    variances = (components.scales[:, :, None] * components.variances[:, None]).repeat(repeats, 0)
    weights = np.kron(components.weights, components.order_weights[:, None])
    covariances = np.einsum("kin,kji,kim->kjnm", axes, variances, axes)
    means = components.permuted(components.means).repeat(weights.shape[1], axis=0)
    return weights.ravel(), means, covariances.reshape(-1, *covariances.shape[2:])


def log_terms(x, weights, means, covariances, noise):
    each = zip(means, covariances + noise**2 * np.eye(x.shape[-1]), strict=True)
    return np.log(weights) + np.array([multivariate_normal(*pair).logpdf(x) for pair in each]).T


@pytest.mark.parametrize(
    "trained, used, symmetries",
    [
        (GREY, GREY, None),
        (GREY, GREY, GREY.symmetries()),
        (GREY, GREY, np.array([np.eye(8), -np.diag(np.arange(1.0, 9))])),
        (COLOUR, COLOUR, COLOUR.symmetries()),
        (COLOUR, GREY, COLOUR.symmetries()),
    ],
    ids=["plain", "turns", "other symmetries", "colour", "colour for grey"],
)
def test_components_have_the_priors_density_under_noise(trained, used, symmetries):
    gaussians, lift = mixture(trained, symmetries), trained.basis()
    if trained != used:
        lift = (np.eye(9) - 1 / 9) @ np.kron(np.eye(9), LUMA) @ lift
    weights, means, covariances = gaussians.flatten()
    x = np.random.default_rng(1).normal(0, 0.2, (5, used.n_values))
    expected = log_terms(x, weights, means @ lift.T, lift @ covariances @ lift.T, 0.1)
    found = log_terms(x, *expanded(Eigenbases.of(gaussians, used)), 0.1)
    np.testing.assert_allclose(np.sort(found), np.sort(expected), rtol=1e-4, atol=1e-3)


def test_a_student_prior_keeps_its_tails():
    shape = 0.01 * np.eye(8)
    student = Gaussians.listed(np.ones(1), np.zeros((1, 8)), shape[None], dof=np.array([6.0]))
    weights, _, covariances = expanded(Eigenbases.of(student, GREY))
    x = np.random.default_rng(0).normal(0, 0.13, (20, 8))
    found = np.exp(log_terms(x, weights, np.zeros((12, 8)), covariances[:, :8, :8], 0)).sum(axis=1)
    np.testing.assert_allclose(np.log(found), multivariate_t(None, shape, 6).logpdf(x), atol=0.15)


def test_a_prior_past_the_limit_keeps_its_heaviest_paths(monkeypatch):
    monkeypatch.setattr(_eigenbases, "MAX_VALUES", 2 * 8 * 81)
    gaussians = mixture(GREY, GREY.symmetries(), k=5)
    with pytest.warns(UserWarning, match="only the heaviest 2 are used"):
        kept = Eigenbases.of(gaussians, GREY).weights.sum(axis=1)
    np.testing.assert_allclose(np.sort(kept), np.sort(gaussians.weights)[-2:])


def test_a_flat_tail_of_full_rank_is_exact():
    components = Eigenbases.of(mixture(GREY, GREY.symmetries()), GREY)
    rows = augmented(np.random.default_rng(1).normal(0, 0.2, (70, 9)))
    flat = FlatTail(components, 1.0)
    expected = log_terms(rows[:, :9], *expanded(components), 0.1).reshape(70, -1, 2).max(axis=2)
    constant = 0.5 * 9 * np.log(2 * np.pi) + np.log(0.1)
    np.testing.assert_allclose(
        flat.scores(rows, flat.coefficients(0.1)).T, expected + constant, rtol=1e-4, atol=1e-3
    )


@pytest.mark.parametrize("geometry", [GREY, COLOUR], ids=["grey", "colour"])
def test_one_patch_gets_its_posterior_mean(geometry):
    components = Eigenbases.of(mixture(geometry, geometry.symmetries(), k=1), geometry)
    components = replace(components, order_weights=np.eye(8)[5] + 1e-30)
    sweeper = Sweeper(
        PatchPrior(geometry, components, Tree.of(components)), np.random.default_rng(0), 1
    )
    patch = np.random.default_rng(2).normal(0.5, 0.2, geometry.n_values)
    x, noise = patch - patch.mean(), 0.1**2 * np.eye(len(patch))
    weights, means, covariances = (part[10:12] for part in expanded(components))
    shares = softmax(log_terms(x, weights, means, covariances, 0.1))
    filters = covariances @ np.linalg.inv(covariances + noise)
    expected = patch.mean() + means[0] + shares @ (filters @ (x - means[0]))
    found = sweeper(patch.reshape(3, 3, -1), Step(0.1, 1))
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("geometry", [GREY, COLOUR], ids=["grey", "colour"])
def test_overlapping_patches_are_each_filtered_by_their_own_component(geometry):
    bases, n = Eigenbases.of(mixture(geometry, geometry.symmetries()), geometry), geometry.n_values
    rng, noise = np.random.default_rng(3), 0.1**2 * np.eye(n)
    values = rng.normal(0.5, 0.2, 60).astype(np.float32)
    corners, components = rng.integers(60 - n, size=40), rng.integers(24, size=40)
    found, expected = np.zeros((2, 60, 2), np.float32)
    WienerFilter(bases, 0.1, np.arange(n)).add_estimates(values, corners, components, found)
    for corner, k in zip(corners, components, strict=True):
        patch = values[corner : corner + n]
        weights, means, covariances = (part[2 * k : 2 * k + 2] for part in expanded(bases))
        shares = softmax(log_terms(patch - patch.mean(), weights, means, covariances, 0.1))
        gain = np.tensordot(shares, covariances @ np.linalg.inv(covariances + noise), 1)
        estimate = patch.mean() + means[0] + gain @ (patch - patch.mean() - means[0])
        expected[corner : corner + n] += (np.array([estimate, [1] * n]) / (1 / n + np.diag(gain))).T
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_a_pixel_is_weighted_by_the_inverse_of_its_posterior_variance():
    bases = Eigenbases.of(mixture(GREY, k=1), GREY)
    bases = replace(bases, scales=bases.scales[:, :1], weights=np.ones((1, 1)))
    wiener, zero = WienerFilter(bases, 0.1, np.arange(9)), np.zeros(1, np.intp)
    wiener.add_estimates(np.ones(9, np.float32), zero, zero, sums := np.zeros((9, 2), "f4"))
    covariance = expanded(bases)[2][0] + 1e6  # Nothing is known of a patch's brightness.
    posterior = np.linalg.inv(np.linalg.inv(covariance) + np.eye(9) / 0.1**2)
    np.testing.assert_allclose(sums[:, 1], 0.1**2 / posterior.diagonal(), rtol=1e-3)


def test_the_step_of_denoising_is_the_product_of_two_gaussians(monkeypatch):
    given = []
    monkeypatch.setattr(Sweeper, "__call__", lambda _, x, step: given.append(x) or 0 * x)
    without_white(np.ones((2, 2, 1)), 0.1, Sweeper(prepare(None, False), None, 1), depth=1)
    np.testing.assert_allclose(given[1], np.average([1, 0], weights=[0.1**-2, 0.09**-2]))


def test_components_that_are_learned_from_a_picture_leave_out_its_noise(noisy):
    stripes = np.tile([0.4, 0.6], (64, 32))[:, :, None]
    sweeper = Sweeper(prepare(None, color=False), np.random.default_rng(0), 1)
    variances = adapted_components(noisy(stripes), 0.1, sweeper).bases.variances
    np.testing.assert_allclose(variances[:, 0], 64 * 0.1**2, rtol=0.15)
    assert variances[:, 1:].mean() < 0.1 * 0.1**2
    assert adapted_components(noisy(0 * stripes), 0.1, sweeper) is None


def test_the_tree_loses_little_to_a_search_of_all_components(grey, noisy):
    prior = prepare(None, color=False)
    corners = jittered_corners(grey.shape, 8, 3, np.random.default_rng(0))
    rows, tables = (
        rows_at(noisy(grey)[:, :, None], corners, prior.geometry),
        prior.tree.coefficients(0.1),
    )
    chosen, best = prior.tree.search(rows, tables)
    scores = prior.tree.leaves.scores(rows, tables[1])[np.argsort(prior.tree.leaves.components)]
    np.testing.assert_allclose(best, scores[chosen, np.arange(len(rows))], atol=1e-2)
    assert np.mean(scores.max(axis=0) - best) < 0.3  # nats


@given(st.integers(2, 9), st.integers(0, 20), st.integers(0, 20), st.integers(1, 6), st.integers(0))
def test_patches_cover_every_pixel(size, down, across, stride, seed):
    covered = np.zeros((size + down, size + across), bool)
    corners = jittered_corners(covered.shape, size, stride, np.random.default_rng(seed))
    assert corners.min() >= 0 and (corners.max(axis=1) <= [down, across]).all()
    for row, column in corners.T:
        covered[row : row + size, column : column + size] = True
    assert covered.all()


@given(st.integers(1, 5000), st.integers(16, 400))
def test_the_tiles_weights_sum_to_one(side, margin):
    total = np.zeros(side)
    for span, weights in _tiles._spans(side, margin):
        total[span] += weights
    np.testing.assert_allclose(total, 1, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (1, 4)])
def test_the_step_of_deblurring_solves_its_least_squares(shape, monkeypatch):
    rng = np.random.default_rng(0)
    kernel, observed = rng.dirichlet(np.ones(np.prod(shape))).reshape(shape), rng.random((9, 11))
    estimate, calls = rng.random((8 + shape[0], 10 + shape[1], 1), np.float32), []
    monkeypatch.setattr(Sweeper, "__call__", lambda _, *given: calls.append(given) or estimate)
    sweeper = Sweeper(prepare(None, False), None, 1)
    deblurred(kernel, observed[:, :, None].astype(np.float32), Spectrum(0.02), sweeper)
    found, step = calls[1]
    units = np.eye(estimate.size).reshape(-1, *estimate.shape[:2])
    A = np.array([convolve2d(unit, kernel, "valid").ravel() for unit in units]).T / 0.02
    weight = (2 * step.noise) ** -2
    expected = np.linalg.solve(
        A.T @ A + weight * np.eye(estimate.size),
        A.T @ observed.ravel() / 0.02 + weight * estimate.ravel(),
    )
    np.testing.assert_allclose(found.ravel(), expected, atol=2e-3)


def test_the_signal_along_a_sample_eigenvector_is_recovered():
    rng, signal = np.random.default_rng(0), np.zeros(300)
    signal[:2] = 6, 2
    X = rng.normal(size=(900, 300)) * np.sqrt(1 + signal)
    eigenvalues, vectors = np.linalg.eigh(X.T @ X / 900)
    found, truth = signal_variances(eigenvalues, np.array(1 / 3)), signal @ vectors**2
    np.testing.assert_allclose(found[-2:], truth[-2:], rtol=0.15)
    assert found[:-5].max() < 0.01 and eigenvalues[-6] > 2
