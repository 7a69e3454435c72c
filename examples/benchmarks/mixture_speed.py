"""The parts of a fit beside scikit-learn's. whole_fits.py times whole ones.

python examples/benchmarks/mixture_speed.py DATA [first_call] [converge] [missing] [factors]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from common import Table, clustered, photographs, timed
from sklearn import mixture

from deepmix import FactorMixture, GaussianMixture
from deepmix.patches import sample_patches


def common_start(X, k, kind):
    first = GaussianMixture(k, covariance_type=kind, max_iter=3, reg_covar=1e-6, random_state=0)
    first.fit(X)
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": first.weights_,
        "means_init": first.means_,
        "precisions_init": first.precisions_,
        "reg_covar": 1e-6,
        "tol": 0,
    }


def per_iteration(fit, repeats, extra):
    """The time of an iteration alone: a longer fit less a fit of one iteration."""
    short, model = timed(lambda: fit(1), repeats)
    return (timed(lambda: fit(1 + extra), repeats)[0] - short) / extra, model


FIRST_CALLS = """
import numpy as np, deepmix
from sklearn.datasets import load_iris
from deepmix.transport import compare_mixtures, emd
X, rng = load_iris().data, np.random.default_rng(0)
emd(None, None, rng.random((10, 10)))
flat = deepmix.GaussianMixture(3).fit(np.where(rng.random(X.shape) < 0.1, np.nan, X))
compare_mixtures(flat, deepmix.DeepGaussianMixture().fit(X))
"""


def first_call(_):
    def cold(code):
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"NUMBA_CACHE_DIR": empty}
            subprocess.run([sys.executable, "-c", code], check=True, env=environment)

    ours, theirs = (
        timed(lambda c=c: cold(c), 4)[0] for c in (FIRST_CALLS, "import sklearn.mixture")
    )
    table = Table("four small jobs, s", "import of scikit-learn", "ratio")
    table.add(f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}")


def converge(_):
    """Three clusters of random shapes, whose centres are 1.2 deviations apart."""
    header = ["default, nats short", "scikit-learn", "tol=1e-8, s", "scikit-learn", "ratio"]
    table = Table("seed", *header)
    for seed in range(8):
        rng, centres = np.random.default_rng(seed), np.array([[0, 0], [1.2, 0], [0.6, 1.04]])
        labels, shapes = rng.integers(3, size=20_000), np.eye(2) + rng.normal(0, 0.3, (3, 2, 2))
        X = np.einsum("nij,nj->ni", shapes[labels], rng.normal(size=(20_000, 2))) + centres[labels]
        makers = GaussianMixture, mixture.GaussianMixture
        (ours, a), (theirs, b) = (
            timed(partial(m(3, tol=1e-8, max_iter=10_000, random_state=0).fit, X)) for m in makers
        )
        best = max(a.score(X), b.score(X))
        short = [f"{best - m(3, random_state=0).fit(X).score(X):.4f}" for m in makers]
        table.add(seed, *short, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.0f}")


def missing(_):
    table = Table("100,000 x 10", "complete, ms", "10% missing", "ratio")
    for k, kind in [(3, "full"), (8, "full"), (32, "full"), (8, "diag")]:
        X = clustered(100_000, 10, k)
        gaps = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
        start = common_start(X, k, kind)
        whole, holed = (
            per_iteration(lambda n, s=start, X=X: GaussianMixture(max_iter=n, **s).fit(X), 3, 10)[0]
            for X in (X, gaps)
        )
        table.add(f"{k} {kind}", f"{whole * 1e3:.1f}", f"{holed * 1e3:.1f}", f"{holed / whole:.1f}")


def factors(data):
    X = sample_patches(photographs(data), 50_000, random_state=0)
    model = FactorMixture(256, 5, tol=0, random_state=0)
    seconds = per_iteration(lambda n: model.set_params(max_iter=n).fit(X), 2, 4)[0]
    Table("work", "an iteration, s").add("50,000 x 63, 256 of 5 factors", f"{seconds:.2f}")


if __name__ == "__main__":
    parts = {f.__name__: f for f in (first_call, converge, missing, factors)}
    for part in sys.argv[2:] or parts:
        parts[part](sys.argv[1])
