"""The one search over the sizes of a mixture: ever larger, until the criterion stops gaining."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Fit = TypeVar("Fit", bound=Any)


def best_size(fits: Iterable[Fit], patience: Callable[[Fit, Fit], float]) -> Fit | None:
    """The fit of least ``loss``, among some of rising size that are made as they are asked for.

    ``patience(last, best)`` is how many in a row may fail to gain before the search ends.
    """
    best, misses = None, 0
    for fit in fits:
        if best is None or fit.loss < best.loss:
            best, misses = fit, 0
        else:
            misses += 1
        if misses > patience(fit, best):
            break
    return best
