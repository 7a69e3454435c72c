"""Undo a known blur, and remove the noise that came after it."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

from deepmix._cli._restoring import add_files, add_sigma, restore_files, sigma_for
from deepmix._cli._shell import positive

_MOST_DEVIATION = 100  # pixels


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser, "deblurred")
    blur = parser.add_mutually_exclusive_group(required=True).add_argument
    blur("--kernel", metavar="FILE", help="the image of one point: a grey picture, or a .npy file")
    blur("--gaussian", type=positive, metavar="DEVIATION", help="a Gaussian blur, in pixels")
    add_sigma(parser)


def main(options: Namespace) -> int:
    from deepmix.restore import deblur

    kernel = _gaussian(options.gaussian) if options.gaussian else _read_kernel(options.kernel)

    def restore(path: Path, stack: Any, **settings: Any) -> Any:
        return deblur(stack, kernel, sigma_for(options, path, stack, kernel), **settings)

    return restore_files(options, "deblurred", restore, [options.kernel])


def _gaussian(deviation: float) -> np.ndarray:
    if deviation > _MOST_DEVIATION:
        raise ValueError(f"--gaussian must be at most {_MOST_DEVIATION} pixels; got {deviation:g}.")
    radius = math.ceil(4 * deviation)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(deviation, 0.01)) ** 2)
    return np.outer(bell, bell)


def _read_kernel(path: str) -> np.ndarray:
    from deepmix._pictures import Stack

    if path.lower().endswith(".npy"):
        try:
            return np.load(path)
        except (ValueError, EOFError) as error:
            raise ValueError(
                f"{path} holds no array of numbers. Write it with numpy.save."
            ) from error
    stack = Stack.of(path)
    if len(stack.values) > 1:
        raise ValueError(f"The kernel {path} has several planes. Give one grey picture.")
    return stack.values[0][..., stack.colours].mean(axis=2)
