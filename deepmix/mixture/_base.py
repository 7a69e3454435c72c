"""How every estimator is fitted: through the driver, and all or nothing."""

import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from deepmix._checks import all_or_nothing, check_amount, check_integer, check_jobs
from deepmix._engine import driver
from deepmix._engine.driver import Limits, Run, Steps
from deepmix._engine.progress import Progress
from deepmix._engine.rows import Rows
from deepmix._frames import labels_in
from deepmix._models.covariance.regularise import (
    NAMED_AMOUNTS,
    rescale_constant_columns,
    resolution_of,
)
from deepmix._models.steps import Resumed
from deepmix._models.table import Table
from deepmix._state import Saveable
from deepmix._summary import Summary, profiles_of, summarise
from deepmix._threads import lending_threads, single_threaded_blas
from deepmix.mixture._density import Density
from deepmix.mixture._input import check_enough, note_weights, read_rows

STREAM_HISTORY = 1000  # The iterations that a stream keeps a record of: its last ones.


class Mixture(Saveable, Density):
    """A subclass gives its steps, and moves a model to and from its attributes."""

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
    _optional: ClassVar[tuple[str, ...]] = (*Saveable._optional, "weighted")

    @abstractmethod
    def _steps(self, table: Table, resumed: Resumed | None) -> Any:
        """The `MixtureSteps` that the settings ask for. It changes no attribute."""

    @abstractmethod
    def _resumed(self) -> tuple[Any, Any]:
        """The fitted model and its prior, if the present settings let it train on."""

    @abstractmethod
    def _adopt(self, run: Run, continues_stream: bool) -> None:
        """Set the fitted attributes that are particular to this estimator."""

    @abstractmethod
    def _n_nodes(self) -> int:
        """The size of the widest layer that the settings ask for."""

    @abstractmethod
    def _progress(self) -> Progress:
        """What shows the iterations of a verbose fit."""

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
        with self._training(X, sample_weight, warm, batch=False) as (steps, resumed):
            limits = self._limits()
            run = Run(steps, resumed, limits, self._last_objective()) if warm else None
            progress = self._progress() if self.verbose else Progress()
            run = driver.fit(steps, limits, progress, run)
            self._record(run, continues_stream=False)
        warn_of_trouble(run, labels_in(self))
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

    def _check_settings(self) -> None:
        check_amount("tol", self.tol)
        check_amount("reg_covar", self.reg_covar, self._named_amounts)
        check_integer("max_iter", self.max_iter, 0)
        check_integer("n_init", self.n_init, 1)
        check_jobs(self.n_jobs)

    def _limits(self, deadline: float = np.inf) -> Limits:
        return Limits(int(self.max_iter), self.tol, self.n_init, deadline)

    def _table(self, rows: Rows) -> Table:
        return Table(rows, self._n_nodes(), 0, check_random_state(self.random_state))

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
        return driver.fit(steps, Limits(max_iter=1, tol=0.0))

    def _learn_batch(
        self,
        X: Any,
        sample_weight: Any,
        step_size: float | None,
        adapt: Callable[[Any], Steps] = lambda steps: steps,
    ) -> Run:
        """`partial_fit`, for which a stream's schedule may ``adapt`` the steps."""
        warm = self.__sklearn_is_fitted__()
        with self._training(X, sample_weight, warm, batch=True) as (steps, resumed):
            if warm:
                window = 100 * self._n_nodes() * (self._n_columns() + 1)
                weights = steps.rows.total_weight(), steps.weight_seen
                run = Run(adapt(steps), resumed, self._limits())
                run.learn_batch(float(step_size or driver.default_step_size(*weights, window)))
            else:
                run = self._start_stream(steps)
            self._record(run, continues_stream=warm)
        return run

    @contextmanager
    def _training(
        self, X: Any, sample_weight: Any, warm: bool, batch: bool
    ) -> Iterator[tuple[Any, Any]]:
        """The steps, and the model to resume. A failure changes nothing."""
        with all_or_nothing(self), single_threaded_blas(), lending_threads(self.n_jobs):
            self._check_settings()
            in_stream = warm and batch
            rows = read_rows(self, X, sample_weight, reset=not warm, resident=not in_stream)
            check_enough(rows, 1 if in_stream else max(2, self._n_nodes()))
            if not in_stream:
                note_weights(self, rows.weights)
            resumed = self._resume(rows, in_stream) if warm else None
            yield self._steps(self._table(rows), resumed), resumed and resumed.model

    def _resume(self, rows: Rows, in_stream: bool) -> Resumed:
        """A column that was constant so far gets the spread that these rows show."""
        model, prior = self._resumed()
        known = hasattr(self, "_resolution")  # A model that was given its parameters has none.
        resolution = self._resolution if known else resolution_of(model.gaussians())
        resumed = Resumed(model, prior, resolution, self._weight_seen if in_stream else 0.0)
        if resolution.all():
            return resumed
        X = rows.sample(20_000, np.random.default_rng(0)).X
        if (rescaling := rescale_constant_columns(model.gaussians(), resolution, X)) is None:
            return resumed
        resumed = resumed._replace(resolution=rescaling.resolution)
        return self._rescaled(resumed, rescaling.factors, rescaling.shifts)

    def _rescaled(self, resumed: Resumed, factors: np.ndarray, shifts: np.ndarray) -> Resumed:
        """The model of ``factors * x + shifts``, where this estimator can give it."""
        return resumed

    def _record(self, run: Run, continues_stream: bool) -> None:
        steps: Any = run.steps
        self._adopt(run, continues_stream)
        self._resolution, self._weight_seen = steps.regulariser.resolution, steps.weight_seen
        self.converged_ = run.converged
        self.n_iter_ = len(run.iterations) + (self.n_iter_ if continues_stream else 0)


def warn_of_trouble(run: Any, names: Any) -> None:
    """Of a run that was cut short, unless by its deadline; and of a collapse."""
    limits = run.limits
    if not run.converged and limits.max_iter > 0 and time.perf_counter() <= limits.deadline:
        warnings.warn(
            f"EM did not converge in max_iter={limits.max_iter} iterations. Raise max_iter or "
            "tol, or use fewer components.",
            ConvergenceWarning,
            stacklevel=3,
        )
    for collapse in run.steps.collapse(run.model, names):
        warnings.warn(collapse.message, ConvergenceWarning, stacklevel=3)
