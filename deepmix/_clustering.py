"""The k-means loop and the greedy merger. Each is given its distance by the caller."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

Centres = TypeVar("Centres")
Assignment = TypeVar("Assignment")


def lloyd(
    centres: Centres,
    assign: Callable[[Centres], Assignment],
    update: Callable[[Centres, Assignment], Centres],
    max_iter: int,
    converged: Callable[[Assignment, Assignment], bool] | None = None,
) -> tuple[Centres, Assignment]:
    """Lloyd's algorithm: k-means under any distance, for at least one iteration.

    ``assign(centres)`` gives each item to its nearest centre. It returns the labels, alone or with
    whatever else the other two need. ``update(centres, assignment)`` returns the centres of those
    clusters, and the loop ends early once ``converged(previous, assignment)``.

    Returns the last centres, and the assignment that they were computed from.
    """
    assignment = assign(centres)
    centres = update(centres, assignment)
    for _ in range(max_iter - 1):
        previous = assignment
        assignment = assign(centres)
        centres = update(centres, assignment)
        if converged is not None and converged(previous, assignment):
            break
    return centres, assignment


def merge_greedily(
    n_items: int,
    n_clusters: int,
    distances: Callable[[int, np.ndarray], np.ndarray],
    merge: Callable[[int, int], None],
) -> np.ndarray:
    """Agglomerative clustering: merge the two nearest clusters until ``n_clusters`` are left.

    A cluster is known by its first item. ``distances(i, others)`` is symmetric, may be negative,
    and is infinite for a pair to be merged only when no other is left. ``merge(i, j)``, with
    ``i < j``, makes the caller's cluster ``i`` the union of both. Only the distances from ``i`` are
    then asked for again, so a merge must leave those between other clusters as they were.

    Returns the cluster of each item. ``np.unique`` of that lists the clusters that are left.
    """
    items = np.arange(n_items)
    clusters = items.copy()
    if n_items <= n_clusters:
        return clusters
    table = np.full((n_items, n_items), np.inf)
    for i in range(1, n_items):
        table[i, :i] = table[:i, i] = distances(i, items[:i])
    for _ in range(n_items - n_clusters):
        i, j = divmod(int(table.argmin()), n_items)
        if table[i, j] == np.inf:
            i, j = np.unique(clusters)[:2].tolist()
        merge(i, j)
        clusters[clusters == j] = i
        table[j] = table[:, j] = np.inf
        others = np.flatnonzero((clusters == items) & (items != i))
        if len(others):
            table[i, others] = table[others, i] = distances(i, others)
    return clusters
