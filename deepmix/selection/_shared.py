"""What the estimators that hold mixtures have in common: their input, and their saved fields."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from deepmix._checks import check_integer
from deepmix._frames import nan_for_missing
from deepmix._state import Fields, Saveable, is_list, require
from deepmix.tables.internal import Frame, Schema, is_numeric, read

COLUMN_FIELDS = {"n_features": "n_features_in_", "feature_names": "feature_names_in_"}


class Holder(Saveable, BaseEstimator):
    """An estimator of rows that holds fitted mixtures."""

    _optional: ClassVar[tuple[str, ...]] = ("feature_names",)

    def __sklearn_tags__(self) -> Any:
        tags, given = super().__sklearn_tags__(), getattr(self, "estimator", None)
        tags.input_tags.allow_nan = given is None or get_tags(given).input_tags.allow_nan
        return tags

    def _note_columns(self, frame: Frame) -> None:
        """Record the columns of a table that holds more than numbers."""
        self.n_features_in_ = len(frame.columns)
        self.__dict__.pop("feature_names_in_", None)
        if frame.named:
            self.feature_names_in_ = np.array(list(frame.columns), object)

    def _read(self, X: Any, reset: bool) -> np.ndarray:
        """The rows in memory. The mixtures check their values."""
        X = nan_for_missing(X.compute() if hasattr(X, "__dask_graph__") else X)
        return validate_data(self, X, reset=reset, dtype="numeric", ensure_all_finite=False)


def schema_of(frame: Frame, kinds: Any = None, masses: bool = True) -> Schema:
    """A table of numbers and booleans gives arrays back, as a plain mixture of it would."""
    schema = Schema.of(frame, kinds, masses)
    return (
        replace(schema, library="numpy") if all(map(is_numeric, frame.columns.values())) else schema
    )


def point_masses(X: np.ndarray) -> list[float]:
    """For each column that has any, the share of its rows in them. A constant does not count."""
    X = X[:, np.fmin.reduce(X) < np.fmax.reduce(X)]
    variables = Schema.of(read(X)).variables if X.size else []
    return [float(np.isin(X[:, int(column.name)], column.levels).mean()) for column in variables]


def rows_of(X: Any, rows: np.ndarray) -> Any:
    """Some rows of an array or a frame, by a mask."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    return (
        X.filter(rows) if hasattr(X, "filter") else np.asarray(X, getattr(X, "dtype", object))[rows]
    )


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
