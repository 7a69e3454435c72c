"""What the commands share: arguments, one-line errors, and care of their inputs."""

import glob
import io
import logging
import math
import os
import re
import signal
import sys
import threading
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

from deepmix._targets import check_target

INTERRUPTED = 130
# Controls, line separators, and the surrogates that stand for bytes of another encoding.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def run(job: Callable[[], int]) -> int:
    """The exit status of a job, whose errors and warnings become one line each."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for library in ("tifffile", "imagecodecs"):  # They log each oddity of a file.
        logging.getLogger(library).addHandler(logging.NullHandler())
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            with _plain_interrupts():
                status = job()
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


@contextmanager
def on_ctrl_c(action: Callable[[], None]) -> Iterator[None]:
    """Call ``action`` at each Ctrl-C, where this thread would get one at all."""
    before = signal.getsignal(signal.SIGINT)
    if not callable(before) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _plain_interrupts() -> Iterator[None]:
    """An extension module that is interrupted as it loads raises some other error."""
    pressed = False

    def interrupt() -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    try:
        with on_ctrl_c(interrupt):
            yield
    except Exception:
        if pressed:
            raise KeyboardInterrupt from None
        raise


def printable(text: object) -> str:
    """Text, such as a file's name, that stays within one column of one line."""

    def escape(match: re.Match[str]) -> str:
        return match[0].encode("unicode_escape").decode().replace("\\udc", "\\x")

    return _UNPRINTABLE.sub(escape, str(text))


def say(message: str) -> None:
    tqdm.write("deepmix: " + printable(" ".join(message.splitlines())), sys.stderr)


def report(error: BaseException) -> str:
    """Say what went wrong, and return the words."""
    if isinstance(error, OSError) and error.filename:
        message = f"{printable(error.filename)}: {error.strerror}."
    else:
        message = str(error) or type(error).__name__
    say(f"error: {message}")
    return message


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


def add_mask(parser: ArgumentParser) -> None:
    parser.add_argument("--mask", metavar="FILE", help="a picture that is white where to look")


def add_overwrite(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace other files that are in the results' way"
    )


def pictures(arguments: Iterable[str]) -> list[Any]:
    """The files that arguments name: files, folders, or wildcards that the shell has left."""
    from deepmix._pictures import list_images, name_order

    names: list[str] = []
    for text in arguments:
        matches = [] if os.path.lexists(text) else glob.glob(text.replace("[", "[[]"))
        names += sorted(matches, key=name_order) or [text]
    return list_images(names)


def load_model(path: str, kind: type, maker: str) -> Any:
    """A saved model of the kind that a command needs, which the command ``maker`` writes."""
    from deepmix import load

    model = load(path)
    if not isinstance(model, kind):
        name = type(model).__name__
        uses = {
            "PatchDensity": "is for `deepmix score`",
            "DefectDetector": "is for `deepmix inspect`",
        }
        raise ValueError(
            f"{path} holds a {name}, which {uses.get(name, 'scores rows, not images')}. Give a "
            f"model from `{maker}`, or a saved {kind.__name__}."
        )
    return model


def files_for(
    paths: Sequence[Any], folder: Path | None, ending: str, kept_suffixes: Sequence[str] = ()
) -> list[Path]:
    """A file of its own for each picture, in the folder or else beside it: NAME, ending, .png."""
    files: dict[str, Path] = {}
    for path in map(Path, paths):
        suffix = path.suffix if path.suffix.lower() in kept_suffixes else ".png"
        stems = chain([path.stem], (f"{path.stem}-{n}" for n in count(2)))
        choices = ((folder or path.parent) / f"{stem}{ending}{suffix}" for stem in stems)
        file = next(file for file in choices if str(file).casefold() not in files)
        files[str(file).casefold()] = file
    return list(files.values())


def check_outputs(inputs: Iterable[Any], outputs: Sequence[Path], suffix: str = "") -> None:
    """Before any work, refuse outputs that cannot be written, or are inputs under any name."""

    def identity(path: Any) -> tuple[int, int]:
        status = os.stat(path)
        return status.st_dev, status.st_ino

    taken = {identity(path) for path in inputs if path and os.path.exists(path)}
    for path in outputs:
        if path.exists() and identity(path) in taken:
            raise ValueError(f"Writing {path} would overwrite an input. Choose another place.")
        if not path.name.lower().endswith(suffix):  # Else `fit -o *.jpg` would destroy a picture.
            raise ValueError(f"The output must be a file whose name ends in {suffix}; got {path}.")
        check_target(path)


def check_unnamed(options: Namespace, outputs: Iterable[Path], *, own: bool) -> None:
    """Refuse to replace files that the user did not name, unless told to ``--overwrite``.

    ``own`` says that whatever lies there is the command's earlier result, as a NAME.denoised.png
    is. A link never is: writing would follow it to a file of another name.
    """
    others = [path for path in outputs if path.is_symlink() or (path.exists() and not own)]
    if others and not options.overwrite:
        more = f" and {len(others) - 1} more file(s)" * (len(others) > 1)
        raise ValueError(
            f"This would replace {others[0]}{more}. Choose another folder, or add --overwrite."
        )
