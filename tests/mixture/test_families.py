"""The covariance families: against mclust's recorded fits, and against their own definitions."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from deepmix import GaussianMixture, StudentMixture, load, save
from deepmix._models.covariance.types import COVARIANCE_TYPES

MCLUST = json.loads((Path(__file__).parent / "mclust_families.json").read_text())  # version 6.0.0
FAMILIES = list(MCLUST)
NEW = ["tied_diag", "tied_spherical", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV"]
SYNONYMS = {
    "EII": "tied_spherical",
    "VII": "spherical",
    "EEI": "tied_diag",
    "VVI": "diag",
    "EEE": "tied",
    "VVV": "full",
}


def matrices(kind, stored, k, d):
    each = kind.each(stored, k, d)
    return each[:, :, None] * np.eye(d) if kind.diagonal else each


def matrices_of(model):
    return matrices(
        COVARIANCE_TYPES[model.covariance_type], model.covariances_, *model.means_.shape
    )


def constrained(name, free, weights, previous=None):
    kind = COVARIANCE_TYPES[name]
    return kind.constrain(np.einsum("kii->ki", free) if kind.diagonal else free, weights, previous)


def assert_in_family(covariances, name):
    variances = np.linalg.eigvalsh(covariances)
    volumes = np.exp(np.log(variances).mean(axis=1))
    shapes = variances / volumes[:, None]
    if name[0] == "E":
        assert_allclose(volumes, volumes[0])
    if name[1] != "V":
        assert_allclose(shapes / (1 if name[1] == "I" else shapes[0]), 1)
    if name[2] == "I":
        assert_array_equal(covariances, covariances * np.eye(len(shapes[0])))
    if name[2] == "E":  # Symmetric matrices share their axes if they commute.
        assert_allclose(covariances @ covariances[0], covariances[0] @ covariances, atol=1e-8)


@pytest.mark.parametrize("name", FAMILIES)
def test_likelihood_and_parameters_are_those_of_mclust(name):
    X, species = load_iris(return_X_y=True)
    means = [X[species == j].mean(axis=0) for j in range(3)]
    free = np.array([np.cov(X[species == j].T, bias=True) for j in range(3)])
    start = constrained(name, free, np.ones(3))
    model = GaussianMixture.from_parameters(np.ones(3) / 3, means, start, name)
    model.set_params(warm_start=True, reg_covar=0, tol=1e-9, max_iter=1000).fit(X)
    total = model.score(X) * 150
    if name == "VVE":  # mclust stops 1.2 nats short. The next test checks that ours is an optimum.
        assert 0 < total - MCLUST[name]["log_likelihood"] < 1.5
    else:
        assert total == pytest.approx(MCLUST[name]["log_likelihood"], abs=2e-3)
    assert model.aic(X) / 2 + total == pytest.approx(MCLUST[name]["n_parameters"])
    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert_in_family(matrices_of(model), name)


def test_shared_axes_are_those_of_a_general_optimiser():
    X, species = load_iris(return_X_y=True)
    free, weights = np.array([np.cov(X[species == j].T) for j in range(3)]), np.array([1, 2, 3.0])

    def loss(angles):
        skew = np.zeros((4, 4))
        skew[np.triu_indices(4, 1)] = angles
        axes = expm(skew - skew.T)
        return weights @ np.log(np.einsum("ia,kij,ja->ka", axes, free, axes)).sum(axis=1)

    twice = constrained("VVE", free, weights, constrained("VVE", free, weights))
    ours = weights @ np.linalg.slogdet(twice)[1]
    assert ours == pytest.approx(minimize(loss, np.zeros(6)).fun, abs=1e-4)


@settings(max_examples=100)
@given(st.sampled_from(FAMILIES), st.integers(0, 1000), st.integers(1, 4), st.integers(1, 4))
def test_an_m_step_stays_in_the_family_and_loses_nothing(name, seed, k, d):
    rng, kind = np.random.default_rng(seed), COVARIANCE_TYPES[name]
    roots = rng.standard_normal((2, k, d, d + 2)) * rng.uniform(0.3, 3, (2, k, 1, 1))
    (other, free), weights = roots @ roots.mT, rng.uniform(0.1, 5, k)

    def loss(stored):
        each = matrices(kind, stored, k, d)
        traces = np.einsum("kii->k", np.linalg.solve(each, free))
        return weights @ (np.linalg.slogdet(each)[1] + traces)

    previous = constrained(name, other, weights)
    result = constrained(name, free, weights, previous)
    assert np.shape(result) == kind.shape(k, d)
    assert_in_family(matrices(kind, result, k, d), name)
    assert loss(result) <= loss(previous) + 1e-9
    again = constrained(name, matrices(kind, result, k, d), weights, result)
    assert_allclose(again, result, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(("family", "word"), SYNONYMS.items())
def test_synonyms(overlapping, family, word):
    X = overlapping(300, 3)
    a, b = (GaussianMixture(2, covariance_type=t, random_state=0).fit(X) for t in (family, word))
    assert_array_equal(a.covariances_, b.covariances_)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [(GaussianMixture, name) for name in NEW]
    + [(StudentMixture, name) for name in ["tied_spherical", "VEI", "EVE", "VEV"]],
)
class TestEachType:
    def test_weights_equal_repeated_rows(self, clusters, estimator, name):
        X, weights = clusters[0][:300], np.random.default_rng(0).integers(4, size=300)
        a = estimator(3, covariance_type=name, warm_start=True, tol=0.01, random_state=0).fit(X)
        b = pickle.loads(pickle.dumps(a))
        a.fit(X, sample_weight=weights), b.fit(np.repeat(X, weights, axis=0))
        assert_allclose(a.score_samples(X), b.score_samples(X), atol=1e-6)

    def test_missing_values_and_conditionals(self, overlapping, estimator, name):
        X = overlapping(200, 4, 2)
        X[1:][np.random.default_rng(0).random((199, 4)) < 0.15] = np.nan
        model = estimator(2, covariance_type=name, reg_covar=0, prior_strength=3, random_state=0)
        assert np.diff(model.fit(X).lower_bounds_).min() > -1e-10
        if name.isupper():
            assert_in_family(matrices_of(model), name)
        joint, marginal = model.score_samples([X[0], [X[0, 0], np.nan, np.nan, np.nan]])
        assert model.condition({0: X[0, 0]}).score(X[:1, 1:]) == pytest.approx(joint - marginal)
        if estimator is GaussianMixture:
            parts = zip(model.weights_, model.means_, matrices_of(model), strict=True)
            density = sum(w * multivariate_normal(mean, C).pdf(X[0]) for w, mean, C in parts)
            assert joint == pytest.approx(np.log(density))

    def test_a_saved_stream_with_constant_columns(self, clusters, estimator, name, tmp_path):
        X = np.insert(clusters[0], [1, 2], [0, 1e6], axis=1)
        model = estimator(3, covariance_type=name, random_state=0)
        for rows in np.split(X[:450], 3):
            model.partial_fit(rows)
        save(model, tmp_path / "model.npz")
        loaded = load(tmp_path / "model.npz").partial_fit(X[450:])
        assert_array_equal(loaded.score_samples(X), model.partial_fit(X[450:]).score_samples(X))
        assert adjusted_rand_score(clusters[1], model.fit_predict(X)) == 1
        assert loaded.score(X) > model.score(X) - 0.05


@pytest.mark.parametrize("name", NEW[2:])
def test_columns_in_very_different_units(clusters, name):
    X = np.column_stack([clusters[0], np.random.default_rng(1).normal(size=600)])
    X *= [1e-8, 1e8, 1, 1e-4]
    model = GaussianMixture(3, covariance_type=name, random_state=0).fit(X)
    assert adjusted_rand_score(clusters[1], model.predict(X)) == 1
    assert_allclose(np.einsum("kii->ki", matrices_of(model)) / [1e-16, 1e16, 1, 1e-8], 1, rtol=0.4)


@pytest.mark.parametrize("name", NEW[2:])
def test_a_singular_fit_is_refused(clusters, name):
    X = np.insert(clusters[0], 1, 0, axis=1)
    with pytest.raises(ValueError, match="singular"):
        GaussianMixture(3, covariance_type=name, reg_covar=0, random_state=0).fit(X)


@pytest.mark.parametrize("name", ["EVE", "VVE", "EEV"])
def test_turning_the_axes_does_not_hide_a_constant_column(name):
    for seed in range(40):  # What rounding leaves of the zero varies from table to table.
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3))
        X += 8 * rng.normal(size=(3, 3))[np.arange(300) % 3]
        model = GaussianMixture(3, covariance_type=name, reg_covar=0, random_state=0)
        with pytest.raises(ValueError, match="singular"):
            model.fit(np.insert(X, seed % 4, 0, axis=1))


@pytest.mark.parametrize("name", ["EVE", "VVE"])
def test_a_variance_too_small_to_invert_is_singular(name):
    free = np.array([np.diag([1.0, 1e-310]), np.diag([2.0, 1.0])])
    with pytest.raises(ValueError, match="singular"):
        constrained(name, free, np.ones(2))
