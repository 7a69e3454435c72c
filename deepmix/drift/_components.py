"""One mixture of both tables, and what its components are on each side of a split."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from deepmix._engine.driver import Limits
from deepmix._frames import note_labels
from deepmix._models.mixed.model import MixedModel
from deepmix._models.table import Table
from deepmix.drift._evidence import Splits
from deepmix.drift._pooled import Pooled
from deepmix.mixture import GaussianMixture
from deepmix.mixture.internal import (
    estimator_around,
    estimator_of,
    model_of,
    n_components_of,
    resume,
    run_whole,
    without_numbers,
)
from deepmix.tables.internal import Coded, table_mixture_of

_MAX_FITTED = 20_000  # rows
_MAX_FULL = 64  # columns, past which covariances are diagonal


def default_mixture(pooled: Pooled) -> GaussianMixture:
    """A rough fit is enough: the test is exact whatever its mixture."""
    k = int(np.clip(np.sqrt(len(pooled.Z)) / 5, 1, 8))
    kind = "full" if len(pooled.centres) <= _MAX_FULL else "diag"
    start = "kmeans" if is_plain(pooled) else "auto"
    return GaussianMixture(k, covariance_type=kind, init_params=start, tol=0.01, max_iter=20)


def is_plain(pooled: Pooled) -> bool:
    """Whether it is all numbers, with no nulls."""
    numbers = all(column.nature == "number" for column in pooled.schema.columns)
    return numbers and pooled.Z.shape[1] == len(pooled.centres) == len(pooled.schema.columns)


def fit(pooled: Pooled, template: Any, in_y: np.ndarray, seed: int) -> tuple[np.ndarray, Any]:
    """The posteriors of each row. And unless the table is plain, a `TableMixture` of each half,
    which is one step of EM from that of both."""
    chosen = np.random.default_rng(seed).permutation(len(in_y))[:_MAX_FITTED]
    if not is_plain(pooled):
        return _fit_table(pooled, template, in_y, chosen, seed)
    rows, k = pooled.Z[chosen].astype(np.float64), n_components_of(template)
    run = run_whole(template, Table.of(rows, None, k, seed, template.n_jobs))
    return estimator_of(template, run).predict_proba(pooled.Z).astype(np.float32), None


def _fit_table(pooled: Pooled, template: Any, in_y: np.ndarray, chosen: Any, seed: int) -> Any:
    def estimator(run: Any) -> Any:
        return table_mixture_of(schema, MixedModel.of(run.model), estimator_of(template, run), seed)

    schema, settings = pooled.schema, (n_components_of(template), seed, template.n_jobs)
    template = template if schema.numbers else without_numbers(template)
    rows = schema.encode(pooled.values)
    coded = Coded(rows, None, np.arange(len(rows)), schema).dequantised(np.random.default_rng(seed))
    run = run_whole(template, coded.part(chosen).table(*settings))
    both, categories = estimator(run), MixedModel.of(run.model).categories
    # The other table counts as one row, so that no component is left with none.
    weights = (np.where(own, 1, 1 / (~own).sum()) for own in (~in_y, in_y))
    tables = (replace(coded, weights=own).table(*settings) for own in weights)
    runs = (resume(both.estimator_, table, Limits(1, 0), categories) for table in tables)
    posteriors = both.predict_proba(schema.table(pooled.values))
    return posteriors.astype(np.float32), tuple(map(estimator, runs))


def sides(Z: np.ndarray, posteriors: np.ndarray, splits: Splits) -> list[list[Any]]:
    """For each split, the Gaussians of its two sides: the moments of Z under the posteriors."""
    (n, d), kind = Z.shape, "full" if Z.shape[1] <= _MAX_FULL else "diag"

    def squares(rows: np.ndarray) -> np.ndarray:
        return rows[:, :, None] * rows[:, None] if kind == "full" else rows**2

    def mixture(own: np.ndarray) -> GaussianMixture:
        weights = own[:, 0].clip(0) + whole[:, 0] / n
        lent = own + whole / whole[:, :1]  # Each component has one row of both tables.
        _, means, seconds = np.split(lent / lent[:, :1], [1, 1 + d], axis=1)
        covariances = seconds.reshape(squares(means).shape) - squares(means)
        covariances += 1e-6 * (np.eye(d) if kind == "full" else 1)
        return GaussianMixture.from_parameters(weights / weights.sum(), means, covariances, kind)

    def moments(part: slice, members: np.ndarray) -> np.ndarray:
        rows = Z[part].astype(np.float64, order="C")
        powers = np.column_stack([np.ones(len(rows)), rows, squares(rows).reshape(len(rows), -1)])
        members = np.vstack([members, np.ones_like(members[0])])
        shares = members[:, None] * (posteriors[part].T.astype(np.float64, order="C") + 1e-12)
        return (shares.reshape(-1, len(rows)) @ powers).reshape(*shares.shape[:2], -1)

    *of_y, whole = reduce(np.add, splits.map(moments))
    return [[mixture(whole - own), mixture(own)] for own in of_y]


def in_units(model: Any, pooled: Pooled) -> Any:
    model = estimator_around(model_of(model).rescaled(pooled.scales, pooled.centres))
    note_labels(model, pooled.schema.names * pooled.schema.named)
    return model
