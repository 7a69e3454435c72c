"""Remove noise from pictures, and tell what noise was found."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from deepmix._cli._restoring import add_files, add_sigma, given_sigma, restore_files, tell


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser, "denoised")
    add_sigma(parser)


def main(options: Namespace) -> int:
    from deepmix.restore import denoise, estimate_noise

    def restore(path: Path, stack: Any, **settings: Any) -> Any:
        if options.sigma:
            return denoise(stack, given_sigma(options, stack), **settings)
        noise = estimate_noise(stack)
        if noise.sigma:
            tell(f"{path}: noise of {noise}")
        else:
            tell(f"{path}: no noise was found, so none is removed")
        return denoise(stack, noise, **settings)

    return restore_files(options, "denoised", restore, [])
