"""The moves of a plan that carry the most work, which show where two mixtures differ."""

from typing import Any, NamedTuple

import numpy as np

from deepmix.transport._checks import Floats
from deepmix.transport._costs import sum_by
from deepmix.transport._mixtures.bures import rotations
from deepmix.transport._mixtures.comparison import MixtureComparison, priced_moves
from deepmix.transport._mixtures.components import sources_of


class Moves(NamedTuple):
    """Pairs of components, the costliest first. The map keeps ``z`` in ``mean + z @ root``."""

    shares: Floats  # (n,) of the whole work
    weights: Floats  # (n,)
    means: Floats  # (2, n, d): in p, and in q
    roots: Floats  # (2, n, d, d)
    names: tuple[str, ...]


def costliest_moves(p: Any, q: Any, comparison: MixtureComparison, count: int) -> Moves:
    """All moves between two paths count as one, which the costliest of them shows."""
    sources, names = sources_of({"p": p, "q": q})
    shape = tuple(source.gaussians.count for source in sources)
    if comparison.sparse_plan.shape != shape:
        raise ValueError(
            f"The comparison's plan has shape {comparison.sparse_plan.shape}, but p and q have "
            f"{shape} components. Pass the result of compare_mixtures(p, q), in that order."
        )
    (rows, columns, amounts), prices = priced_moves(comparison)
    models, work = [source.read() for source in sources], amounts * prices
    ends = models[0].locate(rows), models[1].locate(columns)
    first, second = (
        sites // model.n_symmetries for model, (sites, _) in zip(models, ends, strict=True)
    )
    order = np.argsort(-work, kind="stable")
    pairs = (first.astype(np.int64) * shape[1] + second)[order]
    _, heads, groups = np.unique(pairs, return_index=True, return_inverse=True)
    totals, weights = sum_by(groups, work[order]), sum_by(groups, amounts[order])
    top = np.argsort(-totals, kind="stable")[:count]
    shown, means, roots = order[heads[top]], [], []
    for model, (sites, scales) in zip(models, ends, strict=True):
        means.append(model.means[sites[shown]])
        radii = model.radii[sites[shown], scales[shown]]
        roots.append(model.shape_roots(sites[shown]) * radii[:, None, None])
    roots[1] = rotations(*roots) @ roots[1]
    return Moves(
        totals[top] / (work.sum() or 1), weights[top], np.array(means), np.array(roots), names
    )
