"""Noise as cameras and microscopes make it, and pictures in any range."""

import io
import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.ndimage import convolve, gaussian_filter, zoom
from scipy.stats import poisson
from skimage import data
from sklearn.datasets import load_sample_image

from deepmix._pictures import read_mask
from deepmix.restore import deblur, denoise, estimate_noise, inpaint
from deepmix.restore._noise.compression import compression_noise
from deepmix.restore._noise.growth import Growth
from deepmix.restore._noise.spectrum import Spectrum


@pytest.fixture(scope="module")
def flower():
    pixels = load_sample_image("flower.jpg")[90:346, 120:376] / 255
    return 0.1 + 0.8 * pixels.reshape(128, 2, 128, 2, 3).mean(axis=(1, 3))


def normal(shape):
    return np.random.default_rng(0).normal(size=shape)


def as_jpeg(values, quality):
    file = io.BytesIO()
    Image.fromarray(np.rint(255 * values).astype(np.uint8)).save(file, "JPEG", quality=quality)
    return Image.open(file)


@pytest.fixture(scope="module")
def camera_noise():
    brightness = gaussian_filter(normal((128, 128, 1)), (0.8, 0.8, 0))
    colour = gaussian_filter(normal((128, 128, 3))[::-1], (2, 2, 0))
    return 0.05 * brightness + 0.08 * (colour - colour.mean(axis=2, keepdims=True))


def test_a_cameras_noise_is_found_and_removed(flower, camera_noise, psnr):
    truth = zoom(flower[:64, :64], (2, 2, 1))  # A lens is soft at the scale of one pixel.
    image, deviation = truth + camera_noise, camera_noise.std()
    found = estimate_noise(image)
    assert deviation < found.sigma < 2 * deviation
    assert "smeared" in str(found) and "between channels" in str(found)
    result = psnr(denoise(image), truth)
    assert result > psnr(image, truth) + 2.5
    assert result > psnr(denoise(image, deviation), truth) + 1


def test_detail_that_is_finer_than_the_noise_is_given_back(flower, camera_noise, psnr):
    image = flower + camera_noise
    assert psnr(denoise(image), flower) > psnr(image, flower) - 1


@pytest.mark.parametrize("width", [0.4, 1.0, 3.0])
def test_a_spectrums_variance_is_the_mean_of_its_power(width):
    spectrum, frequencies = Spectrum(0.3, 2.0, width), np.fft.fftfreq(256)
    power = spectrum.power(np.hypot.outer(frequencies, frequencies))
    assert spectrum.variance == pytest.approx(power.mean(), rel=1e-4)


@pytest.mark.parametrize("peak", [15, 200])
def test_photons_are_denoised_as_if_their_settings_were_known(flower, psnr, peak):
    truth, rng = flower[:, :, 0], np.random.default_rng(0)
    counts = rng.poisson(peak * truth) + rng.normal(0, 1, truth.shape)
    frame = np.rint(900 + 30 * counts).astype(np.uint16)
    assert "white, growing with brightness" in str(estimate_noise(frame))
    top = 2 * np.sqrt(peak + 11 / 8)
    roots = denoise(2 * np.sqrt(np.maximum(counts + 11 / 8, 0)) / top, 1 / top) * top
    told = psnr((roots**2 / 4 - 9 / 8) / peak, truth)
    assert psnr((denoise(frame) * 65535 - 900) / 30 / peak, truth) > told - 0.25


def test_zeros_in_the_dark_are_counts_and_are_not_taken_as_clipped():
    truth = np.tile(0.15 + 8 * np.linspace(-1, 1, 128).clip(0) ** 2, (96, 1))
    result = 255 * denoise(np.random.default_rng(0).poisson(truth).astype(np.uint8))
    assert result[:, :60].mean() == pytest.approx(0.15, abs=0.03)
    assert np.std(result - truth) < 0.2


@given(st.floats(1, 300))
def test_the_inverse_of_the_stabilised_mean_is_the_mean(rate):
    growth, counts = Growth(middle=25.0, deviation=5.0, slope=1 / 25), np.arange(600.0)
    mean = poisson.pmf(counts, rate) @ growth.stabilise(counts)
    assert growth.restore(mean) == pytest.approx(rate, rel=0.01)


def test_a_clean_channel_stays_clean_beside_a_noisy_one(flower, psnr):
    image = flower + [0.01, 0.03, 0.15] * normal(flower.shape)
    assert "by channel" in str(estimate_noise(image))
    assert psnr(denoise(image)[..., 0], flower[..., 0]) > 40.5


@pytest.mark.parametrize("width", [0, 1.5])
def test_faint_noise_goes_from_beside_bright_points(width):
    stars = np.zeros((96, 96))
    stars[[12, 30, 50, 71, 80], [60, 15, 44, 80, 20]] = 1
    stars = gaussian_filter(stars, width)
    truth = 0.05 + 0.9 * stars / stars.max()
    assert np.std(denoise(truth + 1e-4 * normal(truth.shape)) - truth) < 0.5e-4


def test_a_flat_frame_changes_little(flower, noisy, psnr):
    truth = flower[:96, :96, 1]
    image = np.rint(255 * noisy(truth, 0.06).clip(0, 1)).astype(np.uint8)
    framed = denoise(np.pad(image, 20, constant_values=128))[20:-20, 20:-20]
    assert psnr(framed[4:-4, 4:-4], truth[4:-4, 4:-4]) > psnr(denoise(image), truth) - 0.5


def test_a_clean_photograph_is_kept_and_a_drawing_has_no_noise(flower, psnr):
    assert psnr(denoise(flower), flower) > 45
    drawing = Image.new("L", (120, 80), 255)
    ImageDraw.Draw(drawing).text((5, 5), "A drawing has\nflat parts beside\nevery line", fill=0)
    assert str(estimate_noise(drawing)) == "none"
    np.testing.assert_allclose(denoise(drawing), np.asarray(drawing) / 255, atol=1e-12)


def weave():
    down, across = np.indices((128, 128))
    return 128 + 15 * np.sin(down) * np.sin(0.9 * across) + 0.1 * data.gravel()[:128, :128]


@pytest.mark.parametrize("picture", [data.grass, data.gravel, data.immunohistochemistry, weave])
def test_texture_is_not_taken_for_noise(picture, noisy, psnr):
    whole = picture()[:256, :256] / 255
    truth, noise = whole[:64, :64], estimate_noise(whole)
    assert "smeared over" not in str(noise)
    assert psnr(denoise(truth, noise), truth) > 37
    image = noisy(whole, 5 / 255)
    result = denoise(image[:64, :64], estimate_noise(image))
    assert psnr(result, truth) > psnr(image[:64, :64], truth) - 0.5


@pytest.mark.parametrize("scale, offset", [(1 / 255, 0), (1e-5, 0), (40, -3000)])
def test_a_picture_with_no_smooth_part_says_so_at_any_scale(scale, offset):
    noise = estimate_noise(float(scale) * data.gravel()[:256, :256] + offset)
    assert "no part is smooth enough" in str(noise) and noise.sigma < 4 * scale


@pytest.mark.parametrize("kernel", [gaussian_filter(np.pad([[1.0]], 6), 1.5), np.eye(9) / 9])
@pytest.mark.parametrize("picture", [data.gravel, weave])
def test_deblur_does_as_well_on_texture_as_when_it_is_told_the_noise(picture, kernel, noisy, psnr):
    truth = picture()[:80, :80] / 255
    image = noisy(convolve(truth, kernel), 1 / 255)
    assert psnr(deblur(image, kernel), truth) > psnr(deblur(image, kernel, 1 / 255), truth) - 0.3


def test_deblur_allows_for_a_cameras_noise(flower, camera_noise, psnr):
    kernel, truth = np.eye(9) / 9, flower[:80, :80, 0]
    image = convolve(truth, kernel) + camera_noise[:80, :80].mean(axis=2)
    assert psnr(deblur(image, kernel), truth) > psnr(image, truth) + 2


@pytest.mark.parametrize("count", [5, 12])
def test_a_quiet_plane_does_not_set_the_noise_of_its_stack(count, psnr):
    truth, deviations = data.camera()[100:132, 200:232] / 255, np.r_[0.005, [0.1] * (count - 1)]
    stack = truth + deviations[:, None, None] * normal((count, 32, 32))
    for plane, result in zip(stack[:2], denoise(stack), strict=False):
        assert psnr(result, truth) > psnr(denoise(plane), truth) - 0.2


def test_a_noise_is_a_frozen_value_that_serves_as_sigma(grey, colour, noisy):
    image = noisy(grey[:32, :32])
    noise = estimate_noise(image)
    assert pickle.loads(pickle.dumps(noise)) == noise and "\n" not in repr(noise)
    with pytest.raises(FrozenInstanceError):
        noise.sigma = 0.5
    np.testing.assert_array_equal(denoise(image, noise), denoise(image))
    with pytest.raises(ValueError, match="1 channel"):
        denoise(colour, noise)


@pytest.mark.parametrize("scale, offset", [(255, 0), (2, -1), (2, 0), (1e-3, 5), (1e4, 1e6)])
def test_floats_are_restored_in_their_own_range(flower, noisy, psnr, scale, offset):
    truth = flower[44:84, 10:50, 0]
    image, mask = scale * noisy(truth, 0.05) + offset, np.eye(40, dtype=bool)
    expected = psnr(denoise(noisy(truth, 0.05), 0.05), truth)
    for sigma in (0.05 * scale, None):
        assert psnr((denoise(image, sigma) - offset) / scale, truth) > expected - 0.3
    np.testing.assert_array_equal(inpaint(image, mask)[~mask], image[~mask])
    expected = psnr(deblur(noisy(truth, 0.05), [[1, 1]]), truth)
    assert psnr((deblur(image, [[1, 1]]) - offset) / scale, truth) > expected - 0.3


def test_a_fill_value_under_the_mask_does_not_set_the_range(grey, noisy):
    image, mask = noisy(grey[:16, :16], 0.3), np.eye(16, dtype=bool)
    expected = inpaint(image, mask)
    np.testing.assert_array_equal(inpaint(np.where(mask, -9999, image), mask), expected)


@pytest.mark.parametrize("channels", [0, slice(None)])
def test_a_stack_is_restored_plane_by_plane_with_one_noise(flower, noisy, channels):
    stack = noisy(np.stack([flower[:24, :32, channels], flower[50:74, 50:82, channels]]), 0.05)
    noise, masks = estimate_noise(stack), normal((2, 24, 32)) > 1
    assert noise.sigma == pytest.approx(0.05, rel=0.1)
    np.testing.assert_allclose(denoise(stack)[1], denoise(stack[1], noise), atol=0.03)
    assert deblur(stack, np.ones((2, 2))).shape == stack.shape
    filled = inpaint(stack.clip(0, 1), masks)
    np.testing.assert_array_equal(filled[~masks], stack.clip(0, 1)[~masks])
    assert (filled[1] != stack[1])[masks[1]].all()


@pytest.mark.parametrize("quality", [75, 95])
def test_a_blurred_jpeg_is_deblurred_with_the_noise_of_its_compression(quality, psnr):
    truth = load_sample_image("china.jpg")[130:258, 100:228, 1] / 255
    kernel = gaussian_filter(np.pad([[1.0]], 6), 1.5)
    image = as_jpeg(convolve(truth, kernel), quality)
    assert psnr(deblur(image, kernel), truth) > psnr(deblur(image, kernel, 0.01), truth) - 0.6


def test_a_jpegs_steps_are_found_after_a_crop(flower):
    image = as_jpeg(flower[:, :, 0], 60)
    step = np.median(np.reshape(image.quantization[0], (8, 8))[:4, :4].ravel()[1:])
    found = compression_noise(np.asarray(image)[3:, 5:, None], 255)
    assert 2 * 255 * found == pytest.approx(step, abs=1)
    assert compression_noise(flower, 1) == 0


@pytest.mark.parametrize("form", ["black strokes", "white strokes", "JPEG", "0 and 1"])
def test_every_form_of_a_mask_marks_the_same_pixels(form, tmp_path):
    strokes = np.zeros((48, 64), bool)
    strokes[10:13, 5:57] = strokes[20:46, 30:36] = True
    ink = np.full(strokes.shape, 255 * (form == "white strokes"), np.uint8)
    layer = np.dstack([ink, ink, ink, np.uint8(255) * strokes])
    pixels = {"JPEG": layer[:, :, 3], "0 and 1": strokes.astype(np.uint8)}.get(form, layer)
    Image.fromarray(pixels).save(path := tmp_path / ("a.jpg" if form == "JPEG" else "a.png"))
    for of_missing in (False, True):
        np.testing.assert_array_equal(read_mask(path, of_missing), strokes)


def test_faint_noise_is_found_on_a_large_offset():
    clean = 980_000 + np.tile(np.repeat([0.0, 0.3], 24), (48, 1))  # as gravity, in milligals
    noisy = clean + np.random.default_rng(0).normal(0, 0.02, clean.shape)
    assert estimate_noise(noisy).sigma == pytest.approx(0.02, rel=0.1)
    assert np.std(denoise(noisy) - clean) < 0.007
