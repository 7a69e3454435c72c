"""The search of all components of one mixture for the cheapest partners of those of another.

Each find narrows the rest of the search, so the kernel's reference is its source run by Python.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers, Singles

RUN = 128  # targets of about one radius, which are ruled out together
LEAST_RADIUS, MOST_RADIUS, MOST_POTENTIAL = range(3)


class Targets(NamedTuple):
    """In order of radius, and padded to whole runs with some that are never chosen."""

    places: Integers  # before they were sorted
    columns: NDArray[np.uint32]  # in the tables of costs
    radii: Floats
    potentials: Floats
    runs: Floats  # (n_runs, 3)
    visits: Integers  # In a random order of runs, an early one soon rules out most of the rest.


def sort_targets(columns: Integers, radii: Floats, potentials: Floats) -> Targets:
    order = np.pad(radii.argsort(kind="stable"), (0, -len(radii) % RUN), "edge")
    padded = np.where(np.arange(len(order)) < len(radii), potentials[order], -1e300)
    by_run = radii[order].reshape(-1, RUN)
    runs = np.c_[by_run[:, 0], by_run[:, -1], padded.reshape(-1, RUN).max(axis=1)]
    visits = np.random.default_rng(0).permutation(len(runs))
    return Targets(order, columns[order].astype(np.uint32), radii[order], padded, runs, visits)


@kernel(fastmath={"contract"})
def cheapest(
    by_means: Singles,
    by_shapes: Singles,
    starts: Integers,
    radii: Floats,
    targets: Targets,
    values: Floats,
    partners: Integers,
) -> None:
    """Write each source's least costs less potentials, in rising order, and their targets.

    The tables have a row for each site, and the sources of site ``s`` are
    ``starts[s]:starts[s + 1]``. ``values`` starts as infinity.

    A cost less its potential is ``radius**2 + intercept + radius * slope``, where the last two
    terms of a target serve all sources of a site.
    """
    places, target_sites, target_radii, potentials, runs, visits = targets
    worst = values.shape[1] - 1
    intercept, slope = np.empty(RUN), np.empty(RUN)
    for site in range(len(starts) - 1):
        for run in visits:
            first = np.uint64(run * RUN)
            gathered = False
            for source in range(starts[site], starts[site + 1]):
                radius = radii[source]
                threshold = values[source, worst]
                apart = max(runs[run, LEAST_RADIUS] - radius, radius - runs[run, MOST_RADIUS], 0.0)
                if apart * apart - runs[run, MOST_POTENTIAL] >= threshold:
                    continue
                if not gathered:
                    gathered = True
                    for k in range(np.uint64(RUN)):
                        other, size = target_sites[first + k], target_radii[first + k]
                        intercept[k] = by_means[site, other] + size * size - potentials[first + k]
                        slope[k] = size * (by_shapes[site, other] - 2.0)
                own = radius * radius
                hits = 0
                for k in range(RUN):
                    hits += intercept[k] + radius * slope[k] < threshold - own
                if not hits:
                    continue
                for k in range(RUN):
                    value = intercept[k] + radius * slope[k] + own
                    if value < values[source, worst]:
                        place = worst
                        while place and value < values[source, place - 1]:
                            values[source, place] = values[source, place - 1]
                            partners[source, place] = partners[source, place - 1]
                            place -= 1
                        values[source, place] = value
                        partners[source, place] = places[run * RUN + k]
