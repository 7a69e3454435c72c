"""Remove noise from pictures, and tell what noise was found."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from deepmix._cli._restoring import add_files, add_sigma, restore_files, sigma_for


def add_arguments(parser: ArgumentParser) -> None:
    add_files(parser, "denoised")
    add_sigma(parser)


def main(options: Namespace) -> int:
    from deepmix.restore import denoise

    def restore(path: Path, stack: Any, **settings: Any) -> Any:
        return denoise(stack, sigma_for(options, path, stack), **settings)

    return restore_files(options, "denoised", restore, [])
