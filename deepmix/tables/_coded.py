"""Coded rows in training: their warps and parents, and the latent numbers that EM is run on."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from deepmix._engine.driver import Run
from deepmix._models.mixed.categories import CategoryPrior
from deepmix._models.mixed.intervals import redraw, truncated_normal
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.parents import DETERMINED, links_of, prior_with_parents
from deepmix._models.table import Table
from deepmix._repeats import row_weight
from deepmix._spans import batches
from deepmix.tables._columns import FEW_VALUES, Column
from deepmix.tables._schema import Schema
from deepmix.tables._warps import IDENTITY, learn_warps, normal_scores

_MOST_TIED = 64  # values of a number that may count as a category
_MAX_WARPED = 10_000  # rows that the warps are learned from
_HEAVIEST = 3  # times the mean weight
_WIDE = 0.1  # the mean width of a column's intervals, in deviations, past which they are redrawn
_LINKED = 0.1  # the share of an entropy that one variable explains of another


@dataclass(frozen=True)
class Coded:
    """Rows as a mixture takes them: one for each draw, from copies and from weights alike."""

    X: np.ndarray
    weights: np.ndarray | None
    origins: np.ndarray  # the row of the input that each one is
    schema: Any  # a `Schema`, or None for plain numbers
    latent: Any = None  # X, with each number somewhere in its interval
    prior: CategoryPrior | None = None

    @property
    def n_levels(self) -> tuple[int, ...] | None:
        return None if self.schema is None else self.schema.n_levels

    @property
    def numbers(self) -> np.ndarray:
        return self.X[:, : None if self.schema is None else self.schema.d]

    @property
    def counts(self) -> np.ndarray:
        """The weights, even where none were given."""
        return np.ones(len(self.X)) if self.weights is None else self.weights

    @cached_property
    def ends(self) -> np.ndarray:
        return self.schema.ends(self.X)

    @cached_property
    def has_intervals(self) -> bool:
        """Whether any are so wide that it matters where in them the latent numbers are."""
        lower, upper = np.ma.masked_invalid(self.ends)
        return bool(((upper - lower).mean(axis=0) > _WIDE * lower.std(axis=0)).any())

    @cached_property
    def even_weights(self) -> np.ndarray:
        """For shapes: with none so far above the mean that one row could bend them to itself."""
        return (self.counts / self.counts.mean()).clip(0, _HEAVIEST)

    def part(self, rows: np.ndarray) -> Self:
        beside = {"weights": self.weights, "latent": self.latent}
        own: Any = {name: each[rows] for name, each in beside.items() if each is not None}
        return replace(self, X=self.X[rows], origins=self.origins[rows], **own)

    def table(self, k: int, seed: int, n_jobs: int | None) -> Table:
        X = self.X if self.latent is None else self.latent
        return Table.of(X, self.weights, k, seed, n_jobs, self.n_levels, self.prior)

    def shaped(self, warp: bool, order_pairs: bool = False) -> Self:
        """With normal scores for the numbers that have piles, or to ``warp``, for all. A number
        that is constant, or that is tied to another column, becomes a category.

        To ``order_pairs``, two levels become two intervals, unless they are linked to a variable
        that would stay one.
        """
        schema = self.schema
        changes: dict[Column, Any] = {}
        columns = dict(zip(schema.numbers, self.X.T, strict=False))
        for column, codes in zip(schema.variables, self.X[:, schema.d :].T, strict=True):
            columns[column] = np.where(codes < 0, np.nan, codes)
        tied, linked = _ties(columns)
        for column, x in columns.items():
            x, weights = x[~np.isnan(x)], self.even_weights[~np.isnan(x)]
            if column.levels:
                is_pair = len(column.levels) == 2 and column not in linked
                if order_pairs and schema.numbers and is_pair:
                    grid = {"has_number": True, "step": 1.0, "low": 0.0, "high": 1.0}
                    changes[column] = grid | {"warp": normal_scores(x, weights, 1.0)}
            elif column in tied or not np.ptp(column.rounded(x)):
                changes[column] = {"levels": tuple(np.unique(x).tolist()), "has_number": False}
            elif warp or share_in_piles(x):
                changes[column] = {"warp": normal_scores(column.rounded(x), weights, column.step)}
        shaped = schema.having(changes)
        olds = dict(zip(shaped.columns, schema.columns, strict=True))
        numbers = [columns[olds[column]] for column in shaped.numbers] or [np.zeros(len(self.X))]
        codes = [
            column.codes(x) if column.numeric else np.nan_to_num(x, nan=-1)
            for column, x in ((column, columns[olds[column]]) for column in shaped.variables)
        ]
        return replace(self, X=np.column_stack(numbers + codes), schema=shaped)

    def dequantised(self, rng: np.random.Generator) -> Self:
        """With each number drawn within its interval, so that no component can sit on a value."""
        latent = self.X.copy()
        for place, column in enumerate(self.schema.numbers):
            lower, upper = self.ends[:, :, place]
            if column.warp is IDENTITY:
                latent[:, place] = lower + (upper - lower) * rng.random(len(latent))
            else:
                latent[:, place] = truncated_normal(lower, upper, rng)
        return replace(self, latent=latent)

    def warped(self, most: int, rng: np.random.Generator) -> Self:
        """With its warps learned, for a mixture of at ``most`` so many components."""
        if not (numbers := self.schema.numbers):
            return self
        some = self.part(rng.permutation(len(self.X))[:_MAX_WARPED]).dequantised(rng)
        latent, scores = some.latent[:, : len(numbers)], [column.warp for column in numbers]
        warps = learn_warps(scores, latent, some.ends, some.even_weights, most, rng)
        changes = {column: {"warp": warp} for column, warp in zip(numbers, warps, strict=True)}
        return replace(self, schema=self.schema.having(changes))

    def with_parents(self) -> Self:
        return replace(self, prior=self._prior(np.empty((len(self.X), 0)), 0.0))

    def refined(
        self, run: Run, rng: Any, n_iter: int = 12, deadline: float = np.inf, shrink: Any = None
    ) -> Run:
        """Stochastic EM. The run's rows must be these, whose latent numbers it redraws in place.
        ``shrink`` changes the model of the numbers after each M-step. Without it, the last
        steps are short, which averages the noise of the draws away."""
        steps, model = run.steps, run.model
        for left in range(n_iter, 0, -1):
            if self.has_intervals or np.isnan(self.X).any():
                redraw(MixedModel.of(model), steps.rows, self.ends, rng)
            step_size = 1 / max(1, 5 - left) if shrink is None else 1.0
            model = steps.maximise(model, steps.expect(model).statistics, step_size)
            if shrink is not None:
                is_mixed = isinstance(model, MixedModel)
                model = replace(model, numbers=shrink(model.numbers)) if is_mixed else shrink(model)
            if time.perf_counter() > deadline:
                break
        return replace(run, model=model)

    def with_nulls(self, model: MixedModel, least: float = 0.0) -> tuple[Schema, MixedModel]:
        """With a flag for each column that has nulls. One M-step fits those, and the other
        variables too if their parents change. ``least`` is as in `prior_with_parents`."""
        schema, d = self.schema, self.schema.d
        nulls = dict(zip(schema.numbers, np.isnan(self.X.T), strict=False))
        nulls |= zip(schema.variables, self.X[:, d:].T < 0, strict=True)
        nullable = [column for column in schema.columns if np.any(nulls.get(column))]
        flags = np.reshape([nulls[column] for column in nullable], (-1, len(self.X))).T
        if (prior := self._prior(flags, least)) is None:
            return schema, model
        counts, codes = np.zeros(1), np.column_stack([self.X[:, d:], flags])
        for rows in batches(np.arange(len(self.X)), len(model.weights)):
            posteriors = model.posteriors(model.rows(self.latent[rows], 1))
            weighted = posteriors * self.counts[rows, None]
            counts = counts + prior.typical.indicators(codes[rows]).T @ weighted
        schema = schema.having({column: {"nullable": True} for column in nullable})
        old, new = model.categories, prior.most_probable(counts)
        if old.parents == new.parents[: len(old.parents)]:
            new.probabilities[: len(old.probabilities)] = old.probabilities
        return schema, MixedModel(model.numbers, new)

    def _prior(self, flags: np.ndarray, least: float) -> CategoryPrior | None:
        d, n_levels = self.schema.d, self.schema.n_levels + (3,) * flags.shape[1]
        if not n_levels:
            return None
        codes, unit = np.column_stack([self.X[:, d:], flags]), row_weight(self.X, self.weights, d)
        return prior_with_parents(codes, self.counts, n_levels, unit, flags.shape[1], least)


def _ties(columns: dict[Column, np.ndarray]) -> tuple[set[Column], set[Column]]:
    """The columns of few values that determine another or that another determines; and those that
    are linked to one of these, to a category of over two levels, or to the nulls of a column, or
    that exclude a level of another."""

    def has_few_values(x: np.ndarray) -> bool:
        return len(np.unique(x)) <= min(_MOST_TIED, len(x) / 10)

    few = [column for column, x in columns.items() if column.levels or has_few_values(x)]
    if not few:
        return set(), set()
    flags = [1.0 * np.isnan(x) for x in columns.values() if np.isnan(x).any()]
    variables = [columns[column] for column in few] + flags
    places = (np.where(np.isnan(x), -1, np.unique(x, return_inverse=True)[1]) for x in variables)
    codes = np.column_stack(list(places))
    links = links_of(codes, tuple(codes.max(axis=0) + 1))
    explained = np.maximum(links.explained, links.explained.T)[: len(few)]
    tied = (explained > DETERMINED).any(axis=1)
    stay = np.append(tied | [len(column.levels) > 2 for column in few], np.ones(len(flags), bool))
    excluding = links.smoothings[: len(few)] < 0.1  # So little means that some pair never occurs.
    linked = (explained > _LINKED) & stay | (explained > 0) & excluding
    return set(compress(few, tied)), set(compress(few, linked.any(axis=1)))


def share_in_piles(x: np.ndarray) -> float:
    """That of the rows at values which no Gaussian describes: those of a column with very few, one
    with a third of the rows, and one with 4% and far more than its neighbours."""
    counts = np.unique(x[~np.isnan(x)], return_counts=True)[1]
    if len(counts) < 2:
        return 0.0
    n, neighbours = counts.sum(), np.maximum(np.append(0, counts[:-1]), np.append(counts[1:], 0))
    piled = (counts >= np.maximum(0.04 * n, 8 * neighbours)) | (counts >= max(n / 3, 5))
    return 1.0 if len(counts) <= min(FEW_VALUES, n / 5) else counts[piled].sum() / n
