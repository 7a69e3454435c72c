"""GaussianMixture beside scikit-learn's, and beside torchgmm and gmmx where they are installed.

python examples/benchmarks/mixture_speed.py DATA [iteration] [fit] [small] [missing] [peers]
    [converge] [wide] [first_call]

`quick_fit` is `fit` with most of scikit-learn's time estimated, which saves about ten minutes.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
from common import Table, clustered, photographs, split, timed
from sklearn import mixture
from sklearn.datasets import load_iris

from deepmix import GaussianMixture
from deepmix.patches import sample_patches

ITERATIONS = 3


def workloads(data):
    """Name, rows, held-out rows, components and covariance type."""
    train, held_out = split(photographs(data))
    patches = [sample_patches(images, 100_000, random_state=0) for images in (train, held_out)]
    yield "100,000 x 63, 64 full", *patches, 64, "full"
    yield "1,000,000 x 8, 16 full", *np.split(clustered(1_100_000, 8, 16), [1_000_000]), 16, "full"
    yield "200,000 x 39, 256 diag", clustered(200_000, 39, 64), None, 256, "diag"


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


def per_iteration(fit, repeats, extra=ITERATIONS):
    """The time of an iteration alone: a longer fit less a fit of one iteration."""
    short, model = timed(lambda: fit(1), repeats)
    return (timed(lambda: fit(1 + extra), repeats)[0] - short) / extra, model


def peak(dtype):
    A = np.ones((2000, 2000), dtype)
    return 2 * 2000**3 / timed(lambda: A @ A, 4)[0]


def iteration(data):
    table = Table(
        *["work", "type", "iteration, s", "scikit-learn", "ratio", "score_samples, s"],
        *["scikit-learn", "ratio", "share of peak", "scores off by, against ours in float64"],
    )
    for name, rows, _, k, kind in workloads(data):
        start, d = common_start(rows, k, kind), rows.shape[1]
        products = (d + 1) * (d + 2) // 2 if kind == "full" else 2 * d + 1
        for dtype in (np.float64, np.float32):
            X, results = rows.astype(dtype), []
            typed = {n: v.astype(dtype) if n.endswith("init") else v for n, v in start.items()}
            for maker, settings, repeats, extra in [
                (GaussianMixture, start, 2, 5),
                (mixture.GaussianMixture, typed, 2, ITERATIONS),
            ]:
                step, model = per_iteration(
                    lambda n, m=maker, s=settings, X=X: m(max_iter=n, **s).fit(X), repeats, extra
                )
                results.append(
                    (step, *timed(lambda m=model, X=X: m.score_samples(X), 2 * repeats - 1))
                )
            (step, score, ours), (their_step, their_score, theirs) = results
            if dtype is np.float64:
                reference = ours
            table.add(
                *[name, dtype.__name__, f"{step:.3f}", f"{their_step:.2f}"],
                *[f"{their_step / step:.1f}", f"{score:.3f}", f"{their_score:.2f}"],
                f"{their_score / score:.1f}",
                f"{2 * len(X) * k * products / score / peak(dtype):.0%}",
                ", ".join(f"{np.abs(scores - reference).max():.0e}" for scores in (ours, theirs)),
            )


def their_fit(k, X, limit):
    """Seconds, iterations and the model of scikit-learn's default fit.

    Past ``limit`` iterations the time is an estimate: deepmix, whose iterations are the same,
    finishes the fit, and each of its iterations is charged at scikit-learn's measured rate.
    """
    model = mixture.GaussianMixture(k, max_iter=limit, warm_start=True, random_state=0)
    seconds, done = timed(lambda: model.fit(X))[0], model.n_iter_
    if model.converged_ or limit == 100:
        return seconds, done, model
    rest = GaussianMixture(
        k,
        weights_init=model.weights_,
        means_init=model.means_,
        precisions_init=model.precisions_,
        reg_covar=1e-6,
        max_iter=100 - done,
    ).fit(X)
    rate = timed(lambda: model.set_params(max_iter=4).fit(X))[0] / 5  # It adds a last E-step.
    return seconds + rate * rest.n_iter_, done + rest.n_iter_, rest


def fit(data, limit=100):
    table = Table("work", "fit, s", "scikit-learn", "ratio", "held-out nats", "scikit-learn")
    for name, X, held_out, k, _ in workloads(data):
        if held_out is not None:
            GaussianMixture(k, max_iter=1).fit(X)
            ours, a = timed(lambda k=k, X=X: GaussianMixture(k, random_state=0).fit(X))
            theirs, n_iter, b = their_fit(k, X, limit)
            mark = ", estimated" if n_iter > limit else ""
            times = [f"{ours:.1f} ({a.n_iter_} iterations)", f"{theirs:.1f} ({n_iter}{mark})"]
            scores = [f"{model.score(held_out):.4f}" for model in (a, b)]
            table.add(name, *times, f"{theirs / ours:.1f}", *scores)


def quick_fit(data):
    fit(data, limit=5)


def small(_):
    table, X = (
        Table("work", "deepmix, ms", "scikit-learn", "our time over theirs"),
        load_iris().data,
    )
    ours, theirs = (
        timed(lambda m=maker: [m(3, random_state=seed).fit(X) for seed in range(20)], 5)[0] / 20
        for maker in (GaussianMixture, mixture.GaussianMixture)
    )
    table.add("fit 150 x 4", f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{ours / theirs:.2f}")
    ours, theirs = (
        timed(lambda m=model: [m.score_samples(X[:1]) for _ in range(200)], 9)[0] / 200
        for model in (GaussianMixture(3).fit(X), mixture.GaussianMixture(3).fit(X))
    )
    table.add("score one row", f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", f"{ours / theirs:.2f}")
    ours, theirs = (
        timed(lambda m=name: subprocess.run([sys.executable, "-c", f"import {m}"], check=True), 4)[
            0
        ]
        for name in ("deepmix", "sklearn.mixture")
    )
    table.add("import", f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{ours / theirs:.2f}")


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


def wide(_):
    table = Table("five iterations and the start", "deepmix, s", "scikit-learn", "ratio")
    for n, d, k, kind in [
        (60, 2000, 3, "full"),
        (60, 20_000, 3, "diag"),
        (25_000, 384, 12, "full"),
    ]:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(n, d)) + rng.normal(size=(k, d))[rng.integers(k, size=n)] * 3 / d**0.5
        settings = {"covariance_type": kind, "max_iter": 5, "tol": 0, "random_state": 0}
        with warnings.catch_warnings(action="ignore"):  # So few rows do not determine a covariance.
            ours, theirs = (
                timed(partial(maker(k, **settings).fit, X), 2)[0]
                for maker in (GaussianMixture, mixture.GaussianMixture)
            )
        table.add(
            f"{n:,} x {d:,}, {k} {kind}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"
        )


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


def peers(data):
    from mixture_peers import PEERS

    table = Table("work", "peer", "its iteration, s", "ratio", "difference of mean scores")
    for name, X, _, k, kind in workloads(data):
        start = common_start(X, k, kind)
        ours, model = per_iteration(
            lambda n, s=start, X=X: GaussianMixture(max_iter=n, **s).fit(X), 1, 4
        )
        first = GaussianMixture(max_iter=0, **start).fit(X)
        for peer, run in PEERS.items():
            try:
                step, score = run(first, X)
            except (ImportError, MemoryError, RuntimeError) as error:
                table.add(name, peer, str(error).splitlines()[0][:60], "", "")
            else:
                gap = abs(score - model.score(X))
                table.add(name, peer, f"{step:.2f}", f"{step / ours:.1f}", f"{gap:.0e}")


if __name__ == "__main__":
    every = iteration, fit, quick_fit, small, missing, peers, converge, wide, first_call
    parts = {f.__name__: f for f in every}
    for part in sys.argv[2:] or ["iteration", "fit", "small", "missing", "peers"]:
        parts[part](sys.argv[1])
