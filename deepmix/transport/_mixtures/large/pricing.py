"""The search of all components of one mixture for the cheapest partners of those of another."""

import numpy as np

from deepmix._kernels.switch import use_kernels
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._costs import row_slices
from deepmix.transport._mixtures.embedding import Singles
from deepmix.transport._mixtures.large.kernels import RUN, cheapest

_PAIR_WORK = 16  # to price a pair and sort it among the others


class SortedTargets:
    """Targets in ``order`` of radius, padded to whole runs with some that are never chosen.

    ``columns`` says which column of the tables of costs each target has.
    """

    def __init__(self, columns: Integers, radii: Floats, potentials: Floats) -> None:
        self.order = np.pad(radii.argsort(kind="stable"), (0, -len(radii) % RUN), "edge")
        self._columns = columns[self.order].astype(np.uint32)
        self._radii = radii[self.order]
        self._potentials = potentials[self.order]
        self._potentials[len(radii) :] = -1e300
        by_run = self._radii.reshape(-1, RUN)
        self._runs = np.c_[by_run[:, 0], by_run[:, -1], self._potentials.reshape(-1, RUN).max(1)]
        # In a random order of runs, an early one soon rules out most of the rest.
        self._visits = np.random.default_rng(0).permutation(len(by_run))

    def cheapest(
        self,
        tables: list[Singles],
        starts: Integers,
        radii: Floats,
        values: Floats,
        partners: Integers,
    ) -> None:
        """Write each source's least costs less potentials, in rising order, and their targets.

        The tables hold what the means cost and the shape distances, with a row for each site. The
        sources of site ``s`` are ``starts[s]:starts[s + 1]``. ``values`` starts as infinity.
        """
        targets = self._columns, self._radii, self._potentials
        if use_kernels(_PAIR_WORK * int(starts[-1] - starts[0]) * len(self._radii)):
            cheapest(*tables, starts, radii, *targets, self._runs, self._visits, values, partners)
            return
        sources = np.arange(starts[0], starts[-1])
        sites = np.arange(len(starts) - 1).repeat(np.diff(starts))
        for part in row_slices(len(sources), len(self._radii)):
            by_means, by_shapes = (table[np.ix_(sites[part], self._columns)] for table in tables)
            own = radii[sources[part], None]
            costs = by_means + (own - self._radii) ** 2 + own * self._radii * by_shapes
            costs -= self._potentials
            best = costs.argsort(axis=1, kind="stable")[:, : values.shape[1]]
            partners[sources[part]] = best
            values[sources[part]] = np.take_along_axis(costs, best, axis=1)
