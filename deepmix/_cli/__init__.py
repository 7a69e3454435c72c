"""The ``deepmix`` command."""

from collections.abc import Sequence
from importlib import import_module

from deepmix._cli._arguments import parser
from deepmix._cli._shell import run


def main(arguments: Sequence[str] | None = None) -> int:
    """A command's module is imported only to run it, so that ``--help`` is quick."""
    return run(parser(), arguments, lambda options: import_module(options.module).main(options))
