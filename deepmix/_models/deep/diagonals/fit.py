"""The M-step for the layers of a model with diagonals. docs/model.md derives it.

The diagonals have a closed form. The axes that they share have none, and take one step of
Fisher scoring, as in the joint diagonalisation of Pham (2001).
"""

from dataclasses import replace
from typing import Any

import numpy as np

from deepmix._models.deep.diagonals.layer import Diagonals
from deepmix._models.deep.diagonals.paths import DiagonalMoments
from deepmix._models.deep.layer_fit import LowerLoss, descend, lower_layers, products_of
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.prior import DeepPrior
from deepmix._spans import spans

_MAX_STEP = 0.5  # of the axes, relative to themselves. Below 1, they stay invertible.
_LEAST_CURVATURE = 0.1  # of a rotation, for each row. Where diagonals are alike, it has none.
_MAX_ITER = 10  # on the lower layers, whose loss is only approximate


def add_noise(moments: DiagonalMoments, model: Layers, noise: np.ndarray) -> None:
    """Add what a variance of ``noise`` in each column adds to the sums."""
    n_top, d = model.sizes[0], model.n_features
    top, lower = model.inverses
    weights = moments.weights.reshape(n_top, len(lower), -1)
    slopes = moments.slopes.reshape(n_top, len(lower), d, d + 1)
    for part in spans(n_top, lower.size):
        roots = top[part, None] @ lower * np.sqrt(noise)
        spreads = roots @ roots.mT
        precisions = model.diagonals.deviations[part] ** -2
        moments.squares[part] += precisions * (weights[part].mT @ np.einsum("nqii->nqi", spreads))
        slopes[part, :, :, :d] += (weights[part] @ precisions)[..., None] * spreads


def add_expected(moments: DiagonalMoments, model: Layers, counts: np.ndarray) -> None:
    """Add what the model expects of ``counts (N_0, n_lower, n_diagonals)`` of its own rows."""
    factors = model.scale_weights @ model.scales**-2
    moments.counts[...] += counts.reshape(moments.counts.shape)
    moments.weights[...] += (counts * factors[:, None, None]).reshape(moments.counts.shape)
    moments.squares[...] += counts.sum(axis=1)[:, :, None]
    np.einsum("pii->pi", moments.slopes[:, :, :-1])[...] += counts.sum(axis=2).reshape(-1, 1)


def _own_rows(moments: DiagonalMoments, n_top: int) -> DiagonalMoments:
    """The sums of each top node, over its lower paths."""
    by_path = moments.counts, moments.weights, moments.slopes
    counts, weights, slopes = (a.reshape(n_top, -1, *a.shape[1:]).sum(axis=1) for a in by_path)
    return DiagonalMoments(counts, weights, moments.sums, moments.squares, slopes)


def _lent_rows(model: Layers, prior: DeepPrior) -> DiagonalMoments:
    """Those of the prior: rows of each diagonal's parent, and the shape of the typical node."""
    diagonals, d = model.diagonals, model.n_features
    precisions = diagonals.deviations**-2
    of_parent = np.full(diagonals.weights.shape, prior.lent.diagonals / len(diagonals))
    means, variances = diagonals.parents()
    t = (means - diagonals.biases) / diagonals.deviations
    squares = of_parent[:, :, None] * (t**2 + variances * precisions)
    slopes = np.tile(prior.lent.diagonals * np.eye(d, d + 1), (model.sizes[0], 1, 1))
    of_typical = prior.lent.top / len(diagonals)
    roots, sizes, _ = prior.diagonal_sizes(model)
    typical = roots @ roots.mT
    factors = of_typical * sizes[:, :, None] * precisions
    squares += factors * np.einsum("nii->ni", typical)[:, None]
    slopes[:, :, :d] += factors.sum(axis=1)[:, :, None] * typical
    sums = of_parent[:, :, None] * t
    return DiagonalMoments(of_parent + of_typical, of_parent, sums, squares, slopes)


class NodeSums:
    """What each top node's own rows and the prior's say of its diagonals and its axes."""

    def __init__(self, moments: DiagonalMoments, old: Layers, prior: DeepPrior) -> None:
        self.old, diagonals, d = old, old.diagonals, old.n_features
        total = _own_rows(moments, old.sizes[0]) + _lent_rows(old, prior)
        self.rows, self.weights = total.counts, total.weights
        residuals = total.sums / total.weights[:, :, None]  # the mean of t
        # For each diagonal, in u: the mean of its rows, and their scatter about that.
        self.means = diagonals.biases + diagonals.deviations * residuals
        self.scatter = (
            np.maximum(total.squares - total.sums * residuals, 0) * diagonals.deviations**2
        )
        # For each node, where (u, 1) is multiplied by I + E: the loss's derivatives in E.
        self.precisions = diagonals.deviations**-2
        self.pulls = total.sums / diagonals.deviations
        self.gradient = total.slopes - self.rows.sum(axis=1)[:, None, None] * np.eye(d, d + 1)
        self.curvature = self.precisions.mT @ self.scatter

    def diagonals(self, weights: np.ndarray) -> Diagonals:
        """The best ones along the old axes."""
        variances = np.maximum(self.scatter / self.rows[:, :, None], 1e-12 / self.precisions)
        return Diagonals(np.sqrt(variances), self.means, weights)

    def step(self) -> np.ndarray:
        """The change ``E`` of each node's axes, where the biases follow their rows.

        The loss couples ``E[k, l]`` with ``E[l, k]`` alone, so each such pair is solved apart: as
        a shear, which is their balanced sum, and a rotation, which is their difference.
        """
        gradient = self.gradient[:, :, :-1] - self.pulls.mT @ self.means
        np.einsum("nii->ni", gradient)[...] = 0  # The diagonals set the lengths of the axes.
        rows = self.rows.sum(axis=1)[:, None, None]
        curvature = np.maximum(self.curvature, 1e-12 * rows)
        mean = np.sqrt(curvature * curvature.mT)
        balance = np.sqrt(curvature / mean)
        gradient /= balance
        shear = (gradient + gradient.mT) / (mean + rows)
        rotation = (gradient - gradient.mT) / np.maximum(mean - rows, _LEAST_CURVATURE * rows)
        return -(shear + rotation) / (2 * balance)


class DiagonalLoss(LowerLoss):
    """The loss of the lower layers, with the curvature that the old model expects.

    Each top node's own gradient is shared out among its paths and taken off, since the step of
    that node and of its diagonals removes it.
    """

    def __init__(self, moments: DiagonalMoments, sums: NodeSums, prior: DeepPrior) -> None:
        old, d = sums.old, sums.old.n_features
        super().__init__(moments.counts.sum(axis=1), old, prior)
        counts = self.counts.reshape(old.sizes[0], -1)
        self.sums = sums
        self.shares = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300))[..., None]
        slopes = moments.slopes.reshape(*counts.shape, d, d + 1)
        self.slopes = slopes - self.shares[..., None] * sums.gradient[:, None]
        self.whiten = old.inverses[0]
        self.roots = np.tile(np.eye(d + 1), (len(counts), 1, 1))  # from (u, 1) to (h - centre, 1)
        self.roots[:, :d, :d] = old.matrices[0]
        self.roots[:, :d, d] = old.biases[0] - prior.centre
        self.means = np.concatenate([sums.means, np.ones((*sums.rows.shape, 1))], axis=2)
        self.back = np.linalg.inv(products_of(prior.inverse_maps(old), d)[-1])

    def _top(self, lower: np.ndarray, with_slope: bool) -> tuple[float, np.ndarray, Any]:
        d, sums = self.old.n_features, self.sums
        changes = (lower @ self.back - np.eye(d + 1))[:, :d]
        loss, slope = 0.0, np.zeros_like(changes)
        for part in spans(len(self.roots), changes.size):
            whiten, roots = self.whiten[part, None], self.roots[part, None]
            means = self.means[part, None]
            E = whiten @ changes @ roots
            stiffness = (sums.weights[part, :, None] * sums.precisions[part]).mT[:, None]
            curved = (stiffness * (E @ means.mT)) @ means
            curved[..., :d] += sums.curvature[part, None] * E[..., :d]
            curved *= self.shares[part, ..., None]
            loss += float(np.vdot(E, self.slopes[part] + curved / 2))
            slope += (whiten.mT @ (self.slopes[part] + curved) @ roots.mT).sum(axis=0)
        return loss, slope @ self.back.mT, None

    def _sides(self, top: Any) -> tuple[np.ndarray, np.ndarray]:
        d, sums = self.old.n_features, self.sums
        sizes = np.exp(2 * (self.old.top_log_dets - np.linalg.slogdet(self.prior.root)[1]) / d)
        counts = self.counts.reshape(len(sizes), -1)
        precisions = np.tensordot(counts.T * sizes, self.whiten.mT @ self.whiten, axes=1)
        stiffness = sums.weights * sums.precisions.mean(axis=2) / sums.rows.sum(axis=1)[:, None]
        moments = (self.means.mT * stiffness[:, None]) @ self.means
        moments[:, :d, :d] += np.eye(d)
        moments = np.tensordot(counts.T / sizes, self.roots @ moments @ self.roots.mT, axes=1)
        return precisions, self.back @ moments @ self.back.mT


def move_matrices(
    model: Layers, loss: DiagonalLoss | None, sums: NodeSums, max_iter: int, trust: float
) -> Layers:
    """Take a share ``trust`` of the step of every layer, in a ``model`` with the new diagonals."""
    step = sums.step()
    square = step.mT @ step
    lengths = np.linalg.norm(square @ square, axis=(1, 2)) ** 0.25  # at least the spectral norm
    step *= (trust / np.maximum(lengths / _MAX_STEP, 1.0))[:, None, None]
    step += np.eye(model.n_features)
    matrices = [np.linalg.solve(step.mT, model.matrices[0].mT).mT]
    biases = [model.biases[0]]
    if loss is not None:
        best = descend(loss, min(max_iter, _MAX_ITER))
        pairs = zip(loss.prior.inverse_maps(model), best.maps, strict=True)
        lower = lower_layers([old + trust * (new - old) for old, new in pairs], loss.prior.centre)
        matrices += lower[0]
        biases += lower[1]
    diagonals = replace(model.diagonals, biases=model.diagonals.biases @ step.mT)
    return replace(model, matrices=matrices, biases=biases, diagonals=diagonals)
