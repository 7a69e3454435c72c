"""Choosing a mixture for coded rows: ever larger ones, until held-out rows stop gaining."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.driver import Limits, Run
from deepmix._models.mixed.model import MixedModel
from deepmix._models.sizes import best_size
from deepmix._models.table import Table
from deepmix.mixture import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix.mixture.internal import begin, estimator_of, resume, run_whole, without_numbers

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
    loss: float  # of the held-out rows, in nats a row
    template: Any
    run: Run


class Ladder:
    """``deadline`` is on the clock of ``time.perf_counter``. The first rung is always climbed."""

    def __init__(
        self,
        whole: Table,
        has_numbers: bool,
        settings: dict[str, Any],
        deadline: float,
        verbose: bool,
    ) -> None:
        self.whole, self.has_numbers = whole, has_numbers
        self.settings, self.deadline, self.verbose = settings, deadline, verbose
        rows = np.random.default_rng(whole.seed).permutation(whole.n_rows)[:_MAX_ROWS]
        held, kept = np.split(rows, [max(1, int(_HELD_OUT * len(rows)))])
        self.held_out, self.table = whole.part(held), whole.part(kept if len(kept) > 1 else rows)

    def climb(self) -> tuple[Any, Run]:
        """The best template, and its run on all the rows."""
        rungs = [best_size(ladder, self._patience) for ladder in self._ladders()]
        best = min(filter(None, rungs), key=_loss)
        best = min([best, *self._near(best.template)], key=_loss)
        limits = Limits(1 if self._late() else _LAST_ITERATIONS, tol=0.0)
        fitted, categories = (
            estimator_of(best.template, best.run),
            MixedModel.of(best.run.model).categories,
        )
        return best.template, resume(fitted, self.whole, limits, categories)

    def _patience(self, last: _Rung, best: _Rung) -> int:
        return -1 if self._late() else int(last.run.model.weights.size < 16)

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
        n, d = self.table.n_rows, self.table.rows.n_features
        sizes = [k for k in _SIZES if k == 1 or k * _ROWS_EACH <= n]
        if not self.has_numbers:
            yield (self._flat(without_numbers(GaussianMixture(k, **self.settings))) for k in sizes)
            return
        own = {"covariance_type": "full" if d <= _MAX_FULL else "diag", **self.settings}
        yield (self._flat(StudentMixture(k, **own)) for k in sizes)
        suits_diagonals = _DIAGONAL_COLUMNS <= d <= _MAX_FULL and n >= 50 * d
        if suits_diagonals and self.table.sample.complete and not self._late():
            yield (self._with_diagonals(k) for k in sizes[:6])

    def _flat(self, template: GaussianMixture | StudentMixture) -> _Rung:
        """It stops early, once more iterations gain little on the held-out rows."""
        k, table, loss = template.n_components, self.table, np.inf
        run = begin(template, table, table.start(table.starts.k_means(k, most_runs=1), k))
        for _ in range(_MAX_CHUNKS):
            before, loss = loss, self._loss(run.advance(_CHUNK))
            if run.finished or loss > before - _LEAST_GAIN or self._late():
                break
        return self._rung(loss, template, run)

    def _with_diagonals(self, k: int) -> _Rung:
        template = DeepGaussianMixture((k,), n_diagonals=32, n_scales=4, **self.settings)
        run = run_whole(
            template.set_params(max_iter=_CHUNK * _MAX_CHUNKS), self.table, self.deadline
        )
        return self._rung(self._loss(run), template, run)

    def _rung(self, loss: float, template: Any, run: Run) -> _Rung:
        if self.verbose:
            print(f"{' '.join(repr(template).split())}: {-loss:.3f}")
        return _Rung(loss, template, run)

    def _loss(self, run: Run) -> float:
        rows = self.held_out.rows
        return -float(np.average(MixedModel.of(run.model).scores(rows), weights=rows.weights))

    def _late(self) -> bool:
        return time.perf_counter() > self.deadline


def _loss(rung: _Rung) -> float:
    return rung.loss
