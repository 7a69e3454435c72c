"""From a table's columns to coded rows, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deepmix._checks import check_choice
from deepmix._frames.reading import Frame, Type, Values, place_of
from deepmix._frames.writing import build
from deepmix._repeats import row_weight
from deepmix.tables._columns import KINDS, Column, infer


@dataclass(frozen=True)
class Schema:
    """A coded row has a number for each column that `has_number`, and then a code for each that
    has levels. A point mass is a level, beside a number that is missing."""

    library: str  # of the tables that it builds
    columns: tuple[Column, ...]
    named: bool  # Otherwise the columns' names are their positions in an array.
    level_names: tuple[Any, ...] = ()  # of pandas' labels

    @classmethod
    def of(
        cls, frame: Frame, kinds: Any = None, masses: bool = True, weights: Any = None
    ) -> "Schema":
        """``kinds`` is by the frame's own names, as `kinds_in` gives it."""
        kinds, given = kinds or {}, {}
        for name in (name for name in frame.series if kinds.get(name) != "ignore"):
            given[name] = frame.column(name)
            if kinds.get(name) == "categorical" and given[name].type.cell is int:
                given[name] = frame.column(name, as_labels=True)  # A float has too few digits.
        weights = np.ones(frame.n_rows) if weights is None else weights
        if given:
            X, d = comparable(list(given.values()))
            weights = weights / row_weight(X, weights, d)
        columns = [
            infer(name, given[name], kinds.get(name), masses, weights)
            if name in given
            else Column(name, "ignore", "label", Type())
            for name in frame.series
        ]
        if all(column.kind == "ignore" for column in columns):
            raise ValueError("Every column of X is empty or ignored, so there is nothing to fit.")
        columns = [
            replace(c, type=frame.type_alone(c.name)) if c.kind == "ignore" else c for c in columns
        ]
        return cls(frame.library, tuple(columns), frame.library != "numpy", frame.level_names)

    @property
    def names(self) -> list[Any]:
        return [column.name for column in self.columns]

    def place_of(self, column: Any) -> int:
        return place_of(column, self.names * self.named, len(self.columns))

    @cached_property
    def numbers(self) -> list[Column]:
        return [column for column in self.columns if column.has_number]

    @cached_property
    def variables(self) -> list[Column]:
        return [column for column in self.columns if column.levels]

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(column.n_codes for column in self.variables)

    @property
    def d(self) -> int:
        """The width of the numbers."""
        return max(len(self.numbers), 1)

    @property
    def steps(self) -> np.ndarray:
        return np.array([column.step for column in self.numbers] or [0.0])

    def names_in(self, frame: Frame) -> list[Any]:
        """Each column's name in another table: its own if both have names, else by its position."""
        if self.named and frame.library != "numpy":
            return self.names
        if len(frame.series) != len(self.columns):
            raise ValueError(
                f"X has {len(frame.series)} features, but TableMixture is expecting "
                f"{len(self.columns)} features as input."
            )
        return list(frame.series)

    def align(self, frame: Frame, unread: int | None = None) -> list[np.ndarray]:
        """Each column's values in another table. It may lack those ignored, and one ``unread``."""
        values = []
        for place, (column, name) in enumerate(
            zip(self.columns, self.names_in(frame), strict=True)
        ):
            if column.kind == "ignore" or place == unread:
                values.append(np.full(frame.n_rows, None if column.nature == "label" else np.nan))
            elif name in frame.series:
                values.append(column.take(frame.column(name, as_labels=column.nature == "label")))
            else:
                raise ValueError(
                    f"X is missing the column {name!r}. If it is unknown, add it as nulls."
                )
        return values

    def encode(self, values: list[np.ndarray]) -> np.ndarray:
        coded = np.zeros((len(values[0]), self.d + len(self.variables)))
        numbers, codes = iter(coded.T), iter(coded[:, self.d :].T)
        for column, own in zip(self.columns, values, strict=True):
            is_mass = np.False_
            if column.levels:
                code = next(codes)
                code[:] = column.codes(own)
                is_mass = code < len(column.levels)
            if column.has_number:
                next(numbers)[:] = np.where(is_mass, np.nan, own)
        return coded

    def log_widths(self, codes: np.ndarray) -> np.ndarray:
        """For each row, what turns the probabilities of its point masses into densities."""
        widths = np.zeros(len(codes))
        for column, own in zip(self.variables, codes.T, strict=True):
            is_mass = (own >= 0) & ((own < len(column.levels)) | (not column.has_number))
            widths += is_mass * np.log(column.step or 1.0)
        return widths

    def dequantised(self, coded: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each rounded number spread over its step, so that no component gains by sitting on it."""
        for place in np.flatnonzero(self.steps):
            coded[:, place] += self.steps[place] * rng.uniform(-0.5, 0.5, len(coded))
        return coded

    def decode(self, coded: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The values of drawn rows, and whether each row was a possible one as it was drawn."""
        numbers, codes = iter(coded.T), iter(coded[:, self.d :].T.astype(np.intp))
        values, possible = [], np.ones(len(coded), bool)
        for column in self.columns:
            blank = None if column.nature == "label" else np.nan
            own = np.full(len(coded), blank)
            if column.levels:
                own = np.fromiter([*column.levels, blank], own.dtype)[next(codes)]
            if column.has_number:
                drawn, wanted = column.rounded(next(numbers)), np.isnan(own)
                fits = (
                    (column.low <= drawn) & (drawn <= column.high) & ~np.isin(drawn, column.levels)
                )
                possible &= fits | ~wanted
                own = np.where(wanted, column.possible(drawn), own)
            values.append(own)
        return values, possible

    def table(self, values: list[np.ndarray]) -> Any:
        pairs = zip(self.columns, values, strict=True)
        return build(self.library, {c.name: c.give(own) for c, own in pairs}, self.level_names)


def comparable(columns: list[Values]) -> tuple[np.ndarray, int]:
    """Columns as an array in which to look for copies: so many numbers, and then codes."""
    numbers, codes = [own.values for own in columns if own.nature != "label"], []
    for labels in (own.values for own in columns if own.nature == "label"):
        places: dict[Any, int] = {}
        codes.append([places.setdefault(label, len(places)) for label in labels])
    return np.column_stack([*numbers, *codes]), len(numbers)


def kinds_in(frame: Frame, columns: Any) -> dict[Any, str]:
    """The setting ``columns``, by the frame's own names."""
    if columns is not None and not isinstance(columns, Mapping):
        raise ValueError(
            f"columns must map names to kinds, as in {{'id': 'ignore'}}; got {columns!r}."
        )
    names, kinds = list(frame.series), {}
    for name, kind in (columns or {}).items():
        check_choice(f"The kind of the column {name!r}", kind, KINDS)
        kinds[names[place_of(name, names * (frame.library != "numpy"), len(names))]] = kind
    return kinds
