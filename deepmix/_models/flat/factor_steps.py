"""The start and the M-step of a mixture of factor analysers."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from deepmix._engine.driver import Expected
from deepmix._engine.moments import per_component
from deepmix._engine.rows import Block, Rows
from deepmix._models.covariance.collapse import Collapse, find_collapse
from deepmix._models.covariance.prior import CovariancePrior
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.covariance.types import SINGULAR
from deepmix._models.flat.e_step import GaussianJob
from deepmix._models.flat.factors import FactorJob, Factors, FactorStatistics
from deepmix._models.flat.model import FlatModel
from deepmix._models.flat.start import FlatStarter
from deepmix._models.flat.steps import Given, has_rows
from deepmix._models.mixed.categories import expected_sums
from deepmix._models.start.sample import Start, one_hot
from deepmix._models.steps import MixtureSteps

_LEAST_SHARE = 0.02  # of a variance, that a start leaves to the noise or gives to a factor


@dataclass
class FactorSteps(MixtureSteps[Factors]):
    """EM (Ghahramani and Hinton, 1996), in which the factors' mean and covariance are left free
    and then folded into the parameters (Liu, Rubin and Wu, 1998). That converges much sooner."""

    rows: Rows
    regulariser: Regulariser
    starter: FlatStarter  # of the noise's type
    n_factors: int
    tied: bool
    strength: float  # of the prior
    prior_root: np.ndarray | None  # The first E-step sets it, for all starts.
    weight_seen: float  # of a stream, among all of whose rows the prior counts once

    def start(self) -> Factors:
        starter, sample = self.starter, self.starter.sample
        if starter.method != "auto":
            plain = starter.start(Given())
            labels = GaussianJob(plain, False, "labels")(Block(sample.filled(), None, True, None))
            return self._around(plain, Start(sample, one_hot(labels, starter.k)))
        k, rows = starter.k, Rows(*sample, allow_nan=True)
        if k == 1 or starter.n_partitions or not starter.starts.is_wide:
            return self.from_start(Start(sample, one_hot(starter.partition(), k)))
        starter.n_partitions += 1  # In a wide table, EM will hardly move a row, so two are tried.
        partitions = starter.starts.thorough(k, starter.kind), starter.starts.ward(k)
        starts = [self.from_start(Start(sample, one_hot(each, k))) for each in partitions]
        return max(
            starts, key=lambda s: rows.total(partial(FactorJob, s, "statistics"))[0].log_likelihood
        )

    def from_start(self, start: Start) -> Factors:
        return self._around(
            self.starter.from_moments(start.moments(True), Given(), start.sample), start
        )

    def _around(self, plain: FlatModel, start: Start) -> Factors:
        """Give each diagonal Gaussian the principal axes of its rows."""
        kind, rng, q, (k, d) = plain.kind, self.starter.rng, self.n_factors, plain.means.shape
        (X, weights), labels = start.sample, start.posteriors.argmax(axis=0)
        variances = plain.variances()
        scale = np.sqrt(plain.weights @ variances)
        Z = np.nan_to_num((X - plain.means[labels]) / scale, copy=False)
        parts = [slice(None)] if self.tied else [labels == j for j in range(k)]
        axes = np.array([_principal_loadings(Z[part], weights[part], q, rng) for part in parts])
        loadings = np.broadcast_to(axes * scale[:, None], (k, d, q))
        noise = np.maximum(variances - (loadings**2).sum(axis=2), _LEAST_SHARE * variances)
        noise = kind.each(kind.constrain(noise, plain.weights), k, d)
        return Factors(kind, self.tied, plain.weights, plain.means, loadings, noise)

    def expect(self, model: Factors, carried: Any = None, categories: Any = None) -> Expected:
        job = partial(FactorJob, model, "statistics")
        sums, level_counts, _ = expected_sums(self.rows, job, categories)
        lent, penalty = self._lent(model) if self.strength else (None, 0.0)
        objective = sums.log_likelihood / sums.counts.sum() - penalty / self.weight_seen
        return Expected((sums, lent), float(objective), level_counts=level_counts)

    def collapse(self, model: Factors, names: Any = ()) -> list[Collapse]:
        counts = model.weights[:, None] * self.weight_seen / self.rows.row_weight
        needed = 0 if self.tied else self.n_factors + 2
        spreads = model.means, model.variances()
        return find_collapse(self.regulariser, counts, *spreads, needed, self.strength > 0, names)

    def _lent(self, model: Factors) -> tuple[tuple[np.ndarray, ...], float]:
        """The moments ``xx``, ``xz`` and ``zz`` of the rows that the prior lends, and its penalty.

        It is the prior of every mixture, with the pooled noise as its typical covariance.
        """
        if self.prior_root is None:
            self.prior_root = np.sqrt(model.weights @ model.noise)
        prior, job = CovariancePrior(self.strength, self.prior_root), FactorJob(model, "joint")
        roots, log_dets = job.whole
        half = job.pulls @ roots
        precisions = np.maximum(job.precisions - np.einsum("kdq,kdq->kd", half, half), 0)
        log_dets = (log_dets + np.log(model.noise).sum(axis=1)) / 2
        sizes, penalty = prior.sizes(np.sqrt(precisions), log_dets)
        xx, slopes = sizes[:, None] * prior.typical, half @ roots.mT
        xz = xx[:, :, None] * slopes
        return (xx, xz, slopes.mT @ xz + roots @ roots.mT), penalty

    def maximise(self, model: Factors, statistics: Any, step_size: float) -> Factors:
        """Below 1, ``step_size`` mixes the statistics with those that the model itself expects."""
        (sums, lent), kind, (k, d, q) = statistics, model.kind, model.loadings.shape
        if step_size < 1:
            sums += _expected_of(model, sums.counts.sum() * (1 - step_size) / step_size)
        if not (alive := has_rows(sums.counts)).all():  # The others keep their place and shape.
            sums += _expected_of(model, 1e-18 * sums.counts.sum() * ~alive, each=True)
        shares, counts = sums.counts / sums.counts.sum(), sums.counts[:, None]
        x, z = sums.x / counts, sums.z / counts
        xx = np.maximum(sums.xx / counts - x**2, 0)
        xz = sums.xz / counts[:, None] - x[:, :, None] * z[:, None]
        zz = sums.zz / counts[:, None] - z[:, :, None] * z[:, None]
        weights = shares
        if lent is not None:
            shares = sums.counts + step_size * self.strength
            own, shares = sums.counts / shares, shares / shares.sum()
            xx, xz, zz = (
                b + per_component(own, a) * (a - b) for a, b in zip((xx, xz, zz), lent, strict=True)
            )
        if model.tied:  # Each column weighs the components by how little noise they have in it.
            trust = shares[:, None] / model.noise
            normal, right = np.einsum("kd,kpq->dpq", trust, zz), np.einsum("kd,kdq->dq", trust, xz)
            slopes = np.broadcast_to(np.linalg.solve(normal, right[..., None])[..., 0], (k, d, q))
            root = np.linalg.cholesky(np.tensordot(shares, zz, axes=1))
            loadings = np.broadcast_to(slopes[0] @ root, (k, d, q))
        else:
            slopes = xz @ np.linalg.inv(zz)
            loadings = slopes @ np.linalg.cholesky(zz)
        means, noise = model.means + x, xx + np.einsum("kdq,kdq->kd", slopes @ zz - 2 * xz, slopes)
        least = self.regulariser.amount(weights, means, xx)
        if self.regulariser.setting == "rounding":
            least = np.maximum(least, self.regulariser.floor)
        noise = kind.each(kind.constrain(noise, shares), k, d)
        noise = np.maximum(noise, kind.least_variances(least))
        if not (noise > 1e-14 * xx).all():
            raise ValueError(SINGULAR)
        return Factors(kind, model.tied, weights, means, loadings, noise)


def _expected_of(model: Factors, n_rows: Any, each: bool = False) -> FactorStatistics:
    """The statistics that the model expects of so many rows in all, or of ``each`` component."""
    k, d, q = model.loadings.shape
    counts = n_rows if each else n_rows * model.weights
    xx, stacked = counts[:, None] * model.variances(), counts[:, None, None]
    x, z = np.zeros((k, d)), np.zeros((k, q))
    return FactorStatistics(counts, x, z, xx, stacked * model.loadings, stacked * np.eye(q), 0.0)


def _principal_loadings(
    Z: np.ndarray, weights: np.ndarray, q: int, rng: np.random.RandomState
) -> np.ndarray:
    """The loadings of probabilistic PCA (Tipping and Bishop, 1999), for centred rows.

    None is left at zero, where EM would hold it.
    """
    d = Z.shape[1]
    Z = np.vstack(
        [Z * np.sqrt(weights / weights.sum())[:, None], np.zeros((q, d))]
    )  # q axes exist.
    _, deviations, axes = randomized_svd(Z, q, n_iter=2, flip_sign=False, random_state=rng)
    variances, axes = deviations**2, axes.T
    rest = (np.vdot(Z, Z) - variances.sum()) / max(d - q, 1)
    return axes * np.sqrt(np.maximum(variances - rest, _LEAST_SHARE))
