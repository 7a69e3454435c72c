"""Many small mixtures, each fitted to a subsample, whose scores are averaged.

One best model gives an outlier a component of its own. Most of these never see it.
"""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from deepmix._models.flat.student import free_model
from deepmix._models.mixed.model import MixedModel
from deepmix._models.start.sample import standardised
from deepmix._models.table import Table
from deepmix.mixture import GaussianMixture
from deepmix.mixture.internal import begin
from deepmix.tables.internal import Coded

# Each member's size, its type, and what is added to the variances of standardised columns.
_MEMBERS = [
    *product((1, 3), ["diag"], [0.003, 0.1]),
    *product((1, 3, 9, 27, 81), ["full"], [0.003, 0.05, 0.3]),
    *product((9, 27, 81), ["diag"], [0.003, 0.1]),
]
_MAX_FULL = 200  # columns, past which every member is diagonal
_ITERATIONS = 4  # of EM for each member, from k-means
_LEAST_ROWS = 3  # A component with fewer is an outlier's own, and is dropped.
_TRIMMED = 0.2  # the share of the rows, the strangest so far, that large diagonal members never see
_SMALL = 3  # components
_GROSS = 10  # times the range of a column's middle nine tenths, and beyond that range


def ensemble_scores(
    members: list[MixedModel], quartiles: np.ndarray, X: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    pairs = zip(members, quartiles, strict=True)
    votes = (_usualness(_member_scores(member, X, n_jobs), each) for member, each in pairs)
    return sum(votes, next(votes)) / len(members)


def fit_ensemble(
    coded: Coded, rng: np.random.Generator, n_jobs: int | None
) -> tuple[list[MixedModel], np.ndarray, np.ndarray]:
    """The members in the table's own units, the best first; the quartiles of each one's scores for
    the rows that it has not seen; and each row's score by the members that have not seen it."""
    X, weights = coded.X, coded.counts
    whole = Table.of(X, weights, 1, 0, n_jobs, coded.n_levels or ())
    n, d = len(X), whole.rows.n_features
    _, centre, scale = standardised(_without_slips(whole.sample.filled()), whole.sample.weights)
    Z = np.column_stack([(X[:, :d] - centre) / scale, X[:, d:]])
    prior = whole.category_prior if whole.n_levels else None
    members, unseen, quartiles = [], [], []
    votes: list[np.ndarray] = []
    for k, covariance_type, smoothing in _MEMBERS:
        pool = _shuffled(weights, rng)
        if k > _SMALL and covariance_type == "diag":  # These must not learn a group of outliers.
            small = [member[0] <= _SMALL for member in _MEMBERS[: len(votes)]]
            so_far = np.array(votes)[small].mean(axis=0)
            pool = pool[so_far[pool] >= quantile(so_far, _TRIMMED, weights)]
        if d > _MAX_FULL:
            covariance_type = "diag"
        wanted = max(256, 30 * k, 8 * min(d, _MAX_FULL))
        chosen = pool[: max(2, min(wanted, int(0.8 * n)))]
        k, seed = max(1, min(k, len(chosen) // 8)), int(rng.integers(2**31))
        rows = np.where(np.isnan(Z[chosen]).all(axis=0), 0.0, Z[chosen])
        table = Table.of(rows, _copies(weights, chosen), k, seed, n_jobs, whole.n_levels, prior)
        template = GaussianMixture(k, covariance_type=covariance_type, reg_covar=smoothing)
        run = begin(template, table, table.start(table.starts.k_means(k, most_runs=1), k))
        model = MixedModel.of(run.advance(_ITERATIONS).model)
        members.append(_in_units(model, len(chosen), centre, scale))
        densities = _member_scores(members[-1], X, n_jobs)
        is_unseen = ~np.isin(np.arange(n), chosen) | (len(chosen) == n)
        # Each member must count alike, however few rows it leaves unseen.
        chances = np.ones(n)
        chances[pool] = max(is_unseen[pool].mean(), 1 / n)
        unseen.append(is_unseen / chances)
        quartiles.append(quantile(densities[is_unseen], [0.25, 0.5, 0.75], weights[is_unseen]))
        votes.append(_usualness(densities, quartiles[-1]))

    order = np.argsort(-np.array(quartiles)[:, 1], kind="stable")
    counted = np.array(unseen) + ~np.any(unseen, axis=0)
    shares = counted / counted.sum(axis=0)
    return [members[i] for i in order], np.array(quartiles)[order], (shares * votes).sum(axis=0)


def quantile(scores: np.ndarray, share: Any, weights: np.ndarray | None) -> np.ndarray:
    """numpy's own, of the rows repeated by their weights."""
    if weights is None:
        return np.quantile(scores, share)
    order = np.argsort(scores)
    ends = np.cumsum(weights[order]) / min(1.0, weights.mean())
    below, fraction = np.divmod(np.asarray(share) * (ends[-1] - 1), 1)
    places = np.searchsorted(ends, [below + 0.5, below + 1.5]).clip(max=len(ends) - 1)
    low, high = scores[order[places]]
    return low + fraction * (high - low)


def _shuffled(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows in the order in which their first copies would come, were the copies shuffled."""
    order, n = rng.permutation(len(weights)), len(weights)
    waits = -np.log1p(-(np.arange(n) + 0.5) / n)
    return order[np.argsort(waits / weights[order], kind="stable")]


def _copies(weights: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """How often each chosen row would stand in a subsample of so many of the rows' copies."""
    return np.maximum(weights[chosen] * len(chosen) / weights.sum(), 1.0)


def _without_slips(X: np.ndarray) -> np.ndarray:
    """Gross values are drawn in. One would widen its column's unit, and hide all else in it."""
    low, high = np.quantile(X, [0.05, 0.95], axis=0, method="nearest")
    reach = np.where(high > low, _GROSS * (high - low), np.inf)
    return np.where((low - reach > X) | (high + reach < X), X.clip(low, high), X)


def _in_units(member: MixedModel, n_rows: int, centre: np.ndarray, scale: np.ndarray) -> MixedModel:
    """The model of the table's own columns, without its smallest components."""
    model, categories = member.numbers, member.categories
    kept = model.weights >= min(_LEAST_ROWS / n_rows, model.weights.max())
    weights = model.weights[kept]
    units = scale**2 if model.kind.diagonal else np.outer(scale, scale)
    means, covariances = centre + scale * model.means[kept], units * model.covariances[kept]
    numbers = free_model(weights / weights.sum(), means, covariances, None)
    return MixedModel(numbers, replace(categories, probabilities=categories.probabilities[:, kept]))


def _usualness(densities: np.ndarray, quartiles: np.ndarray) -> np.ndarray:
    """Log-densities on a scale that all members share, and on which none can outvote the rest.

    A member that finds a row very usual must not excuse it, so those above the median count less.
    """
    low, median, high = quartiles
    standard = np.arcsinh((densities - median) / max(high - low, 1.0))
    return np.minimum(standard, 0.02 * standard)


def _member_scores(member: MixedModel, X: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Log-densities of coded rows, as if missing numbers were typical of their component."""
    rows, numbers = member.rows(X, n_jobs), MixedModel.of(member.numbers)
    scores, missing = member.scores(rows), np.isnan(rows.X)
    if (holed := missing.any(axis=1)).any():
        labels = numbers.posteriors(numbers.rows(rows.X[holed], n_jobs)).argmax(axis=1)
        typical = member.numbers.means[labels]
        hidden = np.where(missing[holed], np.nan, typical)
        whole, known = (numbers.scores(numbers.rows(each, n_jobs)) for each in (typical, hidden))
        scores[holed] += whole - known
    return scores
