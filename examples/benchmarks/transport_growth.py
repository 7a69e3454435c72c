"""Time and memory of the transport solvers at a usual size and at ten times that, and compile time.

    python examples/benchmarks/transport_growth.py

Memory is the peak of what a call allocates, beyond its input, as tracemalloc sees it.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from deepmix.transport import WMDNeighbors, emd, emd_points, sinkhorn

random = np.random.default_rng(0)

FIRST_CALLS = """
import time
import numpy as np
from deepmix.transport import WMDNeighbors, emd, emd_points
costs = np.random.default_rng(0).random((300, 300))
for name, call in {
    "emd": lambda: (emd(None, None, costs), emd(None, None, costs[:9, :9])),
    "neighbours": lambda: WMDNeighbors({"a": [0, 1]}, 1).fit(["a"]).kneighbors(["a"]),
    "points": lambda: emd_points(*np.random.default_rng(0).random((2, 2100, 2))),
}.items():
    start = time.perf_counter()
    call()
    print(f"{name} {time.perf_counter() - start:.2f} s", end="; ")
"""


def matrix(n):
    return cdist(*random.random((2, n, 2)), "sqeuclidean")


def exact(n):
    return partial(emd, None, None, matrix(n))


def points(n, metric="sqeuclidean"):
    return partial(emd_points, *random.random((2, n, 2)), metric=metric)


def entropic(n):
    cost = matrix(n)
    return partial(sinkhorn, None, None, cost, 1e-3 * cost.max())


def neighbours(n):
    """Index n documents of 60 words, on 50 topics, over 10 n words, and answer 50 queries."""
    topics = random.normal(size=(50, 100))
    vectors = dict(enumerate(np.tile(topics, (n // 5, 1)) + random.normal(size=(10 * n, 100))))

    def document():
        own = random.random(60) < 0.5
        subjects = np.where(own, random.integers(50), random.integers(50, size=60))
        return (50 * (random.zipf(1.3, 60) % (n // 5)) + subjects).tolist()

    corpus, queries = [document() for _ in range(n)], [document() for _ in range(50)]
    return lambda: WMDNeighbors(vectors).fit(corpus).kneighbors(queries)


def measure(call):
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.3g} s, {peak / 1e6:.1f} MB"


if __name__ == "__main__":
    for name, problem, n in (
        ("emd", exact, 1000),
        ("emd_points", points, 2000),
        ("emd_points, Euclidean", partial(points, metric="euclidean"), 2000),
        ("sinkhorn", entropic, 500),
        ("WMDNeighbors", neighbours, 1000),
    ):
        problem(n)()  # loads the kernels
        for size in (n, 10 * n):
            print(f"{name}, {size}: {measure(problem(size))}", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        for state in ("compiling", "cached"):
            print(f"\nfirst calls, {state}: ", end="", flush=True)
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", FIRST_CALLS], env=environment, check=True)
    print()
