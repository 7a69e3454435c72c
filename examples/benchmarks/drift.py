"""Power, false alarms, time and memory of `drift_test`, beside three other tests.

    python examples/benchmarks/drift.py DENSITY_FOLDER [--trials 16] [--seed 0] [--cache FILE]
    python examples/benchmarks/drift.py --large

Each table is NAME.npz, whose array "train" has standardised columns. A trial draws two batches of
500 rows, and makes one change to the second, or none. Each test is at 5%.
"""

import argparse
import json
import resource
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import Table, clustered
from scipy.spatial.distance import pdist, squareform
from scipy.stats import ks_2samp, mannwhitneyu
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import deepmix

CHANGES = ["shift", "subgroup", "shuffled", "noise", "weights"]
BATCH = 500


def batches(table, change, random):
    """Two batches, and the column that the change was given."""
    rows = table[random.permutation(len(table))].astype(float)
    X, rest = rows[:BATCH], rows[BATCH:]
    column, direction = random.integers(X.shape[1]), random.normal(size=X.shape[1])
    if change == "weights":
        side = rest @ direction > np.median(rest @ direction)
        rest = rest[~side | (random.random(len(rest)) > 0.35)]
    Y = rest[:BATCH]
    values = Y[:, column]
    if change == "shift":
        values += 0.15
    elif change == "subgroup":
        Y[values > np.quantile(values, 0.8)] += 0.7 * direction / np.linalg.norm(direction)
    elif change == "shuffled":
        values[: BATCH // 5] = random.permutation(values[: BATCH // 5])
    elif change == "noise":
        values += 0.25 * random.normal(size=BATCH)
    return X, Y, column


def trees(X, Y, random):
    """Whether held-out predictions of the batch rank the rows better than chance."""
    labels, folds = np.repeat([0, 1], BATCH), StratifiedKFold(3, shuffle=True, random_state=0)
    model = HistGradientBoostingClassifier(max_iter=60)
    scores = cross_val_predict(model, np.r_[X, Y], labels, cv=folds, method="decision_function")
    return mannwhitneyu(scores[BATCH:], scores[:BATCH], alternative="greater").pvalue


def kolmogorov(X, Y, random):
    return X.shape[1] * ks_2samp(X, Y, method="asymp").pvalue.min()


def mmd(X, Y, random):
    """With a Gaussian kernel at the median distance, and 199 shuffles."""
    squares, signs = pdist(np.r_[X, Y], "sqeuclidean"), np.repeat([-1.0, 1.0], BATCH)
    signs = np.array([signs, *(random.permutation(signs) for _ in range(199))])
    values = (signs @ np.exp(-squareform(squares) / np.median(squares)) * signs).sum(axis=1)
    return np.mean(values >= values[0])


PEERS = {"boosted trees": trees, "Kolmogorov-Smirnov": kolmogorov, "MMD": mmd}


def power(options):
    """Each round has the five changes, and five trials with none. The peers take one of those."""
    kept, paths = options.cache, sorted(options.tables.glob("*.npz"))
    cache = json.loads(kept.read_text()) if kept and kept.exists() else {}
    tables, alarms, named = [np.load(path)["train"] for path in paths], defaultdict(list), []
    for trial, change in enumerate((CHANGES + ["none"] * 5) * options.trials):
        for t, (path, table) in enumerate(zip(paths, tables, strict=True)):
            random = np.random.default_rng([options.seed, t, trial])
            X, Y, column = batches(table, change, random)
            result = deepmix.drift_test(X, Y, random_state=trial)
            if (key := f"{path.stem} {options.seed} {trial}") not in cache and trial % 10 <= 5:
                cache[key] = {name: peer(X, Y, random) for name, peer in PEERS.items()}
            for test, p in ({"drift_test": result.pvalue} | cache.get(key, {})).items():
                alarms[test, change].append(p <= 0.05)
                alarms[test, path.stem] += [p <= 0.05] * (change != "none")
            if change == "shift" and result.pvalue <= 0.05:
                own = result.column_pvalues.pop(column)
                named.append(np.sign(min(result.column_pvalues.values()) - own))
        if kept:
            kept.write_text(json.dumps(cache))
    report = Table("test", *CHANGES, "mean", "false alarms", *(path.stem for path in paths))
    for test in ["drift_test", *PEERS]:
        rates = [np.mean(alarms[test, change]) for change in CHANGES]
        cells = [f"{rate:.2f}" for rate in (*rates, np.mean(rates))]
        cells.append(f"{sum(alarms[test, 'none'])} of {len(alarms[test, 'none'])}")
        report.add(test, *cells, *(f"{np.mean(alarms[test, path.stem]):.2f}" for path in paths))
    print(
        f"\nOf {len(named)} shifts found, the column had the least p-value alone in "
        f"{named.count(1)}, and shared it in {named.count(0)}."
    )


def large():
    X, Y = np.split(clustered(200_000, 20, 8), 2)
    Y[:, 3] += 0.03
    deepmix.drift_test(X[:3000], Y[:3000])  # This compiles the kernels.
    began = time.process_time()
    result = deepmix.drift_test(X, Y, random_state=0)
    spent = time.process_time() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(result.summary(), f"\n\n{spent:.1f} CPU seconds; the process peaked at {peak:.0f} MB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path, nargs="?")
    parser.add_argument("--trials", type=int, default=16, help="of each change, on each table")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps the peers' results")
    parser.add_argument("--large", action="store_true", help="time two tables of 100,000 x 20")
    options = parser.parse_args()
    if not options.large and options.tables is None:
        parser.error("Give a folder of tables, or --large.")
    large() if options.large else power(options)
