"""Columns out of pandas and polars frames and arrays, and back into the same kind of table."""

import datetime
import sys
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

Name = str | int


class Values(NamedTuple):
    """One column. Numbers and times are floats with NaN, and labels are objects with None."""

    values: np.ndarray
    nature: str  # "number", "date" or "duration", in seconds; or "label"
    dtype: Any  # plain data, from which `build` makes the column's own type again

    def known(self) -> np.ndarray:
        if self.nature == "label":
            return np.array([value is not None for value in self.values], bool)
        return ~np.isnan(self.values)

    def filled(self, other: "Values") -> "Values":
        """With the other's values where it has none. It keeps its type, if that holds them."""
        if self.nature == other.nature:
            values, dtype = np.where(self.known(), self.values, other.values), self.dtype
            if isinstance(dtype, dict):
                dtype = dtype | {"levels": list(dict.fromkeys([*dtype["levels"], *values]))}
            return Values(values, self.nature, dtype)
        return other


class Frame(NamedTuple):
    library: str  # "pandas", "polars" or "numpy"
    columns: dict[Name, Values]  # by position, unless all the names are strings

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())).values)

    def part(self, rows: np.ndarray) -> "Frame":
        columns = {n: own._replace(values=own.values[rows]) for n, own in self.columns.items()}
        return Frame(self.library, columns)

    @property
    def named(self) -> bool:
        return isinstance(next(iter(self.columns)), str)


def library_of(X: Any) -> str:
    for name in ("pandas", "polars"):
        if name in sys.modules and isinstance(X, sys.modules[name].DataFrame):
            return name
    return "numpy"


def read(X: Any) -> Frame:
    if sparse.issparse(X):
        raise TypeError("A table cannot be a sparse matrix. Convert it with toarray().")
    X = X.compute() if hasattr(X, "__dask_graph__") else X
    library = library_of(X)
    if library == "numpy":
        X = _as_array(X)
        columns = [_of_array(column, X.dtype.str) for column in X.T]
    elif library == "pandas":
        columns = [_of_pandas(column) for _, column in X.items()]
    else:
        columns = [_of_polars(column) for column in X.get_columns()]
    for count, what in zip(X.shape, ["sample(s)", "feature(s)"], strict=True):
        if not count:
            raise ValueError(f"X has 0 {what} (shape={X.shape}) while a minimum of 1 is required.")
    names: list[Name] = list(getattr(X, "columns", ()))
    if not (names and all(isinstance(name, str) for name in names)):
        names = list(range(len(columns)))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"X has two columns named {twice!r}. Rename one.")
    return Frame(library, dict(zip(names, columns, strict=True)))


def is_numeric(column: Values) -> bool:
    """Whether it holds numbers, or labels that are numbers or booleans."""
    if column.nature != "label":
        return column.nature == "number"
    return all(value is None or isinstance(value, Real) for value in set(column.values))


def has_labels(X: Any) -> bool:
    """Whether a table holds anything but numbers. One on Dask is taken to hold none."""
    if hasattr(X, "__dask_graph__") or sparse.issparse(X):
        return False
    if library_of(X) == "numpy":
        array = np.asarray(X)
        if array.ndim != 2 or array.dtype.kind in "biufc":
            return False
    return any(column.nature != "number" for column in read(X).columns.values())


def build(frame: Frame, like: Any = None) -> Any:
    """The table that `read` would give this frame for. ``like`` may lend it pandas' labels."""
    if frame.library == "pandas":
        import pandas

        table = pandas.DataFrame({n: _to_pandas(column) for n, column in frame.columns.items()})
        return table if like is None else table.set_axis(like.index).set_axis(like.columns, axis=1)
    if frame.library == "polars":
        import polars

        return polars.DataFrame({n: _to_polars(column) for n, column in frame.columns.items()})
    columns = list(frame.columns.values())
    if all(map(is_numeric, columns)):
        return np.column_stack([column.values.astype(np.float64) for column in columns])
    table = np.empty((frame.n_rows, len(columns)), object)
    for place, column in enumerate(columns):
        table[:, place] = natural(column)
    return table


def natural(column: Values) -> np.ndarray:
    """The values, with times as numpy's own."""
    if column.nature not in ("date", "duration"):
        return column.values
    known = ~np.isnan(column.values)
    ticks = np.round(1e6 * np.where(known, column.values, 0)).astype(np.int64)
    times = ticks.astype("M8[us]" if column.nature == "date" else "m8[us]")
    times[~known] = "NaT"
    return times


def of_values(values: Any) -> Values:
    """A column, or one value, that a user gives."""
    if hasattr(values, "iloc"):
        return _of_pandas(values)
    array = np.atleast_1d(np.asarray(values))
    return _of_array(
        array if array.dtype.kind not in "US" else np.array(values, object, ndmin=1), None
    )


def _as_array(X: Any) -> np.ndarray:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    array = np.asarray(X)
    if array.dtype.kind in "US" and not isinstance(X, np.ndarray):  # Its numbers stay numbers.
        array = np.array(X, object)
    if array.ndim != 2:
        raise ValueError(
            f"Expected a 2D array or a frame, not {array.ndim} dimension(s). Reshape your data: "
            "array.reshape(-1, 1) is one column, and array.reshape(1, -1) is one row."
        )
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give its two parts as columns.")
    return array


def _of_array(values: np.ndarray, dtype: Any) -> Values:
    kind = values.dtype.kind
    if kind in "iuf":
        return Values(values.astype(np.float64), "number", dtype)
    if kind in "mM":
        ticks = values.astype(f"{kind}8[us]")
        seconds = np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 1e6)
        return Values(seconds, "date" if kind == "M" else "duration", dtype)
    cells = _cells(values)
    types = set(map(type, cells)) - {type(None)}
    if (
        all(issubclass(each, Real) or each.__name__ == "Decimal" for each in types)
        and bool not in types
    ):
        return Values(cells.astype(np.float64), "number", dtype)
    for base, unit in [(datetime.date, "M8[us]"), (datetime.timedelta, "m8[us]")]:
        if all(issubclass(each, base) for each in types):
            return _of_array(np.array(list(map(_in_utc, cells)), unit), dtype)
    if any(each.__hash__ is None for each in types):
        raise TypeError(
            "Each cell's argument must be a string, a number or a date, not a collection."
        )
    return Values(cells, "label", dtype)


def _cells(values: np.ndarray) -> np.ndarray:
    """Python's own objects, with None for each missing one."""
    pandas = sys.modules.get("pandas")
    cells = np.empty(len(values), object)
    cells[:] = [cell.item() if isinstance(cell, np.generic) else cell for cell in values.tolist()]
    cells[pandas.isna(cells) if pandas else cells != cells] = None
    return cells


def _in_utc(time: Any) -> Any:
    aware = getattr(time, "tzinfo", None) is not None
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if aware else time


def _of_pandas(column: Any) -> Values:
    dtype = column.dtype
    if dtype.name == "category":
        levels = dtype.categories
        plain = levels.dtype.kind in "biuf" or levels.inferred_type == "string"
        named = levels.tolist() if plain else levels.astype(str).tolist()
        cells = np.array([*named, None], object)[column.cat.codes.to_numpy()]
        return Values(cells, "label", {"levels": named, "ordered": bool(dtype.ordered)})
    if dtype.kind in "iuf":
        return Values(column.to_numpy(np.float64, na_value=np.nan), "number", str(dtype))
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return _of_array(column.to_numpy(), str(dtype))
    name = str(dtype) if "dictionary" not in str(dtype) else "category"
    return _of_array(column.to_numpy(object), name)


def _to_pandas(column: Values) -> Any:
    import pandas

    if isinstance(column.dtype, dict):
        return pandas.Categorical(column.values, column.dtype["levels"], column.dtype["ordered"])
    if column.dtype is None:
        return natural(column)
    values, dtype = natural(column), pandas.api.types.pandas_dtype(column.dtype)
    series, complete = pandas.Series(values, dtype=values.dtype), column.known().all()
    if getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) is not None:
        series = series.dt.tz_localize("UTC")
    if (
        column.nature == "date"
        and column.dtype == "object"
        and not np.nansum(column.values % 86_400)
    ):
        return series.dt.date
    whole = dtype.kind not in "iu" or not np.nansum(column.values % 1)
    holds_missing = not (isinstance(dtype, np.dtype) and dtype.kind in "biu")
    return series.astype(dtype) if whole and (complete or holds_missing) else series


def _of_polars(column: Any) -> Values:
    import polars

    dtype = column.dtype
    settings = {n: getattr(dtype, n) for n in ("time_unit", "time_zone") if hasattr(dtype, n)}
    if dtype == polars.Enum:
        settings["categories"] = dtype.categories.to_list()
    described = [dtype.base_type().__name__ if not dtype.is_decimal() else "Float64", settings]
    if dtype.is_numeric():
        return Values(column.cast(polars.Float64).to_numpy(), "number", described)
    if dtype.is_temporal() and dtype != polars.Time:
        return _of_array(column.to_numpy(), described)
    return _of_array(np.fromiter(column.to_list(), object), described)


def _to_polars(column: Values) -> Any:
    import polars

    if column.dtype is None or column.dtype[0] == "Null":
        return polars.Series(natural(column).tolist())
    name, settings = column.dtype
    dtype = getattr(polars, name)(**settings)
    if column.nature == "label":
        return polars.Series(column.values.tolist(), dtype=dtype)
    series = polars.Series(natural(column), nan_to_null=True)
    if settings.get("time_zone"):
        series = series.dt.replace_time_zone("UTC")
    return series if dtype.is_integer() and np.nansum(column.values % 1) else series.cast(dtype)
