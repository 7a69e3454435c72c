"""Growing a Deep GMM, and reviving its dead nodes, by splitting heavy nodes in two."""

from dataclasses import replace

import numpy as np

from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.prior import Prior

_NUDGE = 0.35  # How far two halves move apart, in the parent's standard deviations.


def grow(
    model: Layers, sizes: tuple[int, ...], n_diagonals: int, prior: Prior, rng: np.random.Generator
) -> Layers:
    """Split nodes until the layers have ``sizes``. A new layer starts as the identity."""
    d = model.n_features
    if len(model.diagonals) == 1 < n_diagonals:
        model = _with_diagonals(model, n_diagonals, prior, rng)
    while (count := len(model.diagonals)) < n_diagonals:
        diagonals = model.diagonals.split(min(count, n_diagonals - count), rng)
        model = replace(model, diagonals=diagonals)
    for layer, size in enumerate(sizes):
        if layer == len(model.sizes):
            model = replace(
                model,
                matrices=[*model.matrices, np.eye(d)[None]],
                biases=[*model.biases, np.zeros((1, d))],
                weights=model.weights[..., None],
            )
        while (count := model.sizes[layer]) < size:
            parents = _heaviest(model, layer)[: min(size - count, -(-count // 2))]
            origins = np.concatenate([np.arange(count), parents])
            model = _split(model, layer, origins, np.arange(count, len(origins)), prior, rng)
    return model


def revive(
    model: Layers, layer: int, dead: np.ndarray, prior: Prior, rng: np.random.Generator
) -> Layers:
    """Replace ``dead`` nodes by halves of the heaviest ones."""
    order = _heaviest(model, layer)
    parents = order[~np.isin(order, dead)][: len(dead)]
    origins, children = np.arange(model.sizes[layer]), dead[: len(parents)]
    origins[children] = parents
    return _split(model, layer, origins, children, prior, rng)


def _with_diagonals(model: Layers, count: int, prior: Prior, rng: np.random.Generator) -> Layers:
    """Turn each top node to its principal axes, in standardised columns, and give it diagonals."""
    top = model.matrices[0]
    deviations = np.linalg.norm(prior.root, axis=1)
    turns = np.linalg.svd(top / deviations[:, None]).Vh.mT
    axes = top @ turns
    # The sign of an axis is arbitrary, and must not depend on rounding.
    axes *= np.where((axes / deviations[:, None]).sum(axis=1, keepdims=True) < 0, -1.0, 1.0)
    diagonals = Diagonals.first(len(top), count, model.n_features, rng)
    return replace(model, matrices=[axes, *model.matrices[1:]], diagonals=diagonals)


def _heaviest(model: Layers, layer: int) -> np.ndarray:
    # Rounded, so that halves of equal weight keep their order whatever the rounding of sums.
    return np.argsort(-model.node_weights(layer).round(9), kind="stable")


def _split(
    model: Layers,
    layer: int,
    origins: np.ndarray,
    children: np.ndarray,
    prior: Prior,
    rng: np.random.Generator,
) -> Layers:
    """Node ``i`` becomes a copy of ``origins[i]``; each child then parts from its parent."""
    parents, d = origins[children], model.n_features
    A, b = model.matrices[layer][origins], model.biases[layer][origins]
    twists = rng.standard_normal((len(children), d, d))
    twists += twists.mT
    twists *= _NUDGE / np.maximum(np.linalg.norm(twists, axis=(1, 2), keepdims=True), 2.0)
    if layer == 0:  # Along the longest axis, against the typical covariance, with a random twist.
        relative = prior.whiten @ A[parents]
        shifts = rng.standard_normal((len(children), d, 1))
        for _ in range(8):
            shifts = relative.mT @ (relative @ shifts)
            shifts *= _NUDGE / np.linalg.norm(shifts, axis=1, keepdims=True)
    else:
        twists = prior.root @ twists @ prior.whiten
        shifts = prior.root @ rng.standard_normal((len(children), d, 1)) * _NUDGE / np.sqrt(d)
        damping = _NUDGE / np.maximum(_effect(model, twists, shifts, prior), _NUDGE)
        twists *= damping
        shifts = damping * shifts - twists @ prior.centre[:, None]
    change, move = A[parents] @ twists, (A[parents] @ shifts)[:, :, 0]
    for nodes, sign in [(parents, 1), (children, -1)]:
        A[nodes] += sign * change
        b[nodes] += sign * move
    weights = np.moveaxis(model.weights, layer, -1)[..., origins] / np.bincount(origins)[origins]
    matrices, biases = list(model.matrices), list(model.biases)
    matrices[layer], biases[layer] = A, b
    return replace(
        model,
        matrices=matrices,
        biases=biases,
        weights=np.ascontiguousarray(np.moveaxis(weights / weights.sum(), -1, layer)),
        scale_weights=model.scale_weights[origins] if layer == 0 else model.scale_weights,
        diagonals=model.diagonals.of_nodes(origins) if layer == 0 else model.diagonals,
    )


def _effect(model: Layers, twists: np.ndarray, shifts: np.ndarray, prior: Prior) -> np.ndarray:
    """How far these changes would move the top nodes' rows, in their own standard deviations.

    A small twist of a shared map throws a tight node far from the centre off its rows.
    """
    some = _heaviest(model, 0)[:16]
    roots, residuals = model.matrices[0][some], (model.biases[0][some] - prior.centre)[:, :, None]
    twists, shifts = twists[:, None], shifts[:, None]
    moves = np.concatenate([twists @ roots, twists @ residuals + shifts], axis=3)
    squares = ((np.linalg.inv(roots) @ moves) ** 2).sum(axis=(2, 3))
    return np.sqrt(squares.mean(axis=1) / 2)[:, None, None]
