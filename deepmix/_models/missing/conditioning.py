"""A mixture's distribution over some columns, given the values of the others."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from deepmix._engine.moments import diagonals, per_component
from deepmix._engine.posteriors import log_of
from deepmix._frames import place_of
from deepmix._gaussians import Gaussians
from deepmix._models.covariance.parameters import check_shaped


class Known(NamedTuple):
    columns: np.ndarray
    values: np.ndarray
    rest: np.ndarray  # the other columns, in order


class Conditional(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # (k, d, d), or their diagonals
    dof: np.ndarray | None


def read_known(values: Any, names: list[Any], d: int) -> Known:
    """From a mapping or a Series, whose keys are positions or names."""
    if not hasattr(values, "items"):
        raise ValueError(f"values must map columns to values, as in {{0: 1.5}}; got {values!r}.")
    pairs = list(values.items())
    columns = np.array([place_of(column, names, d) for column, _ in pairs], np.intp)
    rest = np.setdiff1d(np.arange(d), columns)
    if len(set(columns)) < len(columns) or not len(rest):
        raise ValueError("Name each column at most once, and leave at least one column free.")
    given = np.array([np.nan if value is np.ma.masked else value for _, value in pairs], object)
    return Known(columns, check_shaped("The values", given, columns.shape), rest)


def condition(model: Gaussians, known: Known) -> Conditional:
    m, dof = len(known.columns), model.dof
    weights, means, covariances = model.flatten(np.concatenate([known.columns, known.rest]))
    residuals, means = known.values - means[:, :m], means[:, m:]
    if model.diagonal:
        deviations, covariances = np.sqrt(covariances[:, :m]), covariances[:, m:]
        white = residuals / deviations
    else:
        roots = np.linalg.cholesky(covariances)
        deviations = diagonals(roots)[:, :m]
        white = np.linalg.solve(roots[:, :m, :m], residuals[:, :, None])[:, :, 0]
        means = means + (roots[:, m:, :m] @ white[:, :, None])[:, :, 0]
        covariances = roots[:, m:, m:] @ roots[:, m:, m:].mT
    distances, logs = (white**2).sum(axis=1), log_of(weights) - np.log(deviations).sum(axis=1)
    if dof is None:
        return Conditional(softmax(logs - distances / 2), means, covariances, None)
    logs += gammaln((dof + m) / 2) - gammaln(dof / 2) - m / 2 * np.log(dof)
    logs -= (dof + m) / 2 * np.log1p(distances / dof)
    covariances = covariances * per_component((dof + distances) / (dof + m), covariances)
    return Conditional(softmax(logs), means, covariances, dof + m)
