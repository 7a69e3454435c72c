"""Denoising, inpainting and deblurring, beside the bm3d package and scikit-image.

python restoring.py DATA PART... [--prior MODEL.npz]

The parts are grey, colour, unknown, cameras, photons, clean, inpainting, deblurring, compressed,
speed and memory. Where a table has two halves, settings were chosen on the even-numbered pictures.
"""

import argparse
import io
import resource
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from common import Table, timed
from PIL import Image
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
    return np.mean([-10 * np.log10(np.mean(each**2) + 1e-12) for each in errors])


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
    table, truths = Table("BSD68, sigma estimated", "dB"), pictures(data, "BSD68")
    for sigma in (25, 15, 50):
        table.add(sigma, f"{denoised(truths, sigma, prior, told=False):.3f}")


def halves(results, truths):
    scores = np.array([psnr([a], [b]) for a, b in zip(results, truths, strict=True)])
    return [f"{part.mean():.2f}" for part in (scores, scores[::2], scores[1::2])]


def cameras(data, prior):
    table = Table("Set", "Method", "All", "Even half", "Odd half")
    for name in ("cc15", "polyu"):
        paths = sorted((Path(data) / "noise" / name).glob("*_real.*"))
        means = [path.with_name(path.name.replace("_real", "_mean")) for path in paths]
        shots, truths = ([read_image(path, color=True) for path in each] for each in (paths, means))
        table.add(name, "as they are", *halves(shots, truths))
        table.add(name, "denoise", *halves((denoise(x, prior=prior) for x in shots), truths))


def photons(data, prior, gain=40, offset=1000, read=1.5):
    """The peer is told the settings, and inverts its transform as Makitalo and Foi (2013) do."""

    def anscombe(counts, peak):
        top = 2 * np.sqrt(peak + 3 / 8 + read**2)
        roots = 2 * np.sqrt(np.maximum(counts + 3 / 8 + read**2, 0))
        roots = np.maximum(denoise(roots / top, 1 / top, prior=prior) * top, np.sqrt(1.5))
        bias = np.sqrt(1.5) * (1 / (4 * roots) + 5 / (8 * roots**3)) - 11 / (8 * roots**2)
        return (roots**2 / 4 + bias - 1 / 8 - read**2) / peak

    table = Table("Set12, peak", "Method", "All", "Even half", "Odd half")
    truths = pictures(data, "Set12")
    for peak in (10, 30, 200):
        rng = np.random.default_rng(peak)
        counts = [rng.poisson(peak * x) + rng.normal(0, read, x.shape) for x in truths]
        frames = [np.rint(offset + gain * each).astype(np.uint16) for each in counts]
        ours = ((denoise(each, prior=prior) * 65535 - offset) / gain / peak for each in frames)
        table.add(peak, "denoise", *halves(ours, truths))
        table.add(peak, "Anscombe", *halves((anscombe(each, peak) for each in counts), truths))


def clean(data, prior):
    truths = pictures(data, "CBSD68", color=True)
    results = [denoise(truth, prior=prior) for truth in truths]
    scores = np.array([min(psnr([a], [b]), 60) for a, b in zip(results, truths, strict=True)])
    table = Table("Clean CBSD68, up to 60 dB", "Even half", "Odd half", "Under 35", "Worst")
    means = (f"{part.mean():.1f}" for part in (scores, scores[::2], scores[1::2]))
    table.add(*means, (scores < 35).sum(), f"{scores.min():.1f}")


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


def compressed(data, prior):
    """Blurred pictures that were then saved as JPEG, with the noise left to be estimated."""
    truths = pictures(data, "Set12")[:7]
    kernels = KERNELS | {"shake": next(iter(np.load(Path(data) / "noise/levin09.npz").values()))}
    table = Table("Set12's small pictures", "Quality", "Blurred", "deblur")
    for (name, kernel), quality in product(kernels.items(), (75, 95)):
        images = []
        for truth in truths:
            levels, file = np.rint(255 * convolve(truth, kernel)).astype(np.uint8), io.BytesIO()
            Image.fromarray(levels).save(file, "JPEG", quality=quality)
            images.append(np.asarray(Image.open(file)))
        results = [deblur(image, kernel, prior=prior) for image in images]
        before = psnr([image / 255 for image in images], truths)
        table.add(name, quality, f"{before:.2f}", f"{psnr(results, truths):.2f}")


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
    shot = np.asarray(Image.open(Path(data) / "noise/cc15/d800_iso3200_1_real.png"))
    image = np.tile(shot, (6, 8, 1))
    seconds, _ = timed(lambda: denoise(image, prior=prior))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    Table("Picture", "Seconds", "Peak GB").add(image.shape, f"{seconds:.0f}", f"{peak:.2f}")


if __name__ == "__main__":
    denoising = (grey, colour, unknown, cameras, photons, clean)
    parts = {f.__name__: f for f in (*denoising, inpainting, deblurring, compressed, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--prior", type=load)
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options.data, options.prior)
