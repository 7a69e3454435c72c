"""The course of a search, and the clusters that it found."""

import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_integer
from deepmix._frames import titles_of
from deepmix._gaussians import gaussians_of, mixture_in
from deepmix.plot._axes import axes_or_new, figure_or_new
from deepmix.plot._mixtures import draw_ellipses, find_columns, marginal, points_of
from deepmix.tables import TableMixture

_LABELS = {
    "bic": "BIC (lower is better)",
    "icl": "ICL (lower is better)",
    "cv": "held-out log-likelihood, nats a row (higher is better)",
}
_MARKERS = "osD^vP*X<>"
_SHOWN_COLUMNS, _MAX_COLUMNS = 4, 10
_MAX_POINTS = 5000
_LABEL_WIDTH = 18
_SURE = 0.9  # A row whose likeliest label has a lower probability is a cross.
_DOTS: dict[str, Any] = {"linewidths": 0, "rasterized": True}
_CROSSES: dict[str, Any] = {"marker": "x", "linewidths": 0.5, "alpha": 0.6, "zorder": 0.5}
_MAX_LEGEND = 12


def criterion(search: Any, *, n_models: int = 8, ax: Axes | None = None) -> Axes:
    """Draw a search's criterion against the number of components, and ring the winner.

    Lines join the candidates that converged. A lone hollow mark is one that was stopped sooner: its
    value is only what it had reached. Those that collapsed or failed are left out.

    Parameters
    ----------
    search : fitted MixtureSearch
    n_models : int, default=8
        The best so many models get a colour and a name. The others are grey.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(search)
    check_integer("n_models", n_models, 1)
    if not hasattr(search, "results_"):
        raise ValueError(
            f"A {type(search).__name__} has no criterion to draw. Give a MixtureSearch."
        )
    results, name = search.results_, search.criterion_
    names, sizes, values = results["model"], results["n_components"], results[name]
    converged = results["status"] == "converged"
    sound = converged | (results["status"] == "stopped")
    order = [i for i in np.argsort(results["rank"]) if sound[i]]
    ax, named, all_sizes = axes_or_new(ax), [], np.unique(sizes)
    for place, model in enumerate(dict.fromkeys(names[order])):
        rows = np.flatnonzero(sound & (names == model))
        done, heights = rows[converged[rows]], np.full(len(all_sizes), np.nan)
        heights[np.searchsorted(all_sizes, sizes[done])] = values[done]  # NaN breaks a line.
        if place >= n_models:
            ax.plot(all_sizes, heights, color="0.85", lw=0.8, marker=".", ms=3, zorder=1)
            continue
        colour, marker = f"C{place % 10}", _MARKERS[place % len(_MARKERS)]
        style: Any = {"color": colour, "marker": marker, "ms": 5, "zorder": 3 - place / n_models}
        ax.plot(sizes[rows], values[rows], ls="", mfc="none", alpha=0.5, **style)
        ax.plot(all_sizes, heights, lw=1.2, label=textwrap.fill(model, 40), **style)
        named += list(values[rows])
    ax.scatter(sizes[order[0]], values[order[0]], s=220, fc="none", ec="black", zorder=4)
    if (span := np.ptp(named)) > 0:  # Hopeless models would squeeze the good ones together.
        ax.set_ylim(min(named) - 0.08 * span, max(named) + 0.08 * span)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="components", ylabel=_LABELS[name])
    note = "hollow: stopped before it converged"
    ax.legend(fontsize="small", ncols=2, title=note, title_fontsize="small")
    return ax


def pairs(
    model: Any, X: Any, *, columns: Sequence[int | str] | None = None, fig: FigureBase | None = None
) -> np.ndarray:
    """Draw the rows in each pair of columns, coloured by label, with a legend.

    A row is a faint cross, under the dots, if its likeliest label has a probability under 0.9.
    The diagonal has a histogram for each label. Ellipses are as in `ellipses`. A lone column has
    the fitted curve over its histogram.

    Parameters
    ----------
    model : fitted mixture, MixtureSearch or MixtureClustering
    X : array-like of shape (n_samples, n_features)
        Of more than 5,000 rows, evenly spaced ones are drawn.
    columns : sequence of int or str, optional
        At most 10, by position, or by name where the data had names. By default, the 4 in which
        the labels differ most.
    fig : matplotlib.figure.Figure or SubFigure, optional

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (n_columns, n_columns)
        Those above the diagonal are hidden.
    """
    check_is_fitted(model)
    gaussians = gaussians_of(model)
    step = max(1, -(-len(X) // _MAX_POINTS))
    if step > 1:
        warnings.warn(
            f"pairs draws one row in {step} of these {len(X):,}. Give at most {_MAX_POINTS:,} rows "
            "to choose them yourself.",
            stacklevel=2,
        )
    X = X.iloc[::step] if hasattr(X, "iloc") else X[::step]
    mixture, grouped = mixture_in(model), hasattr(model, "component_labels_")
    posteriors = (model if grouped else mixture).predict_proba(X)
    rows = points_of(model, X)
    labels, doubts = posteriors.argmax(axis=1), 1 - posteriors.max(axis=1)
    names = titles_of(gaussians.names) or [f"column {i}" for i in range(rows.shape[1])]
    columns = _telling(rows, labels) if columns is None else columns
    chosen = find_columns(columns, names, len(names), range(1, _MAX_COLUMNS + 1))
    names = [textwrap.fill(name, _LABEL_WIDTH) for name in names]
    side = 2 + 1.5 * len(chosen)
    fig = figure_or_new(fig, (max(side, 6.5), max(side, 4.5)))
    grid: Any = fig.subplots(len(chosen), len(chosen), sharex="col", squeeze=False)
    palette, unsure = np.array(_palette(posteriors.shape[1])), doubts > 1 - _SURE
    size = float(np.clip(3000 / len(rows), 3, 12))
    for (i, j), ax in np.ndenumerate(grid):
        x, y = rows[:, chosen[j]], rows[:, chosen[i]]
        if j > i:
            ax.set_visible(False)
        elif j == i:
            seen = ~np.isnan(x)
            groups = [x[seen & (labels == label)] for label in range(len(palette))]
            edges = np.histogram_bin_edges(x[seen], 24 if len(chosen) > 1 else 48)
            ax.hist(groups, edges, stacked=True, color=palette)
            if len(chosen) == 1:
                places, shares = _curve(mixture, chosen[0], edges)
                ax.plot(places, shares * seen.sum(), color="black")
            ax.set_yticks([])
        else:
            ax.scatter(x[~unsure], y[~unsure], s=size, c=palette[labels[~unsure]], **_DOTS)
            ax.scatter(x[unsure], y[unsure], s=size, c=palette[labels[unsure]], **_CROSSES)
            limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
            if grouped or gaussians.count == len(palette):
                parts = marginal(model, (chosen[j], chosen[i]))
                draw_ellipses(ax, parts, list(palette[parts.groups]))
            ax.set(**limits)  # A wide component must not shrink the rows.
        ax.set_xlabel(names[chosen[j]] if i == len(chosen) - 1 else "", parse_math=False)
        ax.set_ylabel(names[chosen[i]] if j == 0 < i else "", parse_math=False)
        ax.tick_params(labelleft=j == 0 < i, labelsize="small")
    shown = np.sort(np.argsort(-np.bincount(labels), kind="stable")[:_MAX_LEGEND])
    marks = [Line2D([], [], ls="", marker="o", color=palette[label]) for label in shown]
    marks.append(Line2D([], [], ls="", marker="x", color="0.4"))
    entries = [f"{label}: {np.mean(labels == label):.0%} of the rows" for label in shown]
    note = f"uncertain: {unsure.sum():,} of {len(rows):,} rows\n(probability under {_SURE})"
    fig.legend(marks, [*entries, note], loc="upper right", frameon=False)
    return grid  # type: ignore[no-any-return]


def _curve(mixture: Any, column: int, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places along a column, and the fitted share of the rows in a bin at each."""
    if isinstance(mixture, TableMixture):  # Its warps and its piles show only in draws.
        drawn = points_of(mixture, mixture.sample(100_000, 0)[0])[:, column]
        shares = np.histogram(drawn, edges)[0] / np.isfinite(drawn).sum()
        return (edges[1:] + edges[:-1]) / 2, shares
    gaussians, places = gaussians_of(mixture), np.linspace(edges[0], edges[-1], 400)
    weights, means, variances = map(np.ravel, gaussians.flatten(np.array([column])))
    dof = np.inf if gaussians.dof is None else gaussians.dof
    densities = stats.t.pdf(places[:, None], dof, means, np.sqrt(variances))
    return places, densities @ weights * (edges[1] - edges[0])


def _telling(rows: np.ndarray, labels: np.ndarray) -> list[int]:
    """The columns with the greatest share of their variance between the labels, in their order."""
    values = np.ma.masked_invalid(rows)
    values = values - values.mean(axis=0)
    parts = (values[labels == label] for label in np.unique(labels))
    between = sum((part.sum(axis=0) ** 2 / part.count(axis=0)).filled(0) for part in parts)
    shares = (between / (values**2).sum(axis=0)).filled(-1).round(9)
    return sorted(np.argsort(-shares, kind="stable")[:_SHOWN_COLUMNS].tolist())


def _palette(n: int) -> list[str]:
    colours = [f"C{i}" for i in range(n)] if n <= 10 else colormaps["turbo"](np.linspace(0, 1, n))
    return [to_hex(colour) for colour in colours]
