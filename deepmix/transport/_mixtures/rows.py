"""The columns of an array or a frame that a map moves, and putting them back."""

import datetime
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from deepmix._frames import labels_of, like, titles_of
from deepmix._frames.reading import Values, read
from deepmix._frames.writing import filled
from deepmix.transport._checks import Floats, as_floats


def move_table(X: Any, names: tuple[str, ...], move: Callable[[Floats], Floats]) -> Any:
    """Move the columns of these names, and keep the others. With no names, all go by position."""
    from deepmix.tables.internal import Schema  # Only now, since it imports the estimators.

    labels = labels_of(X)
    has_them = set(names) <= set(labels) and list(names) != labels
    if not (names and (has_them or (titles_of(names) and titles_of(labels)))):
        return like(X, move(as_floats(X, "X")))
    frame, fills = read(X), {}
    if absent := [name for name in names if name not in frame.series]:
        raise ValueError(f"X lacks the columns {absent} of the models. Add them, if only as nulls.")
    schema = Schema.of(replace(frame, series={n: frame.series[n] for n in names}))
    moved = move(as_floats(np.column_stack(schema.align(frame)), "X"))
    for column, values in zip(schema.columns, moved.T, strict=True):
        new = Values(values, "number")
        if column.nature in ("date", "duration"):
            in_days = column.type.cell is datetime.date or column.type.pattern == "%Y-%m-%d"
            new = column.give(86_400 * np.round(values / 86_400) if in_days else values)
        if column.kind != "ignore":
            fills[column.name] = np.ones(frame.n_rows, bool), new
    return filled(X, frame, fills)
