"""Half-quadratic splitting: the prior and the observations take turns to correct the picture."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from deepmix.restore._sweep import Step, Sweeper


class InverseProblem(Protocol):
    """What was observed of a picture ``(height, width, channels)``."""

    steps: list[Step]

    def start(self, sweeper: Sweeper) -> tuple[np.ndarray, Sweeper]:
        """A first guess, and the sweeper as this picture wants it."""

    def reconcile(self, estimate: np.ndarray, step: Step) -> np.ndarray:
        """The likeliest picture given the observations, if it is near the estimate."""


def solve(
    problem: InverseProblem, sweeper: Sweeper, advance: Callable[[float], None]
) -> np.ndarray:
    """``advance`` is told the share of the work that each step did."""
    image, sweeper = problem.start(sweeper)
    work = sum(step.stride**-2 for step in problem.steps)
    for step in problem.steps:
        image = problem.reconcile(sweeper(image, step), step)
        advance(step.stride**-2 / work)
    return image
