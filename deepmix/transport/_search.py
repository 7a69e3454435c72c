"""Exact nearest documents: bound every distance from below, and solve only what may be near."""

import math
from bisect import insort

import numpy as np
from scipy import sparse

from deepmix.transport._bags import Bag, Bags
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._words import move_words

_BATCH_DOCUMENTS = 1024
_BATCH_COSTS = 1 << 23  # float32 costs between the query's words and a batch's, at most
_ROUGH_STAGES, _FINE_STAGES = 0, 5


class Index:
    """A corpus, with its vectors also centred and scaled into the unit ball for the bounds."""

    def __init__(self, bags: Bags) -> None:
        self.bags, self.lengths = bags, np.diff(bags.starts)
        self.centre = bags.vectors.mean(axis=0)
        points = bags.vectors - self.centre
        self.radius = float(np.linalg.norm(points, axis=1).max()) or 1.0
        points /= self.radius
        self.centroids = sparse.csr_array((bags.weights, bags.words, bags.starts)) @ points
        # A squared distance is a product of these rows and the query's, less what float32 may add.
        self.keep = 1 - (points.shape[1] + 8) * 2.0**-22
        norms = self.keep * np.einsum("ij,ij->i", points, points)
        self.lifted = np.column_stack((points, norms, np.ones(len(points)))).astype(np.float32)

    def nearest(self, query: Bag, k: int, metric: str) -> tuple[Floats, Integers, int]:
        """The ``k`` least distances, their documents, and how many distances were solved for."""
        from deepmix.transport._bounds import raise_bounds  # imports numba

        points, weights = (query[0] - self.centre) / self.radius, query[1]
        norms = np.einsum("ij,ij->i", points, points)
        reach = max(1.0, math.sqrt(norms.max()))
        power = 1 if metric == "euclidean" else 2
        unit = (self.radius * reach) ** power  # of the bounds
        lifted = np.vstack((-2 * points.T, np.ones(len(points)), self.keep * norms - 1e-30))
        lifted = (lifted / reach**2).astype(np.float32)
        gaps = np.linalg.norm(self.centroids - weights @ points, axis=1) / reach
        by_centroid = np.maximum(gaps - 1e-12, 0) ** power

        best: list[tuple[float, int]] = []
        cutoff, n_solved = 8.0, 0  # every cost is at most 4
        waiting = by_centroid.argsort(kind="stable")
        while len(batch := self._next_batch(waiting, by_centroid, cutoff, len(weights))):
            waiting = waiting[len(batch) :]
            starts, slots, shares, words = self._gather(batch)
            table = self.lifted[words] @ lifted
            np.maximum(table, 0, out=table)
            if power == 1:
                np.sqrt(table, out=table)
            bounds = by_centroid[batch]
            scratch = np.empty((4 + self.lengths[batch].max(), len(weights)), np.float32)
            problem = table, weights.copy(), starts, slots, shares
            raise_bounds(*problem, 0, len(batch), _ROUGH_STAGES, cutoff, bounds, scratch)
            for place in bounds.argsort(kind="stable").tolist():
                if bounds[place] > cutoff:
                    break
                if len(best) == k:
                    raise_bounds(*problem, place, place + 1, _FINE_STAGES, cutoff, bounds, scratch)
                    if bounds[place] > cutoff:
                        continue
                document = int(batch[place])
                insort(best, (move_words(query, self.bags.bag(document), metric), document))
                n_solved += 1
                del best[k:]
                if len(best) == k:
                    cutoff = best[-1][0] / unit * (1 + 1e-6) + 1e-14
        distances, documents = zip(*best, strict=True)
        return np.array(distances), np.array(documents), n_solved

    def _next_batch(self, waiting: Integers, bounds: Floats, cutoff: float, width: int) -> Integers:
        batch = waiting[:_BATCH_DOCUMENTS]
        batch = batch[bounds[batch] <= cutoff]
        return batch[: max(1, self.lengths[batch].cumsum().searchsorted(_BATCH_COSTS // width))]

    def _gather(self, batch: Integers) -> tuple[Integers, Integers, Floats, Integers]:
        """The batch's bags end to end, with each word as a slot in the list of its distinct words."""
        lengths = self.lengths[batch]
        starts = np.concatenate(([0], lengths.cumsum()))
        places = np.arange(starts[-1]) + (self.bags.starts[batch] - starts[:-1]).repeat(lengths)
        words = self.bags.words[places]
        slots = np.zeros(len(self.lifted), np.int64)
        slots[words] = 1
        distinct = np.flatnonzero(slots)
        slots[distinct] = np.arange(len(distinct))
        return starts, slots[words], self.bags.weights[places], distinct
