"""Distances between fitted mixtures, and the matching of their components."""

import math
from collections.abc import Iterable
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from scipy.special import entr

from deepmix._checks import check_above, check_choice
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats
from deepmix.transport._costs import MatrixCosts
from deepmix.transport._entropic.sinkhorn import sinkhorn
from deepmix.transport._exact.emd import transport
from deepmix.transport._mixtures.comparison import MAX_LISTED, Matching, MixtureComparison
from deepmix.transport._mixtures.factorisation import (
    Factorisation,
    decomposition_work,
    readers_of,
)
from deepmix.transport._mixtures.listed import cost_matrix, match
from deepmix.transport._result import Shipments

_LONG_WORK = 2**29  # of a comparison that should have all threads to itself
_PAIR_WORK = 1000  # of the simplex, for each pair of components


def compare_mixtures(
    p: Any, q: Any, *, method: str = "emd", epsilon: float | None = None, n_jobs: int | None = None
) -> MixtureComparison:
    """The distance between two fitted mixtures, and the matching of their components.

    Up to 4,096 Gaussians a model the result is exact. Past that, it is a pair of proven bounds.

    Parameters
    ----------
    p, q : fitted mixtures
        Ours or scikit-learn's, or a model that holds one, such as a ``PatchDensity``. Named columns
        are matched by name. Covariances may be singular. A deep mixture has a Gaussian for each
        path, scale and symmetry. A Student-t component counts as the Gaussian of the same mean and
        covariance, which needs more than 2 degrees of freedom.
    method : {"emd", "sinkhorn", "wmd"}
        ``"emd"`` moves the weights between components at their squared 2-Wasserstein distance,
        and takes the root of the work. Despite its name, this is the metric MW2 of Delon and
        Desolneux (2020), and not the Earth Mover's Distance between the two densities.
        ``"sinkhorn"`` does the same with the entropic plan, which gives an upper bound and a soft
        matching. ``"wmd"`` moves the weights between the means at their Euclidean distance. It
        ignores covariances, and is a lower bound.
    epsilon : float, optional
        Required by ``"sinkhorn"``, in the data's units squared.
    n_jobs : int, optional
        Threads. Integers mean what they do in joblib, and None is as many as BLAS would use.

    Returns
    -------
    MixtureComparison
        The ``distance`` in the data's units, its bounds, the plan, and the map from ``p`` to ``q``.

    Examples
    --------
    >>> from deepmix import GaussianMixture
    >>> p = GaussianMixture.from_parameters([1], [[0, 0]], [1], "spherical")
    >>> q = GaussianMixture.from_parameters([1], [[3, 4]], [1], "spherical")
    >>> compare_mixtures(p, q).distance
    5.0
    """
    _check_method(method, epsilon)
    readers, names = readers_of({"p": p, "q": q})
    first, second = (reader.read(spread=method != "wmd") for reader in readers)
    found = _compare(first, second, method, epsilon, n_jobs)
    return MixtureComparison(
        found.upper, found.lower, found.upper, found, readers, names, method, n_jobs
    )


def pairwise_mixture_distances(
    models: Iterable[Any],
    *,
    method: str = "emd",
    epsilon: float | None = None,
    n_jobs: int | None = None,
) -> Floats:
    """The ``compare_mixtures`` distance between every two of several fitted mixtures.

    Parameters
    ----------
    models : iterable of fitted mixtures
        As in ``compare_mixtures``.
    method, epsilon, n_jobs
        As in ``compare_mixtures``.

    Returns
    -------
    ndarray of shape (n_models, n_models)
        Symmetric. The diagonal is zero, except under ``"sinkhorn"``, whose plan blurs even a
        mixture's match with itself. For a model past 4,096 Gaussians, these are the upper bounds.
    """
    _check_method(method, epsilon)
    readers, _ = readers_of({f"models[{i}]": model for i, model in enumerate(models)})
    mixtures = [reader.read(spread=method != "wmd") for reader in readers]
    choose = combinations_with_replacement if method == "sinkhorn" else combinations
    pairs = list(choose(range(len(mixtures)), 2))
    # Threads go inside a long comparison, which Ctrl-C can then stop, and across short ones.
    across, inside = (1, n_jobs) if any(map(_takes_long, mixtures)) else (n_jobs, 1)

    def measure(pair: tuple[int, int]) -> float:
        return _compare(mixtures[pair[0]], mixtures[pair[1]], method, epsilon, inside).upper

    distances = np.zeros((len(mixtures), len(mixtures)))
    for distance, (i, j) in zip(thread_map(measure, pairs, across), pairs, strict=True):
        distances[i, j] = distances[j, i] = distance
    return distances


def _takes_long(model: Factorisation) -> bool:
    work = _PAIR_WORK * model.weights.size**2
    if not model.diagonal:
        work += model.n_shapes**2 * decomposition_work(model.n_features)
    return work > _LONG_WORK


def _check_method(method: str, epsilon: float | None) -> None:
    check_choice("method", method, ("emd", "sinkhorn", "wmd"))
    if method == "sinkhorn":
        check_above('With method="sinkhorn", epsilon', epsilon)
    elif epsilon is not None:
        raise ValueError(f'method="{method}" has no epsilon. Drop it, or use method="sinkhorn".')


def _compare(
    p: Factorisation, q: Factorisation, method: str, epsilon: float | None, n_jobs: int | None
) -> Matching:
    listed = max(p.weights.size, q.weights.size) <= MAX_LISTED
    if p.equals(q) and not (listed and epsilon):
        weights = p.listed()[1]
        (used,) = weights.nonzero()
        found = Matching(0.0, 0.0, Shipments(used, used, weights[used]), np.zeros(len(used)))
    elif listed:
        found = _solve_listed(p, q, method, epsilon, n_jobs)
    else:
        from deepmix.transport._mixtures.large.bounded import bound_work  # imports numba

        found = bound_work(p, q, method == "wmd", n_jobs)
    if epsilon and not listed:
        found = found._replace(upper=_bound_entropic_work(p, q, found, epsilon))
    if method == "wmd":
        return found
    return found._replace(lower=math.sqrt(found.lower), upper=math.sqrt(found.upper))


def _solve_listed(
    p: Factorisation, q: Factorisation, method: str, epsilon: float | None, n_jobs: int | None
) -> Matching:
    a, b = p.listed()[1], q.listed()[1]
    if method == "emd":
        result, cost = match(p, q, n_jobs)
    else:
        cost = cost_matrix(p, q, method, n_jobs)
        result = sinkhorn(a, b, cost, epsilon) if epsilon else transport(a, b, MatrixCosts(cost))
    rows, columns = result.plan.nonzero()
    shipments = Shipments(rows, columns, result.plan[rows, columns])
    return Matching(result.cost, result.cost, shipments, cost[rows, columns])


def _bound_entropic_work(
    p: Factorisation, q: Factorisation, found: Matching, epsilon: float
) -> float:
    """An upper bound on the work of the entropic plan. The least work bounds it from below.

    That plan minimises its work plus epsilon times its mutual information, which is not negative.
    So any plan's sum of the two is a bound: that of the plan found, or of the independent one.
    """
    information = (
        entr(p.weights).sum() + entr(q.weights).sum() - entr(found.shipments.amounts).sum()
    )
    centres = [model.weights.sum(axis=1) @ model.means for model in (p, q)]
    independent = ((centres[0] - centres[1]) ** 2).sum()
    for model, centre in zip((p, q), centres, strict=True):
        squares = ((model.means - centre) ** 2).sum(axis=1, keepdims=True) + model.radii**2
        independent += (model.weights * squares).sum()
    return float(max(min(found.upper + epsilon * max(information, 0), independent), found.lower))
