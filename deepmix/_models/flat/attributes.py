"""Reading a flat mixture back from its fitted attributes, which a user may have set by hand."""

from typing import Any

import numpy as np

from deepmix._models.covariance.parameters import check_definite
from deepmix._models.covariance.types import CovarianceType
from deepmix._models.flat.model import FlatModel


def read_components(estimator: Any, kinds: list[CovarianceType]) -> FlatModel:
    """The model under the first of ``kinds`` that the attributes fit. Little is factorised."""
    names = ("weights_", "means_", "covariances_", "precisions_cholesky_")
    weights, means, covariances, factors = (
        np.asarray(getattr(estimator, name), np.float64) if hasattr(estimator, name) else None
        for name in names
    )
    if weights is None or means is None or (covariances is None and factors is None):
        raise _unusable("weights_, means_ and covariances_ must all be set")
    width = getattr(estimator, "n_features_in_", None)
    if means.ndim != 2 or weights.shape != means.shape[:1] or width not in (None, means.shape[1]):
        raise _unusable(f"means_ has shape {means.shape}, not a row of n_features for each weight")
    if not (np.isfinite(means).all() and weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise _unusable("weights_ and means_ must be finite, and no weight negative")
    cause = f"their shapes are not those of covariance_type={kinds[0].name!r}"
    for kind in kinds:
        if any(
            a is not None and a.shape != kind.shape(*means.shape) for a in (covariances, factors)
        ):
            continue
        if covariances is not None and factors is not None:
            model = FlatModel(kind, weights, means, covariances, factors)
            if _agree(model):
                upper = kind.diagonal or _is_upper(factors)
                return model if upper else model.with_covariances(covariances)
            cause = "covariances_ and precisions_cholesky_ disagree"
            continue
        try:
            if factors is not None:
                precisions = check_definite("precisions", kind.square(factors), kind, *means.shape)
                covariances = kind.invert(precisions)[1]
            checked = check_definite("covariances_", covariances, kind, *means.shape)
        except ValueError as error:
            raise _unusable(str(error).rstrip(".")) from None
        return FlatModel.of(kind, weights, means, checked)
    raise _unusable(cause)


def _agree(model: FlatModel) -> bool:
    """Whether the factors whiten the covariances, as far as one vector shows."""
    covariances, factors = model.covariances, model.factors
    if model.kind.diagonal:
        return bool(((np.abs(covariances * factors**2 - 1) < 1e-4) & (factors > 0)).all())
    d = model.means.shape[1]
    probe = np.sqrt(np.arange(1, d + 1) / d)[:, None]
    vector = factors @ probe
    error = np.abs(factors.mT @ (covariances @ vector) - probe)
    if error.max() < 1e-4:
        return True
    rounding = np.abs(factors.mT) @ (np.abs(covariances) @ np.abs(vector))
    return bool((error < 1e-4 + 1e-6 * rounding).all())


def _is_upper(factors: np.ndarray) -> bool:
    d = factors.shape[-1]
    return not (
        factors.reshape(-1, d, d).astype(bool).any(axis=0) & np.tri(d, k=-1, dtype=bool)
    ).any()


def _unusable(cause: str) -> ValueError:
    return ValueError(
        f"The fitted attributes do not describe a mixture: {cause}. To use parameters of your own, "
        "call GaussianMixture.from_parameters(weights, means, covariances, covariance_type)."
    )
