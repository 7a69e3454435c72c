"""What ``reg_covar`` adds to the variances."""

from dataclasses import dataclass

import numpy as np

RELATIVE = 1e-6


def column_resolution(X: np.ndarray) -> np.ndarray:
    """The smallest gap between two values of each column; 0 for a constant one."""
    gaps = np.diff(np.sort(X, axis=0), axis=0)
    smallest = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    return np.where(np.isfinite(smallest), smallest, 0.0)


@dataclass(frozen=True)
class Regulariser:
    setting: float | str  # reg_covar
    resolution: np.ndarray  # (d,), from column_resolution
    rounding: float = 0.0  # the share of the rounding's variance that "auto" adds too

    def amount(self, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """What to add to each column's variance, given those of the components."""
        if isinstance(self.setting, str):
            rounding = self.rounding * self.resolution**2 / 12
            return self._relative(weights, means, variances) + rounding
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
        size = np.abs(shares @ means)
        unit = np.where(self.resolution > 0, self.resolution, np.where(size > 0, size, 1.0))
        constant = (self.resolution == 0) & (spread <= (1e-3 * unit) ** 2)
        floor = np.where((self.resolution > 0) | constant, unit**2 / 12, 0.0)
        return RELATIVE * np.maximum(spread, floor)
