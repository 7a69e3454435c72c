"""Distances between fitted mixtures, which are read through their attributes alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations, combinations_with_replacement
from math import fsum, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError

from deepmix._checks import check_choice
from deepmix._threads import thread_map
from deepmix.transport._checks import Floats, as_floats, check_number, check_weights
from deepmix.transport._entropic.sinkhorn import sinkhorn
from deepmix.transport._exact.emd import emd
from deepmix.transport._mixtures.bures import Gaussians, factor, squared_distances

MAX_COMPONENTS = 4096
_HEAVY_PAIR = 1e7  # entries of covariances, over all pairs of components


@dataclass(frozen=True, eq=False)
class MixtureComparison:
    """What ``compare_mixtures`` returns, and describes."""

    distance: float
    plan: Floats = field(repr=False)
    ground_cost: Floats = field(repr=False)


class _Mixture(NamedTuple):
    weights: Floats
    components: Gaussians


def compare_mixtures(
    p: Any, q: Any, *, method: str = "emd", epsilon: float | None = None
) -> MixtureComparison:
    """The distance between two fitted mixtures, and the matching of their components.

    Parameters
    ----------
    p, q : fitted mixtures
        Of the same width, with at most 4,096 components each. A flat mixture, ours or
        scikit-learn's, may have any covariance type, and singular covariances. A deep mixture
        counts as its ``to_gaussian_mixture()``. A Student-t component counts as the Gaussian of
        the same mean and covariance, which needs more than 2 degrees of freedom.
    method : {"emd", "sinkhorn", "wmd"}
        ``"emd"`` moves the weights between components at their squared 2-Wasserstein distance,
        and takes the root of the work. This is the metric MW2 of Delon and Desolneux (2020).
        ``"sinkhorn"`` does the same with the entropic plan, which gives an upper bound and a soft
        matching. ``"wmd"`` moves the weights between the means at their Euclidean distance. It
        ignores covariances, and is a lower bound.
    epsilon : float, optional
        Required by ``"sinkhorn"``, in the data's units squared.

    Returns
    -------
    result
        A frozen object with these attributes.

        - ``distance``: in the data's units.
        - ``plan``: the weight moved from each component of ``p`` to each of ``q``.
        - ``ground_cost``: the price of each such move.
    """
    _check_method(method, epsilon)
    first, second = _read_all({"p": p, "q": q}, method)
    return _compare(first, second, method, epsilon, None)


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
    method, epsilon
        As in ``compare_mixtures``.
    n_jobs : int, optional
        Threads. Integers mean what they do in joblib, and None is as many as BLAS would use.

    Returns
    -------
    ndarray of shape (n_models, n_models)
        Symmetric. The diagonal is zero, except under ``"sinkhorn"``, whose plan blurs even a
        mixture's match with itself.
    """
    _check_method(method, epsilon)
    mixtures = _read_all({f"models[{i}]": model for i, model in enumerate(models)}, method)
    choose = combinations_with_replacement if method == "sinkhorn" else combinations
    pairs = list(choose(range(len(mixtures)), 2))
    # Threads go inside a long comparison, which Ctrl-C can then stop, and across short ones.
    heavy = any(mixture.components.means.size**2 > _HEAVY_PAIR for mixture in mixtures)
    across, inside = (1, n_jobs) if heavy and method != "wmd" else (n_jobs, 1)

    def measure(pair: tuple[int, int]) -> float:
        return _compare(mixtures[pair[0]], mixtures[pair[1]], method, epsilon, inside).distance

    distances = np.zeros((len(mixtures), len(mixtures)))
    for distance, (i, j) in zip(thread_map(measure, pairs, across), pairs, strict=True):
        distances[i, j] = distances[j, i] = distance
    return distances


def _check_method(method: str, epsilon: float | None) -> None:
    check_choice("method", method, ("emd", "sinkhorn", "wmd"))
    if method == "sinkhorn":
        check_number(epsilon, 'With method="sinkhorn", epsilon')
    elif epsilon is not None:
        raise ValueError(f'method="{method}" has no epsilon. Drop it, or use method="sinkhorn".')


def _compare(
    p: _Mixture, q: _Mixture, method: str, epsilon: float | None, n_jobs: int | None
) -> MixtureComparison:
    if method == "wmd":
        cost = cdist(p.components.means, q.components.means)
    else:
        cost = squared_distances(p.components, q.components, n_jobs)
    if epsilon is None:
        result = emd(p.weights, q.weights, cost)
    else:
        result = sinkhorn(p.weights, q.weights, cost, epsilon)
    distance = result.cost if method == "wmd" else sqrt(result.cost)
    return MixtureComparison(distance, result.plan, cost)


def _read_all(models: dict[str, Any], method: str) -> list[_Mixture]:
    """Make the quick checks on every model before the work on any."""
    widths = {name: _check_size(model, name) for name, model in models.items()}
    first = next(iter(widths), "")
    for name, width in widths.items():
        if width != widths[first]:
            raise ValueError(
                f"{first} has {widths[first]} features and {name} has {width}. Mixtures can be "
                "compared only over the same columns."
            )
    return [_read(model, name, method) for name, model in models.items()]


def _check_size(model: Any, name: str) -> int:
    """Refuse what is not a fitted mixture, or is too large, and return its width."""
    if hasattr(model, "layer_matrices_"):
        count = np.size(model.weights_) * len(model.scales_) * len(model.symmetry_weights_)
        width = model.n_features_in_
        remedy = "Fit fewer nodes, scales or symmetries"
    elif all(hasattr(model, attribute) for attribute in ("weights_", "means_", "covariances_")):
        if np.ndim(model.means_) != 2:
            raise ValueError(f"{name}.means_ must have a row for each component.")
        count, width = np.shape(model.means_)
        remedy = "Fit fewer components"
    else:
        raise NotFittedError(
            f"{name}, of type {type(model).__name__}, is not a fitted mixture: it lacks weights_, "
            "means_ or covariances_. Pass a mixture, after calling its fit."
        )
    if count > MAX_COMPONENTS:
        raise ValueError(
            f"{name} has {count:,} Gaussian components, and at most {MAX_COMPONENTS:,} can be "
            f"compared. {remedy}, or draw samples from both models and compare those by emd_points."
        )
    return width


def _read(model: Any, name: str, method: str) -> _Mixture:
    if hasattr(model, "layer_matrices_"):
        model = model.to_gaussian_mixture()
    means = as_floats(model.means_, f"{name}.means_")
    if not np.isfinite(means).all():
        raise ValueError(f"{name}.means_ holds NaN or infinity. Fit it again.")
    weights = check_weights(model.weights_, f"{name}.weights_", len(means))
    roots = np.zeros_like(means) if method == "wmd" else _read_roots(model, name, *means.shape)
    return _Mixture(weights / fsum(weights.tolist()), Gaussians(means, roots))


def _read_roots(model: Any, name: str, k: int, d: int) -> Floats:
    shapes = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
    kind, label = getattr(model, "covariance_type", "full"), f"{name}.covariances_"
    check_choice(f"{name}.covariance_type", kind, tuple(shapes))
    covariances = as_floats(model.covariances_, label)
    if covariances.shape != shapes[kind] or not np.isfinite(covariances).all():
        raise ValueError(f'{label} must be finite, and of shape {shapes[kind]} for type "{kind}".')
    if kind in ("full", "tied"):
        matrices = covariances.reshape(-1, d, d)
        roots = np.array([factor(matrix, f"{label}[{i}]") for i, matrix in enumerate(matrices)])
    elif covariances.min() < 0:
        raise ValueError(f"{label} holds a negative variance.")
    else:
        roots = np.sqrt(covariances).reshape(k, -1) * np.ones(d)
    if not hasattr(model, "dof_"):
        return roots
    dof = as_floats(model.dof_, f"{name}.dof_")
    if not dof.min() > 2:
        raise ValueError(
            f"Component {dof.argmin()} of {name} has {dof.min():.3g} degrees of freedom. At 2 or "
            'fewer it has no covariance to compare. Use method="wmd", which needs only the means.'
        )
    return roots / np.sqrt(1 - 2 / dof).reshape(k, *(1,) * (roots.ndim - 1))
