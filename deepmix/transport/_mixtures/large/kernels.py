"""The kernel that searches all components of one mixture for those of another."""

import numpy as np
from numpy.typing import NDArray

from deepmix._kernels.compile import kernel
from deepmix.transport._checks import Floats, Integers

RUN = 128  # targets of about one radius, which are ruled out together
LEAST_RADIUS, MOST_RADIUS, MOST_POTENTIAL = range(3)


@kernel(fastmath={"contract"})
def cheapest(
    by_means: NDArray[np.float32],
    by_shapes: NDArray[np.float32],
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
    """`SortedTargets.cheapest`, which skips the runs whose radii alone make them too dear.

    A cost less its potential is ``radius**2 + intercept + radius * slope``, where the last two
    terms of a target serve all sources of a site.
    """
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
                        values[source, place], partners[source, place] = value, run * RUN + k
