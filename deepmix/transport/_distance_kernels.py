"""The kernel for blocks of distances between points. Its reference is scipy's ``cdist``."""

import numpy as np

from deepmix._kernels.compile import kernel
from deepmix._kernels.vectors import filled, item, lanes, load, maximum, store_part
from deepmix.transport._checks import Floats, Integers

EUCLIDEAN, SQEUCLIDEAN, CITYBLOCK, CHEBYSHEV = range(4)


@kernel
def distances(x: Floats, y: Floats, columns: Integers, metric: int, block: Floats) -> None:
    """Fill ``block`` with the distances from ``x`` to ``y[columns]``, a vector of them at once."""
    d, width, step = x.shape[1], len(columns), lanes(block)
    coordinates = np.zeros((d, step))
    for start in range(0, width, step):
        count = min(step, width - start)
        for lane in range(count):
            for k in range(d):
                coordinates[k, lane] = y[columns[start + lane], k]
        for i in range(len(x)):
            norms = filled(block, 0.0)
            for k in range(d):
                steps = load(coordinates, k * step) - item(x, i * d + k)
                if metric <= SQEUCLIDEAN:
                    norms = norms + steps * steps
                elif metric == CITYBLOCK:
                    norms = norms + maximum(steps, 0.0 - steps)
                else:
                    norms = maximum(norms, maximum(steps, 0.0 - steps))
            store_part(block, i * width + start, norms, count)
    if metric == EUCLIDEAN:  # numpy's own root takes several times as long.
        entries = block.reshape(-1)
        for place in range(len(entries)):
            entries[place] = np.sqrt(entries[place])
