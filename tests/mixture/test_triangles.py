import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepmix._models.covariance.triangles import inverse_lower, invert


@pytest.mark.vectors
@pytest.mark.parametrize("d", [1, 9, 33, 193])
def test_each_size_agrees_with_general_matrices(both_ways, d):
    A = np.random.default_rng(d).normal(size=(2, d, d + 5))
    given, roots = A @ A.mT, np.linalg.cholesky(A @ A.mT)
    for whiten, inverses in both_ways(lambda: invert(given)):
        assert_array_equal(given, A @ A.mT)
        assert_allclose(whiten @ roots, [np.eye(d)] * 2, atol=1e-10)
        assert_allclose(inverses, np.linalg.inv(given), atol=1e-10)
        assert not np.triu(whiten, 1).any()
    assert_allclose(inverse_lower(roots), whiten, atol=1e-10)
    assert_allclose(invert(given[1])[0], whiten[1], atol=1e-10)


@pytest.mark.parametrize("d", [3, 200])
def test_an_indefinite_matrix_is_refused(d):
    with pytest.raises(np.linalg.LinAlgError):
        invert(np.array([np.eye(d), np.eye(d) - 2 / d]))
