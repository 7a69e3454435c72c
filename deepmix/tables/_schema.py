"""From a table's columns to coded rows, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deepmix._checks import check_choice
from deepmix._frames import place_of
from deepmix._frames.reading import Frame, Values
from deepmix._frames.writing import build
from deepmix._repeats import row_weight
from deepmix.tables._columns import KINDS, Column, infer


@dataclass(frozen=True)
class Schema:
    """A coded row has a number for each column that `has_number`, and then a code for each that
    is a variable. In a column with both, a level stands beside a number that is missing."""

    library: str  # of the tables that it builds
    columns: tuple[Column, ...]
    named: bool  # Otherwise the columns' names are their positions in an array.
    level_names: tuple[Any, ...] = ()  # of pandas' labels

    @classmethod
    def of(cls, frame: Frame, kinds: Any = None, weights: Any = None) -> "Schema":
        """``kinds`` is by the frame's own names, as `kinds_in` gives it."""
        kinds, given = kinds or {}, {}
        for name in (name for name in frame.series if kinds.get(name) != "ignore"):
            given[name] = frame.column(name)
            if kinds.get(name) == "categorical" and given[name].type.cell is int:
                given[name] = frame.column(name, as_labels=True)  # A float has too few digits.
        weights = np.ones(frame.n_rows) if weights is None else weights
        used = {name: own for name, own in given.items() if own.known().any()}
        if not used:
            raise ValueError("Every column of X is empty or ignored, so there is nothing to fit.")
        X, d = comparable(list(given.values()))
        weights = weights / row_weight(X, weights, d)
        columns = [
            infer(name, used[name], kinds.get(name), weights)
            if name in used
            else Column(name, "ignore", "label", frame.type_alone(name))
            for name in frame.series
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
        return [column for column in self.columns if column.n_codes]

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(column.n_codes for column in self.variables)

    @property
    def d(self) -> int:
        """The width of the numbers."""
        return max(len(self.numbers), 1)

    def having(self, changes: dict[Column, Any]) -> "Schema":
        """With other values for some fields of some columns."""
        return replace(self, columns=tuple(replace(c, **changes.get(c, {})) for c in self.columns))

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
        for place, name in enumerate(self.names_in(frame)):
            column = self.columns[place]
            if column.kind == "ignore" or place == unread:
                values.append(np.full(frame.n_rows, column.null))
            elif name in frame.series:
                values.append(column.take(frame.column(name, as_labels=column.nature == "label")))
            else:
                raise ValueError(
                    f"X is missing the column {name!r}. If it is unknown, add it as nulls."
                )
        return values

    def coded(self, frame: Frame, unread: int | None = None) -> np.ndarray:
        return self.encode(self.align(frame, unread))

    def encode(self, values: list[np.ndarray]) -> np.ndarray:
        coded = np.zeros((len(values[0]), self.d + len(self.variables)))
        numbers, codes = iter(coded.T), iter(coded[:, self.d :].T)
        for column, own in zip(self.columns, values, strict=True):
            if column.levels:
                code = column.codes(own)
            if column.levels and column.numeric:
                own = np.where(code < len(column.levels), np.nan, own)
            elif column.levels:
                own = np.where(code < 0, np.nan, code)
            if column.n_codes:
                next(codes)[:] = code
            if column.has_number:
                next(numbers)[:] = own
        return coded

    def log_widths(self, codes: np.ndarray) -> np.ndarray:
        """For each row, what turns the probabilities of numbers that are levels into densities."""
        widths = np.zeros(len(codes))
        for column, own in zip(self.variables, codes.T, strict=True):
            is_mass = (own >= 0) & ((own < len(column.levels)) | (not column.has_number))
            widths += is_mass * np.log(column.step or 1.0)
        return widths

    def ends(self, coded: np.ndarray) -> np.ndarray:
        """Those ``(2, n, d)`` of the latent interval of each number."""
        ends = np.zeros((2, len(coded), self.d))
        for place, column in enumerate(self.numbers):
            ends[:, :, place] = column.warp.ends(coded[:, place], column.step)
        return ends

    def decode(self, latent: np.ndarray, nulls: bool = False) -> tuple[list[Any], np.ndarray]:
        """The values of drawn rows, and whether each row was a possible one as it was drawn."""
        numbers, codes = iter(latent.T), iter(latent[:, self.d :].T.astype(np.intp))
        flags = iter(latent[:, self.d + len(self.variables) :].T)
        values, possible = [], np.ones(len(latent), bool)
        for column in self.columns:
            own = np.full(len(latent), column.null)
            levels = np.fromiter([*column.levels, column.null], own.dtype)
            if column.n_codes:
                own = levels[next(codes)]
            if column.has_number:
                drawn = column.warp.inverse(next(numbers))
                allowed = column.possible(drawn)
                if column.numeric:
                    fits = np.abs(allowed - drawn) <= 0.501 * column.step
                    possible &= (fits & ~np.isin(allowed, column.levels)) | ~np.isnan(own)
                    own = np.where(np.isnan(own), allowed, own)
                else:
                    own = levels[allowed.astype(np.intp)]
            if column.nullable and nulls:
                own[next(flags) == 1] = column.null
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
