"""Columns out of frames and arrays. A column is read only when it is asked for."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from deepmix._frames.numbers import nan_for_missing

CELLS = (str, int, Decimal, datetime.datetime, datetime.date, datetime.timedelta)


class Type(NamedTuple):
    """What a column's values are written back as."""

    native: Any = None  # the library's own type. With None, the library chooses.
    cell: type | None = None  # one of `CELLS`, for a type that holds any object
    zone: datetime.tzinfo | None = None
    pattern: str = ""  # that of ``strftime``, for dates that are text


class Values(NamedTuple):
    """One column. Numbers and times are floats with NaN, and labels are objects with None."""

    values: np.ndarray
    nature: str  # "number", "date" or "duration", in seconds; or "label"
    type: Type = Type()

    def known(self) -> np.ndarray:
        if self.nature == "label":
            return np.not_equal(self.values, None)  # type: ignore[call-overload]
        return ~np.isnan(self.values)


@dataclass(frozen=True)
class Frame:
    library: str  # "numpy", or that of a frame
    series: dict[Any, Any]  # by label, or for an array by position
    n_rows: int
    level_names: tuple[Any, ...] = ()  # of pandas' labels

    def column(self, name: Any, as_labels: bool = False) -> Values:
        own = self.series[name]
        try:
            return (of_array if isinstance(own, np.ndarray) else _of_series)(own, as_labels)
        except TypeError as error:
            raise TypeError(f"In the column {name!r}: {error} Drop it, or ignore it.") from None

    def type_alone(self, name: Any) -> Type:
        """That of a column that must stay unread. A type that lists its levels is dropped."""
        native = None if self.library == "numpy" else native_type(self.series[name])
        return Type(None if "categor" in repr(native).lower() else native)

    def not_numbers(self) -> list[Any]:
        """The columns that hold anything else."""
        doubtful = [name for name, own in self.series.items() if not _is_numeric(own)]
        return [name for name in doubtful if self.column(name).nature != "number"]


def as_frame(X: Any) -> Any:
    """narwhals' view of a frame in memory, and None for anything else."""
    if not nw.dependencies.is_into_dataframe(X) or hasattr(X, "__dask_graph__"):
        return None
    try:
        return nw.from_native(X, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"X has two columns of one name. Rename one. {error}") from None


def rows_of(X: Any, rows: np.ndarray) -> Any:
    """Some rows of an array or a frame, by their numbers."""
    if (frame := as_frame(X)) is not None:
        return frame[rows, :].to_native()
    return (X if isinstance(X, np.ndarray) else as_table(X))[rows]  # A masked array stays one.


def computed(X: Any) -> Any:
    """A Dask collection in memory, and anything else as it is."""
    return X.compute() if hasattr(X, "__dask_graph__") else X


def read(X: Any) -> Frame:
    X = computed(X)
    frame = as_frame(X)
    table = as_table(X) if frame is None else frame
    for count, what in zip(table.shape, ["sample(s)", "feature(s)"], strict=True):
        if not count:
            raise ValueError(
                f"X has 0 {what} (shape={table.shape}) while a minimum of 1 is required."
            )
    if frame is None:
        return Frame("numpy", dict(enumerate(table.T)), len(table))
    series = dict(zip(frame.columns, frame.iter_columns(), strict=True))
    level_names = tuple(getattr(X.columns, "names", ()))
    return Frame(frame.implementation.value, series, len(frame), level_names)


def as_table(X: Any) -> np.ndarray:
    if sparse.issparse(X):
        raise TypeError("A table cannot be a sparse matrix. Convert it with toarray().")
    array = np.asarray(
        nan_for_missing(X.astype(object) if np.ma.is_masked(X) and X.dtype.kind in "US" else X)
    )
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


def of_values(values: Any, as_labels: bool = False) -> Values:
    """A column, or one value, that a user gives."""
    if nw.dependencies.is_into_series(values):
        return _of_series(nw.from_native(values, series_only=True), as_labels)
    if not isinstance(values, np.ndarray):
        values = objects(values if isinstance(values, list) or np.ndim(values) else [values])
    return of_array(np.atleast_1d(values), as_labels)


def of_array(values: np.ndarray, as_labels: bool = False) -> Values:
    kind = values.dtype.kind
    if kind in "iuf" and not as_labels:
        return Values(values.astype(np.float64), "number")
    if kind in "mM":
        ticks = values.astype(f"{kind}8[us]")
        if not as_labels:
            seconds = np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 1e6)
            return Values(seconds, "date" if kind == "M" else "duration")
        values = ticks
    cells = values.tolist()
    kinds = set(map(type, cells))
    if kinds - {type(None)} == {str}:  # The commonest labels need none of the passes below.
        return Values(objects(cells), "label", Type(cell=str))
    if any(issubclass(each, np.generic) for each in kinds):
        cells = map(_plain, cells)
    cells = nan_for_missing(objects(cells))
    if any(each.__hash__ is None for each in kinds):
        raise TypeError(
            "Each cell's argument must be a string, a number or a date, not a collection."
        )
    missing = (cells != cells) | np.equal(cells, None)  # type: ignore[call-overload]
    cells[missing] = None
    first = next(iter(cells[~missing]), None)
    cell = next((each for each in CELLS if isinstance(first, each)), None)
    own, kinds = Type(None, cell, getattr(first, "tzinfo", None)), set(map(type, cells[~missing]))
    if not as_labels and bool not in kinds and all(issubclass(k, Real | Decimal) for k in kinds):
        return Values(cells.astype(np.float64), "number", own)
    for base, unit in [(datetime.date, "M8[us]"), (datetime.timedelta, "m8[us]")]:
        if not as_labels and all(issubclass(each, base) for each in kinds):
            return of_array(np.array(list(map(_in_utc, cells)), unit))._replace(type=own)
    return Values(cells, "label", own)


def objects(cells: Iterable[Any]) -> np.ndarray:
    """One for each cell, even where a cell is a tuple."""
    return np.fromiter(cells, object)


def native_type(series: Any) -> Any:
    native = series.to_native()
    return native.dtype if hasattr(native, "dtype") else native.type


def _of_series(series: Any, as_labels: bool) -> Values:
    dtype, known = series.dtype, ~series.is_null().to_numpy().astype(bool)
    as_labels |= dtype in (nw.Categorical, nw.Enum, nw.String, nw.Boolean)
    if not as_labels and (_is_numeric(series) or dtype in (nw.Datetime, nw.Duration)):
        found = of_array(series.to_numpy())
        first = series[np.flatnonzero(known)[:1]].to_list()
        found = found._replace(type=of_values(first).type)
    else:
        cells = objects(series.to_list())
        cells[~known] = None
        found = of_array(cells, as_labels)
    return found._replace(type=found.type._replace(native=native_type(series)))


def _is_numeric(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return column.dtype.kind in "iuf"
    return column.dtype.is_float() or (column.dtype.is_integer() and "128" not in str(column.dtype))


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]")
    return cell.item() if isinstance(cell, np.generic) else cell


def _in_utc(time: Any) -> Any:
    aware = getattr(time, "tzinfo", None) is not None
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if aware else time
