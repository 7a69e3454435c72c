"""Sparse EM, beside plain EM."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deepmix import GaussianMixture, StudentMixture
from deepmix._engine.driver import Run
from deepmix._engine.rows import Block
from deepmix._models.flat.e_step import GaussianJob
from deepmix._models.flat.steps import GaussianSteps


@pytest.fixture(scope="module")
def X(overlapping):
    return overlapping(4200, 16, 3)


@pytest.fixture
def passes(monkeypatch):
    """Whether each E-step was sparse."""
    record, expect = [], GaussianSteps.expect

    def recorded(self, model, carried=None):
        record.append(carried is not None)
        return expect(self, model, carried)

    monkeypatch.setattr(GaussianSteps, "expect", recorded)
    return record


@pytest.mark.stops_early
@pytest.mark.parametrize("maker", [GaussianMixture, StudentMixture])
@pytest.mark.parametrize("flaw", ["none", "NaN", "weights"])
def test_it_follows_plain_em(X, passes, monkeypatch, maker, flaw):
    rng = np.random.default_rng(0)
    X = np.where(rng.random(X.shape) < 0.01 * (flaw == "NaN"), np.nan, X)
    weights = rng.uniform(0, 2, len(X)) if flaw == "weights" else None
    monkeypatch.setattr(Run, "_coordinates", None)  # Acceleration would part their paths.
    model = maker(8, max_iter=9, random_state=0)
    plain = model.set_params(tol=0).fit(X, sample_weight=weights).lower_bounds_
    assert passes == [False] * 9
    sparse = model.set_params(tol=1e-4).fit(X, sample_weight=weights).lower_bounds_
    assert np.flatnonzero(passes[9:]).tolist() == [1, 3, 4, 6, 7]
    assert_allclose(sparse, plain, atol=1e-3, rtol=0)


def test_a_fit_converges_on_a_full_pass(X, passes):
    assert GaussianMixture(8, tol=0.01, random_state=0).fit(X).converged_
    assert any(passes) and not passes[-1]


@pytest.mark.parametrize("missing", [False, True])
def test_a_row_is_scored_under_its_candidates_alone(X, missing):
    X = np.where((X > 5) & missing, np.nan, X)
    fitted = GaussianMixture(8, tol=1, random_state=0).fit(X)
    job, posteriors = GaussianJob(fitted._model(), False, "listing"), fitted.predict_proba(X).T
    bits = job(Block(X, None, not missing, None))[1]
    assert_array_equal(np.unpackbits(bits, axis=1), posteriors > 1e-6)
    best = posteriors == posteriors.max(axis=0)
    sums = job(Block(X, None, not missing, np.packbits(best, axis=1)))[0]
    assert_allclose(sums.counts, best.sum(axis=1))
    labelled = fitted.score_samples(X) + np.log(posteriors.max(axis=0))
    assert sums.log_likelihood == pytest.approx(labelled.sum())


def test_chunks_change_nothing(X, passes):
    here, lazy = (
        GaussianMixture(8, tol=0.01, random_state=0).fit(rows)
        for rows in (X, da.from_array(X, chunks=(1500, 16)))
    )
    assert any(passes)
    assert_allclose(lazy.covariances_, here.covariances_, atol=1e-7)


@pytest.mark.few_rows
def test_threads_change_nothing_on_a_wide_table(overlapping):
    X = overlapping(800, 300, 2)
    one, two = (GaussianMixture(4, tol=1, random_state=0, n_jobs=n).fit(X) for n in (1, 2))
    assert_array_equal(one.precisions_, two.precisions_)
