"""The three jobs, as people call them."""

import pickle
import threading
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image
from scipy.fft import irfft2, rfft2
from scipy.interpolate import griddata
from scipy.ndimage import convolve, gaussian_filter
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.mixture import GaussianMixture as SklearnMixture

from deepmix import GaussianMixture
from deepmix.patches import PatchDensity
from deepmix.restore import _sweep, _tiles, deblur, denoise, estimate_noise, inpaint, natural_prior
from deepmix.restore._prior import prepare
from deepmix.restore._problems.masked import fill_smoothly

STREAK = np.array([[3, 0, 0, 0], [2, 2, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, 1]]) / 12


def best_smoothing(image, truth, psnr):
    widths = np.arange(0.3, 1.6, 0.1)
    return max(psnr(gaussian_filter(image, width, axes=(0, 1)), truth) for width in widths)


def smooth_fill(image, mask):
    """What inpainting starts from, which owes nothing to a prior."""
    planes = np.atleast_3d(image).astype(np.float32)
    for plane in np.moveaxis(planes, 2, 0):
        fill_smoothly(plane, mask)
    return planes.reshape(image.shape)


def test_the_shipped_prior_is_small_and_knows_photographs(grey):
    assert len((files("deepmix.restore") / "natural_prior.npz").read_bytes()) <= 3_000_000
    prior = natural_prior()
    gaussian = PatchDensity(SklearnMixture(), n_patches=5000, random_state=0).fit(grey)
    assert prior.score_map(grey, 4).mean() > gaussian.score_map(grey, 4).mean() + 5
    assert natural_prior().estimator_ is not prior.estimator_


@pytest.mark.parametrize("kind, gain", [("grey", 1.5), ("colour", 3.0)])
def test_denoising_beats_the_best_smoothing(kind, gain, request, noisy, psnr):
    truth = request.getfixturevalue(kind)
    image = noisy(truth)
    before, result = image.copy(), denoise(image, 0.1)
    assert result.shape == truth.shape and 0 <= result.min() <= result.max() <= 1
    assert psnr(result, truth) > best_smoothing(image, truth, psnr) + gain
    assert psnr(denoise(image), truth) > psnr(result, truth) - 0.15
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize("sigma", [0.06, 0.1, 0.2])
def test_the_noise_is_estimated_beside_a_flat_border(grey, noisy, sigma):
    image = np.pad(noisy(grey, sigma), 30)
    found = estimate_noise(image).sigma
    assert found == pytest.approx(sigma, rel=0.1)


def test_a_texture_unlike_any_photograph_is_learned_from_the_picture(noisy, psnr):
    truth = 0.5 + 0.08 * np.tile(np.random.default_rng(1).normal(size=(3, 3)), (30, 30))
    assert psnr(denoise(noisy(truth), 0.1), truth) > 33


def test_noise_wider_than_a_patch_is_removed_from_a_clear_sky(noisy):
    truth = np.tile(np.linspace(0.3, 0.7, 96), (96, 1))
    image = noisy(truth)
    before, after = (
        gaussian_filter(each - truth, 3).std() for each in (image, denoise(image, 0.1))
    )
    assert after < 0.75 * before


def test_the_quiet_patches_are_not_chosen_by_their_own_noise(noisy):
    image = noisy(np.full((96, 96, 1), 0.5))
    found = estimate_noise(image).sigma
    assert found == pytest.approx(0.1, rel=0.025)


def test_clipped_noise_does_not_lift_the_shadows(noisy):
    image = noisy(np.full((64, 64), 0.02)).clip(0, 1)
    assert image.mean() > 0.045
    assert denoise(image, 0.1).mean() == pytest.approx(0.02, abs=0.007)


@pytest.mark.parametrize("level, sigma", [(0.0, None), (0.0, 0.1), (0.4, 0.0), (1.0, 0.1)])
def test_a_blank_picture_stays_blank(level, sigma):
    image = np.full((8, 17, 3), level)
    np.testing.assert_allclose(denoise(image, sigma), level, atol=2e-3)
    np.testing.assert_allclose(deblur(image, STREAK, sigma), level, atol=2e-3)


def test_every_form_of_a_picture_gives_the_same_result(grey, noisy, tmp_path):
    levels = np.rint(noisy(grey[:15, :20]).clip(0, 1) * 255).astype(np.uint8)
    Image.fromarray(levels).save(tmp_path / "a.png")
    expected = denoise(levels / 255)
    forms = [levels, levels.astype(np.uint16) * 257, tmp_path / "a.png", Image.fromarray(levels)]
    for form in [*forms, np.asfortranarray(levels)]:
        np.testing.assert_array_equal(denoise(form), expected)
    for channels in (1, 3):  # The noise of three equal channels is not independent.
        result = denoise(np.dstack([levels] * channels))
        np.testing.assert_array_equal(result, np.dstack([expected] * channels))
    assert denoise(levels / np.float32(255)).dtype == np.float32


def test_a_narrow_range_keeps_its_depth(grey, noisy, psnr):
    truth = 1000 + 200 * grey
    image = np.rint(noisy(truth, 20)).astype(np.uint16)
    assert psnr(denoise(image) * 65535, truth) > best_smoothing(image * 1.0, truth, psnr) + 1.3


@pytest.mark.parametrize("channels", [1, 3])
def test_alpha_is_left_alone(colour, noisy, channels):
    image, alpha = noisy(colour[:10, :10, :channels]), np.random.default_rng(1).random((10, 10))
    jobs = [denoise, lambda x: inpaint(x, np.eye(10)), lambda x: deblur(x, STREAK, 0.1)]
    for job in jobs:
        np.testing.assert_array_equal(
            job(np.dstack([image, alpha])), np.dstack([job(image), alpha])
        )


def test_inpainting_beats_cubic_interpolation(grey, psnr):
    mask = np.random.default_rng(0).random(grey.shape) < 0.6
    mask[[0, -1]] = mask[:, [0, -1]] = False
    result = inpaint(np.where(mask, np.nan, grey), mask)
    cubic = griddata(np.argwhere(~mask), grey[~mask], tuple(np.indices(grey.shape)), "cubic")
    assert psnr(result, grey) > psnr(cubic.clip(0, 1), grey) + 1
    np.testing.assert_array_equal(result[~mask], grey[~mask])


def test_an_edge_goes_on_through_a_hole_whatever_the_hole_holds(tmp_path):
    truth = np.where((np.subtract.outer(np.arange(40), np.arange(40)) > 0)[:, :, None], 0.8, 0.2)
    truth, mask = truth * [1, 0.7, 0.4], np.zeros((40, 40), bool)
    mask[17:23] = True
    result = inpaint(np.where(mask[:, :, None], np.inf, truth), mask)
    linear = np.linspace(truth[16], truth[23], 8)[1:-1]
    assert np.abs(result - truth)[17:23].mean() < 0.75 * np.abs(linear - truth[17:23]).mean()
    Image.fromarray(mask).save(tmp_path / "mask.png")
    hidden = np.ma.array(truth, mask=np.dstack([mask] * 3))
    np.testing.assert_array_equal(inpaint(hidden, tmp_path / "mask.png"), result)


def test_the_first_guess_carries_a_slope_across_a_hole():
    truth = np.tile(np.linspace(0, 1, 32), (32, 1))
    mask = np.pad(np.ones((12, 12), bool), 10)
    assert np.abs(smooth_fill(truth, mask) - truth).max() < 0.02


def test_a_hole_may_be_larger_than_a_tile(monkeypatch):
    monkeypatch.setattr(_tiles, "TILE", 64)
    mask = np.ones((10, 200), bool)
    mask[0, 0] = False
    np.testing.assert_allclose(inpaint(np.where(mask, 0, 0.6), mask), 0.6, atol=0.01)


def test_deblurring_beats_the_ideal_wiener_filter_up_to_the_border(grey, noisy, psnr):
    inner = np.s_[4:-4, 4:-4]  # The blur brings in a scene that the picture does not show.
    truth, image = grey[inner], noisy(convolve(grey, STREAK)[inner], 0.01)
    result = deblur(image, 12 * STREAK, 0.01)
    response, spectrum = rfft2(STREAK, truth.shape), rfft2(truth)
    periodic = rfft2(noisy(irfft2(response * spectrum), 0.01))
    ratios = np.geomspace(1e-3, 0.1, 20)
    filtered = (irfft2(periodic * response.conj() / (abs(response) ** 2 + r)) for r in ratios)
    # That filter is given a periodic scene, and so sees the border better than any real one can.
    wiener = max(psnr(each[inner], truth[inner]) for each in filtered)
    assert psnr(result[inner], truth[inner]) > wiener + 1.5
    border = np.pad(np.zeros(np.subtract(truth.shape, 6), bool), 3, constant_values=True)
    assert psnr(result[border], truth[border]) > psnr(image[border], truth[border]) + 3
    assert psnr(deblur(image, STREAK), truth) > psnr(result, truth) - 0.3


@pytest.mark.parametrize("job", ["denoise", "inpaint", "deblur"])
def test_tiles_leave_no_seam_and_threads_change_nothing(job, grey, noisy, monkeypatch):
    truth = np.hstack([grey[:32, :64], grey[:32, 63::-1]])
    run = {
        "denoise": lambda **k: denoise(noisy(truth), 0.1, **k),
        "inpaint": lambda **k: inpaint(truth, noisy(0 * truth) > 0, **k),
        "deblur": lambda **k: deblur(noisy(convolve(truth, STREAK), 0.01), STREAK, 0.01, **k),
    }[job]
    monkeypatch.setattr(_sweep, "_CHUNK_VALUES", 2**13)
    whole = run(n_jobs=1)
    monkeypatch.setattr(_tiles, "TILE", 64)
    tiled = run(n_jobs=1)
    np.testing.assert_array_equal(run(n_jobs=4), tiled)
    errors = [np.std((result - truth)[:, 54:74]) for result in (whole, tiled)]
    assert errors[1] != errors[0] and errors[1] < 1.05 * errors[0]


def test_a_failure_stops_the_other_tiles():
    started, stopped = threading.Event(), []

    def restore(sweeper):
        if sweeper.place[2].start == 0:
            started.wait()
            raise KeyboardInterrupt
        started.set()
        with pytest.raises(InterruptedError):
            for _ in range(1000):
                sweeper.advance(0)
                threading.Event().wait(0.01)
        stopped.append(sweeper)

    with pytest.raises(KeyboardInterrupt):
        _tiles.restore_tiles(restore, np.zeros((1, 1, 1000, 1)), prepare(None, False), 0, 2, None)
    assert len(stopped) == 1


@pytest.mark.parametrize("verbose", [0, 1])
def test_progress_shows_only_when_asked(grey, verbose, capsys):
    denoise(grey[:16, :16], 0.1, verbose=verbose)
    assert ("denoising" in capsys.readouterr().err) == bool(verbose)


@pytest.mark.few_rows
@pytest.mark.parametrize(
    "estimator, size, color, gain",
    [
        (GaussianMixture(6, tol=10.0), 5, False, 2.0),
        (SklearnMixture(4, tol=10.0), 4, True, 2.0),
        (SklearnMixture(4, covariance_type="diag", tol=10.0), 2, False, 0.1),
    ],
)
def test_any_mixture_of_patches_can_be_the_prior(
    estimator, size, color, gain, colour, grey, noisy, psnr
):
    prior = PatchDensity(estimator, patch_size=size, color=color, n_patches=3000, random_state=0)
    before = pickle.dumps(prior.fit(colour))
    for truth in (grey[:40, :40], colour[:40, :40]):
        image, mask = noisy(truth), np.eye(40, dtype=bool)
        assert psnr(denoise(image, 0.1, prior=prior), truth) > best_smoothing(image, truth, psnr)
        filled = inpaint(truth, mask, prior=prior)[mask]
        assert psnr(filled, truth[mask]) > psnr(smooth_fill(truth, mask)[mask], truth[mask]) + gain
    assert pickle.dumps(prior) == before


def test_a_prior_of_the_pictures_own_kind_wins_and_may_be_fitted_again(noisy, psnr):
    truth = 0.5 + 0.1 * np.tile(np.random.default_rng(1).normal(size=(3, 3)), (12, 12))
    mask = np.random.default_rng(2).random(truth.shape) < 0.4
    prior = PatchDensity(SklearnMixture(), patch_size=6, n_patches=2000, random_state=0)
    own = psnr(inpaint(truth, mask, prior=prior.fit(truth)), truth)
    assert own > psnr(inpaint(truth, mask, prior=prior.fit(noisy(0 * truth + 0.5))), truth) + 10
    assert own > psnr(inpaint(truth, mask), truth) + 10


@pytest.mark.parametrize("scale", [1e-139, 1e149])
def test_a_picture_near_the_limits_of_size_is_restored_as_any_other(scale, grey, noisy):
    image, mask = noisy(grey[:16, :24], 0.03).clip(0.01, 1), np.eye(16, 24)
    for job in (denoise, lambda x: inpaint(x, mask)):
        np.testing.assert_allclose(job(scale * image) / scale, job(9 * image) / 9, atol=0.01)


@pytest.mark.parametrize("share", [0.01, 0.6])
@pytest.mark.parametrize(
    "marks", [[-3.4e38], [-9999], [1e20, -1e10], np.linspace(-3e38, -1e35, 64)]
)
def test_cells_far_past_the_picture_hold_no_data(marks, share, noisy):
    truth, empty = np.tile(np.linspace(10, 30, 64), (48, 1)), np.zeros((48, 64), bool)
    empty.flat[: int(share * empty.size)] = True
    image = np.where(empty, np.resize(marks, truth.shape), noisy(truth, 2)).astype(np.float32)
    for result in (denoise(image), deblur(image, [[1]], 2)):
        np.testing.assert_array_equal(result[empty], image[empty])
        assert np.std((result - truth)[~empty]) < 1
    assert np.abs(inpaint(image, np.eye(48, 64)) - truth)[~empty].max() < 10


def test_a_customary_fill_within_a_pictures_range_is_data(noisy):
    image = noisy(np.tile(np.linspace(-990, 0, 32), (32, 1)), 2).clip(-995)
    image[5, 1] = -999
    assert denoise(image, 2)[5, 1] > -999


def test_single_floats_near_their_limit_are_deblurred_as_any_others(grey, noisy):
    image = noisy(grey[:32, :32], 0.03).clip(0.01, 1).astype(np.float32)
    found, expected = (deblur(scale * image, [[1, 8, 1]]) / scale for scale in (1e38, 9))
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_picture_far_past_a_few_cells_is_still_the_picture(noisy):
    truth = np.full((32, 32), 5000.0)
    image = noisy(truth, 100)
    image[0, :3] = 0, 1e-12, 1e-10
    assert np.std((denoise(image, 100) - truth)[8:]) < 30


FLAT, HOLE = np.full((12, 12), 0.5), np.eye(12, dtype=bool)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: denoise(FLAT, 25), "25 / 255"),
        (lambda: denoise(FLAT, -0.1), "from 0 to 1"),
        (lambda: denoise(FLAT, np.nan), "from 0 to 1"),
        (lambda: denoise(FLAT * 255, -1), "in the picture's units"),
        (lambda: denoise(0.01 * HOLE - 0.005, 0.1), "from 0 to 0.01; .* the picture's units"),
        (lambda: denoise(FLAT.astype(int)), "white level is unknown"),
        (lambda: denoise(FLAT[:7]), "smaller than the prior's patch"),
        (lambda: denoise(FLAT[0]), "has shape"),
        (lambda: denoise(np.zeros((3, 12, 12, 5))), "up to 4 channels"),
        (lambda: denoise(np.where(HOLE, np.nan, FLAT)), "with inpaint"),
        (lambda: denoise(np.ma.array(FLAT, mask=HOLE)), "with inpaint"),
        (lambda: denoise(FLAT, n_jobs=0), "n_jobs"),
        (lambda: denoise(FLAT, prior="model.npz"), "deepmix.load"),
        (lambda: denoise(FLAT, prior=PatchDensity(PCA(2), n_patches=9).fit(FLAT)), "mixture"),
        (lambda: inpaint(FLAT, HOLE[1:]), r"mask has shape \(11, 12\)"),
        (lambda: inpaint(FLAT, FLAT > 0), "no pixel"),
        (lambda: inpaint(FLAT, FLAT * np.nan), "no NaN"),
        (lambda: inpaint(np.where(HOLE, np.nan, FLAT), HOLE[::-1]), "outside the mask"),
        (lambda: denoise(FLAT * 1e200), r"up to 5.0?e\+199 in size.*Rescale"),
        (lambda: inpaint(FLAT * -1e308, HOLE), "Rescale"),
        (lambda: deblur(FLAT * 1e-200, [[1]]), "Rescale"),
        (lambda: estimate_noise(FLAT * 1e200), "Rescale"),
        (lambda: deblur(FLAT, [[0.1, 0.2, -0.3]]), "sums to 0"),
        (lambda: deblur(FLAT, np.zeros((3, 3))), "sums to 0"),
        (lambda: deblur(FLAT, [1, 1]), "2-D array"),
        (lambda: deblur(FLAT, [[1, np.inf]]), "finite"),
        (lambda: deblur(FLAT, np.ones((13, 1))), "larger than the image"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_unfitted_prior_is_refused():
    with pytest.raises(NotFittedError):
        denoise(FLAT, prior=PatchDensity())
