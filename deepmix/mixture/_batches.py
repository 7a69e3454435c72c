"""Scoring batch after batch of float32 rows, on the caller's threads, with tables built once."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import joblib
import numpy as np

from deepmix._engine.rows import Job, Rows
from deepmix._threads import single_threaded_blas
from deepmix.mixture._deep_gaussian import DeepGaussianMixture
from deepmix.mixture._density import Density

# Each model's beam search, beside a digest of the parameters that it was built from.
_BEAM_JOBS: WeakKeyDictionary[Any, tuple[str, Job]] = WeakKeyDictionary()


class BatchScorer(NamedTuple):
    score: Callable[[np.ndarray], np.ndarray]
    n_rows: int | None  # the best size of a batch. Without one, call it from a single thread.


def is_approximated(model: Any) -> bool:
    """Whether ``shortlist="auto"`` gives anything but exact scores."""
    from deepmix._models.deep.searches.beam import beam_for_maps

    return _scores_as(DeepGaussianMixture, model) and beam_for_maps(model._model()) is not None


def batch_scorer(model: Any, shortlist: int | str | None) -> BatchScorer:
    """For any fitted density estimator. Only a deep one has a use for the ``shortlist``."""
    deep = _scores_as(DeepGaussianMixture, model)
    if not (deep or _scores_as(Density, model)):
        return BatchScorer(model.score_samples, None)
    with single_threaded_blas():
        if shortlist == "auto" and is_approximated(model):
            job = _beam_job(model)
        else:
            options = {"shortlist": shortlist} if deep and shortlist != "auto" else {}
            job = model._job(Rows(np.empty((0, 0), np.float32)), "scores", **options)()
    n_rows = job.block_rows * max(1, 4096 // job.block_rows)
    return BatchScorer(lambda X: Rows(X).map(lambda: job, (), np.float64), n_rows)


def _scores_as(kind: Any, model: Any) -> bool:
    """A subclass may have scores of its own."""
    return type(model).score_samples is kind.score_samples


def _beam_job(model: DeepGaussianMixture) -> Job:
    from deepmix._models.deep.e_step import Scoring
    from deepmix._models.deep.searches.beam import beam_for_maps

    layers = model._model()
    digest = joblib.hash(layers)
    known, job = _BEAM_JOBS.get(model, (None, None))
    if job is None or known != digest:
        job = Scoring(layers, True, "scores", None, beam_for_maps(layers))
        _BEAM_JOBS[model] = digest, job
    return job
