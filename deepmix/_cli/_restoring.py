"""What the commands that restore pictures share: their files, and the noise that they tell of."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from deepmix._cli._shell import (
    add_overwrite,
    check_outputs,
    check_unnamed,
    files_for,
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
    add_overwrite(parser)


def add_sigma(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--sigma",
        type=_grey_levels,
        metavar="S",
        help="the deviation of white noise, in grey levels of 255 (default: estimate the noise)",
    )


def sigma_for(options: Namespace, path: Path, stack: Any, kernel: Any = None) -> Any:
    """``--sigma`` as the functions take it, or else the noise that is found, which is told."""
    from deepmix.restore.internal import Original, check_kernel, plane_noises

    original = Original.of(stack)
    if options.sigma:  # Numbers with their own range have no grey levels.
        return options.sigma / 255 if stack.bounded else options.sigma
    blur = None if kernel is None else check_kernel(kernel, stack.values.shape[1:3])
    noises = plane_noises(original, None, blur)
    least, *_, most = sorted(2 * noises, key=lambda noise: noise.sigma)
    if not most.sigma:
        say(f"{path}: no noise was found, so none is removed")
    elif least == most:
        say(f"{path}: noise of {most}")
    else:
        say(f"{path}: in the quietest plane, noise of {least}. In the noisiest, {most}")
    return noises


def restore_files(
    options: Namespace, done: str, restore: Callable[..., Any], other_inputs: list[str | None]
) -> int:
    """Write ``restore(path, stack, prior=, verbose=)`` of each picture, past any failure."""
    from deepmix._pictures import ResultFile, Stack
    from deepmix.patches import PatchDensity

    prior = load_model(options.prior, PatchDensity, "deepmix fit") if options.prior else None
    paths, targets = _files(options, done, other_inputs)
    failed = False
    for path, target in zip(
        tqdm(paths, unit="image", disable=options.quiet or len(paths) == 1), targets, strict=True
    ):
        try:
            stack = Stack.of(path)
            file = ResultFile(path, stack, target)
            file.write(restore(path, stack, prior=prior, verbose=int(not options.quiet)))
        except (ValueError, OSError) as error:
            failed = True
            report(error)
        else:
            tqdm.write(printable(target), sys.stdout)
    return int(failed)


def _files(
    options: Namespace, done: str, other_inputs: list[str | None]
) -> tuple[list[Path], list[Path]]:
    """The pictures, and a file of its own for each."""
    from deepmix._pictures import LOSSLESS, SUFFIXES

    paths = [Path(path) for path in pictures(options.images)]
    out, is_named = Path(options.output or ""), False
    if options.output is None:
        earlier = set(files_for(paths, None, f".{done}", LOSSLESS))
        paths = [path for path in paths if path not in earlier]  # as in a second run over a folder
        targets = files_for(paths, None, f".{done}", LOSSLESS)
    elif out.suffix.lower() in SUFFIXES and not out.is_dir() and options.output[-1] not in "/\\":
        if len(paths) > 1:  # Else `-o *.png` would destroy a picture.
            raise ValueError(f"{len(paths)} pictures need a folder as output, not the file {out}.")
        targets, is_named = [out], True
    elif out.exists() and not out.is_dir():
        raise ValueError(f"The output {out} is neither a folder nor a picture such as clean.png.")
    else:
        out.mkdir(parents=True, exist_ok=True)
        targets = files_for(paths, out, "", LOSSLESS)
    check_outputs([*paths, options.prior, *other_inputs], targets)
    if not is_named:
        check_unnamed(options, targets, own=options.output is None)
    return paths, targets


def _grey_levels(text: str) -> float:
    if (value := positive(text)) > 255:
        raise ArgumentTypeError(f"expected grey levels of 255, at any depth, not {text!r}")
    return value
