import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from deepmix.transport import _costs, emd_points
from deepmix.transport._exact import generation

METRICS = ["euclidean", "sqeuclidean", "cityblock", "chebyshev"]


def test_two_points_a_side():
    assert emd_points([[0, 0], [0, 1]], [[2, 0], [2, 1]]).cost == 2


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("d", "scale", "mass"), [(2, 1, None), (9, 1, None), (2, 2, None), (1, 1, 0.7)]
)
def test_unstored_distances_give_the_optimum(metric, d, scale, mass, certify, monkeypatch):
    monkeypatch.setattr(_costs, "_STORED_ENTRIES", 0)
    random = np.random.default_rng(0)
    x, y = random.normal(size=(450, d)), random.normal(size=(400, d)).round(1) + 0.5
    a, b = (random.integers(5, size=n) for n in (450, 400))
    a, b = a / a.sum(), scale * b / b.sum()
    result = emd_points(x, y, a, b, metric=metric, mass=mass or "min")
    certify(result, a, b, cdist(x, y, metric), mass)


def test_large_sets_need_no_matrix_and_a_shift_costs_its_length():
    x = np.random.default_rng(1).random((6000, 2))
    emd_points(x[:300], x[300:600])
    tracemalloc.start()
    result = emd_points(x, x[::-1] + [0.03, 0.04], metric="sqeuclidean")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.cost == pytest.approx(0.05**2, rel=1e-11)
    assert result.sparse_plan.indices.tolist() == list(range(5999, -1, -1))
    assert peak < 8 * 6000**2 / 4


def test_the_coarse_plan_spares_shifted_clouds_a_third_of_their_pivots(monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, 1000, 2))
    guided = emd_points(x, y + 3)
    monkeypatch.setattr(
        generation._IntegerTransport,
        "_refined_arcs",
        lambda self, _, base: self._arcs(*np.zeros((2, 1), int), base),
    )
    unguided = emd_points(x, y + 3)
    assert guided.cost == pytest.approx(unguided.cost, rel=1e-13)
    assert guided.n_iter < 2 / 3 * unguided.n_iter


@pytest.mark.parametrize("n", [20, 400])
def test_nearly_equal_sets_far_from_zero(n):
    x = np.random.default_rng(2).integers(10**6, size=(n, 2)) + 1e9
    assert emd_points(x, x[::-1]).cost == 0
    assert emd_points(x, x[::-1] + [2.0**-20, 0], metric="sqeuclidean").cost == pytest.approx(
        2.0**-40, rel=1e-12, abs=0
    )


@st.composite
def signatures(draw):
    n = draw(st.integers(1, 8))
    counts = draw(arrays(float, n, elements=st.integers(0, 3)).filter(np.any))
    return draw(arrays(float, n, elements=st.integers(-4, 4))), counts / counts.sum()


@given(signatures(), signatures(), st.sampled_from(METRICS))
def test_a_line_is_solved_by_sorting(certify, first, second, metric):
    (x, a), (y, b) = first, second
    result = emd_points(x, y, a, b, metric=metric)
    assert result.n_iter == 0
    certify(result, a, b, cdist(x[:, None], y[:, None], metric))


def test_a_long_line_agrees_with_scipy():
    random = np.random.default_rng(3)
    x, y = random.normal(size=100_000), random.random(70_001)
    assert emd_points(x, y).cost == pytest.approx(wasserstein_distance(x, y), rel=1e-10)


def test_penalty_on_signatures():
    assert emd_points([0, 10], [1], [1, 2], [1], penalty=3).cost == 1 + 2 * 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [[0, 0, 0]]}, "same space"),
        ({"x": [[0, np.nan]]}, "x holds NaN"),
        ({"y": [[0, 1e200]]}, "too large"),
        ({"y": []}, "y has shape"),
        ({"a": [1, 1]}, "vector of 1 weights"),
        ({"metric": "mahalanobis"}, "metric must be one of"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        emd_points(**{"x": [[0, 0]], "y": [[1, 1]], **changes})
