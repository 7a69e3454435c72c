"""The arguments of each command. A function's docstring is its command's description."""

import math
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from deepmix import __version__


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"expected a number above 0, not {text!r}")


def _whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            limit = f"to {most}" if most < math.inf else "up"
            raise ArgumentTypeError(f"expected a whole number from {least} {limit}, not {text!r}")
        return int(text)

    return parse


def _grey_levels(text: str) -> float:
    if (value := positive(text)) > 255:
        raise ArgumentTypeError(f"expected grey levels of 255, at any depth, not {text!r}")
    return value


_IMAGES = {"nargs": "+", "metavar": "IMAGES", "help": "picture files, or folders of them"}
_SEED = {"type": _whole(0, 2**31), "default": 0, "help": "random seed (default: 0)"}
_MASK = {"metavar": "FILE", "help": "a picture that is white where to look"}
_OVERWRITE = {"action": "store_true", "help": "replace other files that are in the results' way"}


def _fit(command: Any) -> None:
    """Fit a density to the patches of images, or a defect detector to sound ones, and save it."""
    add = command.add_argument
    add("images", **_IMAGES)
    add("-o", "--output", type=Path, required=True, metavar="MODEL.npz", help="the file to write")
    add(
        "--layers",
        type=lambda text: tuple(map(_whole(1), text.split(","))),
        metavar="N,N,...",
        help="nodes in each layer, such as 32,4 (default: a size that suits the time)",
    )
    seconds = "time to train for (default: 60; with --defects, what it needs)"
    add("--seconds", type=positive, help=seconds)
    side = "the side of a patch, in pixels (default: 8)"
    add("--patch-size", type=_whole(2, 32), metavar="N", help=side)
    add("--color", action="store_true", help="model the colours of patches, not just their grey")
    add("--defects", action="store_true", help="fit a detector for `deepmix inspect` instead")
    rate = "the share of sound pictures that a detector may call defective (default: 0.01)"
    add("--false-alarm-rate", type=positive, metavar="R", help=rate)
    add("--mask", **_MASK)
    add("--seed", **_SEED)


def _score(command: Any) -> None:
    """Print the mean log-density of each image's patches, or its novelty too, and draw maps."""
    add = command.add_argument
    add("model", metavar="MODEL.npz", help="a model from `deepmix fit`")
    add("images", **_IMAGES)
    add("--json", action="store_true", help="print one JSON list instead of lines")
    add("--novelty", action="store_true", help="add how unlike the training images each one is")
    add("--maps", type=Path, metavar="DIR", help="write anomaly maps, or novelty maps, here")
    stride = "pixels between the patches of anomaly maps (default: 1)"
    add("--stride", type=_whole(1), metavar="N", help=stride)
    add("--overwrite", **_OVERWRITE)


def _inspect(command: Any) -> None:
    """Print each picture's score and verdict. The exit status is 3 if any is defective."""
    add = command.add_argument
    add("model", metavar="MODEL.npz", help="a model from `deepmix fit --defects`")
    labels = "With a folder `good` beside folders of defects, the AUROC and errors are given too"
    add("images", **_IMAGES | {"help": f"{_IMAGES['help']}. {labels}"})
    threshold = "the score above which a picture is defective (default: the model's own)"
    add("--threshold", type=positive, metavar="T", help=threshold)
    add("--report", type=Path, metavar="DIR", help="write DIR/index.html, worst picture first")
    add("--json", action="store_true", help="print one JSON object instead of lines")
    add("--mask", **_MASK)
    add("--overwrite", **_OVERWRITE)


def _denoise(command: Any, done: str = "denoised") -> None:
    """Remove noise from pictures, and tell what noise was found."""
    _restoring(command, done)
    sigma = "the deviation of white noise, in grey levels of 255 (default: estimate the noise)"
    command.add_argument("--sigma", type=_grey_levels, metavar="S", help=sigma)


def _deblur(command: Any) -> None:
    """Undo a known blur, and remove the noise that came after it."""
    _denoise(command, "deblurred")
    blur = command.add_mutually_exclusive_group(required=True).add_argument
    blur("--kernel", metavar="FILE", help="the image of one point: a grey picture, or a .npy file")
    blur("--gaussian", type=positive, metavar="DEVIATION", help="a Gaussian blur, in pixels")


def _inpaint(command: Any) -> None:
    """Fill in the pixels that a mask marks, such as scratches or lettering. The rest stay as is."""
    _restoring(command, "inpainted")
    mask = "a picture that is white where pixels are missing, or strokes on a transparent layer"
    command.add_argument("--mask", required=True, metavar="FILE", help=mask)


def _restoring(command: Any, done: str) -> None:
    add = command.add_argument
    add("images", **_IMAGES)
    output = f"a folder, or for one picture a file (default: NAME.{done}.png, beside each picture)"
    add("-o", "--output", metavar="OUT", help=output)
    add("--prior", metavar="MODEL.npz", help="a model of clean pictures, from `deepmix fit`")
    add("--overwrite", **_OVERWRITE)
    command.set_defaults(module="deepmix._cli._restoring", done=done)
    command.set_defaults(kernel=None, gaussian=None, mask=None)


def _compare(command: Any) -> None:
    """Print the transport distance between two saved models."""
    add = command.add_argument
    add("first", metavar="A.npz", help="a saved model")
    add("second", metavar="B.npz", help="another, of the same width")
    add("--method", choices=["emd", "sinkhorn", "wmd"], default="emd", help="(default: emd)")
    add("--epsilon", type=positive, help="sinkhorn's blur (default: 0.001 of the total variance)")
    add("--json", action="store_true", help="print a JSON object instead of the number")
    add("--seed", **_SEED)


# Each runs the ``main`` of the module of its name, unless it names another.
_COMMANDS: dict[str, tuple[Callable[[Any], None], str]] = {
    "fit": (_fit, "fit a density or a defect detector to pictures"),
    "score": (_score, "print how likely pictures are, and draw maps"),
    "inspect": (_inspect, "find defects in pictures, and give a verdict on each"),
    "denoise": (_denoise, "remove noise from pictures"),
    "deblur": (_deblur, "undo a known blur"),
    "inpaint": (_inpaint, "fill in the pixels that a mask marks"),
    "compare": (_compare, "print the distance between two models"),
}


def parser() -> Parser:
    whole = Parser(prog="deepmix", description="Fit, use and compare densities of image patches.")
    whole.add_argument("--version", action="version", version=f"deepmix {__version__}")
    commands = whole.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (add_arguments, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=add_arguments.__doc__)
        command.set_defaults(module=f"deepmix._cli._{name}")
        add_arguments(command)
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    return whole
