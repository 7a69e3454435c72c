"""Time the transport solvers beside POT, on the same input and to the same accuracy.

    python examples/benchmarks/transport.py DOTMARK_FOLDER [PART ...]

The parts are emd, points, sinkhorn and histograms, and by default all run.
The folder holds DOTmark's data32_1001.csv and data32_1002.csv.
"""

import argparse
import multiprocessing
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import ot
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from deepmix.transport import emd, emd_points, sinkhorn

PEER_SECONDS = 10


def race(functions, repeats):
    """Take turns, so that all meet the same noise. Return the median times and the results."""
    times = np.empty((repeats, len(functions)))
    results = [None] * len(functions)
    for turn, i in np.ndindex(times.shape):
        start = time.perf_counter()
        results[i] = functions[i]()
        times[turn, i] = time.perf_counter() - start
    return np.median(times, axis=0), results


def square(n, random):
    return cdist(random.random((n, 2)), random.random((n, 2)), "sqeuclidean")


def exact_problems(folder):
    random = np.random.default_rng(0)
    for n in (10, 30, 300, 1000, 2000):
        yield f"{n} points", np.full(n, 1 / n), np.full(n, 1 / n), square(n, random)
    a, b = random.dirichlet(np.ones(1000), size=2)
    yield "1000 points, random weights", a, b, square(1000, random)
    even = np.full(1000, 1e-3)
    x, y = random.normal(size=(2, 1000, 10))
    yield "1000 points, 10 dimensions", even, even, cdist(x, y, "sqeuclidean")
    yield "1000 points, apart, Euclidean", even, even, cdist(x[:, :2], y[:, :2] * [1, 0.5] + 3)
    a, b = random.dirichlet(np.ones(30), size=2)
    a[0], a[1] = 0, a[0] + a[1]
    yield "30 points, one of no weight", a, b, square(30, random)
    for n, m in ((2, 50_000), (5, 50_000), (50_000, 5), (200, 5000)):
        yield (
            f"{n} x {m}, random costs",
            np.full(n, 1 / n),
            np.full(m, 1 / m),
            random.random((n, m)),
        )
    a, b = (np.loadtxt(folder / f"data32_100{i}.csv", delimiter=",").ravel() for i in (1, 2))
    pixels = np.indices((32, 32)).reshape(2, -1).T
    yield "DOTmark", a / a.sum(), b / b.sum(), cdist(pixels, pixels, "sqeuclidean")


def time_emd(folder):
    emd(None, None, np.eye(200))  # Compile, since small problems would otherwise run in Python.
    for name, a, b, cost in exact_problems(folder):
        emd(a, b, cost)
        (ours, theirs), (plan, reference) = race(
            [
                lambda a=a, b=b, cost=cost: emd(a, b, cost).plan,
                partial(ot.emd, a, b, cost, numItermax=10**9),
            ],
            repeats=501 if cost.size < 10_000 else 5,
        )
        gap = abs(np.vdot(plan, cost) / np.vdot(reference, cost) - 1)
        print(
            f"emd, {name}: {ours * 1e3:.3g} ms, POT {theirs * 1e3:.4g} ms, "
            f"ratio {theirs / ours:.1f}, costs differ by {gap:.0e}"
        )


def time_points():
    random = np.random.default_rng(0)
    emd_points(*random.random((2, 2500, 2)))  # Compile.
    for n, d, metric in [
        (10_000, 2, "euclidean"),
        (20_000, 2, "euclidean"),
        (10_000, 2, "sqeuclidean"),
        (10_000, 10, "euclidean"),
    ]:
        x, y = random.normal(size=(2, n, d))
        (seconds,), _ = race([partial(emd_points, x, y + 1, metric=metric)], 1)
        print(f"emd_points, {n} shifted points, {d} dimensions, {metric}: {seconds:.2f} s")


def time_histograms():
    """One histogram against 200, pair by pair, and in POT's one call for all of them."""

    def loop(solve, a, others, cost, epsilon):
        return [solve(a, b, cost, epsilon) for b in others]

    warnings.simplefilter("ignore")  # POT may run out of iterations, which only saves it time.
    for side in (4, 8, 16):
        pixels = np.indices((side, side)).reshape(2, -1).T
        cost = cdist(pixels, pixels, "sqeuclidean") / (2 * (side - 1) ** 2)
        a, *others = np.random.default_rng(0).dirichlet(np.ones(side**2), size=201)
        for epsilon in (1, 0.1, 0.01):
            loops = [partial(loop, f, a, others, cost, epsilon) for f in (sinkhorn, ot.sinkhorn)]
            batch = partial(ot.sinkhorn, a, np.transpose(others), cost, epsilon)
            ours, theirs, at_once = 1e3 * race([*loops, batch], 3)[0]
            print(
                f"sinkhorn, {side**2} bins, epsilon {epsilon}: {ours:.0f} ms, POT {theirs:.0f} ms, "
                f"ratio {theirs / ours:.1f}; POT at once, for costs alone, {at_once:.1f} ms"
            )


def run_peer(method, weights, cost, epsilon, threshold, answers):
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    plan = ot.sinkhorn(
        weights, weights, cost, epsilon, method=method, numItermax=10**7, stopThr=threshold
    )
    seconds = time.perf_counter() - start
    error = np.abs(plan.sum(axis=0) - weights).sum() + np.abs(plan.sum(axis=1) - weights).sum()
    answers.put((seconds, error, np.vdot(plan, cost)))


def capped_peer(*arguments):
    context = multiprocessing.get_context("spawn")
    answers = context.Queue()
    process = context.Process(target=run_peer, args=(*arguments, answers))
    process.start()
    process.join(PEER_SECONDS + 3)  # three to start
    if process.is_alive():
        process.terminate()
        return None
    return answers.get(timeout=1)


def time_sinkhorn():
    weights, cost = np.full(1000, 1e-3), square(1000, np.random.default_rng(0))
    epsilon, tol = 1e-3 * cost.max(), 1e-9
    (ours,), (result,) = race([partial(sinkhorn, weights, weights, cost, epsilon, tol=tol)], 5)
    print(f"sinkhorn, epsilon 1e-3: {ours:.3f} s, {result.n_iter} iterations, cost {result.cost}")
    for method in ("sinkhorn", "sinkhorn_log", "sinkhorn_stabilized", "sinkhorn_epsilon_scaling"):
        # POT bounds the L2 error. This threshold gives about the same L1 error as tol.
        peer = capped_peer(method, weights, cost, epsilon, tol / 25)
        if peer is None:
            print(f"  POT {method}: stopped after {PEER_SECONDS} s")
        else:
            seconds, error, work = peer
            print(
                f"  POT {method}: {seconds:.2f} s, ratio {seconds / ours:.1f}, "
                f"marginal error {error:.1e}, cost {work}"
            )

    epsilon /= 10
    (ours,), (result,) = race([partial(sinkhorn, weights, weights, cost, epsilon, tol=tol)], 3)
    print(f"sinkhorn, epsilon 1e-4: {ours:.3f} s, {result.n_iter} iterations, cost {result.cost}")
    reference, steps = log_domain_reference(weights, cost, epsilon, tol)
    print(
        f"  reference: {steps} plain steps, L1 distance {np.abs(reference - result.plan).sum():.1e}"
    )


def log_domain_reference(weights, cost, epsilon, tol):
    """Plain Sinkhorn from zero: a step in the log domain, then many on the entries that matter."""
    logs, steps = -cost / epsilon, 0
    while True:
        logs += np.log(weights)[:, None] - logsumexp(logs, axis=1, keepdims=True)
        logs += np.log(weights) - logsumexp(logs, axis=0)
        plan = np.exp(logs)
        if np.abs(plan.sum(axis=1) - weights).sum() < tol:
            return plan, steps
        kernel, v = sparse.csr_array(plan * (logs > -50)), np.ones(len(weights))
        transposed, count = kernel.T.tocsr(), min(10 + steps // 4, 2000)
        for _ in range(count):
            v = weights / (transposed @ (weights / (kernel @ v)))
        logs, steps = logs + np.log(v), steps + count + 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dotmark", type=Path)
    parser.add_argument("parts", nargs="*")
    options = parser.parse_args()
    parts = {
        "emd": partial(time_emd, options.dotmark),
        "points": time_points,
        "sinkhorn": time_sinkhorn,
        "histograms": time_histograms,
    }
    print("POT", ot.__version__)
    for part in options.parts or parts:
        parts[part]()
