"""A fitted model of a table: its schema, and the mixture of its latent numbers and its levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import softmax

from deepmix._engine.moments import diagonals
from deepmix._engine.rows import Block, Rows
from deepmix._engine.scoring import Scorer
from deepmix._gaussians import Gaussians
from deepmix._models.flat.student import free_model
from deepmix._models.mixed.intervals import Remaining, given_intervals
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.prediction import Conditionals
from deepmix._spans import batches
from deepmix._summary import Profile, profiles_of
from deepmix.tables._columns import Column
from deepmix.tables._distributions import CategoryDistribution, NumberDistribution
from deepmix.tables._schema import Schema

_FINE = 0.3  # deviations. Over an interval so narrow, the density at its middle is near its mean.
_MAX_REDRAWS = 20  # of a row, which then takes the nearest possible values
_NOTABLE = 0.2  # the share of the rows at a bound, for a summary to show it


@dataclass(frozen=True)
class TableModel:
    """The mixture's variables are the schema's, and then a flag for each nullable column.

    ``values`` are a list of arrays, one for each column of the schema.
    """

    schema: Schema
    mixture: MixedModel
    n_jobs: int | None = None
    offsets: np.ndarray | None = None  # (_, d): if any, a score is a mean over rows so displaced

    @property
    def weights(self) -> np.ndarray:
        return self.mixture.weights

    @property
    def row_width(self) -> int:
        """About how many values it takes to predict one row."""
        k, categories = len(self.flat.weights), self.mixture.categories
        return k * (sum(categories.n_levels) + 4) + self.schema.d

    def joint(self, coded: np.ndarray) -> np.ndarray:
        """``log p(row, component)`` of shape ``(k, n)``, as a density in the table's units.

        A rounded row has the mean density of its cell, and a pile off a grid its probability.
        """
        X, codes = np.split(coded, [self.schema.d], axis=1)
        offsets = [0.0] if self.offsets is None else self.offsets
        joint = np.logaddexp.reduce([self._of_numbers(X + each) for each in offsets])
        joint += self.mixture.categories.log_likelihoods(self._with_flags(codes))
        return joint - (self.schema.log_widths(codes) + np.log(len(offsets)))

    def scores(self, coded: np.ndarray) -> np.ndarray:
        job = partial(TableJob, self, None, "scores")
        return Rows(coded, allow_nan=True).map(job, (), np.float64)

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        """Latent rows, and their components. One with an impossible value is drawn again."""
        latent, components = self.mixture.sample(n, rng)
        again = np.arange(n)
        for _ in range(_MAX_REDRAWS):
            if not len(again := again[~self.schema.decode(latent[again])[1]]):
                break
            latent[again], components[again] = self.mixture.sample(len(again), rng)
        return latent, components

    def predict(self, coded: np.ndarray, column: Column) -> Any:
        """The distribution of a column that is null in these rows."""
        if column.kind == "ignore":
            raise ValueError(
                f"The column {column.name!r} was empty or ignored, so it has no model."
            )
        if not column.numeric and column.has_number:
            is_own = np.arange(coded.shape[1]) == self.schema.numbers.index(column)
            scores = [self.scores(np.where(is_own, code, coded)) for code in range(2)]
            return CategoryDistribution(column, softmax(np.transpose(scores), axis=1))
        parts = (self._predict(rows, column) for rows in batches(coded, self.row_width))
        by_field = zip(*parts, strict=True)
        joined: Any = [None if each[0] is None else np.vstack(each) for each in by_field]
        chances, *rest = joined
        if not column.numeric:
            return CategoryDistribution(column, chances)
        return NumberDistribution(column, chances, Conditionals(*rest))

    def given(self, known: dict[int, Any]) -> "TableModel":
        """The model of the other columns, given the values in some places."""
        schema = self.schema
        columns = tuple(c for i, c in enumerate(schema.columns) if i not in known)
        if all(column.kind == "ignore" for column in columns):
            raise ValueError("Leave at least one column free.")
        row = enumerate(schema.columns)
        coded = schema.encode([c.take_given([known.get(i)]) for i, c in row])
        free = [i for i, column in enumerate(schema.numbers) if column in columns]
        joint, means, covariances, dof = self._given(coded, free)
        means, covariances = means[..., 0].T, covariances[..., 0].T
        covariances = covariances[..., 0] if self.flat.numbers.kind.diagonal else covariances
        if not free:  # A column of zeros, whose density is 1.
            means, covariances, dof = 0 * joint, 0 * joint + 0.5 / np.pi, None
        dof = None if dof is None else dof[:, 0]
        numbers = free_model(softmax(joint[:, 0]), means, covariances, dof)
        owners = schema.variables + [column for column in schema.columns if column.nullable]
        kept = [i for i, column in enumerate(owners) if column in columns]
        categories = self.flat.categories.given(self._with_flags(coded[:, schema.d :]), kept)
        if not schema.named:
            columns = tuple(replace(column, name=i) for i, column in enumerate(columns))
        mixture = MixedModel(numbers, categories)
        return TableModel(replace(schema, columns=columns), mixture, self.n_jobs)

    @cached_property
    def moments(self) -> Gaussians:
        """Those of each component over the numeric columns, from seeded draws."""
        places = [i for i, column in enumerate(self.schema.columns) if column.numeric]
        k = len(self.weights)
        n = int(np.clip(2**23 // (len(places) + 1), 100 * k, max(100_000, 1000 * k)))
        latent, components = self.sample(n, np.random.RandomState(0))
        values = self.schema.decode(latent)[0]
        X = np.column_stack([np.empty((n, 0)), *(values[place] for place in places)])
        ends = np.cumsum(np.bincount(components, minlength=k))[:-1]
        members = np.split(X[np.argsort(components, kind="stable")], ends)
        members = [rows if len(rows) else X for rows in members]
        means = np.array([rows.mean(axis=0) for rows in members])
        residuals = map(np.subtract, members, means)
        covariances = np.array([rows.T @ rows / len(rows) for rows in residuals])
        covariances += 1e-9 * np.diag(X.var(axis=0) + 1e-100)  # A pile has no spread.
        names = tuple(column.name for column in self.schema.columns if column.numeric)
        return Gaussians.listed(self.weights, means, covariances, names=names * self.schema.named)

    def profiles(self) -> list[Profile]:
        """Those of its components, for a summary."""
        numeric = [column for column in self.schema.columns if column.numeric]
        profiles = []
        for column, own in zip(numeric, profiles_of(self.moments) if numeric else [], strict=True):
            unit, seconds, origin = _UNITS[column.nature]
            means, variances = origin + own.means / seconds, own.variances / seconds**2
            profiles.append(Profile(self._title(column) + unit, None, means, variances))
        return profiles + [each for column in self.schema.columns for each in self._shares(column)]

    @cached_property
    def flat(self) -> MixedModel:
        return self.mixture.flattened()

    @cached_property
    def _coarseness(self) -> np.ndarray:
        """Each number's widest interval, in the least deviation that the others leave it. It is 0
        where a point serves as well."""
        numbers, widths = self.flat.numbers, np.zeros(self.schema.d)
        for place, column in enumerate(self.schema.numbers if self.offsets is None else ()):
            inside = column.warp.knots + column.step / 2
            widths[place] = np.diff(column.warp.ends(inside, column.step), axis=0).max()
        widths *= np.sqrt(diagonals(numbers.kind.square(numbers.factors)).max(axis=0))
        return widths * (widths > _FINE)

    def _latent(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the intervals, and the logs of what takes each row to the table's units."""
        ends, logs = np.zeros((2, len(X), self.schema.d)), np.zeros(len(X))
        for place, (column, x) in enumerate(zip(self.schema.numbers, X.T, strict=False)):
            step = column.step if self._coarseness[place] else 0.0
            lower, upper = ends[:, :, place] = column.warp.ends(x, step)
            slopes = np.nan_to_num(column.warp.log_slopes(x))
            logs += np.where(upper > lower, -np.log(step or 1.0), slopes)
        return ends, logs

    def _of_numbers(self, X: np.ndarray) -> np.ndarray:
        ends, logs = self._latent(X)
        if np.array_equal(ends[0], ends[1], equal_nan=True):
            exact = Rows(ends[0], allow_nan=True, n_jobs=self.n_jobs)
            return MixedModel.of(self.mixture.numbers).joint(exact).T + logs
        joint = self._in_turn(ends, []).joint
        return np.logaddexp.reduce(joint.reshape(len(self.weights), -1, len(X)), axis=1) + logs

    def _in_turn(self, ends: np.ndarray, free: list[int]) -> Remaining:
        order = [i for i in np.argsort(self._coarseness, kind="stable") if i not in free]
        return given_intervals(self.flat.numbers, ends, np.array(order, int), free, self.n_jobs)

    def _given(self, coded: np.ndarray, free: list[int]) -> Any:
        """The ``free`` numbers under each Gaussian, whose ``joint`` heeds the levels too."""
        left = self._in_turn(self._latent(coded)[0], free)
        codes = self._with_flags(coded[:, self.schema.d :])
        return left._replace(joint=left.joint + self.flat.categories.log_likelihoods(codes))

    def _predict(self, coded: np.ndarray, column: Column) -> tuple[Any, ...]:
        """The chances of the column's levels, and then the `Conditionals` of its number."""
        schema, shares = self.schema, np.ones((1, 1, 1))
        free = [schema.numbers.index(column)] if column.has_number else []
        joint, means, covariances, dof = self._given(coded, free)
        if column.levels:
            codes = self._with_flags(coded[:, schema.d :])
            shares = self.flat.categories.chances(schema.variables.index(column), codes)[..., :-1]
        shares = softmax(joint, axis=0)[:, :, None] * shares
        chances = (shares.sum(axis=0) / shares.sum(axis=(0, 2))[:, None])[:, : len(column.levels)]
        if not free:  # What no level takes of a number is at the last one.
            ones, last = np.ones((len(coded), 1)), column.levels[-1] if column.numeric else 0
            return chances, ones, last * ones, 1e-99 * ones, None
        joint = joint + np.log(shares[:, :, -1].clip(1e-300) / shares.sum(axis=2).clip(1e-300))
        scales = np.sqrt(covariances[0, 0])
        return chances, joint.T, means[0].T, scales.T, None if dof is None else dof.T

    def _with_flags(self, codes: np.ndarray) -> np.ndarray:
        """Only draws heed them: elsewhere a null is a value that is unknown."""
        n_flags = len(self.mixture.categories.n_levels) - codes.shape[1]
        return np.pad(codes, [(0, 0), (0, n_flags)], constant_values=-1)

    def _shares(self, column: Column) -> Iterator[Profile]:
        """Of each level of a category, and of a bound at which a number has many rows."""
        shown: Any = column.levels
        if column.numeric:
            bounds = np.unique([column.low, column.high]).clip(-1e100, 1e100)
            wide = np.ptp(column.warp.ends(bounds, column.step), axis=0) > 0
            shown = bounds[(wide | np.isin(bounds, shown)) & (column.nature == "number")].tolist()
        if not shown:
            return
        values = [np.full(len(shown), each.null) for each in self.schema.columns]
        values[self.schema.columns.index(column)][:] = np.fromiter(shown, object)
        chances = np.exp(self.joint(self.schema.encode(values)).T) * (column.step or 1.0)
        for level, own in zip(shown, (chances / self.weights.clip(1e-300)).clip(0, 1), strict=True):
            if not column.numeric or _NOTABLE < self.weights @ own < 0.99:
                level = f"{level:g}" if isinstance(level, float) else level
                yield Profile(self._title(column), level, own, own * (1 - own))

    def _title(self, column: Column) -> str:
        return str(column.name) if self.schema.named else f"x{column.name}"


class TableJob(Scorer):
    def __init__(self, model: TableModel, label_layer: int | None, output: str) -> None:
        self.model, self.label_layer, self.output = model, label_layer, output
        self.block_rows = 2**20 // len(model.flat.weights)

    def joint(self, block: Block) -> np.ndarray:
        return self.model.mixture.by_label(self.model.joint(block.X), self.label_layer)


# What a summary shows: the name of its unit, that in the column's own, and its origin.
_UNITS = {
    "number": ("", 1, 0),
    "date": (" (year)", 31_556_952, 1970),
    "duration": (" (days)", 86_400, 0),
}
