"""Training on a stream of fresh patches, within a budget, while a deep model grows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from deepmix._threads import count_threads
from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture._deep_settings import path_limit
from deepmix.mixture._deep_steps import Pace
from deepmix.mixture._layers import Layers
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
_STEPS = 12  # in each stage of growth
_LAST_STAGE = 4  # The full-sized model gets so many times the steps.
_COOLING = 0.5  # The share of that last stage over which the step size falls towards 0.
_LEAST_STEP = 0.02
_INERTIA = 10  # Rows that each top node remembers, for each column.
_MOMENTUM = 0.6  # The share of each step that the next one repeats.
_MAX_BATCH_VALUES = 2**25


@dataclass(frozen=True)
class Budget:
    n_patches: float
    seconds: float
    began: float

    @classmethod
    def of(cls, n_patches: int | None, seconds: float | None) -> "Budget":
        patches = n_patches or (1_000_000 if seconds is None else math.inf)
        return cls(patches, math.inf if seconds is None else seconds, time.perf_counter())

    def used(self, drawn: int) -> float:
        elapsed = time.perf_counter() - self.began
        return max(drawn / self.n_patches, elapsed / max(self.seconds, 1e-9))


def default_estimator(patch_size: int, budget: Budget) -> DeepGaussianMixture:
    effort = (patch_size / 8) ** 4  # Both the work and the parameters grow so.
    seconds = budget.seconds * count_threads(None) / max(effort, 1)
    patches = budget.n_patches / max(effort, 1)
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


def train(
    model: Any,
    draw: Callable[[int], np.ndarray],
    budget: Budget,
    stop: Callable[[], bool],
    verbose: bool,
) -> None:
    """Take steps on fresh batches until the budget is spent.

    Each stage of growth gets a share of the budget by its cost, and a batch is sized so that the
    stage takes about ``_STEPS`` steps. Steps are long until the end, where they shorten to remove
    the noise of the batches.
    """
    deep = isinstance(model, DeepGaussianMixture)
    given = model.layer_sizes if deep else None
    if deep:
        model._check_settings()
    stages = _stages(tuple(given)) if given is not None else [(getattr(model, "n_components", 1),)]
    timed = math.isfinite(budget.seconds)
    costs = np.array([_batch(sizes) * (_cost(sizes) if timed else 1) for sizes in stages], float)
    steps = np.full(len(stages), _STEPS)
    steps[-1] *= _LAST_STAGE
    shares = costs * steps / (costs @ steps)
    ends = np.cumsum(shares)
    drawn, stage, rate, width, step = 0, 0, 0.0, draw(1).shape[1], _Stepper(model)
    with tqdm(total=100, desc="training", disable=not verbose, bar_format=_BAR) as bar:
        while True:
            used = budget.used(drawn)
            stage = (
                max(stage, min(int(np.searchsorted(ends, used)), len(stages) - 1)) if drawn else 0
            )
            sizes, last = stages[stage], stage == len(stages) - 1
            # `rate` is the share of the budget that the last step took, for each unit of work.
            wanted = shares[stage] / steps[stage]
            batch = wanted * budget.n_patches
            if timed:
                batch = min(batch, wanted / (rate * _cost(sizes)) if rate else _batch(sizes))
            batch = max(min(batch, _MAX_BATCH_VALUES / width), _batch(sizes) / 2)
            batch = int(max(min(batch, budget.n_patches - drawn), 2 * max(sizes)))
            left = (1 - used) / (_COOLING * shares[-1] + wanted) if last else 1.0
            step(draw(batch), sizes, max(min(left, 1.0), _LEAST_STEP))
            now = budget.used(drawn + batch)
            rate = (now - used) / (batch * _cost(sizes)) if drawn else 0.0
            drawn += batch
            bar.set_postfix_str(f"{sizes}, {drawn:,} patches", refresh=False)
            spent = last and now + (now - used) * timed >= 1
            bar.update((100 if spent else min(99, int(100 * now))) - bar.n)
            if spent or stop():
                break
    if deep and last:
        model.set_params(layer_sizes=given)


_BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


@dataclass
class _Stepper:
    """Gives each kind of estimator as much of the schedule as it can use."""

    model: Any
    earlier: Layers | None = None

    def __call__(self, X: np.ndarray, sizes: tuple[int, ...], step: float) -> None:
        model = self.model
        if deep := isinstance(model, DeepGaussianMixture):
            model.set_params(layer_sizes=sizes)
        if deep and model.__sklearn_is_fitted__():
            pace = Pace(step, _INERTIA * X.shape[1] / step, _MOMENTUM * step)
            self.earlier = model._paced_step(X, pace, self.earlier)
        elif isinstance(model, GaussianMixture | StudentMixture):
            model.partial_fit(X, step_size=step)
        else:
            model.partial_fit(X)


def _stages(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Sizes to grow through, from last to first: each has about half the paths of the next."""
    stages = [sizes]
    while math.prod(now := stages[-1]) > 8 or len(now) > 1:
        if len(now) > 1 and (now[0] <= 16 or now[0] <= 2 * math.prod(now[1:])):
            stages.append(now[:-1] if now[-1] <= 5 else (*now[:-1], -(-now[-1] // 2)))
        else:
            stages.append((-(-now[0] // 2), *now[1:]))
    return stages[::-1]


def _batch(sizes: tuple[int, ...]) -> int:
    """Patches enough for a whole EM step."""
    return 4000 + 600 * sizes[0] + 1200 * sum(sizes[1:])


def _cost(sizes: tuple[int, ...]) -> float:
    """The relative time that one patch takes."""
    return 40 + sizes[0] + (25 + 8 * math.prod(sizes[1:]) if len(sizes) > 1 else 0)
