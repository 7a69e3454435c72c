"""Cluster several cytometry-like samples, and carry the first one's labels to the others."""

import numpy as np

from deepmix import MixtureClustering
from deepmix.transport import compare_mixtures

POPULATIONS = np.array([[1.0, 1.0, 1.0], [4.5, 1.5, 1.0], [2.0, 5.0, 3.0]])
NAMES = np.array(["debris", "T cells", "B cells"])


def measure(seed):
    """Skewed populations, under a drift of the instrument that differs between samples."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, 900, p=[0.3, 0.45, 0.25])
    return POPULATIONS[truth] + rng.gamma(3, 0.2, (900, 3)) + rng.normal(0, 0.5, 3), truth


cells, gates = measure(0)
reference = MixtureClustering(3, random_state=0).fit(cells)
# Each cluster of the reference takes the name of the gate that holds most of it.
gate_of = np.array([np.bincount(gates[reference.labels_ == c]).argmax() for c in range(3)])
component_gates = np.eye(3)[gate_of[reference.component_labels_]]

for seed in (1, 2):
    cells, truth = measure(seed)
    sample = MixtureClustering(3, random_state=0).fit(cells)
    # The plan has the weight that moves between each pair of their components.
    plan = compare_mixtures(reference, sample).plan
    votes = component_gates.T @ plan @ np.eye(3)[sample.component_labels_]
    carried = votes.argmax(axis=0)[sample.labels_]
    shares = ", ".join(f"{np.mean(carried == i):.0%} {name}" for i, name in enumerate(NAMES))
    print(f"Sample {seed}: {shares}; {np.mean(carried == truth):.1%} of the cells are right")
