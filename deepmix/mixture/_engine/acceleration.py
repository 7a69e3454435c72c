"""Quasi-Newton acceleration of EM (Jamshidian and Jennrich, 1997), with limited memory.

An EM step is close to the objective's gradient, divided by the information of the complete data.
Its changes from step to step therefore show the curvature that the missing labels take away.
"""

from abc import ABC, abstractmethod
from collections import deque
from typing import Any, NamedTuple

import numpy as np

_MEMORY = 10
_MAX_VALUES = 2**24  # in that memory


class Chart(ABC):
    """Models as vectors, along which they can be extrapolated."""

    @abstractmethod
    def vector(self, model: Any) -> np.ndarray: ...

    @abstractmethod
    def gradient(self, model: Any, moved: Any) -> np.ndarray:
        """That of the objective at ``model``, from which an M-step has ``moved``."""

    @abstractmethod
    def model(self, vector: np.ndarray, near: Any) -> Any:
        """The model there, or None if there is none, or if it is too unlike the ``near`` one."""


class _Point(NamedTuple):
    """Or the difference of two."""

    place: np.ndarray
    step: np.ndarray  # of EM
    gradient: np.ndarray


class Leaps:
    """Proposes the point for the next E-step. The driver keeps it only if the objective rises."""

    def __init__(self, chart: Chart) -> None:
        self.chart, self.reach = chart, 4.0  # the longest leap, in EM steps
        self.changes: deque[tuple[_Point, float]] = deque()  # each with its curvature
        self.last: _Point | None = None
        self.to_come = np.inf  # the gain that the last proposal promised

    def propose(self, model: Any, moved: Any) -> Any:
        """A model beyond the M-step that ``moved`` from ``model``, or None."""
        place = self.chart.vector(model)
        here = _Point(place, self.chart.vector(moved) - place, self.chart.gradient(model, moved))
        last, self.last, self.to_come = self.last, here, np.inf
        plain = here.step @ here.gradient
        if last is None or not plain > 0:
            return None
        change = _Point(*(a - b for a, b in zip(here, last, strict=True)))
        curvature = -change.place @ change.gradient
        if curvature > 0:
            self.changes.append((change, curvature))
            if len(self.changes) > min(_MEMORY, max(2, _MAX_VALUES // (3 * len(place)))):
                self.changes.popleft()
        leap = self._newton_step(here)
        if not leap @ here.gradient > 0:
            self.changes.clear()
            return None
        if curvature > 0:
            self.to_come = leap @ here.gradient / 2
        else:  # The objective bends upwards, as on leaving a plateau.
            leap *= 2
        share = min(1.0, self.reach * plain / (leap @ here.gradient))
        self.reach *= 4 if share < 1 else 1
        for _ in range(4):
            found = self.chart.model(place + here.step + share * (leap - here.step), moved)
            if found is not None:
                return found
            share /= 2
        return None

    def failed(self) -> None:
        self.reach = 2.0

    def _newton_step(self, here: _Point) -> np.ndarray:
        """The two loops of L-BFGS, with EM as the first guess at the inverse curvature."""
        step, gradient, shares = here.step.copy(), here.gradient.copy(), []
        for change, curvature in reversed(self.changes):
            shares.append(change.place @ gradient / curvature)
            gradient += shares[-1] * change.gradient
            step += shares[-1] * change.step
        for (change, curvature), share in zip(self.changes, reversed(shares), strict=True):
            step += (share + change.gradient @ step / curvature) * change.place
        return step
