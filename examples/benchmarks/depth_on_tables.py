"""The default deep model beside the flat one, and what the prior saves, on real tables.

python examples/benchmarks/depth_on_tables.py DATA clusters|density|cliff|prior
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import Table
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture

MOST_ROWS = 9000
FLAT_SIZES = [2, 4, 8, 16, 32, 64, 128, 256]
# The layer sizes and the diagonals, each with 4 scales.
DEEP_SIZES = [((1,), 32), ((4,), 32), ((16,), 8), ((32, 4), 1), ((128, 2), 1)]


def tables(data):
    """Each table's name, rows and classes, shuffled and cut to `MOST_ROWS`."""
    for path in sorted((Path(data) / "tables").glob("*.csv")):
        frame = pd.read_csv(path).sample(frac=1, random_state=0)[:MOST_ROWS]
        yield path.stem, frame.iloc[:, :-1].to_numpy(float), pd.factorize(frame["label"])[0]


def clusters(data):
    table, rows = Table("table", "flat ARI", "deep ARI", "flat, s", "deep, times that"), []
    for name, X, y in tables(data):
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


def _best(models, rows):
    """The best on the validation rows, and the time of all. It stops at two losses in a row."""
    began, scored = time.process_time(), []
    for model in models:
        scored.append(
            (model.set_params(random_state=0).fit(rows["train"]).score(rows["validation"]), model)
        )
        if len(scored) > 2 and scored[-3][0] > max(scored[-2][0], scored[-1][0]):
            break
    return *max(scored, key=lambda pair: pair[0]), time.process_time() - began


def density(data):
    table = Table("table", "flat", "test nats", "seconds", "deep", "gain", "seconds")
    for path in sorted((Path(data) / "density").glob("*.npz")):
        rows = dict(np.load(path))
        flats = [_best(map(kind, FLAT_SIZES), rows) for kind in (GaussianMixture, StudentMixture)]
        flat = max(flats, key=lambda result: result[0])[1]
        deeps = (DeepGaussianMixture(sizes, n_diagonals=n, n_scales=4) for sizes, n in DEEP_SIZES)
        _, deep, seconds = _best(deeps, rows)
        score = flat.score(rows["test"])
        table.add(
            path.stem,
            f"{type(flat).__name__}({flat.n_components})",
            f"{score:.2f}",
            f"{flats[0][2] + flats[1][2]:.0f}",
            f"{deep.layer_sizes}, {deep.n_diagonals}",
            f"{deep.score(rows['test']) - score:+.2f}",
            f"{seconds:.0f}",
        )


def cliff(data):
    table = Table("table", "layer sizes", "auto", "soft", "coordinate", "seconds of each")
    for name, sizes in [("diamonds", (32, 4)), ("diamonds", (33, 4)), ("cover", (128, 2))]:
        rows, scores, times = np.load(Path(data) / "density" / f"{name}.npz"), [], []
        for assignment in ("auto", "soft", "coordinate"):
            began = time.process_time()
            model = DeepGaussianMixture(sizes, assignment=assignment, random_state=0)
            scores.append(f"{model.fit(rows['train']).score(rows['test']):.2f}")
            times.append(f"{time.process_time() - began:.0f}")
        table.add(name, sizes, *scores, ", ".join(times))


def prior(data):
    """Five components on the even ones of each table's first 200 rows, scored on the odd ones."""
    table = Table("table", "no prior", "default", "deep (5, 2)", "BIC's size: no prior", "default")
    for name in ("iris", "wine13", "olive", "vehicle", "wdbc"):
        X = pd.read_csv(Path(data) / "tables" / f"{name}.csv").iloc[:200, :-1].to_numpy(float)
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
    threadpool_limits(1)
    for part in sys.argv[2:]:
        {"clusters": clusters, "density": density, "cliff": cliff, "prior": prior}[part](
            sys.argv[1]
        )
