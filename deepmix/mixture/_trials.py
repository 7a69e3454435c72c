"""Many fits to one table: rows that are checked once, shared starts, and runs that can pause."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from deepmix.mixture._base import Mixture
from deepmix.mixture._covariance.regularise import column_resolution
from deepmix.mixture._engine.driver import Run
from deepmix.mixture._engine.moments import Moments, weighted_moments
from deepmix.mixture._engine.posteriors import softmax
from deepmix.mixture._engine.progress import Progress
from deepmix.mixture._engine.rows import Block, JobFactory, Rows
from deepmix.mixture._flat.factor_steps import FactorSteps
from deepmix.mixture._flat.factors import FactorJob
from deepmix.mixture._flat.model import FlatModel, free_type
from deepmix.mixture._flat.steps import Given
from deepmix.mixture._flat.student import StudentModel
from deepmix.mixture._gaussian import GaussianMixture
from deepmix.mixture._input import check_enough, read_rows
from deepmix.mixture._start.mending import best_partition
from deepmix.mixture._start.partition import k_means, sample_size, without_gaps
from deepmix.mixture._student import StudentMixture


class Likelihoods(NamedTuple):
    """Logs, summed over a table."""

    rows: float
    labelled: float  # of the rows together with their likeliest labels


class Table:
    """Rows for mixtures of up to ``k`` components, with a sample ``X`` of them that has no NaN.

    The ``reader`` gives ``n_jobs``, and records the columns.
    """

    def __init__(self, reader: Any, X: Any, weights: Any, k: int, seed: int) -> None:
        GaussianMixture(n_jobs=reader.n_jobs)._check_settings()
        self.given, self.rng = (X, weights), np.random.RandomState(seed)
        self.rows = rows = read_rows(reader, X, weights, reset=True, resident=True)
        self.weight, self.n_rows = check_enough(rows, 1), rows.n_positive()
        self.names = getattr(reader, "feature_names_in_", None)
        sample = rows.sample(sample_size(k, rows.n_features), np.random.default_rng(seed))
        self.resolution = column_resolution(sample.X)
        self.X, self.weights = without_gaps(sample, k)

    def partition(self, k: int) -> np.ndarray:
        """Labels of the sample: those from which a mixture would start by itself."""
        kind = free_type(diagonal=False)
        return best_partition(self.X, self.weights, k, self.resolution, kind, self._generator())

    def k_means(self, Z: np.ndarray, k: int) -> np.ndarray:
        """Labels of the sample, from these coordinates of it."""
        return k_means(Z, self.weights, k, self._generator())

    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.rng.randint(2**31))


class Start:
    """The shares ``(k, n)`` of each row of a table's sample that the components begin with."""

    def __init__(self, table: Table, shares: np.ndarray) -> None:
        self.table, self.shares = table, shares * table.weights
        self._moments: dict[bool, Moments] = {}

    def moments(self, diagonal: bool) -> Moments:
        if diagonal not in self._moments:
            self._moments[diagonal] = weighted_moments(self.table.X, self.shares, diagonal)
        return self._moments[diagonal]


class Trial:
    """A Gaussian, Student-t or factor mixture under EM. It takes over an unfitted estimator.

    If ``rounded``, each column's variances include that of rounding to its resolution. No component
    can then gain by sitting on one value of a count or an indicator.
    """

    def __init__(self, estimator: Any, start: Start, rounded: bool) -> None:
        self.estimator, self.table = estimator, (table := start.table)
        estimator.n_features_in_, estimator._weight_seen = table.rows.n_features, table.weight
        if table.names is not None:
            estimator.feature_names_in_ = table.names
        seed, estimator.random_state = estimator.random_state, table.rng  # Seeding anew is slow.
        steps = estimator._em_steps(table.rows, None)
        estimator.random_state, kind = seed, steps.starter.kind
        if rounded:
            steps.regulariser = replace(steps.regulariser, rounding=1.0)
        plain = steps.starter._components(start.moments(kind.diagonal), None, Given())
        if isinstance(steps, FactorSteps):
            model = steps._around(plain, table.X, start.shares)
        else:
            model, steps._may_escape = steps.from_gaussians(plain), False
        steps.starter = None  # It holds a copy of the sample, and a search holds many trials.
        self.run: Any = Run(steps, model)

    @property
    def finished(self) -> bool:
        return bool(self.run.converged) or len(self.run.iterations) >= self.estimator.max_iter

    def advance(self, n_iter: int) -> None:
        """So many more iterations, or fewer if it converges."""
        if not self.finished:
            until = min(len(self.run.iterations) + n_iter, self.estimator.max_iter)
            self.run.fit(until, self.estimator.tol, Progress())
            self.estimator._record(self.run, continues_stream=False)

    def n_parameters(self) -> int:
        return int(self.run.model.n_parameters())

    def likelihoods(self, table: Table) -> Likelihoods:
        return Likelihoods(*table.rows.total(partial(_Totals, self._job()))[0])

    def shares(self) -> np.ndarray:
        """The posteriors ``(k, n)`` of the table's sample."""
        job, shape = self._job("posteriors"), self.run.model.weights.shape
        return Rows(self.table.X).map(job, shape, np.float64).T

    def _job(self, output: str = "joint") -> JobFactory:
        if isinstance(self.run.steps, FactorSteps):
            return partial(FactorJob, self.run.model, output)
        return partial(self.run.steps.job, self.run.model, False, output)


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
    if not isinstance(estimator, Mixture):
        return ""
    if isinstance(estimator, StudentMixture) and (heavy := estimator.dof_[:, None] < 1).any():
        # Such tails narrow the peak too, and can put it on repeated rows whatever the variances.
        model = estimator._components()
        peaks = model.variances() * model.dof[:, None] / len(table.resolution)
        if (heavy & (peaks < table.resolution**2 / 50)).any():
            return "A Student-t component is a spike on repeated rows. Use Gaussian components."
    return " ".join(c.message for c in estimator._collapse(table.rows.row_weight))


def mixture_of(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, dof: float) -> Any:
    """A fitted mixture of full covariances: Student-t, or Gaussian if ``dof`` is infinite."""
    model = FlatModel.of(free_type(diagonal=False), weights, means, covariances)
    if math.isinf(dof):
        return GaussianMixture._from(model)
    return StudentMixture._from(StudentModel.around(model, np.full(len(weights), dof)))
