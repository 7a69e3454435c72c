"""How often a default fit finds clearly separate clusters.

python examples/benchmarks/starts.py found [FIRST LAST]
python examples/benchmarks/starts.py stages [FIRST LAST]
"""

import sys
import time
from unittest.mock import patch

import numpy as np
from common import Table
from separate_clusters import draw, true_score
from sklearn import mixture
from threadpoolctl import threadpool_limits

from deepmix import GaussianMixture

SLACK = 0.01  # nats a row


def finds(estimator, problem):
    """Whether a default fit is as likely as the same estimator's from the true labels."""
    began = time.process_time()
    try:
        model = estimator(problem.k, covariance_type=problem.covariance_type, random_state=0)
        score, seconds = model.fit(problem.X).score(problem.X), time.process_time() - began
        return score > true_score(problem, estimator) - SLACK, seconds
    except ValueError:  # scikit-learn's covariances can be singular in large units.
        return False, time.process_time() - began


def found(first=432, last=648):
    threadpool_limits(1)
    groups, results = [], []
    for seed in range(int(first), int(last)):
        problem = draw(seed)
        X = problem.X
        scaled = problem._replace(X=(X - X.mean(axis=0)) / X.std(axis=0))
        runs = [
            (GaussianMixture, problem),
            *((mixture.GaussianMixture, p) for p in (problem, scaled)),
        ]
        results.append([finds(*run) for run in runs])
        if problem.covariance_type == "spherical":  # Standardised, that type no longer fits.
            results[-1][2] = results[-1][1]
        kinds = f"{problem.matter} columns matter", f"sizes {problem.ratio} to 1"
        groups.append(["all", problem.layout, problem.shape, *kinds, problem.covariance_type])
    groups, results = np.array(groups), np.array(results)
    table = Table("problems", "count", "deepmix", "scikit-learn", "on standardised columns")
    for column in groups.T:
        for name in sorted(set(column)):
            shares = results[column == name, :, 0].mean(axis=0)
            table.add(name, np.sum(column == name), *(f"{share:.1%}" for share in shares))
    table.add("CPU seconds in all", "", *(f"{total:.0f}" for total in results[:, :, 1].sum(axis=0)))
    print("missed:", *np.flatnonzero(results[:, 0, 0] == 0))


def stages(first=432, last=648):
    """The same problems, with one stage of the start taken out."""
    threadpool_limits(1)
    problems = [draw(seed) for seed in range(int(first), int(last))]
    targets = [true_score(problem) - SLACK for problem in problems]
    table = Table("start", "found", "CPU seconds")
    for name, target, stand_in in [
        ("whole", "starts._MAX_AXES", 32),
        ("k-means alone", "starts._MAX_PARTS", 0),
        ("no rounds from the best parts", "refinement._MAX_ROUNDS", 0),
        ("no pursuit", "valleys.pursue", lambda white, _: np.empty((0, len(white)))),
        ("no k-means within", "refinement.Refinement._k_means_within", lambda self, labels: labels),
    ]:
        with patch(f"deepmix._models.start.{target}", stand_in):
            began, scores = time.process_time(), []
            for p in problems:
                model = GaussianMixture(p.k, covariance_type=p.covariance_type, random_state=0)
                scores.append(model.fit(p.X).score(p.X))
        share = np.greater(scores, targets).mean()
        table.add(name, f"{share:.1%}", f"{time.process_time() - began:.0f}")


if __name__ == "__main__":
    {"found": found, "stages": stages}[sys.argv[1]](*sys.argv[2:])
