"""What is added to the variances, and the warning for components that rest on it."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

_RELATIVE = 1e-6


def column_resolution(X: np.ndarray) -> np.ndarray:
    """The smallest gap between two values of each column; 0 for a constant one."""
    gaps = np.diff(np.sort(X, axis=0), axis=0)
    smallest = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
    return np.where(np.isfinite(smallest), smallest, 0.0)


@dataclass(frozen=True)
class Regulariser:
    setting: float | str  # reg_covar
    resolution: np.ndarray  # (d,), from column_resolution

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
        least = np.maximum(_RELATIVE * (shares @ variances), 1e-300)
        spread = np.exp(shares @ np.log(np.maximum(variances, least)))
        size = np.abs(shares @ means)
        unit = np.where(self.resolution > 0, self.resolution, np.where(size > 0, size, 1.0))
        constant = (self.resolution == 0) & (spread <= (1e-3 * unit) ** 2)
        floor = np.where((self.resolution > 0) | constant, unit**2 / 12, 0.0)
        return _RELATIVE * np.maximum(spread, floor)

    def warn_of_collapse(
        self, weights: np.ndarray, means: np.ndarray, variances: np.ndarray
    ) -> None:
        """Warn of components with no spread in a column that has some."""
        least = np.maximum(self.resolution**2 / 50, 2 * self._relative(weights, means, variances))
        collapsed = (variances < least) & (self.resolution > 0) & (weights[:, None] > 1e-12)
        if not collapsed.any():
            return
        columns = np.flatnonzero(collapsed.any(axis=0))
        grid = self.resolution[columns].max()
        warnings.warn(
            f"{collapsed.any(axis=1).sum()} of {len(weights)} components sit on single values of "
            f"column(s) {columns[:10].tolist()}, so the density there is a spike of arbitrary "
            "height. Use fewer components or a larger reg_covar. For data rounded to steps of "
            f"{grid:.3g}, add uniform noise of that width, or set reg_covar={grid**2 / 12:.3g}.",
            ConvergenceWarning,
            stacklevel=4,
        )
