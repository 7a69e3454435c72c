"""The moves of a plan that carry the most work, which show where two mixtures differ."""

from typing import Any, NamedTuple

import numpy as np

from deepmix._frames import titles_of
from deepmix._gaussians import mixture_in
from deepmix.transport._checks import Floats
from deepmix.transport._mixtures.bures import aligned
from deepmix.transport._mixtures.comparison import MixtureComparison
from deepmix.transport._mixtures.factorisation import check_size, readers_of


class Moves(NamedTuple):
    """Pairs of components, the costliest first. The map keeps ``z`` in ``mean + root @ z``."""

    shares: Floats  # (n,) of the whole work
    weights: Floats  # (n,)
    means: Floats  # (2, n, d): in p, and in q
    roots: Floats  # (2, n, d, d)
    names: list[str]
    paths: np.ndarray  # (2, n): the numbers of the components, or of a deep model's paths
    centres: Floats  # (2, d): the means of the whole mixtures
    variances: Floats  # (2, d)


def costliest_moves(p: Any, q: Any, comparison: MixtureComparison, count: int) -> Moves:
    """All moves between two paths count as one, which the costliest of them shows."""
    readers, names = readers_of({"p": p, "q": q})
    shape = tuple(reader.gaussians.count for reader in readers)
    if comparison.sparse_plan.shape != shape:
        raise ValueError(
            f"The comparison's plan has shape {comparison.sparse_plan.shape}, but p and q have "
            f"{shape} components. Pass the result of compare_mixtures(p, q), in that order."
        )
    (rows, columns, amounts), prices = comparison._matching.shipments, comparison._matching.prices
    check_size(min(count, len(rows)), readers[0].gaussians.n_features, "The plot")
    first, second = (reader.read() for reader in readers)
    work = amounts * prices
    order = np.argsort(-work, kind="stable")
    from_sites, from_scales = first.locate(rows[order])
    to_sites, to_scales = second.locate(columns[order])

    from_paths = from_sites.astype(np.int64) // (first.n_symmetries * _n_diagonals(p))
    to_paths = to_sites // (second.n_symmetries * _n_diagonals(q))
    pairs = from_paths * shape[1] + to_paths
    _, costliest, groups = np.unique(pairs, return_index=True, return_inverse=True)
    totals = np.bincount(groups, work[order])
    weights = np.bincount(groups, amounts[order]).astype(float)
    top = np.argsort(-totals, kind="stable")[:count]
    shown = costliest[top]

    means = np.array([first.means[from_sites[shown]], second.means[to_sites[shown]]])
    from_roots = first.component_roots(from_sites[shown], from_scales[shown])
    to_roots = second.component_roots(to_sites[shown], to_scales[shown])
    roots = np.array([from_roots, aligned(to_roots, from_roots)])
    paths = np.array([from_paths[shown], to_paths[shown]])
    centres, variances = np.stack([first.column_moments(), second.column_moments()], axis=1)
    shares = totals[top] / (work.sum() or 1)
    return Moves(shares, weights[top], means, roots, titles_of(names), paths, centres, variances)


def _n_diagonals(model: Any) -> int:
    return int(np.shape(getattr(mixture_in(model), "diagonal_weights_", [[1]]))[1])
