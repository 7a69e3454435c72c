"""Exact nearest documents: bound every distance from below, and solve only what may be near."""

import math
from bisect import insort

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from deepmix._kernels.interpret import unless_compiled
from deepmix.transport._checks import Floats, Integers
from deepmix.transport._words.bags import Bag, Bags
from deepmix.transport._words.distances import move_words

_BATCH_DOCUMENTS = 1024
_BATCH_COSTS = 1 << 24  # float32 costs between the query's words and a batch's, at most
_CHOICE_STAGES, _FINE_STAGES = 3, 7
_FIRST_CHOICES = 4  # for each neighbour


class Index:
    """A corpus, with its vectors also centred and scaled into the unit ball for the bounds."""

    def __init__(self, bags: Bags) -> None:
        self.bags = bags
        self.lengths = np.diff(bags.starts)
        self.centre = bags.vectors.mean(axis=0)
        points = bags.vectors - self.centre
        self.radius = float(np.linalg.norm(points, axis=1).max()) or 1.0
        points /= self.radius
        self.centroids = sparse.csr_array((bags.weights, bags.words, bags.starts)) @ points
        # A squared distance is a product of these rows and the query's, less what float32 may add.
        self.keep = 1 - (points.shape[1] + 8) * 2.0**-22
        norms = self.keep * np.einsum("ij,ij->i", points, points)
        self.lifted = np.column_stack((points, norms, np.ones(len(points)))).astype(np.float32)

    def nearest(self, query: Bag, k: int, metric: str) -> tuple[Floats, Integers]:
        """The ``k`` least distances, and their documents."""
        points = (query[0] - self.centre) / self.radius
        weights = query[1].copy()
        norms = np.einsum("ij,ij->i", points, points)
        reach = max(1.0, math.sqrt(norms.max()))
        power = 1 if metric == "euclidean" else 2
        unit = (self.radius * reach) ** power  # of the bounds
        lifted = np.vstack((-2 * points.T, np.ones(len(points)), self.keep * norms - 1e-30))
        lifted = (lifted / reach**2).astype(np.float32)
        distances = np.linalg.norm(self.centroids - weights @ points, axis=1) / reach
        by_centroid = np.maximum(distances - 1e-12, 0) ** power

        best: list[tuple[float, int]] = []
        cutoff = 8.0  # every cost is at most 4
        waiting = by_centroid.argsort(kind="stable")
        while len(documents := self._next_batch(waiting, by_centroid, cutoff, len(weights))):
            waiting = waiting[len(documents) :]
            batch = _Batch(self, documents, lifted, weights, by_centroid[documents], power)
            order = batch.bounds.argsort(kind="stable")
            if len(best) < k:  # a good first k make a low cutoff, so choose them with more care
                head = order[: _FIRST_CHOICES * k]
                for place in head.tolist():
                    batch.tighten(place, _CHOICE_STAGES, cutoff)
                head[:] = head[batch.bounds[head].argsort(kind="stable")]
            for place in order.tolist():
                if len(best) == k and batch.bounds[place] <= cutoff:
                    batch.tighten(place, _FINE_STAGES, cutoff)
                if batch.bounds[place] > cutoff:
                    continue
                document = int(documents[place])
                insort(best, (move_words(query, self.bags.bag(document), metric), document))
                del best[k:]
                if len(best) == k:
                    cutoff = best[-1][0] / unit * (1 + 1e-6) + 1e-14
        least, nearest = zip(*best, strict=True)
        return np.array(least), np.array(nearest)

    def _next_batch(self, waiting: Integers, bounds: Floats, cutoff: float, width: int) -> Integers:
        batch = waiting[:_BATCH_DOCUMENTS]
        batch = batch[bounds[batch] <= cutoff]
        return batch[: max(1, self.lengths[batch].cumsum().searchsorted(_BATCH_COSTS // width))]


class _Batch:
    """Some documents' costs to the words of one query, and lower bounds on their distances."""

    def __init__(
        self,
        index: Index,
        documents: Integers,
        lifted_query: NDArray[np.float32],
        query_weights: Floats,
        bounds: Floats,
        power: int,
    ) -> None:
        from deepmix.transport._words.bounds import rough_bounds  # imports numba

        self.bounds = bounds
        lengths = index.lengths[documents]
        self._starts = np.concatenate(([0], lengths.cumsum()))
        offsets = index.bags.starts[documents] - self._starts[:-1]
        places = np.arange(self._starts[-1]) + offsets.repeat(lengths)
        words, self._weights = index.bags.words[places], index.bags.weights[places]
        # Number the distinct words without a sort, or a pass over the whole vocabulary.
        slots, numbers = np.empty(len(index.lifted), np.int64), np.arange(len(words))
        slots[words] = numbers
        distinct = words[slots[words] == numbers]
        slots[distinct] = numbers[: len(distinct)]
        self._slots = slots[words]

        table = index.lifted[distinct] @ lifted_query
        np.maximum(table, 0, out=table)
        if power == 1:
            np.sqrt(table, out=table)
        self._table, self._query = table, query_weights
        raise_all = unless_compiled(rough_bounds, len(words) * len(query_weights) // 16)
        raise_all(table, query_weights, self._starts, self._slots, self._weights, bounds)

    def tighten(self, place: int, n_stages: int, cutoff: float) -> None:
        from deepmix.transport._words.bounds import fine_bound

        part = slice(self._starts[place], self._starts[place + 1])
        slots, weights = self._slots[part], self._weights[part]
        bound_of = unless_compiled(fine_bound, len(slots) * len(self._query))
        bound = bound_of(self._table, self._query, slots, weights, n_stages, cutoff)
        self.bounds[place] = max(self.bounds[place], bound)
