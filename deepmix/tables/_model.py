"""A fitted model of a table: its schema, its warps, and the mixture of its coded rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from deepmix._gaussians import Gaussians
from deepmix._models.flat.student import free_model
from deepmix._models.missing.conditioning import Known, condition
from deepmix._models.mixed.categories import Categories
from deepmix._models.mixed.model import MixedModel
from deepmix._models.mixed.prediction import conditionals
from deepmix._models.start.sample import one_hot
from deepmix._summary import Profile, pooled, profiles_of
from deepmix.tables._columns import Column
from deepmix.tables._distributions import CategoryDistribution, NumberDistribution
from deepmix.tables._schema import Schema
from deepmix.tables._warps import N_KNOTS, Warp, warped

_POINTS = 4  # within a rounded row's cell, whose densities are averaged
_BATCH_VALUES = 2**21
_MAX_REDRAWS = 20


@dataclass(frozen=True)
class TableModel:
    """Its methods take and give a list of arrays: the values of each column of the schema."""

    schema: Schema
    warps: list[Warp]  # one for each number, or none
    mixture: MixedModel
    n_jobs: int | None = None

    @property
    def weights(self) -> np.ndarray:
        return self.mixture.weights

    @property
    def n_gaussians(self) -> int:
        return self._latent.count

    def n_parameters(self, of_numbers: int) -> int:
        """Beside those of the numbers' mixture. A warp's scale is that mixture's to set."""
        of_warps = sum(N_KNOTS - 1 + len(warp.heaps.knots) for warp in self.warps)
        of_numbers = of_numbers if self.schema.numbers else len(self.weights) - 1
        return of_numbers + self.mixture.categories.n_parameters() + of_warps

    def batches(self, values: list[np.ndarray]) -> list[list[np.ndarray]]:
        size = max(64, _BATCH_VALUES // len(self.weights))
        return [[own[i : i + size] for own in values] for i in range(0, len(values[0]), size)]

    def joint(self, values: list[np.ndarray]) -> np.ndarray:
        """``log p(row, component)``, as a density in the table's units.

        A rounded row has the mean density of its cell, and so does a point mass on a grid.
        """
        coded, schema = self.schema.encode(values), self.schema
        total = np.array(-np.inf)
        for offset in self._offsets:
            rows, jacobians = warped(self.warps, coded + offset)
            total = np.logaddexp(total, self._joint(rows) + jacobians[:, None])
        return total - schema.log_widths(coded[:, schema.d :])[:, None] - np.log(len(self._offsets))

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[list[np.ndarray], np.ndarray]:
        """Rows, and their components. One with an impossible value is drawn again."""
        values, possible, components = self._draw(n, rng)
        for _ in range(_MAX_REDRAWS):
            if not len(again := np.flatnonzero(~possible)):
                break
            fresh, possible[again], components[again] = self._draw(len(again), rng)
            for own, new in zip(values, fresh, strict=True):
                own[again] = new
        return values, components

    def predict(
        self, values: list[np.ndarray], place: int
    ) -> "NumberDistribution | CategoryDistribution":
        schema, column = self.schema, self.schema.columns[place]
        if column.kind == "ignore":
            raise ValueError(
                f"The column {column.name!r} was empty or ignored, so it has no model."
            )
        values = [*values]
        values[place] = np.full(len(values[0]), None if column.nature == "label" else np.nan)
        rows, _ = warped(self.warps, schema.encode(values))
        shares = np.ones((1, len(self.weights)))
        if column.levels:
            shares = self.mixture.categories.of_variable(schema.variables.index(column))[:-1]
        if not column.has_number:
            joint = self._joint(rows)
            chances = np.exp(joint - joint.max(axis=1, keepdims=True)) @ shares.T
            chances /= chances.sum(axis=1, keepdims=True)
            if column.numeric:
                return NumberDistribution(column, chances, None, None)
            return CategoryDistribution(column, chances)
        number = schema.numbers.index(column)
        parts = conditionals(self._latent, rows[:, : schema.d], number)
        evidence = self.mixture.categories.log_likelihoods(rows[:, schema.d :]).T
        joint = parts.joint + self._each_gaussian(evidence)
        joint -= logsumexp(joint, axis=1, keepdims=True)
        shares = self._each_gaussian(shares / shares.sum(axis=0))
        parts = parts._replace(joint=joint + np.log(shares[-1]))
        warp = self.warps[number] if self.warps else None
        return NumberDistribution(column, np.exp(joint) @ shares[:-1].T, parts, warp)

    def given(self, values: list[np.ndarray], known: set[int]) -> "TableModel":
        """The model of the other columns, given one row's values in the ``known`` places."""
        schema = self.schema
        rest = replace(
            schema, columns=tuple(c for i, c in enumerate(schema.columns) if i not in known)
        )
        (row,), _ = warped(self.warps, schema.encode(values))
        free = np.array([schema.numbers.index(column) for column in rest.numbers], np.intp)
        seen = np.flatnonzero(~np.isnan(row[: schema.d]))
        weights, means, covariances, dof = condition(self._latent, Known(seen, row[seen], free))
        evidence = self.mixture.categories.log_likelihoods(row[None, schema.d :]).T
        weights = weights * np.exp(self._each_gaussian(evidence - evidence.max())[0])
        weights /= weights.sum()
        if not len(free):  # A column of zeros, whose density is 1.
            means, covariances, dof = (
                np.zeros((len(weights), 1)),
                np.full((len(weights), 1), 0.5 / np.pi),
                None,
            )
        kept = [
            self.mixture.categories.of_variable(schema.variables.index(c)) for c in rest.variables
        ]
        probabilities = self._each_gaussian(np.vstack([np.empty((0, len(self.weights))), *kept]))
        mixture = MixedModel(
            free_model(weights, means, covariances, dof), Categories(rest.n_levels, probabilities)
        )
        if not schema.named:
            rest = replace(
                rest, columns=tuple(replace(c, name=i) for i, c in enumerate(rest.columns))
            )
        return TableModel(
            rest, [self.warps[i] for i in free] if self.warps else [], mixture, self.n_jobs
        )

    @cached_property
    def moments(self) -> Gaussians:
        """Those of each component over the numeric columns, from seeded draws."""
        places = [i for i, column in enumerate(self.schema.columns) if column.numeric]
        k, d = len(self.weights), len(places)
        n = int(np.clip(2**23 // (d + 1), 100 * k, max(100_000, 1000 * k)))
        values, components = self.sample(n, np.random.RandomState(0))
        X = np.column_stack([np.empty((n, 0)), *(values[place] for place in places)])
        means, covariances = np.empty((k, d)), np.empty((k, d, d))
        for j in range(k):
            rows = X[components == j] if (components == j).any() else X
            means[j] = rows.mean(axis=0)
            covariances[j] = (rows - means[j]).T @ (rows - means[j]) / len(rows)
        covariances += 1e-9 * np.diag(X.var(axis=0) + 1e-100)  # A point mass has no spread.
        names = [self.schema.names[place] for place in places]
        named = all(isinstance(name, str) for name in names)
        return Gaussians.listed(self.weights, means, covariances, names=tuple(names) * named)

    def profiles(self, groups: np.ndarray) -> list[Profile]:
        """For a summary, where each component has one of these labels."""
        numeric = [column for column in self.schema.columns if column.numeric]
        profiles = [
            profile._replace(column=self._title(column) + _UNITS[column.nature])
            for column, profile in zip(
                numeric, profiles_of(self.moments) if numeric else [], strict=True
            )
        ]
        profiles = [_in_years_or_days(p, c) for p, c in zip(profiles, numeric, strict=True)]
        for variable, column in enumerate(self.schema.variables):
            if column.numeric and (len(column.levels) > 2 or not column.has_number):
                continue  # Its mean tells more than its many shares would.
            rows = self.mixture.categories.of_variable(variable)
            for level, shares in zip(column.levels, rows, strict=False):
                shown = f"{level:g}" if isinstance(level, float) else level
                profiles.append(Profile(self._title(column), shown, shares, shares * (1 - shares)))
        members = one_hot(groups, groups.max() + 1) * (self.weights + 1e-300)
        return [pooled(p, members / members.sum(axis=1, keepdims=True)) for p in profiles]

    @cached_property
    def _latent(self) -> Gaussians:
        return self.mixture.numbers.gaussians()

    def _joint(self, coded: np.ndarray) -> np.ndarray:
        return self.mixture.joint(self.mixture.rows(coded, self.n_jobs))

    def _title(self, column: Column) -> str:
        return str(column.name) if self.schema.named else f"x{column.name}"

    def _each_gaussian(self, by_component: np.ndarray) -> np.ndarray:
        """A path's value, for each of its diagonals, scales and symmetries."""
        return by_component.repeat(self._latent.count // len(self.weights), axis=1)

    @cached_property
    def _offsets(self) -> np.ndarray:
        """A Latin hypercube in the cell. A step that is small beside the spreads needs none."""
        schema, latent = self.schema, self._latent
        deviations = np.sqrt([np.min(profile.variances) for profile in profiles_of(latent)])
        slopes = np.array(
            [1e100 if len(w.heaps.knots) else w.slopes.max() for w in self.warps] or 1.0
        )
        steps = np.where(schema.steps * slopes > 0.1 * deviations, schema.steps, 0.0)
        offsets = np.zeros((_POINTS if steps.any() else 1, schema.d + len(schema.variables)))
        rng = np.random.default_rng(0)
        for place in np.flatnonzero(steps):
            offsets[:, place] = steps[place] * ((rng.permutation(_POINTS) + 0.5) / _POINTS - 0.5)
        return offsets

    def _draw(
        self, n: int, rng: np.random.RandomState
    ) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        coded, components = self.mixture.sample(n, rng)
        for place, warp in enumerate(self.warps):
            coded[:, place] = warp.inverse(coded[:, place])
        return *self.schema.decode(coded), components


_UNITS = {"number": "", "date": " (year)", "duration": " (days)"}


def _in_years_or_days(profile: Profile, column: Column) -> Profile:
    seconds, origin = {"number": (1, 0), "date": (31_556_952, 1970), "duration": (86_400, 0)}[
        column.nature
    ]
    return profile._replace(
        means=origin + profile.means / seconds, variances=profile.variances / seconds**2
    )
