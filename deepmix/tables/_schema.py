"""From a table's columns to coded rows, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from deepmix._checks import check_choice
from deepmix.tables._columns import KINDS, Column, infer
from deepmix.tables._frames import Frame, Name, Values


@dataclass(frozen=True)
class Schema:
    """A coded row has a number for each column that `has_number`, and then a code for each that
    has levels. A point mass is a level, beside a number that is missing."""

    library: str
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, frame: Frame, kinds: Any = None, masses: bool = True) -> "Schema":
        if kinds is not None and not isinstance(kinds, Mapping):
            raise ValueError(
                f"columns must map names to kinds, as in {{'id': 'ignore'}}; got {kinds!r}."
            )
        names, chosen = list(frame.columns), {}
        for name, kind in (kinds or {}).items():
            check_choice(f"The kind of the column {name!r}", kind, KINDS)
            chosen[names[place_of(name, names)]] = kind
        columns = [infer(n, given, chosen.get(n), masses) for n, given in frame.columns.items()]
        if all(column.kind == "ignore" for column in columns):
            raise ValueError("Every column of X is empty or ignored, so there is nothing to fit.")
        return cls(frame.library, tuple(columns))

    @property
    def names(self) -> list[Name]:
        return [column.name for column in self.columns]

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

    def names_in(self, frame: Frame) -> list[Name]:
        """Each column's name in another table: its own if both have names, else by its position."""
        if frame.named and isinstance(self.columns[0].name, str):
            return self.names
        if len(frame.columns) != len(self.columns):
            raise ValueError(
                f"X has {len(frame.columns)} features, but TableMixture is expecting "
                f"{len(self.columns)} features as input."
            )
        return list(frame.columns)

    def align(self, frame: Frame, unread: int | None = None) -> list[np.ndarray]:
        """Each column's values in another table. It may lack those ignored, and one ``unread``."""
        values = []
        for place, (column, name) in enumerate(
            zip(self.columns, self.names_in(frame), strict=True)
        ):
            if column.kind == "ignore" or place == unread:
                values.append(np.full(frame.n_rows, None if column.nature == "label" else np.nan))
            elif name in frame.columns:
                values.append(column.take(frame.columns[name]))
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

    def log_widths(self, coded: np.ndarray) -> np.ndarray:
        """For each row, what turns the probabilities of its point masses into densities."""
        widths = np.zeros(len(coded))
        for column, codes in zip(self.variables, coded[:, self.d :].T, strict=True):
            is_mass = (codes >= 0) & ((codes < len(column.levels)) | (not column.has_number))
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
                own = np.array([*column.levels, blank], own.dtype)[next(codes)]
            if column.has_number:
                drawn, wanted = column.rounded(next(numbers)), np.isnan(own)
                fits = (
                    (column.low <= drawn) & (drawn <= column.high) & ~np.isin(drawn, column.levels)
                )
                possible &= fits | ~wanted
                own = np.where(wanted, column.possible(drawn), own)
            values.append(own)
        return values, possible

    def frame(self, values: list[np.ndarray]) -> Frame:
        pairs = zip(self.columns, values, strict=True)
        return Frame(self.library, {c.name: Values(own, c.nature, c.dtype) for c, own in pairs})


def place_of(column: Any, names: list[Name]) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and -len(names) <= column < len(names):
        return int(column) % len(names)
    raise ValueError(f"There is no column {column!r}. Give a position, or one of {names[:50]}.")
