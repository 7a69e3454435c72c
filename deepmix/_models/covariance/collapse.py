"""Components that the rows do not determine, and what to tell the user about them."""

from typing import Any, NamedTuple

import numpy as np

from deepmix._models.covariance.regularise import Regulariser
from deepmix._models.covariance.types import CovarianceType


class Collapse(NamedTuple):
    few_rows: bool  # Otherwise it has rows enough, and they share a value.
    message: str


def rows_needed(kind: CovarianceType, d: int) -> int:
    """What one more component needs, to determine its own part of a covariance."""
    own = kind.n_parameters(2, d) - kind.n_parameters(1, d)
    return d + 1 if own > d else 2 * (own > 0)


def find_collapse(
    regulariser: Regulariser,
    counts: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    needed: int,
    has_prior: bool,
    names: Any = (),
) -> list[Collapse]:
    """Each row of ``counts`` is the paths that share one covariance; the others go by path."""
    own = counts.sum(axis=1)
    enough = np.repeat(own >= needed - 0.5, counts.shape[1])
    weights = counts.ravel() / counts.sum()
    found = (
        _too_few_rows(own, needed, has_prior),
        _spikes(regulariser, weights, means, variances, enough, names),
    )
    return [collapse for collapse in found if collapse]


def _too_few_rows(counts: np.ndarray, needed: int, has_prior: bool) -> Collapse | None:
    """A component with no rows at all changes no score, and so does not count."""
    few = (counts < needed - 0.5) & (counts > 1e-3)
    if not few.any():
        return None
    rests_on, remedy = (
        ("the prior", "") if has_prior else ("reg_covar", ", a prior_strength above 0")
    )
    return Collapse(
        True,
        f"{few.sum()} of {len(counts)} components have too few rows (the least has "
        f"{counts[few].min():.3g}, and a covariance here needs {needed}), so their shape rests on "
        f"{rests_on}. Use fewer or simpler components{remedy}, or more rows.",
    )


def _spikes(
    regulariser: Regulariser,
    weights: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    enough: np.ndarray,
    names: Any,
) -> Collapse | None:
    """Components with no spread in a column that has some."""
    resolution = regulariser.resolution
    noise = Regulariser("auto", resolution).amount(weights, means, variances)
    least = np.maximum(resolution**2 / 50, 2 * noise)
    collapsed = (variances < least) & (resolution > 0) & (enough & (weights > 1e-12))[:, None]
    if not collapsed.any():
        return None
    columns = np.flatnonzero(collapsed.any(axis=0))
    named = [names[i] for i in columns[:10]] if len(names) else columns[:10].tolist()
    remedy = "Use TableMixture, which gives such a value its own probability."
    if (resolution**2 / 12 > least)[columns].all():
        remedy += ' For rounded data, set reg_covar="rounding".'
    return Collapse(
        False,
        f"{collapsed.any(axis=1).sum()} of {len(weights)} components sit on single values of "
        f"column(s) {named}, so the density there is a spike of arbitrary height. {remedy}",
    )
