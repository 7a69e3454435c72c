"""Where a plot goes, and where its labels go."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase


def figure_or_new(fig: FigureBase | None, figsize: tuple[float, float] | None) -> FigureBase:
    if fig is not None:
        return fig
    from matplotlib import pyplot  # Only now, since it chooses a backend and keeps global state.

    return pyplot.figure(figsize=figsize, layout="constrained")


def axes_or_new(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    return figure_or_new(None, figsize).add_subplot() if ax is None else ax


def label_apart(ax: Axes, labels: list[tuple[str, np.ndarray, str]]) -> None:
    """Write each ``(text, point, colour)`` near its point, clear of the legend and the others."""
    ax.figure.figure.draw_without_rendering()
    legend = ax.get_legend()
    taken = [] if legend is None else [legend.get_window_extent()]
    frame = ax.get_window_extent()
    turns = np.exp(1j * np.pi / 4 * np.array([1, 7, 3, 5, 2, 6, 0, 4]))  # the corners first
    for text, point, colour in labels:
        box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.75}
        note = ax.annotate(
            text,
            tuple(point),
            (0, 0),
            textcoords="offset points",
            color=colour,
            bbox=box,
            ha="center",
            va="center",
            fontsize="small",
            in_layout=False,
        )
        extent = note.get_window_extent()
        reach = 0.5 * extent.width * 72 / ax.figure.dpi
        for offset in np.outer(np.arange(9, 120, 12), turns).ravel():
            note.set_position((offset.real + reach * np.sign(offset.real.round()), offset.imag))
            extent = note.get_window_extent().padded(3)
            inside = frame.contains(*extent.min) and frame.contains(*extent.max)
            if inside and not extent.count_overlaps(taken):
                break
        taken.append(extent)
        if abs(offset) > 15:
            line = {"arrowstyle": "-", "lw": 0.5, "color": colour, "shrinkA": 7}
            ax.annotate(
                "", tuple(point), note.get_position(), textcoords="offset points", arrowprops=line
            )
