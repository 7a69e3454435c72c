"""Numbers out of masked arrays and frames, each of which marks a missing value in its own way."""

import sys
from typing import Any

import numpy as np


def nan_for_missing(value: Any) -> Any:
    """``value`` with NaN for each masked entry and each ``pd.NA``. A frame stays a frame."""
    if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
        value = np.ma.stack(value)
    if np.ma.isMaskedArray(value):
        return np.where(value.mask, np.nan, value.data) if np.ma.is_masked(value) else value.data
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return value
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.where(pandas.isna(value), np.nan, value)
    if isinstance(value, pandas.Series):
        return nan_for_missing(value.to_frame()).iloc[:, 0]
    if isinstance(value, pandas.DataFrame):
        nullable = {
            name: np.float64
            for name, dtype in value.dtypes.items()
            if not isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        }
        value = value.astype(nullable) if nullable else value
        if any(dtype.kind == "O" for dtype in value.dtypes):
            cells = nan_for_missing(value.to_numpy(object))
            return pandas.DataFrame(cells, value.index, value.columns, dtype=object)
    return value


def as_array(value: Any, name: str) -> np.ndarray:
    """Real numbers in float64, with NaN for what is missing."""
    try:
        array = np.asarray(nan_for_missing(value))
        if array.dtype.kind in "biufO":
            return array.astype(np.float64, copy=False)
        cause = f"its type is {array.dtype}"
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise ValueError(f"{name} must be an array of real numbers ({cause}). Convert it first.")


def read_weights(weights: Any, n: int) -> np.ndarray | None:
    if weights is None:
        return None
    from sklearn.utils import check_array

    weights = as_array(weights, "sample_weight")
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    check_array(weights, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight")
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},); got {weights.shape}.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; one must be above.")
    return weights
