"""The default model for patches, whose size suits the budget."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from deepmix._models.deep.settings import check_paths, path_limit
from deepmix._threads import count_threads
from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture.internal import Budget
from deepmix.patches._geometry import Geometry

# For budgets of up to so many core-seconds, or so many patches: layer_sizes, n_diagonals, n_scales
# and shortlist.
# Chosen on held-out photographs. Diagonals take over much of the work of scales, and in a short
# time they gain more than a lower layer does. Among hundreds of top nodes, most of the time goes to
# ranking those, so a lower layer costs little, and it overfits less than more diagonals would.
# The last shortlist alone was chosen on training patches.
_LADDER: list[tuple[float, float, tuple[int, ...], int, int, int]] = [
    (1, 3e4, (4,), 1, 12, 4),
    (3, 1e5, (4,), 4, 12, 4),
    (8, 4e5, (8,), 8, 4, 4),
    (20, 1.5e6, (16,), 16, 4, 4),
    (70, 5e6, (32,), 32, 4, 4),
    (180, 1.4e7, (64,), 32, 4, 4),
    (320, 2e7, (96,), 48, 4, 4),
    (1000, 5e7, (160,), 32, 8, 4),
    (2400, 1e8, (224, 4), 24, 6, 4),
    (math.inf, math.inf, (384, 8), 24, 6, 8),  # So many nodes overlap more.
]
_VISITS_A_SECOND = 1e7  # of a patch to a node, on one core


def default_estimator(
    geometry: Geometry, budget: Budget, n_jobs: int | None
) -> DeepGaussianMixture:
    effort = max(_effort(geometry), 1)
    seconds = budget.seconds * count_threads(n_jobs) / effort
    patches = budget.n_rows / effort
    rung = next(rung for rung in _LADDER if seconds <= rung[0] or patches <= rung[1])
    (n_top, *lower), n_diagonals, n_scales, shortlist = rung[2:]
    n_top = min(n_top, path_limit(geometry.width, 8) // math.prod(lower))
    model = patch_model((n_top, *lower), geometry)
    return model.set_params(n_diagonals=n_diagonals, n_scales=n_scales, shortlist=shortlist)


def patch_model(layer_sizes: tuple[int, ...], geometry: Geometry) -> DeepGaussianMixture:
    """A deep model with the settings that suit patches."""
    return DeepGaussianMixture(
        layer_sizes,
        assignment="soft",
        shortlist=4,
        n_scales=12,
        symmetries=geometry.symmetries(),
        prior_strength=40.0,
        m_step_max_iter=3,
    )


def check_time(estimator: Any, geometry: Geometry, seconds: float, n_jobs: int | None) -> None:
    """Refuse a model whose first batch at full size would far overrun the time."""
    if isinstance(estimator, DeepGaussianMixture):
        name, sizes = "layer_sizes", np.ravel(estimator.layer_sizes).tolist()
    elif isinstance(estimator, GaussianMixture | StudentMixture):
        name, sizes = "n_components", [estimator.n_components]
    else:
        return
    if not sizes or not all(isinstance(size, Integral) for size in sizes):
        return  # The estimator has the error for that.
    check_paths(tuple(sizes), geometry.width)
    # A batch has some hundreds of patches for each node, and each patch visits many nodes.
    visits = 300 * sum(sizes) * (sizes[0] + 8 * math.prod(sizes[1:]))
    least = visits * max(_effort(geometry), 0.1) / _VISITS_A_SECOND / count_threads(n_jobs)
    if least > 2 * seconds + 5:
        raise ValueError(
            f"{name}={getattr(estimator, name)} needs about {least:,.0f} seconds for one step, and "
            f"the time limit is {seconds:g}. Give it much more time, or use a smaller model."
        )


def _effort(geometry: Geometry) -> float:
    """The work and the parameters of a node, beside those for 8 x 8 grey patches."""
    return (geometry.n_values / 64) ** 2
