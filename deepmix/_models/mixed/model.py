"""A fitted mixture of any kind, with categories beside its numbers or with none."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logsumexp

from deepmix._engine.posteriors import softmax
from deepmix._engine.rows import Block, JobFactory, Rows
from deepmix._engine.scoring import Scorer
from deepmix._models.flat.e_step import GaussianJob
from deepmix._models.flat.factors import FactorJob, Factors
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.student import StudentJob, StudentModel, free_model
from deepmix._models.mixed.categories import Categories
from deepmix._threads import single_threaded_blas


def job_of(model: Any, in_float32: bool, output: str) -> JobFactory:
    """The job that gives an ``output`` of a `Scorer`, under any model of numbers."""
    if isinstance(model, FlatModel):
        job = StudentJob if isinstance(model, StudentModel) else GaussianJob
        return partial(job, model, in_float32, output)
    if isinstance(model, Factors):
        return partial(FactorJob, model, output)
    from deepmix._models.deep.e_step import Scoring

    return partial(Scoring, model, in_float32, output, None, None)


@dataclass(frozen=True)
class MixedModel:
    """A deep model's components are its paths."""

    numbers: Any  # a `FlatModel`, `Factors` or `Layers`
    categories: Categories

    @classmethod
    def of(cls, model: Any) -> "MixedModel":
        """A model of numbers alone gets no categories."""
        if isinstance(model, cls):
            return model
        return cls(model, Categories((), np.empty((0, model.weights.size))))

    @property
    def weights(self) -> np.ndarray:
        return self.numbers.weights.ravel()

    def flattened(self) -> "MixedModel":
        """The same density, with a component for each diagonal, scale and symmetry of a path."""
        gaussians = self.numbers.gaussians()
        each = self.categories.probabilities.repeat(gaussians.count // len(self.weights), axis=1)
        weights, means, covariances = gaussians.flatten()
        numbers = free_model(weights, means, covariances, gaussians.dof)
        return MixedModel(numbers, replace(self.categories, probabilities=each))

    def rows(self, coded: np.ndarray, n_jobs: int | None) -> Rows:
        d = coded.shape[1] - len(self.categories.n_levels)
        return Rows(coded[:, :d], allow_nan=True, n_jobs=n_jobs, codes=coded[:, d:])

    def joint(self, rows: Rows) -> np.ndarray:
        """``log p(row, component)``, of shape ``(n, k)``."""
        return self._map(rows, "joint_by_row", self.weights.shape)

    def scores(self, rows: Rows) -> np.ndarray:
        return self._map(rows, "scores", ())

    def posteriors(self, rows: Rows) -> np.ndarray:
        return self._map(rows, "posteriors", self.weights.shape)

    def likelihoods(self, rows: Rows, label_layer: int | None = None) -> np.ndarray:
        """Two logs, summed over the rows: theirs, and theirs with their likeliest labels."""
        return rows.total(partial(_MixedJob, self, False, "likelihoods", label_layer))[0]

    def by_label(self, joint: np.ndarray, layer: int | None) -> np.ndarray:
        """Log-densities ``(k, n)``, summed over the paths through each node of any ``layer``."""
        if layer is None:
            return joint
        sizes = self.numbers.weights.shape
        by_node = np.moveaxis(joint.reshape(*sizes, -1), layer % len(sizes), 0)
        return logsumexp(by_node.reshape(len(by_node), -1, joint.shape[1]), axis=1)

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        """Coded rows, and their components."""
        numbers, components = self.numbers.sample(n, rng)
        return np.column_stack([numbers, self.categories.sample(components, rng)]), components

    def _map(self, rows: Rows, output: str, shape: tuple[int, ...]) -> np.ndarray:
        job: JobFactory = partial(_MixedJob, self, rows.in_float32, output)
        if not self.categories.n_levels and output != "joint_by_row":  # Its own job is quicker.
            job = job_of(self.numbers, rows.in_float32, output)
        with single_threaded_blas():
            return rows.map(job, shape, np.float64)


class _MixedJob(Scorer):
    def __init__(
        self, model: MixedModel, in_float32: bool, output: str, label_layer: int | None = None
    ) -> None:
        self.model, self.label_layer = model, label_layer
        self.job, self.categories = job_of(model.numbers, in_float32, "joint")(), model.categories
        self.output, self.block_rows = output, self.job.block_rows

    def joint(self, block: Block) -> np.ndarray:
        if not self.categories.n_levels:
            return self.job(block)
        return self.job(block) + self.categories.log_likelihoods(block.codes)

    def joint_by_row(self, block: Block) -> np.ndarray:
        return self.joint(block).T

    def likelihoods(self, block: Block) -> tuple[np.ndarray, None]:
        joint = self.model.by_label(self.joint(block), self.label_layer)
        labelled = block.total(joint.max(axis=0))
        return np.array([block.total(softmax(joint, normalise=False)[1]), labelled]), None
