"""Coordinate ascent: a good path for each row, where the lower paths are too many to list."""

import math

import numpy as np

from deepmix._models.deep.paths import Candidates, Paths
from deepmix._models.deep.searches.beam import Summaries

_SYMMETRY = -1  # the coordinate that is no layer


class CoordinateAscent:
    """One component a row, which no change of a single layer, or of the symmetry, improves.

    The restarts begin under the best summaries and climb the lower layers, which is cheap. The best
    of them, or the ``warm`` component if that is better, then climbs every coordinate.
    """

    def __init__(self, paths: Paths, n_restarts: int) -> None:
        self.paths, self.summaries = paths, Summaries(paths)
        self.n_restarts = min(n_restarts, paths.n_components)

    def __call__(self, X: np.ndarray, warm: np.ndarray | None) -> Candidates:
        model, n = self.paths.model, len(X)
        Y, rows = self.paths.copies(X), np.arange(n)
        lower = list(range(1, len(model.sizes)))
        starts = self._starts(X)
        state = Candidates(starts, np.zeros(len(starts)), np.full(len(starts), -np.inf))
        self._climb(Y, np.tile(rows, self.n_restarts), state, lower, np.zeros(len(starts), int))
        found = state.reshaped(-1, n)
        settled = np.full(n, len(lower))
        if warm is not None:
            kept = self._sweep(Y, rows, warm.astype(np.int64))
            settled[kept.joint[0] > found.joint.max(axis=0)] = 0
            found = Candidates(*map(np.concatenate, zip(kept, found, strict=True)))
        state = found.best().reshaped(n)
        upper = [0, _SYMMETRY] if len(model.symmetries) > 1 else [0]
        self._climb(Y, rows, state, upper + lower, settled)
        return state.reshaped(1, n)

    def _starts(self, X: np.ndarray) -> np.ndarray:
        """The heaviest path under each summary. Once those run out, the next heaviest."""
        model = self.paths.model
        firsts = self.summaries.rank(X, self.n_restarts)[0]
        heaviest = np.argsort(-model.weights.reshape(model.sizes[0], -1), axis=1, kind="stable")
        starts = []
        for restart in range(self.n_restarts):
            turn, place = divmod(restart, len(firsts))
            starts.append(firsts[place] + heaviest[self.paths.tops[firsts[place]], turn])
        return np.concatenate(starts)

    def _climb(
        self,
        Y: np.ndarray,
        rows: np.ndarray,
        state: Candidates,
        coordinates: list[int],
        settled: np.ndarray,
    ) -> None:
        """Change ``state`` until no coordinate helps. ``settled`` counts those at their best."""
        while True:
            for coordinate in coordinates:
                active = np.flatnonzero(settled < len(coordinates))
                if not len(active):
                    return
                components = state.components[active]
                best = self._neighbours(Y, rows[active], components, coordinate).best()
                better = best.joint[0] > state.joint[active]
                moved = better & (best.components[0] != components)
                for values, new in zip(state, best, strict=True):
                    values[active[better]] = new[0, better]
                settled[active] = np.where(moved, 1, settled[active] + 1)

    def _neighbours(
        self, Y: np.ndarray, rows: np.ndarray, components: np.ndarray, coordinate: int
    ) -> Candidates:
        model, n_paths = self.paths.model, self.paths.count
        if coordinate == _SYMMETRY:
            count = len(model.symmetries)
            turned = components % n_paths + n_paths * np.arange(count)[:, None]
            return self._sweep(Y, np.tile(rows, count), turned.ravel()).reshaped(count, -1)
        count = model.sizes[coordinate]
        stride = math.prod(model.sizes[coordinate + 1 :])
        nodes = components // stride % count
        return self._sweep(Y, rows, components - nodes * stride, stride, count)

    def _sweep(
        self, Y: np.ndarray, rows: np.ndarray, firsts: np.ndarray, stride: int = 1, count: int = 1
    ) -> Candidates:
        n = len(Y) // len(self.paths.model.symmetries)
        return self.paths.sweep(Y, firsts // self.paths.count * n + rows, firsts, stride, count)
