"""EM for a flat Gaussian mixture."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from deepmix.mixture._engine.driver import Expected, Steps
from deepmix.mixture._engine.moments import Moments, diagonals, per_component
from deepmix.mixture._engine.rows import Rows
from deepmix.mixture._flat.e_step import GaussianJob, Statistics
from deepmix.mixture._flat.start import Given, Starter
from deepmix.mixture._parts.components import Components
from deepmix.mixture._parts.regularise import Regulariser

_PLATEAU = 0.5  # Nats a row: a fit that gains less over one Gaussian may be stuck on it.


@dataclass
class GaussianSteps(Steps[Components]):
    rows: Rows
    regulariser: Regulariser
    starter: Starter
    given: Given = Given()
    fixed: frozenset[str] = frozenset()  # the parameters that stay as given

    job: ClassVar[type[GaussianJob]] = GaussianJob

    def __post_init__(self) -> None:
        self._own_start = False

    def start(self) -> Components:
        self._own_start = self.starter.method == "auto" and self.given.means is None
        return self._from_gaussians(self.starter.start(self.given))

    def expect(self, model: Components, carried: Any = None) -> Expected:
        statistics = self.rows.total(partial(self.job, model, self.rows.in_float32, "statistics"))[
            0
        ]
        if not np.isfinite(statistics.log_likelihood):
            raise ValueError(
                "Some rows have zero density under every component. Rescale X, raise reg_covar, or "
                "start closer to the data."
            )
        return Expected(statistics, float(statistics.log_likelihood / statistics.counts.sum()))

    def maximise(self, model: Components, statistics: Statistics, step_size: float) -> Components:
        """Below 1, ``step_size`` mixes the statistics with those that the model itself expects:
        stepwise EM with no state but the model."""
        moments, batch = statistics.moments, statistics.counts.sum()
        spread = diagonals(moments.scatter) / _positive(moments.weights)[:, None]
        noise = self.regulariser.amount(statistics.counts, moments.means, spread)
        if step_size < 1:
            statistics += self._expected_of(model, batch * (1 - step_size) / step_size)
        return self._update(model, statistics, step_size * noise)

    def escape(self, model: Components, expected: Expected) -> Components | None:
        """Our own start, if it clearly beats a fit that has stalled close to a single Gaussian."""
        if self._own_start or len(model.weights) == 1 or "means" in self.fixed:
            return None
        whole, kind = expected.statistics.moments.pooled(), model.kind
        free = whole.scatter / whole.weights[0]
        diagonals(free)[...] *= 1 + 1e-9
        kind.regularise(
            free, self.regulariser.amount(model.weights, model.means, model.variances())
        )
        one = Components.of(kind, np.ones(1), whole.means, kind.constrain(free, np.ones(1)))
        gain = expected.objective - self.expect(self._from_gaussians(one)).objective
        if gain > _PLATEAU:
            return None
        held = Given(**{name: getattr(self.given, name) for name in self.fixed})
        other = self._from_gaussians(replace(self.starter, method="auto").start(held))
        better = self.expect(other).objective > expected.objective + max(gain, 0.05)
        return other if better else None

    def _from_gaussians(self, start: Components) -> Components:
        return start

    def _update(self, old: Components, statistics: Statistics, noise: np.ndarray) -> Components:
        """The most likely parameters. A component with no rows keeps its place and shape."""
        moments, counts, fixed = statistics.moments, statistics.counts, self.fixed
        alive = has_rows(counts)
        weights, means, covariances = old.weights, old.means, old.covariances
        if "weights" not in fixed:
            weights = np.maximum(counts, 1e-18 * counts.sum())
            weights /= weights.sum()
        if "means" not in fixed:
            means = np.where(alive[:, None], moments.means, old.means)
        if "covariances" not in fixed:
            scatter = moments.about(means) if "means" in fixed else moments.scatter
            divisors = np.where(alive, self._divisors(old, statistics), 1.0)
            free = scatter / per_component(divisors, scatter)
            old.kind.regularise(free, noise)
            if not alive.all():
                free[~alive] = old.each(old.covariances)[~alive]
            covariances = old.kind.constrain(free, counts, old.covariances)
        return Components.of(old.kind, weights, means, covariances)

    def _divisors(self, old: Components, statistics: Statistics) -> np.ndarray:
        """What turns each component's scatter into its covariance."""
        return statistics.counts

    def _expected_of(self, model: Components, n_rows: float) -> Statistics:
        """The statistics that the model expects of its own rows."""
        counts, covariances = n_rows * model.weights, model.each(model.covariances)
        moments = Moments(counts, model.means, covariances * per_component(counts, covariances))
        return Statistics(moments, counts, 0.0)


def has_rows(counts: np.ndarray) -> np.ndarray:
    return counts > 1e-15 * counts.sum()


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, 1.0)
