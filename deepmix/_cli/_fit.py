"""Fit a density to the patches of images, and save it."""

import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, Self

from tqdm.auto import tqdm

from deepmix._cli._shell import INTERRUPTED, add_seed, positive, protect, say, whole
from deepmix._saving import save
from deepmix._saving._archive import check_target
from deepmix.mixture._deep_settings import check_paths
from deepmix.patches._density import PatchDensity
from deepmix.patches._images import grey_levels, list_images
from deepmix.patches._sampling import MAX_PATCH_SIZE
from deepmix.patches._stream import patch_model


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="picture files, or folders of them")
    add("-o", "--output", type=Path, required=True, metavar="MODEL.npz", help="the file to write")
    add(
        "--layers",
        type=lambda text: tuple(map(whole(1), text.split(","))),
        metavar="N,N,...",
        help="nodes in each layer, such as 32,4 (default: a size that suits the time)",
    )
    add("--seconds", type=positive, default=60.0, help="time to train for (default: 60)")
    add(
        "--patch-size",
        type=whole(2, MAX_PATCH_SIZE),
        default=8,
        metavar="N",
        help="the side of a patch, in pixels (default: 8)",
    )
    add_seed(parser)


def main(options: Namespace) -> int:
    output, size, layers = options.output, options.patch_size, options.layers
    paths = list_images(options.images)
    protect(paths, [output])
    if output.suffix.lower() != ".npz":  # Else `fit -o *.jpg` would destroy a photograph.
        raise ValueError(f"The output must be a file whose name ends in .npz; got {output}.")
    check_target(output)
    if layers:
        check_paths(layers, size**2 - 1)
    reading = tqdm(paths, desc="reading", unit="image", delay=1.0, disable=options.quiet)
    images = [grey_levels(path, size) for path in reading]
    model = PatchDensity(
        patch_model(layers, size) if layers else None,
        patch_size=size,
        max_time=options.seconds,
        random_state=options.seed,
        verbose=int(not options.quiet),
    )
    with _Interrupt() as interrupt:
        model._fit(images, interrupt.stop)
        save(model.set_params(verbose=0), output)
    sizes = ",".join(map(str, model.estimator_.weights_.shape))
    early = ", stopped early" if interrupt.asked else ""
    print(f"Saved {output}: layers {sizes}, fitted to {len(images)} image(s){early}")
    return INTERRUPTED if interrupt.asked else 0


class _Interrupt:
    """Once there is a model to save, the first Ctrl-C only asks training to stop."""

    def __init__(self) -> None:
        self.asked = self._has_model = False

    def __enter__(self) -> Self:
        self._before = signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *_: Any) -> None:
        signal.signal(signal.SIGINT, self._before)

    def stop(self) -> bool:
        """Called after each complete step."""
        if self.asked:
            say("saving the last complete model; Ctrl-C again gives it up")
        self._has_model = True
        return self.asked

    def _handle(self, *_: Any) -> None:
        again, self.asked = self.asked, True
        if again or not self._has_model:
            raise KeyboardInterrupt
