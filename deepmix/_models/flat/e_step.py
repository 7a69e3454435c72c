"""The E-step and the scoring of a flat Gaussian mixture, on blocks of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix._engine.distances import Quadratics
from deepmix._engine.moments import Additive, Moments, weighted_moments
from deepmix._engine.posteriors import TRAINING_FLOOR, softmax
from deepmix._engine.rows import Block, pieces_for_missing
from deepmix._engine.scoring import Scorer
from deepmix._models.flat.model import FlatModel
from deepmix._models.missing.incomplete import Incomplete, measure_incomplete


@dataclass(frozen=True)
class Statistics(Additive):
    moments: Moments
    counts: np.ndarray  # (k,)
    log_likelihood: float


@dataclass(frozen=True)
class Complete:
    """A block with no NaN, measured as `Incomplete` measures the others."""

    X: np.ndarray
    distances: np.ndarray  # (k, n)
    diagonal: bool

    @property
    def n_observed(self) -> int:
        return int(self.X.shape[1])

    def marginal(self, energies: np.ndarray) -> np.ndarray:
        return energies

    def arrange(self, values: np.ndarray) -> np.ndarray:
        return values

    restore = arrange

    def moments(self, weights: np.ndarray, factors: np.ndarray | None = None) -> Moments:
        weights = weights if factors is None else weights * factors
        return weighted_moments(self.X, weights, self.diagonal)


class GaussianJob(Scorer):
    def __init__(self, model: FlatModel, in_float32: bool, output: str) -> None:
        self.model, self.output, self.offsets = model, output, model.offsets()
        self.quadratics = Quadratics(
            model.means, model.whiten(), lambda: model.each(model.roots), in_float32
        )
        k, d = model.means.shape
        # A block's posteriors should stay in cache, but outweigh its statistics.
        least = max(1024, 100 * d if model.kind.diagonal else 2 * d * d)
        most = min(16_384, 2**33 // (k * d * (1 if model.kind.diagonal else d)))  # for Ctrl-C
        self.block_rows = max(256, min(most, max(2**18 // k, min(least, 2**22 // k))))
        # Less work than this would not pay for a thread, or a kernel.
        self.block_rows = max(self.block_rows, 2**18 // (k * d))

    def n_pieces(self, X: np.ndarray) -> int:
        return pieces_for_missing(X, len(self.offsets)) if not self.model.kind.diagonal else 1

    def joint(self, block: Block) -> np.ndarray:
        rows = self._measure(block)
        energies, constant = self._energies(rows)
        return rows.restore(self.offsets[:, None] + constant - np.asarray(energies, np.float64) / 2)

    def distances(self, block: Block) -> np.ndarray:
        """The squared Mahalanobis distances ``(k, n)`` of the known values."""
        rows = self._measure(block)
        return rows.restore(rows.distances)

    def scores(self, block: Block) -> np.ndarray:
        rows = self._measure(block)
        return rows.restore(self._softmax(rows, normalise=False, may_round=True)[1])

    def posteriors(self, block: Block) -> np.ndarray:
        rows = self._measure(block)
        return rows.restore(self._softmax(rows)[0]).T

    def imputed(self, block: Block) -> np.ndarray:
        if block.complete:
            return block.X
        rows = measure_incomplete(block.X, self.model)
        return rows.restore(rows.filled(self._softmax(rows)[0])).T

    def statistics(self, block: Block) -> tuple[Statistics, None]:
        rows = self._measure(block)
        may_round = block.weights is None
        weights, scores = self._softmax(rows, floor=TRAINING_FLOOR, may_round=may_round)
        if block.weights is not None:
            weights *= rows.arrange(block.weights)
        return self._sums(rows, weights, block.total(rows.restore(scores))), None

    def given(self, block: Block, evidence: np.ndarray) -> tuple[Statistics, np.ndarray]:
        """The statistics and weighted posteriors, under further log-likelihoods ``(k, n)``."""
        rows = self._measure(block)
        weights, scores = self._softmax(rows, rows.arrange(evidence.T).T, floor=TRAINING_FLOOR)
        if block.weights is not None:
            weights *= rows.arrange(block.weights)
        return self._sums(rows, weights, block.total(rows.restore(scores))), rows.restore(weights)

    def _softmax(
        self, rows: Complete | Incomplete, evidence: np.ndarray | None = None, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Posteriors ``(k, n)`` and log-densities ``(n,)``. This may overwrite the distances."""
        energies, constant = self._energies(rows)
        if evidence is not None:
            energies = energies - 2 * evidence
        posteriors, scores = softmax(energies, -0.5, self.offsets, **options)
        return posteriors, scores + constant

    def _energies(self, rows: Complete | Incomplete) -> tuple[np.ndarray, Any]:
        """The joint log-densities are ``offsets - energies / 2``, plus a constant for each row."""
        return rows.marginal(rows.distances), -rows.n_observed / 2 * np.log(2 * np.pi)

    def _sums(self, rows: Complete | Incomplete, weights: np.ndarray, total: float) -> Statistics:
        moments = rows.moments(weights)
        return Statistics(moments, moments.weights, total)

    def _measure(self, block: Block) -> Complete | Incomplete:
        if not block.complete:
            return measure_incomplete(block.X, self.model)
        return Complete(block.X, self.quadratics(block.X)[0], self.model.kind.diagonal)
