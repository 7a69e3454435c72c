"""Choosing a mixture for coded rows: ever larger ones, until held-out rows stop gaining."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture.internal import CodedMixture, CodedTable, Start, Trial, one_hot

_MAX_ROWS = 30_000  # that the ladder is climbed on
_HELD_OUT = 0.15
_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
_ROWS_EACH = 8  # the least for a component
_CHUNK, _MAX_CHUNKS = 8, 5  # iterations between two looks at the held-out rows
_LEAST_GAIN = 0.005  # nats a row, for more iterations
_LAST_ITERATIONS = 6  # on all the rows
_DIAGONAL_COLUMNS = 10  # In fewer, diagonals have not been seen to pay.
_CHEAP = 500_000  # rows times components
_MAX_FULL = 200  # columns


class _Rung(NamedTuple):
    score: float  # of the held-out rows
    mixture: CodedMixture


class Ladder:
    """``deadline`` is on the clock of ``time.perf_counter``. The first rung is always climbed."""

    def __init__(
        self, whole: CodedTable, has_numbers: bool, settings: dict[str, Any], deadline: float
    ) -> None:
        self.whole, self.has_numbers = whole, has_numbers
        self.settings, self.deadline = settings, deadline
        X, weights = whole.given
        rows = np.random.default_rng(whole.seed).permutation(len(X))[:_MAX_ROWS]
        held, kept = np.split(rows, [max(1, int(_HELD_OUT * len(rows)))])
        kept = kept if len(kept) > 1 else rows
        self.held_out = X[held], None if weights is None else weights[held]
        self.table = whole.like(X[kept], None if weights is None else weights[kept])

    def climb(self, report: Callable[[str], object]) -> CodedMixture:
        best = _Rung(-np.inf, CodedMixture(None, ()))
        for rungs in self._ladders():
            top, misses = -np.inf, 0
            for rung in rungs:
                report(f"{' '.join(repr(rung.mixture.estimator).split())}: {rung.score:.3f}")
                best = rung if rung.score > best.score else best
                misses = 0 if rung.score > top else misses + 1
                top = max(top, rung.score)
                if misses > (rung.mixture.estimator.weights_.size < 16) or self._late():
                    break
            if self._late():
                break
        for rung in self._near(best.mixture.estimator):
            best = rung if rung.score > best.score else best
        return self._on_all_rows(best.mixture)

    def _near(self, best: Any) -> Iterator[_Rung]:
        """Sizes between the rungs, and Gaussian tails, where those are cheap to try."""
        if not isinstance(best, StudentMixture):
            return
        k, own = best.n_components, {"covariance_type": best.covariance_type, **self.settings}
        larger = round(1.4 * k)
        rivals = (
            GaussianMixture(k, **own),
            GaussianMixture(larger, **own),
            StudentMixture(larger, **own),
        )
        cheap = larger * _ROWS_EACH <= self.table.n_rows <= _CHEAP / k
        yield from (
            self._flat(rival) for rival in rivals[: 3 if k > 1 else 1] if cheap and not self._late()
        )

    def _ladders(self) -> Iterator[Iterator[_Rung]]:
        n, d = self.table.n_rows, self.table.d
        sizes = [k for k in _SIZES if k == 1 or k * _ROWS_EACH <= n]
        if not self.has_numbers:
            yield (self._flat(CodedMixture.without_numbers(k, **self.settings)) for k in sizes)
            return
        own = {"covariance_type": "full" if d <= _MAX_FULL else "diag", **self.settings}
        yield (self._flat(StudentMixture(k, **own)) for k in sizes)
        if _DIAGONAL_COLUMNS <= d <= _MAX_FULL and n >= 50 * d and self.table.numbers.complete:
            yield (self._with_diagonals(k) for k in sizes[:6])

    def _flat(self, estimator: GaussianMixture | StudentMixture) -> _Rung:
        """It stops early, once more iterations gain little on the held-out rows."""
        k, table = estimator.n_components, self.table
        start = Start(table.sample, one_hot(table.starts.k_means(k, most_runs=1), k))
        mixture, score = CodedMixture(estimator, table.n_levels), -np.inf
        trial = Trial(mixture, table, start)
        for _ in range(_MAX_CHUNKS):
            trial.advance(_CHUNK)
            before, score = score, self._score(mixture)
            if trial.finished or score < before + _LEAST_GAIN or self._late():
                break
        return _Rung(score, mixture)

    def _with_diagonals(self, k: int) -> _Rung:
        estimator = DeepGaussianMixture((k,), n_diagonals=32, n_scales=4, **self.settings)
        mixture = CodedMixture(
            estimator.set_params(max_iter=_CHUNK * _MAX_CHUNKS), self.table.n_levels
        )
        mixture.fit(*self.table.given)
        return _Rung(self._score(mixture), mixture)

    def _on_all_rows(self, mixture: CodedMixture) -> CodedMixture:
        return mixture.train_on(self.whole, 1 if self._late() else _LAST_ITERATIONS)

    def _score(self, mixture: CodedMixture) -> float:
        X, weights = self.held_out
        return float(np.average(mixture.score_samples(X), weights=weights))

    def _late(self) -> bool:
        return time.perf_counter() > self.deadline
