import numpy as np
import pytest
from scipy.stats import multivariate_normal


@pytest.fixture
def clusters():
    """600 rows: three unit-variance clusters at 8 * eye(3), and their labels."""
    labels = np.arange(600) % 3
    return 8 * np.eye(3)[labels] + np.random.default_rng(0).standard_normal((600, 3)), labels


@pytest.fixture(scope="session")
def overlapping():
    """Makes rows from overlapping, correlated Gaussians of different sizes."""

    def make(n, d, k=4, seed=0):
        rng = np.random.default_rng(seed)
        labels = rng.integers(k, size=n)
        roots = np.eye(d) + rng.standard_normal((k, d, d)) * 0.4 / np.sqrt(d)
        roots *= rng.uniform(0.6, 1.6, (k, 1, 1))
        noise = np.einsum("nij,nj->ni", roots[labels], rng.standard_normal((n, d)))
        return rng.standard_normal((k, d))[labels] * 4 / np.sqrt(d) + noise + 3

    return make


@pytest.fixture(scope="session")
def enumerate_gaussians():
    """Lists (weight, mean, covariance) of each path, diagonal, scale and symmetry."""

    def gaussians(model):
        d = model.n_features_in_
        turns = np.eye(d)[None] if model.symmetries is None else np.asarray(model.symmetries)
        for *path, j in np.ndindex(*model.weights_.shape, model.n_diagonals):
            root, mean = np.diag(model.diagonals_[path[0], j]), model.diagonal_biases_[path[0], j]
            weight = model.weights_[tuple(path)] * model.diagonal_weights_[path[0], j]
            for A, b, node in zip(model.layer_matrices_, model.layer_biases_, path, strict=True):
                root, mean = A[node] @ root, A[node] @ mean + b[node]
            for scale, share in zip(model.scales_, model.scale_weights_[path[0]], strict=True):
                for T, turn in zip(turns, model.symmetry_weights_, strict=True):
                    covariance = scale**2 * T @ root @ root.T @ T.T
                    yield weight * share * turn, T @ mean, covariance

    return gaussians


@pytest.fixture(scope="session")
def enumerate_joint(enumerate_gaussians):
    """log p by scipy, of shape (n, paths, diagonals times scales, symmetries)."""

    def joint(model, X):
        terms = [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(X)
            for weight, mean, covariance in enumerate_gaussians(model)
        ]
        return np.transpose(terms).reshape(
            len(X), model.weights_.size, -1, len(model.symmetry_weights_)
        )

    return joint
