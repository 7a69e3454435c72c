"""The one EM loop. It owns restarts, growth in stages, convergence, streams and progress.

A model gives it a `Steps`: a start, an E-step and an M-step.
"""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from deepmix.mixture._engine.acceleration import Chart, Leaps
from deepmix.mixture._engine.progress import Progress
from deepmix.mixture._engine.rows import Rows

Model = TypeVar("Model")
Sizes = tuple[int, ...]

_MAX_REVIVALS = 4  # in each stage of growth
# EM is accelerated once a gain is over this share of the one before, and under so many nats a row.
_SLOW, _NEAR = 0.2, 0.05
_WINDOW = 3  # Accelerated gains are uneven, so this many are judged together.
_NOTHING = 1e-3  # of the tolerance


class Expected(NamedTuple):
    """The result of an E-step."""

    statistics: Any
    objective: float  # in nats a row, less any penalty
    carried: Any = None  # what the next E-step on the same rows may start from


class Steps(ABC, Generic[Model]):
    """How one kind of model learns from one set of rows. A ``Model`` is never changed in place."""

    rows: Rows
    settling = 0  # Iterations after a change of structure, whose first gains are small.

    @abstractmethod
    def start(self) -> Model:
        """A first model, and another at each call."""

    @abstractmethod
    def expect(self, model: Model, carried: Any = None) -> Expected:
        """The E-step."""

    @abstractmethod
    def maximise(self, model: Model, statistics: Any, step_size: float) -> Model:
        """The M-step. Below 1, ``step_size`` is the batch's share against the model so far."""

    def chart(self) -> Chart | None:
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
    objective: float = -np.inf  # of the last E-step
    iterations: list[Iteration] = field(default_factory=list)
    converged: bool = False

    def __post_init__(self) -> None:
        self._began = time.perf_counter()
        self._sizes: Sizes = ()
        self._event: str | None = None  # what changed since the last iteration
        self._earlier: Model | None = None  # the model before the last M-step
        self._carried: Any = None
        self._leaps: Leaps | None = None  # once EM has slowed down
        self._leap: Model | None = None  # what the next E-step tries first

    def fit(self, max_iter: int, tol: float, progress: Progress) -> None:
        """Grow to full size and converge. Growth takes at most half of the iterations."""
        stages = self.steps.stages(self.model)
        for sizes in stages[:-1]:
            self._grow(sizes)
            self._converge(max_iter // (2 * len(stages)), tol, progress)
        self._grow(stages[-1])
        self._converge(max_iter - len(self.iterations), tol, progress)

    def learn_batch(self, step_size: float) -> None:
        """One iteration of stepwise EM, at full size."""
        self._grow(self.steps.stages(self.model)[-1])
        statistics = self._iterate(step_size).statistics
        if self._adopt(self.steps.revive(self.model, statistics, batch=True), "revived"):
            self.iterations[-1].event = self.iterations[-1].event or "revived"

    def _converge(self, budget: int, tol: float, progress: Progress) -> None:
        steps, gain = self.steps, np.inf
        self.converged, revivals, restarted = False, 0, False
        settled_from = steps.settling if self._event else 0
        for done in range(1, budget + 1):
            before = -np.inf if self._event else self.objective
            expected = self._iterate(1.0)
            earlier_gain, gain = gain, abs(self.objective - before)
            progress.iterated(self.objective, self.objective - before, self._sizes)
            # A revival needs time to settle, both from the last change and before the end.
            in_time = settled_from - 1 <= done <= budget - steps.settling
            if in_time and revivals < _MAX_REVIVALS:
                revived = steps.revive(self.model, expected.statistics, batch=False)
                if self._adopt(revived, "revived"):
                    revivals, settled_from = revivals + 1, done + steps.settling
            stalled = _has_stalled(gain, earlier_gain, tol)
            if tol > 0 and self._leaps is None and _SLOW * earlier_gain < gain < _NEAR:
                chart = steps.chart()
                self._leaps = None if chart is None else Leaps(chart)
            if self._leaps is not None:
                self._leap = self._leaps.propose(self._earlier, self.model)
                recent = self.objective - self.iterations[-_WINDOW - 1 :][0].objective
                arrived = abs(recent) + self._leaps.to_come < tol or gain < _NOTHING * tol
                stalled = arrived or (stalled and done == budget)
            if done > settled_from and stalled:
                better = None if restarted else steps.escape(self.model, expected)
                self.converged = better is None
                if self.converged or done == budget:
                    return
                restarted = self._adopt(better, "restarted")
            del expected  # It is large, and the next pass is about to make another.

    def _expect(self) -> Expected:
        """The E-step: at the proposed leap if that gains, and else at the last M-step's model."""
        leap, self._leap = self._leap, None
        if self._leaps is not None and leap is not None:
            expected = self.steps.expect(leap, self._carried)
            if expected.objective > self.objective:
                self.model = leap
                return expected
            self._leaps.failed()
        return self.steps.expect(self.model, self._carried)

    def _iterate(self, step_size: float) -> Expected:
        expected = self._expect()
        if self._earlier is not None and expected.objective < self.objective:
            safe = self.steps.retreat(self.model, self._earlier)
            if safe is not None:
                self.model, expected = safe, self.steps.expect(safe, self._carried)
        self.objective, self._carried, self._earlier = *expected[1:], self.model
        self.model = self.steps.maximise(self.model, expected.statistics, step_size)
        seconds = time.perf_counter() - self._began
        self.iterations.append(Iteration(self.objective, self._sizes, self._event, seconds))
        self._event = None
        return expected

    def _grow(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._adopt(self.steps.grow(self.model, sizes), "grew")

    def _adopt(self, model: Model | None, event: str) -> bool:
        """Go on from a model that no M-step gave, if there is one."""
        if model is not None:
            self.model, self._event, self._earlier, self._carried = model, event, None, None
            self._leaps = self._leap = None
        return model is not None


def fit(
    steps: Steps[Model], limits: Limits, progress: Progress, resumed: Run[Model] | None = None
) -> Run[Model]:
    """The best of ``n_init`` runs, or else the ``resumed`` one."""
    best: Run[Model] | None = None
    for index in range(1 if resumed else limits.n_init):
        run = resumed or Run(steps, steps.start())
        with progress.of_start(index, limits.max_iter):
            run.fit(limits.max_iter, limits.tol, progress)
        progress.ended(run.converged, run.objective)
        if best is None or run.objective > best.objective:
            best = run
    assert best is not None
    return best


def default_step_size(batch: float, seen: float, window: float) -> float:
    """The batch's share of the weight seen, to the power 0.6 (Liang and Klein, 2009).

    However small the batches, the model averages over a ``window`` of rows.
    """
    return max(batch / seen, min((batch / seen) ** 0.6, batch / window))


def _has_stalled(gain: float, earlier_gain: float, tol: float) -> bool:
    """Small gains that still rise are those of a fit that is leaving a plateau."""
    return gain < tol and (gain <= earlier_gain or gain < _NOTHING * tol)
