"""A flat mixture as a vector, for accelerated EM: log weights, means and covariances."""

from dataclasses import dataclass

import numpy as np

from deepmix._engine.acceleration import Coordinates
from deepmix._engine.moments import diagonals, outer, per_component
from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.flat.model import FlatModel

_MAX_CHANGE = np.log(2)  # of a weight or a variance in one step, which keeps it from collapsing


@dataclass(frozen=True)
class GaussianCoordinates(Coordinates):
    fixed: frozenset[str]
    regulariser: Regulariser

    def vector(self, model: FlatModel) -> np.ndarray:
        logs = np.log(np.maximum(model.weights, 1e-300))
        return np.concatenate([logs, model.means, model.each(model.covariances)], axis=None)

    def gradient(self, model: FlatModel, moved: FlatModel) -> np.ndarray:
        shift, weights = moved.means - model.means, moved.weights
        precisions = model.each(model.precisions)
        change = moved.each(moved.covariances) - model.each(model.covariances)
        if model.kind.diagonal:
            pull, stretch = precisions * shift, precisions * change * precisions
        else:
            pull = (precisions @ shift[..., None])[..., 0]
            stretch = precisions @ change @ precisions
        stretch += outer(pull, model.kind.diagonal)
        stretch *= per_component(weights / 2, stretch)
        parts = [weights - model.weights, weights[:, None] * pull, stretch]
        return np.concatenate(parts, axis=None)

    def model(self, vector: np.ndarray, near: FlatModel) -> FlatModel | None:
        (k, d), kind = near.means.shape, near.kind
        weights, means, covariances = near.weights, vector[k : k + k * d], near.covariances
        if "weights" not in self.fixed:
            logs = np.log(weights)
            weights = weights * np.exp(np.clip(vector[:k] - logs, -_MAX_CHANGE, _MAX_CHANGE))
            weights /= weights.sum()
        try:
            if "covariances" not in self.fixed:
                free = vector[k + k * d :].reshape(near.each(covariances).shape)
                # A variance below what the M-step allows would gain now, and lose at the next.
                variances = near.variances()
                least = self.regulariser.floor + self.regulariser.amount(
                    weights, near.means, variances
                )
                diagonals(free)[...] = diagonals(free).clip(np.minimum(variances, 2 * least))
                covariances = kind.constrain(free, weights, covariances)
            found = FlatModel.of(kind, weights, means.reshape(k, d).copy(), covariances)
        except ValueError:
            return None
        ratios = diagonals(found.each(found.factors)) / diagonals(near.each(near.factors))
        return found if np.abs(2 * np.log(ratios)).max() <= _MAX_CHANGE else None
