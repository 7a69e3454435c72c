"""From what a user passes as ``X`` and ``sample_weight`` to `Rows`."""

import sys
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from deepmix._engine.rows import Rows
from deepmix._frames import as_array, like, nan_for_missing


def read_rows(
    estimator: BaseEstimator, X: Any, weights: Any, *, reset: bool, resident: bool
) -> Rows:
    """Check the columns against the estimator's, or with ``reset`` record them in it.

    ``resident`` keeps a Dask collection on its workers, for the many passes of a fit.
    """
    allow_nan = estimator.__sklearn_tags__().input_tags.allow_nan
    if _is_lazy(X, "dask.array", "Array") or _is_lazy(X, "dask.dataframe", "DataFrame"):
        from deepmix._engine.dask_rows import DaskRows, as_table

        table, header = as_table(X)
        validate_data(estimator, header, reset=reset, skip_check_array=True)
        return DaskRows(table, weights, allow_nan=allow_nan, resident=resident)
    if reset or not _is_plain(estimator, X):
        try:
            X = validate_data(
                estimator, nan_for_missing(X), reset=reset, dtype="numeric", ensure_all_finite=False
            )
        except (TypeError, ValueError):
            _refuse_other_columns(estimator, X)
            raise
    if X.dtype.kind not in "biufO":
        raise ValueError(f"X must hold numbers, not {X.dtype}. Convert it first.")
    if isinstance(weights, Real):
        weights = np.broadcast_to(float(weights), len(X))
    elif weights is not None:
        weights = check_array(nan_for_missing(weights), ensure_2d=False, input_name="sample_weight")
        if weights.shape != (len(X),):
            raise ValueError(f"sample_weight must have shape ({len(X)},); got {weights.shape}.")
    return Rows(X, weights, allow_nan=allow_nan, n_jobs=estimator.n_jobs)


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


def labelled_like(X: Any, values: Any) -> Any:
    """``values`` as the kind of frame that ``X`` is, if it is one."""
    if _is_lazy(X, "dask.dataframe", "DataFrame"):
        return sys.modules["dask.dataframe"].from_dask_array(values, list(X.columns), X.index)
    return like(X, values)


def _refuse_other_columns(estimator: BaseEstimator, X: Any) -> None:
    """Name the first column of a frame that does not hold numbers, if there is one."""
    for name in dict.fromkeys(getattr(X, "columns", ())):
        try:
            as_array(X[name], "It")
        except ValueError:
            raise ValueError(
                f"The column {name!r} holds strings, dates or other values that are not numbers, "
                f"which {type(estimator).__name__} cannot take. Use TableMixture, which models "
                "them, or drop the column."
            ) from None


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
