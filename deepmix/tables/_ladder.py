"""Choosing a mixture for coded rows: it doubles along one path, until held-out rows stop gaining.

Each component starts as a part of one of the last size, its *ancestor*, which then lends it some
rows' worth of its own shape and shares. So a component of few rows is still sound.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.driver import Limits, Run
from deepmix._models.mixed.categories import CategoryPrior
from deepmix._models.mixed.model import MixedModel
from deepmix._models.sizes import best_size
from deepmix._models.table import Table
from deepmix.mixture import DeepGaussianMixture, StudentMixture
from deepmix.mixture.internal import begin, estimator_of, resume, run_whole, without_numbers
from deepmix.tables._coded import Coded
from deepmix.tables._model import TableModel

MOST_COMPONENTS = 512  # The time to score a row grows with them.
_MAX_ROWS = 30_000  # that the ladder is climbed on
_HELD_OUT = 0.15  # the share of the rows that judges each size
_ROWS_EACH = 8  # the least for a component
_ITERATIONS, _LAST_ITERATIONS = 8, 4  # at each size; and at the best, on all the rows
_LENT_SHAPE, _LENT_SHARES = 3, 1.5  # an ancestor's rows for each column; its multiple of the usual
_OF_TABLE = 0.03  # the part of the lent shares that is the table's, so that none dwindles away
_LEVEL_SCALE = 6  # deviations, which a difference of level counts for in a cut
_FEW = 16  # components. One size that fails ends only a larger path, and diagonals may beat these.
_DIAGONAL_COLUMNS = 10  # In fewer, diagonals have not been seen to pay.
_MAX_FULL = 200  # columns


class _Rung(NamedTuple):
    loss: float  # of the held-out rows, in nats a row
    size: int
    template: Any
    run: Run
    prior: CategoryPrior | None
    shrink: Any  # what follows each M-step


class Ladder:
    """``deadline`` is on the clock of ``time.perf_counter``. The first rung is always climbed."""

    def __init__(
        self, coded: Coded, settings: dict[str, Any], deadline: float, verbose: bool
    ) -> None:
        self.settings, self.deadline, self.verbose = settings, deadline, verbose
        self.rng = np.random.default_rng(settings["random_state"])
        rows = self.rng.permutation(len(coded.X))[:_MAX_ROWS]
        held, kept = np.split(rows, [max(1, int(_HELD_OUT * len(rows)))])
        self.rows = kept if len(kept) > 1 else rows
        weights = None if coded.weights is None else coded.weights / coded.weights.mean()
        self.whole = replace(coded, weights=weights).with_parents()
        even = replace(self.whole, weights=None if weights is None else coded.even_weights)
        self.held_out, self.kept = even.part(held), even.part(self.rows)

    def climb(self) -> tuple[Any, Run]:
        """The best template, and its run on all the rows."""
        n, d, whole = len(self.rows), self.kept.schema.d, self.whole
        best: Any = best_size(self._flat(), self._patience)
        is_wide = _DIAGONAL_COLUMNS <= d <= min(_MAX_FULL, n / 50)
        if is_wide and best.size <= _FEW and not (whole.has_intervals or self._late()):
            layers: Any = {"layer_sizes": (1,), "n_diagonals": 32, "n_scales": 4}
            deep = DeepGaussianMixture(**layers, max_iter=40, **self.settings)
            run = run_whole(deep, self._table(self.kept, 1), self.deadline)
            best = min(best, self._rung(deep, run, whole.prior, None), key=lambda rung: rung.loss)
        whole.latent[self.rows], model = self.kept.latent, MixedModel.of(best.run.model)
        table = self._table(replace(whole, prior=best.prior), len(model.weights))
        run = resume(estimator_of(best.template, best.run), table, Limits(0, 0), model.categories)
        run = whole.refined(run, self.rng, _LAST_ITERATIONS, self.deadline, best.shrink)
        return best.template, run

    def _patience(self, last: _Rung, best: _Rung) -> int:
        return -1 if self._late() else int(last.size < _FEW)

    def _flat(self) -> Iterator[_Rung]:
        kept, k, prior, shrink = self.kept, 1, self.kept.prior, None
        kind = "full" if kept.schema.d <= _MAX_FULL else "diag"
        table = self._table(kept, k)
        labels = np.zeros(len(table.sample.X), np.intp)
        while True:
            strength = "auto" if k == 1 else 0.5  # An ancestor does the prior's work.
            template = StudentMixture(
                k, covariance_type=kind, prior_strength=strength, **self.settings
            )
            template = template if kept.schema.numbers else without_numbers(template)
            run = begin(template, replace(table, prior=prior), table.start(labels, k))
            run = kept.refined(run, self.rng, _ITERATIONS, self.deadline, shrink)
            yield self._rung(template, run, prior, shrink)
            if (k := 2 * k) > min(MOST_COMPONENTS, len(self.rows) / _ROWS_EACH):
                return
            table, model = self._table(kept, k), MixedModel.of(run.model)
            labels, ancestors = _cut(table, model, k)
            if kept.schema.numbers:
                shrink = partial(_shrunk, model.numbers, ancestors, len(self.rows))
            if kept.prior is not None:
                shares = (1 - _OF_TABLE) * model.categories.probabilities[:, ancestors]
                shares += _OF_TABLE * kept.prior.typical.probabilities
                prior = CategoryPrior(replace(model.categories, probabilities=shares), _LENT_SHARES)

    def _table(self, coded: Coded, k: int) -> Table:
        return coded.table(k, self.settings["random_state"], self.settings["n_jobs"])

    def _rung(self, template: Any, run: Run, prior: CategoryPrior | None, shrink: Any) -> _Rung:
        model = TableModel(self.kept.schema, MixedModel.of(run.model), template.n_jobs)
        score = float(np.average(model.scores(self.held_out.X), weights=self.held_out.weights))
        if self.verbose:
            print(f"{' '.join(repr(template).split())}: {score:.3f}")
        return _Rung(-score, len(model.weights), template, run, prior, shrink)

    def _late(self) -> bool:
        return time.perf_counter() > self.deadline


def _cut(table: Table, model: MixedModel, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels of ``k`` parts, and their ancestors. Each cut is across the largest part's longest
    axis. Levels count for much in it, since only the components tie them to the numbers."""
    labels, Z = model.posteriors(table.sample_rows).argmax(axis=1), table.starts.Z
    Z = Z * np.where(np.arange(Z.shape[1]) < table.rows.n_features, 1, _LEVEL_SCALE)
    ancestors = np.arange(k) % len(model.weights)
    for new in np.flatnonzero(np.bincount(labels, minlength=k) == 0):
        largest = np.bincount(labels).argmax()
        rows = np.flatnonzero(labels == largest)
        residuals = Z[rows] - Z[rows].mean(axis=0)
        along = residuals @ residuals[0]
        for _ in range(4):
            along = residuals @ (np.sign(along) @ residuals)
        labels[rows[along > 0]], ancestors[new] = new, ancestors[largest]
    return labels, ancestors


def _shrunk(earlier: Any, ancestors: np.ndarray, n_rows: int, model: Any) -> Any:
    """Student-t components, with their shapes and tails drawn towards those of their ancestors."""
    lent = _LENT_SHAPE * model.means.shape[1]
    shares = lent / (lent + n_rows * model.weights)
    changes = (earlier.covariances[ancestors] - model.covariances).T * shares
    dof = model.dof * (earlier.dof[ancestors] / model.dof) ** shares
    return replace(model.with_covariances(model.covariances + changes.T), dof=dof)
