"""EM for a Deep GMM."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from deepmix._engine.driver import Expected, Sizes
from deepmix._engine.rows import Rows
from deepmix._models.covariance.collapse import Collapse, find_collapse
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.deep.e_step import Expectation, PathSearch, PathStatistics
from deepmix._models.deep.growth import grow, revive
from deepmix._models.deep.layers import Layers, marginal
from deepmix._models.deep.m_step import Effort, maximise
from deepmix._models.deep.prior import DeepPrior, Lent
from deepmix._models.deep.start import FlatStart
from deepmix._models.mixed.categories import expected_sums
from deepmix._models.steps import MixtureSteps

_REGAINED = 1.2  # Trust in the M-step grows by this factor at each, and halves after a loss.


@dataclass
class DeepSteps(MixtureSteps[Layers]):
    rows: Rows
    structure: Sizes  # the `Layers.structure` to grow to
    search: PathSearch
    effort: Effort
    regulariser: Regulariser
    lent: Lent
    weight_seen: float
    rng: np.random.Generator  # for the splits
    starter: FlatStart | None  # unless training goes on from a model
    prior: Any  # The first start sets this `DeepPrior`, so that the objectives of all compare.
    sure: Layers | None = None  # the part of the last M-step that was sure to gain
    parent: Layers | None = None  # the model before the last growth
    origins: np.ndarray | None = None  # the path of the parent that each path came from
    may_revive: bool = True
    deadline: float = np.inf  # of the start

    settling = 5

    def start(self) -> Layers:
        assert self.starter is not None
        self.effort, self.parent, self.may_revive = self.effort._replace(trust=1.0), None, True
        model, root = self.starter.fit(self.deadline)
        if self.prior is None:
            self.prior = DeepPrior.of(model, root, self.lent, self.regulariser)
        return model

    def expect(self, model: Layers, carried: Any = None, categories: Any = None) -> Expected:
        rows, noise = self.rows, self.prior.noise_of(model)
        search = self.search if categories is None else self.search._replace(shortlist=None)
        make_job = partial(Expectation, model, noise, search, rows.in_float32, rows.n_jobs)
        statistics, level_counts, carried = expected_sums(rows, make_job, categories, carried)
        total = statistics.objective - self.prior.penalty(model)
        if not np.isfinite(total):
            raise ValueError("Some rows have zero density on every path. Rescale X, or refit.")
        return Expected(statistics, float(total / statistics.counts.sum()), carried, level_counts)

    def maximise(self, model: Layers, statistics: PathStatistics, step_size: float) -> Layers:
        moved, self.sure = maximise(statistics, model, self.prior, self.effort, step_size)
        self.effort = self.effort._replace(trust=min(1.0, _REGAINED * self.effort.trust))
        return moved

    def stages(self, model: Layers) -> list[Sizes]:
        """Double the top layer, fill each lower one, and then add the diagonals."""
        stages, (n_diagonals, *sizes) = [model.structure], self.structure
        for place, size in [*enumerate(sizes, 1), (0, n_diagonals)]:
            while (now := stages[-1])[place : place + 1] != (size,):
                step = min(2 * now[1], size) if place == 1 else size
                stages.append((*now[:place], step, *now[place + 1 :]))
        return stages

    def grow(self, model: Layers, sizes: Sizes) -> Layers | None:
        if sizes == model.structure:
            return None
        grown, self.origins = grow(model, sizes, self.prior, self.rng)
        self.parent = model
        return grown

    def escape(self, model: Layers, expected: Expected) -> Layers | None:
        """The parent with its new parts idle, if those have done harm. They then stay idle."""
        if self.parent is None:
            return None
        idle = grow(self.parent, model.structure, self.prior, None)[0]
        if self.expect(idle).objective <= expected.objective + self.effort.tol:
            return None
        self.may_revive = False
        return idle

    def revive(self, model: Layers, statistics: PathStatistics, batch: bool) -> Layers | None:
        """A node is dead if it holds under half a row, and under 1% of an even share.

        In a stream, both a large batch and the model must neglect it. Hard assignment pays for
        each split, so it leaves the lower nodes that it has no use for.
        """
        counts, revived = statistics.counts.sum(axis=0).reshape(model.sizes), None
        if not self.may_revive or (batch and self.rows.n_rows < 100 * max(model.sizes)):
            return None
        if batch:
            counts = np.maximum(counts, 0.02 * model.weights * counts.sum())
        is_soft = self.search.for_model(model).assignment == "soft"
        for layer, size in enumerate(model.sizes if is_soft else model.sizes[:1]):
            dead = np.flatnonzero(marginal(counts, layer) < min(0.5, 0.01 * counts.sum() / size))
            if len(dead):
                revived = revive(revived or model, layer, dead, self.prior, self.rng)
        return revived

    def retreat(self, model: Layers, earlier: Layers) -> Layers | None:
        self.effort = self.effort._replace(trust=self.effort.trust / 2)
        return self.sure

    def collapse(self, model: Layers, names: Any = ()) -> list[Collapse]:
        """A few small nodes hold the outliers, and a smaller model would do worse."""
        counts = model.weights.reshape(model.sizes[0], -1) * self.weight_seen / self.rows.row_weight
        spreads = model.path_means, model.path_variances()
        needed, has_prior = model.n_features + 1, self.prior.lent.top > 0
        found = find_collapse(self.regulariser, counts, *spreads, needed, has_prior, names)
        is_harmless = has_prior and counts[counts.sum(axis=1) < needed].sum() < 0.01 * counts.sum()
        return [each for each in found if not (each.few_rows and is_harmless)]
