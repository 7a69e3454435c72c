"""What all estimators share: input, the methods built on scoring, and stepwise EM's step size."""

import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from deepmix._checks import all_or_nothing, check_amount, check_integer
from deepmix._state import Saveable
from deepmix._threads import single_threaded_blas
from deepmix.mixture._rows import Block, Plan, Rows


class Mixture(
    Saveable, ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityMixin, BaseEstimator, ABC
):
    tol: float
    reg_covar: float | str
    max_iter: int
    n_init: int
    warm_start: bool
    n_jobs: int | None
    random_state: Any
    verbose: int
    converged_: bool
    _weight_seen: float  # the total weight of the rows trained on
    _steps: np.ndarray  # the resolution of each column

    _allow_nan = False

    @abstractmethod
    def _fit(self, rows: Rows, warm: bool) -> None: ...

    @abstractmethod
    def _step(self, rows: Rows, warm: bool, step: float) -> None: ...

    @abstractmethod
    def _plan(self, rows: Rows, output: str) -> Plan:
        """A plan for "scores", "posteriors" or "labels"."""

    @abstractmethod
    def _sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def _n_parameters(self) -> int: ...

    @abstractmethod
    def _n_nodes(self) -> int:
        """The size of the widest layer that the settings ask for."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit by EM. A fit that fails or is interrupted leaves the earlier model whole.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            An array, DataFrame, memory map or Dask array.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of 2 counts as the row twice.
        """
        with all_or_nothing(self), single_threaded_blas():
            self._check_settings()
            warm = bool(self.warm_start) and self.__sklearn_is_fitted__()
            rows = self._rows(X, sample_weight, reset=not warm, resident=True)
            self._weight_seen = self._check_enough(rows, max(2, self._n_nodes()))
            self._fit(rows, warm)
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
        """Take one step of stepwise EM on a batch. The first batch also starts the model.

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
        """
        if step_size is not None and not (isinstance(step_size, Real) and 0 < step_size <= 1):
            raise ValueError(f"step_size must be above 0 and at most 1; got {step_size!r}.")
        warm = self.__sklearn_is_fitted__()
        with self._batch(X, sample_weight, warm) as (rows, weight):
            if step_size is None:
                share = weight / self._weight_seen
                # However small the batches, average over enough rows to estimate every node.
                window = 100 * self._n_nodes() * (rows.n_features + 1)
                step_size = max(share, min(share**0.6, weight / window))
            self._step(rows, warm, float(step_size))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the label of each row."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row, of shape (n_samples,)."""
        return self._map(X, "scores", (), np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows, weighted by ``sample_weight``."""
        total, weight = self._log_likelihood(X, sample_weight)
        return total / weight

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior of each label, of shape (n_samples, n_labels)."""
        check_is_fitted(self)
        return self._map(X, "posteriors", (self._n_features_out,), np.float64)

    def transform(self, X: Any) -> np.ndarray:
        """The posteriors of ``predict_proba``, as features."""
        return self.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row, of shape (n_samples,)."""
        return self._map(X, "labels", (), np.intp)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows, in random order, and their labels. None uses the estimator's own seed."""
        check_is_fitted(self)
        check_integer("n_samples", n_samples, 1)
        seed = self.random_state if random_state is None else random_state
        return self._sample(n_samples, check_random_state(seed))

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on X. Lower is better."""
        total, n = self._log_likelihood(X)
        return float(self._n_parameters() * np.log(n) - 2 * total)

    def aic(self, X: Any) -> float:
        """The Akaike information criterion on X. Lower is better."""
        return -2 * self._log_likelihood(X)[0] + 2 * self._n_parameters()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "weights_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allow_nan
        return tags

    def _check_settings(self) -> None:
        check_amount("tol", self.tol)
        check_amount("reg_covar", self.reg_covar, auto=True)
        check_integer("max_iter", self.max_iter, 0)
        check_integer("n_init", self.n_init, 1)
        if self.n_jobs is not None and (
            not isinstance(self.n_jobs, int | np.integer) or self.n_jobs == 0
        ):
            raise ValueError(f"n_jobs must be None or an integer but 0; got {self.n_jobs!r}.")

    @abstractmethod
    def _warn_of_collapse(self) -> None: ...

    def _rows(
        self, X: Any, weights: Any = None, *, reset: bool = False, resident: bool = False
    ) -> Rows:
        dask = sys.modules.get("dask.array")
        if dask is not None and isinstance(X, dask.Array):
            from deepmix.mixture._dask import DaskRows, with_sizes

            if X.ndim != 2 or X.dtype.kind not in "biuf" or 0 in X.shape:
                raise ValueError(
                    f"X must be a 2-D array of real numbers with rows and columns; got shape "
                    f"{X.shape} and dtype {X.dtype}."
                )
            X = with_sizes(X) if np.isnan(X.shape[1]) else X
            validate_data(self, X, reset=reset, skip_check_array=True)
            return DaskRows(X, weights, allow_nan=self._allow_nan, resident=resident)
        X = validate_data(self, X, reset=reset, dtype="numeric", ensure_all_finite=False)
        if X.dtype.kind not in "biufO":
            raise ValueError(f"X must hold numbers, not {X.dtype}. Convert it first.")
        if isinstance(weights, Real):
            weights = np.broadcast_to(float(weights), len(X))
        elif weights is not None:
            weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
            if weights.shape != (len(X),):
                raise ValueError(f"sample_weight must have shape ({len(X)},); got {weights.shape}.")
        return Rows(X, weights, allow_nan=self._allow_nan, n_jobs=self.n_jobs)

    @contextmanager
    def _batch(self, X: Any, sample_weight: Any, warm: bool) -> Iterator[tuple[Rows, float]]:
        """The checked rows of one step, and their weight. A step that fails changes nothing."""
        with all_or_nothing(self), single_threaded_blas():
            self._check_settings()
            rows = self._rows(X, sample_weight, reset=not warm, resident=not warm)
            weight = self._check_enough(rows, 1 if warm else max(2, self._n_nodes()))
            self._weight_seen = weight + (self._weight_seen if warm else 0.0)
            yield rows, weight

    def _check_enough(self, rows: Rows, least: int) -> float:
        """The total weight, once there are ``least`` rows of positive weight."""
        n = rows.n_positive()
        if n == 0 and rows.n_rows:
            raise ValueError("sample_weight is zero or negative for every row; one must be above.")
        if n < least:
            raise ValueError(
                f"X has {n} sample(s), and this model needs at least {least}: no fewer rows than "
                "components. Give more rows, or use a smaller model."
            )
        return rows.total_weight()

    def _map(
        self, X: Any, output: str, shape: tuple[int, ...], dtype: type, **options: Any
    ) -> np.ndarray:
        check_is_fitted(self)
        rows = self._rows(X)
        with single_threaded_blas():
            return rows.map(self._plan(rows, output, **options), shape, dtype, bool(self.verbose))

    def _log_likelihood(self, X: Any, weights: Any = None) -> tuple[float, float]:
        check_is_fitted(self)
        rows = self._rows(X, weights)
        weight = self._check_enough(rows, 1)
        with single_threaded_blas():
            plan = partial(_Summed.of, self._plan(rows, "scores"))
            return rows.total(plan, progress=bool(self.verbose))[0], weight


@dataclass
class _Summed:
    """Adds up a job's scores block by block, with no array of them."""

    job: Any
    block_rows: int

    @classmethod
    def of(cls, plan: Plan) -> "_Summed":
        job = plan()
        return cls(job, job.block_rows)

    def __call__(self, block: Block) -> tuple[float, None]:
        return block.total(self.job(block)), None
