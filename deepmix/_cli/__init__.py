"""The ``deepmix`` command."""

from collections.abc import Sequence
from importlib.metadata import version

from deepmix._cli import _compare, _fit, _score
from deepmix._cli._shell import Parser, run


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="deepmix", description="Fit, use and compare densities of image patches.")
    parser.add_argument("--version", action="version", version=f"deepmix {version('deepmix')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in [("fit", _fit), ("score", _score), ("compare", _compare)]:
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("-q", "--quiet", action="store_true", help="show no progress")
        command.set_defaults(job=module.main)
    options = parser.parse_args(arguments)
    return run(options.job, options)
