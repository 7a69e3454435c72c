"""Tell a real shift between two batches of a table from the noise of fitting them.

    python examples/drift.py

Two fits never agree, so a divergence alone says little. Shuffling the rows between the batches
shows how far apart two fits of one population lie. Every fit starts from the fit of both batches
together, so that they differ by their rows and not by their luck. Transport then shows what moved.
"""

import copy
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from deepmix import GaussianMixture, plot
from deepmix.transport import js_divergence

random = np.random.default_rng(0)


def refit(pooled, rows):
    """A few steps are enough, and the same few for every batch keep the test fair."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return copy.deepcopy(pooled).set_params(warm_start=True, max_iter=3).fit(rows)


def drift_test(before, after, n_shuffles=39):
    """The fits of both batches, their divergence, and the divergences after shuffling."""
    rows, n = np.vstack([before, after]), len(before)
    pooled = GaussianMixture(2, random_state=0).fit(rows)
    orders = [np.arange(len(rows))] + [random.permutation(len(rows)) for _ in range(n_shuffles)]
    fits = [(refit(pooled, rows[order[:n]]), refit(pooled, rows[order[n:]])) for order in orders]
    values = np.array([js_divergence(*pair, n_samples=2000, random_state=0).value for pair in fits])
    return fits[0], values[0], values[1:]


iris = load_iris()
first, second = iris.data[::2], iris.data[1::2]
drifted = second + np.outer(iris.target[1::2] == 0, [0, 0, 0.5, 0.2])  # The small petals grow.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for name, rows, colour in [("no change", second, "C2"), ("one species shifted", drifted, "C3")]:
    fits, divergence, shuffled = drift_test(first, rows)
    p_value = (1 + (shuffled >= divergence).sum()) / (1 + len(shuffled))
    print(f"{name}: divergence {divergence:.3f}, p = {p_value:.3f}")
    left.hist(shuffled, np.linspace(0, 0.3, 41), color=colour, alpha=0.3)
    left.axvline(divergence, color=colour, label=f"{name}: p = {p_value:.3f}")
left.set(xlabel="Jensen-Shannon divergence", ylabel="shuffles", title="has anything changed?")
left.legend()
plot.differences(*fits, n_pairs=2, columns=(2, 3), ax=right)
right.set(xlabel=iris.feature_names[2], ylabel=iris.feature_names[3])
figure.savefig("drift.png")
print("Wrote drift.png")
