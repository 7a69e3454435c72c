"""Remove noise from pictures, keeping the size, depth and colour of each."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import chain, count
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from deepmix._cli._shell import (
    check_outputs,
    load_model,
    pictures,
    positive,
    printable,
    report,
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="picture files, or folders of them")
    add(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a folder, or for one picture a file such as clean.png",
    )
    add(
        "--sigma",
        type=_grey_levels,
        metavar="S",
        help="the noise's deviation, in grey levels of 255 (default: estimate it)",
    )
    add("--prior", metavar="MODEL.npz", help="a model of clean pictures, from `deepmix fit`")


def main(options: Namespace) -> int:
    from deepmix._pictures import PixelFormat
    from deepmix.patches import PatchDensity
    from deepmix.restore import denoise

    prior = load_model(options.prior, PatchDensity, "deepmix fit") if options.prior else None
    paths = pictures(options.images)
    targets = _targets(paths, options.output)
    check_outputs([*paths, *filter(None, [options.prior])], targets)
    sigma, failed = options.sigma and options.sigma / 255, False
    for path, target in zip(
        tqdm(paths, unit="image", disable=options.quiet or len(paths) == 1), targets, strict=True
    ):
        try:
            original = PixelFormat.of(path)
            original.check(target)
            result = denoise(path, sigma, prior=prior, verbose=int(not options.quiet))
            original.write(result, target)
        except (ValueError, OSError) as error:
            failed = True
            with tqdm.external_write_mode(sys.stderr):
                report(error)
        else:
            tqdm.write(printable(target), sys.stdout)
    return int(failed)


def _targets(paths: list[Any], output: str) -> list[Path]:
    """A file of its own for each picture. In a folder, it has the picture's name."""
    from deepmix._pictures import LOSSLESS, SUFFIXES

    out = Path(output)
    if out.suffix.lower() in SUFFIXES and not out.is_dir() and not output.endswith(("/", "\\")):
        if len(paths) > 1:  # Else `-o *.png` would destroy a picture.
            raise ValueError(f"{len(paths)} pictures need a folder as output, not the file {out}.")
        return [out]
    if out.exists() and not out.is_dir():
        raise ValueError(f"The output {out} is neither a folder nor a picture such as clean.png.")
    out.mkdir(parents=True, exist_ok=True)
    targets: dict[str, Path] = {}
    for path in map(Path, paths):
        suffix = path.suffix if path.suffix.lower() in LOSSLESS else ".png"
        names = chain([path.stem], (f"{path.stem}-{n}" for n in count(2)))
        name = next(name + suffix for name in names if (name + suffix).casefold() not in targets)
        targets[name.casefold()] = out / name
    return list(targets.values())


def _grey_levels(text: str) -> float:
    if (value := positive(text)) > 255:
        raise ArgumentTypeError(f"expected grey levels of 255, at any depth, not {text!r}")
    return value
