import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepmix._models.covariance.triangles import inverse_lower, lower_roots, squared_norms


@pytest.mark.parametrize("d", [1, 33, 193, 400])
def test_each_size_agrees_with_general_matrices(d):
    A = np.random.default_rng(d).normal(size=(2, d, d + 5))
    given = (A @ A.mT).copy()
    roots = lower_roots(given)
    assert_array_equal(given, A @ A.mT)
    assert_allclose(roots, np.linalg.cholesky(given), atol=1e-10)
    assert_array_equal(lower_roots(given[1]), roots[1])
    whiten = inverse_lower(roots)
    assert_allclose(whiten @ roots, [np.eye(d)] * 2, atol=1e-10)
    assert not np.triu(whiten, 1).any()
    assert_allclose(squared_norms(whiten, roots[0]), ((whiten @ roots[0]) ** 2).sum(axis=(1, 2)))


@pytest.mark.parametrize("d", [3, 200])
def test_an_indefinite_matrix_is_refused(d):
    with pytest.raises(np.linalg.LinAlgError):
        lower_roots(np.array([np.eye(d), np.eye(d) - 2 / d]))
