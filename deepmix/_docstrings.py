"""Docstrings that several methods share."""

from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])


def shaped_like(source: Any) -> Callable[[Method], Method]:
    """A method's docstring goes on with the parameters and the result of this one."""

    def decorate(method: Method) -> Method:
        if source.__doc__:  # ``python -OO`` drops it.
            method.__doc__ += "\n\n" + source.__doc__.partition("\n\n")[2]
        return method

    return decorate
