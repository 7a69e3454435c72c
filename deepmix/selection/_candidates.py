"""One model at one size, fitted to a table and to each of its folds, and judged."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepmix._engine.driver import Run
from deepmix._models.flat.student import StudentModel
from deepmix._models.mixed.model import MixedModel
from deepmix._models.start.sample import Start
from deepmix._models.table import Table
from deepmix.mixture.internal import TEMPLATES, begin, estimator_of, of_numbers, run_whole
from deepmix.selection._models import Model
from deepmix.selection._shared import fit_to

_FEW_ROWS = 10  # for each component


@dataclass(frozen=True)
class Criterion:
    name: str
    tables: list[Table]  # all the rows, then the training rows of each fold
    held_out: list[Table] = field(default_factory=list)  # of each fold


class Candidate:
    """It holds a run for each table: from its start, or without ``starts`` from the model's own."""

    def __init__(
        self, model: Model, k: int, criterion: Criterion, starts: list[Start] | None
    ) -> None:
        self.model, self.k, self.criterion, self.starts = model, k, criterion, starts
        self.template = model.of_size(k)
        self.runs: list[Run] = []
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

    @property
    def mixture(self) -> MixedModel:
        """That of all the rows."""
        return MixedModel.of(self.runs[0].model)

    def estimator(self) -> Any:
        """A fitted one, of the numbers."""
        return estimator_of(self.template, self.runs[0])

    def recent_gain(self) -> float:
        """On BIC's scale, over the later half of its iterations."""
        return 2 * self.criterion.tables[0].rows.n_counted * self.runs[0].recent_gain()

    def advance(self, n_iter: int) -> "Candidate":
        if self.finished:
            return self
        try:
            self._train(n_iter)
            self.n_iter += n_iter
            self._assess()
        except ValueError as error:
            self.status, self.trouble, self.finished = "failed", str(error), True
            self.runs, self.loss = [], math.inf
            self.scores = dict.fromkeys(self.scores, math.nan)
        return self

    def posteriors(self) -> list[np.ndarray]:
        """Those of each table's sample, of shape ``(k, n)``."""
        pairs = zip(self.runs, self.criterion.tables, strict=True)
        return [MixedModel.of(run.model).posteriors(table.sample_rows).T for run, table in pairs]

    def criteria_on(self, table: Table) -> dict[str, float]:
        total, labelled = self._likelihoods(0, table) / table.rows.row_weight
        penalty = self.n_parameters * math.log(table.rows.n_counted)
        return {"log_likelihood": total, "bic": penalty - 2 * total, "icl": penalty - 2 * labelled}

    def _train(self, n_iter: int) -> None:
        tables = self.criterion.tables
        if self.starts is None:
            self.runs = [run_whole(self.template, table) for table in tables]
        elif self.starts:
            pairs, self.starts = zip(tables, self.starts, strict=True), []
            self.runs = [begin(self.template, table, start) for table, start in pairs]
        for run in self.runs:
            run.advance(n_iter)
        whole = of_numbers(self.runs[0])
        self.finished = all(run.finished for run in self.runs)
        self.n_parameters = whole.steps.n_parameters(whole.model)
        self.n_parameters += self.mixture.categories.n_parameters()
        self.trouble = _collapse_of(whole, tables[0].names)
        self.status = "converged" if whole.converged else "stopped"

    def _likelihoods(self, index: int, table: Table) -> np.ndarray:
        """Those of a table's rows, and of the rows with their labels, under one of the fits."""
        layer = getattr(self.template, "label_layer", None)
        return MixedModel.of(self.runs[index].model).likelihoods(table.rows, layer)

    def _assess(self) -> None:
        table, held_out = self.criterion.tables[0], self.criterion.held_out
        self.scores.update(self.criteria_on(table))
        if held_out:
            held = sum(self._likelihoods(i, rows)[0] for i, rows in enumerate(held_out, 1))
            self.scores["cv"] = held / sum(rows.weight for rows in held_out)
            self.loss = -2 * table.rows.n_counted * self.scores["cv"]
        else:
            self.loss = self.scores[self.criterion.name] + _for_few_rows(table, self.k)
        if not math.isfinite(self.loss):
            raise ValueError("Some rows have zero density.")
        if self.trouble:
            self.status = "collapsed"


class _Listed(Candidate):
    """An estimator of another kind, which is fitted and asked through its public methods."""

    def estimator(self) -> Any:
        return self.fitted[0]

    def _train(self, n_iter: int) -> None:
        with warnings.catch_warnings():  # The results record whether it converged.
            warnings.simplefilter("ignore", ConvergenceWarning)
            rows = [table.rows for table in self.criterion.tables]
            self.fitted = [fit_to(self.model.of_size(self.k), own.X, own.weights) for own in rows]
        whole, X, self.finished = self.fitted[0], rows[0].X, True
        self.n_parameters = round(whole.aic(X) / 2 + float(whole.score_samples(X).sum()))
        self.status = "converged" if getattr(whole, "converged_", True) else "stopped"

    def _likelihoods(self, index: int, table: Table) -> np.ndarray:
        X, weights = table.rows.X, 1.0 if table.rows.weights is None else table.rows.weights
        scores = self.fitted[index].score_samples(X)
        labelled = scores + np.log(self.fitted[index].predict_proba(X).max(axis=1))
        return np.array([float((scores * weights).sum()), float((labelled * weights).sum())])


def candidate_of(
    model: Model, k: int, criterion: Criterion, starts: list[Start] | None
) -> Candidate:
    ours = type(model.estimator) in TEMPLATES or criterion.tables[0].n_levels is not None
    return (Candidate if ours else _Listed)(model, k, criterion, starts)


def _for_few_rows(table: Table, k: int) -> float:
    """Hurvich and Tsai's (1989) correction, for each column's ``k`` means.

    BIC takes the rows to be many. Among few, it would give each row a component of its own.
    """
    n, d = table.n_rows, table.rows.n_features
    return 2 * d * k * (k + 1) / max(n - k - 1, 0.5) if n < _FEW_ROWS * k else 0.0


def _collapse_of(run: Any, names: Any) -> str:
    """Why the rows leave some component undetermined, if they do."""
    model, resolution = run.model, run.steps.regulariser.resolution
    if isinstance(model, StudentModel) and (heavy := model.dof[:, None] < 1).any():
        # Such tails narrow the peak too, and can put it on repeated rows whatever the variances.
        peaks = model.variances() * model.dof[:, None] / len(resolution)
        # Its likelihood has no bound at a row, where the others are too few to weigh against it.
        others = model.weights * run.steps.rows.n_counted - 1
        on_one_row = (model.dof * others < len(resolution))[:, None]
        if (heavy & (on_one_row | (peaks < resolution**2 / 50))).any():
            return "A Student-t component is a spike on repeated rows. Use Gaussian components."
    return " ".join(collapse.message for collapse in run.steps.collapse(model, names))
