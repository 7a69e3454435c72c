"""Factor analysers: ``x = mean + loadings @ z + noise``. Their parameters, E-step and scoring.

Nothing here forms a ``(d, d)`` matrix.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.differences import Differences
from deepmix._engine.moments import Additive, diagonals
from deepmix._engine.posteriors import TRAINING_FLOOR, log_of, softmax
from deepmix._engine.rows import Block
from deepmix._engine.scoring import Scorer
from deepmix._gaussians import Gaussians, Index
from deepmix._models.covariance.types import CovarianceType
from deepmix._models.missing.conditioning import Known
from deepmix._spans import spans

_MAX_TERMS = 1e7  # of a distance by matrix products, whose error is then 1e-9


@dataclass(frozen=True)
class Factors:
    kind: CovarianceType  # of the noise
    tied: bool  # whether the components share their loadings
    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)
    loadings: np.ndarray  # (k, d, q)
    noise: np.ndarray  # (k, d): variances

    def variances(self) -> np.ndarray:
        return self.noise + np.einsum("kdq,kdq->kd", self.loadings, self.loadings)

    def rescaled(self, factors: np.ndarray, shifts: np.ndarray) -> "Factors":
        """The model of ``factors * x + shifts``."""
        if self.kind.spherical:  # It has no spread of one column's own.
            return self
        means, loadings = self.means * factors + shifts, self.loadings * factors[:, None]
        return replace(self, means=means, loadings=loadings, noise=self.noise * factors**2)

    def covariances(self, components: Index, columns: Index) -> np.ndarray:
        loadings = self.loadings[components][:, columns]
        matrices = loadings @ loadings.mT
        diagonals(matrices)[...] += self.noise[components][:, columns]
        return matrices

    def gaussians(self, names: tuple[str, ...] = ()) -> Gaussians:
        return Gaussians(self.weights, self.means, self.covariances, names=names)

    def n_parameters(self) -> int:
        """Loadings count up to a rotation, and never for more than a free covariance."""
        k, d, q = self.loadings.shape
        q = min(q, d)
        loadings = (1 if self.tied else k) * (d * q - q * (q - 1) // 2)
        distinct = 1 if self.tied and not self.kind.own_volumes else k
        spread = min(loadings + self.kind.n_parameters(k, d), distinct * d * (d + 1) // 2)
        return k - 1 + k * d + spread

    def sample(self, n: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
        k, d, q = self.loadings.shape
        labels = rng.choice(k, n, p=self.weights / self.weights.sum())
        X = rng.standard_normal((n, d)) * np.sqrt(self.noise)[labels] + self.means[labels]
        factors = rng.standard_normal((n, q))
        for label in np.unique(labels):
            X[labels == label] += factors[labels == label] @ self.loadings[label].T
        return X, labels

    def given(self, known: Known) -> "Factors":
        """The other columns are factor analysers still, of the factors' posterior."""
        seen, rest = self._of_columns(known.columns), self._of_columns(known.rest)
        job = FactorJob(seen, "joint")
        inferred = job.infer(known.values[None], complete=True)
        return replace(
            rest,
            tied=self.tied and not self.kind.own_volumes,
            weights=softmax(inferred.joint)[0][:, 0],
            means=rest.means + (inferred.factors @ rest.loadings.mT)[:, 0],
            loadings=rest.loadings @ job.whole[0],
        )

    def _of_columns(self, columns: np.ndarray) -> "Factors":
        means, loadings, noise = (a[:, columns] for a in (self.means, self.loadings, self.noise))
        return replace(self, means=means, loadings=loadings, noise=noise)


@dataclass(frozen=True)
class FactorStatistics(Additive):
    """Expected sums for each component, of rows ``x`` less its present mean and factors ``z``."""

    counts: np.ndarray  # (k,)
    x: np.ndarray  # (k, d)
    z: np.ndarray  # (k, q)
    xx: np.ndarray  # (k, d): the diagonal alone
    xz: np.ndarray  # (k, d, q)
    zz: np.ndarray  # (k, q, q)
    log_likelihood: float


class Inferred(NamedTuple):
    joint: np.ndarray  # (k, n)
    residuals: np.ndarray  # (k, n, d): rows less each mean, with what is missing at its expectation
    factors: np.ndarray  # (k, n, q): their posterior means
    spreads: np.ndarray  # their posterior covariances: (k, q, q), or with NaN (k, n, q, q)


class FactorJob(Scorer):
    def __init__(self, model: Factors, output: str) -> None:
        self.model, self.output = model, output
        k, d, q = model.loadings.shape
        self.precisions = 1 / model.noise
        self.pulls = model.loadings * self.precisions[:, :, None]
        self.logs = np.log(2 * np.pi * model.noise)
        self.whole = _posterior_roots(model.loadings.mT @ self.pulls)
        self.centre = model.weights @ model.means
        terms = (model.variances() + (model.means - self.centre) ** 2) * self.precisions
        self.products_cancel = not terms.sum(axis=1).max() <= _MAX_TERMS
        # A block's work should stay in cache, but outweigh its statistics.
        most = min(2**22 // (k * (q + 1)), 2**19 // d)
        self.block_rows = max(16, 2 * q, min(most, max(1024, 2**18 // (k * (q + 1)))))

    def joint(self, block: Block) -> np.ndarray:
        if block.complete and not self.products_cancel:
            return self._project(block.X)[0]
        return np.hstack([self.infer(block.X[s], block.complete).joint for s in self._spans(block)])

    def imputed(self, block: Block) -> np.ndarray:
        X = block.X.copy()
        for span in [] if block.complete else self._spans(block):
            inferred = self.infer(X[span], complete=False)
            posteriors = softmax(inferred.joint)[0]
            expected = np.einsum("kn,knd->nd", posteriors, inferred.residuals)
            np.copyto(X[span], expected + posteriors.T @ self.model.means, where=np.isnan(X[span]))
        return X

    def statistics(self, block: Block) -> tuple[FactorStatistics, None]:
        return self.given(block, np.zeros((1, len(block.X))))[0], None

    def given(self, block: Block, evidence: np.ndarray) -> tuple[FactorStatistics, np.ndarray]:
        """The statistics and weighted posteriors, under further log-likelihoods ``(k, n)``."""
        if block.complete and not self.products_cancel:
            return self._sums_of_products(block, evidence)
        total, posteriors = None, []
        for span in self._spans(block):
            weights = None if block.weights is None else block.weights[span]
            piece = Block(block.X[span], weights, block.complete, None)
            sums, shares = self._sums_of_residuals(piece, evidence[:, span])
            total = sums if total is None else total + sums
            posteriors.append(shares)
        assert total is not None
        return total, np.hstack(posteriors)

    def _spans(self, block: Block) -> list[slice]:
        """Few enough rows that their residuals from every mean stay in cache."""
        return spans(len(block.X), min(self.model.means.size, 2**13), 2**17)

    def _project(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The joint log-densities by Woodbury's formula; the centred rows, with a column of ones;
        and ``(k, q, n)``, the factors' posterior means in units of their posterior spread."""
        (k, d, q), Z = self.model.loadings.shape, np.ones((len(X), X.shape[1] + 1))
        np.subtract(X, self.centre, out=Z[:, :d])
        white = (self._projection @ Z.T).reshape(k, q, -1)
        distances = Differences(self.model.means, np.sqrt(self.precisions))(X)
        distances -= np.einsum("kqn,kqn->kn", white, white)
        offsets = log_of(self.model.weights) - (self.whole[1] + self.logs.sum(axis=1)) / 2
        return offsets[:, None] - distances / 2, Z, white

    @cached_property
    def _projection(self) -> np.ndarray:
        slopes = (self.pulls @ self.whole[0]).mT
        shifts = slopes @ (self.centre - self.model.means)[:, :, None]
        return np.concatenate([slopes, shifts], axis=2).reshape(-1, len(self.centre) + 1)

    def _sums_of_products(self, block: Block, evidence: Any) -> tuple[FactorStatistics, np.ndarray]:
        joint, Z, white = self._project(block.X)
        weights, total = _weigh(block, joint + evidence)
        (k, q, n), roots, means = white.shape, self.whole[0], self.model.means - self.centre
        weighted, firsts = white * weights[:, None], weights @ Z
        crossed = roots @ (weighted.reshape(k * q, n) @ Z).reshape(k, q, -1)
        counts, z = firsts[:, -1], crossed[:, :, -1]
        x = firsts[:, :-1] - counts[:, None] * means
        xx = (weights @ np.square(Z, out=Z))[:, :-1] - means * (firsts[:, :-1] + x)
        xz = (crossed[:, :, :-1] - z[:, :, None] * means[:, None]).mT
        zz = roots @ (weighted @ white.mT + counts[:, None, None] * np.eye(q)) @ roots.mT
        return FactorStatistics(counts, x, z, xx, xz, zz, total), weights

    def _sums_of_residuals(
        self, block: Block, evidence: Any
    ) -> tuple[FactorStatistics, np.ndarray]:
        joint, residuals, factors, spreads = self.infer(block.X, block.complete)
        weights, total = _weigh(block, joint + evidence)
        counts, rows, weighted = weights.sum(axis=1), weights[:, None], factors * weights[..., None]
        x, xz, zz = (rows @ residuals)[:, 0], residuals.mT @ weighted, factors.mT @ weighted
        xx = (rows @ np.square(residuals, out=residuals))[:, 0]
        if block.complete:
            zz += counts[:, None, None] * spreads
        else:  # A missing value varies with the factors, and has its own noise besides.
            missing, loadings = 1.0 * np.isnan(block.X), self.model.loadings
            spreads *= weights[:, :, None, None]
            zz += spreads.sum(axis=1)
            unsure = (missing.T @ spreads.reshape(*weights.shape, -1)).reshape(*loadings.shape, -1)
            shared = np.einsum("kdp,kdpq->kdq", loadings, unsure)
            xz += shared
            xx += np.einsum("kdq,kdq->kd", shared, loadings) + weights @ missing * self.model.noise
        return FactorStatistics(counts, x, weighted.sum(axis=1), xx, xz, zz, total), weights

    def infer(self, X: np.ndarray, complete: bool) -> Inferred:
        model = self.model
        residuals = X - model.means[:, None]
        if complete:
            roots, log_dets = self.whole
            spreads = roots @ roots.mT
            factors = residuals @ self.pulls @ roots @ roots.mT
            energies = (log_dets + self.logs.sum(axis=1))[:, None]
        else:
            missing, (k, _, q) = np.isnan(X), model.loadings.shape
            seen = 1.0 - missing
            np.copyto(residuals, 0.0, where=missing)
            firsts, patterns = _patterns(missing)
            information = (seen[firsts] @ self._information).reshape(k, -1, q, q)
            roots, log_dets = _posterior_roots(information)
            spreads = (roots @ roots.mT)[:, patterns]
            roots = roots[:, patterns]
            factors = ((residuals @ self.pulls)[:, :, None] @ roots @ roots.mT)[:, :, 0]
            energies = log_dets[:, patterns] + self.logs @ seen.T
        errors = factors @ model.loadings.mT
        if not complete:
            np.copyto(residuals, errors, where=missing)
        # Woodbury's formula would cancel where the noise is slight. This sum of squares cannot.
        errors -= residuals
        distances = (np.square(errors, out=errors) @ self.precisions[:, :, None])[:, :, 0]
        distances += np.einsum("knq,knq->kn", factors, factors)
        joint = log_of(model.weights)[:, None] - (energies + distances) / 2
        return Inferred(joint, residuals, factors, spreads)

    @cached_property
    def _information(self) -> np.ndarray:
        """What each column tells of the factors, ``(k, d, q * q)``."""
        products = self.pulls[..., None] * self.model.loadings[:, :, None]
        return products.reshape(*self.model.noise.shape, -1)


def _weigh(block: Block, joint: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows' weighted posteriors, and their log-likelihood."""
    weights, scores = softmax(joint, floor=TRAINING_FLOOR)
    return weights if block.weights is None else weights * block.weights, block.total(scores)


def _patterns(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row with each pattern of NaN, and the pattern of each row."""
    packed = np.packbits(missing, axis=1)
    _, firsts, patterns = np.unique(packed, return_index=True, return_inverse=True, axis=0)
    return firsts, patterns.ravel()


def _posterior_roots(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Roots of the inverses of ``I + information``, and the log-determinants before inverting."""
    lower = np.linalg.cholesky(information + np.eye(information.shape[-1]))
    return np.linalg.inv(lower.mT), 2 * np.log(np.einsum("...ii->...i", lower)).sum(axis=-1)
