"""The search for separate clusters that k-means has missed. It goes on only while it pays."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np

from deepmix._models.start.classification import GaussianParts, Partition, compact, same_partition
from deepmix._models.start.k_means import k_means
from deepmix._models.start.sample import Sample
from deepmix._models.start.valleys import Cuts, find_cuts, thinned

_FEW_ROWS, _FEW_COLUMNS = 1000, 6  # With no more, valleys seldom hide from a first look.
_DOUBT = 4  # over the root of the rows: the margin of a clear valley
_LEAST_DIVIDED = 5  # rows that the valleys of the whole table must cut from their parts
_MAX_ROUNDS = 5
_LEAST_GAIN = 0.2  # nats a row, for another try
_SOME, MOST, _NEARLY_ALL = 0.2, 0.5, 0.75  # shares of the parts that stand apart
_LEAST_ROWS = 12  # of a part that may be cut
_PURSUED = 2  # The largest parts get projection pursuit.


@dataclass(frozen=True)
class Refinement:
    parts: GaussianParts
    k: int
    rng: np.random.Generator
    seen: dict[tuple[int, bool], Cuts | None]  # Each set of rows is looked at once.

    def sees_a_valley(self, first: Partition) -> bool:
        """Whether a clear one runs through some part."""
        labels, n, pooled = first.labels, len(first.labels), self._pooled(first.labels)
        members = [np.flatnonzero(labels == part) for part in np.argsort(-np.bincount(labels))]

        def is_clear(cuts: Cuts | None) -> bool:
            return cuts is not None and cuts.margin > _DOUBT / np.sqrt(n)

        # Clusters with no tilt show in the whole table, unless k-means has set many of them apart.
        suspects = members if first.apart >= _SOME or not self.parts.diagonal else []
        whole, *own = self._find_cuts([np.arange(n), *suspects], pooled, 0)
        if any(map(is_clear, own)):
            return True
        if whole and is_clear(whole):
            pieces = whole.labels(self.parts.sample.X)
            if n - sum(np.bincount(pieces[rows]).max() for rows in members) >= _LEAST_DIVIDED:
                return True
        elif n <= _FEW_ROWS or self.parts.diagonal:
            return False
        return any(map(is_clear, self._find_cuts(members[:_PURSUED], pooled, _PURSUED)))

    def improve(self, best: Partition) -> Partition:
        """Cut the whole table at its valleys. Then refine the best parts, for as long as that gains
        much, or sets more of them apart."""
        pieces, misses = self._cut(np.zeros_like(best.labels)), 0
        if pieces.max() >= max(1, self.k // 2):
            best = self._better(best, pieces)
        for refine in [self._cut, self._k_means_within] * _MAX_ROUNDS:
            if best.solves(self.k) or misses > self._patience(best):
                break
            earlier, finer = best, refine(best.labels)
            if finer.max() >= best.n_parts or best.n_parts < self.k:
                best = self._better(best, finer)
            gains = best.log_likelihood > earlier.log_likelihood + _LEAST_GAIN * len(finer)
            misses = 0 if gains or best.apart > max(earlier.apart, _SOME) else misses + 1
        return best

    def _patience(self, best: Partition) -> int:
        """How many tries in a row may fail, or -1 for no try. Valleys hide best among tilts."""
        n, d = self.parts.sample.X.shape
        if self.parts.diagonal and best.apart < _SOME:
            return -1
        if self.parts.diagonal or d <= _FEW_COLUMNS:
            return 2 * (best.apart >= _NEARLY_ALL)
        return 2 if best.apart >= MOST else int(n > _FEW_ROWS)

    def _better(self, best: Partition, labels: np.ndarray) -> Partition:
        """The ``best`` parts, or these ones once they are brought to ``k``."""
        parts, k = self.parts, self.k
        if labels.max() >= k:
            labels = parts.merge(parts.classify(labels, 1).labels, k)
        rival = parts.classify(labels if labels.max() == k - 1 else self._split_widest(labels), 3)
        if same_partition(best.labels, rival.labels):
            return best
        return max(best, rival, key=lambda p: (p.n_parts == k, p.separate, p.log_likelihood))

    def _k_means_within(self, labels: np.ndarray) -> np.ndarray:
        """Twice as many parts, by k-means in the metric that makes these ones round."""
        return compact(k_means(*self._whitened(labels), min(2 * self.k, len(labels)), self.rng, 2))

    def _split_widest(self, labels: np.ndarray) -> np.ndarray:
        """Halve the part of most scatter, until there are ``k``."""
        labels, white = labels.copy(), self._whitened(labels)
        for new in range(labels.max() + 1, self.k):
            widest = white.label_moments(labels, new, diagonal=True).scatter.sum(axis=1).argmax()
            rows = np.flatnonzero(labels == widest)
            labels[rows[k_means(white.X[rows], white.weights[rows], 2, self.rng, 2) == 1]] = new
        return compact(labels)

    def _whitened(self, labels: np.ndarray) -> Sample:
        X, weights = self.parts.sample
        return Sample(self.parts.whitened(X, self.parts.moments(labels)[1]), weights)

    def _pooled(self, labels: np.ndarray) -> np.ndarray | None:
        return None if self.parts.diagonal or not labels.any() else self.parts.moments(labels)[1]

    def _cut(self, labels: np.ndarray) -> np.ndarray:
        """Cut the parts, and then their pieces, until none has a valley or there are too many."""
        labels, n_parts, pooled = labels.copy(), int(labels.max()) + 1, self._pooled(labels)
        most = 2 * self.k + 2
        for n_pursued in (0, _PURSUED):
            waiting = np.argsort(-np.bincount(labels))[: n_pursued or None].tolist()
            while waiting and n_parts < most:
                members = [np.flatnonzero(labels == part) for part in waiting]
                found, waiting = self._find_cuts(members, pooled, n_pursued), []
                for rows, cuts in zip(members, found, strict=True):
                    if cuts is None or n_parts >= most:
                        continue
                    pieces = compact(cuts.labels(self.parts.sample.X[rows]))
                    if new := list(range(n_parts, n_parts + pieces.max())):
                        waiting += [labels[rows[0]], *new]
                        labels[rows] = np.array([labels[rows[0]], *new])[pieces]
                        n_parts += len(new)
        return labels

    def _find_cuts(
        self, members: list[np.ndarray], pooled: np.ndarray | None, n_pursued: int
    ) -> list[Cuts | None]:
        """Where parts may tilt, the whole table and the first few sets get projection pursuit."""
        X, may_tilt = self.parts.sample.X, not self.parts.diagonal
        keys = [
            (crc32(rows.data), may_tilt and (i < n_pursued or len(rows) == len(X)))
            for i, rows in enumerate(members)
        ]
        new = {
            key: (X[thinned(rows, X.shape[1])], key[1])
            for key, rows in zip(keys, members, strict=True)
            if key not in self.seen and len(rows) >= _LEAST_ROWS
        }
        if new:
            self.seen.update(zip(new, find_cuts(list(new.values()), pooled), strict=True))
        return [self.seen.get(key) for key in keys]
