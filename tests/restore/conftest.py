import numpy as np
import pytest
from sklearn.datasets import load_sample_image


@pytest.fixture(scope="session")
def colour():
    """Part of a photograph that the shipped prior has not seen, halved to hide its JPEG blocks."""
    pixels = load_sample_image("china.jpg")[130:258, 100:260] / 255
    halved = pixels.reshape(64, 2, 80, 2, 3).mean(axis=(1, 3))
    halved.flags.writeable = False
    return halved


@pytest.fixture(scope="session")
def grey(colour):
    pixels = colour @ [0.299, 0.587, 0.114]
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def noisy():
    return lambda image, sigma=0.1: image + np.random.default_rng(0).normal(0, sigma, image.shape)


@pytest.fixture(scope="session")
def psnr():
    return lambda image, truth: -10 * np.log10(np.mean((image - truth) ** 2))
