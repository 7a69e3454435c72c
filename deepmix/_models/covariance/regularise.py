"""The resolution of each column, and what ``reg_covar`` adds to the variances."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deepmix._gaussians import Gaussians
from deepmix._spans import TIGHT, spans

RELATIVE = 1e-6
NAMED_AMOUNTS = ("auto", "rounding")


def column_resolution(X: np.ndarray) -> np.ndarray:
    """The smallest difference between two values of each column; 0 for a constant one."""
    smallest = np.empty(X.shape[1])
    for part in spans(X.shape[1], len(X) // 4, TIGHT):
        columns = X.T[part].copy()
        columns.sort()
        differences = columns[:, 1:] - columns[:, :-1]
        differences[differences == 0] = np.inf
        smallest[part] = np.fmin.reduce(differences, axis=1, initial=np.inf)
    return np.where(np.isfinite(smallest), smallest, 0.0)


def resolution_of(model: Gaussians) -> np.ndarray:
    """For a model that has seen no rows. Given parameters have a spread in every column."""
    return 1e-3 * _deviations(model, np.arange(model.n_features))


class Rescaling(NamedTuple):
    resolution: np.ndarray
    factors: np.ndarray  # The model should become that of ``factors * x + shifts``.
    shifts: np.ndarray


def rescale_constant_columns(
    model: Gaussians, resolution: np.ndarray, X: np.ndarray
) -> Rescaling | None:
    """What follows if a column that was constant has other values in ``X``."""
    constant = np.flatnonzero(resolution == 0)
    values, noise = model.means[model.weights.argmax(), constant], _deviations(model, constant)
    X = np.vstack(
        [values, np.where(np.abs(X[:, constant] - values) > 1e-6 * noise, X[:, constant], values)]
    )
    found = column_resolution(X)
    if not found.any():
        return None
    rescaling = Rescaling(resolution.copy(), np.ones(len(resolution)), np.zeros(len(resolution)))
    factors = np.where(found > 0, X.std(axis=0) / noise, 1.0)
    rescaling.resolution[constant], rescaling.factors[constant] = found, factors
    rescaling.shifts[constant] = np.where(found > 0, X.mean(axis=0) - factors * values, 0.0)
    return rescaling


def _deviations(model: Gaussians, columns: np.ndarray) -> np.ndarray:
    heaviest = np.array([model.weights.argmax()])
    return np.sqrt([model.covariances(heaviest, column[None]).item() for column in columns])


@dataclass(frozen=True)
class Regulariser:
    setting: float | str  # reg_covar
    resolution: np.ndarray  # (d,), from column_resolution
    rounding: float = 0.0  # the share of the rounding's variance that "auto" takes as a floor

    @cached_property
    def floor(self) -> np.ndarray:
        """The least variance that the rows of a component are taken to have in each column."""
        share = {"auto": self.rounding, "rounding": 1.0}.get(str(self.setting), 0.0)
        return share * self.resolution**2 / 12

    def amount(self, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """What to add to each column's variance, given those of the components."""
        if isinstance(self.setting, str):
            return self._relative(weights, means, variances)
        return np.full(len(self.resolution), float(self.setting))

    def _relative(
        self, weights: np.ndarray, means: np.ndarray, variances: np.ndarray
    ) -> np.ndarray:
        """A millionth of the spread within components.

        The spread is a geometric mean, so that a wide component does not swamp a tight one. A
        column with no spread falls back on its resolution, a constant one on its value, and zeros
        on 1.
        """
        shares = weights / weights.sum()
        least = np.maximum(RELATIVE * (shares @ variances), 1e-300)
        spread = np.exp(shares @ np.log(np.maximum(variances, least)))
        if self._rounding_variances is not None:
            return RELATIVE * np.maximum(spread, self._rounding_variances)
        size = np.abs(shares @ means)
        unit = np.where(self.resolution > 0, self.resolution, np.where(size > 0, size, 1.0))
        constant = (self.resolution == 0) & (spread <= (1e-3 * unit) ** 2)
        floor = np.where((self.resolution > 0) | constant, unit**2 / 12, 0.0)
        return RELATIVE * np.maximum(spread, floor)

    @cached_property
    def _rounding_variances(self) -> np.ndarray | None:
        """None if some column is constant."""
        return self.resolution**2 / 12 if self.resolution.all() else None
