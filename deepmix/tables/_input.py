"""The one reader of what `TableMixture` and the estimators that hold mixtures are fitted to."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepmix._frames import labels_of, note_labels, read_weights, rows_of
from deepmix._frames.reading import Frame, Values, as_frame, computed, read
from deepmix._frames.writing import is_numeric
from deepmix._repeats import Draws, draws_of
from deepmix.mixture.internal import read_numbers, refuse_text_on_dask
from deepmix.tables._coded import Coded, share_in_piles
from deepmix.tables._schema import Schema, comparable, kinds_in


@dataclass(frozen=True)
class Input:
    """The rows of positive weight."""

    X: Any  # an array of numbers, or else the table as it came
    weights: np.ndarray | None
    kept: np.ndarray  # their places among all the rows
    frame: Frame | None  # of a table that needs a schema
    kinds: dict[Any, str]  # of the columns that the user named

    def schema(self, kinds: Any = None) -> Schema | None:
        """A table of numbers and booleans gives arrays back, as a plain mixture of it would."""
        if self.frame is None:
            return None
        schema = Schema.of(self.frame, dict(kinds or {}) | self.kinds, self.weights)
        numeric = not self.kinds and all(
            is_numeric(Values(np.array(column.levels, object), column.nature))
            for column in schema.columns
        )
        return replace(schema, library="numpy") if numeric else schema

    def coded(self, schema: Schema | None, classes: np.ndarray | None = None) -> Coded:
        """Rows of different ``classes`` are never copies."""
        if schema is None or self.frame is None:
            X, d = self.X, self.X.shape[1]
        else:
            X, d = schema.coded(self.frame), schema.d
        draws = draws_of(X if classes is None else np.column_stack([X, classes]), self.weights, d)
        if draws is None or len(draws.origins) < 2:
            return Coded(X, self.weights, np.arange(len(X)), schema)
        return Coded(X[draws.origins], draws.weights, draws.origins, schema)

    def with_masses(self, given: Any, seed: int, least_share: float) -> Coded:
        """Latent rows. Plain numbers get a schema too, with the names and types of what was
        ``given``, if piles hold over ``least_share`` of some column."""
        coded = self.coded(self.schema())
        if coded.schema is None and least_share < 1:
            sample = coded.table(1, seed, 1).block
            if max(map(share_in_piles, sample.X.T)) > least_share:
                table = replace(self, frame=read(rows_of(computed(given), self.kept)))
                coded = table.coded(table.schema())
        if coded.schema is None:
            return coded
        return coded.shaped(warp=False).dequantised(np.random.default_rng(seed))

    def draws(self) -> Draws:
        """For an estimator that reads the table itself."""
        if self.frame is None:
            X, d = np.asarray(self.X, np.float64), None
        else:
            names = [name for name in self.frame.series if self.kinds.get(name) != "ignore"]
            X, d = comparable(list(map(self.frame.column, names)))
        return draws_of(X, self.weights, d) or Draws(np.arange(len(X)), self.weights)


def read_input(estimator: Any, X: Any, sample_weight: Any, as_table: bool = False) -> Input:
    """Record the columns in the estimator. A table needs a schema if the estimator's ``columns``
    name any, or if it holds anything but numbers."""
    if hasattr(X, "__dask_graph__"):
        if not as_table:
            refuse_text_on_dask(X)
        X = X.compute()
    frame, kinds = None, {}
    if as_table or estimator.columns is not None or _has_labels(X):
        frame = read(X)
        kinds = kinds_in(frame, estimator.columns)
        estimator.n_features_in_ = len(frame.series)
        note_labels(estimator, labels_of(X))
    else:
        X = read_numbers(estimator, X, reset=True)
    n_rows = len(X) if frame is None else frame.n_rows
    weights = read_weights(sample_weight, n_rows)
    kept = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    if weights is not None and len(kept) < n_rows:
        X, weights = rows_of(X, kept), weights[kept]
        frame = frame and read(X)
    return Input(X, weights, kept, frame, kinds)


def _has_labels(X: Any) -> bool:
    if as_frame(X) is None:
        array = np.asarray(X)
        if array.ndim != 2 or array.dtype.kind in "biufc":
            return False
    return bool(read(X).not_numbers())
