"""The prior of a Deep GMM: each part is drawn towards its parent. docs/model.md derives it.

A part that equals its parent has no penalty, and no strength depends on another layer's size. So
a larger model holds a smaller one at the same objective.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deepmix._engine.posteriors import softmax
from deepmix._engine.rows import Rows
from deepmix._models.covariance.prior import CovariancePrior, auto_strength
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.deep.layers import Layers
from deepmix._models.flat.model import free_type

_EVEN_ROWS = 20  # With so many rows a column, a top node's rows weigh as much as "auto" lends.
SCALE_SHARE = 0.05  # of a pseudo-count: most scales are rightly unused by any one node.


class Lent(NamedTuple):
    """The rows that the prior lends."""

    top: float  # to each top node
    diagonals: float  # to those of one node, which share them
    lower: float  # to each lower node
    streamed: float  # in place of those two on a stream, whose rows are each seen once
    row: float = 1.0  # the weight of one row

    @classmethod
    def auto(cls, n_top: int, rows: Rows, weight_seen: float) -> "Lent":
        d, row = rows.n_features, rows.row_weight
        top = auto_strength(free_type(diagonal=False), n_top, d, weight_seen, row)
        parts = row * (_EVEN_ROWS * d) ** 2 / (rows.total_weight() / row / n_top)
        # A lower node's penalty is half of a divergence.
        return cls(top, parts, 2 * parts, row * (d + 2), row)

    def on_stream(self, share: float = 1.0) -> "Lent":
        parts = share * self.streamed
        return Lent(share * self.top, parts, parts, parts, self.row)


@dataclass(frozen=True)
class DeepPrior:
    root: np.ndarray  # of the typical covariance T
    centre: np.ndarray  # (d,)
    noise: np.ndarray  # (d,), the variance that reg_covar adds to each column
    floor: np.ndarray  # (d,), the least variance of a path's rows
    lent: Lent

    @classmethod
    def of(cls, model: Layers, root: np.ndarray, lent: Lent, reg: Regulariser) -> "DeepPrior":
        weights, means = model.weights.ravel(), model.path_means
        noise = reg.amount(weights, means, model.path_variances())
        return cls(root, weights @ means, noise, reg.floor, lent)

    @cached_property
    def whiten(self) -> np.ndarray:
        return np.linalg.inv(self.root.T).T

    def noise_of(self, model: Layers) -> np.ndarray:
        """Diagonals have no variance of a column to hold up, so their floor is more noise."""
        return self.noise if len(model.diagonals) == 1 else self.noise + self.floor

    def pseudo_count(self, n_choices: int) -> float:
        """What each of ``n_choices`` weights gets of the rows lent to a node: at most 1."""
        return min(self.lent.row, self.lent.top / n_choices)

    def path_counts(self, model: Layers) -> tuple[np.ndarray, float]:
        """Rows added to a top node's lower paths, in the shares of all nodes; and the penalty."""
        weights = np.maximum(model.weights.reshape(model.sizes[0], -1), 1e-300)
        logs = np.log(weights / weights.sum(axis=1, keepdims=True))
        shares, log_total = softmax(logs.mean(axis=0)[:, None])
        lent = len(shares) * self.pseudo_count(len(shares))
        return lent * shares[:, 0], -lent * len(weights) * float(log_total[0])

    def diagonal_sizes(self, model: Layers) -> tuple[np.ndarray, np.ndarray, float]:
        """``root`` along each top node's axes; the best ``c`` of each diagonal; and the penalty.

        A node's diagonals share its strength, so that equal ones have the node's own penalty.
        """
        deviations, roots = model.diagonals.deviations, model.inverses[0] @ self.root
        traces = np.vecdot(np.vecdot(roots, roots)[:, None], deviations**-2)
        log_dets = np.log(deviations).sum(axis=2) + model.top_log_dets[:, None]
        each = CovariancePrior(self.lent.top / len(model.diagonals), self.root)
        return roots, *each.sizes_at(traces, log_dets)

    def inverse_maps(self, model: Layers) -> list[np.ndarray]:
        """Each lower layer's inverses ``(N, d + 1, d + 1)``, acting on ``(h - centre, 1)``."""
        maps, d = [], model.n_features
        for A, b in zip(model.matrices[1:], model.biases[1:], strict=True):
            G = np.tile(np.eye(d + 1), (len(A), 1, 1))
            G[:, :d, :d] = np.linalg.inv(A)
            G[:, :d, d:] = G[:, :d, :d] @ (self.centre - b - A @ self.centre)[:, :, None]
            maps.append(G)
        return maps

    def lower_penalty(self, maps: np.ndarray) -> tuple[float, np.ndarray]:
        """The penalty on one layer's inverse maps, and its gradient ``(N, d, d + 1)``."""
        d = len(self.centre)
        white = self.whiten @ (maps - np.eye(d + 1))[:, :d] @ self.padded_root
        gradient = self.lent.lower * self.whiten.T @ white @ self.padded_root.T
        return 0.5 * self.lent.lower * float((white**2).sum()), gradient

    @cached_property
    def padded_root(self) -> np.ndarray:
        padded = np.eye(len(self.centre) + 1)
        padded[:-1, :-1] = self.root
        return padded

    def penalty(self, model: Layers) -> float:
        """The negative log-prior, up to a constant."""
        if not self.lent.top:
            return 0.0
        total = self.diagonal_sizes(model)[2] + self.path_counts(model)[1]
        total += self.lent.diagonals * model.diagonals.divergence()
        total += sum(self.lower_penalty(maps)[0] for maps in self.inverse_maps(model))
        for weights, count in [
            (model.scale_weights, self.pseudo_count(len(model.scales)) * SCALE_SHARE),
            (model.diagonals.weights, self.pseudo_count(len(model.diagonals))),
            (model.symmetry_weights, self.pseudo_count(len(model.symmetries))),
        ]:
            total -= count * float(np.log(weights * weights.shape[-1]).sum())
        return total
