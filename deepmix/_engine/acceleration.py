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


class Coordinates(ABC):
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


class QuasiNewton:
    """Proposes the point for the next E-step. The driver keeps it only if the objective rises."""

    def __init__(self, coordinates: Coordinates) -> None:
        self.coordinates = coordinates
        self.radius = 4.0  # of the trust region, in EM steps
        self.changes: deque[tuple[_Point, float]] = deque()  # each with its curvature
        self.last: _Point | None = None
        self.predicted_gain = np.inf  # of the last proposal

    def propose(self, model: Any, moved: Any) -> Any:
        """A model beyond the M-step that ``moved`` from ``model``, or None."""
        place = self.coordinates.vector(model)
        em_step = self.coordinates.vector(moved) - place
        here = _Point(place, em_step, self.coordinates.gradient(model, moved))
        last, self.last = self.last, here
        self.predicted_gain = np.inf
        em_slope = em_step @ here.gradient
        if last is None or not em_slope > 0:
            return None
        curvature = self._remember(last, here)
        step = self._newton_step(here)
        if not step @ here.gradient > 0:
            self.changes.clear()
            return None
        if curvature > 0:
            self.predicted_gain = step @ here.gradient / 2
        else:  # The objective bends upwards, as on leaving a plateau.
            step *= 2
        share = min(1.0, self.radius * em_slope / (step @ here.gradient))
        if share < 1:
            self.radius *= 4
        for _ in range(4):
            found = self.coordinates.model(place + em_step + share * (step - em_step), moved)
            if found is not None:
                return found
            share /= 2
        return None

    def failed(self) -> None:
        self.radius = 2.0

    def _remember(self, last: _Point, here: _Point) -> float:
        """The curvature between two points. Only a positive one is kept."""
        change = _Point(*(a - b for a, b in zip(here, last, strict=True)))
        curvature = -change.place @ change.gradient
        if curvature > 0:
            self.changes.append((change, curvature))
            room = max(2, _MAX_VALUES // (3 * len(here.place)))
            if len(self.changes) > min(_MEMORY, room):
                self.changes.popleft()
        return float(curvature)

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
