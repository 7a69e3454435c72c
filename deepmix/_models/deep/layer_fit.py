"""The M-step for the layers: L-BFGS-B on the lower ones, with the top one in closed form.

It reads only the statistics of each path, so its cost does not grow with the rows.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from deepmix._engine.moments import Moments
from deepmix._models.covariance.prior import cholesky
from deepmix._models.covariance.triangles import inverse_lower
from deepmix._models.deep.layers import Layers, marginal
from deepmix._models.deep.prior import DeepPrior
from deepmix._spans import spans
from deepmix._threads import thread_map

_STALL = 1e-3  # Stop once an iteration adds less than this share of the gain so far.


class Evaluation(NamedTuple):
    loss: float
    gradients: list[np.ndarray]  # (N, d, d + 1) for each lower layer
    maps: list[np.ndarray]
    top: Any  # what the loss found for the top layer, at these maps


class _Top(NamedTuple):
    roots: np.ndarray  # the best top matrices
    means: np.ndarray  # and their biases, less the centre
    precisions: np.ndarray


class LowerLoss(ABC):
    """The negative expected log-posterior, as a function of the lower layers' inverse maps."""

    def __init__(self, counts: np.ndarray, old: Layers, prior: DeepPrior) -> None:
        self.counts, self.old, self.prior = counts.reshape(old.sizes), old, prior

    @abstractmethod
    def _top(self, lower: np.ndarray, with_slope: bool) -> tuple[float, np.ndarray, Any]:
        """The top layer's loss on the rows that the ``lower`` paths map back, its gradient for
        each lower path, and the ``top`` of an `Evaluation`."""

    @abstractmethod
    def _sides(self, top: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each lower path, summed over its rows: the precision of their top node, and their
        second moment ``(x, 1) (x, 1)^T``. Each top node's size is divided out of both."""

    def __call__(self, maps: list[np.ndarray]) -> Evaluation:
        d = self.old.n_features
        products = products_of(maps, d)
        loss, slope, top = self._top(products[-1], with_slope=bool(maps))
        gradients = []
        for layer in reversed(range(len(maps))):
            G, above = maps[layer], products[layer]
            slope = slope.reshape(len(above), len(G), d, d + 1)
            rows = marginal(self.counts, layer + 1)
            penalty, gradient = self.prior.lower_penalty(G)
            loss += penalty - rows @ np.linalg.slogdet(G)[1]
            gradient += (above[:, None, :d, :d].mT @ slope).sum(axis=0)
            gradient[:, :, :d] -= rows[:, None, None] * np.linalg.inv(G[:, :d, :d]).mT
            gradients.append(gradient)
            slope = (slope @ G.mT).sum(axis=1)
        return Evaluation(float(loss), gradients[::-1], maps, top)

    def preconditioners(self, at: Evaluation) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each layer, ``(left, right)`` such that the curvature is near 1 in ``X``, where a
        map changes by ``left @ X @ right``.

        A node's Hessian is close to a Kronecker product: of the precision on its latent side and
        the second moment on its data side.
        """
        d, prior = self.old.n_features, self.prior
        precisions, moments = self._sides(at.top)
        extra, pairs = prior.lent.lower + 1e-6 * self.counts.sum(), []
        for layer, above in enumerate(products_of(at.maps, d)[:-1]):
            below = products_of(at.maps[layer + 1 :], d)[-1]
            # A lower path is (the nodes above, this layer's node, the nodes below). Carry each side
            # through the maps between it and the node, and sum over all but the node.
            shape, linear = (len(above), len(at.maps[layer]), len(below)), above[:, None, :d, :d]
            precision = precisions.reshape(*shape, d, d).sum(axis=2)
            precision = (linear.mT @ precision @ linear).sum(axis=0)
            moment = moments.reshape(*shape, d + 1, d + 1).sum(axis=0)
            moment = (below @ moment @ below.mT).sum(axis=1)
            precision += extra * prior.whiten.T @ prior.whiten
            moment += extra * prior.padded_root @ prior.padded_root.T
            rows = marginal(self.counts, layer + 1) + extra
            pairs.append((_inverse_root(precision / rows[:, None, None]), _inverse_root(moment).mT))
        return pairs


class LayerLoss(LowerLoss):
    """With no diagonals, the best top layer for any lower ones has a closed form."""

    def __init__(
        self, moments: Moments, counts: np.ndarray, old: Layers, prior: DeepPrior, jobs: int | None
    ) -> None:
        top, d = old.sizes[0], old.n_features
        super().__init__(counts, old, prior)
        self.n_jobs = jobs
        self.weights = moments.weights.reshape(top, -1)
        self.means = (moments.means - prior.centre).reshape(top, -1, d)
        self.scatter = moments.scatter.reshape(top, -1, d, d)
        rows = marginal(self.counts, 0)
        self.empty = rows <= 1e-12 * rows.sum()
        self.rows = rows + prior.lent.top
        typical = prior.lent.top * prior.root @ prior.root.T
        self.extra = prior.diagonal_sizes(old)[1][:, :, None] * typical
        if not prior.lent.top:  # With no rows and no prior, a node stays as it is.
            kept = old.matrices[0][self.empty]
            self.rows[self.empty] += 1e-9 * rows.sum()
            self.extra[self.empty] = 1e-9 * rows.sum() * kept @ kept.mT

    def _top(self, lower: np.ndarray, with_slope: bool) -> tuple[float, np.ndarray, _Top]:
        q, d = len(lower), self.old.n_features
        linear = np.ascontiguousarray(lower[:, :d, :d].mT)
        stacked = linear.reshape(-1, d)
        mapped = (self.means.transpose(1, 0, 2) @ linear).transpose(1, 0, 2) + lower[:, :d, d]
        totals = np.where(self.empty, 1.0, self.weights.sum(axis=1))[:, None]
        means = np.einsum("nq,nqi->ni", self.weights / totals, mapped)
        means[self.empty] = self.old.biases[0][self.empty] - self.prior.centre
        residuals = mapped - means[:, None]
        pulls = residuals * self.weights[:, :, None]
        roots, precisions = np.empty_like(self.extra), np.empty_like(self.extra)

        def fit(part: slice) -> np.ndarray:
            half = self.scatter[part] @ linear if with_slope else self.scatter[part]
            half = half.reshape(-1, q * d, d)
            scatter = stacked.T @ half if with_slope else half
            scatter = scatter + residuals[part].mT @ pulls[part] + self.extra[part]
            roots[part] = cholesky(scatter / self.rows[part, None, None])
            if not with_slope:
                return np.zeros((d, d))
            factors = inverse_lower(roots[part]).mT
            precisions[part] = factors @ factors.mT
            return (half @ precisions[part]).sum(axis=0)

        slope, parts = np.zeros((q, d, d + 1)), spans(len(roots), q * d * d, 2**17)
        total: Any = sum(thread_map(fit, parts, self.n_jobs)) if parts[1:] else fit(parts[0])
        slope[:, :, :d] = total.reshape(q, d, d).mT
        if with_slope:
            pulls = (pulls @ precisions).transpose(1, 2, 0)
            slope[:, :, :d] += pulls @ self.means.transpose(1, 0, 2)
            slope[:, :, d] = pulls.sum(axis=2)
        loss = self.rows @ np.log(np.einsum("nii->ni", roots)).sum(axis=1)
        return loss, slope, _Top(roots, means, precisions)

    def _sides(self, top: _Top) -> tuple[np.ndarray, np.ndarray]:
        d, diagonal = self.old.n_features, np.einsum("nii->ni", top.roots)
        sizes = np.exp(2 * np.log(diagonal / np.diag(self.prior.root)).mean(axis=1))
        counts = self.counts.reshape(len(sizes), -1)
        padded = np.concatenate([self.means, np.ones((*counts.shape, 1))], axis=2)
        padded = (padded * np.sqrt(self.weights / sizes[:, None])[..., None]).transpose(1, 0, 2)
        moments = padded.mT @ padded
        moments[:, :d, :d] += np.tensordot(1 / sizes, self.scatter, axes=1)
        return np.tensordot(counts.T * sizes, top.precisions, axes=1), moments


def products_of(maps: list[np.ndarray], d: int) -> list[np.ndarray]:
    """Products of the first 0, 1, ... layers' maps, over all their paths."""
    products = [np.eye(d + 1)[None]]
    for G in maps:
        products.append((products[-1][:, None] @ G).reshape(-1, d + 1, d + 1))
    return products


def _inverse_root(matrices: np.ndarray) -> np.ndarray:
    return np.linalg.inv(cholesky(matrices * (1 + 1e-10 * np.eye(matrices.shape[1]))).mT)


def descend(loss: LowerLoss, max_iter: int, enough: float = 0.0) -> Evaluation:
    """The best point that L-BFGS-B finds from the old maps.

    It stops once an iteration gains less than ``enough``, or than `_STALL` of the gain so far.
    """
    first = best = loss(loss.prior.inverse_maps(loss.old))
    if not first.maps:
        return best
    pairs = loss.preconditioners(first)

    def slope_at(point: Evaluation) -> np.ndarray:
        sides = zip(pairs, point.gradients, strict=True)
        return np.concatenate([left.mT @ g @ right.mT for (left, right), g in sides])

    # L-BFGS-B's first step has length 1: make that a Newton step, for a curvature of about 2.
    initial = slope_at(first)
    unit = float(np.linalg.norm(initial)) / 2
    if not unit**2 > 1e-13 * loss.counts.sum():
        return best
    ends = np.cumsum(loss.old.sizes[1:])

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        if not x.any():
            return 0.0, initial.ravel() / unit
        maps, moves = [G.copy() for G in first.maps], unit * x.reshape(initial.shape)
        for G, end, (left, right) in zip(maps, ends, pairs, strict=True):
            G[:, :-1] += left @ moves[end - len(G) : end] @ right
        try:
            point = loss(maps)
        except ValueError:  # A singular map: the line search must step back.
            return 1e10, np.zeros_like(x)
        best = point if point.loss < best.loss else best
        return (point.loss - first.loss) / unit**2, slope_at(point).ravel() / unit

    if unit**2 < enough:  # That Newton step is all that is worth taking, and needs no solver.
        objective(initial.ravel() / (-2 * unit))
        return best
    gains = [0.0]

    def stop_on_stall(intermediate_result: OptimizeResult) -> None:
        gains.append(-intermediate_result.fun * unit**2)
        if gains[-1] - gains[-2] < max(enough, _STALL * gains[-1]):
            raise StopIteration

    options = {"maxiter": max_iter, "ftol": 1e-12, "gtol": 0.0}
    x = np.zeros(initial.size)
    minimize(objective, x, jac=True, method="L-BFGS-B", callback=stop_on_stall, options=options)
    return best


def fit_layers(
    loss: LayerLoss, max_iter: int, enough: float
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The matrices and biases of every layer."""
    best, centre = descend(loss, max_iter, enough), loss.prior.centre
    matrices, biases = lower_layers(best.maps, centre)
    return [best.top.roots, *matrices], [best.top.means + centre, *biases]


def lower_layers(
    maps: list[np.ndarray], centre: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The matrices and biases that these are the inverse maps of."""
    matrices, biases = [], []
    for G in maps:
        A = np.linalg.inv(G[:, :-1, :-1])
        matrices.append(A)
        biases.append(centre - (A @ (centre + G[:, :-1, -1])[:, :, None])[:, :, 0])
    return matrices, biases
