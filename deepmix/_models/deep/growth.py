"""Growing a Deep GMM, and reviving its dead nodes. Each new part starts as its parent.

Equal parts would stay equal under EM, so they are nudged apart, in ways that keep their parent's
mean and covariance. With no ``rng`` they are not: new nodes are then idle, and the density is the
parent's exactly.
"""

from dataclasses import replace

import numpy as np

from deepmix._models.deep.layers import Layers
from deepmix._models.deep.prior import DeepPrior

Rng = np.random.Generator | None

_HALF_MEAN = np.sqrt(2 / np.pi)  # of half a standard normal
_NUDGE = 0.35  # The length of a twist, in the parent's standard deviations.
_IDLE = 1e-15  # of its parent's weight


def grow(
    model: Layers, structure: tuple[int, ...], prior: DeepPrior, rng: Rng
) -> tuple[Layers, np.ndarray]:
    """The model of this `Layers.structure`, and the path that each of its paths came from."""
    (n_diagonals, *sizes), d = structure, model.n_features
    if len(model.diagonals) == 1 < n_diagonals:
        model = _on_principal_axes(model, prior)
    if len(model.diagonals) < n_diagonals:
        model = replace(model, diagonals=model.diagonals.split(n_diagonals, rng))
    paths = np.arange(model.weights.size).reshape(model.sizes)
    for layer, size in enumerate(sizes):
        if layer == len(model.sizes):
            matrices, biases = [*model.matrices, np.eye(d)[None]], [*model.biases, np.zeros((1, d))]
            model = replace(
                model, matrices=matrices, biases=biases, weights=model.weights[..., None]
            )
            paths = paths[..., None]
        while (count := model.sizes[layer]) < size:
            parents = _heaviest(model, layer)[: min(size - count, -(-count // 2))]
            origins = np.concatenate([np.arange(count), parents])
            model = _split(model, layer, origins, prior, rng)
            paths = paths.take(origins, axis=layer)
    return model, paths.ravel()


def revive(model: Layers, layer: int, dead: np.ndarray, prior: DeepPrior, rng: Rng) -> Layers:
    """Replace ``dead`` nodes by halves of the heaviest ones."""
    order = _heaviest(model, layer)
    parents = order[~np.isin(order, dead)][: len(dead)]
    origins = np.arange(model.sizes[layer])
    origins[dead[: len(parents)]] = parents
    return _split(model, layer, origins, prior, rng)


def _on_principal_axes(model: Layers, prior: DeepPrior) -> Layers:
    """Turn each top node to its principal axes, in standardised columns."""
    top = model.matrices[0]
    deviations = np.linalg.norm(prior.root, axis=1)
    axes = top @ np.linalg.svd(top / deviations[:, None]).Vh.mT
    # The sign of an axis is arbitrary, and must not depend on rounding.
    axes *= np.where((axes / deviations[:, None]).sum(axis=1, keepdims=True) < 0, -1.0, 1.0)
    return replace(model, matrices=[axes, *model.matrices[1:]])


def _heaviest(model: Layers, layer: int) -> np.ndarray:
    # Rounded, so that halves of equal weight keep their order whatever the rounding of sums.
    return np.argsort(-model.node_weights(layer).round(9), kind="stable")


def _split(model: Layers, layer: int, origins: np.ndarray, prior: DeepPrior, rng: Rng) -> Layers:
    """Node ``i`` becomes a copy of ``origins[i]``; each child then parts from its parent."""
    is_child = origins != np.arange(len(origins))
    parents = origins[is_child]
    matrices, biases = list(model.matrices), list(model.biases)
    A = matrices[layer] = matrices[layer][origins]
    b = biases[layer] = biases[layer][origins]
    shares = np.where(is_child, _IDLE, 1.0)
    if rng is not None:
        shares = 1 / np.bincount(origins)[origins]
        both = _halves(model, parents, rng) if layer == 0 else _twins(model, parents, prior, rng)
        for nodes, (matrix, shift) in zip((parents, is_child), both, strict=True):
            b[nodes] += (A[nodes] @ shift)[:, :, 0]
            A[nodes] = A[nodes] @ matrix
    weights = np.moveaxis(model.weights, layer, -1)[..., origins] * shares
    return replace(
        model,
        matrices=matrices,
        biases=biases,
        weights=np.ascontiguousarray(np.moveaxis(weights / weights.sum(), -1, layer)),
        scale_weights=model.scale_weights[origins] if layer == 0 else model.scale_weights,
        diagonals=model.diagonals.of_nodes(origins) if layer == 0 else model.diagonals,
    )


_Maps = list[tuple[np.ndarray, np.ndarray]]  # a matrix and a shift that act first, for each side


def _halves(model: Layers, parents: np.ndarray, rng: np.random.Generator) -> _Maps:
    """Cut top nodes across their longest axis in standardised columns, as k-means would."""
    weights, means, d = model.weights.ravel(), model.path_means, model.n_features
    variances = weights @ (model.path_variances() + (means - weights @ means) ** 2)
    roots = model.matrices[0][parents] / np.sqrt(variances)[:, None]
    axes = rng.standard_normal((len(parents), d, 1))
    for _ in range(8):
        axes = roots.mT @ (roots @ axes)
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    narrowed = np.eye(d) - (1 - np.sqrt(1 - _HALF_MEAN**2)) * axes @ axes.mT
    twists = _twists(len(parents), d, rng)
    return [(narrowed + narrowed @ twists * sign, _HALF_MEAN * axes * sign) for sign in (1, -1)]


def _twins(model: Layers, parents: np.ndarray, prior: DeepPrior, rng: np.random.Generator) -> _Maps:
    """Twist and shift lower nodes. A small twist would throw a tight top node that lies far from
    the centre off its rows, so the nudge is measured in the top nodes' own deviations."""
    d = model.n_features
    twists = prior.root @ _twists(len(parents), d, rng) @ prior.whiten
    shifts = prior.root @ rng.standard_normal((len(parents), d, 1)) * _NUDGE / np.sqrt(d)
    shifts -= twists @ prior.centre[:, None]
    some = _heaviest(model, 0)[:16]
    roots, means = model.matrices[0][some, None], model.biases[0][some, None, :, None]
    moves = np.linalg.inv(roots) @ np.concatenate([twists @ roots, twists @ means + shifts], axis=3)
    lengths = np.sqrt((moves**2).sum(axis=(2, 3)).mean(axis=0) / 2)[:, None, None]
    damping = _NUDGE / np.maximum(lengths, _NUDGE)
    return [(np.eye(d) + sign * twists, sign * shifts) for sign in (damping, -damping)]


def _twists(count: int, d: int, rng: np.random.Generator) -> np.ndarray:
    twists = rng.standard_normal((count, d, d))
    twists += twists.mT
    return twists * _NUDGE / np.maximum(np.linalg.norm(twists, axis=(1, 2), keepdims=True), 2.0)
