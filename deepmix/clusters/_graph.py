"""Grouping components by a normalised cut of the graph of their overlaps (Shi and Malik, 2000).

``overlaps[a, b]`` is the chance that two draws of a row's component give ``a`` and ``b``. A
cluster's *confusion* is the chance that the second draw leaves it, if the first is in it. The
normalised cut is the sum of the clusters' confusions.
"""

import numpy as np

from deepmix._clustering import merge_greedily
from deepmix._models.start.k_means import k_means
from deepmix._models.start.sample import one_hot


def confusions(overlaps: np.ndarray, groups: np.ndarray) -> np.ndarray:
    members = one_hot(groups, groups.max() + 1)
    between = members @ overlaps @ members.T
    masses = between.sum(axis=1)
    np.fill_diagonal(between, 0)
    return between.sum(axis=1) / masses  # type: ignore[no-any-return]


def cut(overlaps: np.ndarray, k: int) -> np.ndarray:
    """The cluster of each component, from the better of greedy merging and a spectral cut."""
    found = [_merged(overlaps, k), _spectral(overlaps, k)]
    improved = (_improved(overlaps, groups) for groups in found if len(set(groups)) == k)
    return min(improved, key=lambda groups: confusions(overlaps, groups).sum())


def _merged(overlaps: np.ndarray, k: int) -> np.ndarray:
    between, masses = overlaps.copy(), overlaps.sum(axis=1)

    def distances(i: int, others: np.ndarray) -> np.ndarray:
        return -between[i, others] * (1 / masses[i] + 1 / masses[others])  # type: ignore[no-any-return]

    def join(i: int, j: int) -> None:
        between[i] += between[j]
        between[:, i] += between[:, j]
        masses[i] += masses[j]

    return np.unique(merge_greedily(len(masses), k, distances, join), return_inverse=True)[1]


def _spectral(overlaps: np.ndarray, k: int) -> np.ndarray:
    masses = overlaps.sum(axis=1)
    vectors = np.linalg.eigh(overlaps / np.sqrt(np.outer(masses, masses)))[1][:, -k:]
    return k_means(vectors / np.sqrt(masses)[:, None], masses, k, np.random.default_rng(0))


def _improved(overlaps: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Move one component at a time, for as long as that lowers the cut."""
    groups, masses, own = groups.copy(), overlaps.sum(axis=1), overlaps.diagonal()
    components = np.arange(len(groups))
    for _ in range(10 * len(groups)):
        members = one_hot(groups, groups.max() + 1)
        links, totals = members @ overlaps, members @ masses
        inside = (links * members).sum(axis=1)
        kept = inside / totals
        joining = (inside[:, None] + 2 * links + own) / (totals[:, None] + masses) - kept[:, None]
        rest = np.maximum(totals[groups] - masses, 1e-300)
        leaving = (inside[groups] - 2 * links[groups, components] + own) / rest - kept[groups]
        movable = (members == 0) & (members.sum(axis=1)[groups] > 1)
        gains = np.where(movable, joining + leaving.clip(-1, 1), 0)
        if gains.max() < 1e-12:
            break
        cluster, component = np.unravel_index(gains.argmax(), gains.shape)
        groups[component] = cluster
    return groups
