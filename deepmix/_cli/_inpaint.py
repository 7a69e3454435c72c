"""Fill in the pixels that a mask marks, such as scratches or lettering. The rest stay the same."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from deepmix._cli._restoring import add_files, restore_files
from deepmix._cli._shell import say


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser, "inpainted")
    parser.add_argument(
        "--mask",
        required=True,
        metavar="FILE",
        help="a picture that is white where pixels are missing, or strokes on a transparent layer",
    )


def main(options: Namespace) -> int:
    from deepmix._pictures import read_mask
    from deepmix.restore import inpaint

    missing = read_mask(options.mask, of_missing=True)
    if not missing.any():
        say(f"warning: {options.mask} marks no pixel, so nothing is filled in.")

    def restore(path: Path, stack: Any, **settings: Any) -> Any:
        return inpaint(stack, missing, **settings)

    return restore_files(options, "inpainted", restore, [options.mask])
