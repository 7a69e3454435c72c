"""A Deep GMM in words and short tables, layer by layer."""

import numpy as np

from deepmix._gaussians import Gaussians
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.prior import DeepPrior

_MAX_NODES = 10


def top_nodes(model: Layers, names: tuple[str, ...]) -> Gaussians:
    """One diagonal Gaussian for each top node, with the moments of the rows that it gives."""
    listed, (n_top, *_), d = model.gaussians(names), model.sizes, model.n_features
    shares = listed.weights.reshape(n_top, -1, 1) + 1e-300
    shares /= shares.sum(axis=1, keepdims=True)
    means = listed.means.reshape(n_top, -1, d)
    centres = (shares * means).sum(axis=1)
    variances = (shares * (means - centres[:, None]) ** 2).sum(axis=1)
    spectra = np.einsum("nj,nji->ni", model.diagonals.weights, model.diagonals.deviations**2)
    spectra *= (model.scale_weights @ model.scales**2)[:, None]
    lower, by_path = model.lower_matrices, shares.reshape(n_top, -1, len(model.diagonals))
    for node, A in enumerate(model.matrices[0]):
        variances[node] += by_path[node].sum(axis=1) @ ((lower @ A) ** 2 @ spectra[node])
    return Gaussians.listed(model.node_weights(0), centres, variances, names=names)


def above_the_top(model: Layers) -> list[str]:
    lines = []
    if len(model.scales) > 1:
        low, high = model.scales.min(), model.scales.max()
        lines.append(f"Scales: {len(model.scales)}, from {low:.3g} to {high:.3g}.")
    if len(diagonals := model.diagonals) > 1:
        in_use = model.node_weights(0) @ (1 / (diagonals.weights**2).sum(axis=1))
        low, high = np.quantile(diagonals.deviations, [0.05, 0.95])
        lines.append(
            f"Diagonals: {len(diagonals)} a top node, with the weight of {in_use:.1f} even ones. "
            f"Most stretch an axis by {low:.2g} to {high:.2g}."
        )
    return lines


def lower_nodes(model: Layers, layer: int, prior: DeepPrior) -> list[list[str]]:
    """The columns of a table of the heaviest nodes, in units of a typical top node's spread."""
    weights = model.node_weights(layer)
    nodes = np.sort(np.argsort(-weights, kind="stable")[:_MAX_NODES])
    A, b = model.matrices[layer][nodes], model.biases[layer][nodes]
    shifts = np.linalg.norm((A @ prior.centre + b - prior.centre) @ prior.whiten.T, axis=1)
    stretches = np.linalg.svd(prior.whiten @ A @ prior.root, compute_uv=False)
    return [
        ["node", *map(str, nodes)],
        ["weight", *(f"{weight:.3f}" for weight in weights[nodes])],
        ["shift", *(f"{shift:.2f}" for shift in shifts)],
        ["least stretch", *(f"{least:.2f}" for least in stretches[:, -1])],
        ["most stretch", *(f"{most:.2f}" for most in stretches[:, 0])],
    ]
