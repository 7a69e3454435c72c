"""Categorical variables that are independent given the component, and their part in an E-step.

A *coded* row holds its numbers, and then one code for each variable: the place of its level, or -1
if that is missing. Each variable's last level stands for any that training did not see.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from deepmix._engine.moments import Additive
from deepmix._engine.rows import Block, JobFactory, Rows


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
    def of(
        cls, counts: np.ndarray, n_levels: tuple[int, ...], row_weight: float
    ) -> "CategoryPrior":
        """From the weight of each level in the table."""
        counts = counts / row_weight + 0.5
        shares = normalised(counts[:, None], n_levels)[:, 0]
        rows = np.maximum(1.0, np.array(n_levels) / 4)  # Many levels need more rows to be known.
        return cls(n_levels, row_weight * shares * np.repeat(rows, n_levels))

    def most_probable(self, counts: np.ndarray) -> Categories:
        return Categories(self.n_levels, normalised(counts + self.lent[:, None], self.n_levels))

    def penalty(self, categories: Categories) -> float:
        typical = normalised(self.lent[:, None], self.n_levels)
        return float(self.lent @ np.log(typical / categories.probabilities).sum(axis=1))


def normalised(counts: np.ndarray, n_levels: tuple[int, ...]) -> np.ndarray:
    totals = np.add.reduceat(counts, np.cumsum([0, *n_levels[:-1]]), axis=0)
    return counts / np.repeat(totals, n_levels, axis=0)


def expected_sums(
    rows: Rows, make_job: JobFactory, categories: Categories | None, carried: Any = None
) -> tuple[Any, np.ndarray | None, Any]:
    """One pass of an E-step: its statistics, the counts of the levels, and what it carries on.

    With categories, the job's ``given(block, evidence)`` takes their log-likelihoods ``(k, n)``,
    and gives its statistics and the rows' weighted posteriors.
    """
    if categories is None:
        statistics, carried = rows.total(make_job, carried)
        return statistics, None, carried
    sums, _ = rows.total(partial(_WithCategories, make_job, categories))
    return sums.of_numbers, sums.level_counts, None


@dataclass(frozen=True)
class Sums(Additive):
    of_numbers: Any
    level_counts: np.ndarray  # (sum(n_levels), k)


class _WithCategories:
    def __init__(self, make_job: JobFactory, categories: Categories) -> None:
        self.job: Any = make_job()
        self.n_levels, self.logs = categories.n_levels, np.log(categories.probabilities)
        self.block_rows = min(self.job.block_rows, max(256, 2**20 // self.logs.shape[1]))

    def __call__(self, block: Block) -> tuple[Sums, None]:
        levels = indicators(block.codes, self.n_levels)
        statistics, posteriors = self.job.given(block, (levels @ self.logs).T)
        return Sums(statistics, levels.T @ posteriors.T), None
