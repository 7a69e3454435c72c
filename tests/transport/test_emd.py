import dataclasses
import pickle
import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from deepmix.transport import emd
from deepmix.transport._exact import network, pricing, small

S = np.array([[0.0, 1], [1, 0]])
SIZES = [(7, 9), (300, 280), (4, 1100), (1100, 4)]  # small, by column generation, and lopsided


def weights(random, n, kind):
    w = {
        "even": np.ones(n),
        "random": random.random(n),
        "zeros": np.r_[1, random.integers(3, size=n - 1)],
        "tails": np.exp(-200 * random.random(n)),
    }[kind]
    return w / w.sum()


def costs(random, n, m, kind):
    return {
        "random": random.normal(size=(n, m)),
        "ties": random.integers(3, size=(n, m)).astype(float),
        "equal": np.full((n, m), 2.0),
        "apart": cdist(random.random((n, 2)), random.random((m, 2)) + 2),
    }[kind]


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (30, 30), (1500, 50), (3, 1200), (310, 290)])
@pytest.mark.parametrize("weight_kind", ["even", "random", "zeros", "tails"])
@pytest.mark.parametrize("cost_kind", ["random", "ties", "equal", "apart"])
def test_agrees_with_pot_and_certifies_itself(shape, weight_kind, cost_kind, certify):
    random = np.random.default_rng(0)
    a, b = (weights(random, n, weight_kind) for n in shape)
    cost = costs(random, *shape, cost_kind)
    result = emd(a, b, cost)
    certify(result, a, b, cost)
    assert result.cost == pytest.approx(ot.emd2(a, b, cost + 10, numItermax=10**7) - 10, abs=1e-10)


@st.composite
def degenerate_problems(draw):
    n, m = draw(st.integers(1, 6)), draw(st.integers(1, 6))
    a, b = (draw(arrays(float, k, elements=st.integers(0, 4)).filter(np.any)) for k in (n, m))
    prices = st.sampled_from([-2, 0, 0.1, 1, 3, np.inf])
    cost = draw(arrays(float, (n, m), elements=prices, fill=st.nothing()))
    return a, b, cost, draw(st.sampled_from([None, 0.3, 1.0]))


@given(degenerate_problems())
def test_agrees_with_the_linear_program(linear_program, certify, problem):
    a, b, cost, mass = problem
    expected = linear_program(a, b, cost, mass)
    if expected is None:
        with pytest.raises(ValueError, match="No plan"):
            emd(a, b, cost, mass=mass or "min")
    else:
        result = emd(a, b, cost, mass=mass or "min")
        assert result.cost == pytest.approx(expected, abs=1e-9)
        certify(result, a, b, cost, mass)


@pytest.mark.parametrize("shape", SIZES)
@pytest.mark.parametrize(("scale", "mass"), [(0.4, None), (3, None), (1, 0.5), (2, 1e-3)])
def test_partial_transport(shape, scale, mass, certify):
    random = np.random.default_rng(1)
    a, b = weights(random, shape[0], "random"), scale * weights(random, shape[1], "random")
    cost = costs(random, *shape, "apart")
    result = emd(a, b, cost, mass=mass or "min")
    certify(result, a, b, cost, mass)
    assert result.distance == pytest.approx(result.cost / (mass or min(1, scale)))


def test_ties_do_not_take_a_sweep_for_each_node():
    a, b = np.random.default_rng(9).dirichlet(np.ones(600), size=2)
    with mock.patch.object(pricing, "Shortlists", wraps=pricing.Shortlists) as sweep:
        assert emd(a, b, np.ones((600, 600))).cost == pytest.approx(1)
    assert sweep.call_count < 15


def test_a_tiny_total_beside_a_large_one_keeps_its_precision():
    tiny = emd([1e-30, 3e-30], [1, 1], [[1, 2], [5, 3]], mass="min")
    assert tiny.distance == pytest.approx(2.5, rel=1e-14)
    assert emd(None, None, S + 1, mass=1e-40).distance == pytest.approx(1, rel=1e-14)


def test_a_weight_below_the_resolution_leaves_the_other_potentials_alone():
    f, g = emd([1, 1e-30], [1], [[3], [1e300]]).potentials
    assert f[0] + g[0] == 3


def test_penalty_prices_the_difference_of_the_totals():
    result = emd([2, 0], [0, 5], S, penalty=10)
    assert (result.cost, result.distance, result.objective) == (32, 16, 32)
    assert emd([2, 0], [0, 5], S, mass=1, penalty=10).cost == 31
    assert emd([0.1, 0.2], [0.3], [[0], [0]], penalty=1e20).cost == 0


@given(arrays(float, (3, 5), elements=st.integers(0, 5)).filter(lambda h: h.any(axis=1).all()))
def test_penalised_cost_is_a_metric(histograms):
    points = np.random.default_rng(2).random((5, 2))
    cost = cdist(points, points)
    d = np.array(
        [[emd(p, q, cost, penalty=cost.max() / 2).cost for q in histograms] for p in histograms]
    )
    assert np.array_equal(d == 0, (histograms[:, None] == histograms).all(axis=2))
    np.testing.assert_allclose(d, d.T, atol=1e-12)
    assert (d[:, None, :] <= d[:, :, None] + d + 1e-12).all()


def test_potentials_give_a_lipschitz_witness():
    random = np.random.default_rng(3)
    points = random.random((40, 2))
    a, b, cost = weights(random, 40, "zeros"), weights(random, 40, "zeros"), cdist(points, points)
    result = emd(a, b, cost)
    witness = (cost - result.potentials[1]).min(axis=1)
    assert (np.abs(witness[:, None] - witness) <= cost + 1e-12).all()
    assert witness @ (a - b) == pytest.approx(result.cost, rel=1e-11)


@pytest.mark.parametrize(
    ("a", "b", "cost", "expected"),
    [
        (None, None, [[1, 5, 2], [1, 4, 1], [2, 3, 1e20]], 5 / 3),
        (None, None, [[1, 5, 2], [1, 4, 1], [2, 3, np.inf]], 5 / 3),
        (None, None, [[1, 5, 2], [1, 4, 1], [2, 3, np.finfo(float).max]], 5 / 3),
        ([1, 0, 0], [0, 1, 0], [[0, 1, 1e7], [1, 0, 1e7], [1e7, 1e7, 0]], 1),
        (None, None, S + 1, 1),
        (None, None, S - 5, -5),
        ([0.75, 0.25], [0.25, 0.75], S * 1e20, 5e19),
        ([0.1, 0.2, 0.7], [0.3, 0.7], [[1, 1e20], [1, 1e20], [1e20, 1]], 1),
        ([0.1, 0.2, 0.7], [0.3, 0.7], [[1, np.inf], [1, np.inf], [np.inf, 1]], 1),
    ],
)
def test_hard_costs(a, b, cost, expected):
    assert emd(a, b, cost).cost == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("n", [12, 300])
@pytest.mark.parametrize("huge", [1e9, 1e20, 1e300, np.inf])
@pytest.mark.parametrize("share", [0.05, 0.8])
def test_unused_huge_costs_leave_the_precision_alone(n, huge, share):
    random = np.random.default_rng(4)
    barred = (random.random((n, n)) < share) & ~np.eye(n, dtype=bool)
    cost = random.random((n, n))
    best = cost[linear_sum_assignment(np.where(barred, np.inf, cost))].mean()
    assert emd(None, None, np.where(barred, huge, cost)).cost == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("shape", SIZES)
@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e6), (1, -1e6)])
def test_scaling_and_shifting_keep_the_plan(shape, scale, shift):
    random = np.random.default_rng(5)
    a, b = (weights(random, n, "random") for n in shape)
    cost = random.random(shape)
    moved = emd(a / scale, b / scale, cost * scale + shift)
    np.testing.assert_allclose(moved.plan * scale, emd(a, b, cost).plan, atol=1e-14)


@pytest.mark.parametrize("n", [3, 300])
def test_no_plan_is_an_error(n):
    cost = np.random.default_rng(6).random((n, n))
    cost[:2, 1:] = np.inf
    with pytest.raises(ValueError, match="No plan is left"):
        emd(None, None, cost)
    assert np.isfinite(emd(None, None, cost, mass=0.6).cost)


def test_input_types_give_the_float64_result_from_one_compile():
    cost = np.random.default_rng(7).random((300, 300))
    a, b = np.arange(300), np.full(300, 149.5, np.float32)
    expected = emd(a.astype(float), b.astype(float), cost).cost
    frozen = cost.copy()
    frozen.flags.writeable = False
    for form in (np.asfortranarray(cost), cost.tolist(), frozen):
        assert emd(a, b, form).cost == expected
    assert emd(None, None, frozen[:1]).cost == emd(None, None, cost[:1]).cost
    assert np.array_equal(cost, frozen)
    assert len(pricing._shortlist.signatures) == len(small.solve.signatures) == 1


def test_result_is_frozen_and_its_plans_agree():
    result = pickle.loads(pickle.dumps(emd([3, 1], [2, 2], S)))
    assert result.converged
    assert result.plan.tolist() == result.sparse_plan.toarray().tolist() == [[2, 1], [0, 1]]
    for name in ("cost", "plan"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, name, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cost": [[0, np.nan], [1, 0]]}, "cost holds NaN"),
        ({"cost": [[0, -np.inf], [1, 0]]}, "-inf"),
        ({"cost": [0, 1]}, "cost has shape"),
        ({"cost": np.empty((0, 2))}, "cost has shape"),
        ({"cost": [[0, 1], [1]]}, "array of real numbers"),
        ({"cost": S * 1j}, "real numbers"),
        ({"cost": sparse.csr_array(S)}, "sparse"),
        ({"a": [2, -1]}, "a has a negative weight"),
        ({"b": [0, 0]}, "b has no mass"),
        ({"a": [1, np.inf]}, "a holds NaN or infinity"),
        ({"a": ["1", "2"]}, "real numbers"),
        ({"b": [1, 1, 1]}, "must be a vector of 2 weights"),
        ({"mass": 1.1}, "at most the smaller total"),
        ({"mass": 0}, "mass must be"),
        ({"mass": "max"}, '"min", mass must be'),
        ({"penalty": -1}, "penalty must be"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        emd(**{"a": None, "b": None, "cost": S, **changes})


def test_pausing_for_signals_keeps_the_result(monkeypatch):
    cost = np.random.default_rng(8).random((300, 300))
    monkeypatch.setattr(network, "_STEPS_BETWEEN_SIGNALS", 2000)
    assert emd(None, None, cost).cost == pytest.approx(cost[linear_sum_assignment(cost)].mean())


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_import_spares_numba_and_ctrl_c_stops_a_long_solve():
    script = """
import signal, sys
import numpy as np
from deepmix.transport import emd_points
signal.signal(signal.SIGINT, signal.default_int_handler)
print("numba" in sys.modules)
x, y = np.random.default_rng(0).random((2, 300_000, 2))
emd_points(x[:300], y[:300])
print("ready", flush=True)
emd_points(x, y)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["False\n", "ready\n"]
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
