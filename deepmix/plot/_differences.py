"""What differs between two mixtures: the matched components that carry the most cost."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from deepmix._checks import check_integer
from deepmix._gaussians import gaussians_of
from deepmix.patches.internal import Geometry
from deepmix.plot._axes import axes_or_new, label_apart
from deepmix.plot._mixtures import Marginal, draw_ellipses, find_columns

if TYPE_CHECKING:
    from deepmix.transport.internal import Moves

MAX_PAIRS = 64
_SAMPLES = 6  # patches of each component


def differences(
    p: Any,
    q: Any,
    comparison: Any = None,
    *,
    n_pairs: int = 5,
    columns: Sequence[int | str] | None = None,
    patches: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the matched components of two mixtures that carry the most of their distance.

    Where both tables are at hand, `drift` says more plainly what changed.

    For a table, each pair is two ellipses of two deviations and an arrow. For pictures, it is a row
    of patches drawn from the component of ``p``, beside the same patches moved to that of ``q``.
    Each is labelled with its numbers and its share of the work. In deep models, a pair is two paths
    with all their diagonals, scales and symmetries, shown by the costliest.

    Parameters
    ----------
    p, q : fitted mixtures
        As in ``compare_mixtures``, of any size.
    comparison : MixtureComparison, optional
        The result of ``compare_mixtures(p, q, ...)``. By default, that of ``method="emd"``.
    n_pairs : int, default=5
        How many pairs to draw, at most 64.
    columns : pair of int or str, optional
        The columns of the ellipses. By default, the two in which those pairs move the most.
    patches : bool, optional
        Whether the rows are those of ``sample_patches``. By default, whether either model is a
        ``PatchDensity`` and no ``columns`` are given.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.
    """
    from deepmix.transport import compare_mixtures
    from deepmix.transport.internal import costliest_moves

    check_integer("n_pairs", n_pairs, 1)
    if n_pairs > MAX_PAIRS:
        raise ValueError(f"n_pairs is limited to {MAX_PAIRS}; got {n_pairs:,}. Draw fewer.")
    if patches is None:
        patches = columns is None and (hasattr(p, "patch_size") or hasattr(q, "patch_size"))
    width = gaussians_of(p, "p").n_features
    geometry = Geometry.of_width(width) if patches else None
    if comparison is None:
        comparison = compare_mixtures(p, q)
    moves = costliest_moves(p, q, comparison, n_pairs)
    ax = _as_patches(moves, geometry, ax) if geometry else _as_ellipses(moves, columns, ax)
    ax.set_title(
        f"distance {comparison.distance:.3g}; these carry {moves.shares.sum():.0%} of the work"
    )
    return ax


def _as_ellipses(moves: "Moves", columns: Sequence[int | str] | None, ax: Axes | None) -> Axes:
    names, width = list(moves.names), moves.means.shape[2]
    if columns is None:
        steps = (moves.means[1] - moves.means[0]) ** 2
        steps += ((moves.roots[1] - moves.roots[0]) ** 2).sum(axis=2)
        columns = np.argsort(-moves.weights @ steps, kind="stable")[:2].tolist()
    positions = find_columns(columns, names, width)
    labels = [names[i] if names else f"column {i}" for i in positions]
    means, roots = moves.means[..., positions], moves.roots[:, :, positions]
    ax, strengths = axes_or_new(ax), moves.shares + 1e-12
    for side, name in [(1, "q"), (0, "p")]:
        shapes = 4 * roots[side] @ roots[side].mT
        parts = Marginal(strengths, means[side], shapes, np.arange(len(shapes)), positions, labels)
        draw_ellipses(ax, parts, [f"C{side}"] * len(shapes), name)
    for start, end, share in zip(means[0], means[1], moves.shares, strict=True):
        arrow = {
            "arrowstyle": "->",
            "color": "0.15",
            "lw": 1 + 2 * share,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        ax.annotate("", end, start, arrowprops=arrow)
    ax.legend(reverse=True)
    pairs = zip(*moves.paths, moves.shares, means.mean(axis=0), strict=True)
    label_apart(ax, [(f"p{i} to q{j}: {_percent(share)}", at, "0.1") for i, j, share, at in pairs])
    return ax


def _as_patches(moves: "Moves", geometry: Geometry, ax: Axes | None) -> Axes:
    n, step = len(moves.shares), geometry.size + 1
    z = np.random.default_rng(0).standard_normal((n, _SAMPLES, geometry.width))
    rows = (moves.means[:, :, None] + z @ moves.roots.mT).reshape(-1, geometry.width)
    pixels = geometry.to_patches(rows).reshape(2, n, _SAMPLES, geometry.size, geometry.size, -1)
    # Both sides of a pair share one scale of greys, so that a change of contrast shows.
    reach = np.quantile(np.abs(pixels), 0.99, axis=(0, 2, 3, 4, 5), keepdims=True)
    pixels = (pixels / np.where(reach > 0, reach, 1) / 2 + 0.5).clip(0, 1)
    cells = np.ones((n, 2 * _SAMPLES + 1, step, step, 3))
    cells[:, :_SAMPLES, :-1, :-1], cells[:, -_SAMPLES:, :-1, :-1] = pixels
    ax = axes_or_new(ax)
    ax.imshow(
        np.vstack([np.hstack(list(line)) for line in cells])[:-1, :-1],
        interpolation="nearest",
        origin="upper",
    )
    middles = np.array([_SAMPLES / 2, 1.5 * _SAMPLES + 1]) * step - 1
    ax.set_xticks(middles, ["drawn from p", "moved to q"])
    ax.set_yticks((np.arange(n) + 0.5) * step - 1, [_percent(share) for share in moves.shares])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"
