"""Compare three densities of patches, then find a retouched region, and defects in a cloth.

Run it as ``python -m deepmix.demo [FOLDER]``.
"""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deepmix._cli.internal import Parser, check_outputs, pictures, positive, printable, run, say
from deepmix._pictures import Picture

__all__: list[str] = []

_LEAST = 64  # pixels a side
_HELD_OUT = 4  # One part in so many is held out.
_DEEP_SHARE = 0.7  # of the time. The GMM takes the rest.
_PATCHES_A_SECOND = 6000  # Each second of the budget buys so many to score.
_SHOWN = (640, 960)  # the most pixels of a photograph that are mapped
_RETOUCHED = 0.2  # the side of that region, beside the photograph's shorter side
_CLOTH = (160, 208)
_STAIN = (0.02, -0.007, -0.017)  # a change of hue, at the same brightness


def _main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m deepmix.demo", description=(__doc__ or "").split("\n")[0])
    add = parser.add_argument
    add("folder", nargs="?", metavar="FOLDER", help="photographs (default: scikit-learn's two)")
    add("--seconds", type=positive, default=45.0, help="time to train for, in all (default: 45)")
    add(
        "--output",
        type=Path,
        default=Path("deepmix-demo.png"),
        metavar="FILE.png",
        help="the picture to write, beside FILE-defects.png (default: deepmix-demo.png)",
    )
    return run(parser, arguments, _demonstrate)


def _demonstrate(options: Namespace) -> int:
    from sklearn.datasets import load_sample_images

    import deepmix.plot  # noqa: F401  (without matplotlib, it says so before any training)
    from deepmix import GaussianMixture
    from deepmix.patches import PatchDensity, sample_patches

    output, seconds = options.output, options.seconds
    paths = pictures([options.folder]) if options.folder else []
    check_outputs(paths, [output], ".png")
    check_outputs(paths, [second := output.with_stem(f"{output.stem}-defects")])
    sources = paths or load_sample_images().images
    photographs = [Picture.of(each).only(False).pixels for each in sources]
    if min(min(each.shape[:2]) for each in photographs) < _LEAST:
        raise ValueError(
            f"A photograph under {_LEAST} pixels a side has no part to hold out. Give larger ones."
        )
    train, test, split = _split(photographs)
    n_patches = max(int(seconds * _PATCHES_A_SECOND), 20_000)

    say("fitting the Deep GMM")
    deep = PatchDensity(max_time=_DEEP_SHARE * seconds, random_state=0, verbose=1).fit(train)
    sizes = deep.estimator_.weights_.shape
    say(f"fitting a GMM with as many matrices, {sum(sizes)}")
    time_left = (1 - _DEEP_SHARE) * seconds
    flat = PatchDensity(GaussianMixture(sum(sizes)), max_time=time_left, random_state=0, verbose=1)
    models = {
        "one Gaussian": GaussianMixture().fit(sample_patches(train, 100_000, random_state=0)),
        f"GMM, {sum(sizes)} components": flat.fit(train).estimator_,
        f"Deep GMM, layers {sizes}, {deep.estimator_.n_diagonals} diagonals": deep.estimator_,
    }
    rows = sample_patches(test, min(n_patches, 50_000), random_state=1)
    print(f"Log-density of {len(rows):,} patches of 8 x 8 from {split} (higher is better):")
    for name, model in models.items():
        print(f"  {name:<40}{model.score(rows):7.1f} nats", flush=True)

    _find_retouching(deep, photographs[0], output)
    print(f"Wrote {printable(output)}")
    _inspect_cloth(second)
    print(f"Wrote {printable(second)}")
    return 0


def _find_retouching(model: Any, photograph: np.ndarray, output: Path) -> None:
    """The region lies in the right quarter, which the model has never seen."""
    from matplotlib.patches import Rectangle
    from scipy.ndimage import median_filter

    from deepmix.plot.internal import beside

    image = photograph[: _SHOWN[0], -_SHOWN[1] :].copy()
    side = round(_RETOUCHED * min(image.shape[:2]))
    top, left = 3 * len(image) // 5, 7 * image.shape[1] // 8 - side // 2
    region = np.s_[top : top + side, left : left + side]
    image[region] = median_filter(image, 3, axes=(0, 1))[region]
    values = model.novelty_map(image)
    inside, overall = np.median(values[region]), np.median(values)
    print(f"Median novelty: {inside:.1f} in a smoothed square, {overall:.1f} in its photograph")
    title = "A photograph in which one square was smoothed, and its novelty map"
    figure = beside(values, image, title, label="novelty", vmin=0, vmax=10)
    outline = Rectangle((left - 0.5, top - 0.5), side, side, fill=False, color="yellow", ls=":")
    figure.axes[0].add_patch(outline)
    figure.savefig(output)


def _inspect_cloth(output: Path) -> None:
    from matplotlib.figure import Figure

    from deepmix import plot
    from deepmix.patches import DefectDetector

    say("fitting a defect detector to 20 pieces of sound cloth, which are drawn, not photographed")
    rng, (y, x) = np.random.default_rng(0), np.indices(_CLOTH)
    sound = [_cloth(rng) for _ in range(20)]
    detector = DefectDetector(false_alarm_rate=0.05, random_state=0).fit(sound)
    pieces = {name: _cloth(rng) for name in ("no flaw", "a scratch", "a worn spot", "a stain")}
    pieces["a scratch"][(y == 70 + x // 4) & (abs(x - 80) < 35)] *= 1.3
    worn = pieces["a worn spot"]
    worn[np.hypot(y - 55, x - 130) < 9] = worn.mean(axis=(0, 1))
    pieces["a stain"] += np.exp(-((y - 100) ** 2 + (x - 70) ** 2) / 150)[:, :, None] * _STAIN
    print(f"Scores of four new pieces (defective above {detector.threshold_:.1f}):")
    figure = Figure((12, 2.9), dpi=90, layout="constrained")
    for ax, (name, piece) in zip(figure.subplots(1, 4), pieces.items(), strict=True):
        print(f"  {name:<40}{detector.anomaly_scores(piece)[0]:7.1f}")
        plot.defects(detector, piece, ax=ax)
        ax.set_title(f"{name.capitalize()}\n{ax.get_title()}", size="medium")
    figure.savefig(output)


def _cloth(rng: np.random.Generator) -> np.ndarray:
    """Threads that wander a little and go over and under in blocks, in a light that varies."""
    from scipy.ndimage import gaussian_filter

    wander = 10 * gaussian_filter(rng.normal(size=(2, *_CLOTH)), (0, 7, 7), mode="wrap")
    y, x = np.indices(_CLOTH) + wander + 20 * rng.random((2, 1, 1))
    over = np.sin(np.pi * x / 10) * np.sin(np.pi * y / 10)
    threads = np.cos(0.4 * np.pi * np.where(over > 0, x, y)) * np.abs(over) ** 0.5
    colours = (0.5 + 0.12 * threads[:, :, None]) * [0.8, 0.9, 1.0]
    return np.array(rng.uniform(0.85, 1.05) * (colours + rng.normal(0, 0.015, colours.shape)))


def _split(photographs: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray], str]:
    """Training images and held-out ones, which share no pixel, and what was held out."""
    if len(photographs) >= _HELD_OUT:
        test = photographs[::_HELD_OUT]
        train = [image for i, image in enumerate(photographs) if i % _HELD_OUT]
        return train, test, f"{len(test)} held-out photograph(s) of {len(photographs)}"
    cuts = [(image, image.shape[1] // _HELD_OUT) for image in photographs]
    train = [image[:, :-width] for image, width in cuts]
    test = [image[:, -width:] for image, width in cuts]
    return train, test, "the held-out right quarter of each photograph"


if __name__ == "__main__":
    sys.exit(_main())
