"""Training any estimator with ``partial_fit`` on fresh rows, within a budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from deepmix._engine.driver import Sizes
from deepmix._models.deep.schedule import stream_stages
from deepmix.mixture._base import Mixture
from deepmix.mixture._deep_gaussian import DeepGaussianMixture

_BATCHES = 12  # in each stage of growth
_LAST_STAGE = 4  # The full-sized model gets so many times the batches.
_COOLING = 0.5  # The share of that last stage over which the step size falls towards 0.
_LEAST_STEP_SIZE = 0.02  # The last batches still count.
_INERTIA = 10  # Rows that each top node remembers, for each column.
_MOMENTUM = 0.6  # The share of each batch's move that the next one repeats.
_MAX_BATCH_VALUES = 2**25  # 128 MB in float32
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"


@dataclass(frozen=True)
class Budget:
    n_rows: float
    seconds: float
    began: float

    @classmethod
    def of(cls, n_rows: int | None, seconds: float | None) -> "Budget":
        rows = int(n_rows or 0) or (1_000_000 if seconds is None else math.inf)
        return cls(rows, math.inf if seconds is None else seconds, time.perf_counter())

    @property
    def timed(self) -> bool:
        return math.isfinite(self.seconds)

    def used(self, drawn: int) -> float:
        """The share that is spent, of the rows or of the time, whichever is more."""
        elapsed = time.perf_counter() - self.began
        return max(drawn / self.n_rows, elapsed / max(self.seconds, 1e-9))


def train_on_stream(
    model: Any,
    draw: Callable[[int], np.ndarray],
    budget: Budget,
    stop: Callable[[], bool],
    verbose: bool,
) -> None:
    """Learn from batches of ``draw(n)`` until the budget is spent, or ``stop()`` is true."""
    learner = _Learner(model)
    schedule = _Schedule(learner.stages, budget, draw(1).shape[1])
    with tqdm(total=100, desc="training", disable=not verbose, bar_format=_BAR) as bar:
        while True:
            sizes, n_rows, step_size = schedule.next_batch()
            learner.learn(draw(n_rows), sizes, step_size)
            spent = schedule.record(n_rows)
            bar.set_postfix_str(f"{sizes}, {schedule.drawn:,} rows", refresh=False)
            bar.update((100 if spent else min(99, int(100 * schedule.used))) - bar.n)
            if spent or stop():
                return


class _Schedule:
    """Each stage of growth gets a share of the budget by its cost, and about `_BATCHES` batches.

    Steps are long until the end, where they shorten to remove the noise of the batches.
    """

    def __init__(self, stages: list[Sizes], budget: Budget, width: int) -> None:
        self.stages, self.budget, self.width = stages, budget, width
        self.batches = np.full(len(stages), _BATCHES)
        self.batches[-1] *= _LAST_STAGE
        costs = np.array([_full_batch(s) * (_cost(s) if budget.timed else 1.0) for s in stages])
        self.shares = costs * self.batches / (costs @ self.batches)
        self.stage, self.drawn, self.used = 0, 0, 0.0
        self.price = 0.0  # the share of the budget that a unit of `_cost` took; 0 until it is known

    def next_batch(self) -> tuple[Sizes, int, float]:
        """The model's sizes, the rows and the step size."""
        self.used = self.budget.used(self.drawn)
        if self.drawn:
            due = int(np.searchsorted(np.cumsum(self.shares), self.used))
            self.stage = max(self.stage, min(due, len(self.stages) - 1))
        sizes, share = self.stages[self.stage], self.shares[self.stage] / self.batches[self.stage]
        left = (1 - self.used) / (_COOLING * self.shares[-1] + share) if self._full_size else 1.0
        return sizes, self._rows_for(sizes, share), max(min(left, 1.0), _LEAST_STEP_SIZE)

    def record(self, n_rows: int) -> bool:
        """Count a batch, and say whether the budget leaves no room for another."""
        before, self.used = self.used, self.budget.used(self.drawn + n_rows)
        if self.drawn:  # The first batch also pays for the start.
            self.price = (self.used - before) / (n_rows * _cost(self.stages[self.stage]))
        self.drawn += n_rows
        return self._full_size and self.used + (self.used - before) * self.budget.timed >= 1

    @property
    def _full_size(self) -> bool:
        return self.stage == len(self.stages) - 1

    def _rows_for(self, sizes: Sizes, share: float) -> int:
        """The rows that this share of the budget buys, but enough to learn from."""
        rows = share * self.budget.n_rows
        if self.budget.timed:
            rows = min(
                rows, share / (self.price * _cost(sizes)) if self.price else _full_batch(sizes)
            )
        rows = max(min(rows, _MAX_BATCH_VALUES / self.width), _full_batch(sizes) / 2)
        return int(max(min(rows, self.budget.n_rows - self.drawn), 2 * max(sizes)))


class _Learner:
    """A deep model starts small and grows, and moves with inertia and momentum. Any other has one
    size, and follows the step size if it is one of ours."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.earlier: Any = None
        self.stages: list[Sizes] = [(getattr(model, "n_components", 1),)]
        if isinstance(model, DeepGaussianMixture):
            model._check_settings()
            self.given, self.stages = model.layer_sizes, stream_stages(tuple(model.layer_sizes))

    def learn(self, X: np.ndarray, sizes: Sizes, step_size: float) -> None:
        if isinstance(self.model, DeepGaussianMixture):
            self.model.set_params(layer_sizes=self.given if sizes == self.stages[-1] else sizes)
            inertia, momentum = _INERTIA * X.shape[1] / step_size, _MOMENTUM * step_size
            self.earlier = self.model._learn_paced(X, step_size, inertia, momentum, self.earlier)
        else:
            options = {"step_size": step_size} if isinstance(self.model, Mixture) else {}
            self.model.partial_fit(X, **options)


def _full_batch(sizes: Sizes) -> int:
    """Rows enough for a whole EM iteration."""
    return 4000 + 600 * sizes[0] + 1200 * sum(sizes[1:])


def _cost(sizes: Sizes) -> float:
    """The relative time that one row takes."""
    return 40 + sizes[0] + (25 + 8 * math.prod(sizes[1:]) if len(sizes) > 1 else 0)
