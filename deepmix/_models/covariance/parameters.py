"""Checks of the mixture parameters that a user passes in. Each returns a float64 copy."""

from typing import Any

import numpy as np

from deepmix._engine.moments import diagonals
from deepmix._frames import as_array
from deepmix._models.covariance.types import CovarianceType

MAX_COVARIANCE_VALUES = 2**28


def check_shaped(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = as_array(value, name).copy()
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, with no NaN.")
    return array


def check_weights(name: str, value: Any, k: int) -> np.ndarray:
    weights = check_shaped(name, value, (k,))
    if (weights < 0).any() or abs(weights.sum() - 1) > 1e-5:
        raise ValueError(
            f"{name} must not be negative and must sum to 1; the least is {weights.min():g} and "
            f"the sum {weights.sum():g}."
        )
    return weights if abs(weights.sum() - 1) < 1e-14 else weights / weights.sum()


def check_definite(name: str, value: Any, kind: CovarianceType, k: int, d: int) -> np.ndarray:
    """Covariances or precisions of this type."""
    array = check_shaped(f"{name} of type {kind.name!r}", value, kind.shape(k, d))
    try:
        kind.root(array)
    except np.linalg.LinAlgError:
        raise ValueError(f"{name} must be positive definite.") from None
    if not kind.diagonal:
        matrices = array.reshape(-1, d, d)
        sizes = np.sqrt(diagonals(matrices))
        if (np.abs(matrices - matrices.mT) > 1e-5 * sizes[:, :, None] * sizes[:, None]).any():
            raise ValueError(f"{name} must be symmetric.")
    return array


def check_size(kind: CovarianceType, k: int, d: int) -> None:
    """Refuse a model whose statistics would not fit in a laptop's memory."""
    if (values := k * d * (1 if kind.diagonal else d)) > MAX_COVARIANCE_VALUES:
        raise ValueError(
            f"{k:,} components of type {kind.name!r} in {d:,} columns need {values:,} covariance "
            f"entries, and the limit is {MAX_COVARIANCE_VALUES:,}. Use fewer components or "
            'columns, covariance_type="diag", or FactorMixture.'
        )
