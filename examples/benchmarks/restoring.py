"""Denoising, inpainting and deblurring, beside the bm3d package and scikit-image.

python restoring.py DATA grey colour unknown inpainting deblurring speed memory [--prior MODEL.npz]
"""

import argparse
import resource
from functools import partial
from pathlib import Path

import numpy as np
from common import Table, timed
from scipy.ndimage import convolve
from skimage import restoration

from deepmix import load
from deepmix.patches import read_image
from deepmix.restore import deblur, denoise, inpaint

BELL = np.exp(-(np.arange(-7, 8) ** 2) / (2 * 1.6**2))
KERNELS = {"Gaussian": np.outer(BELL, BELL) / BELL.sum() ** 2, "streak": np.eye(15) / 15}


def pictures(data, name, color=False):
    paths = sorted((Path(data) / "photos" / name).glob("*.png"))
    if not paths:
        raise SystemExit(f"No pictures in {Path(data) / 'photos' / name}.")
    return [read_image(path, color=color) for path in paths]


def with_noise(images, sigma):
    rngs = map(np.random.default_rng, range(len(images)))
    return [
        image + rng.normal(0, sigma, image.shape) for image, rng in zip(images, rngs, strict=True)
    ]


def psnr(results, truths, part=lambda errors: errors):
    errors = (part(np.clip(a, 0, 1) - b) for a, b in zip(results, truths, strict=True))
    return np.mean([-10 * np.log10(np.mean(each**2)) for each in errors])


def denoised(truths, sigma, prior, told=True):
    job = partial(denoise, sigma=sigma / 255 if told else None, prior=prior)
    return psnr(map(job, with_noise(truths, sigma / 255)), truths)


def grey(data, prior):
    table, truths = Table("BSD68, sigma", "dB"), pictures(data, "BSD68")
    for sigma in (25, 15, 50):
        table.add(sigma, f"{denoised(truths, sigma, prior):.3f}")


def colour(data, prior):
    truths = pictures(data, "CBSD68", color=True)
    Table("CBSD68, sigma", "dB").add(25, f"{denoised(truths, 25, prior):.3f}")


def unknown(data, prior):
    table, truths = Table("Sigma", "Given", "Estimated"), pictures(data, "BSD68")[::17]
    for sigma in (15, 25, 50):
        table.add(sigma, *(f"{denoised(truths, sigma, prior, told):.3f}" for told in (True, False)))


def inpainting(data, prior):
    table, truths = Table("Set12, 70% missing", "dB", "Seconds"), pictures(data, "Set12")
    masks = [np.random.default_rng(i).random(x.shape) < 0.7 for i, x in enumerate(truths)]
    holed = [np.where(mask, 0, truth) for mask, truth in zip(masks, truths, strict=True)]
    jobs = {"inpaint": partial(inpaint, prior=prior), "biharmonic": restoration.inpaint_biharmonic}
    for name, job in jobs.items():
        seconds, results = timed(partial(list, map(job, holed, masks)))
        table.add(name, f"{psnr(results, truths):.2f}", f"{seconds:.1f}")


def deblurring(data, prior):
    """The blur wraps around the edges, which is what wiener assumes and deblur does not."""

    def border(errors):
        return errors[np.pad(np.zeros(np.subtract(errors.shape, 16), bool), 8, constant_values=1)]

    table = Table("Set12", "Method", "dB", "Outer 8 pixels", "Seconds")
    truths = pictures(data, "Set12")
    for name, kernel in KERNELS.items():
        blurred = with_noise([convolve(truth, kernel, mode="wrap") for truth in truths], 0.01)

        def wiener(balance, kernel=kernel, blurred=blurred):
            return [restoration.wiener(image, kernel, balance) for image in blurred]

        best = max(np.geomspace(2e-3, 0.1, 12), key=lambda value: psnr(wiener(value), truths))
        ours = map(partial(deblur, kernel=kernel, sigma=0.01, prior=prior), blurred)
        jobs = {"deblur": partial(list, ours), f"wiener at {best:.2g}": partial(wiener, best)}
        for method, job in jobs.items():
            seconds, results = timed(job)
            scores = psnr(results, truths), psnr(results, truths, border)
            table.add(name, method, *(f"{score:.2f}" for score in scores), f"{seconds:.1f}")


def speed(data, prior):
    import bm3d

    sigma, truths = 25 / 255, pictures(data, "BSD68")[::34]
    images = with_noise(truths, sigma)
    jobs = {
        "denoise": partial(denoise, sigma=sigma, prior=prior),
        "denoise, estimating sigma": partial(denoise, prior=prior),
        "bm3d": partial(bm3d.bm3d, sigma_psd=sigma),
        "denoise_nl_means": partial(
            restoration.denoise_nl_means, patch_size=5, patch_distance=6, h=0.6 * sigma, sigma=sigma
        ),
        "denoise_tv_chambolle": partial(restoration.denoise_tv_chambolle, weight=0.07),
        "denoise_wavelet": partial(restoration.denoise_wavelet, sigma=sigma),
    }
    table = Table("Method", "Seconds a picture", "dB")
    for name, job in jobs.items():
        job(images[0][:32, :32])
        seconds, results = timed(lambda job=job: list(map(job, images)), 1 if name == "bm3d" else 2)
        table.add(name, f"{seconds / len(images):.2f}", f"{psnr(results, truths):.2f}")


def memory(data, prior):
    """Run it alone: the peak is that of the whole process."""
    tile = with_noise(pictures(data, "Kodak24")[:1], 0.1)[0]
    image = np.tile(np.rint(tile.clip(0, 1) * 255).astype(np.uint8), (6, 8))
    seconds, _ = timed(lambda: denoise(image, prior=prior))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    Table("Picture", "Seconds", "Peak GB").add(image.shape, f"{seconds:.0f}", f"{peak:.2f}")


if __name__ == "__main__":
    parts = {f.__name__: f for f in (grey, colour, unknown, inpainting, deblurring, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--prior", type=load)
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options.data, options.prior)
