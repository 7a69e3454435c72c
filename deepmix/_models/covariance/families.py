"""The M-steps of the covariance families of Celeux and Govaert (1995).

A covariance is volume x shape x orientation. Given free covariances ``S`` and ``shares`` that sum
to 1, each function minimises ``sum_k shares[k] * (log det C[k] + trace(inv(C[k]) @ S[k]))`` over
the ``C`` of its family. They take matrices ``(k, d, d)`` or diagonals ``(k, d)``.
"""

import math
from collections.abc import Callable

import numpy as np

from deepmix._engine.moments import diagonals, per_component
from deepmix._kernels.switch import use_kernels

# (free covariances, shares, the covariances to climb from or None) to constrained covariances
Rule = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]

_MAX_ROUNDS = 100
_VOLUME_TOL = 1e-4  # of a log-volume. The likelihood is then within about its square.
_MAX_SWEEPS = 6  # The next M-step goes on from there.
_SWEEP_TOL = 1e-6  # nats a row
_MAX_CONDITION = 1e9
_COST_OF_PYTHON = 2**12  # in multiply-adds, for each pair of axes


def alike(free: np.ndarray, shares: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    """One volume and one shape."""
    return np.broadcast_to(mean(free, shares), free.shape)


def equal_volumes(free: np.ndarray, shares: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    """One volume, and a shape each."""
    sizes = volumes(free)
    return free * per_component(shares @ sizes / sizes, free)


def proportional(free: np.ndarray, shares: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    """One shape, and a volume each. They are solved in turn, and have a single optimum."""
    sizes = diagonals(free if previous is None else previous).sum(axis=1)
    flat = free.reshape(len(free), -1)
    for _ in range(_MAX_ROUNDS):
        shape = mean(free, shares / sizes)
        inverse = 1 / shape if free.ndim == 2 else _inverse(shape)
        before, sizes = sizes, flat @ inverse.ravel() / len(shape)
        if not np.abs(sizes / before - 1).max() > _VOLUME_TOL:
            break
    return per_component(sizes, free) * shape


def own_axes(rule: Rule) -> Rule:
    """Each component keeps its own axes, and the ``rule`` constrains the sorted variances."""

    def constrain(free: np.ndarray, shares: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        variances, axes = _principal_axes(free)
        earlier = None if previous is None else diagonals(previous)  # for their traces
        return _compose(axes, rule(variances, shares, earlier))

    return constrain


def shared_axes(one_volume: bool) -> Rule:
    """One set of axes, and a shape each: common principal components (Flury, 1984).

    There may be several optima, so this climbs from the previous axes, by plane rotations.
    """

    def constrain(free: np.ndarray, shares: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        if previous is None:
            blend = mean(free, shares)
        else:  # Any blend has their axes. Uneven shares keep its variances from tying.
            blend = mean(previous, np.sqrt(np.arange(2.0, len(free) + 2)))
        axes = np.ascontiguousarray(_principal_axes(blend[None])[1][0].T)
        turned = np.ascontiguousarray((axes @ free @ axes.T).transpose(1, 2, 0))
        if use_kernels(_COST_OF_PYTHON * len(axes) ** 2):
            from deepmix._models.covariance.family_kernels import rotate

            rotate(turned, axes, shares, one_volume, _MAX_SWEEPS, _SWEEP_TOL)
        else:
            _rotate(turned, axes, shares, one_volume)
        variances = np.einsum("iik->ki", turned)
        return _compose(axes.T, equal_volumes(variances, shares, None) if one_volume else variances)

    return constrain


def _rotate(turned: np.ndarray, axes: np.ndarray, shares: np.ndarray, one_volume: bool) -> None:
    """The reference of `family_kernels.rotate`."""
    d = len(axes)
    for _ in range(_MAX_SWEEPS):
        weights = shares
        if one_volume:
            weights = shares * volumes(np.einsum("iik->ki", turned))
            weights /= weights.sum()
        gain = 0.0
        for i, j in zip(*np.tril_indices(d, -1), strict=True):
            contrasts = weights * (1 / turned[j, j] - 1 / turned[i, i])
            even = contrasts @ (turned[i, i] - turned[j, j]) / 2
            odd = contrasts @ turned[i, j]
            if odd * odd > _SWEEP_TOL / d**2 * (math.hypot(even, odd) + even):
                gain += math.hypot(even, odd) - even
                angle = math.atan2(odd, even) / 2
                cos, sin = math.cos(angle), math.sin(angle)
                for rows in (axes, turned, turned.swapaxes(0, 1)):
                    rows[i], rows[j] = cos * rows[i] + sin * rows[j], cos * rows[j] - sin * rows[i]
        if gain < 2 * _SWEEP_TOL:
            break


def volumes(covariances: np.ndarray) -> np.ndarray:
    """The geometric mean of the variances along each component's axes."""
    if covariances.ndim == 2:
        return np.exp(np.log(covariances).mean(axis=1))
    return volumes(diagonals(np.linalg.cholesky(covariances))) ** 2


def mean(covariances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return (shares @ covariances.reshape(len(shares), -1)).reshape(covariances.shape[1:])


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """By way of the correlations, so that the columns' units cost no digits."""
    deviations = np.sqrt(matrix.diagonal())
    units = deviations[:, None] * deviations
    return np.linalg.inv(matrix / units) / units


def _principal_axes(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising variances ``(k, d)``, and the axes as columns."""
    variances, axes = np.linalg.eigh(covariances)
    if (variances[:, 0] * _MAX_CONDITION > variances[:, -1]).all():
        return variances, axes
    # Columns in very different units lose the small variances to rounding. A root that takes the
    # widest columns first keeps them.
    order = np.argsort(-diagonals(covariances).sum(axis=0))
    try:
        roots = np.linalg.cholesky(covariances[:, order[:, None], order])
    except np.linalg.LinAlgError:  # One component may be singular, where others share its shape.
        return variances * (variances > 1e-15 * variances[:, -1:]), axes
    axes, deviations, _ = np.linalg.svd(roots)
    return deviations[:, ::-1] ** 2, axes[:, np.argsort(order), ::-1]


def _compose(axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    roots = axes * np.sqrt(variances)[:, None, :]
    return roots @ roots.mT
