"""Rows to fit, with what many fits to them can share: a sample, and the starts from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deepmix._engine.rows import Block, Rows
from deepmix._models.covariance.regularise import column_resolution
from deepmix._models.covariance.types import CovarianceType
from deepmix._models.mixed.categories import CategoryPrior, indicators
from deepmix._models.start.sample import Sample, Start, one_hot, sample_size
from deepmix._models.start.starts import Starts

_MAX_INDICATORS = 200  # the commonest levels, which starts look at


@dataclass(frozen=True, eq=False)
class Table:
    rows: Rows
    k: int  # the most components that it serves
    seed: int  # of its sample and its starts
    rng: np.random.RandomState  # for what a fit draws itself
    n_levels: tuple[int, ...] | None = None  # of the categories, if a schema coded the rows
    names: Any = ()  # of the columns, for messages
    prior: CategoryPrior | None = None  # of the categories, if other tables share it

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        weights: np.ndarray | None,
        k: int,
        seed: int,
        n_jobs: int | None,
        n_levels: tuple[int, ...] | None = None,
        prior: CategoryPrior | None = None,
    ) -> "Table":
        """From rows in memory, which are coded if there are ``n_levels``."""
        d = X.shape[1] - len(n_levels or ())
        codes = X[:, d:] if n_levels else None
        rows = Rows(X[:, :d], weights, allow_nan=True, n_jobs=n_jobs, codes=codes)
        return cls(rows, k, seed, np.random.RandomState(seed), n_levels, prior=prior)

    def part(self, chosen: np.ndarray) -> "Table":
        """Some of its rows, which must be in memory."""
        rows = self.rows
        X, weights, codes = (
            a if a is None else a[chosen] for a in (rows.X, rows.weights, rows.codes)
        )
        return self._like(X, weights, codes)

    def sampled(self) -> "Table":
        """Its sample as a table, or itself if that has all its rows."""
        block = self.block
        whole = len(block.X) == self.n_rows
        return self if whole else self._like(block.X, block.weights, block.codes)

    def of_columns(self, kept: np.ndarray) -> "Table":
        if kept.all():
            return self
        rows, rng = self.rows.of_columns(kept), np.random.RandomState(self.seed)
        return replace(self, rows=rows, rng=rng, names=())

    @cached_property
    def n_rows(self) -> int:
        return self.rows.n_positive()

    @cached_property
    def weight(self) -> float:
        return self.rows.total_weight()

    @cached_property
    def block(self) -> Block:
        size = sample_size(self.k, self.rows.n_features)
        return self.rows.sample(size, self.seed)

    @cached_property
    def resolution(self) -> np.ndarray:
        return column_resolution(self.block.X)

    @cached_property
    def sample(self) -> Sample:
        """That of coded rows keeps those with NaN, so that it matches their codes."""
        if self.n_levels is None:
            return Sample.of(self.block, self.k)
        X, weights = self.block.X.copy(), self.block.weights
        X[:, np.isnan(X).all(axis=0)] = 0.0
        return Sample(X, np.ones(len(X)) if weights is None else weights)

    @property
    def sample_rows(self) -> Rows:
        return Rows(self.sample.X, allow_nan=True, codes=self.block.codes)

    @cached_property
    def levels(self) -> Any:
        """The sample's indicators."""
        return indicators(self.block.codes, self.n_levels or ())

    @cached_property
    def category_prior(self) -> CategoryPrior:
        counts = self.sample.weights @ self.levels
        return self.prior or CategoryPrior.of(counts, self.n_levels or (), self.rows.row_weight)

    @cached_property
    def starts(self) -> Starts:
        plain = Starts(self.sample, self.resolution, np.random.default_rng(self.seed))
        return _StartsWithLevels(plain, self.levels) if self.n_levels else plain

    def start(self, labels: np.ndarray, k: int) -> Start:
        return Start(self.sample, one_hot(labels, k))

    def _like(self, X: Any, weights: Any, codes: Any) -> "Table":
        rows = Rows(X, weights, allow_nan=True, n_jobs=self.rows.n_jobs, codes=codes)
        return replace(self, rows=rows, rng=np.random.RandomState(self.seed))


class _StartsWithLevels(Starts):
    """The default start reads the numbers alone, since every indicator has a valley. The others
    read the levels too, unscaled, so that a rare one counts for little."""

    def __init__(self, plain: Starts, levels: Any) -> None:
        common = np.argsort(-(plain.weights @ levels), kind="stable")[:_MAX_INDICATORS]
        flags = levels[:, common].toarray()
        self.plain, self.weights, self.rng = plain, plain.weights, plain.rng
        self.Z = np.column_stack([plain.Z, flags - np.average(flags, 0, plain.weights)])
        self.resolution = np.zeros(self.Z.shape[1])  # No part of these columns is Gaussian.

    def default(self, k: int, kind: CovarianceType, labels: Any = None) -> np.ndarray:
        return self.plain.thorough(k, kind) if self.plain.resolution.any() else self.k_means(k)

    thorough = default
