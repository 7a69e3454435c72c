"""What the estimators that hold mixtures have in common: their input, and their saved fields."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_array, get_tags
from sklearn.utils.validation import validate_data

from deepmix._checks import check_integer
from deepmix._frames import as_array, nan_for_missing
from deepmix._state import Fields, Saveable, is_list, require

COLUMN_FIELDS = {"n_features": "n_features_in_", "feature_names": "feature_names_in_"}


class Holder(Saveable, BaseEstimator):
    """An estimator of rows that holds fitted mixtures."""

    _optional: ClassVar[tuple[str, ...]] = ("feature_names",)

    def __sklearn_tags__(self) -> Any:
        tags, given = super().__sklearn_tags__(), getattr(self, "estimator", None)
        tags.input_tags.allow_nan = given is None or get_tags(given).input_tags.allow_nan
        return tags

    def _read(self, X: Any, reset: bool) -> np.ndarray:
        """The rows in memory. The mixtures check their values."""
        X = nan_for_missing(X.compute() if hasattr(X, "__dask_graph__") else X)
        return validate_data(self, X, reset=reset, dtype="numeric", ensure_all_finite=False)


def read_weights(weights: Any, n: int) -> np.ndarray | None:
    if weights is None:
        return None
    weights = as_array(weights, "sample_weight")
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    check_array(weights, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},); got {weights.shape}.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; one must be above.")
    return weights


def seeded(estimator: Any, random_state: Any, n_jobs: int | None) -> Any:
    """An unfitted copy, which takes this seed and these threads unless it names its own."""
    able = hasattr(estimator, "get_params") and hasattr(estimator, "score_samples")
    if isinstance(estimator, type) or not able:
        raise ValueError(
            f"{estimator!r} is not a density estimator: it needs get_params, fit and "
            "score_samples. Give one such as GaussianMixture(3)."
        )
    copy = clone(estimator)
    for name, value in [("random_state", random_state), ("n_jobs", n_jobs)]:
        if copy.get_params().get(name, 0) is None:
            copy.set_params(**{name: value})
    return copy


def fit_to(estimator: Any, X: Any, weights: np.ndarray | None) -> Any:
    """Some estimators take no ``sample_weight``, not even None."""
    return estimator.fit(X) if weights is None else estimator.fit(X, sample_weight=weights)


def check_held(fields: Fields, models: Any) -> None:
    """The saved columns, and that each model is a fitted density over them."""
    d, names = fields["n_features"], fields.get("feature_names")
    check_integer("n_features", d, 1)
    named = names is None or (is_list(names, str) and len(names) == d)
    require(named, f"feature_names must be {d} strings")
    require(
        all(hasattr(m, "sample") and getattr(m, "n_features_in_", None) == d for m in models),
        f"Each model that it holds must be a fitted mixture of {d} columns",
    )
