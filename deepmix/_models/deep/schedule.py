"""The schedule of a Deep GMM on a stream: its stages of growth, inertia and momentum."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepmix._engine.driver import Expected, Sizes
from deepmix._models.deep.e_step import PathStatistics
from deepmix._models.deep.layers import Layers
from deepmix._models.deep.m_step import maximise
from deepmix._models.deep.prior import DeepPrior
from deepmix._models.deep.searches.beam import selection_pays
from deepmix._models.deep.steps import DeepSteps

_BIAS_STEP = 0.3  # A batch gives each diagonal few rows, so its biases go only part of the way.
_MAX_CHANGE = 0.9  # of a matrix, relative to itself. Below 1, it stays invertible.


@dataclass
class PacedSteps(DeepSteps):
    """Stepwise EM with inertia and momentum.

    A node fitted to few rows of a batch is noisy, so it wins fewer of the next, and soon dies.
    Inertia makes light nodes move less, which keeps a wide top layer in use. Momentum wins back
    the speed that this costs.
    """

    inertia: float = 0.0  # further rows of its own that each top node remembers
    momentum: float = 0.0  # the share of the last batch's move that is made again
    earlier: Layers | None = None  # the model before that move

    def expect(self, model: Layers, carried: Any = None, categories: Any = None) -> Expected:
        shortlist = self.search.for_model(model).shortlist
        pays = selection_pays(model, shortlist, self.rows.n_rows)
        self.search = self.search._replace(selection=pays)
        return super().expect(model, carried, categories)

    def maximise(self, model: Layers, statistics: PathStatistics, step_size: float) -> Layers:
        moved, _ = maximise(statistics, model, self.prior, self.effort, step_size, self.inertia)
        if len(model.diagonals) > 1 and self.inertia:
            old, new = model.diagonals, moved.diagonals
            biases = old.biases + _BIAS_STEP * (new.biases - old.biases)
            moved = replace(moved, diagonals=replace(new, biases=biases))
        if self.earlier is None or self.earlier.structure != model.structure:
            return moved
        return carry_on(moved, self.earlier, model, self.momentum, self.prior)


def carry_on(model: Layers, start: Layers, end: Layers, share: float, prior: DeepPrior) -> Layers:
    """Move the nodes of ``model`` by a ``share`` of the way that they went from start to end."""
    matrices, biases = [], []
    for layer, (A, b) in enumerate(zip(model.matrices, model.biases, strict=True)):
        change = end.matrices[layer] - start.matrices[layer]
        relative = np.linalg.solve(A, change)
        if layer:  # A lower node reads the data's units, and a top one reads white noise.
            relative = prior.whiten @ relative @ prior.root
        shares = share / np.maximum(share * np.linalg.norm(relative, axis=(1, 2)) / _MAX_CHANGE, 1)
        matrices.append(A + shares[:, None, None] * change)
        biases.append(b + shares[:, None] * (end.biases[layer] - start.biases[layer]))
    now, first, last = model.diagonals, start.diagonals, end.diagonals
    deviations = now.deviations * (last.deviations / first.deviations) ** share
    diagonals = replace(now, deviations=deviations)
    return replace(model, matrices=matrices, biases=biases, diagonals=diagonals)


def stream_stages(sizes: Sizes) -> list[Sizes]:
    """Sizes to grow through: each has about half the paths of the next."""
    stages = [sizes]
    while math.prod(now := stages[-1]) > 8 or len(now) > 1:
        if len(now) > 1 and (now[0] <= 16 or now[0] <= 2 * math.prod(now[1:])):
            stages.append(now[:-1] if now[-1] <= 5 else (*now[:-1], -(-now[-1] // 2)))
        else:
            stages.append((-(-now[0] // 2), *now[1:]))
    return stages[::-1]
