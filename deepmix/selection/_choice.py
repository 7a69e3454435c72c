"""The choice of a model and a size for a table, which the search and the clustering share.

It is made on a sample of a large table, and on its informative columns. The best candidates then go
back to the whole table.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from deepmix._frames import labels_in, note_labels
from deepmix._models.start.sample import Start
from deepmix._models.table import Table
from deepmix.mixture.internal import note_weights
from deepmix.selection._candidates import Candidate, Criterion, candidate_of
from deepmix.selection._grid import Grid
from deepmix.selection._models import Model, automatic, free_of_units, with_categories
from deepmix.selection._race import TO_THE_END, by_order, race
from deepmix.selection._redundancy import informative_columns
from deepmix.tables.internal import Schema, table_mixture_of

Folds = list[tuple[np.ndarray, ...]]  # the rows of each to train on, and those held out


@dataclass(frozen=True)
class Contest:
    whole: Table
    schema: Schema | None
    settings: dict[str, Any]  # the seed and the threads of every model
    models: list[Model] | None = None  # If listed, each is run to its end, in its own family.
    criterion: str = "bic"
    folds: Folds | None = None
    verbose: int = 0
    unit_free: bool = False  # whether automatic models must not depend on the columns' units

    def choose(self, sizes: list[int]) -> tuple[Candidate, list[Candidate], np.ndarray]:
        """The best candidate, all of them, and the numbers that took no part."""
        whole, exhaustive = self.whole, self.models is not None
        columns = informative_columns(whole.block.X, whole.resolution)
        criterion = self._criterion(columns)
        candidates = self._search(criterion, sizes)
        if criterion.tables[0].n_rows < whole.n_rows:
            all_rows = Criterion(self.criterion, [whole.of_columns(columns)])
            candidates = _on_all_rows(candidates, all_rows, every=exhaustive)
        best = race(candidates)
        usable = best.sound
        if usable and not columns.all():
            best = _on_all_columns(best, whole, columns, widen=not exhaustive)
            usable = best.status != "failed"
        if not usable:
            raise ValueError(
                f"Every candidate collapsed or failed. For {best.model.name}, {best.k}: "
                f"{best.trouble}"
            )
        return best, candidates, np.flatnonzero(~columns)

    def estimator(self, chosen: Candidate, holder: Any, sample_weight: Any) -> Any:
        """The fitted estimator of a candidate, which reads the holder's columns."""
        estimator = chosen.estimator()
        if self.schema is not None:
            seed = self.settings["random_state"]
            return table_mixture_of(self.schema, chosen.mixture, estimator, seed, holder.columns)
        note_labels(estimator, labels_in(holder))
        note_weights(estimator, sample_weight)
        return estimator

    def _criterion(self, columns: np.ndarray) -> Criterion:
        """On these columns of the table's folds, or of its sample."""
        if self.folds is None:
            return Criterion(self.criterion, [self.whole.sampled().of_columns(columns)])
        table = self.whole.of_columns(columns)
        training = [table.part(rows) for rows, _ in self.folds]
        return Criterion("cv", [table, *training], [table.part(rows) for _, rows in self.folds])

    def _search(self, criterion: Criterion, sizes: list[int]) -> list[Candidate]:
        n = min(table.n_rows for table in criterion.tables)
        if n < max(2, sizes[0]):
            raise ValueError(
                f"There are {n} sample(s) to fit, too few for {sizes[0]} component(s). Give "
                "at least 2 rows, and no fewer than the least of n_components."
            )
        d = criterion.tables[0].rows.n_features
        models = self.models or automatic(n, d, self.settings)
        if self.unit_free:
            models = free_of_units(models, d)
        if self.schema is not None:
            models = with_categories(models, self.schema, self.settings)
        grid = Grid(models, criterion, exhaustive=self.models is not None)
        return grid.search([k for k in sizes if k <= n], bool(self.verbose))


def _on_all_rows(candidates: list[Candidate], criterion: Criterion, every: bool) -> list[Candidate]:
    """Refit those that more rows might favour, or ``every`` one, and race them."""
    columns = np.ones(criterion.tables[0].rows.n_features, bool)
    chosen = candidates if every else _finalists(candidates, criterion.tables[0].rows.n_counted)
    refitted = [_refit(each, each.model, criterion, columns) for each in chosen]
    for candidate in refitted if every else []:
        candidate.advance(TO_THE_END)
    race(refitted)
    return refitted


def _on_all_columns(winner: Candidate, whole: Table, columns: np.ndarray, widen: bool) -> Candidate:
    """The winner's clusters over every column. It may ``widen`` its family to hold the others."""
    criterion = Criterion("bic", [whole])
    dependent = bool(whole.resolution[~columns].any())
    for model in [winner.model.widened(dependent)] * widen + [winner.model]:
        refitted = _refit(winner, model, criterion, columns).advance(TO_THE_END)
        if refitted.sound:
            break
    return refitted


def _finalists(candidates: list[Candidate], size: float) -> list[Candidate]:
    """The leader at each size, and the winners under lighter penalties.

    With all the rows, a gain in likelihood grows and the penalty hardly does. But a gain of half a
    nat a parameter is what chance gives the sample, and does not grow.
    """
    ranked = sorted(candidates, key=by_order)
    finalists = list({each.k: each for each in reversed(ranked)}.values())
    sampled = ranked[0].criterion.tables[0].rows.n_counted
    lightest = 1 + sampled / size * (math.log(size) - 1)
    for penalty in np.geomspace(math.log(sampled), lightest, 4):
        relief = math.log(sampled) - penalty
        eased = sorted(ranked, key=lambda c: (not c.sound, c.loss - relief * c.n_parameters))
        finalists += eased[:2]
    return list(dict.fromkeys(finalists))


def _refit(source: Candidate, model: Model, criterion: Criterion, columns: np.ndarray) -> Candidate:
    """The model on the criterion's one table, from a candidate that has seen these ``columns``."""
    if not model.shares_starts or not source.runs:
        return candidate_of(model, source.k, criterion, None)
    table = criterion.tables[0]
    posteriors = source.mixture.posteriors(table.sample_rows.of_columns(columns)).T
    return Candidate(model, source.k, criterion, [Start(table.sample, posteriors)])
