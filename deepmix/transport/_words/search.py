"""Exact nearest documents: bound every distance from below, and solve only what may be near."""

import math
from bisect import insort
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from deepmix._kernels.interpret import unless_compiled
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._words.bags import Bag, Bags
from deepmix.transport._words.distances import move_words

_BATCH_COSTS = 1 << 24  # float32 costs to the query's words that are held at once: 64 MiB


class Index:
    """A corpus, with its vectors also centred and scaled into the unit ball for the bounds."""

    def __init__(self, bags: Bags) -> None:
        self.bags = bags
        self.centre = bags.vectors.mean(axis=0)
        points = bags.vectors - self.centre
        self.radius = float(np.linalg.norm(points, axis=1).max()) or 1.0
        points /= self.radius
        # A squared distance is a product of these rows and the query's, less what float32 may add.
        self.keep = 1 - (points.shape[1] + 8) * 2.0**-22
        norms = self.keep * np.einsum("ij,ij->i", points, points)
        self.lifted = np.column_stack((points, norms, np.ones(len(points)))).astype(np.float32)

    def nearest(self, query: Bag, k: int, metric: str) -> tuple[Floats, Integers]:
        """The ``k`` least distances, and their documents."""
        from deepmix.transport._words.bounds import fine_bound, rough_bounds  # imports numba

        points = (query[0] - self.centre) / self.radius
        weights = query[1].copy()
        norms = np.einsum("ij,ij->i", points, points)
        reach = max(1.0, math.sqrt(norms.max()))
        unit = (self.radius * reach) ** (1 if metric == "euclidean" else 2)  # of the bounds
        lifted = np.vstack((-2 * points.T, np.ones(len(points)), self.keep * norms - 1e-30))
        lifted = (lifted / reach**2).astype(np.float32)

        best: list[tuple[float, int]] = []
        cutoff = 8.0  # every cost is at most 4
        for first, batch in self._batches(len(weights)):
            table = batch.vectors @ lifted
            np.maximum(table, 0, out=table)
            if metric == "euclidean":
                np.sqrt(table, out=table)
            costs = batch._replace(vectors=table)
            n_steps = len(batch.words) * len(weights) // 16
            bounds = unless_compiled(rough_bounds, n_steps)(*costs, weights)
            for place in bounds.argsort(kind="stable"):
                if bounds[place] > cutoff:
                    break
                own, shares = costs.bag(place)
                tighten = unless_compiled(fine_bound, own.size)
                if len(best) == k and tighten(own, shares, weights, cutoff) > cutoff:
                    continue
                document = int(first + place)
                insort(best, (move_words(query, self.bags.bag(document), metric), document))
                del best[k:]
                if len(best) == k:
                    cutoff = best[-1][0] / unit * (1 + 1e-6) + 1e-14
        least, nearest = zip(*best, strict=True)
        return np.array(least), np.array(nearest)

    def _batches(self, width: int) -> Iterator[tuple[int, Bags]]:
        """Runs of documents with their lifted vectors, each with the number of its first."""
        _, starts, words, weights = self.bags
        if len(self.lifted) * width <= _BATCH_COSTS:
            yield 0, Bags(self.lifted, starts, words, weights)
            return
        firsts = np.unique(starts[:-1] * width // _BATCH_COSTS, return_index=True)[1]
        for first, stop in pairwise([*firsts, self.bags.n_documents]):
            part = slice(starts[first], starts[stop])
            distinct, slots = np.unique(words[part], return_inverse=True)
            own_starts = starts[first : stop + 1] - starts[first]
            yield first, Bags(self.lifted[distinct], own_starts, slots, weights[part])
