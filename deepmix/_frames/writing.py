"""Columns into frames and arrays, each in its own type or in the nearest that holds its values."""

import datetime
from decimal import Decimal
from importlib import import_module
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from deepmix._frames.reading import Frame, Values, as_frame, as_table, native_type, objects

_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # in a second
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800  # in seconds since 1970


def build(library: str, columns: dict[Any, Values], level_names: tuple[Any, ...] = ()) -> Any:
    """A table of these columns."""
    if library != "numpy":
        series = [_typed(library, own).alias(str(i)) for i, own in enumerate(columns.values())]
        return _labelled(series, list(columns), level_names)
    if all(map(is_numeric, columns.values())):
        return np.column_stack([column.values.astype(np.float64) for column in columns.values()])
    return np.column_stack([_cells(column, nw.Object()) for column in columns.values()])


def filled(X: Any, frame: Frame, fills: dict[Any, tuple[np.ndarray, Values]]) -> Any:
    """A copy of a table, in which some columns have new values in the rows of a mask."""
    if frame.library == "numpy":
        table = np.array(as_table(X))
        for place, (rows, new) in fills.items():
            if table.dtype.kind == "f" and not is_numeric(new):
                table = table.astype(object)
            table[rows, place] = _cells(new, nw.Object())
        return table
    changed = [_written(frame.library, frame.series[name], *fill) for name, fill in fills.items()]
    if frame.library != "pandas":
        return as_frame(X).with_columns(*changed).to_native()
    table = X.copy()  # It keeps what narwhals does not know of, such as labels of several levels.
    for name, series in zip(fills, changed, strict=True):
        table.isetitem(list(frame.series).index(name), series.to_native().set_axis(X.index))
    return table


def like(X: Any, values: Any) -> Any:
    """Numbers with the labels of ``X``, if that is a frame."""
    if (frame := as_frame(X)) is None:
        return values
    if hasattr(X, "index"):
        return type(X)(values, index=X.index, columns=X.columns)
    return nw.from_numpy(values, frame.columns, backend=frame.implementation).to_native()


def with_null_column(X: Any, labels: list[Any], absent: Any) -> Any:
    """A frame of these columns, of which the ``absent`` one is all NaN."""
    if hasattr(X, "index"):
        return X.reindex(columns=labels)
    return as_frame(X).with_columns(nw.lit(np.nan).alias(absent)).select(labels).to_native()


def is_numeric(column: Values) -> bool:
    """Whether it holds numbers, or labels that are numbers or booleans."""
    if column.nature != "label":
        return column.nature == "number"
    return all(value is None or isinstance(value, Real) for value in set(column.values))


def natural(column: Values) -> np.ndarray:
    """The values, with times as numpy's own, in UTC."""
    if column.nature not in ("date", "duration"):
        return column.values
    known = ~np.isnan(column.values)
    ticks = _ticks(np.where(known, column.values, 0), column.nature, "us")
    times = ticks.astype("M8[us]" if column.nature == "date" else "m8[us]")
    times[~known] = "NaT"
    return times


def _labelled(series: list[Any], labels: list[Any], level_names: tuple[Any, ...]) -> Any:
    frame = nw.from_dict({each.name: each for each in series})
    if not frame.implementation.is_pandas():
        return frame.rename(dict(zip(frame.columns, labels, strict=True))).to_native()
    index = import_module("pandas").Index(labels, tupleize_cols=len(level_names) > 1)
    return frame.to_native().set_axis(index.set_names(level_names or [None]), axis=1)


def _written(library: str, series: Any, rows: np.ndarray, new: Values) -> Any:
    """The series, with the new values in these rows."""
    name, old, other = series.name, series.alias("cells"), _typed(library, new).alias("cells")
    if rows.all():
        return other.alias(name)
    order = np.where(rows, len(rows) + np.cumsum(rows) - 1, np.arange(len(rows)))
    if native_type(other) == native_type(old):
        return nw.concat([old.to_frame(), other.to_frame()])["cells"][order].alias(name)
    cells = objects(old.to_list() + other.to_list())[order]
    return _series(library, cells, native_type(other)).alias(name)


def _typed(library: str, column: Values) -> Any:
    native, known = column.type.native, column.known()
    dense = getattr(native, "subtype", native)
    dtype = nw.Object() if native is None else _series(library, [], dense).dtype
    lists_levels = hasattr(native, "ordered" if library == "pandas" else "categories")
    if column.nature == "label" and lists_levels:
        native = _with_levels(native, column.values[known])
    cells = _cells(column, dtype)
    fractions = dtype.is_integer() and column.nature == "number" and np.nansum(column.values % 1)
    cannot_be_null = library == "pandas" and isinstance(native, np.dtype) and native.kind in "biu"
    if fractions or (cannot_be_null and not known.all()):
        return _series(library, column.values, None)
    return _series(library, cells, native)


def _series(library: str, cells: Any, native: Any) -> Any:
    """narwhals' types do not tell a nullable integer from a plain one, so the library builds."""
    module = import_module(library)
    if isinstance(cells, np.ndarray) and cells.dtype == object:
        cells = cells.tolist()
    if library == "pyarrow":
        series = module.chunked_array([module.array(cells, native, from_pandas=True)])
    elif library == "polars":
        series = module.Series(values=cells, dtype=native, nan_to_null=True)
    else:
        series = module.Series(cells, dtype=native)
    return nw.from_native(series, series_only=True)


def _with_levels(native: Any, values: np.ndarray) -> Any:
    """A type that lists its levels, with any of these that it lacks."""
    levels = list(native.categories)
    more = list(dict.fromkeys([*levels, *values]))
    if len(more) == len(levels):
        return native
    return type(native)(more, native.ordered) if hasattr(native, "ordered") else type(native)(more)


def _cells(column: Values, dtype: Any) -> np.ndarray:
    """What a library makes a column of this type from, within the type's range."""
    if column.nature == "label":
        return column.values
    known = column.known()
    convert = _numbers if column.nature == "number" else _times
    cells = convert(column._replace(values=column.values[known]), dtype)
    if known.all() and dtype != nw.Object:
        return cells
    padded = np.full(len(known), np.nan if cells.dtype.kind == "f" else None, object)
    padded[known] = cells
    return padded.astype(cells.dtype) if dtype.is_float() else padded


def _numbers(column: Values, dtype: Any) -> np.ndarray:
    values, cell = column.values, column.type.cell
    if dtype.is_float():
        limits = np.finfo(str(dtype).lower())
        return values.clip(limits.min, limits.max).astype(limits.dtype)
    if dtype.is_integer():
        whole = np.iinfo(str(dtype).lower().replace("128", "64"))
        highest = np.floor(np.nextafter(whole.max + 1.0, 0))
        return values.clip(whole.min, highest).astype(whole.dtype)
    if dtype == nw.Decimal:
        scale, most = dtype.scale, (10.0**dtype.precision * (1 - 1e-15) - 1) / 10**dtype.scale
        return objects([Decimal(f"{value:.{scale}f}") for value in values.clip(-most, most)])
    if cell in (str, int, Decimal):
        plain = [int(value) if value.is_integer() else value for value in values.tolist()]
        return objects(plain if cell is int else [cell(str(value)) for value in plain])
    return values


def _times(column: Values, dtype: Any) -> np.ndarray:
    if dtype in (nw.Datetime, nw.Duration):
        return _ticks(column.values, column.nature, dtype.time_unit)
    _, cell, zone, pattern = column.type
    times = natural(column).tolist()
    if zone is not None:
        times = [time.replace(tzinfo=datetime.UTC).astimezone(zone) for time in times]
    if pattern:
        return objects([time.strftime(pattern.replace("%Y", f"{time.year:04}")) for time in times])
    if dtype == nw.Date or cell is datetime.date:
        return objects([time.date() for time in times])
    return objects(times)


def _ticks(seconds: np.ndarray, nature: str, unit: str) -> np.ndarray:
    if nature == "date":
        seconds = seconds.clip(_YEAR_1, _YEAR_10000 - 1)
    most = 2**63 // max(_TICKS[unit], _TICKS["us"]) - 86_400
    whole, fraction = np.divmod(seconds.clip(-most, most), 1)
    within = np.round(fraction.round(6) * _TICKS[unit]).astype(np.int64)
    return whole.astype(np.int64) * _TICKS[unit] + within
