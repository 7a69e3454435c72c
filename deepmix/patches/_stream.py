"""The default model for patches, whose size suits the budget."""

import math

from deepmix._threads import count_threads
from deepmix.mixture import DeepGaussianMixture
from deepmix.mixture.internal import Budget, path_limit
from deepmix.patches._sampling import patch_symmetries

# The default model for a budget: (core-seconds up to, patches up to, layer sizes).
_LADDER: list[tuple[float, float, tuple[int, ...]]] = [
    (8, 2e5, (4,)),
    (24, 6e5, (16,)),
    (70, 1.5e6, (16, 4)),
    (90, 1.8e6, (64, 4)),
    (160, 2.5e6, (128, 4)),
    (400, 5e6, (128, 8)),
    (800, 8e6, (256, 8)),
    (2400, 1.6e7, (384, 16)),
    (4800, 2.5e7, (512, 16)),
    (math.inf, math.inf, (768, 16)),
]


def default_estimator(patch_size: int, budget: Budget) -> DeepGaussianMixture:
    effort = (patch_size / 8) ** 4  # Both the work and the parameters grow so.
    seconds = budget.seconds * count_threads(None) / max(effort, 1)
    patches = budget.n_rows / max(effort, 1)
    sizes = next(sizes for time_, count, sizes in _LADDER if seconds <= time_ or patches <= count)
    limit = path_limit(patch_size**2 - 1, 8)
    if math.prod(sizes) > limit:
        sizes = [rung for *_, rung in _LADDER if math.prod(rung) <= limit][-1]
    return patch_model(sizes, patch_size)


def patch_model(layer_sizes: tuple[int, ...], patch_size: int) -> DeepGaussianMixture:
    """A deep model with the settings that suit patches."""
    return DeepGaussianMixture(
        layer_sizes,
        assignment="soft",
        shortlist=4,
        n_scales=12,
        symmetries=patch_symmetries(patch_size),
        prior_strength=40.0,
        m_step_max_iter=3,
    )
