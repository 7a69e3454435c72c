"""Any of the mixtures, with categories beside its numbers. It works on coded rows."""

import math
import time
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from deepmix._engine import driver
from deepmix._engine.driver import Limits, Run
from deepmix._engine.progress import Progress
from deepmix._engine.rows import JobFactory, Rows
from deepmix._models.covariance.types import CovarianceType
from deepmix._models.mixed.categories import (
    Categories,
    CategoryPrior,
    CategorySteps,
    CodedModel,
    CodedRows,
    CodedScorer,
    indicators,
    split_block,
)
from deepmix._models.start.sample import Sample, Start, one_hot
from deepmix._models.start.starts import Starts
from deepmix._threads import single_threaded_blas
from deepmix.mixture._deep_gaussian import DeepGaussianMixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._trials import Table

_MAX_INDICATORS = 200  # the commonest levels, which starts look at


class CodedTable(Table):
    """Its sample keeps the rows with NaN, since a point mass is one."""

    def __init__(
        self,
        X: np.ndarray,
        weights: Any,
        n_levels: tuple[int, ...],
        k: int,
        seed: int,
        n_jobs: Any,
        prior: CategoryPrior | None = None,
    ) -> None:
        self._given_prior = prior
        self.n_levels, self.d = n_levels, X.shape[1] - len(n_levels)
        super().__init__(GaussianMixture(n_jobs=n_jobs), X, weights, k, seed)

    def like(self, X: np.ndarray, weights: Any) -> "CodedTable":
        return CodedTable(X, weights, self.n_levels, self.k, self.seed, self.rows.n_jobs)

    @cached_property
    def sample(self) -> Sample:
        X, weights = self.block.X.copy(), self.block.weights
        X[:, np.isnan(X).all(axis=0)] = 0.0
        return Sample(X, np.ones(len(X)) if weights is None else weights)

    @cached_property
    def numbers(self) -> Sample:
        return Sample(np.ascontiguousarray(self.sample.X[:, : self.d]), self.sample.weights)

    @cached_property
    def levels(self) -> Any:
        return indicators(self.sample.X[:, self.d :], self.n_levels)

    @cached_property
    def prior(self) -> CategoryPrior:
        codes = self.sample.X[:, self.d :]
        return self._given_prior or CategoryPrior.of(codes, self.n_levels, self.rows.row_weight)

    @cached_property
    def starts(self) -> Starts:
        rng = np.random.default_rng(self.seed)
        plain = Starts(self.numbers, self.resolution[: self.d], rng)
        return _CodedStarts(plain, self.levels) if self.n_levels else plain


class _CodedStarts(Starts):
    """The default start reads the numbers alone, since every indicator has a valley. The others
    read the levels too, unscaled, so that a rare one counts for little."""

    def __init__(self, plain: Starts, levels: Any) -> None:
        common = np.argsort(-levels.sum(axis=0), kind="stable")[:_MAX_INDICATORS]
        flags = levels[:, common].toarray()
        self.plain, self.weights, self.rng = plain, plain.weights, plain.rng
        self.Z = np.column_stack([plain.Z, flags - flags.mean(axis=0)])
        self.resolution = np.zeros(self.Z.shape[1])  # No part of these columns is Gaussian.

    def default(self, k: int, kind: CovarianceType) -> np.ndarray:
        return self.plain.default(k, kind) if self.plain.resolution.any() else self.k_means(k)


def n_components_of(estimator: Any) -> int:
    """Those that its settings ask for, which must be sound. A deep model's are its paths."""
    estimator._check_settings()
    is_deep = isinstance(estimator, DeepGaussianMixture)
    return math.prod(estimator._sizes()) if is_deep else int(estimator.n_components)


class _FlatSteps(CategorySteps):
    inner: Any

    def start(self) -> CodedModel:
        """Clusters may show in the numbers or in the categories, so the first start tries both."""
        starter, starts = self.inner.starter, self.table.starts
        partitions = [starts.restart(starter.k, starter.kind, starter.n_partitions)]
        if not starter.n_partitions:
            partitions.append(starts.k_means(starter.k))
        starter.n_partitions += 1
        posteriors = (one_hot(labels, starter.k) for labels in partitions)
        runs = [Run(self, self.from_start(Start(self.table.sample, each))) for each in posteriors]
        for run in runs:
            run.fit(5, 0.0, Progress())
        return max(runs, key=lambda run: run.objective).model

    def from_start(self, start: Start) -> CodedModel:
        return self.around(self.inner.from_start(start.of_columns(self.table.numbers)), start)

    def around(self, numbers: Any, start: Start) -> CodedModel:
        counts = self.table.levels.T @ (start.posteriors * self.table.sample.weights).T
        return CodedModel(numbers, self.prior.most_probable(counts))


class CodedMixture:
    """``estimator`` models the numbers. With no numbers, rows have one column of zeros."""

    categories: Categories

    def __init__(self, estimator: Any, n_levels: tuple[int, ...]) -> None:
        self.estimator, self.n_levels = estimator, n_levels

    @classmethod
    def of(cls, estimator: Any, categories: Categories | None = None) -> Self:
        """From fitted parts."""
        categories = categories or Categories((), np.empty((0, estimator.weights_.size)))
        model = cls(estimator, categories.n_levels)
        model.categories = categories
        return model

    @staticmethod
    def without_numbers(k: int, **settings: Any) -> GaussianMixture:
        """An estimator that gives a column of zeros the density 1."""
        held: Any = {"means_init": np.zeros((k, 1)), "precisions_init": np.full(k, 2 * np.pi)}
        fixed = ("means", "covariances")
        return GaussianMixture(k, covariance_type="spherical", fixed=fixed, **held, **settings)

    @classmethod
    def like_without_numbers(cls, estimator: Any) -> GaussianMixture:
        """One with as many components as this estimator has paths."""
        names = "tol", "max_iter", "n_init", "random_state", "n_jobs"
        return cls.without_numbers(
            n_components_of(estimator), **{name: getattr(estimator, name) for name in names}
        )

    max_iter = property(lambda self: self.estimator.max_iter)
    tol = property(lambda self: self.estimator.tol)
    converged_ = property(lambda self: self.estimator.converged_)

    def fit(self, X: np.ndarray, sample_weight: Any = None, deadline: float = np.inf) -> Self:
        """With the estimator's own settings. ``deadline`` is by ``time.perf_counter``."""
        estimator, d = self.estimator, X.shape[1] - len(self.n_levels)
        with estimator._training(X[:, :d], sample_weight, False, False) as (steps, _, _):
            if self.n_levels:
                seed = int(check_random_state(estimator.random_state).randint(2**31))
                settings = self.n_levels, estimator._n_nodes(), seed, estimator.n_jobs
                steps = self._with_categories(steps, CodedTable(X, sample_weight, *settings))
            limits = Limits(estimator.max_iter, estimator.tol, estimator.n_init, deadline)
            self._record(driver.fit(steps, limits, Progress()), continues_stream=False)
        estimator._warn(steps.rows.row_weight, out_of_time=time.perf_counter() > deadline)
        return self

    def train_on(self, table: CodedTable, n_iter: int) -> Self:
        """So many more iterations, on other rows."""
        X, weights = table.given
        with self.estimator._training(X[:, : table.d], weights, True, False) as (steps, model, _):
            if self.n_levels:
                steps, model = (
                    self._with_categories(steps, table),
                    CodedModel(model, self.categories),
                )
            run = Run(steps, model)
            run.fit(n_iter, 0.0, Progress())
            self._record(run, continues_stream=False)
        return self

    def joint(self, X: np.ndarray) -> np.ndarray:
        """``log p(row, component)``, of shape ``(n, k)``. A deep model's components are paths."""
        return self._map(X, "joint_by_row")

    def score_samples(self, X: np.ndarray) -> np.ndarray:
        return self._map(X, "scores")

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self._map(X, "posteriors")

    def aic(self, X: np.ndarray) -> float:
        return float(2 * self._n_parameters() - 2 * self.score_samples(X).sum())

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        numbers, components = self._by_component()._sample(n, rng)
        return np.column_stack([numbers, self.categories.sample(components, rng)]), components

    @property
    def _deep(self) -> bool:
        return isinstance(self.estimator, DeepGaussianMixture)

    def _by_component(self) -> Any:
        return copy(self.estimator).set_params(label_layer=None) if self._deep else self.estimator

    def _with_categories(self, inner: Any, table: CodedTable) -> CategorySteps:
        rows = inner.rows = CodedRows(table.rows, len(self.n_levels))
        own_start = self._deep or inner.starter.method != "auto"
        return (CategorySteps if own_start else _FlatSteps)(rows, inner, table.prior, table)

    def _map(self, X: np.ndarray, output: str) -> np.ndarray:
        rows = Rows(X, allow_nan=True, n_jobs=self.estimator.n_jobs)
        job = partial(
            CodedScorer, self._by_component()._job(rows, "joint"), self.categories, output
        )
        shape = () if output == "scores" else (self.estimator.weights_.size,)
        with single_threaded_blas():
            return rows.map(job, shape, np.float64)  # type: ignore[no-any-return]

    # What a `Trial` calls, as on a flat mixture.

    def _begin(self, table: CodedTable, start: Start) -> Run:
        numbers = copy(table)
        numbers.resolution = table.resolution[: table.d]
        numbers.block = split_block(table.block, len(self.n_levels))[0]
        if not self.n_levels:
            return self.estimator._begin(numbers, start)  # type: ignore[no-any-return]
        rows = numbers.rows = CodedRows(table.rows, len(self.n_levels))
        run = self.estimator._begin(numbers, start.of_columns(table.numbers))
        steps = _FlatSteps(rows, run.steps, table.prior, table)
        return Run(steps, steps.around(run.model, start))

    def _record(self, run: Any, continues_stream: bool) -> None:
        self.estimator._record(run.steps.inner_run(run) if self.n_levels else run, continues_stream)
        self.categories = (run.model if self.n_levels else self.of(self.estimator)).categories

    def _job_of(self, model: Any, in_float32: bool, output: str) -> JobFactory:
        if not self.n_levels:
            return self.estimator._job_of(model, in_float32, output)  # type: ignore[no-any-return]
        of_numbers = self.estimator._job_of(model.numbers, in_float32, "joint")
        return partial(CodedScorer, of_numbers, model.categories, output)

    def _n_parameters(self) -> int:
        return int(self.estimator._n_parameters() + self.categories.n_parameters())
