"""Student-t components: Gaussians whose precision each row multiplies by a gamma *factor*."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln, zeta

from deepmix._engine.moments import Moments, per_component
from deepmix._gaussians import Gaussians
from deepmix._models.flat.coordinates import GaussianCoordinates
from deepmix._models.flat.e_step import Complete, GaussianJob, Statistics
from deepmix._models.flat.model import FlatModel, free_type
from deepmix._models.flat.steps import GaussianSteps, has_rows
from deepmix._models.missing.incomplete import Incomplete

DOF_RANGE = (0.1, 1000.0)
_STARTING_DOF = 10.0


@dataclass(frozen=True)
class StudentModel(FlatModel):
    dof: np.ndarray  # (k,)

    @classmethod
    def around(cls, gaussians: FlatModel, dof: np.ndarray) -> "StudentModel":
        values: list[Any] = [getattr(gaussians, field.name) for field in fields(FlatModel)]
        return cls(*values, dof=dof)  # type: ignore[misc]

    def gaussians(self, names: tuple[str, ...] = ()) -> Gaussians:
        return replace(super().gaussians(names), dof=self.dof)

    def n_parameters(self, fixed: frozenset[str] = frozenset()) -> int:
        return super().n_parameters(fixed) + len(self.dof)

    def _standard_draws(self, labels: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        dof = self.dof[labels]
        return super()._standard_draws(labels, rng) * np.sqrt(dof / rng.chisquare(dof))[:, None]


def free_model(weights: np.ndarray, means: np.ndarray, covariances: Any, dof: Any) -> FlatModel:
    """A full or a diagonal model: Student-t, or Gaussian if ``dof`` is None or infinite."""
    model = FlatModel.of(free_type(covariances.ndim == 2), weights, means, covariances)
    if dof is None or np.isinf(dof).all():
        return model
    return StudentModel.around(model, np.full(len(weights), dof))


@dataclass(frozen=True)
class StudentStatistics(Statistics):
    """``moments`` weighs each row by its expected factor."""

    log_factors: np.ndarray  # (k,): the summed expected logs of the factors


class StudentJob(GaussianJob):
    model: StudentModel

    def _energies(self, rows: Complete | Incomplete) -> tuple[np.ndarray, Any]:
        dof, (d, places) = self.model.dof[:, None], _distinct_widths(rows)
        constants = d * np.log(dof * np.pi) + 2 * (gammaln(dof / 2) - gammaln((dof + d) / 2))
        energies = rows.distances / dof
        energies += 1
        np.log(energies, out=energies)  # Without AVX-512, log1p takes several times as long.
        energies *= dof + rows.n_observed
        energies += constants[:, places]
        return rows.marginal(energies), 0.0

    def _sums(self, rows: Complete | Incomplete, weights: np.ndarray, total: float) -> Statistics:
        dof, (d, places) = self.model.dof[:, None], _distinct_widths(rows)
        # A factor's posterior is chi-squared, of ``dof + n_observed`` degrees, over its divisor.
        divisors = dof + rows.distances.clip(0, np.finfo(rows.distances.dtype).max)
        log_factors = np.log(divisors)
        np.subtract(digamma((dof + d) / 2)[:, places] + np.log(2), log_factors, out=log_factors)
        logs = np.einsum("kn,kn->k", weights, log_factors)
        moments = rows.moments(weights, np.divide(dof + rows.n_observed, divisors, out=divisors))
        return StudentStatistics(moments, weights.sum(axis=1), total, logs)


def _distinct_widths(rows: Complete | Incomplete) -> tuple[np.ndarray, np.ndarray]:
    """The few numbers of observed values, so that gamma functions are taken of those alone; and
    each row's place among them."""
    return np.unique(np.atleast_1d(rows.n_observed), return_inverse=True)


class StudentCoordinates(GaussianCoordinates):
    """The logs of the degrees of freedom come last."""

    def vector(self, model: Any) -> np.ndarray:
        return np.append(super().vector(model), np.log(model.dof))

    def gradient(self, model: Any, moved: Any) -> np.ndarray:
        half = model.dof / 2
        information = moved.weights * (half**2 * zeta(2, half) - half)
        return np.append(super().gradient(model, moved), information * np.log(moved.dof / 2 / half))

    def model(self, vector: np.ndarray, near: Any) -> StudentModel | None:
        rest, logs = np.split(vector, [-len(near.dof)])
        dof = np.exp(np.clip(logs, *np.log(DOF_RANGE))).clip(near.dof / 2, near.dof * 2)
        gaussians = super().model(rest, near)
        return None if gaussians is None else StudentModel.around(gaussians, dof)


class StudentSteps(GaussianSteps):
    """The factors' mean is left free, and then folded into the covariance (Liu, Rubin and Wu,
    1998). That converges much sooner than plain EM, and has the same fixed points."""

    job = StudentJob

    def coordinates(self) -> StudentCoordinates:
        return StudentCoordinates(self.fixed, self.regulariser)

    def from_gaussians(self, start: FlatModel) -> StudentModel:
        return StudentModel.around(start, np.full(len(start.weights), _STARTING_DOF))

    def _update(
        self, old: Any, statistics: Any, noise: np.ndarray, strength: float
    ) -> StudentModel:
        alive, dof, moments = has_rows(statistics.counts), old.dof.copy(), statistics.moments
        counts = np.where(alive, statistics.counts, 1.0)
        factors = np.where(alive, moments.weights, 1.0) / counts
        logs = statistics.log_factors / counts
        means = self._factor_means(old, factors, strength / counts)
        dof[alive] = _dof((factors / means - 1 - logs + np.log(means))[alive])
        scatter = moments.scatter / per_component(means, moments.scatter)
        folded = replace(
            statistics, moments=Moments(moments.weights / means, moments.means, scatter)
        )
        return StudentModel.around(super()._update(old, folded, noise, strength), dof)

    def _factor_means(self, old: Any, averages: np.ndarray, prior_shares: np.ndarray) -> np.ndarray:
        """The most probable ones. They change a prior's penalty, and then solve a quadratic."""
        if not old.kind.own_volumes:
            return np.ones(len(averages))
        if not prior_shares.any():
            return averages
        pull = prior_shares * old.means.shape[1] / old.dof
        a, b = pull * (2 - self._prior_terms(old)[1]), 1 - pull
        return 2 * averages / np.maximum(b + np.sqrt(b * b + 4 * a * averages), 1e-9)

    def _expected_of(self, model: Any, n_rows: float) -> StudentStatistics:
        gaussian = super()._expected_of(model, n_rows)
        logs = gaussian.counts * (digamma(model.dof / 2) - np.log(model.dof / 2))
        return StudentStatistics(gaussian.moments, gaussian.counts, 0.0, logs)


def _dof(targets: np.ndarray) -> np.ndarray:
    """Twice the shape ``a`` of a gamma law at which ``log(a) - digamma(a)`` is each target."""
    targets = np.maximum(targets, 1e-6)
    shape = 0.5 / targets  # A lower bound, from which Newton's method climbs without overshooting.
    for _ in range(8):
        shape -= (np.log(shape) - digamma(shape) - targets) / (1 / shape - zeta(2, shape))
    return np.clip(2 * shape, *DOF_RANGE)
