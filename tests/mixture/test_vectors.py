"""The vectors that kernels compute with, against numpy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepmix._kernels.vectors import exp, lanes, load_part, log, multiply, store_part

pytestmark = pytest.mark.vectors
types = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@numba.njit
def exps_and_logs(values, positive):
    n = len(values)
    exps, logs = np.full(n + 1, 7, values.dtype), np.full(n + 1, 7, values.dtype)
    for at in range(0, n, lanes(values)):
        store_part(exps, at, exp(load_part(values, at, n - at), -70.0), n - at)
        store_part(logs, at, log(load_part(positive, at, n - at)), n - at)
    return exps, logs, lanes(values)


@types
def test_exp_and_log_are_right_to_rounding_and_write_no_further(dtype):
    values = np.r_[-np.geomspace(1e-9, 69.9, 1000), 0, -70, -np.inf].astype(dtype)
    positive = np.r_[np.geomspace(1e-37, 1e37, 901), np.linspace(0.5, 2, 101), 0].astype(dtype)
    exps, logs, _ = exps_and_logs(values, positive)
    eps = np.finfo(dtype).eps
    assert_allclose(exps[:-3], np.exp(values[:-2].astype(float)), rtol=4 * eps)
    assert_allclose(logs[:-2], np.log(positive[:-1].astype(float)), rtol=4 * eps)
    assert_array_equal(exps[-3:], [0, 0, 7])
    assert_array_equal(logs[-2:], [-np.inf, 7])


@types
@pytest.mark.parametrize("n_rows", [1, 6, 7, 17])
def test_a_product_is_set_or_added_and_leaves_other_rows(dtype, n_rows):
    rng, width = np.random.default_rng(0), exps_and_logs(*np.ones((2, 1), dtype))[2]
    A, B = rng.normal(size=(n_rows, 5)).astype(dtype), rng.normal(size=(5, width)).astype(dtype)
    out = np.ones((n_rows + 1, width), dtype)
    for times, add in [(1, False), (2, True)]:
        multiply(A, (0, 5, 1), B, (0, width), out, (0, width), n_rows, 5, add)
        assert_allclose(out[:-1], times * A @ B, atol=50 * np.finfo(dtype).eps)
    assert_array_equal(out[-1], 1)
