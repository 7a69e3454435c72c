"""Denoising, inpainting and deblurring, beside the bm3d package and scikit-image.

python restoring.py DATA PART... [--prior MODEL.npz] [--show FOLDER]

The parts are grey, colour, unknown, cameras, photons, clean, faint, inpainting, deblurring,
blurred, compressed, speed and memory. Give --show a folder, and it gets each part's worst picture.
"""

import argparse
import io
import resource
from functools import partial
from itertools import product, starmap
from pathlib import Path

import numpy as np
import skimage.data
from common import Table, timed
from PIL import Image
from scipy.ndimage import convolve, gaussian_filter
from skimage import restoration

from deepmix import load
from deepmix.patches import read_image
from deepmix.restore import deblur, denoise, estimate_noise, inpaint

BELL = np.exp(-(np.arange(-7, 8) ** 2) / (2 * 1.6**2))
KERNELS = {"Gaussian": np.outer(BELL, BELL) / BELL.sum() ** 2, "streak": np.eye(15) / 15}
SHOWN = None  # the folder for the worst pictures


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


def cameras(data, prior):
    table = Table("Set", "Method", "dB")
    for folder in sorted({path.parent for path in Path(data, "noise").rglob("*_real.*")}):
        name, paths = folder.name, sorted(folder.glob("*_real.*"))
        means = [path.with_name(path.name.replace("_real", "_mean")) for path in paths]
        shots, truths = ([read_image(path, color=True) for path in each] for each in (paths, means))
        table.add(name, "as they are", f"{psnr(shots, truths):.2f}")
        results = (denoise(shot, prior=prior) for shot in shots)
        table.add(name, "denoise", f"{psnr(results, truths):.2f}")


def photons(data, prior, gain=40, offset=1000, read=1.5):
    """The peer is told the settings, and inverts its transform as Makitalo and Foi (2013) do."""

    def anscombe(counts, peak):
        top = 2 * np.sqrt(peak + 3 / 8 + read**2)
        roots = 2 * np.sqrt(np.maximum(counts + 3 / 8 + read**2, 0))
        roots = np.maximum(denoise(roots / top, 1 / top, prior=prior) * top, np.sqrt(1.5))
        bias = np.sqrt(1.5) * (1 / (4 * roots) + 5 / (8 * roots**3)) - 11 / (8 * roots**2)
        return (roots**2 / 4 + bias - 1 / 8 - read**2) / peak

    table = Table("Set12, peak", "Method", "dB")
    truths = pictures(data, "Set12")
    for peak in (10, 30, 200):
        rng = np.random.default_rng(peak)
        counts = [rng.poisson(peak * x) + rng.normal(0, read, x.shape) for x in truths]
        frames = [np.rint(offset + gain * each).astype(np.uint16) for each in counts]
        ours = ((denoise(each, prior=prior) * 65535 - offset) / gain / peak for each in frames)
        table.add(peak, "denoise", f"{psnr(ours, truths):.2f}")
        theirs = (anscombe(each, peak) for each in counts)
        table.add(peak, "Anscombe", f"{psnr(theirs, truths):.2f}")


def textures(data):
    """Pictures with few smooth parts, or none, by name."""
    names = ["brick", "coins", "grass", "gravel", "moon", "text"]
    names += ["cell", "immunohistochemistry", "microaneurysms"]
    found = {name: getattr(skimage.data, name)() / 255 for name in names}
    for fabric in ("fabric02", "fabric03"):
        for path in sorted((Path(data) / "defects" / fabric / "train/good").glob("*.png"))[::10]:
            found[f"{fabric} {path.stem}"] = read_image(path)
    return found


def clean_pictures(data):
    paths = sorted((Path(data) / "photos/CBSD68").glob("*.png"))
    return {path.stem: read_image(path, color=True) for path in paths} | textures(data)


def add_worst(table, title, trials):
    """Each trial is a name, a score, and pictures to set side by side."""
    scores, worst = [], None
    for trial in trials:
        scores.append(trial[1])
        worst = trial if trial[1] == min(scores) else worst
    name, score, images = worst
    table.add(title, f"{np.mean(scores):.2f}", f"{score:.2f}", name)
    if SHOWN:
        levels = np.rint(255 * np.hstack(images).clip(0, 1)).astype(np.uint8)
        Image.fromarray(levels).save(SHOWN / f"{title}.png")


def clean(data, prior):
    def trial(name, truth):
        result = denoise(truth, prior=prior)
        return name, min(psnr([result], [truth]), 60), (truth, result)

    table = Table("No noise, up to 60 dB", "Mean", "Worst", "Picture")
    add_worst(table, "against itself", starmap(trial, clean_pictures(data).items()))


def middle(image, side):
    top, left = (max(length - side, 0) // 2 for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def faint(data, prior, sigma=5 / 255):
    """The noise is estimated from the whole picture, and its middle 160 x 160 is restored."""
    truths, changes, losses = clean_pictures(data), [], []
    for name, whole in zip(truths, with_noise(truths.values(), sigma), strict=True):
        truth, image = middle(truths[name], 160), middle(whole, 160)
        found, told = (denoise(image, each, prior=prior) for each in (estimate_noise(whole), sigma))
        score = psnr([found], [truth])
        changes.append((name, score - psnr([image], [truth]), (truth, image, found)))
        losses.append((name, score - psnr([told], [truth]), (truth, told, found)))
    table = Table("White noise of 5 levels, dB", "Mean", "Worst", "Picture")
    add_worst(table, "against the noisy picture", changes)
    add_worst(table, "against being told sigma", losses)


def blurred(data, prior):
    """The middle 256 x 256 of the textures and of six photographs, told the kernel."""
    truths = textures(data) | dict(list(clean_pictures(data).items())[:68:12])
    bell = gaussian_filter(np.pad([[1.0]], 6), 1.5)
    shake = next(iter(np.load(Path(data) / "noise/levin09.npz").values()))
    cases = {"Gaussian": (bell, 1), "streak": (KERNELS["streak"], 1), "shake": (shake, 3)}

    def trial(name, whole, kernel, sigma):
        smooth = convolve(whole, kernel if whole.ndim == 2 else kernel[:, :, None])
        truth, (image,) = middle(whole, 256), with_noise([middle(smooth, 256)], sigma)
        found, told = (deblur(image, kernel, given, prior=prior) for given in (None, sigma))
        return name, psnr([found], [truth]) - psnr([told], [truth]), (image, told, found)

    table = Table("deblur, dB against being told sigma", "Mean", "Worst", "Picture")
    for title, (kernel, level) in cases.items():
        trials = (trial(name, truth, kernel, level / 255) for name, truth in truths.items())
        add_worst(table, f"{title}, noise of {level}", trials)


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
    denoising = (grey, colour, unknown, cameras, photons, clean, faint)
    others = (inpainting, deblurring, blurred, compressed, speed, memory)
    parts = {part.__name__: part for part in (*denoising, *others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--prior", type=load)
    parser.add_argument("--show", type=Path)
    options = parser.parse_args()
    SHOWN = options.show
    for part in options.parts:
        parts[part](options.data, options.prior)
