"""Variational Bayes for a Gaussian mixture (Bishop, 2006, section 10.2), in scikit-learn's form.

A normal-Wishart law is a set of `Moments`: the mean's precision as weights, the mean, and the
inverse scale matrix as scatter. The posterior is then the prior plus the rows' moments.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from deepmix._engine.driver import Expected
from deepmix._engine.moments import Moments, diagonals, per_component
from deepmix._engine.rows import Rows
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.covariance.types import CovarianceType
from deepmix._models.flat.e_step import GaussianJob, Statistics
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.start import FlatStarter
from deepmix._models.steps import MixtureSteps

_LEAST_COUNT = 10 * np.finfo(np.float64).eps


class Priors(NamedTuple):
    process: bool  # The weights break a stick, or else are Dirichlet.
    concentration: float
    mean_precision: float
    mean: np.ndarray  # (d,)
    dof: float
    scale: np.ndarray  # (d, d), (d,), or () if spherical

    def concentrations(self, counts: np.ndarray) -> Any:
        """Those of the weights' posterior: a Dirichlet's, or a pair for each break's beta law."""
        if not self.process:
            return self.concentration + counts
        later = np.zeros(len(counts))
        later[:-1] = counts[:0:-1].cumsum()[::-1]
        return 1 + counts, self.concentration + later

    def mean_weights(self, counts: np.ndarray) -> np.ndarray:
        weights = self.concentrations(counts)
        if self.process:
            taken, left = weights
            weights = taken / (taken + left)
            weights[1:] *= (left / (taken + left))[:-1].cumprod()
        return weights / weights.sum()

    def degrees(self, counts: np.ndarray, kind: CovarianceType) -> np.ndarray:
        return self.dof + (counts if kind.own_volumes else np.full(len(counts), counts.mean()))


@dataclass(frozen=True)
class Posterior(FlatModel):
    """``covariances`` are the inverses of the expected precisions."""

    priors: Priors
    counts: np.ndarray  # (k,): the rows that each component holds

    @cached_property
    def degrees(self) -> np.ndarray:
        return self.priors.degrees(self.counts, self.kind)

    @property
    def mean_precisions(self) -> np.ndarray:
        return self.priors.mean_precision + self.counts

    def offsets(self) -> np.ndarray:
        """With these, a Gaussian's E-step gives the expected log-densities."""
        return self._offsets

    @cached_property
    def _offsets(self) -> np.ndarray:
        d, concentrations = self.means.shape[1], self.priors.concentrations(self.counts)
        if self.priors.process:
            log_weights, left = digamma(concentrations) - digamma(sum(concentrations))
            log_weights[1:] += left[:-1].cumsum()
        else:
            log_weights = digamma(concentrations) - digamma(concentrations.sum())
        log_dets = self._log_det_scales + digamma(self._half_degrees).sum(axis=1)
        return log_weights + (log_dets - d / self.mean_precisions) / 2

    def log_normaliser(self) -> float:
        """Up to a constant. With the entropy of what is latent, it is the evidence's bound."""
        d, concentrations = self.means.shape[1], self.priors.concentrations(self.counts)
        if self.priors.process:
            total = betaln(*concentrations).sum()
        else:
            total = gammaln(concentrations).sum() - gammaln(concentrations.sum())
        total += self.degrees @ self._log_det_scales / 2 + gammaln(self._half_degrees).sum()
        return float(total - d / 2 * np.log(self.mean_precisions).sum())

    @cached_property
    def _half_degrees(self) -> np.ndarray:
        return (self.degrees[:, None] - np.arange(self.means.shape[1])) / 2

    @cached_property
    def _log_det_scales(self) -> np.ndarray:
        """Of twice each Wishart's scale matrix."""
        return 2 * self.log_dets + self.means.shape[1] * np.log(2 / self.degrees)


@dataclass
class VariationalSteps(MixtureSteps[Posterior]):
    rows: Rows
    regulariser: Regulariser
    starter: FlatStarter
    find_priors: Callable[[], Priors]  # It may take a pass over the rows.
    weight_seen: float
    in_stream: bool  # A stream keeps the priors of its first batch.

    def start(self) -> Posterior:
        moments, seeds = self.starter.moments()
        if seeds is None:
            moments = _scaled(moments, self.rows.total_weight() / moments.weights.sum())
        else:  # As in scikit-learn, each component starts with its seed alone.
            moments = Moments(np.ones(len(seeds)), seeds, np.zeros_like(moments.scatter))
        return self._posterior(self._priors, self._with_noise(moments))

    def expect(self, model: Posterior, carried: Any = None, categories: Any = None) -> Expected:
        """The bound is that after the M-step, as in scikit-learn, so this takes that step too."""
        assert categories is None, "The wrappers refuse a Bayesian mixture of categories."
        sums = self.rows.total(partial(GaussianJob, model, False, "statistics"))[0]
        moments = self._with_noise(sums.moments)
        updated = self._posterior(model.priors if self.in_stream else self._priors, moments)
        return Expected((moments, updated), _entropy(model, sums) + updated.log_normaliser())

    def maximise(self, model: Posterior, statistics: Any, step_size: float) -> Posterior:
        """Below 1, the batch stands for that share of all rows so far, and the earlier ones fade
        to match: stochastic variational inference (Hoffman and others, 2013)."""
        batch, updated = statistics
        if step_size == 1:
            return updated  # type: ignore[no-any-return]
        before, new = model.counts.sum(), batch.weights.sum()
        kept = min(1.0, (1 - step_size) * (before + new) / before)
        batch = _scaled(batch, kept * before / new * step_size / (1 - step_size))
        covariances = model.each(model.covariances)
        scatter = covariances * per_component(model.degrees, covariances)
        earlier = _scaled(Moments(model.mean_precisions, model.means, scatter), kept)
        law = _scaled(self._prior_moments(model.priors), 1 - kept) + earlier + batch
        return self._from_law(model.priors, law, kept * model.counts + batch.weights)

    @cached_property
    def _priors(self) -> Priors:
        return self.find_priors()

    def _with_noise(self, moments: Moments) -> Moments:
        counts = moments.weights + _LEAST_COUNT
        free = moments.scatter / per_component(counts, moments.scatter)
        noise = self.regulariser.amount(counts, moments.means, diagonals(free))
        self.starter.kind.regularise(free, noise)
        return Moments(counts, moments.means, free * per_component(counts, free))

    def _prior_moments(self, priors: Priors) -> Moments:
        k, d = self.starter.k, len(priors.mean)
        scatter = np.empty((k, d) if self.starter.kind.diagonal else (k, d, d))
        scatter[...] = priors.scale
        diagonals(scatter)[...] *= 1 + 1e-12  # The default is singular where columns are collinear.
        return Moments(np.full(k, priors.mean_precision), priors.mean[None].repeat(k, 0), scatter)

    def _posterior(self, priors: Priors, moments: Moments) -> Posterior:
        return self._from_law(priors, self._prior_moments(priors) + moments, moments.weights)

    def _from_law(self, priors: Priors, law: Moments, counts: np.ndarray) -> Posterior:
        kind = self.starter.kind
        free = law.scatter / per_component(priors.degrees(counts, kind), law.scatter)
        covariances, weights = kind.constrain(free, np.ones(len(free))), priors.mean_weights(counts)
        return Posterior.of(kind, weights, law.means, covariances, priors=priors, counts=counts)


def _scaled(moments: Moments, factor: float) -> Moments:
    return replace(moments, weights=moments.weights * factor, scatter=moments.scatter * factor)


def _entropy(model: Posterior, sums: Statistics) -> float:
    """That of the labels and missing values: the log-likelihood less the expected joint one."""
    precisions = model.each(model.precisions)
    distances = (precisions * sums.moments.about(model.means)).sum()
    constant = model.means.shape[1] / 2 * np.log(2 * np.pi)
    return float(sums.log_likelihood - sums.counts @ (model.offsets() - constant) + distances / 2)
