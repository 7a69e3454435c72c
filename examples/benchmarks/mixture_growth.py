"""Time and memory of the mixtures as the rows grow, and on a memory map of 4 GB.

python examples/benchmarks/mixture_growth.py [rows] [components] [memmap]

Memory is the peak that tracemalloc sees beyond the input: numpy's arrays, and the kernels'.
"""

import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from common import Table, clustered, timed
from sklearn.base import clone

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture

MODELS = {
    "GaussianMixture(16)": GaussianMixture(16, max_iter=3, tol=0, random_state=0),
    "StudentMixture(16)": StudentMixture(16, max_iter=3, tol=0, random_state=0),
    "DeepGaussianMixture((4, 2))": DeepGaussianMixture(max_iter=3, tol=0, random_state=0),
}


def measured(function):
    tracemalloc.start()
    seconds = timed(function)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def rows():
    X = clustered(2_000_000, 8, 16)
    table = Table("8 columns", "work", "200,000 rows", "2,000,000 rows")
    for name, model in MODELS.items():
        model.fit(X[:50_000]).score_samples(X[:50_000])
        for work in (model.fit, model.score_samples):
            cells = [measured(lambda n=n, f=work: f(X[:n])) for n in (len(X) // 10, len(X))]
            table.add(name, work.__name__, *cells)


def components():
    X = clustered(1_000_000, 3, 16)
    table = Table("1,000,000 x 3", "fit of 3 iterations", "score_samples")
    for k in (100, 1000):
        model = GaussianMixture(k, max_iter=3, tol=0, random_state=0)
        clone(model).fit(X[:5000])
        cells = [measured(lambda f=f: f(X)) for f in (model.fit, model.score_samples)]
        table.add(f"{k} components", *cells)


def memmap():
    table, piece = Table("32,000,000 x 32 float32", "fit of 1 iteration"), clustered(250_000, 32, 8)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.bin"
        with path.open("wb") as file:
            for _ in range(128):
                piece.astype(np.float32).tofile(file)
        X = np.memmap(path, np.float32, "r").reshape(-1, 32)
        for name, model in MODELS.items():
            model = clone(model).set_params(max_iter=1).fit(X[:50_000])
            table.add(name, measured(lambda m=model: m.fit(X)))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["rows", "components", "memmap"]:
        {f.__name__: f for f in (rows, components, memmap)}[part]()
