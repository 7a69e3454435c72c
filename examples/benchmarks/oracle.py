"""The search beside an oracle: every candidate at every size, from several starts, to convergence.

    python examples/benchmarks/oracle.py store FIRST LAST [--data DATA]
    python examples/benchmarks/oracle.py judge FIRST LAST [--data DATA] [--without STAGE]

Seeds FIRST to LAST - 1 each draw a table. DATA adds the real tables. The oracle is slow, so
"store" keeps its answers in oracle.jsonl, and "judge" reads them there.
"""

import argparse
import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import Table as Report
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.cluster import KMeans
from tables import SMALL, read
from threadpoolctl import threadpool_limits

from deepmix import MixtureSearch
from deepmix._models.table import Table
from deepmix.selection._candidates import Candidate, Criterion
from deepmix.selection._grid import Grid
from deepmix.selection._models import automatic

STORE = Path(__file__).with_name("oracle.jsonl")
FAMILIES = ["EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV"]
FAMILIES += ["EVV", "VVV", "Student", "factors"]
STAGES = {"other-starts": "_try_other_starts", "local-search": "_search_locally"}
FLAWS = ["none", "NaN", "rounding", "extra columns", "none"]


class Problem(NamedTuple):
    name: str
    X: np.ndarray
    n_columns: int  # the first ones, which are neither copied nor constant
    labels: np.ndarray
    kinds: tuple[str, ...]


def draw(seed):
    """Most tables are small. One in 25 has 20,000 rows or fewer, and one 2,000 columns or fewer."""
    rng = np.random.default_rng([seed, 21])
    family, flaw, k = FAMILIES[seed % 16], FLAWS[seed // 16 % 5], int(rng.integers(1, 10))
    d, n = (int(np.exp(rng.uniform(*np.log(ends)))) for ends in [(1, 16), (50, 600)])
    shape = "small"
    if seed % 25 == 7:
        shape, d, n = "long", min(d, 4), (2000, 5000, 20_000)[seed // 25 % 3]
    if seed % 25 == 13:
        shape, d, n = "wide", (40, 150, 400, 2000)[seed // 25 % 4], 100
        family = rng.choice(["EII", "VII", "EEI", "VEI", "factors"])
    labels = rng.choice(k, max(n, 25 * k), p=rng.dirichlet(np.full(k, 8)))
    roots = _roots(family, k, d, rng)
    draws = rng.standard_normal((len(labels), roots.shape[2]))
    if family == "Student":
        draws /= np.sqrt(rng.chisquare(5, (len(draws), 1)) / 5)
    X = np.empty((len(labels), d))
    for label, centre in enumerate(_centres(roots, rng)):
        X[labels == label] = draws[labels == label] @ roots[label].T + centre
    if flaw == "NaN":
        missing = rng.random(X.shape) < rng.choice([0.05, 0.2])
        X[missing & ~missing.all(axis=1, keepdims=True)] = np.nan
    if flaw == "rounding":
        X = np.round(4 * X) / 4
    if flaw == "extra columns":
        X = np.column_stack([X, 1.8 * X[:, 0] + 32, np.full(len(X), 7.0)])
    return Problem(str(seed), X, d, labels, (shape, flaw))


def _roots(family, k, d, rng):
    if family == "factors":
        noise = np.broadcast_to(np.eye(d), (k, d, d))
        return np.concatenate([rng.standard_normal((k, d, 2)), noise], axis=2)
    volume, shape, orientation = "VVV" if family == "Student" else family

    def each(letter, identity, random):
        shared = identity if letter == "I" else random()
        return np.array([random() if letter == "V" else shared for _ in range(k)])

    sizes = each(volume, 1.0, lambda: np.exp(rng.uniform(-0.6, 0.6)))
    logs = each(shape, np.zeros(d), lambda: rng.uniform(-0.9, 0.9, d))
    axes = each(orientation, np.eye(d), lambda: np.linalg.qr(rng.standard_normal((d, d)))[0])
    lengths = sizes[:, None] * np.exp(logs - logs.mean(axis=1, keepdims=True))
    return axes * lengths[:, None]


def _centres(roots, rng):
    """The closest two lie 3 to 5 times the sum of their deviations apart, and more if wide."""
    k, d, _ = roots.shape
    centres = rng.standard_normal((1, d))
    for _ in range(k - 1):
        tries = rng.standard_normal((4, d))
        room = np.linalg.norm(tries[:, None] - centres, axis=2).min(axis=1)
        centres = np.vstack([centres, tries[room.argmax()]])
    least = np.inf
    for a, b in zip(*np.triu_indices(k, 1), strict=True):
        line = centres[a] - centres[b]
        deviations = np.linalg.norm(line @ roots[a]) + np.linalg.norm(line @ roots[b])
        least = min(least, line @ line / deviations)
    return centres * rng.uniform(3, 5) * max(1, np.sqrt(d) / 4) / least


def problems(first, last, data):
    yield from map(draw, range(first, last))
    for name in SMALL if data else []:
        X, labels = read(data / "tables" / f"{name}.csv")
        yield Problem(name, X, X.shape[1], labels, ("real",))


def oracle(problem):
    """Its starts owe nothing to deepmix: k-means, Ward's agglomeration, and the true labels."""
    table = Table.of(problem.X[:, : problem.n_columns], None, 9, 0, 1)
    X, rows = table.sample.filled(), np.arange(len(problem.X))
    if len(X) < len(rows):
        rows = rows[~np.isnan(problem.X).any(axis=1)]
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    tree = linkage(X, "ward") if len(X) <= 5000 else None
    models = automatic(table.n_rows, problem.n_columns, {})
    models = [m for m in models if m.shares_starts and getattr(m.estimator, "n_factors", 0) <= 4]
    criterion, best = Criterion("bic", [table]), None
    for k in range(1, 10):
        partitions = [KMeans(k, n_init=3, random_state=0).fit_predict(Z)]
        if tree is not None:
            partitions.append(fcluster(tree, k, "maxclust") - 1)
        if k == problem.labels.max() + 1 and "real" not in problem.kinds:
            partitions.append(problem.labels[rows])
        distinct = {
            np.unique(p, return_index=True)[1][p].tobytes(): p for p in map(_dense, partitions)
        }
        for labels in distinct.values():
            start = [table.start(labels, k)]
            for model in models:
                found = Candidate(model, k, criterion, start).advance(100)
                best = min(best or found, found, key=lambda candidate: candidate.order)
    return {
        "table": problem.name,
        "model": best.model.name,
        "k": best.k,
        "bic": round(best.loss, 2),
    }


def _dense(labels):
    return np.unique(labels, return_inverse=True)[1]


def stored():
    lines = STORE.read_text().splitlines() if STORE.exists() else []
    return {answer["table"]: answer for answer in map(json.loads, lines)}


def store(tables):
    for problem in tables:
        if problem.name not in stored():
            answer = oracle(problem)
            with STORE.open("a") as file:
                print(json.dumps(answer), file=file)


def judge(tables):
    answers, groups = stored(), {}
    for problem in (each for each in tables if each.name in answers):
        began, best = time.process_time(), answers[problem.name]
        search = MixtureSearch(random_state=0).fit(problem.X)
        seconds, place = time.process_time() - began, search.results_["rank"].argmin()
        excess, true_k = search.results_["bic"][place] - best["bic"], problem.labels.max() + 1
        findable = best["k"] == true_k and "real" not in problem.kinds
        found = findable and search.n_components_ == true_k
        for kind in ("all", *problem.kinds):
            groups.setdefault(kind, []).append([1, excess <= 10, findable, found, excess, seconds])
        if excess > 10 or found != findable:
            ours = search.results_["model"][place], search.n_components_
            print(problem.X.shape, *problem.kinds, true_k, best, *ours, f"{excess:+.0f}")
    report = Report(
        "tables", "count", "within 10", "the oracle finds k", "so do we", "excess", "seconds"
    )
    for kind, rows in groups.items():
        report.add(kind, *np.sum(rows, axis=0).round().astype(int))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("part", choices=["store", "judge"])
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--without", choices=STAGES)
    args = parser.parse_args()
    if args.without:
        setattr(Grid, STAGES[args.without], lambda *args: None)
    with threadpool_limits(1):
        {"store": store, "judge": judge}[args.part](problems(args.first, args.last, args.data))
