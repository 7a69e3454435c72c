"""Where a plot goes."""

from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Only now, since it chooses a backend and keeps global state.

    return pyplot.subplots(layout="constrained")[1]
