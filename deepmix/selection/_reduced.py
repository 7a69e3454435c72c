"""A search runs on a sample of a large table, and on its informative columns. This makes that
reduced table, and takes the best candidates back to the whole one."""

import math

import numpy as np

from deepmix.mixture.internal import Start, Table
from deepmix.selection._candidates import Candidate, Criterion
from deepmix.selection._models import Model
from deepmix.selection._race import TO_THE_END, by_order, race


def of_columns(whole: Table, columns: np.ndarray) -> Table:
    if columns.all():
        return whole
    return whole.like(whole.rows.X[:, columns], whole.given[1])


def on_all_rows(candidates: list[Candidate], criterion: Criterion, every: bool) -> list[Candidate]:
    """Refit those that more rows might favour, or ``every`` one, and race them."""
    columns = np.ones(criterion.tables[0].rows.n_features, bool)
    chosen = candidates if every else _finalists(candidates, criterion.tables[0].size)
    refitted = [_refit(each, each.model, criterion, columns) for each in chosen]
    for candidate in refitted if every else []:
        candidate.advance(TO_THE_END)
    race(refitted)
    return refitted


def on_all_columns(winner: Candidate, whole: Table, columns: np.ndarray, widen: bool) -> Candidate:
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
    sampled = ranked[0].criterion.tables[0].size
    lightest = 1 + sampled / size * (math.log(size) - 1)
    for penalty in np.geomspace(math.log(sampled), lightest, 4):
        relief = math.log(sampled) - penalty
        eased = sorted(ranked, key=lambda c: (not c.sound, c.loss - relief * c.n_parameters))
        finalists += eased[:2]
    return list(dict.fromkeys(finalists))


def _refit(source: Candidate, model: Model, criterion: Criterion, columns: np.ndarray) -> Candidate:
    """The model on the criterion's one table, from a candidate that has seen these ``columns``."""
    if not model.shares_starts or not source.trials:
        return Candidate(model, source.k, criterion, None)
    sample = criterion.tables[0].sample
    posteriors = source.trials[0].posteriors(sample.X[:, columns])
    return Candidate(model, source.k, criterion, [Start(sample, posteriors)])
