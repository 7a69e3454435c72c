"""Many small mixtures, each fitted to a subsample, whose scores are averaged.

One best model gives an outlier a component of its own. Most of these never see it.
"""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from deepmix._gaussians import mixture_in
from deepmix.mixture import GaussianMixture
from deepmix.mixture.internal import (
    CodedMixture,
    CodedTable,
    Start,
    Trial,
    mixture_of,
    one_hot,
    standardise,
)
from deepmix.tables import TableMixture

# Each member's size, its type, and what is added to the variances of standardised columns.
_MEMBERS = [
    *product((1, 3), ["diag"], [0.003, 0.1]),
    *product((1, 3, 9, 27, 81), ["full"], [0.003, 0.05, 0.3]),
    *product((9, 27, 81), ["diag"], [0.003, 0.1]),
]
_MAX_FULL = 200  # columns, past which every member is diagonal
_MAX_ROWS = 10_000  # that the subsamples are drawn from
_ITERATIONS = 4
_LEAST_ROWS = 3  # A component with fewer is an outlier's own, and is dropped.
_TRIMMED = 0.2  # the share of the rows, the strangest so far, that large diagonal members never see
_SMALL = 3  # components


class Ensemble(NamedTuple):
    members: list[CodedMixture]  # in the table's own units, the best first
    quartiles: np.ndarray  # (n_members, 3): of each one's scores for rows that it has not seen

    def scores(self, X: np.ndarray) -> np.ndarray:
        pairs = zip(self.members, self.quartiles, strict=True)
        votes = (_usualness(_member_scores(member, X), each) for member, each in pairs)
        return sum(votes, next(votes)) / len(self.members)


class Validation(NamedTuple):
    """What the members say of the rows that they have not seen."""

    X: np.ndarray
    weights: np.ndarray
    scores: np.ndarray


def fit_ensemble(
    X: np.ndarray,
    weights: np.ndarray,
    n_levels: tuple[int, ...],
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Ensemble, Validation]:
    """The rows are coded, if there are any ``n_levels``."""
    rows = rng.permutation(len(X))[:_MAX_ROWS]
    X, weights = X[rows].astype(np.float64), weights[rows]
    whole = CodedTable(X, weights, n_levels, 1, 0, n_jobs)  # It checks the values.
    n, d = len(X), whole.d
    centre, scale = standardise(whole.numbers.filled(), whole.numbers.weights)
    Z = np.column_stack([(X[:, :d] - centre) / scale, X[:, d:]])
    members, unseen, quartiles = [], [], []
    votes: list[np.ndarray] = []
    for k, covariance_type, smoothing in _MEMBERS:
        pool = rng.permutation(n)
        if k > _SMALL and covariance_type == "diag":  # These must not learn a group of outliers.
            small = [member[0] <= _SMALL for member in _MEMBERS[: len(votes)]]
            so_far = np.array(votes)[small].mean(axis=0)
            pool = pool[so_far[pool] >= np.quantile(so_far, _TRIMMED)]
        if d > _MAX_FULL:
            covariance_type = "diag"
        wanted = max(256, 30 * k, 8 * min(d, _MAX_FULL))
        chosen = pool[: max(2, min(wanted, int(0.8 * n)))]
        settings = {"covariance_type": covariance_type, "reg_covar": smoothing, "n_jobs": n_jobs}
        model = _fit_member(whole, Z[chosen], weights[chosen], k, settings, rng)
        members.append(_in_units(model, len(chosen), centre, scale))
        densities = _member_scores(members[-1], X)
        is_unseen = ~np.isin(np.arange(n), chosen) | (len(chosen) == n)
        # Each member must count alike, however few rows it leaves unseen.
        chances = np.ones(n)
        chances[pool] = max(is_unseen[pool].mean(), 1 / n)
        unseen.append(is_unseen / chances)
        quartiles.append(np.quantile(densities[is_unseen], [0.25, 0.5, 0.75]))
        votes.append(_usualness(densities, quartiles[-1]))

    order = np.argsort(-np.array(quartiles)[:, 1], kind="stable")
    ensemble = Ensemble([members[i] for i in order], np.array(quartiles)[order])
    counted = np.array(unseen) + ~np.any(unseen, axis=0)
    shares = counted / counted.sum(axis=0)
    return ensemble, Validation(X[:, :d], weights, (shares * votes).sum(axis=0))


def _fit_member(
    whole: CodedTable,
    Z: np.ndarray,
    weights: np.ndarray,
    k: int,
    settings: dict[str, Any],
    rng: np.random.Generator,
) -> CodedMixture:
    Z = np.where(np.isnan(Z).all(axis=0), 0.0, Z)
    k, n_levels = max(1, min(k, len(Z) // 8)), whole.n_levels
    model = CodedMixture(GaussianMixture(k, **settings), n_levels)
    seed, prior = int(rng.integers(2**31)), whole.prior if n_levels else None
    table = CodedTable(Z, weights, n_levels, k, seed, settings["n_jobs"], prior)
    labels = table.starts.k_means(k, most_runs=1)
    Trial(model, table, Start(table.sample, one_hot(labels, k))).advance(_ITERATIONS)
    return model


def _in_units(
    member: CodedMixture, n_rows: int, centre: np.ndarray, scale: np.ndarray
) -> CodedMixture:
    """The model of the table's own columns, without its smallest components."""
    model, categories = member.estimator, member.categories
    kept = model.weights_ >= min(_LEAST_ROWS / n_rows, model.weights_.max())
    weights = model.weights_[kept]
    units = scale**2 if model.covariance_type == "diag" else np.outer(scale, scale)
    means, covariances = centre + scale * model.means_[kept], units * model.covariances_[kept]
    numbers = mixture_of(weights / weights.sum(), means, covariances, np.inf)
    categories = replace(categories, probabilities=categories.probabilities[:, kept])
    return CodedMixture.of(numbers.set_params(n_jobs=model.n_jobs), categories)


def _usualness(densities: np.ndarray, quartiles: np.ndarray) -> np.ndarray:
    """Log-densities on a scale that all members share, and on which none can outvote the rest.

    A member that finds a row very usual must not excuse it, so those above the median count less.
    """
    low, median, high = quartiles
    standard = np.arcsinh((densities - median) / max(high - low, 1.0))
    return np.minimum(standard, 0.02 * standard)


def _member_scores(member: CodedMixture, X: np.ndarray) -> np.ndarray:
    if not member.n_levels:
        return typical_scores(member.estimator, X)
    numbers = X[:, : member.estimator.n_features_in_]
    scores = member.score_samples(X)
    if np.isnan(numbers).any():
        scores += typical_scores(member.estimator, numbers) - member.estimator.score_samples(
            numbers
        )
    return scores


def typical_scores(estimator: Any, X: Any) -> np.ndarray:
    """Log-densities, as if each row's missing values were typical of its component."""
    model = mixture_in(estimator)
    if isinstance(model, TableMixture):
        return model.score_samples(model.impute(X))
    if not isinstance(X, np.ndarray) or X.dtype.kind == "O":  # A pipeline may read such a table.
        return model.score_samples(X)  # type: ignore[no-any-return]
    X = X.astype(np.float64, copy=False)
    scores, missing = model.score_samples(X), np.isnan(X)
    if (rows := missing.any(axis=1)).any():
        # The mean of several components may lie between them all, so the likeliest one serves.
        flat = hasattr(model, "means_")
        typical = model.means_[model.predict(X[rows])] if flat else model.impute(X[rows])
        hidden = np.where(missing[rows], np.nan, typical)
        scores[rows] += model.score_samples(typical) - model.score_samples(hidden)
    return scores
