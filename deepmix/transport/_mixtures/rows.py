"""The columns of an array or a frame that a map moves, and putting them back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from deepmix._frames import column_names, like
from deepmix._frames.reading import read
from deepmix.transport._checks import Floats, as_floats


def move_table(X: Any, names: tuple[str, ...], move: Callable[[Floats], Floats]) -> Any:
    """Move the columns of these names, and keep the others. With no names, all go by position."""
    given = column_names(X)
    if not names or given is None:
        return like(X, move(as_floats(X, "X")))
    if absent := [name for name in names if name not in given]:
        raise ValueError(f"X lacks the columns {absent} of the models. Add them, if only as nulls.")
    columns = list(map(read(X).column, names))  # with times in seconds, as in the models
    rows = as_floats(np.column_stack([column.values for column in columns]), "X")
    moved = move(rows)
    new = {}
    for name, column, before, after in zip(names, columns, rows.T, moved.T, strict=True):
        is_time = column.nature in ("date", "duration")
        values = (1e6 * (after - before)).astype("m8[us]") if is_time else after
        series = like(X[[name]], values[:, None])[name]
        new[name] = X[name] + series if is_time else series
    return X.assign(**new) if hasattr(X, "iloc") else X.with_columns(**new)
