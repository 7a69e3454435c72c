"""Power and false alarms of drift tests, when one class of a real table shifts.

    python examples/benchmarks/drift.py TABLES_FOLDER [NAME ...] [--trials 30] [--shift 1]

Each table is NAME.csv, with at least 500 rows and the class in its last column. A trial draws two
batches, and either leaves them alone or shifts the largest class of the second in a random
direction. Columns are standardised, and the shift is a length in those units. Each test is at 5%.
"""

import argparse
import copy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from scipy.stats import ks_2samp
from sklearn.exceptions import ConvergenceWarning

from deepmix import GaussianMixture
from deepmix.transport import compare_mixtures, js_divergence

TESTS = ["MW2", "JS", "MMD", "KS"]
BATCH, COMPONENTS, SHUFFLES = 250, 3, 19


def alarms(rows, random):
    """Whether each test finds the two halves of the rows to differ."""
    pooled = GaussianMixture(COMPONENTS, random_state=0).fit(rows)
    pooled.set_params(warm_start=True, max_iter=3)
    squares = pdist(rows, "sqeuclidean")
    kernel = np.exp(-squareform(squares) / np.median(squares))

    def statistics(order):
        p, q = (copy.deepcopy(pooled).fit(half) for half in np.split(rows[order], 2))
        signs = np.where(order.argsort() < BATCH, 1.0, -1.0)
        js = js_divergence(p, q, n_samples=2000, random_state=0).value
        return compare_mixtures(p, q).distance, js, signs @ kernel @ signs

    shuffled = [statistics(random.permutation(len(rows))) for _ in range(SHUFFLES)]
    by_shuffling = np.array(statistics(np.arange(len(rows)))) > np.max(shuffled, axis=0)
    least = ks_2samp(*np.split(rows, 2), method="asymp").pvalue.min()
    return [*by_shuffling, least < 0.05 / rows.shape[1]]


def rates(path, n_trials, shift):
    table, random = pd.read_csv(path), np.random.default_rng(0)
    X, labels = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1]
    X, moving = (X - X.mean(axis=0)) / X.std(axis=0), (labels == labels.mode()[0]).to_numpy()
    found = np.empty((2, n_trials, len(TESTS)))
    for shifted, trial in np.ndindex(2, n_trials):
        chosen, direction = (
            random.choice(len(X), 2 * BATCH, replace=False),
            random.normal(size=X.shape[1]),
        )
        rows = X[chosen]
        rows[BATCH:][moving[chosen[BATCH:]]] += (
            shifted * shift * direction / np.linalg.norm(direction)
        )
        found[shifted, trial] = alarms(rows, random)
    return moving.mean(), *found.mean(axis=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path)
    parser.add_argument("names", nargs="*", default=["olive", "vehicle", "vowel"])
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--shift", type=float, default=1.0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # Each refit takes three steps on purpose.
    print("Each cell is power / false alarms.\n")
    print("| table | class's share | " + " | ".join(TESTS) + " |\n" + "|---" * 6 + "|")
    for name in options.names:
        share, false, power = rates(options.tables / f"{name}.csv", options.trials, options.shift)
        cells = " | ".join(
            f"{hit:.0%} / {miss:.0%}" for hit, miss in zip(power, false, strict=True)
        )
        print(f"| {name} | {share:.0%} | {cells} |", flush=True)
