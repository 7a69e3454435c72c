"""Labels that are not text name a frame's columns too, in all that is made from its model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from deepmix import DeepGaussianMixture, GaussianMixture, MixtureOutlierDetector, TableMixture
from deepmix.transport import (
    compare_mixtures,
    emd_multi,
    kl_divergence,
    mixture_barycenter,
    reduce_mixture,
)

ROWS = np.random.default_rng(0).normal(size=(300, 3)) + [0, 10, 100]


@pytest.fixture(params=[[2020, 2021, 2022], [0, 1, 2]], ids=["years", "default"])
def frames(request):
    frame = pd.DataFrame(ROWS, columns=request.param)
    return frame, frame.iloc[:, [2, 0, 1]]


def test_models_are_compared_by_their_labels(frames):
    p, q = (GaussianMixture().fit(frame) for frame in frames)
    assert compare_mixtures(p, q).distance == pytest.approx(0, abs=1e-6)
    assert kl_divergence(p, q).value == pytest.approx(0, abs=1e-9)
    p, q = (TableMixture(GaussianMixture(), warp=False).fit(frame) for frame in frames)
    assert compare_mixtures(p, q).distance < 0.1


def test_a_holder_lends_its_labels_to_its_mixture(frames):
    p, q = (MixtureOutlierDetector(GaussianMixture()).fit(frame) for frame in frames)
    assert compare_mixtures(p, q).distance == pytest.approx(0, abs=1e-6)


def test_histograms_in_different_orders_are_refused():
    bins = pd.Series([1.0, 0, 0], list("xyz"))
    with pytest.raises(ValueError, match="different orders"):
        emd_multi([bins, bins, bins[::-1]])


def test_rows_are_moved_by_their_labels(frames):
    frame, shuffled = frames
    step = pd.Series([1, 2, 3], frame.columns)
    comparison = compare_mixtures(GaussianMixture().fit(frame), GaussianMixture().fit(frame + step))
    for each in frames:
        assert_allclose(comparison.transform(each), each + step[each.columns], atol=1e-6)
    assert list(comparison.transform(shuffled)) == list(shuffled)


def test_a_derived_model_keeps_the_labels(frames):
    frame, shuffled = frames
    model = GaussianMixture().fit(frame)
    for derived in [
        reduce_mixture(model, 1),
        mixture_barycenter([model, GaussianMixture().fit(shuffled)]),
        DeepGaussianMixture((1,), random_state=0).fit(frame).to_gaussian_mixture(),
        GaussianMixture.from_parameters([1], frame.mean().to_frame().T, model.covariances_),
    ]:
        assert derived.score(shuffled) == pytest.approx(model.score(frame), abs=1e-3)


def test_default_labels_are_positions_beside_other_names():
    plain, named = pd.DataFrame(ROWS), pd.DataFrame(ROWS + 1, columns=list("cab"))
    p, q = GaussianMixture().fit(plain), GaussianMixture().fit(named)
    assert compare_mixtures(p, q).distance == pytest.approx(3**0.5)
    assert_allclose(compare_mixtures(q, p).transform(plain + 1), plain, atol=1e-6)


def test_a_column_may_be_named_as_an_attribute_of_another_library():
    frame = pd.DataFrame(ROWS, columns=["column_names", "b", "c"])
    assert list(GaussianMixture().fit(frame).feature_names_in_) == list(frame)
