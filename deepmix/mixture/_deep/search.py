"""Finding good paths without trying them all."""

import numpy as np

from deepmix.mixture._deep.paths import Paths, Trial


def shortlist(paths: Paths, X: np.ndarray, ranked: tuple[np.ndarray, np.ndarray]) -> Trial:
    """Every path under the summaries that `Paths.rank` chose for each row."""
    firsts, values = ranked
    trial = paths.sweep_under(X, firsts, values > -np.inf)
    return Trial(*(array.reshape(-1, len(X)) for array in trial))


def coordinate_ascent(
    paths: Paths, X: np.ndarray, n_restarts: int, warm: np.ndarray | None
) -> Trial:
    """One code a row that no change of a single layer, or of the symmetry, improves.

    The restarts begin under the best summaries and climb the lower layers, which is cheap. The best
    of them, or the ``warm`` code if that is better, then climbs every coordinate.
    """
    model, n = paths.model, len(X)
    Y, rows, lower = paths.copies(X), np.arange(n), list(range(1, len(model.sizes)))
    firsts = paths.rank(X, n_restarts)[0]
    # Under each top node, lower paths by falling weight: later ones serve when summaries run out.
    favourites = np.argsort(-model.weights.reshape(model.sizes[0], -1), axis=1, kind="stable")
    starts = []
    for restart in range(min(n_restarts, len(paths.offsets))):
        round_, place = divmod(restart, len(firsts))
        starts.append(firsts[place] + favourites[paths.tops[firsts[place]], round_])
    climbers = _Climbers(paths, Y, np.tile(rows, len(starts)), np.concatenate(starts))
    climbers.climb(lower)
    found = Trial(*(values.reshape(-1, n) for values in climbers.state))
    settled = np.full(n, len(lower))
    if warm is not None:
        kept = paths.sweep(Y, rows, warm.astype(np.int64), 1, 1)
        found = Trial(*(np.concatenate(pair) for pair in zip(kept, found, strict=True)))
        settled[kept.joint[0] > found.joint[1:].max(axis=0)] = 0
    best = best_of(found)
    climbers = _Climbers(paths, Y, rows, best.codes[0])
    climbers.state = Trial(*(values[0] for values in best))
    climbers.climb([0, *([_SYMMETRY] if len(model.symmetries) > 1 else []), *lower], settled)
    return Trial(*(values[None] for values in climbers.state))


def best_of(trial: Trial) -> Trial:
    best = trial.joint.argmax(axis=0)[None]
    return Trial(*(np.take_along_axis(values, best, axis=0) for values in trial))


_SYMMETRY = -1


class _Climbers:
    """Rows with one code each."""

    def __init__(self, paths: Paths, Y: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> None:
        self.paths, self.Y, self.rows = paths, Y, rows
        self.state = Trial(codes, np.zeros(len(rows)), np.full(len(rows), -np.inf))

    def climb(self, coordinates: list[int], settled: np.ndarray | None = None) -> None:
        """Cycle until no coordinate helps. ``settled`` counts those known to be at their best."""
        settled = np.zeros(len(self.rows), int) if settled is None else settled
        while True:
            for coordinate in coordinates:
                active = np.flatnonzero(settled < len(coordinates))
                if not len(active):
                    return
                best = best_of(self._neighbours(active, coordinate))
                better = best.joint[0] > self.state.joint[active]
                moved = better & (best.codes[0] != self.state.codes[active])
                for values, new in zip(self.state, best, strict=True):
                    values[active[better]] = new[0, better]
                settled[active] = np.where(moved, 1, settled[active] + 1)

    def _neighbours(self, active: np.ndarray, coordinate: int) -> Trial:
        paths, sizes = self.paths, self.paths.model.sizes
        rows, codes = self.rows[active], self.state.codes[active]
        if coordinate == _SYMMETRY:
            n_copies = len(paths.model.symmetries)
            variants = codes % paths.count + paths.count * np.arange(n_copies)[:, None]
            swept = paths.sweep(self.Y, np.tile(rows, n_copies), variants.ravel(), 1, 1)
            return Trial(*(values.reshape(variants.shape) for values in swept))
        stride, count = int(np.prod(sizes[coordinate + 1 :])), sizes[coordinate]
        return paths.sweep(self.Y, rows, codes - codes // stride % count * stride, stride, count)
