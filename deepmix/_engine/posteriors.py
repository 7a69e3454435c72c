"""Posteriors from joint log-densities."""

import numpy as np

from deepmix._kernels.switch import use_kernels

# Posteriors below exp(floor) become 0. Training's floor keeps subnormals out of the statistics.
EXACT_FLOOR = -700.0
TRAINING_FLOOR = -200.0


def softmax(
    values: np.ndarray,
    slope: float = 1.0,
    offsets: np.ndarray | None = None,
    *,
    floor: float = EXACT_FLOOR,
    normalise: bool = True,
    may_round: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Posteriors ``(k, n)`` and log-densities ``(n,)`` from ``offsets + slope * values``.

    ``values`` is overwritten. Without ``normalise`` only the log-densities are of use. With
    ``may_round``, float32 values may give float32 posteriors.
    """
    compiled = use_kernels(4 * values.size)
    dtype = values.dtype if may_round and compiled else np.float64
    values = np.ascontiguousarray(values, dtype=dtype)
    offsets = np.zeros(len(values)) if offsets is None else offsets
    if compiled:
        from deepmix._engine import kernels

        shift = offsets.max()  # It would cost float32 its digits.
        totals = kernels.softmax(values, slope, offsets - shift, floor, normalise)
        return values, np.add(totals, shift, dtype=np.float64)
    values *= slope
    values += offsets[:, None]
    top = np.maximum(values.max(axis=0), -1.7e308)
    values -= top
    np.putmask(values, values <= floor, -np.inf)
    np.exp(values, out=values)
    sums = values.sum(axis=0)
    values /= sums
    return values, top + np.log(sums)


def largest(values: np.ndarray) -> np.ndarray:
    """``values.argmax(axis=0)``, in a fraction of the time that numpy takes to transpose them."""
    last = len(values) - 1
    countdown = np.arange(last, -1, -1, dtype=np.min_scalar_type(last))[:, None]
    return last - ((values == values.max(axis=0)) * countdown).max(axis=0).astype(np.intp)


def log_of(weights: np.ndarray) -> np.ndarray:
    """The logarithm, with no warning for a weight of zero."""
    return np.log(weights, out=np.full(weights.shape, -np.inf), where=weights > 0)
