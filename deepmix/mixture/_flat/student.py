"""Student-t components: Gaussians whose precision each row multiplies by a gamma *factor*."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import digamma, gammaln, zeta

from deepmix.mixture._flat.e_step import Complete, GaussianJob, Statistics
from deepmix.mixture._flat.steps import GaussianSteps, has_rows
from deepmix.mixture._parts.components import Components

if TYPE_CHECKING:
    from deepmix.mixture._parts.missing import Incomplete

DOF_RANGE = (0.1, 1000.0)
_STARTING_DOF = 10.0


@dataclass(frozen=True)
class StudentComponents(Components):
    dof: np.ndarray  # (k,)

    @classmethod
    def around(cls, gaussians: Components, dof: np.ndarray) -> "StudentComponents":
        values: list[Any] = [getattr(gaussians, field.name) for field in fields(Components)]
        return cls(*values, dof=dof)  # type: ignore[misc]

    def n_parameters(self) -> int:
        return super().n_parameters() + len(self.dof)

    def _standard_draws(self, labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        dof = self.dof[labels]
        return super()._standard_draws(labels, rng) * np.sqrt(dof / rng.chisquare(dof))[:, None]


@dataclass(frozen=True)
class StudentStatistics(Statistics):
    """``moments`` weighs each row by its expected factor."""

    log_factors: np.ndarray  # (k,): the summed expected logs of the factors


class StudentJob(GaussianJob):
    model: StudentComponents

    def _energies(self, rows: "Complete | Incomplete") -> tuple[np.ndarray, Any]:
        dof, d = self.model.dof[:, None], rows.n_observed
        energies = (dof + d) * np.log1p(rows.distances / dof)
        energies += d * np.log(dof * np.pi) + 2 * (gammaln(dof / 2) - gammaln((dof + d) / 2))
        return rows.marginal(energies), 0.0

    def _sums(self, rows: "Complete | Incomplete", weights: np.ndarray, total: float) -> Statistics:
        dof = self.model.dof[:, None]
        shapes, rates = (dof + rows.n_observed) / 2, (dof + np.maximum(rows.distances, 0)) / 2
        logs = np.einsum("kn,kn->k", weights, digamma(shapes) - np.log(rates))
        moments = rows.moments(weights, shapes / rates)
        return StudentStatistics(moments, weights.sum(axis=1), total, logs)


class StudentSteps(GaussianSteps):
    """The factors' mean is left free and folded into the covariance (Liu, Rubin and Wu, 1998).

    That converges much sooner than plain EM, and has the same fixed points. It needs a covariance
    type in which each component has a volume of its own.
    """

    job = StudentJob

    def _from_gaussians(self, start: Components) -> StudentComponents:
        return StudentComponents.around(start, np.full(len(start.weights), _STARTING_DOF))

    def _update(self, old: Any, statistics: Any, noise: np.ndarray) -> StudentComponents:
        alive, dof = has_rows(statistics.counts), old.dof.copy()
        means = statistics.moments.weights[alive] / statistics.counts[alive]
        logs = statistics.log_factors[alive] / statistics.counts[alive]
        dof[alive] = _dof((np.log(means) if old.kind.own_volumes else means - 1) - logs)
        return StudentComponents.around(super()._update(old, statistics, noise), dof)

    def _divisors(self, old: Components, statistics: Statistics) -> np.ndarray:
        return statistics.moments.weights if old.kind.own_volumes else statistics.counts

    def _expected_of(self, model: Any, n_rows: float) -> StudentStatistics:
        gaussian = super()._expected_of(model, n_rows)
        logs = gaussian.counts * (digamma(model.dof / 2) - np.log(model.dof / 2))
        return StudentStatistics(gaussian.moments, gaussian.counts, 0.0, logs)


def _dof(gaps: np.ndarray) -> np.ndarray:
    """Twice the shape ``a`` of a gamma law at which ``log(a) - digamma(a)`` is each gap."""
    gaps = np.maximum(gaps, 1e-6)
    shape = 0.5 / gaps  # A lower bound, from which Newton's method climbs without overshooting.
    for _ in range(8):
        shape -= (np.log(shape) - digamma(shape) - gaps) / (1 / shape - zeta(2, shape))
    return np.clip(2 * shape, *DOF_RANGE)
