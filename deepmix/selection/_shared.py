"""What the estimators that hold mixtures have in common: their copies, and their saved fields."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from deepmix._frames import like, rows_of
from deepmix._frames.reading import as_frame, computed
from deepmix._models.mixed.model import MixedModel
from deepmix._state import Fields, Saveable, check_columns, require
from deepmix.mixture.internal import TEMPLATES, estimator_around, read_numbers
from deepmix.tables import TableMixture
from deepmix.tables.internal import Input, Schema, read_input, table_mixture_of

_MAX_COPIES = 10_000_000  # rows


class Holder(Saveable, BaseEstimator):
    """An estimator of rows that holds fitted mixtures."""

    columns: Any
    n_jobs: int | None

    def __sklearn_tags__(self) -> Any:
        tags, given = super().__sklearn_tags__(), getattr(self, "estimator", None)
        tags.input_tags.allow_nan = given is None or get_tags(given).input_tags.allow_nan
        return tags

    def _read_training(self, X: Any, sample_weight: Any) -> Input:
        """A pipeline may choose its columns by name, so a frame stays one for it."""
        density = getattr(self, "estimator", None)
        given = read_input(self, X, sample_weight, as_table=isinstance(density, TableMixture))
        if isinstance(density, Pipeline) and as_frame(X) is not None and given.frame is None:
            return replace(given, X=like(rows_of(X, given.kept), given.X))
        return given

    def _read_numbers(self, X: Any) -> np.ndarray:
        """The rows in memory. The mixtures check their values."""
        return read_numbers(self, computed(X), reset=False)

    def _estimator_of(self, mixture: MixedModel, schema: Schema | None, seed: Any) -> Any:
        """A fitted estimator around a flat model."""
        estimator = estimator_around(mixture.numbers, self.n_jobs)
        if schema is None:
            return estimator
        return table_mixture_of(schema, mixture, estimator, seed, self.columns)

    def _copy_for(self, given: Input, estimator: Any, seed: Any) -> Any:
        """An unfitted copy of a density estimator, which can read this input."""
        copy = seeded(estimator, seed, self.n_jobs)
        if given.frame is not None and isinstance(copy, TEMPLATES):
            copy = TableMixture(copy, warp=False, random_state=copy.random_state)
        if self.columns is None:
            return copy
        if "columns" not in copy.get_params(deep=False):
            raise ValueError(
                f"columns cannot be passed on to a {type(copy).__name__}. Leave it out, or give a "
                "Gaussian, Student-t, factor or deep mixture as the estimator."
            )
        return copy.set_params(columns=dict(copy.columns or {}) | given.kinds)


def as_it_came(density: Any, X: Any, rows: np.ndarray) -> Any:
    """The numbers of ``X`` for a fitted density, as a frame again if that was fitted to one."""
    return like(X, rows) if hasattr(density, "feature_names_in_") else rows


def seeded(estimator: Any, random_state: Any, n_jobs: int | None) -> Any:
    """An unfitted copy. It and its steps take this seed and these threads, unless they name any."""
    able = hasattr(estimator, "get_params") and hasattr(estimator, "score_samples")
    if isinstance(estimator, type) or not able:
        raise ValueError(
            f"{estimator!r} is not a density estimator: it needs get_params, fit and "
            "score_samples. Give one such as GaussianMixture(3)."
        )
    copy, shared = clone(estimator), {"random_state": random_state, "n_jobs": n_jobs}
    for name, value in copy.get_params(deep=isinstance(copy, Pipeline)).items():
        if value is None and (setting := name.split("__")[-1]) in shared:
            copy.set_params(**{name: shared[setting]})
    return copy


def fit_to(estimator: Any, X: Any, weights: np.ndarray | None) -> Any:
    """An estimator that takes no ``sample_weight`` gets whole weights as copies of the rows."""
    if weights is None:
        return estimator.fit(X)
    if has_fit_parameter(estimator, "sample_weight"):
        return estimator.fit(X, sample_weight=weights)
    if (weights % 1).any() or weights.sum() > _MAX_COPIES:
        raise ValueError(
            f"A {type(estimator).__name__} takes no sample_weight, so the weights must be whole "
            f"numbers of at most {_MAX_COPIES:,} in all. Round them, or give a mixture of ours."
        )
    return estimator.fit(rows_of(X, np.repeat(np.arange(len(weights)), weights.astype(np.intp))))


def check_held(fields: Fields, models: Any) -> None:
    """The saved columns, and that each model is a fitted density over them."""
    d = check_columns(fields)
    require(
        all(hasattr(m, "sample") and getattr(m, "n_features_in_", None) == d for m in models),
        f"Each model that it holds must be a fitted mixture of {d} columns",
    )
