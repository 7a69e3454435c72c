"""Many fits to one table: rows that are checked once, shared starts, and runs that can pause."""

from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.driver import Limits, Run, fit
from deepmix._engine.posteriors import softmax
from deepmix._engine.progress import Progress
from deepmix._engine.rows import Block, JobFactory, Rows
from deepmix._models.covariance.regularise import column_resolution
from deepmix._models.flat.model import FlatModel, free_type
from deepmix._models.flat.student import StudentModel
from deepmix._models.start.sample import Sample, Start, sample_size
from deepmix._models.start.starts import Starts
from deepmix.mixture._base import Mixture
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._input import check_enough, read_rows
from deepmix.mixture._student import StudentMixture


class Likelihoods(NamedTuple):
    """Logs, summed over a table."""

    rows: float
    labelled: float  # of the rows together with their likeliest labels


class Table:
    """Rows for mixtures of up to ``k`` components, with a ``block`` of them in memory.

    The ``reader`` gives ``n_jobs``, and records the columns.
    """

    def __init__(self, reader: Any, X: Any, weights: Any, k: int, seed: int) -> None:
        GaussianMixture(n_jobs=reader.n_jobs)._check_settings()
        self.given, self.k, self.seed = (X, weights), k, seed
        self.rows = rows = read_rows(reader, X, weights, reset=True, resident=True)
        self.weight, self.n_rows = check_enough(rows, 1), rows.n_positive()
        self.names = getattr(reader, "feature_names_in_", None)
        self.block = rows.sample(sample_size(k, rows.n_features), np.random.default_rng(seed))
        self.resolution = column_resolution(self.block.X)
        self.rng = np.random.RandomState(seed)

    @property
    def size(self) -> float:
        """The rows that the weights stand for, which are never fewer than there are."""
        return self.weight / self.rows.row_weight

    def like(self, X: Any, weights: Any) -> "Table":
        """Some of its rows, or of its columns."""
        return Table(GaussianMixture(n_jobs=self.rows.n_jobs), X, weights, self.k, self.seed)

    @cached_property
    def sample(self) -> Sample:
        return Sample.of(self.block, self.k)

    @cached_property
    def starts(self) -> Starts:
        return Starts(self.sample, self.resolution, np.random.default_rng(self.seed))


class Trial:
    """A Gaussian, Student-t or factor mixture under EM. It takes over an unfitted estimator.

    That gives it `FlatMixture._begin`, `_record`, `_job_of` and `_n_parameters`.
    """

    def __init__(self, estimator: Any, table: Table, start: Start) -> None:
        self.estimator = estimator
        self.run: Run = estimator._begin(table, start)

    @property
    def finished(self) -> bool:
        return self.run.converged or len(self.run.iterations) >= self.estimator.max_iter

    def advance(self, n_iter: int) -> None:
        """So many more iterations, or fewer if it converges."""
        if not self.finished:
            until = min(len(self.run.iterations) + n_iter, self.estimator.max_iter)
            self.run.fit(until, self.estimator.tol, Progress())
            self.estimator._record(self.run, continues_stream=False)

    def recent_gain(self) -> float:
        """In nats a row, over the later half of the iterations."""
        iterations = self.run.iterations
        return abs(iterations[-1].objective - iterations[(len(iterations) - 1) // 2].objective)

    def n_parameters(self) -> int:
        return int(self.estimator._n_parameters())

    def likelihoods(self, table: Table) -> Likelihoods:
        return Likelihoods(*table.rows.total(partial(_Totals, self._job("joint")))[0])

    def posteriors(self, X: np.ndarray) -> np.ndarray:
        """Of shape ``(k, n)``."""
        shape = self.run.model.weights.shape
        return Rows(X, allow_nan=True).map(self._job("posteriors"), shape, np.float64).T

    def _job(self, output: str) -> JobFactory:
        return self.estimator._job_of(self.run.model, False, output)


class _Totals:
    """Both of a block's `Likelihoods`, from one pass."""

    def __init__(self, make_job: JobFactory) -> None:
        self.job = make_job()
        self.block_rows = self.job.block_rows

    def __call__(self, block: Block) -> tuple[np.ndarray, None]:
        joint = self.job(block)
        labelled = block.total(joint.max(axis=0))
        return np.array([block.total(softmax(joint, normalise=False)[1]), labelled]), None


def collapse_of(estimator: Any, table: Table) -> str:
    """Why the rows leave some component undetermined, if they do."""
    estimator = getattr(estimator, "estimator", estimator)  # the numbers of a `CodedMixture`
    if not isinstance(estimator, Mixture):
        return ""
    if isinstance(estimator, StudentMixture) and (heavy := estimator.dof_[:, None] < 1).any():
        # Such tails narrow the peak too, and can put it on repeated rows whatever the variances.
        model, resolution = estimator._components(), estimator._resolution
        peaks = model.variances() * model.dof[:, None] / len(resolution)
        if (heavy & (peaks < resolution**2 / 50)).any():
            return "A Student-t component is a spike on repeated rows. Use Gaussian components."
    return " ".join(c.message for c in estimator._collapse(table.rows.row_weight))


def mixture_of(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, dof: Any) -> Any:
    """A fitted mixture, full or diagonal: Student-t, or Gaussian if ``dof`` is infinite."""
    model = FlatModel.of(free_type(covariances.ndim == 2), weights, means, covariances)
    if np.isinf(dof).all():
        return GaussianMixture._from(model)
    return StudentMixture._from(StudentModel.around(model, np.full(len(weights), dof)))


def refit(model: Any, X: np.ndarray, counts: np.ndarray, tol: float) -> tuple[Any, np.ndarray]:
    """A copy that has gone on to the optimum for repeated rows, and its posteriors of those."""
    again = copy(model)
    again.tol, again.n_jobs = tol, 1
    rows = Rows(X, counts, allow_nan=True)
    block = Block(X, counts, not np.isnan(X).any(), None)
    again._weight_seen = rows.total_weight()
    resumed = again._resumed()
    steps = again._steps_of(rows, block, None, resumed)
    steps.may_escape = False  # Another optimum would not be the same clustering.
    run = Run(steps, resumed)
    run.fit(10 * again.max_iter, tol, Progress())
    again._record(run, continues_stream=False)
    _refuse_collapse(again)
    job = again._job_of(run.model, False, "posteriors")
    return again, rows.map(job, again.weights_.shape, np.float64)


def fit_quietly(model: Any, X: np.ndarray) -> Any:
    """`fit`, for threads, which cannot catch warnings. A collapse is an error."""
    with model._training(X, None, False, False) as (steps, _, _):
        limits = Limits(model.max_iter, model.tol, model.n_init)
        model._record(fit(steps, limits, Progress()), continues_stream=False)
    _refuse_collapse(model)
    return model


def _refuse_collapse(model: Any) -> None:
    if collapses := model._collapse():
        raise ValueError(collapses[0].message)
