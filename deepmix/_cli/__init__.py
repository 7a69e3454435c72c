"""The ``deepmix`` command."""

import sys
from collections.abc import Sequence
from importlib import import_module

from deepmix import __version__
from deepmix._cli._shell import Parser, run

# Each has a module of its name, with add_arguments and main. Only the one that runs is imported.
_COMMANDS = {
    "fit": "fit a density or a defect detector to pictures",
    "score": "print how likely pictures are, and draw maps",
    "inspect": "find defects in pictures, and give a verdict on each",
    "denoise": "remove noise from pictures",
    "deblur": "undo a known blur",
    "inpaint": "fill in the pixels that a mask marks",
    "compare": "print the distance between two models",
}


def main(arguments: Sequence[str] | None = None) -> int:
    return run(lambda: _dispatch(sys.argv[1:] if arguments is None else arguments))


def _dispatch(arguments: Sequence[str]) -> int:
    parser = Parser(prog="deepmix", description="Fit, use and compare densities of image patches.")
    parser.add_argument("--version", action="version", version=f"deepmix {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose)
        if name in arguments[:2]:  # It comes first, or after "--".
            module = import_module(f"{__name__}._{name}")
            module.add_arguments(command)
            command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
            command.description = module.__doc__
            command.set_defaults(job=module.main)
    options = parser.parse_args(arguments)
    return int(options.job(options))
