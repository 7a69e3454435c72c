"""The levels, labels and types of frames, each as the name of a maker and its arguments."""

import datetime
import pkgutil
import re
from collections.abc import Callable
from importlib import import_module
from operator import attrgetter
from typing import Any

from deepmix._frames.reading import CELLS

_CLOCK = "hour", "minute", "second", "microsecond", "tzinfo"
_NULLABLE = [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
# Only these classes are made on loading. Each has the attributes that are its arguments, or a
# function that gives them.
_ARGUMENTS: dict[str, Any] = {
    "builtins:bytes": lambda value: [list(value)],
    "datetime:date": ("year", "month", "day"),
    "datetime:datetime": ("year", "month", "day", *_CLOCK),
    "datetime:time": _CLOCK,
    "datetime:timedelta": ("days", "seconds", "microseconds"),
    "datetime:timezone": lambda zone: [zone.utcoffset(datetime.datetime(2000, 1, 1))],
    "decimal:Decimal": lambda value: [str(value)],
    "numpy:dtype": ("str",),
    "pandas:ArrowDtype": ("pyarrow_dtype",),
    "pandas:CategoricalDtype": ("categories", "ordered"),
    "pandas:DatetimeTZDtype": ("unit", "tz"),
    "pandas:Index": lambda index: [index.tolist(), index.dtype],
    "pandas:Interval": ("left", "right", "closed"),
    "pandas:IntervalDtype": ("subtype", "closed"),
    "pandas:Period": lambda period: [str(period), period.freqstr],
    "pandas:PeriodDtype": lambda dtype: [dtype.name],
    "pandas:SparseDtype": ("subtype", "fill_value"),
    "pandas:StringDtype": lambda dtype: [dtype.storage, *[dtype.na_value] * (dtype.name == "str")],
    **{f"pandas:{name}Dtype": () for name in (*_NULLABLE, "Float32", "Float64", "Boolean")},
    "uuid:UUID": ("hex",),
    "zoneinfo:ZoneInfo": ("key",),
}
# A type of polars or pyarrow is the bytes of an empty table in Arrow's own format.
_OTHER_MAKERS: dict[str, Callable[[Any], Any]] = {
    "class": {cls.__name__: cls for cls in CELLS}.__getitem__,
    "polars": lambda stream: import_module("polars").read_ipc_stream(stream).dtypes[0],
    "pyarrow": lambda stream: import_module("pyarrow").ipc.open_stream(stream).schema.types[0],
}


def maker_of(value: Any) -> tuple[str, list[Any]] | None:
    """None if a file cannot hold the value."""
    if any(value is cls for cls in CELLS):
        return "class", [value.__name__]
    names = [f"{cls.__module__.partition('.')[0]}:{cls.__name__}" for cls in type(value).__mro__]
    if {"polars:DataType", "polars:DataTypeClass"} & set(names):
        empty = import_module("polars").DataFrame(schema={"column": value})
        return "polars", [empty.write_ipc_stream(None).getvalue()]
    if "pyarrow:DataType" in names:
        return "pyarrow", [
            import_module("pyarrow").schema([("column", value)]).serialize().to_pybytes()
        ]
    if (
        "datetime:tzinfo" in names and not _ARGUMENTS.keys() & names
    ):  # as those of dateutil and pytz
        place = re.search(r"(?:zoneinfo/|tzfile\('(?!/)|^)([A-Z][\w+-]*(?:/[\w+-]+)*)", str(value))
        return ("zoneinfo:ZoneInfo", [place[1]]) if place else _listed("datetime:timezone", value)
    return next((_listed(name, value) for name in names if name in _ARGUMENTS), None)


def make(name: str, arguments: list[Any]) -> Any:
    if name in _OTHER_MAKERS:
        return _OTHER_MAKERS[name](*arguments)
    if name not in _ARGUMENTS:
        raise ValueError(f"It holds an object of the unknown class {name!r}.")
    if name == "builtins:bytes":
        return bytes(list(arguments[0]))  # An integer would be a length to allocate.
    return pkgutil.resolve_name(name)(*arguments)


def _listed(name: str, value: Any) -> tuple[str, list[Any]]:
    how = _ARGUMENTS[name]
    return name, how(value) if callable(how) else [attrgetter(each)(value) for each in how]
