"""Sinkhorn's plain iteration, which beats `Scaling` where a few dozen steps are enough."""

import math

import numpy as np

from deepmix.transport._checks import Floats
from deepmix.transport._entropic.rounding import spread

_WIDEST = 30  # epsilons between the least cost and the greatest. The steps grow with them.
_LARGE, _WIDEST_IF_LARGE = 1 << 16, 12  # On more entries, a wasted try is dear beside `Scaling`.
_MOST_STEPS = 150  # which take about as long as a whole `Scaling`
_FIRST_STEPS = 4  # that show how fast the error falls


def scale_plainly(
    a: Floats, b: Floats, cost: Floats, epsilon: float, tol: float, max_iter: int
) -> tuple[Floats, Floats, Floats, int] | None:
    """The rounded plan, its potentials and the steps; or None, once they promise to be many."""
    least = float(cost.min())
    widest = _WIDEST_IF_LARGE if cost.size > _LARGE else _WIDEST
    if not (float(cost.max()) - least) / epsilon <= widest:
        return None
    kernel = least - cost
    kernel /= epsilon
    np.exp(kernel, out=kernel)

    row_sums, n_iter, steps, previous = kernel.dot(b), 0, _FIRST_STEPS, 2.0
    while n_iter + steps <= min(_MOST_STEPS, max_iter):
        for _ in range(steps):
            u = a / row_sums
            column_sums = u.dot(kernel)
            v = b / column_sums
            row_sums = kernel.dot(v)
        n_iter += steps
        error = float(np.abs(u * row_sums - a).sum())
        if error <= tol:
            f, g = least - epsilon * np.log(row_sums), -epsilon * np.log(column_sums)
            # As `round_plan`, but only rows can hold too much, and their scalings trim them.
            u = np.minimum(u, a / row_sums)
            deficits = np.maximum(a - u * row_sums, 0), np.maximum(b - v * u.dot(kernel), 0)
            kernel *= u[:, None]
            kernel *= v
            spread(kernel, *deficits)
            return kernel, f, g, n_iter
        # The error falls geometrically, which tells how many steps are left.
        fall = max(math.log(previous / error) / steps, 1e-9)
        steps, previous = math.ceil(math.log(error / tol) / fall) + 1, error
    return None
