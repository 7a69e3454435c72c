"""What the nodes of a Deep GMM do, layer by layer."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from sklearn.utils.validation import check_is_fitted

from deepmix._gaussians import mixture_in
from deepmix._models.deep.layers import Layers
from deepmix.mixture import DeepGaussianMixture
from deepmix.mixture.internal import model_of
from deepmix.patches import PatchDensity
from deepmix.patches.internal import Geometry
from deepmix.plot._axes import figure_or_new
from deepmix.plot._images import draw_patches

_MAX_NODES, _MAX_COLUMNS = 24, 24
_N_PATCHES = 4  # drawn for each node
_N_ROWS = 400  # likewise


def layers(model: Any, *, random_state: Any = 0, fig: FigureBase | None = None) -> np.ndarray:
    """Draw what each node of a deep model does, with a panel for each layer from the top down.

    For a `PatchDensity`, one set of draws passes through each node, so a line of patches differs
    only by the node. For a table, the colours show how far each node moves each column, and by what
    factor it stretches it. The heaviest 24 nodes of a layer are drawn, and the diagonals of the
    heaviest top node.

    Parameters
    ----------
    model : fitted DeepGaussianMixture, or a model that holds one
    random_state : int, Generator or None, default=0
        Seeds the draws.
    fig : matplotlib.figure.Figure or SubFigure, optional

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        A row for the diagonals, if there are any, and then one for each layer. It has one column
        for patches, and two for a table.
    """
    check_is_fitted(model)
    deep = mixture_in(model)
    if not isinstance(deep, DeepGaussianMixture):
        raise ValueError(f"A {type(deep).__name__} has no layers. Give a DeepGaussianMixture.")
    parameters, rng = model_of(deep), np.random.default_rng(random_state)
    # The diagonals count as layer -1.
    shown = range(-1 if len(parameters.diagonals) > 1 else 0, len(parameters.sizes))
    of_patches = isinstance(model, PatchDensity)
    fig = figure_or_new(fig, (10, len(shown) * (2.2 if of_patches else 3.4) + 0.3))
    grid: Any = fig.subplots(len(shown), 1 if of_patches else 2, squeeze=False)
    names = list(getattr(deep, "feature_names_in_", []))
    for layer, axes in zip(shown, grid, strict=True):
        if of_patches:
            _draw_for_patches(axes[0], parameters, layer, rng)
        else:
            _draw_for_table(axes, parameters, layer, names, rng)
    return grid  # type: ignore[no-any-return]


def _heaviest(model: Layers, layer: int) -> tuple[np.ndarray, str]:
    """The nodes to draw, and the panel's title."""
    if layer < 0:
        top = model.node_weights(0).argmax()
        weights, title = model.diagonals.weights[top], f"diagonals of top node {top}"
    else:
        weights, title = model.node_weights(layer), f"layer {layer}" + " (top)" * (layer == 0)
    if len(weights) > _MAX_NODES:
        title += f": the heaviest {_MAX_NODES} of {len(weights)}"
    return np.argsort(-weights, kind="stable")[:_MAX_NODES], title


def _draw_choices(
    model: Layers, n: int, rng: np.random.Generator, weights: np.ndarray
) -> np.ndarray:
    """A node of each layer for ``n`` rows, by these weights of the paths; and last, a diagonal."""
    paths = rng.choice(weights.size, n, p=weights.ravel() / weights.sum())
    nodes = np.unravel_index(paths, model.sizes)
    edges = np.cumsum(model.diagonals.weights, axis=1)[nodes[0], :-1]
    return np.array([*nodes, (rng.random((n, 1)) > edges).sum(axis=1)])


def _states(model: Layers, z: np.ndarray, choices: np.ndarray) -> list[np.ndarray]:
    """The rows after each layer."""
    own, states = (choices[0], choices[-1]), []
    h = model.diagonals.deviations[own] * z + model.diagonals.biases[own]
    for A, b, nodes in zip(model.matrices, model.biases, choices, strict=False):
        h = np.einsum("nij,nj->ni", A[nodes], h) + b[nodes]
        states.append(h)
    return states


def _draw_for_patches(ax: Axes, model: Layers, layer: int, rng: np.random.Generator) -> None:
    nodes, title = _heaviest(model, layer)
    z = rng.standard_normal((_N_PATCHES, model.n_features))
    choices = _draw_choices(model, _N_PATCHES, rng, model.weights)
    if layer < 0:
        choices[0] = model.node_weights(0).argmax()
    rows = []
    for node in nodes:
        choices[layer] = node
        if layer == 0:
            choices[-1] = model.diagonals.weights[node].argmax()
        rows.append(_states(model, z, choices)[-1])
    geometry = Geometry.of_width(model.n_features)
    pixels = geometry.to_patches(np.stack(rows, axis=1).reshape(-1, model.n_features))
    pixels = pixels.reshape(len(pixels), -1)
    draw_patches(ax, pixels / np.abs(pixels).max(axis=1, keepdims=True), geometry, len(nodes))
    centres = (geometry.size + 1) * np.arange(len(nodes)) + (geometry.size - 1) / 2
    ax.set_xticks(centres, map(str, nodes), fontsize="small")
    ax.set(yticks=[], title=title, ylabel="draws", frame_on=False)


def _draw_for_table(
    axes: np.ndarray, model: Layers, layer: int, names: list[str], rng: np.random.Generator
) -> None:
    """A lower node's output is set against its input, and any other's against the whole table."""
    nodes, title = _heaviest(model, layer)
    d, top = model.n_features, model.node_weights(0).argmax()
    z = rng.standard_normal((10 * _N_ROWS, d))
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    table = _states(model, z, _draw_choices(model, len(z), rng, model.weights))[-1]
    shifts, stretches = np.empty((2, len(nodes), d))
    for place, node in enumerate(nodes):
        through = np.indices(model.sizes)[max(layer, 0)] == (top if layer < 0 else node)
        choices = _draw_choices(model, _N_ROWS, rng, (model.weights + 1e-300) * through)
        choices[layer] = node
        states = _states(model, z[:_N_ROWS], choices)
        before, after = states[layer - 1 : layer + 1] if layer > 0 else (table, states[-1])
        shifts[place] = (after.mean(axis=0) - before.mean(axis=0)) / table.std(axis=0)
        stretches[place] = np.log2(after.std(axis=0) / before.std(axis=0))
    columns = np.sort(np.argsort(-np.hypot(shifts, stretches).mean(axis=0))[:_MAX_COLUMNS])
    labels = [textwrap.shorten(names[i], 24) if names else str(i) for i in columns]
    panels = [(shifts, "RdBu_r", "shift, in deviations"), (stretches, "PuOr_r", "stretch, log2")]
    for ax, (values, colours, label) in zip(axes, panels, strict=True):
        reach = max(np.abs(values).max(), 1e-3)
        shown = ax.imshow(values[:, columns], colours, vmin=-reach, vmax=reach, aspect="auto")
        ax.figure.colorbar(shown, ax=ax, label=label)
        ax.set_xticks(range(len(labels)), labels, rotation=90, fontsize="small", parse_math=False)
        ax.set_yticks(range(len(nodes)), map(str, nodes), fontsize="x-small")
        ax.set(title=title, ylabel="node", xlabel="" if names else "column")
