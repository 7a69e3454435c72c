"""From log-densities to two-sided anomaly scores."""

import numpy as np

N_QUANTILES = 2001  # as saved models hold. Each stands for 10 of the patches that are scored.
_LEVELS = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
_TAIL = 20  # Quantiles at each end that set how fast the score grows beyond them.


def calibrate(log_densities: np.ndarray) -> np.ndarray:
    """Evenly spaced quantiles of the training patches' log-densities."""
    if not np.isfinite(log_densities).all():
        raise ValueError(
            "The estimator gives some training patches a log-density that is not finite. Use one "
            "whose density is positive everywhere."
        )
    return np.quantile(log_densities, _LEVELS)


def anomaly_scores(log_densities: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Minus the log of the share of training patches that lie further out, on either side.

    Past the quantiles each tail is taken as exponential, so that stranger still scores higher.
    """
    rise = np.log(2 * _TAIL + 1)
    scores = np.interp(log_densities, quantiles, -np.log(2 * np.minimum(_LEVELS, 1 - _LEVELS)))
    low, high = quantiles[0], quantiles[-1]
    scores += np.maximum(low - log_densities, 0) * rise / max(quantiles[_TAIL] - low, 1e-6)
    scores += np.maximum(log_densities - high, 0) * rise / max(high - quantiles[-_TAIL - 1], 1e-6)
    return scores
