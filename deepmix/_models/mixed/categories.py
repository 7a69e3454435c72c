"""Categorical variables that are independent given the component, as steps on the EM driver.

A *coded* row holds its numbers, and then one code for each variable: the place of its level, or -1
if that is missing. Each variable's last level stands for any that training did not see.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from deepmix._engine.driver import Expected, Sizes, Steps
from deepmix._engine.moments import Additive
from deepmix._engine.rows import Block, Evidence, JobFactory, Rows
from deepmix._engine.scoring import Scorer


def indicators(codes: np.ndarray, n_levels: tuple[int, ...]) -> sparse.csr_array:
    """Codes ``(n, n_variables)`` as a column for each level of each variable."""
    known = codes >= 0
    places = (codes + np.cumsum([0, *n_levels[:-1]]))[known].astype(np.intp)
    ends = np.append(0, np.cumsum(known.sum(axis=1)))
    return sparse.csr_array((np.ones(len(places)), places, ends), (len(codes), sum(n_levels)))


@dataclass(frozen=True)
class Categories:
    n_levels: tuple[int, ...]
    probabilities: np.ndarray  # (sum(n_levels), k)

    def of_variable(self, variable: int) -> np.ndarray:
        start = sum(self.n_levels[:variable])
        return self.probabilities[start : start + self.n_levels[variable]]

    def log_likelihoods(self, codes: np.ndarray) -> np.ndarray:
        """Of shape ``(k, n)``."""
        if not self.n_levels:
            return np.zeros((self.probabilities.shape[1], len(codes)))
        return (indicators(codes, self.n_levels) @ np.log(self.probabilities)).T

    def sample(self, components: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        """Codes of known levels."""
        codes = np.empty((len(components), len(self.n_levels)))
        for variable in range(len(self.n_levels)):
            edges = np.cumsum(self.of_variable(variable)[:-1], axis=0)
            # With each component's edges after the last one's, one search serves all.
            edges = edges / edges[-1] + np.arange(edges.shape[1])
            draws = components + (1 - 1e-9) * rng.uniform(size=len(components))
            codes[:, variable] = np.searchsorted(edges.T.ravel(), draws, "right") % len(edges)
        return codes

    def n_parameters(self) -> int:
        return self.probabilities.shape[1] * sum(count - 2 for count in self.n_levels)


@dataclass(frozen=True)
class CategoryPrior:
    """A Dirichlet prior, which lends each component a few rows with the whole table's shares."""

    n_levels: tuple[int, ...]
    lent: np.ndarray  # (sum(n_levels),)

    @classmethod
    def of(cls, codes: np.ndarray, n_levels: tuple[int, ...], row_weight: float) -> "CategoryPrior":
        counts = indicators(codes, n_levels).sum(axis=0) + 0.5
        shares = _normalised(counts[:, None], n_levels)[:, 0]
        rows = np.maximum(1.0, np.array(n_levels) / 4)  # Many levels need more rows to be known.
        return cls(n_levels, row_weight * shares * np.repeat(rows, n_levels))

    def most_probable(self, counts: np.ndarray) -> Categories:
        return Categories(self.n_levels, _normalised(counts + self.lent[:, None], self.n_levels))

    def penalty(self, categories: Categories) -> float:
        typical = _normalised(self.lent[:, None], self.n_levels)
        return float(self.lent @ np.log(typical / categories.probabilities).sum(axis=1))


def _normalised(counts: np.ndarray, n_levels: tuple[int, ...]) -> np.ndarray:
    totals = np.add.reduceat(counts, np.cumsum([0, *n_levels[:-1]]), axis=0)
    return counts / np.repeat(totals, n_levels, axis=0)


def split_block(block: Block, n_variables: int) -> tuple[Block, np.ndarray]:
    """The block's numbers, and its codes."""
    d = block.X.shape[1] - n_variables
    return block._replace(X=np.ascontiguousarray(block.X[:, :d])), block.X[:, d:]


class CodedScorer(Scorer):
    """``make_job`` gives the joint log-densities of the numbers."""

    def __init__(self, make_job: JobFactory, categories: Categories, output: str) -> None:
        self.job, self.categories, self.output = make_job(), categories, output
        self.block_rows = self.job.block_rows

    def joint(self, block: Block) -> np.ndarray:
        numbers, codes = split_block(block, len(self.categories.n_levels))
        return self.job(numbers) + self.categories.log_likelihoods(codes)

    def joint_by_row(self, block: Block) -> np.ndarray:
        return self.joint(block).T


@dataclass(frozen=True)
class _Sums(Additive):
    of_numbers: Any
    counts: np.ndarray  # (sum(n_levels), k)


class _CodedExpectation:
    def __init__(self, make_job: JobFactory, categories: Categories) -> None:
        self.job, self.categories = make_job(), categories
        self.block_rows = min(
            self.job.block_rows, max(256, 2**20 // categories.probabilities.shape[1])
        )

    def __call__(self, block: Block) -> tuple[_Sums, None]:
        numbers, codes = split_block(block, len(self.categories.n_levels))
        levels = indicators(codes, self.categories.n_levels)
        log_likelihoods = (levels @ np.log(self.categories.probabilities)).T
        evidence = Evidence(log_likelihoods, np.zeros(log_likelihoods.shape))
        statistics, _ = self.job(numbers._replace(evidence=evidence))
        weights = evidence.posteriors * (1.0 if block.weights is None else block.weights)
        return _Sums(statistics, levels.T @ weights.T), None


class CodedRows(Rows):
    """The numbers of coded rows. An E-step over them takes in the ``categories``, and leaves the
    expected ``counts`` of the levels behind, so no model needs a second E-step."""

    categories: Categories
    counts: np.ndarray

    def __init__(self, coded: Rows, n_variables: int) -> None:
        numbers = coded.X[:, : coded.n_features - n_variables]
        super().__init__(numbers, coded.weights, allow_nan=True, n_jobs=coded.n_jobs)
        self.coded = coded

    def total(
        self, make_job: JobFactory, carried: Any = None, progress: bool = False
    ) -> tuple[Any, Any]:
        sums, _ = self.coded.total(partial(_CodedExpectation, make_job, self.categories))
        self.counts = sums.counts
        return sums.of_numbers, None


class CodedModel(NamedTuple):
    numbers: Any  # the model of any other `Steps`
    categories: Categories

    @property
    def weights(self) -> np.ndarray:
        return self.numbers.weights.ravel()


@dataclass
class CategorySteps(Steps[CodedModel]):
    """Adds categories to the steps of a flat or a deep mixture."""

    rows: CodedRows
    inner: Steps  # on the same rows
    prior: CategoryPrior
    table: Any  # the `CodedTable`, for starts

    def __post_init__(self) -> None:
        self.settling = self.inner.settling

    def start(self) -> CodedModel:
        return self._uninformed(self.inner.start())

    def expect(self, model: CodedModel, carried: Any = None) -> Expected:
        self.rows.categories = model.categories
        expected = self.inner.expect(model.numbers)
        penalty = self.prior.penalty(model.categories) / self.rows.total_weight()
        return Expected(_Sums(expected.statistics, self.rows.counts), expected.objective - penalty)

    def maximise(self, model: CodedModel, statistics: _Sums, step_size: float) -> CodedModel:
        numbers = self.inner.maximise(model.numbers, statistics.of_numbers, step_size)
        return CodedModel(numbers, self.prior.most_probable(statistics.counts))

    def stages(self, model: CodedModel) -> list[Sizes]:
        return self.inner.stages(model.numbers)

    def grow(self, model: CodedModel, sizes: Sizes) -> CodedModel | None:
        grown = self.inner.grow(model.numbers, sizes)
        return None if grown is None else self._uninformed(grown)

    def retreat(self, model: CodedModel, earlier: CodedModel) -> CodedModel | None:
        safe = self.inner.retreat(model.numbers, earlier.numbers)
        return None if safe is None else model._replace(numbers=safe)

    def inner_run(self, run: Any) -> Any:
        """The run as the model of the numbers saw it."""
        return replace(run, steps=self.inner, model=run.model.numbers)

    def _uninformed(self, numbers: Any) -> CodedModel:
        """New components all have the table's shares, until the next M-step."""
        counts = np.zeros((len(self.prior.lent), numbers.weights.size))
        return CodedModel(numbers, self.prior.most_probable(counts))
