"""Scoring batch after batch of float32 rows, on the caller's threads, with tables built once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from deepmix._engine.rows import Rows
from deepmix._threads import single_threaded_blas
from deepmix.mixture._deep_gaussian import DeepGaussianMixture
from deepmix.mixture._density import Density


class BatchScorer(NamedTuple):
    score: Callable[[np.ndarray], np.ndarray]
    n_rows: int | None  # the best size of a batch. Without one, call it from a single thread.


def batch_scorer(model: Any, shortlist: int | None) -> BatchScorer:
    """For any fitted density estimator. Only a deep one has a use for the ``shortlist``."""
    deep = _scores_as(DeepGaussianMixture, model)
    if not (deep or _scores_as(Density, model)):
        return BatchScorer(model.score_samples, None)
    with single_threaded_blas():
        options = {"shortlist": shortlist} if deep else {}
        job = model._job(Rows(np.empty((0, 0), np.float32)), "scores", **options)()
    n_rows = job.block_rows * max(1, 4096 // job.block_rows)
    return BatchScorer(lambda X: Rows(X).map(lambda: job, (), np.float64), n_rows)


def _scores_as(kind: Any, model: Any) -> bool:
    """A subclass may have scores of its own."""
    return type(model).score_samples is kind.score_samples
