"""The kernel that searches all components of one mixture for those of another."""

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers

RUN = 128  # targets of about one radius, which are ruled out together
LEAST_RADIUS, MOST_RADIUS, MOST_POTENTIAL = range(3)


@kernel(fastmath={"contract"})
def cheapest(
    distances: NDArray[np.float32],
    gaps: NDArray[np.float32],
    starts: Integers,
    radii: Floats,
    target_sites: NDArray[np.uint32],
    target_radii: Floats,
    potentials: Floats,
    runs: Floats,
    visits: Integers,
    values: Floats,
    partners: Integers,
) -> None:
    """For each source, keep the targets of least cost less potential, in rising order.

    The two tables have a row for each site of the sources, and those of site ``s`` are
    ``starts[s]:starts[s + 1]``. The targets are sorted by radius and padded to whole runs, which
    are taken in the order of ``visits``. ``values`` starts as infinity.
    """
    worst = values.shape[1] - 1
    flat, slope = np.empty(RUN), np.empty(RUN)
    for site in range(len(starts) - 1):
        for run in visits:
            first, gathered = np.uint64(run * RUN), False
            for source in range(starts[site], starts[site + 1]):
                radius, bar = radii[source], values[source, worst]
                apart = max(runs[run, LEAST_RADIUS] - radius, radius - runs[run, MOST_RADIUS], 0.0)
                if apart * apart - runs[run, MOST_POTENTIAL] >= bar:
                    continue
                if not gathered:
                    gathered = True
                    for k in range(np.uint64(RUN)):
                        other, size = target_sites[first + k], target_radii[first + k]
                        flat[k] = distances[site, other] + size * size - potentials[first + k]
                        slope[k] = size * (gaps[site, other] - 2.0)
                own, hits = radius * radius, 0
                for k in range(RUN):
                    hits += flat[k] + radius * slope[k] < bar - own
                if not hits:
                    continue
                for k in range(RUN):
                    value, place = flat[k] + radius * slope[k] + own, worst
                    if value < values[source, worst]:
                        while place and value < values[source, place - 1]:
                            values[source, place] = values[source, place - 1]
                            partners[source, place] = partners[source, place - 1]
                            place -= 1
                        values[source, place], partners[source, place] = value, run * RUN + k
