"""What each column of a table is: its kind, its grid, its bounds and its warp."""

import datetime
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from deepmix._frames.reading import Type, Values, of_array, of_values
from deepmix.tables._text import as_dates, as_numbers, as_written, refuse_misread
from deepmix.tables._warps import IDENTITY, Warp

KINDS = ("continuous", "integer", "categorical", "ignore")
MAX_LEVELS = 10_000  # of a category. Each component holds a probability for every one.
FEW_VALUES = 7  # as on a rating scale, whose ends are bounds
_WELL_FILLED = 5  # rows at an end of a range, which is then a bound


@dataclass(frozen=True, eq=False)
class Column:
    name: Any
    kind: str
    nature: str  # as in `Values`. But dates are on the clock of their zone, so that days are whole.
    type: Type
    levels: tuple[Any, ...] = ()  # of a category; or the numbers that count as such, in order
    has_number: bool = False  # whether any values are left for the Gaussians
    step: float = 0.0  # of the grid that the values lie on, or 0
    anchor: float = 0.0  # a value on that grid
    low: float = -np.inf  # No value is drawn beyond these.
    high: float = np.inf
    warp: Warp = IDENTITY
    nullable: bool = False  # whether a variable tells which drawn cells are null

    @property
    def numeric(self) -> bool:
        return self.kind in ("continuous", "integer")

    @property
    def null(self) -> float | None:
        return None if self.nature == "label" else np.nan

    @property
    def n_codes(self) -> int:
        """Those of its variable: its levels; "another number", if it has any; an unseen level."""
        if self.has_number and not self.numeric:  # Its number is the code of its level.
            return 0
        return len(self.levels) + self.has_number + 1 if self.levels else 0

    def codes(self, values: np.ndarray) -> np.ndarray:
        other = len(self.levels)
        if self.nature == "label":
            places = {level: code for code, level in enumerate(self.levels)} | {None: -1}
            if unseen := set(values) - places.keys():
                written = {as_written(level): code for code, level in enumerate(self.levels)}
                places |= {value: written.get(as_written(value), other) for value in unseen}
            return np.fromiter(map(places.__getitem__, values), np.intp, len(values))
        levels, codes = np.array(self.levels), self._nearest(values)
        # A value may have been through float32.
        slack = np.minimum(1e-7 * np.abs(levels[codes]), self.step / 4 or np.inf)
        codes[~(np.abs(levels[codes] - values) <= slack)] = other
        return np.where(np.isnan(values), -1, codes)

    def rounded(self, values: np.ndarray) -> np.ndarray:
        if not self.step:
            return values
        places = np.round((values - self.anchor) / self.step)
        return np.round(self.anchor + self.step * places, 6) + 0.0  # The sum drops a zero's sign.

    def possible(self, values: np.ndarray) -> np.ndarray:
        """The nearest values on the grid and within the bounds."""
        if not self.has_number:
            return np.array(self.levels)[self._nearest(values)]
        return self.rounded(values).clip(self.low, self.high)

    def _nearest(self, values: np.ndarray) -> np.ndarray:
        levels = np.array(self.levels)
        return np.searchsorted((levels[1:] + levels[:-1]) / 2, values)

    def take(self, given: Values) -> np.ndarray:
        """Values from another table, in this column's own form."""
        known = given.known()
        if not known.any():
            return np.full(len(known), self.null)
        if self.nature == "label":
            return given.values
        if given.nature == "label":
            given = of_array(given.values)
        if given.nature == "label":
            given = as_dates(given) or as_numbers(self.name, given)
        if given.nature != self.nature:
            raise ValueError(
                f"The column {self.name!r} held {self.nature}s in training, and now holds "
                f"{given.nature}s. Convert it."
            )
        return _finite(self.name, given.values) + _offsets(given.values, self.type.zone)

    def take_given(self, values: Any) -> np.ndarray:
        """The same for a series, a list or one value."""
        return self.take(of_values(values, self.nature == "label"))

    def give(self, values: np.ndarray) -> Values:
        """The inverse of `take`."""
        if self.nature == "date":
            values = values - _offsets(values - _offsets(values, self.type.zone), self.type.zone)
        return Values(values, self.nature, self.type)

    def give_to(self, target: Values, values: np.ndarray, same_library: bool) -> Values:
        """Values for the nulls of another table's column, in its type if that is of their kind."""
        new, own = self.give(values), target.type
        if target.known().any() and self.nature == "label" and target.nature == "number":
            with suppress(ValueError):  # Some level may be no number.
                return as_numbers(self.name, new._replace(type=own))
        elif target.known().any() or own.native == self.type.native:
            pattern = self.type.pattern if own.cell is str else ""
            zone = self.type.zone if pattern or not target.known().any() else own.zone
            cell = own.cell or self.type.cell
            return new._replace(type=Type(own.native, cell, zone, pattern))
        return new if same_library else new._replace(type=self.type._replace(native=None))


def infer(name: Any, given: Values, kind: str | None, weights: np.ndarray) -> Column:
    """``kind`` overrides what the values suggest. The ``weights`` are in rows."""
    known = given.known()
    declared = "categor" in repr(given.type.native).lower()
    if given.nature == "label" and kind != "categorical" and (kind or not declared):
        given = as_dates(given) or (as_numbers(name, given) if kind else given)
    column = Column(name, kind or "categorical", given.nature, given.type)
    if given.nature == "label":
        # Of those that differ by surrounding spaces alone, the shortest stands for all.
        longest_first = sorted(set(given.values[known]), key=lambda c: (-len(str(c)), str(c)))
        spellings = {c.strip() if isinstance(c, str) else c: c for c in longest_first}
        levels = sorted(spellings.values(), key=_order)
        if kind is None and not declared:
            refuse_misread(name, levels)
        if kind is None and len(levels) > max(20, 0.9 * weights[known].sum()):
            raise ValueError(
                f"The column {name!r} holds text that is nearly all different, like an identifier "
                f"or a date that was not parsed. Drop it, convert it, or give "
                f"columns={{{name!r}: 'ignore'}}."
                + " If the file was not split, give sep=."
                * bool({";", "\t"} & set(str(name)))
            )
        return _with_levels(column, levels)
    values, places = np.unique(column.take(given)[known], return_inverse=True)
    counts = np.bincount(places, weights[known])
    if kind == "categorical":
        return _with_levels(column, values.tolist())
    whole = given.nature == "number" and not (values % 1).any()
    if kind == "integer" and not whole:
        raise ValueError(f"The column {name!r} has fractions, so it cannot be 'integer'.")
    step, anchor = _grid(values, counts) if kind != "continuous" or not whole else (0.0, 0.0)
    low = values[0] % step if anchor else 0.0  # Zero is a bound if nothing lies beyond it.
    is_date, is_share = given.nature == "date", values[0] >= 0 and 0 < values[-1] <= 1
    low = low if values[0] >= 0 and not is_date else -np.inf
    high = 1.0 if is_share else 0.0 if values[-1] <= 0 and not is_date else np.inf
    is_scale = len(values) <= min(FEW_VALUES, counts.sum() / _WELL_FILLED)
    return replace(
        column,
        kind=kind or ("integer" if whole else "continuous"),
        has_number=True,
        step=step,
        anchor=anchor,
        low=float(values[0] if is_scale or counts[0] >= _WELL_FILLED else low),
        high=float(values[-1] if is_scale or counts[-1] >= _WELL_FILLED else high),
    )


def _with_levels(column: Column, levels: list[Any]) -> Column:
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"The column {column.name!r} has {len(levels):,} levels, and the limit is "
            f"{MAX_LEVELS:,}. Group its rare levels, or drop it."
        )
    return replace(column, levels=tuple(levels))


def _order(level: Any) -> tuple[str, Any]:
    return str(type(level)), level if isinstance(level, Real) else str(level)


def _offsets(seconds: np.ndarray, zone: datetime.tzinfo | None) -> Any:
    """How far a zone's clock is ahead of UTC at these times. It changes on a quarter of an hour."""
    if zone is None:
        return 0.0
    in_range = np.nan_to_num(seconds).clip(-6e10, 2.5e11)
    quarters, places = np.unique(in_range // 900, return_inverse=True)
    times = (datetime.datetime.fromtimestamp(900 * quarter, zone) for quarter in quarters)
    offsets = [(time.utcoffset() or datetime.timedelta()).total_seconds() for time in times]
    return np.array(offsets)[places]


def _finite(name: Any, values: np.ndarray) -> np.ndarray:
    if (np.abs(values) > 1e100).any():
        raise ValueError(
            f"The column {name!r} contains infinity or a value past 1e100. Drop those rows."
        )
    return values


def _grid(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The step and the offset of a decimal grid. Where most rows repeat a value, those that do not
    have no say, so a few filled-in cells cannot hide the rounding."""
    repeated = counts > 1.5
    if repeated.sum() > 1 and counts[repeated].sum() > 0.98 * counts.sum() and (values % 1).any():
        values = values[repeated]
    single = np.array_equal(values, values.clip(-1e38, 1e38).astype(np.float32))
    for decimals in range(7):
        scaled = values * 10**decimals
        slack = (1.2e-7 if single and decimals else 1e-12) * np.abs(scaled).max() * (decimals > 0)
        if slack > 0.01 or np.abs(scaled).max() > 2**53:
            break
        if (np.abs(scaled - np.round(scaled)) <= slack).all():
            ticks = np.round(scaled).astype(np.int64)
            step = int(np.gcd.reduce(np.diff(ticks))) if len(ticks) > 2 else 1
            return step / 10**decimals, int(ticks[0]) % step / 10**decimals
    return 0.0, 0.0
