"""The EM loop of a Deep GMM: growth in stages, revival of dead nodes, and the history."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from deepmix.mixture._deep_jobs import Expectation, PathStatistics, Search
from deepmix.mixture._deep_steps import Pace, maximise
from deepmix.mixture._growth import grow, revive
from deepmix.mixture._layers import Layers, marginal
from deepmix.mixture._momentum import carry_on
from deepmix.mixture._prior import Prior
from deepmix.mixture._rows import Rows

_SETTLING = 5  # Iterations after a split, whose first gains are small, before a fit may stop.
_MAX_REVIVALS = 4


@dataclass
class Training:
    rows: Rows
    model: Layers
    prior: Prior
    search: Search
    m_step_max_iter: int
    n_jobs: int | None
    rng: np.random.Generator
    history: list[dict[str, Any]] = field(default_factory=list)
    converged: bool = False

    def __post_init__(self) -> None:
        elapsed = self.history[-1]["seconds"] if self.history else 0.0
        self._began = time.perf_counter() - elapsed
        self._event: str | None = None
        self._carried: Any = None
        self._last: tuple[float, np.ndarray] | None = None  # the objective, and the scales then

    def fit(self, sizes: tuple[int, ...], max_iter: int, tol: float, verbose: bool) -> None:
        """Grow to ``sizes`` and converge. Growth takes at most half of the iterations."""
        plan, first = _stages(self.model.sizes, sizes), len(self.history)
        with tqdm(total=max_iter, desc="EM", disable=not verbose) as bar:
            for stage in plan[:-1]:
                self._grow(stage)
                self._converge(max_iter // (2 * len(plan)), tol, bar)
            self._grow(sizes)
            self._converge(max_iter - (len(self.history) - first), tol, bar)

    def step(
        self, sizes: tuple[int, ...], pace: Pace, earlier: Layers | None = None
    ) -> Layers | None:
        """One step of stepwise EM. A node is dead once both the batch and the model neglect it.

        Returns what the next step needs as ``earlier`` for its momentum: the model that this one
        began from, or None if it added or replaced nodes.
        """
        self._grow(sizes)
        start = self.model
        statistics = self._expect()
        self._maximise(statistics, pace)
        if earlier is not None and earlier.sizes == sizes:
            self.model = carry_on(self.model, earlier, start, pace.momentum, self.prior)
        counts = statistics.counts.sum(axis=0).reshape(sizes)
        if self.rows.n_rows >= 100 * max(sizes):
            self._revive(np.maximum(counts, 0.02 * self.model.weights * counts.sum()))
            self.history[-1]["event"] = self.history[-1]["event"] or self._event
        return None if self.history[-1]["event"] else start

    def _grow(self, sizes: tuple[int, ...]) -> None:
        if sizes != self.model.sizes:
            self._restructure(grow(self.model, sizes, self.prior, self.rng), "grew")

    def _restructure(self, model: Layers, event: str) -> None:
        self.model, self._event, self._carried, self._last = model, event, None, None

    def _converge(self, budget: int, tol: float, bar: tqdm) -> None:
        self.converged, revivals, gain = False, 0, np.inf
        earliest = _SETTLING if self._event else 0
        for iteration in range(budget):
            before, statistics = self._last, self._expect()
            self._maximise(statistics, Pace())
            objective = self.history[-1]["objective"]
            bar.set_postfix(layers=self.model.sizes, objective=f"{objective:.3f}", refresh=False)
            bar.update()
            counts = statistics.counts.sum(axis=0).reshape(self.model.sizes)
            del statistics  # It is large, and the next pass is about to make another.
            may_revive = revivals < _MAX_REVIVALS and iteration + _SETTLING < budget
            if may_revive and iteration >= earliest - 2 and self._revive(counts):
                revivals, earliest = revivals + 1, iteration + 1 + _SETTLING
            elif before is not None:
                earlier, gain = gain, abs(objective - before[0])
                if gain < tol and (gain <= earlier or gain < 1e-3 * tol) and iteration >= earliest:
                    self.converged = True
                    return

    def _expect(self) -> PathStatistics:
        statistics, carried, objective = self._pass()
        if self._last and objective < self._last[0] and len(self.model.scales) > 1:
            # Moving the scales together with the matrices is not sure to gain. Without, it is.
            self.model = replace(self.model, scales=self._last[1])
            statistics, carried, objective = self._pass()
        self._carried, self._last = carried, (objective, self.model.scales)
        self.history.append(
            {
                "objective": objective,
                "layer_sizes": self.model.sizes,
                "event": self._event,
            }
        )
        self._event = None
        return statistics

    def _pass(self) -> tuple[PathStatistics, Any, float]:
        plan = partial(Expectation, self.model, self.prior.noise, self.search, self.rows.single)
        statistics, carried = self.rows.total(plan, self._carried)
        total = statistics.objective - self.prior.penalty(self.model)
        if not np.isfinite(total):
            raise ValueError("Some rows have zero density on every path. Rescale X, or refit.")
        return statistics, carried, float(total / statistics.counts.sum())

    def _maximise(self, statistics: PathStatistics, pace: Pace) -> None:
        self.model = maximise(
            statistics, self.model, self.prior, self.m_step_max_iter, self.n_jobs, pace
        )
        self.history[-1]["seconds"] = time.perf_counter() - self._began

    def _revive(self, counts: np.ndarray) -> bool:
        """Revive the nodes that hold under half a row, and under 1% of an even share."""
        model = self.model
        for layer, size in enumerate(model.sizes):
            dead = np.flatnonzero(marginal(counts, layer) < min(0.5, 0.01 * counts.sum() / size))
            if len(dead):
                self._restructure(revive(self.model, layer, dead, self.prior, self.rng), "revived")
        return self.model is not model


def _stages(start: tuple[int, ...], sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """From ``start`` to ``sizes``: double the top layer, then fill each lower one."""
    stages = [start]
    while stages[-1][0] < sizes[0]:
        stages.append((min(2 * stages[-1][0], sizes[0]), *start[1:]))
    for depth in range(2, len(sizes) + 1):
        if (stage := (*sizes[:depth], *start[depth:])) != stages[-1]:
            stages.append(stage)
    return stages
