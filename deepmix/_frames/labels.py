"""The labels of columns: a frame's own, and those that an estimator was fitted to."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np


def labels_of(X: Any) -> list[Any]:
    """Those of a frame's columns. An array has none."""
    is_arrow = hasattr(type(X), "column_names")  # In pandas, that may be a column.
    return list(X.column_names if is_arrow else getattr(X, "columns", ()))


def labels_in(estimator: Any) -> list[Any]:
    """Those of the columns that it was fitted to. An array had none."""
    return list(getattr(estimator, "feature_names_in_", getattr(estimator, "_column_labels", ())))


def note_labels(estimator: Any, labels: Sequence[Any]) -> None:
    """scikit-learn keeps only labels that are all text, so any others are kept apart."""
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).pop("_column_labels", None)
    if not all(isinstance(label, str) for label in labels):
        estimator._column_labels = list(labels)
    elif labels:
        estimator.feature_names_in_ = np.array(labels, object)


def titles_of(labels: Sequence[Any]) -> list[str]:
    """The labels as text, unless they are only the positions, as pandas' default ones are."""
    return [] if list(labels) == list(range(len(labels))) else list(map(str, labels))


def place_of(column: Any, labels: list[Any], d: int) -> int:
    """A label's place. An integer is a position, unless some label is an integer."""
    if column in labels:
        return labels.index(column)
    by_position = not any(isinstance(label, Integral) for label in labels)
    if by_position and isinstance(column, Integral) and -d <= int(column) < d:
        return int(column) % d
    choices = [f"a position below {d}"] * by_position + [f"one of {labels[:50]}"] * bool(labels)
    raise ValueError(f"There is no column {column!r}. Give {', or '.join(choices)}.")
