"""The default deep model beside the flat one, and what the prior saves, on real tables.

python examples/benchmarks/depth_on_tables.py DATA clusters|density|prior
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import Table
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from deepmix import DeepGaussianMixture, GaussianMixture

MOST_ROWS = 9000
FLAT_SIZES = [1, 2, 4, 8, 16]
DEEP_SIZES = [(1,), (2,), (4,), (2, 2), (4, 2), (8, 2), (16, 2)]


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


def dequantised(X):
    """Noise of one rounding step, without which a spike on a common value decides the score."""
    steps = [np.diff(np.unique(column)).min() for column in X.T if np.ptp(column)]
    X = X[:, np.ptp(X, axis=0) > 0]
    return X + steps * np.random.default_rng(0).random(X.shape)


def density(data):
    """Sizes are chosen on a fifth of the rows, and scored on another fifth."""
    table, gains = Table("table", "flat size", "nats", "layer sizes", "gain"), []
    for name, X, _ in tables(data):
        test, choose, train = np.split(dequantised(X), [len(X) // 5, 2 * len(X) // 5])
        flat, deep = (
            max(
                (kind(size, random_state=0).fit(train) for size in sizes),
                key=lambda m: m.score(choose),
            )
            for kind, sizes in [(GaussianMixture, FLAT_SIZES), (DeepGaussianMixture, DEEP_SIZES)]
        )
        gains.append(deep.score(test) - flat.score(test))
        table.add(
            name,
            flat.n_components,
            f"{flat.score(test):.2f}",
            deep.layer_sizes,
            f"{gains[-1]:+.2f}",
        )
    table.add("mean", "", "", "", f"{np.mean(gains):+.2f}")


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
        {"clusters": clusters, "density": density, "prior": prior}[part](sys.argv[1])
