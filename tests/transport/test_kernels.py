"""Each kernel beside its reference, and what is compiled when."""

import os
import subprocess
import sys

import numpy as np
import ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from deepmix._kernels import interpret
from deepmix.transport import emd
from deepmix.transport._costs import METRICS, PointCosts
from deepmix.transport._exact import small
from deepmix.transport._exact.pricing import Shortlists, two_best
from deepmix.transport._mixtures.large.kernels import cheapest, sort_targets
from deepmix.transport._words.bounds import fine_bound, rough_bounds

pytestmark = pytest.mark.kernels


def everything(result):
    return np.r_[result.cost, result.n_iter, result.plan.ravel(), *result.potentials]


@pytest.mark.parametrize("supply", [[1, 2, 3, 4], [0, 2, 3, 9]])
@pytest.mark.parametrize("huge", [1, 1e9, np.inf])
def test_python_and_the_compiled_simplex_give_the_same_bits(supply, huge, both_ways):
    cost = np.random.default_rng(1).integers(4, size=(4, 5)) / 3
    cost[0], cost[1, 1] = cost[0] + np.array([0, 1e9, 1e9, 1e9, 1e9]) * (huge > 1), huge
    assert_array_equal(
        *both_ways(lambda: everything(emd(supply, [0.5, 3.5, 2, 2, 2], cost, mass="min")))
    )


@pytest.mark.parametrize("shape", [(270, 260), (3, 1000)])
def test_column_generation_gives_the_same_bits(shape, both_ways):
    cost = np.random.default_rng(0).random(shape).round(2)
    assert_array_equal(*both_ways(lambda: everything(emd(None, None, cost))))


@pytest.mark.parametrize("ties", [False, True])
def test_shortlists_hold_the_arcs_of_least_slack(ties, both_ways):
    random = np.random.default_rng(0)
    cost = np.ones((30, 21)) if ties else random.random((30, 21))
    cost[3, 4:] = np.inf
    base, duals = random.random((2, 51)) / 4 * (not ties)

    def sweep():
        shortlists = Shortlists(base, duals, 3, 2.0 * ties)
        for rows in np.split(np.arange(30), [11]):
            shortlists.offer(cost[rows], rows, np.arange(30, 51))
        return np.array(shortlists.arcs())

    compiled, reference = both_ways(sweep)
    assert_array_equal(compiled, reference)
    if not ties:
        slacks = cost - (base + duals)[:30, None] - (base + duals)[30:]
        ranks = np.minimum(slacks.argsort(0).argsort(0), slacks.argsort(1).argsort(1))
        expected = np.argwhere((ranks < 3) & (slacks < 0)) + [0, 30]
        assert np.unique(compiled[:2].T, axis=0).tolist() == expected.tolist()


def test_the_two_best_columns():
    random = np.random.default_rng(0)
    block, dual = random.random((40, 5)), random.random(5)
    block[0, 1:] = np.inf
    partners, margins = two_best(block - dual)
    assert_array_equal(partners.T[1:], (block - dual).argsort()[1:, :2])
    assert_array_equal(margins, np.diff(np.sort(block - dual)[:, :2])[:, 0])


@pytest.mark.parametrize("metric", METRICS)
def test_blocks_hold_the_distances_between_points(metric, both_ways):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(130, 3)), random.normal(size=(601, 3))

    def assemble():
        matrix = np.zeros((130, 601))
        for rows, columns, block in PointCosts(x, y, metric).blocks(
            np.full(130, 99), np.zeros(601)
        ):
            matrix[np.ix_(rows, columns)] += block
        return matrix

    for matrix in both_ways(assemble):
        assert_allclose(matrix, cdist(x, y, metric), rtol=1e-14)


@pytest.mark.parametrize("search", [cheapest, interpret.interpreted(cheapest)])
def test_the_cheapest_targets_of_each_source(search):
    random = np.random.default_rng(0)
    tables = random.random((2, 4, 50), np.float32) / 50
    columns, radii = random.integers(50, size=700), random.random(20)
    sizes, potentials, starts = random.random(700), random.random(700) / 20, np.r_[0, 1, 9, 15, 20]
    values, partners = np.full((20, 3), np.inf), np.zeros((20, 3), np.int64)
    search(*tables, starts, radii, sort_targets(columns, sizes, potentials), values, partners)

    by_means, by_shapes = tables.repeat(np.diff(starts), axis=1)[:, :, columns]
    costs = by_means + (radii[:, None] - sizes) ** 2 + np.outer(radii, sizes) * by_shapes
    assert_allclose(values, np.sort(costs - potentials)[:, :3], atol=1e-7)
    assert_array_equal(partners, (costs - potentials).argsort()[:, :3])


def test_the_bounds_on_documents_rise_towards_the_distance(both_ways):
    random = np.random.default_rng(0)
    table = cdist(random.random((60, 3)), random.random((15, 3))).astype(np.float32)
    query, weights = random.dirichlet(np.ones(15)), random.dirichlet(np.ones(20), 4)
    slots = random.integers(60, size=(4, 20))
    documents = list(zip(slots, weights, strict=True))

    def bounds():
        corpus = np.arange(0, 81, 20), slots.ravel(), weights.ravel()
        rough = interpret.unless_compiled(rough_bounds, 1)(table, *corpus, query)
        fine = interpret.unless_compiled(fine_bound, 1)
        cutoffs = 0.0, 0.25, 8.0
        return [rough, *([fine(table[s], w, query, c) for s, w in documents] for c in cutoffs)]

    compiled, reference = both_ways(bounds)
    assert_allclose(compiled, reference, rtol=1e-3)
    exact = np.array([ot.emd2(w, query, table[s].astype(float)) for s, w in documents])
    assert (compiled <= exact).all()
    assert (compiled[-1] > 0.95 * exact).all()


SMALL_JOBS = """
import numpy as np
from deepmix import GaussianMixture
from deepmix.transport import WMDNeighbors, compare_mixtures, emd
cost = np.random.default_rng(0).random((10, 10))
print(emd(None, None, cost).cost, emd(np.arange(10), None, cost).converged)
p, q = (GaussianMixture.from_parameters([.5, .5], cost[i:i + 2], [np.eye(10)] * 2) for i in (0, 2))
compare_mixtures(p, q)
print(WMDNeighbors(dict(enumerate(cost)), 1).fit([[0, 1], [2, 3]]).kneighbors([[2, 3]])[1].item())
"""
LARGE_JOBS = """
print(emd(None, None, np.random.default_rng(0).random((270, 260))).cost)
from deepmix.transport._mixtures import compare
compare.MAX_LISTED = 10
weights, means = np.full(20, 1 / 20), np.zeros((20, 10))
many = GaussianMixture.from_parameters(weights, means, np.eye(10), "tied")
print(compare_mixtures(many, p).lower)
"""


def run(script, **settings):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script]
    return subprocess.check_output(command, env=os.environ | settings, text=True).split()


def test_small_problems_compile_nothing(tmp_path):
    output = run(SMALL_JOBS, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DISABLE_JIT="0")
    expected = ot.emd2([], [], np.random.default_rng(0).random((10, 10)))
    assert (float(output[0]), *output[1:]) == (pytest.approx(expected), "True", "1")
    assert not list(tmp_path.rglob("*.nbi"))


def test_every_solver_works_with_numba_disabled():
    work, distance = map(float, run(SMALL_JOBS + LARGE_JOBS, NUMBA_DISABLE_JIT="1")[3:])
    assert work == pytest.approx(ot.emd2([], [], np.random.default_rng(0).random((270, 260))))
    means = np.random.default_rng(0).random((2, 10))
    assert distance**2 == pytest.approx((means**2).sum() / 2, rel=1e-4)


def test_many_small_problems_come_to_use_the_kernel(monkeypatch):
    monkeypatch.setattr(interpret._Total, "steps", 0)
    choices = [interpret.unless_compiled(small.solve, 100) is small.solve for _ in range(1000)]
    assert choices == sorted(choices)
    assert 100 < choices.index(True) < 500
