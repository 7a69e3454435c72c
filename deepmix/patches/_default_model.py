"""The default model for patches, whose size suits the budget."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from deepmix._threads import count_threads
from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture.internal import Budget, check_paths, path_limit
from deepmix.patches._geometry import Geometry

# The default model for a budget: (core-seconds up to, patches up to, top nodes, diagonals). On
# held-out photographs, diagonals gain more in a given time than a lower layer does.
_LADDER = [
    (1, 3e4, 4, 1),
    (3, 1e5, 4, 4),
    (8, 4e5, 8, 8),
    (20, 1.5e6, 16, 16),
    (70, 5e6, 32, 32),
    (180, 1.4e7, 64, 32),
    (320, 2e7, 96, 48),
    (1000, 5e7, 160, 48),
    (2400, 1e8, 288, 64),
    (math.inf, math.inf, 512, 64),
]
_VISITS_A_SECOND = 1e7  # of a patch to a node, on one core


def default_estimator(
    geometry: Geometry, budget: Budget, n_jobs: int | None
) -> DeepGaussianMixture:
    effort = _effort(geometry)
    seconds = budget.seconds * count_threads(n_jobs) / max(effort, 1)
    patches = budget.n_rows / max(effort, 1)
    rung = next(rung for rung in _LADDER if seconds <= rung[0] or patches <= rung[1])
    n_top, n_diagonals = rung[2:]
    return patch_model((min(n_top, path_limit(geometry.width, 8)),), geometry, n_diagonals)


def patch_model(
    layer_sizes: tuple[int, ...], geometry: Geometry, n_diagonals: int = 1
) -> DeepGaussianMixture:
    """A deep model with the settings that suit patches."""
    return DeepGaussianMixture(
        layer_sizes,
        assignment="soft",
        shortlist=4,
        n_diagonals=n_diagonals,
        n_scales=12 if n_diagonals <= 4 else 4,  # Diagonals take over much of their work.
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
