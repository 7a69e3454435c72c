"""From what a user passes as ``X`` and ``sample_weight`` to `Rows`."""

import sys
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from deepmix._engine.rows import Rows
from deepmix._frames import labels_of, nan_for_missing, note_labels
from deepmix._frames.reading import Type, Values, as_frame, read
from deepmix._frames.writing import filled, is_numeric


def read_rows(
    estimator: BaseEstimator, X: Any, weights: Any, *, reset: bool, resident: bool
) -> Rows:
    """Check the columns against the estimator's, or with ``reset`` record them in it.

    ``resident`` keeps a Dask collection on its workers, for the many passes of a fit.
    """
    allow_nan = estimator.__sklearn_tags__().input_tags.allow_nan
    if _is_lazy(X, "dask.array", "Array") or _is_lazy(X, "dask.dataframe", "DataFrame"):
        from deepmix._engine.dask_rows import DaskRows, as_table

        refuse_text_on_dask(X)
        table, header = as_table(match_labels(estimator, X, reset))
        validate_data(estimator, header, reset=reset, skip_check_array=True)
        return DaskRows(table, weights, allow_nan=allow_nan, resident=resident)
    if reset or not _is_plain(estimator, X):
        X = read_numbers(estimator, X, reset)
    if X.dtype.kind not in "biufO":
        raise ValueError(f"X must hold numbers, not {X.dtype}. Convert it first.")
    if isinstance(weights, Real):
        weights = np.broadcast_to(float(weights), len(X))
    elif weights is not None:
        weights = check_array(nan_for_missing(weights), ensure_2d=False, input_name="sample_weight")
        if weights.shape != (len(X),):
            raise ValueError(f"sample_weight must have shape ({len(X)},); got {weights.shape}.")
    return Rows(X, weights, allow_nan=allow_nan, n_jobs=estimator.n_jobs)


def read_numbers(estimator: BaseEstimator, X: Any, reset: bool) -> np.ndarray:
    """A table in memory as an array. Its values are checked later, block by block."""
    X = match_labels(estimator, X, reset)
    try:
        return validate_data(
            estimator, nan_for_missing(X), reset=reset, dtype="numeric", ensure_all_finite=False
        )
    except (TypeError, ValueError):
        if as_frame(X) is not None and len(X) and (others := _other_columns(X)):
            raise ValueError(
                f"The column {others[0]!r} holds strings, dates or other values that are not "
                f"numbers, which {type(estimator).__name__} cannot take. Use TableMixture, which "
                "models them, or drop the column."
            ) from None
        raise


def match_labels(estimator: Any, X: Any, reset: bool) -> Any:
    """Labels that are not text, which scikit-learn takes for positions. Only pandas has such."""
    labels = labels_of(X)
    if reset:
        note_labels(estimator, labels)
    known = getattr(estimator, "_column_labels", labels)
    if not labels or labels == known:
        return X
    if set(labels) != set(known):
        raise ValueError(
            f"X has the columns {labels[:20]}, and the model was fitted to {known[:20]}. Rename "
            "them, or give an array to match them by position."
        )
    return X[known]


def note_weights(estimator: Any, weights: Any) -> None:
    """Record whether the user gave weights, without which a bootstrap would be of other rows."""
    vars(estimator).pop("_weighted", None)
    if weights is not None and bool((weights != 1).any()):
        estimator._weighted = True


def was_weighted(estimator: Any, n_rows: int) -> bool:
    """Whether it was fitted to anything but so many rows of weight 1."""
    return hasattr(estimator, "_weighted") or (
        estimator.n_iter_ > 0 and estimator._weight_seen != n_rows
    )


def refuse_text_on_dask(X: Any) -> None:
    for name, dtype in getattr(X, "dtypes", {}).items():
        if dtype.kind not in "biuf":
            raise ValueError(
                f"The column {name!r} is of the type {dtype}, and a frame on Dask must hold "
                "numbers. Drop or convert it, or call compute() and give the result to an "
                "estimator that models categories, such as TableMixture."
            )


def check_enough(rows: Rows, least: int) -> float:
    """The total weight, once there are ``least`` rows of positive weight."""
    n = rows.n_positive()
    if n == 0 and rows.n_rows:
        raise ValueError("sample_weight is zero or negative for every row; one must be above.")
    if n < least:
        raise ValueError(
            f"X has {n} sample(s), and this model needs at least {least}: no fewer rows than "
            "components. Give more rows, or use a smaller model."
        )
    return rows.total_weight()


def with_imputed(estimator: BaseEstimator, X: Any, values: Any) -> Any:
    """A copy of a frame with these values in its null cells. For an array, the values."""
    if _is_lazy(X, "dask.dataframe", "DataFrame"):
        labels = getattr(estimator, "_column_labels", labels_of(X))
        lazy = sys.modules["dask.dataframe"].from_dask_array(values, labels, X.index)
        whole = [
            n for n, own in X.dtypes.items() if own.kind != "f" and not isinstance(own, np.dtype)
        ]
        return X.astype(dict.fromkeys(whole, "Float64")).fillna(lazy)
    if as_frame(X) is None:
        return values
    frame, fills = read(X), {}
    for name, imputed in zip(
        getattr(estimator, "_column_labels", frame.series), values.T, strict=True
    ):
        own = frame.column(name)
        if (rows := ~own.known()).any():
            fills[name] = (
                rows,
                Values(imputed[rows], "number", own.type if own.nature == "number" else Type()),
            )
    return filled(X, frame, fills)


def _other_columns(X: Any) -> list[Any]:
    frame = read(X)
    return [name for name in frame.not_numbers() if not is_numeric(frame.column(name))]


def _is_plain(estimator: BaseEstimator, X: Any) -> bool:
    """Whether validation, which takes as long as scoring a row, has nothing to do or say."""
    return (
        type(X) is np.ndarray
        and X.dtype in (np.float32, np.float64)
        and X.shape[1:] == (getattr(estimator, "n_features_in_", None),)
        and X.size > 0
        and not hasattr(estimator, "feature_names_in_")
    )


def _is_lazy(X: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(X, getattr(sys.modules[module], name))
