"""The commands that restore pictures: their files, and the noise that they tell of."""

import math
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from deepmix._cli import _files
from deepmix._cli._shell import printable, say
from deepmix._pictures import LOSSLESS, SUFFIXES, ResultFile, Stack, read_mask
from deepmix.patches import PatchDensity
from deepmix.restore import deblur, denoise, inpaint
from deepmix.restore.internal import Original, check_kernel, plane_noises

_MOST_DEVIATION = 100  # pixels, of a Gaussian blur. Its kernel is 8 times as wide.


def main(options: Namespace) -> int:
    kernel = _gaussian(options.gaussian) if options.gaussian else _read_kernel(options.kernel)
    missing = None if options.mask is None else read_mask(options.mask, of_missing=True)
    if missing is not None and not missing.any():
        say(f"warning: {options.mask} marks no pixel, so nothing is filled in.")
    settings: dict[str, Any] = {"verbose": int(not options.quiet)}
    if options.prior:
        settings["prior"] = _files.load_model(options.prior, PatchDensity, "deepmix fit")
    paths, targets = _paths_and_targets(options)

    def restore(index: int) -> Path:
        path, stack = paths[index], Stack.of(paths[index])
        file = ResultFile(path, stack, targets[index])
        if missing is not None:
            file.write(inpaint(stack, missing, **settings))
        elif kernel is not None:
            file.write(deblur(stack, kernel, _sigma(options, path, stack, kernel), **settings))
        else:
            file.write(denoise(stack, _sigma(options, path, stack, None), **settings))
        return file.target

    errors: list[str] = []
    for target in _files.attempts(restore, range(len(paths)), errors, options.quiet):
        tqdm.write(printable(target), sys.stdout)
    return int(bool(errors))


def _sigma(options: Namespace, path: Path, stack: Stack, kernel: np.ndarray | None) -> Any:
    """``--sigma`` as the functions take it, or else the noise that is found, which is told."""
    if options.sigma:  # Numbers with their own range have no grey levels.
        return options.sigma / 255 if stack.bounded else options.sigma
    blur = None if kernel is None else check_kernel(kernel, stack.values.shape[1:3])
    noises = plane_noises(Original.of(stack), None, blur)
    least, *_, most = sorted(2 * noises, key=lambda noise: noise.sigma)
    if not most.sigma:
        say(f"{path}: no noise was found, so none is removed")
    elif least == most:
        say(f"{path}: noise of {most}")
    else:
        say(f"{path}: in the quietest plane, noise of {least}. In the noisiest, {most}")
    return noises


def _paths_and_targets(options: Namespace) -> tuple[list[Path], list[Path]]:
    """The pictures, and a file of its own for each."""
    paths, ending = [Path(path) for path in _files.pictures(options.images)], f".{options.done}"
    out, is_named = Path(options.output or ""), False
    if options.output is None:
        earlier = set(_files.files_for(paths, None, ending, LOSSLESS))
        paths = [path for path in paths if path not in earlier]  # as in a second run over a folder
        targets = _files.files_for(paths, None, ending, LOSSLESS)
    elif out.suffix.lower() in SUFFIXES and not out.is_dir() and options.output[-1] not in "/\\":
        if len(paths) > 1:  # Else `-o *.png` would destroy a picture.
            raise ValueError(f"{len(paths)} pictures need a folder as output, not the file {out}.")
        targets, is_named = [out], True
    elif out.exists() and not out.is_dir():
        raise ValueError(f"The output {out} is neither a folder nor a picture such as clean.png.")
    else:
        out.mkdir(parents=True, exist_ok=True)
        targets = _files.files_for(paths, out, "", LOSSLESS)
    _files.check_outputs([*paths, options.prior, options.kernel, options.mask], targets)
    if not is_named:
        _files.check_unnamed(options, targets, own=options.output is None)
    return paths, targets


def _gaussian(deviation: float) -> np.ndarray:
    if deviation > _MOST_DEVIATION:
        raise ValueError(f"--gaussian must be at most {_MOST_DEVIATION} pixels; got {deviation:g}.")
    radius = math.ceil(4 * deviation)
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(deviation, 0.01)) ** 2)
    return np.outer(bell, bell)


def _read_kernel(path: str | None) -> np.ndarray | None:
    if path is None:
        return None
    if path.lower().endswith(".npy"):
        try:
            return np.load(path)
        except (ValueError, EOFError) as error:
            message = f"{path} holds no array of numbers. Write it with numpy.save."
            raise ValueError(message) from error
    stack = Stack.of(path)
    if len(stack.values) > 1:
        raise ValueError(f"The kernel {path} has several planes. Give one grey picture.")
    return stack.values[0][..., stack.colours].mean(axis=2)
