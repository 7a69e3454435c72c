"""The outlier detector on the tables of ADBench, beside nearest neighbours and an isolation forest.

    python examples/benchmarks/outliers.py DATA

"Clean" fits to the first half of the usual rows, and scores all others. "Dirty" fits to all rows,
and scores them.
"""

import argparse
from pathlib import Path

import numpy as np
from common import Table
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from tables import spent
from threadpoolctl import threadpool_limits

from deepmix import MixtureOutlierDetector


def ours(train, test):
    return MixtureOutlierDetector(random_state=0).fit(train).decision_function(test)


def neighbours(train, test):
    scaler = StandardScaler().fit(train)
    index = NearestNeighbors(n_neighbors=5).fit(scaler.transform(train))
    return -index.kneighbors(None if test is train else scaler.transform(test))[0][:, -1]


def forest(train, test):
    return IsolationForest(random_state=0).fit(train).decision_function(test)


def measure(path, method):
    """AUROC when clean and when dirty, false alarms when clean, all in percent; and seconds."""
    with np.load(path) as file:
        X, usual = file["X"].astype(float), file["y"] == 0
    trained = usual & (np.cumsum(usual) <= usual.sum() // 2)
    first, clean = spent(method, X[trained], X[~trained])
    second, dirty = spent(method, X, X)
    alarms = (clean[usual[~trained]] < 0).mean()
    shares = roc_auc_score(usual[~trained], clean), roc_auc_score(usual, dirty), alarms
    return *(100 * share for share in shares), first + second


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    paths = sorted((args.data / "outliers").glob("*.npz"))
    table = Table("method", "clean", "dirty", "false alarms", "seconds a table")
    with threadpool_limits(1):
        for method in (ours, neighbours, forest):
            results = np.array([measure(path, method) for path in paths])
            table.add(method.__name__, *(f"{mean:.2f}" for mean in results.mean(axis=0)))
