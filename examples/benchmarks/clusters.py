"""`MixtureClustering`, the bootstrap and the likelihood ratio test.

    python examples/benchmarks/clusters.py DATA PART ...

The parts are shapes, cytometry, tables, embeddings, growth, coverage and errors.
Rows with the label 0 are left out of an ARI, and the best row of labels counts.
"errors" needs R with the package mclust.
"""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from common import Table
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from tables import SMALL, read, spent
from threadpoolctl import threadpool_limits

from deepmix import (
    FactorMixture,
    GaussianMixture,
    MixtureClustering,
    MixtureSearch,
    bootstrap,
    likelihood_ratio_test,
)

MCLUST = """
suppressMessages(library(mclust)); set.seed(0)
X <- read.csv("stdin"); model <- Mclust(X, 3, "VVV", verbose = FALSE)
spent <- system.time(errors <- summary(MclustBootstrap(model, 200, verbose = FALSE), "se"))
cat(spent[["user.self"]], errors$mean[, order(model$parameters$mean[1, ])])
"""


def _ari(labels, found):
    return adjusted_rand_score(labels[labels > 0], found[labels > 0])


def _suite(folder, told):
    table, rows = Table("problem", "told", "not told", "HDBSCAN", "seconds"), []
    for path in sorted(folder.glob("*.npz")):
        X, truths = np.load(path)["X"].astype(float), np.atleast_2d(np.load(path)["labels"])
        seconds, free = spent(MixtureClustering(random_state=0).fit_predict, X)
        peer = HDBSCAN(max(5, len(X) // 100), copy=True).fit_predict(X)
        given = [
            _ari(labels, MixtureClustering(len(set(labels) - {0}), random_state=0).fit_predict(X))
            for labels in truths[: len(truths) * told]
        ]
        others = (max(_ari(labels, found) for labels in truths) for found in (free, peer))
        rows.append([max(given, default=np.nan), *others, seconds])
        table.add(path.stem, *(f"{value:.3f}" for value in rows[-1]))
    table.add("all", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))


def shapes(data):
    _suite(data / "shapes", told=True)


def cytometry(data):
    _suite(data / "cytometry", told=False)


def tables(data):
    table, rows = Table("table", "told", "not told"), []
    for name in SMALL:
        X, y = read(data / "tables" / f"{name}.csv")
        models = (MixtureClustering(k, random_state=0) for k in (y.max() + 1, None))
        rows.append([adjusted_rand_score(y, model.fit_predict(X)) for model in models])
        table.add(name, *(f"{value:.3f}" for value in rows[-1]))
    table.add("all", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))


def embeddings(data):
    """Each is told the number of classes. The second fit is timed, so no kernel is loaded then."""
    file, table = np.load(data / "embeddings.npz"), Table("model", "ARI", "seconds")
    X, y = file["X"], file["labels"]
    for kind in (FactorMixture, MixtureSearch, MixtureClustering, GaussianMixture, KMeans):
        model = kind(len(set(y)), random_state=0).fit(X)
        seconds, found = spent(model.fit_predict, X)
        table.add(kind.__name__, f"{adjusted_rand_score(y, found):.3f}", f"{seconds:.1f}")


def growth(data):
    table = Table("blobs", "seconds", "peak MB")
    for n, d in [(10_000, 2), (1_000_000, 10)]:
        X = make_blobs(n, d, centers=5, random_state=0)[0]
        tracemalloc.start()
        seconds = spent(MixtureClustering(random_state=0).fit, X)[0]
        table.add(
            f"{n:,} x {d}", f"{seconds:.0f}", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}"
        )
        tracemalloc.stop()


def coverage(data, n_tables=60):
    """Two Gaussians 4 deviations apart, on 400 rows; and one Gaussian, against two."""
    truth = GaussianMixture.from_parameters([0.4, 0.6], [[0, 0], [4, 0]], [np.eye(2)] * 2)
    covered, rejected = {"weights": [], "means": [], "covariances": []}, []
    for seed in range(n_tables):
        X = truth.sample(400, seed)[0]
        model = GaussianMixture(2, random_state=0).fit(X)
        result, order = (
            bootstrap(model, X, n_resamples=99, random_state=seed),
            model.means_[:, 0].argsort(),
        )
        for name, hits in covered.items():
            low, high = (ends[order] for ends in result.interval(name))
            hits.append((low <= getattr(truth, f"{name}_")) & (getattr(truth, f"{name}_") <= high))
    for seed in range(2 * n_tables):
        X = np.random.default_rng(seed).normal(size=(200, 1))
        test = likelihood_ratio_test(
            GaussianMixture(1), GaussianMixture(2), X, n_resamples=19, random_state=seed
        )
        rejected.append(test.pvalue <= 0.05)
    table = Table(*covered, "true models rejected")
    table.add(*(f"{np.mean(hits):.1%}" for hits in [*covered.values(), rejected]))


def errors(data):
    table = Table("table", "least ratio of the means' errors", "most", "seconds", "mclust")
    for path in data / "tables" / "iris.csv", data / "mixed" / "penguins.csv":
        X = pd.read_csv(path).drop(columns="label").select_dtypes("number").dropna()
        run = subprocess.run(
            ["Rscript", "-e", MCLUST.replace('"stdin"', 'file("stdin")').strip()],
            input=X.to_csv(index=False),
            capture_output=True,
            text=True,
            check=True,
        )
        their_seconds, *theirs = map(float, run.stdout.split())
        model = GaussianMixture(3, random_state=0).fit(X)
        seconds, result = spent(lambda model, X: bootstrap(model, X, random_state=0), model, X)
        ratios = result.standard_error("means")[model.means_[:, 0].argsort()].ravel() / theirs
        table.add(
            path.stem, *(f"{v:.2f}" for v in (ratios.min(), ratios.max(), seconds, their_seconds))
        )


if __name__ == "__main__":
    threadpool_limits(1)
    parts = shapes, cytometry, tables, embeddings, growth, coverage, errors
    for name in sys.argv[2:]:
        {part.__name__: part for part in parts}[name](Path(sys.argv[1]))
