"""The E-step and the scoring of a flat Gaussian mixture, on blocks of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix._engine.differences import Differences
from deepmix._engine.moments import Additive, Moments, weighted_moments
from deepmix._engine.posteriors import TRAINING_FLOOR, softmax
from deepmix._engine.rows import Block, Rows, pieces_for_missing
from deepmix._engine.scoring import Scorer
from deepmix._models.flat.model import FlatModel
from deepmix._models.missing.incomplete import Incomplete, measure_incomplete

_LEAST_POSTERIOR = 1e-6  # of a row's candidates
_MAX_LISTED, _MAX_BITS = 2**10, 2**28  # components, and candidates of all rows: 32 MB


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


def is_worth_listing(rows: Rows, model: FlatModel) -> bool:
    """Whether EM is sparse. It keeps a bit for each row and component, and each needs a matrix."""
    n, (k, d) = rows.n_rows, model.means.shape
    small_enough = k <= _MAX_LISTED and n * k <= _MAX_BITS
    return model.covariances.ndim == 3 and small_enough and k > 2 and d >= 12 and n * k * d >= 2**19


def _block_rows(model: FlatModel, trains: bool) -> int:
    """A block's rows and posteriors should stay in cache, but outweigh its statistics."""
    k, d = model.means.shape
    values = d if model.kind.diagonal else d * d  # of each covariance
    rows = 2**18 // (k + d)
    if trains:
        rows = max(rows, min(max(1024, 2 * values), 2**22 // k))
    most = min(16_384, 2**33 // (k * values))  # for Ctrl-C
    least = max(256, 2**18 // (k * d))  # Less work would not pay for a thread, or a kernel.
    return max(least, min(most, rows))


class GaussianJob(Scorer):
    def __init__(self, model: FlatModel, in_float32: bool, output: str) -> None:
        self.model, self.output, self.offsets = model, output, model.offsets()
        variances = model.variances() if in_float32 else None
        self.differences = Differences(model.means, model.whiten(), variances)
        self.block_rows = _block_rows(model, trains=output in ("statistics", "listing"))

    def n_pieces(self, X: np.ndarray) -> int:
        return pieces_for_missing(X, len(self.offsets)) if not self.model.kind.diagonal else 1

    def joint(self, block: Block) -> np.ndarray:
        return self.joint_of(self._measure(block))

    def joint_of(self, rows: Complete | Incomplete) -> np.ndarray:
        energies, constant = self._energies(rows)
        joint = np.multiply(energies, -0.5, dtype=np.float64)
        joint += self.offsets[:, None] + constant
        return rows.restore(joint)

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
        return self._expect(block, rows, *self._shares(block, rows)), None

    def listing(self, block: Block) -> tuple[Statistics, np.ndarray]:
        """Those of sparse EM (Neal and Hinton, 1998), and each row's *candidates* as bits: its
        likely components. A block that carries candidates is scored under those alone."""
        if block.carried is None:
            rows = self._measure(block)
            posteriors, scores = self._shares(block, rows)
            bits = np.packbits(rows.restore(posteriors > _LEAST_POSTERIOR), axis=1)
            return self._expect(block, rows, posteriors, scores), bits
        candidates = np.unpackbits(block.carried, axis=1, count=len(block.X)).view(bool)
        rows = self._measure(block, candidates)
        if not block.complete:
            np.putmask(rows.distances, ~rows.arrange(candidates.T).T, np.inf)
        return self._expect(block, rows, *self._shares(block, rows)), block.carried

    def given(self, block: Block, evidence: np.ndarray) -> tuple[Statistics, np.ndarray]:
        """The statistics and weighted posteriors, under further log-likelihoods ``(k, n)``."""
        rows = self._measure(block)
        weights, scores = self._softmax(rows, rows.arrange(evidence.T).T, floor=TRAINING_FLOOR)
        return self._expect(block, rows, weights, scores), rows.restore(weights)

    def _shares(self, block: Block, rows: Complete | Incomplete) -> tuple[np.ndarray, np.ndarray]:
        return self._softmax(rows, floor=TRAINING_FLOOR, may_round=block.weights is None)

    def _expect(self, block: Block, rows: Any, posteriors: np.ndarray, scores: Any) -> Statistics:
        """It weighs the posteriors in place."""
        if block.weights is not None:
            posteriors *= rows.arrange(block.weights)
        return self._sums(rows, posteriors, block.total(rows.restore(scores)))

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

    def _measure(self, block: Block, candidates: Any = None) -> Complete | Incomplete:
        if not block.complete:
            return measure_incomplete(block.X, self.model)
        return Complete(block.X, self.differences(block.X, candidates), self.model.kind.diagonal)
