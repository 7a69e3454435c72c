"""What depth gains on real tables, and that a larger Deep GMM is never worse than a smaller one.

python examples/benchmarks/depth.py DATA flat|parts|warm|best|coordinate|clusters|prior ...

Parts that run together share their fits. Times are CPU seconds on one thread.
"""

import argparse
import time
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import Table, photographs
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.patches import sample_patches

MOST_ROWS = 9000
FLAT_SIZES = [2, 4, 8, 16, 32, 64, 128, 256]
PARTS = {
    "8 diagonals": ((), 8),
    "32 diagonals": ((), 32),
    "lower 2": ((2,), 1),
    "lower 4": ((4,), 1),
}
GRID = [1, 2, 4, 8, 32, 128]  # the top layers of the guide's grid


@cache
def rows_of(name):
    return dict(np.load(OPTIONS.data / "density" / f"{name}.npz"))


def fit(model, X):
    began = time.process_time()
    model.fit(X)
    model.seconds = time.process_time() - began
    return model


@cache
def flat_fit(name, kind, k):
    return fit(kind(k, random_state=0), rows_of(name)["train"])


@cache
def deep_fit(name, sizes, n_diagonals=1, n_scales=4):
    settings = {"n_diagonals": n_diagonals, "n_scales": n_scales}
    return fit(DeepGaussianMixture(sizes, random_state=0, **settings), rows_of(name)["train"])


def grown(name, parent, sizes, n_diagonals=1):
    model = deepcopy(parent).set_params(layer_sizes=sizes, n_diagonals=n_diagonals, warm_start=True)
    return fit(model, rows_of(name)["train"])


def scores(name, model):
    return np.array([model.score(rows_of(name)[part]) for part in ("train", "test")])


def gains(name, model, other):
    return "{:+.2f}, {:+.2f}".format(*scores(name, model) - scores(name, other))


def cases():
    return [(name, k) for name in OPTIONS.tables for k in OPTIONS.tops]


def flat():
    """One layer with one scale, less `GaussianMixture`: the training and the test score."""
    table = Table("table", "top", "cold", "grown from a quarter")
    for name, k in cases():
        other, quarter = flat_fit(name, GaussianMixture, k), deep_fit(name, (k // 4,), 1, 1)
        models = deep_fit(name, (k,), 1, 1), grown(name, quarter, (k,))
        table.add(name, k, *(gains(name, model, other) for model in models))


def parts(warm_start=False):
    """What each part adds to the training and the test score of one layer."""
    table = Table("table", "top", "one layer", *PARTS, "seconds")
    for name, k in cases():
        parent = deep_fit(name, (k,))
        models = [
            grown(name, parent, (k, *lower), n) if warm_start else deep_fit(name, (k, *lower), n)
            for lower, n in PARTS.values()
        ]
        cells = [gains(name, model, parent) for model in models]
        seconds = ", ".join(f"{model.seconds:.0f}" for model in [parent, *models])
        table.add(name, k, "{:.2f}, {:.2f}".format(*scores(name, parent)), *cells, seconds)


def warm():
    parts(warm_start=True)


def _best(name, models):
    """The best on the validation rows, and the time of all. It stops at two losses in a row."""
    scored = []
    for model in models:
        scored.append((model.score(rows_of(name)["validation"]), model))
        if len(scored) > 2 and scored[-3][0] > max(scored[-2][0], scored[-1][0]):
            break
    return max(scored, key=lambda pair: pair[0])[1], sum(model.seconds for _, model in scored)


def best():
    table = Table("table", "flat", "test nats", "seconds", "deep", "gain", "seconds")
    for name in OPTIONS.tables:
        kinds = GaussianMixture, StudentMixture
        flats = [_best(name, (flat_fit(name, kind, k) for k in FLAT_SIZES)) for kind in kinds]
        other = _best(name, [model for model, _ in flats])[0]
        n, d = rows_of(name)["train"].shape
        deep, seconds = _best(name, (deep_fit(name, (k,), 32) for k in GRID if 10 * k * d <= n))
        table.add(
            name,
            f"{type(other).__name__}({other.n_components})",
            f"{scores(name, other)[1]:.2f}",
            f"{flats[0][1] + flats[1][1]:.0f}",
            deep.layer_sizes,
            f"{scores(name, deep)[1] - scores(name, other)[1]:+.2f}",
            f"{seconds:.0f}",
        )


def coordinate():
    """The test score and the seconds of 20 iterations after growth, as the lower paths multiply."""
    train, test = (
        sample_patches(photographs(OPTIONS.data, part), 8000, patch_size=4, random_state=0)
        for part in ("train", "test")
    )
    train, methods = train.astype(np.float32), ("auto", "soft", "hard", "coordinate")
    parent = DeepGaussianMixture((8,), warm_start=True, random_state=0).fit(train)
    table = Table("layer sizes", *methods)
    for sizes in [(8, 4), (8, 6, 6), (8, 8, 8, 8)]:
        start = deepcopy(parent).set_params(layer_sizes=sizes, max_iter=0).fit(train)
        start.set_params(max_iter=20, m_step_max_iter=5)
        models = [fit(deepcopy(start).set_params(assignment=name), train) for name in methods]
        table.add(sizes, *(f"{m.score(test):.2f} in {m.seconds:.1f} s" for m in models))


def tables():
    """Each table's name, rows and classes, shuffled and cut to `MOST_ROWS`."""
    for path in sorted((OPTIONS.data / "tables").glob("*.csv")):
        frame = pd.read_csv(path).sample(frac=1, random_state=0)[:MOST_ROWS]
        yield path.stem, frame.iloc[:, :-1].to_numpy(float), pd.factorize(frame["label"])[0]


def clusters():
    table, rows = Table("table", "flat ARI", "deep ARI", "flat, s", "deep, times that"), []
    for name, X, y in tables():
        k, row = int(y.max()) + 1, []
        for model in GaussianMixture(k), DeepGaussianMixture((k, 2), label_layer=0):
            if not rows:
                model.fit(X[:600]).fit(np.tile(X, (40, 1)))  # Load the kernels.
            began = time.process_time()
            model.set_params(random_state=0).fit(X)
            row += [time.process_time() - began, adjusted_rand_score(y, model.predict(X))]
        rows.append([row[1], row[3], row[0], row[2] / row[0]])
        table.add(name, *(f"{value:.2f}" for value in rows[-1]))
    table.add("mean", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))


def prior():
    """Five components on the even ones of each table's first 200 rows, scored on the odd ones."""
    table = Table("table", "no prior", "default", "deep (5, 2)", "BIC's size: no prior", "default")
    for name in ("iris", "wine13", "olive", "vehicle", "wdbc"):
        X = pd.read_csv(OPTIONS.data / "tables" / f"{name}.csv").iloc[:200, :-1].to_numpy(float)
        train, test, scores, sizes = X[::2], X[1::2], [], []
        for strength in (0, "auto"):
            models = [
                GaussianMixture(k, prior_strength=strength, random_state=0) for k in range(1, 10)
            ]
            sizes.append(1 + np.argmin([model.fit(train).bic(train) for model in models]))
            scores.append(models[4].score(test))
        scores.append(DeepGaussianMixture((5, 2), random_state=0).fit(train).score(test))
        table.add(name, *(f"{score:.1f}" for score in scores), *sizes)


if __name__ == "__main__":
    known = {f.__name__: f for f in (flat, parts, warm, best, coordinate, clusters, prior)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=known)
    parser.add_argument("--tables", nargs="+", help="of DATA/density; by default all")
    parser.add_argument("--tops", nargs="+", type=int, default=[8, 32, 128])
    OPTIONS = parser.parse_args()
    OPTIONS.tables = OPTIONS.tables or sorted(p.stem for p in OPTIONS.data.glob("density/*.npz"))
    threadpool_limits(1)
    for part in OPTIONS.parts:
        known[part]()
