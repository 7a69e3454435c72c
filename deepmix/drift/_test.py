"""A permutation test of two tables, through one mixture of both."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from deepmix._checks import check_integer, check_jobs
from deepmix._frames.reading import read
from deepmix._threads import single_threaded_blas
from deepmix.drift._changes import change_of, components_of
from deepmix.drift._components import default_mixture, fit, in_units, sides
from deepmix.drift._evidence import Splits, weigh
from deepmix.drift._pooled import join, pool
from deepmix.drift._result import LEAST_RESAMPLES, LEVEL, DriftResult
from deepmix.mixture.internal import TEMPLATES
from deepmix.tables import TableMixture
from deepmix.transport import compare_mixtures

MAX_RESAMPLES = 9999
_MAX_DISTANCES = 40  # splits, since each takes a comparison of two mixtures


@single_threaded_blas()
def drift_test(
    X: Any,
    Y: Any,
    *,
    estimator: Any = None,
    n_resamples: int = 199,
    n_jobs: int | None = None,
    random_state: Any = None,
) -> DriftResult:
    """Test whether two tables come from one population, and say what changed.

    One mixture is fitted to both. It has not seen which row is whose, so shuffles of the rows
    between the tables need no refit. Rows must be independent of each other.

    Parameters
    ----------
    X, Y : DataFrame or array-like
        As `TableMixture` takes them. Frames are matched by name, and arrays by position.
    estimator : unfitted Gaussian, Student-t, factor or deep mixture, optional
        By default, up to 8 Gaussians. A `TableMixture` gives its ``estimator`` and its ``columns``.
    n_resamples : int, default=199
        Shuffles, at most 9,999. The least p-value is ``1 / (n_resamples + 1)``, so under 19
        can find no change at 5%, and give a warning.
    n_jobs : int, optional
        Threads, as in `GaussianMixture`. Results do not depend on it.
    random_state : int, RandomState or None

    Returns
    -------
    DriftResult
    """
    check_integer("n_resamples", n_resamples, 1, MAX_RESAMPLES)
    if n_resamples < LEAST_RESAMPLES:
        warnings.warn(
            f"With n_resamples={n_resamples}, no p-value is under {1 / (n_resamples + 1):.3g}, so "
            f"no change can be found at {LEVEL:.0%}. Use {LEAST_RESAMPLES} or more.",
            stacklevel=3,
        )
    check_jobs(n_jobs)
    holder = estimator if isinstance(estimator, TableMixture) else TableMixture(estimator)
    if holder.estimator is not None and not isinstance(holder.estimator, TEMPLATES):
        raise ValueError(
            "estimator must be None, or a Gaussian, Student-t, factor, deep or table mixture of "
            f"deepmix; got {estimator!r}."
        )
    first, second = read(X), read(Y)
    if min(sizes := (first.n_rows, second.n_rows)) < 2:
        raise ValueError(f"X and Y need 2 rows each; got {sizes[0]:,} and {sizes[1]:,}.")
    pooled, in_y = pool(join(first, second), holder.columns), np.repeat([False, True], sizes)
    seed, other_seed = check_random_state(random_state).randint(2**31, size=2).tolist()
    template = default_mixture(pooled) if holder.estimator is None else clone(holder.estimator)
    template.set_params(random_state=seed, n_jobs=n_jobs)
    posteriors, models = fit(pooled, template, in_y, seed)

    splits = Splits.of(in_y, n_resamples, other_seed, n_jobs)
    whole, columns, causes = weigh(pooled, posteriors, splits)
    pvalue = float(np.mean(whole >= whole[0]))
    pvalues = (
        np.mean(columns.max(axis=1, keepdims=True) >= columns[0], axis=0).clip(pvalue).tolist()
    )

    pairs = sides(pooled.Z, posteriors, replace(splits, bits=splits.bits[:_MAX_DISTANCES]))
    distance, *by_chance = (compare_mixtures(p, q, n_jobs=n_jobs).distance for p, q in pairs)
    changes = [change_of(pooled, j, cause, in_y, pvalues[j]) for j, cause in enumerate(causes)]
    return DriftResult(
        float(whole[0]),
        pvalue,
        {pooled.columns[j].name: pvalues[j] for j in np.argsort(-columns[0], kind="stable")},
        models or tuple(in_units(model, pooled) for model in pairs[0]),
        distance,
        float(np.quantile(by_chance, 1 - LEVEL, method="weibull")),
        sorted(changes, key=lambda change: (change.pvalue > LEVEL, -change.size)),
        components_of(pooled, *pairs[0]),
        n_resamples,
    )
