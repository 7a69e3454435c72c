"""Maps over their photographs, and patches drawn from a model."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import check_integer
from deepmix._pictures import Picture
from deepmix.patches.internal import Geometry
from deepmix.plot._axes import axes_or_new

MAX_PATCHES = 4096


def overlay(
    values: Any,
    image: Any,
    *,
    patch_size: int = 8,
    stride: int = 1,
    label: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw a map over its photograph, each value at the centre of its patch, with a colour bar.

    Parameters
    ----------
    values : array-like of shape (n_rows, n_columns)
        The result of ``score_map``, ``anomaly_map`` or ``novelty_map``.
    image : array or path
        The image that was mapped. It is drawn in grey.
    patch_size, stride : int
        Those that made the map. One with a value for each pixel needs neither.
    label : str, optional
        The caption of the colour bar.
    ax : matplotlib.axes.Axes, optional
    **options
        For the map's ``imshow``, such as ``cmap``, ``alpha``, ``vmin`` and ``vmax``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_integer("stride", stride, 1)
    geometry, values = Geometry(patch_size), np.asarray(values, dtype=np.float32)
    picture = Picture.of(image)
    if values.shape == picture.pixels.shape[:2]:
        (n, m), patch_size, stride = values.shape, 1, 1
    else:
        n, m = geometry.map_shape(picture.check_size(patch_size).pixels.shape, stride)
    if values.shape != (n, m):
        raise ValueError(
            f"At patch_size={patch_size} and stride={stride}, a map of this image has shape "
            f"{(n, m)}, not {values.shape}. Pass the image, patch_size and stride that made it."
        )
    ax, edge = axes_or_new(ax), (patch_size - 1 - stride) / 2
    photograph(ax, picture)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    style: dict[str, Any] = {"cmap": "inferno", "alpha": 0.65, "interpolation_stage": "data"}
    extent = (edge, edge + m * stride, edge + n * stride, edge)
    shown = ax.imshow(values, extent=extent, origin="upper", **style | options)
    ax.set(**limits)
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.02, 0, 0.03, 1)), label=label)
    return ax


def sampled_patches(
    model: Any,
    n_patches: int = 64,
    *,
    stretch: bool = True,
    random_state: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid of patches sampled from a model, in order of rising contrast.

    Parameters
    ----------
    model : fitted PatchDensity, or a deepmix mixture fitted to rows of `sample_patches`
    n_patches : int, default=64
        At most 4,096.
    stretch : bool, default=True
        Whether each patch gets the full range of greys. Otherwise they share one scale, on which
        most patches of photographs look flat.
    random_state : int, RandomState or None
        None uses the estimator's own seed.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model)
    check_integer("n_patches", n_patches, 1, MAX_PATCHES)
    estimator = getattr(model, "estimator_", model)
    if not hasattr(estimator, "sample"):
        raise ValueError(f"A {type(estimator).__name__} cannot be sampled. Use a mixture.")
    geometry = Geometry.of_width(estimator.n_features_in_)
    seed = {} if random_state is None else {"random_state": random_state}
    drawn = estimator.sample(n_patches, **seed)
    rows = drawn[0] if isinstance(drawn, tuple) else drawn
    pixels = geometry.to_patches(rows).reshape(n_patches, -1)
    pixels = pixels[np.argsort(pixels.std(axis=1))]
    pixels /= np.abs(pixels).max(axis=1 if stretch else None, keepdims=True)
    ax = axes_or_new(ax)
    draw_patches(ax, pixels, geometry, across=math.ceil(math.sqrt(n_patches)))
    ax.set_axis_off()
    return ax


def draw_patches(ax: Axes, pixels: np.ndarray, geometry: Geometry, across: int) -> None:
    """Patches with values from -1 to 1, in a grid."""
    n, size = len(pixels), geometry.size
    down = math.ceil(n / across)
    cells = np.full((down * across, size + 1, size + 1, geometry.channels), np.nan)
    cells[:n, :size, :size] = pixels.reshape(n, size, size, -1)
    lines = cells.reshape(down, across, *cells.shape[1:])
    grid = np.vstack([np.hstack(line) for line in lines])[:-1, :-1]
    grid = np.nan_to_num((grid + 1) / 2, nan=1) if geometry.color else grid[:, :, 0]
    ax.imshow(grid, cmap="gray", vmin=-1, vmax=1, interpolation="nearest", origin="upper")


def beside(values: np.ndarray, image: Any, title: str, **options: Any) -> Figure:
    """A figure of a photograph beside its `overlay`, made with no window and no global state."""
    picture = Picture.of(image)
    shape = picture.pixels.shape[:2]
    height, width = 5 * np.array(shape) / max(shape)
    size = (2 * max(width, 2) + 1.1, max(height, 2) + 0.5)
    figure = Figure(size, dpi=np.clip(max(shape) / 5, 100, 300), layout="constrained")
    left, right = figure.subplots(1, 2)
    photograph(left, picture)
    overlay(values, picture, ax=right, **options)
    figure.suptitle(title, parse_math=False)
    return figure


def photograph(ax: Axes, picture: Picture, color: bool = False) -> None:
    ax.imshow(
        picture.shown(color),
        cmap="gray",
        vmin=0,
        vmax=255,
        origin="upper",
        interpolation_stage="data",
    )
    ax.set_axis_off()
