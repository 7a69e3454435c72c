"""The rows of two tables as one, in forms that do not know which row is whose."""

import re
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from deepmix._frames.reading import Frame, Type, Values
from deepmix.tables.internal import Schema, kinds_in

MAX_VALUES = 32  # A number with no more has a bin for each.
_MAX_FLAGS = 8  # the commonest levels of a category


class Binned(NamedTuple):
    """A column, with a bin for each level or for each stretch of its numbers. Null is the last."""

    name: Any
    title: str
    given: Values
    bins: np.ndarray
    levels: list[Any]  # the level of each bin, or its least number


class Pooled(NamedTuple):
    schema: Schema
    values: list[np.ndarray]  # of each of its columns
    columns: list[Binned]  # those that are not ignored, numbers first
    Z: np.ndarray  # the standardised numbers, with 0 for null; then flags of levels and of nulls
    ranks: np.ndarray  # the same, with normal scores for the numbers, and centred
    owners: np.ndarray  # the column of each column of Z
    flags: tuple[Any, ...]  # the bin that each one marks, or None for a number
    centres: np.ndarray  # of the numbers
    scales: np.ndarray


class _Both(Frame):
    """Each of its series is a column's place in the two tables. It is read when asked for."""

    def column(self, name: Any, as_labels: bool = False) -> Values:
        return _joined(name, *(frame.column(own, as_labels) for frame, own in self.series[name]))

    def type_alone(self, name: Any) -> Type:
        return Type()


def join(X: Frame, Y: Frame) -> Frame:
    """Frames are matched by name, and arrays by position."""
    named = Y if X.library == "numpy" else X
    by_position = "numpy" in (X.library, Y.library)
    if by_position and len(X.series) != len(Y.series):
        raise ValueError(
            f"X has {len(X.series)} columns and Y has {len(Y.series)}. An array is matched by "
            "position, so give both the same columns, in the same order."
        )
    for title, lacking, other in [("Y", Y, X), ("X", X, Y)]:
        if not by_position and (absent := [n for n in other.series if n not in lacking.series]):
            raise ValueError(
                f"{title} lacks the columns {absent}. Drop them from the other table, or add them."
            )
    names = [list(own.series if by_position else named.series) for own in (named, X, Y)]
    series = {name: [(X, x), (Y, y)] for name, x, y in zip(*names, strict=True)}
    return _Both(named.library, series, X.n_rows + Y.n_rows, named.level_names)


def _joined(name: Any, x: Values, y: Values) -> Values:
    known = [own for own in (x, y) if own.known().any()] or [x]
    first, last = known[0], known[-1]
    if first.nature != last.nature:
        raise ValueError(
            f"The column {name!r} holds {x.nature}s in X and {y.nature}s in Y. Convert one. If "
            "text marks its missing values, read the table with na_values."
        )
    null: Any = None if first.nature == "label" else np.nan
    values = np.concatenate([np.where(own.known(), own.values, null) for own in (x, y)])
    own_type = first.type if repr(first.type) == repr(last.type) else Type(zone=first.type.zone)
    if first.nature == "label":
        return Values(values, "label", own_type)
    values = values.astype(np.float64)
    if first.nature == "number" and any(map(_is_single, known)):  # 0.1 must stay one value.
        within = np.abs(values) < 1e38
        values[within] = values[within].astype(np.float32)
    return Values(values, first.nature, own_type)


def _is_single(column: Values) -> bool:
    values = column.values[column.known()].clip(-1e38, 1e38)
    return bool((values.astype(np.float32) == values).all() and (values % 1).any())


def pool(frame: Frame, kinds: Any) -> Pooled:
    try:
        schema = Schema.of(frame, kinds_in(frame, kinds))
    except ValueError as error:  # Its remedy may be a setting that `drift_test` takes indirectly.
        remedy = r"estimator=TableMixture(\g<0>)"
        raise ValueError(re.sub(r"columns=\{.+?'\}", remedy, str(error))) from None
    aligned = schema.align(frame)
    pairs = sorted(zip(schema.columns, aligned, strict=True), key=lambda pair: not pair[0].numeric)
    columns, numbers, scores, moments = [], [], [], []
    for column, values in (pair for pair in pairs if pair[0].kind != "ignore"):
        title = str(column.name) if schema.named else f"x{column.name}"
        if column.numeric:
            bins, levels, score = _stretches(values)
            centre, scale = np.nanmean(values), np.nanstd(values) * score.any() or 1.0
            numbers.append(np.nan_to_num((values - centre) / scale).astype(np.float32))
            scores.append(score)
            moments.append((centre, scale))
        else:
            levels = list(column.levels)
            places = {level: place for place, level in enumerate(levels)}
            bins = np.array([places.get(value, len(levels)) for value in values.tolist()])
        given = Values(values, column.nature if column.numeric else "label")
        columns.append(Binned(column.name, title, given, bins.astype(np.int16), [*levels, None]))
    marked = [(j, b) for j, own in enumerate(columns) for b in _flagged(own)]
    flags = [columns[j].bins == b for j, b in marked]
    Z, ranks = (np.array([*own, *flags], np.float32).T for own in (numbers, scores))
    owners, marks = zip(*[(j, None) for j in range(len(numbers))], *marked, strict=True)
    ranks -= ranks.mean(axis=0)
    centres, scales = np.reshape(moments, (-1, 2)).T
    return Pooled(schema, aligned, columns, Z, ranks, np.array(owners), marks, centres, scales)


def _stretches(values: np.ndarray) -> tuple[np.ndarray, list[Any], np.ndarray]:
    """The bins of a number, their least values, and its normal scores. A bin spans half a score."""
    known = ~np.isnan(values)
    distinct, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    keys = distinct if len(distinct) <= MAX_VALUES else np.floor(2 * scores)
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    bins, score = np.full(len(values), len(firsts)), np.zeros(len(values), np.float32)
    bins[known], score[known] = groups[places], scores[places]
    return bins, distinct[firsts].tolist(), score


def _flagged(column: Binned) -> list[int]:
    counts = np.bincount(column.bins, minlength=len(column.levels))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_FLAGS].tolist()
    bins = commonest if column.given.nature == "label" else [len(counts) - 1]
    return [place for place in bins if counts[place]]
