"""What changed between two tables."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes

from deepmix.drift import DriftResult
from deepmix.drift.internal import LEVEL, Change
from deepmix.plot._axes import axes_or_new

_MAX_COLUMNS, _MAX_PANELS, _MAX_COMPONENTS = 12, 3, 12
_STYLES: list[Any] = [{"color": "0.6", "label": "X, before"}, {"color": "C3", "label": "Y, after"}]


@rc_context({"date.converter": "concise", "text.parse_math": False})
def drift(result: DriftResult, *, ax: Axes | None = None) -> Axes:
    """Draw how much each column changed, beside the largest changes before and after.

    A histogram gathers the farthest 1% of the values in its outer bars. Where no column changed,
    the panel has the shares of the 12 heaviest components.

    Parameters
    ----------
    result : DriftResult
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
        That of the sizes, which are red where significant. The other panels are its insets.
    """
    if not isinstance(result, DriftResult):
        raise ValueError(f"Give the result of drift_test, not a {type(result).__name__}.")
    changes = result._changes[:_MAX_COLUMNS]
    found = [change for change in changes if change.pvalue <= LEVEL][:_MAX_PANELS]
    ax = axes_or_new(ax, figsize=(10, max(4.5, 1 + 2.4 * len(found))))
    colours = ["C3" if change.pvalue <= LEVEL else "0.75" for change in changes]
    bars = ax.barh(range(len(changes)), [change.size for change in changes], color=colours)
    ax.bar_label(bars, fmt="{:.2f}", padding=3)
    names = [textwrap.fill(change.column, 24, max_lines=2) for change in changes]
    ax.set_yticks(range(len(changes)), names)
    widest = max(0.2, *(change.size for change in changes))
    ax.set(xlim=(0, 4.2 * widest), ylim=(max(len(changes), 6) - 0.5, -0.5), xticks=[])
    ax.set_xlabel(f"size of each change, from 0 to 1\n\n{result._verdict()}", loc="left")
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    headline = f"{found[0].column}: {found[0].text}" if found else result._verdict().split(" (")[0]
    ax.set_title(textwrap.fill(headline, 70), loc="left", weight="bold", pad=14)
    weights = np.array([np.ravel(model.weights_) for model in result.models])
    shown = np.sort(np.argsort(-weights.sum(axis=0))[:_MAX_COMPONENTS])
    shares = Change("component", "", 0, 1, shown.astype(str), weights[:, shown])
    height, tall = (1, 0.88) if len(found) < 2 else (1.05 / len(found), 0.62 / len(found))
    for i, change in enumerate(found or [shares]):
        panel = ax.inset_axes((0.4, 0.96 - height * i - tall, 0.6, tall))
        _draw(panel, change)
        title = f"{change.column}: {change.text}" if i else change.column
        panel.set_title(textwrap.fill(title, 70), loc="left", size="medium")
        if not i:
            panel.legend(frameon=False)
    return ax


def _draw(ax: Axes, change: Change) -> None:
    places = np.arange(len(change.places))
    for heights, offset, style in zip(change.heights, [-0.2, 0.2], _STYLES, strict=True):
        if change.places.dtype.kind == "U":
            ax.bar(places + offset, heights, 0.4, **style)
            names = [textwrap.fill(name, 66 // len(places), max_lines=3) for name in change.places]
            ax.set_xticks(places, names, size="small")
            ax.set_xlim(-0.6, max(len(places), 4) - 0.4)
        else:
            ax.fill_between(change.places, heights, step="mid", alpha=0.5, **style)
    for mean, style, side in zip(change.means, _STYLES, [1, -1], strict=False):
        ax.axvline(mean, color=style["color"], ls="--")
        align = "right" if (side > 0) == (change.means[0] < change.means[1]) else "left"
        where = ax.get_xaxis_transform()
        ax.text(mean, 0.93, " mean ", color=style["color"], ha=align, transform=where, size="small")
    if not change.label:
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        ax.set_ylim(0, 1.2 * change.heights.max())
    ax.set_ylabel(textwrap.fill(change.label or "rows", 24), size="small")
    ax.spines[["top", "right"]].set_visible(False)
