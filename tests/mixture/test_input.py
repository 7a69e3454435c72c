"""Masked arrays, frames of every kind, attributes set by hand, and sizes past reason."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask import array as da
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.base import clone

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture, load, save
from deepmix._engine.rows import pieces_for_missing

KINDS = ["full", "tied", "diag", "spherical"]
MODELS = [GaussianMixture(3), StudentMixture(3), DeepGaussianMixture((3, 2))]
every = pytest.mark.parametrize(
    "model", [clone(m).set_params(random_state=0) for m in MODELS], ids=repr
)


@pytest.fixture
def gappy(clusters):
    X = np.where(np.random.default_rng(1).random((600, 3)) < 0.05, np.nan, clusters[0])
    return pd.DataFrame(X, columns=list("abc"), index=np.arange(600) * 2)


def masked(frame):
    return np.ma.array(frame.fillna(-9999).to_numpy(), mask=frame.isna().to_numpy())


SPELLINGS = {
    "masked": masked,
    "masked rows": lambda frame: list(masked(frame)),
    "masked dask": lambda frame: da.from_array(masked(frame), chunks=(250, 3), asarray=False),
    "nullable": lambda frame: frame.astype("Float64"),
    "objects": lambda frame: frame.astype("Float64").astype(object),
    "object array": lambda frame: frame.astype("Float64").to_numpy(object),
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")).fill_nan(None),
    "dask": lambda frame: dd.from_pandas(frame.astype("Float64"), npartitions=3),
}


def test_a_masked_value_is_missing():
    X = np.ma.masked_equal([[1], [2], [3], [-9999]], -9999)
    assert GaussianMixture().fit(X).means_[0, 0] == pytest.approx(2)


@every
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_gap_is_nan(gappy, model, spelling):
    X = SPELLINGS[spelling](gappy)
    expected, found = clone(model).fit(gappy), clone(model).fit(X)
    assert_allclose(found.score_samples(X), expected.score_samples(gappy), atol=1e-7)
    filled = found.impute(X)
    assert_allclose(np.asarray(filled, float), expected.impute(gappy), atol=1e-7)
    if hasattr(X, "columns"):
        assert type(filled) is type(X) and list(filled.columns) == list(found.feature_names_in_)
        assert list(filled.dtypes) == list(X.dtypes)


def test_a_mask_is_an_error_where_nothing_may_be_missing(clusters):
    X, hidden = clusters[0], np.ma.masked_equal(np.arange(600), 5)
    with pytest.raises(ValueError, match="sample_weight"):
        GaussianMixture().fit(X, sample_weight=hidden)
    with pytest.raises(ValueError, match="means_init must be finite"):
        GaussianMixture(means_init=hidden[None, 3:6]).fit(X)
    for gap in (np.ma.masked, pd.NA, None):
        with pytest.raises(ValueError, match="finite"):
            GaussianMixture().fit(X).condition({0: gap})


def test_a_dask_frame_stays_in_partitions_and_keeps_its_names(gappy):
    frame = gappy.dropna().assign(w=lambda table: np.arange(len(table)) % 3)
    lazy, columns = dd.from_pandas(frame, npartitions=4), list("abc")
    expected = GaussianMixture(3, random_state=0).fit(frame[columns], sample_weight=frame["w"])
    for weights in (lazy["w"], frame["w"]):
        model = GaussianMixture(3, random_state=0).fit(lazy[columns], sample_weight=weights)
        assert_allclose(model.means_, expected.means_)
    assert model.score_samples(lazy[columns]).numblocks == (4,)
    assert model.score(lazy[columns], sample_weight=2) == pytest.approx(model.score(frame[columns]))
    with pytest.raises(ValueError, match="same order"):
        model.score(lazy[columns[::-1]])
    with pytest.raises(ValueError, match="column 'a'.*compute"):
        GaussianMixture().fit(lazy.assign(a="text"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("names", ["precisions_cholesky_", "covariances_", "both"])
def test_attributes_set_by_hand_give_scikit_learn_s_value(clusters, kind, fitted, names):
    X = clusters[0]
    theirs = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X * [1, 2, 3])
    ours = GaussianMixture(3, random_state=0).fit(X) if fitted else GaussianMixture(3)
    ours.covariance_type = kind
    chosen = ["precisions_cholesky_", "covariances_"] if names == "both" else [names]
    for name in ["weights_", "means_", *chosen]:
        setattr(ours, name, getattr(theirs, name))
    if fitted and names != "both":
        with pytest.raises(ValueError, match="from_parameters"):
            ours.score_samples(X)
        return
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert ours.bic(X) == pytest.approx(theirs.bic(X))
    for width in (1, 2):
        with pytest.raises(ValueError, match=f"X has {width} features"):
            ours.score_samples(X[:, :width])


def test_a_lower_factor_of_the_precision_is_as_good(gappy):
    model = GaussianMixture(3, random_state=0).fit(gappy)
    expected = model.score_samples(gappy)
    model.precisions_cholesky_ = np.linalg.cholesky(model.precisions_)
    assert_allclose(model.score_samples(gappy), expected)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"means_": [[0.0]], "covariances_": [[[-1.0]]]},
        {"means_": [[np.nan]], "covariances_": [[[1.0]]]},
        {"means_": [[0.0], [1.0]], "covariances_": [[[1.0]]]},
        {"means_": [[0.0]], "covariances_": [1.0]},
        {"means_": [[0.0]], "precisions_cholesky_": [[[0.0]]]},
    ],
)
def test_attributes_that_make_no_mixture_point_to_from_parameters(attributes):
    model = GaussianMixture()
    vars(model).update(attributes, weights_=[1.0])
    for method in (model.score_samples, model.partial_fit):
        with pytest.raises(ValueError, match="from_parameters"):
            method([[0.0]])


@pytest.mark.parametrize("kind", KINDS)
def test_to_sklearn_gives_the_same_density_to_code_that_wants_the_class(clusters, kind):
    X = clusters[0]
    ours = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    theirs = ours.to_sklearn()
    assert type(theirs) is mixture.GaussianMixture and theirs.sample(5)[0].shape == (5, 3)
    assert_allclose(theirs.score_samples(X), ours.score_samples(X))
    theirs.means_ += 1
    assert_array_equal(ours.to_sklearn().means_, ours.means_)
    assert not np.allclose(theirs.means_, ours.means_)
    if kind == "diag":
        from skimage.feature import fisher_vector

        assert fisher_vector(X, theirs).shape == (21,)


@every
def test_sizes_past_reason_are_refused_at_once(clusters, model):
    with pytest.raises(ValueError, match="limit.*FactorMixture"):
        clone(model).fit(np.zeros((5, 50_000)))
    with pytest.raises(ValueError, match="n_samples is limited to 357,913,941.*batches"):
        clone(model).fit(clusters[0]).sample(10**10)


def test_too_many_layers_are_refused(clusters):
    with pytest.raises(ValueError, match="100 layers, and the limit is 24"):
        DeepGaussianMixture((1,) * 100).fit(clusters[0])


@every
@pytest.mark.parametrize("factor", [1e300, 1e-300])
def test_a_saved_model_with_absurd_arrays_is_refused(clusters, model, factor, tmp_path):
    path = tmp_path / "model.npz"
    save(clone(model).fit(clusters[0]), path)
    with np.load(path) as file:
        arrays = dict(file)
    keys = [key for key in arrays if "covariances" in key or "matrices" in key or "scales" in key]
    for key in keys:
        np.savez(path, **arrays | {key: arrays[key] * factor})
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    assert keys


def test_slow_gaps_make_short_blocks_so_that_ctrl_c_is_heard():
    X = np.zeros((5000, 300))
    assert pieces_for_missing(X, 3) == 1
    X[:, :120] = np.nan
    assert 3 * 120**3 * 5000 / pieces_for_missing(X, 3) < 2e8
