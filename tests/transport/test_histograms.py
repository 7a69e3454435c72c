import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import wasserstein_distance

from deepmix.transport import emd, emd_1d, emd_multi


def histograms(least, most, n_bins=4):
    shapes = st.tuples(st.integers(least, most), st.just(n_bins))
    counts = arrays(float, shapes, elements=st.integers(0, 5), fill=st.nothing())
    return counts.filter(lambda h: h.any(axis=1).all()).map(lambda h: h / h.sum(axis=1)[:, None])


positions = arrays(float, 4, elements=st.integers(-9, 9), fill=st.nothing())


@given(histograms(2, 2), positions)
def test_two_histograms_agree_with_scipy(pair, places):
    expected = wasserstein_distance(places, places, *pair)
    assert emd_1d(*pair, places) == pytest.approx(expected, abs=1e-12)
    assert emd_multi(pair, places) == pytest.approx(expected, abs=1e-12)


def test_the_result_is_work_and_none_is_uniform():
    assert emd_1d([3, 0, 0], [0, 0, 3]) == 6
    assert emd_1d(None, [1, 0]) == 0.5
    assert emd_1d([2], [2]) == 0
    assert emd_multi([[3, 0, 0], [0, 3, 0], [0, 0, 3]]) == 6


@given(histograms(1, 4), positions)
def test_greedy_plan_agrees_with_the_linear_program(table, places):
    ranges = np.ptp(places[np.indices((4,) * len(table))], axis=0)
    assert emd_multi(7 * table, cost=ranges) == pytest.approx(
        emd_multi(7 * table, places), abs=1e-9
    )


@given(histograms(2, 5))
def test_adding_a_histogram_never_lowers_the_work(table):
    assert emd_multi(table) >= emd_multi(table[1:]) - 1e-12


@given(histograms(1, 4), histograms(1, 4))
def test_minkowski_additivity(X, Y):
    total = emd_multi([x + y for x in X for y in Y])
    assert total == pytest.approx(emd_multi(X) + emd_multi(Y), abs=1e-12)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("huge", [1e7, 1e20, np.inf])
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_a_given_cost_of_any_range_agrees_with_emd(scale, huge, share):
    random = np.random.default_rng(0)
    barred = (random.random((12, 12)) < share) & ~np.eye(12, dtype=bool)
    cost = scale * np.where(barred, huge, random.random((12, 12)))
    work = emd_multi(np.full((2, 12), 1 / 12), cost=cost)
    assert work == pytest.approx(emd(None, None, cost).cost, rel=1e-9, abs=0)


def test_a_huge_cost_is_paid_when_it_must_be():
    cost = [[0, 1e20, 1], [1, 0, 2], [3, 1e20, 0]]
    assert emd_multi([[2, 1, 1], [1, 2, 1]], cost=cost) == pytest.approx(1e20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: emd_1d([1, 1], [1, 2]), "equal totals"),
        (lambda: emd_1d([1, 1], [2]), "vector of 2 weights"),
        (lambda: emd_1d([1, 1], [1, 1], [0, np.nan]), "positions must be"),
        (lambda: emd_1d(None, None), "number of bins"),
        (lambda: emd_multi([1, 1]), "a row for each"),
        (lambda: emd_multi([[1, 1], [1, 2]]), "equal totals"),
        (lambda: emd_multi([[1, 1], [3, -1]]), r"histograms\[1\] has a negative"),
        (lambda: emd_multi(np.eye(2), cost=np.ones((2, 3))), "cost has shape"),
        (lambda: emd_multi(np.eye(2), [0, 1], cost=np.eye(2)), "positions or cost"),
        (lambda: emd_multi(np.eye(2), cost=[[0, np.inf], [0, 0]]), "No plan"),
        (lambda: emd_multi(np.ones((2, 2)), cost=[[0, np.inf], [0, np.inf]]), "No plan"),
        (lambda: emd_multi(np.ones((6, 10)), cost=np.broadcast_to(0, (10,) * 6)), "100,000"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
