"""Momentum for stepwise EM: a step goes on in the direction of the one before it."""

from dataclasses import replace

import numpy as np

from deepmix.mixture._layers import Layers
from deepmix.mixture._prior import Prior

_MAX_CHANGE = 0.9  # of a matrix, relative to itself. Below 1, it stays invertible.


def carry_on(model: Layers, start: Layers, end: Layers, share: float, prior: Prior) -> Layers:
    """Move the nodes of ``model`` by a ``share`` of the way that they went from start to end."""
    matrices, biases = [], []
    for layer, (A, b) in enumerate(zip(model.matrices, model.biases, strict=True)):
        change = end.matrices[layer] - start.matrices[layer]
        relative = np.linalg.solve(A, change)
        if layer:  # A lower node reads the data's units, and a top one reads white noise.
            relative = prior.whiten @ relative @ prior.root
        shares = share / np.maximum(share * np.linalg.norm(relative, axis=(1, 2)) / _MAX_CHANGE, 1)
        matrices.append(A + shares[:, None, None] * change)
        biases.append(b + shares[:, None] * (end.biases[layer] - start.biases[layer]))
    return replace(model, matrices=matrices, biases=biases)
