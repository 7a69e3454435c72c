"""What differs between two mixtures: the matched components that carry the most cost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from deepmix._checks import check_integer
from deepmix._gaussians import gaussians_of
from deepmix.patches.internal import Geometry
from deepmix.plot._axes import axes_or_new, label_apart
from deepmix.plot._images import draw_patches
from deepmix.plot._mixtures import Marginal, draw_ellipses, find_columns
from deepmix.transport import compare_mixtures
from deepmix.transport.internal import Moves, costliest_moves

MAX_PAIRS = 64
_SAMPLES = 6  # patches of each component
# Two fits that cut one density differently move its parts by about a deviation. This makes that
# count as a tenth of a deviation by which the whole column moves.
_PARTS = 0.1**2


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
        The columns of the ellipses. By default, the two that change most, each in its own
        deviations. The title says how the first of those changed in the whole mixture.
    patches : bool, optional
        Whether the rows are those of ``sample_patches``. By default, whether either model is a
        ``PatchDensity`` and no ``columns`` are given.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_integer("n_pairs", n_pairs, 1, MAX_PAIRS)
    if patches is None:
        patches = columns is None and (hasattr(p, "patch_size") or hasattr(q, "patch_size"))
    width = gaussians_of(p, "p").n_features
    geometry = Geometry.of_width(width) if patches else None
    if comparison is None:
        comparison = compare_mixtures(p, q)
    moves = costliest_moves(p, q, comparison, n_pairs)
    title = f"distance {comparison.distance:.3g}; these carry {moves.shares.sum():.0%} of the work"
    if geometry:
        ax = _as_patches(moves, geometry, ax)
    else:
        order, words = _changed_columns(moves)
        ax = _as_ellipses(moves, order[:2] if columns is None else columns, ax)
        title += f"\n{words}"
    ax.set_title(title, parse_math=False)
    return ax


def _changed_columns(moves: Moves) -> tuple[list[int], str]:
    """The columns by how much they change, whatever their units, and the first one's change."""
    deviations = np.sqrt(moves.variances)
    # A constant column differs by rounding alone, which must not count as its deviation.
    units = deviations.mean(axis=0) + 1e-9 * np.abs(moves.centres).max(axis=0) + 1e-150
    shifts, spreads = np.diff([moves.centres, deviations], axis=1)[:, 0] / units
    steps = (moves.means[1] - moves.means[0]) ** 2
    steps += ((moves.roots[1] - moves.roots[0]) ** 2).sum(axis=2)
    changes = shifts**2 + spreads**2 + _PARTS * (moves.weights @ steps) / units**2
    order = np.argsort(-changes, kind="stable").tolist()
    top = order[0]
    name = moves.names[top] if moves.names else f"column {top}"
    return order, f"{name}, in deviations: mean {shifts[top]:+z.2f}, spread {spreads[top]:+z.2f}"


def _as_ellipses(moves: Moves, columns: Sequence[int | str], ax: Axes | None) -> Axes:
    names = moves.names
    positions = find_columns(columns, names, moves.means.shape[2])
    labels = [names[i] if names else f"column {i}" for i in positions]
    means, roots = moves.means[..., positions], moves.roots[:, :, positions]
    ax, strengths = axes_or_new(ax), moves.shares + 1e-12
    for side, name in [(1, "q"), (0, "p")]:
        shapes = 4 * roots[side] @ roots[side].mT
        parts = Marginal(strengths, means[side], shapes, np.arange(len(shapes)), positions, labels)
        draw_ellipses(ax, parts, [f"C{side}"] * len(shapes), name)
    arrow = {"arrowstyle": "->", "color": "0.15", "shrinkA": 0, "shrinkB": 0}
    for start, end, share in zip(means[0], means[1], moves.shares, strict=True):
        ax.annotate("", end, start, arrowprops=arrow | {"lw": 1 + 2 * share})
    ax.legend(reverse=True)
    pairs = zip(*moves.paths, moves.shares, means.mean(axis=0), strict=True)
    label_apart(ax, [(f"p{i} to q{j}: {_percent(share)}", at, "0.1") for i, j, share, at in pairs])
    return ax


def _as_patches(moves: Moves, geometry: Geometry, ax: Axes | None) -> Axes:
    n, step = len(moves.shares), geometry.size + 1
    z = np.random.default_rng(0).standard_normal((n, _SAMPLES, geometry.width))
    rows = (moves.means[:, :, None] + z @ moves.roots.mT).reshape(-1, geometry.width)
    pixels = geometry.to_patches(rows).reshape(2, n, _SAMPLES, -1)
    # Both sides of a pair share one scale of greys, so that a change of contrast shows.
    reach = np.quantile(np.abs(pixels), 0.99, axis=(0, 2, 3), keepdims=True)
    before, after = (pixels / np.where(reach > 0, reach, 1)).clip(-1, 1)
    cells = np.hstack([before, np.full_like(before[:, :1], np.nan), after])
    ax = axes_or_new(ax)
    draw_patches(ax, np.vstack(list(cells)), geometry, across=2 * _SAMPLES + 1)
    middles = np.array([_SAMPLES / 2, 1.5 * _SAMPLES + 1]) * step - 1
    ax.set_xticks(middles, ["drawn from p", "moved to q"])
    ax.set_yticks((np.arange(n) + 0.5) * step - 1, [_percent(share) for share in moves.shares])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"
