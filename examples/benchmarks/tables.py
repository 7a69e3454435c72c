"""The search and the classifier on real tables, beside their peers; and wide tables.

    python examples/benchmarks/tables.py DATA PART ... [--tables NAME ...]

DATA/tables holds CSV files whose last column is the class. Every part runs on one thread, and its
times are CPU times. The parts "mclust" and "restarts" need R with the package mclust.
"""

import argparse
import subprocess
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import Table
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import deepmix

SMALL = ["iris", "wine13", "banknote", "thyroid", "glass", "wdbc", "olive", "vehicle", "vowel"]
LARGE = ["digits", "satellite", "letter", "shuttle"]

# Past 20 columns, EVE and VVE take mclust minutes. Both searches leave them out.
MCLUST = """
suppressMessages(library(mclust))
table <- read.csv(commandArgs(TRUE)[1])
X <- as.matrix(table[, -ncol(table)]); y <- table[, ncol(table)]; k <- length(unique(y))
names <- setdiff(mclust.options("emModelNames"), if (ncol(X) > 20) c("EVE", "VVE"))
spent <- system.time(all <- mclustBIC(X, 1:max(9, k + 1), names, verbose = FALSE))
told <- summary(all, X, G = k); free <- summary(all, X)
cat(adjustedRandIndex(y, told$classification), adjustedRandIndex(y, free$classification),
    spent[["user.self"]] + spent[["sys.self"]])
"""
MCLUST_FAMILIES = """
suppressMessages(library(mclust))
table <- read.csv(commandArgs(TRUE)[1])
X <- as.matrix(table[, -ncol(table)]); k <- length(unique(table[, ncol(table)]))
for (name in setdiff(mclust.options("emModelNames"), if (ncol(X) > 20) c("EVE", "VVE"))) {
    fit <- Mclust(X, k, name, verbose = FALSE)
    if (!is.null(fit)) cat(name, fit$loglik, "")
}
"""


def read(path):
    frame = pd.read_csv(path)
    return frame.iloc[:, :-1].to_numpy(float), np.unique(frame.iloc[:, -1], return_inverse=True)[1]


def spent(function, *args):
    began = time.process_time()
    result = function(*args)
    return time.process_time() - began, result


def report(header, rows, total=None):
    """Print ``(name, numbers, *text)`` rows and their mean. The columns in ``total`` are summed."""
    table, numbers = Table("table", *header), []
    for name, values, *text in rows:
        numbers.append(values)
        table.add(name, *(f"{value:.3f}" for value in values), *text)
    means = np.mean(numbers, axis=0)
    means[total or []] *= len(numbers)
    table.add("all", *(f"{value:.3f}" for value in means), *[""] * (len(header) - len(means)))


def choice(search):
    return f"{search.results_['model'][search.results_['rank'].argmin()]}, {search.n_components_}"


def searched(path):
    """Mean ARI when told the number of classes and when not, the latter's time, and the choices."""
    X, y = read(path)
    k, runs = int(y.max()) + 1, []
    for seed in reversed(range(3)):
        told = deepmix.MixtureSearch(k, random_state=seed).fit(X)
        free = deepmix.MixtureSearch(range(1, max(9, k + 1) + 1), random_state=seed)
        seconds = spent(free.fit, X)[0]
        runs.append([*(adjusted_rand_score(y, m.predict(X)) for m in (told, free)), seconds])
    return list(np.mean(runs, axis=0)), choice(told), choice(free)


def warm_up(paths):
    for path in paths:
        deepmix.MixtureSearch(3, random_state=0).fit(read(path)[0])


def search(paths):
    warm_up(paths[-3:])
    rows = ((path.stem, *searched(path)) for path in paths)
    report(["ARI, told", "ARI, not told", "seconds", "told", "not told"], rows, total=[2])


def run_r(script, path):
    command = ["Rscript", "-e", script.strip(), str(path)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def mclust(paths):
    rows = ((path.stem, [*map(float, run_r(MCLUST, path))]) for path in paths)
    report(["mclust: ARI, told", "ARI, not told", "seconds"], rows, total=[2])


def restarts(paths):
    """Each family's log-likelihood from ten starts and with no prior, less mclust's from one."""

    def row(path):
        (X, y), words = read(path), run_r(MCLUST_FAMILIES, path)
        model = deepmix.GaussianMixture(y.max() + 1, n_init=10, prior_strength=0, random_state=0)
        ours = [len(X) * model.set_params(covariance_type=f).fit(X).score(X) for f in words[::2]]
        leads = ours - np.array(words[1::2], float)
        return path.stem, [len(leads), (leads > 1).sum(), (leads < -1).sum(), leads.min()]

    report(["families", "ahead", "behind", "least lead"], map(row, paths), total=[0, 1, 2])


def told(paths):
    def row(path):
        X, y = read(path)
        flat = deepmix.GaussianMixture(int(y.max()) + 1, random_state=0).fit(X)
        seconds, found = spent(deepmix.MixtureSearch(flat.n_components, random_state=0).fit, X)
        scores = [adjusted_rand_score(y, model.predict(X)) for model in (found, flat)]
        return path.stem, [*scores, seconds], choice(found)

    report(["ARI", "GaussianMixture", "seconds", "choice"], map(row, paths))


def classifier(paths):
    """Three stratified folds; of a table of over 1,000 rows, the first of five."""

    def row(path):
        (X, y), runs = read(path), []
        small = len(X) <= 1000
        folds = list(StratifiedKFold(3 if small else 5, shuffle=True, random_state=0).split(X, y))
        for train, test in folds if small else folds[:1]:
            seconds, ours = spent(deepmix.MixtureClassifier(random_state=0).fit, X[train], y[train])
            # Without a little shrinkage, QDA refuses a class whose covariance is singular.
            quadratic = QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=1e-3, tol=0)
            peers = LinearDiscriminantAnalysis(), make_pipeline(StandardScaler(), quadratic)
            models = [ours, *(peer.fit(X[train], y[train]) for peer in peers)]
            losses = [
                log_loss(y[test], m.predict_proba(X[test]), labels=m.classes_) for m in models
            ]
            runs.append([*(m.score(X[test], y[test]) for m in models), *losses, seconds])
        return path.stem, np.mean(runs, axis=0)

    warnings.filterwarnings("ignore", "Variables are collinear")
    report(["accuracy", "LDA", "QDA", "log loss", "LDA", "QDA", "seconds"], map(row, paths))


def factor(paths):
    table = Table("columns", "seconds", "iterations", "peak MB, beside the rows", "ARI")
    rng, labels = np.random.default_rng(0), np.arange(1000) % 4
    for d in [200, 2500, 5000, 10_000]:  # The first also loads the kernels.
        X = rng.standard_normal((1000, d))
        for label in range(4):
            X[labels == label] += rng.normal(size=(250, 5)) @ rng.normal(size=(5, d)) / 2
            X[labels == label] += rng.normal(size=d)
        tracemalloc.start()
        seconds, model = spent(deepmix.FactorMixture(4, 5, random_state=0).fit, X)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        score = adjusted_rand_score(labels, model.predict(X))
        table.add(d, f"{seconds:.1f}", model.n_iter_, f"{peak:.0f}", f"{score:.2f}")


PARTS = {search: SMALL, mclust: SMALL, restarts: SMALL, told: LARGE, classifier: SMALL + LARGE}
PARTS |= {factor: []}

if __name__ == "__main__":
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--tables", nargs="+")
    args = parser.parse_args()
    with threadpool_limits(1):
        for part in map(parts.get, args.parts):
            part([args.data / "tables" / f"{name}.csv" for name in args.tables or PARTS[part]])
