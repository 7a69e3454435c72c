"""Checks of settings, with errors that name the setting and what it accepts."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_integer(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    if int(value) > most:
        raise ValueError(f"{name} is limited to {most:,}; got {value:,}.")


def check_above(name: str, value: Any, low: float = 0, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not low < float(value) < below:
        span = f"between {low} and {below}" if below < math.inf else f"above {low}"
        raise ValueError(f"{name} must be a finite number {span}; got {value!r}.")
    return float(value)


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_amount(name: str, value: Any, words: Collection[str] = ()) -> None:
    """A finite number that is not negative, or one of these ``words``."""
    if isinstance(value, str) and value in words:
        return
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        other = "".join(f' or "{word}"' for word in words)
        raise ValueError(f"{name} must be a finite number of at least 0{other}; got {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or an integer but 0; got {n_jobs!r}.")


@contextmanager
def all_or_nothing(estimator: object) -> Iterator[None]:
    """Put the estimator's attributes back if the body fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def check_unchanged(**settings: tuple[Any, Any]) -> None:
    """Refuse to train on after a setting has changed. Each is ``(as fitted, as set now)``."""
    for name, (was, now) in settings.items():
        if was != now:
            raise ValueError(
                f"{name} changed from {was!r} to {now!r}, so the fitted model cannot go on "
                "training. Set it back, or call fit with warm_start=False."
            )
