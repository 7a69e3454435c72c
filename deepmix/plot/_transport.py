"""Transport plans, between points and between the components of mixtures."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from deepmix._frames import as_array
from deepmix._gaussians import gaussians_of
from deepmix.plot._axes import axes_or_new, label_apart
from deepmix.plot._mixtures import Marginal, draw_ellipses, marginal
from deepmix.transport import compare_mixtures
from deepmix.transport.internal import check_points

_MAX_NUMBERED = 16
_MAX_LINES = 5000
_MAX_CELLS = 2**27


def transport_plan(plan: Any, x: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw a transport plan as a matrix, or as lines between two sets of points.

    Parameters
    ----------
    plan : result of a solver, or array of shape (n, m)
        Dense or sparse.
    x, y : array-like of shape (n, 2) and (m, 2), optional
        The sources and the targets. With them, each move is a line whose width is its mass, up to
        the 5,000 heaviest.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    masses = _masses(plan)
    n, m = masses.shape
    if x is None and y is None:
        if n * m > _MAX_CELLS:
            raise ValueError(
                f"This plan has {n:,} x {m:,} cells, and at most {_MAX_CELLS:,} can be drawn. Pass "
                "x and y to draw its moves as lines, or draw two mixtures by `differences`."
            )
        ax = axes_or_new(ax)
        shown = ax.imshow(masses.toarray(), cmap="Blues", vmin=0, aspect="auto")
        ax.figure.colorbar(shown, ax=ax, label="mass moved")
        ax.set(xlabel="target", ylabel="source")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        return ax
    if np.shape(x) != (n, 2) or np.shape(y) != (m, 2):
        raise ValueError(
            f"For this plan, x and y must have shapes ({n}, 2) and ({m}, 2); got {np.shape(x)} and "
            f"{np.shape(y)}. Pass two columns of each, or neither to draw the matrix."
        )
    (x, y), ax = check_points(x, y), axes_or_new(ax)
    shrink = min(1.0, 100 / max(n, m)) ** 0.6  # so that many points do not become one blot
    _draw_moves(ax, masses, x, y, widest=2 * shrink)
    for points, colour, label in [(x, "C0", "source"), (y, "C1", "target")]:
        ax.scatter(points[:, 0], points[:, 1], s=24 * shrink, c=colour, zorder=3, label=label)
    ax.legend(markerscale=shrink**-0.5)
    return ax


def matching(
    p: Any,
    q: Any,
    comparison: Any = None,
    *,
    columns: Sequence[int | str] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Draw two mixtures as ellipses, with a line for the weight that moves between each pair.

    Parameters
    ----------
    p, q : fitted mixtures
    comparison : result of ``compare_mixtures(p, q, ...)``, optional
        By default, that of ``method="emd"``. The matching is made in all columns.
    columns : pair of int or str, default=(0, 1)
        The two columns to draw, as in `ellipses`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    first = marginal(p, columns)
    own, other = gaussians_of(p, "p").names, gaussians_of(q, "q").names
    named = own and set(own) == set(other)
    second = marginal(q, [other.index(own[i]) if named else i for i in first.positions])
    if comparison is None:
        comparison = compare_mixtures(p, q)
    masses, shape = _masses(comparison), (len(first.means), len(second.means))
    if masses.shape != shape:
        raise ValueError(
            f"The comparison's plan has shape {masses.shape}, but p and q have {shape} components. "
            "Pass the result of compare_mixtures(p, q), in that order."
        )
    ax = axes_or_new(ax)
    for parts, colour, label in [(second, "C1", "q"), (first, "C0", "p")]:
        draw_ellipses(ax, parts, [colour] * len(parts.means), label)
        ax.scatter(parts.means[:, 0], parts.means[:, 1], s=24, c=colour, zorder=3)
    _draw_moves(ax, masses, first.means, second.means, widest=5.0)
    ax.legend(reverse=True)
    ax.set_title(f"distance {comparison.distance:.3g}")
    labels = [
        (f"{name}{parts.groups[i]}", parts.means[i], colour)
        for parts, colour, name in [(first, "C0", "p"), (second, "C1", "q")]
        for i in _heaviest_of_groups(parts)
    ]
    label_apart(ax, labels)
    return ax


def _heaviest_of_groups(parts: Marginal) -> list[int]:
    """One ellipse to number for each of the heaviest components or paths."""
    order = np.argsort(-parts.weights, kind="stable")
    firsts = np.sort(np.unique(parts.groups[order], return_index=True)[1])
    return order[firsts[:_MAX_NUMBERED]].tolist()  # type: ignore[no-any-return]


def _masses(plan: Any) -> sparse.coo_array:
    plan = getattr(plan, "sparse_plan", plan)
    plan = plan if sparse.issparse(plan) else as_array(plan, "plan")
    if plan.ndim == 2 and all(plan.shape):
        masses = sparse.coo_array(plan, dtype=np.float64)
        if (np.isfinite(masses.data) & (masses.data >= 0)).all():
            return masses
    raise ValueError("plan must be a solver's result, or a matrix of finite masses from 0 up.")


def _draw_moves(
    ax: Axes, masses: sparse.coo_array, x: np.ndarray, y: np.ndarray, widest: float
) -> None:
    top = masses.data.max(initial=0)
    visible = np.flatnonzero(masses.data > 1e-3 * top)
    if len(visible) > _MAX_LINES:
        message = f"Only the {_MAX_LINES:,} heaviest of {len(visible):,} moves are drawn."
        warnings.warn(message, stacklevel=3)
        # Among equal moves, draw a fair sample, and not those of the last rows.
        visible = np.random.default_rng(0).permutation(visible)
    heaviest = visible[np.argsort(masses.data[visible])[-_MAX_LINES:]]
    ends = list(np.stack([x[masses.row[heaviest]], y[masses.col[heaviest]]], axis=1))
    widths = widest * masses.data[heaviest] / top
    ax.add_collection(LineCollection(ends, linewidths=widths, colors="0.25", alpha=0.7))
