"""Usage, misfits, and the calibration of novelty."""

import copy
import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from deepmix import GaussianMixture, load, plot, save
from deepmix._cli import main
from deepmix.patches import PatchDensity, _novelty
from deepmix.patches._levels import Levels
from deepmix.patches._usage import Describer
from deepmix.patches.internal import Geometry


def texture(seed, shape=(72, 72), width=0.7):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width)
    return (128 + 18 * noise / noise.std()).astype(np.uint8)


def fitted(images, estimator=None, **settings):
    settings = {"patch_size": 4, "n_patches": 20_000, "random_state": 0} | settings
    return PatchDensity(estimator, **settings).fit(images)


TRAIN = [texture(seed) for seed in range(40)]
NEW = [texture(seed) for seed in range(100, 200)]
RETOUCHED = texture(99, (120, 200))
RETOUCHED[30:90, 120:180] = ndimage.median_filter(RETOUCHED, 3)[30:90, 120:180]


@pytest.fixture(scope="module", params=["deep", "flat"])
def model(request):
    return fitted(TRAIN, None if request.param == "deep" else GaussianMixture(2, tol=0.1))


def test_a_share_exp_minus_s_of_new_pictures_and_windows_score_s(model):
    scores = model.novelty_score(NEW)
    assert 0.3 < np.mean(scores > np.log(2)) < 0.7 and np.mean(scores > np.log(20)) <= 0.12
    for window in (16, 48):
        values = model.novelty_map(texture(0, (400, 400)), window)
        for share in (0.5, 0.1):
            assert np.mean(values > -np.log(share)) == pytest.approx(share, rel=0.6)


def test_one_tiny_training_picture_does_not_blind_the_map():
    model = fitted([*TRAIN[:30], TRAIN[30][:5, :5]], GaussianMixture())
    assert 0.5 < model.novelty_map(texture(0, (300, 300))).mean() < 1.5


def test_a_small_crop_is_not_novel_for_its_size(model):
    assert model.novelty_score([image[:20, :20] for image in NEW[:40]]).mean() < 1.6


def test_changed_pictures_are_novel_and_more_changed_ones_more_so(model):
    wider = model.novelty_score([texture(100, width=width) for width in (0.8, 1.0, 1.5)])
    assert (np.diff([5, *wider]) > 0).all()
    assert (model.novelty_score([NEW[0] // 8 * 8, 0 * NEW[0]]) > 5).all()


def test_the_map_lies_over_a_retouched_region(model):
    values = model.novelty_map(RETOUCHED, 24)
    assert values.shape == RETOUCHED.shape
    assert values[42:78, 132:168].min() > values[:, :100].max()
    marked = values > values[42:78, 132:168].min()
    assert_allclose(ndimage.center_of_mass(marked), (59.5, 149.5), atol=2)
    drawn = plot.overlay(values, RETOUCHED, ax=Figure().subplots()).images
    assert drawn[1].get_extent() == pytest.approx(drawn[0].get_extent())


def test_stripes_and_threads_leave_no_seams(model, monkeypatch):
    whole = model.novelty_map(RETOUCHED, 24)
    assert_array_equal(copy.copy(model).set_params(n_jobs=3).novelty_map(RETOUCHED, 24), whole)
    monkeypatch.setattr(_novelty, "_STRIPE", 1)
    assert np.abs(model.novelty_map(RETOUCHED, 24) - whole).mean() < 0.25  # The noise differs.


@pytest.mark.parametrize("shape", [(4, 4), (5, 90), (47, 49)])
def test_a_picture_may_be_smaller_than_a_window(model, shape):
    values = model.novelty_map(texture(0, shape))
    assert values.shape == shape and (values >= 0).all()
    assert np.isfinite(model.novelty_score(texture(0, shape)))


def test_every_form_of_a_picture_scores_alike(model, tmp_path):
    Image.fromarray(NEW[0]).save(tmp_path / "a.png")
    forms = [NEW[0], NEW[0] / 255, np.dstack([NEW[0]] * 3), tmp_path / "a.png"]
    assert np.ptp(model.novelty_score(forms)) == 0


def test_misfits_are_the_stein_statistics_of_a_gaussian():
    """Under N(mean, C), a linear move ``A x`` has the slope ``-x A inv(C) (x - mean)``."""
    geometry, patches = Geometry(2), np.random.default_rng(0).integers(100, 120, (500, 2, 2))
    X = Levels([], geometry, 8).rows(patches, np.random.default_rng(1), np.float64)
    gaussian = GaussianMixture().fit(X)
    described = Describer(gaussian, None, geometry, 8).describe(patches, 1)
    mixed = np.array([1, -1, -1, 1]) / 2
    moves = np.outer(geometry.to_patches(X).reshape(-1, 4) @ mixed, mixed[:-1])
    slopes = -(moves * ((X - gaussian.means_) @ gaussian.precisions_[0])).sum(axis=1)
    assert_allclose(np.sinh(described[:, 3]) / 4, slopes + 1, atol=0.01)
    assert np.abs(np.sinh(described[:, :4]).mean(axis=0) / 4).max() < 0.1


def test_usage_is_the_roots_of_the_shares_of_parts_and_of_contrasts():
    halves = np.hstack([texture(0), 0 * texture(0), 0 * texture(0)])
    start = {"means_init": np.zeros((2, 15)), "precisions_init": [np.eye(15), 1e6 * np.eye(15)]}
    model = fitted(halves, GaussianMixture(2, weights_init=[0.5, 0.5], **start))
    order = np.argsort(model.estimator_.weights_)
    parts, contrasts = np.split(model.transform(halves)[0] ** 2, [2])
    assert_allclose([*parts[order], contrasts[0], contrasts.sum()], [1 / 3, 2 / 3, 2 / 3, 1], 0.03)


def test_a_pipeline_classifies_textures():
    images = [texture(seed, (24, 24), (0.5, 0.7, 1.0)[seed % 3]) for seed in range(60)]
    labels = np.arange(60) % 3
    density = PatchDensity(GaussianMixture(4), patch_size=4, n_patches=3000, random_state=0)
    pipeline = make_pipeline(density, LogisticRegression()).fit(images[:30], labels[:30])
    assert pipeline.score(images[30:], labels[30:]) > 0.95


def test_a_density_that_memorises_its_pictures_finds_few_new_ones_novel():
    """It has 2,000 parameters, and its pictures hold 8,000 pixels."""
    images = [texture(seed, (16, 16)) for seed in range(132)]
    model = fitted(images[:32], GaussianMixture(16, tol=0.1))
    assert np.mean(model.novelty_score(images[32:]) > np.log(20)) < 0.15


def test_an_estimator_without_parts_has_only_contrasts_and_misfits():
    model = fitted(TRAIN[:20], PCA())
    assert model.transform(NEW[:2]).shape == (2, 8)
    assert model.novelty_score(texture(100, width=1.0)) > model.novelty_score(NEW[:9]).max() + 5


@pytest.mark.parametrize("count", [1, 3, 30])
def test_no_patch_of_a_held_out_tile_or_of_its_copy_is_trained_on(count):
    images = list(np.arange(count * 30 * 40).reshape(count, 30, 40))
    parts = _novelty.split(Levels(images * 2, Geometry(3), 16), np.random.default_rng(0))
    held = np.concatenate([parts.tiles[i][:-2, :-2] for i in parts.held_out], axis=None)
    seen = np.concatenate([tile[:-2, :-2] for tile in parts.training.images], axis=None)
    assert 0 < len(parts.held_out) <= len(parts.tiles) / 8
    assert sorted([*seen, *held, *held]) == sorted(2 * list(np.array(images)[:, :-2, :-2].flat))


def test_colour_sees_a_change_of_hue():
    def cloth(seed):
        return texture(seed)[:, :, None] / 255 * [1, 0.9, 0.7]

    model = fitted([cloth(0), cloth(1)], GaussianMixture(), color=True, patch_size=2)
    usual, stained = model.novelty_score([cloth(2), cloth(2) + [0.0587, -0.0299, 0]])
    assert usual < 3 and stained > 7


def test_bad_calls(model):
    with pytest.raises(ValueError, match="window"):
        model.novelty_map(NEW[0], 3)
    with pytest.raises(ValueError, match="Image 1 .* smaller than a patch"):
        model.novelty_score([NEW[0], NEW[0][:3]])
    refitted = copy.copy(model).fit(texture(0, (23, 90)))
    with pytest.raises(ValueError, match="fitted again.*24 pixels a side"):
        refitted.novelty_score(NEW[0])


def test_it_is_saved_and_checked(model, tmp_path):
    save(model, tmp_path / "a.npz")
    opened = load(tmp_path / "a.npz")
    assert_array_equal(opened.novelty_map(RETOUCHED), model.novelty_map(RETOUCHED))
    opened._novelty["marks"] = -opened._novelty["marks"]
    with pytest.raises(ValueError, match="rising order"):
        save(opened, tmp_path / "a.npz")


def test_the_command(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(model, "a.npz")
    Image.fromarray(RETOUCHED).save("b.png")
    assert main(["score", "a.npz", "b.png", "--novelty"]) == 0
    expected = model.score(RETOUCHED), model.novelty_score(RETOUCHED)[0]
    assert capsys.readouterr().out == "{:.2f}\t{:.2f}\tb.png\n".format(*expected)
    assert main(["score", "a.npz", "b.png", "--novelty", "--json", "--maps", "maps"]) == 0
    (result,) = json.loads(capsys.readouterr().out)
    assert 30 < result["peak_row"] < 90 and 120 < result["peak_column"] < 180
    assert (tmp_path / "maps" / "b.novelty.png").exists()
    old = copy.copy(model)
    del old._novelty
    save(old, "a.npz")
    assert main(["score", "a.npz", "b.png", "--novelty", "--maps", "other"]) == 1
    assert "fitted again" in capsys.readouterr().err and not (tmp_path / "other").exists()


def test_a_pipeline_can_give_usage_as_a_frame():
    pictures = list(np.random.default_rng(0).random((3, 12, 12)))
    density = PatchDensity(GaussianMixture(2), patch_size=2, n_patches=500, random_state=0)
    frame = make_pipeline(density).set_output(transform="pandas").fit_transform(pictures)
    assert list(frame.columns) == [f"patchdensity{i}" for i in range(2 + 8)]
    np.testing.assert_allclose(np.square(frame).sum(axis=1), 2, rtol=1e-5)


def test_a_flat_picture_is_not_novel_among_flat_ones():
    flat = [np.full((96, 96), 40 + 10 * shade, np.uint8) for shade in range(12)]
    usual, odd = fitted(flat, GaussianMixture(2)).novelty_score([flat[0] + 5, TRAIN[0]])
    assert usual < np.log(100) < odd


def test_a_generator_is_fitted_and_transformed():
    model = fitted(TRAIN[:3], GaussianMixture(2, tol=0.1))
    expected = model.transform(TRAIN[:3])
    assert_array_equal(model.fit_transform(iter(TRAIN[:3])), expected)
