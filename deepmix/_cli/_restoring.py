"""What the commands that restore pictures share: their files, and the noise that they tell of."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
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
    say,
)


def add_files(parser: ArgumentParser, done: str) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="picture files, or folders of them")
    add(
        "-o",
        "--output",
        metavar="OUT",
        help=f"a folder, or for one picture a file (default: NAME.{done}.png, beside each picture)",
    )
    add("--prior", metavar="MODEL.npz", help="a model of clean pictures, from `deepmix fit`")


def add_sigma(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sigma",
        type=_grey_levels,
        metavar="S",
        help="the deviation of white noise, in grey levels of 255 (default: estimate the noise)",
    )


def given_sigma(options: Namespace, stack: Any) -> float | None:
    """``--sigma`` as the functions take it. Numbers with their own range have no grey levels."""
    return options.sigma / 255 if options.sigma and stack.bounded else options.sigma


def tell(message: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        say(message)


def restore_files(
    options: Namespace, done: str, restore: Callable[..., Any], other_inputs: list[str | None]
) -> int:
    """Write ``restore(path, stack, prior=, verbose=)`` of each picture, past any failure."""
    from deepmix._pictures import PixelFormat, Stack
    from deepmix.patches import PatchDensity

    prior = load_model(options.prior, PatchDensity, "deepmix fit") if options.prior else None
    paths = [Path(path) for path in pictures(options.images)]
    if options.output is None:
        paths = _without_results(paths, done)
        targets = _named([path.parent for path in paths], paths, f".{done}")
    else:
        targets = _targets(paths, options.output)
    check_outputs([*paths, *filter(None, [options.prior, *other_inputs])], targets)
    failed = False
    for path, target in zip(
        tqdm(paths, unit="image", disable=options.quiet or len(paths) == 1), targets, strict=True
    ):
        try:
            stack = Stack.of(path)
            original = PixelFormat.of(path, stack)
            original.check(target)
            result = restore(path, stack, prior=prior, verbose=int(not options.quiet))
            original.write(result, target)
        except (ValueError, OSError) as error:
            failed = True
            with tqdm.external_write_mode(sys.stderr):
                report(error)
        else:
            tqdm.write(printable(target), sys.stdout)
    return int(failed)


def _without_results(paths: list[Path], done: str) -> list[Path]:
    """A second run over a folder passes over what the first one wrote there."""
    made = set(_named([path.parent for path in paths], paths, f".{done}"))
    return [path for path in paths if path not in made]


def _targets(paths: list[Path], output: str) -> list[Path]:
    """A file of its own for each picture. In a folder, it has the picture's name."""
    from deepmix._pictures import SUFFIXES

    out = Path(output)
    if out.suffix.lower() in SUFFIXES and not out.is_dir() and not output.endswith(("/", "\\")):
        if len(paths) > 1:  # Else `-o *.png` would destroy a picture.
            raise ValueError(f"{len(paths)} pictures need a folder as output, not the file {out}.")
        return [out]
    if out.exists() and not out.is_dir():
        raise ValueError(f"The output {out} is neither a folder nor a picture such as clean.png.")
    out.mkdir(parents=True, exist_ok=True)
    return _named([out] * len(paths), paths, "")


def _named(folders: list[Path], paths: list[Path], ending: str) -> list[Path]:
    """Lossless files in those folders, named after the pictures, and numbered where they clash."""
    from deepmix._pictures import LOSSLESS

    targets: dict[str, Path] = {}
    for folder, path in zip(folders, paths, strict=True):
        suffix = path.suffix if path.suffix.lower() in LOSSLESS else ".png"
        stems = chain([path.stem], (f"{path.stem}-{n}" for n in count(2)))
        files = (folder / f"{stem}{ending}{suffix}" for stem in stems)
        file = next(file for file in files if str(file).casefold() not in targets)
        targets[str(file).casefold()] = file
    return list(targets.values())


def _grey_levels(text: str) -> float:
    if (value := positive(text)) > 255:
        raise ArgumentTypeError(f"expected grey levels of 255, at any depth, not {text!r}")
    return value
