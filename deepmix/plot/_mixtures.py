"""Components as ellipses, and the course of training."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator
from sklearn.utils.validation import check_is_fitted

from deepmix._frames import as_array, labels_of, titles_of
from deepmix._frames.reading import read
from deepmix._gaussians import gaussians_of, mixture_in
from deepmix.plot._axes import axes_or_new
from deepmix.tables import TableMixture
from deepmix.tables.internal import numbers_of

MAX_ELLIPSES = 4096
_MAX_POINTS = 20_000
_INSIDE = 1 - np.exp(-2)  # The mass within 2 deviations of a Gaussian in the plane.


class Marginal(NamedTuple):
    """A mixture's components in two columns."""

    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, 2)
    shapes: np.ndarray  # (k, 2, 2), scaled so that the unit contour holds `_INSIDE` of the mass
    groups: np.ndarray  # (k,), each one's cluster, or its path in a deep model
    positions: list[int]
    labels: list[str]


def ellipses(
    model: Any, X: Any = None, *, columns: Sequence[int | str] = (0, 1), ax: Axes | None = None
) -> Axes:
    """Draw a mixture's components in two columns, over the data.

    Each ellipse holds 86% of its component's mass, which for a Gaussian is two standard
    deviations. Heavier components are filled more strongly.

    Parameters
    ----------
    model : fitted mixture
        Ours or scikit-learn's, with at most 4,096 components. A deep model has an ellipse for each
        path, diagonal, scale and symmetry, coloured by path. Those of a `MixtureClustering` are
        coloured by cluster.
    X : array-like of shape (n_samples, n_features), optional
        Rows to draw as points. Of more than 20,000, evenly spaced ones are drawn.
    columns : pair of int or str, default=(0, 1)
        The horizontal and the vertical column, by position, or by name where the data had names.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    parts = marginal(model, columns)
    points = np.empty((0, 2)) if X is None else points_of(model, X)[:, parts.positions]
    ax = axes_or_new(ax)
    if len(points):
        x, y = points[:: -(-len(points) // _MAX_POINTS)].T
        ax.scatter(x, y, s=5, color="0.35", alpha=0.5, linewidths=0, rasterized=True)
    draw_ellipses(ax, parts, [f"C{group % 10}" for group in parts.groups])
    if len(gaussians_of(model).scales) > 1:
        _keep_near(ax, parts, points)
    return ax


def _keep_near(ax: Axes, parts: Marginal, points: np.ndarray) -> None:
    """Frame the rows and the bulk of the weight. A rare scale's ellipse may be far wider."""
    reaches = np.sqrt(np.einsum("kii->ki", parts.shapes))
    for axis, name in enumerate(["xlim", "ylim"]):
        ends = parts.means[:, axis] + reaches[:, axis] * [[-1], [1]]
        options: Any = {"weights": np.tile(parts.weights, 2), "method": "inverted_cdf"}
        bulk = np.quantile(ends.ravel(), [0.03, 0.97], **options)
        values = np.r_[bulk, points[:, axis]]
        low, high = np.nanmin(values), np.nanmax(values)
        ax.set(**{name: (low - 0.05 * (high - low), high + 0.05 * (high - low))})


def training_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the objective at each EM iteration, and mark where a deep model grew or was revived.

    After ``partial_fit``, each value is that of its own batch.

    Parameters
    ----------
    model : fitted mixture or PatchDensity
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model)
    model = mixture_in(model)
    history = getattr(model, "history_", [])
    values = [entry["objective"] for entry in history] or getattr(model, "lower_bounds_", [])
    if not len(values):
        raise ValueError(
            f"This {type(model).__name__} has no record of training. Give a mixture that was "
            "fitted for at least one iteration."
        )
    ax = axes_or_new(ax)
    ax.plot(np.arange(1, len(values) + 1), values, marker=".")
    for event, marker, colour in [("grew", "^", "C1"), ("revived", "x", "C3")]:
        if places := [i for i, entry in enumerate(history) if entry["event"] == event]:
            heights = [values[i] for i in places]
            ax.scatter(np.add(places, 1), heights, marker=marker, c=colour, zorder=3, label=event)
            ax.legend(loc="lower right")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    name = "penalised objective" if history else "log-likelihood"
    ax.set(xlabel="iteration", ylabel=f"{name}, nats a row")
    return ax


def marginal(model: Any, columns: Sequence[int | str]) -> Marginal:
    check_is_fitted(model)
    if not hasattr(mixture_in(model), "weights_"):
        name = type(mixture_in(model)).__name__
        raise ValueError(f"A {name} has no components to draw. Give a mixture.")
    gaussians = gaussians_of(model)
    if (k := gaussians.count) > MAX_ELLIPSES:
        raise ValueError(
            f"This model has {k:,} components, and at most {MAX_ELLIPSES:,} can be drawn. "
            "Draw its samples, or a smaller mixture fitted to them."
        )
    names, dof = titles_of(gaussians.names), gaussians.dof
    positions = find_columns(columns, names, gaussians.n_features)
    weights, means, stored = gaussians.flatten(np.array(positions))
    shapes = stored[:, :, None] * np.eye(2) if gaussians.diagonal else stored
    squares = np.full(k, 4.0) if dof is None else dof * ((1 - _INSIDE) ** (-2 / dof) - 1)
    paths = np.arange(k) // (k // np.size(mixture_in(model).weights_))
    return Marginal(
        weights,
        means,
        shapes * squares[:, None, None],
        getattr(model, "component_labels_", paths),
        positions,
        [names[i] if names else f"column {i}" for i in positions],
    )


def draw_ellipses(
    ax: Axes, parts: Marginal, colours: Sequence[str], label: str | None = None
) -> None:
    squares, directions = np.linalg.eigh(parts.shapes)
    heights, widths = 2 * np.sqrt(np.maximum(squares, 0)).T
    angles = np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1]))
    strengths = parts.weights / parts.weights.max()
    for i, colour in enumerate(colours):
        ellipse = Ellipse(
            tuple(parts.means[i]),
            widths[i],
            heights[i],
            angle=angles[i],
            facecolor=to_rgba(colour, 0.25 * strengths[i]),
            edgecolor=to_rgba(colour, 0.3 + 0.7 * strengths[i]),
            linewidth=1.5,
            label=label if i == strengths.argmax() else None,
        )
        ax.add_patch(ellipse)
    ax.autoscale_view()
    ax.set(xlabel=parts.labels[0], ylabel=parts.labels[1])


def find_columns(columns: Any, names: list[str], d: int, counts: range = range(2, 3)) -> list[int]:
    given = list(columns) if np.iterable(columns) and not isinstance(columns, str) else []
    found = [names.index(c) if isinstance(c, str) and c in names else c for c in given]
    valid = [int(c) % d for c in found if isinstance(c, Integral) and -d <= int(c) < d]
    if len(given) != len(set(valid)) or len(given) not in counts:
        many = "two" if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        named = f", or names among {names}" if names else ""
        raise ValueError(
            f"columns must be {many} different columns of the model's {d}: positions{named}. "
            f"Got {columns!r}."
        )
    return valid


def points_of(model: Any, X: Any) -> np.ndarray:
    """The columns of ``X`` that the model's Gaussians are over, in their order."""
    labels, model = gaussians_of(model).names, mixture_in(model)
    if isinstance(model, TableMixture):
        return numbers_of(model, X)
    if labels and labels_of(X):
        frame = read(X)
        if missing := [label for label in labels if label not in frame.series]:
            raise ValueError(f"X lacks the columns {missing}, which the model was fitted to.")
        X = np.column_stack([frame.column(label).values for label in labels])
    rows = as_array(X, "X")
    if rows.ndim != 2 or rows.shape[1] != model.n_features_in_:
        raise ValueError(f"X must have shape (n, {model.n_features_in_}); got {rows.shape}.")
    return rows
