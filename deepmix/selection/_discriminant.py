"""The classifier's own search: mixtures of growing size, smoothed across the classes.

A class alone seldom has the rows to fix its covariances. So they are drawn towards those of all
classes, and towards their diagonal, as in regularised discriminant analysis (Friedman, 1989). That
comes after EM, so one fit serves every amount. Held-out labels choose the amounts and the size.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from deepmix._models.flat.factors import Factors
from deepmix._models.flat.student import free_model
from deepmix._models.mixed.model import MixedModel
from deepmix._models.sizes import best_size
from deepmix._models.table import Table
from deepmix.mixture import FactorMixture, GaussianMixture
from deepmix.mixture.internal import begin, without_numbers
from deepmix.tables.internal import Coded

_FOLDS = 5
_ENOUGH_HELD_OUT = 3000  # rows, past which no more folds are used
_MAX_FULL = 128  # columns, past which the components are factor analysers
_FACTORS = (1, 4, 16)
_ROWS_EACH = 12  # the least for a component
_TOL = 0.02  # nats a row. Further iterations change few labels.
_CHOICES = {
    "pooling": (0.0, 0.25, 1.0, 4.0, 16.0, 1e9),
    "diagonal": (0.001, 0.03, 0.1, 0.3, 0.7),
    "dof": (math.inf, 20.0, 6.0),
}


class Smoothing(NamedTuple):
    pooling: float = 1.0  # what the pooled covariance counts for, in rows for each column
    diagonal: float = 0.03  # the share of the pooled covariance's diagonal
    dof: float = 20.0  # of the tails; factor analysers have Gaussian ones


class Fitted(NamedTuple):
    """A mixture for each class, before smoothing."""

    mixtures: list[MixedModel]
    totals: np.ndarray  # each class's weight, in rows

    def smoothed(self, smoothing: Smoothing) -> list[MixedModel]:
        models = [mixture.numbers for mixture in self.mixtures]
        factors = isinstance(models[0], Factors)
        if models[0].kind.name == "spherical":  # There are no numbers.
            return self.mixtures
        counts = [m.weights * total for m, total in zip(models, self.totals, strict=True)]
        spreads = [m.noise if factors else m.covariances for m in models]
        pooled = sum(map(partial(np.tensordot, axes=1), counts, spreads)) / self.totals.sum()
        diagonal = pooled if factors else np.diag(np.diag(pooled))
        results, extra = [], smoothing.pooling * len(pooled)
        for mixture, count_, spread in zip(self.mixtures, counts, spreads, strict=True):
            own = (count_ / (count_ + extra)).reshape(-1, *[1] * pooled.ndim)
            spread = own * spread + (1 - own) * pooled
            spread += smoothing.diagonal * (diagonal - spread)
            if factors:
                numbers = replace(mixture.numbers, noise=spread)
            else:
                numbers = free_model(mixture.weights, mixture.numbers.means, spread, smoothing.dof)
            results.append(replace(mixture, numbers=numbers))
        return results


class _Level(NamedTuple):
    loss: float
    level: int
    smoothing: Smoothing


def choose(table: Coded, classes: np.ndarray, seed: int, n_jobs: int | None) -> list[MixedModel]:
    """A mixture for each class. The sizes double until the held-out loss stops falling.

    The ``classes`` are those of the input's rows. They count from 0, and none is unused.
    """
    levels = _levels(table, classes, seed, n_jobs)
    best = best_size(levels, lambda last, best: last.loss <= 1.1 * best.loss)
    _, level, smoothing = best or (math.inf, 0, Smoothing())
    return _fit(table, classes, level, seed, n_jobs).smoothed(smoothing)


def _levels(table: Coded, classes: np.ndarray, seed: int, n_jobs: int | None) -> Iterator[_Level]:
    """Each size with its best smoothing, which is sought from that of the best size so far."""
    codes, d = classes[table.origins], table.numbers.shape[1]
    folds, best = _folds(codes, np.random.default_rng(seed)), _Level(math.inf, 0, Smoothing())
    for level in count() if folds else ():
        if level and _sizes(codes, d, level) == _sizes(codes, d, level - 1):
            return
        fits = [_fit(table.part(~held), classes, level, seed, n_jobs) for held in folds]
        tests = list(zip(fits, map(table.part, folds), strict=True))
        smoothing, loss = _descend(cache(partial(_loss, tests, classes, n_jobs)), best.smoothing)
        yield (tried := _Level(loss, level, smoothing))
        best = min(best, tried)


def _folds(codes: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Stratified masks of held-out rows. A class keeps at least two rows to train on."""
    n = len(codes)
    places = np.argsort(np.lexsort([rng.random(n), codes])) % _FOLDS
    spare = np.bincount(codes)[codes] > 2
    folds = [spare & (places == i) for i in range(min(_FOLDS, -(-_ENOUGH_HELD_OUT * _FOLDS // n)))]
    return [held for held in folds if held.any()]


def _sizes(codes: np.ndarray, d: int, level: int) -> list[tuple[int, int]]:
    """Each class's components, and its factors or 0. Wide tables gain factors first."""
    steps = _FACTORS if d > _MAX_FULL else (0,)
    k, q = 2 ** max(0, level + 1 - len(steps)), steps[min(level, len(steps) - 1)]
    rows = np.bincount(codes).tolist()
    return [(max(1, min(k, n // (_ROWS_EACH + 2 * q))), min(q, max(1, n // 4))) for n in rows]


def _fit(table: Coded, classes: np.ndarray, level: int, seed: int, n_jobs: int | None) -> Fitted:
    mixtures, codes = [], classes[table.origins]
    for code, (k, q) in enumerate(_sizes(codes, table.numbers.shape[1], level)):
        X, weights = table.X[codes == code], table.counts[codes == code]
        if (unseen := np.isnan(X).all(axis=0)).any():  # Such a column says nothing of this class.
            X = np.where(unseen, _borrowed(table.X, len(X), seed), X)
        if len(X) == 1:
            X, weights = np.repeat(X, 2, axis=0), np.repeat(weights / 2, 2)
        settings: dict[str, Any] = {"tol": _TOL, "reg_covar": "rounding"}
        template = FactorMixture(k, q, **settings) if q else GaussianMixture(k, **settings)
        if table.prior and not table.numbers.any():
            template = without_numbers(template)
        rows = Table.of(X, weights, k, seed, n_jobs, table.n_levels or None, table.prior)
        labels = rows.starts.k_means(k) if k > 1 else np.zeros(len(rows.sample.X), np.intp)
        mixtures.append(MixedModel.of(begin(template, rows, rows.start(labels, k)).advance().model))
    return Fitted(mixtures, np.bincount(codes, table.counts))


def _borrowed(X: np.ndarray, n: int, seed: int) -> np.ndarray:
    """``n`` rows, each value of which is drawn from those seen in its column, or else is 0."""
    rng, seen = np.random.default_rng(seed), (column[~np.isnan(column)] for column in X.T)
    return np.column_stack([rng.choice(values if len(values) else [0], n) for values in seen])


def _loss(tests: Any, classes: np.ndarray, n_jobs: int | None, smoothing: Smoothing) -> float:
    """Brier's score of each fit on its held-out rows. Unlike the log loss, no one row rules it."""
    total = 0.0
    for fitted, held in tests:
        scores = [each.scores(each.rows(held.X, n_jobs)) for each in fitted.smoothed(smoothing)]
        errors = softmax(np.column_stack(scores) + np.log(fitted.totals), axis=1)
        errors[np.arange(len(errors)), classes[held.origins]] -= 1
        total += held.counts @ (errors**2).sum(axis=1)
    return total


def _descend(loss: Callable[[Smoothing], float], best: Smoothing) -> tuple[Smoothing, float]:
    """Step to a neighbouring amount for as long as one lowers the loss."""
    while True:
        start = best
        for name, values in _CHOICES.items():
            place = values.index(getattr(best, name))
            near = [best._replace(**{name: v}) for v in values[max(0, place - 1) : place + 2]]
            best = min([best, *near], key=loss)
        if best == start:
            return best, loss(best)
