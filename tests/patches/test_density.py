import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats
from sklearn import mixture
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture, load, save
from deepmix._models.deep.settings import check_paths
from deepmix.mixture import _stream as schedule
from deepmix.mixture.internal import Budget
from deepmix.patches import PatchDensity, _density, _maps, sample_patches
from deepmix.patches._calibration import anomaly_scores, calibrate
from deepmix.patches._default_model import default_estimator
from deepmix.patches.internal import Geometry


def texture(seed, shape=(96, 96)):
    noise = np.random.default_rng(seed).normal(size=shape)
    return (128 + 45 * ndimage.gaussian_filter(noise, 0.7)).astype(np.uint8)


def fitted(estimator=None, **settings):
    settings = {"patch_size": 4, "n_patches": 5000, "random_state": 0} | settings
    return PatchDensity(estimator, **settings).fit([texture(0), texture(1)])


class FirstPixel(BaseEstimator):
    """Scores a patch by its first value, in grey levels, which tells where it came from."""

    def fit(self, X):
        return self

    def score_samples(self, X):
        return 256 * X[:, 0]


@pytest.fixture(scope="module")
def gaussian():
    return fitted(GaussianMixture())


@pytest.fixture(scope="module")
def first_pixel():
    return fitted(FirstPixel())


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves a second each time it is read."""
    ticks = itertools.count()
    monkeypatch.setattr(schedule, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    return ticks


def test_score_is_that_of_a_gaussian_fitted_by_hand(gaussian):
    train = sample_patches([texture(0), texture(1)], 20_000, patch_size=4, random_state=1)
    test = sample_patches(texture(2), 20_000, patch_size=4, random_state=2)
    expected = stats.multivariate_normal(train.mean(axis=0), np.cov(train.T)).logpdf(test).mean()
    assert gaussian.score(texture(2)) == pytest.approx(expected, abs=0.1)
    assert gaussian.score_map(texture(2)).mean() == pytest.approx(expected, abs=0.1)
    assert gaussian.score(texture(2)) == gaussian.score([texture(2) / 255])


@given(st.integers(4, 15), st.integers(4, 15), st.integers(1, 13))
def test_map_geometry(first_pixel, height, width, stride):
    image = np.random.default_rng(0).integers(256, size=(height, width), dtype=np.uint8)
    expected = [
        [image[i, j] - image[i : i + 4, j : j + 4].mean() for j in range(0, width - 3, stride)]
        for i in range(0, height - 3, stride)
    ]
    values = first_pixel.score_map(image, stride)
    assert values.shape == np.shape(expected) == first_pixel.anomaly_map(image, stride).shape
    assert_allclose(values, expected, atol=1)


def test_tiles_leave_no_seams(gaussian, monkeypatch):
    whole = gaussian.score_map(texture(2, (30, 41)))
    monkeypatch.setattr(_maps, "_TILE_VALUES", 16 * 53)
    assert_allclose(gaussian.score_map(texture(2, (30, 41))), whole, atol=1e-3)


def test_a_map_needs_memory_for_itself_and_one_tile():
    model, peaks = fitted(FirstPixel(), patch_size=8), []
    for height in (300, 900):
        image = np.zeros((height + 7, 1007), np.uint8)
        tracemalloc.start()
        model.anomaly_map(image)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    each = (peaks[1] - peaks[0]) / 600_000
    assert each < 12 and peaks[0] + 12e6 * each < 300e6


@pytest.mark.parametrize("estimator", [None, GaussianMixture(), StudentMixture()])
def test_a_blank_square_and_a_loud_one_are_both_found(estimator):
    model, image = fitted(estimator), texture(2)
    image[10:22, 60:72] = 128
    image[60:72, 20:32] = np.random.default_rng(0).integers(256, size=(12, 12))
    scores, strange = model.score_map(image), model.anomaly_map(image)
    blank, loud = np.s_[10:19, 60:69], np.s_[60:69, 20:29]
    assert scores[blank].min() > np.median(scores) > scores[loud].max()
    ordinary = np.quantile(model.anomaly_map(texture(2)), 0.999)
    assert min(strange[blank].min(), strange[loud].min()) > ordinary


def test_a_score_of_s_is_passed_by_a_share_exp_minus_s(gaussian):
    strange = gaussian.anomaly_map(texture(0)), gaussian.anomaly_map(texture(1))
    for score in (0.5, 1, 2, 4):
        assert np.mean(np.array(strange) > score) == pytest.approx(np.exp(-score), rel=0.15)


def test_calibration_gives_two_sided_tail_shares_and_goes_on_past_the_data():
    quantiles = calibrate(stats.laplace.ppf((np.arange(100_000) + 0.5) / 100_000))
    values = np.linspace(-60, 60, 241)
    assert_allclose(anomaly_scores(values, quantiles), np.abs(values), rtol=0.01, atol=0.01)


def test_the_default_model_is_seeded_and_learns_contrast():
    image = np.hstack([texture(0), texture(1) // 8])
    deep, again, flat = (
        PatchDensity(estimator, patch_size=3, n_patches=8000, random_state=0).fit(image)
        for estimator in (None, None, GaussianMixture())
    )
    assert isinstance(deep.estimator_, DeepGaussianMixture)
    assert_array_equal(deep.anomaly_map(image, 5), again.anomaly_map(image, 5))
    unseen = np.hstack([texture(2), texture(3) // 8])
    assert deep.score(unseen) > flat.score(unseen) + 2


@pytest.mark.slow
def test_inertia_and_momentum_improve_a_wide_model_on_a_photograph(monkeypatch):
    photograph = load_sample_image("china.jpg")

    def score():
        model = PatchDensity(DeepGaussianMixture((24,)), max_time=1e6, n_patches=250_000)
        return model.set_params(random_state=0).fit(photograph).score(photograph)

    paced = score()
    monkeypatch.setattr(schedule, "_INERTIA", 0)
    monkeypatch.setattr(schedule, "_MOMENTUM", 0)
    assert paced > score() + 0.3


@pytest.mark.parametrize("patch_size", [2, 8, 16, 32])
@pytest.mark.parametrize("seconds", [1, 60, 3600, 1e5, 1e8])
def test_every_default_model_is_within_the_limits(patch_size, seconds):
    model = default_estimator(Geometry(patch_size), Budget.of(None, seconds), 2)
    check_paths(model.layer_sizes, patch_size**2 - 1, 8)


def test_max_time_ends_training_at_full_size(clock):
    estimator = DeepGaussianMixture((10, 2))
    model = PatchDensity(estimator, patch_size=2, max_time=12, random_state=0).fit(texture(0))
    assert 10 <= next(clock) <= 16
    assert model.estimator_.weights_.shape == model.estimator_.layer_sizes == (10, 2)
    assert not hasattr(estimator, "weights_")


def test_stop_keeps_the_last_complete_model(clock):
    model = PatchDensity(GaussianMixture(2), patch_size=2, max_time=1000)
    answers = iter([False, False, True])
    _density.fit_until(model, texture(0), lambda: next(answers))
    assert model.estimator_.n_iter_ == 3
    assert np.isfinite(model.anomaly_map(texture(1))).all()


def test_a_foreign_estimator(gaussian):
    theirs = fitted(mixture.GaussianMixture(reg_covar=0))
    assert_allclose(theirs.score_map(texture(2)), gaussian.score_map(texture(2)), atol=1e-2)


def test_a_pipeline_is_seeded_too():
    pipeline = make_pipeline(GaussianMixture(3, init_params="random_from_data", tol=10))
    first, second = (fitted(pipeline, n_patches=500).estimator_[0] for _ in range(2))
    assert_array_equal(first.means_, second.means_)
    assert pipeline[0].random_state is None


def test_n_jobs_reaches_the_estimator_and_the_maps(monkeypatch):
    assert fitted(GaussianMixture(n_jobs=1), n_jobs=3).estimator_.n_jobs == 1
    model, asked = fitted(GaussianMixture(), n_jobs=3), []
    assert model.estimator_.n_jobs == 3
    monkeypatch.setattr(_maps, "thread_map", lambda *given: asked.append(given[2]) or [])
    for n_jobs in (2, None):
        model.set_params(n_jobs=n_jobs).score_map(texture(2))
    assert asked == [2, 3]


def test_more_threads_buy_a_larger_default_model():
    one, many = (default_estimator(Geometry(8), Budget.of(None, 60), n) for n in (1, 16))
    assert one.layer_sizes[0] < many.layer_sizes[0]


def test_grid_search_over_images():
    images = [np.hstack([texture(seed), texture(seed + 9) // 8]) for seed in range(2)]
    model = PatchDensity(GaussianMixture(), patch_size=2, n_patches=2000, random_state=0)
    search = GridSearchCV(model, {"estimator__n_components": [1, 2]}, cv=2).fit(images)
    assert search.best_params_ == {"estimator__n_components": 2}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"patch_size": 33}, "limited to 32"),
        ({"n_patches": 1}, "n_patches"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"color": "yes"}, "color must be"),
        ({"estimator": GaussianMixture(9999), "n_patches": None, "max_time": 1}, "more time"),
        ({"max_time": -1}, "max_time"),
        ({"estimator": KMeans()}, "score_samples"),
        ({"estimator": mixture.GaussianMixture(), "max_time": 1}, "partial_fit"),
        ({"estimator": KernelDensity(kernel="tophat", bandwidth=0.01), "n_patches": 9}, "finite"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(ValueError, match=cause):
        fitted(**settings)


def test_bad_calls_lose_nothing():
    with pytest.raises(NotFittedError):
        PatchDensity().score_map(texture(0))
    model = fitted(GaussianMixture())
    before = model.score(texture(0))
    with pytest.raises(ValueError, match="smaller than a patch"):
        model.anomaly_map(texture(0)[:3])
    with pytest.raises(ValueError, match="stride"):
        model.score_map(texture(0), 0)
    with pytest.raises(ValueError, match="rescale"):
        model.fit(texture(0) * 1.0)
    assert model.score(texture(0)) == before
    with pytest.raises(ValueError, match="patch_size changed"):
        model.set_params(patch_size=5).score(texture(0))


def sensor(seed, step=1):
    """A texture within about 100 of the 65,536 levels."""
    return (texture(seed) + np.uint16(900)) * np.uint16(step)


@pytest.mark.parametrize(
    ("form", "levels"),
    [(sensor, 2**16), (lambda seed: sensor(seed) / 65535, 2**16), (lambda s: sensor(s, 4), 2**14)],
    ids=["uint16", "floats", "14 bits"],
)
def test_a_narrow_range_keeps_its_depth(form, levels, gaussian, tmp_path):
    """It is the 8-bit texture on a finer grid, so each of 15 values gains the log of the ratio."""
    model = PatchDensity(GaussianMixture(), patch_size=4, n_patches=5000, random_state=0)
    save(model.fit([form(0), form(1)]), tmp_path / "a.npz")
    expected = gaussian.score(texture(2)) + 15 * np.log(levels / 256)
    assert load(tmp_path / "a.npz").score(form(2)) == pytest.approx(expected, abs=0.1)
    rows = sample_patches(form(0), 99, random_state=0) * levels
    assert_allclose(rows, sample_patches(texture(0), 99, random_state=0) * 256, atol=1)


def test_a_model_of_eight_bits_says_when_it_flattens_a_picture(gaussian):
    with pytest.warns(UserWarning, match="texture is lost"):
        gaussian.score_map(sensor(2))


@pytest.mark.parametrize("estimator", [None, GaussianMixture()])
def test_colour_finds_a_stain_that_grey_cannot_see(estimator, tmp_path):
    def cloth(seed):
        return texture(seed)[:, :, None] / 255 * [1, 0.9, 0.7]

    piece, inside = cloth(2), np.s_[32:45, 32:45]
    piece[30:50, 30:50] += [0.0587, -0.0299, 0]  # It has no luma.
    for color in (False, True):
        model = PatchDensity(estimator, patch_size=2, color=color, n_patches=5000, random_state=0)
        strange = model.fit([cloth(0), cloth(1)]).anomaly_map(piece)
        assert (np.median(strange[inside]) > 7) == color
    save(model, tmp_path / "a.npz")
    assert load(tmp_path / "a.npz").score(piece) == model.score(piece)
    assert model.estimator_.n_features_in_ == 11
    with pytest.raises(ValueError, match="color or patch_size changed"):
        model.set_params(color=False).score(piece)
