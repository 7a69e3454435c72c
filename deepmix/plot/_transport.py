"""Transport plans, between points and between the components of mixtures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from scipy import sparse

from deepmix.plot._axes import axes_or_new
from deepmix.plot._mixtures import draw_ellipses, marginal

_MAX_LINES = 5000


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
    if x is None and y is None:
        ax = axes_or_new(ax)
        shown = ax.imshow(masses, cmap="Blues", vmin=0, aspect="auto")
        ax.figure.colorbar(shown, ax=ax, label="mass moved")
        ax.set(xlabel="target", ylabel="source")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        return ax
    n, m = masses.shape
    if np.shape(x) != (n, 2) or np.shape(y) != (m, 2):
        raise ValueError(
            f"For this plan, x and y must have shapes ({n}, 2) and ({m}, 2); got {np.shape(x)} and "
            f"{np.shape(y)}. Pass two columns of each, or neither to draw the matrix."
        )
    x, y, ax = np.asarray(x, float), np.asarray(y, float), axes_or_new(ax)
    _draw_moves(ax, masses, x, y, widest=2.0)
    for points, colour, label in [(x, "C0", "source"), (y, "C1", "target")]:
        ax.scatter(points[:, 0], points[:, 1], s=24, c=colour, zorder=3, label=label)
    ax.legend()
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
    first, second = marginal(p, columns), marginal(q, columns)
    if comparison is None:
        from deepmix.transport import compare_mixtures

        comparison = compare_mixtures(*(getattr(m, "estimator_", m) for m in (p, q)))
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
    return ax


def _masses(plan: Any) -> np.ndarray:
    plan = getattr(plan, "plan", plan)
    masses = np.asarray(plan.toarray() if sparse.issparse(plan) else plan, dtype=np.float64)
    if masses.ndim != 2 or not masses.size or not (np.isfinite(masses) & (masses >= 0)).all():
        raise ValueError("plan must be a solver's result, or a matrix of finite masses from 0 up.")
    return masses


def _draw_moves(ax: Axes, masses: np.ndarray, x: np.ndarray, y: np.ndarray, widest: float) -> None:
    rows, columns = np.nonzero(masses > 1e-3 * masses.max())
    heaviest = np.argsort(masses[rows, columns])[-_MAX_LINES:]
    rows, columns = rows[heaviest], columns[heaviest]
    widths = widest * masses[rows, columns] / masses.max()
    ends = list(np.stack([x[rows], y[columns]], axis=1))
    ax.add_collection(LineCollection(ends, linewidths=widths, colors="0.25", alpha=0.7))
