"""EM with categories, around the steps of any model of the numbers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepmix._engine.acceleration import Coordinates
from deepmix._engine.driver import Expected, Limits, Run, Sizes, Steps
from deepmix._models.mixed.categories import Sums
from deepmix._models.mixed.model import MixedModel
from deepmix._models.start.sample import Start, one_hot
from deepmix._models.table import Table

_TRIAL = Limits(max_iter=5, tol=0.0)  # of each start, before the better is chosen


@dataclass
class MixedSteps(Steps[MixedModel]):
    inner: Any  # the `MixtureSteps` of the numbers
    table: Table

    def __post_init__(self) -> None:
        self.rows, self.settling = self.inner.rows, self.inner.settling
        self.prior = self.table.category_prior

    def start(self) -> MixedModel:
        """Clusters may show in the numbers or in the categories, so the first start tries both."""
        starter, starts = self.inner.starter, self.table.starts
        if getattr(starter, "method", None) != "auto":  # The numbers have a start of their own.
            return self._uninformed(self.inner.start())
        partitions = [starts.restart(starter.k, starter.kind, starter.n_partitions)]
        if not starter.n_partitions:
            partitions.append(starts.k_means(starter.k))
        starter.n_partitions += 1
        posteriors = (one_hot(labels, starter.k) for labels in partitions)
        models = [self.from_start(Start(self.table.sample, each)) for each in posteriors]
        runs = [Run(self, model, _TRIAL).advance() for model in models]
        return max(runs, key=lambda run: run.objective).model

    def from_start(self, start: Start) -> MixedModel:
        levels = self.prior.typical.indicators(self.table.block.codes)
        counts = levels.T @ (start.posteriors * start.sample.weights).T
        return MixedModel(self.inner.from_start(start), self.prior.most_probable(counts))

    def expect(self, model: MixedModel, carried: Any = None) -> Expected:
        expected = self.inner.expect(model.numbers, categories=model.categories)
        penalty = self.prior.penalty(model.categories) / self.table.weight
        sums = Sums(expected.statistics, expected.level_counts)
        return Expected(sums, expected.objective - penalty)

    def maximise(self, model: MixedModel, statistics: Sums, step_size: float) -> MixedModel:
        numbers = self.inner.maximise(model.numbers, statistics.of_numbers, step_size)
        return MixedModel(numbers, self.prior.most_probable(statistics.level_counts))

    def coordinates(self) -> Coordinates | None:
        inner = self.inner.coordinates()
        return None if inner is None else _MixedCoordinates(inner)

    def stages(self, model: MixedModel) -> list[Sizes]:
        return self.inner.stages(model.numbers)

    def grow(self, model: MixedModel, sizes: Sizes) -> MixedModel | None:
        """Each new path has the categories of the one that it came from."""
        if (grown := self.inner.grow(model.numbers, sizes)) is None:
            return None
        inherited = model.categories.probabilities[:, self.inner.origins]
        return MixedModel(grown, replace(model.categories, probabilities=inherited))

    def revive(self, model: MixedModel, statistics: Sums, batch: bool) -> MixedModel | None:
        """A dead node had no rows, so it has the table's shares of the levels already."""
        revived = self.inner.revive(model.numbers, statistics.of_numbers, batch)
        return None if revived is None else replace(model, numbers=revived)

    def retreat(self, model: MixedModel, earlier: MixedModel) -> MixedModel | None:
        safe = self.inner.retreat(model.numbers, earlier.numbers)
        return None if safe is None else replace(model, numbers=safe)

    def _uninformed(self, numbers: Any) -> MixedModel:
        """New components all have the table's shares, until the next M-step."""
        counts = np.zeros((len(self.prior.lent), numbers.weights.size))
        return MixedModel(numbers, self.prior.most_probable(counts))


@dataclass(frozen=True)
class _MixedCoordinates(Coordinates):
    """The logs of the levels' probabilities come last."""

    inner: Coordinates

    def vector(self, model: MixedModel) -> np.ndarray:
        return np.append(self.inner.vector(model.numbers), np.log(model.categories.probabilities))

    def gradient(self, model: MixedModel, moved: MixedModel) -> np.ndarray:
        change = moved.categories.probabilities - model.categories.probabilities
        return np.append(self.inner.gradient(model.numbers, moved.numbers), moved.weights * change)

    def model(self, vector: np.ndarray, near: MixedModel) -> MixedModel | None:
        before = near.categories.probabilities
        rest, logs = np.split(vector, [-before.size])
        if (numbers := self.inner.model(rest, near.numbers)) is None:
            return None
        logs = logs.reshape(before.shape).clip(np.log(before / 2), np.log(2 * before))
        return MixedModel(numbers, near.categories.from_counts(np.exp(logs)))
