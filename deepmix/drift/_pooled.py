"""The rows of two tables as one, in forms that do not know which row is whose."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from deepmix._frames.reading import Frame, Type, Values, read
from deepmix._frames.writing import build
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
    table: Any
    schema: Schema
    columns: list[Binned]  # those that are not ignored, numbers first
    Z: np.ndarray  # the standardised numbers, with 0 for null; then flags of levels and of nulls
    ranks: np.ndarray  # the same, with normal scores for the numbers, and centred
    owners: np.ndarray  # the column of each column of Z
    flags: tuple[Any, ...]  # the bin that each one marks, or None for a number
    centres: np.ndarray  # of the numbers
    scales: np.ndarray


def join(X: Frame, Y: Frame, columns: Any) -> tuple[Any, dict[Any, str]]:
    """One table, and the kinds that the setting ``columns`` gives. Arrays match by position."""
    named = Y if X.library == "numpy" else X
    by_position = "numpy" in (X.library, Y.library) and len(X.series) == len(Y.series)
    for title, lacking, other in [("Y", Y, X), ("X", X, Y)]:
        if not by_position and (absent := [n for n in other.series if n not in lacking.series]):
            raise ValueError(
                f"{title} lacks the columns {absent}. Drop them from the other table, or add them."
            )
    kinds, joined = kinds_in(named, columns), {}
    for place, name in enumerate(named.series):
        if kinds.get(name) == "ignore":
            joined[name] = Values(np.full(X.n_rows + Y.n_rows, np.nan), "number")
        else:
            halves = (
                own.column(list(own.series)[place] if by_position else name) for own in (X, Y)
            )
            joined[name] = _joined(name, *halves)
    return build(named.library, joined, named.level_names), kinds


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
    if first.nature == "label":
        return Values(values, "label", x.type if repr(x.type) == repr(y.type) else Type())
    values = values.astype(np.float64)
    if first.nature == "number" and any(map(_is_single, known)):  # 0.1 must stay one value.
        values = values.clip(-1e38, 1e38).astype(np.float32).astype(np.float64)
    cell = None if first.nature == "number" else first.type.cell
    return Values(values, first.nature, Type(None, cell, first.type.zone))


def _is_single(column: Values) -> bool:
    values = column.values[column.known()].clip(-1e38, 1e38)
    return bool((values.astype(np.float32) == values).all() and (values % 1).any())


def pool(table: Any, kinds: dict[Any, str]) -> Pooled:
    frame = read(table)
    schema = Schema.of(frame, kinds, masses=False)
    pairs = sorted(zip(schema.columns, schema.align(frame), strict=True), key=_numbers_first)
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
    return Pooled(table, schema, columns, Z, ranks, np.array(owners), marks, centres, scales)


def _numbers_first(pair: Any) -> bool:
    return not pair[0].numeric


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
    return [
        b for b in (commonest if column.given.nature == "label" else [len(counts) - 1]) if counts[b]
    ]
