"""The E-step and the M-step of a flat mixture, as pure functions."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import digamma, polygamma

from deepmix.mixture._components import Components
from deepmix.mixture._moments import (
    Additive,
    Moments,
    diagonals,
    per_component,
    weighted_moments,
)
from deepmix.mixture._quadratic import Quadratics
from deepmix.mixture._regularise import Regulariser
from deepmix.mixture._rows import Block
from deepmix.mixture._softmax import EXACT_FLOOR, TRAINING_FLOOR, softmax

if TYPE_CHECKING:
    from deepmix.mixture._missing import Incomplete

DOF_RANGE = (0.1, 1000.0)


@dataclass(frozen=True)
class Statistics(Additive):
    """For Student-t components, ``moments`` weighs each row by its expected precision factor."""

    moments: Moments
    counts: np.ndarray  # (k,)
    log_factors: np.ndarray  # (k,): the summed expected log of those factors
    log_likelihood: float


class FlatJob:
    """Applies the method named by ``output`` to blocks."""

    def __init__(self, model: Components, single: bool, output: str) -> None:
        self.model, self.output, self.offsets = model, output, model.offsets()
        self.quadratics = Quadratics(model.means, model.whiten(), model.each(model.roots), single)
        k, d = model.means.shape
        # A block's posteriors should stay in cache, but outweigh its statistics.
        least = max(1024, 100 * d if model.kind.diagonal else 2 * d * d)
        self.block_rows = max(256, min(16_384, max(2**18 // k, min(least, 2**22 // k))))

    def __call__(self, block: Block) -> object:
        return getattr(self, self.output)(block)

    def scores(self, block: Block) -> np.ndarray:
        return self._evaluate(block, normalise=False)[1]

    def posteriors(self, block: Block) -> np.ndarray:
        return self._evaluate(block, normalise=True)[0].T

    def labels(self, block: Block) -> np.ndarray:
        return self.posteriors(block).argmax(axis=1)

    def imputed(self, block: Block) -> np.ndarray:
        if block.complete:
            return block.X
        rows = self._incomplete(block)
        return rows.restore(rows.filled(softmax(rows.distances, -0.5, self.offsets)[0])).T

    def statistics(self, block: Block) -> tuple[Statistics, None]:
        model, k = self.model, len(self.offsets)
        if not block.complete:
            rows = self._incomplete(block)
            weights, scores = softmax(rows.distances, -0.5, self.offsets, floor=TRAINING_FLOOR)
            if block.weights is not None:
                weights *= block.weights[rows.order]
            moments, total = rows.moments(weights), block.total(rows.restore(scores))
            return Statistics(moments, moments.weights, np.zeros(k), total), None
        distances = self.quadratics(block.X)[0]
        weights, scores = self._softmax(distances, TRAINING_FLOOR, normalise=True)
        if block.weights is not None:
            weights *= block.weights
        if model.dof is None:
            moments = weighted_moments(block.X, weights, model.kind.diagonal)
            return Statistics(moments, moments.weights, np.zeros(k), block.total(scores)), None
        counts, shape = weights.sum(axis=1), (model.dof + block.X.shape[1]) / 2
        rates = (model.dof[:, None] + np.maximum(distances, 0)) / 2
        logs = counts * digamma(shape) - np.einsum("kn,kn->k", weights, np.log(rates))
        moments = weighted_moments(block.X, weights * shape[:, None] / rates, diagonal=False)
        return Statistics(moments, counts, logs, block.total(scores)), None

    def _incomplete(self, block: Block) -> "Incomplete":
        from deepmix.mixture._missing import Incomplete

        return Incomplete(block.X, self.model)

    def _evaluate(self, block: Block, normalise: bool) -> tuple[np.ndarray, np.ndarray]:
        if block.complete:
            return self._softmax(self.quadratics(block.X)[0], EXACT_FLOOR, normalise)
        rows = self._incomplete(block)
        posteriors, scores = self._softmax(rows.distances, EXACT_FLOOR, normalise)
        return rows.restore(posteriors), rows.restore(scores)

    def _softmax(
        self, distances: np.ndarray, floor: float, normalise: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Overwrites ``distances`` only for Gaussian components."""
        if self.model.dof is not None:
            dof = self.model.dof[:, None]
            distances = (dof + self.model.means.shape[1]) * np.log1p(distances / dof)
        return softmax(distances, -0.5, self.offsets, floor=floor, normalise=normalise)


def maximise(
    statistics: Statistics,
    old: Components,
    regulariser: Regulariser,
    fixed: Collection[str] = (),
    step: float = 1.0,
) -> Components:
    """The next parameters. A component with no rows keeps its place and shape.

    Below 1, ``step`` mixes the statistics with those that ``old`` itself expects: stepwise EM
    with no state but the model.
    """
    batch = statistics.counts.sum()
    noise = regulariser.amount(statistics.counts, statistics.moments.means, _spread(statistics))
    if step < 1:
        statistics += _expected(old, batch * (1 - step) / step)
    moments, counts = statistics.moments, statistics.counts
    alive = counts > 1e-15 * batch
    means = old.means if "means" in fixed else np.where(alive[:, None], moments.means, old.means)
    covariances = old.covariances
    if "covariances" not in fixed:
        scatter = moments.about(means) if "means" in fixed else moments.scatter
        free = scatter / per_component(np.where(alive, moments.weights, 1.0), scatter)
        old.kind.regularise(free, step * noise)
        if not alive.all():
            free[~alive] = old.each(old.covariances)[~alive]
        covariances = old.kind.constrain(free, counts)
    weights = old.weights
    if "weights" not in fixed:
        weights = np.maximum(counts, 1e-18 * batch)
        weights /= weights.sum()
    dof = old.dof
    if dof is not None:
        dof = dof.copy()
        mean_factors = moments.weights[alive] / counts[alive]
        dof[alive] = _dof(np.log(mean_factors) - statistics.log_factors[alive] / counts[alive])
    return Components.of(old.kind, weights, means, covariances, dof)


def _spread(statistics: Statistics) -> np.ndarray:
    weights = statistics.moments.weights
    return diagonals(statistics.moments.scatter) / np.where(weights > 0, weights, 1.0)[:, None]


def _expected(model: Components, rows: float) -> Statistics:
    counts = rows * model.weights
    covariances = model.each(model.covariances)
    moments = Moments(counts, model.means, covariances * per_component(counts, covariances))
    logs = 0.0 if model.dof is None else digamma(model.dof / 2) - np.log(model.dof / 2)
    return Statistics(moments, counts, counts * logs, 0.0)


def _dof(gaps: np.ndarray) -> np.ndarray:
    """Twice the most likely shape of a gamma law, from ``log(mean) - mean(log)`` of its draws.

    Its scale is left free and folded into the covariance, which converges much sooner than plain
    EM and has the same fixed points.
    """
    gaps = np.maximum(gaps, 1e-6)
    shape = 0.5 / gaps  # A lower bound, from which Newton's method climbs without overshooting.
    for _ in range(8):
        shape -= (np.log(shape) - digamma(shape) - gaps) / (1 / shape - polygamma(1, shape))
    return np.clip(2 * shape, *DOF_RANGE)
