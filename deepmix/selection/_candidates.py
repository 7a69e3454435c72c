"""One model at one size, fitted to a table and to each of its folds, and judged."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepmix.mixture.internal import Start, Table, Trial, collapse_of
from deepmix.selection._models import Model
from deepmix.selection._shared import fit_to


@dataclass(frozen=True)
class Criterion:
    name: str
    tables: list[Table]  # all the rows, then the training rows of each fold
    held_out: list[Table] = field(default_factory=list)  # of each fold


class Candidate:
    """Without ``starts``, one for each table, it is fitted whole by its estimator's own `fit`."""

    def __init__(
        self, model: Model, k: int, criterion: Criterion, starts: list[Start] | None
    ) -> None:
        self.model, self.k, self.criterion, self.starts = model, k, criterion, starts
        self.trials: list[Any] = []
        self.status, self.trouble, self.finished = "stopped", "", False
        self.scores = dict.fromkeys(["log_likelihood", "bic", "icl", "cv"], math.nan)
        self.n_parameters, self.n_iter = 0, 0
        self.loss = math.inf  # on BIC's scale, whatever the criterion

    @property
    def sound(self) -> bool:
        return self.status in ("converged", "stopped")

    @property
    def order(self) -> tuple[bool, float]:
        """Lower is better."""
        return not self.sound, self.loss

    def recent_gain(self) -> float:
        """On BIC's scale, over the later half of its iterations."""
        return float(2 * self.criterion.tables[0].size * self.trials[0].recent_gain())

    def advance(self, n_iter: int) -> "Candidate":
        if self.finished:
            return self
        try:
            self.trials = self.trials or self._begin()
            for trial in self.trials:
                trial.advance(n_iter)
            self.n_iter += n_iter
            self._assess()
        except ValueError as error:
            self.status, self.trouble, self.finished = "failed", str(error), True
            self.trials, self.loss = [], math.inf
            self.scores = dict.fromkeys(self.scores, math.nan)
        return self

    def posteriors(self) -> list[np.ndarray]:
        """Those of each table's sample."""
        pairs = zip(self.trials, self.criterion.tables, strict=True)
        return [trial.posteriors(table.sample.X) for trial, table in pairs]

    def _begin(self) -> list[Any]:
        tables = self.criterion.tables
        if self.starts is None:
            return [_Whole(self.model.of_size(self.k), table) for table in tables]
        pairs, self.starts = zip(tables, self.starts, strict=True), []
        return [Trial(self.model.of_size(self.k), table, start) for table, start in pairs]

    def _assess(self) -> None:
        whole, *folds = self.trials
        table, held_out = self.criterion.tables[0], self.criterion.held_out
        self.n_parameters = whole.n_parameters()
        total, labelled = np.divide(whole.likelihoods(table), table.rows.row_weight)
        penalty = self.n_parameters * math.log(table.size)
        self.scores.update(
            log_likelihood=total, bic=penalty - 2 * total, icl=penalty - 2 * labelled
        )
        if folds:
            held = sum(t.likelihoods(rows)[0] for t, rows in zip(folds, held_out, strict=True))
            self.scores["cv"] = held / sum(rows.weight for rows in held_out)
            self.loss = -2 * table.size * self.scores["cv"]
        else:
            self.loss = self.scores[self.criterion.name]
        if not math.isfinite(self.loss):
            raise ValueError("Some rows have zero density.")
        self.finished = all(trial.finished for trial in self.trials)
        self.status = "converged" if whole.estimator.converged_ else "stopped"
        self.trouble = collapse_of(whole.estimator, table)
        if self.trouble:
            self.status = "collapsed"


class _Whole:
    """A `Trial` for any mixture, through its public methods alone."""

    finished = True

    def __init__(self, estimator: Any, table: Table) -> None:
        self.table = table
        with warnings.catch_warnings():  # The results record both causes.
            warnings.simplefilter("ignore", ConvergenceWarning)
            self.estimator = fit_to(estimator, *table.given)

    def advance(self, n_iter: int) -> None:
        pass

    def n_parameters(self) -> int:
        X = self.table.given[0]
        return round(self.estimator.aic(X) / 2 + float(self.estimator.score_samples(X).sum()))

    def likelihoods(self, table: Table) -> tuple[float, float]:
        X, weights = table.given
        scores = self.estimator.score_samples(X)
        labelled = scores + np.log(self.estimator.predict_proba(X).max(axis=1))
        weights = 1.0 if weights is None else weights
        return float((scores * weights).sum()), float((labelled * weights).sum())
