"""What all estimators share: fitting through the driver, and the methods built on scoring."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_amount, check_integer
from deepmix._gaussians import Gaussians
from deepmix._state import Saveable
from deepmix._threads import single_threaded_blas
from deepmix.mixture._engine import driver
from deepmix.mixture._engine.driver import Limits, Run, Steps
from deepmix.mixture._engine.progress import Progress
from deepmix.mixture._engine.rows import JobFactory, Rows, Summed
from deepmix.mixture._input import check_enough, read_rows

MAX_SAMPLE_VALUES = 2**30
STREAM_HISTORY = 1000  # The iterations that a stream keeps a record of: its last ones.


class Mixture(
    Saveable, ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseEstimator, ABC
):
    """A subclass gives its `Steps`, moves a model to and from its attributes, and scores blocks."""

    tol: float
    reg_covar: float | str
    max_iter: int
    n_init: int
    warm_start: bool
    n_jobs: int | None
    random_state: Any
    verbose: int
    converged_: bool
    n_iter_: int
    _weight_seen: float  # the total weight of the rows trained on
    _resolution: np.ndarray  # the least gap between two values of each column

    _allow_nan = False

    @abstractmethod
    def __deepmix_gaussians__(self) -> Gaussians: ...

    @abstractmethod
    def _em_steps(self, rows: Rows, resumed: Any) -> Steps:
        """EM on these rows, from scratch or from the ``resumed`` model."""

    @abstractmethod
    def _resumed(self) -> Any:
        """The fitted model, if the present settings let it train on."""

    @abstractmethod
    def _adopt(self, run: Run, continues_stream: bool) -> None:
        """Set the fitted attributes, but for ``converged_`` and ``n_iter_``."""

    @abstractmethod
    def _job(self, rows: Rows, output: str) -> JobFactory:
        """The job that gives a block's "scores", "posteriors" or "labels"."""

    @abstractmethod
    def _sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def _n_parameters(self) -> int: ...

    @abstractmethod
    def _n_nodes(self) -> int:
        """The size of the widest layer that the settings ask for."""

    @abstractmethod
    def _progress(self) -> Progress:
        """What shows the iterations of a verbose fit."""

    @abstractmethod
    def _warn_of_collapse(self) -> None: ...

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit by EM. A fit that fails or is interrupted leaves the earlier model whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, a DataFrame, a memory map, or a Dask array or DataFrame.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice.

        Returns
        -------
        self
        """
        warm = bool(self.warm_start) and self.__sklearn_is_fitted__()
        with self._training(X, sample_weight, warm, batch=False) as (steps, resumed, _):
            run = Run(steps, resumed, self._last_objective()) if warm else None
            limits = Limits(self.max_iter, self.tol, self.n_init)
            progress = self._progress() if self.verbose else Progress()
            self._record(driver.fit(steps, limits, progress, run), continues_stream=False)
        if not self.converged_ and self.max_iter > 0:
            warnings.warn(
                f"EM did not converge in max_iter={self.max_iter} iterations. Raise max_iter or "
                "tol, or use fewer components.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self._warn_of_collapse()
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, step_size: float | None = None
    ) -> Self:
        """Take one iteration of stepwise EM on a batch. The first batch also starts the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            A batch. Batches should be in random order.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice.
        step_size : float in (0, 1], optional
            The batch's share against the model so far; 1 is a plain EM iteration. By default it
            falls as the batch's share of all rows seen, to the power 0.6.

        Returns
        -------
        self
        """
        if step_size is not None and not (isinstance(step_size, Real) and 0 < step_size <= 1):
            raise ValueError(f"step_size must be above 0 and at most 1; got {step_size!r}.")
        self._learn_batch(X, sample_weight, step_size)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and label the same rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
            The most probable label of each row.
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            In nats. A row with NaN has the density of its other values.
        """
        return self._map(X, "scores", (), np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The weights of the mean.

        Returns
        -------
        float
            In nats a row. Higher is better.
        """
        total, weight = self._total(X, "scores", sample_weight)
        return total / weight

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each label.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
        """
        check_is_fitted(self)
        return self._map(X, "posteriors", (self._n_features_out,), np.float64)

    def transform(self, X: Any) -> np.ndarray:
        """The posteriors of `predict_proba`, as features.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
        """
        return self.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._map(X, "labels", (), np.intp)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows from the model, in random order.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, RandomState or None
            None uses the estimator's own.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        check_integer("n_samples", n_samples, 1)
        if n_samples > (limit := MAX_SAMPLE_VALUES // self._n_columns()):
            raise ValueError(
                f"n_samples is limited to {limit:,} for {self._n_columns()} columns; got "
                f"{n_samples:,}. Draw several batches, each with its own random_state."
            )
        seed = self.random_state if random_state is None else random_state
        return self._sample(n_samples, check_random_state(seed))

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Usually the training rows.

        Returns
        -------
        float
            ``n_parameters * log(n_samples) - 2 * log_likelihood``. Lower is better.
        """
        total, n = self._total(X, "scores")
        return float(self._n_parameters() * np.log(n) - 2 * total)

    def aic(self, X: Any) -> float:
        """The Akaike information criterion.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Usually the training rows.

        Returns
        -------
        float
            ``2 * n_parameters - 2 * log_likelihood``. Lower is better.
        """
        return -2 * self._total(X, "scores")[0] + 2 * self._n_parameters()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allow_nan
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"_steps": "_resolution"}  # since release 0.1
        super().__setstate__({renamed.get(name, name): value for name, value in state.items()})

    def _check_settings(self) -> None:
        check_amount("tol", self.tol)
        check_amount("reg_covar", self.reg_covar, auto=True)
        check_integer("max_iter", self.max_iter, 0)
        check_integer("n_init", self.n_init, 1)
        if self.n_jobs is not None and (
            not isinstance(self.n_jobs, int | np.integer) or self.n_jobs == 0
        ):
            raise ValueError(f"n_jobs must be None or an integer but 0; got {self.n_jobs!r}.")

    def _n_columns(self) -> int:
        return self.n_features_in_

    def _last_objective(self) -> float:
        """What the first iteration of a warm fit is compared with."""
        return -np.inf

    def _first_iterations(self) -> int:
        """The iterations that a stream spends on its first batch."""
        return 1

    def _learn_batch(
        self,
        X: Any,
        sample_weight: Any,
        step_size: float | None,
        adapt: Callable[[Any], Steps] = lambda steps: steps,
    ) -> Run:
        """`partial_fit`, for which a stream's schedule may ``adapt`` the steps."""
        warm = self.__sklearn_is_fitted__()
        with self._training(X, sample_weight, warm, batch=True) as (steps, resumed, weight):
            if warm:
                window = 100 * self._n_nodes() * (self._n_columns() + 1)
                default = driver.default_step_size(weight, self._weight_seen, window)
                run = Run(adapt(steps), resumed)
                run.learn_batch(float(step_size or default))
            else:
                run = driver.fit(steps, Limits(self._first_iterations(), tol=0.0), Progress())
            self._record(run, continues_stream=warm)
        return run

    @contextmanager
    def _training(
        self, X: Any, sample_weight: Any, warm: bool, batch: bool
    ) -> Iterator[tuple[Steps, Any, float]]:
        """The steps, the model to resume, and the rows' weight. A failure changes nothing."""
        with all_or_nothing(self), single_threaded_blas():
            self._check_settings()
            in_stream, resumed = warm and batch, self._resumed() if warm else None
            rows = read_rows(self, X, sample_weight, reset=not warm, resident=not in_stream)
            weight = check_enough(rows, 1 if in_stream else max(2, self._n_nodes()))
            self._weight_seen = weight + (self._weight_seen if in_stream else 0.0)
            yield self._em_steps(rows, resumed), resumed, weight

    def _record(self, run: Run, continues_stream: bool) -> None:
        self._adopt(run, continues_stream)
        self.converged_ = run.converged
        self.n_iter_ = len(run.iterations) + (self.n_iter_ if continues_stream else 0)

    def _rows(self, X: Any, weights: Any = None) -> Rows:
        check_is_fitted(self)
        return read_rows(self, X, weights, reset=False, resident=False)

    def _map(
        self, X: Any, output: str, shape: tuple[int, ...], dtype: type, **options: Any
    ) -> np.ndarray:
        rows = self._rows(X)
        with single_threaded_blas():
            return rows.map(self._job(rows, output, **options), shape, dtype, bool(self.verbose))

    def _total(self, X: Any, output: str, weights: Any = None) -> tuple[float, float]:
        """The weighted sum of an output that is one number a row, and the sum of the weights."""
        rows = self._rows(X, weights)
        weight = check_enough(rows, 1)
        with single_threaded_blas():
            summed = partial(Summed, self._job(rows, output))
            return rows.total(summed, progress=bool(self.verbose))[0], weight
