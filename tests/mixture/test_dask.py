"""The engine on a cluster of processes, which these tests start on the loopback address."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture
from deepmix._engine.dask_rows import DaskRows

MODELS = [
    GaussianMixture(3),
    GaussianMixture(3, covariance_type="diag", init_params="kmeans"),
    StudentMixture(3),
    DeepGaussianMixture((3, 2, 2), assignment="coordinate"),
    DeepGaussianMixture((3, 2), assignment="hard"),
    DeepGaussianMixture((3, 2), assignment="soft", n_scales=2),
]
UNEVEN = (1, 9000, 0, 299, 15_700)


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(host="127.0.0.1", processes=True, **settings) as cluster,
        Client(cluster) as c,
    ):
        yield c


@pytest.fixture(scope="module")
def X(overlapping):
    return overlapping(25_000, 4)


def short(model):
    return clone(model).set_params(max_iter=6, tol=0, random_state=0)


@pytest.mark.stops_early
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_equals_memory_with_uneven_chunks_and_weights(client, X, model):
    weights = np.random.default_rng(0).integers(10, size=len(X))
    lazy = da.from_array(X, chunks=(UNEVEN, (3, 1)))
    local = short(model).fit(X, sample_weight=weights)
    remote = short(model).fit(lazy, sample_weight=da.from_array(weights, chunks=7000))
    for method in ["score_samples", "predict_proba", "predict"]:
        result = getattr(remote, method)(lazy)
        assert isinstance(result, da.Array)
        assert_allclose(result.compute(), getattr(local, method)(X), atol=1e-7)
    assert remote.score(lazy, sample_weight=weights) == pytest.approx(local.score(X, None, weights))


@pytest.mark.stops_early
@pytest.mark.parametrize("model", [MODELS[0], MODELS[3]], ids=repr)
def test_chunks_of_unknown_size(client, X, model):
    lazy = da.from_array(X, chunks=(6000, 2))
    lazy, kept = lazy[lazy[:, 0] > 0], X[X[:, 0] > 0]
    remote, local = short(model).fit(lazy).partial_fit(lazy), short(model).fit(kept)
    assert np.isnan(lazy.shape[0])
    expected = local.partial_fit(kept).score_samples(kept)
    assert_allclose(remote.score_samples(lazy).compute(), expected, atol=1e-7)


@pytest.mark.stops_early
def test_missing_values(client, X):
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    lazy = da.from_array(X, chunks=(UNEVEN, 4))
    filled = short(MODELS[0]).fit(lazy).impute(lazy).compute()
    assert_allclose(filled, short(MODELS[0]).fit(X).impute(X), atol=1e-8)


@pytest.mark.parametrize("carry", [None, 7])
def test_a_pass_carries_only_what_its_job_leaves(client, X, carry):
    def job(block):
        return len(block.X), carry

    job.block_rows = 5000
    rows = DaskRows(da.from_array(X, chunks=(UNEVEN, 4)), None, allow_nan=False, resident=False)
    total, carried = rows.total(lambda: job)
    assert total == len(X) and (carried is None) == (carry is None)


def test_bad_input_is_named(client, X):
    lazy = da.from_array(X, chunks=(9000, 4))
    for bad, message in [
        (da.where(lazy > 9, np.inf, lazy), "infinity"),
        (lazy[:, 0], "2-D"),
        (lazy[lazy[:, 0] > 1e9], "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            GaussianMixture().fit(bad)
    with pytest.raises(ValueError, match="sample_weight"):
        GaussianMixture().fit(lazy, sample_weight=np.ones(3))


@pytest.mark.stops_early
@pytest.mark.slow
def test_losing_a_worker_in_mid_fit_changes_nothing(client, X, monkeypatch):
    lazy = da.from_array(X, chunks=(4000, 4))
    expected = short(MODELS[3]).fit(lazy).score_samples(X)
    total, passes = DaskRows.total, []

    def total_after_a_loss(rows, plan, carried=None):
        passes.append(carried)
        if len(passes) == 5:
            holders = client.who_has(client.futures_of(carried))
            address = next(iter(holders.values()))[0]
            os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
        return total(rows, plan, carried)

    monkeypatch.setattr(DaskRows, "total", total_after_a_loss)
    assert_array_equal(short(MODELS[3]).fit(lazy).score_samples(X), expected)
    assert len(passes) == 6
