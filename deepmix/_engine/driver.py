"""The one EM loop. It owns restarts, growth in stages, convergence, streams and progress.

A model gives it a `Steps`: a start, an E-step and an M-step.
"""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from deepmix._engine.acceleration import Coordinates, QuasiNewton
from deepmix._engine.progress import Progress
from deepmix._engine.rows import Rows

Model = TypeVar("Model")
Sizes = tuple[int, ...]

_MAX_REVIVALS = 4  # in each stage of growth
# EM is accelerated once a gain is over this share of the one before, and under so many nats a row.
_SLOW, _NEAR = 0.2, 0.05
_MAX_VALUES = 16  # of a model, for each row. Past it, a proposal costs more than it saves.
# Accelerated gains are uneven, so several are judged together. A precise fit may be crossing a
# plateau, so there a few must add up to a share of the tolerance, or many to all of it.
_WINDOW, _CAUTION, _LONG_WINDOW = 3, 0.05, 15
_NOTHING = 1e-3  # of the tolerance
_LEAST_SPARSE_GAIN = 1e-5  # nats a row. Smaller ones are blurred by what sparse EM leaves out.
_SILENT = Progress()


class Expected(NamedTuple):
    """The result of an E-step."""

    statistics: Any
    objective: float  # in nats a row, less any penalty
    carried: Any = None  # what the next E-step on the same rows may start from
    level_counts: Any = None  # of each component, if the E-step was given categories


class Steps(ABC, Generic[Model]):
    """How one kind of model learns from one set of rows. A ``Model`` is never changed in place."""

    rows: Rows
    settling = 0  # Iterations after a change of structure, whose first gains are small.
    sparse = False  # Whether an E-step that is given what the last one carried scores only that.

    @abstractmethod
    def start(self) -> Model:
        """A first model, and another at each call."""

    @abstractmethod
    def expect(self, model: Model, carried: Any = None) -> Expected:
        """The E-step."""

    @abstractmethod
    def maximise(self, model: Model, statistics: Any, step_size: float) -> Model:
        """The M-step. Below 1, ``step_size`` is the batch's share against the model so far."""

    def coordinates(self) -> Coordinates | None:
        """What lets the driver accelerate EM, if this kind of model allows it."""
        return None

    def stages(self, model: Model) -> list[Sizes]:
        """The sizes that a model grows through, from its own to its full ones."""
        return [()]

    def grow(self, model: Model, sizes: Sizes) -> Model | None:
        """The model at these sizes, unless it has them."""
        return None

    def revive(self, model: Model, statistics: Any, batch: bool) -> Model | None:
        """The model with its dead parts replaced, if it has any."""
        return None

    def retreat(self, model: Model, earlier: Model) -> Model | None:
        """After an M-step from ``earlier`` that lost: the part of it that is sure to gain."""
        return None

    def escape(self, model: Model, expected: Expected) -> Model | None:
        """For a fit that has stalled: a clearly better start, if there is one."""
        return None


class Limits(NamedTuple):
    max_iter: int
    tol: float
    n_init: int = 1
    deadline: float = np.inf  # by ``time.perf_counter``, past which each stage takes one iteration


@dataclass
class Iteration:
    objective: float  # before its M-step
    sizes: Sizes
    event: str | None  # "grew", "revived" or "restarted"
    seconds: float  # since the run began


@dataclass
class Run(Generic[Model]):
    """A model under EM from one start."""

    steps: Steps[Model]
    model: Model
    limits: Limits
    objective: float = -np.inf  # of the last E-step
    iterations: list[Iteration] = field(default_factory=list)
    converged: bool = False

    def __post_init__(self) -> None:
        self._began = time.perf_counter()
        self._sizes: Sizes = ()
        self._event: str | None = None  # what changed since the last iteration
        self._earlier: Model | None = None  # the model before the last M-step
        self._carried: Any = None
        self._accelerator: QuasiNewton | None = None  # once EM has slowed down
        self._proposal: Model | None = None  # what the next E-step tries first
        self._gain = self._earlier_gain = np.inf  # of the last two iterations
        self._stalled = self._escaped = False

    @property
    def finished(self) -> bool:
        return self.converged or len(self.iterations) >= self.limits.max_iter

    def advance(self, n_iter: float = np.inf, progress: Progress = _SILENT) -> Self:
        """Grow to full size and converge, or pause after so many more iterations.

        Growth takes at most half of the iterations.
        """
        if self.iterations and self.finished:
            return self
        until = int(min(len(self.iterations) + n_iter, self.limits.max_iter))
        stages = self.steps.stages(self.model)
        for sizes in stages[:-1]:
            self._grow(sizes)
            self._converge(until // (2 * len(stages)), progress)
        self._grow(stages[-1])
        self._converge(until - len(self.iterations), progress)
        return self

    def recent_gain(self) -> float:
        """In nats a row, over the later half of the iterations."""
        return self._gain_over(len(self.iterations) // 2)

    def learn_batch(self, step_size: float) -> None:
        """One iteration of stepwise EM, at full size."""
        self._grow(self.steps.stages(self.model)[-1])
        statistics = self._iterate(step_size).statistics
        if self._revive(statistics, batch=True):
            self.iterations[-1].event = self.iterations[-1].event or "revived"

    def _converge(self, budget: int, progress: Progress) -> None:
        """Iterate until EM stalls with no better start to escape to, or the budget is spent.

        To replace dead parts takes ``settling`` iterations to pay, so it must come neither sooner
        after the last change nor later before the end.
        """
        self.converged, self._escaped, self._gain = False, False, np.inf
        settling, n_revivals = self.steps.settling, 0
        settled_from = 0 if self._event is None else settling
        for done in range(1, budget + 1):
            last = done == budget
            is_sparse = self._choose_pass(last)
            expected = self._iterate(1.0, progress)
            in_time = settled_from - 1 <= done <= budget - settling
            may_revive = in_time and n_revivals < _MAX_REVIVALS
            if may_revive and self._revive(expected.statistics, batch=False):
                n_revivals += 1
                settled_from = done + settling
            self._accelerate()
            self._stalled = self._has_stalled(last) and done > settled_from
            if self._stalled and not is_sparse:
                self._end_or_escape(expected, last)
            if self.converged or time.perf_counter() > self.limits.deadline:
                return
            del expected  # It is large, and the next pass is about to make another.

    def _choose_pass(self, last: bool) -> bool:
        """Whether the next E-step is sparse. Full ones grow rarer, and only they can end a fit."""
        if not self.steps.sparse:
            return False
        since_second = max(len(self.iterations) - 1, 0)
        is_due = since_second > 0 and math.isqrt(since_second) ** 2 == since_second
        must_be_exact = self.limits.tol == 0 or self._gain < _LEAST_SPARSE_GAIN
        falls_fast = self._gain < _SLOW * self._earlier_gain < np.inf
        will_stall = falls_fast and self._gain**2 < self.limits.tol * self._earlier_gain
        if is_due or must_be_exact or last or self._stalled or will_stall:
            self._carried = None
        return self._carried is not None

    def _end_or_escape(self, expected: Expected, last: bool) -> None:
        better = None if self._escaped else self.steps.escape(self.model, expected)
        self.converged = better is None
        if not last:
            self._escaped |= self._adopt(better, "restarted")

    def _revive(self, statistics: Any, batch: bool) -> bool:
        return self._adopt(self.steps.revive(self.model, statistics, batch), "revived")

    def _accelerate(self) -> None:
        """Once EM has slowed down, propose a point for each next E-step."""
        if self._accelerator is None and self._is_slow() and self._coordinates:
            self._accelerator = QuasiNewton(self._coordinates)
        if self._accelerator is not None:
            self._proposal = self._accelerator.propose(self._earlier, self.model)

    def _is_slow(self) -> bool:
        gain, earlier_gain, tol = self._gain, self._earlier_gain, self.limits.tol
        if tol == 0 or not _SLOW * earlier_gain < gain < _NEAR:
            return False
        return self._n_values < _MAX_VALUES * self.steps.rows.n_counted

    def _has_stalled(self, last: bool) -> bool:
        gain, earlier_gain, tol = self._gain, self._earlier_gain, self.limits.tol
        if gain < _NOTHING * tol:
            return True
        # Small gains that still rise are those of a fit that is leaving a plateau.
        small_and_falling = gain < tol and gain <= earlier_gain
        if small_and_falling and last:
            return True
        if self._accelerator is None:
            falls_fast = gain < tol / 100 or gain <= _SLOW * earlier_gain < np.inf
            return small_and_falling and (falls_fast or not self._is_precise)
        if not self._is_precise:
            return gain + earlier_gain < tol
        to_gain = self._gain_over(_WINDOW) + self._accelerator.predicted_gain
        long_enough = len(self.iterations) > _LONG_WINDOW
        crossed = long_enough and max(to_gain, self._gain_over(_LONG_WINDOW)) < tol
        return to_gain < _CAUTION * tol or crossed

    @cached_property
    def _coordinates(self) -> Coordinates | None:
        return self.steps.coordinates()

    @cached_property
    def _n_values(self) -> float:
        return len(self._coordinates.vector(self.model)) if self._coordinates else np.inf

    @cached_property
    def _is_precise(self) -> bool:
        """Whether the rows are so many that small gains are more than those of overfitting."""
        tol = self.limits.tol
        # A tolerance as loose as _NEAR asks for speed.
        return tol < _NEAR and self._n_values < 10 * tol * self.steps.rows.n_counted

    def _gain_over(self, n_iter: int) -> float:
        return abs(self.objective - self.iterations[-n_iter - 1 :][0].objective)

    def _expect(self) -> Expected:
        """The E-step: at the proposed point if that gains, and else at the last M-step's model."""
        proposal, self._proposal = self._proposal, None
        if self._accelerator is not None and proposal is not None:
            expected = self.steps.expect(proposal, self._carried)
            if expected.objective > self.objective:
                self.model = proposal
                return expected
            self._accelerator.failed()
        return self.steps.expect(self.model, self._carried)

    def _iterate(self, step_size: float, progress: Progress = _SILENT) -> Expected:
        expected = self._expect()
        if self._earlier is not None and expected.objective < self.objective:
            safe = self.steps.retreat(self.model, self._earlier)
            if safe is not None:
                self.model, expected = safe, self.steps.expect(safe, self._carried)
        change = np.inf if self._event else expected.objective - self.objective
        self._earlier_gain, self._gain = self._gain, abs(change)
        self.objective = expected.objective
        self._carried = expected.carried
        self._earlier = self.model
        self.model = self.steps.maximise(self.model, expected.statistics, step_size)
        seconds = time.perf_counter() - self._began
        self.iterations.append(Iteration(self.objective, self._sizes, self._event, seconds))
        self._event = None
        progress.iterated(self.objective, change, self._sizes)
        return expected

    def _grow(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._adopt(self.steps.grow(self.model, sizes), "grew")

    def _adopt(self, model: Model | None, event: str) -> bool:
        """Go on from a model that no M-step gave, if there is one."""
        if model is not None:
            self.model = model
            self._event = event
            self._earlier = self._carried = None
            self._accelerator = self._proposal = None
        return model is not None


def fit(
    steps: Steps[Model],
    limits: Limits,
    progress: Progress = _SILENT,
    resumed: Run[Model] | None = None,
) -> Run[Model]:
    """The best of ``n_init`` runs, or else the ``resumed`` one."""
    best: Run[Model] | None = None
    for index in range(1 if resumed else limits.n_init):
        run = resumed or Run(steps, steps.start(), limits)
        with progress.of_start(index, limits.max_iter):
            run.advance(progress=progress)
        progress.ended(run.converged, run.objective)
        if best is None or run.objective > best.objective:
            best = run
        if time.perf_counter() > limits.deadline:
            break
    assert best is not None
    return best


def default_step_size(batch: float, seen: float, window: float) -> float:
    """The batch's share of the weight seen, to the power 0.6 (Liang and Klein, 2009).

    However small the batches, the model averages over a ``window`` of rows.
    """
    return max(batch / seen, min((batch / seen) ** 0.6, batch / window))
