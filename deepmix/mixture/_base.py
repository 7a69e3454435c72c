"""How every estimator is fitted: through the driver, and all or nothing."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_amount, check_integer
from deepmix._engine import driver
from deepmix._engine.driver import Limits, Run, Steps
from deepmix._engine.progress import Progress
from deepmix._engine.rows import Rows
from deepmix._models.covariance.collapse import Collapse, warn_of
from deepmix._models.covariance.regularise import (
    NAMED_AMOUNTS,
    rescale_constant_columns,
    resolution_of,
)
from deepmix._state import Saveable
from deepmix._threads import single_threaded_blas
from deepmix.mixture._density import Density
from deepmix.mixture._input import check_enough, read_rows
from deepmix.mixture._summary import Summary, profiles_of, summarise

STREAM_HISTORY = 1000  # The iterations that a stream keeps a record of: its last ones.


class Mixture(Saveable, Density):
    """A subclass gives its `Steps`, moves a model to and from its attributes, and scores blocks."""

    tol: float
    reg_covar: float | str
    max_iter: int
    n_init: int
    warm_start: bool
    converged_: bool
    n_iter_: int
    _weight_seen: float  # the total weight of the rows trained on
    _resolution: np.ndarray  # the least difference between two values of each column
    _named_amounts: ClassVar[tuple[str, ...]] = NAMED_AMOUNTS  # that reg_covar takes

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
    def _n_nodes(self) -> int:
        """The size of the widest layer that the settings ask for."""

    @abstractmethod
    def _progress(self) -> Progress:
        """What shows the iterations of a verbose fit."""

    @abstractmethod
    def _collapse(self, row_weight: float = 1.0) -> list[Collapse]:
        """What to warn of, if the rows do not determine some component."""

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
        self._warn(steps.rows.row_weight)
        return self

    def _warn(self, row_weight: float, out_of_time: bool = False) -> None:
        if not self.converged_ and self.max_iter > 0 and not out_of_time:
            warnings.warn(
                f"EM did not converge in max_iter={self.max_iter} iterations. Raise max_iter or "
                "tol, or use fewer components.",
                ConvergenceWarning,
                stacklevel=3,
            )
        warn_of(self._collapse(row_weight))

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

    def summary(self) -> Summary:
        """A short table of the fit.

        Returns
        -------
        Summary
            Text: the settings, the size of the model, how EM ended, and each component in the
            columns that tell the components apart. A deep model goes layer by layer.
        """
        check_is_fitted(self)
        heading = [
            repr(self),
            f"{self._n_columns():,} columns, {self._n_parameters():,} parameters",
        ]
        if getattr(self, "n_iter_", 0):
            ending = "converged" if self.converged_ else "not converged"
            heading[-1] += (
                f", {self._weight_seen:,.0f} rows; {ending} after {self.n_iter_} iterations"
            )
            heading.append(self._objective_line())
        return self._summary(heading)

    def _summary(self, heading: list[str]) -> Summary:
        gaussians = self.__deepmix_gaussians__()
        return summarise(heading, gaussians.weights, profiles_of(gaussians), dof=gaussians.dof)

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"_steps": "_resolution"}  # since release 0.1
        super().__setstate__({renamed.get(name, name): value for name, value in state.items()})

    def _check_settings(self) -> None:
        check_amount("tol", self.tol)
        check_amount("reg_covar", self.reg_covar, self._named_amounts)
        check_integer("max_iter", self.max_iter, 0)
        check_integer("n_init", self.n_init, 1)
        if self.n_jobs is not None and (
            not isinstance(self.n_jobs, int | np.integer) or self.n_jobs == 0
        ):
            raise ValueError(f"n_jobs must be None or an integer but 0; got {self.n_jobs!r}.")

    def _objective_line(self) -> str:
        return f"penalised log-likelihood: {self._objective():.4f} nats a row"

    def _objective(self) -> float:
        """That of the last iteration."""
        return self.lower_bound_

    def _last_objective(self) -> float:
        """What the first iteration of a warm fit is compared with."""
        return -np.inf

    def _start_stream(self, steps: Any) -> Run:
        """Fit the first batch."""
        return driver.fit(steps, Limits(max_iter=1, tol=0.0), Progress())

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
                run = self._start_stream(steps)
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
            if warm:
                resumed = self._meet_columns(rows, resumed)
            yield self._em_steps(rows, resumed), resumed, weight

    def _meet_columns(self, rows: Rows, resumed: Any) -> Any:
        """Give a column that was constant so far the spread that it now shows."""
        if not hasattr(self, "_resolution"):
            self._resolution = resolution_of(self.__deepmix_gaussians__())
        if self._resolution.all():
            return resumed
        X = rows.sample(20_000, np.random.default_rng(0)).X
        rescaling = rescale_constant_columns(self.__deepmix_gaussians__(), self._resolution, X)
        if rescaling is None:
            return resumed
        self._resolution = rescaling.resolution
        return self._rescaled(resumed, rescaling.factors, rescaling.shifts)

    def _rescaled(self, resumed: Any, factors: np.ndarray, shifts: np.ndarray) -> Any:
        """The model of ``factors * x + shifts``, where this estimator can give it."""
        return resumed

    def _record(self, run: Run, continues_stream: bool) -> None:
        self._adopt(run, continues_stream)
        self.converged_ = run.converged
        self.n_iter_ = len(run.iterations) + (self.n_iter_ if continues_stream else 0)
