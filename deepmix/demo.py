"""Fit three densities to patches of photographs, and score them on patches that they never saw.

Run it as ``python -m deepmix.demo [FOLDER]``.
"""

import math
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deepmix._cli.internal import Parser, check_outputs, pictures, positive, printable, run, say

__all__: list[str] = []

_SIZE = 8
_HELD_OUT = 4  # One part in so many is held out.
_DEEP_SHARE = 0.7  # of the time. The GMM takes the rest.
_PATCHES_A_SECOND = 6000  # Each second of the budget buys so many in the map, and scored.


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
        help="the picture to write (default: deepmix-demo.png)",
    )
    return run(lambda: _demonstrate(parser.parse_args(arguments)))


def _demonstrate(options: Namespace) -> int:
    from sklearn.datasets import load_sample_images

    from deepmix import GaussianMixture
    from deepmix.patches import PatchDensity, sample_patches
    from deepmix.patches.internal import Picture
    from deepmix.plot.internal import beside

    output, seconds = options.output, options.seconds
    paths = pictures([options.folder]) if options.folder else []
    check_outputs(paths, [output], ".png")
    sources = paths or load_sample_images().images
    photographs = [Picture.of(each).check_size(_SIZE, "").only(False).pixels for each in sources]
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
        f"Deep GMM, layers {sizes}": deep.estimator_,
    }
    rows = sample_patches(test, min(n_patches, 50_000), random_state=1)
    print(f"Log-density of {len(rows):,} patches of 8 x 8 from {split} (higher is better):")
    for name, model in models.items():
        print(f"  {name:<28}{model.score(rows):7.1f} nats", flush=True)

    stride = math.ceil(math.sqrt(photographs[0].size / (1.1 * n_patches)))
    values = deep.score_map(photographs[0], stride)
    colours = {"cmap": "viridis", "alpha": 1.0, "vmin": np.quantile(values, 0.01)}
    title = "A photograph, and the Deep GMM's log-density of each patch"
    beside(values, photographs[0], title, stride=stride, label="nats", **colours).savefig(output)
    print(f"Wrote {printable(output)}")
    return 0


def _split(photographs: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray], str]:
    """Training images and held-out ones, which share no pixel, and what was held out."""
    if len(photographs) >= _HELD_OUT:
        test = photographs[::_HELD_OUT]
        train = [image for i, image in enumerate(photographs) if i % _HELD_OUT]
        return train, test, f"{len(test)} held-out photograph(s) of {len(photographs)}"
    cuts = [(image, image.shape[1] // _HELD_OUT) for image in photographs]
    if min(width for _, width in cuts) < _SIZE:
        raise ValueError(
            f"A photograph under {_HELD_OUT * _SIZE} pixels wide has no part to hold out. Give "
            f"larger ones, or at least {_HELD_OUT} of them."
        )
    train = [image[:, :-width] for image, width in cuts]
    test = [image[:, -width:] for image, width in cuts]
    return train, test, "the held-out right quarter of each photograph"


if __name__ == "__main__":
    sys.exit(_main())
