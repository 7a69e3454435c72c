"""Categorical variables, each of which depends on the component and on at most one *parent*.

A *coded* row holds its numbers, and then one code for each variable: the place of its level, or -1
if that is missing. Each variable's last level stands for any that training did not see.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from deepmix._engine.moments import Additive
from deepmix._engine.rows import Block, JobFactory, Rows
from deepmix._spans import batches


def indicators(codes: np.ndarray, n_levels: Any) -> sparse.csr_array:
    """Codes ``(n, n_variables)`` as a column for each level of each variable."""
    n, m = codes.shape
    places = np.maximum(codes, 0).astype(np.intp, order="C") + np.cumsum([0, *n_levels])[:-1]
    known = (codes >= 0).astype(np.float64, order="C")  # A missing one stores a zero.
    ends = m * np.arange(n + 1)
    return sparse.csr_array((known.ravel(), places.ravel(), ends), (n, sum(n_levels)))


@dataclass(frozen=True)
class Categories:
    """The variables form a tree, whose root is the parent -1 and has one level."""

    n_levels: tuple[int, ...]
    probabilities: np.ndarray  # (_, k): by variable, then by its parent's level, then by its own
    parents: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        vars(self)["parents"] = self.parents or (-1,) * len(self.n_levels)

    @cached_property
    def order(self) -> list[int]:
        """The variables, each after its parent."""
        order = [-1]
        for parent in order:
            order += np.flatnonzero(np.equal(self.parents, parent)).tolist()
        return order[1:]

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many probabilities each variable has in a component."""
        return np.array([*self.n_levels, 1])[list(self.parents)] * np.array(self.n_levels, int)

    def table(self, variable: int) -> np.ndarray:
        """Of shape ``(k, the parent's levels, its own)``."""
        own = self.probabilities[self.sizes[:variable].sum() :][: self.sizes[variable]]
        return own.T.reshape(own.shape[1], -1, self.n_levels[variable])

    def indicators(self, codes: np.ndarray) -> sparse.csr_array:
        """A column for each probability. A variable whose parent is missing is left out."""
        (children, parents), pairs = self._links, codes.astype(np.intp)
        own, above = pairs[:, children], pairs[:, parents]
        widths = np.array(self.n_levels, np.intp)[children]
        pairs[:, children] = np.where((own < 0) | (above < 0), -1, above * widths + own)
        return indicators(pairs, self.sizes)

    def from_counts(self, counts: np.ndarray) -> Self:
        lengths = np.repeat(self.n_levels, self.sizes // self.n_levels)
        totals = np.add.reduceat(counts, np.cumsum(lengths) - lengths, axis=0)
        return replace(self, probabilities=counts / np.repeat(totals, lengths, axis=0))

    def log_likelihoods(self, codes: np.ndarray) -> np.ndarray:
        """Of shape ``(k, n)``. Missing variables are summed out."""
        logs = (self.indicators(codes) @ np.log(self.probabilities)).T
        children, parents = self._links
        orphaned = np.flatnonzero(((codes[:, children] >= 0) & (codes[:, parents] < 0)).any(axis=1))
        for rows in batches(orphaned, len(logs) * sum(self.n_levels)):
            logs[:, rows] = self._upwards(codes[rows])[1]
        return logs

    def chances(self, variable: int, codes: np.ndarray | None = None) -> np.ndarray:
        """Those ``(k, n, n_levels)`` of its levels, given each row's codes, or else given none."""
        codes = np.full((1, len(self.n_levels)), -1) if codes is None else codes
        below, line, chances = self._upwards(codes)[0], [variable], np.ones(1)
        while self.parents[line[0]] >= 0:
            line.insert(0, self.parents[line[0]])
        for each in line:
            table = self.table(each)
            chances = below[each] * ((chances / (below[each] @ table.mT)) @ table)
        return chances

    def given(self, codes: np.ndarray, kept: list[int]) -> "Categories":
        """The ``kept`` variables, given the codes of the others in one row."""
        below, k = self._upwards(codes)[0], self.probabilities.shape[1]
        parents = [kept.index(p) if (p := self.parents[each]) in kept else -1 for each in kept]
        tables = [np.empty((k, 0))]
        for each, parent in zip(kept, parents, strict=True):
            table = self.chances(each, codes) if parent < 0 else self.table(each) * below[each]
            tables.append((table / table.sum(axis=2, keepdims=True)).reshape(k, -1))
        n_levels = tuple(self.n_levels[each] for each in kept)
        return Categories(n_levels, np.hstack(tables).T.clip(1e-300), tuple(parents))

    def sample(self, components: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        """Codes of known levels."""
        codes = np.zeros((len(components), len(self.n_levels) + 1))
        for variable in self.order:
            edges = np.cumsum(self.table(variable)[:, :, :-1], axis=2)
            k, above, count = edges.shape
            # With each distribution's edges after the last one's, one search serves all.
            edges = edges / edges[:, :, -1:] + np.arange(k * above).reshape(k, above, 1)
            draws = components * above + codes[:, self.parents[variable]]
            draws += (1 - 1e-9) * rng.uniform(size=len(draws))
            codes[:, variable] = np.searchsorted(edges.ravel(), draws, "right") % count
        return codes[:, :-1]

    def n_parameters(self, n_variables: int | None = None) -> int:
        """Those of the first so many variables."""
        seen = np.array([*self.n_levels, 2]) - 1
        counts = seen[list(self.parents)] * (seen[:-1] - 1)
        return self.probabilities.shape[1] * int(counts[:n_variables].sum())

    @cached_property
    def _links(self) -> tuple[np.ndarray, np.ndarray]:
        """The variables that have a parent, and those parents."""
        parents = np.array(self.parents, np.intp)
        return np.flatnonzero(parents >= 0), parents[parents >= 0]

    def _upwards(self, codes: np.ndarray) -> tuple[list[np.ndarray], Any]:
        """For each variable, how likely the codes at and below it are under each of its levels, up
        to a factor; and the log-likelihoods (Pearl, 1988)."""
        pairs = zip(codes.T[:, :, None], self.n_levels, strict=True)
        below = [1.0 * ((own == np.arange(count)) | (own < 0)) for own, count in pairs]
        below, logs = [*below, np.ones(1)], 0.0
        for variable in reversed(self.order):
            parent = self.parents[variable]
            product = below[parent] * (below[variable] @ self.table(variable).mT)
            largest = product.max(axis=2)
            below[parent], logs = product / largest[:, :, None], logs + np.log(largest)
        return below, logs


@dataclass(frozen=True)
class CategoryPrior:
    """A Dirichlet prior, which lends each component a few rows with the ``typical`` shares."""

    typical: Categories  # of one component for all, or of each
    row_weight: float

    @classmethod
    def of(cls, counts: np.ndarray, n_levels: tuple[int, ...], row_weight: float) -> Self:
        """With no parents, from the weight of each level in the table."""
        counts = counts[:, None] / row_weight + 0.5
        return cls(Categories(n_levels, counts).from_counts(counts), row_weight)

    @cached_property
    def lent(self) -> np.ndarray:
        rows = np.maximum(1.0, np.array(self.typical.n_levels) / 4)  # Many levels need more.
        return (
            self.row_weight * self.typical.probabilities * rows.repeat(self.typical.sizes)[:, None]
        )

    def most_probable(self, counts: np.ndarray) -> Categories:
        return self.typical.from_counts(counts + self.lent)

    def penalty(self, categories: Categories) -> float:
        ratios = self.typical.probabilities / categories.probabilities
        return float((self.lent * np.log(ratios)).sum())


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
        self.categories, self.logs = categories, np.log(categories.probabilities)
        self.block_rows = min(self.job.block_rows, max(256, 2**20 // self.logs.shape[1]))

    def __call__(self, block: Block) -> tuple[Sums, None]:
        levels = self.categories.indicators(block.codes)
        statistics, posteriors = self.job.given(block, (levels @ self.logs).T)
        return Sums(statistics, levels.T @ posteriors.T), None
