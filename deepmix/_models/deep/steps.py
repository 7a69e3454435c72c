"""EM for a Deep GMM."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from deepmix._engine.driver import Expected, Sizes
from deepmix._engine.rows import Rows
from deepmix._models.covariance.collapse import Collapse, find_collapse
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.deep.e_step import Expectation, PathStatistics, Search
from deepmix._models.deep.growth import grow, revive
from deepmix._models.deep.layers import Layers, marginal
from deepmix._models.deep.m_step import Effort, maximise
from deepmix._models.deep.prior import Prior
from deepmix._models.deep.start import Starter
from deepmix._models.mixed.categories import expected_sums
from deepmix._models.steps import MixtureSteps

_REGAINED = 1.2  # Trust in the M-step grows by this factor at each, and halves after a loss.


@dataclass
class DeepSteps(MixtureSteps[Layers]):
    rows: Rows
    sizes: Sizes  # to grow to
    n_diagonals: int  # likewise
    search: Search
    effort: Effort
    starter: Starter
    regulariser: Regulariser
    weight_seen: float
    resumed_prior: Prior | None = None
    sure: Layers | None = None  # the part of the last M-step that was sure to gain

    settling = 5

    @property
    def prior(self) -> Prior:
        return self.resumed_prior or self.starter.prior

    def start(self) -> Layers:
        self.effort = self.effort._replace(trust=1.0)
        model = self.starter.start(self.rows)
        self.regulariser = replace(self.regulariser, resolution=self.starter.resolution)
        return model

    def expect(self, model: Layers, carried: Any = None, categories: Any = None) -> Expected:
        noise = self.prior.noise_of(model)
        rows = self.rows
        make_job = partial(Expectation, model, noise, self.search, rows.in_float32, rows.n_jobs)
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
        """Double the top layer, then fill each lower one."""
        start, sizes = model.sizes, self.sizes
        stages = [start]
        while stages[-1][0] < sizes[0]:
            stages.append((min(2 * stages[-1][0], sizes[0]), *start[1:]))
        for depth in range(2, len(sizes) + 1):
            if (stage := (*sizes[:depth], *start[depth:])) != stages[-1]:
                stages.append(stage)
        return stages

    def grow(self, model: Layers, sizes: Sizes) -> Layers | None:
        if sizes == model.sizes and self.n_diagonals == len(model.diagonals):
            return None
        return grow(model, sizes, self.n_diagonals, self.prior, self.starter.rng)

    def revive(self, model: Layers, statistics: PathStatistics, batch: bool) -> Layers | None:
        """A node is dead if it holds under half a row, and under 1% of an even share.

        In a stream, both a large batch and the model must neglect it.
        """
        counts, revived = statistics.counts.sum(axis=0).reshape(model.sizes), None
        if batch:
            if self.rows.n_rows < 100 * max(model.sizes):
                return None
            counts = np.maximum(counts, 0.02 * model.weights * counts.sum())
        for layer, size in enumerate(model.sizes):
            dead = np.flatnonzero(marginal(counts, layer) < min(0.5, 0.01 * counts.sum() / size))
            if len(dead):
                revived = revive(revived or model, layer, dead, self.prior, self.starter.rng)
        return revived

    def retreat(self, model: Layers, earlier: Layers) -> Layers | None:
        self.effort = self.effort._replace(trust=self.effort.trust / 2)
        return self.sure

    def collapse(self, model: Layers, names: Any = ()) -> list[Collapse]:
        counts = model.weights.reshape(model.sizes[0], -1) * self.weight_seen / self.rows.row_weight
        spreads = model.path_means(), model.path_variances()
        needed, has_prior = model.n_features + 1, self.starter.strength > 0
        return find_collapse(self.regulariser, counts, *spreads, needed, has_prior, names)
