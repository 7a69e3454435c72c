"""One model at one size, fitted to a table and to each of its folds, and judged."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepmix.mixture.internal import Start, Table, Trial, collapse_of
from deepmix.selection._models import Model
from deepmix.selection._shared import fit_to


@dataclass(frozen=True)
class Judge:
    criterion: str
    tables: list[Table]  # all the rows, then the training rows of each fold
    held_out: list[Table]  # of each fold
    rounded: bool  # as in `Trial`


class Candidate:
    """Without ``starts``, one for each table, it is fitted whole by its estimator's own `fit`."""

    def __init__(self, model: Model, k: int, judge: Judge, starts: list[Start] | None) -> None:
        self.model, self.k, self.judge, self.starts = model, k, judge, starts
        self.trials: list[Any] = []
        self.status, self.trouble, self.finished = "stopped", "", False
        self.scores = dict.fromkeys(["log_likelihood", "bic", "icl", "cv"], math.nan)
        self.n_parameters, self.loss = 0, math.inf

    @property
    def sound(self) -> bool:
        return self.status in ("converged", "stopped")

    @property
    def order(self) -> tuple[bool, float]:
        """Lower is better."""
        return not self.sound, self.loss

    def advance(self, n_iter: int) -> "Candidate":
        if self.finished:
            return self
        try:
            self.trials = self.trials or self._begin()
            for trial in self.trials:
                trial.advance(n_iter)
            self._assess()
        except ValueError as error:
            self.status, self.trouble, self.finished, self.loss = (
                "failed",
                str(error),
                True,
                math.inf,
            )
            self.trials, self.scores = [], dict.fromkeys(self.scores, math.nan)
        return self

    def shares(self) -> list[np.ndarray]:
        return [trial.shares() for trial in self.trials]

    def _begin(self) -> list[Any]:
        if self.starts is None:
            return [_Whole(self.model.of_size(self.k), table) for table in self.judge.tables]
        starts, self.starts = self.starts, []
        return [Trial(self.model.of_size(self.k), start, self.judge.rounded) for start in starts]

    def _assess(self) -> None:
        """The loss is on BIC's scale, whatever the criterion."""
        (whole, *folds), table, held_out = self.trials, self.judge.tables[0], self.judge.held_out
        self.n_parameters, (total, labelled) = whole.n_parameters(), whole.likelihoods(table)
        penalty = self.n_parameters * math.log(table.weight)
        self.scores.update(
            log_likelihood=total, bic=penalty - 2 * total, icl=penalty - 2 * labelled
        )
        if folds:
            held = sum(t.likelihoods(rows)[0] for t, rows in zip(folds, held_out, strict=True))
            self.scores["cv"] = held / sum(rows.weight for rows in held_out)
        self.loss = (
            -2 * table.weight * self.scores["cv"] if folds else self.scores[self.judge.criterion]
        )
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
