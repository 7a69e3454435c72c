"""What the commands share: arguments, one-line errors, and care of their inputs."""

import math
import os
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

INTERRUPTED = 130


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def run(job: Callable[[Namespace], int], options: Namespace) -> int:
    """The exit status of a job, whose errors and warnings become one line each."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            status = job(options)
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (ValueError, OSError, ImportError, MemoryError) as error:
            report(error)
        except KeyboardInterrupt:
            say("interrupted")
            return INTERRUPTED
    return 1


def say(message: str) -> None:
    print("deepmix:", " ".join(message.splitlines()), file=sys.stderr)


def report(error: BaseException) -> None:
    if isinstance(error, OSError) and error.filename:
        say(f"error: {error.filename}: {error.strerror}.")
    else:
        say(f"error: {str(error) or type(error).__name__}")


def positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number above 0, not {text!r}")


def whole(least: int, most: float = math.inf) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and least <= int(text) <= most):
            limit = f"to {most}" if most < math.inf else "up"
            raise ArgumentTypeError(f"expected a whole number from {least} {limit}, not {text!r}")
        return int(text)

    return parse


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=whole(0, 2**31), default=0, help="random seed (default: 0)")


def protect(inputs: Iterable[Any], outputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, under any name."""

    def identity(path: Any) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_dev, status.st_ino

    taken = {identity(path) for path in inputs if os.path.exists(path)}
    for path in outputs:
        if path.exists() and identity(path) in taken:
            raise ValueError(f"Writing {path} would overwrite an input. Choose another place.")
