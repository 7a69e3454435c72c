"""The default model for patches, whose size suits the budget."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from deepmix._threads import count_threads
from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture.internal import Budget, check_paths, path_limit
from deepmix.patches._geometry import Geometry

# The default model for a budget: (core-seconds up to, patches up to, layer sizes).
_LADDER: list[tuple[float, float, tuple[int, ...]]] = [
    (8, 2e5, (4,)),
    (24, 6e5, (16,)),
    (70, 1.5e6, (16, 4)),
    (90, 1.8e6, (64, 4)),
    (140, 2.5e6, (128, 4)),
    (180, 5e6, (128, 8)),
    (320, 8e6, (256, 8)),
    (1000, 1.6e7, (384, 16)),
    (2400, 2.5e7, (512, 16)),
    (math.inf, math.inf, (768, 16)),
]
_VISITS_A_SECOND = 1e7  # of a patch to a node, on one core


def default_estimator(
    geometry: Geometry, budget: Budget, n_jobs: int | None
) -> DeepGaussianMixture:
    effort = _effort(geometry)
    seconds = budget.seconds * count_threads(n_jobs) / max(effort, 1)
    patches = budget.n_rows / max(effort, 1)
    sizes = next(sizes for time_, count, sizes in _LADDER if seconds <= time_ or patches <= count)
    limit = path_limit(geometry.width, 8)
    if math.prod(sizes) > limit:
        sizes = [rung for *_, rung in _LADDER if math.prod(rung) <= limit][-1]
    return patch_model(sizes, geometry)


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
