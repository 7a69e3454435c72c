"""How a command talks to its shell: one-line errors and warnings, Ctrl-C and the exit status."""

import io
import logging
import os
import re
import signal
import sys
import threading
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tqdm import tqdm

INTERRUPTED = 130
# Controls, line separators, and the surrogates that stand for bytes of another encoding.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Interrupt:
    """Ctrl-C. Once training has a model to save, the first press only asks it to stop."""

    asked = raised = _has_model = False

    def stop(self) -> bool:
        """Called after each complete step."""
        if self.asked:
            say("saving the last complete model; Ctrl-C again gives it up")
        self._has_model = True
        return self.asked

    def press(self, *_: object) -> None:
        self.raised, self.asked = self.asked or not self._has_model, True
        if self.raised:
            raise KeyboardInterrupt


def run(
    parser: ArgumentParser, arguments: Sequence[str] | None, job: Callable[[Namespace], int]
) -> int:
    """The exit status of a job, whose errors and warnings become one line each."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for library in ("tifffile", "imagecodecs"):  # They log each oddity of a file.
        logging.getLogger(library).addHandler(logging.NullHandler())
    options = parser.parse_args(arguments)
    options.interrupt, before = Interrupt(), signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        if callable(before) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, options.interrupt.press)
            undo.callback(signal.signal, signal.SIGINT, before)
        try:
            status = job(options)
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except BaseException as error:
            # An extension module that is interrupted as it loads raises some other error.
            if options.interrupt.raised or isinstance(error, KeyboardInterrupt):
                say("interrupted")
                return INTERRUPTED
            if not isinstance(error, ValueError | OSError | ImportError | MemoryError):
                raise
            report(error)
    return 1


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
